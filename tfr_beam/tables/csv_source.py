"""CSV and TSV files as a source of rows. A cell may hold a line break, so one worker reads each file."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.errors import DataError
from tfr_beam.schema.layout import Key
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.cells import FRACTIONS, Spelled, as_numbers, text_for_the_sake_of
from tfr_beam.tables.csv_chunks import Chunk, open_tables
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_nulls import DEFAULT_NULL_VALUES, build_marker_table, replace_null_markers
from tfr_beam.tables.csv_survey import CsvSurvey, was_meant_as_numbers
from tfr_beam.tables.small_files import TextSource
from tfr_beam.tables.source import Fault, Part, Rows, Settled, Wishes
from tfr_beam.tables.spellings import Spelling


class _Type(NamedTuple):
    """A column that `needs_text` is split as text, and converted afterwards."""

    kind: pa.DataType
    may_round: bool
    needs_text: bool


def _refuse_strangers(surveys: Sequence[CsvSurvey]) -> None:
    """A file that shares no name with the first most likely has no header."""
    named = [survey for survey in surveys if survey.columns]
    for other in named[1:]:
        if other.columns.keys().isdisjoint(named[0].columns):
            raise DataError(
                f"{other.locator.files[0].path} and {named[0].locator.files[0].path} share no column; "
                "if each begins with its header, give "
                "`header_row=` 1, and if one has none, convert it apart with `columns=`"
            )


def _blame(faults: list[Fault], key: Key, row: int, reason: str, inexact: bool) -> None:
    faults.append(Fault(row, key, reason, inexact))


def _has_infinity(array: pa.Array) -> bool:
    return bool(array.type == pa.float64() and np.isinf(array.to_numpy(zero_copy_only=False)).any())


def _convert_chunk(
    chunk: Chunk, types: dict[str, _Type], with_commas: Collection[str], null_values: Sequence[str]
) -> Rows:
    """pyarrow converts the numbers as it splits them, unless some of them need a look at their text."""
    split_types = {
        name: pa.string() if column.needs_text or name in with_commas else column.kind
        for name, column in types.items()
    }
    arrays, faults, marker_counts = None, list[Fault](), dict[Key, int]()
    with suppress(pa.ArrowInvalid):
        arrays = chunk.columns(split_types)
    if arrays is None or any(map(_has_infinity, arrays.values())):
        arrays = chunk.columns(dict.fromkeys(types, pa.string()))
    for name, (kind, may_round, _) in types.items():
        if arrays[name].type != kind:
            cells, marker_count = replace_null_markers(arrays[name], null_values)
            if marker_count:
                marker_counts[Key(name)] = marker_count
            blame = partial(_blame, faults, Key(name))
            arrays[name] = as_numbers(cells, kind, name in with_commas, may_round, blame)
    batch = pa.record_batch(arrays or {"": chunk.lines}).select(list(arrays))  # It keeps its rows.
    return Rows(batch, chunk.numbers, chunk.bad, faults, chunk.bad_line, marker_counts)


@dataclass
class CsvSource(TextSource):
    """If a schema `gives_all_types`, only the header is surveyed, unless there may be decimal commas."""

    files: Sequence[Entry]
    encoding: str | None
    options: CsvOptions
    gives_all_types: bool = False

    def parts(self) -> list[Part]:
        return [Part(file, size=file.size or 0) for file in self.files]

    def survey(self, part: Part, only_the_start: bool = False) -> list[CsvSurvey]:
        """Return a survey of each table of the part."""
        surveys, markers = [], build_marker_table(self.options.null_values)
        for locator, header, chunks in open_tables(part, self.encoding, self.options):
            surveys.append(survey := CsvSurvey(locator, header, {name: Spelled() for name in header.names}))
            if header.takes_commas or not self.gives_all_types:
                for chunk in islice(chunks, 1 if only_the_start else None):
                    survey.add(chunk, markers)
        return surveys

    def _choose_type(self, spelled: Spelled, requested: pa.DataType | None, wishes: Wishes) -> _Type:
        kind = spelled.inferred_type() if requested is None else requested
        may_round = kind == pa.float64() and requested is None and spelled.needs_integer_check(wishes)
        # Without a survey, pyarrow fails on a default marker, but would convert one such as -999.
        has_markers = spelled.has(Spelling.NULL_MARKER) or (
            self.gives_all_types and self.options.null_values != DEFAULT_NULL_VALUES
        )
        has_whole_floats = kind != pa.float64() and spelled.has(*FRACTIONS)
        needs_text = may_round or has_markers or has_whole_floats
        return _Type(pa.string() if kind == pa.null() else kind, may_round, needs_text)

    def settle(self, surveys: Sequence[tuple[Part, list[CsvSurvey]]], wishes: Wishes) -> Settled:
        all_surveys = [survey for _, part_surveys in surveys for survey in part_surveys]
        if self.options.header_row is None:
            _refuse_strangers(all_surveys)
        columns: dict[Key, Spelled] = defaultdict(Spelled)
        for survey in all_surveys:
            for name, spelled in survey.columns.items():
                columns[Key(name)].add(spelled)
        keys = self.with_more(columns)
        needed, passed, asked = wishes.needed(keys), wishes.passed(keys), wishes.asked(keys)
        selected = (
            survey for part, part_surveys in surveys if not part.is_skipped for survey in part_surveys
        )
        notes = [note for survey in selected for note in survey.notes(self.options)]
        types, float32_keys = {}, set()
        for key, spelled in ((key, its) for key, its in columns.items() if key in needed):
            types[key.name] = self._choose_type(spelled, asked.get(key), wishes)
            if types[key.name].kind == pa.float64() and spelled.is_exact_float32():
                float32_keys.add(key)
            if key in passed and key not in asked and was_meant_as_numbers(spelled):
                notes.append(text_for_the_sake_of(key, spelled.first(Spelling.TEXT)))
        numeric = {name for name, its in types.items() if its.kind != pa.string()}
        floats = {key.name for key, kind in asked.items() if kind == pa.float64()}
        has_points = any(survey.decimal_marks[Spelling.POINT] & numeric for survey in all_surveys)
        parts = [
            part._replace(
                details=[survey.with_commas(numeric, floats, has_points) for survey in part_surveys]
            )
            for part, part_surveys in surveys
        ]
        fields = [(key.name, types[key.name].kind if key in needed else pa.null()) for key in columns]
        lossy_keys = frozenset(key for key in float32_keys if columns[key].has_lossy_integers())
        return Settled(parts, pa.schema(fields), notes, types, frozenset(float32_keys), lossy_keys)

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        tables = open_tables(part, self.encoding, self.options)
        # The counts differ only if a file has changed since the survey, which the commit detects.
        for (_, header, chunks), with_commas in zip(tables, part.details, strict=False):
            types = {name: settled.types[name] for name in header.names if name in settled.types}
            for chunk in chunks:
                yield _convert_chunk(chunk, types, with_commas, self.options.null_values)
