"""Kernel steps that write a float32 as JSON, with the shortest digits that read back as the same float.

The digits are chosen by the reasoning of Giulietti's Schubfach method. As with integers, they are first found
with no branch, so that a loop over a column is vectorised, and then put in place. `make check-floats`
compares the text of every float32 with orjson's.
"""

import numpy as np

from tfr_beam.formats.json.integers import MINUS, ZERO, ZEROS, eight_digits, put_int
from tfr_beam.formats.json.syntax import POINT, QUOTE, word
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.kernels.compiling import inline, routine
from tfr_beam.kernels.intrinsics import (
    UINT32,
    choose,
    leading_zeros,
    load32,
    load64,
    shift_right,
    signed,
    store8,
    store16,
    store64,
)

POINT_ZERO = word(".0")
_NAN, _INFINITY, _E_PLUS, _E_MINUS = word('"NaN"'), word("Infinity"), word("e+"), word("e-")
_DIGITS = 0x0F0F0F0F0F0F0F0F
# A float's bits are a sign, an exponent and a fraction.
_EXPONENT, _FRACTION, _FRACTION_BITS = 0x7F800000, 0x7FFFFF, 23
# A float's value is worked out in units of its last digit, with this many bits after the point.
_POINT_BITS, _SPACING_BITS = 35, 60
_UNIT = 1 << _POINT_BITS
_ROUNDING_ERROR = 2  # A result that is this near to a boundary is exactly on it.
# A usual float has from -5 to 8 digits before its point, as 0.00000123 and 12345678.0 have.
_FEWEST_WHOLE, _MOST_WHOLE = -5, 8
_UNUSUAL = -1


@inline
def _power_of_two(bits: int) -> int:
    """The float is its mantissa times two to this power."""
    return max((bits & _EXPONENT) >> _FRACTION_BITS, 1) - 150


@inline
def _power_of_ten(bits: int) -> int:
    """Ten to this power is the unit of the float's last digit. The factors are logarithms of 2 and 4/3.

    The numbers that round to a float span the gap up to the next one or, if it has no fraction, three
    quarters of it. That is from 1 to 10 units, so it holds a whole number, and at most one multiple of ten.
    """
    return (_power_of_two(bits) * 1262611 - (bits & _FRACTION == 0) * 524031) >> 22


