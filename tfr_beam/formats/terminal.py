"""Text in columns, for a terminal."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, takewhile

from tfr_beam.errors import printable


def width_of(text: str) -> int:
    """How many columns of a terminal printable text takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )


def _start_of(text: str, width: int) -> str:
    if text.isascii():
        return text[:width]
    return text[: len(list(takewhile(width.__ge__, accumulate(map(width_of, text)))))]


def clip(text: str, width: int, end: int = 0) -> str:
    """Printable text of at most `width` columns. If it must be cut, its last `end` columns stay."""
    if width_of(text := printable(text)) <= width:
        return text
    return f"{_start_of(text, width - 3 - end)}...{_start_of(text[::-1], end)[::-1]}"


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[str]:
    """The rows as lines. The columns that are numbered in `right` are flush with their right edge."""
    columns = []
    for number, cells in enumerate(zip(*rows, strict=True)):
        if number == len(rows[0]) - 1 and number not in right:  # Nothing follows it, so it needs no padding.
            columns.append(list(cells))
            break
        widths = list(map(width_of, cells))
        most, pad = max(widths), str.rjust if number in right else str.ljust
        columns.append([pad(cell, most + len(cell) - its) for cell, its in zip(cells, widths, strict=True)])
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
