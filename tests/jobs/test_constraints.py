import math
import re
import shutil

import pytest
import tensorflow as tf

from tests.support.data import HARD, RETRIED, example, frames, protobuf_row, put, tf_read, write
from tfr_beam.analysis.constraints.rules import constraints_of
from tfr_beam.schema.loading import load_schema
from tfr_beam.schema.sources import as_layout

SCHEMA = r"""
feature { name: 'id' type: INT int_domain { max: 900 } shape {} presence { min_fraction: 1 } }
feature { name: 'w\033' type: BYTES string_domain { value: 'ok' } }
feature { name: 'p' type: FLOAT float_domain { max: 0.1 disallow_nan: true } }
feature { name: 'label' type: INT shape {} presence { min_fraction: 1 } not_in_environment: 'SERVING' }
feature { name: 'old' type: INT presence { min_count: 1 } deprecated: true }
"""


@pytest.mark.parametrize("runner", [(), RETRIED])
def test_each_broken_constraint_and_damaged_file_is_listed(tmp_path, cli, small_ranges, runner):
    rows = [{"id": i, "w\x1b": "ok", "p": 0.1} for i in range(1000)]
    rows[400] |= {"w\x1b": "\x1b[2J\n  x", "id": [1, 2]}
    rows[700] = {"p": [math.nan, 0.3]}
    payloads = list(map(example, rows))
    a, b = write(tmp_path / "in/a", payloads), put(tmp_path / "in/b", frames([example(id=999)]) + b"damage")
    put(tmp_path / "in/_schema.pb", SCHEMA)

    def at(row):
        return f"at {a}, offset {len(frames(payloads[:row]))}"

    lines = cli("verify", tmp_path / "in", "--constraints", *runner, status=1).err.splitlines()
    assert lines[0] == "error: found faults in 1 file and 6 broken constraints:" and str(b) in lines[1]
    assert [line.removeprefix("  feature ") for line in lines[2:]] == [
        f"'id': min_fraction (1.0) is not met: it is in 1,000 of 1,001 records; first missing {at(700)}",
        f"'id': shape [] (1 value) is broken by 1 of 1,000 records; first by 2 values {at(400)}",
        f"'id': int_domain (at most 900) is broken by 100 of 1,001 values; first by 901 {at(901)}",
        rf"'w\x1b': string_domain (1 value) is broken by 1 of 999 values; first by '\x1b[2J\n  x' {at(400)}",
        f"'p': float_domain (at most 0.1) is broken by 1 of 1,001 values; first by 0.3 {at(700)}",
        f"'p': disallow_nan is broken by 1 of 1,001 values; first by nan {at(700)}",
    ]


def test_the_summary_and_the_lack_of_a_schema(tmp_path, cli):
    data = write(tmp_path / "in/a", [example(id=1)])
    assert "--constraints needs a schema" in cli("verify", data, "--constraints", status=2).err
    said = cli("verify", data, "--constraints", "--schema", put(tmp_path / "s", SCHEMA)).err.splitlines()
    assert said[2].endswith("; 7 constraints on domains, presence and value counts")
    assert said[3].endswith("no manifest); the presence of features that depend on an environment")


def test_each_split_is_judged_alone_and_defaults_are_not_values(tmp_path, cli):
    write(tmp_path / "in/train/a", [example(x=1)] * 9)
    write(tmp_path / "in/eval/a", [example()])
    write(tmp_path / "in/test/a", [])
    text = """
        feature { name: 'x' type: INT int_domain { min: 0 } presence { min_fraction: 0.5 min_count: 1 } }
        tensor_representation_group { key: '' value { tensor_representation { key: 'x' value {
            dense_tensor { column_name: 'x' shape {} default_value { int_value: -1 } } } } } }"""
    words = "verify", tmp_path / "in", "--constraints", "--schema", put(tmp_path / "s", text)
    assert [line.partition(";")[0] for line in cli(*words, status=1).err.splitlines()[1:]] == [
        "  split 'eval', feature 'x': min_fraction (0.5) is not met: it is in 0 of 1 record",
        "  split 'eval', feature 'x': min_count (1) is not met: it is in 0 of 1 record",
        "  split 'test', feature 'x': min_count (1) is not met: it is in 0 of 0 records",
    ]
    cli(*words, "--input_split", "train,eval")


def test_an_inferred_schema_is_met_until_a_scalar_grows(tmp_path, cli):
    write(tmp_path / "in/a", [*HARD, example(scalar=1)])
    cli("infer-schema", tmp_path / "in", "--output", tmp_path / "in/_schema.pb")
    cli("verify", tmp_path / "in", "--constraints")
    write(tmp_path / "in/b", [example(scalar=[1, 2])])
    _, line = cli("verify", tmp_path / "in", "--constraints", status=1).err.splitlines()
    assert "'scalar': value_count (exactly 1) is broken by 1 of 2 records" in line


