"""Telling whoever runs a pipeline how far its workers are, if they are in the same process."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

SURVEYING, READING, WRITING = "Inferring a schema", "Reading", "Writing"
FINGERPRINTING, EXPLAINING = "Finding duplicates", "Finding what differs"
# Called with the phase that a worker is in, and how many stored bytes it has just read. If it raises, the
# worker's bundle ends, which is how a run is cancelled.
Listener = Callable[[str, int], None]


class Progress:
    """The channel of one pipeline. Beam pickles every step, so the copies find their listener by an id."""

    _listeners: ClassVar[dict[str, Listener]] = {}

    def __init__(self) -> None:
        self._id = uuid.uuid4().hex

    def report(self, phase: str, size: int = 0) -> None:
        if listener := self._listeners.get(self._id):
            listener(phase, size)

    @contextmanager
    def heard_by(self, listener: Listener) -> Iterator[None]:
        self._listeners[self._id] = listener
        try:
            yield
        finally:
            del self._listeners[self._id]
