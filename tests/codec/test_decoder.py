"""The decoder and the encoder, against protobuf and TensorFlow."""

import random

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.data import HARD, as_protobuf_row, comparable, example, protobuf_row, schema
from tests.support.reference import decoded_rows, expected_row, random_layout
from tfr_beam.codec import protos
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.encoder import Encoder
from tfr_beam.codec.names import MOST_IN_CACHE
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import infer_schema
from tfr_beam.schema.layout import Column, Key, Kind, Layout
from tfr_beam.schema.sources import as_layout

EVERYTHING = Layout.of(
    Column(Key(name, lists), Kind(kind)) for name, kind in wire.NAMES.items() for lists in (False, True)
)


def decode(layout, payloads):
    [decoded] = Decoder(as_layout(schema(layout) if isinstance(layout, str) else layout)).decode(
        Block.of(payloads)
    )
    decoded.batch.validate(full=True)
    return decoded


def rows(layout, payloads):
    decoded = decode(layout, payloads)
    assert not decoded.bad
    return decoded.batch.to_pylist()


@settings(max_examples=300)
@given(st.integers(), st.sampled_from([0, 0.02, 0.3]), st.booleans())
def test_equal_to_protobuf_in_any_encoding(seed, oddness, sequences):
    generator = wire.Generator(random.Random(seed), oddness)
    payloads = [generator.record(sequences) for _ in range(12)]
    expected = [protobuf_row(payload) for payload in payloads]
    decoded = decode(EVERYTHING, payloads)
    assert [as_protobuf_row(row) for row in decoded.batch.to_pylist()] == expected
    assert [protobuf_row(payload) for payload in Encoder().encode(decoded.batch).payloads()] == expected
    surveyor = Surveyor()
    assert not surveyor.add(Block.of(payloads))
    assert [as_protobuf_row(row) for row in rows(infer_schema(surveyor.survey()), payloads)] == expected


@pytest.mark.parametrize("oddity", wire.ODDITIES)
def test_each_oddity_alone_with_shapes_and_defaults(monkeypatch, oddity):
    rewritten, real, good = [], protos.rewritten, 0
    monkeypatch.setattr(protos, "rewritten", lambda payload: rewritten.append(payload) or real(payload))
    for rng in map(random.Random, range(25)):
        layout, counts = random_layout(rng)
        generator = wire.Generator(rng, 0.3, [oddity], counts)
        payloads = [generator.record(rng.random() < 0.5) for _ in range(12)]
        expected = [expected_row(layout, payload) for payload in payloads]
        assert decoded_rows(decode(layout, payloads)) == expected
        good += sum(row is not None for row in expected)
    assert good > 100 and bool(rewritten) == (oddity not in wire.READ_BY_KERNELS)


@pytest.mark.parametrize("size", [9, 10, 11, 70, 140])
def test_a_long_varint_at_each_place_in_a_list(size):
    """Lists are read 64 bytes at a time. Protobuf takes a varint of up to ten bytes, and no longer."""

    def payload(before, after):
        packed = b"\x01" * before + b"\xff" * (size - 1) + b"\x01" + b"\x02" * after
        return wire.field(
            1, wire.field(1, wire.field(1, b"x") + wire.field(2, wire.field(3, wire.field(1, packed))))
        )

    payloads = [payload(before, after) for before in range(140) for after in (0, 70)]
    decoded = decode(Layout.of([Column(Key("x"), Kind.INT64)]), payloads)
    parsed = map(tf.train.Example.FromString, payloads if size <= 10 else [])
    assert decoded.batch["x"].to_pylist() == [
        list(its.features.feature["x"].int64_list.value) for its in parsed
    ]
    assert len(decoded.bad) == (0 if size <= 10 else len(payloads))


def test_more_names_than_stay_in_the_cache():
    rng, names = random.Random(0), [f"name {n} " * (n % 5 + 1) for n in range(3 * MOST_IN_CACHE)]
    given = [{name: [rng.randrange(99)] for name in rng.sample(names, size)} for size in (1, 600, 50)]
    found = rows(
        Layout.of(Column(Key(name), Kind.INT64) for name in names), [example(**its) for its in given]
    )
    assert [{name: its for name, its in row.items() if its} for row in found] == given


