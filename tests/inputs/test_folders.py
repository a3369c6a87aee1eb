"""Splits and partitions, as TFX, Spark and people lay them out."""

import json
import logging
import warnings

import apache_beam as beam
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tfr_beam
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    frames,
    json_rows,
    make,
    numbered,
    pipeline,
    put,
    snapshot,
    tf_read_all,
    write,
)
from tfr_beam.inputs.finding import find_files
from tfr_beam.jobs import context
from tfr_beam.storage import filesystem

PAYLOADS, ROWS = numbered(300)
PARTS = {"train": slice(0, 200), "eval": slice(200, 300)}
SPARK = {
    "year=2023/city=New%20York%3A%2FNY": (2023, "New York:/NY"),
    "year=2023/city=__HIVE_DEFAULT_PARTITION__": (2023, None),
    "year=2024/city=007": (2024, "007"),
}


@pytest.fixture
def tfx(tmp_path):
    for name, part in PARTS.items():
        for n, half in enumerate((PAYLOADS[part][:30], PAYLOADS[part][30:])):
            write(tmp_path / f"in/Split-{name}/data_tfrecord-0000{n}-of-00002.gz", half, "GZIP")
    return tmp_path / "in"


@pytest.fixture
def named(tmp_path):
    for name, part in PARTS.items():
        write(tmp_path / f"in/{name}.record", PAYLOADS[part])
        put(tmp_path / f"in/{name}_labels.csv", "filename,class\na.jpg,cat\n")
    return tmp_path / "in"


@pytest.fixture
def spark(tmp_path):
    put(tmp_path / "in/_SUCCESS", "")
    put(tmp_path / "in/._SUCCESS.crc", b"crc\0\0\0\2\0")
    for n, folder in enumerate(SPARK):
        name = f"part-0000{n}-5f2c1e9a-77aa.c000.tfrecord"
        write(tmp_path / "in" / folder / name, PAYLOADS[100 * n : 100 * n + 100])
        put(tmp_path / "in" / folder / f".{name}.crc", b"crc\0\0\0\2\0abcd")
    return tmp_path / "in"


SPARK_ROWS = [
    row | {"year": year, "city": city}
    for n, (year, city) in enumerate(SPARK.values())
    for row in ROWS[100 * n : 100 * n + 100]
]


def splits_of(folder, *names):
    make(folder, *names)
    splits = find_files(folder).splits
    return {
        split: [file.path.removeprefix(f"{folder}/") for file in files] for split, files in splits.items()
    }


@pytest.mark.parametrize(
    "expected",
    [
        {"test": ["test00-687.tfrec"], "train": ["train00-2071.tfrec", "trainAb.tfrec"]},
        {"val": ["coco_Val.record-0"], "train": ["coco_train.record-0"], "other": ["extra.record"]},
        {"train": ["train.record"], "other": ["extra.record"]},
        {"test": ["train_set-test.tfr"], "dev": ["train_set-dev.tfr"]},
        {"test": ["myTestData.tfr"], "train": ["myTrainData.tfr", "trainData.tfr"]},
        {"test": ["test_test.tfr"], "train": ["test_train.tfr"]},
        {"te": ["sample.te.tfrecords"], "tr": ["sample.tr.tfrecords"]},
        {"te": ["te.tfrecords"], "tr": ["tr_0.tfrecords", "tr_1.tfrecords"], "va": ["va.tfrecords"]},
        {"cats": ["cats/a"], "eval": ["Split-eval/a"]},
        {"train": ["split=train/day=1/a"], "test": ["split=test/day=2/a"]},
    ],
    ids=str,
)
def test_what_makes_splits(tmp_path, expected):
    assert splits_of(tmp_path, *(name for names in expected.values() for name in names)) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["train-0", "train-1"],
        ["trainDev.tfr", "trainVal.tfr", "trainAb.tfr"],
        ["wiki.tr.tfr", "wiki.te.tfr", "wiki.en.tfr"],
        ["a.tr.tfr", "b.tr.tfr"],
        ["contest.tfr", "trains.tfr"],
        ["a_train_1.tfr", "b.tfr"],
        ["top", "train/a", "test/a"],
    ],
    ids=str,
)
def test_what_does_not(tmp_path, names):
    assert splits_of(tmp_path, *names) == {}


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["train_val.tfr", "test.tfr"], "has the words 'train', 'val'; choose its files with a glob"),
        (["a/train.tfr", "a/test.tfr", "b/x.tfr"], "holds the splits 'test', 'train'; name that folder"),
        (["a=1/x", "b=1/x"], "the partition keys differ"),
        (["x", "a=1/x"], "is beside the partition"),
        (["a=1/x", "a=2/x", "a=2/b=1/x"], "is beside the partition"),
        (["a=1/a=2/x"], "has the partition key 'a' twice"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, cli, names, reason):
    make(tmp_path, *names)
    assert reason in cli("count", tmp_path, status=2).err
    assert cli("count", tmp_path / "**").out == f"{len(names)}\n"


