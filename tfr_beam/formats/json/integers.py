"""Kernel steps that write integers as JSON. Each may scribble on NUMBER_ROOM bytes, and returns its end.

Digits are found with no branch, so that a loop over a column is vectorised. Vector units multiply only
32 bits by 32, so factors are masked to show the compiler that they are no longer.
"""

from tfr_beam.formats.json.syntax import word
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.kernels.compiling import inline, routine
from tfr_beam.kernels.intrinsics import (
    UINT32,
    choose,
    high_product,
    load64,
    shift_right,
    signed,
    store8,
    store64,
    trailing_zeros,
    wrapping_add,
)

ZERO, MINUS, ZEROS = word("0"), word("-"), word("00000000")
_BY_10_TO_THE_8 = signed(0xABCC77118461CEFD)


@inline
def _four_digits(value: int) -> int:
    """Multiplying and shifting divides by 100, and then both pairs of digits by 10."""
    twos = (value << 16) - (value * 10486 >> 20) * (100 * 0x10000 - 1) & UINT32
    return (twos << 8) - (twos * 103 >> 10 & 0x000F000F) * (10 * 0x100 - 1)


@inline
def eight_digits(value: int) -> int:
    """The digits of a number below 10**8, one a byte, with the most significant first in memory."""
    high = (value & UINT32) * 109951163 >> 40 & 0x3FFF
    return _four_digits(high) | _four_digits(value - high * 10000 & UINT32) << 32


@inline
def _put_digits(out: Bytes, to: int, digits: int) -> int:
    skipped = trailing_zeros(digits | 1 << 56) >> 3
    store64(out, to, (digits | ZEROS) >> 8 * skipped)
    return int(to + 8 - skipped)


@inline
def _put_leading_digits(out: Bytes, to: int, value: int) -> int:
    return _put_digits(out, to, eight_digits(value))


@routine
def _put_long(out: Bytes, to: int, magnitude: int) -> int:
    upper = shift_right(high_product(magnitude, _BY_10_TO_THE_8), 26)
    if upper < 10**8:
        to = _put_leading_digits(out, to, upper)
    else:
        to = _put_leading_digits(out, to, upper // 10**8)
        store64(out, to, eight_digits(upper % 10**8) | ZEROS)
        to += 8
    store64(out, to, eight_digits(wrapping_add(magnitude, upper * -(10**8))) | ZEROS)
    return to + 8


@routine
def put_int(out: Bytes, to: int, value: int) -> int:
    store8(out, to, MINUS)
    to += value < 0
    magnitude = wrapping_add(~value, 1) if value < 0 else value
    return (
        _put_leading_digits(out, to, magnitude) if 0 <= magnitude < 10**8 else _put_long(out, to, magnitude)
    )


@routine
def find_digits(integers: Bytes, at: int, count: int, digits: Bytes, to: int) -> None:
    """Write a word for each int64, for `put_digits`: its digits if it is from 0 to 10**8, or else -1."""
    for i in range(count):
        value = load64(integers, at + 8 * i)
        store64(digits, to + 8 * i, choose((value >= 0) & (value < 10**8), eight_digits(value), -1))


@inline
def put_digits(out: Bytes, to: int, value: int, digits: int) -> int:
    """Write an int64, given its word from `find_digits`."""
    return _put_digits(out, to, digits) if digits >= 0 else put_int(out, to, value)
