"""A glance at the start of a file, to tell whether it holds records."""

import zlib
from enum import Enum, auto
from typing import NamedTuple

from tfr_beam.records import framing
from tfr_beam.records.framing import HEADER
from tfr_beam.records.lookalikes import HEAD_BYTES, Lookalike, is_text, other_format
from tfr_beam.records.window import Window
from tfr_beam.storage.compression import NONE, split_suffix
from tfr_beam.storage.filesystem import Entry


class Start(Enum):
    """How a file begins, once decompressed."""

    RECORD = auto()
    NOTHING = auto()
    DAMAGE = auto()  # A stream that breaks before it can be judged, or records after other bytes.
    LENGTH = auto()  # What could be a record's length, but no valid header.
    BINARY = auto()  # Of no known format.
    OTHER = auto()  # Text, or a known format.


class Glance(NamedTuple):
    start: Start
    compression: str = NONE
    lookalike: Lookalike | None = None
    fingerprint: int = 0  # A checksum of the start of a file that has records.


def _is_a_damaged_stream(window: Window, head: bytes) -> bool:
    rest, suffixed = split_suffix(window.file.name)
    if window.compression == NONE:  # Its magic bytes are gone, and its name says nothing but `.gz`.
        return suffixed != NONE and "." not in rest
    if suffixed == NONE and is_text(window.head):  # "XG" is a zlib header, and also begins "XGBoost".
        return False
    return window.broken is not None and (len(head) < HEADER or not is_text(head))


def glance_at(file: Entry) -> Glance:
    """Judge a regular file by one read."""
    if file.size == 0:
        compression = split_suffix(file.name)[1]
        return Glance(Start.NOTHING if compression == NONE else Start.DAMAGE, compression)
    with Window(file) as window:
        window.fill_some(HEAD_BYTES)
        head = window.data[:HEAD_BYTES].tobytes()
        if window.is_header(head):
            return Glance(Start.RECORD, window.compression, fingerprint=zlib.crc32(window.data.data))
        if lookalike := other_format(head, window.size):
            return Glance(Start.OTHER, window.compression, lookalike)
        has_a_later_header = framing.next_header(window.data, 0) + HEADER <= len(window.data)
        if has_a_later_header or _is_a_damaged_stream(window, head):
            return Glance(Start.DAMAGE, window.compression)
        if not head and not window.broken:
            return Glance(Start.NOTHING, window.compression)
        if is_text(head):
            return Glance(Start.OTHER, window.compression)
        has_a_length = len(head) >= 8 and int.from_bytes(head[:8], "little") <= framing.MAX_PAYLOAD
        return Glance(Start.LENGTH if has_a_length else Start.BINARY, window.compression)
