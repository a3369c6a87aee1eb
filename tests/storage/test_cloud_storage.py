"""gs:// paths, on the storage emulator. What holds for both services is in test_services.py."""

import gzip
import os
import re

import pyarrow.parquet as pq
import pytest

import tfr_beam
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    frames,
    json_rows,
    numbered,
    shards,
    splitting_while_running,
    tf_read_all,
)
from tfr_beam.records import ranges
from tfr_beam.storage.stores.gcs import Gcs
from tfr_beam.writing.plan import Plan

PAYLOADS, ROWS = numbered(500)
MODES = {"processes": TWO_PROCESSES, "retried": RETRIED, "split": ()}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("job", ["to-json", "to-parquet", "to-bigquery", "reshard", "infer-schema", "verify"])
def test_every_job(tmp_path, cli, gcs, request, small_ranges, monkeypatch, job, mode):
    starts, real, runner = [], ranges.RangeReader.__init__, MODES[mode]
    if mode == "split":
        runner = splitting_while_running(monkeypatch)
        monkeypatch.setattr(ranges.RangeReader, "__init__", lambda *its: starts.append(its[2]) or real(*its))
    gcs.put("in/a", frames(PAYLOADS[:450]) + (b"" if job == "verify" else b"junk"))
    gcs.put("in/b", gzip.compress(frames(PAYLOADS[450:])))
    dataset = request.getfixturevalue("dataset") if job == "to-bigquery" else None
    flags = (
        ["--table", dataset.table, "--temp_location", gcs / "tmp"] if dataset else ["--output", gcs / "out/"]
    )
    flags = (
        []
        if job == "verify"
        else [*flags, "--dead_letter", gcs / "bad/", *(["--num_shards=3"] if job == "reshard" else [])]
    )
    ran = cli(job, "--input", gcs / "in", *flags, *runner)
    out = gcs.download("out/", tmp_path / "out")
    assert mode != "split" or any(starts)
    assert not [name for name in gcs.names() if "tmp" in name]
    if job == "verify":
        assert "Read 500 records" in ran.err
        return
    assert [letter["length"] for letter in json_rows(gcs.download("bad/", tmp_path / "bad"))] == [4]
    if job == "infer-schema":
        assert [
            feature.name for feature in tfr_beam.parse_schema_file(gcs / "out/schema.pbtxt").feature
        ] == list(ROWS[0])
    elif job == "reshard":
        assert tf_read_all(out) == PAYLOADS and cli("count", gcs / "out").out == "500\n"
    elif job == "to-parquet":
        assert [row for path in shards(out) for row in pq.read_table(path).to_pylist()] == ROWS
    else:
        assert (dataset.rows("id") if dataset else json_rows(out)) == ROWS


def test_look_commands_and_functions(cli, gcs):
    with tfr_beam.TFRecordWriter(gcs / "d[1]/p-00000-of-00001") as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    gcs.put("d[1]/_schema.pb", b"feature { name: 'id' type: INT shape {} }")
    gcs.put("d1/x.tfr", frames([b"other"]))
    gcs.put("d1/deeper/y.tfr", frames([b"deeper"]))
    folder = gcs / "d[1]"
    assert (
        cli("read", folder, "-n", 2).rows == [{"id": 0}, {"id": 1}] and "scalar" in cli("inspect", folder).out
    )
    cli("index", folder)
    assert (
        cli("get", gcs / "d[1]/p@1", "--index", 499).rows == [{"id": 499}]
        and cli("count", folder + "/").out == "500\n"
    )
    assert list(tfr_beam.tf_record_iterator(gcs / "d1/**/*.tfr")) == [b"deeper", b"other"]
    assert (
        list(tfr_beam.tf_record_iterator(gcs / "d1"))
        == [tfr_beam.read_record(gcs / "d?/*.tfr")]
        == [b"other"]
    )
    assert (
        "d1: 1 record\nd[1]: 500 records" in cli("count", gcs / "").err
        and "no files found" in cli("count", gcs / "d", status=1).err
    )
    assert "no such bucket or file" in cli("read", folder, "-s", gcs / "absent", status=1).err


def test_each_byte_is_downloaded_about_once_and_a_glance_is_cheap(cli, gcs, traffic):
    data = frames([example(id=i, pad=os.urandom(10_000)) for i in range(50)] * 120)
    path = gcs.put("in/big", data)
    traffic.reset()
    cli("read", "-n", 1, path)
    assert traffic.downloaded < 500_000
    traffic.reset()
    assert "Read 6,000 records" in cli("verify", "--input", path).err
    assert len(data) <= traffic.downloaded < 1.15 * len(data) and len(traffic.requests) < 60


