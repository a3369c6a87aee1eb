"""TFRecord as a format of the writing mechanism."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from tfr_beam.errors import NotFoundError, StorageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import BLOCK_BYTES, Block, Order, running_total, runs_of
from tfr_beam.records.glances import Start, glance_at
from tfr_beam.records.picking import REMOTE_REQUEST, pick
from tfr_beam.records.reader import read_blocks, read_extent
from tfr_beam.storage.filesystem import Entry
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.format import ByteFormat

SMALLEST_POINTED = 128  # Records of fewer bytes are copied, since a pointer takes 16.


class TFRecordFormat(ByteFormat[Block]):
    def chunks(self, element: Block) -> Iterable[Block]:
        return [element]

    def order(self, element: Block) -> Order | None:
        return element.order

    def read(self, path: str, start: int, end: int) -> Iterator[Block]:
        return read_extent(path, start, end)

    def read_final(self, file: Entry) -> Iterator[Block]:
        return read_blocks(file)

    def refuse_replacing(self, destination: Destination, catalog: Catalog) -> None:
        for file in destination.namesakes(catalog)[:1]:
            if glance_at(file).start == Start.RECORD:
                raise StorageError(
                    f"{file.path} has this prefix and another suffix, so it would stay and would be read "
                    "together with the new shards; remove its set, or use its suffix or another prefix"
                )

    def stored_at(self, chunk: Block) -> tuple[str, int] | None:
        file, offset, decompressed = chunk.origin
        return None if file is None or offset is None or decompressed else (file, offset)

    def pointers_to(self, chunk: Block) -> Block | None:
        """One record: a file's path, a NUL, and then the offset and the size of each record there."""
        file, offset, decompressed = chunk.origin
        if file is None or decompressed or (offset is None and chunk.starts is None):
            return None
        starts, sizes = chunk.file_offsets(), np.diff(chunk.offsets)
        is_dense = 2 * len(chunk.data) >= starts[-1] + sizes[-1] - starts[0]  # A bucket sends the gaps too.
        if not is_dense or len(chunk.data) < SMALLEST_POINTED * len(chunk):
            return None
        return Block.of([os.fsencode(file) + b"\0" + np.column_stack([starts, sizes]).tobytes()])

    def follow(self, pointers: Iterable[Block]) -> Iterator[Block]:
        for block in pointers:
            parts = (payload.split(b"\0", 1) for payload in block.payloads())
            for path, its in groupby(parts, key=itemgetter(0)):
                table = np.frombuffer(b"".join(part[1] for part in its), np.int64).reshape(-1, 2)
                yield from _records_at(os.fsdecode(path), *table.T.copy())


def _records_at(path: str, starts: Ints, sizes: Ints) -> Iterator[Block]:
    if (file := Catalog().file(path)) is None:
        raise NotFoundError(f"{path} was removed during the run")
    for first, end in runs_of(running_total(sizes), BLOCK_BYTES if file.is_local else REMOTE_REQUEST):
        yield pick([file], np.zeros(end - first, np.int64), starts[first:end], sizes[first:end])
