"""What jobs report about their input directories, and what they may add to them."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import tfr_beam
from tests.support.data import numbered, put, snapshot, write
from tests.support.tfds import F, build, their_rows
from tfr_beam.inputs.finding import find_files
from tfr_beam.jobs.summary import describe_merged_sets

PAYLOADS, ROWS = numbered(20)


@pytest.mark.parametrize(
    ("shard", "command"),
    [
        ("d/a.tfrecord", "stats d --output d/x.tfrecord"),
        ("d/a.tfrecord", "stats d --html d/x.tfrec"),
        ("d/a.tfrecord", "stats d --output d/x.gz"),
        ("d/a.tfrecord", "stats d --output d/_schema.pb"),
        ("d/a.tfrecord", "stats d/a.tfrecord --output d/x.tfrecord"),
        ("d/a.tfrecord", "infer-schema d --output d/x.tfrecord"),
        ("d/a.tfrecord", "diff d --against d --output d/_a.tfrecord.manifest.json"),
        ("d/a.pb", "stats d --output d/x.pb"),
        ("d/train/a", "stats d --output d/x.tfrecord"),
        ("d/train/a", "stats d/train --output d/x.tfrecord"),
        ("d/cats/a", "stats d --output d/stats/x.tfrecord"),
    ],
)
def test_single_file_output_that_breaks_a_data_directory_is_refused(
    tmp_path, monkeypatch, cli, shard, command
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / shard, PAYLOADS)
    before = snapshot(tmp_path)
    assert "later reads" in cli(*command.split(), "--overwrite", status=2).err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "stats d --output d/stats.pb",
        "stats d --output out/x.tfrecord",
        "infer-schema d --output d/_schema.pb",
    ],
)
def test_single_file_output_that_readers_skip_is_written(tmp_path, monkeypatch, cli, command):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "d/a.pb", PAYLOADS)
    put(tmp_path / "out/earlier_stats.tfrecord", b"\n\x02\x10\x01")
    cli(*command.split())
    assert list(tfr_beam.Dataset("d").records()) == PAYLOADS


@pytest.mark.parametrize("command", ["to-json", "reshard", "reshard --input_split=train"])
def test_summary_used_sidecars_are_not_listed_as_skipped(tmp_path, cli, command):
    types = {"id": "INT", "name": "BYTES", "xs": "FLOAT"}
    schema = " ".join(f'feature {{ name: "{name}" type: {kind} }}' for name, kind in types.items())
    tfr_beam.write_examples(
        ROWS,
        f"{tmp_path}/in/",
        splits="train:1,test:1",
        manifest=True,
        sidecars={"_schema.pb": schema.encode()},
    )
    put(tmp_path / "in/notes.txt", "text")
    summary = cli(*command.split(), tmp_path / "in", "--output", f"{tmp_path}/out/").err
    assert "1 other file: 'notes.txt'" in summary


@pytest.mark.parametrize(
    ("names", "expected_sets"),
    [
        (["a-0.tfr", "a-1.tfr", "b.tfr"], "'a-*.tfr', 'b.tfr'"),
        (["train/a.tfr", "train/b.tfr", "test/c.tfr"], "'a.tfr', 'b.tfr'"),
        (["a-9.tfr", "a-10.tfr.gz"], None),
        (["train.tfr", "test.tfr"], None),
        (["day=1/a.tfr", "day=2/b.tfr"], None),
        ([f"part-0-{x * 8}-{x * 4}-4{x * 3}-{x * 4}-{x * 12}-c000.tfr" for x in "ab"], None),
    ],
    ids=str,
)
def test_describe_merged_sets_names_sets_that_share_a_split(tmp_path, names, expected_sets):
    for name in names:
        write(tmp_path / name, [name.encode()])
    expected = [f"Merged 2 differently named sets: {expected_sets}"] if expected_sets else []
    assert list(describe_merged_sets(find_files(tmp_path))) == expected


def test_summary_differently_named_sets_are_named(tmp_path, cli):
    files = [write(tmp_path / f"in/{name}.tfrecords", PAYLOADS) for name in ("fit", "check")]
    summary = cli("reshard", tmp_path / "in", "--output", f"{tmp_path}/out/").err
    assert "Merged 2 differently named sets: 'check.tfrecords', 'fit.tfrecords'" in summary
    assert list(describe_merged_sets(find_files(files))) == []


def test_reshard_different_compatible_schemas_keep_shapes(tmp_path, cli):
    tfr_beam.write_examples([{"x": [[1, 2], [3, 4]]}], f"{tmp_path}/in/train/")
    tfr_beam.write_examples([{"x": [[5, 6], [7, 8]], "y": 1}], f"{tmp_path}/in/test/")
    cli("reshard", tmp_path / "in", "--output", f"{tmp_path}/out/")
    assert tfr_beam.Dataset(tmp_path / "out/train")[0]["x"].tolist() == [[1, 2], [3, 4]]
    assert tfr_beam.Dataset(tmp_path / "out/test")[0]["y"] == 1


def test_reshard_schema_for_only_some_inputs_is_refused_unless_shapes_are_dropped(tmp_path, cli):
    tfr_beam.write_examples([{"x": [[1, 2], [3, 4]]}], f"{tmp_path}/in/train/")
    tfr_beam.write_examples([{"x": [5]}], f"{tmp_path}/in/test/")
    command = "reshard", tmp_path / "in", "--output", f"{tmp_path}/out/"
    message = cli(*command, status=2).err
    assert (
        f"the shape of 'x' that {tmp_path}/in/train/_schema.pb declares; reshard them separately" in message
    )
    for flags in ([], ["--input_split=train"]):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        cli(*command, *flags, "--write_schema=false")
        assert list((tmp_path / "out").rglob("_schema.pb")) == []


def test_to_json_file_of_another_type_gets_no_dead_letter_advice(tmp_path, cli):
    event = tf.compat.v1.Event(wall_time=1.6e9, file_version="brain.Event:2").SerializeToString()
    for path in (put(tmp_path / "a.csv", "a,b\n1,2\n"), write(tmp_path / "events", [event])):
        assert "--dead_letter" not in cli("to-json", path, "--output", f"{tmp_path}/out/", status=1).err


def test_reshard_where_that_empties_a_tfds_split_omits_it(tmp_path, cli):
    rows = {"train": [{"x": 1}, {"x": 2}], "test": [{"x": 9}]}
    source, output = build(tmp_path / "in", {"x": F.Scalar(np.int64)}, rows), tmp_path / "out"
    command = "reshard", source, "--output", f"{output}/", "--overwrite", "--num_shards=3"
    assert "empty, so left out of dataset_info.json: 'test'" in cli(*command, "--where=x < 5").err
    assert list(tfds.builder_from_directory(str(output)).info.splits) == ["train"]
    assert sorted(row["x"] for row in their_rows(output, "train")) == [1, 2]
    assert cli("count", output) == (0, "2\n", "")

    assert "'test', 'train'" in cli(*command, "--where=x < 0").err
    assert list(tfds.builder_from_directory(str(output)).info.splits) == []
    assert cli("count", output).out == "0\n"
    cli(*command)
    assert their_rows(output, "test") == rows["test"]
