"""Writing never harms the input or other output, and others can read what it leaves."""

import os
import shutil
import time
from pathlib import Path

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to

import tfr_beam
from tests.support.data import (
    counters,
    example,
    frames,
    json_rows,
    numbered,
    pipeline,
    put,
    snapshot,
    tf_read_all,
    write,
)
from tfr_beam import DeadLetters, DecodeExamples, ReadAllFromTFRecord, ReadFromTFRecord, WriteToTFRecord
from tfr_beam.records.ranges import RangeReader
from tfr_beam.writing.plan import Plan

PAYLOADS, ROWS = numbered(600)
SPEC = {"id": tf.io.FixedLenFeature([], tf.int64)}


def test_other_tools_read_an_output_folder(tmp_path, cli, small_ranges):
    source = write(tmp_path / "in", PAYLOADS)
    for job in ("reshard", "to-parquet", "to-json"):
        cli(job, source, "--output", f"{tmp_path}/{job}/", "--manifest")
        cli(job, source, "--output", f"{tmp_path}/{job}/", "--overwrite")
        assert all(name.startswith("part-") for name in os.listdir(tmp_path / job))
    for pattern in (f"{tmp_path}/reshard/*", f"{tmp_path}/reshard/*.tfrecord*"):
        assert (
            list(tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(pattern))).as_numpy_iterator()) == PAYLOADS
        )
        with pipeline() as p:
            assert_that(p | beam.io.ReadFromTFRecord(pattern), equal_to(PAYLOADS))
    folder = tmp_path / "to-parquet"
    assert pl.read_parquet(folder).to_dicts() == pq.read_table(folder).to_pylist() == ROWS
    assert duckdb.read_parquet(f"{folder}/*").order("id").to_arrow_table().to_pylist() == ROWS
    assert pl.read_ndjson(f"{tmp_path}/to-json/*").to_dicts() == ROWS


def test_a_prefix_is_found_again_or_refused(tmp_path, cli):
    source = write(tmp_path / "in", PAYLOADS)
    cli("reshard", source, "--output", tmp_path / "out/_x")
    assert cli("count", tmp_path / "out")[1:] == ("600\n", "")
    assert "begin with a dot" in cli("reshard", source, "--output", tmp_path / "out/.x", status=2).err


