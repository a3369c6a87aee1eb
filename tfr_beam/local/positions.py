"""How many records some files hold, and where each one lies."""

import shlex
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, starmap
from multiprocessing.context import get_spawning_popen
from typing import Any, SupportsIndex

import numpy as np

from tfr_beam.errors import PastTheEndError, UsageError, counted
from tfr_beam.inputs.catalog import refuse_changed
from tfr_beam.inputs.finding import Selection
from tfr_beam.inputs.shard_sets import not_as_its_manifest_says
from tfr_beam.kernels.buffers import Ints
from tfr_beam.local.kept import kept
from tfr_beam.local.passes import TASK_BYTES, map_blocks
from tfr_beam.local.workers import Weigh, in_order
from tfr_beam.records.block import BLOCK_BYTES, Block, running_total, runs_of
from tfr_beam.records.glances import glance_at
from tfr_beam.records.index import INDEX_SUFFIX, read_index
from tfr_beam.records.picking import pick
from tfr_beam.records.reader import read_blocks, read_extent
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry

POSITIONS_AT_ONCE = 1 << 18
BYTES_AN_OPENING, MOST_AT_ONCE = 32 << 10, 32 << 20


def _counts_of(blocks: Iterable[Block]) -> Iterator[tuple[str | None, int]]:
    return ((block.origin.file, len(block)) for block in blocks)


def _ends_of(blocks: Iterable[Block]) -> Iterator[tuple[str | None, Ints]]:
    return ((block.origin.file, block.offsets[1:] + (block.origin.offset or 0)) for block in blocks)


def past_the_end(position: int, count: int) -> PastTheEndError:
    return PastTheEndError(f"there is no record {position}: the input has {counted(count, 'record')}")


