"""TFDS folders, against the library that writes them."""

import json
import pickle
import shutil
import zlib

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import tfr_beam
from tests.support.data import (
    example,
    frames,
    from_json,
    json_rows,
    pipeline,
    shards,
    snapshot,
    tf_read,
    tf_read_all,
    write,
)
from tests.support.tfds import COUNTS, F, as_theirs, build, build_every_class, plain, their_rows
from tfr_beam.codec import shaping


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return build_every_class(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="module")
def expected(made):
    return their_rows(made, "train")


@pytest.fixture
def copy(tmp_path, made):
    return shutil.copytree(made, tmp_path / "copy")


def train(folder, **options):
    return tfr_beam.Dataset(folder, split="train", **options)


def parsed(payloads):
    return [tf.train.Example.FromString(payload) for payload in payloads]


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_every_way_of_reading_gives_their_values(made, expected):
    data = train(made)
    assert len(expected) == COUNTS["train"]
    for rows in (data.to_arrow().to_pylist(), list(data), data[:], [data[n] for n in range(len(data))]):
        assert list(map(as_theirs, rows)) == expected
    again = pickle.loads(pickle.dumps(data))
    assert list(map(as_theirs, again.take([3, 0, 3]).to_pylist())) == [expected[n] for n in (3, 0, 3)]


def test_types_and_shapes(made):
    data = train(made)
    types, row = {field.name: str(field.type).replace("item: ", "") for field in data.schema}, data[1]
    assert [types[name] for name in ("id", "flags", "text", "image", "video", "label")] == [
        "uint64",
        "list<list<bool>>",
        "string",
        "binary",
        "list<binary>",
        "int64",
    ]
    assert (row["bytes_uint8"].dtype, row["bytes_uint8"].shape) == (np.uint8, (2, 3))
    assert {row["steps/observation/state"].shape[1:] for row in data} == {(2, 2)}
    assert {row["points"].shape[1:] for row in data} == {(2, 3)} and min(
        len(row["points"]) for row in data
    ) == 0
    frame = data.to_pandas()
    assert frame["id"].dtype == np.uint64 and frame["id"].tolist() == [row["id"] for row in data]


def _row_of(value, number):
    if not isinstance(value, tuple):
        return value[number]
    items, offsets = value
    return [_row_of(items, n) for n in range(offsets[number], offsets[number + 1])]


def test_numpy_batches(made, expected):
    batches = list(train(made).numpy_batches(4))
    rows = [
        {name: _row_of(its, n) for name, its in batch.items()}
        for batch in batches
        for n in range(len(batch["id"]))
    ]
    assert list(map(as_theirs, rows)) == expected
    values, offsets = batches[0]["steps/observation/state"]
    assert (values.dtype, values.shape) == (np.float64, (offsets[-1], 2, 2))
    assert (batches[0]["flags"].dtype, batches[0]["flags"].shape) == (np.bool_, (4, 2, 2))


def test_json_and_parquet(tmp_path, cli, made, expected):
    cli("to-parquet", made, "--output", tmp_path / "parquet/part", "--num_shards", 2)
    table = pq.read_table(tmp_path / "parquet/train")
    assert list(map(as_theirs, table.to_pylist())) == expected
    cli("to-json", made, "--output", tmp_path / "json/part")
    rows = json_rows(tmp_path / "json/train")
    assert rows == cli("read", made, "--input_split", "train").rows
    decoded = [{name: from_json(value, False) for name, value in row.items()} for row in rows]
    assert list(map(as_theirs, pa.Table.from_pylist(decoded, table.schema).to_pylist())) == expected


def test_bigquery(cli, made, expected, dataset):
    names = "id,flags,bytes_uint8,packed_scalar,large"
    cli("to-bigquery", made, "--input_split", "train", "--table", dataset.table, "--features", names)

    def unwrapped(items):
        return [[int(value) for value in item["value"]] for item in items]

    for row, theirs in zip(dataset.rows("id"), sorted(expected, key=lambda its: its["id"]), strict=True):
        assert (row["id"], row["packed_scalar"]) == (theirs["id"], theirs["packed_scalar"])
        assert all(unwrapped(row[name]) == theirs[name] for name in ("flags", "bytes_uint8", "large"))


@pytest.mark.parametrize("form", ["batches", "batches by the schema", "dicts", "arrays"])
def test_encoding_gives_the_stored_values_back(tmp_path, made, form):
    data, schema = train(made), None if form == "batches" else made / "features.json"
    rows = {"dicts": data.to_arrow().to_pylist(), "arrays": list(data)}.get(form, data.to_arrow().slice(0))
    tfr_beam.write_examples(rows, tmp_path / "part", schema)
    assert parsed(tf_read_all(tmp_path)) == parsed(data.records())


