"""Against TFX's libraries. They have no build for Python 3.14, so these tests run in `.tfx`, on 3.13."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from tensorflow_transform.tf_metadata import schema_utils
from tfx_bsl.coders import example_coder

import tfr_beam
from tests.support import wire
from tests.support.data import HARD, corpus_files, json_rows, numbered, put, schema, write
from tests.support.schemas import schemas
from tfr_beam.schema.spec_conversion import schema_of, spec_of
from tfr_beam.storage.compression import zstd


def outcome(function, argument):
    try:
        return function(argument)
    except ValueError:
        return ValueError
    except TypeError:
        return TypeError


def check_both_directions(given_schema):
    spec = outcome(lambda its: schema_utils.schema_as_feature_spec(its).feature_spec, given_schema)
    assert outcome(spec_of, given_schema) == spec == outcome(tfr_beam.schema_to_feature_spec, given_schema)
    if isinstance(spec, dict):
        assert outcome(schema_of, spec) == outcome(schema_utils.schema_from_feature_spec, spec)


@settings(max_examples=400)
@given(schemas())
def test_generated_schemas_convert_as_tensorflow_transform_has_it(drawn):
    check_both_directions(drawn)


@pytest.mark.parametrize("entry", corpus_files("schema"), ids=lambda entry: entry["path"][-60:])
def test_real_schemas_convert_as_tensorflow_transform_has_it(corpus, entry):
    check_both_directions(tfr_beam.parse_schema_file(corpus / entry["path"]))


SPARSE = (
    "sparse_feature { name: 's' is_sorted: true index_feature { name: 'i' } value_feature { name: 'v' } }"
)


@pytest.mark.parametrize(
    "text",
    [
        "feature { name: 'optional' type: INT shape {} }",
        "feature { name: 'steps' type: STRUCT struct_domain { feature { name: 'a' type: INT } } }",
        "feature { name: 'i' type: INT int_domain { min: 0 max: 4 } } feature { name: 'v' type: INT }"
        + SPARSE,
        "feature { name: 'i' type: INT int_domain { min: 1 max: 4 } } feature { name: 'v' type: INT }"
        + SPARSE,
        "feature { name: 'i' type: INT }" + SPARSE,
    ],
)
def test_rare_schemas_convert_as_tensorflow_transform_has_it(text):
    check_both_directions(schema(text))


def test_an_inferred_schema_of_sequences_converts_as_tensorflow_transform_has_it(tmp_path, cli):
    cli("infer-schema", write(tmp_path / "in", HARD), "--output", tmp_path / "schema.pb")
    check_both_directions(tfr_beam.parse_schema_file(tmp_path / "schema.pb"))


@pytest.mark.parametrize(
    "entry",
    [
        tf.io.SparseFeature("i", "v", tf.float32, 7, already_sorted=True),
        tf.io.SparseFeature(["i", "j"], "v", tf.string, [-1, 3]),
        tf.io.RaggedFeature(tf.int64, partitions=[tf.io.RaggedFeature.UniformRowLength(2)]),
        tf.io.RaggedFeature(tf.int64, "v", [tf.io.RaggedFeature.RowSplits("splits")]),
        tf.io.FixedLenFeature([2], tf.int64, [1, 2]),
        tf.io.FixedLenFeature([], tf.float64),
        tf.io.FixedLenSequenceFeature([], tf.int64),
    ],
    ids=str,
)
def test_rare_feature_specs_convert_as_tensorflow_transform_has_it(entry):
    assert outcome(schema_of, {"x": entry}) == outcome(schema_utils.schema_from_feature_spec, {"x": entry})


def test_an_unknown_field_in_an_entry_hides_nothing(tmp_path):
    """Python's protobuf drops such an entry; the C++ parser in tfx-bsl keeps it."""
    payload = wire.field(
        1, wire.field(1, wire.field(1, b"i") + b"\x78\x05" + wire.field(2, wire.field(3, b"\x08\x07")))
    )
    ours = tfr_beam.Dataset(write(tmp_path / "in", [payload]), schema("feature { name: 'i' type: INT }"))
    theirs = example_coder.ExamplesToRecordBatchDecoder().DecodeBatch([payload]).to_pylist()
    assert ours.to_arrow().to_pylist() == theirs == [{"i": [7]}]


def test_a_job_runs_on_this_python_too(tmp_path, cli):
    payloads, rows = numbered(50)
    path = put(tmp_path / "in.zst", zstd.compress(write(tmp_path / "plain", payloads).read_bytes()))
    cli("to-json", path, "--output", f"{tmp_path}/out/", "--where", "id < 9")
    assert json_rows(tmp_path / "out") == rows[:9]
