"""The stats job, `GenerateStatistics` and `Dataset.stats`."""

import io
import json
import math
import unicodedata

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to
from google.protobuf import json_format, text_format
from PIL import Image
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

import tfr_beam
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    json_rows,
    numbered,
    pipeline,
    protobuf_row,
    put,
    schema,
    write,
)
from tfr_beam.analysis.statistics import accumulator

PAYLOADS, ROWS = numbered(400)


def by_name(dataset):
    return {its.path.step[-1]: its for its in dataset.features}


def printed(cli, *words):
    return json_format.Parse(cli("stats", *words, "--json").out, DatasetFeatureStatisticsList())


def figures(statistics):
    """What is the same to the last bit, however the records are divided."""
    return [
        (
            its.path.step[-1],
            its.num_stats.min,
            its.num_stats.max,
            its.num_stats.median,
            its.string_stats.unique,
        )
        for its in statistics.datasets[0].features
    ] + [statistics.datasets[0].num_examples]


EXPECTED = [("id", 0, 399, 199, 0), ("name", 0, 0, 0, 40), ("xs", 0, 99.75, 50, 0), 400]


@pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES], ids=["threads", "retried", "processes"])
def test_the_job_and_the_dataset_agree(tmp_path, cli, small_ranges, flags):
    path = write(tmp_path / "in", PAYLOADS)
    assert figures(printed(cli, path, *flags)) == figures(tfr_beam.Dataset(path).stats()) == EXPECTED


def test_the_transform_takes_records_or_batches(tmp_path):
    path = write(tmp_path / "in", PAYLOADS)
    with pipeline() as p:
        records = p | tfr_beam.ReadFromTFRecord(path)
        inputs = {
            "records": records,
            "untyped": records | beam.Map(lambda its: its).with_output_types(object),
            "batches": records | tfr_beam.DecodeExamples(p | tfr_beam.InferSchema(path)),
        }
        for name, elements in inputs.items():
            found = elements | name >> tfr_beam.GenerateStatistics() | f"{name} figures" >> beam.Map(figures)
            assert_that(found, equal_to([EXPECTED]), label=f"check {name}")


def test_structs_in_batches_are_named_as_encoding_names_them():
    batch = pa.RecordBatch.from_pylist([{"box": {"x": 1}, "parts": [{"size": 2}, {"size": 5}]}])
    with pipeline() as p:
        found = p | beam.Create([batch]) | tfr_beam.GenerateStatistics() | beam.Map(figures)
        assert_that(found, equal_to([[("box/x", 1, 1, 1, 0), ("parts/size", 2, 5, 2, 0), 1]]))


def test_the_files(tmp_path, cli):
    path = write(tmp_path / "in", PAYLOADS)
    ran = cli("stats", path, "--output", tmp_path / "a.pb", "--html", tmp_path / "a.html")
    assert "400 records, 3 features" in ran.out and "a.pb and " in ran.err
    binary = DatasetFeatureStatisticsList.FromString((tmp_path / "a.pb").read_bytes())
    cli("stats", path, "--output", tmp_path / "a.pbtxt")
    assert text_format.Parse((tmp_path / "a.pbtxt").read_text(), DatasetFeatureStatisticsList()) == binary
    assert (
        figures(binary) == EXPECTED
        and (tmp_path / "a.html").read_text() == tfr_beam.Dataset(path).report().html()
    )
    assert "already exists" in cli("stats", path, "--html", tmp_path / "a.html", status=1).err
    assert "one of the inputs" in cli("stats", path, "--output", path, "--overwrite", status=2).err
    assert (
        "same file" in cli("stats", path, "--output", tmp_path / "b", "--html", tmp_path / "b", status=2).err
    )