READERS = {
    "ours": ReadFromTFRecord,
    "unvalidated": lambda path: ReadFromTFRecord(path, validate=False),
    "all": lambda path: beam.Create([path]) | ReadAllFromTFRecord(),
    "Beam's": beam.io.ReadFromTFRecord,
    "Beam's all": lambda path: beam.Create([path]) | beam.io.tfrecordio.ReadAllFromTFRecord(),
    "computed": lambda path: beam.Create([path]) | beam.Map(str) | ReadAllFromTFRecord(),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("options", [{"num_shards": 1}, {"num_shards": 2, "overwrite": True}])
def test_a_pipeline_never_writes_over_its_input(tmp_path, reader, options):
    write(tmp_path / "d/part-00000-of-00001", PAYLOADS)
    (tmp_path / "link").symlink_to(tmp_path / "d")
    with pytest.raises(tfr_beam.UsageError, match="overlaps the input"), pipeline() as p:
        records = p | READERS[reader](f"{tmp_path}/link/part*") | beam.Filter(lambda record: len(record) > 60)
        _ = records | WriteToTFRecord(tmp_path / "d", **options)
    assert tf_read_all(tmp_path / "d") == PAYLOADS


@pytest.mark.parametrize(
    "reader", [tfr_beam.InferSchema, *(READERS[name] for name in ("ours", "unvalidated", "all"))]
)
def test_nor_over_an_input_that_is_applied_later(tmp_path, reader):
    write(tmp_path / "part-00000-of-00001", PAYLOADS)
    p = pipeline()
    _ = p | "new" >> beam.Create([b"a"]) | WriteToTFRecord(tmp_path)
    with pytest.raises(tfr_beam.UsageError, match="overlaps the input"):
        _ = p | reader(str(tmp_path))


def test_a_pipeline_can_read_what_it_has_just_written(tmp_path):
    with pipeline() as p:
        paths = p | beam.Create(PAYLOADS) | "first" >> WriteToTFRecord(tmp_path / "a/part")
        _ = paths | ReadAllFromTFRecord() | "second" >> WriteToTFRecord(tmp_path / "b/part")
    assert sorted(tf_read_all(tmp_path / "b")) == sorted(PAYLOADS)


@pytest.mark.parametrize(
    "step", [(RangeReader, "_read_file"), (Plan, "assemble")], ids=["reading", "assembling"]
)
def test_an_input_that_is_replaced_during_the_run(tmp_path, cli, monkeypatch, small_ranges, step):
    old, new = (
        put(tmp_path / age, frames([b"%s %05d" % (age.encode(), i) for i in range(2000)])) for age in "ab"
    )
    real, calls = getattr(*step), []

    def replacing(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            time.sleep(0.02)  # A file system's clock moves in steps.
            new.replace(old)
        return real(*arguments)

    monkeypatch.setattr(*step, replacing)
    ran = cli(
        "reshard", old, "--output", f"{tmp_path}/out/", "--num_shards=2", "--direct_num_workers=1", status=1
    )
    assert f"{old} changed during the run" in ran.err and not snapshot(tmp_path / "out")


@pytest.mark.parametrize("flags", [(), ("--compression=gzip",)])
def test_json_and_dead_letters_never_replace_each_other(tmp_path, cli, flags):
    source = write(tmp_path / "in", [example(kind="record", file="x"), b"bad"])

    def to_json(output, dead_letter, status=0):
        words = (
            "--output",
            f"{tmp_path}/{output}/",
            "--dead_letter",
            f"{tmp_path}/{dead_letter}/",
            "--overwrite",
        )
        return cli("to-json", source, *words, *flags, status=status).err

    to_json("rows", "bad")
    to_json("rows", "bad")
    before = snapshot(tmp_path)
    assert "holds other data" in to_json("other", "rows", 1) and "holds a dead letter" in to_json(
        "bad", "other", 1
    )
    with (
        pytest.raises(OSError, match="holds other data"),
        pipeline() as p,
        DeadLetters(tmp_path / "rows") as bad,
    ):
        _ = p | ReadFromTFRecord(source).with_error_handler(bad)
    assert snapshot(tmp_path) == before


@pytest.fixture
def dead_letters_disk_fills(monkeypatch):
    real = Plan.assemble

    def assemble(plan, *shards):
        if plan.destination.folder.endswith("bad"):
            raise tfr_beam.StorageError("No space left on device")
        return real(plan, *shards)

    monkeypatch.setattr(Plan, "assemble", assemble)


@pytest.mark.parametrize(
    "job",
    [
        "to-json",
        "reshard",
        "infer-schema",
        pytest.param("to-bigquery", marks=pytest.mark.integration),
        "python",
    ],
)
def test_nothing_is_committed_without_its_dead_letter(tmp_path, cli, request, dead_letters_disk_fills, job):
    source, out, bad = (
        write(tmp_path / "in", [*PAYLOADS[:10], *[b"bad"] * 500]),
        tmp_path / "out",
        tmp_path / "bad",
    )
    out.mkdir(), bad.mkdir()
    if job == "python":
        with pytest.raises(OSError, match="No space"), pipeline() as p, DeadLetters(bad) as letters:
            _ = (
                p
                | ReadFromTFRecord(source)
                | DecodeExamples(SPEC).with_error_handler(letters)
                | tfr_beam.WriteToJson(out)
            )
    elif job == "to-bigquery":
        dataset = request.getfixturevalue("dataset")
        cli(job, source, "--table", dataset.table, "--dead_letter", bad, status=1)
        assert not list(dataset.client.list_tables(dataset.name))
    else:
        more = ["--splits=a:1", "--split_by=id"] if job == "reshard" else []
        assert "No space" in cli(job, source, "--output", out, "--dead_letter", bad, *more, status=1).err
    assert not [path for path in out.rglob("*") if path.name.startswith(("part", "schema"))]


def test_a_dead_letter_stays_as_it_was_if_the_output_fails(tmp_path, cli, monkeypatch):
    def to_json(*bad, status=0):
        words = (
            "--output",
            f"{tmp_path}/out/",
            "--dead_letter",
            f"{tmp_path}/bad/",
            "--overwrite",
            "--num_shards=2",
        )
        cli("to-json", write(tmp_path / "in", [*PAYLOADS, *bad]), *words, status=status)

    to_json(b"first")
    before, real = snapshot(tmp_path / "bad"), Plan.check
    monkeypatch.setattr(Plan, "check", lambda plan, shards: real(plan, shards[:1]))
    to_json(b"second", status=1)
    assert snapshot(tmp_path / "bad") == before


def test_one_dead_letter_serves_several_writers(tmp_path):
    p = pipeline()
    with DeadLetters(f"{tmp_path}/bad/") as bad, DeadLetters(f"{tmp_path}/unused/"):
        for name in "abc":
            records = p | f"read {name}" >> ReadFromTFRecord(
                write(tmp_path / name, [PAYLOADS[1], name.encode()])
            )
            batches = records | f"decode {name}" >> DecodeExamples(SPEC).with_error_handler(bad)
            if name != "c":
                _ = batches | f"write {name}" >> tfr_beam.WriteToJson(tmp_path / "out" / name)
    assert_that(bad.output(), equal_to([f"{tmp_path}/bad/part-00000-of-00001.jsonl"]))
    assert counters(p.run())["dead_letter_records_written"] == 3 and len(os.listdir(tmp_path / "bad")) == 1
    assert sorted(Path(letter["file"]).name for letter in json_rows(tmp_path / "bad")) == ["a", "b", "c"]
    assert snapshot(tmp_path / "unused") == {"part-00000-of-00001.jsonl": b""}


def test_sets_that_the_first_release_wrote_are_still_checked(tmp_path, cli):
    folder = shutil.copytree(Path(__file__).parents[1] / "data/release_0_1_0", tmp_path / "old")
    rows = [{"id": i} for i in range(12)]
    for name in ("plain", "gzip"):
        assert cli("read", folder / name)[1:] == (cli("read", "--flat", folder / "plain").out, "")
        assert (
            cli("read", folder / name).rows == rows and "manifest's sizes" in cli("verify", folder / name).err
        )
    assert [cli("get", folder / "plain", "--index", i).rows[0] for i in range(12)] == rows
    assert sorted(row["id"] for row in cli("read", folder / "ml/train", folder / "ml/eval").rows) == list(
        range(12)
    )
    again = "reshard", folder / "plain", "--overwrite", "--output"
    assert "an earlier split" in cli(*again, folder / "ml", "--splits=train:1,test:1", status=1).err
    cli(*again, tmp_path / "out", "--dead_letter", folder / "bad")
    shard = folder / "plain/part-00000-of-00002.tfrecords"
    shard.write_bytes(frames([example(id=0)]))
    assert "its manifest says" in cli("count", folder / "plain", status=1).err
    (folder / "gzip/part-00001-of-00002.tfrecords.gz").unlink()
    assert "the manifest lists" in cli("verify", folder / "gzip", status=1).err


def test_a_backup_by_hard_links_does_not_disturb_a_run(tmp_path, cli, monkeypatch):
    source, real = write(tmp_path / "in", PAYLOADS), Plan.assemble
    monkeypatch.setattr(Plan, "assemble", lambda *its: os.link(source, tmp_path / "backup") or real(*its))
    cli("reshard", source, "--output", f"{tmp_path}/out/")
    assert tf_read_all(tmp_path / "out") == PAYLOADS
