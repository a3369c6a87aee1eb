"""Record batches to serialized Examples, or to SequenceExamples if they have feature lists.

The kernel writes backwards from the end of its buffer, so each message's length is known when its
header is due. Each step takes the start of what is written so far, and returns the new start.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches import tree
from tfr_beam.batches.flat import order_of
from tfr_beam.batches.tree import Nodes, Tree, is_null, span
from tfr_beam.codec import wire
from tfr_beam.codec.wire import FIELD_1, FIELD_2, LENGTH_DELIMITED, varint_width
from tfr_beam.kernels.buffers import Bytes, Ints, new_bytes
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import copy, copy16, load64, shift_right, store8, store64
from tfr_beam.records import framing
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import holds_feature_lists

UNFIT = -1
_MESSAGE_ROOM = 40  # The tags and lengths around one feature.


@inline
def _put_varint(out: Bytes, to: int, value: int) -> int:
    size = varint_width(value)
    if size <= 8:  # Spread the bits seven to a byte, and store a word that ends at `to`.
        word = value & 0xFFFFFFF | (value & 0xFFFFFFF0000000) << 4
        word = word & 0x00003FFF00003FFF | (word & 0x0FFFC0000FFFC000) << 2
        word = word & 0x007F007F007F007F | (word & 0x3F803F803F803F80) << 1
        store64(out, to - 8, word << 64 - 8 * size | 0x0080808080808080)
    else:
        for i in range(size):
            store8(out, to - size + i, shift_right(value, 7 * i) & 0x7F | (0x80 if i + 1 < size else 0))
    return int(to - size)


@inline
def _wrap(out: Bytes, to: int, end: int, tag: int) -> int:
    """Make bytes `to` to `end` a field."""
    if end - to < 0x80:
        store8(out, to - 1, end - to)
        to -= 2
    else:
        to = _put_varint(out, to, end - to) - 1
    store8(out, to, tag)
    return to


@inline
def _put_bytes(out: Bytes, to: int, source: Bytes, start: int, stop: int) -> int:
    if stop - start <= 16 <= stop:
        copy16(out, to - 16, source, stop - 16)
    else:
        copy(out, to - (stop - start), source, start, stop - start)
    return _wrap(out, to - (stop - start), to, FIELD_1)


@routine
def _is_regular(body: Bytes, node: Any, first: int, end: int) -> bool:
    """Whether flattening loses nothing: these items have no nulls and, if they are lists, one length."""
    for index in range(first, end):
        if is_null(body, node, index):
            return False
        if node["type"] == tree.LIST:
            (a, b), (c, d) = span(body, node, first, first + 1), span(body, node, index, index + 1)
            if b - a != d - c:
                return False
    return True


@inline
def _put_feature(out: Bytes, end: int, body: Bytes, nodes: Nodes, node: Any, index: int) -> int:
    """Write the content of a Feature: all the values under one item of a node. Or return UNFIT."""
    first, last, to = index, index + 1, end
    while node["type"] == tree.LIST:
        if first < last:
            first, last = span(body, node, first, last)
        node = nodes[node["child"]]
        if (node["bits"] >= 0 or node["type"] == tree.LIST) and not _is_regular(body, node, first, last):
            return UNFIT
    values, kind = node["values"], wire.BYTES
    if node["type"] == tree.FLOAT_LEAF:
        kind = wire.FLOAT
        to = _put_bytes(out, to, body, values + 4 * first, values + 4 * last) if first < last else to
    elif node["type"] == tree.INT_LEAF:
        kind = wire.INT64
        for i in range(last - 1, first - 1, -1):
            to = _put_varint(out, to, load64(body, values + 8 * i))
        to = _wrap(out, to, end, FIELD_1) if first < last else to
    elif node["type"] >= tree.TEXT:
        for i in range(last - 1, first - 1, -1):
            start, stop = span(body, node, i, i + 1)
            to = _put_bytes(out, to, body, values + start, values + stop)
    else:
        return end if node["type"] == tree.NOTHING else UNFIT
    return _wrap(out, to, end, kind << 3 | LENGTH_DELIMITED)


@routine
def _put_steps(out: Bytes, to: int, body: Bytes, nodes: Nodes, node: Any, row: int) -> int:
    if node["type"] != tree.LIST:
        return UNFIT
    first, last = span(body, node, row, row + 1)
    step = nodes[node["child"]]
    for index in range(last - 1, first - 1, -1):
        start = to if is_null(body, step, index) else _put_feature(out, to, body, nodes, step, index)
        if start == UNFIT:
            return UNFIT
        to = _wrap(out, start, to, FIELD_1)
    return to


@routine
def _put_map(out: Bytes, to: int, body: Bytes, nodes: Nodes, names: Bytes, parent: int, row: int) -> int:
    """Write entries for the fields of the row, or of its struct. An unfit node is returned negated."""
    for number in range(nodes[parent]["child_end"] - 1, nodes[parent]["child"] - 1, -1):
        node, end = nodes[number], to
        if is_null(body, node, row) or (node["type"] == tree.STRUCT and not parent):
            continue
        to = (
            _put_steps(out, to, body, nodes, node, row)
            if parent
            else _put_feature(out, to, body, nodes, node, row)
        )
        if to == UNFIT:
            return -number
        to = _put_bytes(
            out, _wrap(out, to, end, FIELD_2), names, node["name_at"], node["name_at"] + node["name_size"]
        )
        to = _wrap(out, to, end, FIELD_1)
    return to


@inline
def _put_record(out: Bytes, to: int, body: Bytes, nodes: Nodes, names: Bytes, lists: int, row: int) -> int:
    """Write one payload. `lists` is the struct's node or 0. An unfit node is returned negated."""
    for part in range(1 if lists and not is_null(body, nodes[lists], row) else 0, -1, -1):
        start = _put_map(out, to, body, nodes, names, lists * part, row)
        if start < 0:
            return start
        to = _wrap(out, start, to, FIELD_2 if part else FIELD_1)
    return to


