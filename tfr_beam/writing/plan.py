"""Steps 2 and 3 of writing: deciding what each shard holds, and assembling it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfr_beam.errors import DataError, UsageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.kernels.buffers import Ints
from tfr_beam.storage.filesystem import NewFile
from tfr_beam.writing import scatter
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.format import Format
from tfr_beam.writing.pieces import Piece, PieceStream
from tfr_beam.writing.scatter import BucketStream, Spill, Stream
from tfr_beam.writing.shard_settings import (
    CONTIGUOUS,
    DEFAULT_SHARD_SIZE,
    MAX_SHARDS,
    ROUND_ROBIN,
    parse_size,
)


@dataclass(frozen=True)
class Sharding:
    """How records become shards. With no count and no size, each piece is a shard, up to `most`.

    If gaps broke the pieces up, there is a shard for each reader's run, as there would be without the gaps.
    """

    count: int | None = None
    size: int | None = None
    method: str = CONTIGUOUS
    seed: int | None = None  # Shuffle, with this seed.
    most: int = MAX_SHARDS

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= MAX_SHARDS:
            raise UsageError(f"num_shards must be from 1 to {MAX_SHARDS:,}, not {self.count}")
        if self.count and self.size:
            raise UsageError("give `num_shards=` or `shard_size=`, not both")
        if self.method not in (CONTIGUOUS, ROUND_ROBIN):
            raise UsageError(f"sharding must be {CONTIGUOUS} or {ROUND_ROBIN}, not {self.method!r}")

    @property
    def keeps_pieces(self) -> bool:
        return not (self.count or self.size or self.scatters)

    @classmethod
    def of(cls, num_shards: int | None, shard_size: int | str | None, **more: Any) -> "Sharding":
        """From a user's options. As in Beam, a count of 0 is no count."""
        return cls(num_shards or None, None if shard_size is None else parse_size(shard_size), **more)

    @property
    def scatters(self) -> list[str]:
        """The names of the steps that regroup the records before shards are assembled, in order."""
        return ["Shuffle"] * (self.seed is not None) + ["Deal"] * (self.method == ROUND_ROBIN)

    def count_for(self, stream: PieceStream) -> int:
        if self.keeps_pieces:
            pieces = len(stream.pieces if stream.all_final else {piece.run for piece in stream.pieces})
            return min(max(pieces, 1), self.most)
        count = self.count or max(-(-int(stream.sizes[-1]) // (self.size or DEFAULT_SHARD_SIZE)), 1)
        if count > MAX_SHARDS:
            raise UsageError(f"that shard size makes {count:,} shards, over the limit of {MAX_SHARDS:,}")
        return count


class Assembled(NamedTuple):
    """A finished shard that still has a temporary name."""

    group: int
    number: int
    path: str
    records: int
    bytes: int


def check_shuffle_size(size: int) -> None:
    if size > scatter.MAX_SHUFFLE_BYTES:
        raise UsageError(
            f"{size:,} bytes is over the limit of {scatter.MAX_SHUFFLE_BYTES >> 40} TiB for one shuffle"
        )


@dataclass(frozen=True)
class Plan:
    """The plan for one destination. It is small, and any worker can assemble any shard from it."""

    form: Format[Any]
    destination: Destination
    sharding: Sharding
    group: int
    count: int
    stream: Stream
    scatters_done: int = 0

    @classmethod
    def of(
        cls,
        form: Format[Any],
        destination: Destination,
        sharding: Sharding,
        group: int,
        pieces: Sequence[Piece],
    ) -> "Plan":
        stream = PieceStream(form, [piece for piece in pieces if piece.group == group])
        if sharding.seed is not None:
            check_shuffle_size(int(stream.sizes[-1]))
        count = sharding.count_for(stream)
        destination = replace(destination, began=min((piece.began for piece in pieces), default=time.time()))
        catalog = Catalog()
        form.refuse_replacing(destination, catalog)
        destination.refuse_existing(catalog, count)
        return cls(form, destination, sharding, group, count, stream)

    @property
    def _next_seed(self) -> int | None:
        """The seed while the records are still to be shuffled, and otherwise None.

        A plan scatters its records at most twice: first to shuffle them, and then for a round robin.
        """
        return None if self.scatters_done else self.sharding.seed

    @property
    def _next_buckets(self) -> int:
        """How many buckets the next scatter has. In a round robin, each is a shard."""
        return self.count if self._next_seed is None else scatter.BUCKETS

    def scatter_tasks(self) -> list[tuple[int, int]]:
        return scatter.parts(self.stream, self.destination.scratch)

    def scatter_part(self, first: int, end: int) -> Spill:
        seed, path = self._next_seed, self.destination.fresh_path()

        def bucket_of(indices: Ints) -> NDArray[Any]:
            return indices % self.count if seed is None else scatter.random_buckets(indices, seed, self.group)

        scatter.write_spill(self.stream, first, end, bucket_of, self._next_buckets, path)
        return Spill(self.group, int(self.stream.records[first]), path)

    def after_scatter(self, spills: Sequence[Spill]) -> "Plan":
        ours = sorted((s for s in spills if s.group == self.group), key=lambda spill: spill.first_record)
        stream = BucketStream(ours, self._next_buckets, self._next_seed, self.group)
        if (spilled := int(stream.records[-1])) != (read := int(self.stream.records[-1])):
            raise self._miscount(spilled, read)
        return replace(self, stream=stream, scatters_done=self.scatters_done + 1)

    @property
    def _final_pieces(self) -> Sequence[Piece] | None:
        """The pieces, if each is a finished shard."""
        stream = self.stream
        return (
            stream.pieces
            if isinstance(stream, PieceStream) and stream.all_final and len(stream.pieces) == self.count
            else None
        )

    def assembly_tasks(self) -> list[tuple[int, int]]:
        """The shards of each task. Small ones go together, since they share what has to be read."""
        tasks = min(max(int(self.stream.sizes[-1]) // self.stream.task_bytes(), 1), self.count)
        return list(pairwise(self.count * n // tasks for n in range(tasks + 1)))

    def assemble(self, first: int, end: int) -> list[Assembled]:
        """Write shards `first` to `end`, in one pass over their records."""
        if pieces := self._final_pieces:
            return [
                Assembled(self.group, number, piece.path, piece.records[0], piece.marks[1])
                for number, piece in enumerate(pieces[first:end], first)
            ]
        written = {
            number: self._write(number, (chunk for _, chunk in chunks))
            for number, chunks in groupby(self._chunks(first, end), key=itemgetter(0))
        }
        return [
            written.get(number) or self._write(number, self._no_records()) for number in range(first, end)
        ]

    def _write(self, number: int, chunks: Iterable[Any]) -> Assembled:
        file = NewFile(self.destination.fresh_path())
        writer, records = self.form.writer(file, final=True), 0
        for chunk in chunks:
            writer.write(chunk)
            records += len(chunk)
        writer.close()
        return Assembled(self.group, number, file.path, records, file.size)

    def _no_records(self) -> list[Any]:
        """The chunks of an empty shard: one of no rows, if the format takes its columns from that."""
        units = min(len(self.stream.sizes) - 1, 1) if self.form.has_columns else 0
        return [self.form.cut(chunk, 0, 0) for chunk in islice(self.stream.read(0, units), 1)]

    def _miscount(self, written: int, read: int) -> DataError:
        return DataError(
            f"{self.destination.prefix}: the shards hold {written:,} records, "
            f"but {read:,} were read; did the input change during the run?"
        )

    def check(self, shards: Sequence[Assembled]) -> None:
        """The last guard against a lost or doubled record."""
        written, expected = sum(shard.records for shard in shards), int(self.stream.records[-1])
        if written != expected or [shard.number for shard in shards] != list(range(self.count)):
            raise self._miscount(written, expected)

    def _chunks(self, first: int, end: int) -> Iterator[tuple[int, Any]]:
        """The chunks of shards `first` to `end`, each after its shard's number.

        A shard holds the records that start between its two edges. Those are equal parts of the whole or,
        after a round robin, the ends of its bucket.
        """
        totals = self.stream.records if self.form.balances_records else self.stream.sizes
        if self.sharding.method == ROUND_ROBIN:
            edges = totals[first : end + 1]
        else:
            edges = np.array([-(-int(totals[-1]) * n // self.count) for n in range(first, end + 1)])
        if edges[0] == edges[-1]:
            return
        unit = int(totals.searchsorted(edges[0], "right")) - 1
        at = int(totals[unit])
        for chunk in self.stream.read(unit, int(totals.searchsorted(edges[-1]))):
            bounds = self.form.bounds(chunk)
            rows = bounds[:-1].searchsorted(edges - at)
            for shard in np.flatnonzero(np.diff(rows)).tolist():
                yield first + shard, self.form.cut(chunk, int(rows[shard]), int(rows[shard + 1]))
            if (at := at + int(bounds[-1])) >= edges[-1]:
                return
