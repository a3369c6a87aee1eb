"""From a source of rows to serialized Examples, as a graph: survey, settle, and convert."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.pvalue import AsSingleton

from tfr_beam.batches.profile import EncodingProfile
from tfr_beam.records.block import Block
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.converting import Conversion, Converter
from tfr_beam.tables.source import Part, Settled
from tfr_beam.transforms.blocks import AsRecords
from tfr_beam.transforms.encoding import Encoding
from tfr_beam.transforms.fingerprints import gathered
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.progress import READING, SURVEYING, Progress
from tfr_beam.transforms.reporting import Salvaging, count, report_names


def _parts(_: Any, conversion: Conversion) -> list[Part]:
    return conversion.source.get_grouped_parts()


def _survey(part: Part, conversion: Conversion, progress: Progress) -> tuple[Part, Any]:
    progress.report(SURVEYING)
    survey = conversion.source.survey(part)
    progress.report(SURVEYING, part.size)
    return part, survey


def _settle(_: Any, conversion: Conversion, surveys: Iterable[tuple[Part, Any]]) -> Settled:
    settled = conversion.settle(list(surveys))
    report_names("notes", settled.notes)
    return settled


def _parts_to_read(settled: Settled) -> list[Part]:
    return settled.parts


def _without_parts(settled: Settled) -> Settled:
    """Every worker gets this, and each needs only its own parts."""
    return settled._replace(parts=[])


def _files(settled: Settled) -> Iterator[Entry]:
    for file in dict.fromkeys(file for part in settled.parts for file in part.files if file.size is not None):
        FileSystems.report_source_lineage(file.path)
        yield file


class _Convert(Encoding):
    def setup(self) -> None:
        super().setup()
        self._converter: Converter | None = None

    def process(
        self, part: Part, conversion: Conversion, settled: Settled, progress: Progress
    ) -> Iterator[Block]:
        self._converter = self._converter or Converter(conversion, settled)
        self._encoder = self._converter.encoder
        for converted in self._converter.convert(part):
            progress.report(READING)
            count("records_read", converted.read)
            count("records_dropped_by_where", converted.dropped_by_where)
            count("records_dropped_by_sample", converted.dropped_by_sample)
            if converted.null_marker_counts:
                count("null_markers", sum(converted.null_marker_counts.values()))
                report_names("null_marker_columns", converted.null_marker_counts)
            yield from self._outputs(converted.block, converted.bad)
        progress.report(READING, part.size)


class ConvertRows(Salvaging):
    """Gives a conversion's Examples. One step makes them, so that a bad record can name its file and row."""

    def __init__(self, conversion: Conversion) -> None:
        super().__init__()
        self._conversion = conversion

    def expand(self, begin: Any) -> beam.PCollection:
        conversion, ledger = self._conversion, ledger_of(begin.pipeline)
        surveys = (
            begin.pipeline
            | "Start" >> beam.Impulse()
            | "Parts" >> beam.FlatMap(_parts, conversion).with_output_types(Any)
            | "SpreadSurveys" >> beam.Reshuffle()
            | "Survey" >> beam.Map(_survey, conversion, ledger.progress).with_output_types(Any)
        )
        settle = beam.Map(_settle, conversion, *gathered("Surveys", [surveys])).with_output_types(Any)
        settled = begin.pipeline | "StartSettle" >> beam.Impulse() | "Settle" >> settle
        ledger.add_signal(settled | beam.FlatMap(_files).with_output_types(Any))
        blocks = self._apply(
            settled | beam.FlatMap(_parts_to_read).with_output_types(Any) | "Spread" >> beam.Reshuffle(),
            "Convert",
            _Convert(self.salvage),
            conversion,
            AsSingleton(settled | beam.Map(_without_parts).with_output_types(Any)),
            ledger.progress,
            check=EncodingProfile,
        )
        return blocks | beam.ParDo(AsRecords())
