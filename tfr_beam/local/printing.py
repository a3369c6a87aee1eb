"""The lines that `tfr-read` prints, without a pipeline."""

import base64
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sieve import HELD_BYTES
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.scanner import Bad
from tfr_beam.errors import DataError, listed
from tfr_beam.formats.json.lines import Lines
from tfr_beam.formats.json.messages import MessageFormat, NotThatMessage
from tfr_beam.formats.json.protos import ProtoPrinter
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.formats.json.sparse import SparsePrinter, may_be_sparse
from tfr_beam.inputs.finding import Inputs, Split, look_at
from tfr_beam.kernels.buffers import Bytes, as_bytes
from tfr_beam.kernels.searching import line_ends
from tfr_beam.local.buffered_stream import BufferedStream
from tfr_beam.local.dataset import Dataset
from tfr_beam.local.declared_schemas import DeclaredSchema
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.block import Block, spans_of
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.layout import not_in_schema, not_in_use
from tfr_beam.storage.filesystem import PathLike

Note = Callable[[str], None]
Blocks = Iterator[Block]
_OUTGROWN = (
    "it does not fit the schema inferred from the first records; save the input to a file, or name a schema"
)


def _limited(blocks: Iterable[Block], limit: int | None) -> Blocks:
    """The first `limit` records. Nothing after them is taken, so later damage does not matter."""
    for block in blocks if limit != 0 else ():
        if limit is not None:
            block = block.cut(0, min(limit, len(block)))
            limit -= len(block)
        yield block
        if limit == 0:
            return


def _until_bad(chunks: Iterable[Lines], bad: Bad, reason: str | None = None) -> Iterator[Bytes]:
    """The lines of the records before the first bad one, and then its error."""
    left = min(bad, default=np.inf)
    for lines in chunks:
        yield lines.cut(0, int(min(left, len(lines)))).data
        if (left := left - len(lines)) <= 0:
            break
    if bad:
        first = bad[min(bad)]
        raise (first._replace(reason=reason) if reason and first.feature is not None else first).error()


