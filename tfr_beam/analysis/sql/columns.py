"""The columns of a batch by their keys, and their values as an expression sees them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tfr_beam.batches.nesting import depth_and_leaf, is_list, lists_of, with_plain_lists
from tfr_beam.batches.utf8 import not_utf8
from tfr_beam.codec.shaping import Misfits, inside, refuse
from tfr_beam.schema.layout import (
    BINARY_MARK,
    SCALAR_MARK,
    Key,
    feature_lists_name,
    has_mark,
    holds_feature_lists,
)

_NOT_TEXT = "it was taken for text, but here it is not; name it in `binary_features=`"


def fields_of(schema: pa.Schema) -> dict[Key, pa.Field]:
    """The field of each feature and each feature list."""
    fields: dict[Key, pa.Field] = {}
    for field in schema:
        in_lists = holds_feature_lists(field)
        fields |= {Key(its.name, in_lists): its for its in (field.type if in_lists else [field])}
    return fields


def schema_of(fields: dict[Key, pa.Field]) -> pa.Schema:
    """The reverse of `fields_of`."""
    features = [its for key, its in fields.items() if not key.in_lists]
    if lists := [its for key, its in fields.items() if key.in_lists]:
        features.append(pa.field(feature_lists_name({its.name for its in features}), pa.struct(lists)))
    return pa.schema(features)


def column_of(batch: pa.RecordBatch, key: Key) -> pa.Array:
    if not key.in_lists:
        return batch.column(key.name)
    [struct] = (field.name for field in batch.schema if holds_feature_lists(field))
    return batch.column(struct).field(key.name)


def batch_of(arrays: dict[Key, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    """The reverse of `column_of`, for a schema that `schema_of` made of the same keys."""
    columns = [its for key, its in arrays.items() if not key.in_lists]
    if lists := [its for key, its in arrays.items() if key.in_lists]:
        columns.append(pa.StructArray.from_arrays(lists, fields=list(schema[-1].type)))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _only_items(lists: pa.Array) -> pa.Array:
    offsets = lists.offsets.to_numpy()
    sizes = np.diff(offsets)
    refuse(sizes > 1, lambda at: f"expected at most one value, found {sizes[at]:,}")
    return (
        lists.values
        if len(lists.values) == len(lists) and sizes.all()
        else lists.values.take(pa.array(offsets[:-1], mask=sizes == 0))
    )


def _nan_as_null(floats: pa.Array) -> pa.Array:
    values = floats.to_numpy(zero_copy_only=False)  # A null becomes NaN.
    is_nan = np.isnan(values)
    return pa.array(values, mask=is_nan) if is_nan.any() else floats


def _as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        raise Misfits(dict.fromkeys(not_utf8(values), _NOT_TEXT)) from None


def as_seen(array: pa.Array, field: pa.Field, key: Key) -> pa.Array:
    """A column as an expression sees it. Rows that cannot be seen so are raised as `Misfits`.

    A list of at most one value is a scalar, NaN is null, and bytes are text unless they are marked binary.
    """
    depth, leaf = depth_and_leaf(field.type)
    if depth and (
        array.offset or array.type != lists_of(leaf, depth) or array.offsets[-1].as_py() != len(array.values)
    ):
        array = pa.concat_arrays([array.cast(lists_of(leaf, depth))])  # It has no items outside its rows.
    try:
        if has_mark(field, SCALAR_MARK) and depth == key.in_lists + 1:
            array, depth = inside(array, depth - 1, _only_items), depth - 1
        if pa.types.is_floating(leaf):
            return inside(array, depth, _nan_as_null)
        is_text = leaf == pa.binary() and not has_mark(field, BINARY_MARK)
        return inside(array, depth, _as_text) if is_text else array
    except Misfits as error:
        raise Misfits(error.reasons, key) from None


def _typical(kind: pa.DataType) -> object:
    if is_list(kind):
        return [_typical(kind.value_type)]
    if kind in (pa.string(), pa.binary()):
        return "1"
    return 1 if pa.types.is_integer(kind) or pa.types.is_floating(kind) else None


def trial_columns(fields: Iterable[tuple[Key, pa.Field]]) -> list[pa.Array]:
    """Two made-up records as an expression sees them: one has a value of each feature, and one none."""
    return [
        as_seen(pa.array([_typical(kind), None], kind), field, key)
        for key, field in fields
        for kind in [with_plain_lists(field.type)]
    ]
