"""The protobuf wire format of Example and SequenceExample, as steps for kernels.

Every field is a tag byte, a varint length and that many bytes. Kernels read this form:

    record        = [1: Features] [2: FeatureLists]      an Example has no field 2
    Features      = (1: (1: name) (2: Feature))*         each name once
    FeatureLists  = (1: (1: name) (2: (1: Feature)*))*   each name once; a Feature is a step
    Feature       = nothing | 1: BytesList | 2: FloatList | 3: Int64List
    BytesList     = (1: bytes)*
    FloatList     = [1: packed float32]
    Int64List     = [1: packed varints]

Names can come in any order, and a varint can be padded: it may have more bytes than its value needs.
Any other record is "odd". Protobuf rewrites it in this form, or rejects it.
"""

from tfr_beam.kernels.buffers import Bytes
from tfr_beam.kernels.compiling import inline, routine
from tfr_beam.kernels.intrinsics import (
    HIGH_BITS,
    LOW_BITS,
    count_ones,
    leading_zeros,
    load8,
    load16,
    load64,
    low_bytes,
    peek,
    shift_right,
    store64,
    top_bits_of_64,
    trailing_zeros,
    wrapping_add,
)

FIELD_1, FIELD_2 = 0x0A, 0x12
LENGTH_DELIMITED = 2
NO_KIND, BYTES, FLOAT, INT64 = range(4)
INVALID = -1
MAX_VARINT = 10


@inline
def _join_groups(word: int) -> int:
    """Pack the low seven bits of each of eight bytes together."""
    word &= LOW_BITS
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    return word & 0x000000000FFFFFFF | (word & 0x0FFFFFFF00000000) >> 4


@inline
def field(data: Bytes, at: int, end: int, tag: int) -> tuple[int, int]:
    """The bounds of the field's content at `at`. The stop is INVALID for another tag, or past `end`."""
    word = peek(data, at)
    if word & 0x80FF == tag:
        start, size = at + 2, word >> 8 & 0x7F
    else:
        width = (trailing_zeros(~word >> 8 & HIGH_BITS) >> 3) + 1
        if word & 0xFF != tag or width > 5:
            return at, INVALID
        start, size = at + 1 + width, _join_groups(low_bytes(word >> 8, width))
    return start, start + size if start + size <= end else INVALID


@inline
def varint_width(value: int) -> int:
    """How many bytes the shortest varint of a value has."""
    return int((70 - leading_zeros(value | 1)) * 37 >> 8)  # Its bits, divided by 7 and rounded up.


@inline
def field_size(size: int) -> int:
    """The size of the shortest field that holds `size` bytes."""
    return 1 + varint_width(size) + size


@inline
def open_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """The bounds of a map entry's name and of its value, which ends the entry. That end can be INVALID."""
    word = peek(data, at)
    key, key_end, stop = at + 4, at + 4 + (word >> 24 & 0x7F), at + 2 + (word >> 8 & 0x7F)
    # Nearly every entry is so short that each length is one byte, and two comparisons check all of it.
    short = word & 0x80FF80FF == FIELD_1 | FIELD_1 << 16 and key_end + 2 <= stop <= end
    if short and load16(data, key_end) == FIELD_2 | stop - key_end - 2 << 8:
        return key, key_end, key_end + 2, stop
    entry, stop = field(data, at, end, FIELD_1)
    key, key_end = field(data, entry, stop, FIELD_1)
    if key_end == INVALID:
        return at, at, at, INVALID
    value, value_end = field(data, key_end, stop, FIELD_2)
    return key, key_end, value, stop if value_end == stop else INVALID


@inline
def varint(data: Bytes, at: int, size: int) -> int:
    """The value of a varint whose size is known."""
    word = peek(data, at)
    if size <= 8:
        return _join_groups(word & shift_right(-1, 64 - 8 * size))
    top = load8(data, at + 9) << 63 if size == MAX_VARINT else 0
    return int(_join_groups(word) | (load8(data, at + 8) & 0x7F) << 56 | top)


@inline
def _last_bytes(data: Bytes, at: int, end: int) -> int:
    """A bit for each of up to 64 bytes, which is set if that byte ends a varint."""
    return int(~top_bits_of_64(data, at) & shift_right(-1, max(at + 64 - end, 0)))


@routine
def _count_varints(data: Bytes, at: int, end: int) -> int:
    count = too_long = unfinished = 0  # The last is how many bytes of a varint came before the chunk.
    for chunk in range(at, end, 64):
        last_bytes = _last_bytes(data, chunk, end)
        count += count_ones(last_bytes)
        # Each bit that is left begins a run of 2, then 4, 8 and MAX_VARINT bytes that do not end a varint.
        runs = ~last_bytes & shift_right(-1, max(chunk + 64 - end, 0))
        for step in (1, 2, 4, MAX_VARINT - 8):
            runs &= shift_right(runs, step)
        too_long |= runs | (unfinished + trailing_zeros(last_bytes) >= MAX_VARINT)
        unfinished = leading_zeros(last_bytes)
    return INVALID if too_long else count


