"""Selecting splits or partitions, or previewing a few records, never changes the result of a query."""

import logging
import math
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import example as explicit_example
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support.data import example, frames, json_rows, pipeline, put, schema
from tfr_beam import Dataset, TfrError, UsageError
from tfr_beam.local import buffered_stream, profiling, sampling, schema_resolver
from tfr_beam.records import reader
from tfr_beam.schema.inference import infer_schema


def write_rows(directory, rows, schema_text=None):
    put(directory / "part.tfrecords", frames(map(example, rows)))
    if schema_text is not None:
        put(directory / "_schema.pb", schema(schema_text).SerializeToString())


@pytest.fixture
def tiny_samples(monkeypatch):
    """Make a sample hold only the first record of each file, as if the files were large."""
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 0)
    monkeypatch.setattr(sampling, "GUESS_BYTES", 1)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 1)


@pytest.fixture
def profiled_paths(monkeypatch):
    """The paths of the files that are read whole for inference."""
    paths = []

    def record_paths(files, *arguments, **options):
        paths.extend(file.path for file in files)
        return profiling.profile_files(files, *arguments, **options)

    monkeypatch.setattr(schema_resolver, "profile_files", record_paths)
    return paths


@pytest.fixture
def days(tmp_path, tiny_samples):
    """Only the last record of `day=2` shows that `tags` is a list."""
    write_rows(tmp_path / "days/day=1", [{"tags": "red", "n": 1}, {"tags": "redwood", "n": 2}])
    write_rows(tmp_path / "days/day=2", [{"tags": "blue", "n": 3}, {"tags": ["red", "blue"], "n": 4}])
    return tmp_path / "days"


def test_count_pruned_partition_has_lists_matches_items(days, cli):
    result = cli("count", days, "--where", "day=1 AND contains(tags,'red')")
    assert result.out == "1\n"
    assert "also reading 1 skipped file (" in result.err
    assert "a saved schema avoids this" in result.err


def test_read_pruned_partition_has_lists_len_counts_items(days, cli):
    assert cli("read", days, "--where", "day=1", "--select", "len(tags) AS size").rows == [{"size": 1}] * 2


def test_to_json_pruned_partition_has_lists_matches_items(days, tmp_path, cli):
    result = cli("to-json", days, "--output", f"{tmp_path}/out/", "--where", "day=1 AND contains(tags,'red')")
    assert json_rows(tmp_path / "out") == [{"n": 1, "tags": ["red"], "day": 1}]
    assert "Also reading 1 skipped file (" in result.err
    assert "Read 2 records" in result.err


def test_reader_damaged_pruned_file_is_not_an_error(days):
    put(days / "day=3/part.tfrecords", frames([example(tags="a"), example(tags="b")])[:-3])
    with pipeline() as root:
        records = root | tfr_beam.ReadFromTFRecord(days, where="day=1 AND contains(tags,'red')")
        assert_that(records, equal_to([example(tags="red", n=1)]))


def test_select_columns_skipped_files_change_operand_type_is_refused(days):
    with pytest.raises(Exception, match="'tags' was decoded as string"), pipeline() as root:
        _ = root | tfr_beam.ReadExamples(days, where="day=1") | tfr_beam.SelectColumns("len(tags)")


def test_filter_examples_skipped_files_keep_operand_type_succeeds(days):
    with pipeline() as root:
        batches = root | tfr_beam.ReadExamples(days, where="day=1")
        rows = batches | tfr_beam.FilterExamples("n::VARCHAR = '2'") | tfr_beam.ToRows()
        assert_that(rows, equal_to([{"n": 2, "tags": "redwood", "day": 1}]))


@pytest.mark.parametrize(
    "where",
    ["n > 1", "tags = 'red'", "tags IN ('a', 'b')", "upper(tags) LIKE 'R%'", "n IS NOT NULL AND n > 1"],
)
def test_dataset_expression_invalid_for_lists_reads_no_skipped_file(days, profiled_paths, where):
    len(Dataset(days, where=f"day=1 AND {where}"))
    assert profiled_paths == [str(days / "day=1/part.tfrecords")]


