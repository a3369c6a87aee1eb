"""Parquet, folders of tables, and the way there and back."""

import math
import struct
from datetime import date

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from tests.support.data import (
    HARD,
    RETRIED,
    TWO_PROCESSES,
    corpus_files,
    example,
    protobuf_row,
    put,
    snapshot,
    tf_read,
    tf_read_all,
    write,
)
from tests.support.tables import converted, expected
from tfr_beam import DataError, Dataset, write_examples
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables.parquet_source import ParquetSource

EPOCH_DAY = 2_440_588  # The Julian day of 1970-01-01.


def save(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), path, **options)
    return path


@pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES])
def test_row_groups_keep_their_order_and_their_rows_numbers(tmp_path, convert, small_parts, flags):
    rows = [{"id": n, "xs": [0.5] * 9} for n in range(1000)]
    path = save(
        tmp_path / "a.parquet", [*rows[:800], {"id": 0, "xs": [None]}, *rows[800:]], row_group_size=90
    )
    result = convert(path, "--num_shards=2", "--compression=gzip", *flags, salvage=True)
    assert result.rows() == expected(*rows) and [(its["row"], its["feature"]) for its in result.letters] == [
        (801, "xs")
    ]


def test_files_whose_columns_differ(tmp_path, convert):
    save(tmp_path / "in/a.parquet", [{"x": 1, "s": {"t": "a"}, "l": []}, {"x": 2**53 + 1}])
    save(tmp_path / "in/b.parquet", [{"new": True, "x": 0.5, "l": [1]}])
    save(tmp_path / "in/c.parquet", pa.table({"s/t": pa.array(["c"], pa.string_view()), "x": pa.nulls(1)}))
    result = convert(tmp_path / "in", "--where", "new OR \"s/t\" < 'x' OR x > 9", salvage=True)
    assert result.rows() == expected(
        {"x": 1.0, "s/t": "a", "l": int}, {"new": 1, "x": 0.5, "l": 1}, {"s/t": "c"}
    )
    assert [its["row"] for its in result.letters] == [2]
    save(tmp_path / "in/d.parquet", [{"x": "text"}])
    assert "floats in" in convert(tmp_path / "in", status=1).said
    assert convert(tmp_path / "in", "--select=new").rows() == expected({}, {}, {"new": 1}, {}, {})


def test_what_cannot_be_read_or_written_is_named(tmp_path, convert):
    path = save(tmp_path / "a.parquet", pa.table({"wait": pa.array([5], pa.duration("s")), "id": [1]}))
    assert "'wait' has the type duration" in convert(path, status=1).said
    assert convert(path, "--select=epoch(wait) AS wait").rows() == expected({"wait": 5.0})
    assert "did you mean wait?" in convert(path, "--where=wiat > 1", status=2).said
    assert "cannot be read as Parquet" in convert(put(path, path.read_bytes()[:-9]), status=1).said


def test_as_pandas_polars_and_duckdb_write_it(tmp_path, convert):
    pandas.DataFrame({"x": [1, 2]}, pandas.RangeIndex(101, 103, name="id")).to_parquet(
        path := tmp_path / "a.parquet"
    )
    assert convert(path).rows() == expected({"id": 101, "x": 1}, {"id": 102, "x": 2})
    pandas.DataFrame({"p": pandas.period_range("2020-01", periods=1, freq="M")}).to_parquet(path)
    assert "periods" in convert(path, status=1).said
    duckdb.sql("SELECT INTERVAL 3 DAY AS wait").write_parquet(str(path))
    assert "'wait' has the type month_day_nano_interval" in convert(path, status=1).said
    assert convert(path, "--select=epoch(wait) AS wait").rows() == expected({"wait": 3 * 86_400.0})
    polars.DataFrame({"day": [date(1970, 1, 2), date(1971, 1, 1)], "x": [1, 2]}).write_parquet(
        tmp_path / "in", partition_by="day"
    )
    assert convert(tmp_path / "in", "--where=year(day) = 1970").rows() == expected({"day": 1, "x": 1})
    put(tmp_path / "in/_delta_log/0.json", "{}")
    assert "export the table" in convert(tmp_path / "in", status=2).said


