"""Arrow's lists of lists: their types, their values, and building them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import running_total

MAX_DEPTH = 64


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def depth_and_leaf(kind: pa.DataType) -> tuple[int, pa.DataType]:
    depth = 0
    while is_list(kind):
        depth, kind = depth + 1, kind.value_type
    return depth, kind


def decoded_leaf(kind: pa.DataType) -> pa.DataType:
    """The type of the values inside all the lists, and inside any dictionary that encodes them."""
    leaf = depth_and_leaf(kind)[1]
    return leaf.value_type if pa.types.is_dictionary(leaf) else leaf


def lists_of(leaf: pa.DataType, depth: int) -> pa.DataType:
    return pa.list_(lists_of(leaf, depth - 1)) if depth else leaf


def with_plain_lists(kind: pa.DataType) -> pa.DataType:
    """The same type, with an ordinary list in place of each large or fixed-size one."""
    depth, leaf = depth_and_leaf(kind)
    return lists_of(leaf, depth)


def lists_of_sizes(sizes: Sequence[int | None], items: pa.Array) -> pa.Array:
    """Lists of these sizes, where None is a null."""
    offsets = pa.array(running_total([size or 0 for size in sizes]), pa.int32())
    return pa.ListArray.from_arrays(
        offsets, items, mask=pa.array([size is None for size in sizes], pa.bool_())
    )


def bounds_of(lists: pa.Array) -> Ints:
    """Where each list begins among the items that `flatten` gives, and where the last ends."""
    return running_total(pc.list_value_length(lists).fill_null(0).to_numpy())


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """The same lists and nulls, around other items."""
    return pa.ListArray.from_arrays(pa.array(bounds_of(lists), pa.int32()), items, mask=lists.is_null())


def leaves_of(array: pa.Array) -> pa.Array:
    """The values inside all the lists."""
    return leaves_of(array.flatten()) if is_list(array.type) else array


def with_leaves(array: pa.Array, values: pa.Array) -> pa.Array:
    """The same lists and nulls, around values in place of those that `leaves_of` gives."""
    return with_items(array, with_leaves(array.flatten(), values)) if is_list(array.type) else values


def rows_of_leaves(array: pa.Array, positions: Any, depth: int = -1) -> Any:
    """The rows that hold these values or, with a `depth`, these items of the lists that are so far down."""
    if not depth or not is_list(array.type):
        return positions
    return bounds_of(array).searchsorted(rows_of_leaves(array.flatten(), positions, depth - 1), "right") - 1


def nested(values: pa.Array, shapes: Ints) -> pa.Array:
    """An item for each row of `shapes`, which takes the next of the flat `values`, in that shape."""
    for level in reversed(range(shapes.shape[1])):
        sizes = np.repeat(shapes[:, level], shapes[:, :level].prod(axis=1))
        values = pa.ListArray.from_arrays(pa.array(running_total(sizes), pa.int32()), values)
    return values


def with_nulls(items: pa.Array, is_present: Any) -> pa.Array:
    """The items, spread over the places that a mask marks, with nulls between them."""
    return (
        items
        if len(items) == len(is_present)
        else items.take(pa.array(is_present.cumsum() - 1, mask=~is_present))
    )
