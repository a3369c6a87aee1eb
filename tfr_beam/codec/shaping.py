"""The second step of decoding: from a batch of stored values to one of true types and shapes.

Only the columns that have a `Tensor`, or that are computed, are made anew. The others share the stored
batch's memory.
"""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.nesting import nested, with_nulls
from tfr_beam.batches.python_values import Unfit
from tfr_beam.codec import tensor_bytes
from tfr_beam.errors import UsageError, counted, human_size, listed
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block, running_total
from tfr_beam.schema.layout import Column, Key, Layout
from tfr_beam.schema.tensors import DTYPES, STRING, Encoding, Tensor, fits, shown

# What the tensors of a batch may take once they are unpacked, and those of a batch of one record.
BATCH_BYTES, MAX_RECORD_BYTES = 64 << 20, 1 << 30
_OFFSET_BYTES = 4


class Misfits(Exception):
    """Items that are not what their column says, each with the reason. `key` is set once they are rows."""

    def __init__(self, reasons: dict[int, str], key: Key | None = None) -> None:
        self.reasons, self.key = reasons, key

    def in_lists(self, offsets: Ints) -> "Misfits":
        """The same faults, of the lists that hold these items."""
        lists = offsets.searchsorted(list(self.reasons), "right") - 1
        return Misfits(dict(zip(lists.tolist(), self.reasons.values(), strict=True)))


class TooManyRows(Exception):
    """The batch's tensors take too much memory to unpack at once."""


class _Room:
    """What is left of the memory for one batch's tensors."""

    def __init__(self, rows: int) -> None:
        self._is_one_record = rows == 1
        self.left = MAX_RECORD_BYTES if self._is_one_record else BATCH_BYTES

    def take(self, size: float) -> None:
        self.left -= int(size)
        if self.left < 0:
            reason = (
                f"its record's tensors are over the limit of {human_size(MAX_RECORD_BYTES)} once unpacked"
            )
            raise Misfits({0: reason}) if self._is_one_record else TooManyRows


def refuse(wrong: Any, explain: Callable[[int], str]) -> None:
    if len(positions := np.flatnonzero(wrong)):
        raise Misfits({at: explain(at) for at in positions.tolist()})


