"""The table of types, in to-tfrecord, EncodeExamples and write_examples, as TensorFlow's parser reads it."""

import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import apache_beam as beam
import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfr_beam
from tests.support.data import pipeline, protobuf_row, schema, tf_read_all
from tests.support.tables import converted, expected
from tfr_beam import DataError
from tfr_beam.codec.row_encoder import RowEncoder
from tfr_beam.schema.sources import as_layout
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables.parquet_source import ParquetSource

EAST = timezone(timedelta(hours=2))
ROW = {
    "integer": -(2**63),
    "boolean": True,
    "float": 0.1,
    "text": "é",
    "bytes": b"\xff\0",
    "null": None,
    "timestamp": datetime(1970, 1, 1, 2, 0, 1, 5, EAST),
    "naive": [datetime(1969, 12, 31, 23, 59, 59)],
    "date": date(1969, 12, 30),
    "decimal": Decimal("12.25"),
    "list": [1, 2],
    "grid": [[1.0, 2.0], [3.0, 4.0]],
    "a": {"b": 1, "c": {"d": ["x"]}},
    "boxes": [{"x": 0.5, "name": "cat"}, {"x": 1.5, "name": "dog"}],
    "feature_lists": {"steps": [[1, 2], [3]]},
}
FEATURES = {
    "integer": [-(2**63)],
    "boolean": [1],
    "float": [np.float32(0.1).item()],
    "text": ["é".encode()],
    "bytes": [b"\xff\0"],
    "timestamp": [1_000_005],
    "naive": [-1_000_000],
    "date": [-2],
    "decimal": [12.25],
    "list": [1, 2],
    "grid": [1.0, 2.0, 3.0, 4.0],
    "a/b": [1],
    "a/c/d": [b"x"],
    "boxes/x": [0.5, 1.5],
    "boxes/name": [b"cat", b"dog"],
}
TABLE = pa.Table.from_pylist([ROW, {}, ROW])


@pytest.mark.parametrize("way", ["to-tfrecord", "table", "dicts", "transform"])
def test_tensorflow_reads_each_type(tmp_path, convert, way):
    out = tmp_path / "result/out"
    if way == "to-tfrecord":
        pq.write_table(TABLE, tmp_path / "a.parquet")
        said = convert(tmp_path / "a.parquet").said
        assert "microseconds since 1970, in UTC: 'timestamp', 'naive'" in said
        assert "Rounded to float32: 'float'\n" in said
    elif way == "transform":
        with pipeline() as p:
            _ = p | beam.Create([TABLE]) | tfr_beam.EncodeExamples() | tfr_beam.WriteToTFRecord(f"{out}/")
    else:
        tfr_beam.write_examples(TABLE if way == "table" else [ROW, {}, ROW], f"{out}/")
    payloads, dtypes = tf_read_all(out), {int: tf.int64, float: tf.float32, bytes: tf.string}
    spec = {name: tf.io.RaggedFeature(dtypes[type(values[0])]) for name, values in FEATURES.items()}
    parsed = tf.io.parse_example(payloads, spec)
    assert {name: its.to_list() for name, its in parsed.items()} == {
        k: [v, [], v] for k, v in FEATURES.items()
    }
    steps = tf.io.parse_sequence_example(payloads, {}, {"steps": tf.io.RaggedFeature(tf.int64)})[1]["steps"]
    assert (
        steps.to_list() == [[[1, 2], [3]], [], [[1, 2], [3]]]
        and protobuf_row(payloads[0])[0].keys() == spec.keys()
    )


def encoded(rows, given_schema=None):
    [(block, bad)] = RowEncoder(given_schema and as_layout(schema(given_schema))).encode(rows)
    return list(map(protobuf_row, block.payloads())), [record.reason for record in bad.values()]


@pytest.mark.parametrize(
    ("array", "features"),
    [
        (pa.array([-1], pa.timestamp("ns", "Asia/Tokyo")), {"x": -1}),
        (pa.array([2], pa.timestamp("s")).dictionary_encode(), {"x": 2_000_000}),
        (pa.array([86_400_000], pa.date64()), {"x": 1}),
        (
            pa.array([[("k", 1), ("l", 2)]], pa.map_(pa.string(), pa.int8())),
            {"x/key": ["k", "l"], "x/value": [1, 2]},
        ),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), {"x": uuid.UUID(int=1).bytes}),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 1), "f4")), {"x": [1.0, 1.0]}),
        (pa.array([[{"a": 1}], [{"a": 2}, {"a": 3}]]).slice(1), {"x/a": [2, 3]}),
        (pa.array([None], pa.timestamp("us")), {}),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_other_arrow_types(tmp_path, array, features):
    assert encoded([pa.record_batch({"x": array})]) == (expected(features), [])
    pq.write_table(pa.table({"x": array}), path := tmp_path / "a.parquet")
    assert converted(ParquetSource([local_entry(str(path))]))[:2] == (expected(features), [])


def test_times_of_numpy_and_pandas():
    row = {
        "a": np.datetime64("1970-01-03"),
        "b": np.array(["1970-01-01T00:00:01"], "datetime64[ns]"),
        "c": pandas.Timestamp(1500, tz=UTC),
        "d": pandas.NaT,
        "f": pandas.NA,
        "e": np.datetime64("NaT", "s"),
    }
    assert encoded([row]) == (expected({"a": 2, "b": 1_000_000, "c": 1}), [])


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_decimal_that_is_an_integer_never_changes_unasked(as_batch):
    rows = [{"x": Decimal(5)}, {"x": Decimal(2**53 + 1)}]
    rows = [pa.RecordBatch.from_pylist(rows)] if as_batch else rows
    with pytest.raises(DataError, match="9007199254740993, which float32 would round"):
        encoded(rows)
    assert encoded(rows, "feature { name: 'x' type: INT }") == (expected({"x": 5}, {"x": 2**53 + 1}), [])
    assert encoded(rows, "feature { name: 'x' type: FLOAT }") == (expected({"x": 5.0}, {"x": 2.0**53}), [])


@pytest.mark.parametrize("as_batch", [False, True])
def test_structs_that_could_be_misread(as_batch):
    def given(*rows):
        return [pa.RecordBatch.from_pylist(list(rows))] if as_batch else list(rows)

    with pytest.raises(DataError, match=r"'steps' holds lists of lists.*rename it feature_lists"):
        encoded(given({"steps": {"x": [[1], [2]]}}))
    shaped = "feature { name: 'steps/x' type: INT shape { dim { size: 2 } dim { size: 1 } } }"
    assert encoded(given({"steps": {"x": [[1], [2]]}}), shaped) == (expected({"steps/x": [1, 2]}), [])
    written, [reason] = encoded(given({"o": [{"a": 1, "b": 2}, {"a": 3}]}))
    assert not written and "without nulls" in reason


def test_a_name_that_is_given_twice():
    assert "both a key" in encoded([{"a": {"b": 1}, "a/b": 2}])[1][0]
    with pytest.raises(DataError, match="2 columns have the name 'a/b'"):
        encoded([pa.RecordBatch.from_pylist([{"a": {"b": 1}, "a/b": 2}])])


@pytest.mark.parametrize("other", [datetime(2020, 1, 1), np.array(["2020-01-01T05"], "datetime64[h]")])
def test_dates_beside_timestamps_are_refused(other):
    with pytest.raises(DataError, match="both dates and timestamps"):
        encoded([{"x": date(2020, 1, 1)}, {"x": other}])
