"""Naming, recognising, inflating and deflating compressed streams."""

import bz2
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from isal import igzip_lib, isal_zlib
from zlib_ng import zlib_ng

from tfr_beam.errors import UsageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NONE, GZIP, ZLIB = "none", "gzip", "zlib"
CHUNK = 1 << 20
DEFAULT_LEVEL = 4
WINDOW_BITS = {GZIP: 31, ZLIB: 15}
INFLATE_ERRORS: tuple[Any, ...] = (igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError, OSError)


class Codec(NamedTuple):
    suffixes: tuple[str, ...]
    inflater: Callable[[], Any]


CODECS = {
    GZIP: Codec((".gz", ".gzip"), lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)),
    ZLIB: Codec((".deflate", ".zlib", ".zz"), lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)),
    "zstd": Codec((".zst", ".zstd"), zstd.ZstdDecompressor),
    "bzip2": Codec((".bz2",), bz2.BZ2Decompressor),
    "xz": Codec((".xz", ".lzma"), lzma.LZMADecompressor),
}
# TensorFlow's spellings, then Beam's.
_ALIASES = {"0": NONE, "1": ZLIB, "2": GZIP, "": NONE, "uncompressed": NONE, "deflate": ZLIB, "lzma": "xz"}


def compression_named(value: object) -> str | None:
    """Our name for a compression as TensorFlow or Beam spells it, or None for "find out"."""
    name = "auto" if value is None else str(int(value) if isinstance(value, int) else value).lower()
    name = _ALIASES.get(name, name)
    if name not in ("auto", NONE, *CODECS):
        raise UsageError(f"unknown compression {value!r}; use one of {', '.join([NONE, *CODECS])}")
    return None if name == "auto" else name


def suffix_of(compression: str) -> str:
    return "" if compression == NONE else CODECS[compression].suffixes[0]


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its compression suffix, and the compression that the suffix stands for."""
    for compression, codec in CODECS.items():
        if name.endswith(codec.suffixes):
            return name.rpartition(".")[0], compression
    return name, NONE


def recognise(head: bytes) -> str:
    """The compression whose magic bytes begin `head`. Rule out a valid TFRecord header first."""
    if head.startswith(b"\x1f\x8b"):
        return GZIP
    if head.startswith(b"\x28\xb5\x2f\xfd") or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return "zstd"
    if head.startswith(b"BZh"):
        return "bzip2"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    if len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0:
        return ZLIB
    return NONE


class BrokenStream(Exception):
    """Compressed data that is corrupt, or that stops before its end mark."""

    def __init__(self, cut: bool) -> None:
        self.cut = cut


def inflate(chunks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """Decompress joined streams, with any zero padding after each, a bounded piece at a time."""
    inflater = None
    for chunk in chunks:
        while chunk or (inflater and not inflater.needs_input):
            if inflater is None:
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                inflater = CODECS[compression].inflater()
            try:
                piece = inflater.decompress(chunk, CHUNK // 4)
            except INFLATE_ERRORS:
                raise BrokenStream(cut=False) from None
            chunk, inflater = (inflater.unused_data, None) if inflater.eof else (b"", inflater)
            if piece:
                yield piece
    if inflater:
        raise BrokenStream(cut=True)


def check_level(compression: str, level: int | None) -> None:
    if level is not None and compression not in WINDOW_BITS:
        raise UsageError(f"a compression level needs gzip or zlib, but the compression is {compression}")
    if level is not None and level not in range(10):
        raise UsageError(f"the compression level must be from 0 to 9, not {level}")


def compression_to_write(named: object, file_name: str, level: int | None) -> str:
    """The compression that is named, or else that of the file's suffix. The level must suit it."""
    compression = compression_named(named) or split_suffix(file_name)[1]
    check_level(compression, level)
    return compression


def _deflater(compression: str, level: int | None, sample: bytes) -> Any:
    """ISA-L is several times faster than zlib-ng, so it is the default where it does nearly as well."""
    if compression not in WINDOW_BITS:
        makers: dict[str, Callable[[], Any]] = {
            "zstd": zstd.ZstdCompressor,
            "bzip2": bz2.BZ2Compressor,
            "xz": lzma.LZMACompressor,
        }
        return makers[compression]()
    if level is None:
        close = len(isal_zlib.compress(sample, 2)) <= 1.04 * len(zlib_ng.compress(sample, DEFAULT_LEVEL))
        level = 1 if close else DEFAULT_LEVEL
    if level == 1:
        return isal_zlib.compressobj(2, wbits=WINDOW_BITS[compression])
    return zlib_ng.compressobj(level, wbits=WINDOW_BITS[compression])


class Sink(Protocol):
    def write(self, data: Any, /) -> object: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class CompressedSink:
    """Writes one compressed stream, whose bytes do not depend on how the input was cut into writes."""

    def __init__(self, sink: Sink, compression: str, level: int | None) -> None:
        self._sink, self._compression, self._level = sink, compression, level
        self._pending = bytearray()
        self._deflater: Any = None

    def write(self, data: Any) -> None:
        view = memoryview(data)
        while len(view):
            room = CHUNK - len(self._pending)
            self._pending += view[:room]
            view = view[room:]
            if len(self._pending) == CHUNK:
                self._drain()

    def flush(self) -> None:
        """Make all that was written readable. Only for gzip and zlib."""
        self._drain()
        self._sink.write(self._deflater.flush(zlib_ng.Z_SYNC_FLUSH))
        self._sink.flush()

    def close(self) -> None:
        self._drain()
        self._sink.write(self._deflater.flush())
        self._sink.close()

    def _drain(self) -> None:
        if self._deflater is None:
            self._deflater = _deflater(self._compression, self._level, bytes(self._pending[: CHUNK // 8]))
        self._sink.write(self._deflater.compress(self._pending))
        self._pending.clear()


def compressing(sink: Sink, compression: str, level: int | None = None) -> Sink:
    return sink if compression == NONE else CompressedSink(sink, compression, level)
