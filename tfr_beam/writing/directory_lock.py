"""Serializing the commits that read and rewrite the `_schema.pb` of one local directory."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tfr_beam.storage.filesystem import is_remote

TIMEOUT_SECONDS, POLL_SECONDS = 60.0, 0.01


def _acquire_lock(descriptor: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(POLL_SECONDS)
    return None


@contextmanager
def lock_directory(directory: str) -> Iterator[None]:
    """Hold an exclusive advisory lock on `directory`, which the system releases if the process dies.

    The body runs without the lock in a bucket, on a file system that has no locks, and after
    `TIMEOUT_SECONDS`, so that a new run can still take over from a stalled one.
    """
    with ExitStack() as stack:
        if not is_remote(directory):
            with suppress(OSError):
                descriptor = os.open(directory or ".", os.O_RDONLY)
                stack.callback(os.close, descriptor)
                _acquire_lock(descriptor)
        yield
