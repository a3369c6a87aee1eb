"""A file's decompressed bytes, seen through a buffer that slides forward."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Self

import numpy as np

from tfr_beam.errors import Place, StorageError
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes, new_bytes
from tfr_beam.records import framing
from tfr_beam.records.block import BLOCK_BYTES
from tfr_beam.records.framing import HEADER, OVERHEAD
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE, BrokenStream, inflate, recognise, split_suffix
from tfr_beam.storage.filesystem import Entry

COMPRESSED_READ = 1 << 17
FIRST_READ = 1 << 17
NO_LIMIT = 1 << 62


class Window:
    """`data` holds the bytes from `position` on that have been read and not yet taken.

    Taken bytes are never overwritten, so blocks can share the buffer.
    """

    def __init__(
        self,
        file: Entry,
        until: int | None = None,
        plain: bool = False,
        first_read: int = FIRST_READ,
        raw: IO[bytes] | None = None,
    ) -> None:
        """Open a file, to read it to about `until`. `plain` says that it is known to be uncompressed.

        `raw` is the file, if it is already open.
        """
        self.file = file
        self.position = 0
        self.stored_position = 0  # How far the file itself has been read.
        self.data: Bytes = np.empty(0, np.uint8)
        self.broken: BrokenStream | None = None
        self._step = first_read  # It doubles with each read, up to a block.
        # Reading ahead stops here, which leaves room for a record that begins just before `until`.
        self._horizon = NO_LIMIT if until is None else until + FIRST_READ
        self._raw = raw or filesystem.open_file(
            file.path, file.size, None if until is None else self._horizon
        )
        self._offsets: Ints = np.empty(1, np.int64)
        self._chunk = self.head = b""
        while not plain and len(self.head) < 64 and (more := self._read(64 - len(self.head))):
            self.head += more
        self._pending = memoryview(self.head)
        self.compression = NONE if self.is_header(self.head) else recognise(self.head)
        if not self.head and not plain:
            self.expect(split_suffix(file.name)[1])
        self.size = file.size if self.compression == NONE else None
        self._inflated = None
        if self.compression != NONE:
            self._pending, self._inflated = memoryview(b""), self._inflate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._raw.close()

    @property
    def place(self) -> Place:
        return Place(self.file.label, self.position, self.compression != NONE)

    @property
    def progress(self) -> int:
        """About how many of the file's own bytes have been used."""
        return self.position if self.compression == NONE else self.stored_position

    def expect(self, compression: str) -> None:
        """Take a file of no bytes to have this compression. If that is any, its stream is cut."""
        if compression != NONE:
            self.compression, self.broken = compression, BrokenStream(cut=True)

    def is_header(self, head: bytes) -> bool:
        return len(head) >= HEADER and self.scan_of(as_bytes(head), 0, 1)[1] != framing.BAD_HEADER

    def scan_of(self, data: Bytes, at: int, limit: int) -> tuple[Ints, int, int]:
        """The bounds of the good frames from `at`, why they end, and the length claimed there."""
        room = min(len(data) - at, limit - at) // OVERHEAD + 2
        if len(self._offsets) < room:
            self._offsets = np.empty(room, np.int64)
        count, status, length = framing.scan(data, at, limit, self._offsets)
        return self._offsets[: count + 1].copy(), status, length

    def seek(self, position: int) -> None:
        """Move in an uncompressed file."""
        if position != self.position:
            with filesystem.explaining_errors("read", self.file.path):
                self._raw.seek(position)
            self.position = self.stored_position = position
            self.data, self._pending = self.data[:0], memoryview(b"")

    def take(self, size: int) -> Bytes:
        taken, self.data = self.data[:size], self.data[size:]
        self.position += len(taken)
        return taken

    def fill(self, need: int) -> bool:
        """Read until `data` has `need` bytes; False if the file ends first.

        Memory follows the bytes that are really there, never a length that a header claims.
        """
        if self.size is not None and self.position + need > self.size:
            return False
        while (have := len(self.data)) < need:
            if self.size is None:
                room = have + max(self._step, min(need - have, have))
            else:
                end = self._horizon if self.position + need <= self._horizon else NO_LIMIT
                ahead = min(have + self._step, end - self.position)
                room = min(max(need + HEADER, ahead), self.size - self.position)
            self._step = min(self._step * 2, BLOCK_BYTES)
            buffer = new_bytes(room)
            buffer[:have] = self.data
            # A pipe gives what it has, so that records flow on; a file fills the buffer.
            goal = min(need, room) if self.file.size is None else room
            while have < goal and (size := self._read_into(buffer[have:].data)):
                have += size
            self.data = buffer[:have]
            if have < min(goal, need):
                if self.size is not None:
                    raise StorageError(f"{self.file.path} became shorter while it was being read")
                return False
        return True

    def fill_some(self, need: int) -> bool:
        """Read `need` bytes or as many as are left; False if there are none at all."""
        self.fill(need if self.size is None else min(need, self.size - self.position))
        return len(self.data) > 0

    def undecoded(self) -> Iterator[tuple[int, bytes]]:
        """After a stream broke: the file's own bytes from there on, with their offsets."""
        at = self.stored_position - len(self._chunk)
        for chunk in chain([self._chunk], iter(lambda: self._read(BLOCK_BYTES), b"")):
            yield at, chunk
            at += len(chunk)

    def _read(self, size: int) -> bytes:
        with filesystem.explaining_errors("read", self.file.path):
            chunk = self._raw.read(size)
        self.stored_position += len(chunk)
        return chunk

    def _read_into(self, out: memoryview) -> int:
        if not len(self._pending):
            if self._inflated is None:
                with filesystem.explaining_errors("read", self.file.path):
                    size: int = self._raw.readinto(out)  # type: ignore[attr-defined]
                self.stored_position += size
                return size
            self._pending = memoryview(next(self._inflated, b""))
        size = min(len(out), len(self._pending))
        out[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size

    def _chunks(self, first: bytes, careful_from: int) -> Iterator[bytes]:
        """The file's bytes, singly from `careful_from`. `_chunk` is what the inflater has not accepted."""
        self._chunk = first + self._read(COMPRESSED_READ - len(first))
        while chunk := self._chunk:
            if self.stored_position <= careful_from:
                yield chunk
            else:
                view = memoryview(chunk)
                for i in range(len(chunk)):
                    self._chunk = view[i:]  # type: ignore[assignment]
                    yield chunk[i : i + 1]
            self._chunk = b"" if self.stored_position == self.file.size else self._read(COMPRESSED_READ)

    def _inflate(self) -> Iterator[bytes]:
        given = 0
        try:
            for piece in inflate(self._chunks(self.head, NO_LIMIT), self.compression):
                given += len(piece)
                yield piece
        except BrokenStream as broken:
            if not broken.cut and self.file.size is not None:
                yield from self._inflate_up_to_the_break(given)
            self.broken = broken

    def _inflate_up_to_the_break(self, given: int) -> Iterator[bytes]:
        """An inflater drops the output of the call that fails, so go again and creep up to the fault."""
        careful_from = self.stored_position - len(self._chunk)
        with filesystem.explaining_errors("read", self.file.path):
            self.stored_position = self._raw.seek(0)
        try:
            for piece in inflate(self._chunks(b"", careful_from), self.compression):
                if len(piece) > given:
                    yield piece[max(given, 0) :]
                given -= len(piece)
        except BrokenStream:
            self._chunk = bytes(self._chunk)
