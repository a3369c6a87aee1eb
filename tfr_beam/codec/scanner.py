"""The first pass over a block, shared by decoding, inference and printing: from records to cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfr_beam.codec import protos
from tfr_beam.codec.cells import CELL, CELLS_FULL, ODD, Cells, find_cells, group_cells
from tfr_beam.codec.names import Names
from tfr_beam.errors import BadRecord
from tfr_beam.kernels.buffers import Bytes, Ints, new_bytes
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import too_many_features
from tfr_beam.schema.layout import Key

MAX_BLOCK = 2**31 - 1  # Cells and Arrow offsets have 32 bits; protobuf has the same limit.
Bad = dict[int, BadRecord]


@dataclass
class Scan:
    """`block` has the good records of `source` as the kernels read them; its row `i` was row `rows[i]` there.

    Name `n` has `cells[starts[n]:starts[n + 1]]`, which last until the scanner is used again.
    `bad` has the other records, by their row in `source`.
    """

    source: Block
    block: Block
    rows: Ints
    cells: Cells
    starts: Ints
    flags: Bytes
    bad: Bad


def bad_record(block: Block, row: int, reason: str, key: Key | None = None) -> BadRecord:
    return BadRecord(
        "record", block.place(row), reason, block.payload(row), None if key is None else str(key)
    )


def raise_first(bad: Bad) -> None:
    if bad:
        raise bad[min(bad)].error()


class Scanner:
    def __init__(
        self, wanted: Iterable[Key] = (), ignored: Iterable[Key] = (), want_new: bool = True
    ) -> None:
        self.names = Names(wanted, ignored, want_new)
        self._cells = self._grouped = np.empty(0, CELL)

    def scan(self, source: Block) -> Scan:
        rows = np.arange(len(source))
        if len(source.data) > MAX_BLOCK:
            huge = int(source.sizes(rows).argmax())
            reason = "the record is too near 2 GiB, protobuf's limit, to decode"
            return self._scan(
                source,
                source.take(rows[rows != huge]),
                rows[rows != huge],
                {huge: bad_record(source, huge, reason)},
            )
        return self._scan(source, source, rows, {})

    def without(self, scan: Scan, faults: Mapping[int, tuple[str, Key | None]]) -> Scan:
        """Set aside the rows of `scan.block` that have a fault: a reason, and the feature it is about."""
        bad = {
            int(scan.rows[row]): bad_record(scan.source, scan.rows[row], *fault)
            for row, fault in faults.items()
        }
        keep = np.delete(np.arange(len(scan.block)), list(faults))
        return self._scan(scan.source, scan.block.take(keep), scan.rows[keep], scan.bad | bad)

    def _scan(self, source: Block, block: Block, rows: Ints, bad: Bad) -> Scan:
        flags = np.empty(len(block), np.uint8)
        while (
            count := find_cells(block.data, block.offsets, self.names.table, self._cells, flags)
        ) == CELLS_FULL:
            room = max(2 * len(self._cells), 1 << 16)
            self._cells, self._grouped = (new_bytes(room * CELL.itemsize).view(CELL) for _ in range(2))
        if self.names.lost_some:
            raise too_many_features()
        scan = Scan(
            source,
            block,
            rows,
            self._grouped[:count],
            np.zeros(len(self.names.keys) + 2, np.int64),
            flags,
            bad,
        )
        if group_cells(block.data, self._cells[:count], scan.cells, scan.starts, flags):
            return self._rewritten(scan)
        return replace(scan, starts=scan.starts[:-1])

    def _rewritten(self, scan: Scan) -> Scan:
        """Have protobuf rewrite the odd records, and scan again."""
        payloads = dict(zip(scan.rows.tolist(), scan.block.payloads(), strict=True))
        bad = dict(scan.bad)
        for row in scan.rows[scan.flags == ODD].tolist():
            try:
                before, payloads[row] = payloads[row], protos.rewritten(payloads[row])
                assert payloads[row] != before, "the kernels must accept what protobuf writes"
            except protos.NotAnExample as error:
                bad[row] = bad_record(scan.source, row, str(error))
                del payloads[row]
        return self._scan(
            scan.source, Block.of(list(payloads.values())), np.array(list(payloads), np.int64), bad
        )
