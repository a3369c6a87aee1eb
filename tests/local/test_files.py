"""Writing single files and datasets, and fetching records by position."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfr_beam
from tests.support.data import example, frames, numbered, put, shards, snapshot, tf_read, write
from tfr_beam import DataError, TFRecordOptions, TFRecordWriter, read_record, tf_record_iterator
from tfr_beam.local import passes, positions

PAYLOADS = [random.Random(i).randbytes(size) for i, size in enumerate([0, 1, 100, 2_000_000, *[900] * 3000])]


def test_uncompressed_output_is_tensorflows_byte_for_byte(tmp_path):
    with TFRecordWriter(tmp_path / "ours") as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    assert (tmp_path / "ours").read_bytes() == write(tmp_path / "theirs", PAYLOADS).read_bytes()


@pytest.mark.parametrize("level", [None, 0, 1, 9])
@pytest.mark.parametrize(("name", "compression"), [("a", 0), ("a.gz", "GZIP"), ("a.deflate", "zlib")])
def test_flush_and_close(tmp_path, name, compression, level):
    writer, seen = TFRecordWriter(tmp_path / name, TFRecordOptions(compression, level)), []
    writer.write(reused := bytearray(b"one"))
    reused[:] = b"two"
    writer.write("é")
    writer.flush()
    try:
        seen.extend(tf_record_iterator(tmp_path / name))
    except DataError as error:
        assert compression and "no end mark" in str(error)
    assert seen == [b"one", "é".encode()]
    writer.write(PAYLOADS[3])
    writer.close()
    writer.close()
    assert tf_read(tmp_path / name) == [*seen, PAYLOADS[3]]
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


def test_a_writer_that_is_never_closed_loses_nothing(tmp_path):
    code = (
        "import sys, tfr_beam; writer = tfr_beam.TFRecordWriter(sys.argv[1], 'GZIP'); writer.write(b'kept')"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.gz"], check=True)
    assert list(tf_record_iterator(tmp_path / "a.gz")) == [b"kept"]


def test_writer_refuses_what_it_cannot_write(tmp_path):
    with pytest.raises(OSError, match="cannot write"):
        TFRecordWriter(tmp_path)
    with TFRecordWriter(tmp_path / "a") as writer, pytest.raises(TypeError):
        writer.write(5)


def test_write_dataset(tmp_path):
    payloads = [b"%d\0" % i for i in range(1000)]
    dataset = tf.data.Dataset.from_tensor_slices(payloads)
    assert tfr_beam.write_dataset(dataset, tmp_path / "one.gz", "GZIP") == [str(tmp_path / "one.gz")]
    assert tf_read(tmp_path / "one.gz") == payloads
    paths = tfr_beam.write_dataset(dataset, tmp_path / "set/part", num_shards=3)
    assert sorted(snapshot(tmp_path / "set")) == [f"part-0000{i}-of-00003" for i in range(3)]
    assert [tf_read(path) for path in paths] == [payloads[i::3] for i in range(3)]
    assert [
        tf_read(path) for path in tfr_beam.write_dataset(dataset.take(0), tmp_path / "set/part", num_shards=3)
    ] == [[]] * 3
    with pytest.raises(OSError, match="already exists"):
        tfr_beam.write_dataset(dataset, tmp_path / "set/part", num_shards=2)
    with pytest.raises(ValueError, match="num_shards"):
        tfr_beam.write_dataset(dataset, tmp_path / "other", num_shards=0)


def test_write_dataset_takes_only_scalar_strings(tmp_path):
    strings = tf.data.Dataset.from_tensors([b"a", b"b"])
    cases = [
        (tf.data.Dataset.range(3), r"shape \(\) and type int64"),
        (strings, r"shape \(2,\) and type string"),
        ([b"a"], "list"),
    ]
    for dataset, found in cases:
        with pytest.raises(TypeError, match=found):
            tfr_beam.write_dataset(dataset, tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def shard_set(tmp_path, write_set):
    payloads, _ = numbered(30)
    write_set(payloads, 3)
    return tmp_path / "set", payloads


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("indexed", [True, False])
def test_every_record_by_position(shard_set, cli, manifest, indexed):
    folder, payloads = shard_set
    if indexed:
        cli("index", folder)
    if not manifest:
        next(folder.glob("_*")).unlink()
    assert [read_record(folder, index) for index in range(30)] == payloads
    assert cli("get", folder, "--index", 17, "--flat").rows[0]["id"] == 17
    with pytest.raises(IndexError, match="the input has 30 records"):
        read_record(folder, 30)
    with pytest.raises(IndexError, match="negative"):
        read_record(folder, -1)


def test_a_manifest_and_an_index_spare_the_reading(shard_set, cli, monkeypatch):
    folder, payloads = shard_set
    cli("index", folder)
    for module in (passes, positions):
        monkeypatch.setattr(module, "read_blocks", None)
    assert cli("count", folder).out == "30\n" and read_record(folder, 29) == payloads[29]


def test_index_is_dalis_and_is_never_trusted_blindly(tmp_path, cli):
    path = put(tmp_path / "data", frames([b"a", b"bcd", b""]))
    cli("index", path)
    assert (tmp_path / "data.idx").read_text() == "0 17\n17 19\n36 16\n"
    for index in (
        "0 17\r\n17 19\r\n36 16",
        "0 17\n",
        "0 20\n20 16\n36 16\n",
        "0 17\n36 16\n",
        "junk",
        "",
        "0 52\n",
        "0 17\n0 17\n17 19\n36 16\n",
    ):
        put(tmp_path / "data.idx", index)
        assert [read_record(path, i) for i in range(3)] == [b"a", b"bcd", b""]
    put(tmp_path / "data.idx", "0 17\n17 19\n36 16\n")
    put(path, path.read_bytes().replace(b"bcd", b"bXd"))
    with pytest.raises(DataError, match="offset 17"):
        read_record(path, 1)
    assert "compressed with gzip" in cli("index", write(tmp_path / "z", [b"a"], "GZIP"), status=1).err


def test_index_of_many_records(tmp_path, cli):
    path = put(tmp_path / "part", frames(payloads := [b"%d" % i for i in range(200_000)]))
    cli("index", path)
    assert shards(tmp_path)[1].stat().st_size > 2 << 20
    assert all(read_record(path, i) == payloads[i] for i in (0, 1, 99_999, 104_857, 199_999))


def test_read_example_and_sequence_example(tmp_path):
    path = write(
        tmp_path / "data", [plain := example(a=1), sequence := example({"a": 1}, {"b": [[2]]}), b"junk"]
    )
    assert tfr_beam.read_example(path) == tf.train.Example.FromString(plain)
    assert tfr_beam.read_sequence_example(path, 1) == tf.train.SequenceExample.FromString(sequence)
    with pytest.raises(DataError, match="read_sequence_example"):
        tfr_beam.read_example(path, 1)
    with pytest.raises(DataError, match=r"offset \d+: not an Example"):
        tfr_beam.read_example(path, 2)


@pytest.mark.parametrize("record", [tf.constant(b"abc"), np.array([b"abc"], object), np.arange(3), 3])
def test_the_writer_takes_only_bytes(tmp_path, record):
    with TFRecordWriter(tmp_path / "data") as writer, pytest.raises(TypeError, match="must be bytes"):
        writer.write(record)


def test_an_index_does_not_outlive_its_file(tmp_path, cli):
    before, after = [b"a" * 17, b"", b"b", b"c"], [b"", b"d", b"e" * 17, b"f"]
    for payloads in (before, after):
        cli(
            "reshard",
            "--input",
            write(tmp_path / "in", payloads),
            "--output",
            f"{tmp_path}/out/",
            "--overwrite",
        )
        assert not list(tmp_path.glob("out/*.idx"))
        cli("index", tmp_path / "out")
    path = put(tmp_path / "data", frames([b"a" * 16, b"b", b"c", b""]))
    cli("index", path)
    os.utime(tmp_path / "data.idx", (0, 0))
    put(path, frames([b"", b"", b"b", b"c" * 17]))
    assert read_record(path, 1) == b""


@pytest.mark.parametrize("times_tell", [True, False])
def test_a_file_of_equal_size_moved_over_an_indexed_one(tmp_path, cli, times_tell):
    """Record 2 of the old file lies exactly where record 1 of the new one does."""
    tail = [b"same"] * 20 if times_tell else []
    new = put(tmp_path / "new", frames([b"a" * 16, b"b", b"", b"c", *tail]))
    path = put(tmp_path / "data", frames([b"", b"", b"x", b"y" * 17, *tail]))
    cli("index", path)
    time.sleep(0.02)  # A file system's clock moves in steps.
    new.replace(path)
    if not times_tell:
        (tmp_path / "data.idx").touch()
    assert read_record(path, 2) == b""


def in_a_fork(work):
    """Whether it succeeded. Only our own code runs there, so the threads of this process do not matter."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def write_all(writer, payloads, close=True):
    for payload in payloads:
        writer.write(payload)
    writer.close() if close else writer.flush()


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("before", [0, 3, 2000])
def test_a_forked_child_can_finish_its_parents_writer(tmp_path, name, before):
    writer = TFRecordWriter(tmp_path / name, "GZIP" if "." in name else "")
    for payload in PAYLOADS[:before]:
        writer.write(payload)
    assert in_a_fork(writer.close)  # One that wrote nothing leaves the file alone.
    assert in_a_fork(lambda: write_all(writer, PAYLOADS[before:]))
    writer.close()
    assert list(tf_record_iterator(tmp_path / name)) == tf_read(tmp_path / name) == PAYLOADS


