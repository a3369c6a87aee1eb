"""Inferring a schema from all the data, inside the graph."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain
from typing import Any, Self

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.inputs.finding import Inputs, Selection, Split
from tfr_beam.inputs.shard_sets import Fault
from tfr_beam.records.block import Block
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.inference import Survey, infer_schema
from tfr_beam.transforms.dead_letters import Discarding
from tfr_beam.transforms.progress import SURVEYING
from tfr_beam.transforms.reading import ReadBlocks, describe_inputs, named_inputs, single_value
from tfr_beam.transforms.reporting import Salvaging, count, in_order, set_aside


class _Survey(beam.DoFn):
    def __init__(self, features: tuple[str, ...] | None, salvage: bool) -> None:
        self._features, self._salvage = features, salvage

    def start_bundle(self) -> None:
        self._surveyor = Surveyor(self._features)

    def process(self, block: Block) -> Iterator[Survey]:
        count("bytes_surveyed", len(block.data))
        yield from set_aside(in_order(self._surveyor.add(block)), self._salvage)

    def finish_bundle(self) -> Iterator[Any]:
        survey = self._surveyor.survey()
        count("records_surveyed", survey.records)
        yield GlobalWindows.windowed_value(survey)


def merge_surveys(surveys: Iterable[Survey]) -> Survey:
    """A lone survey is passed on as it is, so that it need not be unpickled."""
    rest = iter(surveys)
    first, second = next(rest, Survey()), next(rest, None)
    return first if second is None else reduce(Survey.add, chain([first, second], rest), Survey())


class SurveyRecords(Salvaging):
    """Read all the data, and give one Survey of it."""

    def __init__(
        self,
        file_pattern: Inputs | Selection,
        *,
        split: Split = None,
        features: Iterable[str] | None = None,
        compression_type: Any = None,
        validate: bool = True,
        splittable: bool = True,
    ) -> None:
        super().__init__()
        self._inputs, self._validate = named_inputs(file_pattern), validate
        self._features = Choices.of(features).features
        self._read = ReadBlocks(compression_type, splittable, split=split, mixes_splits=True, phase=SURVEYING)

    def ignore_all_faults(self) -> Self:
        """Skip bad records, damage and files of other formats, for files that the user did not request."""
        self._read = ReadBlocks(None, self._read.splittable, phase=SURVEYING, salvageable=list(Fault))
        return self.with_error_handler(Discarding())

    def expand(self, begin: Any) -> beam.PCollection:
        read = self._read.with_error_handler(self._handler)
        read.prepare(begin.pipeline, self._inputs, self._validate)
        blocks = single_value(begin.pipeline, "Inputs", self._inputs) | read
        return (
            self._apply(blocks, "Survey", _Survey(self._features, self.salvage))
            | beam.Reshuffle()  # Without it, the local runner can count a split range twice.
            | beam.CombineGlobally(merge_surveys)
        )

    def display_data(self) -> dict[str, Any]:
        return {"file_pattern": describe_inputs(self._inputs)}


class InferSchema(SurveyRecords):
    """Read all the data and give a `PCollection` of one Schema, for `DecodeExamples` or to save.

    It reads for itself, so no runner has to hold the records. With an error handler, a feature that has two
    kinds takes the commoner one instead of stopping the run.

    Args:
        file_pattern: A file, a folder, a glob, `name@N`, or a list of them.
        split: Look only at this split, or these. By default one schema fits them all.
        features: Look only at these.
        compression_type: By default the content tells. One that is named must agree with it.
        validate: Report missing files while the graph is built.
        splittable: Let several workers read one large uncompressed file.
    """

    def expand(self, begin: Any) -> beam.PCollection:
        infer = beam.Map(infer_schema, commonest_kind_wins=self.salvage)
        return super().expand(begin) | infer.with_output_types(schema_pb2.Schema)
