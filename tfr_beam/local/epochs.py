"""Which records one rank of a training run gets in an epoch, and in what order."""

import math
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tfr_beam.errors import Place, UsageError
from tfr_beam.inputs.shard_sets import not_as_its_manifest_says
from tfr_beam.kernels.buffers import Ints
from tfr_beam.local.workers import Workers
from tfr_beam.records.block import BLOCK_BYTES, Block, running_total, runs_of
from tfr_beam.records.picking import Picked
from tfr_beam.records.window import NO_LIMIT
from tfr_beam.storage.filesystem import Entry

MIXED_FILES = 16  # How many compressed files are read side by side.
BUFFER_BYTES = 64 << 20
BOOKKEEPING_BYTES = 48  # What the buffer takes for each record, beside its frame.
Read = Callable[[Entry], Iterable[Block]]


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r:.80}")
    return operator.index(value)


@dataclass(frozen=True)
class Epoch:
    """The checked arguments of `Dataset.numpy_batches`."""

    batch_size: int
    shuffle: bool
    seed: int | None
    rank: int
    ranks: int
    drop_remainder: bool
    uneven: bool

    @classmethod
    def of(
        cls,
        batch_size: int,
        shuffle: bool,
        seed: int | None,
        shard: tuple[int, int] | None,
        drop_remainder: bool,
        uneven: bool,
    ) -> "Epoch":
        if shard is not None and (not isinstance(shard, Sequence) or len(shard) != 2):
            raise UsageError(f"shard must be a pair (rank, number of ranks), not {shard!r:.80}")
        rank = _whole_number("a shard's rank", shard[0], 0) if shard else 0
        ranks = _whole_number(f"with rank {rank}, the number of ranks", shard[1], rank + 1) if shard else 1
        if seed is not None and not shuffle:
            raise UsageError("a seed needs `shuffle=True`")
        if seed is None and shuffle and shard:
            raise UsageError(
                "shuffling with `shard=` needs a `seed=` that all ranks share, such as the epoch"
            )
        seed = None if seed is None else _whole_number("seed", seed, 0)
        return cls(
            _whole_number("batch_size", batch_size, 1), shuffle, seed, rank, ranks, drop_remainder, uneven
        )

    def share_of(self, count: int) -> tuple[int, int, int]:
        """This rank's stretch of the epoch's `count` records, and how many of those it uses.

        Ranks meet after every batch, so one with fewer batches would leave the others waiting for ever.
        """
        first, end = (count * rank // self.ranks for rank in (self.rank, self.rank + 1))
        fewest = count // self.ranks
        if self.drop_remainder:
            return first, end, fewest // self.batch_size * self.batch_size
        if count % self.ranks and not fewest % self.batch_size and not self.uneven:
            batches = fewest // self.batch_size
            raise UsageError(
                f"{count:,} records give some of the {self.ranks:,} ranks {batches:,} batches and others "
                f"{batches + 1:,}; add `drop_remainder=True`, or `uneven=True` if no rank waits for another"
            )
        return first, end, end - first

    def positions(self, count: int, rng: np.random.Generator) -> Ints | range:
        """This rank's records, where any can be taken by its position."""
        first, _, used = self.share_of(count)
        if not self.shuffle:
            return range(first, first + used)
        order: Any = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
        rng.shuffle(order)
        positions: Ints = order[first : first + used]
        return positions

    def blocks(
        self, files: Sequence[Entry], read: Read, counts: Callable[[], Ints], rng: np.random.Generator
    ) -> Generator[Block]:
        """This rank's records, where files can only be read from their starts. Only ranks need `counts`."""
        order = rng.permutation(len(files)) if self.shuffle else np.arange(len(files))
        parts = [_Stretch(files[number]) for number in order]
        used = None
        if self.ranks > 1:
            first, end, used = self.share_of(int(counts().sum()))
            parts = _stretches([part.file for part in parts], counts()[order], first, end)
        in_order = (block for part in parts for block in part.blocks(read))
        # The remainder is dropped after the shuffle, or it would be the same records in every epoch.
        return _first(_mixed(parts, read, rng.spawn(self.rank + 1)[-1]) if self.shuffle else in_order, used)


def _first(blocks: Generator[Block], count: int | None) -> Generator[Block]:
    """The first `count` records. The rest are still read, since a stream's checksum is at its end."""
    with closing(blocks):
        for block in blocks:
            if count is not None:
                block = block.cut(0, min(count, len(block)))
                count -= len(block)
            yield block


class _Stretch(NamedTuple):
    """Records `first` to `end` of a file that should have `count_due`. By default, all that it has."""

    file: Entry
    first: int = 0
    end: int = NO_LIMIT
    count_due: int | None = None

    def blocks(self, read: Read) -> Iterator[Block]:
        at = 0
        for block in read(self.file):
            if (first := max(self.first - at, 0)) < (end := min(self.end - at, len(block))):
                yield block.cut(first, end)
            if (at := at + len(block)) >= self.end != self.count_due:
                return
        if self.count_due not in (None, at):
            raise not_as_its_manifest_says(self.file, at, self.count_due or 0)


def _stretches(files: Sequence[Entry], counts: Ints, first: int, end: int) -> list[_Stretch]:
    """Where records `first` to `end` are, in files that have these counts."""
    return [
        _Stretch(file, max(first - start, 0), min(end - start, count), count)
        for file, start, count in zip(files, running_total(counts).tolist(), counts.tolist(), strict=False)
        if max(first, start) < min(end, start + count)
    ]


def _interleaved(waiting: Iterator[_Stretch], read: Read, rng: np.random.Generator) -> Generator[Block]:
    """Blocks of several files in turn. A larger file gives more, so that files last about equally long."""
    reading: dict[Iterator[Block], int] = {}  # The size of each open file.
    with Workers() as workers:
        while True:
            reading |= {
                its.blocks(read): its.file.size or 1 for its in islice(waiting, MIXED_FILES - len(reading))
            }
            if not reading:
                return
            sizes = np.array(list(reading.values()))
            wanted = np.ceil(MIXED_FILES * sizes / sizes.sum() - rng.random(len(sizes))).astype(int).tolist()
            turns = [
                (its, count, workers.start(islice(its, count)))
                for its, count in zip(reading, wanted, strict=True)
            ]
            for reader, count, started in turns:
                yield from (blocks := list(started))
                if len(blocks) < count:
                    del reading[reader]


def _weight(block: Block) -> int:
    return len(block.data) + BOOKKEEPING_BYTES * len(block)


class _Buffer:
    """Records that wait to be drawn, each of which still knows its place."""

    def __init__(self) -> None:
        self.size = 0
        self._blocks: list[Picked] = []
        self._files: list[Place] = []
        self._numbers: dict[str | None, int] = {}

    def add(self, block: Block) -> None:
        if (number := self._numbers.setdefault(block.origin.file, len(self._files))) == len(self._files):
            self._files.append(block.origin)
        starts = block.file_offsets()
        self._blocks.append(Picked.around(block, self._files, np.full(len(block), number), starts))
        self.size += _weight(block)

    def draw(self, share: float, rng: np.random.Generator) -> Iterator[Block]:
        """Take this share of the records out, at random and in a random order."""
        numbers, starts = (
            np.concatenate([getattr(its, name) for its in self._blocks]) for name in ("numbers", "starts")
        )
        whole = Picked.around(Block.joined(self._blocks, self.size), self._files, numbers, starts)
        drawn, left = np.split(rng.permutation(len(whole)), [math.ceil(share * len(whole))])
        self._blocks = [whole.take(np.sort(left))]
        self.size = _weight(self._blocks[0])
        for first, end in runs_of(running_total(whole.sizes(drawn)), BLOCK_BYTES):
            yield whole.take(drawn[first:end])


def _mixed(parts: Iterable[_Stretch], read: Read, rng: np.random.Generator) -> Generator[Block]:
    """All the records, shuffled as well as a bounded buffer can."""
    buffer = _Buffer()
    with closing(_interleaved(iter(parts), read, rng)) as blocks:
        for block in blocks:
            buffer.add(block)
            if buffer.size >= BUFFER_BYTES:
                yield from buffer.draw(0.5, rng)
    if buffer.size:
        yield from buffer.draw(1, rng)
