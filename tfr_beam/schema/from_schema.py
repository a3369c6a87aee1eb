"""The column layout of a Schema. Where TensorFlow Transform gives a feature spec, this agrees with it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.layout import Column, Content, Key, Kind, Layout
from tfr_beam.schema.loading import Schema
from tfr_beam.schema.shapes import parse_tags

KINDS = {schema_pb2.BYTES: Kind.BYTES, schema_pb2.FLOAT: Kind.FLOAT, schema_pb2.INT: Kind.INT64}
SCALAR_TAG = "scalar"
UNTYPED_TAG = "tfr_beam.untyped"
_DEFAULT_FIELDS = {Kind.BYTES: "bytes_value", Kind.FLOAT: "float_value", Kind.INT64: "int_value"}
_MAX_DEFAULT_VALUES = 1 << 24
_NOT_IN_USE = {
    schema_pb2.DEPRECATED,
    schema_pb2.DISABLED,
    schema_pb2.PLANNED,
    schema_pb2.ALPHA,
    schema_pb2.DEBUG_ONLY,
    schema_pb2.VALIDATION_DERIVED,
}


def _invalid(name: str, reason: str) -> DataError:
    return DataError(f"feature {quoted(name)} {reason}")


def is_in_use(feature: Any) -> bool:
    return not feature.deprecated and feature.lifecycle_stage not in _NOT_IN_USE


def _content(feature: Any) -> Content:
    domain, tags = feature.WhichOneof("domain_info"), feature.annotation.tag
    if Content.BINARY.value in tags or domain in ("image_domain", "audio_domain", "video_domain"):
        return Content.BINARY
    if Content.TEXT.value in tags or domain in ("domain", "string_domain", "natural_language_domain"):
        return Content.TEXT
    return Content.NOT_SAID


def declared(schema: Schema) -> Iterator[tuple[Key, Any, bool]]:
    """Each feature and whether it is in use. The children of a STRUCT are feature lists."""
    for feature in schema.feature:
        if feature.type != schema_pb2.STRUCT:
            yield Key(feature.name), feature, is_in_use(feature)
        else:
            for child in feature.struct_domain.feature:
                yield Key(child.name, True), child, is_in_use(feature) and is_in_use(child)


def stored_keys(tensor: Any) -> list[Key]:
    """The stored columns that a tensor representation is built from, with that of its values first."""
    match tensor.WhichOneof("kind"):
        case "dense_tensor" | "varlen_sparse_tensor" as form:
            return [Key(getattr(tensor, form).column_name)]
        case "sparse_tensor":
            sparse = tensor.sparse_tensor
            return list(map(Key, [sparse.value_column_name, *sparse.index_column_names]))
        case "ragged_tensor":
            steps, partitions = tensor.ragged_tensor.feature_path.step, tensor.ragged_tensor.partition
            names = [*steps[-1:], *(part.row_length for part in partitions if part.HasField("row_length"))]
            return [Key(name, len(steps) > 1) for name in names]
    return []


def _uses(schema: Schema) -> dict[Key, list[Any]]:
    """For each stored column that a tensor is built from: the DenseTensor, or None for any other use."""
    uses: dict[Key, list[Any]] = defaultdict(list)
    group = schema.tensor_representation_group.get("")
    for _, tensor in sorted(group.tensor_representation.items()) if group else ():
        for key in stored_keys(tensor):
            uses[key].append(tensor.dense_tensor if tensor.HasField("dense_tensor") else None)
    for sparse in filter(is_in_use, schema.sparse_feature):
        for part in (*sparse.index_feature, sparse.value_feature):
            uses[Key(part.name)].append(None)
    return uses


def default_of(key: Key, kind: Kind, dense: Any, size: int) -> tuple[Any, ...] | None:
    field = dense.default_value.WhichOneof("kind")
    if field is None:
        return None
    if field != _DEFAULT_FIELDS[kind]:
        raise _invalid(key.name, f"is {kind}, but its default is given as {field}")
    if size > _MAX_DEFAULT_VALUES:
        raise _invalid(key.name, f"has a default of over {_MAX_DEFAULT_VALUES:,} values, which is the limit")
    return (getattr(dense.default_value, field),) * size


def kind_of(key: Key, feature: Any) -> Kind:
    if feature.type == schema_pb2.STRUCT:
        raise _invalid(key.name, "is a STRUCT inside a STRUCT, which no SequenceExample can hold")
    if feature.type not in KINDS:
        raise _invalid(key.name, "has no type; give it `type: INT`, `FLOAT` or `BYTES`")
    return KINDS[feature.type]


def _column(key: Key, feature: Any, uses: list[Any]) -> Column:
    kind, content = kind_of(key, feature), _content(feature)
    if tagged_shape := parse_tags(key.name, feature.annotation.tag):
        is_required = feature.presence.min_fraction >= 1 and None not in tagged_shape.dims
        return Column(key, kind, optional=not is_required, content=content).with_shape(tagged_shape)
    if UNTYPED_TAG in feature.annotation.tag and kind == Kind.BYTES:
        return Column(key, kind, content=content, is_untyped=True)
    dense = uses[0] if uses and None not in uses else None
    if dense is not None or (not uses and feature.HasField("shape")):
        shape = tuple(dim.size for dim in (feature if dense is None else dense).shape.dim)
        if min(shape, default=0) >= 0:
            default = None if dense is None else default_of(key, kind, dense, math.prod(shape))
            optional = default is None and feature.presence.min_fraction < 1
            return Column(key, kind, shape, optional, default, content=content)
    unwrapped = SCALAR_TAG in feature.annotation.tag
    return Column(key, kind, unwrapped=unwrapped, at_most_one=feature.value_count.max == 1, content=content)


def layout_of_schema(schema: Schema) -> Layout:
    uses = _uses(schema)
    features: dict[Key, tuple[Any, bool]] = {}
    for key, feature, in_use in declared(schema):
        if key in features and features[key][0].type != feature.type:
            types = (schema_pb2.FeatureType.Name(f.type) for f in (features[key][0], feature))
            raise _invalid(key.name, "is declared twice, as {} and as {}".format(*types))
        features[key] = feature, in_use or key in uses
    for key in uses.keys() - features.keys():
        raise _invalid(key.name, "is used by a sparse feature or tensor representation, but is not declared")
    columns = [_column(key, feature, uses.get(key, [])) for key, (feature, used) in features.items() if used]
    return Layout.of(columns, features, schema.SerializeToString(deterministic=True))
