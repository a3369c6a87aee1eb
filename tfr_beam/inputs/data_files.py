"""Which of the files that a folder, glob or list gives are data.

Content decides. A file that has a shard's name is read without a glance, because it is either data or a
damaged shard, and the reader tells which. No file is passed over on the evidence of another.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tfr_beam.errors import StorageError, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.dataset_info import DatasetInfo
from tfr_beam.inputs.shard_names import NUMBERING, TFRECORD_SUFFIXES, ShardName, family_name
from tfr_beam.inputs.shard_sets import Fault, Problem
from tfr_beam.records.glances import Start
from tfr_beam.records.index import INDEX_SUFFIX
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE, split_suffix
from tfr_beam.storage.filesystem import Entry

# How many of a subfolder's files are looked at, to tell whether it holds shards.
LOCAL_GLANCES, REMOTE_GLANCES = 200, 8
_STATISTICS = ("stats.pb", "_stats.pb", "stats_tfrecord", "FeatureStats.pb")
_TEMPORARY_FOLDER = re.compile(r"_temporary|beam-temp-.*|_.*\.tmp", re.DOTALL)
_ANY_OF_THEM = "|".join(map(re.escape, TFRECORD_SUFFIXES))
_TFRECORD_SUFFIX = re.compile(
    rf"(?:(?:{_ANY_OF_THEM})(?:{NUMBERING})?|_tfrecords?{NUMBERING})(?:\.snappy|\.lz4)?$",
    re.IGNORECASE,
)
_NEVER_A_SHARD = re.compile(r"schema.*\.pb$|\.pbtxt$|\.manifest\.json$", re.IGNORECASE)


def is_temporary(folder_name: str) -> bool:
    """Whether this is where Spark, Beam or tfr_beam keeps output that is not committed."""
    return _TEMPORARY_FOLDER.fullmatch(folder_name) is not None


def sidecar_kind(file: Entry, catalog: Catalog) -> str | None:
    """What a file is if its name says that any records in it are not data."""
    if file.name.startswith("."):
        return "a dot file"
    if file.name in _STATISTICS:
        return "statistics"
    if file.name.endswith(".spec") and catalog.sidecar(file.path.removesuffix(".spec")):
        return "the spec of the file beside it"
    return None


def has_tfrecord_suffix(file: Entry) -> bool:
    return _TFRECORD_SUFFIX.search(split_suffix(file.name)[0]) is not None


def _families(file: Entry) -> list[tuple[str, str]]:
    """What a file shares with other shards in its folder: its name but for digits, and its suffix."""
    name = family_name(file.name)
    folder, suffix = os.path.dirname(file.path), os.path.splitext(name)[1]
    return [(folder, name), *([(folder, "*" + suffix)] if suffix else [])]


@dataclass(eq=False)
class Group:
    """The `entries` of one folder, glob or list, and once they are sorted, which of them are `data`."""

    name: str
    root: str  # The folder given, or the one in which a wildcard or a list starts.
    entries: list[Entry]
    whole: bool = False  # It is meant as a whole set, with no shard left out.
    is_list: bool = False
    data: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # By reason: what is left out, and may hold records.
    unread: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    # Only for a folder that the user named:
    splits: dict[str, str] = field(default_factory=dict)  # By the path of each shard, if there are splits.
    partitions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # As `Partitions.steps`.
    info: DatasetInfo | None = None
    unlisted: list[Entry] = field(default_factory=list)  # The data that `info` does not list.

    def absorb(self, inner: "Group") -> None:
        """Take in what a subfolder holds."""
        self.entries += inner.entries
        self.data += inner.data
        self.problems += inner.problems
        self.splits |= inner.splits
        self.partitions |= inner.partitions
        for reason, entries in inner.unread.items():
            self.unread[reason] += entries

    @property
    def has_shards(self) -> bool:
        return bool(self.data or self.problems)

    def below_root(self, entry: Entry) -> str:
        return entry.path.removeprefix(self.root).strip("/")

    def notices(self) -> Iterator[str]:
        for reason, entries in self.unread.items():
            names = listed([self.below_root(entry) for entry in entries], 20)
            yield f"passed over {names} in {self.root or '.'}: {reason}"


class _Sorter:
    def __init__(self, group: Group, catalog: Catalog) -> None:
        self._group, self._catalog = group, catalog
        self._admitted: dict[tuple[str, str], Entry] = {}  # For each family, a file that holds records.

    def sort(self) -> None:
        entries = self._group.entries
        files = [entry for entry in entries if not entry.is_folder and not self._is_set_apart(entry)]
        paths = {file.path for file in files}
        with_records = {file for file in files if self._begins_with_a_record(file, paths)}
        for file in files:
            if file in with_records or self._has_a_shards_name(file):
                self._take(file)
            elif self._needs_a_glance(file, paths):
                self._judge_alone(file)
        # An empty file with a plain name is a shard of no records only if there is nothing else to read.
        visible = [entry for entry in entries if not entry.name.startswith(("_", "."))]
        if not self._group.data and all(entry.size == 0 and "." not in entry.name for entry in visible):
            self._group.data = [file for file in files if not file.name.startswith("_")]

    def _is_set_apart(self, file: Entry) -> bool:
        if any(map(is_temporary, self._group.below_root(file).split("/")[:-1])):
            self._group.unread["files in a temporary folder are not committed"].append(file)
            return True
        kind = sidecar_kind(file, self._catalog)
        with suppress(StorageError):  # Others' dot files are often not ours to read.
            if kind and file.size and self._catalog.glance(file).start == Start.RECORD:
                self._group.unread[f"{kind}, which is read only when it is named alone"].append(file)
        return kind is not None

    def _needs_a_glance(self, file: Entry, paths: set[str]) -> bool:
        """A pipe would hang. The indexes of remote shards would cost a request each."""
        indexed = file.path.removesuffix(INDEX_SUFFIX)
        is_remote_index = filesystem.is_remote(file.path) and indexed != file.path and indexed in paths
        return file.size is not None and not is_remote_index

    def _begins_with_a_record(self, file: Entry, paths: set[str]) -> bool:
        """Glance at a file, unless its name already settles that it is read."""
        if self._has_a_shards_name(file) or not self._needs_a_glance(file, paths):
            return False
        if self._catalog.glance(file).start != Start.RECORD:
            return False
        self._admitted.update(dict.fromkeys(_families(file), file))
        return True

    def _has_a_shards_name(self, file: Entry) -> bool:
        if has_tfrecord_suffix(file):
            return True
        return not _NEVER_A_SHARD.search(file.name) and not self._admitted.keys().isdisjoint(_families(file))

    def _take(self, file: Entry) -> None:
        if file.size is None:
            what = "a pipe or a device" if os.path.exists(file.path) else "a link to nothing"
            self._group.problems.append(Problem(Fault.UNREADABLE, file.path, f"this shard is {what}"))
        else:
            self._group.data.append(file)

    def _judge_alone(self, file: Entry) -> None:
        """A file that has no record at its start, and no relative that has."""
        start, compression, lookalike, _ = self._catalog.glance(file)
        has_no_suffix = "." not in split_suffix(file.name)[0]
        is_empty_shard = start == Start.NOTHING and (compression != NONE or ShardName.parse(file.name))
        if start == Start.DAMAGE or (has_no_suffix and (is_empty_shard or start == Start.LENGTH)):
            self._group.data += [] if _NEVER_A_SHARD.search(file.name) else [file]
        elif lookalike and lookalike.may_hold_records:
            self._group.unread[f"it looks like {lookalike.description}"].append(file)
        elif has_no_suffix and start == Start.BINARY:
            self._group.unread["it does not begin with a record, but could be a damaged shard"].append(file)


def _cut_shards(files: Sequence[Entry], catalog: Catalog) -> Iterator[Problem]:
    """A compressed shard of no records still has a header, so one of no bytes was never finished."""
    empty = [f for f in files if f.size == 0 and ShardName.parse(f.name) and split_suffix(f.name)[1] == NONE]
    relatives = {re.sub(r"\d", "0", file.path): file for file in files if file.size} if empty else {}
    for file in empty:
        relative = relatives.get(re.sub(r"\d", "0", file.path))
        if relative and (compression := catalog.glance(relative).compression) != NONE:
            reason = f"the file is cut: it has no bytes, but its set is compressed with {compression}"
            yield Problem(Fault.UNREADABLE, file.path, reason)


def _holds_shards(folder: Entry, catalog: Catalog) -> bool | None:
    """Whether there are records anywhere under a folder, or None if its first files do not tell."""
    limit = REMOTE_GLANCES if filesystem.is_remote(folder.path) else LOCAL_GLANCES
    try:
        files = list(islice(catalog.files_under(folder.path), limit + 1))
        if any(has_tfrecord_suffix(file) and file.size != 0 for file in files):
            return True
        if any(file.size and catalog.glance(file).start == Start.RECORD for file in files):
            return True
    except StorageError:
        return None
    return None if len(files) > limit else False


def sort_files(group: Group, catalog: Catalog) -> None:
    """Fill in what a group's entries are."""
    _Sorter(group, catalog).sort()
    group.problems += _cut_shards(group.data, catalog)
    if group.data or group.is_list:
        name_folders_left_out(group, catalog)


