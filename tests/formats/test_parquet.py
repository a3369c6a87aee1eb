"""Parquet, as pyarrow, polars and DuckDB read it."""

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_beam
from tests.support.data import (
    HARD,
    RETRIED,
    as_protobuf_row,
    example,
    numbered,
    pipeline,
    protobuf_row,
    put,
    shards,
    write,
)
from tfr_beam.formats import parquet

SILENT = "feature { name: 'word' type: BYTES shape {} } feature { name: 'image' type: BYTES shape {} }"


@pytest.fixture
def to_parquet(tmp_path, cli):
    return lambda *more, status=0: cli(
        "to-parquet", "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", *more, status=status
    )


def tables(tmp_path):
    return [pq.read_table(path) for path in shards(tmp_path / "out")]


@pytest.mark.parametrize("flags", [(), ("--num_shards", 1, "--compression", "zstd")])
def test_three_readers_get_the_hard_values(tmp_path, to_parquet, flags):
    write(tmp_path / "in", HARD)
    to_parquet(*flags)
    [path] = shards(tmp_path / "out")
    names = pq.read_schema(path).names  # DuckDB renames columns that differ only in case.
    from_duckdb = [dict(zip(names, row, strict=True)) for row in duckdb.read_parquet(str(path)).fetchall()]
    for rows in (pq.read_table(path).to_pylist(), pl.read_parquet(path).to_dicts(), from_duckdb):
        assert [as_protobuf_row(row) for row in rows] == [protobuf_row(payload) for payload in HARD]
    assert "f.list.element" in [column.path for column in pq.ParquetFile(path).schema]
    assert b"tfr_beam.order" not in (pq.read_schema(path).metadata or {})


@pytest.mark.parametrize("flags", [(), RETRIED, ("--num_shards", 4), ("--shard_size", "9kB")])
def test_order(tmp_path, to_parquet, small_ranges, flags):
    payloads, rows = numbered(1000)
    write(tmp_path / "in", payloads)
    to_parquet(*flags)
    assert pa.concat_tables(tables(tmp_path)).to_pylist() == rows and len(tables(tmp_path)) > 2
    if "--num_shards" in flags:
        assert [len(table) for table in tables(tmp_path)] == [250] * 4


def test_row_groups_and_footers_are_bounded(tmp_path, to_parquet, small_ranges, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 8000)
    monkeypatch.setattr(parquet, "MAX_COLUMN_CHUNKS", 6)
    write(tmp_path / "in", numbered(1000)[0], "GZIP")
    to_parquet()
    assert pq.read_metadata(shards(tmp_path / "out")[0]).num_row_groups == 2
    assert pa.concat_tables(tables(tmp_path)).to_pylist() == numbered(1000)[1]


def test_empty_shards_have_the_columns(tmp_path, to_parquet):
    put(tmp_path / "in", b"")
    to_parquet("--schema", put(tmp_path / "schema", SILENT))
    assert [(table.schema.names, len(table)) for table in tables(tmp_path)] == [(["word", "image"], 0)]
    with pipeline() as p:
        _ = (
            p
            | beam.Create([pa.record_batch({"a": [1]})])
            | tfr_beam.WriteToParquet(tmp_path / "out", num_shards=3, overwrite=True)
        )
    assert [table.to_pydict() for table in tables(tmp_path)] == [{"a": [1]}, {"a": []}, {"a": []}]


def test_a_wrong_guess_stops_the_run_even_with_a_dead_letter(tmp_path, to_parquet):
    payloads, named = [example(word="w" * 1000, image=b"\xff")] * 1000, put(tmp_path / "schema", SILENT)
    write(tmp_path / "in", payloads)
    to_parquet("--schema", named)
    assert tables(tmp_path)[0].schema.types == [pa.string(), pa.binary()]
    write(tmp_path / "in", [*payloads, example(word=b"\xfe", image=b"")])
    flags = "--schema", named, "--overwrite", "--dead_letter", f"{tmp_path}/bad/"
    assert "--binary_features" in to_parquet(*flags, status=1).err and len(tables(tmp_path)[0]) == 1000
    to_parquet(*flags, "--binary_features", "word")
    assert tables(tmp_path)[0]["word"][1000].as_py() == b"\xfe"


def test_rows_are_never_dropped_for_want_of_columns(tmp_path, to_parquet):
    write(tmp_path / "in", [b"", b""])
    assert "no features" in to_parquet(status=1).err


@pytest.mark.parametrize("count", [None, 1])
def test_batches_that_differ_are_refused(tmp_path, count):
    with pytest.raises(tfr_beam.DataError, match="same columns"), pipeline() as p:
        batches = p | beam.Create([pa.record_batch({"a": [1]}), pa.record_batch({"a": [1.5]})])
        _ = batches | tfr_beam.WriteToParquet(tmp_path, num_shards=count)
