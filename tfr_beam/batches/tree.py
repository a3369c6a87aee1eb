"""Any Arrow schema as a table of nodes, for kernels that walk a flattened batch row by row."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfr_beam.batches.checks import refuse_repeated_names
from tfr_beam.batches.flat import flatten
from tfr_beam.batches.nesting import MAX_DEPTH, is_list
from tfr_beam.errors import DataError, quoted
from tfr_beam.kernels.buffers import Bytes, as_bytes
from tfr_beam.kernels.compiling import inline
from tfr_beam.kernels.intrinsics import load8, load32
from tfr_beam.schema.layout import BINARY_MARK, has_mark

# What a node holds. The last five are stored as strings: a LITERAL is an exact number or a boolean as its
# text, and a DOUBLE is a float64 as its text.
STRUCT, LIST, NOTHING, INT_LEAF, FLOAT_LEAF, TEXT, BINARY, NOT_SAID, LITERAL, DOUBLE = range(10)
# A node's children are nodes `child` to `child_end`, and its name is at `name_at` among the names.
# `bits` (-1 if it has no nulls), `offsets` and `values` are where its buffers are in the current batch.
_FIELDS = ("type", "child", "child_end", "name_at", "name_size", "bits", "offsets", "values", "length")
NODE = np.dtype([(name, np.int64) for name in (*_FIELDS, "in_long_lists")])  # A kernel may set the last.
Nodes = Annotated[NDArray[Any], NODE]
_STORED_AS = {
    NOTHING: pa.int64(),
    INT_LEAF: pa.int64(),
    FLOAT_LEAF: pa.float32(),
    TEXT: pa.string(),
    LITERAL: pa.string(),
    DOUBLE: pa.string(),
}


def _plain_leaf(kind: pa.DataType, binary: bool) -> int | None:
    types = pa.types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return TEXT
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return BINARY if binary else NOT_SAID
    if types.is_integer(kind) and kind != pa.uint64():
        return INT_LEAF
    return FLOAT_LEAF if kind in (pa.float16(), pa.float32()) else NOTHING if types.is_null(kind) else None


class Tree:
    """Node 0 is the row. `spell` gives the bytes of a name; `other_leaf` types what Examples never hold."""

    def __init__(
        self,
        schema: pa.Schema,
        spell: Callable[[str], bytes],
        other_leaf: Callable[[pa.DataType], int | None],
    ) -> None:
        self.source = schema.remove_metadata()
        self._spell, self._other_leaf = spell, other_leaf
        self._rows: list[list[int]] = [[STRUCT, 0, 0, 0, 0, -1, 0, 0, 0]]
        self._names = bytearray()
        self._visits: list[tuple[int, int]] = []  # Depth first: each node and its first buffer.
        self._buffers = 0
        self.columns = [""]  # For each node, the name of the column that it is part of.
        self._stored = pa.schema(self._add_children(0, list(schema), False, 0))
        self._needs_cast = not self._stored.equals(schema)
        self.nodes = np.array([(*row, 0) for row in self._rows], NODE)
        self.names = as_bytes(self._names + bytes(16))
        self._order, self._first_buffer = np.array(self._visits, np.int64).reshape(-1, 2).T
        self._values_buffer = self._first_buffer + np.where(self.nodes["type"][self._order] >= TEXT, 2, 1)

    def fits(self, batch: pa.RecordBatch) -> bool:
        return bool(batch.schema.remove_metadata().equals(self.source, check_metadata=True))

    def load(self, batch: pa.RecordBatch) -> tuple[Bytes, NDArray[np.int64]]:
        """Point the nodes at a batch. Returns its body, and each node's count of values that are not null."""
        try:
            flat = flatten(batch.cast(self._stored) if self._needs_cast else batch)
        except pa.ArrowException as error:
            raise DataError(f"cannot convert a batch's columns: {error}") from None
        # Columns may have been dropped from its end.
        flat = flat._replace(nodes=flat.nodes[: len(self._order)])
        starts, present = flat.buffers[:, 0], np.zeros(len(self.nodes), np.int64)
        self.nodes["bits"][self._order] = np.where(flat.nodes[:, 1] > 0, starts[self._first_buffer], -1)
        self.nodes["offsets"][self._order] = starts.take(self._first_buffer + 1, mode="clip")
        self.nodes["values"][self._order] = starts.take(self._values_buffer, mode="clip")
        self.nodes["length"][self._order] = flat.nodes[:, 0]
        present[self._order] = flat.nodes[:, 0] - flat.nodes[:, 1]
        return flat.body, present

    def _add_children(self, parent: int, fields: list[pa.Field], binary: bool, depth: int) -> list[pa.Field]:
        if depth > MAX_DEPTH:
            raise DataError(
                f"column {quoted(self.columns[parent])} is nested over the limit of {MAX_DEPTH} levels"
            )
        first, named = len(self._rows), self._rows[parent][0] == STRUCT
        refuse_repeated_names(field.name for field in fields)
        self._rows[parent][1:3] = first, first + len(fields)
        for field in fields:
            name = self._spell(field.name) if named else b""
            self._rows.append([0, 0, 0, len(self._names), len(name), -1, 0, 0, 0])
            self._names += name
            self.columns.append(field.name if named else self.columns[parent])
        return [
            field.with_type(self._add(first + i, field.type, binary or has_mark(field, BINARY_MARK), depth))
            for i, field in enumerate(fields)
        ]

    def _add(self, node: int, kind: pa.DataType, binary: bool, depth: int) -> pa.DataType:
        """Describe a node, and return the type that it must be cast to."""
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        nested = STRUCT if pa.types.is_struct(kind) else LIST if is_list(kind) else None
        code = nested if nested is not None else _plain_leaf(kind, binary) or self._other_leaf(kind)
        if code is None:
            raise DataError(
                f"column {quoted(self.columns[node])} has the type {kind}, which cannot be written here; "
                "cast it to a number or to text"
            )
        self._rows[node][0] = code
        self._visits.append((node, self._buffers))
        self._buffers += 1 if code == STRUCT else 3 if code >= TEXT else 2
        if code == STRUCT:
            return pa.struct(self._add_children(node, list(kind), binary, depth + 1))
        if code == LIST:
            return pa.list_(self._add_children(node, [kind.value_field], binary, depth + 1)[0])
        return _STORED_AS.get(code, pa.binary())


@inline
def is_null(body: Bytes, node: Any, index: int) -> bool:
    return bool(node["bits"] >= 0 and not load8(body, node["bits"] + (index >> 3)) >> (index & 7) & 1)


@inline
def span(body: Bytes, node: Any, first: int, end: int) -> tuple[int, int]:
    """What items `first` to `end` of a list or string node cover in its child or its values."""
    return load32(body, node["offsets"] + 4 * first), load32(body, node["offsets"] + 4 * end)
