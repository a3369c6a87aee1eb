"""How the cells of each column of a CSV file are spelled, and what that says of the column."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.errors import DataError, counted, listed, quoted
from tfr_beam.tables import csv_rows
from tfr_beam.tables.cells import NUMBERS, Cell, Spelled
from tfr_beam.tables.csv_chunks import Chunk
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_header import Header
from tfr_beam.tables.csv_nulls import MarkerTable
from tfr_beam.tables.small_files import RowLocator
from tfr_beam.tables.spellings import Spelling, spellings_of

_MARKS = (Spelling.POINT, Spelling.COMMA)
_COULD_BE_THOUSANDS = r"^ *[-+]?[1-9][0-9]{0,2}[.,][0-9]{3} *$"
# Numbers with a unit, a sign of their own, marks between thousands, or digits of another script.
_FORMATTED_NUMBER = re.compile(
    r"\s*[-+(\u2212$€£¥]*\s?\d+([.,' \xa0\u202f\uff0e]\d{3})*([.,\uff0e]\d+)?\s?[-)%$€£¥]?\s*"
)
_ROWS_SPLIT_AT_ONCE = 256


def was_meant_as_numbers(spelled: Spelled) -> bool:
    if not spelled.has(Spelling.TEXT):
        return False
    first = spelled.first(Spelling.TEXT).text
    is_formatted = _FORMATTED_NUMBER.fullmatch(first) and not (first.isascii() and first.isdigit())
    return bool(is_formatted) or sum(spelled.counts[its] for its in NUMBERS) >= spelled.counts[Spelling.TEXT]


@dataclass
class CsvSurvey:
    locator: RowLocator
    header: Header
    columns: dict[str, Spelled]
    empty_rows: int = 0
    # For each mark, the columns in which it does not always group three digits, and so is a decimal one.
    decimal_marks: dict[Spelling, set[str]] = field(default_factory=lambda: {mark: set() for mark in _MARKS})

    def add(self, chunk: Chunk, markers: MarkerTable) -> None:
        self.empty_rows += chunk.empty
        names, new = self.header.names, []
        counts, firsts, traits = csv_rows.count_spellings(
            *chunk.simple_rows, len(names), self.header.takes_commas, markers
        )
        for name, column_traits in zip(names, traits.tolist(), strict=True):
            self.columns[name].traits |= column_traits
        counts[:, Spelling.BLANK] = 0
        for column, spelling in zip(*(its.tolist() for its in np.nonzero(counts)), strict=True):
            spelled, its = self.columns[names[column]], Spelling(spelling)
            spelled.counts[its] += int(counts[column, spelling])
            if its not in spelled.firsts:
                new.append((int(firsts[column, spelling]), names[column], its))
        self._note_examples(chunk, new)
        if self.header.takes_commas:
            self._note_decimal_marks(chunk)

    def _note_examples(self, chunk: Chunk, new: list[tuple[int, str, Spelling]]) -> None:
        for first in range(0, len(new), _ROWS_SPLIT_AT_ONCE):
            some = new[first : first + _ROWS_SPLIT_AT_ONCE]
            rows = sorted({row for row, _, _ in some})
            cells = chunk.columns({name: pa.string() for _, name, _ in some}, rows)
            for row, name, spelling in some:
                example = cells[name][rows.index(row)].as_py()[:80]
                path, row_number = self.locator.locate_row(int(chunk.numbers[row]))
                self.columns[name].firsts[spelling] = Cell(path, row_number, example)

    def _note_decimal_marks(self, chunk: Chunk) -> None:
        for mark, sure in self.decimal_marks.items():
            unsure = [name for name, its in self.columns.items() if its.has(mark) and name not in sure]
            for name, column in chunk.columns(dict.fromkeys(unsure, pa.string())).items():
                marked = column.filter(spellings_of(column, takes_commas=True) == mark)
                if pc.any(pc.invert(pc.match_substring_regex(marked, _COULD_BE_THOUSANDS))).as_py():
                    sure.add(name)

    def notes(self, options: CsvOptions) -> Iterator[str]:
        file_names = self.locator.describe_files()
        if options.quoting is None and not self.header.dialect.quoting:
            yield (
                f"Read quotes as text in {file_names}, since its first rows are not validly quoted; "
                "to override that, give `quoting=` true"
            )
        if titles := self.header.titles:
            yield f"Skipped {counted(len(titles), 'title row')} of {file_names}: {listed(titles, 3)}"
        if self.empty_rows:
            yield f"Skipped {counted(self.empty_rows, 'empty row')} of {file_names}"

    def with_commas(
        self, numeric: Collection[str], stated_floats: Collection[str], input_has_decimal_points: bool
    ) -> set[str]:
        """Return the `numeric` columns that have decimal commas. Raise if a mark could group thousands.

        In a semicolon file a comma is presumed to be decimal, and a point only if `input_has_decimal_points`.
        """
        columns = {name: its for name, its in self.columns.items() if name in numeric}
        for mark, other in (_MARKS, _MARKS[::-1]) if self.header.takes_commas else ():
            is_sure = not self.decimal_marks[mark].isdisjoint(columns)
            has_other = any(its.has(other) for its in self.columns.values())
            is_suspect = has_other or (mark == Spelling.POINT and not input_has_decimal_points)
            for name, spelled in ((name, its) for name, its in columns.items() if its.has(mark)):
                if spelled.has(other):
                    raise DataError(
                        f"the column {quoted(name)} has both a decimal comma, "
                        f"{spelled.first(Spelling.COMMA)}, and a point, {spelled.first(Spelling.POINT)}; "
                        "write its numbers one way"
                    )
                if (is_suspect or spelled.has(Spelling.SMALL)) and not (is_sure or name in stated_floats):
                    raise DataError(
                        f"in the column {quoted(name)}, {spelled.first(mark)} could be a decimal or "
                        "thousands; remove marks between thousands, or make it a FLOAT with `schema=`"
                    )
        return {name for name, spelled in columns.items() if spelled.has(Spelling.COMMA)}