def test_the_transforms_decode_and_encode(tmp_path, made):
    with pipeline() as p:
        batches = p | tfr_beam.ReadFromTFRecord(made, split="test") | tfr_beam.DecodeExamples(made)
        rows = batches | beam.Map(lambda batch: batch.slice(1))
        _ = rows | tfr_beam.EncodeExamples() | tfr_beam.WriteToTFRecord(tmp_path / "part")
    assert parsed(tf_read_all(tmp_path)) == parsed(tfr_beam.Dataset(made, split="test").records())[1:]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("id", -1, "uint64 cannot hold"),
        ("flags", [[0, 1], [2, 0]], "bool cannot hold"),
        ("bytes_uint8", [[1, 2, 3], [4, 5, 256]], "uint8 cannot hold"),
        ("bytes_uint8", np.full((2, 3), 0.5), "uint8 cannot hold"),
        ("bytes_float16", np.full((2, 3), 1e6), "float16 cannot hold"),
        ("bytes_uint8", np.zeros((3, 2), np.uint8), r"expected the shape \[2, 3\], found \[3, 2\]"),
        ("points", np.zeros((1, 3, 2)), r"expected the shape \[\?, 2, 3\]"),
        ("zlib_int8", b"not zlib", "does not inflate"),
    ],
)
def test_a_value_that_cannot_be_stored_is_refused(tmp_path, made, name, value, reason):
    with pytest.raises(tfr_beam.DataError, match=f"row 1: feature '{name}'.*{reason}"):
        tfr_beam.write_examples([row := train(made)[0], row | {name: value}], tmp_path / "part", made)


@pytest.mark.parametrize("options", [[], ["--num_shards=6", "--manifest"], ["--shuffle", "--num_shards=2"]])
def test_tfds_reads_our_reshard(tmp_path, cli, made, expected, options):
    cli("reshard", made, "--output", f"{tmp_path}/", *options)
    info = tfds.builder_from_directory(str(tmp_path)).info
    assert {name: split.num_examples for name, split in info.splits.items()} == COUNTS
    assert info.features["nested"]["a/b"].names == ["cat", "dog", "two words"]
    assert (
        info.splits["train"].num_bytes
        == tfds.builder_from_directory(str(made)).info.splits["train"].num_bytes
    )
    rows = their_rows(tmp_path, "train")
    assert sorted(rows, key=repr) == sorted(expected, key=repr) and (rows == expected) != (
        "--shuffle" in options
    )
    assert len(their_rows(tmp_path, "test")) == COUNTS["test"]
    assert "the counts in dataset_info.json" in cli("verify", tmp_path).err
    assert train(tmp_path).schema == tfr_beam.Dataset(tmp_path / "train").schema == train(made).schema


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--input_split=test"], ["test"]),
        (["--input_split=train,test"], ["test_train"]),
        (["--input_split=train", "--splits=fit:1,hold:1"], ["fit", "hold"]),
    ],
)
def test_a_reshard_of_chosen_splits_describes_its_output(tmp_path, cli, made, options, names):
    said = cli("reshard", made, "--output", f"{tmp_path}/", *options).err
    assert sorted(tfds.builder_from_directory(str(tmp_path)).info.splits) == names
    assert f"Wrote {sum(len(their_rows(tmp_path, name)) for name in names)} records" in said


def test_what_tfds_could_not_read_is_left_behind(tmp_path, cli, made, expected):
    out = tmp_path / "out"
    said = cli("reshard", made, "--output", f"{out}/", "--compression=gzip").err
    assert "Left behind dataset_info.json: TFDS does not read compressed" in said
    assert not list(out.rglob("dataset_info.json")) and list(map(as_theirs, train(out))) == expected
    assert (
        "Left behind dataset_info.json"
        in cli("reshard", made / "*-test.*", "--output", f"{tmp_path}/glob/").err
    )
    assert tfr_beam.Dataset(tmp_path / "glob").schema == train(made).schema


def test_a_description_never_goes_stale(tmp_path, cli, made):
    out = f"{tmp_path}/out/"
    cli("reshard", made, "--output", out)
    cli("reshard", made, "--output", out, "--overwrite", "--num_shards=2")
    assert tfds.builder_from_directory(out).info.splits["train"].num_shards == 2
    for options in (["--compression=gzip"], ["--input_split=test"]):
        said = cli("reshard", made, "--output", out, "--overwrite", *options, status=1).err
        assert "dataset_info.json would not describe the new shards" in said


