"""Blocks of Examples or SequenceExamples to Arrow record batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tfr_beam.batches.flat import FlatBatch, batch_from, new_flat, with_order
from tfr_beam.codec import columns, protos, wire
from tfr_beam.codec.cells import Cells
from tfr_beam.codec.scanner import Bad, Scan, Scanner, bad_record
from tfr_beam.codec.shaping import Misfits, Shaper, TooManyRows
from tfr_beam.errors import DataError, UsageError, counted, quoted
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import WITHOUT_TFDS_FILE, Column, Content, Key, Kind, Layout

# Nulls and defaults take room too, so a block of wide, sparse records becomes several batches.
MAX_EMPTY_BYTES = 24 << 20
PARTS_OF_A_LARGE_BATCH = 8
Table = tuple[Bytes, Cells, Ints, columns.Rules, Ints]  # What the kernels for columns take first.
UNMENTIONED = (
    "it is not in the schema found beside the data",
    "pass that schema as `schema=` to leave it out, or make a new one with `tfr-beam infer-schema`",
)


@dataclass
class Decoded:
    """The good records of `source`, and the bad ones by their row in it."""

    source: Block
    filled: FlatBatch
    schema: pa.Schema
    bad: Bad

    @property
    def batch(self) -> pa.RecordBatch:
        """It is made anew at each use."""
        return batch_from(self.filled, with_order(self.schema, self.source.order))

    @property
    def unordered(self) -> pa.RecordBatch:
        """The batch without its position in the input, which costs less."""
        return batch_from(self.filled, self.schema)

    def good_rows(self) -> Ints:
        """For each row of the batch, its row in `source`."""
        rows = np.arange(len(self.source))
        return np.delete(rows, list(self.bad)) if self.bad else rows


def _packed_default(column: Column) -> bytes:
    """A default's values as a cell would hold them."""
    data = protos.message(f"{column.kind.name.title()}List")(value=column.default).SerializeToString()
    if column.kind == Kind.BYTES or not data:
        return bytes(data)
    return bytes(data[next(i for i in range(1, len(data)) if data[i] < 0x80) + 1 :])


def _rules(layout: Layout) -> tuple[columns.Rules, Ints, Bytes]:
    """A layout as the kernels read it: a row for each column, and the shapes and defaults that those use."""
    rows, defaults = [], bytearray()
    dims: list[int] = []
    for column in layout.columns:
        size = None if column.shape is None else math.prod(column.shape)
        default = b"" if column.default is None else _packed_default(column)
        rows.append(
            {
                "kind": column.kind,
                "in_lists": column.key.in_lists,
                "depth": column.depth,
                "dims_at": len(dims),
                "fewest": size or 0,
                "most": size if size is not None else 1 if column.unwrapped else columns.VARIABLE,
                "multiple": column.count_multiple,
                "optional": column.optional or column.allow_absent,
                "is_text": column.is_text,
                "has_default": column.default is not None,
                "default_start": len(defaults),
                "default_end": len(defaults) + len(default),
            }
        )
        defaults += default
        dims += column.shape or [0]
    table = np.zeros(len(rows), columns.COLUMN)
    for name in rows[0] if rows else ():
        table[name] = [row[name] for row in rows]
    return table, np.array(dims, np.int64), as_bytes(defaults)


def _explain(column: Column, code: int, kind: int, count: int) -> tuple[str, str]:
    """What is wrong, and what to do about it."""
    if code == columns.WRONG_KIND:
        return f"expected {column.kind}, found {Kind(kind)}", "correct its type in the schema"
    if code == columns.NOT_TEXT:
        return "expected UTF-8 text, found other bytes", "tag it binary, or name it in `binary_features=`"
    if code == columns.MISSING:
        return "expected a value, found none", "make it optional in the schema (min_fraction below 1)"
    if column.count_multiple > 1:
        return (
            f"expected a multiple of {column.count_multiple:,} values, found {count:,}",
            "correct its shape",
        )
    if column.shape is None:
        return f"expected at most one value, found {count:,}", "it cannot be a scalar"
    expected = f"{counted(math.prod(column.shape), 'value')} (shape {list(column.shape)})"
    return f"expected {expected}, found {count:,}", "correct or remove its shape in the schema"


