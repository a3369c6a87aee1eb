"""Records that are not Examples, against protobuf's own JSON."""

import json

import pytest
from google.protobuf import descriptor_pb2, json_format
from google.protobuf.struct_pb2 import Value
from tensorflow.core.util.event_pb2 import Event
from tensorflow_metadata.proto.v0 import statistics_pb2
from tensorflow_serving.apis.input_pb2 import ExampleListWithContext
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tests.support.data import example, put, tf_read, write
from tools.known_messages import descriptor_set

EVENT = Event(wall_time=1.5, step=-3, summary={"value": [{"tag": "loss", "simple_value": 0.25}]})


def as_json(kind, path):
    return [json.loads(json_format.MessageToJson(kind.FromString(payload))) for payload in tf_read(path)]


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        (Event, "events.out.*"),
        (PredictionLog, "prediction_logs-*"),
        (ExampleListWithContext, "*_elwc.tfrecord"),
    ],
)
def test_real_files_print_as_protobuf_gives_them(cli, corpus, real_folders, kind, pattern):
    option = f"--message {kind.DESCRIPTOR.full_name}"
    paths = [*corpus.rglob(pattern), *real_folders.rglob(pattern)]
    assert paths
    for path in paths:
        assert option in cli("read", path, status=1).err and option in cli("inspect", path).out
        ran = cli("read", path, *option.split())
        assert ran.rows == as_json(kind, path) and not ran.err
        assert cli("get", path, *option.split()).rows == ran.rows[:1]


def test_a_users_own_message(tmp_path, cli):
    kind = statistics_pb2.DatasetFeatureStatistics
    path = write(
        tmp_path / "in",
        [kind(name="é\x1b", num_examples=2**60, features=[{"path": {"step": ["a"]}}]).SerializeToString()],
    )
    files = list(descriptor_set([statistics_pb2]).file)

    def read(chosen, name=kind.DESCRIPTOR.full_name, status=0):
        descriptors = put(tmp_path / "set", descriptor_pb2.FileDescriptorSet(file=chosen).SerializeToString())
        return cli("read", path, "--message", name, "--descriptors", descriptors, status=status)

    assert read(files[::-1]).rows == as_json(kind, path)
    assert "lacks the imported file" in read(files[-1:], status=1).err
    assert f"did you mean '{kind.DESCRIPTOR.full_name}'?" in read(files, kind.__name__, status=2).err
    assert "not a descriptor set" in read([], status=1).err


def test_any_message_by_field_number(tmp_path, cli):
    path = write(
        tmp_path / "in", [EVENT.SerializeToString(), Value(string_value="\0").SerializeToString(), b"\xff"]
    )
    ran = cli("read", path, "--message=any", status=1)
    loss = {"1": ["loss"], "2": [{"fixed32": 0x3E800000, "float": 0.25}]}
    assert ran.rows == [
        {"1": [{"fixed64": 0x3FF8 << 48, "float": 1.5}], "2": [-3], "5": [{"1": [loss]}]},
        {"3": [{"b64": "AA=="}]},
    ]
    assert "not a protobuf message" in ran.err and "--raw" in ran.err


def test_the_wrong_message_is_never_printed_in_silence(tmp_path, cli):
    option = "--message=tensorflow.Event"
    assert (
        "not a tensorflow.Event" in cli("read", write(tmp_path / "a", [example(x=1)]), option, status=1).err
    )
    events = write(tmp_path / "b", [EVENT.SerializeToString()])
    said = cli("read", events, "--message=tensorflow.serving.PredictionLog", status=1).err
    assert "it is a TensorBoard event, so use `--message tensorflow.Event`" in said
    newer = cli("read", write(tmp_path / "c", [EVENT.SerializeToString() + b"\xf8\x07\x01"] * 2), option)
    assert newer.rows == as_json(Event, events) * 2 and newer.err.count("left out some fields") == 1
    for more in (["--flat"], ["--raw"], ["--features=x"]):
        cli("read", events, option, *more, status=2)
