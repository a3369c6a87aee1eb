"""Nested columns keep their shapes when they are written as TFRecords, or are refused."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfr_beam
from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    pipeline,
    put,
    schema,
    snapshot,
    tf_read,
    write,
)
from tfr_beam import DataError, Dataset, EncodeExamples, StorageError, WriteToTFRecord, write_examples
from tfr_beam.batches.profile import EncodingProfile
from tfr_beam.codec.row_encoder import RowEncoder
from tfr_beam.schema.sources import as_layout

WIDE, TALL = [[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4], [5, 6]]
GRID_SCHEMA = 'feature { name: "x" type: INT shape { dim { size: 2 } dim { size: 3 } } }'


def read_rows(path, **options):
    return Dataset(path, **options).to_arrow().to_pylist()


def list_names(directory):
    return sorted(snapshot(directory))


def test_write_examples_image_array_reads_back_with_its_shape(tmp_path, caplog):
    images = np.arange(3 * 784).reshape(3, 28, 28)
    [path] = write_examples([{"image": image, "label": 1} for image in images], tmp_path)
    np.testing.assert_array_equal(Dataset(tmp_path)[2]["image"], images[2], strict=True)
    spec = tfr_beam.schema_file_to_feature_spec(tmp_path / "_schema.pb")
    np.testing.assert_array_equal(tf.io.parse_example(tf_read(path), spec)["image"], images)
    assert "_schema.pb" in caplog.text
    assert "part-*" in caplog.text


ROUND_TRIPS = {
    "first dimension varies": [{"x": TALL}, {"x": TALL[:1]}, {"x": []}, {"x": None}],
    "sometimes absent": [{"x": WIDE}, {"x": None}],
    "empty in one batch": [{"x": []}, {"x": TALL}],
    "text": [{"x": [["a", "b"]]}, {"x": [["c", "d"], ["e", "f"]]}],
    "rank 3": [{"x": [[[0.5], [1.5]]]}, {"x": [[[2.5], [3.5]]] * 2}],
    "integers among floats": [{"x": [[0.5, 1]]}, {"x": [[2.5, 3], [4, 5]]}],
    "steps": [{"feature_lists": {"x": [WIDE, WIDE]}}, {"feature_lists": {"x": [WIDE]}}],
    "steps that vary": [{"x": WIDE, "feature_lists": {"x": [TALL, TALL[:1]]}}],
}
GROUPINGS = {
    "dicts": lambda rows: rows,
    "one table": pa.Table.from_pylist,
    "a table for each row": lambda rows: [pa.Table.from_pylist([row]) for row in rows],
}


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_write_examples_nested_column_reads_back_equal(tmp_path, name, grouping):
    write_examples(GROUPINGS[grouping](ROUND_TRIPS[name]), f"{tmp_path}/first/")
    assert read_rows(tmp_path / "first") == ROUND_TRIPS[name]
    write_examples(Dataset(tmp_path / "first"), f"{tmp_path}/second/")
    assert read_rows(tmp_path / "second") == ROUND_TRIPS[name]


def test_generated_schema_varying_shape_is_a_flat_list_for_tensorflow(tmp_path):
    [path] = write_examples([{"x": TALL, "y": WIDE}, {"x": TALL[:1]}], tmp_path)
    spec = tfr_beam.schema_file_to_feature_spec(tmp_path / "_schema.pb")
    assert spec == {"x": tf.io.VarLenFeature(tf.int64), "y": tf.io.VarLenFeature(tf.int64)}
    assert tf.io.parse_example(tf_read(path), spec)["x"].values.numpy().tolist() == [1, 2, 3, 4, 5, 6, 1, 2]


def test_generated_schema_flat_columns_read_as_inference_gives_them(tmp_path):
    rows = [
        {
            "id": 1,
            "tip": 0.5,
            "name": "a",
            "blob": b"\xff",
            "fixed": [1, 2],
            "varied": [1],
            "few": [],
            "no": [],
        },
        {"id": 2, "name": "b", "blob": b"b", "fixed": [3, 4], "varied": [1, 2], "few": [1], "no": []},
    ]
    write_examples(rows, f"{tmp_path}/inferred/")
    write_examples(rows, f"{tmp_path}/declared/", write_schema=True)
    assert list_names(tmp_path / "inferred") == ["part-00000-of-00001"]
    assert list_names(tmp_path / "declared") == ["_schema.pb", "part-00000-of-00001"]
    inferred, declared = (Dataset(tmp_path / name).to_arrow() for name in ("inferred", "declared"))
    assert declared.equals(inferred, check_metadata=True)


@pytest.mark.parametrize("as_tables", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "shapes"),
    [
        (WIDE, TALL, r"\[2, 3\] and \[3, 2\]"),
        (np.array(WIDE), np.array(TALL), r"\[2, 3\] and \[3, 2\]"),
        ([1, 2, 3], WIDE, r"\[.\] and \[2, 3\]"),
        ([WIDE], WIDE, r"\[.*\] and \[.*\]"),
        ([[]], WIDE, r"\[1, 0\] and \[2, 3\]"),
        ([[]], [[], []], r"\[1, 0\] and \[2, 0\]"),
    ],
)
def test_write_examples_different_inner_shapes_raise(tmp_path, first, second, shapes, as_tables):
    rows = [{"x": first}, {"x": second}]
    data = [pa.table({"x": [np.asarray(row["x"]).tolist()]}) for row in rows] if as_tables else rows
    with pytest.raises(DataError, match=f"feature 'x' has both the shapes {shapes}"):
        write_examples(data, tmp_path)
    assert not snapshot(tmp_path)


def test_row_encoder_bad_row_does_not_set_the_shape():
    encoder = RowEncoder()
    block, bad = encoder.encode_rows([{"x": [[1], [2, 3]]}, {"x": TALL, "y": 1e300}, {"x": WIDE}])
    assert (len(block), list(bad)) == (1, [0, 1])
    assert [shape.dims for shape in encoder.profile.get_nested_shapes().values()] == [(2, 3)]


def test_encoding_profile_shapes_of_two_workers_conflict():
    encoders = RowEncoder(), RowEncoder()
    for encoder, value in zip(encoders, (WIDE, TALL), strict=True):
        encoder.encode_rows([{"x": value}])
    with pytest.raises(DataError, match="both the shapes"):
        EncodingProfile(fact for encoder in encoders for fact in encoder.profile.facts)


def test_write_examples_write_schema_false_stores_flat_lists(tmp_path):
    write_examples([{"x": WIDE}], tmp_path, write_schema=False)
    assert read_rows(tmp_path) == [{"x": [1, 2, 3, 4, 5, 6]}]


def test_write_examples_shape_in_the_given_schema_is_recorded(tmp_path):
    write_examples([{"x": [1, 2, 3, 4, 5, 6]}], tmp_path, schema(GRID_SCHEMA))
    assert read_rows(tmp_path) == [{"x": WIDE}]


def test_write_examples_packed_tensors_read_back_as_tensors(tmp_path):
    tensor = tf.io.serialize_tensor(np.array(WIDE, np.float64)).numpy()
    source = Dataset(write(tmp_path / "in", [example(x=tensor)]), tensors=["x"])
    write_examples(source, f"{tmp_path}/out/")
    np.testing.assert_array_equal(Dataset(tmp_path / "out")[0]["x"], np.array(WIDE, np.float64), strict=True)


def test_write_examples_overwrite_replaces_or_deletes_the_generated_schema(tmp_path):
    for value in (WIDE, TALL, [1, 2]):
        write_examples([{"x": value}], tmp_path, overwrite=True)
        assert read_rows(tmp_path) == [{"x": value}]
    assert list_names(tmp_path) == ["part-00000-of-00001"]


def test_write_examples_own_schema_is_kept_if_it_fits_and_refused_otherwise(tmp_path):
    content = schema(GRID_SCHEMA + 'feature { name: "id" type: INT }').SerializeToString()
    put(tmp_path / "_schema.pb", content)
    write_examples([{"x": WIDE, "id": 1}], tmp_path)
    with pytest.raises(StorageError, match=r"_schema\.pb"):
        write_examples([{"x": TALL, "id": 1}], tmp_path, overwrite=True)
    assert (tmp_path / "_schema.pb").read_bytes() == content
    assert read_rows(tmp_path) == [{"x": WIDE, "id": [1]}]


def test_write_examples_prefixes_in_one_directory_share_a_unified_schema(tmp_path):
    write_examples([{"x": TALL, "id": 1, "tags": [], "words": "a"}], tmp_path / "first")
    write_examples([{"x": TALL[:1], "tags": [1, 2], "words": ["b", "c"], "new": 0.5}], tmp_path / "second")
    with pytest.raises(StorageError, match="conflicts"):
        write_examples([{"x": WIDE}], tmp_path / "third")
    assert read_rows(f"{tmp_path}/first-*") == [
        {"x": TALL, "id": 1, "tags": None, "words": ["a"], "new": None}
    ]
    assert read_rows(f"{tmp_path}/second-*") == [
        {"x": TALL[:1], "id": None, "tags": [1, 2], "words": ["b", "c"], "new": 0.5}
    ]


@pytest.mark.parametrize("tag", ["[?,?]", "[2,-1]", "2", "[99999999999,99999999999]"])
def test_schema_invalid_shape_tag_raises(tag):
    with pytest.raises(DataError, match="feature 'x'"):
        as_layout(schema(f'feature {{ name: "x" type: INT annotation {{ tag: "tfr_beam.shape={tag}" }} }}'))


@pytest.mark.parametrize("flags", [RETRIED, TWO_PROCESSES], ids=["retried", "two processes"])
def test_write_to_tfrecord_after_two_encoders_writes_a_schema_for_each_split(tmp_path, flags):
    with pipeline(*flags) as p:
        branches = [
            p
            | f"Create{size}" >> beam.Create([{"id": index, "x": TALL[:size]} for index in range(20)])
            | f"Encode{size}" >> EncodeExamples()
            for size in (1, 3)
        ]
        _ = (
            branches
            | beam.Flatten()
            | WriteToTFRecord(f"{tmp_path}/", splits="train:1,test:1", split_by="id")
        )
    rows = [row for split in ("train", "test") for row in read_rows(tmp_path / split)]
    assert sorted(row["x"] for row in rows) == [TALL[:1]] * 20 + [TALL] * 20


def test_write_to_tfrecord_write_schema_true_describes_raw_records(tmp_path):
    with pipeline() as p:
        _ = p | beam.Create([example(id=1)]) | WriteToTFRecord(f"{tmp_path}/", write_schema=True)
    spec = tfr_beam.schema_file_to_feature_spec(tmp_path / "_schema.pb")
    assert spec == {"id": tf.io.FixedLenFeature([], tf.int64)}


def test_to_tfrecord_then_reshard_select_keep_shapes(tmp_path, cli):
    rows = [{"grid": WIDE, "boxes": TALL}, {"grid": WIDE, "boxes": TALL[:1]}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    summary = cli("to-tfrecord", tmp_path / "in.parquet", "--output", f"{tmp_path}/first/").err
    assert "_schema.pb beside the shards has the shapes of 'boxes', 'grid'" in summary
    assert "the pattern part-*" in summary
    assert read_rows(tmp_path / "first") == rows
    select = "grid AS renamed, boxes, [[1], [2]] AS computed"
    cli("reshard", "--input", tmp_path / "first", "--output", f"{tmp_path}/second/", "--select", select)
    assert read_rows(tmp_path / "second") == [
        {"renamed": WIDE, "boxes": row["boxes"], "computed": [[1], [2]]} for row in rows
    ]


@pytest.mark.parametrize("in_list", [False, True])
def test_write_examples_arrow_fixed_shape_tensors_keep_their_shape(tmp_path, in_list):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([WIDE] * 3))
    column = pa.ListArray.from_arrays([0, 1, 3], tensors) if in_list else tensors
    write_examples(pa.table({"x": column}), tmp_path)
    assert [row["x"] for row in read_rows(tmp_path)] == ([[WIDE], [WIDE] * 2] if in_list else [WIDE] * 3)


@pytest.mark.parametrize("in_list", [False, True])
def test_write_examples_permuted_fixed_shape_tensors_keep_their_logical_order(tmp_path, in_list):
    array = np.arange(12).reshape(2, 3, 2).transpose(0, 2, 1)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(array)
    write_examples(
        pa.table({"x": pa.ListArray.from_arrays([0, 2], tensors) if in_list else tensors}), tmp_path
    )
    assert [row["x"] for row in read_rows(tmp_path)] == ([array.tolist()] if in_list else array.tolist())


def test_write_examples_empty_list_of_dicts_gives_empty_fields(tmp_path):
    items = [[], [{"a": 1}, {"a": 2}], []]
    write_examples([{"top": value, "inner": {"list": value}} for value in items], tmp_path)
    assert read_rows(tmp_path) == [{"inner/list/a": value, "top/a": value} for value in ([], [1, 2], [])]


def test_write_to_tfrecord_after_deduplicate_keeps_shapes(tmp_path):
    with pipeline() as root:
        records = root | beam.Create([{"x": WIDE}] * 2) | tfr_beam.EncodeExamples()
        _ = records | tfr_beam.Deduplicate() | tfr_beam.WriteToTFRecord(f"{tmp_path}/")
    assert read_rows(tmp_path) == [{"x": WIDE}]


def test_infer_schema_beside_generated_schema_keeps_shapes(tmp_path, cli):
    write_examples([{"x": WIDE, "name": "a"}], f"{tmp_path}/in/")
    cli("infer-schema", tmp_path / "in", "--output", tmp_path / "saved.pb")
    rows = tfr_beam.Dataset(tmp_path / "in", tmp_path / "saved.pb").to_arrow().to_pylist()
    assert rows == [{"name": "a", "x": WIDE}]
