"""Finding the few lines of JSON that show something new, so that only those are parsed to learn the types.

Each token of a line is hashed with the path of keys that leads to it, its spelling and its number traits.
A line is new if a table lacks one of its hashes, or if it has a key twice. Nothing is checked here: a line
that is not JSON is refused when it is parsed.
"""

import numpy as np

from tfr_beam.batches.narrowing import MAX_LOSSY
from tfr_beam.batches.nesting import MAX_DEPTH
from tfr_beam.kernels.buffers import Bytes, Grid, Ints
from tfr_beam.kernels.compiling import inline, kernel
from tfr_beam.kernels.intrinsics import (
    high_product,
    load8,
    low_bytes,
    peek,
    signed,
    wrapping_add,
)
from tfr_beam.kernels.searching import find_either
from tfr_beam.tables.number_traits import add_traits
from tfr_beam.tables.spellings import TEXT, WORD, scan_number

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _ZERO, _NINE, _SPACE, _LETTER_A, _LETTER_Z = b'"\\,:-09 az'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_KEY, _ITEM = 200, 201  # Hashed as spellings and brackets are.
_ODD = signed(0x9E3779B97F4A7C15)
_NAN, _INFINITY = (int.from_bytes(word, "little") for word in (b"NaN", b"Infinity"))
SLOTS = 1 << 21
_HASH, _OBJECT = range(2)  # A slot has a hash, or 0, and the number of the last object that had it as a key.
_USED, _FRESH, _OBJECTS = range(3)  # The counters: hashes in all, those of this line, and objects so far.


@inline
def _mix(hashed: int, word: int) -> int:
    turned = hashed << 29 ^ hashed >> 17
    return int(wrapping_add(high_product(hashed ^ word ^ _ODD, _ODD), turned ^ word << 7))


@inline
def _closing_quote(data: Bytes, at: int, end: int) -> int:
    while True:
        at = find_either(data, at, end, _QUOTE, _BACKSLASH)
        if at == end or load8(data, at) == _QUOTE:
            return at
        at += 2


@inline
def _with_bytes(hashed: int, data: Bytes, start: int, end: int) -> int:
    for at in range(start, end, 8):
        hashed = _mix(hashed, low_bytes(peek(data, at), end - at))
    return _mix(hashed, end - start)


@inline
def _spelling_of_string(data: Bytes, start: int, end: int) -> int:
    if end - start == 3:
        return WORD if low_bytes(peek(data, start), 3) == _NAN else TEXT
    start += end - start == 9 and load8(data, start) == _MINUS
    return WORD if end - start == 8 and peek(data, start) == _INFINITY else TEXT


@inline
def _slot_for(hashed: int, slots: Ints, fresh: Ints, counters: Ints) -> int:
    """Find a hash or add it, by linear probing. The caller stops before the table is half full."""
    slot, hashed = hashed >> 8 & len(slots) - 1, hashed | 1
    while slots[slot, _HASH] != hashed:
        if not slots[slot, _HASH]:
            slots[slot, _HASH] = hashed
            fresh[counters[_FRESH]] = slot
            counters[_FRESH] += 1
            counters[_USED] += 1
            break
        slot = slot + 1 & len(slots) - 1
    return int(slot)


@inline
def _scan_numbers(data: Bytes, start: int, end: int, in_list: bool, max_lossy: int) -> tuple[int, int]:
    """Scan a number and, in a list, the following numbers that have its spelling.

    Returns a code of the spelling and their traits, and the offset after the last number.
    """
    spelling, offset = scan_number(data, start, end, False)
    traits = add_traits(0, data, start, offset, spelling, max_lossy)
    while in_list and offset + 2 < end and load8(data, offset) == _COMMA and spelling != TEXT:
        item_start = offset + 1 + (load8(data, offset + 1) == _SPACE)
        item_spelling, item_end = scan_number(data, item_start, end, False)
        if item_spelling != spelling:
            break
        traits, offset = add_traits(traits, data, item_start, item_end, spelling, max_lossy), item_end
    return spelling | traits << 8, max(offset, start + 1)


