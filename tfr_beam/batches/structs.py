"""Structs and dicts as features named `a/b`, and lists of them as parallel lists.

Only the struct `feature_lists` stays, and makes a SequenceExample.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.checks import refuse_repeated_names
from tfr_beam.batches.kinds import Faults, Kinds
from tfr_beam.batches.nesting import (
    MAX_DEPTH,
    bounds_of,
    depth_and_leaf,
    is_list,
    nested,
    with_items,
    with_nulls,
)
from tfr_beam.batches.python_values import SCALAR_TYPES
from tfr_beam.errors import DataError, listed, quoted
from tfr_beam.records.block import running_total
from tfr_beam.schema.layout import FEATURE_LISTS, Key, holds_feature_lists
from tfr_beam.schema.shapes import FeatureShape

# On lists of lists that were in a struct, whose name it gives. They could be meant as steps.
_STRUCT_MARK = b"tfr_beam.struct"
# On a list of one field of a list of structs.
_ITEM_FIELD_MARK = b"tfr_beam.item_field"
_Column = tuple[pa.Field, pa.Array]


def _has_parts(kind: pa.DataType) -> bool:
    leaf = depth_and_leaf(kind)[1]
    return bool(pa.types.is_struct(leaf) or pa.types.is_map(leaf) or isinstance(leaf, pa.BaseExtensionType))


def _is_a_period(field: pa.Field) -> bool:
    """Its integers count some unit that they do not say."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return bool(getattr(field.type, "extension_name", stored) == "pandas.period")


def _to_logical_order(tensors: pa.Array) -> tuple[tuple[int, ...], pa.Array]:
    """Return the logical shape of fixed-shape tensors, and their values as flat lists in row-major order."""
    lists, physical_shape = tensors.storage, tensors.type.shape
    permutation = tensors.type.permutation or list(range(len(physical_shape)))
    order = np.arange(lists.type.list_size).reshape(physical_shape).transpose(permutation)
    if not order.flags.c_contiguous:
        values = lists.flatten()
        indexes = np.arange(len(values)).reshape(-1, order.size)[:, order.ravel()].ravel()
        is_valid = lists.is_valid().to_numpy(zero_copy_only=False)
        lists = with_nulls(pa.FixedSizeListArray.from_arrays(values.take(indexes), order.size), is_valid)
    return order.shape, lists


def _unwrap_tensors(field: pa.Field, tensors: pa.Array, in_list: bool) -> _Column:
    """Return fixed-shape tensors as flat lists marked with their shape, or if `in_list` as nested lists."""
    dims, lists = _to_logical_order(tensors)
    if not in_list:
        return pa.field(field.name, lists.type, metadata=FeatureShape(dims).format_metadata()), lists
    is_valid = lists.is_valid().to_numpy(zero_copy_only=False)
    lists = with_nulls(nested(lists.flatten(), np.tile(dims, (is_valid.sum(), 1))), is_valid)
    return pa.field(field.name, lists.type), lists


def _parts(
    field: pa.Field, array: pa.Array, is_column: bool = False, in_list: bool = False
) -> Iterator[_Column]:
    kind = array.type
    if _is_a_period(field):
        raise DataError(
            f"column {quoted(field.name)} has pandas' periods; make them timestamps or text first"
        )
    if not _has_parts(kind):
        yield field.with_type(kind).with_nullable(True), array
    elif isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) > 1:
        yield _unwrap_tensors(field, array, in_list)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _parts(field.remove_metadata(), array.storage, is_column, in_list)
    elif pa.types.is_map(kind):
        yield from _parts(
            field, array.cast(pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type})))
        )
    elif is_list(kind):
        for its, items in _parts(field, array.flatten(), in_list=True):
            if pa.types.is_struct(kind.value_type):
                its = its.with_metadata({**(its.metadata or {}), _ITEM_FIELD_MARK: b""})
            yield its.with_type((lists := with_items(array, items)).type), lists
    else:
        for child, values in zip(kind, array.flatten(), strict=True):
            its = child.with_name(f"{field.name}/{child.name}")
            if is_column and depth_and_leaf(child.type)[0] > 1:
                its = its.with_metadata({**(its.metadata or {}), _STRUCT_MARK: field.name})
            yield from _parts(its, values, in_list=in_list)


def _columns(field: pa.Field, array: pa.Array) -> Iterator[_Column]:
    if not holds_feature_lists(field):
        yield from _parts(field, array, is_column=True)
    elif not any(_has_parts(child.type) for child in field.type):
        yield field, array
    elif lists := [part for its in zip(field.type, array.flatten(), strict=True) for part in _parts(*its)]:
        fields, arrays = zip(*lists, strict=True)
        refuse_repeated_names(its.name for its in fields)
        struct = pa.StructArray.from_arrays(arrays, fields=fields, mask=array.is_null())
        yield field.with_type(struct.type), struct


