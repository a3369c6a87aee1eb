"""Inferring schemas."""

import pickle
import random

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support import wire
from tests.support.data import HARD, example, frames, json_rows, numbered, put, schema, write
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey, infer_schema


def survey(payloads):
    surveyor = Surveyor()
    assert not surveyor.add(Block.of(payloads))
    return surveyor.survey()


def test_what_is_inferred():
    payloads = [
        example(
            always=1, pair=[1.0, 2.0], sometimes="é", varies=[1], never=None, raw=b"a\0b", maybe_empty=int
        ),
        example(always=2, pair=[3.0, 4.0], sometimes=None, varies=[1, 2], raw=b"text", maybe_empty=1),
    ]
    assert infer_schema(survey(payloads)) == schema("""
        feature { name: "always" type: INT presence { min_fraction: 1 } shape {} }
        feature { name: "maybe_empty" type: INT presence { min_fraction: 1 } value_count { min: 0 max: 1 } }
        feature { name: "never" type: BYTES annotation { tag: "text" } }
        feature { name: "pair" type: FLOAT presence { min_fraction: 1 } shape { dim { size: 2 } } }
        feature { name: "raw" type: BYTES presence { min_fraction: 1 } shape {} annotation { tag: "binary" } }
        feature { name: "sometimes" type: BYTES value_count { min: 1 max: 1 }
                  annotation { tag: "text" tag: "scalar" } }
        feature { name: "varies" type: INT presence { min_fraction: 1 } value_count { min: 1 max: 2 } }""")


@settings(max_examples=60)
@given(st.integers(), st.booleans(), st.integers(1, 12))
def test_any_split_gives_one_schema_that_tensorflow_reads_with(seed, sequences, count):
    rng = random.Random(seed)
    payloads = [wire.Generator(rng, 0).record(sequences) + example(id=i) for i in range(count)]
    payloads = [tf.train.SequenceExample.FromString(payload).SerializeToString() for payload in payloads]
    whole, merged = infer_schema(survey(payloads)), Survey()
    for payload in rng.sample(payloads, count):
        merged.add(survey([payload]))
    assert infer_schema(merged) == whole
    spec = {name: entry for name, entry in tfr_beam.schema_to_feature_spec(whole).items() if name}
    context = {name: entry for name, entry in spec.items() if not isinstance(entry, tf.io.RaggedFeature)}
    assert tf.io.parse_example(payloads, context)["id"].numpy().tolist() == list(range(count))


def test_tensorflow_reads_feature_lists_by_the_inferred_schema():
    spec = tfr_beam.schema_to_feature_spec(infer_schema(survey(HARD)))
    lists = {name: entry for name, entry in spec.items() if isinstance(entry, tf.io.RaggedFeature)}
    context, steps, _ = tf.io.parse_sequence_example(HARD[:1], {"i": spec["i"]}, lists)
    assert steps["seq_i"].to_list() == [[[1, 2], [], [3]]] and context["i"].values.numpy()[0] == 2**53 + 1


@pytest.mark.parametrize("name", ["schema.pbtxt", "schema.pb"])
def test_the_job_sees_all_the_data(tmp_path, cli, small_ranges, name):
    payloads = [*numbered(900)[0], example(id=1, late=b"\xff")]
    write(tmp_path / "in/a", payloads)
    write(tmp_path / "in/empty", [], "GZIP")
    command = "infer-schema", "--input", tmp_path / "in", "--output", tmp_path / name
    assert "Read 901 records" in cli(*command).err
    assert tfr_beam.parse_schema_file(tmp_path / name) == infer_schema(survey(payloads))
    assert (tmp_path / name).read_bytes().startswith(b"feature {") == name.endswith("txt")
    assert "--overwrite" in cli(*command, status=1).err
    cli(*command, "--overwrite", "--features", "late")
    assert [feature.name for feature in tfr_beam.parse_schema_file(tmp_path / name).feature] == ["late"]


def test_two_kinds_are_both_named_with_their_places(tmp_path, cli):
    write(tmp_path / "in/a", [first := example(y=1), example(x=1, y=1), example(x=2, y=1)])
    write(tmp_path / "in/b", [example(x=1.5, y=1)])
    command = "to-json", "--input", tmp_path / "in", "--output", f"{tmp_path}/out/"
    message = cli(*command, status=1).err
    assert (
        f"'x' is int64 at {tmp_path}/in/a, offset {len(frames([first]))} "
        f"but float at {tmp_path}/in/b, offset 0" in message
    )
    cli(*command, "--features", "y")
    assert json_rows(tmp_path / "out") == [{"y": 1}] * 4


def test_a_kind_comes_from_other_shards(tmp_path, cli):
    write(tmp_path / "in/a", [example(x=None, y=None), b""])
    write(tmp_path / "in/b", [example(x=1.5)])
    put(tmp_path / "in/c", b"")
    cli("to-json", "--input", tmp_path / "in", "--output", f"{tmp_path}/out/")
    assert json_rows(tmp_path / "out") == [{"x": None, "y": None}] * 2 + [{"x": 1.5, "y": None}]


def test_no_features_no_schema(tmp_path, cli):
    ran = cli("infer-schema", "--input", put(tmp_path / "in", b""), "--output", tmp_path / "schema", status=1)
    assert "no features" in ran.err and not (tmp_path / "schema").exists()


@pytest.mark.parametrize("before", [b"", b"some text, ", "é".encode()])
def test_control_characters_make_bytes_binary(before):
    inferred = infer_schema(survey([example({f"{i:03d}": before + bytes([i]) for i in range(128)})]))
    texts = [chr(i).isprintable() or chr(i) in "\t\n\v\f\r" for i in range(128)]
    assert [feature.annotation.tag for feature in inferred.feature] == [
        ["text" if text else "binary"] for text in texts
    ]


@pytest.mark.parametrize("payloads", [[], HARD], ids=["none", "hard"])
def test_a_survey_is_the_same_after_pickling(payloads):
    found = survey(payloads)
    assert bool(found.seen) == bool(payloads)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_a_survey_that_changes_is_pickled_afresh():
    def of(**features):
        surveyor = Surveyor()
        surveyor.add(Block.of([example(**features)]))
        return surveyor.survey()

    survey = pickle.loads(pickle.dumps(of(a=[1])))
    assert "seen" not in vars(pickle.loads(pickle.dumps(survey))) | vars(survey)
    again = pickle.loads(pickle.dumps(survey.add(of(b=[2]))))
    assert again.records == 2 and [key.name for key in again.kinds()] == ["a", "b"]