def test_splits_partitions_and_choices(tmp_path, cli):
    for folder, payloads in {
        "train/day=1": PAYLOADS[:100],
        "train/day=2": PAYLOADS[100:],
        "test/day=3": [],
    }.items():
        write(tmp_path / "in" / folder / "a.tfrecord", payloads)
    test, train = printed(cli, tmp_path / "in").datasets
    assert (test.name, test.num_examples, train.name, train.num_examples) == ("test", 0, "train", 400)
    assert by_name(train)["day"].num_stats.mean == 1.75
    [chosen] = printed(
        cli, tmp_path / "in", "--input_split=train", "--where=id < 10", "--select=id * 2 AS x"
    ).datasets
    assert (list(by_name(chosen)), by_name(chosen)["x"].num_stats.max) == (["x"], 18)
    data = tfr_beam.Dataset(tmp_path / "in", split="train", where="id < 10", select="id * 2 AS x")
    assert data.stats().datasets[0] == chosen
    assert list(by_name(tfr_beam.Dataset(tmp_path / "in", features=["xs"]).stats().datasets[1])) == ["xs"]
    assert "did you mean 'name'" in cli("stats", tmp_path / "in", "--features", "nam", status=2).err


def test_a_schema_gives_hints_and_hides_nothing(tmp_path):
    path = write(tmp_path / "in", [example(a=1, b="x"), example(a=1), example(a=[2, 3], c=0.5)])
    named = schema("feature { name: 'a' type: INT shape {} int_domain { is_categorical: true } }")
    found = by_name(tfr_beam.Dataset(path, named).stats().datasets[0])
    assert list(found) == ["a", "b", "c"]
    assert [(its.value, its.frequency) for its in found["a"].string_stats.top_values] == [
        ("1", 2),
        ("2", 1),
        ("3", 1),
    ]


def test_tensors_are_numbers(tmp_path, cli):
    values = np.arange(12, dtype=np.float64).reshape(2, 2, 3)
    path = write(tmp_path / "in", [example(t=tf.io.serialize_tensor(its).numpy(), n=1) for its in values])
    found = by_name(printed(cli, path, "--tensors", "t").datasets[0])
    assert (found["t"].num_stats.mean, found["t"].num_stats.common_stats.max_num_values, len(found)) == (
        5.5,
        6,
        2,
    )


def test_a_tfds_folder_has_its_label_names(real_folders):
    data = tfr_beam.Dataset(real_folders / "tfds_toy", split="train")
    assert "0 (cat) 33.3%" in str(data.report())
    custom = {its.name: its for its in by_name(data.stats().datasets[0])["label"].custom_stats}
    assert [its.label for its in custom["label_names"].rank_histogram.buckets][:2] == ["cat", "dog"]


def test_bad_records_stop_it_or_are_set_aside(tmp_path, cli):
    path = write(tmp_path / "in", [*PAYLOADS, b"\xff\xff"])
    assert "--dead_letter" in cli("stats", path, "--output", tmp_path / "a.pb", status=1).err
    assert not (tmp_path / "a.pb").exists()
    with pytest.raises(tfr_beam.DataError, match="offset"):
        tfr_beam.Dataset(path).stats()
    assert figures(printed(cli, path, "--dead_letter", f"{tmp_path}/bad/")) == EXPECTED
    assert len(json_rows(tmp_path / "bad")) == 1


def test_the_table_shows_each_kind_and_what_is_not_finite(tmp_path, cli):
    rows = [example(x=[1.0, 3.0, math.nan, math.inf], y=7), example(x=2.0, y=7), example(y="seven")]
    assert cli("stats", write(tmp_path / "in", rows)).out.splitlines() == [
        "3 records, 2 features",
        "",
        "Feature  Type         Present  Min  Mean  Max  Histogram",
        "x        float[1..4]    66.7%    1     2    3  █    █   █",
        "",
        "Feature  Type  Present  Distinct  Top values, or sizes",
        "y        int     66.7%         1  7 100%",
        'y        text    33.3%         1  "seven" 100%',
        "",
        "x has 1 NaN, 1 Infinity",
        "y has more than one kind",
        "Min, mean and max are those of the finite values.",
    ]
    x, y = printed(cli, tmp_path / "in").datasets[0].features
    assert (x.num_stats.max, x.num_stats.mean, x.num_stats.histograms[0].num_nan) == (math.inf, 2, 1)
    assert {its.name: its.num for its in y.custom_stats}["num_text_values_left_out"] == 1


