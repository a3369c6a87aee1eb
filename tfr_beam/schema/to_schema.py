"""A Schema for a layout, which may come from TFDS's `features.json`, a pair of specs, or encoding."""

from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.schema.from_schema import KINDS, SCALAR_TAG, UNTYPED_TAG, declared
from tfr_beam.schema.inference import SEQUENCE, add_feature_lists
from tfr_beam.schema.layout import Content, Kind, Layout
from tfr_beam.schema.loading import Schema


def schema_of_layout(layout: Layout) -> Schema:
    """It describes the values as they are stored. Only a feature that every record has keeps its shape."""
    schema, lists = schema_pb2.Schema(), schema_pb2.Feature(name=SEQUENCE, type=schema_pb2.STRUCT)
    types = {kind: number for number, kind in KINDS.items()}
    for column in layout.columns:
        holder = lists.struct_domain if column.key.in_lists else schema
        feature = holder.feature.add(name=column.key.name, type=types[column.kind])
        if column.shape is not None and not column.optional and not column.key.in_lists:
            feature.presence.min_fraction = 1.0
            feature.shape.CopyFrom(schema_pb2.FixedShape(dim=[{"size": size} for size in column.shape]))
    add_feature_lists(schema, lists)
    return schema


def build_tagged_schema(layout: Layout) -> Schema:
    """As `schema_of_layout`, with the tags from which `layout_of_schema` restores the same columns."""
    schema, columns = schema_of_layout(layout), {column.key: column for column in layout.columns}
    for key, feature, _ in declared(schema):
        column, tags = columns[key], []
        if column.content in (Content.TEXT, Content.BINARY) and column.kind == Kind.BYTES:
            tags.append(column.content.value)
        if column.tensor or (column.shape is not None and not feature.HasField("shape")):
            tags += column.feature_shape.format_tags()
        tags += [SCALAR_TAG] * column.unwrapped + [UNTYPED_TAG] * column.is_untyped
        if tags:
            feature.annotation.tag.extend(tags)
        if column.at_most_one:
            feature.value_count.max = 1
    return schema
