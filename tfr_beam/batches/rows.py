"""Record batches to dicts and back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches import narrowing
from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.conforming import NESTED, wrong_shape
from tfr_beam.batches.kinds import Faults, Kinds
from tfr_beam.batches.nesting import lists_of_sizes, nested, with_nulls
from tfr_beam.batches.profile import make_shape_error
from tfr_beam.batches.python_columns import dict_maker, tuples_of
from tfr_beam.batches.python_values import Days, Microseconds, Unfit, flattened, is_missing, items_of
from tfr_beam.schema.layout import Key, Kind
from tfr_beam.schema.shapes import FeatureShape

_PLAIN_TYPES = {bool, int, float, str, bytes, Decimal}
_KINDS = {int: Kind.INT64, float: Kind.FLOAT, Decimal: Kind.FLOAT, bytes: Kind.BYTES}


def rows_of(element: Any) -> Iterator[dict[str, Any]]:
    for batch in batches_of(element):
        yield from dict_maker(batch.schema)(tuples_of(batch.columns, batch.num_rows, dict_maker))


def row_of(batch: pa.RecordBatch, row: int) -> dict[str, Any]:
    """One row, for a report. A value that Python cannot hold, such as a time past the year 9999, is text."""

    def value(column: pa.Array) -> Any:
        try:
            return column[row].as_py()
        except (ValueError, OverflowError):
            return column.slice(row, 1).to_string(skip_new_lines=True, window=1 << 20)

    return dict(zip(batch.schema.names, map(value, batch.columns), strict=True))


def _arrow_keeps(values: list[Any]) -> bool:
    """Whether all the values have one plain type. Arrow truncates, rounds or unmasks some others."""
    found: set[Any] = set()
    while values:
        types = set(map(type, values))
        for array in (value for value in values if type(value) is np.ndarray) if np.ndarray in types else ():
            found.add(array.dtype.type if array.ndim == 1 and array.dtype.isnative else None)
        found |= types - {list, tuple, np.ndarray, NoneType}
        lists = [value for value in values if type(value) in (list, tuple)] if types & {list, tuple} else []
        values = list(chain.from_iterable(lists))
    is_number = [
        isinstance(kind, type) and kind.__module__ == "numpy" and np.dtype(kind).kind in "iuf"
        for kind in found
    ]
    return len(found) <= 1 and (found <= _PLAIN_TYPES or all(is_number))


def _of_tensors(values: list[Any]) -> pa.Array | None:
    """Nested lists, if the values are arrays of numbers with one type and one rank above 1, or are None."""
    arrays = [value for value in values if value is not None]
    if set(map(type, arrays)) != {np.ndarray} or len(forms := {(a.dtype, a.ndim) for a in arrays}) > 1:
        return None
    [(dtype, rank)] = forms
    if rank < 2 or dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
        return None
    items, shapes = pa.array(np.concatenate(arrays, axis=None)), np.array([array.shape for array in arrays])
    return with_nulls(nested(items, shapes), np.array([value is not None for value in values]))


class _Builder:
    """Builds one feature's column. Values that Arrow might change are looked at one by one."""

    def __init__(self, key: Key, kinds: Kinds) -> None:
        self._key, self._kinds = key, kinds
        self.reasons: dict[int, str] = {}  # By row.

    def column(self, values: list[Any]) -> pa.Array:
        if self._kinds.has_schema and self._kinds.column(self._key) is None:
            if not self._kinds.leaves_out(self._key):
                self.reasons = {
                    row: self._kinds.not_in_schema(self._key)
                    for row, value in enumerate(values)
                    if not is_missing(value)
                }
            return pa.nulls(len(values))
        if (tensors := _of_tensors(values)) is not None:
            return tensors
        if _arrow_keeps(values):
            with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
                if isinstance(array := pa.array(values), pa.Array):
                    return array
        if not self._key.in_lists:
            return self._features(values, range(len(values)))
        steps = [self._steps(row, value) for row, value in enumerate(values)]
        rows = [row for row, its in enumerate(steps) for _ in its or ()]
        features = self._features(list(chain.from_iterable(filter(None, steps))), rows)
        return lists_of_sizes([None if its is None else len(its) for its in steps], features)

    def _steps(self, row: int, value: Any) -> list[Any] | None:
        try:
            if (steps := items_of(value)) is None and not is_missing(value):
                raise Unfit("a feature list is a list of steps")
        except Unfit as error:
            self.reasons.setdefault(row, str(error))
            return None
        return steps

    def _features(self, values: list[Any], rows: Sequence[int]) -> pa.Array:
        """A list for each value, which is in the row at the same position of `rows`."""
        parsed = [self._parse_feature(row, value) for row, value in zip(rows, values, strict=True)]
        flat_lists = self._build_flat_lists([feature and feature[0] for feature in parsed], rows)
        shapes = [feature and feature[1] for feature in parsed]
        if self._kinds.has_schema or all(len(shape or ()) <= 1 for shape in shapes):
            return flat_lists
        return self._restore_nesting(flat_lists.flatten(), shapes)

    def _restore_nesting(self, items: pa.Array, shapes: list[tuple[int, ...] | None]) -> pa.Array:
        """Return the flat `items` as nested lists of `shapes`, in which None is a null."""
        deepest = max(filter(None, shapes), key=len)
        padded_shapes = []
        for shape in (shape for shape in shapes if shape is not None):
            if len(shape) < len(deepest) and shape[:1] != (0,):
                raise make_shape_error(self._key, FeatureShape(shape), FeatureShape(deepest))
            padded_shapes.append((*shape, *deepest[len(shape) :]))
        is_present = np.array([shape is not None for shape in shapes])
        return with_nulls(nested(items, np.array(padded_shapes)), is_present)

    def _build_flat_lists(self, features: list[list[Any] | None], rows: Sequence[int]) -> pa.Array:
        items = list(chain.from_iterable(filter(None, features)))
        for unit in {Days, Microseconds}.intersection(map(type, items)):
            self._kinds.note_time(self._key, is_date=unit is Days)
            items = [int(item) if isinstance(item, int) else item for item in items]
        item_rows = np.repeat(rows, [len(feature or ()) for feature in features]).tolist()
        kind = self._kinds.choose(self._key, {_KINDS[its] for its in set(map(type, items))})
        sizes = [None if feature is None else len(feature) for feature in features]
        if kind is None:
            return lists_of_sizes(sizes, pa.nulls(0))
        for at, item in enumerate(items):
            if (type(item) is bytes) != (kind == Kind.BYTES):
                self.reasons.setdefault(item_rows[at], f"expected {kind}, found {_KINDS[type(item)]}")
                items[at] = b"" if kind == Kind.BYTES else 0
        return lists_of_sizes(
            sizes,
            pa.array(items, pa.binary()) if kind == Kind.BYTES else self._numbers(items, item_rows, kind),
        )

    def _parse_feature(self, row: int, value: Any) -> tuple[list[Any], tuple[int, ...]] | None:
        """Return the flat items and the shape of `value`, or None if it is missing or bad."""
        if is_missing(value):
            return None
        column = self._kinds.column(self._key)
        try:
            items, shape = flattened(value)
            if column and column.shape is None and len(shape) > 1:
                raise Unfit(NESTED)
            if column and column.shape and 1 < len(shape) == len(column.shape) and shape != column.shape:
                raise Unfit(wrong_shape(column.shape))
        except Unfit as error:
            self.reasons.setdefault(row, str(error))
            return None
        return items, shape

    def _numbers(self, items: list[Any], rows: list[int], kind: Kind) -> pa.Array:
        """Integers and floats are judged apart, since no one array type holds both exactly."""
        narrower = self._kinds.narrower
        for at, item in enumerate(items):
            if type(item) is Decimal:
                if reason := narrower.check_decimal(self._key, item, kind):
                    self.reasons.setdefault(rows[at], reason)
                items[at] = 0 if reason else int(item) if kind == Kind.INT64 else float(item)
            elif type(item) is int and item not in narrowing.INT64_RANGE:
                fits = (
                    kind == Kind.FLOAT
                    and item.bit_length() < 128
                    and (narrower.allow_lossy or int(np.float32(item)) == item)
                )
                items[at] = float(item) if fits else 0
                if not fits:
                    self.reasons.setdefault(rows[at], narrowing.explain(item, kind))
        result = np.zeros(len(items), np.float32 if kind == Kind.FLOAT else np.int64)
        for python_type, numpy_type in ((int, np.int64), (float, np.float64)):
            positions = [at for at, item in enumerate(items) if type(item) is python_type]
            numbers = np.array([items[at] for at in positions], numpy_type)
            for at in (positions[wrong] for wrong in narrower.find_invalid_indexes(self._key, numbers, kind)):
                self.reasons.setdefault(rows[at], narrowing.explain(items[at], kind))
            with np.errstate(all="ignore"):
                result[positions] = numbers
        return pa.array(result)


