"""Checks on a set of shards: their numbering, copies among them, and their manifest."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import takewhile
from typing import NamedTuple

from tfr_beam.errors import BadRecord, DataError, Place, counted, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.manifest import Manifest, manifest_names_for
from tfr_beam.inputs.shard_names import TFRECORD_SUFFIXES, ShardName
from tfr_beam.records.glances import Start
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry, beside, is_remote

_BACKUP_SUFFIX = re.compile(
    r"(\.(bak|backup|copy|old|orig|save|part|tmp|crdownload|_COPYING_)|_\.gstmp|\.~\d+~|~)$", re.IGNORECASE
)
_ANY_SUFFIX = re.compile(r"(\.[^./~]*|~)$")
# What file managers and people add to a copy's name.
_COPY_MARK = re.compile(
    r"(?<![^/])Copy of |( - Copy|[ _]copy( \d+)?| \d+| ?\((\d+|copy)\)|\.bak)(?=(\.[^/]*)?$)"
)


class Fault(Enum):
    GAP = "shards are missing from the numbering"
    MIXED = "files of different sets would be read as one"
    MISMATCH = "a file is not as its manifest says"
    UNREADABLE = "a shard has a name, but no bytes to read"
    WRONG_FORMAT = "a shard is in another known format"
    UNFINISHED = "the set was being replaced"


class Problem(NamedTuple):
    fault: Fault
    path: str
    reason: str

    def as_bad_record(self) -> BadRecord:
        return BadRecord("file", Place(self.path), self.reason)


def _doubled(file: Entry, other: str) -> Problem:
    reason = f"the same shard is also here as {other}; remove one, or use a glob that matches only one"
    return Problem(Fault.MIXED, file.path, reason)


def _original(file: Entry, by_name: dict[str, Entry], catalog: Catalog) -> Entry | None:
    """The file that this one's name says it is a copy of. `by_name` has paths with no compression suffix."""
    path = split_suffix(file.path)[0]

    def without(mark: re.Pattern[str]) -> Entry | None:
        return by_name.get(split_suffix(mark.sub("", path))[0]) if mark.search(path) else None

    if by_name[path] != file:
        return by_name[path]
    if (other := without(_ANY_SUFFIX)) and ShardName.parse(other.name):
        return other
    candidates = [without(_COPY_MARK), without(_ANY_SUFFIX)]
    stem, suffix = os.path.splitext(path)
    if suffix in TFRECORD_SUFFIXES or _BACKUP_SUFFIX.fullmatch(suffix):
        candidates += (by_name.get(stem + other) for other in takewhile(suffix.__ne__, TFRECORD_SUFFIXES))
    for other in filter(None, candidates):  # Such a name alone proves nothing.
        if file.size and other.size == file.size and catalog.glance(other) == catalog.glance(file):
            return other
    return without(_BACKUP_SUFFIX)


def check_links(files: Sequence[Entry], catalog: Catalog) -> Iterator[Problem]:
    """Find local files that are reached twice. Caches link all equal files, so empty shards may be."""
    same_size = defaultdict(list)
    for file in files:
        if file.size and not is_remote(file.path):
            same_size[file.size, file.changed].append(file)
    for candidates in (group for group in same_size.values() if len(group) > 1):
        seen: dict[tuple[int, int], Entry] = {}
        for file in candidates:
            status = os.stat(file.path)
            first = seen.setdefault((status.st_dev, status.st_ino), file)
            if first != file and status.st_ino and catalog.glance(file).start != Start.NOTHING:
                yield _doubled(file, first.path)


