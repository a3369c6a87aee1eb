"""A CSV file as chunks of well-formed rows, which pyarrow splits into cells."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfr_beam.batches.utf8 import not_utf8
from tfr_beam.errors import BadRecord, DataError, counted
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.records.block import running_total
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import csv_rows, text
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_header import Header, detect_header
from tfr_beam.tables.small_files import RowLocator, read_file_runs
from tfr_beam.tables.source import Part

HEAD_BYTES, HEAD_LINES = 1 << 18, 8  # The header is found in at least so much.
_ABOUT_QUOTES = "if quotes are plain text here, give `quoting=` false"
_DECIMAL_MARKS = re.compile(rb",[0-9]"), re.compile(rb"\.[0-9]")
_NULL_ROW = r'^""[\r\n]*$'  # How pandas and the csv module write a null in a file of one column.
# Only in the row's first line, since a quote that is never closed makes one row of the rest of the file.
_ESCAPED_QUOTE = re.compile(rb'[^\r\n]*\\"')
_MALFORMED = {
    csv_rows.STRAY_QUOTE: f"a quoted cell goes on after its closing quote; {_ABOUT_QUOTES}",
    csv_rows.OPEN_QUOTE: f"a quote is opened and never closed; {_ABOUT_QUOTES}",
}
_BACKSLASH_ESCAPE = (
    "it escapes a quote with a backslash, as Spark does, and not by doubling it; write the file with Spark's "
    r"""option("escape", '"'), or load it with pandas.read_csv(path, escapechar="\\") and save it again"""
)


@dataclass
class Chunk:
    """The good rows as they are stored, their numbers, and what became of the others."""

    locator: RowLocator
    header: Header
    lines: pa.Array
    numbers: Ints
    bad: list[BadRecord]
    empty: int

    def bad_line(self, row: int, reason: str) -> BadRecord:
        return self.locator.make_bad_record(int(self.numbers[row]), self.lines[row].as_py(), reason)

    @cached_property
    def simple_rows(self) -> tuple[csv_rows.Dialect, Bytes, Ints]:
        """The good rows in a dialect that pyarrow can split."""
        return csv_rows.simplify_rows(self.header.dialect, *text.bytes_and_bounds(self.lines))

    def columns(self, types: Mapping[str, pa.DataType], rows: list[int] | None = None) -> dict[str, pa.Array]:
        """These columns, of all the rows or of some. A cell that is not of its type raises `ArrowInvalid`."""
        dialect, data, bounds = self.simple_rows
        lines = text.as_lines(data, bounds)
        lines = lines if rows is None else lines.take(rows)
        if not (len(lines) and types):
            return {name: pa.array([], kind) for name, kind in types.items()}
        data, bounds = text.bytes_and_bounds(lines)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data[bounds[0] : bounds[-1]])),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self.header.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator, quote_char=dialect.quoting and '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict(types),
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        assert table.num_rows == len(lines), "pyarrow must find the rows that we did"
        arrays = (its.chunk(0) if its.num_chunks == 1 else its.combine_chunks() for its in table.columns)
        return dict(zip(types, arrays, strict=True))


def _chunk_of(locator: RowLocator, header: Header, lines: pa.Array, counts: Ints, first: int) -> Chunk:
    width = len(header.names)
    if width == 1 and header.dialect.quoting and (counts == csv_rows.EMPTY).any():
        counts = np.where(
            pc.match_substring_regex(lines, _NULL_ROW).to_numpy(zero_copy_only=False), 1, counts
        )
    reasons = dict.fromkeys(not_utf8(lines), text.NOT_UTF8)
    for row in np.flatnonzero((counts != width) & (counts != csv_rows.EMPTY)).tolist():
        ragged = f"it has {counted(counts[row], 'cell')} for {counted(width, 'column')}"
        has_escape = counts[row] in _MALFORMED and _ESCAPED_QUOTE.match(lines[row].as_py())
        reasons.setdefault(row, _BACKSLASH_ESCAPE if has_escape else _MALFORMED.get(counts[row], ragged))
    if width > 1:  # As `cat` leaves it.
        repeats = np.flatnonzero(pc.equal(lines, header.line).to_numpy(zero_copy_only=False)).tolist()
        reasons |= dict.fromkeys(repeats, "it repeats the header")
    is_good = counts != csv_rows.EMPTY
    empty = len(counts) - int(is_good.sum())
    is_good[list(reasons)] = False
    bad = [locator.make_bad_record(first + row, lines[row].as_py(), reasons[row]) for row in sorted(reasons)]
    return Chunk(
        locator,
        header,
        lines if is_good.all() else lines.filter(is_good),
        np.flatnonzero(is_good) + first,
        bad,
        empty,
    )


def _read_head(pieces: Iterator[bytes]) -> tuple[list[bytes], bool]:
    """Return the first pieces of a file, and whether they are all of it."""
    head, byte_count, line_count = [], 0, 0
    for piece in pieces:
        head.append(piece)
        byte_count += len(piece)
        if b"\n" in piece or b"\r" in piece:
            line_count += max(piece.count(b"\n"), piece.count(b"\r"))
        if byte_count > text.MAX_LINE_BYTES or (byte_count >= HEAD_BYTES and line_count >= HEAD_LINES):
            return head, False
    return head, True


def _detect_header_in_head(file: Entry, head: bytes, is_last: bool, options: CsvOptions) -> Header:
    if not is_last:  # The last row is incomplete, and may be long. Its first byte shows that a row ended.
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 2]
    return detect_header(file, head, is_last, options)


CsvTable = tuple[RowLocator, Header, Iterator[Chunk]]


def _open_file(file: Entry, pieces: Iterator[bytes], options: CsvOptions) -> CsvTable:
    head, is_last = _read_head(pieces)
    header, locator = _detect_header_in_head(file, b"".join(head), is_last, options), RowLocator([file])
    too_long = text.too_long(file, f"is a quote not closed? I{_ABOUT_QUOTES[1:]}")
    if not header.names and not is_last:
        raise DataError(f"{file.path} begins with empty rows; give `header_row=`") if header.row else too_long

    def read_chunks() -> Iterator[Chunk]:
        find_rows, row_count = partial(csv_rows.find_rows, header.dialect), 0
        for data, bounds, counts in text.whole_rows(chain(head, pieces), find_rows, too_long):
            skipped = min(max(header.row - row_count, 0), len(counts))
            lines = text.as_lines(data, bounds[skipped:])
            yield _chunk_of(locator, header, lines, counts[skipped:], row_count + skipped + 1)
            row_count += len(counts)

    return locator, header, read_chunks()


def _get_first_line(content: bytes) -> bytes:
    return content[: content.find(b"\n") + 1]


def _concatenate_files(
    files: Sequence[Entry], contents: Sequence[bytes], options: CsvOptions
) -> CsvTable | None:
    """Open files with the same first line as one table, or return None if they must be opened separately.

    That is so unless the line is their header and all their rows are well-formed in one dialect.
    """
    first_line = _get_first_line(contents[0])
    bodies = [contents[0], *(content[len(first_line) :] for content in contents[1:])]
    joined = b"".join(bodies)
    try:
        header = detect_header(files[0], joined, True, options)
    except DataError:
        return None
    # Whether quotes are text, and which mark is the decimal one, can differ between files.
    has_literal_quotes = not header.dialect.quoting and options.quoting is None
    has_both_marks = header.takes_commas and all(mark.search(joined) for mark in _DECIMAL_MARKS)
    if header.row != 1 or header.line != first_line or has_literal_quotes or has_both_marks:
        return None
    bounds, counts = csv_rows.find_rows(header.dialect, data := as_bytes(joined), True)
    file_starts = running_total(list(map(len, bodies)))[:-1]
    row_offsets = bounds.searchsorted(file_starts)
    locator = RowLocator(files, row_offsets.tolist(), header_row_count=1)
    chunk = _chunk_of(locator, header, text.as_lines(data, bounds[1:]), counts[1:], 2)
    has_row_across_files = (bounds[row_offsets] != file_starts).any()
    return None if chunk.bad or has_row_across_files else (locator, header, iter([chunk]))


def open_tables(part: Part, encoding: str | None, options: CsvOptions) -> Iterator[CsvTable]:
    """Open the files of a part. Consecutive small files with the same header give one table.

    Args:
        part: The files.
        encoding: Their encoding, or None for UTF-8.
        options: What the user specified.

    Yields:
        For each table: the locator of its rows, its header and its chunks.

    Raises:
        DataError: A file is ambiguous or cannot be decoded, or a row is over the size limit.
    """
    for run in read_file_runs(part, encoding):
        if not run.contents:
            yield _open_file(run.files[0], text.utf8_bytes(run.files[0], encoding), options)
            continue
        for _, group in groupby(zip(*run, strict=True), lambda pair: _get_first_line(pair[1])):
            files, contents = zip(*group, strict=True)
            if len(files) > 1 and (table := _concatenate_files(files, contents, options)):
                yield table
            else:
                for file, content in zip(files, contents, strict=True):
                    yield _open_file(file, iter([content]), options)
