"""A run that stops anywhere leaves the old output, the new output, or a state that readers refuse."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.data import frames, pipeline, put, snapshot, write
from tests.support.installing import run
from tfr_beam import DataError, ReadFromTFRecord, StorageError, WriteToTFRecord, tf_record_iterator
from tfr_beam.local.tfrecord_output import tfrecord_output
from tfr_beam.records.block import Block
from tfr_beam.storage import filesystem
from tfr_beam.writing import commit
from tfr_beam.writing.destination import Destination, Replaces
from tfr_beam.writing.direct import write_directly
from tfr_beam.writing.pieces import PieceWriter
from tfr_beam.writing.plan import Assembled, Plan

OLD, NEW = ([b"%s %d" % (age, i) for i in range(40)] for age in (b"old", b"new"))
TFR_BEAM = Path(sys.executable).with_name("tfr-beam")


def state(folders):
    try:
        return sorted(tf_record_iterator(folders))
    except DataError as error:
        assert "incomplete" in str(error)
        return "refused"


@pytest.mark.parametrize(("old_shard_count", "splits"), [(3, None), (2, {"a": 1, "b": 1})])
def test_write_killed_at_every_disk_change_is_old_refused_or_new(
    tmp_path, monkeypatch, old_shard_count, splits
):
    def write_records(payloads, directory, shard_count):
        options = {"num_shards": shard_count, "splits": splits, "overwrite": True}
        output = tfrecord_output(f"{directory}/", options)[0].for_a_run()
        blocks = [
            Block.of(payloads[index :: len(output.destinations)]) for index in range(len(output.destinations))
        ]
        write_directly([blocks], output)

    out = tmp_path / "out"
    write_records(OLD, tmp_path / "before", old_shard_count)
    write_records(NEW, tmp_path / "after", 2)
    states = []
    for survived in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "before", out)
        steps = itertools.count()

        def dying(real, steps=steps, survived=survived):
            def change(*arguments, **options):
                if next(steps) >= survived:  # From here on the process is dead: nothing reaches the disk.
                    raise StorageError("No space left on device")
                return real(*arguments, **options)

            return change

        with monkeypatch.context() as patch, suppress(StorageError):
            for owner, name in (
                (os, "replace"),
                (os, "unlink"),
                (os, "rmdir"),
                (filesystem.NewFile, "close"),
            ):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            write_records(NEW, out, 2)
            break
        states.append(state([out / name for name in splits or "."]))
        assert states[-1] in (sorted(OLD), "refused", sorted(NEW))
        write_records(NEW, out, 2)
        assert snapshot(out) == snapshot(tmp_path / "after") and not list(out.rglob("*.tmp"))
    assert snapshot(out) == snapshot(tmp_path / "after")
    assert [found for found, _ in itertools.groupby(states)] == [sorted(OLD), "refused", sorted(NEW)]


def move_then_stop(set_commit, move_shards=commit._SetCommit.move_shards):
    move_shards(set_commit)
    raise StorageError("stopped")


def test_a_first_run_stopped_in_its_commit_can_simply_be_run_again(tmp_path, cli, monkeypatch):
    command = (
        "reshard",
        "--input",
        write(tmp_path / "in", NEW),
        "--output",
        f"{tmp_path}/out/",
        "--num_shards",
        2,
    )
    with monkeypatch.context() as patch:
        patch.setattr(commit._SetCommit, "move_shards", move_then_stop)
        cli(*command, status=1)
    assert state(tmp_path / "out") == "refused"
    cli(*command)
    assert state(tmp_path / "out") == sorted(NEW)


@pytest.fixture
def long_run(tmp_path, cli):
    cli("reshard", "--input", write(tmp_path / "old", OLD), "--output", f"{tmp_path}/out/")
    source = put(tmp_path / "in", frames([os.urandom(100_000)] * 600))
    flags = "--overwrite", "--compression=gzip", "--compression_level=9", "--num_shards=2"
    return ["reshard", "--input", str(source), "--output", f"{tmp_path}/out/", *flags]


def test_a_full_disk(tmp_path, long_run):
    before = snapshot(tmp_path / "out")
    limit = """if True:
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, 2**23))
        os.execv(sys.argv[1], sys.argv[1:])
    """
    done = subprocess.run([sys.executable, "-c", limit, TFR_BEAM, *long_run], capture_output=True, text=True)
    assert (
        done.returncode == 1
        and done.stderr.startswith("error: cannot write")
        and done.stderr.count("\n") == 1
    )
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_real_signal(tmp_path, cli, long_run, number):
    with subprocess.Popen([TFR_BEAM, *long_run], stderr=subprocess.PIPE, text=True) as process:
        while not list((tmp_path / "out").glob("*.tmp/*/*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0 and state(tmp_path / "out") == state(tmp_path / "out/**") == sorted(OLD)
    cli(*long_run[:-3])
    assert len(state(tmp_path / "out")) == 600 and os.listdir(tmp_path / "out") == [
        "part-00000-of-00001.tfrecords"
    ]


@pytest.mark.parametrize("keep_manifest", [False, True])
def test_a_commit_that_is_repeated_after_it_finished_changes_nothing(tmp_path, monkeypatch, keep_manifest):
    destination, extras = Destination(f"{tmp_path}/part", "").for_a_run(), commit.Extras(keep_manifest)
    path = put(Path(destination.fresh_path()), frames(NEW))
    sets = [(destination, [Assembled(0, 0, str(path), len(NEW), path.stat().st_size)])]
    first = commit.commit(sets, extras)
    monkeypatch.setattr(os, "replace", None)
    assert commit.commit(sets, extras) == first and state(tmp_path) == sorted(NEW)
    destination.remove_temporary_files()
    with pytest.raises(StorageError, match="is gone"):
        commit.commit(sets, extras)
    assert state(tmp_path) == sorted(NEW) and len(os.listdir(tmp_path)) == 1 + keep_manifest


def test_shards_reach_the_disk_before_their_names_do(tmp_path, cli, monkeypatch):
    synced, renamed, real_sync, real_replace = set(), [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or real_sync(file))

    def replace(source, target):
        renamed.append((Path(target).name, os.stat(source).st_ino in synced))
        synced.discard(os.stat(source).st_ino)
        synced.discard(os.stat(Path(target).parent).st_ino)
        real_replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    cli("reshard", write(tmp_path / "in", NEW), "--output", f"{tmp_path}/out/", "--num_shards", 2)
    assert [done for name, done in renamed if name.startswith("part")] == [True, True]
    assert (tmp_path / "out").stat().st_ino in synced


def python_run(source, out):
    with pipeline() as p:
        _ = p | ReadFromTFRecord(source) | WriteToTFRecord(out, file_name_suffix=".tfrecords", num_shards=1)


@pytest.mark.parametrize("step", [(PieceWriter, "finish"), (Plan, "check")], ids=["reading", "assembling"])
@pytest.mark.parametrize("in_python", [False, True])
def test_a_run_that_another_overtakes_is_refused(tmp_path, cli, monkeypatch, step, in_python):
    """The two runs' shards have the same names and sizes."""
    slow, fast, out = write(tmp_path / "slow", OLD), write(tmp_path / "fast", NEW), f"{tmp_path}/out/"
    real, others = getattr(*step), [fast]

    def overtaken(*arguments):
        while others:
            run(TFR_BEAM, "reshard", others.pop(), "--output", out)
        return real(*arguments)

    monkeypatch.setattr(*step, overtaken)
    refusal = "already exists|is another run writing"
    if in_python:
        with pytest.raises(StorageError, match=refusal):
            python_run(slow, out)
    else:
        assert re.search(refusal, cli("reshard", slow, "--output", out, status=1).err)
        assert len(os.listdir(out)) == 1
    assert state(out) == sorted(NEW)


