"""Dicts and batches to Examples, judged by protobuf."""

import base64
import enum
import json
import math
from collections import OrderedDict
from decimal import Decimal

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    json_rows,
    pipeline,
    protobuf_row,
    put,
    schema,
    tf_read_all,
    write,
)
from tfr_beam import DataError, EncodeExamples, WriteToTFRecord
from tfr_beam.codec.row_encoder import RowEncoder
from tfr_beam.schema.sources import as_layout

SCHEMA = """
    feature { name: "i" type: INT }
    feature { name: "f" type: FLOAT }
    feature { name: "s" type: BYTES string_domain {} }
    feature { name: "grid" type: INT shape { dim { size: 2 } dim { size: 3 } } }
    feature { name: "old" type: INT deprecated: true }
    feature { name: "##SEQUENCE##" type: STRUCT struct_domain { feature { name: "steps" type: FLOAT } } }"""
Label = enum.IntEnum("Label", "CAT DOG")


def encode(given, text=None):
    """What protobuf finds in the records, and the bad rows."""
    encoder = RowEncoder(text and as_layout(schema(text)))
    block, bad = encoder.encode_rows(given) if isinstance(given, list) else encoder.encode_batch(given)
    return [protobuf_row(payload) for payload in block.payloads()], list(bad.values())


def rows(*examples):
    return [protobuf_row(payload) for payload in examples]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ([np.array([]), [2**24 + 1, 2]], [int, [2**24 + 1, 2]]),
        ([[np.float16(1.5), 2]], [[1.5, 2.0]]),
        ([True, 2, Label.DOG, np.bool_(False)], [1, 2, 2, 0]),
        ([3, 0.5, 2**40, 2**70], [3.0, 0.5, 2.0**40, 2.0**70]),
        ([np.array([1, 2], np.int32), np.array([2**40])], [[1, 2], [2**40]]),
        ([np.array([1, 2], ">i4"), np.array(3), range(2)], [[1, 2], 3, [0, 1]]),
        ([np.array([2**63 - 1], np.uint64)], [2**63 - 1]),
        ([np.eye(2)], [[1.0, 0.0, 0.0, 1.0]]),
        ([np.array([True, False])], [[1, 0]]),
        ([{"c", "a", "b"}], [["a", "b", "c"]]),
        (["é", b"\xff"], ["é", b"\xff"]),
        ([np.bytes_(b"a\0"), np.bytes_(b"\0")], [b"a\0", b"\0"]),
        ([[np.str_("a\0")], bytearray(b"b")], ["a\0", b"b"]),
        ([np.ma.array([1, 2]), np.ma.masked], [[1, 2], None]),
        ([math.inf, -math.inf, math.nan, 3.4028235e38], [math.inf, -math.inf, math.nan, 3.4028235e38]),
    ],
)
def test_values_keep_their_meaning(given, written):
    assert encode([{"a": value} for value in given]) == (rows(*(example(a=value) for value in written)), [])


@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        (0.5, 1e300, "infinite"),
        ([0.5], [1, -1e39], "infinite"),
        (np.array([0.5]), np.array([1e300]), "infinite"),
        (0.5, np.longdouble(1e300), "infinite"),
        (0.5, 2**53 + 1, "9007199254740993, which a float would round"),
        (0.5, 2**63 - 1, "a float would round"),
        (0.5, 10**5000, "bits does not fit"),
        (1, 2**63, "expected int64"),
        (np.uint64(1), np.uint64(2**63), "expected int64"),
        (np.array([1]), np.ma.array([1, 2], mask=[False, True]), "without nulls"),
        ([1], [1, None], "without nulls"),
        ([[1]], [[1], [2, 3]], "lists of one length"),
        (1, [1, {"a": 1}], "cannot hold dict"),
        (0.5, Decimal("1e400"), "cannot hold 1"),
        (1, np.timedelta64(5, "ns"), "cannot hold timedelta64"),
        ([1], np.array([5], "timedelta64[ns]"), "cannot hold timedelta64"),
        ("a", "\ud800", "surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) > 1 else "",
)
def test_a_value_that_would_change_is_a_bad_row(good, bad, reason):
    for wrap in (lambda value: {"x": value}, lambda value: {"feature_lists": OrderedDict(x=[value])}):
        written, [letter] = encode([wrap(good), wrap(bad), wrap(good)])
        assert written == encode([wrap(good)])[0] * 2
        assert reason in letter.reason and letter.feature.endswith("x") and json.loads(letter.data)


def test_the_same_rules_hold_for_a_batchs_rows():
    batch = pa.record_batch(
        {
            "f": [[0.1], None, [1.0, 1e300], [], [2.0]],
            "u": pa.array([1, 2**63, 3, None, 5], pa.uint64()),
            "g": [[[1]], [[1]], [[1]], [[1], [2, 3]], [[4], [5]]],
        }
    )
    written, bad = encode(pa.concat_batches([batch, batch]).slice(5))
    assert written == rows(example(f=0.1, u=1, g=1), example(f=2.0, u=5, g=[4, 5]))
    assert [letter.feature for letter in bad] == ["u", "f", "g"]
    assert json.loads(bad[1].data) == {"f": [1.0, 1e300], "u": 3, "g": [[1]]}


