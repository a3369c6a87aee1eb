"""Finding where records start from an arbitrary byte, for a split or after damage.

A payload can hold valid frames, so one valid frame proves nothing. A start is the first offset from
which verified frames run unbroken for CHAIN_BYTES and CHAIN_RECORDS, or exactly to the end of the
file. Whether an offset qualifies does not depend on where the search began; splits rely on that.
"""

from collections.abc import Iterator

from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.records import framing
from tfr_beam.records.block import BLOCK_BYTES
from tfr_beam.records.framing import HEADER, OVERHEAD
from tfr_beam.records.window import NO_LIMIT, Window

CHAIN_BYTES, CHAIN_RECORDS = 1 << 20, 3
# Forged headers could make each byte be checksummed once for each of them.
WORK_ALLOWANCE, WORK_PER_BYTE = 1 << 30, 64


def _broken_chain(window: Window) -> tuple[list[int], int] | None:
    """None if a chain starts at the window. Else the frames on the way to its break, and the work done."""
    starts = [0]
    while starts[-1] < CHAIN_BYTES or len(starts) <= CHAIN_RECORDS:
        at = starts[-1]
        offsets, status, length = window.scan_of(window.data, at, max(CHAIN_BYTES, at + 1))
        starts += offsets[1:].tolist()
        at = starts[-1]
        if status == framing.NEEDS_BYTES:
            if window.fill(at + OVERHEAD + length):
                continue
            if not window.fill(at + 1):
                return None
        if status != framing.AT_LIMIT:
            return starts, at + (length if status == framing.BAD_PAYLOAD else 0)
    return None


def skip_to_chain(window: Window, give_up_at: int = NO_LIMIT) -> Iterator[Bytes]:
    """Move to the next start, or the end of the file, or at least `give_up_at`. Yields the bytes passed."""
    began, work = window.position, 0
    doomed: set[int] = set()
    while window.position < give_up_at and window.fill_some(HEADER):
        if len(window.data) < HEADER:
            yield window.take(HEADER)
        elif distance := framing.next_header(window.data[:BLOCK_BYTES], 0):
            yield window.take(distance)
        else:
            if window.position not in doomed:
                if (broken := _broken_chain(window)) is None:
                    return
                doomed.update(window.position + start for start in broken[0])
                work += broken[1]
                if work > WORK_ALLOWANCE + WORK_PER_BYTE * (window.position - began + len(window.data)):
                    raise DataError(
                        f"{window.place}: too many false record headers to find where records start; "
                        "if the file is intact, read it with `splittable=False`"
                    )
            doomed.discard(window.position)
            yield window.take(1)


def seek_start(window: Window, position: int, give_up_at: int = NO_LIMIT) -> int:
    """Move to the first start at or after `position` in an uncompressed file, and return it."""
    window.seek(position)
    for _ in skip_to_chain(window, give_up_at):
        pass
    return window.position