def test_of_runs_that_commit_at_the_same_moment_exactly_one_succeeds(tmp_path):
    def attempt(destination, number, together):
        path = put(Path(destination.fresh_path()), frames([b"%d" % number]))
        together.wait()
        try:
            commit.commit([(destination, [Assembled(0, 0, str(path), 1, 17)])], commit.Extras())
        except StorageError:
            return []
        finally:
            destination.remove_temporary_files()
        return [b"%d" % number]

    for folder in (tmp_path / str(n) for n in range(8)):
        runs = [Destination(f"{folder}/part", "", replaces=Replaces.NONE).for_a_run() for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            winners = pool.map(attempt, runs, range(3), [threading.Barrier(3)] * 3)
            assert [payload for won in winners for payload in won] == state(folder)


@pytest.mark.parametrize("renamed", [0, 1, 2])
def test_a_run_that_stalls_in_its_commit_cannot_mix_with_the_next(tmp_path, monkeypatch, renamed):
    """The first run stalls after some renames, and wakes when the second has done one of its own."""
    stalled, wake, real = threading.Event(), threading.Event(), filesystem.rename

    def attempt(payloads):
        destination = Destination(f"{tmp_path}/part", "").for_a_run()
        paths = [put(Path(destination.fresh_path()), frames([payload])) for payload in payloads]
        commit.commit(
            [(destination, [Assembled(0, i, str(p), 1, 21) for i, p in enumerate(paths)])], commit.Extras()
        )

    def rename(sources, targets, missing_ok=False):
        if len(sources) == 2:
            cut = 1 if stalled.is_set() else renamed
            real(sources[:cut], targets[:cut])
            sources, targets = sources[cut:], targets[cut:]
            if stalled.is_set():
                wake.set()
                assert isinstance(first.exception(60), StorageError)
            else:
                stalled.set()
                assert wake.wait(60)
        real(sources, targets, missing_ok)

    monkeypatch.setattr(filesystem, "rename", rename)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(attempt, OLD[:2])
        assert stalled.wait(60)
        attempt(NEW[:2])
    assert state(tmp_path) == NEW[:2]
