"""Records that are not Examples, as JSON: by a message's descriptor, or by field number."""

import base64
import difflib
import json
import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, json_format, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfr_beam.codec.known_messages import KINDS, discard_unknown_fields, kind_of, known_files
from tfr_beam.errors import DataError, UsageError, quoted
from tfr_beam.storage import filesystem

ANY = "any"
MAX_DESCRIPTOR_BYTES, MAX_DEPTH = 256 << 20, 64
_VARINT, _FIXED64, _DELIMITED, _GROUP, _FIXED32 = 0, 1, 2, 3, 5
_HOW_TO_MAKE = "make one with `protoc --include_imports --descriptor_set_out=FILE`"


class NotThatMessage(Exception):
    pass


def _fixed(number: int, bits: int) -> dict[str, Any]:
    """The wire does not say whether these bits are an integer or a float, so both are given."""
    [as_float] = struct.unpack("<f" if bits == 32 else "<d", number.to_bytes(bits // 8, "little"))
    return {f"fixed{bits}": number, "float": as_float if math.isfinite(as_float) else json.dumps(as_float)}


def _delimited(data: bytes, depth: int) -> Any:
    """Text if it is printable, else a message if it parses as one, else bytes."""
    with suppress(UnicodeError):
        text = data.decode()
        # A message whose first field is text or another message begins with the byte of a newline.
        if (
            not text.startswith("\n")
            and "".join(text.split()).isprintable()
            and not set(text) & set("\v\f\x1c\x1d\x1e\x1f")
        ):
            return text
    with suppress(DecodeError):
        if depth < MAX_DEPTH:
            return _by_number(UnknownFieldSet(empty_pb2.Empty.FromString(data)), depth + 1)
    return {"b64": base64.b64encode(data).decode()}


def _by_number(fields: Any, depth: int = 0) -> dict[int, list[Any]]:
    values = defaultdict(list)
    for field in fields:
        value = field.data
        if field.wire_type == _DELIMITED:
            value = _delimited(value, depth)
        elif field.wire_type == _GROUP:
            value = _by_number(value, depth + 1)
        elif field.wire_type == _VARINT:
            value -= value >> 63 << 64  # A negative integer is written as its 64 bits.
        else:
            value = _fixed(value, 64 if field.wire_type == _FIXED64 else 32)
        values[field.field_number].append(value)
    return values


def _users_files(path: str) -> list[Any]:
    with suppress(DecodeError):
        data = filesystem.read_bytes(filesystem.normalise(path), MAX_DESCRIPTOR_BYTES)
        if files := descriptor_pb2.FileDescriptorSet.FromString(data).file:
            return list(files)
    raise DataError(f"{path}: not a descriptor set; {_HOW_TO_MAKE}")


def _pool_of(files: list[Any], source: str) -> Any:
    """The files may be in any order. What they import and lack is taken from the known ones."""
    available = {file.name: file for file in (*known_files(), *files)}
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            if name not in available:
                raise DataError(f"{source}: it lacks the imported file {quoted(name)}; {_HOW_TO_MAKE}")
            for imported in available[name].dependency:
                add(imported)
            pool.Add(available[name])

    try:
        for file in files:
            add(file.name)
    except (TypeError, RecursionError) as error:
        raise DataError(f"{source}: not a valid descriptor set: {error!s:.200}") from None
    return pool


def _names_in(messages: Any, prefix: str) -> Iterator[str]:
    for message in messages:
        yield (name := f"{prefix}.{message.name}".lstrip("."))
        yield from _names_in(message.nested_type, name)


def _message_class(name: str, descriptors: str | None) -> Any:
    files = _users_files(descriptors) if descriptors else known_files()
    pool = _pool_of(files, descriptors or "")
    try:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    except KeyError:
        names = [its for file in files for its in _names_in(file.message_type, file.package)]
        close = [its for its in names if its.endswith(f".{name}")] or difflib.get_close_matches(
            name, names, 1, 0.8
        )
        hint = f"did you mean {quoted(close[0])}?" if close else "give its full name, and its `descriptors=`"
        raise UsageError(
            f"the message {quoted(name)} is not {f'in {descriptors}' if descriptors else 'known'}; {hint}"
        ) from None


class MessageFormat:
    """`had_unknown_fields` says whether any record so far had fields that its JSON lacks."""

    def __init__(self, name: str, descriptors: str | None) -> None:
        self.name, self.had_unknown_fields = name, False
        self._class = empty_pb2.Empty if name == ANY else _message_class(name, descriptors)

    def line(self, payload: bytes) -> bytes:
        try:
            message = self._class.FromString(payload)
        except DecodeError:
            raise self._another(payload, "it does not parse as one") from None
        value = _by_number(UnknownFieldSet(message)) if self.name == ANY else self._named(message, payload)
        return json.dumps(value, separators=(",", ":")).encode() + b"\n"

    def _named(self, message: Any, payload: bytes) -> Any:
        if discard_unknown_fields(message):
            if not message.ListFields() or kind_of(payload) not in (None, self.name):
                raise self._another(payload, "it has other fields")
            self.had_unknown_fields = True
        try:
            return json_format.MessageToDict(message, descriptor_pool=message.DESCRIPTOR.file.pool)
        except (json_format.Error, DecodeError, TypeError, ValueError) as error:
            raise NotThatMessage(f"protobuf cannot print it: {error!s:.200}; try `--message any`") from None

    def _another(self, payload: bytes, why: str) -> NotThatMessage:
        if self.name == ANY:
            return NotThatMessage(f"not a protobuf message: {why}; `--raw` prints any payload")
        kind = kind_of(payload)
        advice = f"it is {KINDS[kind]}, so use `--message {kind}`" if kind else f"{why}; try `--message any`"
        return NotThatMessage(f"not a {self.name}: {advice}")
