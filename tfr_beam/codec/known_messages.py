"""TensorFlow's other messages that are found in TFRecords, without importing TensorFlow.

`known_messages.pb` is a descriptor set that `make generate` takes from TensorFlow and TensorFlow Serving,
which are under the Apache License 2.0.
"""

from contextlib import suppress
from functools import cache
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

TENSOR = "tensorflow.TensorProto"
# The kinds of record that are known by sight, and what people call them.
KINDS = {
    "tensorflow.Event": "a TensorBoard event",
    "tensorflow.serving.PredictionLog": "a PredictionLog",
    "tensorflow.serving.ExampleListWithContext": "a ranking list",
}


@cache
def known_files() -> list[Any]:
    """The descriptors of the files, each after those that it imports."""
    data = resources.files(__package__).joinpath("known_messages.pb").read_bytes()
    return list(descriptor_pb2.FileDescriptorSet.FromString(data).file)


@cache
def known_pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in known_files():
        pool.Add(file)
    return pool


@cache
def known_message(name: str) -> Any:
    return message_factory.GetMessageClass(known_pool().FindMessageTypeByName(name))


def discard_unknown_fields(message: Any) -> bool:
    """Returns whether there were any."""
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return bool(message.ByteSize() != size)


def parsed_exactly(name: str, payload: bytes) -> Any:
    """The payload as this message, or None if it is empty or has anything that the message does not."""
    with suppress(DecodeError):
        message = known_message(name).FromString(payload)
        return None if discard_unknown_fields(message) or not payload else message
    return None


def kind_of(payload: bytes) -> str | None:
    """The full name of the one of KINDS that a payload is."""
    return next((name for name in KINDS if parsed_exactly(name, payload) is not None), None)
