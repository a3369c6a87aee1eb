"""--check says what a job would do, finds what would stop it, and changes nothing."""

import gc
import tempfile

import pytest

from tests.support.data import example, frames, numbered, put, snapshot, write
from tfr_beam.jobs import SUMMARIES

PAYLOADS, _ = numbered(10)


@pytest.mark.parametrize(
    "job",
    [
        *(job for job in SUMMARIES if job not in ("diff", "to-tfrecord", "to-bigquery")),
        pytest.param("to-bigquery", marks=pytest.mark.integration),
    ],
)
def test_every_job(tmp_path, cli, request, job):
    write(tmp_path / "in/a", PAYLOADS)
    put(tmp_path / "in/LICENSE", "text")
    dataset = request.getfixturevalue("dataset") if job == "to-bigquery" else None
    target = dataset.table if dataset else f"{tmp_path}/out/{'stats.pb' * (job == 'stats')}"
    flags = (
        []
        if job == "verify"
        else ["--table" if dataset else "--output", target, "--dead_letter", f"{tmp_path}/bad/"]
    )
    said = cli(job, tmp_path / "in", *flags, "--check").err
    assert said.startswith("Would read 1 file (") and "'LICENSE'" in said and "No faults" not in said
    assert said.endswith("Tried the first 10 records of 1 file. Nothing was run.\n")
    assert job == "verify" or (f"Would write {target}" in said and "bad/part-*.jsonl" in said)
    assert [path.name for path in tmp_path.iterdir()] == ["in"] and not (
        dataset and list(dataset.client.list_tables(dataset.name))
    )


def test_diff(tmp_path, cli):
    ran = cli("diff", write(tmp_path / "a", PAYLOADS), write(tmp_path / "b", []), "--check")
    assert ran.err.startswith("Would read 2 files (") and not ran.out and len(snapshot(tmp_path)) == 2


def test_what_would_stop_a_job_stops_the_check(tmp_path, cli):
    source = write(tmp_path / "in/a", PAYLOADS)
    command = "to-json", tmp_path / "in", "--output", f"{tmp_path}/out/"
    cli(*command)
    before = snapshot(tmp_path / "out")
    assert "already exists" in cli(*command, "--check", status=1).err
    command += "--overwrite", "--check"
    assert f"Would replace 1 shard in {tmp_path}/out" in cli(*command).err
    wrong = "--schema", put(tmp_path / "schema", 'feature { name: "id" type: FLOAT }')
    assert "expected float, found int64" in cli(*command, *wrong, status=1).err
    assert "Would set aside" in cli(*command, *wrong, "--dead_letter", f"{tmp_path}/bad/").err
    assert (
        "Not a directory" in cli("reshard", source, "--output", f"{source}/under/", "--check", status=1).err
    )
    write(tmp_path / "in/b", [example(id=1), b"\xff"])
    assert "not an Example" in cli(*command, status=1).err and snapshot(tmp_path / "out") == before


def test_permissions(cli, service):
    folder, proxy = service
    command = "reshard", folder.put("in.tfrecord", frames(PAYLOADS)), "--output", folder / "out/", "--check"
    cli(*command)
    assert folder.names() == ["in.tfrecord"]
    proxy.forbids = lambda method, _: method in ("PUT", "POST")
    assert "cannot write" in (said := cli(*command, status=1).err) and "permission denied" in said


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:90] + b"\xff" + data[91:]])
def test_damage_after_the_first_record(tmp_path, cli, damage):
    source = put(tmp_path / "in", damage(frames(PAYLOADS)))
    assert "offset" in cli("verify", source, "--check", status=1).err


def test_names_that_the_records_lack(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    paths = write(tmp_path / "in", PAYLOADS), "--output", f"{tmp_path}/out/", "--check"
    assert "'nope'" in cli("reshard", *paths, "--splits=a:1,b:1", "--split_by=nope", status=1).err
    assert "'nope'" in cli("to-json", *paths, "--features=nope", status=2).err
    assert "is not a file" in cli("reshard", *paths, "--runner=prism", "--prism_location=/no", status=2).err
    write(tmp_path / "in", [*PAYLOADS * 9000, example(late=1)])
    assert "unless later records" in cli("to-json", *paths, "--features=late").err
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
