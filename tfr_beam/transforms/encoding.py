"""Batches, dicts or Rows to serialized Examples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.batches.narrowing import describe_rounded
from tfr_beam.batches.profile import EncodingProfile
from tfr_beam.batches.structs import describe_null_fields
from tfr_beam.batches.transformed import Ragged, is_transformed, ragged_tensors, transformed_batch
from tfr_beam.codec.empty_lists import set_empty_list_kinds
from tfr_beam.codec.row_encoder import BATCH_WEIGHT, RowEncoder, weight_of
from tfr_beam.errors import BadRecord, warn
from tfr_beam.formats.row_names import Renamed
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Key, Layout, not_in_use
from tfr_beam.transforms.blocks import AsRecords
from tfr_beam.transforms.decoding import describe_schema, layout_argument, loaded_if_in_memory
from tfr_beam.transforms.duplicates import Deduplicate
from tfr_beam.transforms.element_types import TABULAR, Form, form_of
from tfr_beam.transforms.from_rows import dict_of, is_row, names_to_restore
from tfr_beam.transforms.reporting import FACTS, Salvaging, count, in_order, report_names, set_aside
from tfr_beam.transforms.upstream import input_of, transform_giving

# How many bytes of records a bundle buffers while it waits for the kind of an empty list.
MAX_BUFFERED_BYTES = 64 << 20


class Encoding(beam.DoFn):
    """A step that has a `RowEncoder`. It gives, as FACTS, each `Fact` of the encoder's profile."""

    def __init__(self, salvage: bool) -> None:
        self._salvage = salvage

    def setup(self) -> None:
        self._encoder: RowEncoder | None = None
        self._logged_keys: dict[str, set[Key]] = defaultdict(set)

    def start_bundle(self) -> None:
        self._emitted_fact_count = 0

    def _outputs(self, block: Block, bad: Iterable[BadRecord]) -> Iterator[Any]:
        assert self._encoder
        yield from set_aside(bad, self._salvage)
        count("records_encoded", len(block))
        yield from self._emit_block(block)
        facts = self._encoder.profile.facts
        for fact in facts[self._emitted_fact_count :]:
            yield beam.TaggedOutput(FACTS, fact)
        self._emitted_fact_count = len(facts)

    def _emit_block(self, block: Block) -> Iterator[Block]:
        yield block

    def finish_bundle(self) -> Iterator[Any] | None:
        if self._encoder:
            kinds = self._encoder.kinds
            self._report_keys("features_narrowed", kinds.narrower.rounded, describe_rounded)
            self._report_keys("features_left_out", kinds.left_out, not_in_use)
            self._report_keys("null_fields", kinds.null_fields, describe_null_fields)
        return None

    def _report_keys(self, metric_name: str, keys: set[Key], describe: Callable[[list[Key]], str]) -> None:
        """Add `keys` to a metric, and log those that this worker has not logged yet."""
        report_names(metric_name, keys)
        if new_keys := keys - self._logged_keys[metric_name]:
            warn(describe(sorted(new_keys)))
            self._logged_keys[metric_name] |= new_keys


def find_encoding_facts(records: beam.PCollection) -> list[beam.PCollection]:
    """Return the FACTS of each `Encoding` step whose serialized records flow into `records`."""
    facts, visited, pending = [], set(), [records]
    while pending:
        pcoll = pending.pop()
        if not isinstance(pcoll, beam.PCollection) or (step := pcoll.producer) in visited:
            continue
        visited.add(step)
        if isinstance(getattr(step.transform, "dofn", None), Encoding):
            if FACTS in step.outputs and pcoll.tag is None:
                facts.append(step.outputs[FACTS])
        elif transform_giving(pcoll, Deduplicate):  # Its records pass through temporary files.
            pending.append(input_of(pcoll, Deduplicate))
        elif form_of(pcoll) in (None, Form.RECORDS):
            pending += step.inputs
    return facts


