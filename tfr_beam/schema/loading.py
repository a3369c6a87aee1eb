"""Reading and writing tensorflow-metadata Schema files."""

import difflib
import os
import re
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pool, text_format
from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import DataError, StorageError, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import PathLike
from tfr_beam.writing.schema_file import strip_marker

Schema = Any  # schema_pb2.Schema, which has no type information.
IN_A_FOLDER = "schema.pbtxt"
BESIDE_THE_DATA = ("_schema.pb", "_inferred_schema.pb")
# These are looked for in a folder that is named as a schema.
IN_ANY_FOLDER = (IN_A_FOLDER, "schema.pb", *BESIDE_THE_DATA)
MAX_BYTES = 256 << 20
MAX_UNKNOWN_FIELDS = 20

# The fields that decide the columns. An unknown field that resembles one is a mistake, not a novelty.
_DECISIVE = (
    "feature name type shape dim size presence min_fraction value_count max deprecated lifecycle_stage "
    "annotation tag struct_domain sparse_feature tensor_representation_group default_value"
)
# Earlier releases of tensorflow-metadata wrote these fields.
_REMOVED_FIELDS = ("generate_legacy_feature_spec", "location_constraint_regex")
_UNKNOWN_FIELD = re.compile(r'Message type "([\w.]+)" has no field named "(\w+)"')
_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"(?:(?:{_STRING})\s*)+|#.*|[-+.\w]+|[\s\S]")


def _without(text: str, field: str) -> str:
    """The text less each use of one field. Protobuf can skip only all unknown fields, misspelt ones too."""
    kept, depth, skipping, last = [], 0, False, ""
    for token in _TOKEN.findall(text):
        skipping |= token == field and last != ":"
        kept.append("\n" * token.count("\n") if skipping or (last == "" and token in ",;") else token)
        if token.isspace() or token[0] == "#":
            continue
        last = token
        if skipping and token not in (field, ":"):
            depth += (token in "{<[") - (token in "}>]")
            skipping, last = depth > 0, ""
    return "".join(kept)


def _suggest_field(message_type: str, field: str) -> str | None:
    """Return the field of `message_type` that the unknown `field` most resembles, if any."""
    names = list(descriptor_pool.Default().FindMessageTypeByName(message_type).fields_by_name)
    matches = difflib.get_close_matches(field.lower(), names, 1, 0.5)
    return matches[0] if matches else None


def _make_parse_error(path: str, error: text_format.ParseError, suggestion: str | None) -> DataError:
    reason = str(error) if len(str(error)) < 240 else f"{str(error)[:120]} ... {str(error)[-120:]}"
    hint = f" Did you mean {suggestion}?" if suggestion else ""
    return DataError(f"{path}: not a valid schema: line {reason}{hint}")


def _from_text(text: str, path: str, strict: bool) -> Schema:
    """Parse `text`. Each unknown field is vetted and removed, so that the next parse finds the next one."""
    skipped: list[str] = []
    remaining_text = text
    while True:
        try:
            schema = text_format.Parse(remaining_text, schema_pb2.Schema())
            if skipped:  # Removal also dropped valid uses of those names in other message types.
                schema = text_format.Parse(text, schema_pb2.Schema(), allow_unknown_field=True)
            break
        except RecursionError:
            raise DataError(f"{path}: not a valid schema: it is nested too deeply") from None
        except text_format.ParseError as error:
            if not (match := _UNKNOWN_FIELD.search(str(error))):
                raise _make_parse_error(path, error, None) from None
            message_type, field = match.groups()
            is_refused = (
                (strict and field not in _REMOVED_FIELDS)
                or difflib.get_close_matches(field.lower(), _DECISIVE.split(), 1, 0.75)
                or field in skipped
                or len(skipped) == MAX_UNKNOWN_FIELDS
            )
            if is_refused:
                raise _make_parse_error(path, error, _suggest_field(message_type, field)) from None
            skipped.append(field)
            remaining_text = _without(remaining_text, field)
    if skipped and not schema.feature:
        raise DataError(f"{path}: not a tensorflow-metadata Schema: it has {listed(skipped)} and no features")
    return schema


def _parse(data: bytes, path: str, strict: bool = False) -> Schema:
    data = strip_marker(data)
    try:
        return _from_text(data.decode("utf-8-sig"), path, strict)
    except (UnicodeDecodeError, DataError) as error:
        with suppress(DecodeError):
            schema = schema_pb2.Schema.FromString(data)
            if any(feature.HasField("type") for feature in schema.feature):
                return schema
        if isinstance(error, DataError) and not re.search(rb"[\0-\x08\x0e-\x19]", data):
            raise
        raise DataError(
            f"{path}: not a tensorflow-metadata Schema, either in binary or as UTF-8 text"
        ) from None


def _file_in(folder: str) -> str | None:
    """The schema file in a folder, or None if this is no folder."""
    catalog = Catalog()
    if not ((entry := catalog.entry(folder)) and entry.is_folder):
        return None
    for name in IN_ANY_FOLDER:
        if catalog.entry(path := os.path.join(folder, name)):
            return path
    raise StorageError(f"{folder} is a folder with no {IN_A_FOLDER}; name a schema file")


def load_schema(path: PathLike, *, strict: bool = False) -> Schema:
    """Load a binary or text Schema.

    Args:
        path: A file of any name, or a directory such as TFX writes.
        strict: Refuse all unknown fields of a text schema. By default they are skipped, unless they
            resemble a field that determines a column.

    Returns:
        The Schema, which has at least one feature.

    Raises:
        DataError: The file is not a valid Schema.
        StorageError: The file cannot be read, or the directory has no schema.
    """
    name = filesystem.normalise(path)
    try:
        schema = _parse(filesystem.read_bytes(name, MAX_BYTES), name, strict)
    except StorageError:
        if (inside := _file_in(name)) is None:
            raise
        return load_schema(inside, strict=strict)
    if not schema.feature and (inside := _file_in(name)):  # It was an empty object that stands for a folder.
        return load_schema(inside, strict=strict)
    if not schema.feature:
        raise DataError(f"{name}: the schema has no features")
    return schema


def same_schema(a: bytes, b: bytes) -> bool:
    """Whether two files' bytes are one schema, in whatever form."""
    with suppress(DataError):
        return a == b or bool(_parse(a, "") == _parse(b, ""))
    return False


def parse_schema_file(schema_path: PathLike) -> Schema:
    """Load a binary Schema file. A text one loads too."""
    return load_schema(schema_path)


def parse_schema_txt_file(schema_path: PathLike) -> Schema:
    """Load a text Schema file. A binary one loads too."""
    return load_schema(schema_path)


def schema_text(schema: Schema) -> str:
    return str(text_format.MessageToString(schema, as_utf8=True))


def schema_bytes(schema: Schema, path: str) -> bytes:
    """What a file of this name holds: text, or binary if the name ends in `.pb`."""
    return (
        schema.SerializeToString(deterministic=True) if path.endswith(".pb") else schema_text(schema).encode()
    )
