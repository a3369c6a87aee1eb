"""Output that would be read together with, or hidden by, what earlier runs left in its directory."""

import apache_beam as beam
import pytest

import tfr_beam
from tests.support.data import numbered, pipeline, put, snapshot, tf_read_all, write

PAYLOADS, ROWS = numbered(100)
TRAIN_EVAL = {"splits": "train:8,eval:2"}
TRAINING_TEST = {"splits": "training:9,test:1"}
SHARD = "part-00000-of-00001"


@pytest.mark.parametrize(
    ("first_prefix", "first_options", "second_options", "message"),
    [
        ("", TRAIN_EVAL, TRAINING_TEST, "eval is an earlier split.*'train'"),
        ("", {"splits": "fit:1,check:1"}, TRAINING_TEST, "check is an earlier split"),
        ("", TRAIN_EVAL | {"manifest": True}, TRAINING_TEST, "eval is an earlier split"),
        ("", TRAIN_EVAL | {"file_name_suffix": ".tfrec"}, TRAINING_TEST, "eval is an earlier split"),
        ("other", TRAIN_EVAL, TRAINING_TEST, "eval is an earlier split"),
        ("other", TRAIN_EVAL, {"splits": "train:1,test:1"}, "eval is an earlier split"),
        ("", {}, TRAIN_EVAL, "would stay beside the subdirectories"),
        ("other", {"file_name_suffix": ".tfrec"}, TRAIN_EVAL, "would stay beside the subdirectories"),
        ("", {"splits": "fit:1,check:1"}, {}, "check is an earlier split"),
        ("other", TRAIN_EVAL, {}, "eval is an earlier split"),
    ],
    ids=str,
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_write_examples_other_layout_in_directory_is_refused(
    tmp_path, first_prefix, first_options, second_options, message, overwrite
):
    tfr_beam.write_examples(ROWS, f"{tmp_path}/{first_prefix}", **first_options)
    before = snapshot(tmp_path)
    with pytest.raises(tfr_beam.StorageError, match=message):
        tfr_beam.write_examples(ROWS, f"{tmp_path}/", overwrite=overwrite, **second_options)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("first_options", [TRAIN_EVAL, {}], ids=str)
def test_writers_other_layout_in_directory_is_refused(tmp_path, cli, first_options):
    output, source = f"{tmp_path}/out/", write(tmp_path / "in", PAYLOADS)
    tfr_beam.write_examples(ROWS, output, file_name_suffix=".tfrecords", **first_options)
    with pytest.raises(tfr_beam.StorageError, match="earlier"):
        _ = pipeline() | beam.Create(PAYLOADS) | tfr_beam.WriteToTFRecord(output, **TRAINING_TEST)
    for flags in ([], ["--overwrite"]):
        command = "reshard", source, "--output", output, "--splits=training:9,test:1", *flags
        assert "earlier" in cli(*command, status=1).err


@pytest.mark.parametrize(("job", "suffix"), [("to-json", ".jsonl"), ("to-parquet", ".parquet")])
def test_conversion_other_splits_in_directory_is_refused(tmp_path, cli, job, suffix):
    for name in ("training", "test"):
        write(tmp_path / f"in/{name}.record", PAYLOADS)
    put(tmp_path / f"out/eval/{SHARD}{suffix}", "")
    assert "eval is an earlier split" in cli(job, tmp_path / "in", "--output", tmp_path / "out", status=1).err


@pytest.mark.parametrize(
    "runs",
    [
        [("train/", {}), ("test/", {})],
        [("a/", TRAIN_EVAL), ("b/", TRAINING_TEST), ("", TRAIN_EVAL)],
        [("day1", TRAIN_EVAL), ("day2", TRAIN_EVAL)],
        [("test/holdout", {}), ("", TRAIN_EVAL)],
        [("a/", {}), ("b/", {}), ("other", {})],
    ],
    ids=str,
)
def test_write_examples_independent_outputs_in_one_parent_are_written(tmp_path, runs):
    for prefix, options in runs:
        tfr_beam.write_examples(ROWS, f"{tmp_path}/{prefix}", **options)
    assert sum(1 for _ in tfr_beam.tf_record_iterator(tmp_path / "**")) == len(runs) * len(ROWS)


def test_write_examples_splits_beside_their_input_are_written(tmp_path):
    source = tfr_beam.Dataset(write(tmp_path / "all.tfrecord", PAYLOADS))
    tfr_beam.write_examples(source, f"{tmp_path}/", **TRAIN_EVAL)
    assert len(tf_read_all(tmp_path / "train") + tf_read_all(tmp_path / "eval")) == len(PAYLOADS)


@pytest.mark.parametrize("partition", ["day={}", "year=1/day={}"])
def test_reshard_new_partition_beside_earlier_partitions_is_written(tmp_path, cli, partition):
    write(tmp_path / "out" / partition.format(1) / f"{SHARD}.tfrecords", PAYLOADS[:1])
    write(tmp_path / "in" / partition.format(2) / "a", PAYLOADS[1:2])
    cli("reshard", tmp_path / "in", "--output", tmp_path / "out")
    assert [row["day"] for row in tfr_beam.Dataset(tmp_path / "out")] == [1, 2]


@pytest.mark.parametrize("earlier", ["month=1", "train", "train/day=1", "day=2/hour=1"])
def test_reshard_new_partition_beside_other_layout_is_refused(tmp_path, cli, earlier):
    write(tmp_path / "out" / earlier / f"{SHARD}.tfrecords", PAYLOADS[:1])
    write(tmp_path / "in/day=2/a", PAYLOADS[:1])
    error = cli("reshard", tmp_path / "in", "--output", tmp_path / "out", status=1).err
    assert f"{earlier} is an earlier" in error
