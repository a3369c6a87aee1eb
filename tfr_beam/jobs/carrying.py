"""What `reshard` carries over from beside its input. It describes the output, or is left behind."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfr_beam.errors import DataError, StorageError, UsageError, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.dataset_info import (
    DATASET_INFO,
    FEATURES,
    LABELS_SUFFIX,
    DatasetInfo,
    is_tfds_info,
    shards_listed_in,
)
from tfr_beam.inputs.manifest import Shard
from tfr_beam.jobs.context import Context
from tfr_beam.local.declared_schemas import DeclaredSchemas
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.schema import loading
from tfr_beam.schema.to_schema import build_tagged_schema
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import split_suffix
from tfr_beam.transforms.reporting import report_names
from tfr_beam.writing.commit import Extras
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.output import Output
from tfr_beam.writing.schema_file import SCHEMA_NAME, add_marker, is_generated

Files = dict[str, bytes]  # By name.
_TFDS_SPLIT = re.compile(r"(?!all$)[-\w]+", re.ASCII)
_PLAIN_STEM = re.compile(r"[-\w.]+", re.ASCII)


@dataclass(frozen=True)
class TfdsFolder:
    """Gives the files, by path, that make a TFDS data set of the committed shards of these splits."""

    folder: str
    files: Files
    info: DatasetInfo
    splits: Sequence[str]
    template: str

    def __call__(self, shards: Sequence[Sequence[Shard]]) -> Files:
        by_split = dict(zip(self.splits, shards, strict=True))
        empty_splits = [name for name in by_split if not any(shard.records for shard in by_split[name])]
        if empty_splits:
            note = f"Splits that are empty, so left out of {DATASET_INFO}: {listed(sorted(empty_splits))}"
            report_names("notes", [note])
        info = self.info.describing(by_split, self.template)
        return {
            os.path.join(self.folder, name): data for name, data in {**self.files, DATASET_INFO: info}.items()
        }


def _read(path: str) -> bytes:
    return filesystem.read_bytes(path, loading.MAX_BYTES)


def _with_companions(job: Context, schema: str) -> Files:
    """A schema file and, for TFDS's, the files that its features load, and the licence of the data."""
    entries = (
        job.selection.catalog.children(os.path.dirname(schema))
        if os.path.basename(schema) == FEATURES
        else []
    )
    wanted = (e for e in entries if e.name.endswith((LABELS_SUFFIX, ".image.json")) or e.name == "LICENSE")
    return {
        os.path.basename(path): _read(path)
        for path in (schema, *(e.path for e in wanted if e.size is not None))
    }


def _leave_behind(job: Context, name: str, reason: str) -> None:
    job.notes.append(f"{'Would leave' if job.args.check else 'Left'} behind {name}: {reason}")


def _unify_input_schemas(job: Context) -> Files:
    """Return one generated schema for inputs whose schemas differ, or no file if they are incompatible.

    Raises:
        UsageError: They are incompatible, and a shape would be lost without them.
    """
    # The schema that `--schema` names is for the expressions, and need not describe every feature.
    schemas = DeclaredSchemas(ScanSpec(job.selection))
    with suppress(DataError):  # An invalid schema does not prevent copying the records.
        if (common := schemas.common) and not common.layout.partial:
            job.sidecars_used.update(filter(None, schemas.paths_beside.values()))
            job.notes.append(f"The inputs' schemas differ, so {SCHEMA_NAME} unifies their types and shapes")
            content = build_tagged_schema(common.layout).SerializeToString(deterministic=True)
            return {SCHEMA_NAME: add_marker(content)}
        try:
            schemas.check_inference_is_lossless(for_filter=False, for_rows=True)
        except UsageError as error:
            reason = str(error).rpartition("; ")[0]  # Its remedy, `--schema`, does not apply to a copy.
            raise UsageError(
                f"{reason}; reshard them separately, or give `write_schema=False` to store no shapes"
            ) from None
    job.notes.append("The inputs do not share one schema, so none was carried over")
    return {}


def _shared_schema(job: Context) -> Files:
    paths = list(dict.fromkeys(job.schemas.paths_beside.values()))
    first, *others = [_with_companions(job, path) for path in paths if path] or [{}]

    def same(other: Files) -> bool:
        return len(first) == len(other) and all(map(loading.same_schema, first.values(), other.values()))

    if not first:
        return {}
    name = next(iter(first))
    if job.criteria.select:
        _leave_behind(job, name, "--select changes the features")
        return {}
    is_shared = None not in paths and all(map(same, others))
    if job.args.write_schema is False and not (is_shared and name == FEATURES):
        _leave_behind(job, name, "--write_schema is false")
        return {}
    return first if is_shared else _unify_input_schemas(job)


