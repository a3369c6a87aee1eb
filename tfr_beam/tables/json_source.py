"""JSON Lines as a source of rows.

DuckDB parses a chunk if the survey has shown that it will neither cast nor skip a value. Python's parser
takes any other, and finds the lines that are not JSON.
"""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sql import engine
from tfr_beam.batches.nesting import MAX_DEPTH
from tfr_beam.batches.structs import flat_schema
from tfr_beam.errors import BadRecord, DataError, quoted
from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.searching import line_ends
from tfr_beam.schema.layout import MAX_FEATURES, Key
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import source, text
from tfr_beam.tables.cells import NUMBERS, Spelled, text_for_the_sake_of
from tfr_beam.tables.json_novelty import Novelty
from tfr_beam.tables.json_pandas import check_not_pandas_table
from tfr_beam.tables.json_shapes import NotARow, Shape, depth_of, parse_row
from tfr_beam.tables.json_sparse import split_lines
from tfr_beam.tables.small_files import RowLocator, TextSource, read_file_runs
from tfr_beam.tables.source import Fault, Part, Rows, Settled, Wishes, too_many_columns
from tfr_beam.tables.spellings import Spelling

CHUNK_BYTES = 4 << 20
_ONE_A_LINE = "JSON Lines has one object on each line, as `jq -c` writes it, or `jq -c '.[]'` for an array"


@dataclass
class _Survey:
    shape: Shape = field(default_factory=lambda: Shape(fields={}))
    lines: int = 0
    has_bad_lines: bool = False  # DuckDB takes some of those, such as one with a key twice.


class _ReadPlan(NamedTuple):
    """`expression` is DuckDB's for a line, or None if only Python's parser gives the right values."""

    shape: Shape
    column_count: int
    expression: str | None


def _explain_text_type(key: Key, spelled: Spelled) -> Iterator[str]:
    """Yield a note for a text column that may have been meant as numbers."""
    if spelled.has(Spelling.BOOLEAN, *NUMBERS):
        yield text_for_the_sake_of(key, spelled.first(Spelling.TEXT, Spelling.BYTES, Spelling.WORD))
    elif not spelled.has(Spelling.TEXT, Spelling.BYTES):
        yield f"The column {quoted(str(key))} has only NaN or Infinity, so it is text; see `schema=`"


def _find_lines(data: Bytes, is_last: bool) -> tuple[Ints, None]:
    ends = line_ends(data)
    has_more = is_last and data[-1] != ord("\n")
    return np.concatenate([[0], ends, np.full(int(has_more), len(data))]), None


def _lines_from(part: Part) -> Iterator[bytes]:
    """The lines of a plain file that begin in a range of its bytes."""
    assert part.end is not None
    at, has_begun = max(part.start - 1, 0), not part.start
    for chunk in text.stored_bytes(part.file, at):
        start = len(codecs.BOM_UTF8) * (not at and chunk.startswith(codecs.BOM_UTF8))
        if not has_begun:
            has_begun = bool(start := chunk.find(b"\n") + 1)
            if at + (start or len(chunk)) >= part.end:
                return
        stop = chunk.find(b"\n", max(part.end - 1 - at, 0)) + 1
        if has_begun:
            yield chunk[start : stop or None]
        if stop:
            return
        at += len(chunk)


def _checked_row(line: bytes) -> dict[str, object]:
    if depth_of(row := parse_row(line)) > MAX_DEPTH:
        raise NotARow(f"it is nested over the limit of {MAX_DEPTH} levels")
    return row


def _bad_line(locator: RowLocator, lines: pa.Array, numbers: Ints, row: int, reason: str) -> BadRecord:
    return locator.make_bad_record(int(numbers[row]), lines[row].as_py(), reason)


def _refuse_other_json(file: Entry, data: Bytes | bytes) -> None:
    first = bytes(data[:4096]).lstrip().partition(b"\n")[0].strip()
    if first.startswith(b"[") or first == b"{":
        raise DataError(f"{file.path} is not JSON Lines; {_ONE_A_LINE}")
    if b"}\r{" in first:
        raise DataError(f"{file.path} is not JSON Lines: its lines end in carriage returns; {_ONE_A_LINE}")


def _by_duckdb(lines: pa.Array, expression: str) -> pa.RecordBatch | None:
    try:
        [rows] = engine.evaluate([expression], pa.table({"line": lines.cast(pa.string())}))
    except (engine.SqlError, pa.ArrowInvalid):
        return None
    return pa.RecordBatch.from_struct_array(rows)


def _expression(shape: Shape) -> str | None:
    """The names are text in a string literal, and no part of the SQL."""
    structure = json.dumps(shape.structure())
    if (
        structure == "null"
        or "\\u0000" in structure
        or not all(leaf.is_plain() for _, leaf in shape.leaves())
    ):
        return None
    return "json_transform(line, '{}')".format(structure.replace("'", "''"))


