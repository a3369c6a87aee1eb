"""Arrow to JSON, against Python's json, orjson and protobuf."""

import base64
import datetime
import decimal
import json
import math
import random

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.all_floats import differences
from tests.support.data import comparable, example, json_rows, shards, strict_json, write
from tfr_beam import DataError
from tfr_beam.batches.flat import flatten
from tfr_beam.codec.decoder import Decoder
from tfr_beam.formats.json import sparse
from tfr_beam.formats.json.protos import ProtoPrinter
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Column, Key, Kind, Layout


def text(batch, **options):
    return b"".join(chunk.data.tobytes() for chunk in JsonFormat(**options).chunks(batch))


def parsed(batch, **options):
    return [strict_json(line) for line in text(batch, **options).splitlines()]


def test_floats_are_the_shortest_that_read_back():
    edges = [(exponent << 23) + step for exponent in range(1, 255) for step in (-1, 0, 1)]
    tens = np.array([float(f"1e{power}") for power in range(-45, 39)], np.float32).view(np.uint32)
    bits = np.concatenate(
        [np.arange(3000), edges, tens, tens + 1, np.random.default_rng(0).integers(2**32, size=2_000_000)]
    )
    assert not differences(bits.astype(np.uint32))
    special = pa.record_batch(
        {"x": pa.array([[math.nan, math.inf, -math.inf, -0.0, 0.1]], pa.list_(pa.float32()))}
    )
    assert text(special) == b'{"x":["NaN","Infinity","-Infinity",-0.0,0.1]}\n'


def test_integers_are_exact():
    values = [sign * (10**power + step) for power in range(19) for step in (-1, 0, 1) for sign in (1, -1)]
    values += [2**63 - 1, -(2**63), *(random.Random(bits).getrandbits(bits) for bits in range(64))]
    assert (
        text(pa.record_batch({"x": [values]}))
        == json.dumps({"x": values}, separators=(",", ":")).encode() + b"\n"
    )


def as_json(value):
    if isinstance(value, bytes):
        return (
            value.decode()
            if value.decode(errors="ignore").encode() == value
            else {"b64": base64.b64encode(value).decode()}
        )
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list) else value


LEAVES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.string(): st.text(),
    pa.binary(): st.binary(max_size=40),
    pa.bool_(): st.booleans(),
    pa.null(): st.none(),
}
STRUCTS = lambda inner: st.dictionaries(st.text(max_size=20), inner, max_size=3).map(pa.struct)  # noqa: E731
TYPES = st.recursive(
    st.sampled_from(list(LEAVES)), lambda inner: inner.map(pa.list_) | STRUCTS(inner), max_leaves=6
)


def values_of(kind):
    if pa.types.is_struct(kind):
        return st.fixed_dictionaries({field.name: st.none() | values_of(field.type) for field in kind})
    return (
        st.lists(st.none() | values_of(kind.value_type), max_size=4)
        if pa.types.is_list(kind)
        else LEAVES[kind]
    )


@settings(max_examples=300)
@given(st.data())
def test_any_nesting_of_any_values(data):
    kind = data.draw(STRUCTS(TYPES))
    rows = data.draw(st.lists(values_of(kind), min_size=1, max_size=12))
    batch = pa.RecordBatch.from_struct_array(pa.array(rows, kind))
    assert parsed(batch) == as_json(rows) and parsed(batch.slice(1)) == as_json(rows[1:])


def test_rows_larger_than_the_buffer():
    rows = [{"a": "\x01" * size, "b": b"\xff" * size} for size in (1, 3_000_000, 2, 400_000, 400_000)]
    assert parsed(pa.RecordBatch.from_pylist(rows)) == as_json(rows)


def test_omit_nulls_keeps_nulls_in_lists():
    batch = pa.RecordBatch.from_pylist(
        [{"a": None, "b": [None, 1], "c": {"d": None}}, {"a": 1, "b": None, "c": {"d": 2}}, {}]
    )
    assert parsed(batch, omit_nulls=True) == [{"b": [None, 1], "c": {}}, {"a": 1, "c": {"d": 2}}, {}]


def test_types_that_users_add():
    columns = {
        "double": [0.1 + 0.2, math.nan, -math.inf],
        "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "day": [datetime.date(2020, 1, 2)] * 3,
        "price": [decimal.Decimal("1.50")] * 3,
    }
    rows = parsed(pa.table(columns))
    assert rows[0] == {"double": 0.1 + 0.2, "unsigned": 2**64 - 1, "day": "2020-01-02", "price": 1.5}
    assert [row["double"] for row in rows[1:]] == ["NaN", "-Infinity"]
    with pytest.raises(DataError, match="column 'm' has the type map"):
        text(pa.record_batch({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}))


