"""Rounding to float32: a lossy value needs an explicit request, and only changed columns are reported."""

import random
from decimal import Decimal
from fractions import Fraction

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from tests.support.data import counters, example, pipeline, schema, tf_read, tf_read_all, write
from tfr_beam import DataError, DeadLetters, EncodeExamples, WriteToTFRecord, write_examples
from tfr_beam.codec.row_encoder import RowEncoder
from tfr_beam.errors import SalvageableError
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables.converting import Conversion, Converter
from tfr_beam.tables.parquet_source import ParquetSource
from tfr_beam.tables.source import Wishes

FLOAT_SCHEMA = schema('feature { name: "x" type: FLOAT }')
NUMERIC = pa.decimal128(38, 9)


def parse_values(payloads):
    features = [tf.train.Example.FromString(payload).features.feature["x"] for payload in payloads]
    return [value for feature in features for value in (*feature.float_list.value, *feature.int64_list.value)]


LOSSY_INPUTS = {
    "float": ([{"x": 1700000031.5}], "1700000031.5"),
    "negative": ([{"x": -123456789.0}], "-123456789.0"),
    "list": ([{"x": [0.5, 123456789.0]}], "123456789.0"),
    "array": ([{"x": np.array([0.5, 123456789.0])}], "123456789.0"),
    "integer among floats": ([{"x": 0.5}, {"x": 16777217}], "16777217"),
    "integer batch after floats": ([pa.table({"x": [0.5]}), pa.table({"x": [16777217]})], "16777217"),
    "pandas": (pd.DataFrame({"x": [123456789, None]}), "123456789.0"),
    "decimal": (pa.table({"x": pa.array([Decimal(123456789)], NUMERIC)}), "123456789.000000000"),
    "decimal over 2^53": (pa.table({"x": pa.array([Decimal(2**60 + 1)], NUMERIC)}), str(2**60 + 1)),
    "decimal with no scale": ([{"x": Decimal(123456789)}], "123456789"),
    "decimal among floats": ([{"x": 0.5}, {"x": Decimal(2**60 + 1) + Decimal("0.5")}], f"{2**60 + 1}.5"),
}


@pytest.mark.parametrize("name", LOSSY_INPUTS)
def test_write_examples_lossy_value_raises_until_rounding_is_requested(tmp_path, name):
    data, text = LOSSY_INPUTS[name]
    with pytest.raises(DataError, match=rf"column 'x' has the value {text}.*cast.*schema.*round_floats=True"):
        write_examples(data, f"{tmp_path}/refused/")
    assert not list(tmp_path.rglob("part-*"))
    for index, options in enumerate([{"round_floats": True}, {"schema": FLOAT_SCHEMA}]):
        [path] = write_examples(data, f"{tmp_path}/{index}/", **options)
        assert parse_values(tf_read(path))[-1] == np.float32(float(text))


@pytest.mark.parametrize("value", [16777215.5, 16777216.5, 1700000000.0, 2.0**53 + 2, 6.02e23, -(2.0**31)])
def test_write_examples_value_that_is_not_lossy_is_written(tmp_path, value):
    [path] = write_examples([{"x": value}], tmp_path)
    assert parse_values(tf_read(path)) == [np.float32(value)]


def test_write_examples_logs_only_changed_columns(tmp_path, caplog):
    columns = {
        "changed": [0.1, 1.0],
        "exact": [0.5, float("nan")],
        "float32": pa.array([0.1, 0.2], pa.float32()),
        "exact_decimal": pa.array([Decimal("0.375"), Decimal(123456792)], NUMERIC),
        "changed_decimal": pa.array([Decimal("0.1"), None], NUMERIC),
    }
    write_examples([pa.table(columns), {"exact": 1}, {"exact": 0.25}], tmp_path)
    assert caplog.messages == ["rounded to float32: 'changed', 'changed_decimal'"]


def test_encode_examples_lossy_value_is_not_a_bad_record(tmp_path):
    with (
        pytest.raises(Exception, match=r"column 'x' has the value 123456789\.0"),
        pipeline() as p,
        DeadLetters(f"{tmp_path}/bad/") as handler,
    ):
        _ = p | beam.Create([{"x": 123456789.0}]) | EncodeExamples().with_error_handler(handler)


