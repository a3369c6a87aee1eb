"""Dicts as Arrow batches with their values' own types, for formats that have more types than Examples."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.nesting import MAX_DEPTH, lists_of_sizes
from tfr_beam.errors import DataError, quoted

# The types that may share a column. Arrow would cut a time to its date, for one, and say nothing.
_FAMILIES = ({int, float}, {int, Decimal}, {str, bytes})
_ADVICE = "give its values one type"
_MISSING = ("NAType", "NaTType")
_OF_PANDAS = (*_MISSING, "Timestamp")


def _plain(name: str, value: Any) -> Any:
    """NumPy's and pandas's values as Python's. One that is masked or missing is None."""
    if type(value).__name__ in _MISSING:
        return None
    if hasattr(value, "to_pydatetime"):  # A Timestamp of pandas, whose nanoseconds Arrow would drop.
        if value.nanosecond:
            raise DataError(f"column {quoted(name)} has a time that is finer than microseconds; round it")
        return value.to_pydatetime()
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if (
        value.dtype.kind in "Mm" and value.dtype != "datetime64[D]"
    ):  # In most units it would become an integer.
        in_microseconds = value.astype(f"{value.dtype.kind}8[us]")
        if not np.array_equal(in_microseconds.astype(value.dtype), value, equal_nan=True):
            raise DataError(f"column {quoted(name)} has a time that is finer than microseconds; round it")
        return in_microseconds.tolist()
    return bytes(value) if isinstance(value, np.bytes_) else value.tolist()


def _leaves(name: str, values: list[Any], types: set[type]) -> pa.Array:
    if len(types) > 1 and not any(types <= family for family in _FAMILIES):
        found = " and ".join(sorted(kind.__name__ for kind in types))
        raise DataError(f"column {quoted(name)} has values of the types {found}; {_ADVICE}")
    if types == {datetime.datetime} and len({its.tzinfo is None for its in values if its is not None}) > 1:
        raise DataError(f"column {quoted(name)} has times with and without a zone; {_ADVICE}")
    if types == {int, Decimal}:
        values = [its if its is None else Decimal(its) for its in values]
    try:
        with suppress(OverflowError):
            return pa.array(values)
        return pa.array(values, pa.uint64())
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise DataError(f"column {quoted(name)} has a value that cannot be stored: {error!s:.200}") from None


def _column(name: str, values: list[Any], depth: int) -> pa.Array:
    if depth > MAX_DEPTH:
        raise DataError(f"column {quoted(name)} is nested over the limit of {MAX_DEPTH} levels")
    types = set(map(type, values)) - {NoneType}
    if types == {np.float32}:
        return pa.array(values, pa.float32())
    if types == {np.ndarray} and all(
        its is None or (its.dtype == np.float32 and its.ndim == 1) for its in values
    ):
        return pa.array(values, pa.list_(pa.float32()))
    if any(
        issubclass(kind, np.ndarray | np.generic)
        or (kind.__name__ in _OF_PANDAS and kind.__module__.startswith("pandas"))
        for kind in types
    ):
        return _column(name, [_plain(name, value) for value in values], depth + 1)
    if types and all(issubclass(kind, Mapping) for kind in types):
        return _struct(f"{name}.", values, depth + 1)
    if types and all(issubclass(kind, list | tuple) for kind in types):
        items = _column(name, list(chain.from_iterable(filter(None, values))), depth + 1)
        return lists_of_sizes([None if its is None else len(its) for its in values], items)
    return _leaves(name, values, types)


def _struct(path: str, rows: Sequence[Mapping[Any, Any] | None], depth: int) -> pa.Array:
    present = [its or {} for its in rows]
    names = list(dict.fromkeys(chain.from_iterable(present)))
    for name in (name for name in names if not isinstance(name, str)):
        raise DataError(f"a column's name must be text, not {name!r:.80}")
    if not names:
        return pa.array([None if its is None else {} for its in rows], pa.struct([]))
    columns = [_column(path + name, [row.get(name) for row in present], depth) for name in names]
    return pa.StructArray.from_arrays(columns, names, mask=pa.array([its is None for its in rows]))


def batch_of_dicts(rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """It has a column for each key of any row. No value is changed, but for an integer among floats."""
    return pa.RecordBatch.from_struct_array(_struct("", rows, 0))


def _widest(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    kinds = [kind for kind in dict.fromkeys(kinds) if kind != pa.null()] or [pa.null()]
    if all(map(pa.types.is_struct, kinds)):
        return pa.struct(_common_fields(f"{name}.", kinds))
    if all(map(pa.types.is_list, kinds)):
        return pa.list_(_widest(name, [kind.value_type for kind in kinds]))
    if set(kinds) == {pa.int64(), pa.uint64()}:  # Only a value past int64 makes the second.
        return pa.uint64()
    if pa.int64() in kinds and any(map(pa.types.is_decimal, kinds)):
        kinds = [pa.decimal128(19) if kind == pa.int64() else kind for kind in kinds]
    is_mixed = any(map(pa.types.is_decimal, kinds)) and any(map(pa.types.is_floating, kinds))
    if all(pa.types.is_timestamp(kind) and kind.tz for kind in kinds) and len(kinds) > 1:
        return pa.timestamp("us", "UTC")
    with suppress(pa.ArrowException):
        if not is_mixed:
            schemas = [pa.schema({name: kind}) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    raise DataError(
        f"column {quoted(name)} is {' and '.join(sorted(map(str, kinds)))} in different rows; {_ADVICE}"
    )


def _common_fields(path: str, parts: Iterable[Iterable[pa.Field]]) -> list[pa.Field]:
    kinds: dict[str, list[pa.DataType]] = {}
    for field in chain.from_iterable(parts):
        kinds.setdefault(field.name, []).append(field.type)
    return [pa.field(name, _widest(path + name, its)) for name, its in kinds.items()]


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """One that holds all the batches which have these."""
    return pa.schema(_common_fields("", schemas))
