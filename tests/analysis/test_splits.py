"""Splitting records for training, by TFX's rule."""

import bisect
import hashlib
import random
import re
from contextlib import nullcontext

import apache_beam as beam
import pytest
import tensorflow as tf

from tests.support import wire
from tests.support.data import (
    RETRIED,
    example,
    frames,
    json_rows,
    pipeline,
    put,
    snapshot,
    tf_read_all,
    write,
)
from tests.support.reference import expected_content
from tfr_beam import DataError, WriteToTFRecord, write_examples
from tfr_beam.analysis.split_check import refuse_uneven_splits
from tfr_beam.analysis.splits import SplitRule, Splitter
from tfr_beam.records.block import Block
from tfr_beam.writing.split_names import parse_splits

PAYLOADS = [b"%d " % i + random.Random(i).randbytes(i * 13 % 90) for i in range(1200)]


def split_of(key):
    return ["train", "eval", "test"][bisect.bisect([7, 9, 10], int(hashlib.sha256(key).hexdigest(), 16) % 10)]


def test_splits_follow_tfxs_rule(tmp_path, reshard):
    write(tmp_path / "in/a", PAYLOADS)
    reshard("--splits", "train:7,eval:2,test:1", "--num_shards", 3, *RETRIED)
    reshard(
        "--splits=train:7,eval:2,test:1",
        "--shuffle",
        "--sharding=round_robin",
        "--shard_size=5kB",
        "--compression=gzip",
        out="all",
    )
    for name in ("train", "eval", "test"):
        expected = [payload for payload in PAYLOADS if split_of(payload) == name]
        assert tf_read_all(tmp_path / "out" / name) == expected
        assert (shuffled := tf_read_all(tmp_path / "all" / name)) != expected and sorted(shuffled) == sorted(
            expected
        )


def test_split_by_a_feature_however_it_is_encoded(tmp_path, reshard):
    generator = wire.Generator(random.Random(0), 0.3)
    payloads = [generator.record(i % 2) for i in range(600)]
    keys = [tf.train.SequenceExample.FromString(payload).context.feature["f"] for payload in payloads]
    for key in keys:
        key.DiscardUnknownFields()
    write(tmp_path / "in/a", payloads)
    flags = "--splits", "train:7,eval:2,test:1", "--split_by", "f"
    assert "feature 'f': expected a value to split by" in reshard(*flags, status=1).err
    reshard(*flags, "--dead_letter", f"{tmp_path}/bad/")
    for name in ("train", "eval", "test"):
        expected = [
            p
            for p, key in zip(payloads, keys, strict=True)
            if key.WhichOneof("kind") and split_of(key.SerializeToString()) == name
        ]
        assert tf_read_all(tmp_path / "out" / name) == expected != []
    assert len(json_rows(tmp_path / "bad")) == sum(not key.WhichOneof("kind") for key in keys)


@pytest.mark.parametrize(
    "flag", ["--splits=a", "--splits=a:0,b:1", "--splits=a:1,A:1", "--splits=../a:1", "--split_by=x"]
)
def test_bad_splits(tmp_path, reshard, flag):
    write(tmp_path / "in/a", [b"a"])
    assert "splits" in reshard(flag, status=2).err


@pytest.mark.parametrize("first", [(), ("--manifest",)])
def test_an_earlier_split_never_stays_beside_new_ones(tmp_path, reshard, first):
    write(tmp_path / "in/a", PAYLOADS)
    reshard("--splits", "train:8,eval:1,test:1", *first)
    assert "out/eval is an earlier" in reshard("--splits", "train:9,test:1", "--overwrite", status=1).err
    reshard("--splits", "train:1,eval:1,test:1,more:1", "--overwrite")


def test_the_input_beside_the_splits_is_no_earlier_split(tmp_path, reshard, cli):
    write(tmp_path / "in/a", PAYLOADS)
    reshard(out="data/all")
    for _ in range(2):
        cli(
            "reshard", tmp_path / "data/all", "--output", tmp_path / "data", "--splits=a:1,b:1", "--overwrite"
        )
    assert sorted(tf_read_all(tmp_path / "data/a") + tf_read_all(tmp_path / "data/b")) == sorted(PAYLOADS)


def test_equal_examples_share_a_split_however_they_are_encoded(tmp_path, reshard):
    payloads = [
        wire.Generator(random.Random(i), 0.2, [oddity]).record(i % 2)
        for oddity in wire.ODDITIES
        for i in range(40)
    ]
    payloads += [tf.train.SequenceExample.FromString(payload).SerializeToString() for payload in payloads]
    payloads += [tf.compat.v1.Event(step=step).SerializeToString() for step in range(99)]
    write(tmp_path / "in/a", payloads)
    ran = reshard("--splits", "train:7,eval:2,test:1")
    for name in ("train", "eval", "test"):
        expected = [payload for payload in payloads if split_of(expected_content(payload)) == name]
        assert (
            tf_read_all(tmp_path / "out" / name) == expected
            and f"{name}: {len(expected):,} records" in ran.err
        )


