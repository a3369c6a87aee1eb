"""Index files as NVIDIA DALI reads them: a line `offset size` for each record."""

import io
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np

from tfr_beam.errors import DataError, UsageError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import BLOCK_BYTES, running_total
from tfr_beam.records.framing import HEADER, OVERHEAD
from tfr_beam.records.glances import Start, glance_at
from tfr_beam.records.reader import read_blocks
from tfr_beam.records.window import Window
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry

INDEX_SUFFIX = ".idx"
CHECKED_ENTRIES = 8  # So many of an index's last entries are held against the file.


def write_index(file: Entry, there: Entry | None) -> int:
    """Write `FILE.idx` in place of what is `there`, and return the number of records."""
    if file.size is None:
        raise UsageError(f"cannot index {file.path}: it is a stream, not a file")
    with Window(file) as window:
        if window.compression != NONE:
            raise DataError(
                f"cannot index {file.path}: it is compressed with {window.compression}; "
                "`tfr-beam reshard --compression none` makes files that can be indexed"
            )
    if there and there.size and glance_at(there).start == Start.RECORD:
        raise UsageError(f"cannot index {file.path}: {there.path} holds records, and would be replaced")
    count = 0
    with filesystem.replacing(file.path + INDEX_SUFFIX) as index:
        for block in read_blocks(file):
            table = np.column_stack([block.offsets[:-1] + (block.origin.offset or 0), np.diff(block.offsets)])
            index.write(b"%d %d\n" * len(block) % tuple(table.ravel().tolist()))
            count += len(block)
    return count


def _whole_lines(path: str) -> Iterator[bytes]:
    rest = b""
    with filesystem.open_file(path) as text, filesystem.explaining_errors("read", path):
        while (chunk := text.read(BLOCK_BYTES)) and len(rest) < BLOCK_BYTES:
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            yield lines
    yield rest


def _may_be_newer(file: Entry, index: Entry) -> bool:
    """Whether a file was written, or moved into place, after its index."""
    times = (file.changed, index.changed), (file.modified, index.modified)
    return index.size is None or any((its or 0) > (indexed or 0) for its, indexed in times)


def _holds_frames(file: Entry, bounds: Ints) -> bool:
    """Whether there is a header at each of these offsets, and its record ends at the next."""
    header = bytearray(HEADER)
    with filesystem.open_file(file.path, file.size) as raw:
        for start, end in pairwise(bounds.tolist()):
            filesystem.read_at(raw, file.path, start, header)
            if int.from_bytes(header[:8], "little") != end - start - OVERHEAD:
                return False
    return True


def read_index(index: Entry, file: Entry) -> Ints | None:
    """Where each record of the file starts, and where the last one ends.

    None if the index is older than the file, does not cover exactly the file, or does not fit its frames.
    """
    if _may_be_newer(file, index):
        return None
    from pyarrow import csv

    form = {
        "read_options": csv.ReadOptions(use_threads=False, column_names=["offset", "size"]),
        "parse_options": csv.ParseOptions(delimiter=" "),
        "convert_options": csv.ConvertOptions(
            column_types={"offset": "int64", "size": "int64"}, null_values=[]
        ),
    }
    bounds = array("q", [0])
    with suppress(ValueError):
        for lines in filter(None, _whole_lines(index.path)):
            offsets, sizes = (column.to_numpy() for column in csv.read_csv(io.BytesIO(lines), **form).columns)
            more = bounds[-1] + running_total(sizes)
            if (offsets != more[:-1]).any() or sizes.min() < OVERHEAD or sizes.max() > (file.size or 0):
                return None
            bounds.frombytes(more[1:].tobytes())
        result = np.frombuffer(bounds, np.int64)
        if bounds[-1] == file.size and _holds_frames(file, result[-CHECKED_ENTRIES - 1 :]):
            return result
    return None
