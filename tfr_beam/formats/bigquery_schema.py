"""How Arrow columns become BigQuery columns: legal names, and a STRUCT between nested lists."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.nesting import is_list
from tfr_beam.errors import DataError, quoted
from tfr_beam.formats.parquet import ParquetFormat
from tfr_beam.schema.layout import holds_feature_lists

Field = dict[str, Any]  # A column as BigQuery's API and `bq` spell it.
MAX_NAME, MAX_DESCRIPTION, MAX_COLUMNS, MAX_NESTING = 300, 1024, 10_000, 15
ITEM = "value"
RENAMED = "TFRecord feature: "
_ORIGINAL = b"tfr_beam.name"
_RESERVED = (
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TYPE",
    "_CHANGE_TIMESTAMP",
)
_UINT64 = pa.decimal128(20, 0)
_TYPES = (
    (pa.types.is_int64, "INTEGER"),
    (lambda t: t == _UINT64, "NUMERIC"),
    (lambda t: t in (pa.float32(), pa.float64()), "FLOAT"),
    (lambda t: t in (pa.string(), pa.large_string()), "STRING"),
    (lambda t: t in (pa.binary(), pa.large_binary()), "BYTES"),
    (pa.types.is_boolean, "BOOLEAN"),
    (pa.types.is_date32, "DATE"),
    (lambda t: pa.types.is_timestamp(t) and t.unit in ("ms", "us"), "TIMESTAMP"),
)
_SYNONYMS = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}


def nearest_legal(name: str) -> str:
    legal = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not legal or legal[0].isdigit():
        legal = f"_{legal}"
    return (f"f{legal}" if legal.upper().startswith(_RESERVED) else legal)[:MAX_NAME]


def legal_names(
    names: Sequence[str],
    make_legal: Callable[[str], str] = nearest_legal,
    fold: Callable[[str], str] = str.lower,
) -> list[str]:
    """Legal names that differ in any letter case, and that do not depend on the order of `names`.

    A legal name stays, if it is the first in lower-case order of those that differ only in case.
    Any other that would clash ends in a hash of the original. Where other rules hold than BigQuery's,
    `make_legal` gives the nearest legal name, and `fold` what must differ between two.
    """
    nearest = {name: make_legal(name) for name in names}
    wanted = Counter(fold(legal) for legal in nearest.values())
    taken: set[str] = set()
    result = {}
    for name in sorted(nearest, key=lambda name: (nearest[name] != name, name.swapcase())):
        legal, digest = nearest[name], name.encode()
        clash = fold(legal) in taken or (legal != name and wanted[fold(legal)] > 1)
        while clash:
            digest = hashlib.sha256(digest).digest()
            legal = f"{nearest[name][: MAX_NAME - 9]}_{digest[:4].hex()}"
            clash = fold(legal) in taken or fold(legal) in wanted
        taken.add(fold(legal))
        result[name] = legal
    return [result[name] for name in names]


def _staged_fields(fields: Iterable[pa.Field], steps: bool = False) -> list[pa.Field]:
    fields = list(fields)
    return [
        pa.field(
            name,
            _staged_type(field.type, steps, holds_feature_lists(field)),
            metadata=None if name == field.name else {_ORIGINAL: field.name},
        )
        for field, name in zip(fields, legal_names([field.name for field in fields]), strict=True)
    ]


def _staged_type(kind: pa.DataType, steps: bool = False, feature_lists: bool = False) -> pa.DataType:
    """An array can hold neither arrays nor nulls, so inner lists, and all steps, go inside a struct."""
    if pa.types.is_struct(kind):
        return pa.struct(_staged_fields(kind, feature_lists))
    if pa.types.is_integer(kind):  # BigQuery's one integer is signed, so a uint64 needs a NUMERIC.
        return _UINT64 if kind == pa.uint64() else pa.int64()
    if pa.types.is_timestamp(kind):  # With no zone, Parquet would call it a local time.
        return pa.timestamp("us", "UTC")
    if not is_list(kind):
        return kind
    item = _staged_type(kind.value_type)
    return pa.list_(pa.struct([(ITEM, item)]) if is_list(item) or steps else item)


def staged_schema(schema: pa.Schema) -> pa.Schema:
    """The schema of the Parquet files that BigQuery loads."""
    return pa.schema(_staged_fields(schema))


def _convert(array: pa.Array, target: pa.DataType, column: str) -> pa.Array:
    if pa.types.is_struct(target):
        if not pa.types.is_struct(array.type):
            return pa.StructArray.from_arrays([_convert(array, target[0].type, column)], fields=list(target))
        children = [_convert(child, f.type, column) for child, f in zip(array.flatten(), target, strict=True)]
        return pa.StructArray.from_arrays(
            children, fields=list(target), mask=array.is_null() if array.null_count else None
        )
    if not is_list(target):
        return array if array.type == target else array.cast(target)
    if not pa.types.is_list(array.type) or array.offset:
        array = pa.concat_arrays([array.cast(pa.list_(array.type.value_type))])
    items = _convert(array.values, target.value_type, column)
    converted = pa.Array.from_buffers(target, len(array), array.buffers()[:2], children=[items])
    if items.null_count and converted.flatten().null_count:
        raise DataError(f"column {quoted(column)} has a null inside a list, which BigQuery cannot store")
    return converted


def _table_field(field: pa.Field, depth: int) -> Field:
    kind = field.type.value_type if is_list(field.type) else field.type
    name = "RECORD" if pa.types.is_struct(kind) else next((name for test, name in _TYPES if test(kind)), None)
    if name is None:
        raise DataError(f"column {quoted(field.name)} has the type {kind}; cast it to one that BigQuery has")
    result: Field = {
        "name": field.name,
        "type": name,
        "mode": "REPEATED" if is_list(field.type) else "NULLABLE",
    }
    if field.metadata and _ORIGINAL in field.metadata:
        result["description"] = (RENAMED + field.metadata[_ORIGINAL].decode())[:MAX_DESCRIPTION]
    if name == "RECORD":
        if depth == MAX_NESTING:
            raise DataError(
                f"column {quoted(field.name)} is nested over BigQuery's limit of {MAX_NESTING} levels"
            )
        result["fields"] = [_table_field(child, depth + 1) for child in kind]
    return result


def walk(fields: Iterable[Field], prefix: str = "") -> Iterator[tuple[str, Field]]:
    for column in fields:
        yield prefix + column["name"], column
        yield from walk(column.get("fields", ()), f"{prefix}{column['name']}.")


def table_fields(staged: pa.Schema) -> list[Field]:
    """The table's schema, from that of the staged files."""
    fields = [_table_field(field, 0) for field in staged]
    if not 0 < (count := sum(1 for _ in walk(fields))) <= MAX_COLUMNS:
        remedy = "choose some with `features=`" if count else "there are no features, so name a schema"
        raise DataError(
            f"a BigQuery table has 1 to {MAX_COLUMNS:,} columns, but this one needs {count:,}; {remedy}"
        )
    return fields


