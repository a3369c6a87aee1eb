"""Telling what a file is when it does not begin with a record."""

import struct
from typing import NamedTuple

HEAD_BYTES = 512  # How much of a file's start is needed to tell.
_MAX_HADOOP_BLOCK = 1 << 26


class Lookalike(NamedTuple):
    """A file format, in words that follow "it looks like", and whether it is a wrapping for records."""

    description: str
    may_hold_records: bool = False


_BY_MAGIC = {
    b"version https://git-lfs": Lookalike("a Git LFS pointer; run `git lfs pull`", True),
    b"PK\x03\x04": Lookalike("a zip archive; unpack it first", True),
    bytes.fromhex("83af70d10d884a3f"): Lookalike("an ArrayRecord or Riegeli file; use its own library", True),
    b"\x04\x22\x4d\x18": Lookalike("an LZ4 stream; decompress it first", True),
    b"\xff\x06\0\0sNaPpY": Lookalike("a Snappy stream; decompress it first", True),
    b"PAR1": Lookalike("a Parquet file"),
    b"Obj\x01": Lookalike("an Avro file"),
    b"\x89PNG": Lookalike("a PNG image"),
    b"\xff\xd8\xff": Lookalike("a JPEG image"),
    b"\x93NUMPY": Lookalike("a NumPy file"),
    b"\x89HDF": Lookalike("an HDF5 file"),
}
_TAR = Lookalike("a tar archive; unpack it first", True)


def _hadoop_blocks(head: bytes, size: int) -> Lookalike | None:
    """Hadoop's codecs have no magic bytes. A block begins with its size, then that of its first chunk.

    Both are big-endian. In a TFRecord the second would be the upper half of a length, which is zero.
    """
    if len(head) < 12:
        return None
    plain, compressed = struct.unpack_from(">II", head)
    if not (0 < plain <= _MAX_HADOOP_BLOCK and 0 < compressed <= min(size - 8, plain + plain // 6 + 32)):
        return None
    return Lookalike("Hadoop's Snappy or LZ4 blocks; decompress it first", True)


def other_format(head: bytes, size: int | None) -> Lookalike | None:
    """The known format of a file that begins with `head`, and has `size` bytes if that is known."""
    for magic, lookalike in _BY_MAGIC.items():
        if head.startswith(magic):
            return lookalike
    if head[257:262] == b"ustar":
        return _TAR
    return _hadoop_blocks(head, _MAX_HADOOP_BLOCK if size is None else size)


def is_text(head: bytes) -> bool:
    return not any(byte < ord("\t") for byte in head)
