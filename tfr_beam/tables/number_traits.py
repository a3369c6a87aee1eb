"""Which of int64 and float32 holds the numbers of a text column exactly.

The traits of a column are the bitwise OR of those of its numbers, so parts and files merge in any order.
They are computed from the decimal digits, because a double does not hold every int64.
"""

import numpy as np
import pyarrow as pa

from tfr_beam.batches.narrowing import MAX_LOSSY
from tfr_beam.formats.json.floats import find_shortest_decimal
from tfr_beam.kernels.buffers import Bytes, as_bytes
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import EACH_BYTE, choose, load8, load32, load64, signed, trailing_zeros
from tfr_beam.tables.spellings import HUGE, LARGE, SMALL, WORD, spelling_of

NOT_INT64 = 1  # The number has a fraction, or is outside the range of int64.
NOT_SHORTEST = 2  # It is not the shortest text of a float32.
LOSSY = 4  # It is whole and lossy. A number without an exponent counts as a decimal, so up to 2^63.
PAST_DOUBLE = 8  # It is whole, above 2^53 and has float syntax, so parsing it as a double may change it.
NEEDS_INT64 = LOSSY | NOT_SHORTEST  # A column with both of these loses data as float32.
_INEXACT = NOT_INT64 | NOT_SHORTEST  # A column with both of these is float64, whatever else it has.

_MINUS, _DOT, _COMMA, _ZERO, _SPACE, _LETTER_E = b"-.,0 e"
_MAX_INT64, _MAX_FLOAT32_BITS, _FLOAT32_PRECISION = 2**63 - 1, 0x7F7FFFFF, 24
_ZEROS, _HIGH_NIBBLES = _ZERO * EACH_BYTE, signed(0xF0 * EACH_BYTE)
_DIGIT_BITS = 0x10 * EACH_BYTE  # Of the bytes of a number, only digits have this bit.
_MAX_EXPONENT = 10**9  # Larger exponents are clamped. No row has enough digits to offset this one.
_INT_POWERS = 10 ** np.arange(19)
_MAX_DIGITS_BY_POWER = _MAX_INT64 // _INT_POWERS
_MAX_POWER = 54  # The shortest text of a float32 has a smaller power of ten.
_FLOAT_POWERS = 10.0 ** np.arange(-_MAX_POWER, _MAX_POWER + 1)
# A float32 needs at most 9 digits. In its normal range, every decimal of at most 6 is a shortest text.
_MAX_DIGIT_COUNT, _SAFE_DIGIT_COUNT, _MAX_SAFE_POWER = 9, 6, 32


@inline
def _parse_exponent(data: Bytes, start: int, end: int) -> int:
    exponent = 0
    for offset in range(start, end):
        digit = load8(data, offset) - _ZERO
        if digit >= 0:
            exponent = min(exponent * 10 + digit, _MAX_EXPONENT)
    return -exponent if load8(data, start) == _MINUS else exponent


@inline
def _parse_decimal(data: Bytes, start: int, end: int) -> tuple[int, int, bool]:
    """Parse a valid number as `digits` * 10^`power`, without its sign and trailing zeros.

    Returns `digits`, or -1 if they overflow int64; `power`; and whether the text has an exponent.
    """
    digits, power, in_fraction, has_exponent = 0, 0, 0, False
    for offset in range(start, end):
        byte = load8(data, offset)
        if byte | _SPACE == _LETTER_E:
            power, has_exponent = power + _parse_exponent(data, offset + 1, end), True
            break
        if byte < _ZERO:
            in_fraction |= (byte == _DOT) | (byte == _COMMA)
        elif digits < _MAX_INT64 // 10 or digits <= (_MAX_INT64 - (byte - _ZERO)) // 10:
            digits, power = digits * 10 + (byte - _ZERO), power - in_fraction
        elif byte == _ZERO:
            power += 1 - in_fraction
        else:
            return -1, 0, False
    while digits and digits % 10 == 0:
        digits, power = digits // 10, power + 1
    return digits, power, has_exponent


@inline
def _parse_digit_word(lanes: int) -> int:
    """Return the number whose eight digits are the bytes of `lanes`, by joining pairs of lanes."""
    lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF
    lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF
    return int((lanes * 10_000 + (lanes >> 32)) & 0xFFFFFFFF)