def test_encode_examples_round_floats_rounds_and_reports(tmp_path, caplog):
    p = pipeline()
    rows = p | beam.Create([{"x": 123456789.0, "y": 0.5}])
    _ = rows | EncodeExamples(round_floats=True) | WriteToTFRecord(f"{tmp_path}/out/")
    reported = [name for name in counters(p.run()) if name.startswith("features_narrowed")]
    assert reported == ["features_narrowed: x"]
    assert "rounded to float32: 'x'" in caplog.messages
    assert parse_values(tf_read_all(tmp_path / "out")) == [123456792.0]


def test_to_tfrecord_lossy_parquet_column_accepts_each_remedy(tmp_path, cli):
    pq.write_table(pa.table({"x": pa.array([123456789, 123456790], NUMERIC)}), tmp_path / "in.parquet")
    command = "to-tfrecord", tmp_path / "in.parquet", "--output", f"{tmp_path}/out/", "--overwrite"
    error = cli(*command, "--dead_letter", f"{tmp_path}/bad/", status=1).err
    assert "column 'x' has the value 123456789.0" in error
    assert "--round_floats" in error
    cli(*command, "--select", "x::BIGINT AS x")
    assert parse_values(tf_read_all(tmp_path / "out")) == [123456789, 123456790]
    assert "Rounded to float32: 'x'" in cli(*command, "--round_floats").err
    assert parse_values(tf_read_all(tmp_path / "out")) == [123456792.0] * 2


def test_reshard_select_lossy_result_needs_round_floats(tmp_path, cli):
    source = write(tmp_path / "in", [example(millis=1700000031500)])
    command = "reshard", "--input", source, "--output", f"{tmp_path}/out/", "--select", "millis / 1000 AS x"
    assert "column 'x' has the value 1700000031.5" in cli(*command, status=1).err
    cli(*command, "--round_floats")
    assert parse_values(tf_read_all(tmp_path / "out")) == [1700000000.0]


def is_lossy(value):
    """The definition, in exact arithmetic."""
    limit = 2**63 if isinstance(value, Decimal) else 2**53
    return 2**24 <= abs(value) <= limit and int(Fraction(float(np.float32(value)))) != int(value)


def generate_number(rng, number_type):
    """A number near a boundary of the definition, which is often exactly a float32."""
    magnitude = rng.choice([2**3, 2**23, 2**24, 2**24, 2**31, 2**52, 2**53, 2**60])
    integer = rng.choice([-1, 1]) * (magnitude + rng.choice([-1, 0, 1, rng.randrange(magnitude)]))
    integer = int(np.float32(integer)) if rng.random() < 0.6 else integer
    return number_type(integer) + number_type(0 if number_type is int else rng.choice(["0", "0", "0.25"]))


def encode_dicts(tmp_path, groups):
    return [RowEncoder().encode_rows([{"x": value} for group in groups for value in group])]


def encode_parquet(tmp_path, groups):
    paths = [tmp_path / f"{index}.parquet" for index in range(len(groups))]
    for path, group in zip(paths, groups, strict=True):
        pq.write_table(pa.table({"x": pa.array(group, NUMERIC if type(group[0]) is Decimal else None)}), path)
    source = ParquetSource([local_entry(str(path)) for path in paths])
    conversion = Conversion(source, Wishes())
    settled = conversion.settle([(part, source.survey(part)) for part in source.parts()])
    converter = Converter(conversion, settled)
    return [(result.block, result.bad) for part in settled.parts for result in converter.convert(part)]


@pytest.mark.parametrize("encode", [encode_dicts, encode_parquet])
def test_encoding_generated_numbers_raises_exactly_for_lossy_values(tmp_path, encode):
    rng, error_count = random.Random(25), 0
    for _ in range(300):
        types = rng.choice([[float], [Decimal], [int, float], [float, int], [Decimal, float], [int, Decimal]])
        groups = [[generate_number(rng, number_type) for _ in range(2)] for number_type in types]
        values = [value for group in groups for value in group]
        if any(map(is_lossy, values)):
            with pytest.raises(DataError, match="column 'x' has the value") as raised:
                encode(tmp_path, groups)
            assert not isinstance(raised.value, SalvageableError)
            error_count += 1
            continue
        results = encode(tmp_path, groups)
        # An integer over 2^53 that float32 would change is a bad row.
        kept = [value for value in values if type(value) is not int or int(np.float32(value)) == value]
        assert sum(len(bad) for _, bad in results) == len(values) - len(kept)
        payloads = [payload for block, _ in results for payload in block.payloads()]
        assert parse_values(payloads) == [np.float32(value) for value in kept]
    assert 50 < error_count < 250
