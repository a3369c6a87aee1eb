"""Record batches as strict JSON Lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches import tree
from tfr_beam.batches.checks import batches_of
from tfr_beam.batches.flat import order_of
from tfr_beam.batches.nesting import MAX_DEPTH
from tfr_beam.batches.tree import Tree
from tfr_beam.errors import StorageError
from tfr_beam.formats.json.lines import Lines, lines_from_kernel, read_lines
from tfr_beam.formats.json.row_kernels import find_all_digits, put_rows
from tfr_beam.formats.json.syntax import json_key
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.kernels.buffers import new_bytes
from tfr_beam.records.block import Order
from tfr_beam.records.window import Window
from tfr_beam.storage.filesystem import Entry
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.format import ByteFormat

# Rows have no space after a colon.
_DEAD_LETTER_START, _DEAD_LETTER_START_BYTES = re.compile(rb'\{"kind": "\w+", "file": '), 32


def _other_leaf(kind: pa.DataType) -> int | None:
    types = pa.types
    if types.is_floating(kind):
        return tree.DOUBLE
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return tree.LITERAL
    return tree.TEXT if types.is_temporal(kind) else None


@dataclass
class JsonFormat(ByteFormat[Lines]):
    """With `omit_nulls`, a null field is left out of its object. A null in a list stays."""

    omit_nulls: bool = False
    _tree: Tree | None = field(default=None, repr=False, compare=False)

    is_dead_letter = False

    def chunks(self, element: Any) -> Iterator[Lines]:
        if isinstance(element, Lines):
            yield element
            return
        stack = np.empty((MAX_DEPTH + 2, 4), np.int64)
        for batch in batches_of(element):
            if self._tree is None or not self._tree.fits(batch):
                self._tree = Tree(batch.schema, json_key, _other_leaf)
            body, _ = self._tree.load(batch)
            decimals = new_bytes(2 * len(body))
            find_all_digits(body, self._tree.nodes, decimals)
            arguments = body, decimals, self._tree.nodes, self._tree.names, self.omit_nulls, stack
            yield from lines_from_kernel(put_rows, arguments, batch.num_rows)

    def order(self, element: Any) -> Order | None:
        return element.order if isinstance(element, Lines) else order_of(element)

    def read(self, path: str, start: int, end: int) -> Iterator[Lines]:
        with Window(Entry(path, end), until=end, plain=True) as window:
            window.seek(start)
            yield from read_lines(window)

    def read_final(self, file: Entry) -> Iterator[Lines]:
        with Window(file) as window:
            yield from read_lines(window)

    def refuse_replacing(self, destination: Destination, catalog: Catalog) -> None:
        """A dead letter and JSON rows have the same names, but neither is an earlier version of the other."""
        for file in filter(lambda file: file.size, destination.existing(catalog)):
            with Window(file) as window:
                if not window.fill_some(_DEAD_LETTER_START_BYTES):
                    continue
                start = window.data[:_DEAD_LETTER_START_BYTES].tobytes()
            if bool(_DEAD_LETTER_START.match(start)) != self.is_dead_letter:
                found, wanted = (
                    ("other data", "the dead letter")
                    if self.is_dead_letter
                    else ("a dead letter", "the output")
                )
                raise StorageError(f"{file.path} holds {found}; remove it, or give {wanted} another prefix")
            return
