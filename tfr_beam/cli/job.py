"""Running a job from the command line: its progress bar, its summary and its errors."""

import logging
import re
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TextIO

from tqdm import tqdm

from tfr_beam.cli import diff
from tfr_beam.cli.messages import holding_back, note, say
from tfr_beam.errors import DataError, SalvageableError
from tfr_beam.jobs import job_module
from tfr_beam.jobs.checking import checked, try_records
from tfr_beam.jobs.running import DataflowJob, Run
from tfr_beam.jobs.single_files import read_result
from tfr_beam.jobs.summary import Outcome
from tfr_beam.transforms.progress import WRITING

# A file of another format or message type has no good records, so a dead letter would give empty output.
_WRONG_FILE_TYPE = re.compile(
    r", offset 0( \(decompressed\))?: "
    r"not (a TFRecord file: it looks like|an Example or SequenceExample: it is a)"
)


class _DataflowMessages(logging.Handler):
    """Shows the service's warnings and errors, such as those of quota and of failed workers, once each."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage().strip()
        if record.name.startswith("apache_beam.runners.dataflow") and text:
            # A message begins with its time and level. A traceback ends with what went wrong.
            line = re.sub(r"^\S+: JOB_MESSAGE_\w+: ", "", text).splitlines()[
                -1 if "Traceback" in text else 0
            ][:600]
            if line not in self._said:
                self._said.add(line)
                say(f"Dataflow: {line}")


@contextmanager
def _quiet() -> Iterator[None]:
    """With a handler of ours, the root logger prints nothing else. A job's errors come as exceptions."""
    handler, root = _DataflowMessages(), logging.getLogger()
    root.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.removeHandler(handler)


def _execute(run: Run, screen: TextIO) -> Outcome | None:
    total = run.job.stored_bytes
    hidden, lock, shown = run.remote or not screen.isatty(), threading.Lock(), ""
    with tqdm(
        None, "Starting", total, leave=False, file=screen, unit="B", unit_scale=True, disable=hidden
    ) as bar:

        def advance(phase: str, size: int) -> None:
            """Each pass over the input fills the bar once, under its own name."""
            nonlocal shown
            with lock:
                if phase != shown:
                    bar.set_description(shown := phase, refresh=phase == WRITING)
                    if phase != WRITING:
                        bar.reset()
                bar.update(size)

        submitted: list[DataflowJob] = []

        def announce(job: DataflowJob) -> None:
            submitted.append(job)
            say(f"Started Dataflow job {job.id}: {job.page}")

        try:
            return run.execute(advance, announce)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and run.remote:
                how = (
                    f"to stop it, run `{submitted[0].cancel_command}`"
                    if submitted
                    else "if it was submitted, stop it in its runner"
                )
                say(f"The job goes on without this command; {how}")
            run.tidy()
            raise


def run(name: str, args: Namespace, beam_flags: list[str], start_time: float) -> int:
    """Run a job, and return the exit status. The summary reports the time since `start_time`."""
    with _quiet():
        job = Run(name, args, beam_flags, start_time)
        for notice in job.notices:
            note(notice)
        for notice in (notice for its in job.job.selections for notice in its.notices):
            note(notice)
        if args.check:
            for line in checked(job.job, getattr(job_module(name), "try_records", try_records)):
                say(line)
            return 0
        try:
            with holding_back() if job.has_harness else nullcontext(sys.stderr) as screen:
                outcome = _execute(job, screen)
        except SalvageableError as error:
            advice = "To set bad records aside and go on, add --dead_letter PREFIX."
            omit_advice = getattr(args, "dead_letter", True) or _WRONG_FILE_TYPE.search(str(error))
            raise DataError(str(error), [] if omit_advice else [advice]) from None
    if outcome is None:
        for line in (
            *job.job.notes,
            f"Wrote the job to {job.template}" if job.template else "Dry run: nothing was run",
        ):
            say(line)
        return 0
    for line in job_module(name).summary(job.job, outcome):
        say(line)
    if name == "diff":
        return diff.show(read_result(job.job), args)
    if job.job.report_path:
        print(read_result(job.job))
    return 0