@kernel
def _put_records(body: Bytes, nodes: Nodes, names: Bytes, lists: int, out: Bytes, offsets: Ints) -> None:
    """Write rows with room for their frames. A row that is unfit gets its node, negated, for an offset."""
    to = offsets[-1] = len(out)
    for row in range(len(offsets) - 2, -1, -1):
        offsets[row] = _put_record(out, to - framing.FOOTER, body, nodes, names, lists, row)
        if offsets[row] >= 0:
            to = offsets[row] = offsets[row] - framing.HEADER


class UnfitRows(Exception):
    """Rows with a null in a list, or lists of unequal lengths. `features` has each one's first such name."""

    def __init__(self, features: dict[int, str]) -> None:
        self.features = features


def _other_leaf(kind: pa.DataType) -> int | None:
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return tree.INT_LEAF
    return tree.FLOAT_LEAF if pa.types.is_floating(kind) else None


class Encoder:
    """A null is an absent feature. Nested lists are flattened, as TensorFlow stores a fixed shape.

    A batch must be as the decoder or a `Conformer` gives it: its only struct is that of the feature lists.
    """

    def __init__(self) -> None:
        self._tree: Tree | None = None
        self._structs: list[int] = []  # The node of the column of feature lists, if there is one.

    def encode(self, batch: pa.RecordBatch) -> Block:
        if self._tree is None or not self._tree.fits(batch):
            self._tree = Tree(batch.schema, str.encode, _other_leaf)
            self._structs = [n for n, field in enumerate(batch.schema, 1) if holds_feature_lists(field)]
        nodes, names, structs = self._tree.nodes, self._tree.columns, self._structs
        body, present = self._tree.load(batch)
        lists = structs[0] if structs else 0
        entries = sum(int(present[node["child"] : node["child_end"]].sum()) for node in nodes[[0, *structs]])
        # No value or step takes over four times its room in Arrow.
        out = new_bytes(
            4 * len(body) + present @ nodes["name_size"] + _MESSAGE_ROOM * (entries + batch.num_rows + 1)
        )
        offsets = np.empty(batch.num_rows + 1, np.int64)
        _put_records(body, nodes, self._tree.names, lists, out, offsets)
        if len(unfit := np.flatnonzero(offsets < 0)):
            raise UnfitRows({row: names[-offsets[row]] for row in unfit.tolist()})
        block = Block(out[offsets[0] :], offsets - offsets[0], order=order_of(batch))
        framing.seal(block.data, block.offsets)
        return block