def inside(array: pa.Array, depth: int, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The same lists, with the items that are `depth` levels down converted."""
    if not depth:
        return convert(array)
    try:
        items = inside(array.values, depth - 1, convert)
    except Misfits as error:
        raise error.in_lists(array.offsets.to_numpy()) from None
    return pa.Array.from_buffers(pa.list_(items.type), len(array), array.buffers()[:2], children=[items])


def _booleans(numbers: pa.Array) -> pa.Array:
    values = numbers.fill_null(0).to_numpy()
    refuse((values < 0) | (values > 1), lambda at: f"expected a bool, which is 0 or 1, found {values[at]}")
    return numbers.cast(pa.bool_())


def _shapes(counts: Ints, tensor: Tensor) -> Ints:
    """The shapes of tensors that have these numbers of values. At most one dimension is unknown."""
    known = math.prod(size for size in tensor.shape if size is not None)
    unknown = counts // max(known, 1) if None in tensor.shape else np.ones_like(counts)
    refuse(
        unknown * known != counts,
        lambda at: f"expected the shape {shown(tensor.shape)}, found {counted(int(counts[at]), 'value')}",
    )
    sizes = [unknown if size is None else np.full(len(counts), size) for size in tensor.shape]
    return np.array(sizes, np.int64).reshape(len(sizes), len(counts)).T


def _in_shapes(values: pa.Array, shapes: Ints, room: _Room) -> pa.Array:
    """A shape such as [1000000000, 0] has no values, but its lists take memory too."""
    room.take(_OFFSET_BYTES * shapes[:, :-1].astype(float).cumprod(axis=1).sum())
    return nested(values, shapes)


def _of_present(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not array.null_count:
        return convert(array)
    is_present = array.is_valid().to_numpy(zero_copy_only=False)
    try:
        return with_nulls(convert(array.drop_null()), is_present)
    except Misfits as error:
        raise error.in_lists(running_total(is_present)) from None


def _reshaped(lists: pa.Array, tensor: Tensor, room: _Room) -> pa.Array:
    counts = np.diff(lists.offsets.to_numpy()).astype(np.int64)
    return _in_shapes(lists.values, _shapes(counts, tensor), room)


def _each(values: list[Any], unpack: Callable[[Any], Any]) -> list[Any]:
    results, reasons = [], {}
    for at, value in enumerate(values):
        try:
            results.append(unpack(value))
        except Unfit as error:
            reasons[at] = str(error)
    if reasons:
        raise Misfits(reasons)
    return results


def _inflated(values: list[bytes], tensor: Tensor, counts_due: list[int] | None, room: _Room) -> list[bytes]:
    size, unbounded = tensor_bytes.item_size(tensor.dtype), MAX_RECORD_BYTES + 1
    stated = unbounded if None in tensor.shape else math.prod(its or 0 for its in tensor.shape)

    def inflate(item: tuple[bytes, int]) -> bytes:
        most = max(item[1], 0) * size
        data = tensor_bytes.inflated(item[0], min(most, room.left))
        if len(data) > most:
            raise Unfit(f"it inflates past the {counted(most, 'byte')} of its shape")
        room.take(len(data))
        return data

    return _each(list(zip(values, counts_due or [stated] * len(values), strict=True)), inflate)


def _numbers(parts: list[bytes], dtype: str, counts: Ints) -> pa.Array:
    numbers = pa.array(tensor_bytes.numbers_in(b"".join(parts), dtype))
    try:
        return _booleans(numbers) if dtype == "bool" else numbers
    except Misfits as error:
        raise error.in_lists(running_total(counts)) from None


def _from_raw(values: pa.Array, tensor: Tensor, counts_due: list[int] | None, room: _Room) -> pa.Array:
    parts = values.to_pylist()
    if counts_due is not None and len(counts_due) != len(parts):
        raise Misfits(dict.fromkeys(range(len(parts)), f"{tensor.shape_from} does not have a shape for it"))
    if tensor.encoding == Encoding.ZLIB:
        parts = _inflated(parts, tensor, counts_due, room)
    counts, rest = np.divmod(
        np.fromiter(map(len, parts), np.int64, len(parts)), tensor_bytes.item_size(tensor.dtype)
    )
    refuse(rest, lambda at: f"{counted(len(parts[at]), 'byte')} cannot be values of {tensor.dtype}")
    if counts_due is not None:
        wrong = [count != due for count, due in zip(counts.tolist(), counts_due, strict=True)]
        refuse(wrong, lambda at: f"it has {counted(int(counts[at]), 'value')}, which is not its shape")
    shapes = _shapes(counts, tensor)
    return _in_shapes(_numbers(parts, tensor.dtype, counts), shapes, room)


def _from_serialized(values: pa.Array, tensor: Tensor, room: _Room) -> pa.Array:
    def parse(value: bytes) -> tensor_bytes.Serialized:
        found = tensor_bytes.deserialized(value)
        if found.dtype != tensor.dtype or not fits(found.shape, tensor.shape):
            due = f"{tensor.dtype} {shown(tensor.shape)}"
            raise Unfit(
                f"expected a tensor of {due} as the first was, found {found.dtype} {shown(found.shape)}"
            )
        return found

    parsed = _each(values.to_pylist(), parse)
    shapes = np.array([its.shape for its in parsed], np.int64).reshape(len(parsed), len(tensor.shape))
    if tensor.dtype == STRING:
        return _in_shapes(
            pa.array([text for its in parsed for text in its.data], DTYPES[STRING]), shapes, room
        )
    return _in_shapes(_numbers([its.data for its in parsed], tensor.dtype, shapes.prod(axis=1)), shapes, room)


def _counts_due(shapes: pa.Array, tensors: pa.Array, depth: int) -> list[int]:
    """How many values each of a column's tensors should have, by the column of their shapes."""
    if depth:
        lengths = (np.diff(lists.offsets.to_numpy()) for lists in (shapes, tensors))
        refuse(np.not_equal(*lengths), lambda _: "it does not have as many tensors as shapes")
        shapes, tensors = shapes.flatten(), tensors.flatten()
    return [math.prod(shape) if shape else -1 for shape in shapes.filter(tensors.is_valid()).to_pylist()]


def _shaped(array: pa.Array, column: Column, shapes: pa.Array | None, room: _Room) -> pa.Array:
    tensor, steps = column.tensor, int(column.key.in_lists)
    assert tensor
    depth = steps + column.depth
    if tensor.encoding == Encoding.SERIALIZED:
        convert = partial(_from_serialized, tensor=tensor, room=room)
    elif tensor.is_packed:
        due = None if shapes is None else _counts_due(shapes, array, depth)
        convert = partial(_from_raw, tensor=tensor, counts_due=due, room=room)
    else:
        if tensor.dtype in ("bool", "uint64"):
            array = inside(
                array, depth, _booleans if tensor.dtype == "bool" else lambda its: its.view(pa.uint64())
            )
        if not tensor.shape:
            return array
        depth, convert = steps, partial(_reshaped, tensor=tensor, room=room)
    return inside(array, depth, partial(_of_present, convert=convert))


class Shaper:
    """Finishes the batches of one layout, with its tensors, its partition keys and its projection."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._schema = layout, replace(layout, projection=None).arrow_schema()
        self._feature_count = sum(not column.key.in_lists for column in layout.columns)
        self._numbers = {column.key: number for number, column in enumerate(layout.columns)}

    def shape(self, stored: pa.RecordBatch, source: Block, rows: Ints) -> pa.RecordBatch:
        """`stored` holds these `rows` of `source`. It raises Misfits or TooManyRows."""
        layout = self._layout
        batch = self._whole(stored, source, rows) if layout.has_tensors or layout.partitions.keys else stored
        return layout.projection.apply(batch) if layout.projection else batch

    def _whole(self, stored: pa.RecordBatch, source: Block, rows: Ints) -> pa.RecordBatch:
        features, room = self._feature_count, _Room(stored.num_rows)
        arrays = stored.columns[:features]
        arrays += stored.column(features).flatten() if stored.num_columns > features else []
        # A column that gives shapes is finished before the tensors that need it.
        for number, column in sorted(enumerate(self._layout.columns), key=lambda its: _needs_shapes(its[1])):
            if column.tensor:
                shapes_at = (
                    self._numbers.get(Key(column.tensor.shape_from)) if column.tensor.shape_from else None
                )
                shapes = None if shapes_at is None else arrays[shapes_at]
                try:
                    arrays[number] = _shaped(arrays[number], column, shapes, room)
                except Misfits as error:
                    raise Misfits(error.reasons, column.key) from None
        if lists := arrays[features:]:
            arrays[features:] = [pa.StructArray.from_arrays(lists, fields=list(self._schema[features].type))]
        return pa.RecordBatch.from_arrays([*arrays, *self._keys(source, rows)], schema=self._schema)

    def _keys(self, source: Block, rows: Ints) -> list[pa.Array]:
        partitions = self._layout.partitions
        if not partitions.keys:
            return []
        files, numbers = source.files_of(rows)
        if None in files:
            raise UsageError(
                f"the runner did not say which file a record is from, so the keys {listed(partitions.keys)} "
                "cannot be filled in; name the files with a glob"
            )
        values = [partitions.values_in(os.path.dirname(file or "")) for file in files]
        return [
            pa.array([its[key] for its in values], self._schema.field(key).type).take(numbers)
            for key in partitions.keys
        ]


def _needs_shapes(column: Column) -> bool:
    return bool(column.tensor and column.tensor.shape_from)
