"""The values of users' dicts, of any Python or NumPy type, as plain integers, floats and bytes."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from tfr_beam.batches.nesting import MAX_DEPTH

SCALAR_TYPES = frozenset({int, float, bool, str, bytes, type(None)})
_BYTES = (bytes, bytearray, memoryview)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
IRREGULAR = (
    "a feature is a value, a list without nulls or lists of one length, and a feature list is a list of those"
    " (in a list of objects, a missing key is a null)"
)


class Unfit(Exception):
    """A value that an Example cannot hold."""


class Days(int):
    """A date, since 1970."""


class Microseconds(int):
    """A timestamp, since 1970."""


def is_missing(value: Any) -> bool:
    if isinstance(value, datetime | np.datetime64):
        return bool(value != value)
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"  # That of pandas.


def _of_numpy_time(time: np.datetime64) -> int:
    if np.datetime_data(time.dtype)[0] in ("Y", "M", "W", "D"):
        return Days(time.astype("datetime64[D]").astype(np.int64))
    return Microseconds(time.astype("datetime64[us]").astype(np.int64))


def _normalize_decimal(value: Decimal) -> float | Decimal:
    """Return NaN and infinity as floats. A finite decimal stays exact until its feature's kind is known."""
    if not value.is_finite():
        return math.nan if value.is_nan() else float(value)
    if math.isinf(value):
        raise Unfit(f"a float cannot hold {value:.40}; make it an int or text")
    return Decimal(value)


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, an array or the like, or None for a single value. A masked item is None."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufMSUTO":  # A duration would turn into its count of some unit.
            raise Unfit(f"an Example cannot hold {value.dtype}")
        return None if not value.ndim else list(value) if value.dtype.kind == "M" else value.tolist()
    if isinstance(value, AbstractSet):  # Its own order differs from one process to the next.
        return sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, repr(item)))
    if isinstance(value, Sequence) and not isinstance(value, (str, *_BYTES)):
        return list(value)
    return None


def _single(value: Any) -> int | float | Decimal | bytes:
    if isinstance(value, _BYTES):
        return memoryview(value).tobytes()  # NumPy's own conversions drop NULs from the end.
    if isinstance(value, str):
        try:
            return str.encode(value)
        except UnicodeError:
            raise Unfit("its text has a lone surrogate, which is not Unicode") from None
    if isinstance(value, int | np.integer | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        if math.isinf(value) and not np.isinf(value):
            raise Unfit(f"{value} would be infinite as a float32; clip it first")
        return float(value)
    if is_missing(value):
        raise Unfit(IRREGULAR)
    match value:
        case np.ndarray():
            return _single(value[()])
        case np.datetime64():
            return _of_numpy_time(value)
        case datetime():
            return Microseconds(
                ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // timedelta.resolution
            )
        case date():
            return Days((value - _EPOCH.date()).days)
        case Decimal():
            return _normalize_decimal(value)
    raise Unfit(f"an Example cannot hold {type(value).__name__}")


def flattened(value: Any, depth: int = 0) -> tuple[list[Any], tuple[int, ...]]:
    """A value's items in order, and its shape."""
    if type(value) in (int, float, bytes):
        return [value], ()
    if (items := items_of(value)) is None:
        return [_single(value)], ()
    if depth == MAX_DEPTH:
        raise Unfit(f"it is nested over the limit of {MAX_DEPTH} levels")
    if set(map(type, items)) <= {int, float, bytes}:
        return items, (len(items),)
    parts = [flattened(item, depth + 1) for item in items]
    if len({shape for _, shape in parts}) > 1:
        raise Unfit(IRREGULAR)
    return [item for its, _ in parts for item in its], (len(parts), *parts[0][1])


def _for_json(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return "..."
    if isinstance(value, _BYTES):
        return {"b64": base64.b64encode(memoryview(value)).decode()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        value = np.asarray(value).astype(str)
    if hasattr(value, "tolist") and not isinstance(value, str):  # The `repr` of a long array is abridged.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _for_json(item, depth + 1) for name, item in value.items()}
    if isinstance(value, Sequence | AbstractSet) and not isinstance(value, str):
        return [_for_json(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int) and value.bit_length() > 1024:  # Python refuses to print very long integers.
        return hex(value)
    if isinstance(value, date | Decimal):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else repr(value)


def row_as_json(row: Mapping[str, Any]) -> bytes:
    """Any row as strict JSON, spelled as our JSON output is. What JSON has no form for is its `repr`."""
    return json.dumps(_for_json(row, 0)).encode()
