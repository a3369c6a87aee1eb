"""The verify job."""

import os
from collections.abc import Collection, Iterator

from tfr_beam.analysis.constraints.rules import Constraints, constraints_of
from tfr_beam.analysis.constraints.sets import Sets
from tfr_beam.errors import DataError, UsageError, counted, listed
from tfr_beam.inputs.dataset_info import DATASET_INFO
from tfr_beam.inputs.finding import Selection
from tfr_beam.inputs.shard_names import ShardName
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.summary import (
    Outcome,
    what_the_schema_lacks,
    what_was_read,
)
from tfr_beam.schema.layout import Key, Layout
from tfr_beam.schema.loading import load_schema
from tfr_beam.storage.filesystem import Entry
from tfr_beam.transforms.verification import ABSENT_FEATURES, Verify, read_from


def _build_constraints(path: str, layout: Layout) -> Constraints:
    if layout.schema is not None:
        load_schema(path, strict=True)  # An unknown field, which `layout` skips, may be a misspelled rule.
    try:
        return constraints_of(layout)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _check_any_rule_can_fail(constraints: dict[str, Constraints]) -> None:
    if any(rule.can_fail for item in constraints.values() for rule in item.rules):
        return
    unchecked = sorted({kind for item in constraints.values() for kind in item.unchecked})
    raise DataError(
        f"{min(constraints)}: the schema has no constraint to check; "
        "add a domain, presence or value_count to a feature, or omit --constraints",
        [f"Not checked: {'; '.join(unchecked)}"] if unchecked else [],
    )


def _constraints(job: Context) -> dict[str, Constraints]:
    """Those of each schema, by its path. There are none unless they were asked for."""
    layouts = {stated.path: stated.layout for stated in job.schemas.by_file.values() if stated}
    keys = set(map(Key, job.selection.partitions.keys))
    return {
        path: _build_constraints(path, layout).without(keys)
        for path, layout in layouts.items()
        if job.args.constraints
    }


def _what_is_checked(
    selection: Selection, schemas: dict[Entry, str | None], constraints: Collection[Constraints]
) -> Iterator[str]:
    def some(count: int) -> str:
        return "" if count == len(selection.files) else f" in {counted(count, 'file')}"

    checked, unchecked = ["checksums", "stream ends"], []
    if selection.whole:
        checked.append("shard numbering")
    elif any(ShardName.parse(file.name) for file in selection.files):
        unchecked.append("gaps in the numbering of the shards that a glob or a list chose")
    listed_files = sum(selection.manifests.records_in(file) is not None for file in selection.files)
    if listed_files:
        checked.append(f"the manifest's sizes and counts{some(listed_files)}")
    by_tfds = [file for file in selection.files if selection.records_by_tfds(file)]
    if by_tfds:
        checked.append(f"the counts in {DATASET_INFO}{some(len(by_tfds))}")
    if (
        rest := len(selection.files)
        - listed_files
        - sum(selection.manifests.records_in(f) is None for f in by_tfds)
    ):
        unchecked.append(f"a plain file cut between two records{some(rest)} (there is no manifest)")
    if used := sorted(set(filter(None, schemas.values()))):
        more = f" and {len(used) - 1:,} more" if len(used) > 1 else ""
        checked.append(f"kinds, fixed shapes and text, by {used[0]}{more}")
        if constraints:
            count = counted(sum(len(its.rules) for its in constraints), "constraint")
            each = ", in each split" if selection.has_several_splits else ""
            checked.append(f"{count} on domains, presence and value counts{each}")
            unchecked += sorted({kind for its in constraints for kind in its.unchecked})
        else:
            unchecked.append(
                "the schema's domains and value counts, and the presence of features with no shape "
                "(add --constraints)"
            )
    if rest := list(schemas.values()).count(None):
        unchecked.append(f"what the records hold{some(rest)} (there is no schema)")
    yield f"Checked: {'; '.join(checked)}"
    if unchecked:
        yield f"Not checked: {'; '.join(unchecked)}"


def build(job: Context) -> None:
    stated = {file: its for file, its in job.schemas.by_file.items() if its}
    job.layouts, sets = {file: its.layout for file, its in stated.items()}, None
    if constraints := _constraints(job):
        job.layouts = {file: constraints[its.path].layout for file, its in stated.items()}
        _check_any_rule_can_fail(constraints)
        sets = Sets(job.selection, {file: its.path for file, its in stated.items()}, constraints)
    elif job.args.constraints:
        raise UsageError(
            "--constraints needs a schema, and there is none beside the data; name one with --schema"
        )
    layouts = {os.path.dirname(file.path): layout for file, layout in job.layouts.items()}
    exempt = {
        f.path for f in job.selection.files if f not in job.layouts and os.path.dirname(f.path) in layouts
    }
    conflict = job.schemas.find_type_conflict()
    _ = job.pipeline | Verify(job.selection, layouts, exempt, job.args.splittable, sets, conflict)


def summary(job: Context, outcome: Outcome) -> Iterator[str]:
    yield from what_was_read(job, outcome, outcome.counts["records_read"])
    for name, files in job.selection.splits.items():
        records = outcome.counts[read_from(name)]
        yield f"  {name}: {counted(records, 'record')} in {counted(len(files), 'file')}"
    yield "No faults found"
    schemas = job.schemas.by_file
    yield from _what_is_checked(
        job.selection,
        {file: its.path if its else None for file, its in schemas.items()},
        _constraints(job).values(),
    )
    layouts = {id(layout): layout for layout in job.layouts.values()}.values()
    if unused := sorted({str(key) for layout in layouts for key in layout.unused}):
        yield f"Not checked, because the schema marks them as not in use: {listed(unused, 50)}"
    if absent := outcome.names.get(ABSENT_FEATURES):
        yield f"Not checked, because no record has them: {listed(absent, 50)}"
    yield from what_the_schema_lacks(outcome, "Not checked")
