"""A Dataset never gives a short result, and leaves no thread behind."""

import gc
import gzip
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress

import duckdb
import polars as pl
import pytest

from tests.support.data import example, frames, numbered, put, schema, write
from tfr_beam import DataError, Dataset, StorageError, UsageError, tf_record_iterator

PAYLOADS, _ = numbered(1500)
WHOLE, AT = frames(PAYLOADS), len(frames(PAYLOADS[:1000]))
SCHEMA = schema('feature { name: "id" type: INT shape {} presence { min_fraction: 1 } }')
LOOPS = {
    "batches": Dataset.batches,
    "dicts": iter,
    "in order": lambda data: data.numpy_batches(10),
    "shuffled": lambda data: data.numpy_batches(10, shuffle=True),
    "last rank": lambda data: data.numpy_batches(10, shard=(1, 2), uneven=True),
}
DECODING = {**LOOPS, "to_arrow": Dataset.to_arrow, "to_pandas": Dataset.to_pandas}


def flipped(at):
    return WHOLE[:at] + bytes([WHOLE[at] ^ 1]) + WHOLE[at + 1 :]


def is_open(path):
    """A count of all the descriptors would also follow what earlier tests left to be collected."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return True
    return False


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tfr_beam")]


@pytest.mark.parametrize(
    "content",
    [
        flipped(AT + 2),
        flipped(AT + 20),
        WHOLE[: AT + 20],
        gzip.compress(WHOLE)[:-6],
        gzip.compress(flipped(AT + 20)),
    ],
    ids=["header", "payload", "cut", "cut stream", "payload in a stream"],
)
def test_damage_raises_what_the_iterator_raises(tmp_path, small_tasks, content):
    path, good, read = put(tmp_path / "data", content), [], []
    with pytest.raises(DataError) as expected:
        good += tf_record_iterator(path)
    message = re.escape(str(expected.value))
    for use in (*DECODING.values(), len, Dataset.records):
        for its_schema in (SCHEMA, None):
            with pytest.raises(DataError, match=message):
                list(use(Dataset(path, its_schema)))
    with pytest.raises(DataError):
        read += (row["id"] for row in Dataset(path, SCHEMA))
    assert read == list(range(len(good))) and not threads()
    data = Dataset(path, SCHEMA)
    with pytest.raises(duckdb.Error, match=message):
        duckdb.sql("select count(*) from data").fetchall()
    with pytest.raises(Exception, match=message):
        pl.DataFrame(data)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_bad_record_is_named_by_its_place_in_any_order(tmp_path, small_tasks, compression):
    write(tmp_path / "a", PAYLOADS[:100], compression)
    write(tmp_path / "b", [*PAYLOADS[:1000], example(id="bad"), *PAYLOADS[1000:]], compression)
    data, read = Dataset(tmp_path, SCHEMA), []
    by_position = () if compression else (lambda data: data[1100], lambda data: data.take([3, 1100, 1200]))
    for use in (*DECODING.values(), *by_position, lambda data: read.extend(data.__iter__())):
        with pytest.raises(DataError, match=rf"/b, offset {AT}\b.*'id': expected int64, found bytes"):
            list(use(data))
    assert len(read) == 1100


def test_damage_is_found_when_an_index_leads_to_it(tmp_path, cli):
    path = put(tmp_path / "data", WHOLE)
    cli("index", path)
    put(path, flipped(AT + 20))
    put(tmp_path / "data.idx", (tmp_path / "data.idx").read_bytes())
    data = Dataset(path, SCHEMA)
    assert data[999] == {"id": 999}
    for use in (lambda: data[1000], lambda: data.take([1, 1000])):
        with pytest.raises(DataError, match=f"offset {AT}: damaged record"):
            use()


@pytest.mark.parametrize(
    "content", [WHOLE[:AT], WHOLE, WHOLE + WHOLE], ids=["shorter", "same size", "longer"]
)
def test_a_file_that_is_replaced_is_refused(tmp_path, small_tasks, content):
    data = Dataset(put(tmp_path / "data", WHOLE), SCHEMA)
    loops = [loop(data) for loop in LOOPS.values()]
    assert all(next(loop) for loop in loops)
    os.replace(put(tmp_path / "new", content), tmp_path / "data")
    for use in (*DECODING.values(), lambda data: data[0], lambda data: data.take([0])):
        with pytest.raises(StorageError, match="changed during the run"):
            list(use(data))
    for loop in loops:
        with pytest.raises(StorageError):
            list(loop)


def test_faults_of_a_set_and_streams_are_refused_at_once(tmp_path):
    write(tmp_path / "set/part-00000-of-00002", PAYLOADS)
    with pytest.raises(DataError, match="1 of 2 shards missing"):
        Dataset(tmp_path / "set")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="is a stream"):
        Dataset(tmp_path / "pipe")


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("name", [*LOOPS, "records"])
def test_closing_a_loop_stops_its_threads(tmp_path, small_tasks, name, compression):
    path = write(tmp_path / "data", PAYLOADS * 4, compression)
    gc.disable()  # The file must be closed by the loop, and not by a collection.
    try:
        data = Dataset(path, SCHEMA)
        assert len(data) == 6000 and not is_open(path)
        next(loop := {**LOOPS, "records": Dataset.records}[name](data))
        assert threads()
        loop.close()
        assert not threads() and not is_open(path)
    finally:
        gc.enable()
    with open(path, "rb"):
        assert is_open(path)


def test_a_program_ends_though_it_leaves_loops_open(tmp_path):
    code = """if True:
        import sys, duckdb, tfr_beam
        data = tfr_beam.Dataset(sys.argv[1])
        loops = [data.batches(), data.records(), data.numpy_batches(1, shuffle=True)]
        print(len([next(loop) for loop in loops]), duckdb.sql("select id from data limit 1").fetchall())"""
    command = [sys.executable, "-c", code, put(tmp_path / "data", WHOLE * 300)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3 [(0,)]\n", "")


def test_a_thread_that_outlives_the_main_one(tmp_path):
    code = """if True:
        import sys, threading, tfr_beam
        data = tfr_beam.Dataset(sys.argv[1])
        late = lambda: threading.main_thread().join() or print(data.to_arrow().num_rows)
        threading.Thread(target=late).start()"""
    command = [sys.executable, "-c", code, put(tmp_path / "data", WHOLE * 50)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=200).stdout == "75000\n"
