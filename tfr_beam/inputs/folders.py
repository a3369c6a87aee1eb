"""What a folder holds: one set of shards, or splits and partitions as TFDS, TFX and Spark lay them out."""

import os
from collections import defaultdict
from collections.abc import Sequence

from tfr_beam.errors import UsageError, listed, quoted
from tfr_beam.inputs import split_words
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import (
    RECORDS,
    Group,
    Sorting,
    is_temporary,
    name_folders_left_out,
    sort_files,
)
from tfr_beam.inputs.dataset_info import DATASET_INFO, WITHOUT_IT, DatasetInfo
from tfr_beam.inputs.partitions import is_partition, key_and_value
from tfr_beam.inputs.shard_sets import Fault, Problem
from tfr_beam.storage.filesystem import Entry

TFX_PREFIX = "Split-"


def is_split_or_partition(name: str) -> bool:
    """Return whether a directory's name alone shows that it is a split or a partition."""
    return is_partition(name) or name.removeprefix(TFX_PREFIX).lower() in split_words.WORDS


def _paths_of_shards(group: Group) -> list[str]:
    return [*(file.path for file in group.data), *(problem.path for problem in group.problems)]


def _info_in(folder: str, catalog: Catalog) -> DatasetInfo | None:
    for entry in catalog.children(folder):
        if entry.name == DATASET_INFO and entry.size is not None:
            return DatasetInfo.load(entry.path)
    return None


def _as_tfds_lists(folder: str, info: DatasetInfo, catalog: Catalog) -> Group:
    here = os.path.dirname(info.path)
    inner = sorted({os.path.dirname(path) for path in info.shards} - {here})
    entries = [
        entry
        for its in (folder, *inner)
        for entry in catalog.children(its)
        if not (entry.is_folder and any(f"{path}/".startswith(f"{entry.path}/") for path in inner))
    ]
    group = Group(folder, folder, entries, whole=True, info=info)
    sort_files(group, catalog)
    with_records = set(group.data)
    group.data = [e for e in entries if e in with_records or (e.path in info.shards and e.size is not None)]
    group.splits = dict.fromkeys(_paths_of_shards(group), split_words.OTHER)
    group.unlisted = [file for file in group.data if file.path not in info.shards]
    missing = defaultdict(list)
    for path, shard in info.shards.items():
        if path not in group.splits:
            missing[shard.split].append(path)
    group.splits = {path: shard.split for path, shard in info.shards.items()} | {
        path: split for path, split in group.splits.items() if path not in info.shards
    }
    for first, *others in missing.values():
        more = f" and {len(others):,} more of its split" if others else ""
        reason = f"{info.path} lists this shard{more}, not found here; {WITHOUT_IT}"
        group.problems.append(Problem(Fault.MISMATCH, first, reason))
    return group


def _check_no_partitions_below(
    group: Group, subdirectories: Sequence[Entry], catalog: Catalog, sorting: Sorting
) -> None:
    """Raise if a directory has both data files and partitions, since either alone is part of the data."""
    for entry in subdirectories:
        if _with_partitions(entry.path, group.root, (), catalog, sorting).has_shards:
            raise UsageError(
                f"{_paths_of_shards(group)[0]} is beside the partition {entry.path}, so it has no value for "
                "that key; move it, or choose the files with a glob"
            )


def _with_partitions(
    folder: str, root: str, steps: tuple[str, ...], catalog: Catalog, sorting: Sorting
) -> Group:
    """The shards in a folder or, if it has none, in its `key=value` folders. `steps` have led to it."""
    group = Group(root, root, catalog.children(folder), whole=True)
    sorting.sort(group, catalog)
    group.partitions = dict.fromkeys(map(os.path.dirname, _paths_of_shards(group)), steps)
    inner = [entry for entry in group.entries if entry.is_folder and is_partition(entry.name)]
    if group.has_shards:
        _check_no_partitions_below(group, inner, catalog, sorting)
    if group.has_shards or not (inner or steps):
        return group
    catalog.list_all_under(folder)
    group.entries = [entry for entry in group.entries if not (entry.is_folder and is_partition(entry.name))]
    name_folders_left_out(group, catalog)
    for entry in inner:
        if (key := key_and_value(entry.name)[0]) in (key_and_value(step)[0] for step in steps):
            raise UsageError(
                f"{entry.path} has the partition key {quoted(key)} twice; name files with a glob"
            )
        group.absorb(_with_partitions(entry.path, root, (*steps, entry.name), catalog, sorting))
    return group


def _splits_by_names(group: Group) -> dict[str, str]:
    paths = _paths_of_shards(group)
    by_name = split_words.splits_by_name({os.path.basename(path) for path in paths}, group.name)
    return {path: by_name[os.path.basename(path)] for path in paths} if by_name else {}


def _find_splits(group: Group) -> None:
    """A top key whose values are split words gives splits, and is no column. So do the files' names."""
    values = {folder: key_and_value(its[0])[1] or "" for folder, its in group.partitions.items() if its}
    if values and all(value.lower() in split_words.WORDS for value in values.values()):
        group.splits = {path: values[os.path.dirname(path)].lower() for path in _paths_of_shards(group)}
        group.partitions = {folder: steps[1:] for folder, steps in group.partitions.items()}
    else:
        group.splits = _splits_by_names(group)


def _could_be_a_split(entry: Entry) -> bool:
    return entry.is_folder and not entry.name.startswith(("_", ".")) and not is_temporary(entry.name)


def _add_subfolders_as_splits(group: Group, catalog: Catalog, sorting: Sorting) -> None:
    names, found = {entry.name for entry in group.entries}, {}
    for entry in filter(_could_be_a_split, group.entries):
        inner = _with_partitions(entry.path, group.root, (), catalog, sorting)
        if inner.has_shards:
            inner.name = entry.path
            _find_splits(inner)
            if len(its_own := set(inner.splits.values())) > 1 or (
                sorting is RECORDS and _info_in(entry.path, catalog)
            ):
                what = f"the splits {listed(sorted(its_own))}" if len(its_own) > 1 else "a TFDS data set"
                raise UsageError(f"{entry.path} holds {what}; name that folder, and not {group.name}")
            short = entry.name.removeprefix(TFX_PREFIX)
            is_usable = short[:1].isalnum() and short not in names
            inner.splits = dict.fromkeys(_paths_of_shards(inner), short if is_usable else entry.name)
            found[entry] = inner
    if found:
        group.entries = [entry for entry in group.entries if entry not in found]
        name_folders_left_out(group, catalog)
        for inner in found.values():
            group.absorb(inner)


def explore(folder: str, catalog: Catalog, sorting: Sorting) -> Group:
    """The sorted files of a folder that the user named, each with its split and partition."""
    if sorting is RECORDS and (info := _info_in(folder, catalog)):
        return _as_tfds_lists(folder, info, catalog)
    group = _with_partitions(folder, folder, (), catalog, sorting)
    if group.has_shards:
        _find_splits(group)
    else:
        _add_subfolders_as_splits(group, catalog, sorting)
    return group