def _refuse_other_schema(job: Context, folder: str, carried: Files, catalog: Catalog) -> None:
    ours = next(iter(carried.values()), b"")
    there = [os.path.join(folder, name) for name in (*loading.BESIDE_THE_DATA, FEATURES)]
    for path in filter(catalog.sidecar, there):
        existing = _read(path)
        if is_generated(existing):  # The commit replaces, deletes or refuses this one.
            continue
        if not carried:
            job.notes.append(f"{path} was already there; remove it unless it describes these records")
        elif not loading.same_schema(ours, existing):
            raise StorageError(
                f"{path} differs from the input's schema; remove it, or write to another folder"
            )


def _listed_shards(folder: str, catalog: Catalog) -> tuple[str, Collection[str]]:
    """The path of a folder's `dataset_info.json`, and the shards that it lists, if it is there."""
    path = os.path.join(folder, DATASET_INFO)
    try:
        return path, shards_listed_in(folder, catalog)
    except DataError:
        raise StorageError(
            f"{path} is in the way, and not valid; remove it, or write to another folder"
        ) from None


def _refuse_other_info(
    folder: str, destinations: Sequence[Destination], catalog: Catalog, is_rewritten: bool
) -> None:
    """A `dataset_info.json` must neither be lost with shards that it alone describes, nor go stale."""
    path, shards = _listed_shards(folder, catalog)
    by_folder = {destination.folder: destination for destination in destinations}
    replaced = [(its := by_folder.get(os.path.dirname(p))) and its.owns(os.path.basename(p)) for p in shards]
    if is_rewritten:
        kept = [shard for shard, its in zip(shards, replaced, strict=True) if not its and catalog.file(shard)]
        is_foreign = not shards and catalog.sidecar(path) is not None and not is_tfds_info(_read(path))
        is_in_the_way = bool(kept) or is_foreign
    else:
        is_in_the_way = bool(shards)
    if is_in_the_way:
        raise StorageError(f"{path} would not describe the new shards; remove it, or write to another folder")


def _why_no_tfds_folder(
    job: Context, whole: Destination, splits: Sequence[str], carried: Files
) -> Iterator[str]:
    if len(job.selection.infos) != 1 or len(job.inputs) != 1:
        yield "the input is not one whole TFDS folder"
    if split_suffix(whole.suffix)[0] != whole.suffix:
        yield "TFDS does not read compressed shards"
    if FEATURES not in carried:
        yield f"it needs the input's {FEATURES}"
    if unusable := [name for name in splits if not _TFDS_SPLIT.fullmatch(name)]:
        yield f"TFDS cannot have the split {listed(unusable)}"
    if not _PLAIN_STEM.fullmatch(whole.stem):
        yield f"TFDS cannot have the prefix {listed([whole.stem])}"


def _refuse_stale_descriptions(
    job: Context, output: Output, carried: Files, catalog: Catalog, is_tfds: bool
) -> None:
    whole = output.resolved()
    destinations = [whole.inside(name) for name in output.subfolders] or [whole]
    for folder in dict.fromkeys([whole.folder, *(destination.folder for destination in destinations)]):
        _refuse_other_schema(job, folder, carried, catalog)
        _refuse_other_info(folder, destinations, catalog, is_rewritten=is_tfds and folder == whole.folder)


def with_nothing_carried(job: Context, output: Output, catalog: Catalog) -> Extras:
    """The output's own extras, for new records, which nothing that is already there may describe."""
    _refuse_stale_descriptions(job, output, {}, catalog, is_tfds=False)
    return output.extras


def carry_over(job: Context, output: Output, catalog: Catalog) -> Extras:
    """The output's extras, with a schema for each folder of shards, or with what makes it all a TFDS folder.

    `output` is as the user named it.
    """
    whole, carried, tfds = output.resolved(), _shared_schema(job), None
    splits = output.subfolders or ["_".join(job.selection.splits)]
    folder_of_schema = os.path.dirname(next(iter(job.schemas.paths_beside.values()), None) or "")
    if job.selection.infos or (
        FEATURES in carried and _listed_shards(folder_of_schema, job.selection.catalog)[1]
    ):
        if reason := next(_why_no_tfds_folder(job, whole, splits, carried), None):
            _leave_behind(job, DATASET_INFO, reason)
        else:
            template = f"{'{SPLIT}/' * bool(output.subfolders)}{whole.stem}-{{SHARD_X_OF_Y}}{whole.suffix}"
            tfds = TfdsFolder(whole.folder, carried, job.selection.infos[0], splits, template)
    _refuse_stale_descriptions(job, output, carried, catalog, is_tfds=tfds is not None)
    for schema_directory in {os.path.dirname(path) for path in job.schemas.paths_beside.values() if path}:
        job.sidecars_used.update(os.path.join(schema_directory, name) for name in carried)
    if names := [*carried, *([DATASET_INFO] if tfds else [])]:
        more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
        job.notes.append(
            f"{'Would carry' if job.args.check else 'Carried'} over {', '.join(names[:10])}{more}"
        )
    return replace(output.extras, describe=tfds) if tfds else replace(output.extras, files=carried)
