"""Dicts and batches to Examples: choosing kinds, encoding, and setting apart the rows that do not fit."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.conforming import Conformer
from tfr_beam.batches.kinds import Faults, Kinds
from tfr_beam.batches.nesting import MAX_DEPTH
from tfr_beam.batches.profile import Attribute
from tfr_beam.batches.python_values import IRREGULAR, SCALAR_TYPES, row_as_json
from tfr_beam.batches.rows import batch_of_rows, row_of
from tfr_beam.batches.shape_tracking import ShapeTracker
from tfr_beam.batches.structs import (
    drop_null_fields,
    expand_empty_lists,
    find_item_fields,
    flat_row,
    refuse_unnamed_feature_lists,
    without_structs,
)
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.encoder import Encoder, UnfitRows
from tfr_beam.codec.packing import Packer
from tfr_beam.codec.scanner import Bad
from tfr_beam.errors import BadRecord, Place, UsageError
from tfr_beam.records.block import BLOCK_BYTES, Block
from tfr_beam.schema.layout import Layout

# Elements are encoded together until they weigh this much.
BATCH_WEIGHT = 4 * BLOCK_BYTES


_NUMBER_BYTES = 32


def _size_of(value: Any, depth: int = 0) -> int:
    """About the memory that a value takes, with all that it holds."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.nbytes
    items = (
        value.values()
        if isinstance(value, Mapping)
        else value.flat
        if isinstance(value, np.ndarray)
        else value
    )
    if not isinstance(value, Mapping | list | tuple | np.ndarray) or depth > MAX_DEPTH:
        return sys.getsizeof(value)
    if type(value) is list and value and type(value[0]) in (int, float):
        return _NUMBER_BYTES * len(value)
    return sum(its.__sizeof__() if type(its) in SCALAR_TYPES else _size_of(its, depth + 1) for its in items)


def weight_of(element: Any) -> int:
    """About what a dict holds. A batch is big enough alone."""
    return max(_size_of(element), BATCH_WEIGHT >> 10) if isinstance(element, Mapping) else BATCH_WEIGHT


class RowEncoder:
    """With a layout, every record that it gives decodes by that layout."""

    def __init__(self, layout: Layout | None = None, round_floats: bool = False) -> None:
        layout = layout and layout.both_ways()
        self.kinds = Kinds(layout, round_floats)
        self._packer, self._conformer = Packer(layout), Conformer(self.kinds)
        self._encoder, self._decoder = Encoder(), layout and Decoder(layout)
        self._flat: pa.Schema | None = None  # The last schema that had no struct to take apart.
        self._item_fields: list[int] = []
        self.profile = self.kinds.profile
        self._shape_tracker = None if layout else ShapeTracker(self.profile)
        for column in layout.columns if layout else ():
            if column.is_nested:
                self.profile.add(Attribute.SHAPE, column.key, column.feature_shape)

    def encode(self, elements: Iterable[Any]) -> Iterator[tuple[Block, Bad]]:
        """A block of the good rows, and the bad ones by number, for each batch and each run of dicts."""
        for are_rows, group in groupby(elements, lambda element: isinstance(element, Mapping)):
            if are_rows:
                yield self.encode_rows(list(group))
                continue
            for element in group:
                if not isinstance(element, pa.RecordBatch | pa.Table):
                    raise UsageError(
                        f"expected dicts, Rows or pyarrow.RecordBatches, but got {type(element).__name__}"
                    )
                yield from map(self.encode_batch, batches_of(element))

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> tuple[Block, Bad]:
        faults: Faults = {}
        flat = [flat_row(row, number, self.kinds, faults) for number, row in enumerate(rows)]
        if self.kinds.item_fields:
            flat = [expand_empty_lists(row, self.kinds) for row in flat]
        batch = batch_of_rows(self._packer.rows(flat, faults), self.kinds, faults)
        return self._encode(batch, batch, faults, rows.__getitem__)

    def encode_batch(self, batch: pa.RecordBatch) -> tuple[Block, Bad]:
        faults: Faults = {}
        flat = batch
        if self._flat is None or not batch.schema.equals(self._flat):
            refuse_unnamed_feature_lists((flat := without_structs(batch)).schema, self.kinds)
            self._flat = batch.schema if flat is batch else None
            self._item_fields = find_item_fields(flat.schema)
        flat = drop_null_fields(flat, self._item_fields, self.kinds)
        return self._encode(flat, self._packer.batch(flat, faults), faults, partial(row_of, batch))

    def _encode(
        self,
        unpacked: pa.RecordBatch,
        batch: pa.RecordBatch,
        faults: Faults,
        given: Callable[[int], Mapping[str, Any]],
    ) -> tuple[Block, Bad]:
        batch = self._conformer.conform(batch, faults)
        while True:
            rows = np.delete(np.arange(batch.num_rows), list(faults))
            try:
                block = self._encoder.encode(rows_at(batch, rows) if faults else batch)
                break
            except UnfitRows as error:
                faults |= {int(rows[row]): (IRREGULAR, name) for row, name in error.features.items()}
        if self._shape_tracker:
            self._shape_tracker.add_batch(unpacked, rows if faults else None)
        if self._decoder and (bad := self._decoder.check(block)):
            faults |= {int(rows[row]): (record.reason, record.feature or "") for row, record in bad.items()}
            block = block.take(np.delete(np.arange(len(block)), list(bad)))
        return block, {
            row: BadRecord("row", Place(), reason, row_as_json(given(row)), feature)
            for row, (reason, feature) in sorted(faults.items())
        }


def rows_at(batch: pa.RecordBatch, rows: Any) -> pa.RecordBatch:
    """As `take`, which forgets the rows of a batch with no columns."""
    return batch.take(rows) if batch.num_columns else batch.slice(0, len(rows))
