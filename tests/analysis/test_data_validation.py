"""Our statistics file, against TensorFlow Data Validation, which has an environment of its own."""

import math
import sys
from pathlib import Path

import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

import tfr_beam
from tests.support.data import corpus_files, example, tf_read, write
from tests.support.installing import run

PYTHON = Path(sys.prefix).with_name(".tfdv") / "bin/python"
SCRIPT = """
import pathlib, sys
import apache_beam as beam, tensorflow as tf, tensorflow_data_validation as tfdv
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder as Examples
from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder as SequenceExamples

def save(statistics, folder):
    (folder / "theirs.pb").write_bytes(statistics.SerializeToString())
    for name, its in (("theirs", statistics), ("ours", tfdv.load_stats_binary(str(folder / "ours.pb")))):
        (folder / f"{name}.schema").write_bytes(tfdv.infer_schema(its).SerializeToString())

with beam.Pipeline(runner="FnApiRunner", argv=[]) as p:
    for folder in map(pathlib.Path, sys.argv[1:]):
        data = list(tf.compat.v1.io.tf_record_iterator(str(folder / "data")))
        is_plain = not any(tf.train.SequenceExample.FromString(its).feature_lists.ByteSize() for its in data)
        decoder = Examples() if is_plain else SequenceExamples("##SEQUENCE##")
        steps = beam.Create([decoder.DecodeBatch(data)]) | tfdv.GenerateStatistics() | beam.Map(save, folder)
        p | folder.name >> steps
"""
MADE = [
    example(
        {"f": [1.0, math.nan], "s": "a", "b": b"\xff", "e": int, "n": None},
        {"q": [[1, 2], [3]], "t": [["x"]]},
    ),
    example({"f": [math.inf, 2.0, 3.0], "s": "b", "b": b"ok"}, {"q": [], "t": [["y"]]}),
    example({"f": float, "s": "a"}, {"q": [None, [4]], "t": [["x"]]}),
]


def comparable_schema(path):
    schema = Schema.FromString(path.read_bytes())
    for features in (
        schema.feature,
        schema.string_domain,
        *(its.struct_domain.feature for its in schema.feature),
    ):
        if features:
            features.sort(key=lambda its: its.name)
    return schema


def exact_figures(statistics):
    found = {}
    for feature in statistics.datasets[0].features:
        common = getattr(feature, feature.WhichOneof("stats")).common_stats
        common.ClearField("num_values_histogram")
        numbers, strings = feature.num_stats, feature.string_stats
        is_finite = math.isfinite(numbers.min + numbers.max)  # Theirs has no mean otherwise.
        found[tuple(feature.path.step)] = (
            (feature.type, common, numbers.min, numbers.max, numbers.num_zeros, len(numbers.histograms)),
            (strings.unique, strings.invalid_utf8_count, [its.frequency for its in strings.top_values]),
            pytest.approx(
                [numbers.mean * is_finite, numbers.std_dev, strings.avg_length] if is_finite else [], 1e-5
            ),
        )
    return found


@pytest.mark.integration
@pytest.mark.skipif(not PYTHON.exists(), reason="`make test-integration` sets up .tfdv")
def test_it_loads_our_file_and_infers_the_same_schema(tmp_path, corpus):
    inputs = [MADE, *(tf_read(corpus / its["path"]) for its in corpus_files("example", "sequence_example"))]
    folders = [write(tmp_path / str(n) / "data", its).parent for n, its in enumerate(inputs) if its]
    for folder in folders:
        (folder / "ours.pb").write_bytes(tfr_beam.Dataset(folder / "data").stats().SerializeToString())
    run(PYTHON, "-c", SCRIPT, *folders)
    for folder in folders:
        assert comparable_schema(folder / "ours.schema") == comparable_schema(folder / "theirs.schema")
        ours, theirs = (
            exact_figures(DatasetFeatureStatisticsList.FromString((folder / name).read_bytes()))
            for name in ("ours.pb", "theirs.pb")
        )
        assert ours == {path: (*its[:2], its[2].expected) for path, its in theirs.items()}
