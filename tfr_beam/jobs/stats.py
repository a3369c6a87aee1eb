"""The stats job."""

from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from tfr_beam.analysis.statistics.message import as_file, as_json, message_of
from tfr_beam.analysis.statistics.results import Hints
from tfr_beam.errors import UsageError
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.single_files import claim_file, prepare_to_print, save_file
from tfr_beam.jobs.summary import Outcome, conversion
from tfr_beam.local.report import Report
from tfr_beam.local.statistics_plans import Finishing, hints_of, plan_for_selected, plan_of, sets_of
from tfr_beam.schema.layout import Content, Layout
from tfr_beam.storage.filesystem import without_links
from tfr_beam.transforms.blocks import AsBlocks
from tfr_beam.transforms.ledger import ledger_of, once
from tfr_beam.transforms.read_examples import chosen_records
from tfr_beam.transforms.runners import workers_are_remote
from tfr_beam.transforms.statistics import Accumulate, BySet
from tfr_beam.writing.destination import Destination


@dataclass(frozen=True)
class _Files:
    """Where each form of the statistics goes. A path is empty if that form is not wanted."""

    message: str
    page: str
    printed: str
    prints_json: bool
    overwrite: bool
    patterns: list[str]
    scratch: Destination | None

    def save(self, accumulators: BySet, finishing: Finishing, hints: Hints, selected: Layout | None) -> None:
        sets = finishing.summaries(accumulators, hints_of(selected, hints.choices) if selected else hints)
        report, message = (
            Report(self.patterns, sets),
            message_of(sets) if self.message or self.prints_json else None,
        )
        if self.message:
            save_file(self.message, as_file(message, self.message), self.overwrite)
        if self.page:
            save_file(self.page, report.html().encode(), self.overwrite)
        if self.scratch:
            self.scratch.fresh_path()  # It makes a folder that only this user can read.
            save_file(self.printed, (as_json(message) if self.prints_json else repr(report)).encode(), True)


def _files(job: Context) -> _Files:
    message, page = (claim_file(job, name) if getattr(job.args, name) else "" for name in ("output", "html"))
    if message and without_links(message) == without_links(page):
        raise UsageError("--output and --html name the same file")
    job.result = " and ".join(filter(None, [message, page]))
    # A job on a cluster prints only if it has nothing else to give, so that it needs no temporary folder.
    prints = not job.result or job.args.json or not workers_are_remote(job.pipeline.options)
    scratch = prepare_to_print(job, "--output or --html") if prints else None
    return _Files(message, page, job.report_path, job.args.json, job.args.overwrite, job.inputs, scratch)


def build(job: Context) -> None:
    files, schemas, selects = _files(job), job.schemas, job.criteria.select is not None
    chooser, finishing = job.chooser(decodes=selects), Finishing.of(job.resolver)
    selected = job.noted(chooser.layout(Content.NOT_SAID)) if selects else None
    if selected is None:
        plan = plan_of(job.resolver, bool(files.page))
        job.note_schema()
    elif isinstance(selected, Layout):
        plan = plan_for_selected(selected, bool(files.page))
    else:
        plan = once("Plan", plan_for_selected, selected, bool(files.page))
    sets = sets_of(job.selection)
    by_file = {file.label: name for name, its in sets.items() for file in its}
    accumulate = Accumulate(plan, by_file if len(sets) > 1 else next(iter(sets))).with_error_handler(
        job.handler
    )
    totals = ledger_of(job.pipeline).cleared(chosen_records(job.pipeline, chooser) | AsBlocks() | accumulate)
    hints = hints_of(schemas.common.layout if schemas.common else None, job.resolver.decode_options)
    argument = AsSingleton(selected) if isinstance(selected, beam.PCollection) else selected
    _ = totals | "Save" >> beam.Map(files.save, finishing, hints, argument)


def summary(job: Context, outcome: Outcome) -> Iterator[str]:
    return conversion(job, outcome, *[f"Wrote {job.result}"] * bool(job.result))
