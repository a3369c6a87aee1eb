"""The rules for fitting numbers into an Example's two kinds of them, int64 and float32.

A float is rounded to float32, but never to infinity, and a lossy value (see `find_lossy`) only on request.
An integer becomes a float only if it stays equal, or on request. A float becomes an integer only if it
stays equal.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfr_beam.errors import DataError, listed, quoted
from tfr_beam.schema.layout import Key, Kind

INT64_RANGE = range(-(2**63), 2**63)
MIN_LOSSY, MAX_LOSSY, MAX_LOSSY_DECIMAL = 2**24, 2**53, 2**63
_ALLOW_ROUNDING = "to allow that, pass `schema=` or `round_floats=True`"


def find_lossy(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the numbers whose integer part float32 changes, and whose magnitude is from 2^24 to 2^53.

    Such a number may be an identifier or a time. A larger float64 is itself not an exact integer.

    Args:
        values: Integers or floats.

    Returns:
        A mask that is true for each lossy value.
    """
    in_range: NDArray[np.bool_] = (values >= MIN_LOSSY) & (values <= MAX_LOSSY)
    in_range |= (values <= -MIN_LOSSY) & (values >= -MAX_LOSSY)
    candidates = values[in_range].astype(np.float64)
    in_range[in_range] = np.trunc(candidates) != candidates.astype(np.float32)
    return in_range


def make_lossy_error(column_name: str, value: float | Decimal) -> DataError:
    """Build the error for a lossy `value`. It stops the run even if there is an error handler."""
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    return DataError(
        f"column {quoted(column_name)} has the value {text}, which float32 would round to "
        f"{int(np.float32(value))}; to keep it, cast the column to an integer (BIGINT in `select=`); "
        "to accept the rounding, cast it to float32 (FLOAT), declare it in the output's schema, "
        "or add `round_floats=True`"
    )


def misfits(values: NDArray[Any], kind: Kind, asked: bool) -> NDArray[np.intp]:
    """The positions of the numbers that cannot take this kind. `asked` says that rounding was requested."""
    are_floats = values.dtype.kind == "f"
    with np.errstate(all="ignore"):
        if kind == Kind.INT64 and are_floats:
            values = values.astype(np.float64)
            wrong = ~((values == np.trunc(values)) & (values >= -(2.0**63)) & (values < 2.0**63))
        elif kind == Kind.INT64:
            wrong = values >= INT64_RANGE.stop
        elif are_floats:
            wrong = np.isfinite(values) & np.isinf(values.astype(np.float32))
        elif asked:
            wrong = np.zeros(0, bool)
        else:
            rounded = values.astype(np.float32)
            wrong = (rounded.astype(values.dtype) != values) | (
                rounded >= float(np.iinfo(values.dtype).max + 1)
            )
    return np.flatnonzero(wrong)


def explain(value: float, kind: Kind) -> str:
    """Why a number cannot take this kind."""
    if isinstance(value, int) and value.bit_length() > 100:
        return f"an integer of {value.bit_length():,} bits does not fit {kind}"
    if kind == Kind.INT64:
        return f"expected int64, found {value}, which is not one"
    if isinstance(value, int):
        return f"it mixes floats with {value}, which a float would round; {_ALLOW_ROUNDING}"
    return f"{value} would be infinite as a float32; clip it first"


def is_lossy_decimal(value: Decimal) -> bool:
    """As `find_lossy`, up to 2^63. A decimal is exact, so it can hold any int64 identifier."""
    return MIN_LOSSY <= value.copy_abs() <= MAX_LOSSY_DECIMAL and int(np.float32(value)) != int(value)


def explain_decimal(value: Decimal, kind: Kind) -> str | None:
    """Return why a finite decimal makes a bad row in a feature of this `kind`, or None if it does not."""
    if kind == Kind.INT64:
        fits = value == int(value) and int(value) in INT64_RANGE
        return None if fits else f"expected int64, found {value}, which is not one"
    has_scale = int(value.as_tuple().exponent) < 0
    if has_scale or (value.copy_abs() < 2**127 and int(np.float32(value)) == value):
        return None
    return f"a float would round the decimal {value}; {_ALLOW_ROUNDING}"


def describe_rounded(keys: Iterable[Key]) -> str:
    """Return the log message that names the features whose values float32 changed."""
    return f"rounded to float32: {listed(sorted(map(str, keys)), 50)}"


class Narrower:
    """Checks the numbers of one encoder. `rounded` has the features in which float32 changed a value."""

    def __init__(self, allow_lossy: bool) -> None:
        self.allow_lossy = allow_lossy
        self.rounded: set[Key] = set()

    def find_invalid_indexes(self, key: Key, values: NDArray[Any], kind: Kind) -> NDArray[np.intp]:
        """Find the numbers that make bad rows.

        Args:
            key: The feature that holds the numbers.
            values: Integers or floats.
            kind: The feature's kind.

        Returns:
            Their indexes in `values`.

        Raises:
            DataError: A value is lossy, and `allow_lossy` is false.
        """
        if kind == Kind.INT64:
            return misfits(values, kind, self.allow_lossy)
        with np.errstate(all="ignore"):
            narrowed = values.astype(np.float32)
        indexes = np.zeros(0, np.intp)
        if (np.abs(narrowed) >= MIN_LOSSY).any():
            if not self.allow_lossy and (is_lossy := find_lossy(values)).any():
                raise make_lossy_error(str(key), values[is_lossy.argmax()].item())
            indexes = misfits(values, kind, self.allow_lossy)
        if key not in self.rounded and _count_changed(values, narrowed) > len(indexes):
            self.rounded.add(key)
        return indexes

    def check_decimal(self, key: Key, value: Decimal, kind: Kind) -> str | None:
        """Return why a finite decimal makes a bad row, or None. Raise as `find_invalid_indexes` does."""
        if kind == Kind.FLOAT and self.allow_lossy:
            return None
        if kind == Kind.FLOAT and is_lossy_decimal(value):
            raise make_lossy_error(str(key), value)
        return explain_decimal(value, kind)


def _count_changed(values: NDArray[Any], narrowed: NDArray[np.float32]) -> int:
    if values.dtype.kind != "f":
        return len(misfits(values, Kind.FLOAT, asked=False))
    return int(np.count_nonzero((narrowed != values) & ~np.isnan(narrowed)))
