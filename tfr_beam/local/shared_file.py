"""A TFRecord file that threads and forked processes can write, each record once and whole.

A fork copies the records that are not yet written, and a compressor's state. So the processes keep two
counts in memory that they share: how many of the first process's records are in the file, and how many
writes it has had. A compressed stream can go on only in a process that has seen all those writes.
"""

import mmap
import os
import threading
import weakref

from tfr_beam.errors import StorageError, UsageError
from tfr_beam.records.block import Block
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE, compressing

_FIRST_PROCESS_RECORDS, _WRITES = range(2)
_open_files: "weakref.WeakSet[SharedFile]" = weakref.WeakSet()


class SharedFile:
    """Callers append records to `pending`, which any thread can do at any time."""

    def __init__(self, path: str, compression: str, level: int | None) -> None:
        self.pending: list[bytes] = []
        self._file = filesystem.NewFile(path)
        self._sink = compressing(self._file, compression, level)
        self._can_take_turns = compression == NONE and not filesystem.is_remote(path)
        self._shared = memoryview(mmap.mmap(-1, 16)).cast("q")
        self._lock, self._closed = threading.Lock(), False
        self._drained = self._writes = 0  # The records that have left `pending`, and the writes seen.
        self._inherited: int | None = None  # In a forked process: how many records the first one had.
        _open_files.add(self)

    def drain(self, flush: bool = False) -> None:
        """Write the pending records. With `flush`, make all of them readable."""
        with self._lock:
            if self._closed:
                raise UsageError("the writer is closed")
            if self._write_pending() and flush:
                self._count_a_write()
                self._sink.flush()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._inherited == self._drained + len(self.pending):
                return  # A forked process that wrote nothing leaves the file to its parent.
            if self._write_pending():
                self._count_a_write()
                self._sink.close()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._inherited is None:
            self._inherited = self._drained + len(self.pending)
        else:  # A grandchild. Its parent's own records are for that process to write.
            self._drained = min(self._drained, self._inherited)
            del self.pending[self._inherited - self._drained :]

    def _write_pending(self) -> bool:
        """Returns whether this process can go on with the file."""
        records = self.pending[:]
        del self.pending[: len(records)]  # Other threads may have added more by now.
        first, self._drained = self._drained, self._drained + len(records)
        common = self._drained if self._inherited is None else min(self._drained, self._inherited)
        written = self._shared[_FIRST_PROCESS_RECORDS]
        records = records[max(min(written, common) - first, 0) :]
        can_go_on = self._can_take_turns or self._writes == self._shared[_WRITES]
        if records and not can_go_on:
            raise StorageError(
                f"cannot write {self._file.path}: another process has written to it since the fork; "
                "give each process a file of its own"
            )
        if records:
            self._count_a_write()
            self._shared[_FIRST_PROCESS_RECORDS] = max(written, common)
            self._sink.write(Block.of(records).data)
            if not filesystem.is_remote(self._file.path):
                self._file.flush()  # So that no fork copies buffered bytes.
        return can_go_on

    def _count_a_write(self) -> None:
        self._writes = self._shared[_WRITES] = self._shared[_WRITES] + 1


def _after_fork() -> None:
    for file in _open_files:
        file.after_fork()


os.register_at_fork(after_in_child=_after_fork)
