"""Detecting the separator, the quoting and the spacing of a CSV file from its first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Bytes, as_bytes
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.csv_doubts import Row, find_numeric_columns, has_header_contrast
from tfr_beam.tables.csv_nulls import DEFAULT_NULL_VALUES
from tfr_beam.tables.csv_rows import EMPTY, WHITESPACE, Dialect, find_rows, simplify_rows
from tfr_beam.tables.text import MAX_LINE_BYTES

# Where two fit equally well, the first wins: in a semicolon file, commas are decimal marks.
SEPARATORS = "\t;,|"
_RARE_SEPARATORS = ("::", "\x01")  # MovieLens and Hive use these. They must also divide the first row.
_AMBIGUOUS_SEPARATORS = (WHITESPACE, ":", "~", "^")  # These are more often part of a cell.
_TSV_SUFFIXES = (".tsv", ".tab")
SAMPLE_ROW_COUNT, _SPACING_SAMPLE_BYTES = 200, 1 << 16
_QUOTED_TEXT = re.compile(rb'"[^"]*"')
_QUOTED_TSV_CELL = re.compile(rb'(?<![^\t\r\n])(?:"[^"]*+")++(?![^\t\r\n])')


@dataclass(frozen=True)
class CsvOptions:
    """The user's options. None means that the file decides. A `header_row` of 0 means no header."""

    separator: str | None = None
    quoting: bool | None = None
    header_row: int | None = None
    columns: Sequence[str] | None = None
    null_values: tuple[str, ...] = DEFAULT_NULL_VALUES


class RowSample(NamedTuple):
    """The first rows of a file: as stored, as `find_rows` counts their cells, and split into cells."""

    lines: list[bytes]
    cell_counts: list[int]
    rows: list[Row]


def find_mode(counts: Sequence[int]) -> int:
    """Return the most common of `counts`, or 0 if it is empty. Of two as common, the larger wins."""
    return max(Counter(counts).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]


def _split_cells(line: bytes, dialect: Dialect) -> Row:
    quote = '"' if dialect.quoting else None
    text = io.StringIO(line.decode(errors="surrogateescape"), newline="")
    return [cell.strip() for cell in next(csv.reader(text, delimiter=dialect.separator, quotechar=quote), [])]


