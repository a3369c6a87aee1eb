"""Parquet files as a source of rows, divided by row group."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfr_beam.analysis.sql.columns import fields_of
from tfr_beam.batches.structs import empty_batch, flat_schema
from tfr_beam.errors import DataError, TfrError, quoted
from tfr_beam.formats.parquet import open_parquet
from tfr_beam.records.block import running_total, runs_of
from tfr_beam.schema.layout import holds_feature_lists
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import source
from tfr_beam.tables.source import Part, Rows, Settled, Source, Wishes
from tfr_beam.tables.uniting import united

FIRST_ROWS, MOST_ROWS = 16, 1 << 16
MAX_MILLISECONDS = (2**63 - 1) // 1000 - 1  # The last one that int64 microseconds hold entirely.
BUFFERED_BYTES = 64 << 20  # For all the columns together, so that a row group is never in memory at once.


class _Survey(NamedTuple):
    schema: pa.Schema
    parts: list[Part]


@contextmanager
def _opened(file: Entry, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    """Open a Parquet file. As nanoseconds, an INT96 time in the year 9999 would overflow."""
    with open_parquet(file.path, file.size or 0) as raw:
        try:
            metadata = pq.read_metadata(raw)
            yield pq.ParquetFile(
                raw,
                metadata=metadata,
                buffer_size=min(max(BUFFERED_BYTES // max(metadata.num_columns, 1), 1 << 12), 1 << 20),
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
        except TfrError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file.path} cannot be read as Parquet: {str(error).strip()[:300]}") from None


def _batches(parquet: pq.ParquetFile, group: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
    """A dictionary can hide how large the values are, so the first few rows show how many make a batch."""
    facts = parquet.metadata.row_group(group)
    most = min(source.BATCH_BYTES // 2 * facts.num_rows // max(facts.total_byte_size, 1), MOST_ROWS)
    for batch in parquet.reader.iter_batches(min(FIRST_ROWS, most) or 1, [group], columns, use_threads=False):
        fitting = source.BATCH_BYTES // 2 * batch.num_rows // max(batch.get_total_buffer_size(), 1)
        parquet.reader.set_batch_size(min(fitting, most) or 1)
        yield batch


def _check_int96_range(part: Part, column_indexes: list[int]) -> None:
    """Raise `DataError` if a time in these INT96 columns does not fit int64 microseconds.

    pyarrow reads the Julian day as unsigned and lets microseconds overflow. Milliseconds cannot overflow, so
    in that unit a negative or very large day shows as a value out of range.
    """
    with _opened(part.file, int96_unit="ms") as parquet:
        row_groups = list(range(part.start, part.end or 0))
        for index in column_indexes:
            for batch in parquet.reader.iter_batches(MOST_ROWS, row_groups, [index], use_threads=False):
                times = batch.column(0)
                while pa.types.is_nested(times.type):
                    times = times.flatten()[0] if pa.types.is_struct(times.type) else times.values
                if (pc.max(times.cast(pa.int64())).as_py() or 0) > MAX_MILLISECONDS:
                    raise DataError(
                        f"{part.file.path}: the column {quoted(batch.schema.names[0])} has an INT96 time "
                        "with a negative or too large Julian day; write it as TIMESTAMP_MICROS, "
                        "or leave it out with `select=`"
                    )


def _as_interval(array: pa.Array) -> pa.Array:
    """Parquet stores one as months, days and milliseconds, which pyarrow gives as 12 bytes."""
    parts = (None if its is None else struct.unpack("<3I", its) for its in array.to_pylist())
    return pa.array([its and (its[0], its[1], its[2] * 10**6) for its in parts], pa.month_day_nano_interval())


class _Mender:
    """Restores what pyarrow does not: intervals, and a named index that pandas stored only as a range."""

    def __init__(self, parquet: pq.ParquetFile, path: str) -> None:
        paths = zip(parquet.reader.column_paths, parquet.schema, strict=True)
        intervals = [its for its, column in paths if column.converted_type == "INTERVAL"]
        for name, *_ in (its for its in intervals if len(its) > 1):
            raise DataError(
                f"{path}: the column {quoted(name)} has intervals inside it; make them numbers first"
            )
        self._intervals, schema = {name for [name] in intervals}, parquet.schema_arrow
        self._ranges = {
            str(its["name"]): rows
            for its in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(its, dict) and its["name"] is not None and its["name"] not in schema.names
            if len(rows := range(its["start"], its["stop"], its["step"])) == parquet.metadata.num_rows
        }

    def mend(self, batch: pa.RecordBatch, rows_before: int) -> pa.RecordBatch:
        for name in self._intervals.intersection(batch.schema.names):
            batch = batch.set_column(batch.schema.get_field_index(name), name, _as_interval(batch[name]))
        for name, rows in self._ranges.items():
            batch = batch.append_column(
                name, pa.array(rows[rows_before : rows_before + len(batch)], pa.int64())
            )
        return batch


@dataclass
class ParquetSource(Source):
    files: Sequence[Entry]
    splittable: bool = True

    def parts(self) -> list[Part]:
        return list(map(Part, self.files))

    def survey(self, part: Part, only_the_start: bool = False) -> _Survey:
        with _opened(part.file) as parquet:
            groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
            schema = flat_schema(
                _Mender(parquet, part.file.path).mend(empty_batch(parquet.schema_arrow), 0).schema
            )
        rows = running_total([group.num_rows for group in groups]).tolist()
        sizes = running_total([group.total_byte_size + 1 for group in groups])
        runs = runs_of(sizes, source.PART_BYTES) if self.splittable else [(0, len(groups))]
        size = (part.file.size or 0) // max(len(runs), 1)
        return _Survey(schema, [Part(part.file, first, end, rows[first], size=size) for first, end in runs])

    def settle(self, surveys: Sequence[tuple[Part, _Survey]], wishes: Wishes) -> Settled:
        schemas = [
            (part.file.path, survey.schema)
            for number, (part, survey) in enumerate(surveys)
            if not number or survey.schema != surveys[number - 1][1].schema
        ]
        keys = dict.fromkeys(key for _, schema in schemas for key in fields_of(schema))
        needed = wishes.needed(self.with_more(keys))
        parts = [part for _, survey in surveys for part in survey.parts]
        return Settled(parts, united(schemas, needed), [], None if needed >= keys.keys() else needed)

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        with _opened(part.file) as parquet:
            names = {
                field.name
                for field in parquet.schema_arrow
                if settled.types is None
                or holds_feature_lists(field)
                or not settled.types.isdisjoint(fields_of(flat_schema(pa.schema([field]))))
            }
            columns = [number for number, path in enumerate(parquet.reader.column_paths) if path[0] in names]
            int96_columns = [
                index for index in columns if parquet.schema.column(index).physical_type == "INT96"
            ]
            if int96_columns:
                _check_int96_range(part, int96_columns)
            done, mender = part.rows_before, _Mender(parquet, part.file.path)
            for group in range(part.start, part.end or 0):
                for batch in _batches(parquet, group, columns):
                    yield Rows(
                        mender.mend(batch, done), np.arange(done + 1, (done := done + batch.num_rows) + 1)
                    )
