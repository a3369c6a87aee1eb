"""Kernels that check a block's cells against the layout, and turn them into Arrow columns."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tfr_beam.batches.flat import Flat
from tfr_beam.codec.cells import STEPS, Cells, look_ahead
from tfr_beam.codec.text import is_utf8
from tfr_beam.codec.wire import BYTES, FIELD_1, FLOAT, INT64, NO_KIND, field, unpack_varints, varint
from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import append, load8, store8, store32, store64

# A column has one slot for each record or, in a feature list, for each step.
_RULES = ("kind", "in_lists", "depth", "dims_at", "fewest", "most", "multiple", "optional", "is_text")
_DEFAULT = ("has_default", "default_start", "default_end")
_TOTALS = ("lists", "slots", "filled", "values", "bytes")
COLUMN = np.dtype([(name, np.int64) for name in (*_RULES, *_DEFAULT, *_TOTALS)])
FAULT = np.dtype([(name, np.int32) for name in ("code", "column", "kind", "count")])
Rules = Annotated[NDArray[Any], COLUMN]
Faults = Annotated[NDArray[Any], FAULT]

WRONG_KIND, WRONG_COUNT, MISSING, NOT_TEXT = range(1, 5)
VARIABLE = 1 << 62  # The `most` of a column that takes any number of values.
FAULTS_FOUND = -1
SLACK = 64  # For two buffers: room to be aligned, and for a short copy to run over.


@inline
def _empty_is_null(column: Any) -> bool:
    """Where a list is unwrapped to a scalar, an empty one is null."""
    return bool(column["depth"] == 0 and column["fewest"] == 0)


@inline
def _has_values(cell: Any, empty_is_null: bool) -> bool:
    return bool(NO_KIND < cell["kind"] < STEPS and (cell["count"] > 0 or not empty_is_null))


@inline
def _all_text(data: Bytes, at: int, end: int) -> bool:
    while at < end:
        start, at = field(data, at, end, FIELD_1)
        if not is_utf8(data, start, at):
            return False
    return True


@routine
def _blame(faults: Faults, first: int, end: int, code: int, column: int, kind: int, count: int) -> None:
    for row in range(first, end):
        fault = faults[row]
        if not fault["code"]:
            fault["code"], fault["column"], fault["kind"], fault["count"] = code, column, kind, count


@routine
def _blame_gaps(faults: Faults, cells: Cells, column: int) -> None:
    next_row = 0
    for i in range(len(cells)):
        _blame(faults, next_row, cells[i]["row"], MISSING, column, NO_KIND, 0)
        next_row = cells[i]["row"] + 1
    _blame(faults, next_row, len(faults), MISSING, column, NO_KIND, 0)


@inline
def _fault_in(data: Bytes, cell: Any, column: Any) -> int:
    if cell["kind"] == NO_KIND:
        return 0 if column["optional"] or column["has_default"] else MISSING
    if cell["kind"] != column["kind"]:
        return WRONG_KIND
    if not column["fewest"] <= cell["count"] <= column["most"]:
        return WRONG_COUNT
    if column["multiple"] > 1 and cell["count"] % column["multiple"]:
        return WRONG_COUNT
    return NOT_TEXT if column["is_text"] and not _all_text(data, cell["start"], cell["end"]) else 0


@inline
def _check_column(data: Bytes, cells: Cells, column: Any, number: int, faults: Faults) -> bool:
    """Note the column's faults and totals. Returns whether it has no fault."""
    required = not (column["optional"] or column["has_default"] or column["in_lists"])
    empty_is_null = _empty_is_null(column)
    lists = filled = values = size = 0
    kind, fewest, most = column["kind"], max(column["fewest"], 1), column["most"]
    needs_full_check = column["is_text"] != 0 or column["multiple"] > 1
    good = True
    for i in range(len(cells)):
        cell = cells[i]
        if cell["kind"] == kind and fewest <= cell["count"] <= most and not needs_full_check:
            filled += 1
        elif cell["kind"] == STEPS:
            lists += 1
            continue
        else:
            code = _fault_in(data, cell, column)
            if code:
                _blame(faults, cell["row"], cell["row"] + 1, code, number, cell["kind"], cell["count"])
                good = False
            filled += _has_values(cell, empty_is_null)
        values += cell["count"]
        size += cell["end"] - cell["start"]
    if required and len(cells) < len(faults):
        _blame_gaps(faults, cells, number)
        good = False
    slots = len(cells) - lists if column["in_lists"] else len(faults)
    if column["has_default"]:
        values += (slots - filled) * column["most"]
        size += (slots - filled) * (column["default_end"] - column["default_start"])
        filled = slots
    column["lists"], column["slots"], column["filled"], column["bytes"] = lists, slots, filled, size
    column["values"] = values if column["depth"] else slots
    return good


@inline
def _width(kind: int) -> int:
    """Bytes a value: a float, an int64, or the offset of a string."""
    return 4 if kind <= FLOAT else 8