def test_the_labels_of_a_tfds_folder(tmp_path, cli, real_folders):
    folder = shutil.copytree(real_folders / "tfds_toy", tmp_path / "toy", copy_function=shutil.copyfile)
    assert "2 constraints" in cli("verify", folder, "--constraints").err
    path = folder / "toy-test.tfrecord-00000-of-00001"
    records = list(map(tf.train.Example.FromString, tf_read(path)))
    for record, label in zip(records, (-1, 77), strict=False):
        record.features.feature["label"].int64_list.value[0] = label
    write(path, [record.SerializeToString() for record in records])
    _, line = cli("verify", folder, "--constraints", status=1).err.splitlines()
    assert "split 'test', feature 'label': num_classes" in line and "by 1 of" in line and "by 77 at" in line


def test_taxi_data_with_its_own_schemas(cli, corpus):
    folder = corpus / "spotify__spotify-tensorflow/tests/resources/tf-test-resource/tf-records-taxi"
    data, stated = folder / "part-00000-of-00004.tfrecords", folder / "chicago_taxi_schema.pbtxt"
    _, line = cli("verify", data, "--constraints", "--schema", stated, status=1).err.splitlines()
    assert "'pickup_census_tract': min_count (1) is not met: it is in 0 of 3,750 records" in line

    folder = corpus / "tensorflow__tfx/tfx/components/testdata"
    data = folder / "csv_example_gen/Split-eval/data_tfrecord-00000-of-00012.gz"
    said = cli("verify", data, "--constraints", "--schema", folder / "schema_gen", status=1).err
    rows = [protobuf_row(payload)[0] for payload in tf_read(data)]
    for name in set().union(*rows):
        present = sum(name in row for row in rows)
        line = f"'{name}': min_fraction (1.0) is not met: it is in {present} of {len(rows)} records"
        assert (line in said) == (present < len(rows))
    assert "offset 1572 (decompressed)" in said and "domain" not in said


def test_a_rule_on_a_partition_key_is_named_as_not_checked(tmp_path, cli):
    write(tmp_path / "in/k=5/a", [example(x=1)])
    text = "feature { name: 'k' type: INT int_domain { max: 1 } presence { min_count: 1 } }"
    command = "verify", tmp_path / "in", "--constraints", "--schema", put(tmp_path / "rules", text)
    assert "has no constraint to check" in cli(*command, status=1).err
    put(tmp_path / "rules", text + "feature { name: 'x' type: INT int_domain { max: 1 } }")
    said = cli(*command).err
    assert "1 constraint on" in said and "the partition key 'k'" in said.partition("Not checked")[2]


LABEL_RULE = "feature { name: 'label' type: INT int_domain { max: 9 } }"


@pytest.fixture
def verify_rules(tmp_path, cli):
    """Run `verify --constraints` with a text schema, and return its standard error."""

    def run(text, status, records=None):
        write(tmp_path / "in/a", [example(label=5, zones=[1, 2], item12=1)] if records is None else records)
        path = put(tmp_path / "rules.pbtxt", text)
        return cli("verify", tmp_path / "in", "--constraints", "--schema", path, status=status).err

    return run


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("int_domian { max: 1 }", 'no field named "int_domian". Did you mean int_domain?'),
        ("int_domain { maximum: 1 }", 'no field named "maximum". Did you mean max?'),
        ("presence { min: 1 }", 'no field named "min". Did you mean min_count?'),
        ("range { upper: 1 }", 'no field named "range"'),
        ("float_domain { max: 1 }", "feature 'x': float_domain does not apply to type INT"),
    ],
)
def test_verify_constraints_invalid_rule_is_schema_error(verify_rules, fields, expected):
    message = verify_rules(f"{LABEL_RULE} feature {{ name: 'x' type: INT {fields} }}", 1)
    assert "rules.pbtxt" in message
    assert expected in message


@pytest.mark.parametrize(
    "fields",
    [
        "",
        "value_count { min: 0 }",
        "int_domain { max: 1 } deprecated: true",
        "int_domain { max: 1 } distribution_constraints { min_domain_mass: 0 }",
        "unique_constraints { max: 1 }",
    ],
)
def test_verify_constraints_schema_without_effective_rule_fails(verify_rules, fields):
    assert "has no constraint to check" in verify_rules(f"feature {{ name: 'label' type: INT {fields} }}", 1)


