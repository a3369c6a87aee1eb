"""Splitting JSON lines into batches of bounded size, when each line has few of the input's many keys.

A batch has a cell for each row and column, whether or not the row has the key.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tfr_beam.schema.layout import FEATURE_LISTS
from tfr_beam.tables.json_shapes import NotARow, Shape, parse_row

MAX_CELL_COUNT = 1 << 22
MAX_DENSE_COLUMN_COUNT = 1 << 10  # Above this, parsing lines twice costs less than their null cells do.
MAX_PRUNED_CELL_COUNT = 1 << 18
MAX_PRUNED_ROW_COUNT = 1 << 10  # A select list adds the pruned columns back, as nulls.


def _add_keys(pruned: Shape, shape: Shape, value: dict[str, Any]) -> int:
    """Add to `pruned` the fields of `shape` that `value` has, and return the count of new columns.

    Lists and feature lists are added whole, because an empty one is a value of every column inside it.
    """
    assert pruned.fields is not None and shape.fields is not None
    column_count = 0
    for name, child in value.items():
        field, pruned_field = shape.fields.get(name), pruned.fields.get(name)
        if field is None or field is pruned_field:
            continue
        if field.fields and (child is None or type(child) is dict) and name.rstrip("_") != FEATURE_LISTS:
            column_count += _add_keys(pruned.fields.setdefault(name, Shape(fields={})), field, child or {})
        else:
            pruned.fields[name] = field
            column_count += field.count_columns()
    return column_count


def _prune_batches(lines: pa.Array, shape: Shape) -> Iterator[tuple[slice, Shape]]:
    start, pruned, column_count = 0, Shape(fields={}), 0
    for end, line in enumerate(lines.to_pylist(), 1):
        with suppress(NotARow):
            column_count += _add_keys(pruned, shape, parse_row(line))
        row_count = end - start
        is_full = row_count * column_count >= MAX_PRUNED_CELL_COUNT or row_count == MAX_PRUNED_ROW_COUNT
        if is_full or end == len(lines):
            yield slice(start, end), pruned
            start, pruned, column_count = end, Shape(fields={}), 0


def split_lines(lines: pa.Array, shape: Shape, column_count: int) -> Iterator[tuple[slice, Shape]]:
    """Split a chunk of lines into batches.

    Args:
        lines: The lines.
        shape: The shape of the whole input.
        column_count: The count of its leaves.

    Yields:
        The range of each batch, and either `shape` or the subset of it that those lines use.
    """
    if len(lines) * column_count <= max(MAX_CELL_COUNT, lines.total_values_length):
        yield slice(None), shape
    elif column_count <= MAX_DENSE_COLUMN_COUNT:
        row_count = MAX_CELL_COUNT // column_count
        yield from ((slice(start, start + row_count), shape) for start in range(0, len(lines), row_count))
    else:
        yield from _prune_batches(lines, shape)
