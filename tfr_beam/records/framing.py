"""Kernels for the TFRecord frame.

    | length: uint64 | checksum of length: uint32 | payload | checksum of payload: uint32 |

Numbers are little-endian. A checksum is a CRC32C, rotated right by 15 bits, plus a constant.
"""

import numpy as np

from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline, kernel
from tfr_beam.kernels.intrinsics import (
    UINT32,
    copy,
    crc_after_zeros,
    crc_byte,
    crc_word,
    load8,
    load32,
    load64,
    prefetch,
    store32,
    store64,
)

HEADER, FOOTER = 12, 4
OVERHEAD = HEADER + FOOTER
MAX_PAYLOAD = 2**31
MASK_DELTA = 0xA282EAD8
CRC_STRIDE = 256
_STRIDE_TABLE = crc_after_zeros(np.arange(256) << np.arange(0, 32, 8)[:, None], CRC_STRIDE)

# Why a scan stopped.
AT_LIMIT, NEEDS_BYTES, BAD_HEADER, TOO_LONG, BAD_PAYLOAD = range(5)


@inline
def _mask(crc: int) -> int:
    crc ^= UINT32
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & UINT32


@inline
def _skip_stride(crc: int) -> int:
    """The CRC after CRC_STRIDE more zero bytes. That is linear, so each of its bytes is looked up alone."""
    result = 0
    for i in range(4):
        result ^= _STRIDE_TABLE[i, crc >> 8 * i & 0xFF]
    return result


@inline
def _payload_checksum(data: Bytes, at: int, end: int) -> int:
    """The masked CRC32C of bytes `at` to `end`.

    The CPU can start a CRC instruction every cycle, but each takes three to give its result. So three
    neighbouring strides are summed side by side, and then joined as if they had come one after another.
    """
    crc = UINT32
    while at + 3 * CRC_STRIDE <= end:
        second = third = 0
        for i in range(at, at + CRC_STRIDE, 8):
            crc = crc_word(crc, load64(data, i))
            second = crc_word(second, load64(data, i + CRC_STRIDE))
            third = crc_word(third, load64(data, i + 2 * CRC_STRIDE))
        crc = _skip_stride(_skip_stride(crc) ^ second) ^ third
        at += 3 * CRC_STRIDE
    while at + 8 <= end:
        crc = crc_word(crc, load64(data, at))
        at += 8
    while at < end:
        crc = crc_byte(crc, load8(data, at))
        at += 1
    return _mask(crc)


@inline
def _is_header(data: Bytes, at: int) -> bool:
    return bool(_mask(crc_word(UINT32, load64(data, at))) == load32(data, at + 8))


@kernel
def scan(data: Bytes, at: int, limit: int, offsets: Ints) -> tuple[int, int, int]:
    """Verify the frames that start from `at` and before `limit`, noting their bounds in `offsets`.

    Returns how many are good, why the scan stopped, and the payload length that the next frame claims.
    """
    count = 0
    offsets[0] = at
    while at < limit:
        if at + HEADER > len(data):
            return count, NEEDS_BYTES, 0
        if not _is_header(data, at):
            return count, BAD_HEADER, 0
        length = load64(data, at)
        if length < 0 or length > MAX_PAYLOAD:
            return count, TOO_LONG, length
        end = at + HEADER + length
        if end + FOOTER > len(data):
            return count, NEEDS_BYTES, length
        if _payload_checksum(data, at + HEADER, end) != load32(data, end):
            return count, BAD_PAYLOAD, length
        at = end + FOOTER
        count += 1
        offsets[count] = at
    return count, AT_LIMIT, 0


@kernel
def next_header(data: Bytes, at: int) -> int:
    """The first offset from `at` that holds a valid header, or that is too near the end to tell."""
    while at + HEADER <= len(data) and not (load32(data, at + 4) == 0 and _is_header(data, at)):
        at += 1
    return at


@kernel
def seal(data: Bytes, offsets: Ints) -> None:
    """Fill in the header and footer of each frame, around payloads that are already in place."""
    for i in range(len(offsets) - 1):
        at, end = offsets[i], offsets[i + 1] - FOOTER
        length = end - at - HEADER
        store64(data, at, length)
        store32(data, at + 8, _mask(crc_word(UINT32, length)))
        store32(data, end, _payload_checksum(data, at + HEADER, end))


@kernel
def gather(data: Bytes, offsets: Ints, rows: Ints, out: Bytes) -> None:
    """Copy the frames numbered in `rows` to `out`, in that order."""
    to = 0
    for i in range(len(rows)):
        # Frames that lie far apart each miss the cache, so the fetching of later ones is started now.
        prefetch(offsets, rows[np.uint64(min(i + 16, len(rows) - 1))])
        prefetch(data, offsets[rows[np.uint64(min(i + 8, len(rows) - 1))]])
        row = rows[i]
        size = offsets[row + 1] - offsets[row]
        copy(out, to, data, offsets[row], size)
        to += size
