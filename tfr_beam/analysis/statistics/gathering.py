"""From blocks of records, or from Arrow batches, to what they add to statistics.

Stored values need no schema and no columns, so they are taken straight from a block's cells. Only what a
layout makes of them is decoded: tensors, partition keys, and the results of a select list.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.statistics.measures import Measure, Measured, id_of
from tfr_beam.analysis.statistics.samples import sample_of
from tfr_beam.analysis.statistics.series import Array, Series
from tfr_beam.batches.checks import refuse_repeated_names
from tfr_beam.batches.conforming import since_1970
from tfr_beam.batches.nesting import bounds_of, depth_and_leaf, is_list
from tfr_beam.batches.structs import without_structs
from tfr_beam.codec.cells import STEPS
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.scanner import Bad, Scan
from tfr_beam.codec.surveyor import scanner_for
from tfr_beam.codec.unpacking import unpacked
from tfr_beam.errors import DataError, quoted
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block, running_total
from tfr_beam.schema.layout import Key, Kind, Layout, holds_feature_lists


class Plan(NamedTuple):
    """`decoded` gives some columns. The stored `features` (None for all) that it does not give are added."""

    features: tuple[str, ...] | None = None
    decoded: Layout | None = None
    samples: bool = False


def _columns(batch: pa.RecordBatch) -> Iterator[tuple[Key, pa.Array]]:
    """The features and feature lists that encoding the batch would give."""
    batch = without_structs(batch)
    for field, array in zip(batch.schema, batch.columns, strict=True):
        if holds_feature_lists(field):
            yield from zip((Key(its.name, True) for its in field.type), array.flatten(), strict=True)
        else:
            yield Key(field.name), array


def _lengths_and_leaves(array: pa.Array) -> tuple[Ints, pa.Array]:
    """How many values each item has, however deep they lie, and all of those. A null is not a value."""
    if not is_list(array.type):
        return array.is_valid().to_numpy(zero_copy_only=False).astype(np.int64), array.drop_null()
    inner, leaves = _lengths_and_leaves(array.flatten())
    return np.diff(running_total(inner)[bounds_of(array)]), leaves


def _add_values(measured: Measured, key: Key, ids: Ints, values: pa.Array) -> int:
    """Returns the kind of feature that would hold them."""
    types, sizes = pa.types, np.array([len(values)])
    values = values.dictionary_decode() if types.is_dictionary(values.type) else values
    if types.is_null(kind := values.type):
        return Measure.NULLS
    if types.is_timestamp(kind) or types.is_date(kind):  # In the units that encoding gives them.
        values = since_1970(values)
    if types.is_integer(values.type) or types.is_boolean(kind):
        measured.add_integers(
            ids, sizes, (values if kind == pa.uint64() else values.cast(pa.int64())).to_numpy()
        )
        return Kind.INT64
    if types.is_floating(kind) or types.is_decimal(kind):
        measured.add_floats(
            ids, sizes, (values if kind == pa.float32() else values.cast(pa.float64())).to_numpy()
        )
        return Kind.FLOAT
    try:
        measured.add_strings(ids, sizes, values.cast(pa.large_binary()))
    except pa.ArrowNotImplementedError:
        raise DataError(
            f"column {quoted(str(key))} has the type {kind}, so cast it to a number or to text"
        ) from None
    return Kind.BYTES


def _add_column(measured: Measured, key: Key, array: pa.Array) -> None:
    measured.keys[id := id_of(key)] = key

    def add(measure: int, counts: Array) -> None:
        measured.add(Series.of(np.array([id + measure]), np.array([len(counts)]), counts.astype(np.int32)))

    if array.null_count:
        add(Measure.NULLS, np.zeros(1))  # So that a column of only nulls is known.
        array = array.drop_null()
    if key.in_lists and depth_and_leaf(array.type)[0]:
        add(Measure.STEPS, np.diff(bounds_of(array)))
        add(Measure.LIST_TOTALS, _lengths_and_leaves(array)[0])
        array = array.flatten().drop_null()
    lengths, values = _lengths_and_leaves(array)
    add(_add_values(measured, key, np.array([id]), values), lengths)


def measure_batch(batch: pa.RecordBatch, measured: Measured | None = None) -> Measured:
    """Add a batch's columns to what is `measured` of its records, if anything is."""
    measured, columns = measured or Measured(batch.num_rows), list(_columns(batch))
    measured.shared_bytes += batch.get_total_buffer_size()
    refuse_repeated_names(key.name for key, _ in columns if key.in_lists)
    for key, array in columns:
        _add_column(measured, key, array)
    return measured


class Gatherer:
    """Measures blocks by one plan. It keeps working memory between them, so each thread needs its own."""

    def __init__(self, plan: Plan) -> None:
        self._samples, self._decoder = plan.samples, plan.decoded and Decoder(plan.decoded)
        self._scanner = scanner_for(plan.features, plan.decoded.all_keys() if plan.decoded else ())
        self._ids = np.zeros(0, np.int64)  # By the scanner's number of each name.
        self._keys: dict[int, Key] = {}

    def measure(self, block: Block) -> tuple[Measured, Bad]:
        """What the good records add, and the bad ones by their row."""
        scan, batches = self._scanner.scan(block), []
        bad, before = dict(scan.bad), 0
        for decoded in self._decoder.decode(block) if self._decoder else ():
            bad |= {before + row: record for row, record in decoded.bad.items()}
            batches.append(decoded.unordered)
            before += len(decoded.source)
        if bad:  # A record that either way of reading refuses is left out of both.
            return self.measure(block.keeping(np.delete(np.arange(len(block)), list(bad))))[0], bad
        measured = self._of_cells(scan)
        for batch in batches:
            self._keep_keys(measure_batch(batch, measured))
        measured.keys, measured.sample = self._keys, sample_of(block) if self._samples else []
        return measured, bad

    def _keep_keys(self, measured: Measured) -> None:
        """The dict is replaced and never changed, so whoever has seen it can tell that nothing is new."""
        if not measured.keys.keys() <= self._keys.keys():
            self._keys = self._keys | measured.keys

    def _of_cells(self, scan: Scan) -> Measured:
        measured, values = Measured(len(scan.block)), unpacked(scan.block.data, scan.cells)
        if new := self._scanner.names.keys[len(self._ids) :]:
            measured.keys = {id_of(key): key for key in new}
            self._ids = np.append(self._ids, list(measured.keys))
            self._keep_keys(measured)
        runs, measured.shared_bytes = values.runs, values.size
        ids, kinds = self._ids[runs["name"]], runs["kind"]
        is_short = values.lengths.max(initial=0) < 128  # As most are, and then they take less room.
        measured.add(
            Series.of(ids + kinds, runs["cells"], values.lengths.astype(np.int8 if is_short else np.int32))
        )
        measured.add_integers(ids, runs["values"] * (kinds == Kind.INT64), values.integers)
        measured.add_floats(ids, runs["values"] * (kinds == Kind.FLOAT), values.floats)
        measured.add_strings(ids, runs["values"] * (kinds == Kind.BYTES), values.strings)
        if (is_steps := kinds == STEPS).any():
            # The cells of a list's steps follow the one that opens it.
            openings = np.flatnonzero(scan.cells["kind"] == STEPS)
            before = running_total(values.lengths.astype(np.int64))
            totals = before[openings + 1 + values.lengths[openings]] - before[openings + 1]
            measured.add(
                Series.of(ids + Measure.LIST_TOTALS, runs["cells"] * is_steps, totals.astype(np.int32))
            )
        return measured
