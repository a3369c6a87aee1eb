"""Regrouping records through temporary files: dealing them out in turn, and shuffling them.

Both cut the ordered records into parts, and write each part as a spill, sorted by bucket. A record's bucket
depends only on its index in the whole input, so the result does not depend on how the work was divided.
Then each task takes some buckets from every spill.

That is a request for each pair of a spill and a task. So that those grow only as the data does, parts and
tasks grow with its square root. One that is too large for memory goes through the worker's own disk.
"""

import hashlib
import math
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block, runs_of
from tfr_beam.storage import background, filesystem
from tfr_beam.storage.filesystem import NewFile
from tfr_beam.writing import buckets
from tfr_beam.writing.buckets import OFFSET, RECORDS, Run

BUCKET_BITS = 12
BUCKETS = 1 << BUCKET_BITS
MAX_SHUFFLE_BYTES = BUCKETS << 29  # A bucket is permuted in memory.
# About how much a task takes from one spill: what is worth a request, or the opening of a local file.
REMOTE_READ, LOCAL_READ = 4 << 20, 1 << 16
_ROW_BYTES = 16


class Stream(Protocol):
    """Ordered records in units. `records` and `sizes` are the running totals at each unit's start."""

    records: Ints
    sizes: Ints

    def read(self, first: int, end: int) -> Iterator[Any]: ...

    def task_bytes(self) -> int:
        """The least that is worth reading at once."""


class Spill(NamedTuple):
    """A file that holds a `Run`: first its table, and then its records."""

    group: int
    first_record: int
    path: str

    def run(self, first: int, end: int) -> Run:
        """Buckets `first` to `end`."""
        rows = filesystem.read_range(self.path, first * _ROW_BYTES, (end + 1) * _ROW_BYTES)
        return Run(self.path, np.frombuffer(rows, np.int64).reshape(-1, 2))


def _balanced_size(total: int, folder: str) -> int:
    """With parts and tasks of this size, each task's read of each spill is worth its cost."""
    return math.isqrt(total * (REMOTE_READ if filesystem.is_remote(folder) else LOCAL_READ))


def estimate_task_disk_bytes(total_bytes: int) -> int:
    """Return the peak local disk use of one task that regroups `total_bytes` through remote spills.

    A task downloads up to twice the balanced size at once. In a round robin after a shuffle, it also holds
    the sorted runs of its own part.
    """
    return 3 * max(_balanced_size(total_bytes, "gs://"), buckets.MEMORY_BYTES)


def parts(stream: Stream, folder: str) -> list[tuple[int, int]]:
    """The units of each part whose spill goes to `folder`."""
    return runs_of(stream.sizes, max(_balanced_size(int(stream.sizes[-1]), folder), buckets.MEMORY_BYTES))


def random_words(seed: int, purpose: str, indices: Ints) -> NDArray[np.uint64]:
    """Word `i` of the SplitMix64 sequence for this seed and purpose, for each `i` in `indices`."""
    start = int.from_bytes(hashlib.sha256(f"{purpose}:{seed}".encode()).digest()[:8])
    words: NDArray[np.uint64] = indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    words ^= words >> 31
    return words


def random_buckets(indices: Ints, seed: int, group: int) -> NDArray[Any]:
    return (random_words(seed, f"bucket {group}", indices) >> 64 - BUCKET_BITS).astype(np.uint16)


