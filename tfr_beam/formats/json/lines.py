"""Lines of text in one buffer, as JSON is made and written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfr_beam.errors import StorageError
from tfr_beam.kernels.buffers import Bytes, Ints, new_bytes
from tfr_beam.kernels.searching import line_ends
from tfr_beam.records.block import BLOCK_BYTES, Order
from tfr_beam.records.window import Window


@dataclass(eq=False)
class Lines:
    """Line `i`, with its newline, is `data[offsets[i]:offsets[i + 1]]`."""

    data: Bytes
    offsets: Ints
    order: Order | None = None  # Of their records, if the lines travel in place of a batch.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def cut(self, first: int, end: int) -> "Lines":
        offsets = self.offsets[first : end + 1]
        return Lines(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])


def lines_from_kernel(put_rows: Any, arguments: tuple[Any, ...], rows: int) -> Iterator[Lines]:
    """Call a kernel that writes as many lines as fit, until all are written."""
    first, room = 0, 2 * BLOCK_BYTES
    while first < rows:
        out, bounds = new_bytes(room), np.zeros(rows - first + 1, np.int64)
        if count := put_rows(*arguments, first, out, bounds):
            yield Lines(out[: bounds[count]], bounds[: count + 1])
            first += count
        else:
            room *= 4


def read_lines(window: Window) -> Iterator[Lines]:
    size = BLOCK_BYTES
    while window.fill_some(size):
        ends = line_ends(window.data)
        if len(ends):
            yield Lines(window.take(int(ends[-1])), np.concatenate([[0], ends]))
        elif len(window.data) < size:
            raise StorageError(f"{window.file.path} ends inside a line; did it change during the run?")
        else:
            size = 2 * len(window.data)
