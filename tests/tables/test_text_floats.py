"""Narrowing parsed doubles to float32."""

import numpy as np
import pyarrow as pa

from tfr_beam.tables.text_floats import narrow_to_float32


def test_narrow_to_float32_midpoint_double_gives_the_float32_of_the_text():
    expected = np.uint32(0x15AE43FD).view(np.float32)
    assert str(expected) == "7.038531e-26"
    assert np.float32(7.038531e-26) != expected
    narrowed = narrow_to_float32(pa.array([[0.5, 7.038531e-26], None, [-7.038531e-26, None]]))
    assert narrowed.to_pylist() == [[0.5, expected.item()], None, [-expected.item(), None]]