@inline
def _is_new(
    data: Bytes, at: int, end: int, slots: Ints, fresh: Ints, counters: Ints, stack: Ints, max_lossy: int
) -> bool:
    """`stack` has, for each open bracket, its path, and its object's number or 0 for a list."""
    path, depth, last, wants_key = 1, 0, 0, False
    counters[_FRESH] = 0
    while at < end and counters[_USED] < len(fresh):
        byte, token = load8(data, at), 0
        if byte == _MINUS or _ZERO <= byte <= _NINE:
            code, at = _scan_numbers(data, at, end, depth > 0 and not stack[depth - 1, 1], max_lossy)
            token = _mix(path, code)
        elif byte == _QUOTE:
            start, at = at + 1, _closing_quote(data, at + 1, end) + 1
            if wants_key:
                path, wants_key = _with_bytes(stack[depth - 1, 0], data, start, at - 1), False
                slot = _slot_for(_mix(path, _KEY), slots, fresh, counters)
                if slots[slot, _OBJECT] == stack[depth - 1, 1]:
                    return True
                slots[slot, _OBJECT] = stack[depth - 1, 1]
            else:
                token = _mix(path, _spelling_of_string(data, start, at - 1))
        elif byte == _COMMA:
            at, wants_key = at + 1, depth > 0 and stack[depth - 1, 1] > 0
        elif byte == _COLON or byte <= _SPACE:
            at += 1
        elif byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
            if depth == len(stack):
                return True
            token, at, wants_key = _mix(path, byte), at + 1, byte == _OPEN_OBJECT
            counters[_OBJECTS] += 1
            stack[depth, 0], stack[depth, 1] = path, counters[_OBJECTS] * wants_key
            path, depth = _mix(path, _ITEM), depth + 1
        elif byte == _CLOSE_OBJECT or byte == _CLOSE_LIST:  # noqa: SIM109
            if not depth:
                return True
            at, depth, wants_key = at + 1, depth - 1, False
            path = stack[depth, 0]
        else:  # A word, such as null.
            start, at = at, at + 1
            while at < end and _LETTER_A <= load8(data, at) | _SPACE <= _LETTER_Z:
                at += 1
            token = _with_bytes(_mix(path, _ITEM + 1), data, start, at)
        if token and token != last:  # The items of a list are mostly alike.
            _slot_for(token, slots, fresh, counters)
            last = token
    return bool(counters[_FRESH] > 0)


@kernel
def _next_new(
    data: Bytes,
    bounds: Ints,
    first: int,
    slots: Grid,
    fresh: Ints,
    counters: Ints,
    stack: Grid,
    max_lossy: int,
) -> int:
    for line in range(first, len(bounds) - 1):
        if _is_new(data, bounds[line], bounds[line + 1], slots, fresh, counters, stack, max_lossy):
            return line
    return len(bounds) - 1


class Novelty:
    """Memory that is not yet written to costs nothing, so the table has its full size from the start."""

    def __init__(self) -> None:
        self._slots, self._fresh = np.zeros((SLOTS, 2), np.int64), np.empty(SLOTS // 2, np.int64)
        self._counters, self._stack = np.zeros(3, np.int64), np.zeros((MAX_DEPTH, 2), np.int64)

    @property
    def is_full(self) -> bool:
        return bool(self._counters[_USED] >= len(self._fresh))

    def next_new(self, data: Bytes, bounds: Ints, first: int) -> int:
        """The first line from `first` on that is new, or the number of lines."""
        return _next_new(
            data, bounds, first, self._slots, self._fresh, self._counters, self._stack, MAX_LOSSY
        )

    def forget_last(self) -> None:
        """Take back the hashes of the last new line, since it was not valid."""
        self._slots[self._fresh[: self._counters[_FRESH]]] = 0
        self._counters[_USED] -= self._counters[_FRESH]
