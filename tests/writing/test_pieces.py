"""How pieces become shards when the runner decides the count."""

import gzip
import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_beam
from tests.support.data import numbered, pipeline, protobuf_row, schema, shards, tf_read, write
from tfr_beam.writing.plan import Sharding

PAYLOADS, _ = numbered(1000)
ID = schema("feature { name: 'id' type: INT shape {} }")
WRITERS = {
    "tfrecord": lambda out: tfr_beam.EncodeExamples() | tfr_beam.WriteToTFRecord(out, file_name_suffix=".gz"),
    "json": lambda out: tfr_beam.WriteToJson(out, compression_type="gzip"),
    "parquet": lambda out: beam.Map(with_seconds) | tfr_beam.WriteToParquet(out),
}


def with_seconds(batch):
    """A type that Parquet stores as another."""
    return batch.append_column("time", batch["id"].cast(pa.timestamp("s")))


def ids_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)["id"].to_pylist()
    if ".jsonl" in path.name:
        return [json.loads(line)["id"] for line in gzip.decompress(path.read_bytes()).splitlines()]
    return [protobuf_row(payload)[0]["id"][0] for payload in tf_read(path)]


def is_kept(batch):
    return batch["id"][0].as_py() % 2 == 0


def written(tmp_path, name, writer, step):
    with pipeline("--direct_num_workers=2") as p:
        batches = p | tfr_beam.ReadFromTFRecord(tmp_path / "in") | tfr_beam.DecodeExamples(ID)
        _ = step(batches) | WRITERS[writer](f"{tmp_path}/{name}/")
    return [ids_in(path) for path in shards(tmp_path / name)]


@pytest.mark.parametrize("writer", WRITERS)
def test_dropping_batches_makes_no_more_shards(tmp_path, small_ranges, writer):
    write(tmp_path / "in", PAYLOADS, "GZIP")

    def regrouped(batches):
        return batches | beam.Partition(lambda batch, _: int(is_kept(batch)), 2) | beam.Flatten()

    assert written(tmp_path, "all", writer, lambda batches: batches) == [list(range(1000))]
    assert written(tmp_path, "regrouped", writer, regrouped) == [list(range(1000))]
    [kept] = written(tmp_path, "some", writer, lambda batches: batches | beam.Filter(is_kept))
    assert kept == sorted(set(kept)) and 200 < len(kept) < 800


@pytest.mark.parametrize("writer", WRITERS)
def test_more_pieces_than_the_most_shards(tmp_path, small_ranges, monkeypatch, writer):
    write(tmp_path / "in", PAYLOADS)
    assert len(written(tmp_path, "free", writer, lambda batches: batches)) > 3
    monkeypatch.setattr(Sharding.__init__, "__defaults__", (*Sharding.__init__.__defaults__[:-1], 3))
    merged = written(tmp_path, "merged", writer, lambda batches: batches)
    assert len(merged) == 3 and [number for ids in merged for number in ids] == list(range(1000))
