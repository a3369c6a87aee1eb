"""What every source of rows has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.errors import BadRecord, DataError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.schema.layout import MAX_FEATURES, Key, Kind, Layout
from tfr_beam.storage.filesystem import Entry

PART_BYTES = 64 << 20  # What one task reads of a file that can be divided.
BATCH_BYTES = 8 << 20


class Part(NamedTuple):
    """What one task reads. `start` and `end` count bytes, row groups or whatever its source is divided by."""

    file: Entry
    start: int = 0
    end: int | None = None
    rows_before: int = 0
    details: Any = None
    size: int = 0  # Its stored bytes, for a progress bar.
    extra_files: tuple[Entry, ...] = ()  # Small files that are read after `file`, in the same task.
    is_skipped: bool = False  # It is surveyed for its types, but not read.

    @property
    def files(self) -> tuple[Entry, ...]:
        return (self.file, *self.extra_files)


class Fault(NamedTuple):
    """A value that cannot be used, in a row of a batch. If it is only `inexact`, a double holds it."""

    row: int
    key: Key
    reason: str
    inexact: bool = False


@dataclass
class Rows:
    """A batch, and the number of each of its rows in the file, from 1. `bad` are rows that are not in it."""

    batch: pa.RecordBatch
    numbers: Ints
    bad: list[BadRecord] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    blame: Callable[[int, str], BadRecord] | None = None  # Makes a bad record of a row as it is stored.
    null_marker_counts: Mapping[Key, int] = field(default_factory=dict)  # Cells such as NA, read as null.
    is_sparse: bool = False  # The batch omits most of the settled columns, which are null in all its rows.


class Settled(NamedTuple):
    """The parts to read, and their united columns, in which no struct is left but that of feature lists."""

    parts: list[Part]
    schema: pa.Schema
    notes: list[str]
    types: Any = None  # Whatever else the source needs to read a part.
    float32_keys: frozenset[Key] = frozenset()  # Columns whose every value is the shortest text of a float32.
    lossy_integer_keys: frozenset[Key] = frozenset()  # Those of them that are whole and have a lossy value.


@dataclass(frozen=True)
class Wishes:
    """The schema of the output, if the user gave one, and the expressions."""

    layout: Layout | None = None
    criteria: Criteria = field(default_factory=Criteria)
    round_floats: bool = False

    def passed(self, keys: Collection[Key]) -> dict[Key, Key]:
        """The columns that reach the output as they are, each with its name there."""
        if self.criteria.select is None:
            return {key: key for key in keys}
        return {its: key for key, its in self.criteria.select.sources(keys).items() if isinstance(its, Key)}

    def needed(self, keys: Collection[Key]) -> set[Key]:
        where, select = self.criteria.where, self.criteria.select
        return (select.keys_among(keys) if select else set(keys)) | (
            where.keys_among(keys) if where else set()
        )

    def asked(self, keys: Collection[Key]) -> dict[Key, pa.DataType]:
        """The types in which the schema wants text to be read."""
        types = {Kind.BYTES: pa.string(), Kind.FLOAT: pa.float64(), Kind.INT64: pa.int64()}
        stated = {}
        for column in self.layout.both_ways().columns if self.layout else ():
            dtype = column.tensor.dtype if column.tensor else ""
            if dtype == "uint64":
                stated[column.key] = pa.uint64()
            elif not column.tensor:  # The values of any other tensor are checked as it is packed.
                stated[column.key] = types[column.kind]
        return {key: stated[name] for key, name in self.passed(keys).items() if name in stated}


def too_many_columns(where: str) -> DataError:
    return DataError(f"{where} has more than {MAX_FEATURES:,} columns, which is the limit")


class Source(ABC):
    """`more_keys` are columns that are added to its own, such as partition keys."""

    more_keys: Sequence[Key] = ()

    def with_more(self, keys: Iterable[Key]) -> list[Key]:
        return list(dict.fromkeys([*keys, *self.more_keys]))

    @abstractmethod
    def parts(self) -> list[Part]:
        """The parts to survey, in order."""

    def get_grouped_parts(self) -> list[Part]:
        """Return `parts`, with consecutive small files grouped into one part where the source supports it."""
        return self.parts()

    @abstractmethod
    def survey(self, part: Part, only_the_start: bool = False) -> Any:
        """The facts of a part that `settle` needs."""

    @abstractmethod
    def settle(self, surveys: Sequence[tuple[Part, Any]], wishes: Wishes) -> Settled: ...

    @abstractmethod
    def read(self, part: Part, settled: Settled) -> Iterator[Rows]: ...
