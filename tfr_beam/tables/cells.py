"""The type of a column of text, from how all its values are spelled, and its values in that type."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.batches import narrowing
from tfr_beam.errors import quoted
from tfr_beam.schema.layout import Key, Kind
from tfr_beam.tables.number_traits import LOSSY, NEEDS_INT64, NOT_INT64, NOT_SHORTEST
from tfr_beam.tables.source import Wishes
from tfr_beam.tables.spellings import Spelling, spellings_of

INTEGERS = frozenset({Spelling.SMALL, Spelling.LARGE, Spelling.HUGE})
FRACTIONS = frozenset({Spelling.POINT, Spelling.COMMA, Spelling.POWER, Spelling.EXTREME})
NUMBERS = INTEGERS | FRACTIONS


class Cell(NamedTuple):
    """An example of a spelling, and where it is."""

    path: str
    row: int
    text: str

    def __str__(self) -> str:
        return f"{quoted(self.text, 40)} in {self.path}, row {self.row:,}"


@dataclass
class Spelled:
    """How many of a column's values have each spelling, the first of each, and their number traits."""

    counts: Counter[Spelling] = field(default_factory=Counter)
    firsts: dict[Spelling, Cell] = field(default_factory=dict)
    traits: int = 0

    def note(self, spelling: Spelling, cell: Cell, count: int = 1) -> None:
        self.counts[spelling] += count
        self.firsts.setdefault(spelling, cell)

    def add(self, later: Self, rows_before: int = 0) -> None:
        self.traits |= later.traits
        for spelling, cell in later.firsts.items():
            self.note(spelling, cell._replace(row=cell.row + rows_before), later.counts[spelling])

    def has(self, *spellings: Spelling) -> bool:
        return not self.firsts.keys().isdisjoint(spellings)

    def first(self, *spellings: Spelling) -> Cell:
        return min(self.firsts[its] for its in spellings if its in self.firsts)

    def inferred_type(self) -> pa.DataType:
        """NaN, the infinities and null markers are text in a column that has no number."""
        if self.has(Spelling.BYTES):
            return pa.binary()
        is_numeric = self.has(*NUMBERS)
        if self.has(Spelling.TEXT) or (self.has(Spelling.WORD, Spelling.NULL_MARKER) and not is_numeric):
            return pa.string()
        if self.has(Spelling.WORD, *FRACTIONS):
            is_whole = not (self.traits & NOT_INT64 or self.has(Spelling.WORD))
            return pa.int64() if is_whole and self.traits & NEEDS_INT64 == NEEDS_INT64 else pa.float64()
        return pa.int64() if is_numeric else pa.bool_() if self.has(Spelling.BOOLEAN) else pa.null()

    def is_exact_float32(self) -> bool:
        """Return whether it has numbers, of which each is the shortest text of a float32."""
        return self.has(*NUMBERS) and not (self.traits & NOT_SHORTEST or self.has(Spelling.TEXT))

    def has_lossy_integers(self) -> bool:
        """Return whether all its numbers are whole, and one of them is lossy."""
        return self.traits & (LOSSY | NOT_INT64) == LOSSY

    def needs_integer_check(self, wishes: Wishes) -> bool:
        """Return whether, as an inferred float column, it may have an integer that must not be rounded."""
        return not wishes.round_floats and self.has(Spelling.LARGE, Spelling.HUGE)


def text_for_the_sake_of(key: Key, cell: Cell) -> str:
    return f"The column {quoted(str(key))} has numbers, but is text because of {cell}"


Blame = Callable[[int, str, bool], None]  # Takes a cell's position, a reason, and whether it is only inexact.


def _exactly(text: str, kind: pa.DataType) -> int | float | None:
    """A number of this type that a cell spells, where a schema asks for one."""
    try:
        number = Decimal(text if text.isascii() and "_" not in text else "")
        if kind == pa.float64():
            return float(number)
        limits = np.iinfo(str(kind))
        return int(number) if limits.min <= number <= limits.max and number == int(number) else None
    except (InvalidOperation, ValueError):
        return None


def _one_by_one(cells: pa.Array, kind: pa.DataType, blame: Blame) -> pa.Array:
    texts = cells.to_pylist()
    numbers = [None if text is None else _exactly(text, kind) for text in texts]
    for at, (text, number) in enumerate(zip(texts, numbers, strict=True)):
        if number is None and text is not None:
            blame(
                at, f"expected {'float' if kind == pa.float64() else kind}, found {quoted(text, 40)}", False
            )
            numbers[at] = 0
    return pa.array(numbers, kind)


def without_spaces(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim(cells, " ")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _cast(cells: pa.Array, kind: pa.DataType, has_commas: bool, blame: Blame) -> pa.Array:
    cells = pc.replace_substring(cells, ",", ".") if has_commas else cells
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        cells = without_spaces(cells)
    try:
        return (cells if kind == pa.float64() else pc.replace_substring_regex(cells, r"\.0*$", "")).cast(kind)
    except pa.ArrowInvalid:
        return _one_by_one(cells, kind, blame)


def as_numbers(
    cells: pa.Array, kind: pa.DataType, has_commas: bool, may_round: bool, blame: Blame
) -> pa.Array:
    """Text as numbers of this type.

    If it `may_round`, integers above 2^53 that a float32 would change are blamed. The encoder cannot tell
    them from floats, as it can a smaller lossy value.
    """
    numbers = _cast(cells, kind, has_commas, blame)
    if kind != pa.float64():
        return numbers
    values = numbers.to_numpy(zero_copy_only=False)
    if np.isinf(values).any():
        for at in np.flatnonzero(
            np.isinf(values) & (spellings_of(cells, has_commas) != Spelling.WORD)
        ).tolist():
            blame(at, f"{quoted(cells[at].as_py(), 40)} would be infinite as a float", False)
    if may_round and (is_large := (np.abs(values) >= narrowing.MAX_LOSSY) & (np.abs(values) < 3e38)).any():
        is_large &= np.isin(spellings_of(cells), [Spelling.LARGE, Spelling.HUGE])
        for at in np.flatnonzero(is_large).tolist():
            if int(np.float32(values[at])) != (exact := int(cells[at].as_py())):
                blame(at, narrowing.explain(exact, Kind.FLOAT), float(exact) == exact)
    return numbers
