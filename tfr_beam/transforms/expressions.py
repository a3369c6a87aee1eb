"""The transforms that take SQL: for serialized records, and for record batches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.analysis.sieve import rows_matching
from tfr_beam.analysis.sql.columns import fields_of
from tfr_beam.analysis.sql.names import may_refer_to
from tfr_beam.analysis.sql.query import Failures, despite_failures
from tfr_beam.analysis.sql.select import SelectList
from tfr_beam.analysis.sql.where import Condition
from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.python_values import row_as_json
from tfr_beam.batches.rows import row_of
from tfr_beam.errors import BadRecord, Place, UsageError, quoted
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.buffered_stream import BufferedStream
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.block import Block
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Content, Layout
from tfr_beam.transforms.choosing import Chooser, Rewrite, Sift
from tfr_beam.transforms.dead_letters import Discarding
from tfr_beam.transforms.decoding import (
    DecodeExamples,
    layout_for,
    loaded_if_in_memory,
    partitions_of,
    sources_of,
)
from tfr_beam.transforms.element_types import Form
from tfr_beam.transforms.read_examples import ReadExamples
from tfr_beam.transforms.reading import ListingReader
from tfr_beam.transforms.reporting import Salvaging, count, set_aside
from tfr_beam.transforms.upstream import transform_giving


def _bound(criteria: Criteria, schema: pa.Schema) -> Any:
    if criteria.select:
        return criteria.select.bound_to(schema, criteria.select.sources(fields_of(schema)))
    return criteria.where and criteria.where.bound_to(schema)


def _check_operand_types(criteria: Criteria, schema: pa.Schema, full_input_layout: Layout) -> None:
    """Raise if an operand has another type in `schema` than it has in the input with no files skipped."""
    expected_fields = fields_of(full_input_layout.arrow_schema())
    operand_names = criteria.select.names if criteria.select else criteria.list_names()
    for key, field in fields_of(schema).items():
        if may_refer_to(operand_names, key) and not field.equals(expected_fields.get(key, field), True):
            raise UsageError(
                f"{quoted(str(key))} was decoded as {field.type}, but the files that ReadExamples skips "
                f"make it {expected_fields[key].type}; give ReadExamples the expression, or a `schema=`"
            )


class _OnBatches(beam.DoFn):
    def __init__(self, criteria: Criteria, salvage: bool) -> None:
        self._criteria, self._salvage = criteria, salvage

    def setup(self) -> None:
        self._schema: pa.Schema | None = None

    def process(self, element: Any, full_input_layout: Layout | None) -> Iterator[pa.RecordBatch]:
        for batch in batches_of(element):
            if self._schema is None or not self._schema.equals(batch.schema.remove_metadata(), True):
                if full_input_layout:
                    _check_operand_types(self._criteria, batch.schema, full_input_layout)
                self._query, self._schema = (
                    _bound(self._criteria, batch.schema),
                    batch.schema.remove_metadata(),
                )
            result, failures = self._results(batch)
            bad = (
                BadRecord("row", Place(), reason, row_as_json(row_of(batch, row)), key and str(key))
                for row, (reason, key) in sorted(failures.items())
            )
            yield from set_aside(bad, self._salvage)
            yield from [result] if result.num_rows else ()

    def _results(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Failures]:
        if self._criteria.select:
            return despite_failures(lambda its: self._query.apply(its[0]), [batch])[1:]
        rows, failures = rows_matching(self._query, [batch])
        count("records_dropped_by_where", batch.num_rows - len(rows) - len(failures))
        return batch if len(rows) == batch.num_rows else batch.take(rows), failures


class _WithSql(Salvaging):
    takes = (Form.RECORDS, Form.BATCHES)

    def __init__(self, criteria: Criteria, schema: Any) -> None:
        super().__init__()
        self._criteria, self._schema = criteria, None if schema is None else loaded_if_in_memory(schema)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        kind = elements.element_type
        if kind is bytes or (self._schema is not None and kind is not pa.RecordBatch):
            return self._of_records(elements)
        if (decoder := transform_giving(elements, DecodeExamples)) and isinstance(decoder.layout, Layout):
            _bound(self._criteria, decoder.layout.arrow_schema())  # So it is refused before the run.
        step = _OnBatches(self._criteria, self.salvage)
        return self._apply(elements, "Evaluate", step, self._infer_full_input_layout(elements))

    def _infer_full_input_layout(self, batches: beam.PCollection) -> AsSingleton | None:
        """Return the operands' types in all files, if the reader inferred them with some files skipped."""
        reader = transform_giving(batches, ReadExamples)
        if reader is None or isinstance(reader.layout, Layout) or reader.spec.query_options.select:
            return None
        resolver = SchemaResolver(replace(reader.spec, query_options=self._criteria))
        chooser = Chooser(batches.pipeline, resolver, Discarding(), self._criteria.select is not None)
        layout = chooser.infer_operands_with_skipped_files()
        return None if layout is None else AsSingleton(layout)

    def _of_records(self, records: beam.PCollection) -> beam.PCollection:
        raise NotImplementedError

    def _create_chooser(self, records: beam.PCollection) -> Chooser:
        """With no schema, the records must come straight from our reader, whose files then give the types."""
        reader, schema, stream = transform_giving(records, ListingReader), self._schema, None
        if reader is not None and reader.selection is not None:
            selection, schema = reader.selection, reader.schema if schema is None else schema
        elif schema is None:
            raise UsageError(f"{type(self).__name__} needs a `schema=` for serialized records")
        else:
            files, payloads = sources_of(records)
            selection = replace(Selection.of([], files), partitions=partitions_of(records))
            stream = BufferedStream([Block.of(payloads)])
        resolver = SchemaResolver(ScanSpec(selection, schema, query_options=self._criteria), stream=stream)
        return Chooser(records.pipeline, resolver, self._handler, decodes=self._criteria.select is not None)

    def _bind_in_graph(self, records: beam.PCollection, bind: Any, **options: bool) -> beam.PCollection:
        """Bind the expression to a schema that is a PCollection."""
        layout = layout_for(records, self._schema, Choices())
        return layout | "Bind" >> beam.Map(bind, **options).with_output_types(Any)


