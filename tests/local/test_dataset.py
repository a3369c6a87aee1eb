"""A Dataset's values, in every form that it gives them, against protobuf."""

import random
import subprocess
import sys
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.data import (
    HARD,
    as_protobuf_row,
    comparable,
    corpus_files,
    example,
    frames,
    numbered,
    protobuf_row,
    put,
    schema,
    tf_read,
    write,
)
from tests.support.forms import plain, unbatched, without_empty_lists
from tests.support.reference import expected_row, random_layout
from tfr_beam import DataError, Dataset, UsageError
from tfr_beam.codec import fused

PAYLOADS, ROWS = numbered(2000)


@pytest.mark.parametrize("entry", corpus_files("example", "sequence_example"), ids=lambda e: e["path"][-60:])
def test_the_corpus_gives_protobufs_values(tmp_path, corpus, entry):
    payloads = tf_read(corpus / entry["path"])
    expected, data = [protobuf_row(payload) for payload in payloads], Dataset(corpus / entry["path"])
    assert list(data.records()) == payloads and len(data) == len(payloads)
    assert list(map(as_protobuf_row, data.to_arrow().to_pylist())) == expected
    rows = [as_protobuf_row(row) for batch in data.numpy_batches(7) for row in unbatched(batch)]
    assert without_empty_lists(rows) == without_empty_lists(expected)
    if entry["path"].endswith(".gz"):
        data = Dataset(put(tmp_path / "plain", frames(payloads)))
    some = random.Random(0).choices(range(len(payloads)), k=min(len(payloads), 50))
    assert list(map(as_protobuf_row, data.take(some).to_pylist())) == [expected[i] for i in some]
    assert [as_protobuf_row(plain(data[i])) for i in some] == [expected[i] for i in some]


@settings(max_examples=150)
@given(st.integers(), st.sampled_from([0, 0.02]), st.booleans(), st.integers(1, 9))
def test_every_form_of_any_layout(tmp_path, small_tasks, seed, oddness, sequences, batch_size):
    rng = random.Random(seed)
    layout, counts = random_layout(rng)
    generator = wire.Generator(rng, oddness, counts=counts)
    records = [generator.record(sequences) for _ in range(30)]
    good = {payload: row for payload in records if (row := expected_row(layout, payload))}
    data, expected = Dataset(put(tmp_path / "data", frames(good)), layout), list(good.values())
    table = data.to_arrow()
    table.validate(full=True)
    assert comparable(table.to_pylist()) == expected and table.schema == data.schema
    assert comparable(plain([data[i] for i in range(len(data))])) == expected
    assert comparable(plain(list(data))) == comparable(plain(data[:])) == expected
    assert comparable(data.take(range(len(data))[::-1]).to_pylist()) == expected[::-1]
    rows = [row for batch in data.numpy_batches(batch_size) for row in unbatched(batch)]
    assert without_empty_lists(comparable(rows)) == without_empty_lists(expected)


def test_ordinary_records_take_the_fused_way(tmp_path, small_tasks, monkeypatch):
    """The other tests would pass just as well if its kernel declined everything."""
    data = Dataset(write(tmp_path / "data", PAYLOADS))
    assert len(data.schema) == 3 and len(data) == 2000
    monkeypatch.setattr(fused.FusedDecoder, "decode", None)
    assert data.to_arrow().to_pylist() == ROWS and plain(data[1234]) == ROWS[1234]


SHAPED = """
    feature { name: "id" type: INT shape {} presence { min_fraction: 1 } }
    feature { name: "maybe" type: INT shape {} }
    feature { name: "grid" type: FLOAT shape { dim { size: 2 } dim { size: 1 } }
              presence { min_fraction: 1 } }
    feature { name: "xs" type: INT }
    feature { name: "word" type: BYTES shape {} presence { min_fraction: 1 } string_domain {} }
    feature { name: "raw" type: BYTES shape {} presence { min_fraction: 1 } }
    feature { name: "##SEQUENCE##" type: STRUCT struct_domain {
        feature { name: "step" type: INT shape {} }
        feature { name: "pair" type: FLOAT shape { dim { size: 2 } } presence { min_fraction: 1 } } } }"""
LARGE = 2**62 + 1


@pytest.fixture
def shaped(tmp_path):
    common = {"grid": [1.0, 2.0], "word": "é", "raw": b"a\0"}
    records = [
        example(
            {"id": 0, "maybe": LARGE, "xs": [1, 2], **common}, {"step": [LARGE, None], "pair": [[1.0, 2.0]]}
        ),
        example({"id": 1, **common}, {}),
    ]
    return Dataset(write(tmp_path / "data", records), schema(SHAPED))