def check_numbering(files: Sequence[Entry], whole: bool, catalog: Catalog) -> Iterator[Problem]:
    """Find mixed sets and copies of shards and, if the files are meant to be a `whole` set, gaps."""
    sets: dict[str, dict[int, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    by_name = {split_suffix(file.path)[0]: file for file in reversed(files)}
    for file in files:
        if original := _original(file, by_name, catalog):
            yield _doubled(file, original.name)
        elif shard := ShardName.parse(file.name):
            members = sets[beside(file.path, f"{shard.stem}-*{shard.suffix}")][shard.total]
            if shard.number in members:
                yield _doubled(file, members[shard.number])
            elif shard.number > shard.total:
                reason = f"its number is beyond the {shard.total:,} of its set; remove it, or rename the set"
                yield Problem(Fault.MIXED, file.path, reason)
            members[shard.number] = file.name
    for pattern, by_total in sets.items():
        if len(by_total) > 1:
            totals = " and ".join(f"-of-{total:05d}" for total in sorted(by_total))
            yield Problem(
                Fault.MIXED,
                pattern,
                f"shards {totals} are mixed; remove the stale set, or name one as name@N",
            )
        elif whole:
            [(total, members)] = by_total.items()
            first = int(0 not in members and total in members)  # Some writers count from 1.
            if absent := total - sum(first <= number < first + total for number in members):
                example = next(n for n in range(first, first + total) if n not in members)
                reason = (
                    f"{absent:,} of {total:,} shards missing, such as {example:05d}-of-{total:05d}; "
                    "to read only those that are here, name them with a glob"
                )
                yield Problem(Fault.GAP, pattern, reason)


def not_as_its_manifest_says(file: Entry, found: int, stated: int) -> DataError:
    return DataError(f"{file.path}: it has {counted(found, 'record')}, but its manifest says {stated:,}")


class Manifests:
    """The manifests that speak for some files."""

    def __init__(self, catalog: Catalog, passed_over: Sequence[Entry]) -> None:
        self._catalog, self._passed_over = catalog, {entry.path for entry in passed_over if entry.size}
        self.paths: set[str] = set()  # The manifests that `check` has read.
        self._seen: set[str] = set()
        self._records: dict[str, int] = {}
        self._written: dict[str, float | None] = {}  # For each file listed: when its manifest was written.

    def records_in(self, file: Entry) -> int | None:
        """The count that a checked file's manifest gives."""
        return self._records.get(file.path)

    def records_without_reading(self, file: Entry) -> int | None:
        """That count, unless the file is newer than its manifest, and so may be another of the same size."""
        is_newer = (file.changed or 0) > (self._written.get(file.path) or 0)
        return None if is_newer else self.records_in(file)

    def unlisted(self, files: Sequence[Entry]) -> list[Entry]:
        """The files that lie beside a manifest, and that none lists."""
        folders = set(map(os.path.dirname, self._written))
        return [f for f in files if f.path not in self._written and os.path.dirname(f.path) in folders]

    def check(self, files: Sequence[Entry], whole: Sequence[Entry], more: set[str]) -> Iterator[Problem]:
        """Check `files`. Those in `whole`, and the shards of `more` manifests, are meant as complete sets."""
        sizes = {file.path: file.size for file in files}
        whole_paths = {file.path for file in whole}
        for file in files:
            for path in (beside(file.path, name) for name in manifest_names_for(file.name)):
                if path not in self._seen:
                    self._seen.add(path)
                    if self._catalog.sidecar(path):
                        yield from self._compare(path, sizes, file.path in whole_paths or path in more)
        for path in sorted(more - self._seen):
            yield from self._compare(path, sizes, True)

    def _has(self, path: str, sizes: dict[str, int | None]) -> bool:
        return path in sizes or self._catalog.sidecar(path) is not None

    def _compare(self, path: str, sizes: dict[str, int | None], whole: bool) -> Iterator[Problem]:
        self.paths.add(path)
        try:
            manifest = Manifest.load(path)
        except DataError as error:
            yield Problem(Fault.MISMATCH, path, str(error).removeprefix(f"{path}: "))
            return
        names = [shard.name for shard in manifest.shards]
        if not manifest.complete:
            if any(beside(path, name) in sizes for name in (*names, *manifest.replaces)):
                reason = (
                    "this set is incomplete: its writer stopped while replacing shards; run that job again"
                )
                yield Problem(Fault.UNFINISHED, path, reason)
            return
        remedy = f"if the change was meant, delete {os.path.basename(path)}"
        written = (entry := self._catalog.sidecar(path)) and entry.changed
        for shard in manifest.shards:
            file = beside(path, shard.name)
            self._written[file] = written or None
            if sizes.get(file) == shard.bytes:
                self._records[file] = shard.records
            elif file in sizes:
                reason = f"the file has {sizes[file] or 0:,} bytes, but its manifest says {shard.bytes:,}"
                yield Problem(Fault.MISMATCH, file, f"{reason}; {remedy}")
            elif file in self._passed_over:
                reason = "its manifest lists it, but it does not begin with a record"
                yield Problem(Fault.MISMATCH, file, f"{reason}; {remedy}")
        if whole and (missing := [name for name in names if not self._has(beside(path, name), sizes)]):
            yield Problem(
                Fault.GAP, path, f"the manifest lists {listed(missing, 3)}, not found here; {remedy}"
            )
