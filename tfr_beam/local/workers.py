"""Threads that work ahead of a loop, and give it their results in order.

Kernels, reads and inflating all release the GIL, so threads use every core. No thread ever waits for the
loop: each does a bounded amount and returns. So a loop that is abandoned leaves nothing running.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

from tfr_beam.errors import UsageError
from tfr_beam.storage import background

REMOTE_THREADS = 8
HELD_BYTES = 32 << 20  # A thread leaves a task when its unused results take this much.
# Gives the bytes that a result takes. Without one, a task runs to its end, however much it gives.
Weigh = Callable[[Any], int] | None


def core_count() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Stopped(Exception):
    """Ends a task whose results nobody will use."""


class _Turn(NamedTuple):
    """What a thread got from a task before it left it."""

    results: deque[Any]
    error: Exception | None
    finished: bool


class Started[T]:
    """A task that a thread has taken up. Iterating gives its results, and then raises any error it had."""

    def __init__(self, workers: "Workers", task: Iterator[T], weigh: Weigh) -> None:
        self._workers, self._task, self._weigh = workers, workers.stoppable(task), weigh
        self.size = 0  # Of all its results so far, if they are weighed.
        self._turn = workers.submit(self._take_turn)

    def _take_turn(self) -> _Turn:
        results: deque[T] = deque()
        full = self.size + HELD_BYTES
        try:
            for result in self._task:
                results.append(result)
                self.size += self._weigh(result) if self._weigh else 0
                if self.size >= full:
                    return _Turn(results, None, False)
        except _Stopped:  # Keeping its traceback would keep the task's files open.
            return _Turn(deque(), None, True)
        except Exception as error:
            return _Turn(results, error, True)
        return _Turn(results, None, True)

    def wait(self) -> _Turn:
        if os.getpid() != self._workers.process:
            raise UsageError("a loop over a Dataset cannot go on after a fork; start it in the new process")
        return self._turn.result()

    def __iter__(self) -> Iterator[T]:
        finished = False
        while not finished:
            results, error, finished = self.wait()
            if not finished:
                self._turn = self._workers.submit(self._take_turn)
            while results:
                yield results.popleft()
            if error:
                raise error


class Workers:
    """A thread for each core, while a `with` block lasts. `remote` work mostly waits, so it gets more."""

    def __init__(self, remote: bool = False) -> None:
        self.count, self.process = max(core_count(), REMOTE_THREADS * remote), os.getpid()
        self._pool = ThreadPoolExecutor(self.count, "tfr_beam")
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        if os.getpid() == self.process:
            # The garbage collector can close an abandoned loop in any thread, also in one of these.
            is_worker = threading.current_thread().name.startswith("tfr_beam_")
            self._pool.shutdown(wait=not is_worker, cancel_futures=True)

    def submit[T](self, work: Callable[[], T]) -> Future[T]:
        return background.submit(self._pool, work)

    def stoppable[T](self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._stopped:
                raise _Stopped
            yield item

    def start[T](self, task: Iterator[T], weigh: Weigh = None) -> Started[T]:
        return Started(self, task, weigh)

    def ahead[T](self, started: Iterable[T]) -> Iterator[T]:
        """The same items, each taken early enough that every thread has a task."""
        return background.ahead(started, self.count + max(self.count // 4, 1))


def in_order[T](tasks: Iterable[Iterator[T]], weigh: Weigh = None, remote: bool = False) -> Generator[T]:
    """All that the tasks give, as if they had run one after another."""
    with Workers(remote) as workers:
        for started in workers.ahead(workers.start(task, weigh) for task in tasks):
            yield from started
