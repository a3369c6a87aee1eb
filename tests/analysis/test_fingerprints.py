"""Deduplication and diff, against sets and Counters."""

import json
import random
from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to

import tfr_beam
from tests.support import wire
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    json_rows,
    numbered,
    pipeline,
    snapshot,
    tf_read_all,
    write,
)
from tfr_beam.analysis.fingerprints.rows import hashed

PAYLOADS, ROWS = numbered(500)
RUNS = pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES])


def test_the_hash_is_siphash_1_3():
    """The first test vector of its 128-bit form: the key 00 to 0f, and no bytes."""
    key, nothing = np.frombuffer(bytes(range(16)), np.int64), np.zeros(1, np.int64)
    assert hashed(np.zeros(8, np.uint8), nothing, nothing, key).tobytes().hex() == (
        "e77ebcb22788a5befd62db6add303001"
    )


def test_the_hash_depends_on_every_byte_of_a_span_and_on_no_other():
    key, starts, ends = np.array([1, 2]), np.full(30, 3), np.arange(3, 33)
    before = hashed(np.zeros(40, np.uint8), starts, ends, key)
    assert len(np.unique(before)) == 60
    for at in range(40):
        changed = hashed(np.eye(40, dtype=np.uint8)[at].copy(), starts, ends, key) != before
        assert changed.all(axis=1).tolist() == changed.any(axis=1).tolist() == [3 <= at < end for end in ends]


def respelled(row, rng):
    """An Example of this row, with its features in any order, and sometimes in several parts."""
    parts = [example({name: value}) for name, value in rng.sample(list(row.items()), len(row))]
    if rng.random() < 0.2:
        return b"".join(parts)
    return wire.field(
        1, b"".join(tf.train.Example.FromString(its).features.SerializeToString() for its in parts)
    )


def drawn(seed, count):
    rng = random.Random(seed)
    rows = [
        {"k": rng.randrange(60), "v": rng.choice("abc"), "w": [0.5] * rng.randint(1, 2)} for _ in range(count)
    ]
    return rows, [respelled(row, rng) for row in rows]


def firsts(payloads, keys):
    kept = {}
    for key, payload in zip(keys, payloads, strict=True):
        kept.setdefault(key, payload)
    return list(kept.values())


@pytest.mark.parametrize(("by", "flags"), [(None, ()), (None, TWO_PROCESSES), ("k", RETRIED), ("v,k", ())])
def test_dedup_keeps_the_first_of_each(tmp_path, reshard, flags, by):
    rows, payloads = drawn(by, 1200)
    write(tmp_path / "in/a.gz", payloads[:100], "GZIP")
    write(tmp_path / "in/b", payloads[100:])
    said = reshard(f"--dedup_by={by}" if by else "--dedup", *flags).err
    kept = firsts(payloads, [str([row[name] for name in (by or "k,v,w").split(",")]) for row in rows])
    assert tf_read_all(tmp_path / "out") == kept
    assert flags == RETRIED or f"Dropped {1200 - len(kept):,} duplicates" in said


def test_records_that_only_look_alike_are_kept(tmp_path, reshard):
    payloads = [
        *(example(a=its) for its in (1, 1.0, 0.0, -0.0, int, float, None, ["x", "y"], "xy", ["xy", ""])),
        example(),
        example(lists={"a": [1]}),
        b"\x18\x01",  # Other messages, which protobuf would parse as empty Examples.
        b"\x18\x02",
        b"no message",
    ]
    write(tmp_path / "in", payloads * 2)
    reshard("--dedup")
    assert tf_read_all(tmp_path / "out") == payloads


def test_a_record_without_the_key_is_bad(tmp_path, reshard):
    write(tmp_path / "in", [example(k=1), example(other=1), example(k=1, other=2), example(k=None)])
    assert "did you mean 'other'" in reshard("--dedup_by=othre", status=2).err
    assert "found none" in reshard("--dedup_by=k", status=1).err and not snapshot(tmp_path / "out")
    assert "Dropped 1 duplicate\n" in reshard("--dedup_by=k", "--dead_letter", f"{tmp_path}/bad/").err
    assert tf_read_all(tmp_path / "out") == [example(k=1)] and len(json_rows(tmp_path / "bad")) == 2


def test_dedup_works_within_each_split_and_compares_partition_keys(tmp_path, reshard):
    folders = "test/day=1", "train/day=1", "train/day=2"
    for folder in folders:
        write(tmp_path / "in" / folder / "a", PAYLOADS[:3] * 2)
    reshard("--dedup")
    assert [tf_read_all(tmp_path / "out" / folder) for folder in folders] == [PAYLOADS[:3]] * 3
    reshard("--dedup_by=id", out="by")
    assert [len(tf_read_all(tmp_path / "by" / folder)) for folder in folders] == [3, 3, 0]


@RUNS
def test_the_transform(tmp_path, small_ranges, flags):
    rows, payloads = drawn(0, 900)
    with pipeline(*flags) as p:
        records = p | tfr_beam.ReadFromTFRecord(write(tmp_path / "in", payloads))
        kept = records | tfr_beam.Deduplicate(temp_folder=tmp_path / "temp")
        _ = kept | tfr_beam.WriteToTFRecord(f"{tmp_path}/out/", num_shards=2)
        made = p | beam.Create(PAYLOADS[:9] * 3) | "ById" >> tfr_beam.Deduplicate(by=["id"])
        assert_that(made, equal_to(PAYLOADS[:9]))
    assert tf_read_all(tmp_path / "out") == firsts(payloads, map(str, rows)) and not snapshot(
        tmp_path / "temp"
    )


