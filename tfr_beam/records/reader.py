"""Reading a TFRecord file, or one worker's range of it, as verified blocks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import cast

from tfr_beam.errors import BadRecord, DataError, Place
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.records import framing, search
from tfr_beam.records.block import BLOCK_BYTES, Block
from tfr_beam.records.framing import HEADER, OVERHEAD
from tfr_beam.records.lookalikes import HEAD_BYTES, is_text, other_format
from tfr_beam.records.window import NO_LIMIT, Window
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry

# claim(position) is None if this reader owns all that starts up to `position`. Otherwise it is the
# byte where the next reader's range begins.
Claim = Callable[[int], int | None]

_NO_SPLIT = "read it with `splittable=False`"


def _not_a_tfrecord(head: bytes) -> str:
    if is_text(head):
        return "not a TFRecord file: it looks like text, such as CSV or JSON"
    return "not a TFRecord file, or its first header is damaged"


def _wrong_format(window: Window) -> BadRecord | None:
    """The fault of a file in another known format. That is no damage, and there is nothing to salvage."""
    if window.position or not window.fill_some(HEADER) or window.is_header(window.data[:HEADER].tobytes()):
        return None
    window.fill_some(HEAD_BYTES)
    if lookalike := other_format(window.data[:HEAD_BYTES].tobytes(), window.size):
        reason = f"not a TFRecord file: it looks like {lookalike.description}"
        return BadRecord("file", Place(window.place.file), reason)
    return None


def _reason(window: Window, status: int, length: int) -> str:
    if status == framing.BAD_PAYLOAD:
        return f"damaged record: its {length:,} bytes do not match their checksum"
    if status == framing.TOO_LONG:
        return f"a header claims a record of {length % 2**64:,} bytes, over the limit of 2 GiB"
    window.fill_some(HEAD_BYTES)
    if window.position == 0 and (status == framing.BAD_HEADER or 0 not in window.data[:HEADER].tobytes()[4:]):
        return _not_a_tfrecord(window.data[:HEAD_BYTES].tobytes())
    if status == framing.BAD_HEADER:
        return "damaged record header: it does not match its checksum"
    inside = f"a record of {length:,} bytes" if len(window.data) >= HEADER else "a record's header"
    return f"the file is cut: it ends inside {inside}"


def _stream_reason(window: Window) -> str:
    assert window.broken
    if window.broken.cut:
        return f"the file is cut: its {window.compression} stream has no end mark (was the writer closed?)"
    return f"the {window.compression} stream is damaged"


def _rest(window: Window) -> Iterator[Bytes]:
    while window.fill_some(1):
        yield window.take(BLOCK_BYTES)


def _spans(place: Place, reason: str, pieces: Iterable[Bytes]) -> Iterator[BadRecord]:
    """Damaged bytes as dead letters of about a block each."""
    offset, data = place.offset or 0, bytearray()
    for piece in chain(pieces, [None]):
        if piece is not None:
            data += piece.data
        if data and (piece is None or len(data) >= BLOCK_BYTES):
            yield BadRecord("span", place._replace(offset=offset), reason, bytes(data))
            offset, data = offset + len(data), bytearray()


def _skip_damage(window: Window, status: int, length: int) -> Iterator[Bytes]:
    if status == framing.BAD_PAYLOAD:
        yield window.take(length + OVERHEAD)
    elif status == framing.NEEDS_BYTES:  # The rest is one cut payload: any frames in it are not records.
        yield from _rest(window)
    else:
        yield window.take(1)
        yield from search.skip_to_chain(window)


def _walk(window: Window, salvage: bool, claim: Claim | None, before: int) -> Iterator[Block | BadRecord]:
    """Read from a record's start to the end of the file, or to where the next range's reader starts.

    Each block is claimed before it is given out. Once a claim is refused, this reader runs the same search
    as the next range's does, and so learns the `end` at which that one will start. Frames lead from one
    true record to the next, so landing exactly on `end` proves that it is a true record too. Stepping over
    it proves that the search was fooled by a payload, and the run must fail.
    """
    mid_file, end = claim is not None and window.position > 0, NO_LIMIT
    while (left := min(end, before) - window.position) > 0:
        more = window.fill_some(OVERHEAD)
        offsets, status, length = window.scan_of(window.data, 0, min(left, BLOCK_BYTES))
        if claim and end == NO_LIMIT:
            last = window.position + int(offsets[-2:][0]) if more else window.position - 1
            if (stop := claim(last)) is not None:
                with Window(window.file, until=stop + 2 * search.CHAIN_BYTES, plain=True) as ahead:
                    end = search.seek_start(ahead, stop)
                continue
        if not more:
            return
        place = window.place
        if len(offsets) > 1:
            yield Block(window.take(int(offsets[-1])), offsets, place)
            if status == framing.NEEDS_BYTES:
                window.fill(length + OVERHEAD)
        elif status != framing.NEEDS_BYTES or not window.fill(length + OVERHEAD):
            reason = _stream_reason(window) if window.broken else _reason(window, status, length)
            if mid_file and status == framing.BAD_HEADER:
                reason += f" (if its records hold TFRecords themselves, {_NO_SPLIT})"
            if not salvage:
                raise BadRecord("span", place, reason).error()
            yield from _spans(place, reason, _skip_damage(window, status, length))
    if window.position > end:
        raise DataError(
            f"{window.file.path}, offset {end}: this file cannot be split safely, "
            f"because a record holds what look like other records; {_NO_SPLIT}"
        )


def read_window(
    window: Window,
    *,
    compression: str | None = None,
    salvage: bool = False,
    claim: Claim | None = None,
    before: int = NO_LIMIT,
) -> Iterator[Block | BadRecord]:
    """Yield the blocks from the window's position on. Damage raises, or with `salvage` is yielded.

    Only records that start `before` that byte are read. With a `claim`, the reader is one of several.
    The first range of a file starts at 0, and each range proves the next one's start, so all are true.
    """
    if compression not in (None, window.compression) and window.head:
        found = "not compressed" if window.compression == NONE else f"compressed with {window.compression}"
        raise DataError(f"{window.file.path}: compression {compression} was named, but the file is {found}")
    if compression and not window.head and not window.position:
        window.expect(compression)
    if fault := _wrong_format(window):
        if not salvage:
            raise fault.error()
        yield fault
        return
    yield from _walk(window, salvage, claim, before)
    if window.broken:
        if not salvage:
            raise BadRecord("stream", window.place, _stream_reason(window)).error()
        for offset, data in window.undecoded():
            yield BadRecord("stream", Place(window.place.file, offset), _stream_reason(window), data)


def intact_blocks(window: Window, compression: str | None = None, before: int = NO_LIMIT) -> Iterator[Block]:
    """As `read_window` when nothing is salvaged, so that all it yields are blocks."""
    return cast(Iterator[Block], read_window(window, compression=compression, before=before))


def read_blocks(file: Entry, compression: str | None = None) -> Iterator[Block]:
    """All of a file's records. The good ones before any damage come first, then the error."""
    with Window(file) as window:
        yield from intact_blocks(window, compression)


def read_extent(path: str, start: int, end: int) -> Iterator[Block]:
    """The records that exactly fill bytes `start` to `end` of an uncompressed file."""
    with Window(Entry(path, end), until=end, plain=True) as window:
        window.seek(start)
        yield from intact_blocks(window)