def test_the_table_fits_100_columns_and_cannot_drive_a_terminal(tmp_path):
    def row(n):
        features = {"日本語" * 30: [-(2**63) + n, 2**63 - 1] * n, "\x1b[2J" * 30: "日本\u202e" * 40 + str(n)}
        return example(features | {"f" * 200: -3.4e38 + n * 1e36}, {"s" * 99: [["語" * 50] * n] * n})

    text = str(tfr_beam.Dataset(write(tmp_path / "in", [row(n) for n in range(1, 120)])).report())
    widths = [sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in text.split("\n")]
    assert 95 < max(widths) <= 100 and text.replace("\n", "").isprintable() and "\\x1b[2J" in text


def test_the_gallerys_sample_is_fair_bounded_and_the_same_however_it_is_read(
    tmp_path, cli, small_ranges, monkeypatch
):
    Image.new("RGB", (4, 4)).save(image := io.BytesIO(), "PNG")
    path = write(tmp_path / "in", [example(image=image.getvalue(), label=n) for n in range(2000)])
    data = tfr_beam.Dataset(path, where="label % 2 = 0")

    def drawn():
        [its] = data._summaries(samples=True)
        return [
            tf.train.Example.FromString(p).features.feature["label"].int64_list.value[0]
            for _, p in its.sample
        ]

    labels = drawn()
    assert len(set(labels)) == 48 and not any(n % 2 for n in labels) and 750 < np.mean(labels) < 1250
    monkeypatch.setattr(accumulator, "SAMPLE_BYTES", 1000)
    assert drawn() == labels[: len(drawn())] and 1 < len(drawn()) < 10


def test_no_records(tmp_path, cli):
    assert (
        cli("stats", put(tmp_path / "a.tfrecord", b""), "--html", tmp_path / "a.html").out
        == "0 records, 0 features\n"
    )
    assert json.loads(cli("stats", tmp_path / "a.tfrecord", "--json").out) == {"datasets": [{}]}


def test_the_gallery_has_only_what_was_chosen(tmp_path):
    path = write(tmp_path / "in", [example(image="i", label=1, secret=2)])

    def shown(**options):
        [[(_, payload)]] = (its.sample for its in tfr_beam.Dataset(path, **options)._summaries(samples=True))
        return protobuf_row(payload)[0]

    assert shown(features=["image"]) == {"image": [b"i"]}
    assert shown(select="image AS picture, label + 1 AS label") == {"picture": [b"i"]}


def test_a_report_does_not_replace_the_data(tmp_path):
    with pytest.raises(tfr_beam.UsageError, match="one of the inputs"):
        tfr_beam.Dataset(write(tmp_path / "in/a", PAYLOADS).parent).report().save(tmp_path / "in/../in/a")


def test_the_transform_finds_the_schema(real_folders):
    folder = real_folders / "tfds_toy"
    with pipeline() as p:
        found = (
            p
            | tfr_beam.ReadFromTFRecord(folder, split="test")
            | tfr_beam.GenerateStatistics()
            | beam.Map(figures)
        )
        assert_that(found, equal_to([figures(tfr_beam.Dataset(folder, split="test").stats())]))


def test_a_histogram_keeps_a_lone_extreme(tmp_path):
    path = write(tmp_path / "in", [example(x=[*map(float, range(9999)), 1e9])])
    buckets = tfr_beam.Dataset(path).stats().datasets[0].features[0].num_stats.histograms[0].buckets
    assert [its.sample_count for its in buckets] == [9999, *[0] * 8, 1]
