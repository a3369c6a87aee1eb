"""`tensors=`, against what TensorFlow and NumPy write."""

import json
import sys

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support.data import example, json_rows, pipeline, tf_read_all, write
from tests.support.installing import run
from tfr_beam.schema.tensors import DTYPES


def serialized(value, dtype=None):
    return tf.io.serialize_tensor(tf.constant(value, dtype)).numpy()


def drawn(rng, dtype, shape):
    if dtype == "string":
        return np.array([rng.bytes(2) for _ in range(int(np.prod(shape)))], object).reshape(shape)
    numpy_type = np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    if dtype == "bool" or "float" in dtype:
        return np.asarray(rng.normal(size=shape) > 0 if dtype == "bool" else rng.normal(size=shape)).astype(
            numpy_type
        )
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * numpy_type.itemsize), numpy_type).reshape(shape)


def as_list(array):
    return (array.astype(np.float64) if "float" in array.dtype.name else array).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=6)
@given(rank=st.integers(0, 3), seed=st.integers(0, 99))
def test_tensors_of_any_type_and_shapes_decode_and_encode_again(tmp_path_factory, dtype, rank, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("tensors")
    arrays = [drawn(rng, dtype, rng.integers(1, 4, rank)) for _ in range(5)]
    raw = {} if dtype == "string" else {"raw": lambda array: array.tobytes()}
    writers = {"x": lambda array: serialized(array, dtype), **raw}
    payloads = [example({name: its(array) for name, its in writers.items()}) for array in arrays]
    payloads.insert(1, example())
    data = tfr_beam.Dataset(write(folder / "in", payloads), tensors=["x", *(f"raw:{dtype}" for _ in raw)])
    table = data.to_arrow()
    assert table["x"].to_pylist() == [as_list(arrays[0]), None, *map(as_list, arrays[1:])]
    assert not raw or table["raw"].drop_null().to_pylist() == [as_list(array.ravel()) for array in arrays]
    assert np.shape(data[0]["x"]) == arrays[0].shape and data[1]["x"] is None
    tfr_beam.write_examples(table, folder / "out/part")
    parse = tf.train.Example.FromString
    assert list(map(parse, tf_read_all(folder / "out"))) == list(map(parse, payloads))


def test_an_empty_tensor_keeps_its_inner_sizes(tmp_path):
    payloads = [example(boxes=serialized(np.ones((count, 2, 4)))) for count in (1, 0)]
    data = tfr_beam.Dataset(write(tmp_path / "in", payloads), tensors=["boxes"])
    assert [row["boxes"].shape for row in data] == [(1, 2, 4), (0, 2, 4)]
    tfr_beam.write_examples(data, tmp_path / "out/part")
    assert tf_read_all(tmp_path / "out") == payloads


def test_commands_and_transforms(tmp_path, cli):
    values = [[[0.5, 1], [2, np.inf]], [[np.nan, -0.0]]]
    payloads = [example(x=serialized(its, "float64"), y=b"\1\0\2\0") for its in values]
    path, option = write(tmp_path / "in", payloads), "--tensors=x,y:int16"
    lines = '{"x":[[0.5,1.0],[2.0,"Infinity"]],"y":[1,2]}\n{"x":[["NaN",-0.0]],"y":[1,2]}\n'
    assert cli("read", path, option).out == lines
    assert (
        run("sh", "-c", 'cat "$0" | "$1" -m tfr_beam read - "$2"', path, sys.executable, option).stdout
        == lines
    )
    cli("to-json", path, option, "--output", f"{tmp_path}/json/")
    assert json_rows(tmp_path / "json") == list(map(json.loads, lines.splitlines()))
    cli("to-parquet", path, option, "--output", f"{tmp_path}/parquet/")
    assert str(pq.read_table(tmp_path / "parquet").schema.field("y").type.value_type) == "int16"
    spec = {"x": tf.io.FixedLenFeature([], tf.string)}
    with pipeline() as p:
        batches = p | beam.Create(payloads[:1]) | tfr_beam.DecodeExamples(spec, tensors=["x"])
        assert_that(batches | tfr_beam.ToRows(), equal_to([{"x": values[0]}]))


def test_lists_of_tensors_and_feature_lists(tmp_path):
    one, two = serialized([1, 2]), serialized([3])
    payloads = [example({"x": [one, two]}, {"s": [one, two]}), example({"x": [two]}, {"s": []})]
    data = tfr_beam.Dataset(
        write(tmp_path / "in", payloads), tensors=["x", "feature_lists.s"], unwrap_scalars=True
    )
    rows = [
        {"x": [[1, 2], [3]], "feature_lists": {"s": [[1, 2], [3]]}},
        {"x": [[3]], "feature_lists": {"s": []}},
    ]
    assert data.to_arrow().to_pylist() == rows
    assert [its.tolist() for its in data[0]["feature_lists"]["s"]] == [[1, 2], [3]]
    (values, inner), outer = next(data.numpy_batches(2))["x"]
    assert (values.tolist(), inner.tolist(), outer.tolist()) == ([1, 2, 3, 3], [0, 2, 3, 4], [0, 2, 3])
    tfr_beam.write_examples(data, tmp_path / "out/part")
    parse = tf.train.SequenceExample.FromString
    assert list(map(parse, tf_read_all(tmp_path / "out"))) == list(map(parse, payloads))


def test_numpy_batches_are_dense_in_each_dimension_that_never_varies(tmp_path):
    payloads = [
        example(same=serialized(np.ones((2, 3))), rows=serialized(np.ones((1 + n // 4, 3)))) for n in range(5)
    ]
    batch = next(
        tfr_beam.Dataset(write(tmp_path / "in", payloads), tensors=["same", "rows"]).numpy_batches(2)
    )
    assert batch["same"].shape == (2, 2, 3) and batch["rows"][0].shape == (2, 3)


def test_a_tensor_unlike_the_first_is_a_bad_record(tmp_path, cli):
    huge = tf.make_tensor_proto([], tf.int32, [2**40, 0]).SerializeToString()
    values = [
        serialized([[1]]),
        serialized([[1.0]]),
        serialized([1]),
        b"junk",
        serialized([[1, 2]])[:-1],
        huge,
    ]
    scalar = tf.make_tensor_proto([[7]]).SerializeToString()
    path = write(tmp_path / "in", [example(x=value) for value in (*values, scalar)])
    cli("to-json", path, "--tensors=x", "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/")
    assert (
        json_rows(tmp_path / "out") == [{"x": [[1]]}, {"x": [[7]]}] and len(json_rows(tmp_path / "bad")) == 5
    )
    assert (
        "expected a tensor of int32 [?, ?] as the first was, found float32"
        in cli("read", path, "--tensors=x", status=1).err
    )


@pytest.mark.parametrize(
    ("option", "status", "reason"),
    [
        ("raw", 2, "if `tobytes()` wrote it, give its dtype"),
        ("raw:float32", 1, "6 bytes cannot be values of float32"),
        ("raw:bool", 1, "expected a bool"),
        ("raw:flaot32", 2, "did you mean 'float32'?"),
        ("proto:uint8", 2, "is a serialized tensor of int32"),
        ("complex", 2, "only tensors of real numbers"),
        ("raw:int8,raw:int16", 2, "two types"),
        ("n", 2, "not a bytes feature"),
        ("prot", 2, "did you mean 'proto'?"),
    ],
)
def test_a_wrong_option_is_never_taken_in_silence(tmp_path, cli, option, status, reason):
    path = write(
        tmp_path / "in", [example(raw=b"abcdef", proto=serialized([1]), complex=serialized(1j), n=1)]
    )
    assert reason in cli("read", path, "--tensors", option, status=status).err
    assert cli("read", path, "--tensors=proto:int32", "--features=proto").rows == [{"proto": [1]}]
