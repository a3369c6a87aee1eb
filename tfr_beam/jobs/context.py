"""What every job's graph is built from: its inputs, its checks on outputs, and its dead letter."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam

from tfr_beam.analysis.splits import SplitRule
from tfr_beam.errors import UsageError, counted, human_size
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.finding import Selection, as_patterns, find_files
from tfr_beam.jobs.asked import criteria_of, decoding_of
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.schema.layout import Content, Layout, not_in_use
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry, without_links
from tfr_beam.transforms.choosing import Chooser
from tfr_beam.transforms.dead_letters import DeadLetters
from tfr_beam.transforms.decoding import DecodeExamples
from tfr_beam.transforms.inference import InferSchema
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.read_examples import ReadExamples
from tfr_beam.transforms.reading import SALVAGEABLE, refuse_undecodable
from tfr_beam.transforms.runners import on_dataflow
from tfr_beam.transforms.writers import ShardWriter
from tfr_beam.writing.commit import Extras
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.output import Output

MAX_FOLDERS, SETS_NAMED = 1000, 3


class Context:
    """One run of a job. `notes` go into its summary, and `destinations` are tidied if it fails."""

    def __init__(self, pipeline: beam.Pipeline, args: Namespace) -> None:
        self.pipeline, self.args = pipeline, args
        self.inputs = as_patterns(args.input) if args.input else []
        self.check_reachable(*self.inputs, getattr(args, "output", None), getattr(args, "dead_letter", None))
        self.criteria = criteria_of(args)
        self.notes: list[str] = []
        self.sidecars_used: set[str] = set()  # The summary does not list these paths as skipped.
        # The input is listed here and never again, so that all passes read the same files.
        self.selection = self.find_input()
        self.selections: list[Selection] = []
        self.also_read(self.selection)
        self.schema_path = ""  # Of the schema that it uses, if that is a file.
        self.report_path = ""  # Of a result that the command is to print.
        self.scratch: Destination | None = None  # Where that is, if it is a temporary file.
        self.destinations: list[Destination] = []
        self.result = ""  # What was made, in the summary's words.
        self.splits_written: list[str] = []
        # For `--check`: where it writes, how many shards it replaces there, and how it decodes each file.
        self.other_folders: list[str] = []
        self.replaced: Counter[str] = Counter()
        self.layouts: Mapping[Entry, Layout] = {}
        self.infers = False
        self.split_rule: SplitRule | None = None
        self.handler: DeadLetters | None = None
        if getattr(args, "dead_letter", None):
            self.handler = DeadLetters(args.dead_letter, overwrite=args.overwrite)
            self.claim(self.handler, Catalog())

    def find_input(self) -> Selection:
        selection = find_files(self.inputs, self.args.input_split, self.criteria.folders_ruled_out)
        self.resolver = SchemaResolver(
            ScanSpec(selection, *decoding_of(self.args), self.criteria), self.add_note
        )
        self.schemas = self.resolver.declared
        return selection

    def add_note(self, text: str) -> None:
        """Add `text` to the summary, with a capital letter."""
        self.notes.append(text[0].upper() + text[1:])

    def what_is_read(self) -> str:
        return f"{counted(len(self.files_read), 'file')} ({human_size(self.stored_bytes)})"

    @property
    def stored_bytes(self) -> int:
        return sum(file.size or 0 for file in self.files_read)

    def also_read(self, selection: Selection) -> None:
        refuse_undecodable(file.path for file in selection.files)
        ledger_of(self.pipeline).add_inputs(selection.files)
        self.selections.append(selection)

    @property
    def files_read(self) -> list[Entry]:
        return [file for selection in self.selections for file in selection.files]

    def check_reachable(self, *paths: str | None) -> None:
        refuse_undecodable(filter(None, paths))
        for path in filter(None, paths):
            if path == filesystem.STDIN:
                raise UsageError("a job reads and writes files; for standard input and output, use tfr-read")
            if on_dataflow(self.pipeline.options) and not filesystem.is_remote(path):
                raise UsageError(f"Dataflow's workers cannot reach {path}; use a gs:// path")

    def check_inputs(self) -> None:
        self.selection.refuse_problems(SALVAGEABLE if self.handler else ())

    def claim(self, writer: ShardWriter | DeadLetters, catalog: Catalog) -> None:
        """Refuse, before any work, output that would harm the input or that already exists."""
        if not self.args.overwrite:
            writer.keep_existing()
        claimed = {without_links(other.manifest_path) for other in self.destinations}
        for destination in writer.output_files.destinations:
            if without_links(destination.manifest_path) in claimed:
                raise UsageError("--output and --dead_letter name the same files")
            destination.refuse_replacing(self.selection.files)
            destination.refuse_adding_to(self.inputs)
            writer.output_files.form.refuse_replacing(destination, catalog)
            destination.refuse_existing(catalog)
            self.replaced[destination.folder or "."] += len(destination.existing(catalog))
            self.destinations.append(destination)

    def chooser(self, decodes: bool) -> Chooser:
        self.check_inputs()
        self.infers = self.resolver.infers_filter or (decodes and self.resolver.infers_rows)
        return Chooser(self.pipeline, self.resolver, self.handler, decodes, self.args.splittable)

    def infer(self, handler: Any) -> InferSchema:
        self.check_inputs()
        self.infers = True
        infer = InferSchema(self.selection, features=self.args.features, splittable=self.args.splittable)
        return infer.with_error_handler(handler)

    def decode(
        self, text: Content, by: type[DecodeExamples] = DecodeExamples
    ) -> tuple[beam.PCollection, Any]:
        """The batches and their layout. Where a schema is silent, bytes that look like text become `text`."""
        self.check_inputs()
        self.infers = self.resolver.infers_filter or self.resolver.infers_rows
        read = ReadExamples.from_resolver(self.resolver, self.args.splittable, by).with_text_as(text)
        batches = self.pipeline | read.with_error_handler(self.handler)
        return batches, self.noted(read.layout)

    def keep_apart(self, partitions_too: bool = False) -> None:
        """Give each split of the input a folder of the output. It must be called before the input is read."""
        selection = self.selection
        splits = selection.splits if selection.has_several_splits else {"": selection.files}
        steps = selection.partitions.steps if partitions_too else {}
        folders: dict[str, list[Entry]] = {name: [] for name, files in splits.items() if not (files or steps)}
        for name, files in splits.items():
            for file in files:
                folder = os.path.join(name, *steps.get(os.path.dirname(file.path), ()))
                folders.setdefault(folder, []).append(file)
        if len(folders) > MAX_FOLDERS:
            raise UsageError(
                f"keeping the splits and partitions apart takes {len(folders):,} folders, over the limit of "
                f"{MAX_FOLDERS:,}; name fewer, or write the keys into the records with --select '*'"
            )
        selection.apart = {} if "" in folders else folders

    def write(self, elements: beam.PCollection, writer: ShardWriter) -> None:
        self.place(writer)
        _ = elements | writer

    def place(self, writer: ShardWriter, extras: Callable[[Output, Catalog], Extras] | None = None) -> None:
        """Settle and check where a writer's shards go. `extras` then gives what is committed with them."""
        writer.keep_apart(self.selection.apart)
        whole = writer.named_output.resolved()
        writer.catalog.children(whole.folder)  # This one listing answers the later questions.
        if self.selection.apart:
            self._refuse_shards_above(whole)
        self.claim(writer, writer.catalog)
        if extras:
            writer.set_extras(extras(writer.named_output, writer.catalog))
        sets = writer.output_files.destinations
        self.result = ", ".join(
            f"{destination.prefix}-*{destination.suffix}" for destination in sets[:SETS_NAMED]
        )
        self.result += f" and {len(sets) - SETS_NAMED:,} more sets" if len(sets) > SETS_NAMED else ""
        self.splits_written = list(
            self.selection.splits if self.selection.has_several_splits else writer.named_output.split_names
        )

    def _refuse_shards_above(self, whole: Destination) -> None:
        """A folder that has shards of its own is read as those, and not as its subfolders."""
        whole.refuse_adding_to(list(set(self.selection.roots.values())))
        if any(its.manifest_path == whole.manifest_path for its in self.destinations):
            raise UsageError("--output and --dead_letter name the same files")

    def note_schema(self) -> None:
        """For a job that uses the schema of its files, if they have one."""
        if stated := self.schemas.common:
            self.sidecars_used.update(found.path for found in self.schemas.by_file.values() if found)
            self.schema_path = stated.path
            others = ", unified with the other schemas of the input" if stated.is_unified else ""
            self.notes += [] if self.schemas.named else [f"Schema: {stated.path}{others}"]

    def noted(self, layout: Any) -> Layout | beam.PCollection:
        """The layout that the job decodes by, once the summary knows where it came from."""
        if self.resolver.infers_rows:
            described = self.resolver.inference_options.described
            start = f"{described.tfds_file}, and the rest " if described and described.tfds_file else ""
            self.notes.append(f"Schema: {start}inferred from all the data")
            return layout
        self.note_schema()
        self.layouts = dict.fromkeys(self.selection.files, layout)
        if layout.unused:
            self.add_note(not_in_use(layout.unused))
        return layout
