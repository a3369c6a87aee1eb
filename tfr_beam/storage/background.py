"""Work that goes on in other threads, such as requests that wait on a network."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

REQUESTS_AT_ONCE = 32  # For the whole process.


def submit[T](pool: Executor, work: Callable[[], T]) -> Future[T]:
    try:
        return pool.submit(work)
    except RuntimeError as error:
        if "interpreter shutdown" not in str(error):
            raise
    # Python starts no more threads once the main one has ended, though the user's others go on.
    done: Future[T] = Future()
    done.set_result(work())
    return done


def ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, each taken from its source `count` items early."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


@cache
def _pool_of(process: int) -> Executor:
    """A forked process lacks its parent's threads, so it has a pool of its own."""
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "requests")


def request[T](work: Callable[[], T]) -> Future[T]:
    """Start a request. It must not itself wait for another that is started here."""
    return submit(_pool_of(os.getpid()), work)


def requests[T](work: Callable[[Any], T], items: Iterable[Any], at_once: int = 8) -> Iterator[T]:
    """As `map`, with several requests under way."""
    return (future.result() for future in ahead((request(partial(work, item)) for item in items), at_once))
