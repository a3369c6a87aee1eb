"""Kernels that find the cells of a block: where each wanted feature, or each step of one, lies."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tfr_beam.codec.names import FULL, MOST_IN_CACHE, NOT_UTF8, Table, fetch_ahead, hash_of, number_of
from tfr_beam.codec.wire import FIELD_1, FIELD_2, INVALID, field, open_entry, open_feature
from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import load8, prefetch
from tfr_beam.records.framing import FOOTER, HEADER

# Once measured, a cell's `count` values of one `kind` fill bytes `start` to `end` of the block.
CELL = np.dtype([(name, np.int32) for name in ("name", "row", "start", "end", "kind", "count")])
Cells = Annotated[NDArray[Any], CELL]
# The kind of the cell that opens a feature list. The cells of its `count` steps follow.
STEPS = 4
# What is known of each record, as bits.
HAS_FEATURES, HAS_LISTS, ODD = 1, 2, 4
CELLS_FULL = -2


@inline
def _note(cells: Cells, count: int, name: int, row: int, start: int, end: int, kind: int) -> int:
    if count >= len(cells) or count < 0:
        return CELLS_FULL
    cell = cells[count]
    cell["name"], cell["row"], cell["start"], cell["end"], cell["kind"] = name, row, start, end, kind
    return count + 1


@inline
def _note_steps(data: Bytes, at: int, end: int, cells: Cells, count: int, name: int, row: int) -> int:
    opening, count = count, _note(cells, count, name, row, at, at, STEPS)
    while at < end:
        start, at = field(data, at, end, FIELD_1)
        if at == INVALID:
            return INVALID
        count = _note(cells, count, name, row, start, at, 0)
    if count >= 0:
        cells[opening]["count"] = count - opening - 1
    return count


@routine
def _fetch_names(data: Bytes, at: int, end: int, in_lists: int, table: Table) -> None:
    count = 0
    while at < end and count < len(table.coming):
        key, key_end, _, at = open_entry(data, at, end)
        if at == INVALID:
            return
        table.coming[count] = hash_of(table, data, key, key_end - key, in_lists)
        count += 1
    fetch_ahead(table, count)


@inline
def _note_map(
    data: Bytes, at: int, end: int, in_lists: int, table: Table, cells: Cells, count: int, row: int
) -> int:
    """Note the entries of a Features or FeatureLists. Returns the count of cells, INVALID or CELLS_FULL."""
    if table.state[0]["count"] > MOST_IN_CACHE:
        _fetch_names(data, at, end, in_lists, table)
    while at < end:
        key, key_end, value, at = open_entry(data, at, end)
        if at == INVALID:
            return INVALID
        number = number_of(table, data, key, key_end - key, in_lists)
        if number == NOT_UTF8:
            return INVALID
        if number == FULL or not table.names[number]["wanted"]:
            continue
        if in_lists:
            count = _note_steps(data, value, at, cells, count, number, row)
        else:
            count = _note(cells, count, number, row, value, at, 0)
        if count < 0:
            break
    return count


@kernel
def find_cells(data: Bytes, offsets: Ints, table: Table, cells: Cells, flags: Bytes) -> int:
    """Fill `cells` in record order and `flags` for each record. Returns the count of cells, or CELLS_FULL."""
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row] + HEADER, offsets[row + 1] - FOOTER
        flag, new_count = 0, count
        while at < end and new_count >= 0:
            in_lists = 1 if load8(data, at) == FIELD_2 else 0
            start, at = field(data, at, end, FIELD_2 if in_lists else FIELD_1)
            if at == INVALID or flag >> in_lists:  # Also a part that comes twice, or out of order.
                new_count = INVALID
            else:
                flag |= HAS_LISTS if in_lists else HAS_FEATURES
                new_count = _note_map(data, start, at, in_lists, table, cells, new_count, row)
        if new_count == CELLS_FULL:
            return CELLS_FULL
        flags[row] = ODD if new_count == INVALID else flag
        count = max(count, new_count)
    return count


@inline
def look_ahead(data: Bytes, cells: Cells, i: int) -> None:
    """A column's cells lie far apart, so start fetching a later one's bytes."""
    prefetch(data, cells[np.uint64(min(i + 16, len(cells) - 1))]["start"])


@inline
def _run(cell: Any) -> int:
    """How many cells from this one on belong to one entry."""
    return int(cell["count"] + 1) if cell["kind"] == STEPS else 1


@kernel
def group_cells(data: Bytes, cells: Cells, grouped: Cells, starts: Ints, flags: Bytes) -> bool:
    """Sort cells by name, keeping their order, and measure them. Returns whether any record is odd.

    `starts` comes in as zeros, two more than there are names; name `n` then has cells `starts[n]` to
    `starts[n + 1]`. Measuring comes second because a CPU predicts the branches of one column well.
    """
    i = 0
    while i < len(cells):
        run = _run(cells[np.uint64(i)])
        starts[np.uint32(cells[np.uint64(i)]["name"] + 2)] += run
        i += run
    for name in range(2, len(starts)):
        starts[name] += starts[name - 1]
    i = 0
    while i < len(cells):
        after, run = np.uint32(cells[np.uint64(i)]["name"] + 1), _run(cells[np.uint64(i)])
        to = starts[after]
        for j in range(run):
            grouped[np.uint64(to + j)] = cells[np.uint64(i + j)]
        starts[after], i = to + run, i + run
    for name in range(len(starts) - 2):
        first, end, last_row = starts[name], starts[name + 1], -1
        is_list = first < end and grouped[first]["kind"] == STEPS
        for i in range(first, end):
            look_ahead(data, grouped, i)
            cell = grouped[np.uint64(i)]
            row, odd = cell["row"], cell["row"] == last_row  # A name that comes twice.
            if cell["kind"] != STEPS:
                kind, start, count = open_feature(data, cell["start"], cell["end"])
                cell["kind"], cell["start"], cell["count"] = kind, start, count
                odd = count == INVALID or (odd and not is_list)
            if odd:
                flags[row] = ODD
            last_row = row
    any_flags = 0
    for row in range(len(flags)):
        any_flags |= flags[row]
    return any_flags & ODD != 0
