"""In-memory models of a local disk and of a bucket, whose atomic operations a scheduler can interleave.

A state maps each path to a `File`, or to None for a local directory. Each operation is a method that takes
a copy of the state, changes it, and returns the response. `install` routes tfr_beam's storage calls to
`call(name, *arguments)`.
"""

import errno
import io
import os
import zlib
from types import SimpleNamespace
from typing import NamedTuple

from tfr_beam.inputs.catalog import Catalog
from tfr_beam.records.glances import Glance, Start
from tfr_beam.storage import background, filesystem, remote
from tfr_beam.storage.filesystem import Entry
from tfr_beam.writing import staged_changes


class File(NamedTuple):
    data: bytes
    version: int  # The inode or the generation.


class Failure(NamedTuple):
    """The response of an operation that raises `OSError`."""

    errno: int


NOT_FOUND = Failure(errno.ENOENT)


def compute_version(*parts):
    return zlib.crc32(repr(parts).encode())


class _Upload(io.BytesIO):
    def __init__(self, on_close):
        super().__init__()
        self._on_close = on_close

    def close(self):
        self._on_close(self.getvalue())

    def __del__(self):
        """An abandoned upload is not closed."""


class _Model:
    def read(self, state, path):
        return state[path].data if path in state else NOT_FOUND

    def stat(self, state, path):
        return self.build_entry(path, state[path]) if path in state else None

    def install(self, monkeypatch, call):
        def read_bytes(path, _):
            with filesystem.explaining_errors("read", path):
                return call("read", path)

        monkeypatch.setattr(filesystem, "read_bytes", read_bytes)
        monkeypatch.setattr(filesystem, "sync", lambda _: None)
        monkeypatch.setattr(Catalog, "glance", lambda *_: Glance(Start.OTHER))


class BucketModel(_Model):
    """Has no directories and no rename. Each object of a batch is copied or deleted by itself."""

    root = "gs://bucket/out"

    def build_entry(self, path, file):
        return Entry(path, len(file.data), changed=1.0, version=str(file.version))

    def put(self, state, path, data, writer):
        state[path] = File(data, compute_version(path, writer))

    def copy(self, state, source, target, writer):
        if source in state:
            self.put(state, target, state[source].data, (source, writer))
        return source in state

    def delete(self, state, path, version=None):
        if path in state and version in (None, str(state[path].version)):
            del state[path]

    def list(self, state, prefix, deep):
        entries = set()
        for path, file in state.items():
            if path.startswith(prefix):
                end = -1 if deep else path.find("/", len(prefix))
                entries.add(self.build_entry(path, file) if end < 0 else Entry(path[:end], None, True))
        return tuple(sorted(entries))

    def install(self, monkeypatch, call, get_writer):
        super().install(monkeypatch, call)

        def copy(sources, targets):
            missing = []
            for source, target in zip(sources, targets, strict=True):
                if not call("copy", source, target, get_writer()):
                    missing.append(source)
            return missing

        store = SimpleNamespace(
            stat=lambda path: call("stat", path),
            listing=lambda prefix, deep: call("list", prefix, deep),
            create=lambda path: _Upload(lambda data: call("put", path, data, get_writer())),
            copy=copy,
            delete=lambda paths: [call("delete", path) for path in paths],
            delete_version=lambda file: call("delete", file.path, file.version),
        )
        monkeypatch.setattr(remote, "store", lambda _: store)
        monkeypatch.setattr(background, "requests", map)


class DiskModel(_Model):
    """Has directories and an atomic rename, but no preconditions."""

    root = "/out"

    def build_entry(self, path, file):
        return Entry(path, len(file.data), False, 1.0, 1.0, file.version) if file else Entry(path, None, True)

    def put(self, state, path, data, writer):
        self.make_directories(state, os.path.dirname(path))
        self.create(state, path, data, writer)

    def make_directories(self, state, path):
        while path != "/":
            state[path], path = None, os.path.dirname(path)

    def create(self, state, path, data, writer):
        if os.path.dirname(path) not in state:
            return NOT_FOUND
        state[path] = File(data, compute_version(path, writer))
        return None

    def rename(self, state, source, target):
        if source not in state or os.path.dirname(target) not in state:
            return NOT_FOUND
        state[target] = state.pop(source)
        return None

    def unlink(self, state, path):
        state.pop(path, None)

    def remove_directory(self, state, path):
        if any(other.startswith(path + "/") for other in state):
            return Failure(errno.ENOTEMPTY)
        return state.pop(path, None)

    def list(self, state, directory, start):
        prefix = f"{directory}/{start}"
        paths = (path for path in state if path.startswith(prefix) and "/" not in path[len(prefix) :])
        return tuple(self.build_entry(path, state[path]) for path in sorted(paths))

    def install(self, monkeypatch, call, get_writer):
        super().install(monkeypatch, call)

        def call_explained(name, path, *arguments):
            with filesystem.explaining_errors(name, path):
                return call(name, path, *arguments)

        def remove_tree(directory):
            entries = call("list", directory, "")
            for entry in entries:
                remove_tree(entry.path) if entry.is_folder else call("unlink", entry.path)
            call("remove_directory", directory)

        path_module = SimpleNamespace(**vars(os.path) | {"isdir": lambda path: call_explained("stat", path)})
        os_module = SimpleNamespace(
            path=path_module,
            makedirs=lambda path, exist_ok: call("make_directories", path),
            replace=lambda source, target: call("rename", source, target),
            unlink=lambda path: call("unlink", path),
            rmdir=lambda path: call("remove_directory", path),
        )

        def build_path(path):
            return SimpleNamespace(
                open=lambda _: _Upload(lambda data: call("create", path, data, get_writer()))
            )

        monkeypatch.setattr(filesystem, "os", os_module)
        monkeypatch.setattr(staged_changes, "os", os_module)
        monkeypatch.setattr(filesystem, "Path", build_path)
        monkeypatch.setattr(filesystem, "shutil", SimpleNamespace(rmtree=remove_tree))
        monkeypatch.setattr(Catalog, "file", lambda _, path: call_explained("stat", path))
        monkeypatch.setattr(
            Catalog, "children", lambda _, directory, start="": call_explained("list", directory, start)
        )