def list_record_files(directory: str, catalog: Catalog) -> list[Entry]:
    """List the data files that a reader finds directly in a directory, if any of them has a record.

    Args:
        directory: A local or remote directory, which need not exist.
        catalog: The listing cache.

    Returns:
        The data files. The list is empty if the directory or one of its files cannot be read.
    """
    with suppress(StorageError):
        group = Group(directory, directory, catalog.children(directory))
        _Sorter(group, catalog).sort()
        if any(catalog.glance(file).start == Start.RECORD for file in group.data):
            return group.data
    return []


def is_named_like_shard(path: str, catalog: Catalog) -> bool:
    """Return whether readers would take a file at `path` for a shard, although it holds no records."""
    file = Entry(path, None)
    if sidecar_kind(file, catalog):
        return False
    if has_tfrecord_suffix(file):
        return True
    if _NEVER_A_SHARD.search(file.name):
        return False
    stem, compression = split_suffix(file.name)
    if compression != NONE and "." not in stem:
        return True
    families = set(_families(file))
    with suppress(StorageError):
        siblings = catalog.children(os.path.dirname(path))
        relatives = (entry for entry in siblings if entry.size and not families.isdisjoint(_families(entry)))
        limit = REMOTE_GLANCES if filesystem.is_remote(path) else LOCAL_GLANCES
        return any(
            catalog.glance(entry).start == Start.RECORD and not sidecar_kind(entry, catalog)
            for entry in islice(relatives, limit)
        )
    return False


class Sorting(NamedTuple):
    """How a group's data is told from its other files, and what messages call that data."""

    sort: Callable[[Group, Catalog], None]
    noun: str


RECORDS = Sorting(sort_files, "TFRecord files")


def name_folders_left_out(group: Group, catalog: Catalog) -> None:
    # A `**` gives folders as well as what is in them.
    entered = {os.path.dirname(entry.path.rstrip("/")) for entry in group.entries}
    left_out = [entry for entry in group.entries if entry.is_folder and entry.path.rstrip("/") not in entered]
    for folder in left_out:
        holds = _holds_shards(folder, catalog)
        if holds or (holds is None and not folder.name.startswith(".")):
            verb = "holds" if holds else "may hold"
            group.unread[f"a subfolder is not read, though it {verb} records"].append(folder)