@inline
def _parse_plain_fraction(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """As `_parse_decimal` for the commonest form, such as `-12.345`, with no branch on its length.

    `digits` is 0 for any other form: one with an exponent, a trailing zero, or 8 digits before the point.
    Of 17 to 23 digits it gives only the first 15 and a final 1, which have the same traits.
    """
    start += load8(data, start) == _MINUS
    if start + 17 > len(data) or load8(data, end - 1) == _ZERO:
        return 0, 0
    word, count = load64(data, start), end - start - 1
    non_digits = ~word & _DIGIT_BITS
    point_index = trailing_zeros(non_digits | 1 << 62) >> 3
    before_point = (1 << 8 * point_index) - 1
    high = ((word & before_point) | (load64(data, start + 1) & ~before_point)) ^ _ZEROS
    low = load64(data, start + 9) ^ _ZEROS
    if count > 16:
        has_only_digits = not (load64(data, end - 8) ^ _ZEROS) & _HIGH_NIBBLES
        # With a nonzero digit among the first seven, at least ten significant digits remain.
        count = 16 if has_only_digits and high << 8 and count <= 23 else 0
        low = low & (1 << 56) - 1 | 1 << 56
    low_count = choose(count > 8, count - 8, 0)
    high_shift, low_shift = 32 - 4 * (count - low_count), 32 - 4 * low_count
    high, low = high << high_shift << high_shift, low << low_shift << low_shift  # A shift by 64 is undefined.
    if (high | low) & _HIGH_NIBBLES or point_index >= count or load8(data, start + point_index) != _DOT:
        return 0, 0
    return _parse_digit_word(high) * _INT_POWERS[low_count] + _parse_digit_word(low), point_index - count


@inline
def _is_text_of_float32(digits: int, power: int, bits: int) -> bool:
    if not 0 < bits <= _MAX_FLOAT32_BITS:
        return False
    shortest_digits, shortest_power = find_shortest_decimal(bits)
    zero_count = power - shortest_power
    return bool(0 <= zero_count <= _MAX_DIGIT_COUNT and digits * _INT_POWERS[zero_count] == shortest_digits)


@inline
def _is_shortest(digits: int, power: int) -> bool:
    if digits < 10**_SAFE_DIGIT_COUNT and abs(power) <= _MAX_SAFE_POWER:
        return True
    if digits >= 10**_MAX_DIGIT_COUNT or abs(power) > _MAX_POWER:
        return False
    bits = int(np.float32(digits * _FLOAT_POWERS[np.uint64(power + _MAX_POWER)]).view(np.int32))
    # Near the midpoint of two float32s, the double's rounding error can select the neighbour.
    return (
        _is_text_of_float32(digits, power, bits)
        or _is_text_of_float32(digits, power, bits - 1)
        or _is_text_of_float32(digits, power, bits + 1)
    )


@routine
def _compute_number_traits(
    data: Bytes, start: int, end: int, is_integer_literal: bool, max_lossy: int
) -> int:
    digits, power, has_exponent = _parse_decimal(data, start, end)
    if digits <= 0:
        return _INEXACT if digits else 0
    traits = 0 if _is_shortest(digits, power) else NOT_SHORTEST
    if not 0 <= power < len(_INT_POWERS) or digits > _MAX_DIGITS_BY_POWER[power]:
        return traits | NOT_INT64
    value = digits * _INT_POWERS[power]
    if value > max_lossy and not is_integer_literal:
        traits |= PAST_DOUBLE
    if value >> trailing_zeros(value) >> _FLOAT32_PRECISION and (value <= max_lossy or not has_exponent):
        # `123456790.0` may be the text of the float32 123456792, but `123456790` is an exact integer.
        traits |= NEEDS_INT64 if is_integer_literal else LOSSY
    return traits


@inline
def add_traits(traits: int, data: Bytes, start: int, end: int, spelling: int, max_lossy: int) -> int:
    """Return `traits` with those of `data[start:end]`. A value that cannot affect the type is not parsed.

    `max_lossy` is `narrowing.MAX_LOSSY`. It is an argument because the kernel cache does not watch that file.
    """
    if spelling == SMALL or spelling > WORD or traits & _INEXACT == _INEXACT:
        return traits
    if spelling == WORD or spelling == HUGE:  # noqa: SIM109
        return traits | (NOT_INT64 if spelling == WORD else _INEXACT)
    if spelling == LARGE and traits & NEEDS_INT64 == NEEDS_INT64:
        return traits
    digits, power = _parse_plain_fraction(data, start, end)
    if digits:
        return traits | (NOT_INT64 if _is_shortest(digits, power) else _INEXACT)
    return traits | _compute_number_traits(data, start, end, spelling == LARGE, max_lossy)


@kernel
def _compute_traits(data: Bytes, offsets: Bytes, count: int, max_lossy: int) -> int:
    traits = 0
    for index in range(count):
        start, end = load32(offsets, 4 * index), load32(offsets, 4 * index + 4)
        traits = add_traits(traits, data, start, end, spelling_of(data, start, end, False), max_lossy)
    return traits


def compute_traits(numbers: pa.Array) -> int:
    """Compute the traits of a column.

    Args:
        numbers: The text of each number, with no null.

    Returns:
        The bitwise OR of the traits that affect the column's type.
    """
    if not len(numbers):
        return 0
    _, offsets, data = numbers.buffers()
    return _compute_traits(as_bytes(data), as_bytes(offsets)[4 * numbers.offset :], len(numbers), MAX_LOSSY)