def _spacing(bits: int) -> int:
    """The gap up to the next float in those units, rounded up, with _SPACING_BITS bits after the point."""
    twos, tens = _power_of_two(bits) + _SPACING_BITS, _power_of_ten(bits)
    above, below = 10 ** max(-tens, 0) << max(twos, 0), 10 ** max(tens, 0) << max(-twos, 0)
    return signed(-(-above // below))


_SPACINGS = np.array([_spacing(row >> 1 << _FRACTION_BITS | row & 1) for row in range(512)])


@inline
def _spacing_of(bits: int) -> int:
    return int(_SPACINGS[np.uint64((bits & _EXPONENT) >> _FRACTION_BITS - 1 | (bits & _FRACTION != 0))])


@inline
def _shortest(bits: int, spacing: int) -> int:
    """A finite float in units of its last digit, with as many trailing zeros as can be."""
    mantissa, spare_bits = (
        bits & _FRACTION | (bits & _EXPONENT > 0) << _FRACTION_BITS,
        _SPACING_BITS - _POINT_BITS,
    )
    value = (shift_right(spacing, 32) * mantissa << 32 - spare_bits) + (
        (spacing & UINT32) * mantissa >> spare_bits
    )
    # How far a number may be from the float and still round to it. Ties go to an even mantissa.
    reach_up = shift_right(spacing, spare_bits + 1) + choose(mantissa & 1, -_ROUNDING_ERROR, _ROUNDING_ERROR)
    reach_down = shift_right(reach_up, bits & _FRACTION == 0)
    whole = shift_right(value, _POINT_BITS)
    tens = (whole * 429496730 >> 32) * 10
    above_tens, above_whole = value - (tens << _POINT_BITS), value & _UNIT - 1
    half = _UNIT // 2 + choose(whole & 1, -_ROUNDING_ERROR, _ROUNDING_ERROR)
    nearest = whole + ((above_whole > half) | (above_whole > reach_down))
    return int(
        choose(above_tens + reach_up > 10 * _UNIT, tens + 10, choose(above_tens > reach_down, nearest, tens))
    )


@inline
def find_shortest_decimal(bits: int) -> tuple[int, int]:
    """Return the digits and the power of ten of the shortest decimal of a finite float32."""
    return _shortest(bits, _spacing_of(bits)), _power_of_ten(bits)


@inline
def _first_and_rest(digits: int) -> tuple[int, int]:
    """The first of nine digits, and the others as `eight_digits` gives them."""
    first = (digits & UINT32) * 1441151881 >> 57
    return first, eight_digits(digits - first * 10**8)


@inline
def _to_decimal(bits: int, digits: int) -> int:
    """A usual float's nine digits and the place of its point, or else _UNUSUAL.

    The last eight digits are the low halves of the word's bytes. The high half of its first byte holds the
    first digit, and that of the second the digits before the point, counted from _FEWEST_WHOLE.
    """
    # Its mantissa is from 2**23 to 2**24, so it has from seven to nine digits, unless it is zero.
    has_seven, has_nine = digits < 10**7, digits >= 10**8
    first, rest = _first_and_rest((digits & UINT32) * choose(has_nine, 1, choose(has_seven, 100, 10)))
    point = choose(digits, _power_of_ten(bits) + 8 + has_nine - has_seven, 1)
    is_usual = (point >= _FEWEST_WHOLE) & (point <= _MOST_WHOLE)
    return int(choose(is_usual, rest | first << 4 | point - _FEWEST_WHOLE << 12, _UNUSUAL))


@routine
def find_decimals(floats: Bytes, at: int, count: int, decimals: Bytes, to: int) -> None:
    """Write a word for each float, for `put_decimal`. A CPU overlaps three short loops better than one."""
    for i in range(count):
        store64(decimals, to + 8 * i, _spacing_of(load32(floats, at + 4 * i)))
    for i in range(count):
        store64(decimals, to + 8 * i, _shortest(load32(floats, at + 4 * i), load64(decimals, to + 8 * i)))
    for i in range(count):
        store64(decimals, to + 8 * i, _to_decimal(load32(floats, at + 4 * i), load64(decimals, to + 8 * i)))


@inline
def _count_of(rest: int) -> int:
    """How many of nine digits come before the trailing zeros."""
    return int(9 - (leading_zeros(rest) >> 3))


@routine
def _put_not_finite(out: Bytes, to: int, bits: int) -> int:
    if bits & _FRACTION:
        store64(out, to, _NAN)
        return to + 5
    store16(out, to, QUOTE | MINUS << 8)
    to += 1 + (bits >> 31)
    store64(out, to, _INFINITY)
    store8(out, to + 8, QUOTE)
    return to + 9


@routine
def _put_unusual(out: Bytes, to: int, bits: int) -> int:
    if bits & _EXPONENT == _EXPONENT:
        return _put_not_finite(out, to, bits)
    digits, point = _shortest(bits, _spacing_of(bits)), _power_of_ten(bits) + 9
    while digits < 10**8:
        digits, point = 10 * digits, point - 1
    first, rest = _first_and_rest(digits)
    store8(out, to, MINUS)
    to += bits >> 31
    store8(out, to, first | ZERO)
    if 0 < point <= 13:
        store64(out, to + 1, rest | ZEROS)
        store64(out, to + 9, ZEROS)
        store16(out, to + point, POINT_ZERO)
        return to + point + 2
    store8(out, to + 1, POINT)
    store64(out, to + 2, rest | ZEROS)
    to += _count_of(rest) + (rest != 0)
    store16(out, to, _E_PLUS if point > 0 else _E_MINUS)
    return put_int(out, to + 2, abs(point - 1))


def _places(point: int) -> tuple[int, ...]:
    """Where the parts of a usual float go, in the order in which `put_decimal` names them."""
    if point > 0:
        return 0, point + 1, 8 * (point - 1), point, 1, point + 2
    return 2 - point, 3 - point, 0, 1, 2 - point, 0


_PLACES = np.array([_places(point) for point in range(_FEWEST_WHOLE, _MOST_WHOLE + 1)], np.int8)


@inline
def put_decimal(out: Bytes, to: int, bits: int, decimal: int) -> int:
    """Write a float, given its word from `find_decimals`. NaN and the infinities become strings.

    It may scribble on NUMBER_ROOM bytes, and returns its end.
    """
    if decimal == _UNUSUAL:
        return _put_unusual(out, to, bits)
    # 0.00ddd and dd.ddd share these stores, because a branch between them cannot be predicted.
    at = _PLACES[np.uint64(decimal >> 12 & 0xF)]
    first_at, fraction_at, bits_before_fraction, point_at = at[0], at[1], at[2], at[3]
    besides_digits, least_size = at[4], at[5]
    rest = decimal & _DIGITS
    store8(out, to, MINUS)
    to += bits >> 31
    store64(out, to, ZEROS)
    store8(out, to + first_at, decimal >> 4 & 0xF | ZERO)
    store64(out, to + first_at + 1, rest | ZEROS)
    store64(out, to + fraction_at, shift_right(rest | ZEROS, bits_before_fraction))
    store8(out, to + point_at, POINT)
    return int(to + max(_count_of(rest) + besides_digits, least_size))


@inline
def put_float(out: Bytes, to: int, bits: int) -> int:
    return put_decimal(out, to, bits, _to_decimal(bits, _shortest(bits, _spacing_of(bits))))