def test_dataset_saved_schema_reads_no_file_for_inference(days, profiled_paths):
    put(days / "_schema.pb", schema(TAGS_LIST + 'feature { name: "n" type: INT }').SerializeToString())
    assert len(Dataset(days, where="day=1 AND contains(tags,'red')")) == 1
    assert profiled_paths == []


def test_dataset_skipped_scan_is_logged(days, caplog):
    with caplog.at_level(logging.WARNING, "tfr_beam"):
        len(Dataset(days, where="day=1 AND len(tags) = 1"))
    assert "to resolve the type of 'tags'" in caplog.text


def test_split_other_split_has_lists_subscript_takes_item(tmp_path, cli):
    write_rows(tmp_path / "train", [{"tags": "ab", "label": 1}, {"tags": ["ab", "cd"], "label": 0}])
    write_rows(tmp_path / "test", [{"tags": "ab"}, {"tags": "cd"}])
    assert cli("count", tmp_path, "--input_split", "test", "--where", "tags[1]='ab'").out == "1\n"
    assert Dataset(tmp_path, split="test").schema == pa.schema({"tags": pa.list_(pa.string())})
    assert Dataset(tmp_path, split="train").schema.field("tags").type == pa.list_(pa.string())


def test_split_other_split_lacks_feature_stays_dense(tmp_path):
    write_rows(tmp_path / "train", [{"id": 1, "target": [1, 2]}])
    write_rows(tmp_path / "test", [{"id": 2}])
    [batch] = Dataset(tmp_path, split="train").numpy_batches(1)
    assert batch["target"].tolist() == [[1, 2]]
    assert Dataset(tmp_path, split="test", features=["target"]).to_arrow().to_pylist() == [{"target": None}]


@pytest.mark.parametrize("query", [["--where", "label = 1"], ["--select", "label", "--where", "id = 1"]])
def test_read_limit_exact_name_after_sample_wins(tmp_path, cli, tiny_samples, query):
    write_rows(tmp_path, [{"id": 0, "Label": 1}, {"id": 1, "Label": 0}, {"id": 2, "label": 1}])
    assert (
        cli("read", "-n", 1, "--flat", tmp_path, *query).rows[0]
        == cli("read", "--flat", tmp_path, *query).rows[0]
    )


def test_read_limit_list_after_sample_matches_items(tmp_path, cli, tiny_samples):
    write_rows(tmp_path, [{"id": 0, "tags": "redwood"}, {"id": 1, "tags": ["red", "blue"]}])
    assert cli("read", "-n", 1, tmp_path, "--where", "contains(tags, 'red')", "--select", "id").rows == [
        {"id": 1}
    ]
    assert cli("read", "-n", 1, tmp_path, "--select", "len(tags) AS size").rows == [{"size": 1}]


def test_read_limit_list_length_changes_after_sample_succeeds(tmp_path, cli, tiny_samples):
    write_rows(tmp_path, [{"xs": [1, 2]}, {"xs": [3, 4, 5]}])
    assert cli("read", "-n", 1, "--flat", tmp_path, "--where", "list_max(xs) = 5").rows == [{"xs": [3, 4, 5]}]


def test_read_stream_name_in_other_case_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(buffered_stream, "HEAD_BYTES", 1)
    path = put(tmp_path / "data", frames([example(Label=1)] * 50_000 + [example(label=1)]))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        monkeypatch.setattr(sys, "stdin", process.stdout)
        assert "did you mean Label?" in cli("read", "-", "--where", "label = 1", status=2).err


TAGS_LIST = 'feature { name: "tags" type: BYTES annotation { tag: "text" } }'
TAGS_SCALAR = 'feature { name: "tags" type: BYTES annotation { tag: "text" } shape {} }'
MATRIX = 'feature {{ name: "m" type: INT shape {{ dim {{ size: {} }} dim {{ size: {} }} }} }}'


@pytest.mark.parametrize("other_schema", [TAGS_LIST, None])
def test_dataset_pruned_partition_has_other_schema_matches_items(tmp_path, other_schema):
    write_rows(tmp_path / "day=1", [{"tags": "red"}, {"tags": "redwood"}], TAGS_SCALAR)
    write_rows(tmp_path / "day=2", [{"tags": ["red", "blue"]}], other_schema)
    assert len(Dataset(tmp_path, where="day=1 AND contains(tags,'red')")) == 1