@inline
def _count_packed(data: Bytes, at: int, end: int, kind: int) -> int:
    """How many floats or varints fill these bytes, or INVALID if one is unfinished or too long."""
    if kind == FLOAT:
        return INVALID if (end - at) & 3 else (end - at) >> 2
    if at < end and load8(data, end - 1) >= 0x80:
        return INVALID
    if end - at <= 8:
        return int(count_ones(low_bytes(~peek(data, at) & HIGH_BITS, end - at)))
    return _count_varints(data, at, end)


@inline
def varint_size(data: Bytes, at: int) -> int:
    last_bytes = ~peek(data, at) & HIGH_BITS
    return int((trailing_zeros(last_bytes) >> 3) + 1 if last_bytes else 9 + (load8(data, at + 8) >> 7))


@inline
def has_padded_varint(data: Bytes, at: int, end: int) -> bool:
    """Whether any of these counted varints ends in a needless zero, or has bits past the 64th."""
    unfinished = 0  # How many bytes of the current varint came before `at`.
    while at < end:
        word = peek(data, at)
        goes_on = word & HIGH_BITS
        last_bytes = low_bytes(goes_on ^ HIGH_BITS, end - at)
        if zero_bytes(word) & last_bytes & (goes_on << 8 | (unfinished > 0) << 7):
            return True
        first_end = trailing_zeros(last_bytes) >> 3
        if unfinished + first_end == MAX_VARINT - 1 and last_bytes and load8(data, at + first_end) > 1:
            return True
        unfinished = leading_zeros(last_bytes) >> 3 if last_bytes else unfinished + 8
        at += 8
    return False


@inline
def _spread_varints(data: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """Copy each varint's first eight bytes. Ends are found 64 bytes at a time, so none waits on another."""
    for chunk in range(at, end, 64):
        last_bytes, is_inside = _last_bytes(data, chunk, end), chunk + 64 + 8 <= len(data)
        while last_bytes:
            store64(out, to, load64(data, at) if is_inside else peek(data, at))
            at, to = chunk + trailing_zeros(last_bytes) + 1, to + 8
            last_bytes &= wrapping_add(last_bytes, -1)
    return to


@routine
def unpack_varints(data: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """Write counted varints as int64s, and return their end."""
    count, too_long = (_spread_varints(data, at, end, out, to) - to) >> 3, 0
    for i in range(count):  # No branch, so that it is vectorised.
        word = load64(out, to + 8 * i)
        last_bytes = ~word & HIGH_BITS
        too_long |= last_bytes == 0
        store64(out, to + 8 * i, _join_groups(word & (last_bytes ^ wrapping_add(last_bytes, -1))))
    for i in range(count if too_long else 0):
        size = varint_size(data, at)
        store64(out, to + 8 * i, varint(data, at, size))
        at += size
    return to + 8 * count


@inline
def short_feature_kind(data: Bytes, at: int, end: int) -> int:
    """The field number of the commonest sort of Feature, or NO_KIND for any other.

    That is one short string or packed run, after four bytes that its size decides.
    """
    word, size = peek(data, at), end - at - 4
    is_short = (
        0 <= size < 0x7E
        and word & 0xFFFFFF07 == LENGTH_DELIMITED | size + 2 << 8 | FIELD_1 << 16 | size << 24
    )
    return int(word >> 3 & 0x1F) if is_short else NO_KIND


@inline
def open_feature(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """A Feature's kind, where its values start, and how many they are or INVALID."""
    if at == end:
        return NO_KIND, at, 0
    kind = short_feature_kind(data, at, end)
    if kind == BYTES:
        return kind, at + 2, 1
    if FLOAT <= kind <= INT64:
        return kind, at + 4, _count_packed(data, at + 4, end, kind)
    kind = load8(data, at) >> 3
    at, stop = field(data, at, end, kind << 3 | LENGTH_DELIMITED)
    if stop != end or not BYTES <= kind <= INT64:
        return NO_KIND, at, INVALID
    if at == end:
        return kind, at, 0
    start, stop = field(data, at, end, FIELD_1)
    if kind == BYTES:
        count = 1
        while INVALID < stop < end:
            count += 1
            stop = field(data, stop, end, FIELD_1)[1]
        return kind, at, count if stop == end else INVALID
    return kind, start, _count_packed(data, start, end, kind) if stop == end else INVALID


@inline
def zero_bytes(word: int) -> int:
    """A word with the high bit set in exactly the bytes that are zero."""
    return int(~(wrapping_add(word & LOW_BITS, LOW_BITS) | word) & HIGH_BITS)