def without_structs(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch itself, if it has none."""
    schema = batch.schema
    if any(map(_has_parts, schema.types)) or any(map(_is_a_period, schema)):
        columns = [part for its in zip(schema, batch.columns, strict=True) for part in _columns(*its)]
        flat = pa.schema([field for field, _ in columns], schema.metadata)
        if not flat.equals(schema):
            arrays = [array for _, array in columns]
            batch = pa.RecordBatch.from_arrays(arrays, schema=flat) if arrays else batch.select([])
    refuse_repeated_names(batch.schema.names)
    return batch


def find_item_fields(schema: pa.Schema) -> list[int]:
    """Return the indexes of the columns that `without_structs` made from lists of structs."""
    return [index for index, field in enumerate(schema) if _ITEM_FIELD_MARK in (field.metadata or ())]


def drop_null_fields(batch: pa.RecordBatch, column_indexes: list[int], kinds: Kinds) -> pa.RecordBatch:
    """Make a struct's field absent in each row where it is null in every item of the list.

    Args:
        batch: Rows without structs.
        column_indexes: The result of `find_item_fields`.
        kinds: Its `null_fields` gets the key of each column that is changed.

    Returns:
        The same rows.
    """
    for index in column_indexes:
        field, lists = batch.schema.field(index), batch.column(index)
        if not (items := lists.flatten()).null_count:
            continue
        bounds = bounds_of(lists)
        valid_counts = np.diff(running_total(items.is_valid().to_numpy(zero_copy_only=False))[bounds])
        if (is_absent := (valid_counts == 0) & (np.diff(bounds) > 0)).any():
            kinds.null_fields.add(Key(field.name))
            batch = batch.set_column(
                index, field, lists.take(pa.array(np.arange(len(lists)), mask=is_absent))
            )
    return batch


def describe_null_fields(keys: Iterable[Key]) -> str:
    """Return the message that names the features which `drop_null_fields` or `flat_row` made absent."""
    return f"absent where they are null in every item of a list: {listed(sorted(map(str, keys)), 50)}"


def get_columns(batch: pa.RecordBatch) -> dict[Key, pa.Array]:
    """Return the array of each feature and each feature list, for a batch that is without structs."""
    columns: dict[Key, pa.Array] = {}
    for field, array in zip(batch.schema, batch.columns, strict=True):
        if holds_feature_lists(field):
            columns |= zip((Key(name, True) for name in field.type.names), array.flatten(), strict=True)
        else:
            columns[Key(field.name)] = array
    return columns


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def flat_schema(schema: pa.Schema) -> pa.Schema:
    return without_structs(empty_batch(schema)).schema.remove_metadata()


def _refuse_lists_of_lists(name: str, struct: str, kinds: Kinds) -> None:
    if kinds.column(Key(name)) is None and not kinds.leaves_out(Key(name)):
        raise DataError(
            f"the struct {quoted(struct)} holds lists of lists, in {quoted(name)}; if they are steps, "
            f"rename it {FEATURE_LISTS}, and if not, flatten them or give their shape in a `schema=`"
        )


def refuse_unnamed_feature_lists(schema: pa.Schema, kinds: Kinds) -> None:
    """For the schema of a batch that is without structs."""
    for field in schema:
        if (struct := (field.metadata or {}).get(_STRUCT_MARK)) is not None:
            _refuse_lists_of_lists(field.name, struct.decode(), kinds)


def _first_leaf(value: Any) -> tuple[Any, int]:
    """The first value that is inside all the lists, and how many of those there are."""
    depth = 0
    while isinstance(value, list | tuple) and depth < MAX_DEPTH:
        value, depth = next((its for its in value if its is not None), None), depth + 1
    return value, depth + (value.ndim if isinstance(value, np.ndarray) else 0)


def _items(name: Any, value: Any, kinds: Kinds | None = None, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """With `kinds`, the fields of a list of dicts are recorded there, and an all-None one is omitted."""
    if depth > MAX_DEPTH or not isinstance(_first_leaf(value)[0], Mapping):
        yield name, value
    elif isinstance(value, Mapping):
        for child, its in value.items():
            yield from _items(f"{name}/{child}" if isinstance(child, str) else child, its, kinds, depth + 1)
    else:
        parts = [{} if its is None else dict(_items(name, its, None, depth + 1)) for its in value]
        names = dict.fromkeys(its for part in parts for its in part)
        for field_name in names:
            values = [part.get(field_name) for part in parts]
            if kinds and all(item is None for item in values):
                kinds.null_fields.add(Key(str(field_name)))
                continue
            if kinds and not kinds.has_schema:
                kinds.item_fields.setdefault(name, {})[field_name] = None
            yield field_name, values


def flat_row(row: Mapping[str, Any], number: int, kinds: Kinds, faults: Faults) -> Mapping[str, Any]:
    """A dict whose only dict is that of the feature lists. `number` is its place in `faults`."""
    if SCALAR_TYPES.issuperset(map(type, row.values())):
        return row
    items: list[tuple[Any, Any]] = []
    for name, value in row.items():
        if type(value) in SCALAR_TYPES or isinstance(value, np.ndarray):
            items.append((name, value))
        elif isinstance(value, Mapping) and str(name).rstrip("_") == FEATURE_LISTS:
            items.append((name, dict(item for its in value.items() for item in _items(*its))))
        elif not (type(value) is list and not value and kinds.has_parts_of(name)):
            for child, its in value.items() if isinstance(value, Mapping) else ():
                if _first_leaf(its)[1] > 1:
                    _refuse_lists_of_lists(f"{name}/{child}", str(name), kinds)
            items += _items(name, value, kinds)
    if len(flat := dict(items)) < len(items):
        [(name, _)] = Counter(name for name, _ in items).most_common(1)
        faults[number] = "it is both a key of the row and part of a dict in it", str(name)
    return flat


def expand_empty_lists(row: Mapping[str, Any], kinds: Kinds) -> Mapping[str, Any]:
    """Replace each `[]` of a flat row by an empty list for each field, if other rows have dicts there."""
    names = [name for name in kinds.item_fields if isinstance(row.get(name), list | tuple) and not row[name]]
    if not names:
        return row
    empty_fields: dict[str, Any] = {field: [] for name in names for field in kinds.item_fields[name]}
    return empty_fields | {name: value for name, value in row.items() if name not in names}
