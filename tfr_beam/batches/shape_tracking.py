"""Recording the shapes of the columns that are encoded with no schema."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_beam.batches.nesting import depth_and_leaf, is_list, rows_of_leaves
from tfr_beam.batches.profile import Attribute, EncodingProfile, make_shape_error
from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.schema.layout import Column, Key, holds_feature_lists
from tfr_beam.schema.shapes import FLAT, SHAPE_MARK, FeatureShape, parse_tags


class _ColumnPath(NamedTuple):
    """The location of a feature in a batch. `child_index` is that of a feature list in its struct."""

    key: Key
    field: pa.Field
    column_index: int
    child_index: int = 0


def _list_columns(schema: pa.Schema) -> list[_ColumnPath]:
    paths: list[_ColumnPath] = []
    for index, field in enumerate(schema):
        if holds_feature_lists(field):
            paths += (
                _ColumnPath(Key(child.name, True), child, index, n) for n, child in enumerate(field.type)
            )
        else:
            paths.append(_ColumnPath(Key(field.name), field, index))
    return paths


def _get_row_shape(array: pa.Array, row: int) -> FeatureShape:
    value, dims = array[row], []
    while isinstance(value, pa.ListScalar):
        dims.append(len(value))
        value = value[0] if len(value) else None
    return FeatureShape(tuple(dims))


def _make_mismatch_error(key: Key, array: pa.Array, lists: pa.Array, level: int) -> DataError:
    """Build the error for the rows that hold the longest and shortest of `lists`, which are at `level`."""
    lengths = pc.list_value_length(lists)
    indexes = sorted(pc.index(lengths, length).as_py() for length in pc.min_max(lengths).as_py().values())
    rows = rows_of_leaves(array, np.array(indexes), level).tolist()
    return make_shape_error(key, *(_get_row_shape(array, row) for row in rows))


def _measure_shape(key: Key, array: pa.Array, rank: int) -> FeatureShape | None:
    """Return the first `rank` dimensions of rectangular rows, or None if every row is empty or null."""
    dims: list[int | None] = []
    lists = array
    for level in range(rank):
        min_length, max_length = pc.min_max(pc.list_value_length(lists)).as_py().values()
        if not level and not max_length:
            return None
        if level and min_length != max_length:
            raise _make_mismatch_error(key, array, lists, level)
        dims.append((max_length or 0) if min_length == max_length else None)
        lists = lists.flatten()
    if None in dims and 0 in dims:  # With no values, nothing that is stored shows the first dimension.
        raise _make_mismatch_error(key, array, array, 0)
    return FeatureShape(tuple(dims))


class ShapeTracker:
    """Adds each column's shape to a profile. A flat column is examined only until it has had a value."""

    def __init__(self, profile: EncodingProfile) -> None:
        self._profile = profile
        self._schema: pa.Schema | None = None
        self._pending: list[_ColumnPath] = []

    def add_batch(self, batch: pa.RecordBatch, rows: Ints | None) -> None:
        """Record the shapes in a batch.

        Args:
            batch: Columns without structs, whose tensors are not yet packed.
            rows: The indexes of the rows that were encoded, or None for all.

        Raises:
            DataError: Two rows differ in shape below the first dimension.
        """
        schema = batch.schema.remove_metadata()
        if self._schema is None or not schema.equals(self._schema, check_metadata=True):
            self._schema, self._pending = schema, _list_columns(schema)
        self._pending = [path for path in self._pending if not self._add_column(batch, path, rows)]

    def _add_column(self, batch: pa.RecordBatch, path: _ColumnPath, rows: Ints | None) -> bool:
        """Return whether later batches with this schema cannot add anything about the column."""
        key, array = path.key, batch.column(path.column_index)
        array = pc.struct_field(array, [path.child_index]) if key.in_lists else array
        if array.null_count == len(array):
            return False
        array = array if rows is None else array.take(rows)
        if key.in_lists and is_list(array.type):
            array = array.flatten()
            if array.null_count:
                self._profile.add(Attribute.HAS_NULL_STEP, key)
        depth, leaf = depth_and_leaf(array.type)
        if (
            pa.types.is_null(leaf)
            and array.null_count < len(array)
            and key not in self._profile[Attribute.KIND]
        ):
            self._profile.add(Attribute.HAS_UNTYPED_EMPTY, key)
        if (shape := _find_shape(key, path.field, array, depth)) is None:
            return False
        self._profile.add(Attribute.SHAPE, key, shape)
        return depth <= 1 and not shape.is_nested and not key.in_lists


def _find_shape(key: Key, field: pa.Field, array: pa.Array, depth: int) -> FeatureShape | None:
    """Return the shape of the stored values, from the metadata of `field` or else from `array`."""
    if tags := (field.metadata or {}).get(SHAPE_MARK):
        return parse_tags(key.name, tags.decode().splitlines())
    column = Column.marked_in(field, key.in_lists)
    if column and column.tensor and column.tensor.is_packed:
        measured = _measure_shape(key, array, min(column.depth, depth))
        return measured and FeatureShape(measured.dims, column.tensor)
    if column and column.tensor and column.tensor.shape:
        return FeatureShape(column.tensor.shape)
    if depth > 1:
        return _measure_shape(key, array, depth)
    values = array.flatten() if depth else array
    return FLAT if values.null_count < len(values) else None