class Decoder:
    """Decodes by one layout. It keeps working memory between blocks, so each thread needs its own."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._shaper = (
            Shaper(layout) if layout.has_tensors or layout.partitions.keys or layout.projection else None
        )
        keys = [column.key for column in layout.columns]
        # The feature list of each ambiguous feature's name, or the other way round, and that column's number.
        namesakes = {column.key.namesake: n for n, column in enumerate(layout.columns) if column.ambiguous}
        self._namesakes = namesakes = {key: namesakes[key] for key in namesakes.keys() - set(keys)}
        self._namesakes_met: dict[Key, bool] = {}  # Whether each has been reported.
        ignored = layout.ignored.difference(namesakes)
        self._scanner = Scanner([*keys, *namesakes], ignored, layout.exhaustive)
        self._known = self._reported = len(keys) + len(namesakes) + len(ignored)
        self._columns, self._dims, self._defaults = _rules(layout)
        lists = int((self._columns["depth"] + self._columns["in_lists"]).sum())
        struct = int(self._columns["in_lists"].any())
        self._node_count = len(keys) + lists + struct
        self._buffer_count = 2 * self._node_count - struct + int((self._columns["kind"] == wire.BYTES).sum())
        self._max_rows = max(MAX_EMPTY_BYTES // (8 * (len(keys) + len(self._defaults)) + 1), 1)

    @cached_property
    def schema(self) -> pa.Schema:
        return self.layout.arrow_schema()

    @cached_property
    def _stored_schema(self) -> pa.Schema:
        return self.layout.as_stored().arrow_schema()

    def newly_left_out(self) -> list[Key]:
        """The features met since the last call that the layout does not mention, and should name."""
        keys = self._scanner.names.keys
        new, self._reported = keys[self._reported :], len(keys)
        new += [key for key, reported in self._namesakes_met.items() if not reported]
        self._namesakes_met = dict.fromkeys(self._namesakes_met, True)
        return [] if self.layout.exhaustive or self.layout.selection else new

    def decode(self, block: Block) -> Iterator[Decoded]:
        return self._in_parts(block, -(-len(block) // self._max_rows))

    def check(self, block: Block) -> Bad:
        """The records that would not decode, by their row."""
        if not (self.layout.has_tensors or self.layout.projection):
            return self.checked(block).bad
        bad, before = Bad(), 0
        for decoded in self.decode(block):
            bad |= {before + row: record for row, record in decoded.bad.items()}
            before += len(decoded.source)
        return bad

    def checked(self, block: Block) -> Scan:
        """A scan of the records whose stored values fit. Column `n` is name `n` in it."""
        return self._checked(self._scanner.scan(block))[0]

    def one_row_a_cell(self, data: Bytes, cells: Cells) -> FlatBatch:
        """For a layout of one optional feature, and checked cells of any features that have its rules."""
        cells["row"] = np.arange(len(cells))
        table = data, cells, np.array([0, len(cells)]), self._columns, self._dims
        size = columns.check_columns(*table, np.zeros(len(cells), columns.FAULT))
        assert size != columns.FAULTS_FOUND
        return self._filled(table, size, len(cells))

    def _filled(self, table: Table, size: int, rows: int) -> FlatBatch:
        flat, message = new_flat(self._node_count, self._buffer_count, size)
        columns.fill_columns(*table, self._defaults, rows, flat, np.zeros(3, np.int64))
        return FlatBatch(flat, message, rows)

    def _in_parts(self, block: Block, parts: int) -> Iterator[Decoded]:
        for number in range(parts):
            first, end = len(block) * number // parts, len(block) * (number + 1) // parts
            part = block.cut(first, end) if parts > 1 else block
            try:
                decoded = self._decode(part)
            except TooManyRows:
                decoded = None
            yield from [decoded] if decoded else self._in_parts(part, min(len(part), PARTS_OF_A_LARGE_BATCH))

    def _decode(self, block: Block) -> Decoded:
        scan = self._scanner.scan(block)
        while True:
            scan, size = self._checked(scan)
            filled = self._filled(self._table(scan), size, len(scan.block))
            try:
                return Decoded(block, self._shaped(filled, block, scan.rows), self.schema, scan.bad)
            except Misfits as error:
                advised = self._advised if error.key else str  # An expression's fault is not the schema's.
                faults = {row: (advised(reason), error.key) for row, reason in error.reasons.items()}
                scan = self._scanner.without(scan, faults)

    def _shaped(self, filled: FlatBatch, source: Block, rows: Ints) -> FlatBatch:
        if self._shaper is None:
            return filled
        return filled._replace(
            shaped=self._shaper.shape(batch_from(filled, self._stored_schema), source, rows)
        )

    def _advised(self, reason: str, advice: str = "") -> str:
        """Nobody edits a `features.json`, so the advice for one is how to do without it."""
        if self.layout.tfds_file:
            return f"{reason}, so it does not fit {self.layout.tfds_file}; {WITHOUT_TFDS_FILE}"
        return f"{reason}; {advice}" if advice else reason

    def _table(self, scan: Scan) -> Table:
        return scan.block.data, scan.cells, scan.starts, self._columns, self._dims

    def _checked(self, scan: Scan) -> tuple[Scan, int]:
        """A scan of the good records, and a size that their batch's body fits in."""
        keys = self._scanner.names.keys
        if scan.starts[len(self._columns)] < scan.starts[self._known]:
            self._refuse_namesakes(scan)
        if scan.starts[self._known] < len(scan.cells):
            strays = scan.cells[scan.starts[self._known] :]
            faults = zip(strays["row"].tolist(), strays["name"].tolist(), strict=True)
            reason = self._advised(*UNMENTIONED)
            scan = self._scanner.without(scan, {row: (reason, keys[name]) for row, name in faults})
        while True:
            found = np.zeros(len(scan.block), columns.FAULT)
            if (size := columns.check_columns(*self._table(scan), found)) != columns.FAULTS_FOUND:
                return scan, size
            scan = self._scanner.without(scan, self._reasons(scan, found))

    def _refuse_namesakes(self, scan: Scan) -> None:
        """Raise at a record that lacks an ambiguous column, and has the other thing of its name."""
        for number, (key, column) in enumerate(self._namesakes.items(), len(self._columns)):
            theirs, ours = (scan.cells["row"][scan.starts[n] : scan.starts[n + 1]] for n in (number, column))
            for row in np.setdiff1d(theirs, ours)[:1].tolist() if len(theirs) else ():
                found_as = "a feature list" if key.in_lists else "a feature"
                raise UsageError(
                    f"{scan.source.place(int(scan.rows[row]))}: {quoted(key.name)} is {found_as} here, "
                    "which a single feature spec could not know at the start; give the pair of specs "
                    "(context_features, sequence_features)"
                )
            if len(theirs):
                self._namesakes_met.setdefault(key, False)

    def _reasons(self, scan: Scan, faults: columns.Faults) -> dict[int, tuple[str, Key]]:
        reasons = {}
        for row in np.flatnonzero(faults["code"]).tolist():
            code, number, kind, count = faults[row].item()
            column = self.layout.columns[number]
            if code == columns.NOT_TEXT and column.content == Content.GUESSED_TEXT:
                reason = "it was text in the first records, but here it is not; name it in `binary_features=`"
                raise DataError(str(bad_record(scan.source, scan.rows[row], reason, column.key)))
            reasons[row] = self._advised(*_explain(column, code, kind, count)), column.key
        return reasons
