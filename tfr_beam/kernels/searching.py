"""Looking for bytes in text, eight at a time. A mask has the top bit of each byte that was found."""

import numpy as np

from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline, kernel
from tfr_beam.kernels.intrinsics import EACH_BYTE, LOW_BITS, peek, trailing_zeros, wrapping_add

_LINE_FEED = ord("\n")


@inline
def bytes_up_to(word: int, limit: int) -> int:
    """The mask of the bytes that are at most `limit`, which is below 128."""
    return int(~(wrapping_add(word & LOW_BITS, (0x7F - limit) * EACH_BYTE) | word | LOW_BITS))


@inline
def bytes_equal(word: int, byte: int) -> int:
    """The mask of the bytes that are this ASCII one."""
    return bytes_up_to(word ^ byte * EACH_BYTE, 0)


@inline
def find_either(data: Bytes, at: int, end: int, one: int, other: int) -> int:
    """The first of two ASCII bytes from `at` on, or `end`."""
    while at < end:
        word = peek(data, at)
        found = bytes_equal(word, one) | bytes_equal(word, other)
        if found:
            return int(min(at + (trailing_zeros(found) >> 3), end))
        at += 8
    return end


@kernel
def _find_line_ends(data: Bytes, ends: Ints) -> int:
    count, at = 0, find_either(data, 0, len(data), _LINE_FEED, _LINE_FEED)
    while at < len(data):
        ends[count] = at + 1
        count, at = count + 1, find_either(data, at + 1, len(data), _LINE_FEED, _LINE_FEED)
    return count


def line_ends(data: Bytes) -> Ints:
    ends = np.empty(len(data), np.int64)  # Only the pages that are written to cost anything.
    return ends[: _find_line_ends(data, ends)].copy()
