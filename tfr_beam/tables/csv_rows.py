"""Where the rows of a CSV file end, which are malformed, and how the cells of the others are spelled.

pyarrow alone would take a quote that is never closed for a cell that holds the rest of the file.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tfr_beam.batches.narrowing import MAX_LOSSY
from tfr_beam.kernels.buffers import Bytes, Grid, Ints, as_bytes
from tfr_beam.kernels.compiling import inline, kernel
from tfr_beam.kernels.intrinsics import copy, count_ones, load8, low_bytes, peek, store8, trailing_zeros
from tfr_beam.kernels.searching import bytes_equal, bytes_up_to, find_either
from tfr_beam.tables.csv_nulls import MarkerTable, is_null_marker
from tfr_beam.tables.number_traits import add_traits
from tfr_beam.tables.spellings import HUGE, NULL_MARKER, TEXT, Spelling, spelling_of, trim_spaces

# In place of a row's count of cells:
EMPTY, STRAY_QUOTE, OPEN_QUOTE = 0, -1, -2
WHITESPACE = "whitespace"  # As a separator: any run of spaces and tabs.
_QUOTE, _COMMA, _SPACE, _TAB, _LINE_FEED, _RETURN = b'", \t\n\r'
_END, _CELL_COUNT, _OUTPUT_END = range(3)  # The columns of a grid of rows.
_ROWS_AT_ONCE = 1 << 16


class Dialect(NamedTuple):
    """If a file `is_spaced`, spaces around a cell, or around its quotes, are not part of it."""

    separator: str
    quoting: bool
    is_spaced: bool = False

    @property
    def is_simple(self) -> bool:
        """Whether pyarrow can split such rows."""
        return len(self.separator) == 1 and self.separator.isascii() and not self.is_spaced


@inline
def _closing_quote(data: Bytes, at: int) -> int:
    """The end of the quoted text that begins at `at`, or the end of the data. Two quotes stand for one."""
    while True:
        at = find_either(data, at, len(data), _QUOTE, _QUOTE)
        if at + 1 >= len(data) or load8(data, at + 1) != _QUOTE:
            return at
        at += 2


@inline
def _row_at(data: Bytes, start: int, separator: int, quoting: bool) -> tuple[int, int]:
    """Where a row's line break is, or the end of the data, and its count of cells."""
    at, cells, filled, is_stray = start, 1, 0, False
    while at < len(data):
        word = peek(data, at)  # Past the end it has zeros, which are not plain.
        separators = bytes_equal(word, separator)
        special = bytes_up_to(word, _QUOTE) & ~separators
        plain = trailing_zeros(special) >> 3 if special else 8
        count = count_ones(low_bytes(separators, plain))
        at, cells, filled = at + plain, cells + count, filled + plain - count
        if special and at < len(data):
            byte = load8(data, at)
            if byte == _LINE_FEED or byte == _RETURN:  # noqa: SIM109
                break
            if byte == _QUOTE and quoting and (at == start or load8(data, at - 1) == separator):
                close = _closing_quote(data, at + 1)
                if close == len(data):
                    return close, OPEN_QUOTE
                after = load8(data, close + 1) if close + 1 < len(data) else separator
                is_stray |= after != separator and after != _LINE_FEED and after != _RETURN
                filled += close - at - 1
                at = close + 1
                continue
            at, filled = at + 1, filled + (byte > _SPACE)
    return at, STRAY_QUOTE if is_stray else cells if filled else EMPTY


@inline
def _skip_blanks(data: Bytes, offset: int, separator: Bytes) -> int:
    """Skip spaces. With the empty `separator`, which stands for whitespace, also skip tabs."""
    while offset < len(data) and (
        load8(data, offset) == _SPACE or (load8(data, offset) == _TAB and not len(separator))
    ):
        offset += 1
    return offset


@inline
def _skip_separator(data: Bytes, offset: int, separator: Bytes) -> int:
    """Return the end of the separator at `offset`, or `offset` if there is none."""
    if not len(separator):
        return _skip_blanks(data, offset, separator)
    for index in range(len(separator)):
        if offset + index >= len(data) or load8(data, offset + index) != separator[index]:
            return offset
    return offset + len(separator)


@inline
def _is_row_end(data: Bytes, offset: int) -> bool:
    return bool(offset == len(data) or load8(data, offset) == _LINE_FEED or load8(data, offset) == _RETURN)


