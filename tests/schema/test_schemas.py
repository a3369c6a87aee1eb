"""Loading schemas, and the columns that they give."""

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from tensorflow_metadata.proto.v0 import statistics_pb2

import tfr_beam
from tests.support.data import put, schema
from tests.support.schemas import schemas
from tfr_beam import DataError, UsageError
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.sources import as_layout

TEXT = """# A comment with novelty: in it.
feature { name: "é novelty: x" type: INT shape {} presence { min_fraction: 1 } }
feature { name: "b" type: BYTES }
"""
SAVED = {
    "text": TEXT,
    "binary": schema(TEXT).SerializeToString(),
    "byte-order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "legacy field": TEXT + "generate_legacy_feature_spec: false",
    "future fields": TEXT.replace("BYTES", "BYTES novelty { a: 1 } novelty: 2") + "unheard_of: [1, 2]",
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["schema.pb", "schema.pbtxt"])
def test_schemas_as_people_save_them(tmp_path, form, name):
    path = put(tmp_path / name, SAVED[form])
    assert tfr_beam.parse_schema_file(path) == tfr_beam.parse_schema_txt_file(str(path)) == schema(TEXT)


STATISTICS = statistics_pb2.DatasetFeatureStatisticsList(datasets=[{"name": "a", "num_examples": 3}])
BAD = {
    "no features": "",
    "Did you mean shape": TEXT.replace("shape", "shpae"),
    "Did you mean type": TEXT.replace("type: INT", "typ: INT"),
    "Did you mean feature": TEXT.replace("feature", "features"),
    "no value named INTEGER": TEXT.replace("INT", "INTEGER"),
    "it has 'node_sets' and no features": "node_sets { key: 'a' }",
    "not a tensorflow-metadata Schema": STATISTICS.SerializeToString(),
    "UTF-8": TEXT.encode("utf-16"),
    "feature 'a' has no type": "feature { name: 'a' }",
    "feature 'b' is declared twice, as BYTES and as INT": TEXT + "feature { name: 'b' type: INT }",
    "feature 'v' is used by": TEXT + "sparse_feature { name: 's' value_feature { name: 'v' } }",
    "nested too deeply": "feature { struct_domain { " * 2000,
}


@pytest.mark.parametrize("message", BAD)
def test_bad_schemas_name_the_file_and_the_cause(tmp_path, message):
    with pytest.raises(DataError, match=f"broken.pb: .*{message}"):
        as_layout(put(tmp_path / "broken.pb", BAD[message]))


def test_the_feature_spec_functions(tmp_path):
    spec = {"é novelty: x": tf.io.FixedLenFeature([], tf.int64), "b": tf.io.VarLenFeature(tf.string)}
    assert tfr_beam.schema_to_feature_spec(tfr_beam.feature_spec_to_schema(spec)) == spec
    assert tfr_beam.schema_file_to_feature_spec(put(tmp_path / "a", SAVED["binary"])) == spec
    assert tfr_beam.schema_txt_file_to_feature_spec(put(tmp_path / "b", TEXT)) == spec


def stored_columns(spec):
    """Each column that a feature spec reads: its type, shape, default, and whether it may be absent."""
    columns = {}
    for name, entry in spec.items():
        kind = {"string": "bytes", "float32": "float", "int64": "int64"}[entry.dtype.name]
        if isinstance(entry, tf.io.FixedLenFeature):
            default = (
                None
                if entry.default_value is None
                else tuple(tf.reshape(entry.default_value, [-1]).numpy().tolist())
            )
            columns[name] = kind, tuple(entry.shape), default, False
        else:
            columns[getattr(entry, "value_key", name)] = kind, None, None, True
            extra = [
                *getattr(entry, "index_key", []),
                *(part.key for part in getattr(entry, "partitions", [])),
            ]
            columns |= dict.fromkeys(extra, ("int64", None, None, True))
    return columns


def described(layout):
    return {c.key.name: (str(c.kind), c.shape, c.default, c.optional) for c in layout.columns}


@settings(max_examples=300)
@given(schemas())
def test_layout_is_that_of_the_feature_spec(drawn):
    spec, layout = tfr_beam.schema_to_feature_spec(drawn), as_layout(drawn)
    assert described(layout) == stored_columns(spec) == described(as_layout(spec))
    assert list(described(layout)) == sorted(described(layout))


def test_arrow_types_and_choices():
    layout = as_layout(
        schema("""
        feature { name: "twice" type: INT }
        feature { name: "matrix" type: FLOAT shape { dim { size: 2 } dim { size: 2 } } }
        feature { name: "one" type: INT shape { dim { size: 1 } } presence { min_fraction: 1 } }
        feature { name: "few" type: BYTES value_count { min: 1 max: 1 } string_domain {} }
        feature { name: "tagged" type: BYTES annotation { tag: "scalar" tag: "text" } }
        feature { name: "old" type: INT deprecated: true }
        feature { name: "twice" type: INT shape {} }
        """)
    )
    types = {
        "twice": pa.int64(),
        "matrix": pa.list_(pa.list_(pa.float32())),
        "one": pa.list_(pa.int64()),
        "few": pa.list_(pa.string()),
        "tagged": pa.string(),
    }
    assert layout.arrow_schema() == pa.schema(types)
    chosen = Choices(("few", "one"), ("few",), True).apply(layout)
    assert chosen.arrow_schema() == pa.schema({"one": pa.int64(), "few": pa.binary()})
    with pytest.raises(UsageError, match=r"'matirx'.*did you mean 'matrix'"):
        Choices(("matirx",)).apply(layout)
    with pytest.raises(UsageError, match="not a bytes feature"):
        Choices(binary_features=("one",)).apply(layout)