def test_dataset_partition_schemas_differ_in_first_dimension_are_unified(tmp_path, cli):
    write_rows(tmp_path / "day=1", [{"m": [1, 2]}], MATRIX.format(1, 2))
    write_rows(tmp_path / "day=2", [{"m": [3, 4, 5, 6], "tags": "a"}], MATRIX.format(2, 2) + TAGS_SCALAR)
    expected = [{"m": [[1, 2]], "tags": None, "day": 1}, {"m": [[3, 4], [5, 6]], "tags": "a", "day": 2}]
    assert Dataset(tmp_path).to_arrow().to_pylist() == expected
    assert cli("read", tmp_path).rows == expected


@pytest.mark.parametrize("other_schema", [MATRIX.format(1, 4), None])
def test_dataset_inference_would_lose_shape_is_refused(tmp_path, other_schema):
    write_rows(tmp_path / "day=1", [{"m": [1, 2, 3, 4]}], MATRIX.format(2, 2))
    write_rows(tmp_path / "day=2", [{"m": [5, 6, 7, 8]}], other_schema)
    with pytest.raises(UsageError, match="inference would lose the shape of 'm'"):
        Dataset(tmp_path).to_arrow()
    assert Dataset(tmp_path, where="day=1").to_arrow()["m"].to_pylist() == [[[1, 2], [3, 4]]]
    assert len(Dataset(tmp_path, where="day > 0")) == 2


def test_split_schema_with_default_applies_to_expressions(tmp_path):
    with_default = """feature { name: "m" type: INT } tensor_representation_group { key: "" value {
        tensor_representation { key: "m" value { dense_tensor {
            column_name: "m" shape {} default_value { int_value: 7 } } } } } }"""
    write_rows(tmp_path / "train", [{}, {"m": 1}], with_default)
    write_rows(tmp_path / "test", [{"m": 2}])
    assert Dataset(tmp_path, split="train", where="m = 7", select="*").to_arrow().to_pylist() == [{"m": 7}]
    with pytest.raises(UsageError, match="would lose the default of 'm'"):
        Dataset(tmp_path, split="train,test").to_arrow()


def test_split_shaped_column_does_not_change_other_operands(tmp_path):
    write_rows(tmp_path / "train", [{"m": [1, 2], "tags": "abc"}], MATRIX.format(1, 2) + TAGS_SCALAR)
    write_rows(tmp_path / "test", [{"tags": ["a", "b"]}])
    rows = Dataset(tmp_path, split="train", select="len(tags) AS size, m").to_arrow().to_pylist()
    assert rows == [{"size": 1, "m": [[1, 2]]}]


@pytest.mark.parametrize("split", ["train", "test", "train,test"])
def test_split_declared_list_stays_a_list_under_inference(tmp_path, split):
    write_rows(tmp_path / "train", [{"tags": "abc"}], TAGS_LIST)
    write_rows(tmp_path / "test", [{"tags": "abc"}])
    assert len(Dataset(tmp_path, split=split, where="tags[1] = 'abc'")) == len(split.split(","))


def test_features_name_missing_from_sample_is_found(tmp_path, cli, tiny_samples):
    write_rows(tmp_path / "in/train", [{"id": 0}, {"id": 1, "rare": 1}])
    write_rows(tmp_path / "in/test", [{"id": 2}])
    options = ["--features", "id,rare"]
    assert cli("read", tmp_path / "in/train", "-n", 1, *options).rows == [{"id": 0, "rare": None}]
    assert cli("read", tmp_path / "in", "--input_split=test", *options).rows == [{"id": 2, "rare": None}]
    cli("to-json", tmp_path / "in", "--input_split=test", "--output", f"{tmp_path}/out/", *options)
    assert json_rows(tmp_path / "out") == [{"id": 2, "rare": None}]


@pytest.mark.parametrize("select", [[], ["--select", "value, value IS NULL AS missing"]])
def test_read_untagged_bytes_form_is_independent_of_other_records(tmp_path, cli, select):
    untagged = 'feature { name: "value" type: BYTES shape {} }'
    write_rows(tmp_path / "mixed", [{"value": b"\xff"}, {"value": b"abc"}], untagged)
    write_rows(tmp_path / "alone", [{"value": b"abc"}], untagged)
    assert [row["value"] for row in cli("read", tmp_path / "mixed", *select).rows] == [{"b64": "/w=="}, "abc"]
    assert [row["value"] for row in cli("read", tmp_path / "alone", *select).rows] == ["abc"]