def test_the_types_of_one_record(shaped):
    row = shaped[0]
    assert (row["grid"].dtype, row["grid"].shape, row["xs"].dtype) == (np.float32, (2, 1), np.int64)
    assert [row[name] for name in ("id", "maybe", "word", "raw")] == [0, LARGE, "é", b"a\0"]
    assert row["feature_lists"]["step"] == [LARGE, None] and row["feature_lists"]["pair"].shape == (1, 2)
    row["xs"][0] = 9  # It is the user's own, and outlives the next record.
    assert (shaped[1]["xs"], shaped[1]["maybe"], list(row["xs"]), list(shaped[0]["xs"])) == (
        None,
        None,
        [9, 2],
        [1, 2],
    )


def test_a_record_that_is_kept_does_not_keep_its_batch(shaped):
    for row in (next(iter(shaped)), shaped[:][0], shaped[0]):
        assert row["xs"].base is row["grid"].base is row["feature_lists"]["pair"].base is None


def test_names_that_cannot_be_used(tmp_path):
    path = write(tmp_path / "data", [example({"a\0b": 1})])
    with pytest.raises(UsageError, match="at its NUL"):
        pa.table(Dataset(path))
    with pytest.raises(UsageError, match="named by text"):
        Dataset(path, features=[b"a"])
    with pytest.raises(UsageError, match=r"not pyarrow\.Schema"):
        Dataset(path, Dataset(path).schema)


def test_the_types_of_a_batch_do_not_depend_on_its_values(shaped):
    for batch in (*shaped.numpy_batches(1), *shaped.numpy_batches(2)):
        assert type(batch["id"]) is np.ndarray and batch["grid"].shape[1:] == (2, 1)
        assert type(batch["maybe"]) is np.ma.MaskedArray and batch["maybe"].dtype == np.int64
        assert batch["word"].dtype == batch["raw"].dtype == object and batch["raw"][0] == b"a\0"
    assert batch["maybe"].tolist() == [LARGE, None] and [its.tolist() for its in batch["xs"]] == [
        [1, 2],
        [0, 2, 2],
    ]


def test_pandas_keeps_integers_exact(shaped):
    frame = shaped.to_pandas()
    assert (frame["id"].dtype, frame["maybe"].dtype) == ("int64", "Int64")
    assert frame["maybe"][0] == LARGE and list(frame["feature_lists"][0]["step"]) == [LARGE, None]


def test_duckdb_and_polars_read_it_again_and_again(tmp_path, small_tasks):
    data = Dataset(write(tmp_path / "data", PAYLOADS))
    for _ in range(2):
        assert duckdb.sql("select sum(id), count(*) from data").fetchall() == [(1999 * 1000, 2000)]
        assert pl.DataFrame(data).to_dicts() == pa.table(data).to_pylist() == ROWS
    assert duckdb.sql("select count(*) from data a join data b using (id)").fetchall() == [(2000,)]


def test_files_of_any_size_and_compression_keep_their_order(tmp_path, small_tasks):
    cuts = [0, 0, 3, 700, 705, 1400, *range(1410, 2001, 10)]
    paths = [
        write(tmp_path / f"{99 - n}", PAYLOADS[a:b], "GZIP" if n % 4 == 0 else "")
        for n, (a, b) in enumerate(pairwise(cuts))
    ]
    data = Dataset(paths)
    assert data.files == list(map(str, paths)) and len(data) == 2000 and list(data.records()) == PAYLOADS
    assert (
        [row for batch in data.batches() for row in batch.to_pylist()] == data.to_arrow().to_pylist() == ROWS
    )


@settings(max_examples=25)
@given(st.integers())
def test_records_that_hold_records_are_not_taken_apart(tmp_path, small_tasks, monkeypatch, seed):
    """Such a file is divided only if its start looks plain, and then many ranges begin with a wrong guess."""
    monkeypatch.setattr("tfr_beam.local.passes.longest_record", lambda file: 1)
    rng = random.Random(seed)
    inner = [frames([example(id=-1)] * rng.choice([0, 1, 20, 300])) for _ in range(40)]
    payloads = [example(id=n, inner=its) for n, its in enumerate(inner)]
    data = Dataset(put(tmp_path / "data", frames(payloads)))
    assert list(data.records()) == payloads and data.to_arrow()["id"].to_pylist() == list(range(len(data)))


