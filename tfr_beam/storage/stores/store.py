"""What tfr_beam needs of a storage service."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from tfr_beam.storage.filesystem import Entry


def bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


class Store(ABC):
    """One serves all the threads of a process. Each method retries what is worth retrying."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """The file at exactly this path. It must not need the permission to list."""

    @abstractmethod
    def listing(self, prefix: str, deep: bool) -> Iterator[Entry]:
        """What begins with `prefix`: the files at any depth, or else the files and folders beside it."""

    @abstractmethod
    def read(self, path: str, start: int, end: int, version: str | None = None) -> bytes:
        """These bytes by one request, or fewer if the file ends first. It fails on another `version`."""

    @abstractmethod
    def create(self, path: str) -> Any:
        """Something with `write`, `flush` and `close`. The file appears, whole, when that is closed."""

    @abstractmethod
    def copy(self, sources: Sequence[str], targets: Sequence[str]) -> list[str]:
        """Copy each source to its target, and return the sources that do not exist."""

    @abstractmethod
    def delete_version(self, file: Entry) -> None:
        """Delete the object only if it still has `file.version`. Another version, or none, is no error."""

    @abstractmethod
    def delete(self, paths: Sequence[str]) -> None:
        """Exactly these files. One that is already gone is no error."""
