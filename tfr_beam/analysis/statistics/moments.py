"""The exact figures of each series of finite numbers: count, extremes, mean, deviation and zeros."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfr_beam.analysis.statistics.series import Array, Series, cut_evenly, distances, grouped
from tfr_beam.kernels.buffers import Ints

VALUES_AT_ONCE = 1 << 16
# Between 2**-400 and 2**400, sums of squared differences neither overflow nor underflow in float64.
_MAX_UNSCALED_EXPONENT = 400


class Moments(NamedTuple):
    """Each array has an item for each of `ids`, which rise.

    `centres` is how far the mean is above the least value, and `squares` the sum of squared distances from
    the mean. Measuring from the least value keeps the deviation of large integers that lie close together.

    `totals` and `centres` are in units of `2**exponent`, and `squares` in the square of that unit. The
    exponent follows from `lows` and `highs`, and is 0 unless they are near the limits of float64.
    """

    ids: Ints
    lows: Array
    highs: Array
    counts: Array
    totals: Array
    zeros: Array
    centres: Array
    squares: Array

    @np.errstate(over="ignore")  # Rounding can exceed the largest float64, which the clipping undoes.
    def compute_means_and_deviations(self) -> tuple[Array, Array]:
        """Return each series' mean and population standard deviation."""
        exponents = _compute_exponents(self.lows, self.highs)
        means = np.ldexp(self.totals / self.counts, exponents).clip(self.lows, self.highs)
        deviations = np.ldexp(np.sqrt(self.squares / self.counts), exponents)
        return means, deviations.clip(max=np.finfo(np.float64).max)


def _compute_exponents(lows: Array, highs: Array) -> Array:
    """Return the power of two by which each series is divided, given its extremes."""
    exponents = np.frexp(np.maximum(np.abs(lows, dtype=np.float64), np.abs(highs, dtype=np.float64)))[1]
    return np.where(np.abs(exponents) > _MAX_UNSCALED_EXPONENT, exponents, 0)


def _scale_runs(series: Series, values: Array, lows: Array, exponents: Array) -> tuple[Array, Array]:
    """Divide each run's `values` and its item of `lows` by `2**exponent`. Integers are never scaled."""
    if not exponents.any():
        return values, lows
    return np.ldexp(values, series.spread(-exponents)), np.ldexp(lows, -exponents)


def _centres_and_squares(series: Series, offsets: Array, counts: Array) -> tuple[Array, Array]:
    """The mean of each run's `offsets`, and the sum of their squared distances from it. It changes them."""
    centres = series.reduced(np.add, _weighted(series, offsets)) / counts
    offsets -= series.spread(centres)
    offsets *= offsets
    return centres, series.reduced(np.add, _weighted(series, offsets))


def _weighted(series: Series, terms: Array) -> Array:
    return np.multiply(terms, series.weights[0]) if series.weights else terms


def _of_part(series: Series) -> Moments:
    values, is_zero = series.values, series.values == 0
    lows, highs = series.reduced(np.minimum, values), series.reduced(np.maximum, values)
    if values.dtype.kind == "f":
        values, lows, highs = (its.astype(np.float64) for its in (values, lows, highs))
    counts = series.reduced(np.add, series.weights[0]) if series.weights else series.sizes.astype(np.float64)
    values, scaled_lows = _scale_runs(series, values, lows, _compute_exponents(lows, highs))
    totals = series.reduced(np.add, _weighted(series, values))
    zeros = series.reduced(np.add, _weighted(series, is_zero), np.float64) if is_zero.any() else 0 * counts
    spread = _centres_and_squares(series, distances(values, series.spread(scaled_lows)), counts)
    return Moments(series.ids, lows, highs, counts, totals, zeros, *spread)


def moments_of(series: Series) -> Moments:
    """For a grouped series. One of integers must have weights."""
    return merged_moments([_of_part(part) for part in cut_evenly(series, VALUES_AT_ONCE)])


def merged_moments(parts: Sequence[Moments]) -> Moments:
    rows = Moments(*map(np.concatenate, zip(*parts, strict=True)))
    numbers = np.arange(len(rows.ids))
    by_id = grouped([Series(rows.ids, np.arange(len(numbers) + 1), numbers)])
    rows = Moments(*(column[by_id.values] for column in rows))
    by_id = by_id._replace(weights=(rows.counts,))
    lows, highs = by_id.reduced(np.minimum, rows.lows), by_id.reduced(np.maximum, rows.highs)
    exponents = _compute_exponents(lows, highs)
    shifts = _compute_exponents(rows.lows, rows.highs) - by_id.spread(exponents)  # To the merged units.
    counts, totals, zeros, within = (
        by_id.reduced(np.add, column)
        for column in (
            rows.counts,
            np.ldexp(rows.totals, shifts),
            rows.zeros,
            np.ldexp(rows.squares, 2 * shifts),
        )
    )
    row_lows, scaled_lows = _scale_runs(by_id, rows.lows, lows, exponents)
    offsets = distances(row_lows, by_id.spread(scaled_lows)) + np.ldexp(rows.centres, shifts)
    centres, between = _centres_and_squares(by_id, offsets, counts)
    return Moments(by_id.ids, lows, highs, counts, totals, zeros, centres, within + between)
