"""Statistics, tables and histograms near the limits of float64 and int64, against exact arithmetic."""

import math
import statistics

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.extreme_values import MAX_FLOAT, MIN_SUBNORMAL, summarize_column
from tests.support.reports import embedded
from tfr_beam.analysis.statistics.message import message_of
from tfr_beam.analysis.statistics.table import tables

EXTREME_FLOATS = [MAX_FLOAT, math.nextafter(MAX_FLOAT, 0), 1e308, 1e300, 1.0, 1e-300, MIN_SUBNORMAL, 0.0]
FLOATS = st.sampled_from([sign * value for value in EXTREME_FLOATS for sign in (1, -1)]) | st.floats(
    allow_nan=False, allow_infinity=False
)
INTEGERS = st.sampled_from([-(2**63), 1 - 2**63, 0, 2**63 - 2, 2**63 - 1]) | st.integers(-(2**63), 2**63 - 1)
COLUMNS = st.lists(FLOATS, min_size=1, max_size=12) | st.lists(INTEGERS, min_size=1, max_size=12)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("magnitude", [1e300, MAX_FLOAT, 1e-300, MIN_SUBNORMAL])
def test_deviation_of_opposite_values_is_their_magnitude(magnitude, batch_size):
    message = message_of([summarize_column([magnitude, -magnitude], batch_size)])
    actual = message.datasets[0].features[0].num_stats
    assert (actual.mean, actual.std_dev) == (0, magnitude)


@settings(max_examples=150)
@given(COLUMNS, st.integers(1, 12))
@example([MAX_FLOAT, MAX_FLOAT, -1e308], 3)
@example([0.0, 1e-300, 1e300], 1)
def test_moments_of_extreme_values_match_exact_arithmetic(values, batch_size):
    actual = summarize_column(values, batch_size).features[0].numbers
    mean_tolerance = 1e-14 * max(map(abs, values)) + MIN_SUBNORMAL
    assert actual.mean == pytest.approx(statistics.mean(values), rel=0, abs=mean_tolerance)
    assert actual.deviation == pytest.approx(statistics.pstdev(values), rel=1e-12, abs=MIN_SUBNORMAL)


@settings(max_examples=150)
@given(COLUMNS)
@example([MAX_FLOAT, -MAX_FLOAT])
@example([MAX_FLOAT, math.nextafter(MAX_FLOAT, 0)])
@example([MIN_SUBNORMAL, MAX_FLOAT])
@example([0.0, MIN_SUBNORMAL])
def test_histograms_of_extreme_values_count_every_value(values):
    summary = summarize_column(values, len(values))
    for histogram in message_of([summary]).datasets[0].features[0].num_stats.histograms:
        assert sum(bucket.sample_count for bucket in histogram.buckets) == pytest.approx(len(values))
        assert all(
            -math.inf < bucket.low_value <= bucket.high_value < math.inf for bucket in histogram.buckets
        )
    assert "inf" not in tables([summary])
    [card] = embedded(summary)["cards"]
    assert "inf" not in card["cells"][0]
    if "bins" in card:
        _, _, width, [thousandths] = card["bins"]
        assert width > 0
        assert sum(thousandths) == pytest.approx(1000, abs=len(values))


def test_report_histogram_of_full_float_range_has_extremes_in_outer_bins():
    [card] = embedded(summarize_column([-MAX_FLOAT, MAX_FLOAT], 2))["cards"]
    assert card["bins"] == ["linear", -MAX_FLOAT, 2e307, [[0, 500, *[0] * 16, 500, 0]]]
