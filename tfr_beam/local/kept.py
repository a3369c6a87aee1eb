"""A property that is worked out once, however many threads ask for it."""

import os
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

# The locks are not in their objects, so that those can be pickled. A forked process starts with none,
# because it lacks the threads that may have held them.
_locks: "WeakKeyDictionary[Any, threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)


class kept[T]:
    """As `cached_property`, which has no lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, _: Any = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        name, values = self._compute.__name__, vars(owner)
        with _locks.setdefault(owner, threading.RLock()):
            if name not in values:
                values[name] = self._compute(owner)
        value: T = values[name]
        return value
