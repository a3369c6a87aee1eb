"""Looking at what files there are, with few requests where each one is slow."""

import fnmatch
import glob
import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tfr_beam.errors import DeniedError
from tfr_beam.records.glances import Glance, glance_at
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry, is_remote, local_entry

_WILDCARD = re.compile(r"[*?[]")


def is_glob(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def before_wildcard(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path matches a glob as it would on a local disk.

    `**` is any number of folders, and no wildcard enters a folder whose name begins with a dot.
    """
    if not pattern or not parts:
        return not pattern and not parts
    hidden = len(parts) > 1 and parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        rest = pattern if len(parts) > 1 else pattern[1:]
        return _matches(parts, pattern[1:]) or (not hidden and _matches(parts[1:], rest))
    return not hidden and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _listing(prefix: str, deep: bool) -> list[Entry]:
    with filesystem.explaining_errors("list", prefix):
        remote = filesystem.remote()
        entries: list[Entry] = remote.without_markers(remote.store(prefix).listing(prefix, deep))
        return entries


def _begin_with(prefix: str, entries: list[Entry]) -> list[Entry]:
    first, end = (bisect_left(entries, bound, key=_listed_as) for bound in (prefix, prefix + "\U0010ffff"))
    return entries[first:end]


def _listed_as(entry: Entry) -> str:
    return entry.path + "/" * entry.is_folder


class Catalog:
    """One look at storage. A remote listing is kept, and answers every later question that it covers."""

    def __init__(self, expected: Iterable[str] = ()) -> None:
        """List at once, for each remote folder, all the `expected` paths that are in it."""
        self._listings: dict[str, list[Entry]] = {}  # By prefix: the files and folders at its own level.
        self._files: dict[str, Entry | None] = {}  # What was asked for by itself.
        self._unlistable: set[str] = set()
        self._trees: list[str] = []  # The prefixes that were listed at any depth.
        self._glances: dict[str, Glance] = {}
        by_folder = defaultdict(list)
        for path in filter(is_remote, expected):
            by_folder[os.path.dirname(path)].append(path)
        for paths in by_folder.values():
            if len(paths) > 1 and paths[0].count("/") > 2 and not is_glob(os.path.dirname(paths[0])):
                self._list_if_allowed(os.path.commonprefix(paths))  # noqa: RUF071 (listings go by characters)

    def __reduce__(self) -> tuple[type["Catalog"], tuple[()]]:
        """What is kept can be large, and a copy in another process can look again."""
        return Catalog, ()

    def _listed(self, prefix: str) -> list[Entry] | None:
        """What begins with `prefix` at its level, if a listing that is kept covers that."""
        prefixes = (prefix[:n] for n in range(prefix.rfind("/") + 1, len(prefix) + 1))
        known = next(filter(self._listings.__contains__, prefixes), None)
        return None if known is None else _begin_with(prefix, self._listings[known])

    def _level(self, prefix: str) -> list[Entry]:
        if (entries := self._listed(prefix)) is None:
            entries = self._listings[prefix] = _listing(prefix, deep=False)
        return entries

    def list_all_under(self, folder: str) -> None:
        """List a remote tree of folders at once, where each would otherwise cost a request."""
        prefix = folder.rstrip("/") + "/"
        if not is_remote(folder) or any(map(prefix.startswith, self._trees)):
            return
        self._trees.append(prefix)
        levels: dict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in _listing(prefix, deep=True):
            while len(parent := entry.path[: entry.path.rfind("/") + 1]) > len(prefix):
                levels[parent][_listed_as(entry)] = entry
                entry = Entry(parent[:-1], None, True)
        for parent, entries in levels.items():
            self._listings.setdefault(parent, sorted(entries.values(), key=_listed_as))

    def _list_if_allowed(self, prefix: str) -> None:
        if (folder := os.path.dirname(prefix)) not in self._unlistable:
            try:
                self._level(prefix)
            except DeniedError:
                self._unlistable.add(folder)

    def file(self, path: str) -> Entry | None:
        """As `entry`, where a folder is of no interest, which spares a remote listing."""
        if not is_remote(path):
            return self.entry(path)
        if (entries := self._listed(path)) is not None:
            return next((entry for entry in entries[:1] if _listed_as(entry) == path), None)
        if path not in self._files:
            with filesystem.explaining_errors("read", path):
                self._files[path] = filesystem.remote().store(path).stat(path)
        return self._files[path]

    def glance(self, file: Entry) -> Glance:
        if file.path not in self._glances:
            self._glances[file.path] = glance_at(file)
        return self._glances[file.path]

    def entry(self, path: str) -> Entry | None:
        """What is at exactly this path. A remote file that is there needs no permission to list."""
        if not is_remote(path):
            return local_entry(path) if os.path.lexists(path) else None
        folder = path.rstrip("/") + "/"
        file = self.file(path) if path != folder and path.count("/") > 2 else None
        if file and file.size:
            return file
        if path != folder and (entries := self._listed(path)) is not None:
            is_folder = bool(_begin_with(folder, entries))
        elif file:  # An empty file may stand for a folder.
            self._list_if_allowed(folder)
            is_folder = bool(self._listed(folder))
        else:
            is_folder = bool(self._level(folder))
        return Entry(path, None, True) if is_folder else file

    def sidecar(self, path: str) -> Entry | None:
        """A file that may or may not lie beside the data, such as a manifest, a schema or an index."""
        if is_remote(path) and os.path.basename(path).startswith("_"):  # One listing finds them all.
            self._list_if_allowed(filesystem.beside(path, "_"))
        try:
            return self.file(path)
        except DeniedError:  # To those who may not list, a service does not say that a file is missing.
            return None

    def children(self, folder: str, start: str = "") -> list[Entry]:
        """The files and folders directly in `folder` whose names begin with `start`."""
        if not is_remote(folder):
            if not os.path.isdir(folder or "."):
                return []
            with filesystem.explaining_errors("list", folder):
                names = sorted(name for name in os.listdir(folder or ".") if name.startswith(start))
            return [local_entry(os.path.join(folder, name)) for name in names]
        return list(self._in_level(folder.rstrip("/") + "/" + start))

    def _in_level(self, prefix: str) -> Iterator[Entry]:
        """To a service, `a//b` is in a folder of no name inside `a`. On a disk, and here, it is in `a`."""
        for entry in self._level(prefix):
            if entry.name:
                yield entry
            elif entry.is_folder:
                yield from self._in_level(entry.path + "/")

    def files_under(self, folder: str) -> Iterator[Entry]:
        """The files at any depth, in no order. A folder is listed only as far as they are taken."""
        if is_remote(folder):
            with filesystem.explaining_errors("list", folder):
                yield from filesystem.remote().store(folder).listing(folder.rstrip("/") + "/", deep=True)
            return
        with filesystem.explaining_errors("list", folder), os.scandir(folder) as found:
            for item in found:
                if item.is_dir(follow_symlinks=False):
                    yield from self.files_under(item.path)
                else:
                    yield local_entry(item.path)

    def glob(self, pattern: str) -> list[Entry]:
        """The files and folders that match."""
        if not is_remote(pattern):
            return [
                local_entry(path.rstrip("/") or path) for path in sorted(glob.glob(pattern, recursive=True))
            ]
        parts, found, start = pattern.split("/"), {}, before_wildcard(pattern)
        if "/" not in pattern[len(start) :] and "**" not in parts:
            return [e for e in self._level(start) if e.name and fnmatch.fnmatchcase(e.name, parts[-1])]
        for entry in _listing(start, deep=True):
            path = entry.path.split("/")
            if entry.name and _matches(path, parts):
                found[entry.path] = entry
            elif "**" not in parts and len(path) > len(parts) and _matches(path[: len(parts)], parts):
                folder = "/".join(path[: len(parts)])
                found[folder + "/"] = Entry(folder, None, True)
        return list(found.values())


def refuse_changed(files: Iterable[Entry]) -> None:
    """Look at files again, and raise if any is not as it was listed."""
    distinct = dict.fromkeys(file for file in files if file.size is not None)
    catalog = Catalog(file.path for file in distinct)
    for file in distinct:
        filesystem.refuse_if_changed(file, catalog.file(file.path))
