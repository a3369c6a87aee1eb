"""One pass over all the records of some files, on all cores, with the results in order."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tfr_beam.errors import TfrError
from tfr_beam.local.workers import HELD_BYTES, Weigh, Workers
from tfr_beam.records import framing
from tfr_beam.records.block import BLOCK_BYTES, Block
from tfr_beam.records.ranges import MIN_RECORDS_A_RANGE, longest_record
from tfr_beam.records.reader import intact_blocks, read_blocks
from tfr_beam.records.window import Window
from tfr_beam.storage.filesystem import Entry, is_remote

# How many of a file's bytes one task takes: when it is a range, and otherwise.
SMALLEST_RANGE, LARGEST_RANGE, TASK_BYTES = 2 << 20, 16 << 20, 4 << 20
FIRST_LOOK = 1 << 13  # A header is nearly always this close.
FILES_A_TASK = 16


@dataclass
class Range:
    """The records that start from byte `position` and before `stop` of an uncompressed file.

    Unless `position` is known to be a record's, the first valid header after it is taken for one. That is a
    guess, since a payload can hold frames. It is proved if the range before ended where this one `began`.
    """

    file: Entry
    position: int  # It moves on as the records are read.
    stop: int
    began: int | None

    def find_start(self) -> None:
        if self.began is None:
            with Window(self.file, plain=True, first_read=FIRST_LOOK) as window:
                window.seek(self.position)
                while window.position < self.stop and window.fill_some(framing.HEADER):
                    if not len(window.take(framing.next_header(window.data, 0))):
                        break
                self.began = self.position = window.position

    def __iter__(self) -> Iterator[Block]:
        self.find_start()
        if self.position < self.stop:
            with Window(self.file, until=self.stop, plain=True, first_read=BLOCK_BYTES) as window:
                window.seek(self.position)
                yield from intact_blocks(window, before=self.stop)
                self.position = window.position


_Part = Range | Iterator[Block]


def _failing_later(blocks: list[Block], error: TfrError) -> Iterator[Block]:
    yield from blocks
    raise error


def _read_here(file: Entry) -> Iterator[_Part]:
    """Read a file that cannot be divided in this thread, so that the others can share the work on it."""
    blocks, size = [], 0
    try:
        for block in read_blocks(file):
            blocks.append(block)
            if (size := size + len(block.data)) >= TASK_BYTES:
                yield iter(blocks)
                blocks, size = [], 0
    except TfrError as error:  # It must come after the results that are still under way.
        yield _failing_later(blocks, error)
    else:
        yield iter(blocks)


class _Divider:
    """Cuts files into the work of one task after another. With `whole`, a large compressed file is one."""

    def __init__(self, files: Sequence[Entry], threads: int, whole: bool) -> None:
        self._files, self._whole = files, whole
        self._threads, self._left = threads, sum(file.size or 0 for file in files)
        self._fitting = SMALLEST_RANGE

    def learn(self, read: int, given: int) -> None:
        """Size later ranges so that a thread can finish one before its results take too much memory."""
        self._fitting = read * (HELD_BYTES * 3 // 4) // max(given, 1)

    def _range_size(self, left: int) -> int:
        """Ranges shrink towards the end of the input, so that the threads finish together."""
        return max(min(self._fitting, left // (2 * self._threads), LARGEST_RANGE), SMALLEST_RANGE)

    def parts(self) -> Iterator[_Part]:
        small: list[Entry] = []
        for file in self._files:
            is_large = file.size is None or file.size > TASK_BYTES // 2
            is_full = len(small) == FILES_A_TASK or sum(its.size or 0 for its in small) > TASK_BYTES // 2
            if small and (is_large or is_full):
                yield chain.from_iterable(map(read_blocks, small))
                small = []
            if is_large:
                yield from self._parts_of(file)
            else:
                small.append(file)
            self._left -= file.size or 0
        yield chain.from_iterable(map(read_blocks, small))

    def _parts_of(self, file: Entry) -> Iterator[_Part]:
        try:
            longest = longest_record(file) if file.size else None
        except TfrError:  # The reader will meet it too, in its turn.
            longest = None
        if not file.size or longest is None or longest * MIN_RECORDS_A_RANGE > LARGEST_RANGE:
            yield from [read_blocks(file)] if self._whole else _read_here(file)
            return
        start = 0
        while start < file.size:
            stop = min(
                start + max(self._range_size(self._left - start), longest * MIN_RECORDS_A_RANGE), file.size
            )
            yield Range(file, start, stop, None if start else 0)
            start = stop


def map_blocks[T](
    files: Sequence[Entry], work: Callable[[Iterable[Block]], Iterator[T]], weigh: Weigh = None
) -> Generator[T]:
    """What the generator `work` gives for each run of blocks, in the order of the records.

    The results before any damage come first, and then its error. `work` may also be run on a wrong guess,
    whose results are dropped, so it must have no other effect.
    """
    with Workers(any(is_remote(file.path) for file in files)) as workers:
        # A thread can read a whole file ahead of its turn only if its results may pile up.
        divider = _Divider(files, workers.count, whole=weigh is None and len(files) >= workers.count)
        parts = (part if isinstance(part, Range) else workers.stoppable(part) for part in divider.parts())
        tasks = ((part, workers.start(work(part), weigh)) for part in parts)
        ended = 0
        for part, started in workers.ahead(tasks):
            started.wait()
            if isinstance(part, Range) and part.began not in (0, ended):
                part = Range(part.file, ended, part.stop, ended)
                started = workers.start(work(part), weigh)
            yield from started
            if isinstance(part, Range):
                ended = part.position
                divider.learn(ended - (part.began or 0), started.size)
