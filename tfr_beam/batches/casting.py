"""Giving a batch the columns and types of a schema, or refusing it if a value would change."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.batches.conforming import kind_of
from tfr_beam.batches.nesting import is_list, with_items
from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.layout import Kind


def _as_type(name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values in another type of the same sort. Only a float may be rounded, to a narrower float."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        fields = _as_columns(
            f"{name}.", dict(zip(array.type.names, array.flatten(), strict=True)), kind, len(array)
        )
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if is_list(kind) and is_list(array.type):
        return with_items(array, _as_type(name, array.flatten(), kind.value_type)).cast(kind)
    given, due = kind_of(array.type), kind_of(kind)
    try:
        if pa.types.is_nested(kind) or (given == Kind.BYTES) != (due == Kind.BYTES):
            raise pa.ArrowInvalid(f"it is {array.type}")
        result = array.cast(kind)
        is_narrowed = pa.types.is_floating(array.type) and pa.types.is_floating(kind)
        if is_narrowed and not pc.is_finite(result).equals(pc.is_finite(array)):
            raise pa.ArrowInvalid("a value is too large")
        return result
    except pa.ArrowException as error:
        raise DataError(f"column {quoted(name)} does not fit its type, {kind}: {error!s:.200}") from None


def _as_columns(
    path: str, columns: Mapping[str, pa.Array], fields: Iterable[pa.Field], rows: int
) -> list[pa.Array]:
    due = {field.name: field.type for field in fields}
    for name in columns.keys() - due.keys():
        raise DataError(f"there is a column {quoted(path + name)}, which the schema does not have")
    return [_as_type(path + name, columns.get(name, pa.nulls(rows)), kind) for name, kind in due.items()]


def with_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch with these columns, of which those that it lacks are null."""
    if batch.schema.remove_metadata().equals(schema, check_metadata=True):
        return batch
    columns = _as_columns(
        "", dict(zip(batch.schema.names, batch.columns, strict=True)), schema, batch.num_rows
    )
    return pa.RecordBatch.from_arrays(columns, schema=schema)
