"""Steps that a runner duplicates, and graphs that are launched twice, on real disks and the emulators."""

import itertools
import json
import os
from contextlib import suppress

import pytest

import tfr_beam
from tests.support.data import frames, json_rows, pipeline, put, snapshot
from tfr_beam import StorageError, tf_record_iterator
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.local.tfrecord_output import tfrecord_output
from tfr_beam.records.block import Block
from tfr_beam.storage import filesystem
from tfr_beam.transforms import shards
from tfr_beam.writing import commit
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.direct import write_directly
from tfr_beam.writing.output import checked_sets

OLD, NEW, NEWER = ([b"%s %d" % (age, index) for index in range(4)] for age in (b"old", b"new", b"2nd"))


def build_output(directory, shard_count=2):
    return tfrecord_output(directory, {"num_shards": shard_count, "overwrite": True})[0].for_a_run()


def write_records(payloads, output):
    write_directly([[Block.of(payloads)]], output)


def plan_records(payloads, output):
    [writer] = output.piece_writers()
    writer.write(Block.of(payloads))
    return output.plans(writer.finish())[0]


def commit_and_clean_up(plan, assembled):
    result = commit.commit(checked_sets([plan], assembled), commit.Extras())
    plan.destination.remove_temporary_files(result.commit_id)


def check_late_duplicate(monkeypatch, get_directory):
    """Stall an attempt before each of its changes, while its duplicate and then a newer run commit."""
    for stall_index in itertools.count():
        directory = get_directory(f"{stall_index}/")
        write_records(OLD, build_output(directory, 1))
        plan = plan_records(NEW, build_output(directory))
        assembled, call_indexes = plan.assemble(0, 2), itertools.count()

        def stall_before(function, plan=plan, assembled=assembled, directory=directory):
            def call(*arguments, **options):
                if next(call_indexes) == stall_index:  # noqa: B023
                    commit_and_clean_up(plan, assembled)
                    assert list(tf_record_iterator(directory)) == NEW
                    write_records(NEWER, build_output(directory, 1))
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch, suppress(FileNotFoundError):
            for name in ("rename", "copy_remote", "delete_versions"):
                if name != "rename" or not filesystem.is_remote(directory):
                    patch.setattr(filesystem, name, stall_before(getattr(filesystem, name)))
            commit_and_clean_up(plan, assembled)
        if next(call_indexes) <= stall_index:
            assert stall_index >= 5
            return
        assert list(tf_record_iterator(directory)) == NEWER
        assert [entry.name for entry in Catalog().children(directory)] == ["part-00000-of-00001"]


def test_commit_late_duplicate_on_disk_changes_nothing(tmp_path, monkeypatch):
    check_late_duplicate(monkeypatch, lambda name: f"{tmp_path}/{name}")


def test_commit_late_duplicate_in_bucket_changes_nothing(service, monkeypatch):
    check_late_duplicate(monkeypatch, lambda name: service[0] / name)


def test_commit_retry_with_identical_s3_objects_succeeds(s3):
    """The old and the new shards have equal ETags."""
    for _ in range(2):
        plan = plan_records(NEW, build_output(s3 / "out/"))
        assembled = plan.assemble(0, 2)
        commit.commit(checked_sets([plan], assembled), commit.Extras())
        commit_and_clean_up(plan, assembled)
    assert list(tf_record_iterator(s3 / "out")) == NEW


def test_commit_staged_shard_lost_during_the_move_stays_incomplete(tmp_path, monkeypatch):
    """The old shard of that name has the same size."""
    write_records(OLD, build_output(tmp_path))
    plan, move_shards = plan_records(NEW, build_output(tmp_path)), commit._SetCommit.move_shards
    assembled = plan.assemble(0, 2)
    monkeypatch.setattr(
        commit._SetCommit, "move_shards", lambda each: os.unlink(assembled[1].path) or move_shards(each)
    )
    with pytest.raises(StorageError, match="part-00001-of-00002 is gone"):
        commit_and_clean_up(plan, assembled)
    with pytest.raises(tfr_beam.DataError, match="incomplete"):
        tf_record_iterator(tmp_path)


def test_assemble_duplicates_leave_the_output_unchanged(tmp_path):
    plan = plan_records(NEW, build_output(tmp_path))
    assembled = plan.assemble(0, 2)
    plan.assemble(0, 2)
    commit_and_clean_up(plan, assembled)
    with pytest.raises(FileNotFoundError):
        plan.assemble(0, 2)
    assert list(tf_record_iterator(tmp_path)) == NEW


def test_template_second_launch_repairs_a_crashed_first(tmp_path, monkeypatch):
    """Both launches have the run id, and the listing of earlier runs' files, that the graph fixed."""

    def crash(_):
        raise StorageError("crashed")

    output = build_output(tmp_path)
    plan = plan_records(OLD, output)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="crashed"):
        patch.setattr(commit._SetCommit, "finish", crash)
        commit_and_clean_up(plan, plan.assemble(0, 2))
    for payloads in (NEW, NEWER):
        write_records(payloads, output)
        assert list(tf_record_iterator(tmp_path)) == payloads
        assert len(os.listdir(tmp_path)) == 2


def test_pipeline_late_duplicates_of_every_commit_and_clean_up_change_nothing(tmp_path, monkeypatch):
    """The dead letter is committed twice, so the duplicate of its first commit follows a newer one."""
    calls, real_commit, clean_up = [], commit.commit, Destination.remove_temporary_files
    monkeypatch.setattr(
        shards, "commit", lambda *arguments: calls.append((real_commit, arguments)) or real_commit(*arguments)
    )
    monkeypatch.setattr(
        Destination,
        "remove_temporary_files",
        lambda *arguments: calls.append((clean_up, arguments)) or clean_up(*arguments),
    )
    with pipeline() as p, tfr_beam.DeadLetters(f"{tmp_path}/bad/") as bad:
        for name in "ab":
            source = put(tmp_path / name, frames(NEW) + b"junk")
            records = p | f"Read {name}" >> tfr_beam.ReadFromTFRecord(source).with_error_handler(bad)
            _ = records | f"Write {name}" >> tfr_beam.WriteToTFRecord(tmp_path / "out" / name)
    expected = snapshot(tmp_path)
    assert len(calls) == 8
    for function, arguments in calls:
        with suppress(FileNotFoundError):
            function(*arguments)
    assert snapshot(tmp_path) == expected
    assert len(json_rows(tmp_path / "bad")) == 2


def test_write_repairs_a_commit_that_release_0_2_0_left_incomplete(tmp_path):
    shard = {"name": "part-00000-of-00001", "records": 4, "bytes": 84}
    manifest = {"version": 1, "state": "incomplete", "records": 4, "shards": [shard], "replaces": []}
    put(tmp_path / "_part.manifest.json", json.dumps(manifest).encode())
    put(tmp_path / "part-00000-of-00001", frames(OLD))
    put(tmp_path / "_part.tmp/_0123/_4567", frames(OLD))
    put(tmp_path / "_part.tmp/_0123.committing", b"")
    write_records(NEW, tfrecord_output(tmp_path, {})[0].keeping_existing().for_a_run())
    assert os.listdir(tmp_path) == ["part-00000-of-00001"]
    assert list(tf_record_iterator(tmp_path)) == NEW


def test_replacing_two_overlapping_writers_leave_one_whole_file(tmp_path):
    with filesystem.replacing(f"{tmp_path}/result") as file:
        file.write(b"first")
        filesystem.write_bytes(f"{tmp_path}/result", b"the duplicate")
    assert snapshot(tmp_path) == {"result": b"first"}
