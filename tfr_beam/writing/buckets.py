"""Records in files that are sorted by bucket, and merging such files in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import BLOCK_BYTES, Block, running_total, runs_of
from tfr_beam.records.reader import read_extent

MEMORY_BYTES = 48 << 20  # How many bytes of records are sorted at once.
RECORDS, OFFSET = range(2)


class Run(NamedTuple):
    """Consecutive buckets in one file.

    Row `i` of `table` has how many RECORDS come before the `i`th of them, and its OFFSET in the file. A last
    row ends the last bucket.
    """

    path: str
    table: Ints

    def blocks(self, first: int, end: int) -> Iterator[Block]:
        start, stop = self.table[[first, end], OFFSET].tolist()
        return read_extent(self.path, start, stop) if start < stop else iter(())


def in_blocks(block: Block, rows: Ints) -> Iterator[Block]:
    """These rows of a large block, in this order."""
    for first, end in runs_of(running_total(block.sizes(rows)), BLOCK_BYTES):
        yield block.take(rows[first:end])


def sort(block: Block, buckets: NDArray[Any], count: int) -> tuple[Ints, Iterator[Block]]:
    """The table of a run that starts at byte 0, and its records. Those of one bucket keep their order."""
    rows = np.argsort(buckets, kind="stable")
    records = running_total(np.bincount(buckets, minlength=count))
    return np.column_stack([records, running_total(block.sizes(rows))[records]]), in_blocks(block, rows)


def total_of(tables: Iterable[Ints]) -> Ints:
    """The table that some runs of the same buckets would have if they were merged, from byte 0."""
    total: Ints = sum(table - table[0] for table in tables)  # type: ignore[assignment]
    return total


class Merged(NamedTuple):
    """Some buckets in memory. `rows` of `block` are in order, and are in these `buckets`."""

    block: Block
    rows: Ints
    buckets: Ints


def merge(runs: Sequence[Run], first: int, end: int) -> Merged:
    """Buckets `first` to `end` of all the runs. In each bucket, the earlier run's records come first."""
    tables = [run.table[first : end + 1] for run in runs]
    blocks = chain.from_iterable(run.blocks(first, end) for run in runs)
    block = Block.joined(blocks, int(total_of(tables)[-1, OFFSET]))
    numbers = np.arange(first, end, dtype=np.min_scalar_type(end))  # Narrow integers sort fastest.
    buckets = np.concatenate([np.repeat(numbers, np.diff(table[:, RECORDS])) for table in tables])
    rows = np.argsort(buckets, kind="stable")
    return Merged(block, rows, buckets[rows])


def steps(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """The runs' buckets, in groups that fit in memory. A bucket that does not is a group of its own."""
    offsets = total_of(run.table for run in runs)[:, OFFSET]
    large = np.flatnonzero(np.diff(offsets) > MEMORY_BYTES).tolist()
    cuts = {*chain.from_iterable(runs_of(offsets, MEMORY_BYTES)), *large, *(number + 1 for number in large)}
    return list(pairwise(sorted(cuts)))


def in_bucket_order(runs: Sequence[Run]) -> Iterator[Block]:
    for first, end in steps(runs):
        if end - first == 1:
            yield from chain.from_iterable(run.blocks(first, end) for run in runs)
        else:
            merged = merge(runs, first, end)
            yield from in_blocks(merged.block, merged.rows)