def _memory_loads(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Blocks of `size` bytes in all, joined into as few as fit in memory."""
    count = max(round(size / buckets.MEMORY_BYTES), 1)
    waiting, held = deque[Block](), 0
    for block in blocks:
        waiting.append(block)
        if (held := held + len(block.data)) >= size / count:
            yield Block.joined((waiting.popleft() for _ in range(len(waiting))), held)
            held = 0
    if waiting:
        yield Block.joined(waiting, held)


def _write(path: str, table: Ints, blocks: Iterable[Block]) -> Run:
    file, table = NewFile(path), table + np.array([0, table.nbytes])
    file.write(table.tobytes())
    for block in blocks:
        file.write(block.data)
    file.close()
    return Run(path, table)


def write_spill(
    stream: Stream, first: int, end: int, bucket_of: Callable[[Ints], NDArray[Any]], count: int, path: str
) -> None:
    """Write units `first` to `end`, sorted into `count` buckets by their records' indices in the stream."""
    index, size = int(stream.records[first]), int(stream.sizes[end] - stream.sizes[first])
    with tempfile.TemporaryDirectory(prefix="tfr_beam") as folder:
        runs: list[Run] = []
        for load in _memory_loads(stream.read(first, end), size):
            table, blocks = buckets.sort(load, bucket_of(np.arange(index, index + len(load))), count)
            if len(load.data) == size:
                _write(path, table, blocks)
                return
            runs.append(_write(os.path.join(folder, str(len(runs))), table, blocks))
            index += len(load)
        _write(path, buckets.total_of(run.table for run in runs), buckets.in_bucket_order(runs))


def _downloaded(runs: Sequence[Run], path: str) -> list[Run]:
    """The same runs in one local file, by one request each."""
    file, copies = NewFile(path), []
    fetched = background.requests(
        lambda run: filesystem.read_range(run.path, *run.table[[0, -1], OFFSET].tolist()), runs
    )
    for run, data in zip(runs, fetched, strict=True):
        copies.append(Run(path, run.table + np.array([0, file.size - run.table[0, OFFSET]])))
        file.write(data)
    file.close()
    return copies


class BucketStream:
    """The records of some spills, with a unit for each bucket. With a `seed`, each is in a random order.

    If the buckets were random too, that is a uniform shuffle.
    """

    def __init__(self, spills: Sequence[Spill], count: int, seed: int | None, group: int) -> None:
        self._spills, self._seed, self._group = spills, seed, group
        self._folder = os.path.dirname(spills[0].path) if spills else ""
        total = buckets.total_of(
            chain([np.zeros((count + 1, 2), np.int64)], (run.table for run in self._runs(0, count)))
        )
        self.records, self.sizes = total[:, RECORDS].copy(), total[:, OFFSET].copy()

    def task_bytes(self) -> int:
        return max(_balanced_size(int(self.sizes[-1]), self._folder), 1)

    def read(self, first: int, end: int) -> Iterator[Block]:
        for low, high in runs_of(
            self.sizes[first : end + 1], max(2 * self.task_bytes(), buckets.MEMORY_BYTES)
        ):
            runs = list(self._runs(first + low, first + high))
            is_streamed = self._seed is None and high - low == 1  # That bucket can be of any size.
            with tempfile.TemporaryDirectory(prefix="tfr_beam") as folder:
                if filesystem.is_remote(self._folder) and not is_streamed:
                    runs = _downloaded(runs, os.path.join(folder, "runs"))
                yield from (
                    buckets.in_bucket_order(runs)
                    if self._seed is None
                    else self._permuted(runs, first + low, self._seed)
                )

    def _runs(self, first: int, end: int) -> Iterator[Run]:
        each: Any = background.requests if filesystem.is_remote(self._folder) else map
        runs: Iterator[Run] = each(lambda spill: spill.run(first, end), self._spills)
        return runs

    def _permuted(self, runs: Sequence[Run], first: int, seed: int) -> Iterator[Block]:
        """The runs' buckets, which begin with number `first`."""
        for low, high in buckets.steps(runs):
            block, rows, numbers = buckets.merge(runs, low, high)
            indices = np.arange(self.records[first + low], self.records[first + high])
            words = random_words(seed, f"order {self._group}", indices)
            keys = numbers.astype(np.uint64) << 64 - BUCKET_BITS | words >> BUCKET_BITS
            yield from buckets.in_blocks(block, rows[np.argsort(keys, kind="stable")])
