"""Cloud Storage and S3 behind a proxy: how many requests are made, and what happens when they fail."""

import gzip
import io
import os
import random
import sys
import time

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support.data import (
    TWO_PROCESSES,
    example,
    frames,
    json_rows,
    numbered,
    shards,
    snapshot,
    tf_read_all,
    write,
)
from tests.support.installing import run
from tfr_beam.cli.main import run as run_command
from tfr_beam.storage import remote, remote_file
from tfr_beam.storage.remote_file import RemoteFile

PAYLOADS, ROWS = numbered(600)
JOBS = {
    "to-json": ["--num_shards=2"],
    "to-parquet": ["--num_shards=2"],
    "reshard": ["--num_shards=3", "--shuffle", "--seed=1", "--sharding=round_robin", "--compression=none"],
    "infer-schema": [],
}


def put_input(folder):
    folder.put("in/a", frames(PAYLOADS[:500]))
    folder.put("in/b", gzip.compress(frames(PAYLOADS[500:])))


def assert_right(job, out):
    if job == "infer-schema":
        assert [feature.name for feature in tfr_beam.parse_schema_file(out).feature] == list(ROWS[0])
    elif job == "reshard":
        assert sorted(tf_read_all(out)) == sorted(PAYLOADS)
    elif job == "to-parquet":
        assert [row for path in shards(out) for row in pq.read_table(path).to_pylist()] == ROWS
    else:
        assert json_rows(out) == ROWS


@pytest.mark.parametrize("job", JOBS)
def test_every_job_on_s3(tmp_path, cli, s3, small_ranges, job):
    put_input(s3)
    flags = TWO_PROCESSES if job == "to-json" else ()
    cli(job, s3 / "in", "--output", s3 / "out/", "--dead_letter", s3 / "bad/", *JOBS[job], *flags)
    assert_right(job, s3.download("out/", tmp_path))
    assert [s3.get(f"bad/{name}") for name in s3.names("bad/")] == [b""]
    assert not [name for name in s3.names() if "tmp" in name]


def test_look_commands_and_python_on_s3(cli, s3):
    large = [{"id": n, "pad": os.urandom(1 << 20)} for n in range(20)]
    assert len(tfr_beam.write_examples(large, s3 / "d[1]/")) == 1
    cli("index", s3 / "d[1]")
    assert (
        "Read 20 records" in cli("verify", s3 / "d[1]/").err and cli("count", s3 / "d*/**/p*1").out == "20\n"
    )
    assert tfr_beam.Dataset(s3 / "d[1]")[::7] == large[::7]
    assert "no such bucket or file" in cli("count", "s3://absent/x", status=1).err


@pytest.mark.parametrize("job", [*JOBS, "verify"])
def test_failing_requests_give_the_right_output_or_a_clear_error(
    tmp_path, capfd, service, small_ranges, monkeypatch, job
):
    (folder, proxy), sleep = service, time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    put_input(folder)
    proxy.share, statuses = 0.05, []
    while len(proxy.faults) < 8:
        out = f"out{len(statuses)}/"
        flags = [] if job == "verify" else ["--output", folder / out, *JOBS[job]]
        statuses.append(run_command([job, folder / "in", *flags]))
        said = capfd.readouterr().err
        if statuses[-1]:
            assert statuses[-1] == 1 and said.startswith("error: cannot ") and said.count("\n") == 1
        elif job == "verify":
            assert "Read 600 records" in said
        else:
            assert_right(job, folder.download(out, tmp_path / out))
    assert 0 in statuses


@pytest.mark.parametrize(
    "command",
    [("reshard", "--shuffle"), ("reshard", "--sharding=round_robin"), ("to-parquet",)],
    ids=lambda its: its[-1],
)
def test_four_times_the_data_costs_at_most_five_times_the_requests(
    tmp_path, cli, gcs, traffic, small_ranges, command
):
    counts = []
    for times in (1, 4):
        source = gcs.put(f"in{times}", frames([example(pad="x" * 450)] * 400 * times))
        traffic.reset()
        cli(
            *command,
            "--input",
            source,
            "--output",
            gcs / f"out{times}/",
            "--shard_size=10kB",
            "--seed=0" if "--shuffle" in command else "--manifest",
        )
        counts.append(len(traffic.requests))
    assert counts[1] <= 5 * counts[0]


def test_small_objects_cost_one_client_and_about_one_request_each(cli, service, monkeypatch):
    (folder, proxy), made, real = service, [], remote._new_store
    monkeypatch.setattr(remote, "_new_store", lambda *its: made.append(its) or real(*its))
    for number in range(100):
        folder.put(f"in/{number:03d}.tfrecord", frames(PAYLOADS[:300]) * (1 + 9 * (number % 10 == 0)))
    for passes, read in (
        (1, lambda: cli("verify", folder / "in")),
        (2, lambda: cli("to-parquet", folder / "in", "--output", folder / "out/")),
        (1, lambda: cli("count", folder / "in")),
        (2, lambda: tfr_beam.Dataset(folder / "in").to_arrow()),
    ):
        proxy.requests.clear()
        read()
        assert 100 * passes <= len(proxy.requests) < 100 * passes + 50
    assert len(made) == 1 and proxy.connections < 100


