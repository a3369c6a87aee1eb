"""Arrow columns as Python values, one row at a time. NumPy makes lists of numbers faster than Arrow does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# For a struct's type: what makes one Python value of each tuple of its fields' values.
Makers = Callable[[pa.DataType], Callable[[Iterable[tuple[Any, ...]]], Iterable[Any]]]
# Lists that are this long are made as they are taken, so that their numbers stay in the CPU's cache.
LONG_LIST = 16


def dict_maker(kind: pa.DataType | pa.Schema) -> Callable[[Iterable[tuple[Any, ...]]], Iterable[Any]]:
    names = [field.name for field in kind]
    return lambda rows: map(dict, map(zip, repeat(names), rows))


def _is_plain_numbers(array: pa.Array) -> bool:
    return not array.null_count and (pa.types.is_integer(array.type) or pa.types.is_floating(array.type))


def _has_offsets(array: pa.Array) -> bool:
    return bool(len(array)) and (pa.types.is_list(array.type) or pa.types.is_large_list(array.type))


def _items(lists: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """The items that these lists use, and where each list starts among them."""
    offsets = lists.offsets.to_numpy()
    return lists.values[offsets[0] : offsets[-1]], offsets - offsets[0]


def _dense(array: pa.Array) -> NDArray[Any] | None:
    """The values as one NumPy array, if they are numbers or strings, or lists of one size, with no null."""
    if array.null_count:
        return None
    if _is_plain_numbers(array) or array.type in (pa.string(), pa.binary()):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if _has_offsets(array):
        items, offsets = _items(array)
        size = len(items) // len(array)
        if (np.diff(offsets) == size).all() and (inner := _dense(items)) is not None:
            return inner.reshape(len(array), size, *inner.shape[1:])
    return None


def _lists(array: pa.Array, makers: Makers) -> Iterable[Any]:
    """Inner lists are made only as a row takes them: a batch's worth keeps the garbage collector busy."""
    items, offsets = _items(array)
    if (dense := _dense(items)) is None:
        return map(list, map(islice, repeat(iter(values_of(items, makers))), np.diff(offsets).tolist()))
    runs = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
    if dense.size >= LONG_LIST * len(array):
        return map(np.ndarray.tolist, map(dense.__getitem__, runs))
    return map(dense.tolist().__getitem__, runs)


def values_of(array: pa.Array, makers: Makers) -> Iterable[Any]:
    """The same values as `to_pylist` gives, but that `makers` decides the form of structs."""
    kind = array.type
    if _is_plain_numbers(array):
        return list(array.to_numpy().tolist())
    if len(array) and pa.types.is_struct(kind):
        values = makers(kind)(tuples_of(array.flatten(), len(array), makers))
    elif _has_offsets(array):
        values = _lists(array, makers)
    else:
        return list(array.to_pylist())
    if not array.null_count:
        return values
    return (
        its if is_valid else None for its, is_valid in zip(values, array.is_valid().to_pylist(), strict=True)
    )


def tuples_of(columns: Sequence[pa.Array], rows: int, makers: Makers) -> Iterator[tuple[Any, ...]]:
    return zip(*(values_of(its, makers) for its in columns), strict=True) if columns else repeat((), rows)
