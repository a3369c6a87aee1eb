"""The values of many features in one array, so that work follows the values and not the features."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfr_beam.kernels.buffers import Ints, as_bytes, new_bytes
from tfr_beam.records import framing
from tfr_beam.records.block import running_total

Array = NDArray[Any]
Mask = NDArray[np.bool_]
# Integers are counted in an array with a place for each possible value, if they are this many or more, and
# span at most so many times their number. Others are sorted, which costs five times as much.
FEWEST_TO_TALLY, WIDEST_SPAN = 512, 4
LONG_RUN = 1000  # Runs of this many values are worth a Python object each, which saves a copy.
SHORT_RUN = 200


def _gathered(array: Array, bounds: Ints, runs: Ints) -> Array:
    """The items of these runs, one run after another."""
    out = new_bytes((bounds[runs + 1] - bounds[runs]).sum() * array.itemsize)
    framing.gather(as_bytes(array), bounds * array.itemsize, runs, out)
    return out.view(array.dtype)


def _joined(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays, out=new_bytes(sum(its.nbytes for its in arrays)).view(arrays[0].dtype))


def starts_of_runs(array: Array) -> Mask:
    """Whether each item differs from the one before it."""
    is_new = np.ones(len(array), bool)
    np.not_equal(array[1:], array[:-1], out=is_new[1:])
    return is_new


class Series(NamedTuple):
    """Run `i` is `values[bounds[i]:bounds[i + 1]]`, and belongs to `ids[i]`. No run is empty.

    Each array of `weights` has a number for each value. The first says how many times that value counts.
    A series is *grouped* if its ids rise, so that each has one run.
    """

    ids: Ints
    bounds: Ints
    values: Array
    weights: tuple[Array, ...] = ()

    @classmethod
    def of(cls, ids: Ints, sizes: Array, values: Array, *weights: Array) -> "Series":
        """From runs of these sizes, of which some may be empty."""
        return cls(ids[sizes > 0], running_total(sizes[sizes > 0]), values, weights)

    @property
    def sizes(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    def reduced(self, operation: np.ufunc, terms: Array, dtype: Any = None) -> Array:
        """For each run, the result of an operation on `terms`, of which each value has one."""
        return operation.reduceat(terms, self.bounds[:-1], dtype=dtype)

    def spread(self, by_run: Array) -> Array:
        """For each value, the item of its run."""
        return np.broadcast_to(by_run, len(self.values)) if len(by_run) == 1 else by_run.repeat(self.sizes)

    def values_where(self, is_kept: Mask) -> "Series":
        sizes = self.reduced(np.add, is_kept, np.int64)
        return Series.of(self.ids, sizes, self.values[is_kept], *(its[is_kept] for its in self.weights))

    def take(self, runs: Ints) -> "Series":
        """These runs, in this order."""
        if len(runs) == len(self.ids) and (runs[1:] > runs[:-1]).all():
            return self
        columns = (_gathered(its, self.bounds, runs) for its in (self.values, *self.weights))
        return Series.of(self.ids[runs], self.sizes[runs], *columns)

    def runs_where(self, is_kept: Mask) -> "Series":
        return self.take(np.flatnonzero(is_kept))

    def cut(self, first: int, end: int) -> "Series":
        """Values `first` to `end`, sharing this memory. It may begin and end within a run."""
        low, high = self.bounds.searchsorted(first, "right") - 1, self.bounds.searchsorted(end)
        bounds = self.bounds[low : high + 1].clip(first, end) - first
        weights = tuple(its[first:end] for its in self.weights)
        return Series(self.ids[low:high], bounds, self.values[first:end], weights)

    def each_run(self, runs: Ints) -> Iterator[tuple[int, slice]]:
        """The id of each of these runs, and where its values are."""
        firsts, ends = self.bounds[runs].tolist(), self.bounds[runs + 1].tolist()
        return zip(self.ids[runs].tolist(), map(slice, firsts, ends), strict=True)

    def indexes_of_runs(self) -> Iterator[tuple[Any, Any]]:
        """Indexes of the runs that have several values, each with where it begins, for work on the last axis.

        Short runs of one size are the rows of one index, since a call for each would cost more than its work.
        """
        sizes = self.sizes
        yield from ((run, run.start) for _, run in self.each_run(np.flatnonzero(sizes > SHORT_RUN)))
        for size in np.unique(sizes[(sizes > 1) & (sizes <= SHORT_RUN)]).tolist():
            firsts = self.bounds[:-1][sizes == size, None]
            yield firsts + np.arange(size), firsts


def grouped(parts: Sequence[Series]) -> Series:
    """All the values, with those of each id together, in the order in which they came."""
    ids, sizes = _joined([its.ids for its in parts]), _joined([its.sizes for its in parts])
    order = ids.argsort(kind="stable")
    columns = zip(*((its.values, *its.weights) for its in parts), strict=True)
    if sizes.sum() > LONG_RUN * len(ids):
        places = [(n, slice(*its)) for n, part in enumerate(parts) for its in pairwise(part.bounds.tolist())]
        runs = [places[run] for run in order.tolist()]
        whole = Series.of(
            ids[order], sizes[order], *(_joined([its[n][run] for n, run in runs]) for its in columns)
        )
    else:
        whole = Series.of(ids, sizes, *map(_joined, columns)).take(order)
    is_first = starts_of_runs(whole.ids)
    return whole._replace(ids=whole.ids[is_first], bounds=whole.bounds[np.append(is_first, True)])


def summed(series: Series) -> Series:
    """A grouped series with each run's values distinct and rising, and the weights of equal ones added up."""
    if series.weights:
        order = np.arange(len(series.values))
        for runs, firsts in series.indexes_of_runs():
            order[runs] = series.values[runs].argsort(kind="stable") + firsts
        values = series.values[order]
    else:
        values = series.values.copy()
        for runs, _ in series.indexes_of_runs():
            values[runs] = np.sort(values[runs])
    is_new = starts_of_runs(values)
    is_new[series.bounds[:-1]] = True
    firsts = np.flatnonzero(is_new)
    weights = [np.add.reduceat(its[order], firsts) for its in series.weights]
    return Series(
        series.ids,
        firsts.searchsorted(series.bounds),
        values[firsts],
        tuple(weights or [np.diff(firsts, append=len(values)).astype(np.float64)]),
    )


