"""Re-sharding and shuffling."""

import json
import random
import re
import zlib

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    frames,
    pipeline,
    put,
    shards,
    snapshot,
    tf_read,
    tf_read_all,
    write,
)

PAYLOADS = [b"%d " % i + random.Random(i).randbytes(i * 13 % 90) for i in range(1200)]


@pytest.mark.parametrize("source", ["", "GZIP"])
@pytest.mark.parametrize(("compression", "suffix"), [("none", ""), ("gzip", ".gz"), ("zlib", ".deflate")])
def test_tensorflow_and_beam_read_the_output(tmp_path, reshard, source, compression, suffix):
    write(tmp_path / "in/a", PAYLOADS, source)
    reshard("--num_shards", 5, "--compression", compression)
    paths = shards(tmp_path / "out")
    assert [path.name for path in paths] == [f"part-0000{i}-of-00005.tfrecords{suffix}" for i in range(5)]
    assert tf_read_all(tmp_path / "out") == PAYLOADS
    assert np.ptp([len(frames(tf_read(path))) for path in paths]) <= 2 * 110
    with pipeline() as p:
        assert_that(p | beam.io.ReadFromTFRecord(f"{tmp_path}/out/part*"), equal_to(PAYLOADS))
    if compression == "none":
        assert (
            b"".join(path.read_bytes() for path in paths) == write(tmp_path / "theirs", PAYLOADS).read_bytes()
        )
    if compression == "gzip":
        member = zlib.decompressobj(31)
        assert member.decompress(paths[0].read_bytes()) and member.eof and not member.unused_data


@pytest.mark.parametrize(
    "flags",
    [
        ("--num_shards", 4),
        ("--shard_size", "20kB"),
        ("--shard_size", "20kB", "--sharding", "round_robin"),
        ("--num_shards", 3, "--shuffle", "--seed", 7),
    ],
)
def test_shards_depend_only_on_the_records(tmp_path, reshard, flags):
    write(tmp_path / "in/a", PAYLOADS)
    reshard(*flags, "--compression", "gzip", "--direct_num_workers=1", out="first")
    write(tmp_path / "in/a", PAYLOADS[:700], "GZIP")
    for i in range(700, 1200, 5):
        put(tmp_path / f"in/b{i:04d}", frames(PAYLOADS[i : i + 5]))
    reshard(*flags, "--compression", "gzip", "--direct_num_workers=3", *RETRIED, out="second")
    assert snapshot(tmp_path / "first") == snapshot(tmp_path / "second")
    assert sorted(tf_read_all(tmp_path / "first")) == sorted(PAYLOADS)


@pytest.mark.parametrize("count", [1, 7, 1300])
def test_round_robin(tmp_path, reshard, count):
    write(tmp_path / "in/a", PAYLOADS)
    reshard("--num_shards", count, "--sharding", "round_robin")
    assert [tf_read(path) for path in shards(tmp_path / "out")] == [PAYLOADS[i::count] for i in range(count)]


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("flags", [(), ("--shuffle",), ("--sharding", "round_robin")])
def test_more_shards_than_records(tmp_path, reshard, count, flags):
    write(tmp_path / "in/a", PAYLOADS[:count], "GZIP")
    reshard("--num_shards", 5, *flags)
    assert len(shards(tmp_path / "out")) == 5 and sorted(tf_read_all(tmp_path / "out")) == PAYLOADS[:count]


def test_compression_defaults_to_the_inputs(tmp_path, reshard):
    write(tmp_path / "in/a", [b"a"], "ZLIB")
    put(tmp_path / "in/empty", b"")
    reshard()
    assert shards(tmp_path / "out")[0].name == "part-00000-of-00001.tfrecords.deflate"
    write(tmp_path / "in/b", [b"b"], "GZIP")
    assert "compressions differ" in reshard("--overwrite").err
    assert [path.name for path in shards(tmp_path / "out")] == ["part-00000-of-00001.tfrecords"]


def test_overwrite_removes_only_its_own_stale_shards(tmp_path, reshard):
    write(tmp_path / "in/a", PAYLOADS[:9])
    reshard("--num_shards", 4, "--manifest")
    others = [
        "part-00000-of-00004.jsonl",
        "part-x-00000-of-00004.tfrecords",
        "part.tfrecords",
        "part-00000-of-00004.tfrecords.bak",
    ]
    for name in others:
        put(tmp_path / "out" / name, "other")
    before = snapshot(tmp_path / "out")
    assert "--overwrite" in reshard("--num_shards", 4, status=1).err and snapshot(tmp_path / "out") == before
    reshard("--num_shards", 2, "--overwrite")
    ours = ["part-00000-of-00002.tfrecords", "part-00001-of-00002.tfrecords"]
    assert sorted(snapshot(tmp_path / "out")) == sorted(others + ours)


