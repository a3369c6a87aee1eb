"""Kernels that write the rows of a flattened batch as JSON Lines.

`decimals` has a word for each number, with its digits. A node's words start at twice its `values`.
"""

from typing import Any

import numpy as np

from tfr_beam.batches import tree
from tfr_beam.batches.tree import Nodes, is_null, span
from tfr_beam.codec.text import is_utf8
from tfr_beam.formats.json.floats import POINT_ZERO, find_decimals, put_decimal, put_float
from tfr_beam.formats.json.integers import MINUS, find_digits, put_digits
from tfr_beam.formats.json.strings import ESCAPE_GROWTH, put_base64, put_text
from tfr_beam.formats.json.syntax import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    NEWLINE,
    NUMBER_ROOM,
    OPEN_LIST,
    OPEN_OBJECT,
    OUTPUT_FULL,
    POINT,
    close,
    put,
    word,
)
from tfr_beam.kernels.buffers import Bytes, Grid, Ints
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import append, load8, load32, load64, store8, store16, store64

_NULL, _NULL_SIZE, _BASE64_KEY = word("null,"), len("null,"), word('{"b64":')
_N, _I, _E = b"nie"
_NAN_BITS, _INFINITY_BITS = 0x7FC00000, 0x7F800000
LONG_LIST, NUMBERS_AT_ONCE = 64, 512


@routine
def _put_double(out: Bytes, to: int, body: Bytes, at: int, end: int) -> int:
    """Arrow's text for a float64 is JSON, except for `nan`, `inf` and `-inf`. A whole one gets `.0`."""
    negative = load8(body, at) == MINUS
    letter = load8(body, at + negative)
    if letter in (_N, _I):
        return put_float(out, to, (_NAN_BITS if letter == _N else _INFINITY_BITS) | negative << 31)
    to = append(out, to, body, at, end - at)
    for position in range(at, end):
        if load8(body, position) == POINT or load8(body, position) == _E:
            return to
    store16(out, to, POINT_ZERO)
    return to + 2


@inline
def _put_string(out: Bytes, to: int, body: Bytes, node: Any, kind: int, index: int) -> int:
    at, end = span(body, node, index, index + 1)
    at, end = node["values"] + at, node["values"] + end
    if kind == tree.TEXT or (kind == tree.NOT_SAID and is_utf8(body, at, end)):
        return put_text(out, to, body, at, end)
    if kind == tree.LITERAL:
        return append(out, to, body, at, end - at)
    if kind == tree.DOUBLE:
        return _put_double(out, to, body, at, end)
    store64(out, to, _BASE64_KEY)
    return put(out, put_base64(out, to + 7, body, at, end), CLOSE_OBJECT)


@inline
def _find_run(body: Bytes, node: Any, first: int, end: int, decimals: Bytes, to: int) -> None:
    """Find the digits of some of a node's numbers."""
    if node["type"] == tree.FLOAT_LEAF:
        find_decimals(body, node["values"] + 4 * first, end - first, decimals, to)
    elif node["type"] == tree.INT_LEAF:
        find_digits(body, node["values"] + 8 * first, end - first, decimals, to)


@inline
def _put_number(out: Bytes, to: int, body: Bytes, values: int, kind: int, index: int, digits: int) -> int:
    if kind == tree.FLOAT_LEAF:
        return put_decimal(out, to, load32(body, values + 4 * index), digits)
    return put_digits(out, to, load64(body, values + 8 * index), digits)


@inline
def _put_leaf(out: Bytes, to: int, body: Bytes, decimals: Bytes, node: Any, kind: int, index: int) -> int:
    if kind >= tree.TEXT:
        return _put_string(out, to, body, node, kind, index)
    values = node["values"]
    return _put_number(out, to, body, values, kind, index, load64(decimals, 2 * values + 8 * index))


@inline
def _put_null(out: Bytes, to: int) -> int:
    store64(out, to, _NULL)
    return to + _NULL_SIZE


@inline
def _put_items(
    out: Bytes, to: int, body: Bytes, decimals: Bytes, leaf: Any, kind: int, first: int, end: int
) -> int:
    """Write values `first` to `end` of a node that has no children."""
    if leaf["in_long_lists"] and kind < tree.TEXT:  # Their digits are found here, in runs that fit the cache.
        values = leaf["values"]
        for start in range(first, end, NUMBERS_AT_ONCE):
            stop = min(end, start + NUMBERS_AT_ONCE)
            _find_run(body, leaf, start, stop, decimals, 2 * values)
            for index in range(start, stop):
                digits = load64(decimals, 2 * values + 8 * (index - start))
                to = put(out, _put_number(out, to, body, values, kind, index, digits), COMMA)
        return to
    for index in range(first, end):
        if is_null(body, leaf, index):
            to = _put_null(out, to)
        else:
            to = put(out, _put_leaf(out, to, body, decimals, leaf, kind, index), COMMA)
    return to


@inline
def _room_for(body: Bytes, leaf: Any, first: int, end: int) -> int:
    room = NUMBER_ROOM * (end - first + 1)
    if leaf["type"] >= tree.TEXT and first < end:
        start, stop = span(body, leaf, first, end)
        room += (stop - start) * (2 if leaf["type"] == tree.BINARY else ESCAPE_GROWTH)
    return room