def test_the_schema_is_named_else_found_else_inferred_from_all(tmp_path, small_tasks, caplog):
    write(tmp_path / "data", [*PAYLOADS, example(id=1, late=2.5)])
    assert Dataset(tmp_path).schema.names == ["id", "late", "name", "xs"]
    assert Dataset(tmp_path, features=["late"]).to_arrow()["late"][-1].as_py() == 2.5
    found = put(
        tmp_path / "_schema.pb",
        'feature { name: "id" type: INT } feature { name: "name" type: BYTES }'
        'feature { name: "xs" type: FLOAT }',
    )
    for read in (Dataset.to_arrow, lambda data: data[-1], lambda data: data.take([-1])):
        with pytest.raises(DataError, match="'late': it is not in the schema found beside the data"):
            read(Dataset(tmp_path))
        caplog.clear()
        named = Dataset(tmp_path, found)
        assert named[0] and read(named) is not None and read(named) is not None
        assert caplog.messages == ["left out, because the schema does not have them: 'late'"]


def test_feature_specs_and_decoding_options(tmp_path):
    path = write(tmp_path / "data", [example({"a": "x", "b": 1}, {"s": [[1], [2, 3]]})])
    assert plain(Dataset(path, {"s": tf.io.VarLenFeature(tf.int64)})[0]) == {
        "feature_lists": {"s": [[1], [2, 3]]}
    }
    assert Dataset(path, features="a", binary_features=["a"])[0] == {"a": b"x"}
    assert Dataset(path, {"b": tf.io.FixedLenFeature([1], tf.int64)}, unwrap_scalars=True)[0] == {"b": 1}
    with pytest.raises(UsageError, match="names 'nope'"):
        Dataset(path, features=["nope"]).to_arrow()


def test_no_records_and_no_features(tmp_path):
    empty = Dataset(put(tmp_path / "empty", b""), schema(SHAPED))
    assert (
        len(empty) == empty.take([]).num_rows == len(empty.to_pandas()) == 0
        and empty.take([]).schema == empty.schema
    )
    assert list(empty) == list(empty.numpy_batches(3, shuffle=True)) == []
    bare = Dataset(write(tmp_path / "bare", [example()] * 3))
    assert (
        bare.to_arrow().num_rows == bare.take([0, 1, 1]).num_rows == 3
        and list(bare) == [bare[1]] * 3 == [{}] * 3
    )


def test_payloads_that_are_not_examples_can_be_counted_and_read(tmp_path):
    data = Dataset(write(tmp_path / "data", [b"\xff", b"plain"]))
    assert (len(data), list(data.records())) == (2, [b"\xff", b"plain"])
    with pytest.raises(DataError, match="offset 0: not an Example"):
        data.to_arrow()


def test_it_outlives_a_change_of_folder(tmp_path, monkeypatch):
    write(tmp_path / "a[1]/x.tfrecord", [example(a=1)])
    write(tmp_path / "b/x.tfrecord", [example(a=2)])
    monkeypatch.chdir(tmp_path / "a[1]")
    sets = [Dataset(name) for name in ("x.tfrecord", "*.tfrecord", ".")]
    monkeypatch.chdir(tmp_path / "b")
    assert [data[0] for data in sets] == [{"a": 1}] * 3


def test_making_one_reads_nothing_and_using_it_imports_neither_beam_nor_tensorflow(tmp_path):
    code = """if True:
        import sys, tfr_beam
        opened = []
        sys.addaudithook(lambda event, its: event == "open" and opened.append(str(its[0])))
        data = tfr_beam.Dataset(sys.argv[1])
        assert not [path for path in opened if path.endswith(".tfrecord")]
        data[0], data.to_pandas(), list(data.numpy_batches(2, shuffle=True))
        tfr_beam.write_examples(data, sys.argv[1] + "/out/", shuffle=True, splits="a:1,b:1")
        print(sorted({"apache_beam", "tensorflow"} & set(sys.modules)))"""
    write(tmp_path / "a.tfrecord", HARD)
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_remote_files(gcs, small_tasks, traffic):
    for number in range(2):
        gcs.put(f"data/{number}.tfrecord", frames(PAYLOADS[300 * number : 300 * number + 300]))
    data = Dataset(gcs / "data")
    assert data.to_arrow().to_pylist() == ROWS[:600] and plain(data[-1]) == ROWS[599]
    traffic.reset()
    assert data.take([599, 3, 310, 3, 7]).to_pylist() == [ROWS[i] for i in (599, 3, 310, 3, 7)]
    assert sum("alt=media" in request.url for request in traffic.requests) == 2
    ids = np.concatenate(
        [batch["id"] for batch in data.numpy_batches(50, shuffle=True, shard=(1, 6), seed=0)]
    )
    assert len(set(ids)) == 100
