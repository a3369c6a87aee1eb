"""Histograms of one feature in several splits, on common bins."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfr_beam.analysis.statistics.summary import Distribution, Floats

_MOST_BINS = 24
_FRACTIONS = np.array([0.01, 0.1, 0.9, 0.99])
# The scale is logarithmic if the 90th percentile is this many times the 10th.
_LOGARITHMIC_RATIO = 50


class _Bins(NamedTuple):
    """Bins of equal width. On a logarithmic scale, `start` and `width` are exponents of ten."""

    scale: str
    start: float
    width: float
    edges: Floats


@np.errstate(over="ignore")  # An edge beyond the largest float64 is infinite.
def _even_bins(scale: str, low: float, high: float) -> _Bins:
    """Bins that cover a range, and whose edges are round numbers."""
    # Far from zero, floats are too coarse to tell narrow bins apart.
    min_width = max(8 * math.ulp(max(-low, high)), 1 if scale == "integer" else 0)
    # A range that overflows float64 is halved first.
    divisor = 2 if max(-low, high) > sys.float_info.max / 4 else 1
    min_width = max(min_width, (high / divisor - low / divisor) / _MOST_BINS * divisor)
    exponent = math.floor(math.log10(min_width))
    round_widths = (float(f"{factor}e{exponent}") for factor in (1, 2, 5, 10))
    width = next(width for width in round_widths if width >= min_width)
    start = max(math.floor(low / width) * width, -sys.float_info.max)
    widths = (high / divisor - start / divisor) / width * divisor
    count = math.floor(widths) + 1 if scale == "integer" else max(1, math.ceil(widths))
    # Two more edges make room for the open-ended bins on either side.
    edges = (np.arange(-1, count + 2) * (width / divisor) + start / divisor) * divisor
    return _Bins(scale, start, width, 10**edges if scale == "logarithmic" else edges)


def _within(numbers: Distribution, low: float, high: float) -> tuple[float, float]:
    """The least and the greatest of the numbers in a range, which must hold some."""
    points = numbers.points
    return float(points[points.searchsorted(low)]), float(points[points.searchsorted(high, "right") - 1])


def _bins(present: Sequence[Distribution], low: float, high: float, are_integers: bool) -> _Bins:
    """Bins for the bulk of the numbers. A long tail is left to an open-ended bin, so the rest can be seen."""
    percentiles = list(zip(*(each.quantiles(_FRACTIONS).tolist() for each in present), strict=True))
    bottom, top = min(percentiles[1]), max(percentiles[2])
    if bottom > 0 and top > _LOGARITHMIC_RATIO * bottom:
        ratio = top / bottom
        low, high = max(low, bottom / ratio) if low > 0 else bottom, min(high, top * ratio)
        bins = _even_bins("logarithmic", math.log10(low), math.log10(high))
    else:
        if bottom == top:
            bottom, top = min(percentiles[0]), max(percentiles[3])
        spread = top - bottom
        if spread and not (are_integers and high - low <= _MOST_BINS):
            if low < bottom - 2 * spread:
                low = min(_within(each, bottom - spread, top)[0] for each in present)
            if high > top + 2 * spread:
                high = max(_within(each, bottom, top + spread)[-1] for each in present)
        bins = _even_bins("integer" if are_integers else "linear", low, high)
    # Rounding must not push the extremes into the open-ended bins.
    edges = bins.edges
    edges[0], edges[1] = -math.inf, min(edges[1], low)
    edges[-2], edges[-1] = max(edges[-2], math.nextafter(high, math.inf)), math.inf
    return bins


def histogram(splits: Sequence[Distribution | None], are_integers: bool) -> list[Any] | None:
    """The scale, start and width of the bins, then each split's shares of them, in thousandths.

    The first and last shares are those below and above all the bins. A split with no finite number has none.
    The result is None if there are not two different numbers.
    """
    present = [each for each in splits if each and each.count]
    if not present:
        return None
    low, high = float(min(each.low for each in present)), float(max(each.high for each in present))
    if low == high:
        return None
    bins = _bins(present, low, high, are_integers)
    shares: list[list[int]] = []
    for each in splits:
        if each and each.count:
            counts = each.histogram(bins.edges)
            # A bin that holds anything is never rounded down to nothing.
            shares.append(np.maximum(counts * (1000 / each.count) + 0.5, counts > 0).astype(int).tolist())
        else:
            shares.append([])
    start = float(f"{bins.start:.15g}")
    return [bins.scale, start if math.isfinite(start) else bins.start, float(f"{bins.width:.3g}"), shares]
