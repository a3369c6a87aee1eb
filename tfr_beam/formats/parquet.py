"""Parquet as a format of the writing mechanism. Staged pieces are Arrow IPC, which costs only a copy."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.flat import order_of
from tfr_beam.batches.nesting import is_list, leaves_of
from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Order
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry, NewFile
from tfr_beam.writing.format import ChunkWriter, Format

ROW_GROUP_BYTES = 64 << 20
# A writer keeps about a kilobyte for each column of each row group until it is closed.
MAX_COLUMN_CHUNKS = 100_000
MOSTLY_NULL_COLUMNS = 500
LARGE_VALUE = 1 << 16
HUGE_VALUE = 64 << 20


def value_bytes(array: pa.Array) -> int:
    """The size of the values alone, which unlike `nbytes` does not depend on how rows are batched."""
    kind, present = array.type, len(array) - array.null_count
    if not present:
        return 0
    if pa.types.is_struct(kind):
        return sum(map(value_bytes, array.flatten()))
    if is_list(kind):
        return value_bytes(array.flatten())
    if kind in (pa.string(), pa.binary()):
        ends = np.frombuffer(array.buffers()[1], np.int32)
        return int(ends[array.offset + len(array)] - ends[array.offset]) + 4 * int(present)
    return int(kind.bit_width * present // 8 if pa.types.is_primitive(kind) else array.nbytes)


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(f"{path}.{field.name}", field.type)
    elif is_list(kind):
        yield from _leaves(f"{path}.list.element", kind.value_type)
    else:
        yield path, kind


def _has_large_values(array: pa.Array) -> bool:
    return bool(array.nbytes > LARGE_VALUE * len(array))


def _repeats(array: pa.Array) -> bool:
    """Whether a column's first values repeat enough for a dictionary to pay for its hashing."""
    array = leaves_of(array)
    if pa.types.is_nested(array.type):
        return True
    if _has_large_values(array):
        return False
    sample = array.slice(0, 2048).drop_null()
    return bool(len(sample.unique()) <= 0.6 * len(sample)) or (len(sample) < 64 and sample.nbytes < 1 << 14)


def _sink_of(file: NewFile) -> pa.NativeFile:
    """Arrow writes a local file itself, since each page would otherwise be copied for Python."""
    if filesystem.is_remote(file.path):
        return pa.PythonFile(file, "w")
    with filesystem.explaining_errors("write", file.path):
        return pa.output_stream(file.path, compression=None, buffer_size=1 << 16)


class _Shard:
    def __init__(self, file: NewFile, codec: str, schema: pa.Schema | None) -> None:
        self._file, self._codec, self._schema = file, codec, schema
        self._sink = _sink_of(file)
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = self.column_chunks = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None and not self._held:
            self._schema = batch.schema.remove_metadata()
        if not batch.schema.equals(self._schema):
            described = ([f"{f.name}: {f.type}" for f in s or ()] for s in (self._schema, batch.schema))
            pairs = zip_longest(*described, fillvalue="no more")
            before, now = next((pair for pair in pairs if pair[0] != pair[1]), ("nullable columns", "others"))
            raise DataError(
                f"all batches must have the same columns, but one has {before!s:.99} and one {now!s:.99}"
            )
        if batch.num_rows and not batch.num_columns:
            raise DataError("the records have no features, and Parquet cannot hold rows without columns")
        self._held.append(batch)
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        assert self._writer
        with filesystem.explaining_errors("write", self._file.path):
            self._writer.close()
            if not filesystem.is_remote(self._file.path):
                self._file.size = self._sink.tell()
                self._sink.close()
        self._file.close()

    def _flush(self) -> None:
        schema = self._schema or pa.schema([])
        if self._writer is None:
            try:
                self._writer = self._open(schema)
            except pa.ArrowNotImplementedError as error:
                raise DataError(f"Parquet cannot hold these columns: {error}") from None
        table = pa.Table.from_batches(self._held, schema)
        self._held, self._held_bytes = [], 0
        if table.num_rows:
            with filesystem.explaining_errors("write", self._file.path):
                self._writer.write_table(table, row_group_size=table.num_rows)
            self.column_chunks += len(schema)

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        sample = list(zip(schema, self._held[0].columns if self._held else (), strict=False))
        repeating = [field for field, array in sample if _repeats(array)]
        # No reader filters by the range of a list's items or of images, and finding it copies them.
        ranged = [f for f, array in sample if not pa.types.is_nested(f.type) and not _has_large_values(array)]
        # Snappy needs one more copy of a value, and gains little on what is that large, such as video.
        huge = {
            f.name
            for f, array in sample
            if self._codec == "snappy" and array.nbytes > HUGE_VALUE * max(len(array), 1)
        }
        codecs = {
            path: "none" if f.name in huge else self._codec
            for f in schema
            if huge
            for path, _ in _leaves(f.name, f.type)
        }
        return pq.ParquetWriter(
            self._sink,
            schema,
            compression=codecs or self._codec,
            use_dictionary=[path for field in repeating for path, _ in _leaves(field.name, field.type)],
            write_statistics=[field.name for field in ranged],
        )


