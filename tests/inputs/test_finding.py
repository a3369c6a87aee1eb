"""From paths to files: folders, globs, shard sets and manifests."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support.data import example, frames, make, put, tf_read_all, write
from tfr_beam import DataError, UsageError, tf_record_iterator, tfr_read_to_json

SAMPLE = Path(__file__).parents[1] / "data/manifest_v1"


def read(inputs):
    return [payload.decode() for payload in tf_record_iterator(inputs)]


def test_a_path_is_literal_before_it_is_a_glob(tmp_path):
    make(tmp_path, "data[1].tfrecord", "data1.tfrecord", "data2.tfrecord", "d[x]/a")
    assert read(tmp_path / "data[1].tfrecord") == ["data[1].tfrecord"]
    assert read(tmp_path / "data[2].tfrecord") == ["data2.tfrecord"]
    assert read(tmp_path / "d[x]") == ["d[x]/a"]


def test_numbered_shards_are_read_whatever_their_suffix(tmp_path):
    make(tmp_path, "x-00000-of-00002.pb", "x-00001-of-00002.pb")
    assert len(read(tmp_path)) == 2
    put(tmp_path / "x-00001-of-00002.pb", b"damaged beyond recognition" * 9)
    with pytest.raises(DataError, match=r"x-00001-of-00002\.pb"):
        read(tmp_path)


def test_a_gap_matters_only_in_a_whole_set(tmp_path, cli):
    make(tmp_path, "p-00000-of-00003.tfr", "p-00002-of-00003.tfr")
    for whole in (tmp_path, tmp_path / "p@3", tmp_path / "p@3.tfr"):
        with pytest.raises(DataError, match="1 of 3 shards missing, such as 00001-of-00003"):
            read(whole)
    assert len(read(tmp_path / "p-*")) == len(read(list(tmp_path.iterdir()))) == 2
    ran = cli("count", tmp_path)
    assert ran.out == "2\n" and "shards missing" in ran.err


def test_shards_may_count_from_one(tmp_path):
    make(tmp_path, "p-00001-of-00002", "p-00002-of-00002")
    assert len(read(tmp_path)) == 2


@pytest.mark.parametrize(
    ("other", "message"),
    [("p-00000-of-00004", "-of-00001 and -of-00004 are mixed"), ("p-00000-of-00001.gz", "same shard")],
)
def test_mixed_sets(tmp_path, cli, other, message):
    make(tmp_path, "p-00000-of-00001", other)
    for inputs in (tmp_path, tmp_path / "p-*"):
        with pytest.raises(DataError, match=message):
            read(inputs)
    for command in ("count", "read"):
        result = cli(command, tmp_path, status=1)
        assert message in result.err
        assert not result.out


def test_name_at_n_selects_one_set(tmp_path):
    make(tmp_path, "p-00000-of-00001", "p-00000-of-00002", "p-00001-of-00002", "pp-00000-of-00002")
    assert read(tmp_path / "p@2") == ["p-00000-of-00002", "p-00001-of-00002"]


def test_nothing_to_read(tmp_path):
    put(tmp_path / "done/_SUCCESS", b"")
    make(tmp_path, "deep/one/train/a", "deep/two/eval/a")
    cases = {
        "absent*": "no files found",
        "done": "_SUCCESS",
        "done/*": "_SUCCESS",
        "deep": "'one', 'two'",
        "p@3": "no files",
    }
    for pattern, message in cases.items():
        with pytest.raises(FileNotFoundError, match=message):
            read(tmp_path / pattern)


def test_spellings_of_a_path(tmp_path):
    make(tmp_path, "my data/日本 é")
    (tmp_path / "link").symlink_to(tmp_path / "my data")
    folder = tmp_path / "my data"
    for path in (
        folder,
        f"file://{folder}",
        folder.as_uri(),
        tmp_path / "link",
        tmp_path / "l*/*",
        tmp_path / "**/*é",
        [folder, f"{folder}/./"],
    ):
        assert read(path) == ["my data/日本 é"]


def test_version_1_manifest_still_opens(tmp_path, cli):
    folder = shutil.copytree(SAMPLE, tmp_path / "set")
    assert read(folder) == ["zero", "one", "two", "three"] and cli("count", folder).out == "4\n"
    cli("verify", "--input", folder)
    put(folder / "part-00000-of-00002.tfrecords", frames([b"zero"]))
    for inputs in (folder, folder / "part-00000-of-00002.tfrecords", folder / "part*"):
        with pytest.raises(DataError, match="has 20 bytes, but its manifest says 58"):
            read(inputs)


def test_todays_manifest_is_version_1(tmp_path, cli):
    cli(
        "reshard",
        "--input",
        write(tmp_path / "in", tf_read_all(SAMPLE)),
        "--output",
        f"{tmp_path}/out/",
        "--num_shards",
        2,
        "--manifest",
    )
    name = "_part.tfrecords.manifest.json"
    assert json.loads((tmp_path / "out" / name).read_text()) == json.loads((SAMPLE / name).read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": "incomplete"}, "this set is incomplete"),
        ({"version": 2}, "upgrade tfr_beam"),
        ({"records": 5}, "do not add up"),
        ({"shards": [{"name": "../elsewhere", "records": 4, "bytes": 1}]}, "plain file name"),
        ({"state": "incomplete", "replaces": ["/etc/passwd"]}, "plain file name"),
    ],
)
def test_manifests_that_are_refused(tmp_path, cli, change, message):
    path = shutil.copytree(SAMPLE, tmp_path / "set") / "_part.tfrecords.manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in cli("count", path.parent, status=1).err


def test_a_manifest_never_decides_what_is_deleted(tmp_path, cli):
    make(tmp_path, "in", "precious", "out/precious")
    names = ["../precious", str(tmp_path / "precious"), "precious"]
    for listed in (names, names[2:]):
        shards = [{"name": name, "records": 0, "bytes": 0} for name in listed]
        manifest = {"version": 1, "state": "incomplete", "records": 0, "shards": shards, "replaces": listed}
        put(tmp_path / "out/_part.tfrecords.manifest.json", json.dumps(manifest))
        cli("reshard", "--input", tmp_path / "in", "--output", tmp_path / "out", "--overwrite")
        assert (tmp_path / "precious").exists() and (tmp_path / "out/precious").exists()


@pytest.mark.parametrize("copy", [".bak", "~", ".orig.gz"])
def test_a_backup_of_a_shard_is_not_read_as_more_data(tmp_path, copy):
    for name in ("p-00000-of-00001.tfrecords", f"p-00000-of-00001.tfrecords{copy}"):
        put(tmp_path / name, frames([b"a"]))
    for named in (tmp_path, tmp_path / "*"):
        with pytest.raises(DataError, match="the same shard"):
            tf_record_iterator(named)


def test_a_set_of_which_only_the_manifest_is_left(tmp_path, cli):
    source = put(tmp_path / "in", frames([example(a=1)]))
    for job, prefix in (("reshard", "a"), ("reshard", "b"), ("to-json", "c")):
        cli(job, "--input", source, "--output", tmp_path / "out" / prefix, "--manifest")
    next(tmp_path.glob("out/c-*")).unlink()
    cli("verify", "--input", tmp_path / "out")
    next(tmp_path.glob("out/b-*")).unlink()
    assert "b-00000-of-00001" in cli("verify", "--input", tmp_path / "out", status=1).err


@pytest.mark.parametrize(
    "copy",
    [
        "x.tfrecords.gz",
        "x.tfrecords.bak",
        "x (1).tfrecords",
        "x.tfrecords.1",
        "Copy of x.tfrecords",
        "x.tfrecords_.gstmp",
        "link",
        "hard link",
    ],
)
def test_one_file_reached_twice(tmp_path, cli, copy):
    original = put(tmp_path / "x.tfrecords", frames([b"a"]))
    if "link" in copy:
        (os.symlink if copy == "link" else os.link)(original, tmp_path / copy)
    else:
        write(tmp_path / copy, [b"a"], "GZIP" if copy.endswith(".gz") else "")
    for inputs in (tmp_path, tmp_path / "*", sorted(tmp_path.iterdir())):
        with pytest.raises(DataError, match="the same shard is also here"):
            read(inputs)
    assert "the same shard" in cli("verify", tmp_path, status=1).err
    assert read(tmp_path / copy) == ["a"]


def test_empty_shards_may_be_links_to_one_file(tmp_path):
    for number in range(2):
        (tmp_path / f"p-0000{number}-of-00002.gz").symlink_to(write(tmp_path / ".blob", [], "GZIP"))
    assert read(tmp_path) == []


def test_a_shell_list_is_checked_as_its_glob_is(tmp_path, cli):
    folder = shutil.copytree(SAMPLE, tmp_path / "set")
    (folder / "part-00001-of-00002.tfrecords").unlink()
    for inputs in (sorted(folder.iterdir()), [folder / "*"]):
        assert "'part-00001-of-00002.tfrecords', not found" in cli("verify", *inputs, status=1).err
    make(tmp_path, "p-00000-of-00001", "p-00000-of-00002", "p-00001-of-00002")
    with pytest.raises(DataError, match="are mixed"):
        read(sorted(tmp_path.glob("p-*")))
    assert len(read([tmp_path / "p@1", tmp_path / "p@2"])) == 3


def test_data_that_the_manifest_does_not_list_is_read_and_named(tmp_path, cli):
    folder = shutil.copytree(SAMPLE, tmp_path / "set")
    assert not cli("count", folder).err
    shutil.copy(folder / "part-00001-of-00002.tfrecords", folder / "extra.tfrecords")
    ran = cli("count", folder)
    assert ran.out == "5\n" and "'extra.tfrecords', which the manifest there does not list" in ran.err


def test_a_manifest_does_not_count_for_a_file_that_took_its_shards_place(tmp_path, cli):
    folder = shutil.copytree(SAMPLE, tmp_path / "set")
    time.sleep(0.02)  # A file system's clock moves in steps.
    put(folder / "part-00000-of-00002.tfrecords", frames([bytes(42)]))
    assert cli("count", folder).out == "2\n"


def test_names_like_those_of_copies_may_hold_other_records(tmp_path):
    for name, payload in (("x", b"a"), ("x.1", b"b"), ("x 2", b"c")):
        put(tmp_path / name, frames([payload]))
    assert sorted(read(tmp_path)) == ["a", "b", "c"]


def test_a_shard_number_beyond_the_count(tmp_path):
    make(tmp_path, "p-00000-of-00001", "p-00007-of-00001")
    with pytest.raises(DataError, match="00007-of-00001: its number is beyond"):
        read(tmp_path)


def test_local_commands_plain_and_gzip_copy_refused_except_inspect(tmp_path, cli):
    for name, compression in (("x.tfrecords", ""), ("x.tfrecords.gz", "GZIP")):
        write(tmp_path / "in" / name, [example(image=b"a")], compression)
    extract_options = ["--features", "image", "--output", tmp_path / "out"]
    for command, *options in (["count"], ["read"], ["get", "--index", 0], ["extract", *extract_options]):
        assert "the same shard is also here" in cli(command, tmp_path / "in", *options, status=1).err
    with pytest.raises(DataError, match="the same shard is also here"):
        list(tfr_read_to_json(tmp_path / "in"))
    assert "the same shard is also here" in cli("inspect", tmp_path / "in").err


@pytest.mark.parametrize("split", ["train[:50%]", "train[10:20]", "train+test", "train[0shard]"])
def test_split_tfds_slice_named_as_unsupported(tmp_path, split):
    make(tmp_path, "train/a.tfrecords", "test/a.tfrecords")
    with pytest.raises(UsageError, match="slices and sums of splits are not supported"):
        tf_record_iterator(tmp_path, split=split)


@pytest.mark.parametrize(("target", "link"), [("val", "test"), ("day=1", "day=2")])
def test_count_directory_linked_to_sibling_is_refused(tmp_path, cli, target, link):
    make(tmp_path, f"{target}/a.tfrecords")
    (tmp_path / link).symlink_to(target)
    assert "the same directory is also here" in cli("count", tmp_path, status=1).err
    assert cli("count", tmp_path / link).out == "1\n"


@pytest.mark.parametrize("name", ["a.tfrecords", "a.bak"])
def test_count_copy_with_other_suffix_is_refused(tmp_path, cli, name):
    put(tmp_path / "a.tfrecord", frames([b"a"]))
    put(tmp_path / name, frames([b"b"]))
    assert cli("count", tmp_path).out == "2\n"
    put(tmp_path / name, frames([b"a"]))
    assert "the same shard is also here" in cli("count", tmp_path, status=1).err


def test_reshard_split_by_partition_key_names_the_remedy(tmp_path, cli):
    write(tmp_path / "in/day=1/a.tfrecords", [example(id=1)])
    options = ["--output", f"{tmp_path}/out/", "--splits", "a:1,b:1", "--split_by", "day"]
    assert "add --select '*'" in cli("reshard", tmp_path / "in", *options, status=2).err
    cli("reshard", tmp_path / "in", *options, "--select", "*")
