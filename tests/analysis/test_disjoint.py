"""`diff --disjoint` must be able to find a leak in order to pass."""

import json
import random
import re

import pytest
import tensorflow as tf

from tests.support.data import example, snapshot, write
from tfr_beam import DataError
from tfr_beam.analysis.fingerprints import structure
from tfr_beam.analysis.fingerprints.comparability import check_sides_comparable
from tfr_beam.analysis.fingerprints.rows import Fingerprinter, Recipe, Source
from tfr_beam.analysis.fingerprints.structure import StructureProfiler, merge_profiles
from tfr_beam.errors import Place
from tfr_beam.records.block import Block
from tfr_beam.storage.filesystem import Entry


def make_records(count=100, **features):
    """Make Examples with an `id`. A callable gives a feature's value by index, or `...` to omit it."""
    rows = (
        {name: value(index) if callable(value) else value for name, value in features.items()}
        for index in range(count)
    )
    return [
        example({"id": index} | {name: value for name, value in row.items() if value is not ...})
        for index, row in enumerate(rows)
    ]


def make_sparse_records(seed):
    generator = random.Random(seed)
    return [example({f"f{index}": 1 for index in generator.sample(range(200), 8)}) for _ in range(100)]


def check_sides(left, right, key=()):
    """Profile each side in two bundles, and check the merged profiles."""
    recipe, profiles = Recipe([], key, with_content=not key), []
    for records in (left, right):
        profilers = [StructureProfiler(recipe), StructureProfiler(recipe)]
        for index, profiler in enumerate(profilers):
            profiler.add_block(Block.of(records[index::2]))
        profiles.append(merge_profiles(profiler.get_profile() for profiler in profilers))
    check_sides_comparable(profiles, has_key=bool(key))


INCOMPARABLE_SIDES = {
    "the right side has no records": (make_records(), []),
    "the left side has no records": ([], make_records()),
    "'label' is in 100 of 100 records on the left, and in 0 of 100 on": (
        make_records(label=1),
        make_records(),
    ),
    "'label' is in 0 of 1 record on the left, and in 1 of 1 on": (make_records(1), make_records(1, label=1)),
    "'label' is in 99 of 100 records on the left, and in 0 of": (
        make_records(label=lambda index: 1 if index else ...),
        make_records(),
    ),
    "'label' is in 100 of 100 records on the left, and in 1 of": (
        make_records(label=1),
        make_records(label=lambda index: ... if index else 1),
    ),
    "'x' is int64 on the left, and bytes on the right": (make_records(x=1), make_records(x="1")),
    "'rare' is int64 on the left, and float on the right": (
        make_records(rare=lambda index: ... if index else 1),
        make_records(rare=lambda index: ... if index else 1.0),
    ),
    "'x' is int64 in 100 of 100 records on the left, and in 0 of": (make_records(x=1), make_records(x=None)),
    "'x' always has 2 values on the left, and 3 on": (make_records(x=[1, 2]), make_records(x=[1, 2, 0])),
    "'x' is an empty list where it is missing on the left, but omitted on the right": (
        make_records(x=lambda index: 1 if index % 2 else int),
        make_records(x=lambda index: 1 if index % 2 else ...),
    ),
    "'x' is omitted where it is missing on the left, but stored with no kind on the right": (
        make_records(x=lambda index: 1 if index % 2 else ...),
        make_records(x=lambda index: 1 if index % 2 else None),
    ),
    "'feature_lists.x' is in 0 of 9 records on the left, and in 9 of 9": (
        [example(x=[1, 2])] * 9,
        [example(lists={"x": [1, 2]})] * 9,
    ),
    "'id' is in 100 of 100 records on the left, and in 0 of 9": (make_records(), [b"plain text"] * 9),
    "same set of features as one on the right\n  features only on the left: 'a', 'b'\n": (
        make_records(50, a=1) + make_records(50, b=1),
        make_records(),
    ),
    "features only on the right: 'c', 'd'": ([example(a=1), example(b=1)], [example(c=1), example(d=1)]),
}


@pytest.mark.parametrize("expected", INCOMPARABLE_SIDES)
def test_check_sides_comparable_systematic_difference_is_named(expected):
    with pytest.raises(DataError, match=re.escape(expected)):
        check_sides(*INCOMPARABLE_SIDES[expected])