def test_other_arrow_types_and_slices():
    batch = pa.record_batch(
        {
            "flag": [False, True, None],
            "small": pa.array([0, -5, 7], pa.int8()),
            "double": [0.0, 0.1, 2.0],
            "word": pa.array(["", "é", "é"]).dictionary_encode(),
            "rate": pa.array([1e300, 0.5, 0.5]).dictionary_encode(),
            "large": pa.array([[], [b"x"], []], pa.large_list(pa.large_binary())),
            "grid": pa.array([[[0, 0]], [[1, 2], [3, 4]], None], pa.list_(pa.list_(pa.float64(), 2))),
        }
    )
    assert encode(batch.slice(1)) == (
        rows(
            example(flag=1, small=-5, double=0.1, word="é", rate=0.5, large=b"x", grid=[1.0, 2.0, 3.0, 4.0]),
            example(small=7, double=2.0, word="é", rate=0.5, large=bytes),
        ),
        [],
    )


def test_a_dicts_bytes_do_not_depend_on_its_neighbours():
    dicts = [{"id": 1, "feature_lists": {"x": np.eye(2)}}, {"id": 2}, {}]
    block, _ = RowEncoder().encode_rows(dicts)
    assert block.payloads() == [example({"id": 1}, {"x": [[1.0, 0.0], [0.0, 1.0]]}), example(id=2), example()]
    assert RowEncoder().encode_rows([{}])[0].payloads() == [example()]