def test_processes_can_take_turns_on_a_plain_file_and_never_spoil_a_compressed_one(tmp_path):
    plain, compressed = TFRecordWriter(tmp_path / "a"), TFRecordWriter(tmp_path / "a.gz", "GZIP")
    for writer in (plain, compressed):
        writer.write(b"0")
        assert in_a_fork(lambda writer=writer: write_all(writer, [b"1"]))
        writer.write(b"2")
    assert in_a_fork(lambda: write_all(plain, [b"3"], close=False))
    write_all(plain, [b"4"])
    assert tf_read(tmp_path / "a") == [b"0", b"1", b"2", b"3", b"4"]
    with pytest.raises(OSError, match="another process"):
        compressed.close()
    assert tf_read(tmp_path / "a.gz") == [b"0", b"1"]


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_threads_can_share_a_writer(tmp_path, name):
    shares = [[b"%d %d" % (thread, i) + PAYLOADS[9 + i % 99] for i in range(8000)] for thread in range(4)]
    with (
        TFRecordWriter(tmp_path / name, "GZIP" if "." in name else "") as writer,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(lambda share: write_all(writer, share, close=False), shares))
    found = tf_read(tmp_path / name)
    assert [[payload for payload in found if payload[0] == share[0][0]] for share in shares] == shares
