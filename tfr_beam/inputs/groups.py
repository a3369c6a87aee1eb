"""What each input gives: a folder's files, a glob's matches, name@N, or the files named one by one."""

import os
import re

from tfr_beam.errors import NotFoundError, listed
from tfr_beam.inputs.catalog import Catalog, before_wildcard, is_glob
from tfr_beam.inputs.data_files import RECORDS, Group, Sorting, is_temporary
from tfr_beam.inputs.folders import explore
from tfr_beam.inputs.shard_names import ShardName
from tfr_beam.inputs.table_logs import check_no_table_log
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry

_AT_TOTAL = re.compile(r"(.+)@(\d+)(\..*)?")
_OWN_DESCRIPTOR = re.compile(r"-|/dev/stdin|/(dev|proc/[^/]+)/fd/\d+")  # As `<(command)` gives.


def _is_shard_of(name: str, stem: str, total: int, suffix: str) -> bool:
    """Whether `stem@total` and a suffix, which more suffixes may follow, name this file."""
    shard = ShardName.parse(name)
    if shard is None or (shard.stem, shard.total) != (stem, total):
        return False
    all_suffixes = shard.suffix + name.removeprefix(split_suffix(name)[0])
    return f"{all_suffixes}.".startswith(f"{suffix}.")


def expand(pattern: str, is_folder: bool, catalog: Catalog) -> Group:
    """What a folder, name@N or glob gives, not yet sorted."""
    if is_folder:
        return Group(pattern, pattern, catalog.children(pattern), whole=True)
    folder = os.path.dirname(pattern)
    if at := _AT_TOTAL.fullmatch(os.path.basename(pattern)):
        stem, total, suffix = at[1], int(at[2]), at[3] or ""
        entries = [e for e in catalog.children(folder, stem) if _is_shard_of(e.name, stem, total, suffix)]
        return Group(pattern, folder, entries, whole=True)
    entries = catalog.glob(pattern) if is_glob(pattern) else []
    return Group(pattern, os.path.dirname(before_wildcard(pattern)), entries)


def _nothing_in(group: Group, noun: str) -> NotFoundError:
    if folders := [e.name for e in group.entries if e.is_folder and not e.name.startswith(("_", "."))]:
        return NotFoundError(
            f"{group.name} holds no {noun}, only folders: {listed(folders)}; name one of them"
        )
    if not group.entries:
        return NotFoundError(f"no files found at {group.name}")
    names = listed([entry.name for entry in group.entries])
    return NotFoundError(f"no {noun} in {group.name}; passed over {names}", group.notices())


def _is_stream(entry: Entry) -> bool:
    return (
        entry.size is None
        and not entry.is_folder
        and (entry.path == filesystem.STDIN or os.path.exists(entry.path))
    )


def _named_alone(file: Entry) -> Group:
    if file.size is None and not _is_stream(file):
        raise NotFoundError(f"cannot read {file.path}: it is a link to nothing")
    return Group(file.path, "", [file], data=[file])


def _named_together(entries: list[Entry], catalog: Catalog, sorting: Sorting) -> Group:
    """A shell turns `folder/*` into a list, so a list is sorted as a folder is.

    A pipe in it is read if the shell made it for this command, or if the list has nothing but pipes.
    """
    paths = [entry.path for entry in entries]
    root = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071 (dirname drops a partial name)
    streams = list(filter(_is_stream, entries))
    wanted = [entry for entry in streams if streams == entries or _OWN_DESCRIPTOR.fullmatch(entry.path)]
    group = Group("the paths given", root, [entry for entry in entries if entry not in wanted], is_list=True)
    sorting.sort(group, catalog)
    group.data += wanted
    for entry in (entry for entry in streams if entry not in wanted):
        group.unread["a pipe is read only when it is named alone"].append(entry)
    return group


def groups_of(patterns: list[str], catalog: Catalog, allow_empty: bool, sorting: Sorting) -> dict[str, Group]:
    """The sorted group of each pattern. The files that are named one by one share a group."""
    named = {p: Entry(p, None) if p == filesystem.STDIN else catalog.entry(p) for p in patterns}
    first, several = named[patterns[0]], len(named) > 1
    if first and not first.is_folder and not several:
        return {first.path: _named_alone(first)}
    in_list = [e for e in named.values() if e and (not e.is_folder or (several and is_temporary(e.name)))]
    the_list = _named_together(in_list, catalog, sorting)
    groups = dict.fromkeys((entry.path for entry in in_list), the_list)
    for pattern, folder in named.items():
        if pattern not in groups:
            if folder:
                group = groups[pattern] = explore(pattern, catalog, sorting)
                # A shell's list can have a folder such as `_logs` in it.
                may_be_bare = several and folder.name.startswith("_")
            else:
                group = groups[pattern] = expand(pattern, False, catalog)
                sorting.sort(group, catalog)
                may_be_bare = allow_empty and is_glob(pattern) and not group.entries
            if not (group.has_shards or may_be_bare):
                check_no_table_log([pattern] if folder else [], catalog, is_tfrecord=sorting is RECORDS)
                raise _nothing_in(group, sorting.noun)
    if (in_list or not allow_empty) and not any(group.has_shards for group in groups.values()):
        raise _nothing_in(the_list, sorting.noun)
    files = (file for group in dict.fromkeys(groups.values()) for file in group.data if file.size is not None)
    check_no_table_log(
        (os.path.dirname(file.path) for file in files), catalog, is_tfrecord=sorting is RECORDS
    )
    return groups
