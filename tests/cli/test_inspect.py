"""What `inspect` says of binary values, and of a folder of several sets."""

import io
import json
import wave

import numpy as np
import tensorflow as tf
from tensorflow.core.util.event_pb2 import Event

from tests.support.data import example, write


def lines(ran):
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def test_binary_values_are_described(tmp_path, cli):
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))
    jpeg = tf.io.encode_jpeg(np.zeros((48, 64, 3), np.uint8)).numpy()
    values = {
        "jpeg": jpeg,
        "png": tf.io.encode_png(np.zeros((2, 3, 1), np.uint8)).numpy(),
        "cut": jpeg[:20],
        "my tensor": tf.io.serialize_tensor(tf.eye(2)).numpy(),
        "inner": example(a=1, b="x"),
        "sound": sound.getvalue(),
    }
    path = write(tmp_path / "in", [example(values)])
    holds = {its["name"]: its["holds"] for its in json.loads(cli("inspect", path, "--json").out)["features"]}
    assert {name: text.rpartition(", ")[0] for name, text in holds.items()} == {
        "jpeg": "JPEG 64x48",
        "png": "PNG 3x2",
        "cut": "unknown bytes",
        "my tensor": "a float32 tensor [2, 2]",
        "inner": "a nested Example of 2 features",
        "sound": "WAV 8,000 Hz, 0.5 s",
    }
    shown = lines(cli("inspect", path))
    assert f"jpeg binary scalar 100% JPEG 64x48, {len(jpeg)} B" in shown
    assert shown[-1] == "To decode the tensors, add --tensors 'my tensor'"
    decoded = lines(cli("inspect", path, "--tensors=my tensor"))
    assert "my tensor float32 (serialized) [?, ?] 100% [[1.0, 0.0], [0.0, 1.0]]" in decoded


def test_each_shard_set_has_a_row_and_its_own_kind(tmp_path, cli):
    for n in range(2):
        write(tmp_path / f"rows-0000{n}-of-00002", [example(x=1)] * 3)
    write(tmp_path / "steps.tfrecord", [example({}, {"s": [1]})])
    write(tmp_path / "events.out.tfevents.1", [Event(wall_time=1, step=2).SerializeToString()])
    sets = json.loads(cli("inspect", tmp_path, "--json").out)["sets"]
    assert [(its["name"], its["files"], its["records"], its["record_type"]) for its in sets] == [
        ("events.out.tfevents.1", 1, 1, "tensorflow.Event"),
        ("rows-00000-of-00002, ...", 2, 6, "Example"),
        ("steps.tfrecord", 1, 1, "SequenceExample"),
    ]
    shown = lines(cli("inspect", tmp_path))
    assert "Set Files Size Records Kind" in shown and shown[-1].endswith("--message tensorflow.Event")


def test_an_empty_message_does_not_make_its_file_one_of_examples(tmp_path, cli):
    path = write(tmp_path / "in", [b"", b"\x28\x01"])
    assert json.loads(cli("inspect", path, "--json").out)["record_type"] == "other"