class FilterExamples(_WithSql):
    """Keep the serialized records, or the rows of batches, for which a SQL expression is true.

        records | FilterExamples("fare > 30 AND tip IS NOT NULL", "schema.pbtxt")

    Only the features that it names are decoded, and records are kept byte for byte.

    Args:
        where: The expression. A record on which it fails is a bad record.
        schema: For records, as `DecodeExamples` takes it. Straight after `ReadFromTFRecord`, it is by default
            the one beside the data, or else inferred.
    """

    def __init__(self, where: str, schema: Any = None) -> None:
        super().__init__(Criteria(where=Condition.parse(where)), schema)
        self._text = where

    def _of_records(self, records: beam.PCollection) -> beam.PCollection:
        if not isinstance(self._schema, beam.PCollection):
            return self._create_chooser(records).sifted(records)
        matcher = self._bind_in_graph(records, self._criteria.matcher)
        return records | Sift(matcher).with_error_handler(self._handler)

    def display_data(self) -> dict[str, Any]:
        return {"where": self._text[:1000]}


class SelectColumns(_WithSql):
    """Drop, rename, cast and compute the columns of batches, or the features of serialized records.

        batches | SelectColumns('* EXCLUDE ("image/encoded"), fare > 30 AS costly')

    Args:
        select: A SQL select list. A record on which it fails is a bad record.
        schema: For records, as `FilterExamples` takes it.
        round_floats: For records, round large numbers to float32, as `EncodeExamples` does with this option.
    """

    def __init__(self, select: str, schema: Any = None, *, round_floats: bool = False) -> None:
        super().__init__(Criteria(select=SelectList.parse(select)), schema)
        self._text, self._round_floats = select, round_floats

    def _of_records(self, records: beam.PCollection) -> beam.PCollection:
        if isinstance(self._schema, beam.PCollection):
            layout = self._bind_in_graph(records, self._criteria.selected, as_stored=True)
        else:
            layout = self._create_chooser(records).layout(Content.NOT_SAID, as_stored=True)
        return records | Rewrite(layout, self._round_floats).with_error_handler(self._handler)

    def display_data(self) -> dict[str, Any]:
        return {"select": self._text[:1000]}
