"""A block: many framed records in one buffer, so that no step needs a Python object a record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.errors import DataError, Place
from tfr_beam.kernels.buffers import Bytes, Ints, new_bytes
from tfr_beam.records import framing
from tfr_beam.records.framing import FOOTER, HEADER, OVERHEAD

BLOCK_BYTES = 1 << 20


class Order(NamedTuple):
    """A block's position in the input: records `first` to `end` of one reader's run.

    A run is named by its first file and the byte where it began, so that orders sort as the input does.
    """

    file: str
    start: int
    first: int
    end: int


def running_total(sizes: Ints | Sequence[int]) -> Ints:
    """The bounds of consecutive items of these sizes: 0, then each end."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def runs_of(bounds: Ints, size: int) -> list[tuple[int, int]]:
    """Cut items, given the running total of their sizes, into runs of about `size` each."""
    cuts = bounds.searchsorted(np.arange(bounds[0], bounds[-1], size)).tolist()
    return list(pairwise(sorted({*cuts, len(bounds) - 1})))


def spans_of(data: Bytes, starts: Ints, ends: Ints, kind: pa.DataType) -> list[Any]:
    """An object for each span, in rising order. Arrow makes them in one call, and the gaps are nulls."""
    bounds, every_other = np.column_stack([starts, ends]), b"\x55" * (len(starts) // 4 + 1)
    buffers = [pa.py_buffer(buffer) for buffer in (every_other, bounds, data)]
    items: list[Any] = pa.Array.from_buffers(kind, max(bounds.size - 1, 0), buffers).to_pylist()
    return items[::2]


@dataclass(eq=False)
class Block:
    """Record `i` is the frame `data[offsets[i]:offsets[i + 1]]`, and the frames fill `data`.

    If the records are not neighbours in their file, `origin` has no offset, and `starts` has each one's.
    """

    data: Bytes
    offsets: Ints
    origin: Place = field(default_factory=Place)
    order: Order | None = None
    starts: Ints | None = None

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> "Block":
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        if lengths.max(initial=0) > framing.MAX_PAYLOAD:
            raise DataError(f"a record of {lengths.max():,} bytes is over the limit of 2 GiB")
        spaced = bytearray(OVERHEAD).join([b"", *payloads, b""])
        block = cls(np.frombuffer(spaced, np.uint8)[FOOTER:-HEADER], running_total(lengths + OVERHEAD))
        framing.seal(block.data, block.offsets)
        return block

    @classmethod
    def joined(cls, blocks: Iterable["Block"], size: int) -> "Block":
        """A copy of all the blocks' records, which take at most `size` bytes."""
        data, offsets, at = new_bytes(size), [np.zeros(1, np.int64)], 0
        for block in blocks:
            data[at : at + len(block.data)] = block.data
            offsets.append(block.offsets[1:] + at)
            at += len(block.data)
        return cls(data[:at], np.concatenate(offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def place(self, row: int) -> Place:
        if self.starts is not None:
            return self.origin._replace(offset=int(self.starts[row]))
        if self.origin.offset is None:
            return self.origin
        return self.origin._replace(offset=self.origin.offset + int(self.offsets[row]))

    def file_offsets(self) -> Ints:
        """Where each record starts in its file, once that is decompressed."""
        return self.offsets[:-1] + (self.origin.offset or 0) if self.starts is None else self.starts

    def files_of(self, rows: Ints) -> tuple[list[str | None], Ints]:
        """The files that these records are from, and for each record the number of its file among them."""
        return [self.origin.file], np.zeros(len(rows), np.int64)

    def payload(self, row: int) -> bytes:
        return self.data[self.offsets[row] + HEADER : self.offsets[row + 1] - FOOTER].tobytes()

    def payloads(self) -> list[bytes]:
        return spans_of(self.data, self.offsets[:-1] + HEADER, self.offsets[1:] - FOOTER, pa.large_binary())

    def cut(self, first: int, end: int) -> "Block":
        """Records `first` to `end`, sharing this block's memory."""
        offsets = self.offsets[first : end + 1]
        order = self.order and self.order._replace(first=self.order.first + first, end=self.order.first + end)
        origin, starts = (
            (self.place(first), None) if self.starts is None else (self.origin, self.starts[first:end])
        )
        return Block(self.data[offsets[0] : offsets[-1]], offsets - offsets[0], origin, order, starts)

    def sizes(self, rows: Ints) -> Ints:
        return self.offsets[rows + 1] - self.offsets[rows]

    def take(self, rows: Ints) -> "Block":
        """A copy of the records numbered in `rows`. It stands for this block in the input's order."""
        offsets = running_total(self.sizes(rows))
        data = new_bytes(offsets[-1])
        framing.gather(self.data, self.offsets, rows, data)
        return Block(data, offsets, order=self.order)

    def keeping(self, rows: Ints) -> "Block":
        """As `take`, for rows in rising order, of which each still knows its place."""
        if len(rows) == len(self):
            return self
        is_placed = self.starts is not None or self.origin.offset is not None
        starts = self.file_offsets()[rows] if is_placed else None
        return replace(self.take(rows), origin=self.origin._replace(offset=None), starts=starts)