def test_output_never_overlaps_the_input(tmp_path, cli):
    path = write(tmp_path / "in/part-00000-of-00001.tfrecords", PAYLOADS[:3])
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "alias").symlink_to(path)
    before = snapshot(tmp_path / "in")
    cases = [
        ("in", "in/"),
        ("in", "link/part"),
        ("alias", "in"),
        (f"link/{path.name}", "in/../in/part"),
        ("in", "in/new"),
        ("in/*", "link/new"),
    ]
    for source, output in cases:
        ran = cli(
            "reshard",
            "--input",
            tmp_path / source,
            "--output",
            f"file://{tmp_path}/{output}",
            "--overwrite",
            status=2,
        )
        assert "overlaps the input" in ran.err and snapshot(tmp_path / "in") == before


def test_a_schema_is_carried_and_never_replaces_another(tmp_path, reshard):
    write(tmp_path / "in/a", [example(a=1)])
    ours = put(tmp_path / "in/_inferred_schema.pb", "feature { name: 'a' type: INT }")
    reshard()
    reshard("--overwrite")
    assert (tmp_path / "out/_inferred_schema.pb").read_bytes() == ours.read_bytes()
    put(tmp_path / "out/_inferred_schema.pb", "feature { name: 'b' type: INT }")
    before = snapshot(tmp_path / "out")
    assert (
        "differs from the input's schema" in reshard("--overwrite", status=1).err
        and snapshot(tmp_path / "out") == before
    )


def test_a_drawn_seed_is_printed_and_recorded(tmp_path, reshard):
    write(tmp_path / "in/a", PAYLOADS)
    seed = int(re.search(r"--seed (\d+)", reshard("--shuffle", "--manifest").err)[1])
    assert json.loads((tmp_path / "out/_part.tfrecords.manifest.json").read_text())["seed"] == seed
    reshard("--shuffle", "--seed", seed, *TWO_PROCESSES, out="same")
    reshard("--shuffle", "--seed", seed + 1, out="other")
    assert tf_read_all(tmp_path / "out") == tf_read_all(tmp_path / "same") != tf_read_all(tmp_path / "other")
    assert "needs --shuffle" in reshard("--seed", 1, out="none", status=2).err


@pytest.mark.parametrize("seed", [0, 1])
def test_a_shuffle_leaves_no_trace_of_the_order(tmp_path, cli, seed):
    count = 100_000
    source = put(tmp_path / "in", frames([b"%06d" % i for i in range(count)]))
    cli(
        "reshard",
        "--input",
        source,
        "--output",
        f"{tmp_path}/out/",
        "--shuffle",
        "--seed",
        seed,
        "--num_shards",
        10,
    )
    order = np.array([int(payload) for payload in tf_read_all(tmp_path / "out")])
    assert sorted(order) == list(range(count))
    # Each score is about standard normal under a uniform shuffle.
    scores = [
        np.corrcoef(part, np.arange(len(part)))[0, 1] * len(part) ** 0.5
        for part in (order, *np.split(order, 10))
    ]
    for permutation in (order, np.argsort(order)):
        scores += [
            np.corrcoef(permutation[:-lag], permutation[lag:])[0, 1] * count**0.5 for lag in (1, 2, 24, 4096)
        ]
        scores.append(((np.diff(permutation) > 0).sum() - count / 2) / (count / 12) ** 0.5)
    for origins in (order * 50 // count, order % 50):
        table = np.bincount(np.arange(count) * 50 // count * 50 + origins, minlength=2500)
        scores.append((((table - 40) ** 2 / 40).sum() - 49**2) / (2 * 49**2) ** 0.5)
    assert np.abs(scores).max() < 4


def test_a_schema_left_at_the_output_is_mentioned(tmp_path, reshard):
    write(tmp_path / "in/a", PAYLOADS)
    put(tmp_path / "out/_schema.pb", "feature { name: 'other' type: INT }")
    assert "_schema.pb was already there" in reshard().err


def test_an_empty_output_path(tmp_path, cli):
    assert "empty" in cli("reshard", "--input", write(tmp_path / "a", PAYLOADS), "--output", "", status=2).err
