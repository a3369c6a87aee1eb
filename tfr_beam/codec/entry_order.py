"""Kernel steps that sort the entries of a map as protobuf's deterministic serializer does."""

import numpy as np

from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline, routine
from tfr_beam.kernels.intrinsics import low_bytes, peek, swap_bytes, trailing_zeros

# The columns of the table of a map's entries: where each begins and ends, and its name and value lie.
START, NAME, NAME_END, VALUE, END = range(5)
_RUN_BITS = 6
_RUN = 1 << _RUN_BITS  # How many entries are sorted at once, before merging.
_SIGN_BIT = -(2**63)
_PAST_THE_NAME = 2**63 - 1  # The `_sort_word` of no bytes.


@inline
def _sort_word(data: Bytes, at: int, end: int) -> int:
    """Eight bytes of a name, as a number that sorts as the name does.

    The name is padded with 0xFF. No UTF-8 has that byte, so it puts a prefix after the longer names.
    """
    return int(swap_bytes(peek(data, at) | ~low_bytes(-1, end - at)) ^ _SIGN_BIT)


@routine
def _compare_names(data: Bytes, entries: Ints, a: int, b: int) -> int:
    """Negative if entry `a` comes before entry `b`, positive if after, and 0 if they have one name."""
    skipped = 0
    while True:
        first = _sort_word(data, entries[a, NAME] + skipped, entries[a, NAME_END])
        second = _sort_word(data, entries[b, NAME] + skipped, entries[b, NAME_END])
        if first != second or first == _PAST_THE_NAME:
            return int(first > second) - int(first < second)
        skipped += 8


@inline
def _shared_prefix(data: Bytes, entries: Ints) -> int:
    """How many bytes all the names begin with."""
    shared = entries[0, NAME_END] - entries[0, NAME]
    for i in range(1, len(entries)):
        shared = min(shared, entries[i, NAME_END] - entries[i, NAME])
        for at in range(0, shared, 8):
            difference = peek(data, entries[0, NAME] + at) ^ peek(data, entries[i, NAME] + at)
            if difference:
                shared = min(shared, at + (trailing_zeros(difference) >> 3))
                break
        if not shared:
            break
    return int(shared)


@inline
def comes_before(data: Bytes, entries: Ints, words: Ints, a: int, b: int) -> bool:
    first, second = words[np.uint64(a)] >> _RUN_BITS, words[np.uint64(b)] >> _RUN_BITS
    return bool(first < second if first != second else _compare_names(data, entries, a, b) < 0)


@inline
def _sort_run(data: Bytes, entries: Ints, words: Ints, first: int, end: int, order: Ints) -> None:
    """Place each of a few entries by counting the smaller words, which has no branch to mispredict.

    That leaves only names that begin alike to be put right, one step at a time.
    """
    run = words[first:end]
    for number in range(first, end):
        word, place = words[np.uint64(number)], first
        for i in range(len(run)):
            place += run[i] < word
        order[np.uint64(place)] = number
    for place in range(first + 1, end):
        number = order[np.uint64(place)]
        while place > first and comes_before(data, entries, words, number, order[np.uint64(place - 1)]):
            order[np.uint64(place)], order[np.uint64(place - 1)] = order[np.uint64(place - 1)], number
            place -= 1


@inline
def sort_entries(data: Bytes, entries: Ints, words: Ints, orders: Ints) -> int:
    """Sort the numbers of one or more entries by their names. `words` gets the start of each name.

    Sorted runs are merged in rounds, from one row of `orders` to the other. Returns the row of the result.
    """
    count, width, current = len(entries), _RUN, 0
    shared = _shared_prefix(data, entries)
    for i in range(count):  # Its number in its run makes each word there unique.
        words[i] = _sort_word(data, entries[i, NAME] + shared, entries[i, NAME_END]) & -_RUN | i & _RUN - 1
    for first in range(0, count, _RUN):
        _sort_run(data, entries, words, first, min(first + _RUN, count), orders[0])
    while width < count:
        order, merged = orders[current], orders[1 - current]
        for low in range(0, count, 2 * width):
            middle, high = min(low + width, count), min(low + 2 * width, count)
            left, right = low, middle
            for to in range(low, high):
                a, b = order[min(left, middle - 1)], order[min(right, high - 1)]
                from_left = right == high or (left < middle and comes_before(data, entries, words, a, b))
                merged[to] = a if from_left else b
                left, right = left + from_left, right + 1 - from_left
        width, current = 2 * width, 1 - current
    return current
