"""Reading many small text files as one, so that the fixed cost of a batch is not paid for each file."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate, batched, groupby
from typing import NamedTuple, Self

from tfr_beam.errors import BadRecord, Place, counted
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import source, text
from tfr_beam.tables.source import Part, Source

SMALL_FILE_BYTES = 128 << 10
MAX_GROUP_SIZE = 256
MIN_PART_COUNT = 16  # Groups are small enough to leave this many parts to the workers.


class RowLocator(NamedTuple):
    """Maps a row number in concatenated files to a file and a row number in it. Both start at 1.

    `row_offsets[i]` rows precede those of `files[i]`. Every file after the first lacks its first
    `header_row_count` rows.
    """

    files: Sequence[Entry]
    row_offsets: Sequence[int] = (0,)
    header_row_count: int = 0

    @classmethod
    def from_row_counts(cls, files: Sequence[Entry], row_counts: Sequence[int]) -> Self:
        return cls(files, [0, *accumulate(row_counts[:-1])])

    def locate_row(self, row_number: int) -> tuple[str, int]:
        """Return the path of the row's file, and the row's number there."""
        index = bisect_left(self.row_offsets, row_number) - 1
        omitted_count = self.header_row_count if index else 0
        return self.files[index].path, row_number - self.row_offsets[index] + omitted_count

    def make_bad_record(self, row_number: int, line: bytes, reason: str) -> BadRecord:
        path, row = self.locate_row(row_number)
        return BadRecord("line", Place(path), reason, line, row=row)

    def describe_files(self) -> str:
        more = f" and {counted(len(self.files) - 1, 'more file')}" if len(self.files) > 1 else ""
        return self.files[0].path + more


class FileRun(NamedTuple):
    """Consecutive small files with their UTF-8 `contents`, or one file to stream, with no `contents`."""

    files: Sequence[Entry]
    contents: Sequence[bytes] = ()


def _read_if_small(file: Entry, encoding: str | None) -> bytes | None:
    """Return the file's text with a final line feed, or None if it decompresses to over `READ_BYTES`."""
    content = b""
    with closing(text.utf8_bytes(file, encoding)) as chunks:  # type: ignore[type-var]
        for chunk in chunks:
            if len(content := content + chunk) > text.READ_BYTES:
                return None
    return content if content.endswith(b"\n") or not content else content + b"\n"


def read_file_runs(part: Part, encoding: str | None) -> Iterator[FileRun]:
    """Load the files of a grouped part.

    Args:
        part: Any part. One that has a single file gives one run to stream.
        encoding: The files' encoding, or None for UTF-8.

    Yields:
        The files in order, in runs of about `BATCH_BYTES` at most.

    Raises:
        DataError: A file cannot be decompressed or decoded.
    """
    files, contents, byte_count = list[Entry](), list[bytes](), 0
    for file in part.files:
        content = _read_if_small(file, encoding) if part.extra_files else None
        if files and (content is None or byte_count >= source.BATCH_BYTES):
            yield FileRun(files, contents)
            files, contents, byte_count = [], [], 0
        if content is None:
            yield FileRun([file])
        else:
            files.append(file)
            contents.append(content)
            byte_count += len(content)
    if files:
        yield FileRun(files, contents)


class TextSource(Source):
    """A source of text files. Small files are grouped only if `split_names` gives each file's split."""

    files: Sequence[Entry]
    split_names: Sequence[str] | None = None

    def get_grouped_parts(self) -> list[Part]:
        """A group has one directory and one split, so its rows have the same partition keys and output."""
        parts = self.parts()
        if self.split_names is None:
            return parts
        split_by_path = {file.path: name for file, name in zip(self.files, self.split_names, strict=True)}
        group_size = min(max(len(parts) // MIN_PART_COUNT, 1), MAX_GROUP_SIZE)

        def get_group_key(part: Part) -> object:
            is_small = part.end is None and part.size <= SMALL_FILE_BYTES
            return (os.path.dirname(part.file.path), split_by_path[part.file.path]) if is_small else part

        return [
            Part(
                group[0].file,
                group[0].start,
                group[0].end,
                size=sum(part.size for part in group),
                extra_files=tuple(part.file for part in group[1:]),
            )
            for _, similar_parts in groupby(parts, get_group_key)
            for group in batched(similar_parts, group_size, strict=False)
        ]