@pytest.mark.parametrize("layout", ["tfx", "named"])
def test_commands_keep_splits_apart_with_no_options(tmp_path, cli, request, small_ranges, layout):
    folder = request.getfixturevalue(layout)
    counted = cli("count", folder)
    assert (counted.out, counted.err) == ("300\n", "eval: 100 records\ntrain: 200 records\n")
    sets = json.loads(cli("inspect", folder, "--json").out)["sets"]
    assert [(its["name"], its["records"]) for its in sets] == [("eval", 100), ("train", 200)]
    assert "  train: 200 records in" in cli("verify", folder).err
    for job in ("to-json", "to-parquet", "reshard"):
        assert "  eval: 100 records (33.3%)" in cli(job, folder, "--output", f"{tmp_path}/{job}/").err
        assert {path.name for path in (tmp_path / job).iterdir()} == set(PARTS)
    for name, part in PARTS.items():
        assert json_rows(tmp_path / "to-json" / name) == ROWS[part]
        assert pq.read_table(tmp_path / "to-parquet" / name).to_pylist() == ROWS[part]
        assert tf_read_all(tmp_path / "reshard" / name) == PAYLOADS[part]


@pytest.mark.parametrize("runner", [TWO_PROCESSES, RETRIED])
def test_a_shuffle_stays_within_each_split(tmp_path, cli, named, small_ranges, runner):
    cli("reshard", named, "--output", f"{tmp_path}/out/", "--shuffle", "--num_shards=3", *runner)
    for name, part in PARTS.items():
        found = tf_read_all(tmp_path / "out" / name)
        assert sorted(found) == sorted(PAYLOADS[part]) and found != PAYLOADS[part]


def test_all_splits_share_one_schema(tmp_path, cli):
    write(tmp_path / "in/train/a", [example(x=1, label=2)])
    write(tmp_path / "in/test/a", [example(x=[3, 4])])
    cli("to-json", tmp_path / "in", "--output", f"{tmp_path}/out/")
    assert json_rows(tmp_path / "out/train") == [{"label": 2, "x": [1]}]
    assert json_rows(tmp_path / "out/test") == [{"label": None, "x": [3, 4]}]
    cli("infer-schema", tmp_path / "in", "--output", tmp_path / "in/_schema.pb")
    assert tfr_beam.Dataset(tmp_path / "in", split="test").schema.names == ["label", "x"]


def test_chosen_splits_are_one_set(tmp_path, cli, tfx):
    cli("to-json", tfx, "--input_split", "train,eval", "--output", f"{tmp_path}/out/")
    assert json_rows(tmp_path / "out") == ROWS[200:] + ROWS[:200]
    assert cli("get", tfx, "--input_split=train", "--flat").rows == ROWS[:1]
    assert "the splits 'eval', 'train'; choose one or more with --input_split" in cli("get", tfx).err
    assert "did you mean 'train'?" in cli("count", tfx, "--input_split=trian", status=2).err
    assert "has no splits" in cli("count", tfx / "*/*", "--input_split=train", status=2).err
    next(tfx.glob("Split-eval/*")).unlink()
    assert "Read 200 records" in cli("verify", tfx, "--input_split=train").err


def test_what_takes_one_set_refuses_several(tmp_path, cli, tfx):
    for job in (
        ["reshard", "--splits=a:1,b:1", "--output", tmp_path / "out"],
        ["to-bigquery", "--table=p:d.t"],
    ):
        assert "'eval', 'train'; choose one or more with --input_split" in cli(*job, tfx, status=2).err
    data = tfr_beam.Dataset(tfx)
    assert (data.splits, len(data.files), data.schema.names) == (["eval", "train"], 4, ["id", "name", "xs"])
    uses = [len, list, pyarrow.table, type(data).to_pandas, lambda its: its[0], lambda its: its.take([0])]
    uses += [lambda its: next(its.records()), lambda its: next(its.numpy_batches(2, shuffle=True))]
    uses += [lambda its: tfr_beam.write_examples(its, tmp_path / "out")]
    functions = [tfr_beam.tf_record_iterator, tfr_beam.read_record, tfr_beam.read_example]
    functions += [lambda path: pipeline() | tfr_beam.ReadFromTFRecord(path)]
    for use, argument in [*((use, data) for use in uses), *((its, tfx) for its in functions)]:
        with pytest.raises(tfr_beam.UsageError, match="'eval', 'train'; choose one or more with `split=`"):
            use(argument)
    for read in (
        tfr_beam.ReadFromTFRecord(tfx, validate=False),
        beam.Create([str(tfx)]) | tfr_beam.ReadAllFromTFRecord(),
    ):
        with pytest.raises(Exception, match="choose one or more with `split=`"), pipeline() as p:
            _ = p | read
    with warnings.catch_warnings(record=True) as said:
        assert len(list(tfr_beam.tfr_read_to_json(tfx))) == 300
    assert "going through the splits" in str(said[0].message)