def _struct(
    rows: Sequence[Mapping[Any, Any] | None], in_lists: bool, kinds: Kinds, faults: Faults
) -> pa.Array:
    present = [{} if row is None else row for row in rows]
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(present)):
        values = [row.get(name) for row in present]
        if not isinstance(name, str) or name.encode(errors="ignore").decode() != name:
            reasons = {row: "a feature's name must be text" for row, its in enumerate(present) if name in its}
            key = repr(name)
        elif not in_lists and _are_mappings(values):
            columns[name] = _struct(values, True, kinds, faults)
            continue
        else:
            builder = _Builder(Key(name, in_lists), kinds)
            columns[name] = builder.column(values)
            reasons, key = builder.reasons, str(Key(name, in_lists))
        for row, reason in reasons.items():
            faults.setdefault(row, (reason, key))
    if not columns:
        return pa.array([row if row is None else {} for row in rows], pa.struct([]))
    mask = pa.array([row is None for row in rows])
    return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=mask)


def _are_mappings(values: list[Any]) -> bool:
    types = set(map(type, values)) - {NoneType}
    return bool(types) and all(issubclass(its, Mapping) for its in types)


def batch_of_rows(rows: Sequence[Mapping[str, Any]], kinds: Kinds, faults: Faults) -> pa.RecordBatch:
    """Dicts as one batch, with a row for each. Those that are added to `faults` have meaningless values."""
    return pa.RecordBatch.from_struct_array(_struct(rows, False, kinds, faults))
