"""The start of a CSV file: its title rows and its header."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfr_beam.errors import DataError, counted, quoted
from tfr_beam.kernels.buffers import as_bytes
from tfr_beam.schema.layout import MAX_FEATURES
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.csv_dialect import CsvOptions, detect_dialect, find_mode, sample_rows
from tfr_beam.tables.csv_doubts import Row, doubt_about, has_header_contrast, is_title_above_data
from tfr_beam.tables.csv_rows import EMPTY, Dialect
from tfr_beam.tables.source import too_many_columns
from tfr_beam.tables.text import NOT_UTF8


class Header(NamedTuple):
    """`row` is the count of rows before the data, of which `titles` are those before the header.

    `line` is the header as it is stored, or empty if there is none.
    """

    dialect: Dialect
    names: list[str]
    row: int
    titles: list[str]
    line: bytes = b""

    @property
    def takes_commas(self) -> bool:
        return self.dialect.separator == ";"


def _header_among(rows: Sequence[list[str]]) -> int:
    """The first row that is no title. A title has fewer cells than the data, or only its first one filled."""
    filled = [max((n for n, cell in enumerate(row, 1) if cell), default=0) for row in rows]
    usual = find_mode([len(row) for row, count in zip(rows, filled, strict=True) if count])
    # Rows may end in a separator that the header lacks.
    width = max(count for row, count in zip(rows, filled, strict=True) if len(row) == usual)
    is_header = (len(row) >= width and count > (width > 1) for row, count in zip(rows, filled, strict=True))
    return next((number for number, its in enumerate(is_header) if its), 0)


def _named(file: Entry, cells: Sequence[str], width: int) -> list[str]:
    names = [name or f"column_{n}" for n, name in enumerate([*cells, *[""] * (width - len(cells))], 1)]
    if len(names) > MAX_FEATURES:
        raise too_many_columns(file.path)
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise DataError(
                f"{file.path}: {counted(times, 'column')} have the name {quoted(name)}; "
                "rename one, or give all the names with `columns=`"
            )
    return names


def _find_header_index(file: Entry, rows: Sequence[Row], options: CsvOptions) -> int:
    if options.header_row:
        return options.header_row - 1
    index = _header_among(rows)
    if any(rows[index]) and (doubt := doubt_about(rows, index)):
        raise DataError(
            f"{file.path}: {doubt}; give the header's number with `header_row=`, the names with `columns=`, "
            "or the right `separator=`"
        )
    return index


def _skip_titles(file: Entry, rows: Sequence[Row], names: Sequence[str]) -> tuple[int, bool]:
    """For `columns=` without `header_row=`: return the count of title rows, and whether a header follows."""
    title_count = 0
    for index, row in enumerate(rows):
        if not row:
            continue
        following = rows[index + 1 :]
        if [cell.lower() for cell in row] == [name.lower() for name in names]:
            return index, True
        if is_title_above_data(row, following, len(names)):
            title_count = index + 1
        elif len(row) == len(names) and has_header_contrast(row, following):
            raise DataError(
                f"{file.path}: row {index + 1:,} looks like a header, and not data; give `header_row=` "
                f"{index + 1} to replace its names with `columns=`, or `header_row=` 0 if every row is data"
            )
        else:
            break
    return title_count, False


def _check_header_width(file: Entry, index: int, name_count: int, cell_counts: Sequence[int]) -> None:
    """Raise if the data rows agree on another width than the header's. A single row may just be bad."""
    widths = [count for count in cell_counts[index + 1 :] if count != EMPTY]
    if len(widths) > 1 and len(set(widths)) == 1 and 0 < widths[0] != name_count:
        raise DataError(
            f"{file.path}: the header has {counted(name_count, 'name')}, but the rows below it have "
            f"{counted(widths[0], 'cell')}; give their names with `columns=`, and `header_row=` {index + 1}"
        )


def detect_header(file: Entry, head: bytes, is_last: bool, options: CsvOptions) -> Header:
    """Find the dialect, the titles and the column names of a file.

    Args:
        file: The file, for its name.
        head: Its first bytes.
        is_last: Whether `head` is all of the file.
        options: What the user specified.

    Returns:
        The header. It has no names if `head` has only empty rows and `options` gives none.

    Raises:
        DataError: The header is malformed, or the file is ambiguous.
    """
    dialect = detect_dialect(file, head, is_last, options)
    lines, cell_counts, rows = sample_rows(dialect, as_bytes(head), is_last, options)
    if options.header_row == 0:
        index, has_header = 0, False
    elif options.header_row is None and options.columns:
        index, has_header = _skip_titles(file, rows, options.columns)
    elif options.header_row is None and not any(map(any, rows)):
        return Header(dialect, [], len(rows), [])
    else:
        index, has_header = _find_header_index(file, rows, options), True
    if has_header:
        if index >= len(rows) or not any(rows[index]):
            raise DataError(f"{file.path}: row {index + 1:,} is empty, so it is not the header")
        if cell_counts[index] < 0:
            raise DataError(
                f"{file.path}, row {index + 1:,}: a quote in the header is not closed at the end of its cell"
            )
        if lines[index].decode(errors="ignore").encode() != lines[index]:
            raise DataError(f"{file.path}: {NOT_UTF8}")
    names = rows[index] if has_header else options.columns or []
    data_rows = [row for row in rows[index + has_header :] if row]
    width = find_mode(list(map(len, data_rows)))
    ends_in_separators = not any(any(row[len(names) :]) for row in data_rows if len(row) == width)
    names = _named(file, options.columns or names, width if ends_in_separators else 0)
    if not options.columns and has_header:
        _check_header_width(file, index, len(names), cell_counts)
    return Header(
        dialect,
        names,
        index + has_header,
        [
            line.decode(errors="replace").strip()
            for line, row in zip(lines[:index], rows, strict=False)
            if row
        ],
        lines[index] if has_header else b"",
    )
