"""Which files are data: content decides, and nothing that holds records is passed over unsaid."""

import gzip
import json
import os
import struct
import tarfile

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from tests.inputs.test_finding import read
from tests.support.data import example, frames, make, pipeline, put, snapshot, write
from tfr_beam import DataError, ReadAllFromTFRecord, ReadFromTFRecord, tf_record_iterator

GARBAGE = bytes(range(200))
STRAYS = {
    "LICENSE": "text",
    "README.md": "XGBoost begins as a zlib stream does",
    "labels.csv": "a,b\n1,2\n",
    "labels.csv.gz": gzip.compress(b"a,b\n1,2\n" * 9),
    "x.npy": b"\x93NUMPY\x01\x00" + GARBAGE,
    "_SUCCESS": "",
    "DONE": "",
    ".a.tfrecord.crc": GARBAGE,
    "._a.tfrecord": GARBAGE,
    "a.tfrecord.idx": "0 17\n",
    "part-00000-of-00001.jsonl": "",
    "_schema.pb": "feature { name: 'a' type: INT }",
}


def ways_to_name(folder):
    return folder, folder / "*", sorted(path for path in folder.iterdir() if not path.is_dir())


@pytest.mark.parametrize(
    "names",
    [["_0.tfrecord", "__.tfrecord", "aa.tfrecord"], ["a.pb", "b.pb"], ["_a", "b.json", "c.idx", "d.txt"]],
)
def test_records_are_read_whatever_their_files_are_called(tmp_path, cli, names):
    make(tmp_path, *names)
    assert [read(inputs) for inputs in ways_to_name(tmp_path)] == [names] * 3
    assert cli("count", tmp_path)[1:] == (f"{len(names)}\n", "")
    with pipeline() as p:
        found = p | beam.Create([f"{tmp_path}/*"]) | ReadAllFromTFRecord()
        assert_that(found, equal_to([name.encode() for name in names]))


def test_other_files_are_passed_over_and_listed(tmp_path, cli):
    make(tmp_path, "a.tfrecord", "b.pb")
    for name, data in STRAYS.items():
        put(tmp_path / name, data)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    assert [read(inputs) for inputs in ways_to_name(tmp_path)] == [["a.tfrecord", "b.pb"]] * 3
    assert not cli("count", tmp_path).err
    listed = json.loads(cli("inspect", tmp_path, "--json").out)["passed_over"]
    assert sorted(map(os.path.basename, listed)) == sorted([*STRAYS, "pipe", "link"])
    assert "Passed over  '._a.tfrecord'" in cli("inspect", tmp_path).out
    assert "Passed over 13 other files" in cli("reshard", tmp_path, "--output", tmp_path / "out/part").err


@pytest.mark.parametrize(
    ("name", "named"),
    [
        *((name, name) for name in ("stats.pb", "_stats.pb", "stats_tfrecord", "a.spec", ".copy")),
        *(
            (f"{folder}/0/b", folder)
            for folder in ("_temporary", "beam-temp-x-1", "_part.tfrecords.tmp", "sub")
        ),
    ],
)
def test_records_that_are_not_read_are_named(tmp_path, cli, caplog, name, named):
    make(folder := tmp_path / "in", "a", name)
    ran = cli("count", folder)
    assert ran.out == "1\n" and f"note: passed over '{named}'" in ran.err
    assert f"'{named}'" in cli("verify", folder).err
    for reader in (read, lambda inputs: (pipeline() | ReadFromTFRecord(inputs)).pipeline.run()):
        caplog.clear()
        reader(folder)
        assert len([r for r in caplog.records if r.levelname == "WARNING" and f"'{named}'" in r.message]) == 1
    assert read(folder / name) == [name]


def test_a_temporary_folder_counts_only_below_what_was_given(tmp_path, cli):
    make(tmp_path, "d/a", "d/sub/b", "d/_temporary/0/a", "d/sub/_temporary/b")
    everything = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert read(tmp_path / "d/**") == read(everything) == ["d/a", "d/sub/b"]
    assert read(sorted((tmp_path / "d").iterdir())) == ["d/a", "d/sub/b"]
    assert "'_temporary/0/a', 'sub/_temporary/b'" in cli("count", tmp_path / "d/**").err
    assert read(tmp_path / "d/_temporary/0") == read(tmp_path / "d/_temporary/*/*") == ["d/_temporary/0/a"]


