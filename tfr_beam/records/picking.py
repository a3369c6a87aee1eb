"""Reading chosen records from uncompressed files, given where they lie."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from tfr_beam.errors import DataError, Place
from tfr_beam.kernels.buffers import Bytes, Ints, new_bytes
from tfr_beam.kernels.compiling import kernel
from tfr_beam.kernels.intrinsics import pread
from tfr_beam.records import framing
from tfr_beam.records.block import Block, running_total
from tfr_beam.records.reader import read_blocks
from tfr_beam.storage import background, filesystem
from tfr_beam.storage.filesystem import Entry

OPEN_FILES = 16  # How many one thread has open at a time.
NOT_OPEN = -1
# Remote records that lie this close are fetched by one request, of at most that size.
REMOTE_GAP, REMOTE_REQUEST = 1 << 20, 16 << 20


@dataclass(eq=False, kw_only=True)
class Picked(Block):
    """Records from anywhere. Record `i` is from byte `starts[i]` of `files[numbers[i]]`."""

    files: Sequence[Place]
    numbers: Ints
    starts: Ints

    @classmethod
    def around(cls, block: Block, files: Sequence[Place], numbers: Ints, starts: Ints) -> "Picked":
        return cls(block.data, block.offsets, files=files, numbers=numbers, starts=starts)

    def place(self, row: int) -> Place:
        return self.files[int(self.numbers[row])]._replace(offset=int(self.starts[row]))

    def files_of(self, rows: Ints) -> tuple[list[str | None], Ints]:
        used, numbers = np.unique(self.numbers[rows], return_inverse=True)
        return [self.files[number].file for number in used.tolist()], numbers

    def cut(self, first: int, end: int) -> "Picked":
        return self.around(
            super().cut(first, end), self.files, self.numbers[first:end], self.starts[first:end]
        )

    def take(self, rows: Ints) -> "Picked":
        return self.around(super().take(rows), self.files, self.numbers[rows], self.starts[rows])


@kernel
def _read_frames(descriptors: Ints, numbers: Ints, starts: Ints, offsets: Ints, out: Bytes) -> bool:
    """Read the records whose files are open to their `offsets` in `out`. Returns whether all came whole."""
    first = 0
    while first < len(numbers):
        number, end = numbers[first], first + 1
        # Records that are neighbours in their file take one call.
        while (
            end < len(numbers)
            and numbers[end] == number
            and starts[end] - starts[first] == offsets[end] - offsets[first]
        ):
            end += 1
        size = offsets[end] - offsets[first]  # `out` has as many bytes as the last offset says.
        is_open = descriptors[number] != NOT_OPEN
        if is_open and pread(descriptors[number], starts[first], out, offsets[first], size) != size:
            return False
        first = end
    return True


def _read_local(files: Sequence[Entry], numbers: Sequence[int], picked: Picked) -> bool:
    descriptors = np.full(len(files), NOT_OPEN)
    with ExitStack() as opened:
        for number in numbers:
            descriptors[number] = descriptor = filesystem.open_unchanged(files[number])
            opened.callback(os.close, descriptor)
        return _read_frames(descriptors, picked.numbers, picked.starts, picked.offsets, picked.data)


def _read_by_spans(file: Entry, number: int, picked: Picked) -> None:
    """Read one file's records through any file system, with one request for those that lie close."""
    rows = np.flatnonzero(picked.numbers == number)
    rows = rows[np.argsort(picked.starts[rows])]
    starts, sizes = picked.starts[rows], picked.sizes(rows)
    is_far = (starts[1:] - (starts + sizes)[:-1] > REMOTE_GAP) | (np.diff(starts // REMOTE_REQUEST) > 0)
    table = np.column_stack([starts, sizes, picked.offsets[rows]])

    def fetch(records: Ints) -> None:
        first, (last, last_size, _) = int(records[0, 0]), records[-1].tolist()
        span = np.frombuffer(
            filesystem.read_range(file.path, first, last + last_size, file.version), np.uint8
        )
        for start, size, to in records.tolist():
            picked.data[to : to + size] = span[start - first : start - first + size]

    list(background.requests(fetch, np.split(table, np.flatnonzero(is_far) + 1)))


def _blame(file: Entry, place: Place) -> NoReturn:
    """No intact record is where one should be. Either the file is damaged, or its index is wrong."""
    for _ in read_blocks(file):
        pass
    raise DataError(f"{place}: its index does not fit the file; make it again with `tfr-beam index`")


def pick(files: Sequence[Entry], numbers: Ints, starts: Ints, sizes: Ints) -> Picked:
    """The verified records that have these sizes and starts in the files of these numbers."""
    is_used = np.bincount(numbers) > 0
    files, offsets = [files[number] for number in np.flatnonzero(is_used).tolist()], running_total(sizes)
    numbers = (np.cumsum(is_used) - 1)[numbers]  # Among the files that are used.
    block = Block(new_bytes(offsets[-1]), offsets)
    picked = Picked.around(block, [Place(file.path) for file in files], numbers, starts)
    for first in range(0, len(files), OPEN_FILES):
        group = range(first, min(first + OPEN_FILES, len(files)))
        are_local = all(files[number].is_local for number in group)
        if not (are_local and _read_local(files, group, picked)):  # The slower way also explains a failure.
            for number in group:
                _read_by_spans(files[number], number, picked)
    found = np.empty(len(picked.data) // framing.OVERHEAD + 2, np.int64)
    count = min(framing.scan(picked.data, 0, len(picked.data), found)[0], len(picked))
    if count < len(picked) or not np.array_equal(found[: count + 1], offsets):
        row = int(np.append(found[1 : count + 1] != offsets[1 : count + 1], True).argmax())
        _blame(files[numbers[row]], picked.place(row))
    return picked
