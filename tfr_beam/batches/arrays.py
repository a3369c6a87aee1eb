"""Decoded batches as dicts of NumPy arrays, each with the same number of records."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.errors import UsageError
from tfr_beam.schema.layout import Column, Key, Layout, feature_lists_name
from tfr_beam.schema.tensors import Dims

# Gives items `first` to `end` of a column that has been converted as a whole.
Cutter = Callable[[int, int], Any]


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    try:
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        raise UsageError("one batch can hold at most 2 GiB of a feature; ask for fewer records") from None


def _items(lists: pa.Array) -> pa.Array:
    """As `flatten`, without its first use's import. In our batches a null list has no items."""
    first, end = lists.offsets.to_numpy()[[0, -1]].tolist()
    return lists.values.slice(first, end - first)


def _values(values: Any) -> Cutter:
    """Arrow lends its memory read-only, and PyTorch wants arrays that it may write."""
    if values.flags.writeable:
        return lambda first, end: values[first:end]
    return lambda first, end: values[first:end].copy()


def _ragged(lists: pa.Array, cut_items: Cutter) -> Cutter:
    offsets = lists.offsets.to_numpy().astype(np.int64)
    offsets -= offsets[0]
    return lambda first, end: (
        cut_items(offsets[first], offsets[end]),
        offsets[first : end + 1] - offsets[first],
    )


def _feature(array: pa.Array, column: Column, dims: Dims) -> Cutter:
    """Each dimension down to the last that varies has offsets, and those after it are dense."""
    if None in dims:
        return _ragged(array, _feature(_items(array), replace(column, optional=False), dims[1:]))
    if column.allow_absent:  # An array of objects holds None, so it needs no mask.
        return _values(array.to_numpy(zero_copy_only=False))
    shape, present = [size or 0 for size in dims], array.drop_null() if array.null_count else array
    for _ in shape:
        present = _items(present)
    values = present.to_numpy(zero_copy_only=False).reshape(len(array) - array.null_count, *shape)
    if not column.is_nullable:
        return _values(values)
    mask = np.zeros((len(array), *shape), bool)
    if array.null_count:
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        blank = 0 if values.dtype != object else "" if column.is_text else b""
        filled = np.full(mask.shape, blank, values.dtype)
        filled[~is_null], mask[is_null], values = values, True, filled
    cut = _values(values)
    return lambda first, end: np.ma.MaskedArray(cut(first, end), mask[first:end])


def _each(cutters: dict[str, Cutter]) -> Cutter:
    return lambda first, end: {name: cut(first, end) for name, cut in cutters.items()}


def _batch(batch: pa.RecordBatch, layout: Layout, keys: list[Column]) -> Cutter:
    features = [column for column in layout.columns if not column.key.in_lists]
    cutters = {
        column.key.name: _feature(batch.column(n), column, column.dims) for n, column in enumerate(features)
    }
    if lists := layout.columns[len(features) :]:
        arrays = zip(lists, batch.column(len(features)).flatten(), strict=True)
        steps = {
            column.key.name: _ragged(array, _feature(_items(array), column, column.dims))
            for column, array in arrays
        }
        cutters[feature_lists_name(cutters)] = _each(steps)
    cutters |= {key.key.name: _feature(batch.column(key.key.name), key, ()) for key in keys}
    return _each(cutters)


def _in_multiples(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches of a multiple of `size` and then the rest. Few rows are copied."""
    held: list[pa.RecordBatch] = []
    needed = size
    for batch in batches:
        if held and batch.num_rows >= needed:
            yield joined([*held, batch.slice(0, needed)])
            batch, held, needed = batch.slice(needed), [], size
        if whole := 0 if held else batch.num_rows // size * size:
            yield batch.slice(0, whole)
        if batch.num_rows > whole:
            held.append(batch.slice(whole))
            needed -= batch.num_rows - whole
    if held:
        yield joined(held)


def array_batches(
    batches: Iterable[pa.RecordBatch], layout: Layout, size: int, drop_remainder: bool
) -> Iterator[dict[str, Any]]:
    keys = layout.key_columns()
    for batch in _in_multiples(batches, size):
        if batch.num_rows >= size or not drop_remainder:
            cut = _batch(batch, layout, keys)
            for first in range(0, batch.num_rows, size):
                yield cut(first, min(first + size, batch.num_rows))


def _common_dims(array: pa.Array, depth: int) -> Iterator[set[int]]:
    """For each level of lists, the least and the greatest of their lengths."""
    for _ in range(depth):
        lengths = np.diff((present := array.drop_null()).offsets.to_numpy())
        yield {int(lengths.min()), int(lengths.max())} if len(lengths) else set()
        array = _items(present)


def with_dims_seen(layout: Layout, keys: Collection[Key], batches: Iterable[pa.RecordBatch]) -> Layout:
    """The layout, where each dimension of these tensors that has one size in all the batches is fixed."""
    seen: dict[tuple[Key, int], set[int]] = defaultdict(set)
    chosen = [(number, column) for number, column in enumerate(layout.columns) if column.key in keys]
    features = sum(not column.key.in_lists for column in layout.columns)
    for batch in batches:
        for number, column in chosen:
            array = (
                _items(batch.column(features).field(number - features))
                if column.key.in_lists
                else batch.column(number)
            )
            for level, sizes in enumerate(_common_dims(array, len(column.dims))):
                seen[column.key, level] = {*sorted(seen[column.key, level] | sizes)[:2]}

    def fixed(column: Column) -> Column:
        if column.key not in keys or column.tensor is None:
            return column
        sizes = (seen[column.key, level] for level in range(column.depth, len(column.dims)))
        shape = tuple(min(its) if len(its) == 1 else None for its in sizes)
        return replace(column, tensor=replace(column.tensor, shape=shape))

    return replace(layout, columns=tuple(map(fixed, layout.columns)))
