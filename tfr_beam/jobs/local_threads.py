"""Making the local runner's threads end with their run.

FnApiRunner runs a stage's bundles on a pool of threads that the whole process shares. When one bundle
fails it returns at once, and the others go on reading, writing and logging.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.utils import thread_pool_executor

HARNESS_SECONDS = 3


class Stopped(Exception):
    """Ends a bundle because another has failed."""


class BundleThreads(futures.Executor):
    """Runs bundles on Beam's pool. After a failure it waits for them all, and raises the first error."""

    def __init__(self) -> None:
        self._running: list[futures.Future[Any]] = []
        self._failures: list[BaseException] = []

    def stop_if_failed(self) -> None:
        """Bundles call this as they go."""
        if self._failures:
            raise Stopped

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> futures.Future[Any]:
        def run() -> Any:
            try:
                return work(*arguments, **options)
            except BaseException as error:
                self._failures.append(error)
                raise

        self._running.append(thread_pool_executor.shared_unbounded_instance().submit(run))
        return self._running[-1]

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        running, self._running = self._running, []
        if error is not None:
            self._failures.append(error)
        if isinstance(error, Exception):  # After Ctrl-C the process ends, so nothing is waited for.
            futures.wait(running)
            raise self._failures[0]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The runner has no setting for its pool, so this stands in for the module that it takes it from."""
        fn_runner.thread_pool_executor = SimpleNamespace(shared_unbounded_instance=lambda: self)
        try:
            yield
        finally:
            fn_runner.thread_pool_executor = thread_pool_executor


@contextmanager
def awaiting_harness() -> Iterator[None]:
    """After a failure, wait for the bundles in Beam's SDK harness, which print a traceback as they stop."""
    earlier = set(threading.enumerate())
    try:
        yield
    except Exception:
        pool, deadline = thread_pool_executor.shared_unbounded_instance(), time.monotonic() + HARNESS_SECONDS
        harnesses = [its for its in set(threading.enumerate()) - earlier if its.name.startswith("run_worker")]
        while time.monotonic() < deadline and (
            any(its.is_alive() for its in harnesses) or pool._idle_worker_queue.qsize() < len(pool._workers)
        ):
            time.sleep(0.01)
        raise
