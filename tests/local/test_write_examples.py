"""write_examples, as TensorFlow reads its output."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfr_beam
from tests.support.data import (
    HARD,
    example,
    numbered,
    pipeline,
    protobuf_row,
    schema,
    snapshot,
    tf_read,
    write,
)
from tfr_beam import DataError, Dataset, StorageError, UsageError, write_examples
from tfr_beam.local.tables import groups_to_encode

PAYLOADS, ROWS = numbered(3000)
TABLE = pa.Table.from_pylist(ROWS)


def written(paths):
    return [protobuf_row(payload) for path in paths for payload in tf_read(path)]


def rows_of(*payloads):
    return [protobuf_row(payload) for payload in payloads]


SOURCES = {
    "dicts": lambda: ROWS,
    "a generator": lambda: iter(ROWS),
    "a table": lambda: TABLE,
    "a batch": lambda: TABLE.to_batches()[0],
    "a reader": lambda: TABLE.to_reader(700),
    "a mixture": lambda: [TABLE[:10], *ROWS[10:20], TABLE[20:].to_pandas()],
    "pandas": lambda: pd.DataFrame(ROWS),
    "polars": lambda: pl.DataFrame(ROWS),
    "DuckDB": lambda: duckdb.from_arrow(TABLE),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_in_order(tmp_path, monkeypatch, source):
    monkeypatch.setattr("tfr_beam.local.tables.BATCH_WEIGHT", 30_000)
    paths = write_examples(SOURCES[source](), f"{tmp_path}/out/", num_shards=4)
    assert written(paths) == rows_of(*PAYLOADS)
    assert sorted(snapshot(tmp_path / "out")) == [f"part-0000{n}-of-00004" for n in range(4)]


@pytest.mark.parametrize(
    "options",
    [
        {"num_shards": 3, "shuffle": True, "seed": 5, "sharding": "round_robin", "file_name_suffix": ".gz"},
        {"shard_size": "40kB", "splits": {"train": 8, "eval": 2}, "split_by": "id", "manifest": True},
        {"shard_name_template": "", "sidecars": {"notes.txt": b"x"}},
    ],
    ids=["shuffled", "split", "one file"],
)
def test_the_same_bytes_as_a_pipeline(tmp_path, small_ranges, options):
    payloads = tf_read(write_examples(TABLE, tmp_path / "in")[0])
    write_examples(TABLE, f"{tmp_path}/ours/", **options)
    with pipeline() as p:
        records = p | tfr_beam.ReadFromTFRecord(write(tmp_path / "copy", payloads))
        _ = records | tfr_beam.WriteToTFRecord(f"{tmp_path}/beams/", **options)
    assert snapshot(tmp_path / "ours") == snapshot(tmp_path / "beams") != {}


def test_a_dataset_comes_back_whole_but_never_over_itself(tmp_path):
    data = Dataset(write(tmp_path / "part-00000-of-00001", HARD))
    for source in (data, data.to_arrow(), iter(data)):
        assert written(write_examples(source, f"{tmp_path}/out/", overwrite=True)) == rows_of(*HARD)
    for source in (data, [{"a": 1}, data], iter([data])):
        with pytest.raises(UsageError, match="overlaps the input"):
            write_examples(source, tmp_path, overwrite=True)


@pytest.mark.parametrize(
    "more", [{}, {"o": [np.ones((1, 2), np.int8), None, [2**62 + 1]]}], ids=["typed", "objects"]
)
def test_a_frames_missing_values_and_index(tmp_path, more):
    columns = {
        "n": pd.array([2**62 + 1, None, 3]),
        "f": [0.5, np.nan, 1.0],
        "c": pd.Categorical(["a", None, "b"]),
    }
    frame = pd.DataFrame(columns | more).iloc[[1, 0]]
    first = {"n": 2**62 + 1, "f": 0.5, "c": "a"} | ({"o": [1, 1]} if more else {})
    assert written(write_examples(frame, tmp_path)) == rows_of(example(), example(first))
    named = frame.rename_axis("key")
    assert written(write_examples(named, tmp_path, overwrite=True)) == rows_of(
        example(key=1), example(first, key=0)
    )


def test_categories_of_polars_and_an_index_that_is_also_a_column(tmp_path):
    types = {"c": pl.Categorical, "e": pl.Enum(["x", "y"]), "l": pl.List(pl.Categorical)}
    frame = pl.DataFrame({"c": ["a", None], "e": ["y", "x"], "l": [["b", "a"], []]}, types)
    expected = rows_of(example(c="a", e="y", l=["b", "a"]), example(e="x", l=bytes))
    assert written(write_examples([frame, frame], tmp_path)) == expected * 2
    indexed = pd.DataFrame({"k": [5]}).set_index("k", drop=False)
    assert written(write_examples(indexed, tmp_path, overwrite=True)) == rows_of(example(k=5))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64, bool])
def test_arrays_of_several_dimensions(tmp_path, dtype):
    arrays = [np.arange(n * 6).reshape(2, 3, n).T.astype(dtype) for n in (2, 1)]
    rows = [{"a": its, "feature_lists": {"s": its}} for its in (arrays[0], None, arrays[1])]
    plain = [its.astype(float if its.dtype.kind == "f" else int).reshape(len(its), 6) for its in arrays]
    first, last = (example({"a": its.ravel().tolist()}, {"s": its.tolist()}) for its in plain)
    assert written(write_examples(rows, tmp_path)) == rows_of(first, example({}, {}), last)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda b: [b],
        lambda b: {"s": [[b]]},
        lambda b: np.frombuffer(b, np.float32).reshape(10, -1),
        lambda b: np.array([b], object),
    ],
)
def test_large_values_are_not_held_by_the_thousand_wherever_they_lie(wrap):
    groups = groups_to_encode(({"x": wrap(bytes(1_000_000))} for _ in range(30)), None)
    assert max(map(len, groups)) <= 5


def test_shards_of_another_tfrecord_suffix_are_never_left_to_mix(tmp_path):
    write_examples(ROWS[:4], tmp_path, file_name_suffix=".tfrecords", num_shards=2)
    write_examples(ROWS[:4], tmp_path, file_name_suffix=".eval")
    before = snapshot(tmp_path)
    for suffix in ("", ".tfrecord.gz"):
        with pytest.raises(StorageError, match=r"00002\.tfrecords.* would be read together"):
            write_examples(ROWS[:3], tmp_path, file_name_suffix=suffix, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_generator_may_reuse_its_objects(tmp_path):
    def rows():
        row = {"n": 0, "array": np.zeros(1, int), "nested": [[0]], "feature_lists": {"s": [[0]]}}
        for n in range(3):
            row["n"] = row["array"][0] = row["nested"][0][0] = row["feature_lists"]["s"][0][0] = n
            yield row

    expected = [example({"n": n, "array": n, "nested": n}, {"s": [[n]]}) for n in range(3)]
    assert written(write_examples(rows(), tmp_path)) == rows_of(*expected)


def test_a_schema_gives_the_kinds(tmp_path):
    rows = [{"tip": 0}] * 5000 + [{"tip": 1.5}]
    with pytest.raises(DataError, match="`schema=`"):
        write_examples(rows, tmp_path)
    paths = write_examples(rows, tmp_path, schema('feature { name: "tip" type: FLOAT }'))
    assert written(paths)[-2:] == rows_of(example(tip=0.0), example(tip=1.5))


def failing():
    yield from ROWS
    raise KeyError("the source broke")


@pytest.mark.parametrize(
    ("data", "options", "error", "text"),
    [
        (
            lambda: [*ROWS, {"xs": [1e300]}],
            {},
            DataError,
            "row 3,000: feature 'xs': 1e.300 would be infinite",
        ),
        (
            lambda: [TABLE, {"name": "x"}],
            {"splits": "a:1", "split_by": "id"},
            DataError,
            "row 3,000: feature 'id'",
        ),
        (failing, {}, KeyError, "the source broke"),
        (lambda: ROWS, {"num_shards": 2, "overwrite": False}, StorageError, "add `overwrite=True`"),
        (lambda: ROWS, {"shards": 2}, TypeError, "'shards'"),
        (lambda: {"a": [1, 2]}, {}, UsageError, "a row or a table"),
        (lambda: PAYLOADS, {}, UsageError, "but got bytes"),
        (lambda: pl.Series([1]), {}, UsageError, "as an Arrow table"),
        (lambda: pl.DataFrame({"x": [object()]}), {}, DataError, "'x' holds Python objects"),
        (lambda: pd.DataFrame({"k": ["p"]}).groupby("k").agg({"k": "count"}), {}, DataError, "two columns"),
        (lambda: pd.DataFrame([[1, 2]]), {}, DataError, "called 0"),
        (lambda: pd.DataFrame([[1, [2]]], columns=["a", "a"]), {}, DataError, "two columns"),
    ],
)
def test_a_failure_leaves_the_earlier_output(tmp_path, data, options, error, text):
    write_examples(ROWS[:5], tmp_path, splits=options.get("splits"))
    before = snapshot(tmp_path)
    with pytest.raises(error, match=text):
        write_examples(data(), tmp_path, **{"overwrite": True} | options)
    assert snapshot(tmp_path) == before


def test_no_rows_and_remote_paths(tmp_path, gcs):
    assert [tf_read(path) for path in write_examples([], tmp_path, num_shards=2)] == [[], []]
    write_examples(TABLE, gcs / "out/", num_shards=2)
    assert written(sorted(gcs.download("out/", tmp_path / "copy").iterdir())) == rows_of(*PAYLOADS)


@pytest.mark.parametrize("options", [{}, {"num_shards": 2}, {"splits": "train:1,test:1"}])
def test_write_examples_existing_shards_are_refused_before_reading_rows(tmp_path, options):
    write_examples(ROWS, tmp_path, **options)
    before, rows = snapshot(tmp_path), iter(ROWS[:100])
    with pytest.raises(StorageError, match=r"already exists.*`overwrite=True`"):
        write_examples(rows, tmp_path, **options)
    assert snapshot(tmp_path) == before
    assert len(written(write_examples(rows, tmp_path, overwrite=True, **options))) == 100


@pytest.mark.parametrize(("index", "is_logged"), [([7], False), (["key"], True)])
def test_write_examples_unnamed_index_of_labels_is_logged(tmp_path, caplog, index, is_logged):
    write_examples(pd.DataFrame({"x": [1]}, index), tmp_path)
    assert ("unnamed index is not written" in caplog.text) == is_logged