def test_columns_that_no_example_can_hold():
    with pytest.raises(DataError, match="2 columns have the name 'a'"):
        encode(pa.record_batch([[1], [2]], names=["a", "a"]))
    with pytest.raises(DataError, match="'a' has the type duration"):
        encode(pa.record_batch({"a": pa.array([1], pa.duration("s"))}))
    with pytest.raises(DataError, match=r"'a' has both int64 and bytes.*schema="):
        encode([{"a": 1}, {"a": "b"}])
    written, [bad] = encode([{1: 2}, {}])
    assert written == rows(example()) and "must be text" in bad.reason


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize(
    ("row", "result"),
    [
        ({"i": 2.0, "f": 2**24 + 1, "s": "é", "old": 1}, example(i=2, f=2.0**24, s="é")),
        ({"i": [], "f": [], "s": []}, example(i=int, f=float, s=bytes)),
        ({"f": True, "unknown": None}, example(f=1.0)),
        ({"grid": [[1, 2, 3], [4, 5, 6]]}, example(grid=[1, 2, 3, 4, 5, 6])),
        ({"grid": [1, 2, 3, 4, 5, 6.0]}, example(grid=[1, 2, 3, 4, 5, 6])),
        ({"feature_lists": {"steps": [[1, 2], [], None]}}, example({}, {"steps": [[1.0, 2.0], float, None]})),
        ({"i": 2.5}, "expected int64, found 2.5"),
        ({"i": math.nan}, "expected int64, found nan"),
        ({"i": 2.0**63}, "expected int64"),
        ({"i": ["1"]}, "expected int64, found bytes"),
        ({"s": 1}, "expected bytes, found int64"),
        ({"s": b"\xff"}, "expected UTF-8"),
        ({"f": 1e300}, "infinite"),
        ({"grid": [1, 2]}, "expected 6 values"),
        ({"grid": [[1, 2], [3, 4], [5, 6]]}, "expected the shape [2, 3]"),
        ({"grid": [[1, 2], [3, 4], [5, 6.0]]}, "expected the shape [2, 3]"),
        ({"unknown": 1}, "not in the schema"),
        ({"feature_lists": {"i": [[1]]}}, "has it as a feature,"),
        ({"steps": [[1.0]]}, "has it as a feature list"),
        ({"i": [[1, 2], [3, 4]]}, "no shape in the schema"),
        ({"feature_lists": {"steps": [[[1, 2.0]]]}}, "no shape in the schema"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_with_a_schema(as_batch, row, result):
    given = [dict.fromkeys(row), row]
    written, bad = encode(pa.RecordBatch.from_pylist(given) if as_batch else given, SCHEMA)
    if isinstance(result, bytes):
        assert (written, bad) == (rows(example(), result), [])
    else:
        assert written == rows(example()) and len(bad) == 1 and result in bad[0].reason


NUMBERS = st.integers(-(2**65), 2**65) | st.integers(-9, 9) | st.floats(allow_nan=False) | st.floats(-9, 9)


@settings(max_examples=300)
@given(st.lists(st.lists(NUMBERS, max_size=3), max_size=6), st.sampled_from(["i", "f", "no schema"]))
def test_a_number_is_written_right_or_not_at_all(lists, name):
    has_floats = any(isinstance(number, float) for numbers in lists for number in numbers)
    kind = float if name == "f" or (name == "no schema" and has_floats) else int

    def fits(number):
        if kind is int:
            return abs(number) != math.inf and number == int(number) and -(2**63) <= number < 2**63
        with np.errstate(over="ignore"):
            narrow = float(np.float32(number))
        return (
            (name == "f" or narrow == number)
            if isinstance(number, int)
            else math.isinf(narrow) == math.isinf(number)
        )

    in_range = [number for numbers in lists for number in numbers if 2**24 <= abs(number) <= 2**53]
    if name == "no schema" and has_floats and any(int(np.float32(n)) != int(n) for n in in_range):
        with pytest.raises(DataError, match="float32 would round"):
            encode([{name: numbers} for numbers in lists])
        return
    written, bad = encode([{name: numbers} for numbers in lists], None if name == "no schema" else SCHEMA)
    kept = [numbers for numbers in lists if all(map(fits, numbers))]
    expected = [[np.float32(n).item() if kind is float else int(n) for n in numbers] for numbers in kept]
    assert [row[0].get(name, []) for row in written] == [
        rows(example({name: its or kind}))[0][0][name] for its in expected
    ]
    assert len(bad) == len(lists) - len(kept)


TIPS = [{"tip": 0}] * 20_000 + [{"tip": 1.5}]


@pytest.mark.parametrize("writer", [WriteToTFRecord, beam.io.WriteToTFRecord])
def test_a_feature_never_has_two_kinds(tmp_path, writer):
    with pytest.raises(DataError, match=r"'tip' has both int64 and float.*schema="), pipeline() as p:
        _ = p | beam.Create(TIPS, reshuffle=False) | EncodeExamples() | writer(f"{tmp_path}/part")
    assert not list(tmp_path.glob("part*"))


@pytest.mark.parametrize("flags", [TWO_PROCESSES, ("--direct_num_workers=2", *RETRIED)])
@pytest.mark.parametrize("writer", [WriteToTFRecord, beam.io.WriteToTFRecord])
def test_nor_when_each_worker_sees_only_one(tmp_path, flags, writer):
    with pytest.raises(Exception, match=r"'tip' has both int64 and float"), pipeline(*flags) as p:
        _ = p | beam.Create([{"tip": 0}, {"tip": 1.5}]) | EncodeExamples() | writer(f"{tmp_path}/part")
    assert not list(tmp_path.glob("part*"))


def test_integers_after_floats_are_floats(tmp_path):
    with pipeline() as p:
        _ = p | beam.Create(TIPS[::-1], reshuffle=False) | EncodeExamples() | WriteToTFRecord(tmp_path)
    assert set(tf_read_all(tmp_path)) == {example(tip=0.0), example(tip=1.5)}


def test_every_kind_of_schema_and_a_dead_letter(tmp_path):
    text = "feature { name: 'tip' type: FLOAT shape {} presence { min_fraction: 1 } }"
    with pipeline() as p, tfr_beam.DeadLetters(f"{tmp_path}/bad/") as bad:
        given = p | beam.Create([{"tip": 0}, {"tip": b"\xff"}, {}], reshuffle=False)
        schemas = [
            str(put(tmp_path / "schema.pb", schema(text).SerializeToString())),
            schema(text),
            {"tip": tf.io.FixedLenFeature([], tf.float32)},
            p | tfr_beam.InferSchema(write(tmp_path / "in", [example(tip=1.0)])),
        ]
        for i, its in enumerate(schemas):
            records = given | f"encode {i}" >> EncodeExamples(its).with_error_handler(bad)
            _ = records | f"write {i}" >> WriteToTFRecord(tmp_path / f"out/part{i}")
    assert tf_read_all(tmp_path / "out") == [example(tip=0.0)] * 4
    letters = [
        (it["kind"], it["feature"], base64.b64decode(it["data"]["b64"])) for it in json_rows(tmp_path / "bad")
    ]
    assert sorted(letters) == [("row", "tip", b'{"tip": {"b64": "/w=="}}')] * 4 + [("row", "tip", b"{}")] * 4


def test_a_single_spec_takes_features_and_feature_lists():
    encoder = RowEncoder(as_layout({"x": tf.io.RaggedFeature(tf.float32)}))
    block, bad = encoder.encode_rows([{"x": [1]}, {"feature_lists": {"x": [[2]]}}])
    assert (block.payloads(), bad) == ([example(x=1.0), example({}, {"x": [[2.0]]})], {})


def test_features_that_were_narrowed_are_noted():
    encoder = RowEncoder()
    encoder.encode_rows([{"double": 0.1, "mixed": 1, "single": np.float32(1), "int": 1}, {"mixed": 0.1}])
    assert sorted(map(str, encoder.kinds.narrower.rounded)) == ["double", "mixed"]


def test_a_bad_row_is_kept_whole():
    given = [
        {"a": np.arange(2000).astype("m8[s]")},
        {"a": pd.Series(range(2000))},
        {"m": {"x": 1}},
    ]
    written, bad = encode(given, "feature { name: 'a' type: INT }")
    assert not written and [letter.feature for letter in bad] == ["a", "a", "m/x"]
    assert [len(json.loads(letter.data)["a"]) for letter in bad[:2]] == [2000, 2000]