def test_python_reads_the_split_that_is_named(tfx):
    assert list(tfr_beam.Dataset(tfx, split="eval").records()) == PAYLOADS[200:]
    assert list(tfr_beam.tf_record_iterator(tfx, split=["train"])) == PAYLOADS[:200]
    assert tfr_beam.read_record(tfx, 1, split="train") == PAYLOADS[1]
    with pipeline() as p:
        assert_that(p | tfr_beam.ReadFromTFRecord(tfx, split="eval"), equal_to(PAYLOADS[200:]))
        records = p | beam.Create([str(tfx)]) | tfr_beam.ReadAllFromTFRecord(split="train")
        assert_that(records, equal_to(PAYLOADS[:200]), label="All")


def test_splits_are_committed_together(tmp_path, cli, named, monkeypatch):
    command = "reshard", named, "--output", f"{tmp_path}/out/", "--overwrite"
    cli(*command)
    before, good = snapshot(tmp_path / "out"), (named / "train.record").read_bytes()
    put(named / "train.record", good + b"junk")
    cli(*command, "--num_shards=2", status=1)
    assert snapshot(tmp_path / "out") == before
    put(named / "train.record", good)

    def rename(sources, targets, missing_ok=False, real=filesystem.rename):
        if any("/train/part" in target for target in targets):
            raise tfr_beam.StorageError("the disk is full")
        real(sources, targets, missing_ok)

    with monkeypatch.context() as patch:
        patch.setattr(filesystem, "rename", rename)
        cli(*command, "--num_shards=2", status=1)
    for name in PARTS:
        assert "incomplete" in cli("count", tmp_path / "out", "--input_split", name, status=1).err
    cli(*command)
    assert snapshot(tmp_path / "out") == before


def test_output_that_would_mix_with_earlier_output_or_the_input_is_refused(tmp_path, cli, tfx):
    out = f"{tmp_path}/out/"
    write(tfx / "Split-test/a", PAYLOADS[:1])
    options = "--output", out, "--dead_letter", f"{out}bad/", "--overwrite"
    cli("to-json", tfx, *options)
    cli("to-json", tfx, *options)
    (tfx / "Split-test/a").unlink()
    assert "out/test is an earlier split" in cli("to-json", tfx, *options, status=1).err
    cli("reshard", tfx, "--input_split=eval", "--output", out)
    assert (
        "would stay beside the subdirectories"
        in cli("reshard", tfx, "--output", out, "--overwrite", status=1).err
    )
    assert "overlaps the input" in cli("reshard", tfx, "--output", tfx, status=2).err


def test_flat_output_is_refused_above_earlier_splits_or_partitions(tmp_path, cli, spark):
    write(tmp_path / "named/train.record", PAYLOADS[:2])
    flat = write(tmp_path / "named/val.record", PAYLOADS[2:4])
    for job, folder, what in (
        ("to-parquet", flat.parent, "train is an earlier split"),
        ("reshard", spark, "is an earlier partition"),
    ):
        cli(job, folder, "--output", f"{tmp_path}/{job}/")
        assert what in cli(job, flat, "--output", f"{tmp_path}/{job}/", "--overwrite", status=1).err
    with pytest.raises(tfr_beam.StorageError, match="is an earlier partition"):
        tfr_beam.write_examples(ROWS, f"{tmp_path}/reshard/", file_name_suffix=".tfrecords")
    cli("to-json", flat, "--output", f"{tmp_path}/reshard/")


def test_a_spark_tree_goes_through_with_no_options(tmp_path, cli, spark, small_ranges):
    assert cli("count", spark) == (0, "300\n", "")
    assert "Partition keys  'year', 'city'" in cli("inspect", spark).out
    for job in ("to-json", "to-parquet", "reshard"):
        cli(job, spark, "--output", f"{tmp_path}/{job}/")
    assert json_rows(tmp_path / "to-json") == SPARK_ROWS == cli("read", "--flat", spark).rows
    assert pq.read_table(tmp_path / "to-parquet").to_pylist() == SPARK_ROWS
    assert [payload for folder in SPARK for payload in tf_read_all(tmp_path / "reshard" / folder)] == PAYLOADS
    assert "the partition keys 'year', 'city' are not in the records" in cli("read", spark, "-n1").err


