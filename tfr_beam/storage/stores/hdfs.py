"""Reading HDFS, through Beam's file system. Writing is refused, since no test has a server for it."""

import glob
import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.hadoopfilesystem import HadoopFileSystem

from tfr_beam.storage.filesystem import Entry, read_only
from tfr_beam.storage.stores.store import Store


class Hdfs(Store):
    def __init__(self, options: Any) -> None:
        self._files = HadoopFileSystem(options)

    def _match(self, prefix: str) -> list[Entry] | None:
        """What is beside `prefix` and begins with it, or None if that is in no folder."""
        try:
            matches = self._files.match([glob.escape(prefix) + "**"])[0].metadata_list
        except BeamIOError as error:
            if "is not a directory" in str(error) or not self._files.exists(os.path.dirname(prefix)):
                return None
            raise
        return [Entry(m.path, m.size_in_bytes, changed=m.last_updated_in_seconds or None) for m in matches]

    def stat(self, path: str) -> Entry | None:
        return next(
            (entry for entry in self.listing(path, False) if entry.path == path and not entry.is_folder), None
        )

    def listing(self, prefix: str, deep: bool) -> Iterator[Entry]:
        """Beam lists one folder at a time, and gives a folder as an empty file."""
        for entry in self._match(prefix) or ():
            if entry.size or self._match(entry.path + "/") is None:
                yield entry
            elif deep:
                yield from self.listing(entry.path + "/", deep)
            else:
                yield Entry(entry.path, None, True)

    def read(self, path: str, start: int, end: int, version: str | None = None) -> bytes:
        with self._files.open(path, compression_type=CompressionTypes.UNCOMPRESSED) as file:
            file.seek(start)
            return bytes(file.read(end - start))

    def create(self, path: str) -> NoReturn:
        raise read_only(path)

    def copy(self, sources: Sequence[str], targets: Sequence[str]) -> NoReturn:
        raise read_only(targets[0])

    def delete_version(self, file: Entry) -> NoReturn:
        raise read_only(file.path)

    def delete(self, paths: Sequence[str]) -> None:
        raise read_only(paths[0])