@pytest.mark.parametrize("padding", range(1, 8))
def test_a_value_whose_length_is_padded(padding):
    feature = wire.field(1, wire.field(1, b"hello", padding))
    payload = wire.field(1, wire.field(1, wire.field(1, b"x") + wire.field(2, feature)))
    assert rows(REQUIRED, [payload]) == [{"x": "hello"}]


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 3), max_size=3),
    st.sampled_from([tf.int64, tf.float32, tf.string]),
    st.lists(st.booleans(), min_size=1, max_size=20),
)
def test_fixed_shapes_and_defaults_equal_tensorflows(shape, dtype, present):
    def values(start):
        return [
            {tf.int64: int, tf.float32: float, tf.string: str}[dtype](start + i)
            for i in range(int(np.prod(shape)))
        ]

    spec = {"x": tf.io.FixedLenFeature(shape, dtype, np.reshape(values(-300), shape).tolist())}
    payloads = [
        example(x=values(50 * i) if there else None) if there or i % 2 else example()
        for i, there in enumerate(present)
    ]
    assert [row["x"] for row in rows(spec, payloads)] == tf.io.parse_example(payloads, spec)[
        "x"
    ].numpy().tolist()


def test_absent_no_kind_and_empty():
    layout = """
        feature { name: "list" type: INT value_count { min: 2 max: 2 }
                  presence { min_count: 9 min_fraction: 1 } }
        feature { name: "fixed" type: INT shape { dim { size: 1 } dim { size: 2 } } }
        feature { name: "scalar" type: INT annotation { tag: "scalar" } }"""
    payloads = [
        example(),
        example(list=None, fixed=None, scalar=None),
        example(list=int, fixed=[1, 2], scalar=int),
    ]
    nulls = {"list": None, "fixed": None, "scalar": None}
    assert rows(layout, payloads) == [nulls, nulls, {"list": [], "fixed": [[1, 2]], "scalar": None}]


REQUIRED = "feature { name: 'x' type: BYTES shape {} presence { min_fraction: 1 } string_domain {} }"


@pytest.mark.parametrize(
    ("layout", "bad", "reason"),
    [
        (REQUIRED, example(x=1), "expected bytes, found int64"),
        (REQUIRED, example(x=float), "expected bytes, found float"),
        (REQUIRED, example(x=["a", "b"]), "expected 1 value (shape []), found 2"),
        (REQUIRED, example(x=bytes), "found 0"),
        (REQUIRED, example(), "expected a value, found none"),
        (REQUIRED, example(x=None), "expected a value, found none"),
        (REQUIRED, example(x=b"\xff"), "`binary_features=`"),
        (REQUIRED, example(x="a")[:-1], "not an Example"),
        (
            "feature { name: 'x' type: BYTES annotation { tag: 'scalar' } }",
            example(x=["a", "b"]),
            "at most one value",
        ),
    ],
)
def test_a_bad_record_is_set_apart(layout, bad, reason):
    decoded = decode(layout, [bad, example(x="a"), bad, example(x="b"), bad])
    assert comparable(decoded.batch.to_pydict()) == {"x": [b"a", b"b"]} and sorted(decoded.bad) == [0, 2, 4]
    assert all(reason in record.reason and record.data == bad for record in decoded.bad.values())


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from(
            [
                b"a",
                b"ascii text",
                *(bytes([b]) for b in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"),
                "é日😀".encode(),
            ]
        ),
        max_size=6,
    ).map(b"".join)
)
def test_utf8_is_judged_as_python_judges_it(value):
    assert bool(decode(REQUIRED, [example(x=value)]).bad) == (value.decode(errors="ignore").encode() != value)


SEQUENCES = [
    example({"c": 1}, {"c": [[1.0, 2.0], [3.0, 4.0]], "w": [["a"], None, bytes]}),
    example({"c": 2}, {"c": []}),
]