class _Encode(Encoding):
    """`ragged` is given with a schema. Features of `known` are the only ones kept, if that is given."""

    def __init__(
        self,
        salvage: bool,
        renamed: Renamed,
        ragged: Mapping[str, Ragged] | None,
        known: set[str] | None,
        round_floats: bool,
        may_buffer: bool,
    ) -> None:
        super().__init__(salvage)
        self._renamed, self._ragged, self._known = renamed, ragged, known
        self._round_floats, self._may_buffer = round_floats, may_buffer

    def start_bundle(self) -> None:
        super().start_bundle()
        self._buffered: list[Block] = []
        self._buffered_bytes = 0

    def _emit_block(self, block: Block) -> Iterator[Block]:
        """Buffer blocks while an empty list has no kind, since a later row of the bundle may show it."""
        assert self._encoder
        self._buffered.append(block)
        self._buffered_bytes += len(block.data)
        is_waiting = self._may_buffer and self._encoder.profile.has_untyped_lists()
        if not is_waiting or self._buffered_bytes > MAX_BUFFERED_BYTES:
            yield from self._flush_blocks()

    def _flush_blocks(self) -> Iterator[Block]:
        blocks, self._buffered, self._buffered_bytes = self._buffered, [], 0
        if self._encoder and len(blocks) > 1:
            kinds = self._encoder.profile.get_late_kinds()
            blocks = [set_empty_list_kinds(block, kinds) for block in blocks]
        yield from blocks

    def finish_bundle(self) -> Iterator[Any]:
        super().finish_bundle()
        return map(GlobalWindows.windowed_value, self._flush_blocks())

    def process(self, elements: list[Any], layout: Layout | None) -> Iterator[Block]:
        self._encoder = self._encoder or RowEncoder(layout, self._round_floats)
        if set(map(type, elements)) != {dict}:
            elements = list(map(self._plain, elements))
        if self._known is not None:
            elements = list(map(self._without_passthrough, elements))
        for block, bad in self._encoder.encode(elements):
            yield from self._outputs(block, in_order(bad))

    def _plain(self, element: Any) -> Any:
        if is_transformed(element):
            return transformed_batch(element, self._ragged)
        return dict_of(element, self._renamed) if is_row(element) else element

    def _without_passthrough(self, element: Any) -> Any:
        assert self._known is not None and self._encoder
        names = list(element) if isinstance(element, Mapping) else element.schema.names
        if self._known.issuperset(names):
            return element
        self._encoder.kinds.left_out.update(Key(name) for name in names if name not in self._known)
        kept = [name for name in names if name in self._known]
        return (
            {name: element[name] for name in kept} if isinstance(element, Mapping) else element.select(kept)
        )


def _weight(element: Any) -> int:
    return weight_of(element._asdict() if hasattr(element, "_asdict") else element)


def gathered(elements: beam.PCollection) -> beam.PCollection:
    """Lists of a few megabytes of dicts or Rows. A batch is a list by itself."""
    return elements | beam.BatchElements(
        BATCH_WEIGHT, BATCH_WEIGHT, element_size_fn=_weight, record_metrics=False
    )


def _is_data_with_metadata(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and hasattr(given[1], "schema")


class EncodeExamples(Salvaging):
    """Encode record batches, dicts or Rows as serialized Examples.

        rows | EncodeExamples("schema.pbtxt")

    Integers, booleans, dates and timestamps become int64, floats and decimals float32, and strings bytes.
    A null is an absent feature. A struct or a dict becomes features `a/b`, but one that is named
    `feature_lists` holds feature lists, and makes the records SequenceExamples.
    Nested lists are flattened, and must have one shape below their first dimension. `WriteToTFRecord`
    records that shape. A value that would change, other than by rounding to float32, is a bad record.

    It also takes what TensorFlow Transform gives: the pair `(data, metadata)`, or only the data.

    Args:
        schema: As `DecodeExamples` takes it. It gives each feature its kind, and a row that does not fit it
            is a bad record. Without one, kinds come from the values, and a feature with two stops the run.
        round_floats: Allow float32 to change the integer part of a number from 2^24 to 2^53 (for a decimal,
            to 2^63). Without this or a `schema`, such a number stops the run.
    """

    takes = TABULAR

    def __init__(self, schema: Any = None, *, round_floats: bool = False) -> None:
        super().__init__()
        self._round_floats = round_floats
        self._given, self._schema = schema, None if schema is None else loaded_if_in_memory(schema)

    def _extract_input_pvalues(self, given: Any) -> Any:
        """Beam would take the metadata of a transformed data set for a second input."""
        return (given, [given[0]]) if _is_data_with_metadata(given) else super()._extract_input_pvalues(given)

    def expand(self, given: Any) -> beam.PCollection:
        rows, schema, message, known = given, self._schema, self._given, None
        if _is_data_with_metadata(given):
            rows, message = given[0], given[1].schema
            if (
                schema is None
            ):  # As in TensorFlow Transform's own encoder, what was passed through is dropped.
                schema, known = message, {feature.name for feature in message.feature}
        layout = layout_argument(schema)
        renamed = {} if form_of(rows) in (Form.BATCHES, Form.DICTS) else names_to_restore(rows, layout)
        ragged = ragged_tensors(message) if isinstance(message, schema_pb2.Schema) else None
        may_buffer = rows.is_bounded and rows.windowing.is_default()
        step = _Encode(self.salvage, renamed, ragged, known, self._round_floats, may_buffer)
        blocks = self._apply(gathered(rows), "Encode", step, layout, check=EncodingProfile)
        return blocks | beam.ParDo(AsRecords())

    def display_data(self) -> dict[str, Any]:
        return {} if self._schema is None else {"schema": describe_schema(self._schema)}
