"""The lock that lets one commit at a time change a prefix. All attempts of that commit hold it together.

Each attempt writes its own lock file and then lists the others, so of two concurrent commits at least one
detects the other. A stale lock is revoked by deleting its owner's temporary files, without which the owner
cannot change the output (see `staged_changes`).
"""

import math
import os
import random
import time
from collections.abc import Collection, Iterator
from contextlib import closing

from tfr_beam.errors import NotFoundError, StorageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry, NewFile
from tfr_beam.writing.destination import LOCK_SUFFIX, Destination

MAX_TRIES, FIRST_BACKOFF_SECONDS = 6, 0.1


def _get_scratch_directory(lock: Entry) -> str:
    return filesystem.beside(lock.path, lock.name.partition(".")[0])


class CommitLock:
    """One attempt's lock on one destination."""

    def __init__(
        self, destination: Destination, commit_id: str, attempt_id: str, staged_paths: Collection[str]
    ) -> None:
        """`staged_paths` are the temporary paths of the commit's shards."""
        self._destination, self._commit_id, self._staged_paths = destination, commit_id, staged_paths
        self._commit_prefix = destination.get_lock_prefix(commit_id)
        self._path = f"{self._commit_prefix}{attempt_id}{LOCK_SUFFIX}"

    def acquire(self) -> None:
        """Write the lock file, and revoke stale locks.

        Raises:
            StorageError: If another commit still holds the lock after `MAX_TRIES` tries.
        """
        for _ in self._iterate_tries():
            with closing(NewFile(self._path)):
                pass
            if self._is_exclusive():
                return
            self.release()

    def verify(self) -> None:
        """Check that the lock was not revoked, and that no other commit is about to revoke it.

        Raises:
            NotFoundError: If the lock file was deleted.
            StorageError: If another commit's lock file still exists after `MAX_TRIES` tries.
        """
        for _ in self._iterate_tries():
            if self._is_exclusive():
                return

    def check_not_revoked(self) -> None:
        """Raise `NotFoundError` if the lock file was deleted."""
        if not Catalog().file(self._path):
            raise self._make_revoked_error()

    def release(self) -> None:
        """Delete the lock file."""
        filesystem.delete([self._path])

    def _iterate_tries(self) -> Iterator[int]:
        for try_index in range(MAX_TRIES):
            yield try_index
            time.sleep(FIRST_BACKOFF_SECONDS * 2**try_index * random.uniform(0.5, 1.5))
        raise StorageError(
            f"another run is committing to {self._destination.prefix}; run the job again when it has finished"
        )

    def _make_revoked_error(self) -> NotFoundError:
        return NotFoundError(
            f"the commit lock on {self._destination.prefix} is gone; is another run writing to that prefix?"
        )

    def _is_exclusive(self) -> bool:
        """Revoke stale locks, and return whether this commit is then the only one with a lock."""
        while True:
            entries = Catalog().children(self._destination.temporary_directory)
            paths = {entry.path for entry in entries}
            if self._path not in paths:
                raise self._make_revoked_error()
            other_locks = [
                entry
                for entry in entries
                if entry.name.endswith(LOCK_SUFFIX) and not entry.path.startswith(self._commit_prefix)
            ]
            if not other_locks:
                return True
            if not all(self._is_stale(lock, paths) for lock in other_locks):
                return False
            for lock in other_locks:
                self._revoke(lock)

    def _is_stale(self, lock: Entry, existing_paths: Collection[str]) -> bool:
        """Whether `lock` predates this run, or its owner has no temporary files left to commit."""
        destination = self._destination
        return (
            any(lock.path == leftover.path for leftover in destination.leftovers)
            or (lock.changed or math.inf) < destination.began < math.inf
            or _get_scratch_directory(lock) not in existing_paths
        )

    def _revoke(self, lock: Entry) -> None:
        """The lock file is deleted last, so that the next commit repeats an interrupted revocation."""
        scratch = _get_scratch_directory(lock)
        if scratch != self._destination.scratch:
            filesystem.delete_folder(scratch)
        else:  # The launches of one Dataflow template share a run id, and so a scratch directory.
            entries = [
                entry
                for entry in Catalog().children(scratch)
                if entry.path not in self._staged_paths
                and self._commit_id not in os.path.basename(entry.path)
            ]
            filesystem.delete([entry.path for entry in entries if not entry.is_folder])
            for directory in (entry for entry in entries if entry.is_folder):
                filesystem.delete_folder(directory.path)
        filesystem.delete([lock.path])