COMPARABLE_SIDES = {
    "optional feature on one side": (make_records(x=lambda index: 1 if index % 2 else ...), make_records()),
    "rare feature on each side": (
        make_records() + make_records(1, a=1),
        make_records() + make_records(1, b=1),
    ),
    "common feature absent from a small side": (make_records(x=lambda index: index or ...), make_records(3)),
    "optional feature in all of one side": (
        make_records(x=lambda index: index % 2 or ...),
        make_records(x=1),
    ),
    "sparse features": (make_sparse_records(0), make_sparse_records(1)),
    "split by length": (
        make_records(x=lambda index: [1] * (1 + index % 3)),
        make_records(x=lambda index: [1] * (4 + index % 3)),
    ),
    "different step counts": ([example(lists={"x": [1]})] * 9, [example(lists={"x": [1, 2]})] * 9),
    "missing values with no kind": (make_records(x=lambda index: index % 2 or None), make_records(x=1)),
    "other messages": ([b"left"] * 9, [b"right"] * 9),
}


@pytest.mark.parametrize("case", COMPARABLE_SIDES)
def test_check_sides_comparable_ordinary_splits_pass(case):
    assert check_sides(*COMPARABLE_SIDES[case]) is None


def test_check_sides_comparable_too_many_signatures_pass(monkeypatch):
    monkeypatch.setattr(structure, "MAX_SIGNATURES", 10)
    assert check_sides(make_sparse_records(0) * 4, make_sparse_records(1) * 4) is None


def test_check_sides_comparable_key_ignores_other_features():
    assert check_sides(make_records(label=1, x=1), make_records(x=1.0), key=("id",)) is None


def compute_fingerprint(payload):
    block, recipe = Block.of([payload]), Recipe([Source(Entry("file", 0))], secret=b"")
    block.origin = Place("file", 0)
    return Fingerprinter(recipe).rows(block)[0][0, :2].tolist()


@pytest.mark.parametrize("size", [0, 1, 200, 20_000])
def test_fingerprint_empty_feature_lists_field_is_ignored(size):
    features = {"x": "x" * size} if size else {}
    assert example(features, lists={}) != example(features)
    assert compute_fingerprint(example(features, lists={})) == compute_fingerprint(example(features))


def test_fingerprint_empty_context_field_is_ignored():
    record = tf.train.SequenceExample.FromString(with_context := example(lists={"x": [1]}))
    record.ClearField("context")
    assert record.SerializeToString() != with_context
    assert compute_fingerprint(record.SerializeToString()) == compute_fingerprint(with_context)


def test_fingerprint_trailing_bytes_of_value_are_not_ignored():
    payloads = [example(x=None), example(x=None)[:-2], b"\n\x01\x12\x00", b"\n\x01", b"\n", b"", b"\x12"]
    assert len({tuple(compute_fingerprint(payload)) for payload in payloads}) == len(payloads)


@pytest.fixture
def run_disjoint(tmp_path, cli):
    def run(left, right, *options, status):
        paths = write(tmp_path / "left", left), write(tmp_path / "right", right)
        return cli("diff", "--disjoint", *paths, *options, status=status)

    return run


def test_disjoint_side_without_label_fails_until_key_is_given(tmp_path, run_disjoint, small_ranges):
    left, right = make_records(1000, label=1), make_records(10)
    options = "--output", tmp_path / "result.json", "--temp_location", tmp_path / "temp"
    assert re.search(
        "'label' is in 1,000 of 1,000 .*\n.*--key", run_disjoint(left, right, *options, status=1).err
    )
    assert sorted(snapshot(tmp_path)) == ["left", "right"]
    assert run_disjoint(left, right, "--key=id", status=1).out.startswith(
        "10 records of the right side found"
    )


def test_disjoint_key_of_different_kinds_fails(run_disjoint):
    result = run_disjoint([example(k=1)], [example(k=1.0)], "--key=k", status=1)
    assert re.search("'k' is int64 on the left, and float on the right\n.*--key", result.err)


def test_disjoint_partition_key_stored_as_feature_on_other_side_fails(tmp_path, cli):
    write(tmp_path / "left/day=1/part", make_records(5))
    write(tmp_path / "right/part", make_records(5, day=1))
    result = cli("diff", "--disjoint", tmp_path / "left", tmp_path / "right", status=1)
    assert "'day' is in 0 of 5 records on the left, and in 5 of 5 on the right" in result.err


def test_disjoint_optional_feature_on_one_side_passes_and_is_named(run_disjoint):
    result = run_disjoint([example(id=1), example(id=2, tip=1.0)], [example(id=3)], "--json", status=0)
    assert json.loads(result.out)["features"] == {"only_left": ["tip"], "only_right": [], "kinds": {}}


def test_disjoint_leak_between_different_structures_is_reported(run_disjoint):
    result = run_disjoint(make_records(label=1), [*make_records(), example(id=1, label=1)], status=1)
    assert result.out.startswith("1 record of the right side found")
