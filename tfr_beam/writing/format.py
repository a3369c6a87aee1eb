"""What the writing mechanism needs to know about a file format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

from tfr_beam.inputs.catalog import Catalog
from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.records.block import Order
from tfr_beam.storage.compression import NONE, Sink, compressing
from tfr_beam.storage.filesystem import Entry, NewFile
from tfr_beam.writing.destination import Destination


class ChunkWriter[Written](Protocol):
    def write(self, chunk: Written, /) -> None: ...
    def close(self) -> None: ...


class Format[Chunk](ABC):
    """A format turns pipeline elements into chunks of records, and chunks into files.

    A final file is a shard. Any other is staged: it is read back, cut up and assembled into shards.
    """

    # Whether shards are balanced by records, because a record has no size of its own.
    balances_records = False
    # Whether even an empty file has columns, which its writer learns from a chunk or from `with_columns`.
    has_columns = False

    @abstractmethod
    def chunks(self, element: Any) -> Iterable[Chunk]: ...

    @abstractmethod
    def order(self, element: Any) -> Order | None: ...

    @abstractmethod
    def size(self, chunk: Chunk) -> int:
        """Its bytes before compression. `len` gives its records."""

    @abstractmethod
    def bounds(self, chunk: Chunk) -> Ints:
        """Where each record starts and the last one ends, in what shards are balanced by."""

    @abstractmethod
    def cut(self, chunk: Chunk, first: int, end: int) -> Chunk: ...

    @abstractmethod
    def writer(self, file: NewFile, final: bool) -> ChunkWriter[Chunk]:
        """A staged file's writer must have written each chunk in full when `write` returns."""

    @abstractmethod
    def read(self, path: str, start: int, end: int) -> Iterator[Chunk]:
        """The chunks between two bytes at which writes to a staged file ended."""

    @abstractmethod
    def read_final(self, file: Entry) -> Iterator[Chunk]:
        """All the chunks of a file that was written as a shard, and must be merged with others after all."""

    def refuse_replacing(self, destination: Destination, catalog: Catalog) -> None:
        """Raise if shards are there that the new ones may neither replace nor lie beside."""
        return

    def with_columns(self, columns: Any) -> "Format[Chunk]":
        """This format, able to write a file with this Arrow schema and no records."""
        return self

    def is_full(self, writer: Any) -> bool:
        """Whether a final piece should end here, because its writer's memory grows with it."""
        return False

    def stored_at(self, chunk: Chunk) -> tuple[str, int] | None:
        """A file and offset that already hold this chunk as a staged file would."""
        return None

    def pointers_to(self, chunk: Chunk) -> Chunk | None:
        """A small chunk that says where an input file holds this one's records, if that is worth it."""
        return None

    def follow(self, pointers: Iterable[Chunk]) -> Iterator[Chunk]:
        """The records that chunks from `pointers_to` stand for."""
        raise NotImplementedError


class Packed(Protocol):
    """Records one after another in `data`. Record `i` begins at `offsets[i]`."""

    data: Bytes
    offsets: Ints

    def cut(self, first: int, end: int) -> Self: ...


class _PackedWriter:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, chunk: Packed) -> None:
        self._sink.write(chunk.data)

    def close(self) -> None:
        self._sink.close()


@dataclass
class ByteFormat[PackedChunk: Packed](Format[PackedChunk]):
    """A format whose file is its records' bytes one after another, perhaps compressed."""

    compression: str = NONE
    level: int | None = None

    def size(self, chunk: PackedChunk) -> int:
        return len(chunk.data)

    def bounds(self, chunk: PackedChunk) -> Ints:
        return chunk.offsets

    def cut(self, chunk: PackedChunk, first: int, end: int) -> PackedChunk:
        return chunk.cut(first, end)

    def writer(self, file: NewFile, final: bool) -> ChunkWriter[PackedChunk]:
        return _PackedWriter(compressing(file, self.compression, self.level) if final else file)
