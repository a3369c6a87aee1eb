"""Real files from other projects, with expected values from TensorFlow and protobuf."""

import pytest
import tensorflow as tf

import tfr_beam
from tests.support.data import (
    as_protobuf_row,
    comparable,
    corpus_files,
    from_json,
    json_rows,
    protobuf_row,
    tf_read,
    tf_read_all,
)
from tfr_beam.schema.sources import as_layout

EXAMPLES = corpus_files("example", "sequence_example")


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["path"][-60:])


@each([entry for entry in corpus_files("example") if entry.get("schema") != ""])
def test_values_are_those_of_tensorflows_parser(tmp_path, cli, corpus, entry):
    path, named = corpus / entry["path"], corpus / entry["schema"]
    cli("to-json", "--input", path, "--schema", named, "--output", tmp_path)
    rows, spec = json_rows(tmp_path), tfr_beam.schema_file_to_feature_spec(named)
    assert cli("read", "-s", named, path).rows == rows and set(rows[0]) == set(spec)
    for name, tensor in tf.io.parse_example(tf_read(path), spec).items():
        sparse = isinstance(tensor, tf.SparseTensor)
        expected = tf.RaggedTensor.from_sparse(tensor).to_list() if sparse else tensor.numpy().tolist()
        ours = [from_json(row[name], tensor.dtype == tf.float32) for row in rows]
        assert comparable([value or [] for value in ours] if sparse else ours) == comparable(expected)


@each(EXAMPLES)
def test_converts_with_no_options_to_protobufs_values(tmp_path, cli, corpus, entry):
    cli("to-json", "--input", corpus / entry["path"], "--output", tmp_path)
    rows = [as_protobuf_row(row, floats=()) for row in json_rows(tmp_path)]
    assert rows == [protobuf_row(payload) for payload in tf_read(corpus / entry["path"])]


@each(EXAMPLES + corpus_files("other", "index"))
def test_counts_verifies_and_reshards_or_names_the_cause(tmp_path, cli, corpus, entry):
    path = corpus / entry["path"]
    if not entry["records"]:
        assert "not a TFRecord file: it looks like" in cli("count", path, status=1).err
        return
    assert cli("count", path).out == entry["records"] + "\n"
    cli("verify", "--input", path)
    cli("inspect", path)
    cli("reshard", "--input", path, "--output", f"{tmp_path}/out/", "--num_shards", 2)
    assert tf_read_all(tmp_path / "out") == tf_read(path)
    if entry["payload"] == "other":
        assert "not an Example" in cli("to-json", "--input", path, "--output", tmp_path, status=1).err


@each(corpus_files("schema"))
def test_schemas_give_the_columns_of_their_feature_specs(corpus, entry):
    path = corpus / entry["path"]
    try:
        spec = tfr_beam.schema_file_to_feature_spec(path)
    except ValueError:
        with pytest.raises(tfr_beam.DataError, match="has no type"):
            as_layout(path)
        return
    ours, theirs = (
        {c.key.name: (c.kind, c.shape) for c in as_layout(source).columns} for source in (path, spec)
    )
    assert ours == theirs