@settings(max_examples=150)
@given(st.integers(), st.sampled_from([0, 0.2]), st.booleans())
def test_without_a_schema_the_form_is_protobufs(seed, oddness, sequences):
    generator = wire.Generator(random.Random(seed), oddness)
    payloads = [b"", example(), *(generator.record(sequences) for _ in range(8))]
    blocks, bad = ProtoPrinter().lines(Block.of(payloads))
    lines = b"".join(block.data.tobytes() for block in blocks).splitlines()
    message = tf.train.SequenceExample if sequences else tf.train.Example
    expected = [json_format.MessageToDict(message.FromString(payload)) for payload in payloads]
    assert not bad and comparable([strict_json(line) for line in lines]) == comparable(expected)


def _sparse_record(rng, names):
    """Each kind of column, by its number, with nulls and empty lists among the values."""
    values = [[[1, -2], int, [3]], [0.5, None], ['q"\n'], [b"\xff"], [[1.0, 2.0]]]
    return example(
        {names[n]: rng.choice(values[n % 5]) for n in rng.sample(range(len(names)), rng.choice([0, 1, 9]))}
    )


@pytest.mark.parametrize("choices", [(), ("--unwrap_scalars",)])
def test_sparse_records_print_as_dense_ones_do(tmp_path, cli, small_ranges, monkeypatch, choices):
    rng, names = random.Random(0), [f'n"{n}é' for n in range(600)]
    payloads = [_sparse_record(rng, names) for _ in range(1500)]
    payloads[700:703] = [example(dict.fromkeys(names[::5], 1))] * 3  # These are not sparse.
    path, lines = write(tmp_path / "in", payloads), sparse.SparsePrinter.lines
    results = []
    monkeypatch.setattr(
        sparse.SparsePrinter, "lines", lambda *its: results.append(lines(*its)) or results[-1]
    )
    printed = cli("read", path, "--omit_nulls", *choices).out
    write(path, [*payloads[:9], b"\xff", *payloads[9:]])
    cli(
        "to-json",
        path,
        "--output",
        f"{tmp_path}/out/",
        "--omit_nulls",
        "--dead_letter",
        f"{tmp_path}/bad/",
        *choices,
    )
    assert any(results) and None in results and len(json_rows(tmp_path / "bad")) == 1
    monkeypatch.setattr(sparse, "FEWEST_COLUMNS", 10**6)
    dense = cli("read", write(path, payloads), "--omit_nulls", *choices).out
    assert printed == dense == "".join(its.read_text() for its in shards(tmp_path / "out"))


def test_floats_as_people_write_them():
    """Few of all the floats have short digits, or lie halfway between two numbers of as many digits."""
    rng = np.random.default_rng(0)
    short = rng.integers(-(10**4), 10**4, 200_000) * 10.0 ** rng.integers(-12, 12, 200_000)
    halves = rng.integers(2**24, size=200_000) * 2.0 ** rng.integers(-12, 8, 200_000)
    assert not differences(np.concatenate([short, halves]).astype(np.float32).view(np.uint32))


def test_long_lists_of_numbers_beside_short_ones():
    rows = [
        {"f": [n / 4 for n in range(size)], "i": [7**n % 10**11 - 5 for n in range(size)]}
        for size in (1500, 0, 3)
    ]
    form = JsonFormat()
    for part in (rows, rows[1:], rows):
        batch = pa.RecordBatch.from_pylist(
            part, pa.schema({"f": pa.list_(pa.float32()), "i": pa.list_(pa.int64())})
        )
        assert [
            json.loads(line) for its in form.chunks(batch) for line in its.data.tobytes().splitlines()
        ] == part


def test_a_very_large_record_is_not_copied_to_be_printed():
    layout = Layout.of([Column(Key("a"), Kind.BYTES), Column(Key("b"), Kind.INT64)])
    [decoded] = Decoder(layout).decode(Block.of([example(a=b"x" * 20_000_000, b=1), example(b=2)]))
    assert np.shares_memory(flatten(decoded.batch).body, decoded.filled.message)
    for changed in (
        decoded.batch[1:],
        decoded.batch[:1],
        decoded.batch.select(["a"]),
        decoded.batch.select([1, 0]),
    ):
        rows = [
            json.loads(line)
            for its in JsonFormat().chunks(changed)
            for line in its.data.tobytes().splitlines()
        ]
        assert comparable(rows) == comparable(changed.to_pylist())