@pytest.fixture
def diff(tmp_path, cli):
    def compare(*more, status=1):
        return json.loads(
            cli("diff", tmp_path / "left", tmp_path / "right", "--json", *more, status=status).out
        )

    return compare


def counts(report):
    return [report[name] for name in ("both", "only_left", "only_right", "changed") if name in report]


@RUNS
def test_diff_counts_as_a_counter_does(tmp_path, diff, small_ranges, flags):
    sides = []
    for name, count in (("left", 700), ("right", 500)):
        rows, payloads = drawn(f"{name}{flags}", count)
        write(tmp_path / name, payloads)
        sides.append(Counter((row["k"], str(row)) for row in rows))
    left, right = sides
    both = (left & right).total()
    assert counts(diff(*flags)) == [both, (left - right).total(), (right - left).total()]
    lefts, rights = (Counter(key for key, _ in its.elements()) for its in (left - right, right - left))
    expected = [both, (lefts - rights).total(), (rights - lefts).total(), (lefts & rights).total()]
    assert counts(diff("--key=k", *flags)) == expected
    assert diff("--disjoint", *flags)["both"] == sum(count for its, count in right.items() if its in left)


@pytest.mark.parametrize(
    "change",
    [("--num_shards=7",), ("--shuffle",), ("--compression=gzip",), ("--select=*",), ("--splits=a:1,b:1",)],
)
def test_no_difference_after_a_reshard(tmp_path, cli, diff, small_ranges, change):
    write(tmp_path / "left", drawn(1, 800)[1])
    cli("reshard", tmp_path / "left", "--output", f"{tmp_path}/right/", *change)
    assert counts(diff(status=0)) == [800, 0, 0]


def test_one_changed_value_in_a_million(tmp_path, cli, diff):
    values = np.zeros(1_000_000, np.int64)
    for name in ("left", "right"):
        tfr_beam.write_examples(pa.table({"id": np.arange(len(values)), "v": values}), f"{tmp_path}/{name}/")
        values[765_432] = 1
    report = diff("--key=id")
    assert counts(report) == [999_999, 0, 0, 1] and report["changed_features"] == {"v": 1}
    [pair] = report["samples"]["changed"]
    assert [pair[side]["record"] for side in ("left", "right")] == [{"id": 765_432, "v": v} for v in (0, 1)]
    assert cli("diff", tmp_path / "left", tmp_path / "right", status=1).out.startswith("The two sides differ")


def test_features_that_differ_are_named(tmp_path, diff):
    write(tmp_path / "left", [example(id=1, old=1, x=1, lists={"s": [1, 2]}), example(id=2)])
    write(tmp_path / "right", [example(id=1, new=1, x=1.0, lists={"s": [[1, 2]]}), example(id=2)])
    report = diff("--key=id")
    assert report["features"] == {
        "only_left": ["old"],
        "only_right": ["new"],
        "kinds": {"x": ["int64", "float"]},
    }
    assert report["changed_features"] == {"old": 1, "new": 1, "x": 1, "feature_lists.s": 1}


def test_splits_are_compared_one_by_one(tmp_path, cli, diff):
    for name, cut in (("left", 5), ("right", 6)):
        write(tmp_path / name / "train/a", PAYLOADS[:cut])
        write(tmp_path / name / "test/a", PAYLOADS[cut:9])
    assert {name: counts(its) for name, its in diff()["splits"].items()} == {
        "train": [5, 0, 1],
        "test": [3, 1, 0],
    }
    assert counts(diff("--input_split=train,test", status=0)) == [9, 0, 0]
    assert diff("--disjoint", "--input_split=train", "--against_split=test", status=0)["passed"]
    write(tmp_path / "right/eval/a", PAYLOADS[:1])
    assert "--against_split" in cli("diff", tmp_path / "left", tmp_path / "right", status=2).err


def test_partition_keys_are_compared(tmp_path, diff):
    write(tmp_path / "left/day=1/a", PAYLOADS[:4])
    write(tmp_path / "right/day=2/a", PAYLOADS[:4])
    assert counts(diff()) == [0, 4, 4] and diff("--key=id")["changed_features"] == {"day": 4}
    assert diff("--disjoint")["both"] == 4 and diff("--disjoint", "--key=id,day", status=0)["both"] == 0
    with pytest.raises(tfr_beam.UsageError, match="partition keys 'day'"):
        _ = pipeline() | tfr_beam.ReadFromTFRecord(tmp_path / "left") | tfr_beam.Deduplicate()


def test_the_result_is_written_and_nothing_else_stays(tmp_path, cli, diff):
    write(tmp_path / "left", PAYLOADS)
    write(tmp_path / "right", [])
    options = "--output", tmp_path / "result.json", "--temp_location", tmp_path / "temp"
    assert diff(*options) == json.loads((tmp_path / "result.json").read_text())
    assert sorted(snapshot(tmp_path)) == ["left", "result.json", "right"]
    again = cli("diff", tmp_path / "left", tmp_path / "right", *options, status=1)
    assert "--overwrite" in again.err and not again.out


def test_damage_is_an_error_and_no_result(tmp_path, cli):
    whole = write(tmp_path / "left", PAYLOADS).read_bytes()
    (tmp_path / "right").write_bytes(whole[:-3])
    ran = cli("diff", tmp_path / "left", tmp_path / "right", status=1)
    assert "right" in ran.err and not ran.out