@pytest.mark.parametrize("again", ["val:5,test:5", "val:9,test:1", "val:900000,test:100000,rest:1000000"])
def test_splitting_a_split_again_needs_a_salt(tmp_path, cli, again):
    """With the second weights no split would be empty, but they would be halves."""
    source = put(tmp_path / "in", frames([b"%d" % i for i in range(5000)]))
    total = sum(parse_splits(again).values())
    cli(
        "reshard",
        source,
        "--output",
        f"{tmp_path}/first/",
        f"--splits=train:{total * 4 // 5},hold:{total // 5}",
    )
    command = "reshard", tmp_path / "first/hold", "--output", f"{tmp_path}/out/", "--splits", again
    assert "--split_salt" in cli(*command, status=1).err and not snapshot(tmp_path / "out")
    cli(*command, "--split_salt", "é")
    assert tf_read_all(tmp_path / "out/val") == [
        payload
        for payload in tf_read_all(tmp_path / "first/hold")
        if int(hashlib.sha256("é".encode() + payload).hexdigest(), 16) % total < parse_splits(again)["val"]
    ]


LABELED_ROWS = [{"id": index, "label": index % 2} for index in range(100)]
EMPTY_SPLIT_ERROR = "'eval' would be empty.* 20 of the 100 records.*'label' has only 2 distinct values"


def test_reshard_split_by_two_labels_fails_before_commit(tmp_path, reshard):
    write(tmp_path / "in/a", map(example, LABELED_ROWS))
    result = reshard("--splits=train:8,eval:2", "--split_by=label", status=1)
    assert re.search(f"{EMPTY_SPLIT_ERROR}.*--split_by", result.err)
    assert not snapshot(tmp_path / "out")


def test_write_to_tfrecord_split_by_two_labels_fails_before_commit(tmp_path):
    with pytest.raises(Exception, match=EMPTY_SPLIT_ERROR), pipeline() as p:
        records = p | beam.Create(list(map(example, LABELED_ROWS)))
        _ = records | WriteToTFRecord(f"{tmp_path}/", splits="train:8,eval:2", split_by="label")
    assert not list(tmp_path.glob("*/part*"))


def test_write_examples_split_by_two_labels_fails_before_commit(tmp_path):
    with pytest.raises(DataError, match=EMPTY_SPLIT_ERROR):
        write_examples(LABELED_ROWS, f"{tmp_path}/", splits="train:8,eval:2", split_by="label")
    assert not snapshot(tmp_path)


@pytest.mark.parametrize(("record_count", "is_refused"), [(0, False), (49, False), (50, True)])
def test_split_check_empty_split_is_refused_from_ten_expected_records(record_count, is_refused):
    weights = {"train": 8, "eval": 2}
    splitters = [Splitter(SplitRule(weights, "label")) for _ in range(2)]
    for index, splitter in enumerate(splitters):
        splitter.split(Block.of([example(row) for row in LABELED_ROWS[index:record_count:2]]))
    with pytest.raises(DataError, match="10 of the 50 records") if is_refused else nullcontext():
        refuse_uneven_splits([splitter.tally for splitter in splitters], weights)


def test_split_check_small_split_of_earlier_split_advises_salt():
    splitter = Splitter(SplitRule({"a": 9, "b": 1}))
    splitter.split(Block.of([key for key in PAYLOADS if split_of(key) != "test"][:100]))
    with pytest.raises(DataError, match=r"'b' would be empty.*100 distinct records.*`split_salt=`"):
        refuse_uneven_splits([splitter.tally], {"a": 9, "b": 1})


def test_split_check_duplicate_records_reports_distinct_count():
    splitter = Splitter(SplitRule({"a": 1, "b": 1}))
    splitter.split(Block.of([b"same"] * 20))
    with pytest.raises(DataError, match="only 1 distinct record,"):
        refuse_uneven_splits([splitter.tally], {"a": 1, "b": 1})


@pytest.mark.parametrize(("keys", "refused"), [(499, False), (500, True)])
def test_the_number_of_keys_that_must_be_due(keys, refused):
    splitter = Splitter(SplitRule({"a": 8, "b": 2}))
    payloads = [key for key in (b"%d" % i for i in range(999)) if split_of(key) != "test"][:keys]
    splitter.split(Block.of(payloads * 3))
    with pytest.raises(DataError, match="that begin in b are empty") if refused else nullcontext():
        refuse_uneven_splits([splitter.tally] * 2, {"a": 8, "b": 2})


def test_halving_three_buckets_needs_a_salt_though_none_is_empty(tmp_path, cli):
    source = put(tmp_path / "in", frames([b"%d" % i for i in range(12_000)]))
    cli("reshard", source, "--output", f"{tmp_path}/first/", "--splits=train:7,test:3")
    ran = cli(
        "reshard", tmp_path / "first/test", "--output", f"{tmp_path}/out/", "--splits=a:1,b:1", status=1
    )
    assert re.search(r"a would get about 3.% of the distinct keys, not 50%.*--split_salt", ran.err)


@pytest.mark.parametrize("weights", [{"a": 1, "b": 1}, {"a": 98, "b": 1, "c": 1}, {"a": 999_999_999, "b": 7}])
def test_fresh_keys_are_never_refused(weights):
    for seed in range(40):
        splitter = Splitter(SplitRule(weights, salt=str(seed)))
        keys = [b"%d" % i for i in range(seed**2 * 7)]
        # With few distinct keys, duplicates alone would give an empty split ten expected records.
        duplicates = keys[:1] * 999 if len(keys) >= 1000 else []
        blocks, _ = splitter.split(Block.of(keys + duplicates))
        refuse_uneven_splits([splitter.tally], weights)
        assert sum(map(len, blocks)) == len(keys) + len(duplicates)


def test_reshard_stratify_by_is_not_corrected_to_split_by(reshard):
    message = reshard("--splits=a:1,b:1", "--stratify_by=label", status=2).err
    assert "unknown option --stratify_by=label" in message
    assert "did you mean" not in message