@inline
def _put_lists_of(
    out: Bytes, to: int, body: Bytes, decimals: Bytes, lists: Any, leaf: Any, kind: int, first: int, end: int
) -> int:
    for index in range(first, end):
        if is_null(body, lists, index):
            to = _put_null(out, to)
        else:
            start, stop = span(body, lists, index, index + 1)
            to = _put_items(out, put(out, to, OPEN_LIST), body, decimals, leaf, kind, start, stop)
            to -= start < stop  # The last comma.
            store16(out, to, CLOSE_LIST | COMMA << 8)
            to += 2
    return to


@routine
def _put_lists(
    out: Bytes, to: int, body: Bytes, decimals: Bytes, lists: Any, leaf: Any, first: int, end: int
) -> int:
    """Write lists `first` to `end` of a node whose child is a leaf, or return OUTPUT_FULL."""
    if first == end:
        return to
    start, stop = span(body, lists, first, end)
    if to + _room_for(body, leaf, start, stop) + _NULL_SIZE * (end - first) > len(out):
        return OUTPUT_FULL
    # With the kind a constant, each call compiles to a loop of its own.
    if leaf["type"] == tree.FLOAT_LEAF:
        return _put_lists_of(out, to, body, decimals, lists, leaf, tree.FLOAT_LEAF, first, end)
    if leaf["type"] == tree.INT_LEAF:
        return _put_lists_of(out, to, body, decimals, lists, leaf, tree.INT_LEAF, first, end)
    return _put_lists_of(out, to, body, decimals, lists, leaf, leaf["type"], first, end)


@inline
def _is_list_of_leaves(nodes: Nodes, node: Any) -> bool:
    return bool(node["type"] == tree.LIST and nodes[np.uint64(node["child"])]["type"] > tree.LIST)


@inline
def _put_row(
    out: Bytes,
    to: int,
    body: Bytes,
    decimals: Bytes,
    nodes: Nodes,
    names: Bytes,
    row: int,
    omit_nulls: bool,
    stack: Ints,
) -> int:
    """Write one line, or return OUTPUT_FULL.

    The open container is item `index` of node `parent`, and `at` runs to `end` over its fields if it is a
    struct, or over its items if it is a list. The containers around it wait on the stack.
    """
    depth, parent, index, at, end = 0, 0, row, nodes[0]["child"], nodes[0]["child_end"]
    in_struct = True
    to = put(out, to, OPEN_OBJECT)
    while True:
        if at == end:
            to = close(out, to, CLOSE_OBJECT if in_struct else CLOSE_LIST)
            if not depth:
                store8(out, to - 1, NEWLINE)
                return to
            depth -= 1
            parent, index, at, end = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
            in_struct = nodes[parent]["type"] == tree.STRUCT
            continue
        number, item = (at, index) if in_struct else (nodes[parent]["child"], at)
        node = nodes[np.uint64(number)]
        at += 1
        null = is_null(body, node, item)
        if null and omit_nulls and in_struct:
            continue
        if to + node["name_size"] + NUMBER_ROOM + 2 * depth > len(out):
            return OUTPUT_FULL
        to = append(out, to, names, node["name_at"], node["name_size"])
        if null:
            to = _put_null(out, to)
        elif node["type"] > tree.LIST:
            if to + _room_for(body, node, item, item + 1) + 2 * depth > len(out):
                return OUTPUT_FULL
            to = put(out, _put_leaf(out, to, body, decimals, node, node["type"], item), COMMA)
        else:
            lists, first, last = node, item, item + 1
            if not _is_list_of_leaves(nodes, node):
                stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = parent, index, at, end
                depth, parent, index, in_struct = depth + 1, number, item, node["type"] == tree.STRUCT
                to = put(out, to, OPEN_OBJECT if in_struct else OPEN_LIST)
                at, end = (
                    (node["child"], node["child_end"]) if in_struct else span(body, node, item, item + 1)
                )
                if in_struct or not _is_list_of_leaves(nodes, nodes[node["child"]]):
                    continue
                lists, first, last, at = nodes[node["child"]], at, end, end
            leaf = nodes[np.uint64(lists["child"])]
            to = _put_lists(out[: len(out) - 2 * depth], to, body, decimals, lists, leaf, first, last)
            if to == OUTPUT_FULL:
                return OUTPUT_FULL


@kernel
def put_rows(
    body: Bytes,
    decimals: Bytes,
    nodes: Nodes,
    names: Bytes,
    omit_nulls: bool,
    stack: Grid,
    first: int,
    out: Bytes,
    bounds: Ints,
) -> int:
    """Write rows from `first` while they fit in `out` and in `bounds`. Returns how many did."""
    for count in range(len(bounds) - 1):
        if bounds[count] + NUMBER_ROOM > len(out):
            return count
        bounds[count + 1] = _put_row(
            out, bounds[count], body, decimals, nodes, names, first + count, omit_nulls, stack
        )
        if bounds[count + 1] == OUTPUT_FULL:
            return count
    return len(bounds) - 1


@kernel
def find_all_digits(body: Bytes, nodes: Nodes, decimals: Bytes) -> None:
    """Find the digits of all numbers but those in long lists, which it marks. Items follow their list."""
    for number in range(len(nodes)):
        node = nodes[number]
        if node["type"] == tree.LIST:
            items = nodes[node["child"]]
            items["in_long_lists"] = items["bits"] < 0 and items["length"] >= LONG_LIST * node["length"]
        elif not node["in_long_lists"]:
            for first in range(0, node["length"], NUMBERS_AT_ONCE):
                end = min(first + NUMBERS_AT_ONCE, node["length"])
                _find_run(body, node, first, end, decimals, 2 * node["values"] + 8 * first)
