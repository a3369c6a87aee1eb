"""How a value is spelled in text, which decides the type of its column."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.kernels.compiling import inline, kernel
from tfr_beam.kernels.intrinsics import (
    EACH_BYTE,
    HIGH_BITS,
    choose,
    load8,
    load32,
    low_bytes,
    peek,
    signed,
    swap_bytes,
    trailing_zeros,
)
from tfr_beam.kernels.searching import bytes_up_to


class Spelling(IntEnum):
    SMALL = 0  # An integer that every float32 can hold.
    LARGE = 1  # Any other int64.
    HUGE = 2  # An integer past int64.
    POINT = 3  # A number with a decimal point.
    COMMA = 4  # The same with a comma.
    POWER = 5  # A number with only an exponent.
    EXTREME = 6  # A number that may be past a float64.
    WORD = 7  # NaN or an infinity.
    TEXT = 8
    BLANK = 9
    NULL_MARKER = 10  # Only in CSV.
    BOOLEAN = 11  # The last two are only in JSON.
    BYTES = 12


# Kernels take plain integers.
SMALL, LARGE, HUGE, POINT, COMMA, POWER, EXTREME, WORD, TEXT, BLANK, NULL_MARKER = range(11)
_MINUS, _PLUS, _DOT, _COMMA, _ZERO, _NINE, _SPACE, _LETTER_E = b"-+.,09 e"
_LOWER_CASE, _LAST_BIT = 0x20 * EACH_BYTE, signed(1 << 63)
_NAN, _INF, _INFINITY = (int.from_bytes(word, "little") for word in (b"nan", b"inf", b"infinity"))
_LIMIT_START, _LIMIT_MIDDLE, _LIMIT_END = (int.from_bytes(its) for its in (b"92233720", b"36854775", b"807"))


@inline
def _leading_digits(word: int) -> int:
    """How many of eight bytes are digits before any other."""
    others = ~bytes_up_to(word ^ _ZERO * EACH_BYTE, 9) & HIGH_BITS
    return int(choose(others != 0, trailing_zeros(others | _LAST_BIT) >> 3, 8))


@inline
def _after_digits(data: Bytes, at: int, end: int) -> int:
    """It takes sixteen bytes at a time, since no CPU could predict whether a fraction has more than eight."""
    while at < end:
        first, second = _leading_digits(peek(data, at)), _leading_digits(peek(data, at + 8))
        count = first + choose(first == 8, second, 0)
        at += count
        if count < 16:
            break
    return min(at, end)


@inline
def _is_past_int64(data: Bytes, at: int, is_negative: bool) -> bool:
    """For 19 digits, which compare as their bytes do."""
    start, middle = swap_bytes(peek(data, at)), swap_bytes(peek(data, at + 8))
    if start != _LIMIT_START or middle != _LIMIT_MIDDLE:
        return bool(start > _LIMIT_START or (start == _LIMIT_START and middle > _LIMIT_MIDDLE))
    return bool(swap_bytes(peek(data, at + 11)) & 0xFFFFFF > _LIMIT_END + is_negative)


@inline
def scan_number(data: Bytes, start: int, end: int, takes_commas: bool) -> tuple[int, int]:
    """The spelling of the number at `start`, and its end. `007` and `+49` are TEXT."""
    sign = load8(data, start)
    first = start + ((sign == _MINUS) | (sign == _PLUS))  # No CPU could predict a branch on it.
    is_one_digit = first + 1 < end and _ZERO <= load8(data, first) <= _NINE and load8(data, first + 1) == _DOT
    at = first + 1 if is_one_digit else _after_digits(data, first, end)
    whole, digits, spelling = at - first, at - first, SMALL
    if at < end and (load8(data, at) == _DOT or (takes_commas and load8(data, at) == _COMMA)):
        spelling = POINT if load8(data, at) == _DOT else COMMA
        at = _after_digits(data, at + 1, end)
        digits = at - first - 1
    if not digits or (whole > 1 and load8(data, first) == _ZERO):
        return TEXT, at
    if at + 1 < end and load8(data, at) | _SPACE == _LETTER_E:
        power = at + 1 + (load8(data, at + 1) == _MINUS or load8(data, at + 1) == _PLUS)
        is_negative, at = load8(data, at + 1) == _MINUS, _after_digits(data, power, end)
        if at == power:
            return TEXT, at
        if at - power > 2 and not is_negative and spelling != COMMA:
            return EXTREME, at
        spelling = POWER if spelling == SMALL else spelling
    if spelling != SMALL:
        return EXTREME if whole > 200 and spelling != COMMA else spelling, at
    if sign == _PLUS:
        return TEXT, at
    if whole > 19 or (whole == 19 and _is_past_int64(data, first, sign == _MINUS)):
        return HUGE, at
    return LARGE if whole > 7 else SMALL, at


@inline
def trim_spaces(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return the range without its leading and trailing spaces."""
    while start < end and load8(data, start) == _SPACE:
        start += 1
    while start < end and load8(data, end - 1) == _SPACE:
        end -= 1
    return start, end


@inline
def spelling_of(data: Bytes, start: int, end: int, takes_commas: bool) -> int:
    start, end = trim_spaces(data, start, end)
    if start == end:
        return BLANK
    spelling, stop = scan_number(data, start, end, takes_commas)
    if stop == end:
        return spelling
    start += load8(data, start) == _MINUS or load8(data, start) == _PLUS
    word = low_bytes(peek(data, start) | _LOWER_CASE, end - start)
    is_word = end - start <= 8 and (word == _NAN or word == _INF or word == _INFINITY)  # noqa: SIM109
    return WORD if is_word else TEXT


@kernel
def _spell_all(data: Bytes, offsets: Bytes, takes_commas: bool, spellings: Ints) -> None:
    for row in range(len(spellings)):
        spellings[row] = spelling_of(
            data, load32(offsets, 4 * row), load32(offsets, 4 * row + 4), takes_commas
        )


def spellings_of(cells: pa.Array, takes_commas: bool = False) -> Ints:
    """For each cell of an array of strings. Spaces around a number do not count, and a null is BLANK."""
    _, offsets, data = cells.buffers()
    spellings = np.empty(len(cells), np.int64)
    if len(cells):
        _spell_all(as_bytes(data or b""), as_bytes(offsets)[4 * cells.offset :], takes_commas, spellings)
    return spellings
