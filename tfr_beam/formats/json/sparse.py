"""JSON rows with no nulls, of wide and sparse records, at a cost that follows the values.

A batch has a slot for each row and column. So here the columns that follow the same rules are decoded as one,
with a row for each cell, and printed by the usual kernel. Those texts are then joined with their names.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfr_beam.batches.flat import batch_from
from tfr_beam.codec.cells import Cells
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.scanner import Bad, Scan
from tfr_beam.formats.json.lines import Lines
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.formats.json.syntax import COMMA, json_key
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes, new_bytes
from tfr_beam.records import framing
from tfr_beam.records.block import Block, running_total
from tfr_beam.schema.layout import Column, Key, Layout

FEWEST_COLUMNS, MOST_SORTS = 500, 32
# A block is sparse if under this share of its slots have a value. The usual way is faster for any other.
SPARSE_SHARE = 1 / 16
_NAMELESS = Key("")
_BEFORE, _AFTER = len('{"":'), len("}\n")  # Around the value, in the line of a column with no name.
_PUNCTUATION = b"{}\n"


def _rules_of(column: Column) -> tuple[object, ...]:
    return column.kind, column.shape, column.unwrapped, column.content


def may_be_sparse(layout: Layout) -> bool:
    """Whether it is wide, and each value of a row comes from one cell of its record."""
    if len(layout.columns) < FEWEST_COLUMNS or layout.projection or layout.partitions.keys:
        return False
    if any(its.tensor or its.default is not None or its.key.in_lists for its in layout.columns):
        return False
    return len(set(map(_rules_of, layout.columns))) <= MOST_SORTS


class SparsePrinter:
    """Prints what `JsonFormat(omit_nulls=True)` would of the batches, if the layout `may_be_sparse`."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, columns = decoder, decoder.layout.columns
        sorts: dict[tuple[object, ...], tuple[int, Column]] = {}
        self._sort_of = np.array([sorts.setdefault(_rules_of(its), (len(sorts), its))[0] for its in columns])
        self._sorts = [
            (Decoder(Layout((replace(its, key=_NAMELESS, optional=True),))), JsonFormat(omit_nulls=True))
            for _, its in sorts.values()
        ]
        # Each name has a comma before it, which the first of a row goes without.
        names = [bytes([COMMA]) + json_key(its.key.name) for its in columns]
        self._names = as_bytes(b"".join([_PUNCTUATION, *names]))
        self._name_at = running_total(list(map(len, names))) + len(_PUNCTUATION)

    def lines(self, block: Block) -> tuple[Lines, Bad] | None:
        """The lines of the good records, and the bad ones. None if the block is not sparse."""
        scan = self._decoder.checked(block)
        cells = scan.cells[: scan.starts[len(self._sort_of)]]
        if len(cells) > SPARSE_SHARE * len(scan.block) * len(self._sort_of):
            return None
        texts, starts, ends = self._values(scan, cells)
        kept = np.flatnonzero(starts < ends)
        kept = kept[cells["row"][kept].argsort(kind="stable")]  # The cells were in the order of the columns.
        return self._joined(texts, cells[kept], starts[kept], ends[kept], len(scan.block)), scan.bad

    def _values(self, scan: Scan, cells: Cells) -> tuple[Bytes, Ints, Ints]:
        """The names and then each cell's value as JSON, and their bounds. A null's are reversed."""
        texts, size = [self._names], len(self._names)
        starts, ends = np.zeros((2, len(cells)), np.int64)
        sorts = self._sort_of[cells["name"]]
        for sort, (decoder, json) in enumerate(self._sorts):
            chosen = np.flatnonzero(sorts == sort)
            for lines in _printed(decoder, json, scan.block.data, cells[chosen]):
                its, chosen = chosen[: len(lines)], chosen[len(lines) :]
                starts[its], ends[its] = (
                    size + lines.offsets[:-1] + _BEFORE,
                    size + lines.offsets[1:] - _AFTER,
                )
                texts.append(lines.data)
                size += len(lines.data)
        return np.concatenate(texts, out=new_bytes(size)), starts, ends

    def _joined(self, texts: Bytes, cells: Cells, starts: Ints, ends: Ints, rows: int) -> Lines:
        """A line is spans of `texts`: its opening, a name and a value for each cell, and its closing."""
        firsts = cells["row"].searchsorted(np.arange(rows + 1, dtype=np.int32))
        openings = 2 * (firsts + np.arange(rows + 1))
        spans, places = np.empty((openings[-1], 2), np.int64), 2 * (np.arange(len(cells)) + cells["row"]) + 1
        spans[openings[:-1]], spans[openings[1:] - 1] = (0, 1), (1, len(_PUNCTUATION))
        is_first = places == openings[cells["row"]] + 1
        spans[places, 0], spans[places, 1] = (
            self._name_at[cells["name"]] + is_first,
            self._name_at[cells["name"] + 1],
        )
        spans[places + 1, 0], spans[places + 1, 1] = starts, ends
        bounds = running_total(spans[:, 1] - spans[:, 0])
        out = new_bytes(bounds[-1])
        framing.gather(texts, spans.ravel(), np.arange(0, spans.size, 2), out)
        return Lines(out, bounds[openings])


def _printed(decoder: Decoder, json: JsonFormat, data: Bytes, cells: Cells) -> Iterator[Lines]:
    if len(cells):
        yield from json.chunks(batch_from(decoder.one_row_a_cell(data, cells), decoder.schema))