@kernel
def check_columns(data: Bytes, cells: Cells, starts: Ints, columns: Rules, dims: Ints, faults: Faults) -> int:
    """Returns a size that the batch's body fits in, or FAULTS_FOUND with each record's first in `faults`."""
    good, size = True, SLACK
    for number in range(len(columns)):
        column = columns[number]
        good &= _check_column(data, cells[starts[number] : starts[number + 1]], column, number, faults)
        size += column["slots"] // 8 + _width(column["kind"]) * column["values"] + 2 * SLACK
        size += column["bytes"] if column["kind"] == BYTES else 0
        size += column["in_lists"] * (5 * len(faults) + SLACK)
        length = column["slots"]
        for level in range(column["depth"]):
            size += 4 * length + SLACK
            length = (length if level else column["filled"]) * dims[column["dims_at"] + level]
    return (size + 7) & -8 if good else FAULTS_FOUND


# The places in a cursor: the next node, the next buffer, and the next free byte of the body.
NODE, BUFFER, FREE = range(3)


@routine
def _new_buffer(flat: Flat, cursor: Ints, size: int) -> int:
    at = cursor[FREE]
    flat.buffers[cursor[BUFFER], 0], flat.buffers[cursor[BUFFER], 1] = at, size
    cursor[BUFFER] += 1
    cursor[FREE] = (at + size + 16 + 7) & -8
    return int(at)


@routine
def _new_array(flat: Flat, cursor: Ints, length: int, nulls: int) -> int:
    """Start an array. Returns where its validity bits are, all clear, or -1 if it needs none."""
    flat.nodes[cursor[NODE], 0], flat.nodes[cursor[NODE], 1] = length, nulls
    cursor[NODE] += 1
    size = (length + 7) >> 3 if nulls else 0
    at = _new_buffer(flat, cursor, size)
    for i in range(0, size, 8):
        store64(flat.body, at + i, 0)
    return at if nulls else -1


@inline
def _set_valid(body: Bytes, bits: int, slot: int) -> None:
    if bits >= 0:
        store8(body, bits + (slot >> 3), load8(body, bits + (slot >> 3)) | 1 << (slot & 7))


@routine
def _repeat(body: Bytes, offsets: int, first: int, end: int, value: int) -> None:
    for slot in range(first, end):
        store32(body, offsets + 4 * slot, value)


@routine
def _count_up(body: Bytes, offsets: int, lists: int, size: int) -> None:
    """The offsets of lists that are all of one size."""
    for i in range(lists + 1):
        store32(body, offsets + 4 * i, i * size)


@routine
def _fill_steps(cells: Cells, column: Any, rows: int, flat: Flat, cursor: Ints) -> None:
    """The outer list of a feature list: which records have it, and where their steps start."""
    bits = _new_array(flat, cursor, rows, rows - column["lists"])
    offsets = _new_buffer(flat, cursor, 4 * rows + 4)
    steps = next_row = 0
    for lists in range(column["lists"]):
        opening = cells[lists + steps]
        _repeat(flat.body, offsets, next_row, opening["row"] + 1, steps)
        _set_valid(flat.body, bits, opening["row"])
        next_row, steps = opening["row"] + 1, steps + opening["count"]
    _repeat(flat.body, offsets, next_row, rows + 1, steps)


@routine
def _fill_inner_lists(column: Any, dims: Ints, flat: Flat, cursor: Ints) -> None:
    length = column["filled"]
    for level in range(1, column["depth"]):
        length *= dims[column["dims_at"] + level - 1]
        _new_array(flat, cursor, length, 0)
        _count_up(
            flat.body, _new_buffer(flat, cursor, 4 * length + 4), length, dims[column["dims_at"] + level]
        )


@inline
def put_values(
    data: Bytes, at: int, end: int, kind: int, count: int, body: Bytes, to: int, text: int, used: int
) -> tuple[int, int]:
    """Write a cell's values at `to`. Strings follow the `used` bytes at `text`, with their ends at `to`."""
    if kind == BYTES:
        while at < end:
            only_and_short = count == 1 and load8(data, at + 1) < 0x80  # Its length takes one byte.
            start, at = (at + 2, end) if only_and_short else field(data, at, end, FIELD_1)
            used = append(body, text + used, data, start, at - start) - text
            store32(body, to, used)
            to += 4
    elif kind == FLOAT:
        to = append(body, to, data, at, end - at)
    elif count == 1:
        store64(body, to, varint(data, at, end - at))
        to += 8
    else:
        to = unpack_varints(data, at, end, body, to)
    return to, used