@inline
def _copy_unquoted(
    data: Bytes, offset: int, separator: Bytes, trims_spaces: bool, output: Bytes, size: int
) -> tuple[int, int, bool]:
    """Append text up to a separator or line break to `output[:size]`, doubling its quotes.

    Returns the offset after the text, the new size, and whether the text is not blank.
    """
    trimmed_size, is_filled = size, False
    while not _is_row_end(data, offset) and _skip_separator(data, offset, separator) == offset:
        byte = load8(data, offset)
        store8(output, size, byte)
        store8(output, size + 1, _QUOTE)
        offset, size, is_filled = offset + 1, size + 1 + (byte == _QUOTE), is_filled or byte > _SPACE
        if byte != _SPACE or not trims_spaces:
            trimmed_size = size
    return offset, trimmed_size, is_filled


@inline
def _normalize_row(
    data: Bytes, offset: int, separator: Bytes, quoting: bool, trims_spaces: bool, output: Bytes, size: int
) -> tuple[int, int, int]:
    """As `_row_at`, but also append the row to `output[:size]` as `"a","b"`, and return the new size.

    The writes are in bounds because no input byte gives more than the three bytes that end a cell and
    start the next, and `output` has three bytes for each input byte and for the end of the data.
    """
    cell_count, is_filled, is_stray = 1, False, False
    while True:
        offset = _skip_blanks(data, offset, separator) if trims_spaces else offset
        store8(output, size, _QUOTE)
        size += 1
        is_quoted = quoting and offset < len(data) and load8(data, offset) == _QUOTE
        if is_quoted:
            close = _closing_quote(data, offset + 1)
            if close == len(data):
                return close, OPEN_QUOTE, size
            length = close - offset - 1
            copy(output, size, data, offset + 1, length)
            offset, size, is_filled = close + 1, size + length, is_filled or length > 0
        offset, cell_end, has_text = _copy_unquoted(data, offset, separator, trims_spaces, output, size)
        is_filled, is_stray = is_filled or has_text, is_stray or (is_quoted and cell_end > size)
        offset = offset if len(separator) else _skip_blanks(data, offset, separator)
        store8(output, cell_end, _QUOTE)
        size = cell_end + 2
        if _is_row_end(data, offset):
            store8(output, size - 1, _LINE_FEED)
            return offset, STRAY_QUOTE if is_stray else cell_count if is_filled else EMPTY, size
        store8(output, size - 1, _COMMA)
        offset, cell_count = offset + len(separator), cell_count + 1


@inline
def _find_next_row(data: Bytes, line_break: int, is_last: bool) -> int:
    """Return the offset after a row's line break, or -1 if more data may extend the row."""
    if line_break + 1 >= len(data):  # A line feed may follow a return.
        return len(data) if is_last else -1
    is_pair = load8(data, line_break) == _RETURN and load8(data, line_break + 1) == _LINE_FEED
    return int(line_break + 1 + is_pair)


@kernel
def _find_rows(data: Bytes, separator: int, quoting: bool, is_last: bool, rows: Grid) -> int:
    """Fill `rows[1:]` with the complete rows that follow `rows[0]`, and return their count."""
    for index in range(len(rows) - 1):
        line_break, cell_count = _row_at(data, rows[index, _END], separator, quoting)
        end = _find_next_row(data, line_break, is_last)
        if end <= rows[index, _END]:
            return index
        rows[index + 1, _END], rows[index + 1, _CELL_COUNT] = end, cell_count
    return len(rows) - 1


@kernel
def _normalize_rows(
    data: Bytes, separator: Bytes, quoting: bool, trims_spaces: bool, is_last: bool, output: Bytes, rows: Grid
) -> int:
    """As `_find_rows`, for any dialect. The normalized rows are written to `output`."""
    for index in range(len(rows) - 1):
        start = rows[index, _END]
        if start == len(data):
            return index
        line_break, cell_count, size = _normalize_row(
            data, start, separator, quoting, trims_spaces, output, rows[index, _OUTPUT_END]
        )
        end = _find_next_row(data, line_break, is_last)
        if end < 0:
            return index
        rows[index + 1, _END], rows[index + 1, _CELL_COUNT] = end, cell_count
        rows[index + 1, _OUTPUT_END] = size
    return len(rows) - 1


