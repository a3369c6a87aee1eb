"""The input of to-tfrecord: the source of rows that its options name."""

import os
from collections.abc import Sequence
from dataclasses import replace

from apache_beam.options.pipeline_options import GoogleCloudOptions

from tfr_beam.errors import UsageError, counted, human_size
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.finding import Selection
from tfr_beam.jobs.context import Context
from tfr_beam.local.sampling import spread
from tfr_beam.storage.filesystem import Entry, normalise, without_links
from tfr_beam.tables.class_folders import find_classes
from tfr_beam.tables.converting import Conversion
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_nulls import DEFAULT_NULL_VALUES
from tfr_beam.tables.csv_source import CsvSource
from tfr_beam.tables.finding import find_tables, first_files, format_of_input
from tfr_beam.tables.format_names import CSV, FORMATS, IMAGES, JSON, PARQUET, TSV
from tfr_beam.tables.image_source import ImageSource
from tfr_beam.tables.json_source import JsonSource
from tfr_beam.tables.parquet_source import ParquetSource
from tfr_beam.tables.skipped_files import SourceWithSkippedFiles
from tfr_beam.tables.source import Source, Wishes
from tfr_beam.tables.text import checked_encoding
from tfr_beam.transforms.bigquery_client import parse_table
from tfr_beam.transforms.bigquery_source import BigQuerySource

_SKIPPED_SPLIT = "/"  # No split has this name, so skipped files are never grouped with selected ones.
# The options that only some inputs take.
_TAKEN_BY = {
    "input_split": FORMATS,
    "format": FORMATS,
    "encoding": (JSON, CSV, TSV, IMAGES),
    "classes": (IMAGES,),
    **dict.fromkeys(["separator", "quoting", "header_row", "columns", "null_values"], (CSV, TSV)),
}


class TableContext(Context):
    source: Source
    conversion: Conversion

    def find_input(self) -> Selection:
        args, catalog = self.args, Catalog(self.inputs)
        first = [] if args.format == IMAGES else first_files(self.inputs, catalog)
        form = (args.format or format_of_input(self.inputs, first)) if self.inputs else "BigQuery"
        for name, forms in _TAKEN_BY.items():
            if getattr(args, name) is not None and form not in forms:
                raise UsageError(f"--{name} is not for this input, whose format is {form}")
        if not self.inputs:
            return self._find_in_bigquery()
        if form == IMAGES:
            return self._find_images()
        selection = find_tables(self.inputs, first, form, args.input_split, None, catalog)
        if self.criteria.where and selection.partitions.keys and not self._files_hold_keys(form, selection):
            rule_out = self.criteria.folders_ruled_out
            selection = find_tables(self.inputs, first, form, args.input_split, rule_out, catalog)
        self.source = self._build_source_with_skipped_files(form, selection)
        return selection

    def _build_source_with_skipped_files(self, form: str, selection: Selection) -> Source:
        """An expression's result depends on its columns' types, so it needs every skipped file's types."""
        skipped_files = [file for file in selection.skipped_files if file.size]
        where, select = self.criteria.where, self.criteria.select
        if not skipped_files or (form in (CSV, TSV) and self.args.schema and not select):
            return self._build_source(form, selection)
        names = {*(where.names if where else ()), *(select.names if select else ())}
        if not (scans_whole_files := not names.issubset(selection.partitions.keys)):
            skipped_files = list(spread(skipped_files))
        elif form != PARQUET:  # Parquet has its types in the footer.
            size = human_size(sum(file.size or 0 for file in skipped_files))
            self.notes.append(
                f"Scanned {counted(len(skipped_files), 'skipped file')} ({size}) for the types that the "
                "expressions use; to avoid that, name only the selected files in --input"
            )
        source = self._build_source(form, selection, skipped_files)
        return SourceWithSkippedFiles(source, {file.path for file in skipped_files}, scans_whole_files)

    def _build_source(self, form: str, selection: Selection, skipped_files: Sequence[Entry] = ()) -> Source:
        args, files = self.args, sorted([*selection.files, *skipped_files])
        encoding = checked_encoding(args.encoding)
        if form == PARQUET:
            return ParquetSource(files, args.splittable)
        source: JsonSource | CsvSource
        if form == JSON:
            source = JsonSource(files, encoding, args.splittable)
        else:
            options = CsvOptions(
                args.separator or ("\t" if args.format == TSV else None),
                args.quoting and args.quoting == "true",
                args.header_row,
                args.columns,
                DEFAULT_NULL_VALUES if args.null_values is None else tuple(args.null_values),
            )
            source = CsvSource(files, encoding, options, bool(args.schema) and not args.select)
        if self.criteria.sample is None:  # A sample depends on each row's file, so it needs one file a batch.
            split_by_path = {file.path: name for name, split in selection.splits.items() for file in split}
            split_by_path |= dict.fromkeys((file.path for file in skipped_files), _SKIPPED_SPLIT)
            source.split_names = [split_by_path.get(file.path, "") for file in files]
        return source

    def _files_hold_keys(self, form: str, selection: Selection) -> bool:
        """Then a key has the type of its column, and the names of folders cannot rule any out."""
        source = self._build_source(form, selection)
        surveys = [(part, source.survey(part, only_the_start=True)) for part in source.parts()[:1]]
        return not set(selection.partitions.keys).isdisjoint(source.settle(surveys, Wishes()).schema.names)

    def _find_in_bigquery(self) -> Selection:
        args, project = self.args, self.pipeline.options.view_as(GoogleCloudOptions).project
        if not (project := project or (args.table and parse_table(args.table)[0])):
            raise UsageError("BigQuery needs a project to pay for the read; give --project")
        self.source = source = BigQuerySource(project, args.table, args.query)
        source.check()
        return Selection.of([source.name], [])

    def _find_images(self) -> Selection:
        args = self.args
        for root in self.inputs:  # A folder that is written there would be a class next time.
            for path in filter(None, (args.output, args.dead_letter)):
                if without_links(normalise(path)).startswith(os.path.join(without_links(root), "")):
                    raise UsageError(f"{path} is inside the input {root}; write to another folder")
        folders = find_classes(self.inputs, args.input_split, args.classes, checked_encoding(args.encoding))
        self.source = ImageSource(folders)
        self.notes += folders.notes
        return replace(
            Selection.of(self.inputs, list(folders.classes)),
            passed_over=folders.passed_over,
            splits=folders.splits,
            splits_were_chosen=args.input_split is not None,
            roots={
                os.path.dirname(its.path): root
                for root in self.inputs
                for its in folders.classes
                if its.path.startswith(root)
            },
        )

    def what_is_read(self) -> str:
        if isinstance(self.source, BigQuerySource):
            return self.source.name
        if isinstance(self.source, ImageSource):
            return f"{counted(len(self.files_read), 'folder')} of images"
        return super().what_is_read()
