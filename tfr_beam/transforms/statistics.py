"""Statistics of records or batches in a pipeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows
from tensorflow_metadata.proto.v0 import statistics_pb2

from tfr_beam.analysis.statistics.accumulator import Accumulator
from tfr_beam.analysis.statistics.gathering import Gatherer, Plan, measure_batch
from tfr_beam.analysis.statistics.message import Statistics, message_of
from tfr_beam.analysis.statistics.results import Hints
from tfr_beam.batches.checks import batches_of
from tfr_beam.codec.row_encoder import BATCH_WEIGHT
from tfr_beam.errors import UsageError
from tfr_beam.local.declared_schemas import DeclaredSchemas
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.statistics_plans import Finishing, hints_of, stored_plan
from tfr_beam.records.block import Block
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Layout
from tfr_beam.schema.sources import as_layout
from tfr_beam.transforms.blocks import AsBlocks
from tfr_beam.transforms.decoding import describe_schema, partitions_of
from tfr_beam.transforms.element_types import Form
from tfr_beam.transforms.encoding import EncodeExamples
from tfr_beam.transforms.ledger import in_one_window
from tfr_beam.transforms.reading import ListingReader
from tfr_beam.transforms.reporting import Salvaging, in_order, set_aside
from tfr_beam.transforms.upstream import transforms_before

BySet = dict[str, Accumulator]


class _Accumulate(beam.DoFn):
    """Gives an accumulator for each set that a bundle has met. `sets` names the one, or each file's."""

    def __init__(self, sets: Mapping[str, str] | str, salvage: bool) -> None:
        self._sets, self._salvage = sets, salvage

    def setup(self) -> None:
        self._gatherer: Gatherer | None = None

    def start_bundle(self) -> None:
        self._accumulators: BySet = defaultdict(Accumulator)
        self._last = ""

    def process(self, element: Any, plan: Plan) -> Iterator[dict[str, Any]]:
        if not isinstance(element, Block):
            for batch in batches_of(element):
                self._accumulator_for(None).add(measure_batch(batch))
            return
        self._gatherer = self._gatherer or Gatherer(plan)
        measured, bad = self._gatherer.measure(element)
        yield from set_aside(in_order(bad), self._salvage)
        self._accumulator_for(element.origin.file).add(measured)

    def _accumulator_for(self, file: str | None) -> Accumulator:
        if not isinstance(self._sets, str) and file is None:
            raise UsageError("the runner did not say which split a record is from; choose one with `split=`")
        name = self._sets if isinstance(self._sets, str) else self._sets[file or ""]
        if name != self._last and self._last in self._accumulators:  # Only one at a time holds values back.
            self._accumulators[self._last].flush()
        self._last = name
        return self._accumulators[name]

    def finish_bundle(self) -> Iterator[Any]:
        accumulators, self._accumulators = self._accumulators, {}
        yield GlobalWindows.windowed_value({name: its.flush() for name, its in accumulators.items()})


class _Merge(beam.CombineFn):
    def create_accumulator(self) -> BySet:
        return {}

    def add_input(self, total: BySet, more: BySet) -> BySet:
        for name, accumulator in more.items():
            total.setdefault(name, Accumulator()).merge(accumulator)
        return total

    def merge_accumulators(self, totals: Iterable[BySet]) -> BySet:
        total: BySet = {}
        for more in totals:
            self.add_input(total, more)
        return total

    def extract_output(self, total: BySet) -> BySet:
        return total


class Accumulate(Salvaging):
    """Blocks or batches to one dict of each set's accumulator. `plan` may be a PCollection of one."""

    def __init__(self, plan: Any, sets: Mapping[str, str] | str = "") -> None:
        super().__init__()
        self._plan, self._sets = plan, sets

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        plan = AsSingleton(self._plan) if isinstance(self._plan, beam.PCollection) else self._plan
        step = _Accumulate(self._sets, self.salvage)
        return self._apply(in_one_window(elements), "Measure", step, plan) | beam.CombineGlobally(_Merge())


def _weight(element: Any) -> int:
    return len(element) + 16 if isinstance(element, bytes) else BATCH_WEIGHT


def _blocks_and_batches(elements: list[Any]) -> Iterator[Any]:
    if records := [its for its in elements if isinstance(its, bytes)]:
        yield Block.of(records)
    yield from (its for its in elements if not isinstance(its, bytes))


def _found_for(elements: beam.PCollection) -> Layout:
    """The schema beside the files, for records that our reader gave as they are stored. Else an empty one."""
    before = list(transforms_before(elements)) if elements.element_type is bytes else []
    readers = [its for its in before if isinstance(its, ListingReader)]
    if (
        len(readers) != 1
        or not readers[0].selection
        or any(isinstance(its, EncodeExamples) for its in before)
    ):
        return Layout(())
    stated = DeclaredSchemas(ScanSpec(readers[0].selection, readers[0].schema)).common
    return stated.layout if stated else Layout(())


def _message(accumulators: BySet, finishing: Finishing, hints: Hints) -> Statistics:
    return message_of(finishing.summaries(accumulators, hints))


class GenerateStatistics(Salvaging):
    """Give one `DatasetFeatureStatisticsList` for all the serialized Examples, or all the record batches.

        p | ReadFromTFRecord("data/") | GenerateStatistics()

    Args:
        schema: A schema file, a Schema or a feature spec. It says which integers are categories, names
            labels, and types tensors. Features that it lacks are described too. By default, after
            `ReadFromTFRecord`, the one beside the data if there is any.
        features: Describe only these.
    """

    takes = (Form.RECORDS, Form.BATCHES)

    def __init__(self, schema: Any = None, *, features: Iterable[str] | None = None) -> None:
        super().__init__()
        self._schema, self._choices = schema, Choices.of(features)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        layout = _found_for(elements) if self._schema is None else as_layout(self._schema)
        choices = self._choices
        if elements.element_type is bytes:
            choices = replace(choices, partitions=partitions_of(elements))
            elements |= AsBlocks()
        elif elements.element_type is not pa.RecordBatch:
            elements |= beam.BatchElements(
                BATCH_WEIGHT, BATCH_WEIGHT, element_size_fn=_weight, record_metrics=False
            )
            elements |= beam.FlatMap(_blocks_and_batches).with_output_types(Any)
        totals = elements | Accumulate(stored_plan(layout, choices)).with_error_handler(self._handler)
        finish = beam.Map(_message, Finishing([""], choices, layout.all_keys()), hints_of(layout, choices))
        return totals | finish.with_output_types(statistics_pb2.DatasetFeatureStatisticsList)

    def display_data(self) -> dict[str, Any]:
        return {} if self._schema is None else {"schema": describe_schema(self._schema)}
