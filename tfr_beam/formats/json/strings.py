"""Kernel steps that write bytes as JSON strings. Each returns its end, and may scribble 8 bytes past it."""

import json
import string

import numpy as np

from tfr_beam.codec.wire import zero_bytes
from tfr_beam.formats.json.syntax import QUOTE, word
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.kernels.compiling import inline, routine
from tfr_beam.kernels.intrinsics import (
    EACH_BYTE,
    base64_of_24,
    low_bytes,
    peek,
    signed,
    store8,
    store32,
    store64,
)

ESCAPE_GROWTH = 6
_ABOVE_CONTROLS = signed(0xE0 * EACH_BYTE)
_QUOTES, _BACKSLASHES = QUOTE * EACH_BYTE, ord("\\") * EACH_BYTE
# For each byte: its escape or else itself, with the length of that in the top byte.
_TEXTS = (json.dumps(chr(c), ensure_ascii=False)[1:-1] for c in range(128))
_ESCAPES = np.array(
    [*(word(text) | len(text) << 56 for text in _TEXTS), *(c | 1 << 56 for c in range(128, 256))]
)
_ALPHABET = np.frombuffer(
    f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode(), np.uint8
)
_BASE64_PAIRS = (_ALPHABET[:, None].astype(np.int32) | _ALPHABET.astype(np.int32) << 8).ravel()
_PADDING = ord("=")


@inline
def put_text(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    """Write UTF-8 as a quoted string, eight bytes at a time.

    If any needs an escape, all eight go through the table, since a branch for each cannot be predicted.
    """
    store8(out, to, QUOTE)
    to += 1
    while True:
        chunk = peek(data, at)
        store64(out, to, chunk)
        special = (
            zero_bytes(chunk & _ABOVE_CONTROLS)
            | zero_bytes(chunk ^ _QUOTES)
            | zero_bytes(chunk ^ _BACKSLASHES)
        )
        if low_bytes(special, end - at):
            for i in range(min(end - at, 8)):
                escape = _ESCAPES[np.uint64(chunk >> 8 * i & 0xFF)]
                store64(out, to, escape)
                to += escape >> 56
            at = min(at + 8, end)
        elif end - at <= 8:
            store8(out, to + end - at, QUOTE)
            return to + end - at + 1
        else:
            at, to = at + 8, to + 8


@inline
def _base64_of(chunk: int) -> int:
    """Four characters for the first three bytes of a word."""
    high, low = (chunk & 0xFF) << 4 | chunk >> 12 & 0xF, chunk & 0xF00 | chunk >> 16 & 0xFF
    return int(_BASE64_PAIRS[high] | _BASE64_PAIRS[low] << 16)


@routine
def put_base64(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    """Write bytes as a quoted base64 string."""
    store8(out, to, QUOTE)
    to += 1
    while at + 24 <= end:
        base64_of_24(out, to, data, at)
        at, to = at + 24, to + 32
    while at < end:
        store32(out, to, _base64_of(low_bytes(peek(data, at), end - at)))
        at, to = at + 3, to + 4
    for i in range(at - end):
        store8(out, to - 1 - i, _PADDING)
    store8(out, to, QUOTE)
    return to + 1
