"""`--check`: what can be found out about a job without running it.

Building its graph has already checked the set of files, the schema and the earlier output. This goes on to
try the permissions, and the first records.
"""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from tfr_beam.analysis.splits import Splitter
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.scanner import raise_first
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.errors import SalvageableError, UsageError, counted, listed
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.summary import what_was_passed_over
from tfr_beam.local.sampling import spread, take_bytes
from tfr_beam.local.sifting import Sifter
from tfr_beam.records.block import Block
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.inference import Survey
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry

TRIED_BYTES = 1 << 17  # Of each file.


def _try_writing(folder: str) -> None:
    """Make and delete one small file. A local folder that is not there yet is not made."""
    if filesystem.is_remote(folder):
        path = os.path.join(folder, f"_{uuid.uuid4().hex}.tmp", "check")
        filesystem.write_bytes(path, b"")
        filesystem.delete([path])
        return
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    with filesystem.explaining_errors("write", folder):
        tempfile.TemporaryFile(dir=nearest).close()


def _try_block(job: Context, file: Entry, block: Block, surveyor: Surveyor, sifter: Sifter) -> None:
    if job.infers:
        raise_first(surveyor.add(block))
        return
    for kept in sifter.kept([block]):
        if layout := job.layouts.get(file):
            raise_first(Decoder(layout).check(kept))
        elif job.split_rule:
            raise_first(Splitter(job.split_rule).split(kept)[1])


def _try_names(job: Context, survey: Survey, is_whole: bool) -> Iterator[str]:
    """A feature that an option names may be rare, so only the whole input can show that it is wrong."""
    try:
        inference = job.resolver.create_inference(for_rows=False, commonest_kind_wins=bool(job.handler))
        inference.infer_matcher(survey)
        if job.criteria.select or "features" in job.args:
            inference.infer_layout(survey)
    except UsageError as error:
        if is_whole and job.resolver.skipped_sample.whole:
            raise
        yield f"Would fail, unless later records differ from those tried: {error}"


def try_records(job: Context) -> tuple[list[str], str]:
    """Remarks on the first records of some files, and what was tried."""
    files, faults, records = spread(job.selection.files), [], 0
    surveyor, is_whole = (
        Surveyor(None if job.criteria.where else job.resolver.spec.decode_options.features),
        len(files) == len(job.selection.files),
    )
    sifter = Sifter(job.resolver)
    for file in files:
        try:
            blocks = read_blocks(file)
            for block in take_bytes(blocks, TRIED_BYTES):
                records += len(block)
                _try_block(job, file, block, surveyor, sifter)
            is_whole &= next(blocks, None) is None  # It also raises if damage ended the last block.
        except SalvageableError as error:
            if not job.handler:
                raise
            faults.append(f"Would set aside {error}")
    faults += _try_names(job, surveyor.survey(), is_whole and not faults) if job.infers else ()
    return faults, f"Tried the first {counted(records, 'record')} of {counted(len(files), 'file')}"


def checked(job: Context, trial: Callable[[Any], tuple[list[str], str]]) -> list[str]:
    """What the job would do. It raises what the job would raise at the start of the files that it tries."""
    job.check_inputs()
    for file in job.files_read:
        if file.is_local:
            os.close(filesystem.open_unchanged(file))
    faults, tried = trial(job)
    for folder in dict.fromkeys([*(each.folder for each in job.destinations), *job.other_folders]):
        _try_writing(folder)
    dead_letters = [f"{job.handler.output_files.destinations[0].prefix}-*.jsonl"] if job.handler else []
    names = [file.name for file in job.files_read]
    return [
        f"Would read {job.what_is_read()}{': ' * bool(names)}{listed(names, 3)}",
        *what_was_passed_over(job),
        *job.notes,
        *faults,
        *(f"Would write {what}" for what in filter(None, [job.result, *dead_letters])),
        *(
            f"Would replace {counted(count, 'shard')} in {folder}"
            for folder, count in job.replaced.items()
            if count
        ),
        f"{tried}. Nothing was run.",
    ]
