"""Null markers: cells such as `NA`, which are absent values in a column of numbers."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.kernels.compiling import inline
from tfr_beam.kernels.intrinsics import load8
from tfr_beam.records.block import running_total

DEFAULT_NULL_VALUES = ("NA", "N/A", "#N/A", "null", "None")
_LETTER_A, _LETTER_Z, _LOWER_CASE_BIT = b"AZ\x20"
_LENGTH_MASK = 31


class MarkerTable(NamedTuple):
    """The markers in lower case, concatenated in `data`.

    Bit `n` of `length_masks[byte]` is set if a marker starts with `byte` and has `n` bytes, modulo 32.
    """

    data: Bytes
    bounds: Ints
    length_masks: Ints


def _normalize_markers(null_values: Sequence[str]) -> list[bytes]:
    return [marker for value in null_values if (marker := value.encode().strip(b" ").lower())]


@cache
def build_marker_table(null_values: tuple[str, ...]) -> MarkerTable:
    """Return `null_values` in the form that `is_null_marker` takes."""
    markers, length_masks = _normalize_markers(null_values), np.zeros(256, np.int64)
    for marker in markers:
        length_masks[[marker[0], marker.upper()[0]]] |= 1 << (len(marker) & _LENGTH_MASK)
    return MarkerTable(as_bytes(b"".join(markers)), running_total(list(map(len, markers))), length_masks)


@inline
def is_null_marker(table: MarkerTable, data: Bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` is a marker, in any ASCII letter case."""
    length = end - start
    if not length or not table.length_masks[load8(data, start)] >> (length & _LENGTH_MASK) & 1:
        return False
    for index in range(len(table.bounds) - 1):
        marker_start, offset = table.bounds[index], 0
        while offset < length == table.bounds[index + 1] - marker_start:
            byte = load8(data, start + offset)
            if byte | _LOWER_CASE_BIT * (_LETTER_A <= byte <= _LETTER_Z) != table.data[marker_start + offset]:
                break
            offset += 1
        if offset == length:
            return True
    return False


def replace_null_markers(cells: pa.Array, null_values: Sequence[str]) -> tuple[pa.Array, int]:
    """Replace the markers in a column of text by nulls.

    Args:
        cells: The column.
        null_values: The markers. ASCII letter case and surrounding spaces are ignored.

    Returns:
        The column, and the count of cells that were replaced.
    """
    markers = pa.array(_normalize_markers(null_values), pa.string())
    is_marker = pc.is_in(pc.ascii_lower(pc.ascii_trim(cells, " ")), markers)
    return pc.if_else(is_marker, None, cells) if is_marker.true_count else cells, is_marker.true_count
