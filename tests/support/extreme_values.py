"""The limits of float64, and statistics of a column that no Example could hold."""

import math
import sys

import pyarrow as pa

from tfr_beam.analysis.statistics.accumulator import Accumulator
from tfr_beam.analysis.statistics.gathering import measure_batch

MAX_FLOAT, MIN_SUBNORMAL = sys.float_info.max, math.ulp(0)


def summarize_column(values, batch_size):
    """Accumulate each batch separately, and merge the results."""
    total = Accumulator()
    for start in range(0, len(values), batch_size):
        accumulator = Accumulator()
        accumulator.add(measure_batch(pa.record_batch({"x": values[start : start + batch_size]})))
        total.merge(accumulator)
    return total.result()
