"""The records that `where=` and `sample=` keep, in any thread, where a bad record is an error."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from tfr_beam.analysis.sieve import HELD_BYTES, Sieve, Sifted
from tfr_beam.codec.scanner import raise_first
from tfr_beam.errors import TfrError
from tfr_beam.inputs.catalog import refuse_changed
from tfr_beam.kernels.buffers import Ints
from tfr_beam.local.kept import kept
from tfr_beam.local.passes import map_blocks
from tfr_beam.local.pool import Pool
from tfr_beam.local.positions import Positions
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.local.workers import Weigh
from tfr_beam.records.block import Block, running_total
from tfr_beam.storage.filesystem import Entry


class Sifter:
    """A sieve serves one thread at a time, so each use takes one from a pool."""

    def __init__(self, resolver: SchemaResolver) -> None:
        self._resolver = resolver
        self._pool = Pool(lambda: Sieve(resolver.matcher, resolver.sampler))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sifter, (self._resolver,)

    def prepare(self) -> None:
        """Settle the expression's columns before any threads start, since that may take a pass of its own."""
        _ = self._resolver.matcher

    def _results(self, blocks: Iterable[Block], most_held: int) -> Iterator[Sifted]:
        sieve = self._pool.take()
        try:
            for block in blocks:
                yield from sieve.add(block, most_held)
        except TfrError:  # The records before the damage come first.
            yield from sieve.flush()
            raise
        yield from sieve.flush()
        self._pool.give_back(sieve)

    def sift(self, blocks: Iterable[Block], most_held: int = HELD_BYTES) -> Iterator[Sifted]:
        """What is kept before any bad record comes first, and then its error."""
        for sifted in self._results(blocks, most_held):
            yield sifted._replace(rows=sifted.rows[sifted.rows < min(sifted.bad)]) if sifted.bad else sifted
            raise_first(sifted.bad)

    def kept(self, blocks: Iterable[Block], most_held: int = HELD_BYTES) -> Iterable[Block]:
        if not self._resolver.spec.query_options.drops_records:
            return blocks
        return (sifted.kept for sifted in self.sift(blocks, most_held) if len(sifted.rows))


class SiftedPositions(Positions):
    """Positions that count only the records which are kept. Finding those takes one read."""

    NOT_PICKLED = (*Positions.NOT_PICKLED, "_among_all")

    def __init__(self, resolver: SchemaResolver, sifter: Sifter) -> None:
        super().__init__(resolver.spec.selection)
        self._resolver, self._sifter = resolver, sifter

    def _rows_kept(self) -> Iterator[tuple[str | None, int, Ints]]:
        """For each block in order: its file, its number of records, and those that are kept."""

        def work(blocks: Iterable[Block]) -> Iterator[tuple[str | None, int, Ints]]:
            return ((its.source.origin.file, len(its.source), its.rows) for its in self._sifter.sift(blocks))

        self._sifter.prepare()
        if self._resolver.stream:
            yield from work(self._resolver.stream)
            return
        refuse_changed(self._files)
        yield from map_blocks(self._files, work, lambda result: result[2].nbytes)
        refuse_changed(self._files)

    def counts(self) -> list[int]:
        counts: Counter[str | None] = Counter()
        for file, _, rows in self._rows_kept():
            counts[file] += len(rows)
        return [counts[file.label] for file in self._files]

    @kept
    def _among_all(self) -> tuple[Ints, list[int]]:
        """The position among all the records of each that is kept, and how many each file has of those."""
        parts, counts, before = [np.zeros(0, np.int64)], Counter[str | None](), 0
        for file, size, rows in self._rows_kept():
            parts.append(rows + before)
            counts[file] += len(rows)
            before += size
        return np.concatenate(parts), [counts[file.label] for file in self._files]

    @kept
    def first_positions(self) -> Ints:
        return running_total(self._among_all[1])

    @kept
    def takeable(self) -> int:
        _ = self.offsets
        return len(self._among_all[0])

    def locate(self, position: int) -> tuple[Entry, int, int]:
        return super().locate(int(self._among_all[0][position]))

    def map_picked[T](
        self, positions: Ints | range, work: Callable[[Iterable[Block]], Iterator[T]], weigh: Weigh = None
    ) -> Generator[T]:
        chosen = slice(positions.start, positions.stop) if isinstance(positions, range) else positions
        return super().map_picked(self._among_all[0][chosen], work, weigh)
