"""The readers that stand in for Beam's."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.options.value_provider import ValueProvider

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.errors import UsageError
from tfr_beam.inputs.finding import Inputs, Selection, Split
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Content
from tfr_beam.transforms.blocks import AsRecords
from tfr_beam.transforms.choosing import Chooser, Rewrite
from tfr_beam.transforms.element_types import Form
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.reading import (
    ListingReader,
    ReadBlocks,
    describe_inputs,
    is_bytes_coder,
    named_inputs,
    single_value,
)
from tfr_beam.transforms.reporting import Salvaging
from tfr_beam.transforms.upstream import created_paths


def _records(blocks: beam.PCollection) -> beam.PCollection:
    return blocks | "Records" >> beam.ParDo(AsRecords())


def _decoded(records: beam.PCollection, coder: Any) -> beam.PCollection:
    return records if is_bytes_coder(coder) else records | "Decode" >> beam.Map(coder.decode)


class ReadFromTFRecord(ListingReader):
    """Read TFRecord files as a `PCollection[bytes]`, with the arguments of Beam's transform of this name.

        p | ReadFromTFRecord("gs://bucket/train/")

    Both checksums of every record are verified.

    Args:
        file_pattern: A file, a folder, a glob, `name@N`, or a list of them.
        coder: Decodes each payload. By default they stay bytes.
        compression_type: By default the content tells. One that is named must agree with it.
        validate: Report missing files while the graph is built.
        split: The split to read, or several as one set. A folder that has several needs this.
        splittable: Let several workers read one large uncompressed file.
        where: Keep only the records for which this SQL expression is true.
        select: A SQL select list. The records are encoded again with those features.
        sample: Keep each record with this chance.
        seed: The seed that `sample` needs.
        schema: For `where` and `select`. By default the one beside the data, or else inferred.
        round_floats: Let `select` round large numbers to float32, as `EncodeExamples` does with this option.
    """

    def __init__(
        self,
        file_pattern: Inputs | Selection,
        coder: Any = None,
        compression_type: Any = CompressionTypes.AUTO,
        validate: bool = True,
        *,
        split: Split = None,
        splittable: bool = True,
        where: str | None = None,
        select: str | None = None,
        sample: float | None = None,
        seed: int | None = None,
        schema: Any = None,
        round_floats: bool = False,
    ) -> None:
        super().__init__(schema)
        self._inputs, self._coder, self._validate = named_inputs(file_pattern), coder, validate
        self._round_floats = round_floats
        self._criteria = criteria = Criteria.of(where, select, sample, seed)
        if criteria != Criteria() and (not validate or isinstance(self._inputs, ValueProvider)):
            raise UsageError("`where=`, `select=` and `sample=` need files that are listed before the run")
        rule_out = criteria.folders_ruled_out if where else None
        self._read = ReadBlocks(compression_type, splittable, split=split, rule_out=rule_out)

    def expand(self, begin: Any) -> beam.PCollection:
        read, criteria = self._read.with_error_handler(self._handler), self._criteria
        found = read.prepare(begin.pipeline, self._inputs, self._validate)
        chooses = found and criteria != Criteria()  # Then all its passes read the files that were found.
        records = _records(single_value(begin.pipeline, "Inputs", found if chooses else self._inputs) | read)
        if found and chooses:
            resolver = SchemaResolver(ScanSpec(found, self.schema, query_options=criteria))
            chooser = Chooser(
                begin.pipeline, resolver, self._handler, criteria.select is not None, read.splittable
            )
            records = chooser.sifted(records)
            if criteria.select:
                layout = chooser.layout(Content.NOT_SAID, as_stored=True)
                records |= Rewrite(layout, self._round_floats).with_error_handler(self._handler)
        if found and not criteria.select:
            self.files, self.selection = found.files, found
        return _decoded(records, self._coder)

    def display_data(self) -> dict[str, Any]:
        return {"file_pattern": describe_inputs(self._inputs), **self._read.display_data()}


def _with_filenames(block: Block, coder: Any) -> Iterator[tuple[str | None, Any]]:
    records = block.payloads() if is_bytes_coder(coder) else map(coder.decode, block.payloads())
    return ((block.origin.file, record) for record in records)


class ReadAllFromTFRecord(Salvaging):
    """Read the files that each element names, with the arguments of Beam's transform of this name.

    A glob that matches nothing gives no records.

    Args:
        coder: Decodes each payload. By default they stay bytes.
        compression_type: By default the content tells. One that is named must agree with it.
        with_filename: Give `(path, record)`.
        split: The split to read, or several as one set. A folder that has several needs this.
        splittable: Let several workers read one large uncompressed file.
    """

    takes = (Form.PATHS,)

    def __init__(
        self,
        coder: Any = None,
        compression_type: Any = CompressionTypes.AUTO,
        with_filename: bool = False,
        *,
        split: Split = None,
        splittable: bool = True,
    ) -> None:
        super().__init__()
        self._coder, self._with_filename = coder, with_filename
        self._read = ReadBlocks(compression_type, splittable, split=split, allow_empty=True)

    def expand(self, patterns: beam.PCollection) -> beam.PCollection:
        ledger_of(patterns.pipeline).protect(created_paths(patterns))
        blocks = patterns | self._read.with_error_handler(self._handler)
        if self._with_filename:
            return blocks | beam.FlatMap(_with_filenames, self._coder).with_output_types(tuple[str, Any])
        return _decoded(_records(blocks), self._coder)

    def display_data(self) -> dict[str, Any]:
        return self._read.display_data()
