"""Taking a Dataset's records by position, here and in other processes."""

import multiprocessing
import pickle
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.data import example, frames, numbered, put, write
from tests.support.forms import plain
from tfr_beam import DataError, Dataset, UsageError
from tfr_beam.local import positions, profiling

PAYLOADS, ROWS = numbered(900)


@pytest.fixture
def folder(tmp_path):
    """Forty files, which are more than are opened at once. Some are empty."""
    for number in range(40):
        first = number // 4 * 90 + number % 4 * 30
        write(tmp_path / f"data/{number:02d}.tfrecord", PAYLOADS[first : first + 30 * (number % 4 < 3)])
    return tmp_path / "data"


@pytest.mark.parametrize("indexed", [0, 1, 3])
def test_any_positions_in_any_order(folder, cli, small_tasks, indexed):
    if indexed:
        cli("index", *sorted(folder.iterdir())[::indexed])
    data, some = Dataset(folder), np.random.default_rng(0).integers(-900, 900, 2000)
    expected = [ROWS[i] for i in some]
    assert data.take(some).to_pylist() == plain(data.__getitems__(list(some))) == expected
    assert plain([data[i] for i in some[:300]]) == expected[:300] and plain(data[5:-3:7]) == ROWS[5:-3:7]


def test_what_is_not_a_position(folder):
    data = Dataset(folder)
    for wrong in (900, -901, 2**70, np.uint64(2**64 - 1)):
        for read in (data.__getitem__, lambda position: data.take([position])):
            with pytest.raises(IndexError, match=f"no record {wrong}: the input has 900 records"):
                read(wrong)
    for wrong in ([1.0], [True, False], [[1]], ["1"], [None], np.ma.array([1, 2], mask=[0, 1])):
        with pytest.raises(TypeError):
            data.take(wrong)
    with pytest.raises(TypeError, match="features="):
        data["id"]


def test_offsets_are_found_once_or_come_from_indexes(folder, cli, monkeypatch):
    scanned, real = [], positions.map_blocks
    monkeypatch.setattr(
        positions, "map_blocks", lambda files, work: scanned.extend(files) or real(files, work)
    )
    data = Dataset(folder)
    with ThreadPoolExecutor(8) as pool:
        assert plain(list(pool.map(data.__getitem__, range(len(data))))) == ROWS and len(scanned) == 40
    cli("index", folder)
    assert plain(Dataset(folder)[899]) == ROWS[899] and len(scanned) == 40


def test_an_index_that_lies_gives_no_wrong_record(tmp_path):
    path = write(tmp_path / "data", [example(a=n) for n in range(1, 21)])
    size = path.stat().st_size // 20
    lines = [f"0 {2 * size}\n", *(f"{n * size} {size}\n" for n in range(2, 20))]
    put(tmp_path / "data.idx", "".join(lines))
    for read in (lambda data: data[0], lambda data: data.take([5, 0])):
        with pytest.raises(DataError, match="offset 0: its index does not fit the file"):
            read(Dataset(path))


def test_a_compressed_file_is_refused_with_a_command_that_works(tmp_path, cli):
    write(tmp_path / "my data/a", PAYLOADS[:5])
    write(tmp_path / "my data/b", PAYLOADS[5:], "GZIP")
    data = Dataset(tmp_path / "my data")
    with pytest.raises(UsageError, match="b is compressed") as refusal:
        data[0]
    assert len(data) == 900 and plain(list(data)) == ROWS
    cli(*shlex.split(str(refusal.value).split("`")[1].replace("FOLDER", f"{tmp_path}/plain"))[1:])
    assert plain(Dataset(tmp_path / "plain")[899]) == ROWS[899]


def test_a_pickle_is_small_and_keeps_the_inferred_schema(tmp_path, monkeypatch):
    data = Dataset(put(tmp_path / "data", frames(PAYLOADS) * 50))
    assert plain(data[-1]) == ROWS[-1]
    monkeypatch.setattr(profiling, "map_blocks", None)
    copy = pickle.loads(stored := pickle.dumps(data))
    assert len(stored) < 4000 and (copy.schema, repr(copy), plain(copy[-1])) == (
        data.schema,
        repr(data),
        ROWS[-1],
    )


def read_in_a_child(data, results):
    positions.map_blocks = profiling.map_blocks = None  # It has the offsets and the schema.
    results.put((plain(data[7]), data.take([899]).to_pylist(), data.to_arrow().num_rows))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_new_process(folder, small_tasks, method):
    data, context = Dataset(folder), multiprocessing.get_context(method)
    assert len(data) == 900
    next(under_way := data.batches())  # Its threads are at work during the fork.
    child = context.Process(target=read_in_a_child, args=(data, results := context.Queue()))
    child.start()
    assert results.get(timeout=120) == (ROWS[7], ROWS[899:], 900) and sum(map(len, under_way)) > 0
    child.join()
