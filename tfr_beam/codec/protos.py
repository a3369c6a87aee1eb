"""Protobuf's view of Examples, for the records that the kernels find odd.

TensorFlow's own classes cannot be imported without TensorFlow, so the messages are declared here.
Map entries are plain messages, because protobuf's Python runtime hides one that has an unknown field.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfr_beam.codec.known_messages import KINDS, discard_unknown_fields, kind_of

# Each message's fields, numbered from 1. `*` repeats a field, and `?` puts it in the message's oneof.
_MESSAGES = {
    "BytesList": ["*bytes value"],
    "FloatList": ["*float value"],
    "Int64List": ["*int64 value"],
    "Feature": ["?BytesList bytes_list", "?FloatList float_list", "?Int64List int64_list"],
    "FeatureEntry": ["?string key", " Feature value"],
    "Features": ["*FeatureEntry entry"],
    "FeatureList": ["*Feature feature"],
    "FeatureListEntry": ["?string key", " FeatureList value"],
    "FeatureLists": ["*FeatureListEntry entry"],
    "Record": [" Features context", " FeatureLists feature_lists"],
}


@cache
def message(name: str, oneofs: bool = True) -> Any:
    """A message's class. Without `oneofs`, a later kind does not replace an earlier one."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message_name)
        for number, text in enumerate(fields, 1):
            type_name, field_name = text[1:].split()
            field = declared.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if text[0] == "*" else field.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
            if oneofs and text[0] == "?":
                field.oneof_index = 0
        if oneofs and fields[0][0] == "?":
            declared.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


class NotAnExample(Exception):
    pass


def _not_an_example(payload: bytes, why: str) -> NotAnExample:
    if kind := kind_of(payload):
        why, advice = f"it is {KINDS[kind]}", f"`tfr-read --message {kind}` prints it"
    else:
        advice = "`tfr-read --message any` prints any message, and `--raw` any payload"
    return NotAnExample(f"not an Example or SequenceExample: {why}; {advice}")


def _is_another_message(record: Any, had_unknown_fields: bool) -> bool:
    """Protobuf parses almost anything as an Example, but then finds no values, and other things."""
    features = [entry.value for entry in record.context.entry]
    features += [step for entry in record.feature_lists.entry for step in entry.value.feature]
    if any(feature.WhichOneof("kind") for feature in features):
        return False
    # In a list of Examples, each nested entry is taken for a name, and its tag reads as a newline.
    entries = (*record.context.entry, *record.feature_lists.entry)
    return had_unknown_fields or any(
        entry.key.startswith("\n") and not entry.HasField("value") for entry in entries
    )


def rewritten(payload: bytes) -> bytes:
    """The same record in an encoding that the kernels read, by protobuf's merge rules."""
    try:
        record = message("Record").FromString(payload)
    except DecodeError:
        raise _not_an_example(payload, "it does not parse as one") from None
    if _is_another_message(record, discard_unknown_fields(record)):
        raise _not_an_example(payload, "it is another kind of message")
    result = message("Record")()
    for descriptor, part in record.ListFields():
        target = getattr(result, descriptor.name)
        target.SetInParent()
        for key, value in {entry.key: entry.value for entry in part.entry}.items():
            target.entry.add(key=key, value=value)
    return bytes(result.SerializeToString())


def rewritten_if_lossless(payload: bytes) -> bytes | None:
    """As `rewritten`, but None for a payload that has any field that an Example does not."""
    with suppress(DecodeError, NotAnExample):
        if not discard_unknown_fields(message("Record", oneofs=False).FromString(payload)):
            return rewritten(payload)
    return None