def test_no_writer_replaces_shards_under_their_description(tmp_path, cli, made):
    cli("reshard", made, "--output", f"{tmp_path}/all/")
    cli("reshard", made, "--output", f"{tmp_path}/one/", "--input_split=test")
    before, reason = snapshot(tmp_path), "dataset_info.json describes the shards that this run would replace"
    inner = f"{tmp_path}/all/train/"
    assert (
        reason in cli("reshard", made, "--input_split=test", "--output", inner, "--overwrite", status=1).err
    )
    for prefix in (inner, f"{tmp_path}/one/"):
        with pytest.raises(tfr_beam.StorageError, match=reason):
            tfr_beam.write_examples([{"x": 1}], prefix, file_name_suffix=".tfrecords")
        with pytest.raises(tfr_beam.StorageError, match=reason):
            _ = (
                pipeline()
                | beam.Create([b""])
                | tfr_beam.WriteToTFRecord(prefix, file_name_suffix=".tfrecords")
            )
    assert snapshot(tmp_path) == before


def test_label_names_are_shown_only_if_all_the_inputs_share_them(cli, made, copy):
    assert "'cat', 'dog'" in cli("inspect", made, copy).out
    for path in copy.glob("*.labels.txt"):
        path.write_text("x\ny\nz\n")
    assert "'cat', 'dog'" not in cli("inspect", made, copy).out


def test_a_real_folder(cli, real_folders):
    folder = real_folders / "tfds_toy"
    for split in ("train", "validation", "test"):
        assert list(map(as_theirs, tfr_beam.Dataset(folder, split=split))) == their_rows(folder, split)
    lines = [" ".join(line.split()) for line in cli("inspect", folder).out.splitlines()]
    assert {"train 1 8.3 kB 12 Example", "label 'cat', 'dog', 'bird'", "objects/kind 'ear', 'eye'"} < set(
        lines
    )
    assert any(line.startswith("steps/pose float64 (zlib) [?, 2] 100% [[") for line in lines)


def _first_spelling(feature):
    """As TFDS wrote a feature before it used protobuf for them."""

    def node(content):
        return {"type": f"{type(feature).__module__}.{type(feature).__name__}", "content": content}

    if isinstance(feature, F.FeaturesDict):
        return node({name: _first_spelling(child) for name, child in feature.items()})
    if isinstance(feature, F.Sequence):
        return node({"feature": _first_spelling(feature.feature), "length": feature._length})
    if isinstance(feature, F.ClassLabel | F.Text | F.BBoxFeature):
        return node({"num_classes": 3} if isinstance(feature, F.ClassLabel) else {})
    content = {"shape": list(feature.shape), "dtype": np.dtype(feature.np_dtype).name}
    return node(content | ({"encoding_format": "png"} if isinstance(feature, F.Image) else {}))


def test_the_older_spellings(copy, expected):
    features = tfds.builder_from_directory(str(copy)).info.features
    second = features.to_json()
    for content in (second["content"], json.dumps(second["content"])):
        (copy / "features.json").write_text(json.dumps(second | {"content": content}))
        assert list(map(as_theirs, train(copy))) == expected
    some = F.FeaturesDict(
        {name: features[name] for name in ("image", "text", "objects", "sentences", "large")}
    )
    (copy / "features.json").write_text(json.dumps(_first_spelling(some)))
    assert list(map(as_theirs, train(copy, schema=copy / "features.json"))) == their_rows(copy, "train")


def test_optional_features_are_null_and_an_inner_dimension_can_vary(tmp_path):
    features = {"x": F.Scalar(np.bool_, optional=True), "wide": F.Tensor(shape=(2, None), dtype=np.int32)}
    rows = [
        {"x": x, "wide": np.arange(2 * n, dtype=np.int32).reshape(2, n)} for n, x in ((3, None), (1, True))
    ]
    data = tfr_beam.Dataset(build(tmp_path, features, {"train": rows}))
    assert data.to_arrow().to_pylist() == [{name: plain(its) for name, its in row.items()} for row in rows]
    assert data.to_pandas()["x"].dtype == "boolean" and next(data.numpy_batches(2))["x"].tolist() == [
        None,
        True,
    ]


