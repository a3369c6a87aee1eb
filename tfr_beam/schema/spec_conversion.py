"""Between a Schema and a feature spec, on a Python or a platform for which TensorFlow Transform has no build.

The tests hold both directions to that library's results. Importing this module imports TensorFlow.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import UsageError, quoted
from tfr_beam.schema.from_schema import declared, default_of, is_in_use, kind_of, stored_keys
from tfr_beam.schema.layout import Key, Kind
from tfr_beam.schema.loading import Schema

_DTYPES = {Kind.BYTES: tf.string, Kind.FLOAT: tf.float32, Kind.INT64: tf.int64}
_TYPES = {tf.string: schema_pb2.BYTES, tf.float32: schema_pb2.FLOAT, tf.int64: schema_pb2.INT}
_Tensor = schema_pb2.TensorRepresentation
_Ragged = tf.io.RaggedFeature


def _refused(name: str, reason: str) -> UsageError:
    return UsageError(f"feature {quoted(name)}: {reason}")


def _index_size(feature: Any) -> int:
    if not feature.HasField("int_domain"):
        return -1
    domain = feature.int_domain
    if domain.min or not (domain.HasField("min") and domain.HasField("max")):
        raise _refused(feature.name, "the domain of a sparse feature's index needs `min: 0` and a `max`")
    return int(domain.max) + 1


def _implied_tensors(schema: Schema, features: Mapping[Key, Any]) -> Iterator[tuple[str, Any]]:
    """The tensor that each sparse feature stands for, and each feature that is no part of one."""
    parts = set()
    for sparse in filter(is_in_use, schema.sparse_feature):
        indices, values = [its.name for its in sparse.index_feature], sparse.value_feature.name
        parts |= {*indices, values}
        tensor = {
            "index_column_names": indices,
            "value_column_name": values,
            "dense_shape": {"dim": [{"size": _index_size(features[Key(name)])} for name in indices]},
            "already_sorted": sparse.is_sorted,
        }
        yield sparse.name, _Tensor(sparse_tensor=tensor)
    for (name, _), feature in features.items():
        if name in parts or not is_in_use(feature):
            continue
        if feature.HasField("shape") and feature.presence.min_fraction != 1:
            raise _refused(name, "a feature spec needs a feature that has a shape to be always present")
        if feature.HasField("shape"):
            yield name, _Tensor(dense_tensor={"column_name": name, "shape": feature.shape})
        elif schema.represent_variable_length_as_ragged:
            yield name, _Tensor(ragged_tensor={"feature_path": {"step": [name]}})
        else:
            yield name, _Tensor(varlen_sparse_tensor={"column_name": name})


def _as_text_if_it_is(value: Any) -> Any:
    with suppress(UnicodeError):
        return value.decode() if isinstance(value, bytes) else value
    return value


def _entry(tensor: Any, features: Mapping[Key, Any], plain_defaults: bool) -> Any:
    """`plain_defaults` spells a default as text, and a single one without a list."""
    key, *_ = stored_keys(tensor)
    kind, form = kind_of(key, features[key]), tensor.WhichOneof("kind")
    its, dtype = getattr(tensor, form), _DTYPES[kind]
    if form == "dense_tensor":
        shape = [dim.size for dim in its.shape.dim]
        values = default_of(key, kind, its, math.prod(shape))
        if values is None or not plain_defaults:
            return tf.io.FixedLenFeature(shape, dtype, None if values is None else list(values))
        plain = list(map(_as_text_if_it_is, values))
        return tf.io.FixedLenFeature(shape, dtype, plain[0] if len(plain) == 1 else plain)
    if form == "sparse_tensor":
        sizes = [dim.size for dim in its.dense_shape.dim]
        return tf.io.SparseFeature(list(its.index_column_names), key.name, dtype, sizes, its.already_sorted)
    if form == "ragged_tensor":
        partitions = [
            _Ragged.RowLengths(part.row_length)
            if part.HasField("row_length")
            else _Ragged.UniformRowLength(part.uniform_row_length)
            for part in its.partition
        ]
        return _Ragged(
            dtype, key.name, partitions, tf.int32 if its.row_partition_dtype == _Tensor.INT32 else tf.int64
        )
    return tf.io.VarLenFeature(dtype)


def spec_of(schema: Schema) -> dict[str, Any]:
    features = {key: feature for key, feature, _ in declared(schema)}
    group = schema.tensor_representation_group.get("")
    tensors = dict(group.tensor_representation) if group else {}
    has_lists = any(feature.type == schema_pb2.STRUCT for feature in schema.feature)
    if has_lists and group is None:
        raise UsageError(
            "a schema with feature lists has a feature spec only if it has tensor representations"
        )
    try:
        if not has_lists:
            used = {key.name for tensor in tensors.values() for key in stored_keys(tensor)}
            implied = dict(_implied_tensors(schema, features))
            tensors = {name: its for name, its in implied.items() if name not in used} | tensors
        return {name: _entry(tensor, features, not has_lists) for name, tensor in tensors.items()}
    except KeyError as error:
        raise _refused(error.args[0].name, "a tensor uses it, but it is not declared") from None


def _add_sparse(schema: Schema, name: str, entry: Any) -> None:
    is_one = isinstance(entry.index_key, str)
    keys, sizes = ([entry.index_key], [entry.size]) if is_one else (entry.index_key, entry.size)
    for key, size in zip(keys, map(tf.compat.dimension_value, sizes), strict=True):
        domain = None if size in (None, -1) else {"min": 0, "max": size - 1}
        schema.feature.add(name=key, type=schema_pb2.INT, int_domain=domain)
    schema.feature.add(name=entry.value_key, type=_TYPES[entry.dtype])
    schema.sparse_feature.add(
        name=name,
        index_feature=[{"name": key} for key in keys],
        value_feature={"name": entry.value_key},
        is_sorted=entry.already_sorted or None,
    )


def _add_ragged(schema: Schema, name: str, entry: Any) -> None:
    ragged = schema.tensor_representation_group[""].tensor_representation[name].ragged_tensor
    ragged.feature_path.step.append(entry.value_key or name)
    schema.feature.add(name=entry.value_key or name, type=_TYPES[entry.dtype])
    for part in entry.partitions:
        if isinstance(part, _Ragged.RowLengths):
            ragged.partition.add(row_length=part.key)
            schema.feature.add(name=part.key, type=schema_pb2.INT)
        elif isinstance(part, _Ragged.UniformRowLength):
            ragged.partition.add(uniform_row_length=part.length)
        else:
            raise _refused(name, "a schema can hold only the partitions RowLengths and UniformRowLength")


def schema_of(spec: Mapping[str, Any]) -> Schema:
    schema = schema_pb2.Schema()
    for name, entry in sorted(spec.items()):
        if not isinstance(entry, tf.io.FixedLenFeature | tf.io.VarLenFeature | tf.io.SparseFeature | _Ragged):
            raise TypeError(f"feature {quoted(name)}: a schema cannot hold a {type(entry).__name__}")
        if entry.dtype not in _TYPES:
            raise _refused(name, f"an Example holds int64, float32 or string, not {entry.dtype!r}")
        if isinstance(entry, tf.io.SparseFeature):
            _add_sparse(schema, name, entry)
        elif isinstance(entry, _Ragged):
            _add_ragged(schema, name, entry)
        elif isinstance(entry, tf.io.VarLenFeature):
            schema.feature.add(name=name, type=_TYPES[entry.dtype])
        elif entry.default_value is not None:
            raise _refused(name, "a schema that is made from a feature spec cannot have a default")
        else:
            shape = {"dim": [{"size": size} for size in entry.shape]}
            schema.feature.add(name=name, type=_TYPES[entry.dtype], shape=shape, presence={"min_fraction": 1})
    return schema
