"""An input that can be read only once, such as a pipe, with a buffer of its first records."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property

from tfr_beam.errors import DataError
from tfr_beam.local.sampling import take_bytes
from tfr_beam.records.block import Block

HEAD_BYTES = 4 << 20


class BufferedStream:
    """An iterable of blocks that still yields those which were read ahead for `head`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = iter(blocks)
        self._buffer: deque[Block] = deque()
        self._error: DataError | None = None

    @cached_property
    def head(self) -> list[Block]:
        """The first `HEAD_BYTES` of blocks. Damage is raised only when iteration reaches it."""
        try:
            for block in take_bytes(self._blocks, HEAD_BYTES):
                self._buffer.append(block)
        except DataError as error:
            self._error = error
        return list(self._buffer)

    @property
    def is_fully_buffered(self) -> bool:
        """Whether `head` holds all the readable records."""
        return sum(len(block.data) for block in self.head) < HEAD_BYTES

    def __iter__(self) -> Iterator[Block]:
        while self._buffer or not self._error:
            if (block := self._buffer.popleft() if self._buffer else next(self._blocks, None)) is None:
                return
            yield block
        raise self._error
