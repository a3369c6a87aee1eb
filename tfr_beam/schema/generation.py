"""The schema that is written beside TFRecord shards, so that their nested features read back with shapes."""

from collections.abc import Mapping
from dataclasses import replace

from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.from_schema import layout_of_schema
from tfr_beam.schema.inference import Seen, Survey, infer_schema
from tfr_beam.schema.layout import Column, Content, Key, Layout
from tfr_beam.schema.shapes import FeatureShape
from tfr_beam.schema.to_schema import build_tagged_schema
from tfr_beam.schema.unification import unify_layouts


def _apply_shape(column: Column, shape: FeatureShape, seen: Seen, type_profile: Survey) -> Column:
    """Give an inferred column its shape, which must fit the value counts in `seen`."""
    if None not in shape.dims and not seen.fewest == seen.most == shape.known_size and shape.dims:
        shape = replace(shape, dims=(None, *shape.dims[1:]))
    size, counts = shape.known_size, (seen.fewest, seen.most)
    if not all(size and count % size == 0 if None in shape.dims else count == size for count in counts):
        raise DataError(
            f"feature {quoted(str(column.key))} has the shape {shape}, but its records have {seen.fewest:,} "
            f"to {seen.most:,} values; correct them, or give `write_schema=False` to store no shapes"
        )
    is_required = None not in shape.dims and seen.records == type_profile.records and not column.key.in_lists
    return replace(column.with_shape(shape), optional=not is_required)


def _serialize(layout: Layout) -> bytes:
    return bytes(build_tagged_schema(layout).SerializeToString(deterministic=True))


def generate_schema(type_profile: Survey, shapes: Mapping[Key, FeatureShape]) -> bytes | None:
    """Build the schema that inference would give for some records, but with their nested shapes.

    Args:
        type_profile: The profile of all the records.
        shapes: The shape of each nested feature.

    Returns:
        The serialized Schema, or None if the records have no feature.

    Raises:
        DataError: A feature has two kinds, or a number of values that does not fit its shape.
    """
    kinds, columns = type_profile.kinds(), []
    for column in layout_of_schema(infer_schema(type_profile)).columns:
        if (seen := kinds[column.key].get(column.kind)) is None:
            columns.append(replace(column, is_untyped=True))
        elif (shape := shapes.get(column.key)) is None:
            columns.append(column)
        else:
            # The feature that holds a packed tensor's shapes may have been dropped.
            if shape.packed and shape.packed.shape_from and Key(shape.packed.shape_from) not in kinds:
                shape = replace(shape, packed=replace(shape.packed, shape_from=None))
            columns.append(_apply_shape(column, shape, seen, type_profile))
    return _serialize(Layout.of(columns)) if columns else None


def _describes_column(declared: Column | None, column: Column) -> bool:
    """Return whether values that fit `column` decode by `declared`, and keep their shape."""
    if declared is None:
        return False
    if column.optional and not declared.optional and declared.default is None:
        return False
    if column.is_untyped:
        return True
    if declared.kind != column.kind or (declared.is_text and column.content == Content.BINARY):
        return False
    if column.is_nested:
        return declared.feature_shape.merge(column.feature_shape) == declared.feature_shape
    return declared.max_count in (None, column.max_count) and not declared.is_nested


def _describes_layout(declared: Layout, layout: Layout) -> bool:
    remaining = {column.key: column for column in declared.columns}
    return all(
        column.key in declared.ignored or _describes_column(remaining.pop(column.key, None), column)
        for column in layout.columns
    ) and all(column.optional or column.default is not None for column in remaining.values())


def unify_schemas(existing: bytes, new: bytes) -> bytes | None:
    """Find a schema for a directory that already has one.

    Args:
        existing: The directory's serialized Schema.
        new: The serialized Schema of the records that are added.

    Returns:
        `existing` if it describes the new records; otherwise a Schema for both, or None if they conflict.
    """
    try:
        layouts = [layout_of_schema(schema_pb2.Schema.FromString(data)) for data in (existing, new)]
    except DataError:
        return None
    if _describes_layout(*layouts):
        return existing
    unified = unify_layouts(layouts)
    return None if unified is None else _serialize(unified)
