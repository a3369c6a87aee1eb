"""TensorFlow feature specs. Only the functions here that need TensorFlow import it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfr_beam.errors import UsageError, quoted
from tfr_beam.schema.layout import Column, Key, Kind, Layout
from tfr_beam.schema.loading import Schema, load_schema
from tfr_beam.storage.filesystem import PathLike

FeatureSpec = Mapping[str, Any]
_KINDS = {"string": Kind.BYTES, "float32": Kind.FLOAT, "int64": Kind.INT64}


def schema_to_feature_spec(schema: Schema) -> dict[str, Any]:
    """The feature spec that TensorFlow Transform derives from a Schema."""
    if not find_spec("tensorflow_transform"):
        from tfr_beam.schema.spec_conversion import spec_of

        return spec_of(schema)
    from tensorflow_transform.tf_metadata import schema_utils

    return dict(schema_utils.schema_as_feature_spec(schema).feature_spec)


def feature_spec_to_schema(feature_spec: FeatureSpec) -> Schema:
    """The Schema that TensorFlow Transform derives from a feature spec."""
    if not find_spec("tensorflow_transform"):
        from tfr_beam.schema.spec_conversion import schema_of

        return schema_of(feature_spec)
    from tensorflow_transform.tf_metadata import schema_utils

    return schema_utils.schema_from_feature_spec(feature_spec)


def schema_file_to_feature_spec(schema_path: PathLike) -> dict[str, Any]:
    """The feature spec of a binary Schema file. A text one loads too."""
    return schema_to_feature_spec(load_schema(schema_path))


def schema_txt_file_to_feature_spec(schema_path: PathLike) -> dict[str, Any]:
    """The feature spec of a text Schema file. A binary one loads too."""
    return schema_file_to_feature_spec(schema_path)


def _default(name: str, spec: Any, kind: Kind, size: int) -> tuple[Any, ...] | None:
    if spec.default_value is None:
        return None
    dtype = {Kind.BYTES: object, Kind.FLOAT: np.float32, Kind.INT64: np.int64}[kind]
    values = np.asarray(spec.default_value, dtype).ravel().tolist()
    if len(values) != size:
        raise UsageError(
            f"feature {quoted(name)}: its shape has {size} values, but its default has {len(values)}"
        )
    return tuple(value.encode() if isinstance(value, str) else value for value in values)


def _columns(name: str, spec: Any, in_lists: bool | None) -> Iterator[Column]:
    """The stored columns that one entry reads. `in_lists` is None where the user did not say."""
    import tensorflow as tf

    io = tf.io
    forms = (
        io.FixedLenFeature,
        io.FixedLenSequenceFeature,
        io.VarLenFeature,
        io.SparseFeature,
        io.RaggedFeature,
    )
    if not isinstance(spec, forms):
        raise UsageError(f"feature {quoted(name)}: expected a tf.io feature, but got {type(spec).__name__}")
    kind = _KINDS.get(dtype := tf.as_dtype(spec.dtype).name)
    if kind is None:
        raise UsageError(f"feature {quoted(name)}: an Example holds int64, float32 or string, not {dtype}")

    def variable(stored_name: str, its_kind: Kind) -> Column:
        return Column(Key(stored_name, bool(in_lists)), its_kind, ambiguous=in_lists is None)

    if isinstance(spec, io.FixedLenFeature):
        shape = tuple(tf.TensorShape(spec.shape).as_list())
        if None in shape or in_lists:
            raise UsageError(f"feature {quoted(name)}: use FixedLenSequenceFeature for a length that varies")
        yield Column(Key(name), kind, shape, False, _default(name, spec, kind, int(np.prod(shape))))
    elif isinstance(spec, io.FixedLenSequenceFeature):
        # Without allow_missing, TensorFlow takes it only for a feature list.
        if in_lists or (in_lists is None and not spec.allow_missing):
            yield Column(Key(name, True), kind, tuple(tf.TensorShape(spec.shape).as_list()), False)
        else:
            yield replace(variable(name, kind), count_multiple=tf.TensorShape(spec.shape).num_elements() or 1)
    elif isinstance(spec, io.VarLenFeature):
        yield variable(name, kind)
    elif isinstance(spec, io.SparseFeature):
        indices = [spec.index_key] if isinstance(spec.index_key, str) else spec.index_key
        yield from (variable(index, Kind.INT64) for index in indices)
        yield variable(spec.value_key, kind)
    else:
        yield variable(spec.value_key or name, kind)
        yield from (variable(part.key, Kind.INT64) for part in spec.partitions if hasattr(part, "key"))


def layout_of_spec(spec: FeatureSpec | tuple[FeatureSpec, FeatureSpec]) -> Layout:
    """The layout of one feature spec, or of a pair `(context_features, sequence_features)`."""
    parts = [(spec[0], False), (spec[1], True)] if isinstance(spec, tuple) else [(spec, None)]
    columns: dict[Key, Column] = {}
    for features, in_lists in parts:
        for name, entry in (features or {}).items():
            for column in _columns(name, entry, in_lists):
                earlier = columns.setdefault(column.key, column)
                if earlier.kind != column.kind:
                    raise UsageError(
                        f"feature {quoted(column.key.name)} is read as {earlier.kind} and {column.kind}"
                    )
    return Layout.of(columns.values())
