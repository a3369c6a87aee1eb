"""Detect splits that do not follow their weights.

There are two causes. The input has too few distinct keys to reach every split, or it is one part of an
earlier split by the same hash, so that its keys all fall in the buckets of that part.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfr_beam.errors import DataError, counted, quoted
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import running_total

KEYS_DUE = 50  # Chance leaves a bucket empty, with so many distinct keys due, once in 10**21 times.
MIN_EXPECTED_RECORDS = 10  # An empty split is an error if its weight would give it this many records.
MAX_RANGES = 1 << 12
SAMPLE = 1 << 12
SURPRISE = 30  # A share is too far from its weight if chance gives it less than once in e**30 times.
_SALT_ADVICE = "If the input is part of an earlier split, set `split_salt=` to a text that it did not use"


def range_starts(weights: Iterable[int]) -> Ints:
    """The first bucket of each range that is watched, then the number of buckets.

    A range is one bucket unless there are very many, and never crosses from one split to the next.
    """
    bounds = running_total(list(weights))
    count = min(int(bounds[-1]), MAX_RANGES)
    return np.union1d(np.arange(count) * bounds[-1] // count, bounds)


@dataclass
class Tally:
    """Which ranges have had a key. The SAMPLE smallest hashes, with their ranges, sample the keys."""

    hit: NDArray[np.bool_]
    smallest: NDArray[np.uint64]
    ranges: Ints
    split_by: str | None = None  # The feature whose values are the keys, or None for whole records.
    record_count: int = 0

    @classmethod
    def empty(cls, starts: Ints, split_by: str | None = None) -> "Tally":
        return cls(np.zeros(len(starts) - 1, bool), np.empty(0, np.uint64), np.empty(0, np.int64), split_by)

    def merge(self, other: "Tally") -> None:
        """Add the keys and the record count of another tally of the same split rule."""
        self._sample_keys(other.ranges, other.smallest)
        self.hit |= other.hit
        self.record_count += other.record_count
        self.split_by = other.split_by

    def add(self, ranges: Ints, hashes: NDArray[np.uint64]) -> None:
        self.hit[ranges] = True
        self.record_count += len(ranges)
        self._sample_keys(ranges, hashes)

    def _sample_keys(self, ranges: Ints, hashes: NDArray[np.uint64]) -> None:
        if len(self.smallest) == SAMPLE:
            are_smaller = hashes < self.smallest[-1]
            ranges, hashes = ranges[are_smaller], hashes[are_smaller]
        if len(hashes):
            hashes, ranges = np.append(self.smallest, hashes), np.append(self.ranges, ranges)
            kept = np.unique(hashes, return_index=True)[1][:SAMPLE]
            self.smallest, self.ranges = hashes[kept], ranges[kept]

    def distinct_keys(self) -> float:
        """Exact below SAMPLE, and otherwise within a few percent."""
        if len(self.smallest) < SAMPLE:
            return len(self.smallest)
        return (SAMPLE - 1) * 2.0**64 / float(self.smallest[-1])


def _empty_buckets(tally: Tally, starts: Ints, names: list[str]) -> Iterator[str]:
    """`names` has each range's split. Empty ranges lie between two that were hit, or at an end."""
    hit = np.flatnonzero(tally.hit)
    firsts, ends = np.append(0, hit + 1), np.append(hit, len(tally.hit))
    widest = int((widths := starts[ends] - starts[firsts]).argmax())
    if (due := tally.distinct_keys() * int(widths[widest]) / int(starts[-1])) >= KEYS_DUE:
        yield f"hash buckets that begin in {names[firsts[widest]]} are empty, with {due:,.0f} keys due"


def _wrong_shares(sampled: list[str], splits: Mapping[str, int]) -> Iterator[str]:
    """`sampled` has the split of each of some distinct keys. The odds are by Chernoff's bound."""
    for name, weight in splits.items():
        due, found = weight / sum(splits.values()), sampled.count(name) / max(len(sampled), 1)
        if len(sampled) * min(due, 1 - due) >= KEYS_DUE:
            divergence = sum(a * math.log(a / b) for a, b in ((found, due), (1 - found, 1 - due)) if a)
            if len(sampled) * divergence >= SURPRISE:
                yield f"{name} would get about {found:.0%} of the distinct keys, not {due:.0%}"


def _explain_empty_split(tally: Tally, weight_fraction: float) -> str:
    """Return the distinct key count, and the likely cause and remedy for an empty split."""
    key_count = round(tally.distinct_keys())
    estimate = "about " if len(tally.smallest) == SAMPLE else ""
    if tally.split_by is None:
        subject, keys = "the input", estimate + counted(key_count, "distinct record")
        remedy = "equal records go to the same split. Remove the duplicates, or write fewer splits"
    else:
        subject, keys = quoted(tally.split_by), estimate + counted(key_count, "distinct value")
        remedy = (
            "records with equal values go to the same split. "
            "Omit `split_by=`, or set it to a feature with more distinct values, such as an ID"
        )
    if key_count * weight_fraction >= MIN_EXPECTED_RECORDS:
        return f"{subject} has {keys}. {_SALT_ADVICE}"
    return f"{subject} has only {keys}, and {remedy}"


def _check_empty_splits(tally: Tally, nonempty_splits: set[str], splits: Mapping[str, int]) -> None:
    total_weight = sum(splits.values())
    for name, weight in splits.items():
        expected_count = tally.record_count * weight // total_weight
        if name not in nonempty_splits and expected_count >= MIN_EXPECTED_RECORDS:
            raise DataError(
                f"split {quoted(name)} would be empty, although its weight gives it {expected_count:,} of "
                f"the {tally.record_count:,} records: {_explain_empty_split(tally, weight / total_weight)}"
            )


def refuse_uneven_splits(tallies: Iterable[Tally], splits: Mapping[str, int]) -> None:
    """Check that the keys are distributed over the splits according to their weights.

    Args:
        tallies: The tally of each `Splitter` that processed part of the input.
        splits: The weight of each split, by name.

    Raises:
        DataError: A split with at least MIN_EXPECTED_RECORDS expected records is empty, or the
            distribution of the keys is too uneven to be due to chance.
    """
    starts = range_starts(splits.values())
    total = Tally.empty(starts)
    for tally in tallies:
        total.merge(tally)
    numbers = np.cumsum(list(splits.values())).searchsorted(starts[:-1], "right")
    names = np.array(list(splits))[numbers].tolist()
    sampled = [names[number] for number in total.ranges]
    _check_empty_splits(total, {names[index] for index in np.flatnonzero(total.hit)}, splits)
    if findings := [*_empty_buckets(total, starts, names), *_wrong_shares(sampled, splits)]:
        raise DataError(f"the splits would not follow their weights: {findings[0]}. {_SALT_ADVICE}")
