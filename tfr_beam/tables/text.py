"""A text file as UTF-8, in chunks of whole rows."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from tfr_beam.errors import DataError, UsageError
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes, new_bytes
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import GZIP, NONE, BrokenStream, inflate, recognise, split_suffix
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import source

MAX_LINE_BYTES = 64 << 20
READ_BYTES = 1 << 20
NOT_UTF8 = "it is not UTF-8 text; name its encoding, as in `encoding=` cp1252 or utf-16"


def checked_encoding(name: str | None) -> str | None:
    """A codec's name, or None for UTF-8."""
    try:
        "".encode(name or "utf-8")
        b"a".decode(name or "utf-8", "ignore")
    except LookupError:
        raise UsageError(f"unknown encoding {name!r}; use a name that Python has, such as cp1252") from None
    return None if codecs.lookup(name or "utf-8").name in ("utf-8", "utf-8-sig") else name


def stored_bytes(file: Entry, start: int = 0) -> Iterator[bytes]:
    with filesystem.open_file(file.path, file.size) as raw, filesystem.explaining_errors("read", file.path):
        raw.seek(start)
        while chunk := raw.read(READ_BYTES):
            yield chunk


def compression_of(file: Entry, head: bytes) -> str:
    """Text can begin as other compressions do, so only gzip is known without its suffix."""
    found = recognise(head)
    return found if found == GZIP or split_suffix(file.name)[1] != NONE else NONE


def utf8_bytes(file: Entry, encoding: str | None) -> Iterator[bytes]:
    """The whole file, decompressed and with no byte-order mark. UTF-8 is not checked here."""
    with closing(stored_bytes(file)) as stored:  # type: ignore[type-var]
        head = next(stored, b"")
        chunks: Iterable[bytes] = chain([head], stored)
        if not head and split_suffix(file.name)[1] != NONE:
            raise DataError(f"{file.path}: the file is cut: it is compressed, but has no bytes")
        if (compression := compression_of(file, head)) != NONE:
            chunks = inflate(chunks, compression)
        if encoding:
            chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
        try:
            first = next(chunks := iter(chunks), b"")
            if b"\0" in first[:4] or first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise DataError(f"{file.path}: {NOT_UTF8}")
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from chunks
        except BrokenStream as error:
            raise DataError(
                f"{file.path}: its {compression} stream is {'cut' if error.cut else 'damaged'}"
            ) from None
        except UnicodeError:
            raise DataError(
                f"{file.path}: it is not {encoding} text; name another with `encoding=`"
            ) from None


def too_long(file: Entry, advice: str) -> DataError:
    return DataError(
        f"{file.path} has a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit; {advice}"
    )


def whole_rows[T](
    chunks: Iterable[bytes],
    find_rows: Callable[[Bytes, bool], tuple[Ints, T]],
    refusal: DataError,
    size: int | None = None,
) -> Iterator[tuple[Bytes, Ints, T]]:
    """Buffers of about `size`, the bounds of the rows in each, and whatever else `find_rows` says of those.

    `find_rows(data, is_last)` gives the bounds of the rows that are complete.
    """
    held: list[Bytes] = []
    count, wanted = 0, (size := size or source.BATCH_BYTES)
    for chunk in chain(chunks, [None]):
        if chunk is not None:
            held.append(np.frombuffer(chunk, np.uint8))
            count += len(chunk)
        if count >= wanted or (chunk is None and count):
            data = np.concatenate(held, out=new_bytes(count))
            bounds, more = find_rows(data, chunk is None)
            held, count = [data[bounds[-1] :]], count - int(bounds[-1])
            if max(count, np.diff(bounds).max(initial=0)) > MAX_LINE_BYTES:
                raise refusal
            wanted = max(size, min(2 * count, MAX_LINE_BYTES + 1))
            if len(bounds) > 1:
                yield data[: bounds[-1]], bounds, more


def as_lines(data: Bytes, bounds: Ints) -> pa.Array:
    """The rows as an array of bytes, with no copy."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def bytes_and_bounds(lines: pa.Array) -> tuple[Bytes, Ints]:
    """The reverse of `as_lines`."""
    _, offsets, data = lines.buffers()
    bounds = np.frombuffer(offsets, np.int32)[lines.offset : lines.offset + len(lines) + 1]
    return as_bytes(data or b""), bounds.astype(np.int64)
