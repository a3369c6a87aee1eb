"""Examples and SequenceExamples in protobuf's JSON form, which needs no schema."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfr_beam.codec.cells import HAS_FEATURES, HAS_LISTS, STEPS, Cells
from tfr_beam.codec.scanner import Bad, Scanner
from tfr_beam.codec.wire import BYTES, FIELD_1, FLOAT, NO_KIND, field, varint, varint_size
from tfr_beam.formats.json.floats import put_float
from tfr_beam.formats.json.integers import put_int
from tfr_beam.formats.json.lines import Lines, lines_from_kernel
from tfr_beam.formats.json.strings import put_base64
from tfr_beam.formats.json.syntax import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    NEWLINE,
    NUMBER_ROOM,
    OPEN_OBJECT,
    OUTPUT_FULL,
    QUOTE,
    close,
    json_key,
    put,
)
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import append, load32, store8
from tfr_beam.records.block import Block, running_total

# Fixed phrases come first among the texts, and the features' names follow. The first four go by kind.
_PHRASES = (
    b"{",
    b'{"bytesList":{',
    b'{"floatList":{',
    b'{"int64List":{',
    b'"value":[',
    b'"features":{',
    b'"context":{',
    b'"featureLists":{',
    b'"feature":{',
    b'"featureList":{',
    b'"feature":[',
)
_VALUES, _FEATURES, _CONTEXT, _LISTS, _FEATURE_MAP, _LIST_MAP, _STEPS, _FIRST_NAME = range(
    4, len(_PHRASES) + 1
)
_PUNCTUATION_ROOM = 160


@routine
def _say(out: Bytes, to: int, texts: Bytes, text_at: Ints, number: int) -> int:
    return append(out, to, texts, text_at[number], text_at[number + 1] - text_at[number])


@inline
def _put_value(out: Bytes, to: int, data: Bytes, at: int, end: int, kind: int) -> tuple[int, int]:
    """Write the value at `at`. Returns the new ends of the output and of the input."""
    if kind == BYTES:
        start, stop = field(data, at, end, FIELD_1)
        return put_base64(out, to, data, start, stop), stop
    if kind == FLOAT:
        return put_float(out, to, load32(data, at)), at + 4
    size = varint_size(data, at)
    return put(out, put_int(out, put(out, to, QUOTE), varint(data, at, size)), QUOTE), at + size


@routine
def _put_feature(out: Bytes, to: int, data: Bytes, cell: Any, texts: Bytes, text_at: Ints) -> int:
    at, end = int(cell["start"]), cell["end"]
    if to + _PUNCTUATION_ROOM + NUMBER_ROOM * cell["count"] + 2 * (end - at) > len(out):
        return OUTPUT_FULL
    to = _say(out, to, texts, text_at, cell["kind"])
    if cell["count"]:
        to = _say(out, to, texts, text_at, _VALUES)
        while at < end:
            to, at = _put_value(out, to, data, at, end, cell["kind"])
            to = put(out, to, COMMA)
        to = close(out, to, CLOSE_LIST)
    return close(out, to if cell["kind"] == NO_KIND else close(out, to, CLOSE_OBJECT), CLOSE_OBJECT)


@routine
def _put_map(
    out: Bytes, to: int, data: Bytes, cells: Cells, texts: Bytes, text_at: Ints, opening: int
) -> int:
    """Write a Features or a FeatureLists, from the phrase that opens it."""
    to = _say(out, to, texts, text_at, opening)
    if len(cells):
        to = _say(out, to, texts, text_at, _LIST_MAP if opening == _LISTS else _FEATURE_MAP)
    for i in range(len(cells)):
        name = _FIRST_NAME + cells[i]["name"]
        if to + _PUNCTUATION_ROOM + text_at[name + 1] - text_at[name] > len(out):
            return OUTPUT_FULL
        last = i + 1 == len(cells) or cells[i + 1]["name"] != cells[i]["name"]
        if opening != _LISTS or cells[i]["kind"] == STEPS:
            to = _say(out, to, texts, text_at, name)
        if cells[i]["kind"] == STEPS:
            to = _say(out, to, texts, text_at, NO_KIND)
            to = close(out, to, CLOSE_OBJECT) if last else _say(out, to, texts, text_at, _STEPS)
            continue
        to = _put_feature(out, to, data, cells[i], texts, text_at)
        if to == OUTPUT_FULL:
            return OUTPUT_FULL
        if opening == _LISTS and last:
            to = close(out, close(out, to, CLOSE_LIST), CLOSE_OBJECT)
    return close(out, close(out, to, CLOSE_OBJECT) if len(cells) else to, CLOSE_OBJECT)


@kernel
def _put_records(
    data: Bytes,
    cells: Cells,
    starts: Ints,
    flags: Bytes,
    texts: Bytes,
    text_at: Ints,
    opening: int,
    first: int,
    out: Bytes,
    bounds: Ints,
) -> int:
    """Write records from `first` while they fit. Map `m` of row `r` has cells from `starts[2 * r + m]`."""
    for count in range(len(bounds) - 1):
        to, row = bounds[count], first + count
        if to + _PUNCTUATION_ROOM > len(out):
            return count
        to = put(out, to, OPEN_OBJECT)
        for part in range(2):
            if flags[row] & (HAS_LISTS if part else HAS_FEATURES):
                its_cells = cells[starts[2 * row + part] : starts[2 * row + part + 1]]
                to = _put_map(out, to, data, its_cells, texts, text_at, _LISTS if part else opening)
                if to == OUTPUT_FULL:
                    return count
        bounds[count + 1] = close(out, to, CLOSE_OBJECT)
        store8(out, bounds[count + 1] - 1, NEWLINE)
    return len(bounds) - 1


class ProtoPrinter:
    """Sorts features by name. Once a file has shown feature lists, its records are printed as sequences."""

    def __init__(self) -> None:
        self._opening = _FEATURES
        self._start_afresh()

    def new_file(self) -> None:
        self._opening = _FEATURES

    def _start_afresh(self) -> None:
        self._scanner = Scanner()
        self._learn_names()

    def _learn_names(self) -> None:
        keys = self._scanner.names.keys
        texts = [*_PHRASES, *(json_key(key.name) for key in keys)]
        self._texts = as_bytes(b"".join(texts)), running_total([len(text) for text in texts])
        self._ranks = np.argsort(np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64))
        self._in_lists = np.array([key.in_lists for key in keys], np.int64)

    def lines(self, block: Block) -> tuple[Iterator[Lines], Bad]:
        """The lines of the good records, which must be used before the next call, and the bad records."""
        # Printing needs no lasting table, so data with endless names prints too.
        if len(self._ranks) > 10_000:
            self._start_afresh()
        scan = self._scanner.scan(block)
        if len(self._ranks) < len(self._scanner.names.keys):
            self._learn_names()
        if (scan.flags & HAS_LISTS).any():
            self._opening = _CONTEXT
        names = scan.cells["name"]
        maps = 2 * scan.cells["row"].astype(np.int64) + self._in_lists[names]
        cells = scan.cells.take(np.argsort(maps * len(self._ranks) + self._ranks[names], kind="stable"))
        starts = running_total(np.bincount(maps, minlength=2 * len(scan.block)))
        arguments = scan.block.data, cells, starts, scan.flags, *self._texts, self._opening
        return lines_from_kernel(_put_records, arguments, len(scan.block)), scan.bad
