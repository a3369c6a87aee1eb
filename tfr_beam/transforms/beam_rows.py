"""Record batches to Beam's Rows."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Optional

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint

from tfr_beam.batches.casting import with_schema
from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.nesting import MAX_DEPTH, is_list
from tfr_beam.batches.python_columns import tuples_of
from tfr_beam.errors import DataError, UsageError, listed, quoted
from tfr_beam.formats.row_names import row_names
from tfr_beam.schema.layout import Layout, holds_feature_lists
from tfr_beam.schema.sources import NEEDS_A_SCHEMA, as_layout
from tfr_beam.transforms.decoding import DecodeExamples
from tfr_beam.transforms.element_types import Form, Taking, row_type_of
from tfr_beam.transforms.upstream import transform_giving

# Beam's own types. It has none for the others, such as uint64, whose values it pickles.
BEAM_TYPES = {
    pa.int64(): np.int64,
    pa.int32(): np.int32,
    pa.int16(): np.int16,
    pa.int8(): np.int8,
    pa.float32(): np.float32,
    pa.float64(): np.float64,
    pa.string(): str,
    pa.binary(): bytes,
    pa.bool_(): bool,
}
_WIDENED = {pa.uint8(): np.int16, pa.uint16(): np.int32, pa.uint32(): np.int64}
_WIDENED |= {pa.large_string(): str, pa.large_binary(): bytes}


def _hint(kind: pa.DataType, null_levels: int, is_optional: bool) -> Any:
    """The items of lists can be null for `null_levels` down."""
    if pa.types.is_struct(kind):
        hint = _row_type([(field, True) for field in kind], null_levels)
    elif is_list(kind):
        hint = Sequence[_hint(kind.value_type, null_levels - 1, null_levels > 0)]  # type: ignore[misc]
    else:
        hint = (BEAM_TYPES | _WIDENED).get(kind, Any)
    return Optional[hint] if is_optional and hint is not Any else hint  # noqa: UP045


def _row_type(fields: Sequence[tuple[pa.Field, bool]], null_levels: int) -> Any:
    """For fields, each with whether it can be null. A step of a feature list always can."""
    hints = (
        _hint(its.type, max(null_levels, holds_feature_lists(its)), is_optional)
        for its, is_optional in fields
    )
    return RowTypeConstraint.from_fields(
        list(zip(row_names([its.name for its, _ in fields]), hints, strict=True))
    )


def _classes(hint: Any, kind: pa.DataType) -> Iterator[tuple[pa.DataType, type]]:
    """The class of the Rows for each struct inside a type."""
    while not (row := row_type_of(hint)) and getattr(hint, "__args__", None):
        hint = hint.__args__[0]
    while is_list(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind):
        yield kind, row.user_type
        for (_, its), field in zip(row._fields, kind, strict=True):
            yield from _classes(its, field.type)


class _ToRows(beam.DoFn):
    def __init__(self, schema: pa.Schema, beam_schema: bytes, required: list[str]) -> None:
        self._schema, self._beam_schema, self._required = schema, beam_schema, required

    def setup(self) -> None:
        row = schemas.named_tuple_from_schema(schemas.schema_pb2.Schema.FromString(self._beam_schema))
        self._classes = dict(_classes(row, pa.struct(self._schema)))
        self._make = self._maker(pa.struct(self._schema))

    def _maker(self, kind: pa.DataType) -> Callable[[Iterable[tuple[Any, ...]]], Iterable[Any]]:
        return functools.partial(map, tuple.__new__, repeat(self._classes[kind]))

    def process(self, element: Any) -> Iterator[Any]:
        for batch in batches_of(element):
            if absent := [name for name in self._schema.names if batch.schema.get_field_index(name) < 0]:
                raise DataError(
                    f"the batches lack {listed(absent)}; give ToBeamRows the schema that they have"
                )
            batch = with_schema(batch, self._schema)
            for name in (name for name in self._required if batch.column(name).null_count):
                raise DataError(f"column {quoted(name)} has a null, but its schema requires a value")
            yield from self._make(tuples_of(batch.columns, batch.num_rows, self._maker))


class ToBeamRows(Taking):
    """Record batches to Rows that have a Beam schema, for `GroupBy`, `Select`, SQL and DataFrames.

        p | ReadExamples("data/", "schema.pbtxt") | ToBeamRows() | beam.GroupBy("driver")

    A name that a Row cannot have is changed, as `image/encoded` is to `image_encoded`. `EncodeExamples` and
    the writers change it back.

    Args:
        schema: A schema file, a Schema, a feature spec or a `pyarrow.Schema`. Straight after `ReadExamples`
            or `DecodeExamples`, the columns are those of that step, and this can be left out.
    """

    takes = (Form.BATCHES,)

    def __init__(self, schema: Any = None) -> None:
        super().__init__()
        self._schema = schema
        self.columns = pa.schema([])  # Once it is applied.

    def _columns_of(self, batches: beam.PCollection) -> Layout | pa.Schema:
        decoder = transform_giving(batches, DecodeExamples)
        if decoder and isinstance(decoder.layout, Layout):
            return decoder.layout
        if self._schema is None and not decoder:
            raise UsageError(
                "ToBeamRows needs a `schema=`, unless it comes straight after the step that decodes"
            )
        if self._schema is None or isinstance(self._schema, beam.PCollection):
            raise UsageError(f"ToBeamRows {NEEDS_A_SCHEMA}")
        return (
            self._schema.remove_metadata() if isinstance(self._schema, pa.Schema) else as_layout(self._schema)
        )

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        if isinstance(columns := self._columns_of(batches), Layout):
            schema, given, any_null = columns.arrow_schema(), columns.as_given(), bool(columns.projection)
            features = (its for its in (*given.columns, *given.key_columns()) if not its.key.in_lists)
            required = [its.key.name for its in features if not its.is_nullable]
        else:
            schema, any_null, required = columns, True, [its.name for its in columns if not its.nullable]
        never_null = set(required)
        row = _row_type([(its, its.name not in never_null) for its in schema], MAX_DEPTH * any_null)
        self.columns = schema
        step = _ToRows(schema, schemas.schema_from_element_type(row).SerializeToString(), required)
        return batches | beam.ParDo(step).with_output_types(row)
