"""The parts from which each job makes what it says when it is done."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tfr_beam.errors import counted, human_size, listed, share_of
from tfr_beam.inputs.dataset_info import DATASET_INFO
from tfr_beam.inputs.finding import Selection
from tfr_beam.inputs.shard_names import get_set_pattern
from tfr_beam.jobs.context import Context
from tfr_beam.schema.loading import BESIDE_THE_DATA
from tfr_beam.storage.filesystem import Entry, normalise, without_links
from tfr_beam.transforms.shards import written_to


@dataclass
class Outcome:
    """The counters and the sets of names that the transforms reported, and how long the command took."""

    counts: Counter[str]
    names: dict[str, list[str]]
    seconds: float


def _set_aside(counts: Counter[str], records: int, framed_bytes: int, stored_bytes: int) -> Iterator[str]:
    if bad := counts["bad_records"]:
        yield f"{counted(bad, 'bad record')} ({share_of(bad, records)} of the records)"
    if counts["damaged_spans"]:
        sizes = []
        if damaged := counts["damaged_bytes"]:
            sizes.append(
                f"{human_size(damaged)}, {share_of(damaged, damaged + framed_bytes)} of the bytes read"
            )
        if broken := counts["broken_stream_bytes"]:
            share = share_of(broken, stored_bytes)
            sizes.append(f"{human_size(broken)} that would not decompress, {share} of the files' size")
        yield f"{counted(counts['damaged_spans'], 'damaged span')} ({'; '.join(sizes)})"
    if counts["file_faults"]:
        yield counted(counts["file_faults"], "file fault")


def describe_merged_sets(selection: Selection) -> Iterator[str]:
    """Yield a note if a directory or a glob gives differently named sets that are read as one.

    They can be splits whose names are not recognised. Files that the user named one by one do not count.
    """
    named_paths, merged = set(selection.patterns), set[str]()
    for files in selection.splits.values() or [selection.files]:
        by_directory = defaultdict(set)
        for file in files:
            if file.path not in named_paths and not file.is_folder:
                by_directory[os.path.dirname(file.path)].add(get_set_pattern(file.name))
        merged.update(*(patterns for patterns in by_directory.values() if len(patterns) > 1))
    if merged:
        yield f"Merged {counted(len(merged), 'differently named set')}: {listed(sorted(merged))}"


def _list_unused_files(job: Context, selection: Selection) -> Iterator[Entry]:
    """Yield the skipped files, except for sidecars that the job used or whose split it did not select."""
    named = filter(None, (getattr(job.args, option, None) for option in ("schema", "classes")))
    used = {job.schema_path, *job.sidecars_used, *selection.manifests.paths, *map(normalise, named)}
    used_names, used_paths = set(map(os.path.basename, used)), set(map(without_links, used))
    directories = {os.path.dirname(file.path) for file in selection.files}
    is_partial = selection.splits_were_chosen or selection.skipped
    for entry in selection.passed_over:
        is_used = entry.name in used_names and without_links(entry.path) in used_paths
        is_sidecar = entry.name in BESIDE_THE_DATA or entry.name.endswith(".manifest.json")
        if not (is_used or (is_partial and is_sidecar and os.path.dirname(entry.path) not in directories)):
            yield entry


def what_was_passed_over(job: Context) -> Iterator[str]:
    if names := [entry.name for selection in job.selections for entry in _list_unused_files(job, selection)]:
        yield f"Passed over {counted(len(names), 'other file')}: {listed(names)}"
    if job.selection.skipped:
        yield f"Skipped {counted(job.selection.skipped, 'file')} in partitions that --where rules out"
    for selection in job.selections:
        yield from describe_merged_sets(selection)


def what_was_read(job: Context, outcome: Outcome, records: int) -> Iterator[str]:
    yield f"Read {counted(records, 'record')} from {job.what_is_read()} in {outcome.seconds:.1f} s"
    due = [its.total_by_tfds(its.files) for its in job.selections]
    if None not in due and (due_in_all := sum(filter(None, due))) != records:
        advice = "`tfr-beam verify` names the files that differ"
        yield f"{DATASET_INFO} says {counted(due_in_all, 'record')}; {advice}"
    yield from what_was_passed_over(job)
    yield from job.notes
    yield from outcome.names.get("notes", ())


def what_the_schema_lacks(outcome: Outcome, consequence: str = "Left out") -> Iterator[str]:
    if names := outcome.names.get("features_left_out"):
        yield f"{consequence}, because the schema does not have them: {listed(names, 50)}"


def what_was_set_aside(job: Context, outcome: Outcome, records: int, framed_bytes: int) -> Iterator[str]:
    """`records` and `framed_bytes` count all the intact records that were read."""
    if job.handler:
        set_aside = (
            ", ".join(_set_aside(outcome.counts, records, framed_bytes, job.stored_bytes)) or "nothing"
        )
        yield f"Set aside {set_aside}: {job.handler.output_files.destinations[0].prefix}-*.jsonl"


def _what_was_dropped(job: Context, counts: Counter[str]) -> Iterator[str]:
    """With what was written and what was set aside, these add up to what was read."""
    if job.criteria.where:
        yield f"Dropped {counted(counts['records_dropped_by_where'], 'record')} by --where"
    if job.criteria.sample:
        dropped = counted(counts["records_dropped_by_sample"], "record")
        yield f"Dropped {dropped} by --sample, with --seed {job.criteria.seed}"
    if getattr(job.args, "dedup", None) or getattr(job.args, "dedup_by", None):
        yield f"Dropped {counted(counts['duplicates_dropped'], 'duplicate')}"


def conversion(job: Context, outcome: Outcome, *results: str) -> Iterator[str]:
    """The summary of a job that reads records and makes something of them."""
    counts = outcome.counts
    yield from what_was_read(job, outcome, counts["records_read"])
    yield from what_the_schema_lacks(outcome)
    yield from _what_was_dropped(job, counts)
    if names := outcome.names.get("features_narrowed"):
        yield f"Rounded to float32: {listed(names, 50)}"
    yield from results
    yield from what_was_set_aside(job, outcome, counts["records_read"], counts["bytes_read"])


def shards_written(job: Context, outcome: Outcome) -> Iterator[str]:
    counts, total = outcome.counts, outcome.counts["records_written"]
    shards = f"{counted(counts['shards_written'], 'shard')} ({human_size(counts['bytes_written'])})"
    yield f"Wrote {counted(total, 'record')} to {shards}: {job.result}"
    for name in job.splits_written:
        its = counts[written_to(name)]
        yield f"  {name}: {counted(its, 'record')} ({share_of(its, total)})"