class _Staged:
    def __init__(self, file: NewFile) -> None:
        self._file = file

    def write(self, batch: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(
            compression="lz4" if batch.num_columns > MOSTLY_NULL_COLUMNS else None, use_threads=False
        )
        with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
            stream.write_batch(batch)
        self._file.write(sink.getvalue())

    def close(self) -> None:
        self._file.close()


def open_parquet(path: str, size: int, until: int | None = None) -> io.BufferedReader:
    return io.BufferedReader(filesystem.open_file(path, size, until))  # type: ignore[arg-type]


@dataclass
class ParquetFormat(Format[pa.RecordBatch]):
    codec: str = "snappy"
    exact_sizes: bool = False  # They cost a call a column, and matter only if they decide the shard count.
    empty_schema: pa.Schema | None = None

    balances_records = has_columns = True

    def chunks(self, element: Any) -> list[pa.RecordBatch]:
        return batches_of(element)

    def order(self, element: Any) -> Order | None:
        return order_of(element)

    def size(self, chunk: pa.RecordBatch) -> int:
        return sum(map(value_bytes, chunk.columns)) if self.exact_sizes else chunk.get_total_buffer_size()

    def bounds(self, chunk: pa.RecordBatch) -> Ints:
        return np.arange(chunk.num_rows + 1)

    def cut(self, chunk: pa.RecordBatch, first: int, end: int) -> pa.RecordBatch:
        return chunk.slice(first, end - first)

    def with_columns(self, columns: pa.Schema) -> "ParquetFormat":
        return replace(self, empty_schema=columns)

    def is_full(self, writer: _Shard) -> bool:
        return writer.column_chunks >= MAX_COLUMN_CHUNKS

    def writer(self, file: NewFile, final: bool) -> ChunkWriter[pa.RecordBatch]:
        return _Shard(file, self.codec, self.empty_schema) if final else _Staged(file)

    def read(self, path: str, start: int, end: int) -> Iterator[pa.RecordBatch]:
        with open_parquet(path, end, until=end) as file, filesystem.explaining_errors("read", path):
            file.seek(start)
            while file.tell() < end:
                yield from pa.ipc.open_stream(file)

    def read_final(self, file: Entry) -> Iterator[pa.RecordBatch]:
        with (
            open_parquet(file.path, file.size or 0) as opened,
            filesystem.explaining_errors("read", file.path),
        ):
            parquet = pq.ParquetFile(opened)
            # Parquet changes a few types, such as timestamps in seconds. The writer kept the originals.
            stored = base64.b64decode(parquet.metadata.metadata[b"ARROW:schema"])
            schema = pa.ipc.read_schema(pa.py_buffer(stored))
            for group in range(parquet.num_row_groups):
                yield from parquet.read_row_group(group, use_threads=False).cast(schema).to_batches()
