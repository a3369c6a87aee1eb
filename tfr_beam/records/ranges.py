"""Dividing files among workers, and reading one worker's share."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

from tfr_beam.errors import BadRecord, UsageError
from tfr_beam.records import framing, search
from tfr_beam.records.block import Block, Order
from tfr_beam.records.reader import Claim, read_window
from tfr_beam.records.window import FIRST_READ, Window
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry

MIN_RANGE, MAX_RANGE = 16 << 20, 256 << 20
FILE_COST = 1 << 16  # Opening a file costs about as much as reading this many bytes.
MIN_RECORDS_A_RANGE = 16


def _span(file: Entry) -> int:
    return max(file.size or 0, 1)


def longest_record(file: Entry) -> int | None:
    """The longest record at a file's start, or None if it is compressed or has frames inside its payloads."""
    with Window(file) as window:
        if window.compression != NONE or not window.fill_some(FIRST_READ):
            return None
        offsets, _, next_length = window.scan_of(window.data, 0, len(window.data))
        for start, end in pairwise([*offsets.tolist(), len(window.data)]):
            if framing.next_header(window.data[:end], start + 1) + framing.HEADER <= end:
                return None
        return max([next_length, *(end - start for start, end in pairwise(offsets.tolist()))])


@dataclass(frozen=True)
class Share:
    """Consecutive files, seen as one run of bytes that workers divide into ranges."""

    files: Sequence[Entry]
    range_size: int
    splittable: bool

    @property
    def size(self) -> int:
        return sum(map(_span, self.files))

    def probed(self) -> "Share":
        """This share, once a look at its file has shown whether it can be split. A group of files is not."""
        longest = longest_record(self.files[0]) if self.splittable and len(self.files) == 1 else None
        return Share(
            self.files, max(self.range_size, MIN_RECORDS_A_RANGE * (longest or 0)), longest is not None
        )

    def file_starts(self) -> list[int]:
        return [0, *accumulate(map(_span, self.files[:-1]))]

    def ranges(self) -> list[tuple[int, int]]:
        count = -(-self.size // self.range_size) if self.splittable and len(self.files) == 1 else 1
        return list(pairwise(self.size * n // count for n in range(count + 1)))


def divide(files: Sequence[Entry], splittable: bool) -> Iterator[Share]:
    """Group small files and set large ones apart, so that each core gets equal ranges. It reads nothing."""
    if stream := next((file for file in files if file.size is None), None):
        raise UsageError(f"{stream.path} is a stream; a pipeline reads only files")
    total, cores = sum(_span(file) + FILE_COST for file in files), os.cpu_count() or 1
    target = max(-(-total // (cores * max(-(-total // (cores * MAX_RANGE)), 1))), MIN_RANGE)
    group: list[Entry] = []
    weight = 0
    for file in sorted(files):
        large = _span(file) > target
        if group and (large or weight + _span(file) // 2 > target):
            yield Share(group, target, splittable)
            group, weight = [], 0
        if large:
            yield Share([file], target, splittable)
        else:
            group.append(file)
            weight += _span(file) + FILE_COST
    if group:
        yield Share(group, target, splittable)


class RangeReader:
    """Reads the records that belong to bytes `start` to `stop()` of a share.

    A runner may lower the stop at any time, but never to or below a position that `try_claim` granted.
    A file that cannot be split belongs to the range that holds its first byte.
    """

    def __init__(
        self, share: Share, start: int, stop: Callable[[], int], try_claim: Callable[[int], bool]
    ) -> None:
        self._share, self._start, self._stop, self._try_claim = share, start, stop, try_claim
        self._claimed, self._refused, self._records = start - 1, False, 0

    def read(
        self, compression: str | None, salvage: bool, advance: Callable[[int], None]
    ) -> Iterator[Block | BadRecord]:
        """Yield blocks that know their order. `advance` hears how many stored bytes were just read."""
        starts = self._share.file_starts()
        first = bisect_right(starts, self._start) - 1
        files = filesystem.fetched_ahead(self._share.files[first:])
        for base, (file, raw) in zip(starts[first:], files, strict=True):
            if base >= self._start and self._claim(0, base) is not None:
                return
            until = self._stop() - base if self._share.splittable else file.size
            with Window(file, until, raw=raw) as window:
                yield from self._read_file(window, base, compression, salvage, advance)
            if not filesystem.is_remote(file.path):  # A writer checks all the inputs again before it commits.
                filesystem.refuse_if_changed(file, filesystem.local_entry(file.path))
        self._claim(0, self._share.size)

    def _claim(self, base: int, position: int) -> int | None:
        if base + position > self._claimed and not self._refused:
            self._refused = not self._try_claim(base + position)
            self._claimed = self._claimed if self._refused else base + position
        return None if base + position <= self._claimed else self._stop() - base

    def _read_file(
        self,
        window: Window,
        base: int,
        compression: str | None,
        salvage: bool,
        advance: Callable[[int], None],
    ) -> Iterator[Block | BadRecord]:
        start = max(self._start - base, 0)
        claim: Claim | None = None
        if self._share.splittable and window.compression == NONE:
            claim, stop = partial(self._claim, base), self._stop() - base
            if start and search.seek_start(window, start, give_up_at=stop) >= stop:
                return
        elif start:
            return
        done = start
        for item in read_window(window, compression=compression, salvage=salvage, claim=claim):
            if isinstance(item, Block):
                first, self._records = self._records, self._records + len(item)
                item.order = Order(self._share.files[0].path, self._start, first, self._records)
            if claim is None:  # The whole file is ours whatever the answer. The claim only shows progress.
                self._claim(base, min(window.progress, _span(window.file) - 1))
            advance(window.progress - done)
            done = window.progress
            yield item
