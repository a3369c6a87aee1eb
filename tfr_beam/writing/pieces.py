"""Step 1 of writing: each bundle writes what it gets to pieces, and describes them."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Order, running_total
from tfr_beam.storage.filesystem import Entry, NewFile
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.format import ChunkWriter, Format

# A unit is an eighth of its piece so far, within these bounds, so that a terabyte's plan stays small.
MIN_UNIT, MAX_UNIT = 1 << 19, 16 << 20


class Piece(NamedTuple):
    """Consecutive records in one file, as units that can each be read alone.

    Unit `i` is bytes `marks[i]` to `marks[i + 1]` of `path`, and has `records[i]` records of
    `sizes[i]` bytes before compression. `group` numbers the destination. A `final` piece is a whole file
    that can be a shard as it is, and has one unit. `began` is when its bundle began. If it is
    `indirect`, the file has only pointers to the records.
    """

    group: int
    position: tuple[Any, ...]
    path: str
    marks: list[int]
    records: list[int]
    sizes: list[int]
    final: bool = False
    began: float = math.inf
    indirect: bool = False

    @property
    def run(self) -> object:
        """The reader's run that its records came from or, where that is not known, its file."""
        return self.position[1][:2] or self.path


class _Holding(IntEnum):
    """How a piece holds its records, from the cheapest way."""

    RANGE_OF_INPUT, POINTERS, COPIES = range(3)


@dataclass
class _Open:
    piece: Piece
    file: NewFile | None = None  # None for a range of an input file.
    writer: ChunkWriter[Any] | None = None
    size: int = 0


def _follows(last: Order | None, order: Order | None) -> bool:
    if last is None or order is None:
        return last is order
    return order == last or order[:3] == (last.file, last.start, last.end)


class PieceWriter:
    """Writes one bundle's elements, starting a new piece wherever they are not neighbours in the input.

    After a gap in a reader's run, the missing records may have been dropped, or may be in another bundle.
    Only the plan can tell, so from the first gap on pieces are staged, and not made shards of their own.
    """

    def __init__(self, form: Format[Any], destination: Destination, group: int, final: bool) -> None:
        self._format, self._destination, self._group, self._final = form, destination, group, final
        self._pieces: list[Piece] = []
        self._open: _Open | None = None
        self._last: Order | None = None
        self._runs: set[object] = set()
        self._staging: tuple[NewFile, ChunkWriter[Any]] | None = None  # One file holds all staged pieces.
        self._began = time.time()
        # Within a run it never goes back to a cheaper way, or a filter could make a piece of every block.
        self._holding = _Holding.RANGE_OF_INPUT

    def write(self, element: Any) -> None:
        order = self._format.order(element)
        run = order and order[:2]
        if not _follows(self._last, order):
            self._close()
            self._final &= run not in self._runs
        if run not in self._runs:
            self._holding = _Holding.RANGE_OF_INPUT
        self._last = order
        self._runs.add(run)
        for chunk in self._format.chunks(element):
            if len(chunk):
                self._append(chunk, len(chunk), self._format.size(chunk))

    def finish(self) -> list[Piece]:
        self._close()
        if self._staging:
            self._staging[1].close()
        return self._pieces

    def _append(self, chunk: Any, records: int, size: int) -> None:
        stored, pointers = self._instead_of(chunk)
        if current := self._open:
            continues_at = None if current.file else (current.piece.path, current.piece.marks[-1])
            is_alike = stored == continues_at and current.piece.indirect == (pointers is not None)
            if not is_alike or (self._final and self._format.is_full(current.writer)):
                self._close()
        current = self._open = self._open or self._start(stored, pointers is not None)
        if current.file and current.writer:
            current.writer.write(chunk if pointers is None else pointers)
        piece = current.piece
        if not piece.sizes or piece.sizes[-1] >= min(max(current.size // 8, MIN_UNIT), MAX_UNIT):
            piece.marks.append(piece.marks[-1])
            piece.records.append(0)
            piece.sizes.append(0)
        piece.marks[-1] = current.file.size if current.file else piece.marks[-1] + size
        piece.records[-1] += records
        piece.sizes[-1] += size
        current.size += size

    def _instead_of(self, chunk: Any) -> tuple[tuple[str, int] | None, Any]:
        """Where the input holds a chunk as it is, or pointers to its records. With neither it is copied."""
        if not self._final:
            if self._holding <= _Holding.RANGE_OF_INPUT and (stored := self._format.stored_at(chunk)):
                return stored, None
            if self._holding <= _Holding.POINTERS and (pointers := self._format.pointers_to(chunk)):
                self._holding = _Holding.POINTERS
                return None, pointers
        self._holding = _Holding.COPIES
        return None, None

    def _new_file(self) -> tuple[NewFile, ChunkWriter[Any]]:
        file = NewFile(self._destination.fresh_path())
        return file, self._format.writer(file, self._final)

    def _start(self, stored: tuple[str, int] | None, indirect: bool) -> _Open:
        file = writer = None
        if stored:
            path, start = stored
        else:
            if not self._final:
                self._staging = self._staging or self._new_file()
            file, writer = self._staging or self._new_file()
            path, start = file.path, file.size
        position = (self._last is None, self._last or (), len(self._pieces))
        return _Open(
            Piece(self._group, position, path, [start], [], [], self._final, self._began, indirect),
            file,
            writer,
        )

    def _close(self) -> None:
        if current := self._open:
            piece, self._open = current.piece, None
            if piece.final and current.file and current.writer:
                current.writer.close()
                piece = piece._replace(
                    marks=[0, current.file.size], records=[sum(piece.records)], sizes=[current.size]
                )
            self._pieces.append(piece)


class PieceStream:
    """All the pieces of one destination, as one run of units in input order."""

    def __init__(self, form: Format[Any], pieces: Sequence[Piece]) -> None:
        self.pieces = sorted(pieces, key=lambda piece: piece.position)
        self.records: Ints = running_total([count for piece in self.pieces for count in piece.records])
        self.sizes: Ints = running_total([size for piece in self.pieces for size in piece.sizes])
        self._first_units = running_total([len(piece.sizes) for piece in self.pieces])
        self._format = form
        self.all_final = all(piece.final for piece in self.pieces)

    def task_bytes(self) -> int:
        """A read starts at a unit's start, and so wastes half a unit."""
        return max(2 * int(self.sizes[-1]) // len(self.sizes), 1)

    def read(self, first: int, end: int) -> Iterator[Any]:
        """The chunks of units `first` to `end`."""
        while first < end:
            number = int(np.searchsorted(self._first_units, first, "right")) - 1
            piece, base = self.pieces[number], int(self._first_units[number])
            stop = min(end, base + len(piece.sizes))
            if piece.final:
                yield from self._format.read_final(Entry(piece.path, piece.marks[-1]))
            else:
                chunks = self._format.read(piece.path, piece.marks[first - base], piece.marks[stop - base])
                yield from self._format.follow(chunks) if piece.indirect else chunks
            first = stop