def test_to_json_untagged_text_after_binary_is_a_string(tmp_path, cli):
    write_rows(
        tmp_path / "in", [{"value": b"\xff"}, {"value": b"abc"}], 'feature { name: "value" type: BYTES }'
    )
    cli("to-json", tmp_path / "in", "--output", f"{tmp_path}/out/")
    assert json_rows(tmp_path / "out") == [{"value": [{"b64": "/w=="}]}, {"value": ["abc"]}]


def generate_values(items, empty):
    """Mostly one value, so that a partition often looks scalar while another does not."""
    return st.one_of(*[items] * 4, st.lists(items, min_size=2, max_size=2), st.sampled_from([empty, None]))


TEXTS = st.sampled_from(["red", "red", "redwood", "[red]", "é", "\\x41", "A", "\x01"])
ROWS = st.fixed_dictionaries(
    {},
    optional={
        "tags": generate_values(TEXTS, bytes),
        "n": generate_values(st.integers(0, 3), int),
        "N": st.integers(0, 3),
        "f": generate_values(st.sampled_from([0.5, math.nan]), float),
    },
)
CONDITIONS = [
    "contains(tags, 'red')",
    "len(tags) = 1",
    "tags[1] = 'red'",
    "tags = 'red'",
    "tags = '[red]'",
    "tags = '\\x41'",
    "tags::VARCHAR = 'é'",
    "octet_length(tags) = 2",
    "list_contains(tags, 'red')",
    "n = 1",
    "n[1] = 1",
    "n IS NULL",
    "n::VARCHAR = '1'",
    "n = N",
    "f IS NULL",
    "len(f) = 1",
]
COMPUTED = ["len(tags)", "tags::VARCHAR", "n::VARCHAR", "n + 1", "f IS NULL", "coalesce(n, N)::VARCHAR"]


@settings(max_examples=50)
@given(
    parts=st.lists(st.lists(ROWS, min_size=1, max_size=3), min_size=2, max_size=3),
    where=st.lists(st.sampled_from(CONDITIONS), min_size=1, max_size=2).map(" OR ".join) | st.just("true"),
    computed=st.sampled_from(["1", *COMPUTED]),
    is_partitioned=st.booleans(),
    saves_schemas=st.sampled_from([(), (), (0,), (1,), (0, 1, 2)]),
)
@explicit_example([[{"N": 1}], [{}, {"n": 2}]], "n = 1", "1", False, ())
@explicit_example([[{"n": int}], [{}, {"n": 2}]], "n IS NULL", "1", False, ())
@explicit_example([[{"tags": "é"}], [{}, {"tags": "\x01"}]], "true", "tags::VARCHAR", True, ())
@explicit_example([[{"f": math.nan}], [{}, {"f": [0.5, 0.5]}]], "f IS NULL", "1", True, (0,))
def test_query_on_selected_files_equals_query_on_everything(
    tmp_path, tiny_samples, parts, where, computed, is_partitioned, saves_schemas
):
    shutil.rmtree(root := tmp_path / "data", ignore_errors=True)
    names = [f"day={index}" if is_partitioned else f"split{index}" for index in range(len(parts))]
    for index, (name, rows) in enumerate(zip(names, parts, strict=True)):
        write_rows(root / name, [{**row, "id": 10 * index + offset} for offset, row in enumerate(rows)])
        if index in saves_schemas:
            profile = profiling.profile_files(Dataset(root / name).selection.files, None)
            put(root / name / "_schema.pb", infer_schema(profile).SerializeToString())
    query = {"select": f"id, {computed} AS value", "sample": 0.9, "seed": 1}
    try:
        everything = Dataset(root, split=None if is_partitioned else names, where=where, **query).to_arrow()
    except TfrError:
        return
    for index, name in enumerate(names):
        if is_partitioned:
            selected = Dataset(root, where=f"day = {index} AND ({where})", **query)
        else:
            selected = Dataset(root, split=name, where=where, **query)
        assert selected.to_arrow().to_pylist() == [
            row for row in everything.to_pylist() if row["id"] // 10 == index
        ]