def test_verify_constraints_rule_for_absent_feature_fails(verify_rules):
    text = """feature { name: 'lable' type: INT int_domain { max: 1 } }
              feature { name: 'other' type: INT bool_domain {} }
              feature { name: 'zonez' type: INT value_count { min: 1 max: 1 } }
              feature { name: 'item12' type: INT int_domain { max: 1 } }"""
    assert verify_rules(text, 1).splitlines()[:4] == [
        "error: found 3 features with constraints but in no record:",
        "  feature 'lable' is in no record, so its constraints cannot fail; did you mean 'label'?",
        "  feature 'other' is in no record, so its constraints cannot fail",
        "  feature 'zonez' is in no record, so its constraints cannot fail; did you mean 'zones'?",
    ]


def test_verify_constraints_only_rule_is_for_absent_feature_fails(verify_rules):
    assert "'tags' is in no record" in verify_rules("feature { name: 'tags' type: INT shape {} }", 1)


def test_verify_constraints_absent_optional_features_are_named(verify_rules):
    text = f"""{LABEL_RULE}
        feature {{ name: 'a' type: INT int_domain {{ max: 1 }} presence {{ min_fraction: 0 }} }}
        feature {{ name: 'b' type: INT }}
        feature {{ name: 'c' type: INT int_domain {{ max: 1 }} in_environment: 'TRAINING' }}
        feature {{ name: 'item13' type: INT value_count {{ min: 1 max: 3 }} }}
        generate_legacy_feature_spec: false"""
    assert "Not checked, because no record has them: 'a', 'b', 'c', 'item13'\n" in verify_rules(text, 0)


def test_verify_constraints_schema_with_all_data_features_names_absent_one(verify_rules):
    text = f"{LABEL_RULE} feature {{ name: 'tip' type: FLOAT float_domain {{ min: 0 }} }}"
    assert "no record has them: 'tip'\n" in verify_rules(text, 0, records=[example(label=1)])


def test_verify_constraints_feature_in_one_split_only_passes(tmp_path, cli):
    write(tmp_path / "in/train/a", [example(id=1), example(label=int)])
    write(tmp_path / "in/test/a", [example(id=2)])
    result = cli("verify", tmp_path / "in", "--constraints", "--schema", put(tmp_path / "rules", LABEL_RULE))
    assert "no record has" not in result.err


def test_verify_constraints_no_records_fails(verify_rules):
    text = "feature { name: 'label' type: INT presence { min_fraction: 1 } }"
    assert "the input has no records" in verify_rules(text, 1, records=[])


def test_load_schema_misplaced_field_keeps_its_valid_uses(tmp_path):
    text = "feature { name: 'x' type: INT int_domain { min: 1 } presence { min: 1 } }"
    assert load_schema(put(tmp_path / "rules", text)).feature[0].int_domain.min == 1


def test_constraints_of_corpus_schemas_load_strictly(corpus):
    paths = [*corpus.rglob("*schema.pbtxt"), *corpus.rglob("*schema.pb")]
    # One is not a tensorflow-metadata Schema, and the other has a feature without a type.
    paths = [path for path in paths if path.parent.name not in ("node_vs_edge", "data_schema")]
    assert len(paths) >= 13
    for path in paths:
        assert constraints_of(as_layout(load_schema(path, strict=True))).rules


def write_split_with_schema(directory, value, fields):
    write(directory / "part", [example(x=value)])
    put(directory / "_schema.pb", f"feature {{ name: 'x' {fields} }}")


def test_verify_split_schemas_with_different_types_reports_conflict_and_damage(tmp_path, cli):
    write_split_with_schema(tmp_path / "train", 1, "type: INT")
    write_split_with_schema(tmp_path / "test", 1.0, "type: FLOAT")
    header, conflict = cli("verify", tmp_path, status=1).err.splitlines()
    assert header == "error: found conflicting schemas:"
    assert re.search("'x' is float.* in .*test/_schema.pb, but int64.* in .*train/_schema.pb", conflict)
    put(tmp_path / "train/part", frames([example(x=1)]) + b"damage")
    assert "found faults in 1 file and conflicting schemas:" in cli("verify", tmp_path, status=1).err


def test_verify_split_schemas_with_compatible_types_passes(tmp_path, cli):
    write_split_with_schema(tmp_path / "train", [1, 2], "type: INT")
    write_split_with_schema(tmp_path / "test", 1, "type: INT shape {} presence { min_fraction: 1 }")
    assert "No faults found" in cli("verify", tmp_path).err


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([example(Label=9)], "split 'test', feature 'label' is in no record"),
        ([], "nothing to check in 'test'"),
    ],
)
def test_verify_constraints_cannot_fail_in_one_split_fails(tmp_path, cli, records, expected):
    write(tmp_path / "in/train/a.tfrecords", [example(label=1)])
    write(tmp_path / "in/test/a.tfrecords", records)
    rules = put(tmp_path / "rules.pbtxt", LABEL_RULE)
    assert expected in cli("verify", tmp_path / "in", "--constraints", "--schema", rules, status=1).err