class Positions:
    """A position numbers a record across all the files. What had to be read to find one is kept."""

    NOT_PICKLED: tuple[str, ...] = ("offsets",)

    def __init__(self, selection: Selection) -> None:
        self._selection, self._files = selection, selection.files
        # Offsets run on from one file to the next, as if the files were joined.
        self._file_starts = running_total([file.size or 0 for file in self._files])
        self._any_remote = not all(file.is_local for file in self._files)
        self._has_unversioned_files = any(not file.is_local and file.version is None for file in self._files)
        self._file_starts_list = self._file_starts.tolist()

    def __getstate__(self) -> dict[str, Any]:
        """The offsets go only to a process that is being spawned, which would otherwise read for them."""
        return {
            name: its
            for name, its in vars(self).items()
            if name not in self.NOT_PICKLED or get_spawning_popen()
        }

    @kept
    def compressed_file(self) -> Entry | None:
        """The first compressed file, if there is any."""
        tasks = (map(glance_at, [file]) for file in self._files)
        with closing(in_order(tasks, remote=self._any_remote)) as glances:
            return next((file for file in self._files if next(glances).compression != NONE), None)

    @kept
    def first_positions(self) -> Ints:
        """The position of each file's first record, and then the number of records."""
        if self.compressed_file is None and None in self._stated_counts():
            return self.offsets.searchsorted(self._file_starts)
        return running_total(self.counts())

    def counts(self) -> list[int]:
        """Each file's number of records, from its manifest or else by reading it. Nothing is kept."""
        stated = self._stated_counts()
        unknown = [file for file, count in zip(self._files, stated, strict=True) if count is None]
        read: Counter[str | None] = Counter()
        for name, count in map_blocks(unknown, _counts_of):
            read[name] += count
        refuse_changed(self._files)
        return [
            read[file.label] if count is None else count
            for file, count in zip(self._files, stated, strict=True)
        ]

    @kept
    def offsets(self) -> Ints:
        """Where each record starts, and where the last one ends."""
        if file := self.compressed_file:
            inputs = " ".join(map(shlex.quote, self._selection.patterns))[:300]
            raise UsageError(
                f"{file.path} is compressed, so its records cannot be taken by position; make a plain "
                f"copy with `tfr-beam reshard --input {inputs} --output FOLDER/ --compression none`"
            )
        refuse_changed(self._files)
        starts = {file.path: start for file, start in zip(self._files, self._file_starts_list, strict=False)}
        offsets = array("q", [0])  # It grows in place, where joining arrays would need the room twice.
        for path, ends in self._ends():
            offsets.frombytes((ends + starts[path or ""]).tobytes())
        refuse_changed(self._files)
        result = np.frombuffer(offsets, np.int64)
        counts = np.diff(result.searchsorted(self._file_starts)).tolist()
        for file, stated, count in zip(self._files, self._stated_counts(), counts, strict=True):
            if stated is not None and stated != count:
                raise not_as_its_manifest_says(file, count, stated)
        return result

    @kept
    def takeable(self) -> int:
        """The number of records, once it is known that each can be taken by its position."""
        return len(self.offsets) - 1

    def locate(self, position: int) -> tuple[Entry, int, int]:
        """One record's file, its offset there, and its size with its frame."""
        start, end = self.offsets[position : position + 2].tolist()
        number = bisect_right(self._file_starts_list, start) - 1
        return self._files[number], start - self._file_starts_list[number], end - start

    def checked(self, positions: Iterable[SupportsIndex]) -> Ints:
        """A user's positions, of which the negative ones count from the end."""
        count = self.takeable
        given = np.asarray(positions if hasattr(positions, "__array__") else list(positions))
        is_huge = given.dtype == object and all(isinstance(item, int) for item in given.flat)
        if np.ma.is_masked(positions):
            raise TypeError("positions cannot be masked")
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu" and not is_huge):
            raise TypeError(
                f"positions must be a flat list of integers, not {given.dtype} of shape {given.shape}"
            )
        for extreme in (int(given.min()), int(given.max())) if given.size else ():
            if not -count <= extreme < count:
                raise past_the_end(extreme, count)
        return given.astype(np.int64) % max(count, 1)

    def map_picked[T](
        self, positions: Ints | range, work: Callable[[Iterable[Block]], Iterator[T]], weigh: Weigh = None
    ) -> Generator[T]:
        """What `work` gives for the records at these positions, in order. A few are not worth any threads."""
        tasks = map(work, self._runs(positions))
        first = list(islice(tasks, 2))
        yield from in_order(chain(first, tasks), weigh, self._any_remote) if len(first) > 1 else chain(*first)

    def _runs(self, positions: Ints | range) -> Iterator[Iterator[Block]]:
        """The blocks of each task. With many files more is read at once, so that opening each is worth it."""
        at_once = min(max(len(self._files) * BYTES_AN_OPENING, BLOCK_BYTES), MOST_AT_ONCE)
        for at in range(0, len(positions), POSITIONS_AT_ONCE):
            some = positions[at : at + POSITIONS_AT_ONCE]
            some = np.arange(some.start, some.stop) if isinstance(some, range) else some
            starts, ends = self.offsets[some], self.offsets[some + 1]
            runs = [(starts[a:b], ends[a:b]) for a, b in runs_of(running_total(ends - starts), at_once)]
            step = max(TASK_BYTES // at_once, 1)
            for first in range(0, len(runs), step):
                yield chain.from_iterable(starmap(self._picked, runs[first : first + step]))

    def _picked(self, starts: Ints, ends: Ints) -> Iterator[Block]:
        numbers = self._file_starts.searchsorted(starts, "right") - 1
        picked = pick(self._files, numbers, starts - self._file_starts[numbers], ends - starts)
        if self._has_unversioned_files:  # Any other file is checked by the call that opens or reads it.
            refuse_changed(self._files[number] for number in set(numbers.tolist()))
        for first, end in runs_of(picked.offsets, 2 * BLOCK_BYTES):
            yield picked.cut(first, end)

    def find_one(self, position: int) -> tuple[Entry, Block]:
        """A record's file, and a block of it alone. It reads no further, and takes compressed files too."""
        if position < 0:
            raise PastTheEndError(f"a record's index cannot be negative, but it is {position}")
        left = position
        for file, count in zip(self._files, self._stated_counts(), strict=True):
            if (count is None or left < count) and (indexed := self._by_index(file, left)):
                count, block = indexed
                if left < count:
                    return file, block
            if count is not None and left >= count:
                left -= count
                continue
            for block in read_blocks(file):
                if left < len(block):
                    return file, block.cut(left, left + 1)
                left -= len(block)
        raise past_the_end(position, position - left)

    def _stated_counts(self) -> list[int | None]:
        return [self._selection.manifests.records_without_reading(file) for file in self._files]

    def _index_of(self, file: Entry) -> Entry | None:
        return self._selection.catalog.sidecar(file.path + INDEX_SUFFIX)

    def _indexed_offsets(self, file: Entry) -> Ints | None:
        """Those of a file's index, if it has one that can be trusted."""
        index, stated = self._index_of(file), self._selection.manifests.records_without_reading(file)
        offsets = read_index(index, file) if index else None
        return offsets if offsets is not None and stated in (None, len(offsets) - 1) else None

    def _by_index(self, file: Entry, number: int) -> tuple[int, Block] | None:
        """The file's count of records and, verified, its record `number` or else its last."""
        if (offsets := self._indexed_offsets(file)) is not None and len(offsets) > 1:
            row = min(number, len(offsets) - 2)
            with suppress(ValueError):
                [block] = read_extent(file.path, *offsets[row : row + 2].tolist())
                return (len(offsets) - 1, block) if len(block) == 1 else None
        return None

    def _ends(self) -> Iterator[tuple[str | None, Ints]]:
        """Where the records end in their files, in order, from indexes where there are any."""
        unindexed: list[Entry] = []
        for file in self._files:
            if (offsets := self._indexed_offsets(file)) is None:
                unindexed.append(file)
                continue
            if unindexed:
                yield from map_blocks(unindexed, _ends_of)
            unindexed = []
            yield file.path, offsets[1:]
        yield from map_blocks(unindexed, _ends_of)
