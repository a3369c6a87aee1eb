"""JSON's punctuation, for the kernels that write it."""

from json.encoder import encode_basestring

from tfr_beam.kernels.buffers import Bytes
from tfr_beam.kernels.compiling import inline
from tfr_beam.kernels.intrinsics import load8, store8, store16

COMMA, POINT, QUOTE, NEWLINE, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT = b',."\n[]{}'
NUMBER_ROOM = 32  # How many bytes the writing of one number may touch.
OUTPUT_FULL = -1


def word(text: str) -> int:
    """Up to eight characters, for one store."""
    return int.from_bytes(text.encode(), "little")


def json_key(name: str) -> bytes:
    return encode_basestring(name).encode() + b":"


@inline
def put(out: Bytes, to: int, character: int) -> int:
    store8(out, to, character)
    return to + 1


@inline
def close(out: Bytes, to: int, bracket: int) -> int:
    """Every value is written with a comma after it. Closing takes the last one back."""
    to -= int(load8(out, to - 1) == COMMA)
    store16(out, to, bracket | COMMA << 8)
    return to + 2