@pytest.mark.parametrize("form", ["folder", "glob", "at", "list"])
def test_many_shards_cost_a_few_requests_at_launch(gcs, traffic, monkeypatch, cli, form):
    from tfr_beam.jobs.running import Run

    paths = [gcs.put(f"in/p-{i:05d}-of-00120", frames(PAYLOADS[:1])) for i in range(120)]
    inputs = {"folder": [gcs / "in"], "glob": [gcs / "in/p-*"], "at": [gcs / "in/p@120"], "list": paths}[form]
    monkeypatch.setattr(Run, "execute", lambda *arguments: None)
    for job in ("reshard", "to-json"):
        traffic.reset()
        cli(job, "--input", *inputs, "--output", gcs / "out/")
        for_tfds = [its for its in traffic.requests if re.search(r"(features|dataset_info)\.json", its.url)]
        others = len(traffic.requests) - len(traffic.listings()) - len(for_tfds)
        assert len(traffic.listings()) <= 6 and others <= 6 and len(for_tfds) <= 4


@pytest.mark.parametrize("copied_only", [True, False])
def test_commit_survives_a_rename_that_is_half_done(gcs, monkeypatch, copied_only):
    from tfr_beam.writing.commit import Extras, commit
    from tfr_beam.writing.destination import Destination, Replaces
    from tfr_beam.writing.plan import Assembled

    destination = Destination(gcs / "o[u]t/part", ".tfrecords", replaces=Replaces.ALL)
    gcs.put("o[u]t/part-00000-of-00001.tfrecords", frames([b"stale"]))
    gcs.put("out/part-00000-of-00001.tfrecords", b"a glob would match this")
    staged = [
        Assembled(0, i, gcs.put(f"o[u]t/_part.tfrecords.tmp/_run/_{i}", frames([b"%d" % i])), 1, 17)
        for i in range(3)
    ]

    def half(store, sources, targets, real=Gcs.copy):
        if len(sources) == 1:  # The manifest.
            return real(store, sources, targets)
        real(store, sources[:2], targets[:2])
        store.delete([] if copied_only else sources[:2])
        raise OSError("stopped")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="stopped"):
        patch.setattr(Gcs, "copy", half)
        commit([(destination, staged)], Extras(True))
    with pytest.raises(tfr_beam.DataError, match="incomplete"):
        tfr_beam.tf_record_iterator(gcs / "o[u]t")
    for _ in range(2):
        commit([(destination, staged)], Extras(True))
        assert list(tfr_beam.tf_record_iterator(gcs / "o[u]t")) == [b"0", b"1", b"2"]
    destination.remove_temporary_files()
    assert len(gcs.names()) == 5


def test_an_empty_object_named_like_a_folder(s3, cli):
    """The Cloud Storage emulator keeps objects as files, so it cannot hold these."""
    for name in ("d", "d/", "d_$folder$", "d/sub"):
        s3.put(name, b"")
    s3.put("d/a", frames([b"a"]))
    s3.put("d/sub/b", frames([b"b"]))
    s3.put("d/.hidden/c", frames([b"c"]))
    for inputs in (s3 / "d", s3 / "d/*"):
        ran = cli("count", inputs)
        assert ran.out == "1\n" and "'sub'" in ran.err
    assert "only folders: 'd'" in cli("count", s3 / "*", status=1).err
    assert list(tfr_beam.tf_record_iterator(s3 / "d/**")) == [b"a", b"b"]


def test_an_empty_bucket_with_no_slash(tmp_path, gcs, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bucket = gcs.bucket.client.create_bucket(gcs.prefix.strip("/"))
    cli("reshard", gcs.put("in", frames([b"a"])), "--output", f"gs://{bucket.name}")
    assert [blob.name for blob in bucket.list_blobs()] == ["part-00000-of-00001.tfrecords"]
    assert not list(tmp_path.iterdir())


def test_an_input_that_is_replaced_during_the_run(gcs, cli, monkeypatch):
    real = Plan.assemble

    def replaced(*arguments):
        gcs.put("in", frames([b"new"]))
        return real(*arguments)

    monkeypatch.setattr(Plan, "assemble", replaced)
    ran = cli("reshard", gcs.put("in", frames([b"old"])), "--output", gcs / "out/", status=1)
    assert "changed during the run" in ran.err and gcs.names() == ["in"]