def _collect_rows(fill_rows: Callable[[Ints], int], byte_count: int) -> Ints:
    """Call a kernel until it has found every row. The result has one array for each column of its grid."""
    grids, capacity = [np.zeros((1, 3), np.int64)], min(_ROWS_AT_ONCE, byte_count + 1)
    while len(grids) == 1 or len(grids[-1]) == capacity:
        rows = np.empty((capacity + 1, 3), np.int64)
        rows[0] = grids[-1][-1]
        grids.append(rows[1 : fill_rows(rows) + 1])
    return np.ascontiguousarray(np.concatenate(grids).T)


def _normalize(dialect: Dialect, data: Bytes, is_last: bool) -> tuple[Bytes, Ints]:
    is_whitespace = dialect.separator == WHITESPACE
    separator = as_bytes(b"" if is_whitespace else dialect.separator.encode())
    output = np.empty(3 * (len(data) + 1), np.uint8)
    flags = dialect.quoting, dialect.is_spaced or is_whitespace, is_last
    return output, _collect_rows(partial(_normalize_rows, data, separator, *flags, output), len(data))


def find_rows(dialect: Dialect, data: Bytes, is_last: bool) -> tuple[Ints, Ints]:
    """The bounds of the complete rows, and the count of cells of each."""
    if dialect.is_simple:
        rows = _collect_rows(
            partial(_find_rows, data, ord(dialect.separator), dialect.quoting, is_last), len(data)
        )
    else:
        _, rows = _normalize(dialect, data, is_last)
    return rows[_END], rows[_CELL_COUNT, 1:]


def simplify_rows(dialect: Dialect, data: Bytes, bounds: Ints) -> tuple[Dialect, Bytes, Ints]:
    """Rewrite complete rows in a dialect that pyarrow and the csv module can split.

    Args:
        dialect: The dialect of `data`.
        data: A buffer that holds the rows.
        bounds: The bounds of the rows in `data`.

    Returns:
        A simple dialect, and the buffer and bounds of the same rows in it.
    """
    if dialect.is_simple:
        return dialect, data, bounds
    output, rows = _normalize(dialect, data[bounds[0] : bounds[-1]], True)
    return Dialect(",", True), output[: rows[_OUTPUT_END, -1]], rows[_OUTPUT_END]


@kernel
def _count_spellings(
    data: Bytes,
    bounds: Ints,
    separator: int,
    quoting: bool,
    takes_commas: bool,
    markers: MarkerTable,
    counts: Grid,
    firsts: Grid,
    traits: Ints,
    max_lossy: int,
) -> None:
    """Each row has a cell for each row of `counts`. Going backwards leaves the first row in `firsts`."""
    for row in range(len(bounds) - 2, -1, -1):
        at, end = bounds[row], bounds[row + 1]
        while at < end and (load8(data, end - 1) == _LINE_FEED or load8(data, end - 1) == _RETURN):
            end -= 1
        for column in range(len(counts)):
            is_quoted = quoting and at < end and load8(data, at) == _QUOTE
            stop = (
                _closing_quote(data, at + 1)
                if is_quoted
                else find_either(data, at, end, separator, separator)
            )
            cell_start, cell_end = trim_spaces(data, min(at + is_quoted, stop), stop)
            if is_null_marker(markers, data, cell_start, cell_end):
                spelling = NULL_MARKER
            else:
                spelling = spelling_of(data, cell_start, cell_end, takes_commas)
            spelling = TEXT if spelling == HUGE else spelling  # So many digits are the name of something.
            traits[column] = add_traits(traits[column], data, cell_start, cell_end, spelling, max_lossy)
            counts[column, spelling] += 1
            firsts[column, spelling] = row
            at = stop + is_quoted + 1


def count_spellings(
    dialect: Dialect, data: Bytes, bounds: Ints, width: int, takes_commas: bool, markers: MarkerTable
) -> tuple[Ints, Ints, Ints]:
    """Survey the cells of well-formed rows in a simple dialect.

    Returns:
        For each column and spelling, the count of cells and the index of the first row that has one; and
        the number traits of each column.
    """
    counts, firsts = np.zeros((2, width, len(Spelling)), np.int64)
    traits, separator = np.zeros(width, np.int64), ord(dialect.separator)
    _count_spellings(
        data, bounds, separator, dialect.quoting, takes_commas, markers, counts, firsts, traits, MAX_LOSSY
    )
    return counts, firsts, traits