@pytest.mark.parametrize(
    ("good", "damaged", "data"),
    [
        ("a", "b.tfrecord", GARBAGE),
        ("a", "b.TFRecords-00000-of-00001.gz", "text"),
        ("a", "data_tfrecord-00000-of-00001", "text"),
        ("a.pb", "b.pb", GARBAGE),
        ("a.bin.gz", "b.bin", GARBAGE),
        ("shard10", "shard9", GARBAGE),
        ("a", "b", b"?" + frames([b"first", b"second"])[1:]),
        ("a", "b", struct.pack("<Q", 200_000) + bytes(200_008) + frames([b"far from the start"])),
        ("a", "b", frames([b"cut inside its header"])[:9]),
        ("a", "b.gz", b""),
        ("a", "b.gz", GARBAGE),
        ("a", "b", gzip.compress(frames([b"b"]))[:14]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_shard_is_an_error(tmp_path, cli, good, damaged, data):
    make(tmp_path, good)
    put(tmp_path / damaged, data)
    for inputs in ways_to_name(tmp_path):
        with pytest.raises(DataError, match=damaged):
            read(inputs)
    assert damaged in cli("verify", tmp_path, status=1).err


@pytest.mark.parametrize("create", [os.mkfifo, lambda path: path.symlink_to("gone")])
def test_a_shard_that_is_no_file(tmp_path, cli, create):
    make(tmp_path, "a.tfrecord")
    create(tmp_path / "b.tfrecord")
    assert "b.tfrecord: this shard is a" in cli("count", tmp_path, status=1).err


def test_empty_files(tmp_path, cli):
    put(tmp_path / "plain/part-00000-of-00001", b"")
    put(tmp_path / "plain/LICENSE", "text")
    assert read(tmp_path / "plain") == []
    assert "its gzip stream has no end mark" in cli("verify", put(tmp_path / "a.gz", b""), status=1).err
    with pytest.raises(DataError, match="no end mark"):
        list(tf_record_iterator(put(tmp_path / "named", b""), "GZIP"))
    write(tmp_path / "set/p-00000-of-00002", [b"a"], "GZIP")
    put(tmp_path / "set/p-00001-of-00002", b"")
    assert "p-00001-of-00002: the file is cut" in cli("verify", tmp_path / "set", status=1).err
    ran = cli("reshard", tmp_path / "a.gz", "--output", tmp_path / "o", "--dead_letter", tmp_path / "bad")
    assert "Set aside 1 file fault" in ran.err


def test_matches_with_no_data_are_an_error_in_read_all(tmp_path):
    put(tmp_path / "labels.csv", "a,b\n")
    with pytest.raises(FileNotFoundError, match=r"labels\.csv"), pipeline() as p:
        _ = p | beam.Create([f"{tmp_path}/*"]) | ReadAllFromTFRecord()


def hadoop(codec):
    data = frames([example(a=i) for i in range(50)])
    packed = pa.compress(data, codec, asbytes=True)
    return struct.pack(">II", len(data), len(packed)) + packed


@pytest.mark.parametrize(
    ("name", "data", "looks"),
    [
        ("part-r-00000.snappy", hadoop("snappy"), "Hadoop's Snappy or LZ4"),
        ("part-0.tfrecord.lz4", hadoop("lz4_raw"), "Hadoop's Snappy or LZ4"),
        ("a.array_record", bytes.fromhex("83af70d10d884a3f") + bytes(99), "an ArrayRecord"),
        ("train", b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
    ids=["snappy", "lz4", "ArrayRecord", "LFS"],
)
def test_other_formats_are_named_and_never_salvaged(tmp_path, cli, name, data, looks):
    path = put(tmp_path / "in" / name, data)
    for inputs in (path, path.parent):
        for flags in ((), ("--dead_letter", f"{tmp_path}/out/bad")):
            ran = cli("reshard", inputs, "--output", f"{tmp_path}/out/", *flags, status=1)
            assert looks in ran.err and "--dead_letter" not in ran.err and not snapshot(tmp_path / "out")
    cut = put(tmp_path / "cut", frames([b"a"])[:-1])
    assert "found faults in 2 files" in cli("verify", path.rename(tmp_path / "a.tfr"), cut, status=1).err


def test_an_archive_beside_shards_is_named(tmp_path, cli):
    make(tmp_path, "a")
    with tarfile.open(tmp_path / "more.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "a", "b")
    ran = cli("count", tmp_path)
    assert ran.out == "1\n" and "'more.tar.gz'" in ran.err and "a tar archive" in ran.err


def test_real_folders(real_folders, cli):
    ran = cli("count", real_folders / "tf_agents")
    assert ran.out == "18\n" and ".tfrecord.spec'" in ran.err
    splits = "test: 3 records\ntrain: 12 records\nvalidation: 4 records\n"
    assert cli("count", real_folders / "tfds_toy")[1:] == ("19\n", splits)
    assert cli("count", real_folders / "tensorboard")[1:] == ("1203\n", "")


def test_an_unknown_binary_with_no_suffix_is_named(tmp_path, cli):
    make(tmp_path, "train")
    put(tmp_path / "eval", b"?" + gzip.compress(frames([b"a"]), mtime=2**30)[1:])
    assert "'eval'" in cli("count", tmp_path).err


def test_an_index_never_replaces_records(tmp_path, cli):
    make(tmp_path, "a", "a.idx")
    assert "holds records" in cli("index", tmp_path, status=2).err and read(tmp_path) == ["a", "a.idx"]


def test_names_that_are_not_utf8(tmp_path, cli):
    source = put(tmp_path / "in/\udcff.tfrecord", frames([example(a=1)]))
    assert cli("count", source.parent).out == "1\n"
    for inputs in (source, source.parent):
        assert "name is not UTF-8" in cli("reshard", inputs, "--output", tmp_path / "out", status=2).err
