"""The to-tfrecord job."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tfr_beam.analysis.sieve import Sampler
from tfr_beam.errors import DataError, UsageError, counted, listed
from tfr_beam.jobs import tfrecord_writing
from tfr_beam.jobs.carrying import with_nothing_carried
from tfr_beam.jobs.summary import Outcome, conversion, shards_written
from tfr_beam.jobs.table_input import TableContext
from tfr_beam.local.sampling import spread
from tfr_beam.schema.sources import as_layout
from tfr_beam.tables.converting import Conversion, Converter
from tfr_beam.tables.source import Settled, Wishes
from tfr_beam.transforms.runners import workers_are_remote
from tfr_beam.transforms.tables import ConvertRows

CONTEXT = TableContext


def _by_a_sample(job: TableContext) -> Settled:
    """The columns as the start of a few files shows them."""
    files = set(spread(job.selection.files))
    parts = [part for part in job.source.parts() if part.file in files and not part.start]
    return job.conversion.settle([(part, job.source.survey(part, only_the_start=True)) for part in parts])


def build(job: TableContext) -> None:
    args, selection, criteria = job.args, job.selection, job.criteria
    selection.refuse_problems()
    sampler = None if criteria.sample is None else Sampler.of(criteria.sample, criteria.seed, selection)
    wishes = Wishes(as_layout(args.schema) if args.schema else None, criteria, round_floats=args.round_floats)
    job.conversion = Conversion(job.source, wishes, selection.partitions, sampler)
    if (criteria.where or criteria.select) and job.inputs and workers_are_remote(job.pipeline.options):
        try:  # On a cluster it is dear to find a wrong expression only after the survey.
            with suppress(DataError):
                _by_a_sample(job)
        except UsageError as error:
            raise UsageError(f"by a sample, {error}") from None
    writer = tfrecord_writing.writer_of(job, args.compression)
    job.keep_apart()
    job.place(writer, lambda output, catalog: with_nothing_carried(job, output, catalog))
    _ = job.pipeline | ConvertRows(job.conversion).with_error_handler(job.handler) | writer


def try_records(job: TableContext) -> tuple[list[str], str]:
    if not job.inputs:
        return [], "Tried no rows"
    settled = _by_a_sample(job)
    converter, remarks, rows = Converter(job.conversion, settled), list(settled.notes), 0
    parts = [part for part in settled.parts if not part.start]
    for converted in (its for part in parts for its in islice(converter.convert(part), 1)):
        rows += converted.read
        for record in converted.bad[:1]:
            if not job.handler:
                raise record.error()
            remarks.append(f"Would set aside {record}")
    return remarks, f"Tried the first {counted(rows, 'record')} of {counted(len(parts), 'file')}"


def _describe_absent_values(outcome: Outcome) -> Iterator[str]:
    if names := outcome.names.get("null_fields"):
        yield f"Absent where they are null in every item of a list: {listed(names, 50)}"
    if marker_count := outcome.counts["null_markers"]:
        columns = listed(outcome.names.get("null_marker_columns", []), 50)
        yield f"Read {counted(marker_count, 'null marker')} as absent, in {columns}"


def summary(job: TableContext, outcome: Outcome) -> Iterator[str]:
    return conversion(job, outcome, *_describe_absent_values(outcome), *shards_written(job, outcome))