@dataclass
class Printer:
    """Flat rows for a file that has a schema, whether named, beside it or inferred. Else protobuf's form."""

    data: Dataset
    note: Note
    flat: bool = False
    raw: bool = False
    omit_nulls: bool = False
    message: MessageFormat | None = None
    limit: int | None = None  # Print only so many records, with the columns of a fair sample.
    _sparse: dict[Decoder, SparsePrinter | None] = field(default_factory=dict)

    def lines(self, position: int | None = None) -> Iterator[Bytes]:
        """Runs of whole lines: of all the records, or of the one at `position`."""
        resolver, files = self.data.resolver, self.data.selection.files
        one = None if position is None else self.data.positions.find_one(position)[1]
        if one is not None and resolver.stream:  # The stream is consumed, so this record is all that is left.
            resolver = SchemaResolver(resolver.spec, self.note, BufferedStream([one]))

        def read_input() -> Iterable[Block]:
            return resolver.stream or (chain.from_iterable(map(read_blocks, files)) if one is None else [one])

        printed = self._printed(read_input())
        if self.raw:
            for block in printed:
                yield as_bytes(b"".join(base64.b64encode(payload) + b"\n" for payload in block.payloads()))
        elif self.message:
            yield from self._messages(self.message, printed)
        elif resolver.should_infer_for_printing(self.flat or self.omit_nulls):
            if resolver.stream:
                profiled = _limited(resolver.stream.head, self.limit)
            else:
                profiled = iter(read_input()) if self.limit is None else self._printed(read_input())
            decoder = Decoder(resolver.infer_layout_for_printing(profiled))
            json = JsonFormat(omit_nulls=self.omit_nulls)
            for block in printed:
                yield from self._rows(decoder, json, block, _OUTGROWN if self._is_stream else None)
        else:
            yield from self._print_by_declared_schemas(resolver, printed)

    @property
    def _is_stream(self) -> bool:
        return self.data.resolver.spec.has_stream

    def _printed(self, blocks: Iterable[Block]) -> Blocks:
        """A stream may be slow, so none of its records waits for later ones."""
        self.data.sifter.prepare()
        return _limited(self.data.sifter.kept(blocks, 0 if self._is_stream else HELD_BYTES), self.limit)

    def _messages(self, form: MessageFormat, blocks: Blocks) -> Iterator[Bytes]:
        for block in blocks:
            lines, was_said = [], form.had_unknown_fields
            try:
                for payload in block.payloads():
                    lines.append(form.line(payload))
            except NotThatMessage as error:
                yield as_bytes(b"".join(lines))
                raise DataError(f"{block.place(len(lines))}: {error}") from None
            if form.had_unknown_fields and not was_said:
                self.note(f"left out some fields that {form.name} does not have; `--message any` prints all")
            yield as_bytes(b"".join(lines))

    def _print_by_declared_schemas(self, resolver: SchemaResolver, blocks: Blocks) -> Iterator[Bytes]:
        schemas = {file.label: schema for file, schema in resolver.list_schemas_for_printing().items()}
        decoders: dict[str, Decoder] = {}

        def get_decoder(schema: DeclaredSchema) -> Decoder:
            if schema.path not in decoders:
                layout = resolver.resolve_declared_layout(schema)
                # A feature that the schema lacks gets a note here, where a job would stop.
                decoders[schema.path] = Decoder(replace(layout, exhaustive=False))
                if layout.unused:
                    self.note(not_in_use(layout.unused))
            return decoders[schema.path]

        if resolver.stream and resolver.declared.named:  # Its head may be needed, so it must still be unread.
            get_decoder(resolver.declared.named)
        if (keys := self.data.selection.partitions.keys) and None in schemas.values():
            self.note(f"the partition keys {listed(keys)} are not in the records; --flat prints them too")
        protos, json, printing = ProtoPrinter(), JsonFormat(omit_nulls=self.omit_nulls), None
        for block in blocks:
            if schema := schemas[block.origin.file or ""]:
                yield from self._rows(get_decoder(schema), json, block)
                continue
            if block.origin.file != printing:
                protos.new_file()
            printing = block.origin.file
            yield from _until_bad(*protos.lines(block))

    def _rows(
        self, decoder: Decoder, json: JsonFormat, block: Block, reason: str | None = None
    ) -> Iterator[Bytes]:
        if decoder not in self._sparse:
            self._sparse[decoder] = (
                SparsePrinter(decoder) if self.omit_nulls and may_be_sparse(decoder.layout) else None
            )
        printed = (sparse := self._sparse[decoder]) and sparse.lines(block)
        parts = ((json.chunks(its.batch), its.bad) for its in decoder.decode(block))
        for chunks, bad in [(iter([printed[0]]), printed[1])] if printed else parts:
            if left_out := decoder.newly_left_out():
                self.note(not_in_schema(left_out))
            yield from _until_bad(chunks, bad, reason)


def tfr_read_to_json(
    tf_records_paths: Inputs, schema_path: PathLike | None = None, *, split: Split = None
) -> Iterator[str]:
    """Yield the lines that `tfr-read` prints, without their newlines. Its remarks become warnings.

    Args:
        tf_records_paths: A file, a folder, a glob, `name@N`, or a list of them.
        schema_path: By default the schema beside the data. With none, records are in protobuf's JSON form.
        split: The split to read. By default it goes through all, and says so.
    """
    selection = look_at(tf_records_paths, warnings.warn, split)
    if selection.has_several_splits:
        warnings.warn(selection.all_splits_are_read(), stacklevel=2)
    selection.log_notices()
    for lines in Printer(
        Dataset.from_resolver(SchemaResolver(ScanSpec(selection, schema_path))), warnings.warn
    ).lines():
        ends = line_ends(lines)
        yield from spans_of(lines, np.append(0, ends)[:-1], ends - 1, pa.large_string())