def _tallied(id: int, values: Array, low: Any) -> Series:
    counts = np.bincount((values - low if low else values).astype(np.intp, copy=False))
    found = np.flatnonzero(counts)
    weights = counts[found].astype(np.float64)
    return Series(np.array([id]), np.array([0, len(found)]), found.astype(values.dtype) + low, (weights,))


def distances(values: Array, lows: Array) -> Array:
    """How far each value is above its low one, with no overflow, and rounded only after subtracting."""
    if values.dtype.kind == "f":
        return np.subtract(values, lows, dtype=np.float64)
    return np.subtract(values, lows).view(f"u{values.itemsize}").astype(np.float64)


def counted_integers(series: Series) -> Series:
    """As `summed`, for integers with no weights. It sorts only the runs that it must."""
    lows, highs = (series.reduced(its, series.values) for its in (np.minimum, np.maximum))
    sizes, is_constant = series.sizes, lows == highs
    is_dense = ~is_constant & (sizes >= FEWEST_TO_TALLY) & (distances(highs, lows) <= WIDEST_SPAN * sizes)
    constants = Series.of(series.ids, is_constant, lows[is_constant], sizes[is_constant].astype(np.float64))
    dense = zip(series.each_run(np.flatnonzero(is_dense)), lows[is_dense], strict=True)
    tallied = (_tallied(id, series.values[run], low) for (id, run), low in dense)
    return grouped([constants, summed(series.runs_where(~is_constant & ~is_dense)), *tallied])


def cut_evenly(series: Series, size: int) -> Iterator[Series]:
    """Parts that are small enough for the arrays which work on them to stay in the CPU's cache."""
    cuts = [*range(0, len(series.values), size), len(series.values)]
    return (series.cut(first, end) for first, end in pairwise(cuts))
