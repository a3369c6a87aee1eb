"""Framing and compression, on files as they really are."""

import bz2
import gzip
import io
import lzma
import random
import zipfile
import zlib

import apache_beam as beam
import pytest
import tensorflow as tf
import zstandard

import tfr_beam
from tests.support.data import frames, header, put, tf_read, write
from tfr_beam import DataError, TFRecordCompressionType, TFRecordOptions, tf_record_iterator

PAYLOADS = [b"", b"a", b"record two", bytes(range(70)), b""]
PLAIN = frames(PAYLOADS)
COMPRESSORS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": zstandard.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


def read(tmp_path, data, name="data", options=None):
    return list(tf_record_iterator(put(tmp_path / name, data), options))


def read_until_error(path):
    records = []
    with pytest.raises(DataError) as caught:
        records.extend(tf_record_iterator(path))
    assert str(path) in str(caught.value) and len(str(caught.value)) < len(str(path)) + 160
    return records, str(caught.value)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("name", ["data", "data.gz", "data.tfr", "data.zz"])
def test_compression_comes_from_the_content(tmp_path, compression, name):
    assert list(tf_record_iterator(write(tmp_path / name, PAYLOADS, compression))) == PAYLOADS


@pytest.mark.parametrize("compression", ["zstd", "bzip2", "lzma", "deflate", "gzip"])
def test_reads_what_beam_compresses(tmp_path, compression):
    with beam.io.filesystems.FileSystems.create(str(tmp_path / "data"), compression_type=compression) as file:
        file.write(PLAIN)
    assert list(tf_record_iterator(tmp_path / "data", compression.upper())) == PAYLOADS


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records_of_every_size_cross_blocks(tmp_path, compression):
    rng = random.Random(0)
    payloads = [rng.randbytes(rng.choice([0, 7, 8, 9, 900, 131_060, 1 << 20, 3_000_001])) for _ in range(40)]
    assert list(tf_record_iterator(write(tmp_path / "data", payloads, compression))) == payloads


@pytest.mark.parametrize("size", [376, 35_615, 40_056, 559_903, 0x685A42])
def test_plain_file_that_begins_with_magic_bytes(tmp_path, size):
    assert read(tmp_path, frames([bytes(size), b"next"])) == [bytes(size), b"next"]


@pytest.mark.parametrize("name", COMPRESSORS)
def test_joined_streams_and_padding(tmp_path, name):
    compress = COMPRESSORS[name]
    data = (
        compress(PLAIN[:20])
        + compress(b"")
        + compress(PLAIN[20:])
        + bytes(3)
        + compress(PLAIN)
        + bytes(200_000)
    )
    assert read(tmp_path, data) == PAYLOADS * 2


def test_gzip_members_that_end_anywhere_in_a_read(tmp_path):
    payloads = [b"%d" % i for i in range(60_000)]
    members = []
    for payload in payloads:
        with gzip.GzipFile("a name", "wb", 1, buffer := io.BytesIO()) as member:
            member.write(frames([payload]))
        members.append(buffer.getvalue())
    assert read(tmp_path, b"".join(members)) == payloads


@pytest.mark.parametrize("data", [b"", zlib.compress(b""), gzip.compress(b"", mtime=0)])
def test_empty_shards(tmp_path, data):
    assert read(tmp_path, data) == []


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compressed_file_cut_anywhere(tmp_path, name):
    data = COMPRESSORS[name](PLAIN)
    for size in range(1, len(data)):
        records, _ = read_until_error(put(tmp_path / "data", data[:size]))
        assert records == PAYLOADS[: len(records)]


def test_writer_that_was_flushed_and_never_closed(tmp_path):
    deflater = zlib.compressobj(wbits=31)
    records, message = read_until_error(
        put(tmp_path / "data", deflater.compress(PLAIN) + deflater.flush(zlib.Z_SYNC_FLUSH))
    )
    assert records == PAYLOADS and "no end mark" in message


@pytest.mark.parametrize("tail", [b"junk after the stream", None])
def test_all_records_come_before_a_fault_at_the_end_of_gzip(tmp_path, tail):
    payloads = [b"%d" % i for i in range(100_000)]
    data = gzip.compress(frames(payloads), 1)
    records, message = read_until_error(put(tmp_path / "data", data + tail if tail else data[:-8] + bytes(8)))
    assert records == payloads and "gzip stream is" in message


def starts():
    return [len(frames(PAYLOADS[:count])) for count in range(len(PAYLOADS))]


def test_plain_file_cut_anywhere_but_between_records(tmp_path):
    for size in set(range(len(PLAIN))) - set(starts()):
        records, message = read_until_error(put(tmp_path / "data", PLAIN[:size]))
        start = max(start for start in starts() if start < size)
        assert frames(records) == PLAIN[:start] and f"offset {start}:" in message


def test_any_flipped_bit(tmp_path):
    for at in range(len(PLAIN)):
        damaged = bytearray(PLAIN)
        damaged[at] ^= 1 << at % 8
        records, message = read_until_error(put(tmp_path / "data", damaged))
        start = max(start for start in starts() if start <= at)
        assert frames(records) == PLAIN[:start] and f"offset {start}:" in message


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data", PLAIN)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "looks"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"a,b\n1,2\n" * 9, "CSV"),
        (b"a,b\n", "CSV"),
        (gzip.compress(b"a,b\n1,2\n" * 9), "CSV"),
        (zipped(), "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_look_like(tmp_path, data, looks):
    _, message = read_until_error(put(tmp_path / "data", data))
    assert "not a TFRecord file" in message and looks in message


@pytest.mark.parametrize("length", [10**12, 2**31 + 1, 2**64 - 1])
def test_header_that_claims_too_much(tmp_path, length):
    assert (
        "over the limit of 2 GiB" in read_until_error(put(tmp_path / "data", header(length) + bytes(99)))[1]
    )


@pytest.mark.parametrize(
    "options",
    ["GZIP", "gZip", 2, TFRecordCompressionType.GZIP, TFRecordOptions("gzip"), tf.io.TFRecordOptions("GZIP")],
)
def test_named_compression_must_agree(tmp_path, options):
    assert read(tmp_path, gzip.compress(PLAIN), options=options) == PAYLOADS
    with pytest.raises(DataError, match="gzip was named, but the file is compressed with zlib"):
        read(tmp_path, zlib.compress(PLAIN), options=options)
    with pytest.raises(DataError, match="the file is not compressed"):
        read(tmp_path, PLAIN, options=options)


def test_unknown_compression_and_missing_file(tmp_path):
    with pytest.raises(ValueError, match="unknown compression 'rar'"):
        TFRecordOptions("rar")
    with pytest.raises(FileNotFoundError, match="absent"):
        tf_record_iterator(tmp_path / "absent")
    assert [int(kind) for kind in TFRecordCompressionType] == [0, 1, 2]
    assert tfr_beam.TFRecordCompressionType.ZLIB == tf.compat.v1.io.TFRecordCompressionType.ZLIB


def test_reference_framing_is_tensorflows(tmp_path):
    assert write(tmp_path / "data", PAYLOADS).read_bytes() == PLAIN and tf_read(tmp_path / "data") == PAYLOADS
