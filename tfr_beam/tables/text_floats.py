"""Narrowing to float32 the doubles that were parsed from decimal text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.batches.nesting import leaves_of, with_leaves

# A float32 lacks the low 29 bits of a double's fraction. They are 1000... at the midpoint of two float32s.
_DISCARDED_BITS, _MIDPOINT_BITS = (1 << 29) - 1, 1 << 28


def narrow_to_float32(column: pa.Array) -> pa.Array:
    """Return the float32s that the column's text would have given if it had been parsed directly.

    Rounding twice differs from rounding once only if the double is the midpoint of two float32s, as that of
    `7.038531e-26` is. Those values are converted through their text.

    Args:
        column: Doubles, or lists of doubles, that were parsed from text of at most 15 significant digits.

    Returns:
        The same lists and nulls, with float32 values.
    """
    doubles = leaves_of(column)
    floats = doubles.cast(pa.float32(), safe=False)
    if doubles.type == pa.float64():
        bits = doubles.to_numpy(zero_copy_only=False).view(np.int64)
        if (is_midpoint := bits & _DISCARDED_BITS == _MIDPOINT_BITS).any():
            parsed = doubles.filter(is_midpoint).cast(pa.string()).cast(pa.float32())
            floats = pc.replace_with_mask(floats, pa.array(is_midpoint), parsed)
    return with_leaves(column, floats)
