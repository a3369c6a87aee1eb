"""Giving a batch's columns the kinds that they are written with, and finding the rows that do not fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfr_beam.batches import narrowing
from tfr_beam.batches.kinds import Faults, Kinds
from tfr_beam.batches.nesting import decoded_leaf, is_list, rows_of_leaves, with_leaves
from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.layout import ARROW_TYPES, Key, Kind

_BYTES_TESTS = (
    "string",
    "large_string",
    "string_view",
    "binary",
    "large_binary",
    "binary_view",
    "fixed_size_binary",
)


def kind_of(leaf: pa.DataType) -> Kind | None:
    if pa.types.is_integer(leaf) or pa.types.is_boolean(leaf):
        return Kind.INT64
    if pa.types.is_floating(leaf) or pa.types.is_decimal(leaf):
        return Kind.FLOAT
    return Kind.BYTES if any(getattr(pa.types, f"is_{name}")(leaf) for name in _BYTES_TESTS) else None


NESTED = "it has lists in lists, but no shape in the schema to restore them by; give it flat"


def wrong_shape(shape: Sequence[int]) -> str:
    return f"expected the shape {list(shape)}, found another; reshape it, or give it flat"


def _refuse_two_structs(schema: pa.Schema) -> None:
    for other in [field.name for field in schema if pa.types.is_struct(field.type)][1:]:
        raise DataError(f"only one struct column can hold feature lists, but {quoted(other)} is another")


def since_1970(times: pa.Array) -> pa.Array:
    """Dates as days, and timestamps as microseconds."""
    if pa.types.is_date(times.type):
        return times.cast(pa.date32(), safe=False).cast(pa.int32()).cast(pa.int64())
    times = times.cast(pa.timestamp(times.type.unit))  # Arrow counts from UTC in any zone.
    times = pc.floor_temporal(times, unit="microsecond") if times.type.unit == "ns" else times
    try:
        return times.cast(pa.timestamp("us")).cast(pa.int64())
    except pa.ArrowInvalid:
        raise DataError(
            "a timestamp is too far from 1970 for int64 microseconds; is its unit right?"
        ) from None


def _approximate_decimals(decimals: pa.Array) -> NDArray[np.float64]:
    """Return decimals as float64. Arrow's cast is inexact, so values that a float32 holds are restored."""
    numbers = decimals.cast(pa.float64()).fill_null(0).to_numpy()
    with np.errstate(all="ignore"):
        narrowed = numbers.astype(np.float32)
        is_exact = np.isclose(narrowed, numbers, rtol=1e-15, atol=0)
    return np.asarray(np.where(is_exact, narrowed, numbers), np.float64)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot decode a dictionary of string views, which is how polars gives categories."""
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return pa.dictionary(kind.index_type, pa.large_string())
    if is_list(kind) and (item := _without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return kind


class _Levels:
    """A column, then the items of its lists, and so on to its values."""

    def __init__(self, key: Key, array: pa.Array, faults: Faults) -> None:
        self.key, self.arrays, self._faults = key, [array], faults
        while is_list(self.arrays[-1].type):
            self.arrays.append(self.arrays[-1].flatten())
        if pa.types.is_dictionary(self.values.type):
            self.arrays[-1] = self.values.dictionary_decode()

    @property
    def values(self) -> pa.Array:
        return self.arrays[-1]

    def blame(self, level: int, positions: Any, reasons: Sequence[str]) -> None:
        """Note a fault in the rows that hold these items of a level."""
        rows = rows_of_leaves(self.arrays[0], positions, level) if len(reasons) else positions
        for row, reason in zip(rows.tolist(), reasons, strict=True):
            self._faults.setdefault(row, (reason, str(self.key)))

    def blame_where(self, level: int, mask: pa.Array, reason: str) -> None:
        positions = np.flatnonzero(mask.fill_null(False).to_numpy(zero_copy_only=False))
        self.blame(level, positions, [reason] * len(positions))

    def cast(self, kind: Kind) -> pa.Array:
        target = ARROW_TYPES[kind]
        for _ in self.arrays[1:]:
            target = pa.list_(target)
        return self.arrays[0].cast(target, safe=False)


class Conformer:
    """Learns which columns need no look, so that a decoded batch passes at no cost."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self._settled: set[tuple[Key, pa.DataType]] = set()  # Columns of these types need no look.
        self._settled_schema: pa.Schema | None = None
        self._all_settled = False  # Of the batch at hand.

    def conform(self, batch: pa.RecordBatch, faults: Faults) -> pa.RecordBatch:
        """The batch with the same rows. Those that are added to `faults` have meaningless values."""
        if self._settled_schema is not None and batch.schema.equals(self._settled_schema):
            return batch
        _refuse_two_structs(batch.schema)
        names, self._all_settled = batch.schema.names, True
        arrays = [self._column(name, array, faults) for name, array in zip(names, batch.columns, strict=True)]
        if self._all_settled:
            self._settled_schema = batch.schema
            return batch
        return pa.RecordBatch.from_arrays(arrays, names, metadata=batch.schema.metadata)

    def _column(self, name: str, array: pa.Array, faults: Faults) -> pa.Array:
        if not pa.types.is_struct(array.type) or not array.type.num_fields:
            return array if pa.types.is_struct(array.type) else self._feature(Key(name), array, faults)
        names = [field.name for field in array.type]
        lists = [
            self._feature(Key(n, True), its, faults) for n, its in zip(names, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(lists, names, mask=array.is_null() if array.null_count else None)

    def _feature(self, key: Key, array: pa.Array, faults: Faults) -> pa.Array:
        if (key, array.type) in self._settled:
            return array
        if (kind := _without_views(array.type)) != array.type:
            array, self._all_settled = array.cast(kind), False
        if (numbers := self._of_times_or_decimals(key, array, faults)) is not array:
            array, self._all_settled = numbers, False
        # A column of nulls says nothing about its feature's kind.
        converted = array if array.null_count == len(array) else self._converted(_Levels(key, array, faults))
        self._all_settled &= (key, array.type) in self._settled
        return pa.nulls(len(array)) if converted is None else converted

    def _of_times_or_decimals(self, key: Key, array: pa.Array, faults: Faults) -> pa.Array:
        leaf = decoded_leaf(array.type)
        if not (pa.types.is_timestamp(leaf) or pa.types.is_date(leaf) or pa.types.is_decimal(leaf)):
            return array
        levels = _Levels(key, array, faults)
        if not pa.types.is_decimal(leaf):
            self.kinds.note_time(key, pa.types.is_date(leaf))
        return with_leaves(
            array, self._convert_decimals(levels) if pa.types.is_decimal(leaf) else since_1970(levels.values)
        )

    def _convert_decimals(self, levels: _Levels) -> pa.Array:
        """Return the decimals as float64, or as int64 if the schema declares that kind."""
        decimals, narrower = levels.values, self.kinds.narrower
        numbers: NDArray[Any]
        if self.kinds.has_schema and self.kinds.known(levels.key) == Kind.INT64:
            kind, numbers = Kind.INT64, np.zeros(len(decimals), np.int64)
            indexes = np.arange(len(decimals))
        else:
            kind, numbers = Kind.FLOAT, _approximate_decimals(decimals)
            # Only a large decimal can be lossy or bad, so only those are checked exactly.
            indexes = np.flatnonzero((np.abs(numbers) >= narrowing.MIN_LOSSY) & (not narrower.allow_lossy))
        reasons = {}
        for index, value in zip(indexes.tolist(), decimals.take(indexes).to_pylist(), strict=True):
            if value is not None and (reason := narrower.check_decimal(levels.key, value, kind)):
                numbers[index], reasons[index] = 0, reason
            elif value is not None:
                numbers[index] = int(value) if kind == Kind.INT64 else float(value)
        levels.blame(len(levels.arrays) - 1, np.array(list(reasons), np.int64), list(reasons.values()))
        return pa.array(numbers, mask=decimals.is_null().to_numpy(zero_copy_only=False))

    def _converted(self, levels: _Levels) -> pa.Array | None:
        """The column in its kind, or None if none of it is written."""
        key, array, leaf = levels.key, levels.arrays[0], levels.values.type
        column, found = self.kinds.column(key), kind_of(leaf)
        if self.kinds.leaves_out(key):
            return None
        if self.kinds.has_schema and column is None:
            levels.blame_where(0, array.is_valid(), self.kinds.not_in_schema(key))
            return None
        if found is None and not pa.types.is_null(leaf):
            return array  # The encoder names its type.
        has_values = len(levels.values) > levels.values.null_count
        kind = (None if has_values else self.kinds.known(key)) or self.kinds.choose(
            key, set(filter(None, [found]))
        )
        if kind is None:
            return array
        if found and (found == Kind.BYTES) != (kind == Kind.BYTES):
            levels.blame_where(
                len(levels.arrays) - 1, levels.values.is_valid(), f"expected {kind}, found {found}"
            )
            return with_leaves(array, pa.nulls(len(levels.values), ARROW_TYPES[kind]))
        has_dimensions = column is not None and self._check_shape(levels, column.shape)
        if found == kind and leaf not in (pa.float64(), pa.uint64()):
            self._settled |= set() if has_dimensions else {(key, array.type)}
            return array
        if has_values and not pa.types.is_boolean(leaf):
            self._check_numbers(levels, kind)
        return levels.cast(kind)

    def _check_shape(self, levels: _Levels, shape: tuple[int, ...] | None) -> bool:
        """Hold lists in lists to the schema's shape. Returns whether this column's type needs that."""
        first = int(levels.key.in_lists)
        if shape is None and len(levels.arrays) - 1 - first > 1:
            levels.blame_where(first, levels.arrays[first].is_valid(), NESTED)
            return True
        if not shape or not 1 < len(shape) == len(levels.arrays) - 1 - first:
            return False
        for level, size in enumerate(shape, first):
            levels.blame_where(
                level, pc.not_equal(pc.list_value_length(levels.arrays[level]), size), wrong_shape(shape)
            )
        return True

    def _check_numbers(self, levels: _Levels, kind: Kind) -> None:
        values = levels.values.cast(pa.float32()) if levels.values.type == pa.float16() else levels.values
        numbers = (values.fill_null(0) if values.null_count else values).to_numpy()
        wrong = self.kinds.narrower.find_invalid_indexes(levels.key, numbers, kind)
        levels.blame(
            len(levels.arrays) - 1, wrong, [narrowing.explain(n, kind) for n in numbers[wrong].tolist()]
        )
