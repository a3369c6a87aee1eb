"""Rows of int64 in temporary files, sorted by bucket. The last word of a row is a record's position.

A file begins with the number of rows before each bucket, and then their total. The rows follow.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import running_total
from tfr_beam.storage import background, filesystem
from tfr_beam.storage.filesystem import NewFile
from tfr_beam.writing.destination import Destination

BUCKET_BITS = 12
BUCKETS = 1 << BUCKET_BITS
ROWS_AT_ONCE = 1 << 21  # In a spill, in a task's range of buckets, and in a bucket of marks.
SAMPLES_A_SPILL = 64  # If it is full.
_WORD = 8


class Spill(NamedTuple):
    """`samples` are the positions of evenly spaced rows."""

    path: str
    buckets: int
    rows: int
    width: int
    samples: list[int]

    def read(self, first: int, end: int) -> Ints:
        """The rows of buckets `first` to `end`."""
        bounds = np.frombuffer(filesystem.read_range(self.path, first * _WORD, (end + 1) * _WORD), np.int64)
        start, stop = ((self.buckets + 1 + bounds[[0, -1]] * self.width) * _WORD).tolist()
        data = filesystem.read_range(self.path, start, stop) if start < stop else b""
        return np.frombuffer(data, np.int64).reshape(-1, self.width)


def read_buckets(spills: Sequence[Spill], first: int, end: int) -> Iterator[Ints]:
    each: Any = background.requests if spills and filesystem.is_remote(spills[0].path) else map
    return (rows for rows in each(lambda spill: spill.read(first, end), spills) if len(rows))


class SpillWriter:
    """A row's bucket is the top bits of its first word, or its position's place among any `bounds`."""

    def __init__(self, scratch: Destination, bounds: Ints | None = None) -> None:
        self._scratch, self._bounds = scratch, bounds
        self._buckets = BUCKETS if bounds is None else len(bounds) + 1
        self._held: list[Ints] = []
        self._count = 0
        self._spills: list[Spill] = []

    def add(self, rows: Ints) -> None:
        self._held.append(rows)
        self._count += len(rows)
        if self._count >= ROWS_AT_ONCE:
            self._spill()

    def finish(self) -> list[Spill]:
        if self._count:
            self._spill()
        return self._spills

    def _spill(self) -> None:
        rows, self._held, self._count = np.concatenate(self._held), [], 0
        if self._bounds is None:
            buckets = rows[:, 0] >> 64 - BUCKET_BITS & BUCKETS - 1
        else:
            buckets = self._bounds.searchsorted(rows[:, -1], "right")
        order = np.argsort(buckets.astype(np.min_scalar_type(self._buckets)), kind="stable")  # A radix sort.
        file = NewFile(self._scratch.fresh_path())
        file.write(running_total(np.bincount(buckets, minlength=self._buckets)).tobytes())
        file.write(rows.take(order, axis=0).view(np.uint8).ravel())
        file.close()
        samples = rows[:: max(ROWS_AT_ONCE // SAMPLES_A_SPILL, 1), -1].tolist()
        self._spills.append(Spill(file.path, self._buckets, len(rows), rows.shape[1], samples))


@dataclass(frozen=True)
class Spilled:
    """All the fingerprints of a run. `bounds` divide their positions into buckets of about equal size."""

    spills: Sequence[Spill]
    bounds: Ints

    @classmethod
    def of(cls, spills: Iterable[Spill]) -> "Spilled":
        spills = list(spills)
        samples = np.sort(np.array([sample for spill in spills for sample in spill.samples], np.int64))
        return cls(
            [spill._replace(samples=[]) for spill in spills], samples[SAMPLES_A_SPILL::SAMPLES_A_SPILL]
        )

    def tasks(self) -> list[tuple[int, int]]:
        """Ranges of buckets. Fingerprints are uniform, so each range has equally many distinct ones."""
        count = min(-(-sum(spill.rows for spill in self.spills) // ROWS_AT_ONCE), BUCKETS)
        return list(pairwise(BUCKETS * n // count for n in range(count + 1))) if count else []


class Marks:
    """Rows for some of the records, which a reader looks up by position, a bucket at a time."""

    def __init__(self, spills: Iterable[Spill], bounds: Ints) -> None:
        self._spills, self._bounds = [spill._replace(samples=[]) for spill in spills], bounds
        self._number, self._rows = -1, np.zeros((0, 1), np.int64)

    def _bucket(self, number: int) -> tuple[Ints, Ints]:
        """Its positions in order, and its rows in that order."""
        if number != self._number:
            nothing = np.zeros((0, self._spills[0].width), np.int64)
            rows = np.concatenate([nothing, *read_buckets(self._spills, number, number + 1)])
            self._rows = np.sort(rows, axis=0) if rows.shape[1] == 1 else rows[np.argsort(rows[:, -1])]
            self._number, self._positions = number, np.ascontiguousarray(self._rows[:, -1])
        return self._positions, self._rows

    def among(self, positions: Ints) -> tuple[Ints, Ints]:
        """Which of a block's records are marked, and the marks of those."""
        if not (len(positions) and self._spills):
            return np.zeros(0, np.int64), np.zeros((0, 1), np.int64)
        low, high = positions[[0, -1]].tolist()
        first, last = self._bounds.searchsorted([low, high], "right").tolist()
        buckets = map(self._bucket, range(first, last + 1))
        marks = np.concatenate([rows[slice(*its.searchsorted([low, high + 1]))] for its, rows in buckets])
        rows = positions.searchsorted(marks[:, -1])
        if not np.array_equal(positions[rows], marks[:, -1]):
            raise DataError("the second read of the input met other records than the first; did it change?")
        return rows, marks