def test_an_unknown_class_is_read_as_stored_and_never_imported(tmp_path, cli, copy, expected, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit(
        copy / "features.json",
        lambda its: its["featuresDict"]["features"]["flags"].update(pythonClassName="planted.Tensor"),
    )
    flat = [row | {"flags": np.ravel(row["flags"]).astype(int).tolist()} for row in expected]
    assert list(map(as_theirs, train(copy))) == flat and train(copy)[0]["flags"].dtype == np.int64
    cli("to-json", copy, "--output", f"{tmp_path}/json/", "--features=id,flags")
    wanted = [{"flags": row["flags"], "id": row["id"]} for row in flat]
    assert json_rows(tmp_path / "json/train") == wanted
    assert cli("read", copy, "--features=id,flags", "--input_split=train").rows == wanted


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
def test_a_cut_file_is_named_with_a_way_round_it(tmp_path, cli, copy, name):
    (copy / name).write_text((copy / name).read_text()[:200])
    for command in (["read"], ["inspect"], ["verify"], ["to-json", "--output", tmp_path / "out"]):
        said = cli(*command, copy, status=1).err
        assert f"{copy / name}: not valid" in said and "to read without that file" in said
    if name == "features.json":
        cli("infer-schema", copy, "--output", tmp_path / "schema.pb")
    way = [copy, "--schema", tmp_path / "schema.pb"] if name == "features.json" else [copy / "*.tfrecord*"]
    assert len(cli("read", *way).rows) == sum(COUNTS.values())


def _mutants(node):
    """The same JSON with one value replaced by one of another type, for every value."""
    yield from (None, -7, "../x", [[]], {"a": 1}, 1e99)
    for at in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        for mutant in _mutants(node[at]):
            changed = node.copy()
            changed[at] = mutant
            yield changed


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
def test_any_wrong_value_gives_rows_or_our_own_error(tmp_path, name):
    features = {
        "a": F.Sequence({"b": F.Tensor(shape=(None, 2), dtype=np.int8, encoding="zlib"), "c": F.Text()})
    }
    folder = build(tmp_path, features, {"train": [{"a": [{"b": np.ones((1, 2), np.int8), "c": "x"}]}]})
    outcomes = set()
    for mutant in _mutants(json.loads((folder / name).read_text())):
        (folder / name).write_text(json.dumps(mutant))
        try:
            outcomes.add("read" if len(list(tfr_beam.Dataset(folder))) == 1 else "wrong")
        except tfr_beam.TfrError as error:
            outcomes.add("named" if name in str(error) else str(error))
    assert outcomes == {"read", "named"}


def test_features_that_do_not_fit_the_records(tmp_path, cli, copy):
    edit(
        copy / "features.json",
        lambda its: its["featuresDict"]["features"]["small"]["tensor"].update(dtype="bool"),
    )
    for command in (["read"], ["inspect"], ["verify"], ["to-parquet", "--output", tmp_path / "out"]):
        said = cli(*command, copy, status=1).err
        assert (
            "'small': expected a bool" in said
            and f"does not fit {copy}/features.json; to read without" in said
        )


@pytest.mark.parametrize("kept_count", [0, 8])
def test_tfds_shard_truncated_between_records_is_refused(tmp_path, cli, copy, kept_count):
    shard = next(copy.glob("*-train.*"))
    shard.write_bytes(frames(tf_read(shard)[:kept_count]))
    message = f"it has {kept_count} records, but {copy}/dataset_info.json says 9"
    for command in (["count"], ["verify"], ["to-parquet", "--output", f"{tmp_path}/out/"]):
        assert cli(*command, copy, status=1).err.count(message) == 1
    with pytest.raises(tfr_beam.DataError, match=message):
        tfr_beam.Dataset(copy, split="train")
    assert len(tfr_beam.Dataset(copy, split="test")) == 4
    assert len(tfr_beam.Dataset(copy / "*-train.*")) == kept_count


def test_tfds_wrong_size_with_right_counts_is_read(copy):
    edit(copy / "dataset_info.json", lambda info: info["splits"][0].update(numBytes="1"))
    assert len(tfr_beam.Dataset(copy, split="train")) == 9


def test_dataset_info_is_held_against_the_files(tmp_path, cli, copy):
    edit(copy / "dataset_info.json", lambda its: its["splits"][0].update(shardLengths=["10"], numBytes="0"))
    assert f"it has 9 records, but {copy}/dataset_info.json says 10" in cli("verify", copy, status=1).err
    counted = cli("count", copy)
    assert counted.out == "13\n" and "dataset_info.json says 10" in counted.err
    assert "dataset_info.json says 14 records" in cli("reshard", copy, "--output", tmp_path / "out/part").err
    next(copy.glob("*-train.*")).unlink()
    assert "dataset_info.json lists this shard, not found here" in cli("count", copy, status=1).err
    assert cli("count", copy, "--input_split=test").out == "4\n"


@pytest.mark.parametrize(
    "change", [{"filepathTemplate": "../{SPLIT}"}, {"filepathTemplate": "/etc/x"}, {"name": ".."}]
)
def test_no_path_leads_out_of_the_folder(cli, copy, change):
    write(copy.parent / "train", [example(secret=1)])
    edit(copy / "dataset_info.json", lambda its: its["splits"][0].update(change))
    assert "dataset_info.json: not valid" in cli("read", copy, status=1).err


def test_other_tools_files_of_these_names_are_passed_over(tmp_path, cli):
    write(tmp_path / "a.tfrecord", [example(x=1)])
    (tmp_path / "features.json").write_text('["x"]')
    (tmp_path / "dataset_info.json").write_text('{"splits": {"train": {"num_examples": 5}}}')
    assert cli("read", "--flat", tmp_path).rows == [{"x": 1}]


def test_inference_does_not_stand_in_for_true_types(tmp_path, made):
    other = write(tmp_path / "other", [example(id=1)])
    with pytest.raises(tfr_beam.UsageError, match=r"features\.json describes only some of the inputs"):
        tfr_beam.Dataset([*train(made).files, other]).to_arrow()


def _zlib_folder(tmp_path, shape, values):
    features = {"n": np.int64, "x": F.Tensor(shape=shape, dtype=np.uint8, encoding="zlib")}
    folder = build(
        tmp_path, features, {"train": [{"n": 0, "x": np.zeros([size or 1 for size in shape], np.uint8)}]}
    )
    (folder / "dataset_info.json").unlink()
    write(next(folder.glob("*.tfrecord*")), [example(n=n, x=value) for n, value in enumerate(values)])
    return folder


def test_a_zlib_tensor_that_is_not_its_shape_is_a_bad_record(tmp_path, cli):
    good = zlib.compress(b"1234")
    values = [
        good,
        zlib.compress(bytes(50_000_000)),
        zlib.compress(b"123"),
        good[:-1],
        good + b"x",
        b"junk",
        good,
    ]
    folder = _zlib_folder(tmp_path, (2, 2), values)
    cli("to-json", folder, "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/")
    assert json_rows(tmp_path / "out") == [{"n": n, "x": [[49, 50], [51, 52]]} for n in (0, 6)]
    reasons = [letter["reason"] for letter in json_rows(tmp_path / "bad")]
    starts = [
        "it inflates past the 4 bytes",
        "expected the shape [2, 2]",
        *["expected a tensor compressed"] * 3,
    ]
    assert all(map(str.startswith, reasons, starts)) and len(reasons) == 5
    rows = iter(tfr_beam.Dataset(folder))
    assert next(rows)["n"] == 0
    with pytest.raises(tfr_beam.DataError, match="inflates past"):
        next(rows)
    stored = tfr_beam.Dataset(folder, binary_features=["x"]).to_arrow()
    assert stored["x"].to_pylist() == values


def test_tensors_that_inflate_much_make_small_batches_up_to_a_limit(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(shaping, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(shaping, "MAX_RECORD_BYTES", 50_000)
    sizes = [3000] * 40 + [20_000]
    folder = _zlib_folder(tmp_path, (None,), [zlib.compress(bytes(size)) for size in sizes])
    batches = list(tfr_beam.Dataset(folder).batches())
    assert [len(x) for batch in batches for x in batch["x"]] == sizes and max(map(len, batches)) <= 3
    cli("to-parquet", folder, "--output", f"{tmp_path}/out/", "--num_shards=1")
    assert pq.read_table(shards(tmp_path / "out")[0])["n"].to_pylist() == list(range(41))
    monkeypatch.setattr(shaping, "MAX_RECORD_BYTES", 19_999)
    assert "tensors are over the limit of 20.0 kB" in cli("verify", folder, status=1).err


def test_dataset_absent_optional_text_is_null(tmp_path):
    rows = [{"id": 0, "note": None}, {"id": 1, "note": "late"}]
    data = tfr_beam.Dataset(build(tmp_path, {"id": np.int64, "note": F.Text(optional=True)}, {"train": rows}))
    assert data.to_arrow().to_pylist() == rows
    assert [data[0], data[1]] == rows
    notes = next(data.numpy_batches(2))["note"]
    assert type(notes) is np.ndarray
    assert notes.tolist() == [None, "late"]
