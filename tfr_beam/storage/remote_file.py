"""Reading a remote file with few requests, which are under way before their bytes are needed."""

import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from tfr_beam.storage import background

GLANCE = 1 << 12  # A first read no larger than this may be all that is wanted.
FIRST_FETCH, SMALL_FILE, LARGEST_FETCH, FETCHES_AHEAD = 160 << 10, 2 << 20, 8 << 20, 3


class RemoteFile(io.RawIOBase):
    """Fetches ahead to `until`, if the reader will read that far. Otherwise fetches grow as it reads on.

    `fetch(start, end)` makes one request. A known `size` spares the request that finds the file's end.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int | None, until: int | None) -> None:
        self._fetch, self._size, self._until = fetch, size, until or 0
        self._position = self._fetched_to = self._run_start = 0  # A run is what has been read with no seek.
        self._at_hand = memoryview(b"")
        self._coming: deque[tuple[int, Future[bytes]]] = deque()  # Each with the size that was asked for.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def fetch_all(self) -> None:
        """Start on a small file of known size, before anything is read."""
        self._start(self._size or 0)

    def readinto(self, out: Any) -> int:
        view = memoryview(out).cast("B")
        if not len(self._at_hand) and len(view):
            self._at_hand = memoryview(self._next(len(view)))
        size = min(len(view), len(self._at_hand))
        view[:size] = self._at_hand[:size]
        self._at_hand = self._at_hand[size:]
        self._position += size
        return size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self._size is None:
            raise io.UnsupportedOperation("the file's size is not known")
        offset += {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size or 0}[whence]
        if 0 <= offset - self._position <= len(self._at_hand):
            self._at_hand = self._at_hand[offset - self._position :]
        else:
            self._drop()
            self._fetched_to = self._run_start = offset
        self._position = offset
        return offset

    def close(self) -> None:
        self._drop()
        super().close()

    def _drop(self) -> None:
        self._at_hand = memoryview(b"")
        while self._coming:
            self._coming.pop()[1].cancel()

    def _start(self, size: int) -> None:
        start = self._fetched_to
        end = start + size if self._size is None else min(start + size, self._size)
        if start < end:
            self._coming.append((end - start, background.request(partial(self._fetch, start, end))))
            self._fetched_to = end

    def _fetch_size(self, wanted: int) -> int:
        run, promised = self._fetched_to - self._run_start, self._until - self._fetched_to
        if promised > 0 and (run or wanted > GLANCE):
            return min(promised, LARGEST_FETCH)
        if self._size is not None and self._size <= SMALL_FILE and not self._fetched_to:
            return self._size
        return min(
            max(wanted, 2 * run, FIRST_FETCH if wanted > GLANCE or not self._run_start else GLANCE),
            LARGEST_FETCH,
        )

    def _next(self, wanted: int) -> bytes:
        is_reading_on = wanted > GLANCE or self._position > self._run_start
        if not self._coming:
            self._start(self._fetch_size(wanted))
        for _ in range(FETCHES_AHEAD + 1 - len(self._coming)) if is_reading_on else ():
            is_long_run = not self._until and self._position - self._run_start >= SMALL_FILE // 2
            if self._fetched_to < self._until or is_long_run:
                self._start(self._fetch_size(wanted))
        if not self._coming:
            return b""
        asked, coming = self._coming.popleft()
        if len(data := coming.result()) < asked:  # The file ends here.
            self._drop()
            self._size = self._fetched_to = self._position + len(data)
        return data