def test_keys_are_unescaped_and_typed_as_arrow_does_it(tmp_path):
    values = ["a/b=c", "100%", "é 日本", "-5", None]
    table = pyarrow.table({"n": [-1, 0, 7, None, 2**31 - 1], "text": values, "x": range(5)})
    pyarrow.dataset.write_dataset(
        table, tmp_path, format="parquet", partitioning=["n", "text"], partitioning_flavor="hive"
    )
    for path in tmp_path.rglob("*.parquet"):
        put(path, frames([example(x=pq.ParquetFile(path).read()["x"][0].as_py())]))
    assert tfr_beam.Dataset(tmp_path).to_arrow().sort_by("x").select(table.column_names).equals(table)


def test_keys_reach_every_form_of_a_dataset(spark):
    data = tfr_beam.Dataset(spark, features=["id", "year", "city"])
    rows = [{name: row[name] for name in ("id", "year", "city")} for row in SPARK_ROWS]
    assert list(data) == rows == data.to_arrow().to_pylist() and data[150] == rows[150]
    assert data.take([299, 0, 150]).to_pylist() == [rows[299], rows[0], rows[150]]
    [batch] = data.numpy_batches(300, shuffle=True, seed=1)
    assert [
        dict(zip(batch, its, strict=True))
        for its in zip(*(its.tolist() for its in batch.values()), strict=True)
    ] == [rows[n] for n in batch["id"]]
    assert data.to_pandas()["year"].dtype == "int64"
    assert tfr_beam.Dataset(spark, features=["city"]).to_arrow().to_pylist() == [
        {"city": its["city"]} for its in rows
    ]


def test_keys_stay_with_their_records_when_others_are_set_aside_or_mixed(tmp_path, cli):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/a.gz", [example(x=day)] * 50, "GZIP")
    [batch] = tfr_beam.Dataset(tmp_path / "in").numpy_batches(100, shuffle=True)
    assert batch["day"].tolist() == batch["x"].tolist() != sorted(batch["x"].tolist())
    write(tmp_path / "in/day=3/a", [example(x="bad"), example(x=3)])
    cli("to-json", tmp_path / "in", "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/")
    assert json_rows(tmp_path / "out") == [{"x": day, "day": day} for day in [1] * 50 + [2] * 50 + [3]]


def test_decoding_straight_after_the_reader_has_the_keys(spark, caplog):
    with caplog.at_level(logging.WARNING), pipeline() as p:
        schema, records = p | tfr_beam.InferSchema(spark), p | tfr_beam.ReadFromTFRecord(spark)
        assert_that(records | tfr_beam.DecodeExamples(schema) | tfr_beam.ToRows(), equal_to(SPARK_ROWS))
        assert "partition keys" not in caplog.text
        rows = (
            records
            | beam.Filter(bool)
            | "Later" >> tfr_beam.DecodeExamples(schema)
            | "Rows" >> tfr_beam.ToRows()
        )
        assert_that(rows, equal_to(ROWS), label="Without")
    assert "the partition keys 'year', 'city' are not in the records" in caplog.text


def test_a_key_named_like_a_feature_is_refused(tmp_path, cli):
    write(tmp_path / "in/id=1/a", PAYLOADS[:1])
    for command in (["read", "--flat"], ["to-json", "--output", tmp_path / "out"]):
        assert (
            "the partition key 'id' is also the name of a feature"
            in cli(*command, tmp_path / "in", status=2).err
        )


def test_reshard_keeps_partitions_under_new_splits_up_to_a_limit(tmp_path, cli, spark, monkeypatch):
    command = "reshard", spark, "--output", f"{tmp_path}/out/", "--splits=train:1,test:1", "--overwrite"
    cli(*command)
    parts = [
        tfr_beam.Dataset(tmp_path / "out", split=name).to_arrow().to_pylist() for name in ("train", "test")
    ]
    assert sorted(parts[0] + parts[1], key=lambda row: row["id"]) == SPARK_ROWS and all(parts)
    next(spark.glob("year=2024/*/part*")).unlink()
    assert "city=007 is an earlier partition" in cli(*command, status=1).err
    monkeypatch.setattr(context, "MAX_FOLDERS", 1)
    assert "takes 2 folders, over the limit of 1" in cli(*command, status=2).err


def test_in_a_bucket(tmp_path, cli, gcs, spark):
    for path in filter(lambda path: path.is_file(), spark.rglob("*")):
        for split in ("a", "b"):
            gcs.put(f"in/{split}/{path.relative_to(spark)}", path.read_bytes())
    cli("reshard", gcs / "in", "--output", gcs / "out/")
    assert tfr_beam.Dataset(gcs / "out", split="b").to_arrow().to_pylist() == SPARK_ROWS
