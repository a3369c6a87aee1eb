"""Reading and writing single files, with TensorFlow's names and without TensorFlow."""

import enum
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

from tfr_beam.errors import UsageError
from tfr_beam.inputs.finding import Inputs, Selection, Split, find_whole
from tfr_beam.local.positions import Positions
from tfr_beam.local.shared_file import SharedFile
from tfr_beam.records.block import BLOCK_BYTES, Block
from tfr_beam.records.framing import OVERHEAD
from tfr_beam.records.reader import read_blocks
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import GZIP, NONE, ZLIB, check_level, compression_named
from tfr_beam.storage.filesystem import PathLike


class TFRecordCompressionType(enum.IntEnum):
    """The compression of a TFRecord file, numbered as TensorFlow numbers it."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


@dataclass
class TFRecordOptions:
    """A compression, as TensorFlow or Beam spells it, and for writing its level from 0 to 9."""

    compression_type: TFRecordCompressionType | int | str | None = None
    compression_level: int | None = None

    def __post_init__(self) -> None:
        compression_named(self.compression_type)


Options = TFRecordOptions | TFRecordCompressionType | int | str | None


def _compression(options: Options) -> str | None:
    return compression_named(getattr(options, "compression_type", options))


def _one_set(path: Inputs, split: Split) -> Selection:
    selection = find_whole(path, split)
    selection.refuse_several_splits()
    return selection


def tf_record_iterator(path: Inputs, options: Options = None, *, split: Split = None) -> Iterator[bytes]:
    """Iterate over the payloads of some files.

    On damage, the good records come first and then a `DataError`. A missing file is an `OSError`.

    Args:
        path: A file, a folder, a glob, `name@N`, or a list of them.
        options: By default the content tells the compression. One that is named must agree with it.
        split: The split to read, which a folder that has several needs.
    """
    compression = _compression(options)
    selection = _one_set(path, split)
    blocks = chain.from_iterable(read_blocks(file, compression) for file in selection.files)
    return chain.from_iterable(map(Block.payloads, blocks))


def find_record(path: Inputs, index: int, split: Split) -> Block:
    return Positions(_one_set(path, split)).find_one(index)[1]


def read_record(path: Inputs, index: int = 0, *, split: Split = None) -> bytes:
    """The payload of one record. Each call looks for it afresh, so for many records index a `Dataset`.

    Args:
        path: A file, a folder, a glob, `name@N`, or a list of them.
        index: The record's position across the files. Past the end is an `IndexError`.
        split: The split to read, which a folder that has several needs.
    """
    return find_record(path, index, split).payload(0)


class TFRecordWriter:
    """Writes records to one file, as `tf.io.TFRecordWriter` does.

    with TFRecordWriter("data.tfrecords.gz", "GZIP") as writer:
        writer.write(example.SerializeToString())

    Threads can share a writer, and a forked process can go on with its parent's.

    Args:
        path: The file, which is replaced if it exists.
        options: `"GZIP"`, `"ZLIB"` or a `TFRecordOptions`. By default nothing is compressed.
    """

    def __init__(self, path: PathLike, options: Options = None) -> None:
        compression, level = _compression(options) or NONE, getattr(options, "compression_level", None)
        if compression not in (NONE, GZIP, ZLIB):
            raise UsageError(
                f"TFRecordWriter writes none, gzip or zlib, as TensorFlow does, not {compression}"
            )
        level = None if level == -1 or compression == NONE else level  # TensorFlow allows both.
        check_level(compression, level)
        self._file = SharedFile(filesystem.normalise(path), compression, level)
        self._pending, self._room = self._file.pending, BLOCK_BYTES
        # As with TensorFlow's writer, records are not lost if the program never calls close().
        self._close = weakref.finalize(self, self._file.close)

    def write(self, record: bytes | bytearray | memoryview | str) -> None:
        if type(record) is not bytes:
            if not isinstance(record, bytes | bytearray | memoryview | str):
                raise TypeError(f"a record must be bytes, not {type(record).__name__}")
            record = record.encode() if isinstance(record, str) else bytes(record)
        self._pending.append(record)
        self._room -= len(record) + OVERHEAD
        if self._room < 0:
            self._drain()

    def flush(self) -> None:
        """Put the records so far in the file. An object in Cloud Storage appears only on close."""
        self._drain(flush=True)

    def close(self) -> None:
        self._room = -1
        self._close()

    def _drain(self, flush: bool = False) -> None:
        self._file.drain(flush)
        self._room = BLOCK_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