def test_a_tfx_sequence_schema_needs_no_representations():
    layout = """
        feature { name: "##SEQUENCE##" type: STRUCT
                  struct_domain { feature { name: "c" type: FLOAT } feature { name: "w" type: BYTES } } }
        feature { name: "c" type: INT }"""
    assert rows(layout, SEQUENCES) == [
        {"c": [1], "feature_lists": {"c": [[1, 2], [3, 4]], "w": [[b"a"], None, []]}},
        {"c": [2], "feature_lists": {"c": [], "w": None}},
    ]


def test_a_representation_named_unlike_its_column_gives_the_stored_values():
    tensor = (
        "key: 'renamed' value { dense_tensor { column_name: 'x' shape {} default_value { int_value: 9 } } }"
    )
    layout = f"""feature {{ name: 'x' type: INT }}
        tensor_representation_group {{ key: '' value {{ tensor_representation {{ {tensor} }} }} }}"""
    assert rows(layout, [example(x=1), example()]) == [{"x": 1}, {"x": 9}]


def test_feature_specs_for_sequences():
    context, steps = (
        {"c": tf.io.FixedLenFeature([], tf.int64)},
        {"c": tf.io.FixedLenSequenceFeature([2], tf.float32)},
    )
    assert rows((context, steps), SEQUENCES) == [
        {"c": 1, "feature_lists": {"c": [[1, 2], [3, 4]]}},
        {"c": 2, "feature_lists": {"c": []}},
    ]
    flat = context | {"renamed": tf.io.RaggedFeature(tf.string, value_key="w")}
    assert rows(as_layout(flat).settled({Key("w", True)}), SEQUENCES)[0] == {
        "c": 1,
        "feature_lists": {"w": [[b"a"], None, []]},
    }
    assert rows(flat, [example(c=1, w=["a"])]) == [{"c": 1, "w": [b"a"]}]


def test_sparse_ragged_and_padded_specs_give_their_stored_columns():
    spec = {
        "s": tf.io.SparseFeature("index", "value", tf.float32, 10),
        "r": tf.io.RaggedFeature(tf.int64, "items", [tf.io.RaggedFeature.RowLengths("lengths")]),
        "p": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    }
    stored = {"index": [3], "value": [0.5], "items": [1, 2, 3], "lengths": [2, 1], "p": [4, 5]}
    assert rows(spec, [example(stored)]) == [stored]


def test_wide_sparse_records_become_several_batches():
    layout = Layout.of(Column(Key(f"feature {i}"), Kind.INT64, unwrapped=True) for i in range(5000))
    parts = [
        decoded.batch
        for decoded in Decoder(layout).decode(Block.of([example({f"feature {i}": i}) for i in range(2000)]))
    ]
    table = pa.Table.from_batches(parts)
    assert len(parts) > 1 and all(
        table[i].drop_null().to_pylist() == [i] == [table[i][i].as_py()] for i in range(0, 2000, 37)
    )


def test_a_name_in_both_parts_and_a_feature_named_feature_lists_are_kept():
    surveyor = Surveyor()
    surveyor.add(Block.of(HARD))
    first = rows(infer_schema(surveyor.survey()), HARD)[0]
    assert (
        first["feature_lists"] == 8
        and first["feature_lists_"]["i"] == [[1, 2], [], [3]]
        and first["i"][0] == 2**53 + 1
    )


def test_a_single_spec_never_gives_null_for_the_other_thing_of_its_name():
    decoder = Decoder(as_layout({"s": tf.io.VarLenFeature(tf.int64)}).settled({Key("s"), Key("s", True)}))
    [both] = decoder.decode(Block.of([example({"s": 9}, {"s": [[1]]})]))
    assert both.batch.to_pylist() == [{"s": [9]}]
    assert [decoder.newly_left_out(), decoder.newly_left_out()] == [[Key("s", True)], []]
    with pytest.raises(ValueError, match="the pair of specs"):
        list(decoder.decode(Block.of([example(s=9), example({}, {"s": [[1]]})])))
