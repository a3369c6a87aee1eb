"""Signs that the row which was taken for a CSV file's header is not one. A doubt is an error."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

Row = list[str]
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER, _DIGITS = re.compile(r"[-+]?[0-9]{1,19}"), re.compile(r"[0-9]+")
_YEARS, _MIN_LONG_SEQUENCE = range(1801, 2200), 5
_DATE_OR_TIME = re.compile(r"[0-9][-+0-9:/. TZ]+")
_MISSING = ("na", "n/a", "#n/a", "nan", "inf", "-inf", "null", "none", "?", "-", "\\n")
NUMBER, TIME, TEXT = "number", "time", "text"


def _form(cell: str) -> str | None:
    if not cell or cell.lower() in _MISSING:
        return None
    return NUMBER if _NUMBER.fullmatch(cell) else TIME if _DATE_OR_TIME.fullmatch(cell) else TEXT


def _columns(row: Row, below: Sequence[Row]) -> list[tuple[str, Sequence[str]]]:
    """Each cell of a row, with those under it."""
    return list(zip(row, zip(*(its for its in below if len(its) == len(row)), strict=True), strict=False))


def _contrasts(row: Row, below: Sequence[Row]) -> list[bool]:
    """For each column of numbers or of times that has a cell in this row: whether that has another form."""
    forms = ((_form(cell), set(map(_form, cells)) - {None}) for cell, cells in _columns(row, below))
    return [{ours} != theirs for ours, theirs in forms if ours and theirs in ({NUMBER}, {TIME})]


def has_header_contrast(row: Row, below: Sequence[Row]) -> bool:
    """Return whether `row` has another form than every column of numbers or times, and there is one."""
    return bool(contrasts := _contrasts(row, below)) and all(contrasts)


def find_numeric_columns(rows: Sequence[Row]) -> list[Sequence[str]]:
    """Return the columns of `rows` that have a number, and otherwise only missing values."""
    return [cells for cells in zip(*rows, strict=True) if set(map(_form, cells)) - {None} == {NUMBER}]


def _is_consecutive(numbers: Sequence[int]) -> bool:
    return all(second == first + 1 for first, second in pairwise(numbers))


def _has_no_integer(cells: Sequence[str]) -> bool:
    return any(map(_form, cells)) and not any(map(_INTEGER.fullmatch, cells))


def _are_positions(row: Row, below: Sequence[Row], columns: Mapping[int, Sequence[str]]) -> bool:
    """Return whether integer names are column positions, as pandas writes them. `columns` is by name."""
    names = list(columns)
    if not _is_consecutive(names):
        return False
    if len(names) >= _MIN_LONG_SEQUENCE:  # Data this regular would be a range or a ranking in other rows too.
        rows_below = zip(*columns.values(), strict=True)
        return not any(
            all(map(_INTEGER.fullmatch, cells)) and _is_consecutive(sorted(map(int, cells)))
            for cells in rows_below
        )
    if names[0] != 0:
        return False
    if not row[0] and all(cells[0] for cells in below):  # The unnamed column is pandas' index.
        return True
    differs = list(map(_has_no_integer, columns.values()))
    return any(differs) if len(names) > 2 else all(differs) and len(names) == len(row)


def _are_years(columns: Mapping[int, Sequence[str]]) -> bool:
    """Return whether integer names are ascending years, above cells that are not all years."""
    names, cells = list(columns), [cell for column in columns.values() for cell in column if _form(cell)]
    if names != sorted(names) or not all(name in _YEARS for name in names) or len(names) < 2:
        return False
    return not all(_INTEGER.fullmatch(cell) and int(cell) in _YEARS for cell in cells)


def _are_years_or_positions(row: Row, below: Sequence[Row]) -> bool:
    numbered = [(name, cells) for name, cells in _columns(row, below) if _form(name) == NUMBER]
    columns = {int(name): cells for name, cells in numbered if name.isdecimal() and len(name) < 9}
    if not numbered or len(columns) < len(numbered):
        return False
    return _are_years(columns) or _are_positions(row, below, columns)


def _resembles_cells(name: str, cells: Sequence[str]) -> bool:
    """Return whether `name` recurs in `cells`, or differs from all of them only in digits, as `1.jpg` may."""
    pattern = _DIGITS.sub("0", name)
    return name in cells or (_form(name) == TEXT and all(_DIGITS.sub("0", cell) == pattern for cell in cells))


def _looks_like_data(row: Row, below: Sequence[Row]) -> bool:
    if contrasts := _contrasts(row, below):
        return not any(contrasts) and not _are_years_or_positions(row, below)
    # In a wider file, a repeated header is reported as a bad row.
    others = [cells for cells in below if cells != row or len(row) == 1]
    return any(
        name.lower() in _MISSING[:2] or (name and _resembles_cells(name, cells))
        for name, cells in _columns(row, others)
    )


def is_title_above_data(row: Row, following: Sequence[Row], width: int) -> bool:
    """Return whether a leading row of a file that has no header is a title, and not a row with gaps.

    Args:
        row: The row, which is not empty.
        following: The rows after it, including the empty ones.
        width: The count of columns.
    """
    data_rows = [cells[:width] for cells in following if len(cells) >= width and any(cells[1:] or cells)]
    contrasts = _contrasts([*row, *[""] * width][:width], data_rows)
    if not data_rows or not all(contrasts):
        return False
    if len(row) < width or (len(row) > width and row[0].startswith("#")):
        return True
    if width == 1 or any(row[1:]):
        return False
    # A spreadsheet pads a title with separators, so only its text or an empty row sets it apart.
    max_word_count = max(len(cells[0].split()) for cells in data_rows)
    return bool(contrasts) or not following[0] or len(row[0].split()) > max_word_count


def _could_be_the_header(title: Row, width: int) -> bool:
    """As that of one column whose cells hold separators, or as R writes one, with no name for its index."""
    if len(title) >= width > 2 or not title or title[0].startswith(("#", "sep=")):
        return False
    return sum(map(bool, title)) > 1 or " " not in title[0]


def doubt_about(rows: Sequence[Row], at: int) -> str | None:
    """Why `rows[at]` may not be the header. An empty row has no cells."""
    header, below = rows[at], [row for row in rows[at + 1 :] if row]
    if at and _could_be_the_header(rows[at - 1], len(header)) and not any(_contrasts(header, below)):
        return f"row {at:,} has fewer names than the rows have cells, so it could be a title or the header"
    if _looks_like_data(header, below):
        return f"row {at + 1:,} looks like data, and not a header"
    if len(below) > 2 and has_header_contrast(below[0], below[1:]):
        return (
            f"row {at + 1:,} looks like the header, but so does the row after it (to skip both, as for a row "
            f"of units, give `header_row=` {at + 2} and `columns=`)"
        )
    return None