def original_name(column: Field) -> str | None:
    description = column.get("description") or ""
    return description.removeprefix(RENAMED) if description.startswith(RENAMED) else None


def renamings(fields: Iterable[Field]) -> list[str]:
    return [
        f"{name} -> {path}" for path, column in walk(fields) if (name := original_name(column)) is not None
    ]


def _format_type(column: Field) -> str:
    mode = column.get("mode") or "NULLABLE"
    return f"{mode} {_SYNONYMS.get(column['type'], column['type'])}".removeprefix("NULLABLE ")


def find_replaced_columns(data_fields: Iterable[Field], existing_fields: Iterable[Field]) -> list[str]:
    """Return the paths of the table's columns that the data lacks, or has with another type or feature."""
    data_columns = {path.lower(): column for path, column in walk(data_fields)}
    return [
        path
        for path, existing in walk(existing_fields)
        if (column := data_columns.get(path.lower())) is None
        or _format_type(column) != _format_type(existing)
        or original_name(existing) not in (None, original_name(column))
    ]


def misfits(ours: Iterable[Field], theirs: Iterable[Field]) -> Iterator[str]:
    """Each reason why our rows cannot be added to a table with their columns."""
    table = {path.lower(): (path, column) for path, column in walk(theirs)}
    for path, column in walk(ours):
        _, existing = table.pop(path.lower(), (None, None))
        if existing is None:
            yield f"{path} is not in the table"
        elif _format_type(column) != _format_type(existing):
            yield f"{path} is {_format_type(column)} in the data and {_format_type(existing)} in the table"
        elif original_name(existing) not in (None, original_name(column)):
            original = quoted(original_name(existing) or "")
            yield f"{path} holds the feature {original} in the table, and another in the data"
    yield from (
        f"{path} is REQUIRED, and not in the data"
        for path, c in table.values()
        if c.get("mode") == "REQUIRED"
    )


@dataclass
class StagingFormat(ParquetFormat):
    """Parquet as BigQuery loads it."""

    _schemas: tuple[pa.Schema, pa.Schema] | None = field(default=None, repr=False, compare=False)

    def chunks(self, element: Any) -> list[pa.RecordBatch]:
        return [self._staged(batch) for batch in batches_of(element)]

    def with_columns(self, columns: pa.Schema) -> ParquetFormat:
        return super().with_columns(staged_schema(columns))

    def _staged(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._schemas is None or not batch.schema.equals(self._schemas[0]):
            self._schemas = batch.schema, staged_schema(batch.schema)
            table_fields(self._schemas[1])
        target = self._schemas[1]
        arrays = [_convert(array, f.type, f.name) for array, f in zip(batch.columns, target, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=target)