@dataclass
class JsonSource(TextSource):
    files: Sequence[Entry]
    encoding: str | None
    splittable: bool = True

    def _divided(self, file: Entry) -> list[Part]:
        size = file.size or 0
        if size <= source.PART_BYTES or self.encoding or not self.splittable:
            return [Part(file, size=size)]
        if (
            text.compression_of(file, head := filesystem.read_range(file.path, 0, min(size, 16))) != NONE
            or b"\0" in head
        ):
            return [Part(file, size=size)]
        count = -(-size // source.PART_BYTES)
        return [
            Part(file, *bounds, size=size // count)
            for bounds in pairwise(size * n // count for n in range(count + 1))
        ]

    def parts(self) -> list[Part]:
        return list(chain.from_iterable(map(self._divided, self.files)))

    def _read_chunks(self, part: Part) -> Iterator[tuple[RowLocator, int, Bytes, Ints]]:
        """Yield each chunk's locator, the count of the locator's earlier lines, its data and its bounds."""
        for files, contents in read_file_runs(part, self.encoding):
            locator, line_count = RowLocator(files), part.rows_before
            pieces: Iterable[bytes] = contents
            if contents:
                locator = RowLocator.from_row_counts(files, [content.count(b"\n") for content in contents])
                for file, content in zip(files, contents, strict=True):
                    _refuse_other_json(file, content)
                    check_not_pandas_table(file.path, content)
            else:
                pieces = text.utf8_bytes(files[0], self.encoding) if part.end is None else _lines_from(part)
            too_long, size = text.too_long(files[0], _ONE_A_LINE), min(CHUNK_BYTES, source.BATCH_BYTES)
            for data, bounds, _ in text.whole_rows(pieces, _find_lines, too_long, size):
                if not (contents or part.start or line_count):
                    _refuse_other_json(files[0], data)
                    if data[-1] != ord("\n") or len(data) == files[0].size:  # The chunk is the whole file.
                        check_not_pandas_table(files[0].path, data)
                yield locator, line_count, data, bounds
                line_count += len(bounds) - 1

    def survey(self, part: Part, only_the_start: bool = False) -> _Survey:
        survey, novelty = _Survey(), Novelty()
        for locator, line_count, data, bounds in self._read_chunks(part):
            line = -1
            while (line := novelty.next_new(data, bounds, line + 1)) < len(bounds) - 1:
                path, row_number = locator.locate_row(line_count + line + 1)
                if novelty.is_full:
                    raise too_many_columns(path)
                try:
                    row = _checked_row(data[bounds[line] : bounds[line + 1]].tobytes())
                    survey.shape.note([row], path, row_number, is_row=True)
                except NotARow:
                    novelty.forget_last()
                    survey.has_bad_lines = True
                if len(survey.shape.fields or ()) > MAX_FEATURES:
                    raise too_many_columns(path)
            survey.lines += len(bounds) - 1
            if only_the_start:
                break
        return survey

    def settle(self, surveys: Sequence[tuple[Part, _Survey]], wishes: Wishes) -> Settled:
        shape, parts, notes, before = Shape(fields={}), [], list[str](), 0
        for part, survey in surveys:
            before *= bool(part.start)
            shape.add(survey.shape, before)
            parts.append(part._replace(rows_before=before, details=survey.has_bad_lines))
            before += survey.lines
        if is_mixed := shape.is_mixed():
            shape.unmix()
        leaves = list(shape.leaves())
        keys = self.with_more(key for key, _ in leaves)
        passed, asked, float32_keys = wishes.passed(keys), wishes.asked(keys), set()
        for key, leaf in leaves:
            spelled, inferred = leaf.spelled, leaf.spelled.inferred_type()
            leaf.kind = (
                inferred
                if inferred == pa.binary() and asked.get(key) == pa.string()
                else asked.get(key, inferred)
            )
            is_float = leaf.kind == pa.float64()
            leaf.may_round = is_float and key not in asked and spelled.needs_integer_check(wishes)
            if is_float and spelled.is_exact_float32():
                float32_keys.add(key)
            if key in passed and key not in asked and inferred in (pa.string(), pa.binary()):
                notes += _explain_text_type(key, spelled)
        schema = flat_schema(pa.schema(list(shape.column([], [], None, []).type)))
        plan = _ReadPlan(shape, len(leaves), None if is_mixed else _expression(shape))
        lossy_keys = frozenset(
            key for key, leaf in leaves if key in float32_keys and leaf.spelled.has_lossy_integers()
        )
        return Settled(parts, schema, notes, plan, frozenset(float32_keys), lossy_keys)

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        shape, column_count, expression = settled.types
        expression = None if part.details else expression
        for locator, line_count, data, bounds in self._read_chunks(part):
            lines, numbers = text.as_lines(data, bounds), np.arange(1, len(bounds)) + line_count
            if not (is_filled := (np.diff(bounds) > 2) | (data[bounds[:-1]] > ord(" "))).all():
                lines, numbers = lines.filter(is_filled), numbers[is_filled]
            for rows, pruned in split_lines(lines, shape, column_count):
                batch_expression = expression if pruned is shape else expression and _expression(pruned)
                parsed = _parse_lines(locator, lines[rows], numbers[rows], pruned, batch_expression)
                parsed.is_sparse = pruned is not shape
                yield parsed


def _parse_lines(
    locator: RowLocator, lines: pa.Array, numbers: Ints, shape: Shape, expression: str | None
) -> Rows:
    if (batch := _by_duckdb(lines, expression) if expression else None) is None:
        return _by_python(locator, lines, numbers, shape)
    return Rows(batch, numbers, blame=partial(_bad_line, locator, lines, numbers))


def _by_python(locator: RowLocator, lines: pa.Array, numbers: Ints, shape: Shape) -> Rows:
    rows, kept, bad = [], [], []
    for at, line in enumerate(lines.to_pylist()):
        try:
            if line.strip():
                rows.append(
                    _checked_row(line) if line.count(b"[") + line.count(b"{") > MAX_DEPTH else parse_row(line)
                )
                kept.append(at)
        except NotARow as error:
            bad.append(_bad_line(locator, lines, numbers, at, str(error)))
    faults: list[Fault] = []
    batch = pa.RecordBatch.from_struct_array(shape.column(rows, range(len(rows)), None, faults))
    good = np.array(kept, np.int64)
    return Rows(
        batch, numbers[good], bad, faults, partial(_bad_line, locator, lines.take(good), numbers[good])
    )
