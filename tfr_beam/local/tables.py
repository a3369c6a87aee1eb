"""Tables, frames and rows of any library, as the batches and dicts that the encoder takes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.python_values import SCALAR_TYPES
from tfr_beam.codec.row_encoder import BATCH_WEIGHT, weight_of
from tfr_beam.errors import DataError, UsageError, quoted, warn
from tfr_beam.local.dataset import Dataset

FRAME_ROWS = 4096


def _is_a_pandas_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _is_a_table(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or _is_a_pandas_frame(value)


def _sliced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        rows = max(batch.num_rows * (BATCH_WEIGHT // 2) // max(batch.nbytes, 1), 1)
        yield from (batch.slice(first, rows) for first in range(0, batch.num_rows, rows))


def _is_copied(frame: Any, level: int) -> bool:
    """Whether a level of the index is also a column, as `set_index(drop=False)` leaves it."""
    index = frame.index.get_level_values(level)
    return index.name in frame.columns and bool(index.array.equals(getattr(frame[index.name], "array", None)))


def _refuse_polars_objects(data: Any) -> None:
    """Through Arrow's protocol, polars gives the addresses of Python objects as if they were bytes."""
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        for name in (name for name, kind in data.schema.items() if kind == polars.Object):
            raise DataError(f"column {quoted(name)} holds Python objects; make them numbers, text or lists")


def _of_frame(frame: Any) -> Iterator[Any]:
    """An index is a column only if it has a name. What pandas takes for missing, NaN too, is a null."""
    if any(name is None for name in frame.index.names) and frame.index.dtype.kind not in "iu" and len(frame):
        warn("the DataFrame's unnamed index is not written; to write it, name it with `rename_axis`")
    if named := [
        n for n, name in enumerate(frame.index.names) if name is not None and not _is_copied(frame, n)
    ]:
        frame = frame.reset_index(named, allow_duplicates=True)
    for name in frame.columns:
        if not isinstance(name, str):
            raise DataError(f"a feature's name must be text, but a column is called {name!r:.80}")
    for name in frame.columns[frame.columns.duplicated()]:
        raise DataError(f"two columns have the name {quoted(name)}")
    if not len(frame.columns):
        yield from ({} for _ in range(len(frame)))
    elif not any(dtype == np.dtype(object) for dtype in frame.dtypes):
        try:
            table = pa.Table.from_pandas(frame, preserve_index=False)
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"cannot convert the frame's columns: {error}") from None
        yield from _sliced(table.to_batches())
    else:  # Arrow would round or refuse some objects, so they are judged as the values of dicts are.
        for first in range(0, len(frame), FRAME_ROWS):
            columns = {
                name: _values_of(column) for name, column in frame.iloc[first : first + FRAME_ROWS].items()
            }
            yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _values_of(column: Any) -> list[Any]:
    return [
        None if missing else value
        for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]


def _snapshot(row: Mapping[str, Any]) -> dict[str, Any]:
    """A generator may fill one dict or array again and again, while rows wait to be encoded together."""
    return {
        name: its
        if type(its) in SCALAR_TYPES
        else _snapshot(its)
        if isinstance(its, Mapping)
        else _copied(its)
        for name, its in row.items()
    }


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(value) if SCALAR_TYPES.issuperset(map(type, value)) else [_copied(item) for item in value]
    if isinstance(value, np.ndarray | bytearray | set):
        return value.copy()
    return value.tobytes() if isinstance(value, memoryview) else value


def _elements(data: Any, check_input: Callable[[Dataset], None]) -> Iterator[Any]:
    if isinstance(data, Dataset):  # Arrow's protocol would turn its errors into others.
        check_input(data)
        yield from data.batches()
    elif _is_a_pandas_frame(data):
        yield from _of_frame(data)
    elif isinstance(data, pa.RecordBatch | pa.Table | pa.RecordBatchReader):
        yield from _sliced(data if isinstance(data, pa.RecordBatchReader) else batches_of(data))
    elif _is_a_table(data):
        _refuse_polars_objects(data)
        try:
            reader = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            raise UsageError(
                f"this {type(data).__name__} cannot be read as an Arrow table: {error}"
            ) from None
        yield from _sliced(reader)
    elif isinstance(data, Mapping):
        raise UsageError("one dict could be a row or a table; pass [row], or pyarrow.table(columns)")
    elif isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise UsageError(f"expected a table, a DataFrame, batches or dicts, but got {type(data).__name__}")
    else:
        is_lazy = not isinstance(data, list | tuple)
        for item in data:
            if isinstance(item, Mapping):
                yield _snapshot(item) if is_lazy else item
            else:
                yield from _elements(item, check_input) if _is_a_table(item) else [item]


def groups_to_encode(data: Any, check_input: Callable[[Dataset], None]) -> Iterator[list[Any]]:
    """The rows in order, as lists of dicts and batches that are each worth one call of the encoder.

    `check_input` sees each Dataset before it is read.
    """
    group, weight = [], 0
    for element in _elements(data, check_input):
        group.append(element)
        if (weight := weight + weight_of(element)) >= BATCH_WEIGHT:
            yield group
            group, weight = [], 0
    yield group