def test_splits_and_partitions(tmp_path, convert):
    for n, folder in enumerate(["test/day=1", "train/day=1", "train/day=2"]):
        save(tmp_path / "in" / folder / "part-0.parquet", [{"id": n}])
    put(tmp_path / "in/train/_SUCCESS", "")
    put(tmp_path / "in/dataset_info.json", "{}")
    result = convert(tmp_path / "in")
    assert result.rows("test") == expected({"id": 0, "day": 1})
    assert result.rows("train") == expected({"id": 1, "day": 1}, {"id": 2, "day": 2})
    result = convert(tmp_path / "in", "--input_split=train", "--where=day = 2")
    assert result.rows() == expected({"id": 2, "day": 2}) and "Skipped 1 file" in result.said
    assert "--input_split" in convert(tmp_path / "in", "--splits=a:1,b:1", status=2).said


def test_splits_by_name_each_have_one_kind(tmp_path, convert):
    put(tmp_path / "in/train.csv", "x\n1\n")
    put(tmp_path / "in/test.csv", "x\n0.5\n")
    result = convert(tmp_path / "in")
    assert result.rows("train") + result.rows("test") == expected({"x": 1.0}, {"x": 0.5})


def test_descriptions_beside_the_splits_are_not_tables(tmp_path, convert):
    for name in ("train/a.jsonl", "test/a.jsonl", "metadata.json", "docs/notes.txt", "train/more/b.jsonl"):
        put(tmp_path / "in" / name, '{"x": 1}')
    result = convert(tmp_path / "in")
    assert sorted(path.name for path in (result.folder / "out").iterdir()) == ["test", "train"]
    assert (
        "Read 2 records" in result.said and "'train/more'" in result.said and "'metadata.json'" in result.said
    )


def test_the_format_must_be_plain(tmp_path, convert):
    path = put(tmp_path / "in/a.txt", "x\n1\n")
    assert "--format" in convert(path, status=2).said
    assert convert(tmp_path / "in", "--format=csv").rows() == expected({"x": 1})
    put(tmp_path / "in/b.csv", "x\n2\n")
    save(tmp_path / "in/c.parquet", [{"x": 3}])
    assert "several formats" in convert(tmp_path / "in", status=2).said
    assert "--separator is not for" in convert(tmp_path / "in/c.parquet", "--separator=;", status=2).said
    assert "exactly one of" in convert(status=2).said


def test_a_missing_shard_is_an_error(tmp_path, convert):
    save(tmp_path / "in/part-00000-of-00002.parquet", [{"x": 1}])
    assert "1 of 2 shards missing" in convert(tmp_path / "in", status=1).said


def test_shuffling_splitting_and_sampling_as_reshard_does(tmp_path, cli, convert):
    path = save(tmp_path / "a.parquet", [{"id": n} for n in range(600)])
    options = "--shuffle", "--seed=3", "--splits=a:2,b:1", "--num_shards=2"
    cli("reshard", convert(path).folder / "out", "--output", f"{tmp_path}/theirs/", *options)
    assert snapshot(convert(path, *options).folder / "out") == snapshot(tmp_path / "theirs")
    sample = convert(path, "--sample=0.5", "--seed=1").rows()
    assert 250 < len(sample) < 350 and sample == convert(path, "--sample=0.5", "--seed=1", *RETRIED).rows()


def test_a_check_tries_the_first_rows(tmp_path, convert):
    path = put(tmp_path / "a.csv", "Title\nx,y\n1,2\n3,4\n5\n")
    assert "row 5" in convert(path, "--check", status=1).said
    result = convert(path, "--check", salvage=True)
    assert (
        "title row" in result.said
        and "Tried the first 3 records" in result.said
        and not result.folder.exists()
    )


def test_in_a_bucket(tmp_path, cli, gcs, small_parts):
    rows = [{"id": n} for n in range(900)]
    gcs.put("parquet/a.parquet", save(tmp_path / "a", rows, row_group_size=300).read_bytes())
    gcs.put("json/a.jsonl", "".join(f'{{"id":{n}}}\n' for n in range(900)))
    for name in ("parquet", "json"):
        cli("to-tfrecord", gcs / name, "--output", gcs / f"out/{name}/")
        assert list(
            map(protobuf_row, tf_read_all(gcs.download(f"out/{name}/", tmp_path / name)))
        ) == expected(*rows)


def there_and_back(cli, folder, path, job, *more):
    cli(job, path, "--output", f"{folder}/there/")
    cli("to-tfrecord", folder / "there", "--output", f"{folder}/back/", *more)
    return folder / "back"


def without_kindless_features(payload):
    record = tf.train.SequenceExample.FromString(payload)
    for name in [name for name, its in record.context.feature.items() if not its.WhichOneof("kind")]:
        del record.context.feature[name]
    return record.SerializeToString()


