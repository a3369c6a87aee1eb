"""From a source's rows to Examples: uniting the columns, `where`, `sample`, `select`, and encoding."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sieve import Sampler, rows_matching
from tfr_beam.analysis.sql.columns import batch_of, fields_of, schema_of
from tfr_beam.analysis.sql.query import Failures, Query, despite_failures
from tfr_beam.analysis.sql.select import Projection
from tfr_beam.batches.nesting import depth_and_leaf
from tfr_beam.batches.python_values import row_as_json
from tfr_beam.batches.rows import row_of
from tfr_beam.batches.structs import empty_batch, get_columns, without_structs
from tfr_beam.codec.row_encoder import RowEncoder, rows_at
from tfr_beam.errors import BadRecord, Place, listed
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.records.block import Block, Order
from tfr_beam.schema.layout import MAX_FEATURES, Key, Kind, Layout
from tfr_beam.tables.source import Part, Rows, Settled, Source, Wishes, too_many_columns
from tfr_beam.tables.text_floats import narrow_to_float32
from tfr_beam.tables.uniting import Uniter

MAX_NOTES, COLUMNS_SHOWN = 40, 12


class Converted(NamedTuple):
    block: Block
    bad: list[BadRecord]
    read: int
    dropped_by_where: int
    dropped_by_sample: int
    null_marker_counts: Mapping[Key, int]


@dataclass
class Conversion:
    """A source, and all that the user asked of its rows."""

    source: Source
    wishes: Wishes
    partitions: Partitions = field(default_factory=Partitions)
    sampler: Sampler | None = None

    def __post_init__(self) -> None:
        self.source.more_keys = list(map(Key, self.partitions.keys))

    def settle(self, surveys: Sequence[tuple[Part, Any]]) -> Settled:
        """It raises all that the columns show to be wrong, so that no row is read in vain."""
        settled = self.source.settle(
            sorted(surveys, key=lambda its: (its[0].file.path, its[0].start)), self.wishes
        )
        fields = fields_of(settled.schema)
        if len(fields) > MAX_FEATURES:
            raise too_many_columns("the input")
        for key, its in fields_of(Layout((), partitions=self.partitions).arrow_schema()).items():
            fields.setdefault(key, its)  # polars writes the keys into the files too.
        settled = settled._replace(schema=schema_of(fields))
        output = Converter(self, settled).output_schema()
        names = listed(list(map(str, fields_of(output))), COLUMNS_SHOWN)
        notes = [
            f"Columns: {names or 'none'}",
            *_notes_on_times(output),
            *_describe_lossy_integers(settled, self.wishes),
            *settled.notes,
        ]
        more = [f"And {len(notes) - MAX_NOTES:,} more such notes"] if len(notes) > MAX_NOTES else []
        return settled._replace(notes=notes[:MAX_NOTES] + more)


def _notes_on_times(schema: pa.Schema) -> Iterator[str]:
    for test, unit in ((pa.types.is_timestamp, "microseconds"), (pa.types.is_date, "days")):
        if names := [str(key) for key, its in fields_of(schema).items() if test(depth_and_leaf(its.type)[1])]:
            yield f"Written as {unit} since 1970, in UTC: {listed(names, 50)}"


def _describe_lossy_integers(settled: Settled, wishes: Wishes) -> Iterator[str]:
    """Yield a note for the whole numbers that are stored as float32 although the user did not request it."""
    if wishes.round_floats or not settled.lossy_integer_keys:
        return
    fields = fields_of(settled.schema)
    keys = sorted(settled.lossy_integer_keys & (wishes.passed(fields).keys() - wishes.asked(fields).keys()))
    casts = []
    for key in keys:
        identifier = '"{}"'.format(key.name.replace('"', '""'))
        casts.append(f"{identifier}::BIGINT{'[]' * depth_and_leaf(fields[key].type)[0]} AS {identifier}")
    if casts:
        select = shlex.quote(f"* REPLACE ({', '.join(casts)})")
        yield (
            f"Stored the whole numbers of {listed(list(map(str, keys)), 50)} as the nearest float32, which "
            f"changes some; to keep them as integers, give `select=` {select}"
        )


def _narrow_columns(batch: pa.RecordBatch, keys: Collection[Key]) -> pa.RecordBatch:
    """Return `batch` with float32 values in the columns of `keys`, which were parsed from text."""
    if not keys or not (fields := fields_of(batch.schema)):
        return batch
    columns = get_columns(batch)
    for key in fields.keys() & keys:
        columns[key] = narrow_to_float32(columns[key])
        fields[key] = fields[key].with_type(columns[key].type)
    return batch_of(columns, schema_of(fields))


class _RowsLeft:
    """The rows of a batch that are still on their way, and those that were found to be bad."""

    def __init__(self, part: Part, rows: Rows, batch: pa.RecordBatch) -> None:
        self._part, self._rows = part, rows
        self.batch, self.positions, self.bad = batch, np.arange(batch.num_rows), list(rows.bad)

    def keep(self, rows: Any, batch: pa.RecordBatch | None = None) -> None:
        if len(rows) < len(self.positions):
            self.batch = rows_at(self.batch, rows) if batch is None else batch
            self.positions = self.positions[rows]
        elif batch is not None:
            self.batch = batch

    def blame(self, row: int, reason: str, feature: object) -> None:
        rows, at = self._rows, int(self.positions[row])
        if rows.blame:
            record = rows.blame(at, reason)
        else:
            data = row_as_json(row_of(rows.batch, at))
            record = BadRecord("row", Place(self._part.file.path), reason, data, row=int(rows.numbers[at]))
        self.bad.append(record._replace(feature=None if feature is None else str(feature)))

    def blame_all(self, failures: Failures) -> None:
        for row, (reason, feature) in failures.items():
            self.blame(row, reason, feature)

    def drop_faults(self, keys: Any, inexact: bool) -> None:
        faults = {
            its.row: its for its in reversed(self._rows.faults) if its.inexact == inexact and its.key in keys
        }
        if faults:
            is_bad = np.isin(self.positions, list(faults))
            for row in np.flatnonzero(is_bad).tolist():
                self.blame(row, faults[self.positions[row]].reason, faults[self.positions[row]].key)
            self.keep(np.flatnonzero(~is_bad))


class Converter:
    """It serves one thread."""

    def __init__(self, conversion: Conversion, settled: Settled) -> None:
        self._conversion, self._settled, wishes = conversion, settled, conversion.wishes
        self.encoder = RowEncoder(wishes.layout, wishes.round_floats)
        self._keys = keys = list(fields_of(settled.schema))
        self._needed, self._passed = wishes.needed(keys), wishes.passed(keys)
        may_round = self._passed if wishes.round_floats else wishes.asked(keys)
        self._uniter = Uniter(settled.schema, self._needed, may_round)
        where, select = wishes.criteria.where, wishes.criteria.select
        # The columns that a sparse batch must have even if they are null in all its rows.
        self._required_keys = self._needed if select else where.keys_among(keys) if where else set()
        self._float32_keys = {  # By their names in the output.
            output_key
            for output_key, source in (select.sources(keys) if select else self._passed).items()
            if source in settled.float32_keys and self._is_stored_as_float(output_key)
        }
        self._bound: tuple[pa.Schema, Query | None, Projection | None] | None = None

    def _is_stored_as_float(self, key: Key) -> bool:
        column = self.encoder.kinds.column(key)
        return column is None or column.kind == Kind.FLOAT

    def _expressions(self, schema: pa.Schema) -> tuple[Query | None, Projection | None]:
        if self._bound is None or not self._bound[0].equals(schema):
            criteria = self._conversion.wishes.criteria
            where, select = criteria.where, criteria.select
            self._bound = (
                schema,
                where.bound_to(schema) if where else None,
                select.bound_to(schema, select.sources(self._keys)) if select else None,
            )
        return self._bound[1:]

    def output_schema(self) -> pa.Schema:
        """The columns that are encoded. It raises if an expression is wrong, or no Example could hold one."""
        schema = self._uniter.unite(empty_batch(self._settled.schema), {}, []).schema
        projection = self._expressions(schema)[1]
        self.encoder.encode_batch(empty_batch(schema := projection.schema if projection else schema))
        return schema

    def convert(self, part: Part) -> Iterator[Converted]:
        partitions, done = self._conversion.partitions, 0
        values = partitions.values_in(os.path.dirname(part.file.path)) if partitions.keys else {}
        constants: dict[Key, object] = {Key(name): value for name, value in values.items()}
        for rows in self._conversion.source.read(part, self._settled):
            required_keys = self._required_keys if rows.is_sparse else None
            batch = self._uniter.unite(without_structs(rows.batch), constants, rows.faults, required_keys)
            converted = self._convert(part, rows, _RowsLeft(part, rows, batch))
            converted.block.origin = Place(part.file.path)
            converted.block.order = Order(
                part.file.path, part.start, done, done := done + len(converted.block)
            )
            yield converted

    def _convert(self, part: Part, rows: Rows, left: _RowsLeft) -> Converted:
        (where, projection), sampler = self._expressions(left.batch.schema), self._conversion.sampler
        left.drop_faults(self._needed, inexact=False)
        by_where = by_sample = 0
        if where:
            kept, failures = rows_matching(where, [left.batch])
            left.blame_all(failures)
            by_where = len(left.positions) - len(kept) - len(failures)
            left.keep(kept)
        if sampler:
            kept = np.flatnonzero(sampler.keeps(part.file.path, rows.numbers[left.positions]))
            by_sample = len(left.positions) - len(kept)
            left.keep(kept)
        left.drop_faults(self._passed, inexact=True)
        if projection:
            kept, batch, failures = despite_failures(lambda its: projection.apply(its[0]), [left.batch])
            left.blame_all(failures)
            left.keep(kept, batch)
        block, unfit = self.encoder.encode_batch(_narrow_columns(left.batch, self._float32_keys))
        for row, record in unfit.items():
            left.blame(row, record.reason, record.feature)
        bad = sorted(left.bad, key=lambda record: (record.row or 0, record.place.position()))
        read_count = rows.batch.num_rows + len(rows.bad)
        return Converted(block, bad, read_count, by_where, by_sample, rows.null_marker_counts)
