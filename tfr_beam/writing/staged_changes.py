"""Changes to an output directory that a delayed attempt can no longer make once they are revoked.

A check followed by a write is unsafe, because the attempt can stall between the two for any length of time.
So an attempt first stages its changes in a temporary directory, then checks that they are still valid, and
then applies them by operations that fail without that directory. Deleting the directory revokes them.

    Change   Local file                  Remote object
    Write    Rename the staged file      Copy the staged object
    Delete   Rename into the directory   Delete, on the precondition of its generation or ETag
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing

from tfr_beam.errors import NotFoundError
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry, NewFile


class StagedChanges:
    """The changes of one attempt. No other attempt may write to `directory`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._staged_paths: dict[str, str] = {}  # By target path.

    def stage(self, path: str, data: bytes) -> None:
        """Store `data` for a later `write` to `path`."""
        staged_path = os.path.join(self._directory, f"_{len(self._staged_paths)}")
        with closing(NewFile(staged_path)) as file:
            file.write(data)
        self._staged_paths[path] = staged_path

    def write(self, paths: Iterable[str]) -> None:
        """Replace each of `paths` by its staged data, durably.

        Raises:
            NotFoundError: If the changes were revoked.
        """
        if not (targets := list(paths)):
            return
        sources = [self._staged_paths[path] for path in targets]
        if filesystem.is_remote(self._directory):
            filesystem.copy_remote(sources, targets)
        else:
            filesystem.sync(sources)
            filesystem.rename(sources, targets)
            filesystem.sync(sorted(set(map(os.path.dirname, targets))))

    def delete(self, files: Sequence[Entry]) -> None:
        """Delete `files` durably. They must be in one directory, and `stage` must have been called.

        Raises:
            NotFoundError: If the changes were revoked, and the files are local.
        """
        if filesystem.is_remote(self._directory):
            filesystem.delete_versions(files)
        elif files:
            targets = [os.path.join(self._directory, f"_deleted.{index}") for index in range(len(files))]
            filesystem.rename([file.path for file in files], targets, missing_ok=True)
            if not os.path.isdir(self._directory):
                raise NotFoundError(f"cannot delete {files[0].path}: {self._directory} is gone")
            filesystem.sync([os.path.dirname(files[0].path)])

    def discard(self) -> None:
        """Delete whatever was staged."""
        filesystem.delete_folder(self._directory)