@pytest.mark.parametrize("job", ["to-json", "to-parquet"])
@pytest.mark.parametrize(
    "entry", corpus_files("example", "sequence_example"), ids=lambda its: its["path"][-50:]
)
def test_the_corpus_goes_there_and_back(tmp_path, cli, corpus, entry, job):
    """Four files of TFX's have features with no kind, which come back absent."""
    path = corpus / entry["path"]
    original = write(tmp_path / "original", map(without_kindless_features, tf_read(path)))
    assert cli("diff", original, there_and_back(cli, tmp_path, path, job)).out.startswith("No differences")


@pytest.mark.parametrize("job", ["to-json", "to-parquet"])
def test_hard_values_go_there_and_back(tmp_path, cli, job):
    back = there_and_back(cli, tmp_path, write(tmp_path / "in", HARD), job)
    assert list(map(protobuf_row, tf_read_all(back))) == list(map(protobuf_row, HARD))


def test_what_json_cannot_say_a_schema_can(tmp_path, cli):
    path = write(tmp_path / "in", [example(nan=math.nan, empty=int, kindless=None)])
    back = there_and_back(cli, tmp_path / "a", path, "to-json")
    assert tf.train.Example.FromString(*tf_read_all(back)) == tf.train.Example.FromString(
        example(nan="NaN", empty=None)
    )
    cli("infer-schema", path, "--output", tmp_path / "schema.pb")
    back = there_and_back(cli, tmp_path / "b", path, "to-json", "--schema", tmp_path / "schema.pb")
    assert list(map(protobuf_row, tf_read_all(back))) == expected({"nan": math.nan, "empty": int})


@pytest.mark.parametrize("job", ["to-json", "to-parquet"])
def test_tfds_tensors_go_there_and_back(tmp_path, cli, real_folders, job):
    folder = real_folders / "tfds_toy"
    more = ["--schema", folder / "features.json"] * (job == "to-json")  # Parquet keeps how they were stored.
    ours, theirs = (
        Dataset(its, folder, split="train")
        for its in (there_and_back(cli, tmp_path, folder, job, *more), folder)
    )
    assert ours.to_arrow().to_pylist() == theirs.to_arrow().to_pylist()


def write_int96(path, julian_day):
    """Write one INT96 time at midnight of `julian_day`, which pyarrow cannot do if that is negative."""
    table = pa.table({"id": [1], "time": pa.array([0], pa.timestamp("ns"))})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    data = save(path, table, use_deprecated_int96_timestamps=True, **options).read_bytes()
    path.write_bytes(data.replace(struct.pack("<qi", 0, EPOCH_DAY), struct.pack("<qi", 0, julian_day)))
    return ParquetSource([local_entry(str(path))])


@pytest.mark.parametrize("julian_day", [-1, -22_000_000, 2**31 - 1])
def test_parquet_source_int96_day_out_of_range_is_refused(tmp_path, julian_day):
    with pytest.raises(DataError, match=r"column 'time' has an INT96 time.*`select=`"):
        converted(write_int96(tmp_path / "a.parquet", julian_day))


@pytest.mark.parametrize("julian_day", [1, 5_373_484, 100_000_000])
def test_parquet_source_int96_day_in_range_is_exact(tmp_path, julian_day):
    rows, _, _ = converted(write_int96(tmp_path / "a.parquet", julian_day))
    assert rows == expected({"id": 1, "time": (julian_day - EPOCH_DAY) * 86_400_000_000})


IMAGE_ROWS = [{"images": [{"bytes": b"\xff", "path": None}] * count} for count in (2, 1)]
IMAGE_FEATURES = [{"images/bytes": [b"\xff"] * count} for count in (2, 1)]


def test_to_tfrecord_struct_field_null_in_every_item_is_absent_and_named(tmp_path, convert):
    images = pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    table = pa.Table.from_pylist(IMAGE_ROWS, pa.schema({"images": images}))
    result = convert(save(tmp_path / "a.parquet", table))
    assert result.rows() == expected(*IMAGE_FEATURES)
    assert "null in every item of a list: 'images/path'" in result.said


@pytest.mark.parametrize("data", [IMAGE_ROWS, pa.Table.from_pylist(IMAGE_ROWS)], ids=["dicts", "table"])
def test_write_examples_struct_field_null_in_every_item_is_absent_and_logged(tmp_path, caplog, data):
    [path] = write_examples(data, tmp_path)
    assert list(map(protobuf_row, tf_read(path))) == expected(*IMAGE_FEATURES)
    assert "null in every item of a list: 'images/path'" in caplog.text