@routine
def _fill_gap(
    column: Any, defaults: Bytes, slots: int, body: Bytes, to: int, text: int, used: int
) -> tuple[int, int]:
    """Write the values of slots that have no cell: the default, or what a null takes."""
    if column["has_default"]:
        start, end = column["default_start"], column["default_end"]
        for _ in range(slots):
            to, used = put_values(defaults, start, end, column["kind"], column["most"], body, to, text, used)
    elif not column["depth"]:  # A null scalar still has a place: zero, or an empty string.
        words = slots * (_width(column["kind"]) >> 2)
        _repeat(body, to, 0, words, used)
        to += 4 * words
    return to, used


@inline
def _fill_dense(data: Bytes, cells: Cells, kind: int, body: Bytes, to: int, text: int) -> int:
    used = 0
    for i in range(len(cells)):
        look_ahead(data, cells, i)
        cell = cells[i]
        if cell["kind"] == kind:
            to, used = put_values(data, cell["start"], cell["end"], kind, cell["count"], body, to, text, used)
    return used


@routine
def _fill_values(
    data: Bytes, cells: Cells, column: Any, defaults: Bytes, body: Bytes, to: int, text: int
) -> int:
    """Returns the size of the column's strings."""
    kind, in_lists, empty_is_null = column["kind"], column["in_lists"], _empty_is_null(column)
    used = next_slot = steps = 0
    if column["filled"] == column["slots"] and not column["has_default"]:
        # With the kind a constant, each call compiles to a loop of its own.
        if kind == BYTES:
            return _fill_dense(data, cells, BYTES, body, to, text)
        if kind == FLOAT:
            return _fill_dense(data, cells, FLOAT, body, to, text)
        return _fill_dense(data, cells, INT64, body, to, text)
    for i in range(len(cells)):
        look_ahead(data, cells, i)
        cell = cells[i]
        steps += cell["kind"] != STEPS
        if _has_values(cell, empty_is_null):
            slot = steps - 1 if in_lists else cell["row"]
            if slot > next_slot:
                to, used = _fill_gap(column, defaults, slot - next_slot, body, to, text, used)
            to, used = put_values(data, cell["start"], cell["end"], kind, cell["count"], body, to, text, used)
            next_slot = slot + 1
    return _fill_gap(column, defaults, column["slots"] - next_slot, body, to, text, used)[1]


@routine
def _fill_slots(cells: Cells, column: Any, dims: Ints, body: Bytes, bits: int, offsets: int) -> None:
    """Mark the slots that are not null and, unless `offsets` is -1, write where each one's list starts."""
    in_lists, empty_is_null, fixed = column["in_lists"], _empty_is_null(column), dims[column["dims_at"]]
    if column["has_default"] or (bits < 0 and fixed):
        _count_up(body, offsets, column["slots"] if offsets >= 0 else -1, fixed)
        return
    items = next_slot = steps = 0
    for i in range(len(cells)):
        steps += cells[i]["kind"] != STEPS
        if _has_values(cells[i], empty_is_null):
            slot = steps - 1 if in_lists else cells[i]["row"]
            _set_valid(body, bits, slot)
            if offsets >= 0:
                if slot > next_slot:
                    _repeat(body, offsets, next_slot, slot, items)
                store32(body, offsets + 4 * slot, items)
                items += fixed or cells[i]["count"]
            next_slot = slot + 1
    if offsets >= 0:
        _repeat(body, offsets, next_slot, column["slots"] + 1, items)


@inline
def _fill_column(
    data: Bytes, cells: Cells, column: Any, dims: Ints, defaults: Bytes, flat: Flat, cursor: Ints
) -> None:
    slots, is_bytes = column["slots"], column["kind"] == BYTES
    bits, offsets = _new_array(flat, cursor, slots, slots - column["filled"]), -1
    if column["depth"]:
        offsets = _new_buffer(flat, cursor, 4 * slots + 4)
        _fill_inner_lists(column, dims, flat, cursor)
        _new_array(flat, cursor, column["values"], 0)
    if bits >= 0 or offsets >= 0:
        _fill_slots(cells, column, dims, flat.body, bits, offsets)
    to = _new_buffer(flat, cursor, _width(column["kind"]) * column["values"] + 4 * is_bytes)
    store32(flat.body, to, 0)  # The first string's start.
    used = _fill_values(data, cells, column, defaults, flat.body, to + 4 * is_bytes, cursor[FREE])
    if is_bytes:
        _new_buffer(flat, cursor, used)


@kernel
def fill_columns(
    data: Bytes,
    cells: Cells,
    starts: Ints,
    columns: Rules,
    dims: Ints,
    defaults: Bytes,
    rows: int,
    flat: Flat,
    cursor: Ints,
) -> None:
    """Write the checked columns, starting from a `cursor` of zeros."""
    for number in range(len(columns)):
        column, its_cells = columns[number], cells[starts[number] : starts[number + 1]]
        if column["in_lists"]:
            if number == 0 or not columns[number - 1]["in_lists"]:
                _new_array(flat, cursor, rows, 0)  # The struct that holds all feature lists.
            _fill_steps(its_cells, column, rows, flat, cursor)
        _fill_column(data, its_cells, column, dims, defaults, flat, cursor)