def sample_rows(dialect: Dialect, data: Bytes, is_last: bool, options: CsvOptions) -> RowSample:
    """Split the first rows of `data`. An empty row has no cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    bounds, cell_counts = find_rows(dialect, data, is_last)
    counts = cell_counts[: SAMPLE_ROW_COUNT + (options.header_row or 0)].tolist()
    bounds = bounds[: len(counts) + 1]
    simple_dialect, simple_data, simple_bounds = simplify_rows(dialect, data, bounds)
    rows = [
        [] if count == EMPTY else _split_cells(simple_data[start:end].tobytes(), simple_dialect)
        for (start, end), count in zip(pairwise(simple_bounds.tolist()), counts, strict=True)
    ]
    return RowSample([data[start:end].tobytes() for start, end in pairwise(bounds.tolist())], counts, rows)


def _detect_tsv_quoting(data: Bytes, is_last: bool) -> bool:
    """In many TSV files quotes are just text. Then they spoil rows, or two stray ones join whole rows.

    Joined rows look like a multi-line cell, so they count only if another quote is outside any quoted cell.
    """
    quoted_bounds, quoted_cells = find_rows(Dialect("\t", True), data, is_last)
    plain_bounds, plain_cells = find_rows(Dialect("\t", False), data, is_last)
    has_one_width = len(set(plain_cells.tolist()) - {EMPTY}) == 1 and data[0] != ord('"')
    joins_rows = has_one_width and np.searchsorted(plain_bounds, quoted_bounds[-1]) > len(quoted_cells)
    if joins_rows and b'"' in _QUOTED_TSV_CELL.sub(b"", data[: quoted_bounds[-1]].tobytes()):
        return False
    odd_quoted, odd_plain = (
        np.count_nonzero((counts != EMPTY) & (counts != find_mode(counts[counts > 0].tolist())))
        for counts in (quoted_cells, plain_cells)
    )
    return bool(odd_quoted <= odd_plain)


def _is_spaced(head: bytes, separator: str, quoting: bool) -> bool:
    """Return whether a space follows each separator that is outside quotes and precedes a filled cell.

    The first line may differ. If it is spaced too, half of the other separators suffice.
    """
    encoded = separator.encode()
    if " " in separator or encoded + b" " not in (sample := head[:_SPACING_SAMPLE_BYTES]):
        return False
    sample = _QUOTED_TEXT.sub(b"x", sample) if quoting else sample
    if len(head) > _SPACING_SAMPLE_BYTES:  # The sample may end inside quotes.
        sample = sample[: max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1] or sample
    unspaced = re.compile(b"%b(?=[^ \r\n])(?!%b)" % ((re.escape(encoded),) * 2))
    lines = [line for line in sample.splitlines() if encoded in line] or [b""]
    first_line, body = lines[0], b"\n".join(lines[1:][:SAMPLE_ROW_COUNT])
    spaced_count, unspaced_count = body.count(encoded + b" "), len(unspaced.findall(body))
    if encoded + b" " in first_line and not unspaced.search(first_line):
        return spaced_count >= unspaced_count
    return spaced_count > 0 and not unspaced_count


def _build_dialect(separator: str, head: bytes, is_last: bool, options: CsvOptions) -> Dialect:
    quoting = options.quoting
    if quoting is None:
        quoting = separator != "\t" or b'"' not in head or _detect_tsv_quoting(as_bytes(head), is_last)
    return Dialect(separator, quoting, separator != WHITESPACE and _is_spaced(head, separator, quoting))


def _score_dialect(dialect: Dialect, data: Bytes, is_last: bool, header_row: int) -> tuple[int, int]:
    """Return the most bytes that are in rows of one width above 1, and that width. Zeros mean no fit."""
    bounds, cell_counts = find_rows(dialect, data, is_last)
    is_scored = (cell_counts != EMPTY) & (np.arange(1, len(cell_counts) + 1) >= header_row)
    sizes, cell_counts = np.diff(bounds)[is_scored], cell_counts[is_scored]
    is_divided, must_divide_first = cell_counts > 1, header_row or dialect.separator in _RARE_SEPARATORS
    if not is_divided.any() or (must_divide_first and not is_divided[0]):
        return 0, 0
    size_by_width = np.bincount(cell_counts[is_divided], sizes[is_divided])
    width = int(size_by_width.argmax())
    # Rows of one cell at the start may be titles. If most later ones are so, separators are text.
    undivided_count = np.count_nonzero(cell_counts[is_divided.argmax() :] == 1)
    return (int(size_by_width[width]), width) if np.sum(cell_counts == width) > undivided_count else (0, 0)


def _has_suffix(file: Entry, *suffixes: str) -> bool:
    return split_suffix(file.name)[0].lower().endswith(suffixes)


def _could_be_one_column(file: Entry, sample: RowSample, rows: Sequence[Row]) -> bool:
    """Return whether the spaces may be inside cells, as in `phone number` above `555 1234` in a CSV file."""
    has_header = not (rows[0][0].startswith("#") or len(find_numeric_columns(rows[:1])) == len(rows[0]))
    has_quoted_cell = any(b' "' in line or b'" ' in line for line in sample.lines)
    is_padded = 2 * sum(b"  " in line or b"\t" in line for line in sample.lines) > len(rows)
    return _has_suffix(file, ".csv", *_TSV_SUFFIXES) and has_header and not (has_quoted_cell or is_padded)


def _is_table(file: Entry, dialect: Dialect, sample: RowSample, options: CsvOptions) -> bool:
    """Return whether an ambiguous separator divides a file that would otherwise have one column.

    Raises:
        DataError: It divides the rows evenly, but so it would for cells such as `12 MB`.
    """
    rows = [row for row in sample.rows[max((options.header_row or 0) - 1, 0) :] if row]
    width, is_whitespace = find_mode(list(map(len, rows))), dialect.separator == WHITESPACE
    even_rows = [row for row in rows if len(row) == width]
    if width < 2 or 2 * len(even_rows) <= len(rows):
        return False
    if options.columns:
        return len(options.columns) == width
    has_title = rows[0][0].startswith("#") or has_header_contrast(even_rows[0], even_rows[1:])
    if len(even_rows) < 2 or not (len(rows[0]) == width or has_title):
        return False
    numeric_columns = find_numeric_columns(even_rows[1:])
    if is_whitespace and not _could_be_one_column(file, sample, rows):
        decimal_count = sum("." in "".join(column) for column in numeric_columns)
        is_aligned = 2 * sum(b"  " in line.strip() for line in sample.lines) > len(rows) == len(even_rows)
        if len(numeric_columns) == width or decimal_count > 1 or is_aligned:
            return True
    if numeric_columns or (not is_whitespace and len(even_rows) == len(rows)):
        raise DataError(
            f"{file.path} could have one column, or {width} separated by {dialect.separator}; "
            f"give `separator=` {dialect.separator} to split its rows, or `separator=` , to keep them whole"
        )
    return False


def _has_mixed_whitespace(dialect: Dialect, data: Bytes, is_last: bool, options: CsvOptions) -> bool:
    """Return whether tabs do not give every row the expected width, but runs of whitespace do."""
    if dialect.separator != "\t":
        return False
    # The first row may be a title.
    widths = set(find_rows(dialect, data, is_last)[1][1:SAMPLE_ROW_COUNT].tolist()) - {EMPTY}
    if len(widths | ({len(options.columns)} if options.columns else set())) < 2:
        return False
    rows = [row for row in sample_rows(Dialect(WHITESPACE, True), data, is_last, options).rows if row]
    width = len(options.columns or rows[0]) if rows else 0
    return all(len(row) == width for row in rows) and bool(find_numeric_columns(rows[1:]))


def detect_dialect(file: Entry, head: bytes, is_last: bool, options: CsvOptions) -> Dialect:
    """Choose the dialect by which most of the text is in rows of one width.

    Args:
        file: The file, for its name.
        head: Its first bytes.
        is_last: Whether `head` is all of the file.
        options: What the user specified.

    Returns:
        The dialect.

    Raises:
        DataError: The file could have one column or several.
    """
    data, quoting = as_bytes(head), options.quoting is not False
    best_dialect, best_score = None, (0, 0)
    for separator in [options.separator] if options.separator else [*SEPARATORS, *_RARE_SEPARATORS]:
        if options.separator or separator.encode() in head:
            dialect = _build_dialect(separator, head, is_last, options)
            score = _score_dialect(dialect, data, is_last, options.header_row or 0)
            if score[0] > best_score[0] or (separator in _RARE_SEPARATORS and score > best_score):
                best_dialect, best_score = dialect, score
    if best_dialect and not options.separator and _has_mixed_whitespace(best_dialect, data, is_last, options):
        return Dialect(WHITESPACE, quoting)
    if best_dialect or options.separator:
        return best_dialect or Dialect(options.separator or "", quoting)
    for separator in _AMBIGUOUS_SEPARATORS:
        if (b" " if separator == WHITESPACE else separator.encode()) in head:
            dialect = Dialect(separator, quoting)
            if _is_table(file, dialect, sample_rows(dialect, data, is_last, options), options):
                return dialect
    return Dialect("\t" if _has_suffix(file, *_TSV_SUFFIXES) else ",", quoting)
