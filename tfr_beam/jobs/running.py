"""Building a job's pipeline, running it, and telling what came of it."""

import argparse
import re
import shlex
import shutil
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import MetricsFilter
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PortableOptions,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tfr_beam import errors
from tfr_beam.errors import StorageError, TfrError, UsageError
from tfr_beam.jobs import job_module
from tfr_beam.jobs.beam_options import parse_beam_options
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.local_threads import BundleThreads, awaiting_harness
from tfr_beam.jobs.summary import Outcome
from tfr_beam.transforms import reporting
from tfr_beam.transforms.choosing import LOOK_AHEAD
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.progress import Listener
from tfr_beam.transforms.runners import on_dataflow, workers_are_remote
from tfr_beam.transforms.worker_package import stage_package

_OUR_ERROR = re.compile(rf"{re.escape(errors.__name__)}\.(\w+Error): (.*(?:\n  (?!File \").*)*)")


def _our_error(failure: BaseException) -> TfrError | None:
    """Our error, from whatever a runner made of it. Across processes only its traceback's text is left."""
    if isinstance(failure, TfrError):
        text = f"{errors.__name__}.{type(failure).__name__}: {failure}"
    elif not (text := str(failure)):
        return None
    if not (found := _OUR_ERROR.findall(text)):
        return None
    kind, message = found[0]
    error: TfrError = getattr(errors, kind, TfrError)(re.sub(r" \[while running '.*", "", message))
    return error


def _outcome(result: Any, seconds: float) -> Outcome:
    metrics = result.metrics().query(MetricsFilter().with_namespace(reporting.NAMESPACE))
    counts: Counter[str] = Counter()
    names = defaultdict(set)
    for metric in metrics["counters"]:
        counter_name = reporting.unescape_counter_name(metric.key.metric.name)
        name, is_a_name, value = counter_name.partition(reporting.NAME_MARK)
        if is_a_name:
            names[name].add(value)
        elif LOOK_AHEAD not in metric.key.step:
            counts[name] += metric.result or 0  # A count of 0 is None on portable runners.
    for metric in metrics.get("string_sets", ()):
        names[metric.key.metric.name].update(metric.result)
    return Outcome(counts, {name: sorted(values) for name, values in names.items()}, seconds)


class DataflowJob(NamedTuple):
    project: str
    region: str
    id: str

    @property
    def page(self) -> str:
        return (
            f"https://console.cloud.google.com/dataflow/jobs/{self.region}/{self.id}?project={self.project}"
        )

    @property
    def cancel_command(self) -> str:
        return shlex.join(
            [
                "gcloud",
                "dataflow",
                "jobs",
                "cancel",
                self.id,
                "--project",
                self.project,
                "--region",
                self.region,
            ]
        )


class Run:
    """A job whose graph is built and whose checks have passed.

    `start_time` is the value of `time.monotonic()` when the command started.
    """

    def __init__(
        self, name: str, args: argparse.Namespace, beam_flags: Sequence[str], start_time: float
    ) -> None:
        self._start_time = start_time
        options, self.notices = parse_beam_options(beam_flags)
        if workers_are_remote(options):
            stage_package(options)
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UsageError(" ".join(str(error).split())) from None
        # Beam makes this folder at once, and removes it only at the end of a run.
        weakref.finalize(self, shutil.rmtree, pipeline.local_tempdir, ignore_errors=True)
        module = job_module(name)
        self.job: Context = getattr(module, "CONTEXT", Context)(pipeline, args)
        module.build(self.job)
        if self.job.handler:
            self.job.handler.close()
        self.remote, self._on_dataflow = workers_are_remote(options), on_dataflow(options)
        embedded = options.view_as(DirectOptions).direct_running_mode == "in_memory"
        # Whether workers on this machine run in Beam's SDK harness, rather than as plain calls.
        self.has_harness = not self.remote and not (embedded and isinstance(pipeline.runner, FnApiRunner))
        # Where the runner saves the job instead of running it, if anywhere.
        self.template = (
            options.view_as(GoogleCloudOptions).template_location
            or options.view_as(PortableOptions).output_executable_path
        )
        self.dry = options.view_as(pipeline_options.TestOptions).dry_run

    def execute(self, on_progress: Listener, on_submitted: Callable[[DataflowJob], None]) -> Outcome | None:
        """Run to the end. There is no outcome if the graph was only written out."""
        threads, harness = BundleThreads(), awaiting_harness() if self.has_harness else nullcontext()

        def advance(phase: str, size: int) -> None:
            threads.stop_if_failed()
            on_progress(phase, size)

        try:
            with (
                harness,
                threads.in_use(),
                ledger_of(self.job.pipeline).progress.heard_by(advance),
            ):
                result = self.job.pipeline.run()
                if self._on_dataflow and (self.template or self.dry):
                    return None
                if self._on_dataflow:
                    cloud = self.job.pipeline.options.view_as(GoogleCloudOptions)
                    on_submitted(DataflowJob(cloud.project, cloud.region, result.job_id()))
                if (state := result.wait_until_finish()) not in (None, "DONE"):
                    raise TfrError(f"the job ended in the state {state}")
            return None if self.template else _outcome(result, time.monotonic() - self._start_time)
        except Exception as failure:
            if error := _our_error(failure):
                raise error from None
            if self._on_dataflow:
                raise TfrError(f"Dataflow: {' '.join(str(failure).split())[-600:]}") from None
            raise

    def tidy(self) -> None:
        """After a failure on this machine, remove temporary files. A remote job may still need its own."""
        for destination in self.job.destinations if not self.remote else ():
            with suppress(StorageError):
                destination.remove_temporary_files()
