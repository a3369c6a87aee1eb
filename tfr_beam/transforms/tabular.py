"""Batches, dicts or Rows as the batches that JSON, Parquet and BigQuery are written from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from tfr_beam.batches.casting import with_schema
from tfr_beam.batches.inferring import batch_of_dicts, common_schema
from tfr_beam.formats.row_names import Renamed
from tfr_beam.schema.layout import Layout
from tfr_beam.transforms.decoding import DecodeExamples, ToRows
from tfr_beam.transforms.element_types import Form, form_of
from tfr_beam.transforms.encoding import EncodeExamples, gathered
from tfr_beam.transforms.from_rows import declared_columns, dict_of, is_row, names_to_restore
from tfr_beam.transforms.ledger import in_one_window
from tfr_beam.transforms.shards import write_pieces
from tfr_beam.transforms.upstream import input_of, transform_giving
from tfr_beam.writing.output import Output

_LOOSE, _COLUMNS = "loose", "columns"


def _sorted_out(element: Any) -> Any:
    return beam.TaggedOutput(_LOOSE, element) if isinstance(element, Mapping) or is_row(element) else element


def _batch_of(rows: list[Any], renamed: Renamed) -> pa.RecordBatch:
    return batch_of_dicts([its if isinstance(its, Mapping) else dict_of(its, renamed) for its in rows])


def _batch_and_columns(rows: list[Any], renamed: Renamed) -> Iterator[Any]:
    yield (batch := _batch_of(rows, renamed))
    yield beam.TaggedOutput(_COLUMNS, batch.schema)


def _known_columns(rows: beam.PCollection, renamed: Renamed) -> pa.Schema | None:
    if transform_giving(rows, ToRows):
        decoder = transform_giving(input_of(rows, ToRows), DecodeExamples)
        return decoder.layout.arrow_schema() if decoder and isinstance(decoder.layout, Layout) else None
    return declared_columns(rows, renamed)


class _OfLooseRows(beam.PTransform):
    """Dicts or Rows to batches that all have the same columns."""

    def __init__(self, schema: Any) -> None:
        super().__init__()
        self._schema = schema

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        if self._schema is not None:  # By way of Examples, so that a schema means what it does everywhere.
            return rows | EncodeExamples(self._schema) | DecodeExamples(self._schema)
        renamed = names_to_restore(rows)
        if (columns := _known_columns(rows, renamed)) is not None:
            batches = gathered(rows) | beam.Map(_batch_of, renamed)
        else:  # Only all the rows can show a column's type, so the runner holds the batches until then.
            step = beam.FlatMap(_batch_and_columns, renamed).with_output_types(Any)
            batches, schemas = gathered(rows) | step.with_outputs(_COLUMNS, main="batches")
            columns = AsSingleton(schemas | beam.CombineGlobally(common_schema).with_output_types(Any))
        return batches | beam.Map(with_schema, columns).with_output_types(pa.RecordBatch)


def convert_to_batches(elements: beam.PCollection, schema: Any) -> list[beam.PCollection]:
    """Return one or two PCollections of batches in the global window, which together hold `elements`.

    If Beam does not know the elements' type, the batches among them go one way and all else another.
    Those two are not flattened, since a runner may then hold the batches.
    """
    elements = in_one_window(elements)
    if (form := form_of(elements)) == Form.BATCHES:
        return [elements]
    if form in (Form.DICTS, Form.ROWS):
        return [elements | "Batches" >> _OfLooseRows(schema)]
    sort = beam.Map(_sorted_out).with_output_types(Any)
    batches, loose = elements | "SortOut" >> sort.with_outputs(_LOOSE, main="batches")
    batches.element_type = pa.RecordBatch
    return [batches, loose | "Batches" >> _OfLooseRows(schema)]


def pieces_of(
    elements: beam.PCollection, schema: Any, output: Output, routes: Mapping[str, int] | None = None
) -> beam.PCollection:
    """The first step of writing, for elements of any of the three forms."""
    return write_batch_pieces(convert_to_batches(elements, schema), output, routes)


def write_batch_pieces(
    branches: Sequence[beam.PCollection], output: Output, routes: Mapping[str, int] | None = None
) -> beam.PCollection:
    """Write the result of `convert_to_batches` as the pieces of `output`, and return their descriptions."""
    parts = zip(branches, ("", "OfRows"), strict=False)
    first, *others = (write_pieces(batches, output, routes, label) for batches, label in parts)
    return (first, *others) | beam.Flatten() if others else first