def test_a_named_object_needs_no_permission_to_list(cli, service):
    folder, proxy = service
    paths = [folder.put(f"in/{name}", frames(PAYLOADS[:3])) for name in "ab"]
    # Without that permission, a missing object is also answered 403.
    proxy.forbids = lambda _, path: not path.partition("?")[0].endswith(("%2Fa", "%2Fb", "/in/a", "/in/b"))
    assert cli("count", paths[0]).out == "3\n" and tfr_beam.Dataset(paths).take([4]).to_pylist() == [ROWS[1]]
    assert "permission denied" in cli("count", folder / "in", status=1).err


def test_a_listing_stays_in_its_folder(cli, service, monkeypatch):
    folder, _ = service
    for name in ("data/a", "data/deep/er/b.tfrecord", "data_v2/c", "data_v2/d"):
        folder.put(name, frames([b"x"]))
    kind, listed = type(remote.store(folder / "")), []
    real = kind.listing
    monkeypatch.setattr(
        kind,
        "listing",
        lambda *its, **more: (listed.append(entry.path) or entry for entry in real(*its, **more)),
    )
    ran = cli("count", folder / "data")
    assert ran.out == "1\n" and "'deep'" in ran.err and not [path for path in listed if "data_v2" in path]


def test_a_file_replaced_at_once_by_one_of_its_size(service):
    folder, _ = service
    data = tfr_beam.Dataset(folder.put("a", frames([b"old"])))
    folder.put("a", frames([b"new"]))
    with pytest.raises(tfr_beam.StorageError, match="changed during the run"):
        list(data.records())


def test_the_programs_own_arguments_are_not_beams(gcs, s3):
    code = "import os, tfr_beam; print([tfr_beam.read_record(path) for path in os.environ['PATHS'].split()])"
    paths = " ".join(folder.put("a", frames([b"x"])) for folder in (gcs, s3))
    assert (
        run(sys.executable, "-c", code, "--labels", env=os.environ | {"PATHS": paths}).stdout
        == "[b'x', b'x']\n"
    )


def test_schemes_that_are_not_tested_are_refused(tmp_path, cli):
    source = write(tmp_path / "in", PAYLOADS)
    for path in ("azfs://account/container/x", "https://localhost/x", "GS://bucket/x"):
        assert "begins with gs://" in cli("count", path, status=2).err
        assert "begins with gs://" in cli("reshard", source, "--output", path, status=2).err
    assert "can only be read" in cli("reshard", source, "--output", "hdfs://top/out", status=2).err
    assert list(snapshot(tmp_path)) == ["in"]


@pytest.mark.parametrize("path", ["gs://", "s3://", "gs:///x"])
def test_a_path_with_no_bucket(tmp_path, cli, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    assert "no bucket" in cli("count", path, status=2).err
    assert "no bucket" in cli("reshard", write(tmp_path / "in", PAYLOADS), "--output", path, status=2).err


def test_a_doubled_slash_means_what_it_does_on_a_disk(cli, s3):
    for name, count in (("in/a", 1), ("in//b", 2), ("in///c", 4), ("only//a", 8)):
        s3.put(name, frames(PAYLOADS[:count]))
    assert [cli("count", s3 / path).out for path in ("in", "in//", "only")] == ["7\n", "7\n", "8\n"]
    assert s3 / "out/part-*" in cli("reshard", s3 / "in", "--output", s3 / "out//").err
    s3.put("in//a", frames(PAYLOADS[:3]))
    assert cli("count", s3 / "in").out == "10\n"


@settings(max_examples=300)
@given(st.integers(), st.booleans(), st.none() | st.integers(0, 4000))
def test_a_remote_file_reads_as_a_local_one(monkeypatch, seed, size_is_known, until):
    for name, size in {"GLANCE": 8, "FIRST_FETCH": 50, "SMALL_FILE": 300, "LARGEST_FETCH": 400}.items():
        monkeypatch.setattr(remote_file, name, size)
    rng = random.Random(seed)
    data = rng.randbytes(rng.choice([0, 7, 50, 300, 400, 3000]))
    ours = io.BufferedReader(
        RemoteFile(lambda start, end: data[start:end], len(data) if size_is_known else None, until), 1
    )
    theirs = io.BytesIO(data)
    for _ in range(20):
        if rng.random() < 0.3:
            to = rng.randrange(len(data) + 1)
            assert ours.seek(to) == theirs.seek(to)
        size = rng.choice([1, 8, 9, 100, 1000])
        assert ours.read(size) == theirs.read(size)
