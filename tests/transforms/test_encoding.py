"""Encoding gives the same result however rows are divided among batches and workers."""

from datetime import date, datetime

import apache_beam as beam
import pyarrow as pa
import pytest

from tests.support.data import example, pipeline, protobuf_row, schema, snapshot, tf_read_all
from tfr_beam import DataError, Dataset, EncodeExamples, WriteToTFRecord, write_examples

LATE_KIND_ROWS = [{"a": []}] * 20_000 + [{"a": [1]}]


def encode_on_separate_workers(p, groups, given_schema=None):
    """Each group has its own encoder, as it would on its own worker."""
    return [
        p | f"Create{index}" >> beam.Create(rows) | f"Encode{index}" >> EncodeExamples(given_schema)
        for index, rows in enumerate(groups)
    ] | beam.Flatten()


@pytest.mark.parametrize("given_schema", [None, schema('feature { name: "x" type: INT }')])
def test_encode_examples_date_and_timestamp_on_two_workers_raise(tmp_path, given_schema):
    rows = [{"x": date(2020, 1, 1)}, {"x": datetime(2020, 1, 1)}]
    flags = "--direct_num_workers=2", "--direct_running_mode=multi_threading"
    with pytest.raises(Exception, match="'x' has both dates and timestamps"), pipeline(*flags) as p:
        _ = p | beam.Create(rows) | EncodeExamples(given_schema) | WriteToTFRecord(f"{tmp_path}/")
    assert not list(tmp_path.glob("part-*"))


def test_write_examples_empty_lists_before_the_first_value_read_back_empty(tmp_path):
    write_examples(iter(LATE_KIND_ROWS), tmp_path)
    assert Dataset(tmp_path).to_arrow().to_pylist() == LATE_KIND_ROWS
    assert list(snapshot(tmp_path)) == ["part-00000-of-00001"]


def test_write_examples_late_kinds_give_the_bytes_of_known_kinds(tmp_path):
    rows = [
        {"id": index, "a": [0.5] * (index == 20), "b": ["x"] * (index == 40), "never": []}
        | {"feature_lists": {"steps": [[], [1] * (index == 30)]}}
        for index in range(60)
    ]
    options = {"splits": "train:1,test:1", "num_shards": 2}
    write_examples([pa.Table.from_pylist([row]) for row in rows], f"{tmp_path}/late/", **options)
    write_examples(rows, f"{tmp_path}/known/", **options)
    assert snapshot(tmp_path / "late") == snapshot(tmp_path / "known")


def test_write_examples_untyped_empty_steps_beside_null_steps_raise(tmp_path):
    tables = [pa.Table.from_pylist([{"feature_lists": {"s": steps}}]) for steps in ([[], None], [[1]])]
    with pytest.raises(DataError, match=r"has null steps.*`schema=`"):
        write_examples(tables, tmp_path)


def test_encode_examples_empty_lists_before_the_first_value_get_its_kind(tmp_path):
    with pipeline() as p:
        rows = p | beam.Impulse() | beam.FlatMap(lambda _: [{"a": []}] * 3000 + [{"a": [1]}])
        _ = rows | EncodeExamples() | beam.io.WriteToTFRecord(f"{tmp_path}/part")
    assert sorted(tf_read_all(tmp_path)) == [example(a=int)] * 3000 + [example(a=1)]


def test_write_to_tfrecord_empty_lists_get_the_kind_from_another_worker(tmp_path):
    rows, typed_rows = [{"id": index, "a": []} for index in range(40)], [{"id": 40, "a": [1]}]
    with pipeline() as p:
        records = encode_on_separate_workers(p, [rows, typed_rows])
        _ = records | WriteToTFRecord(f"{tmp_path}/late/", splits="train:1,test:1")
    write_examples(rows + typed_rows, f"{tmp_path}/known/", splits="train:1,test:1")
    for split in ("train", "test"):
        actual, expected = (sorted(tf_read_all(tmp_path / name / split)) for name in ("late", "known"))
        assert list(map(protobuf_row, actual)) == list(map(protobuf_row, expected))
