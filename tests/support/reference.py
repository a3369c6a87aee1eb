"""Random layouts, the rows that they give, and records' content, by protobuf and plain Python."""

import math

import numpy as np
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from google.protobuf.message import DecodeError

from tests.support import wire
from tests.support.data import comparable
from tfr_beam.schema.layout import Column, Content, Key, Kind, Layout

SHAPES = (None, None, (), (), (1,), (3,), (2, 2), (1, 3, 2), (2, 1, 1, 2))
DEFAULTS = {
    Kind.BYTES: lambda i: b"d" * (50 * i),
    Kind.FLOAT: lambda i: i - 0.5,
    Kind.INT64: lambda i: -(9**i),
}


class Unfit(Exception):
    pass


def random_layout(rng):
    """A layout for the generator's names, and how many values it wants of those that have a shape."""
    columns, counts = [], {}
    for name, kind in wire.NAMES.items():
        shape = None if name == wire.ALWAYS else rng.choice(SHAPES)
        unwrapped = shape is None and rng.random() < 0.3
        if shape is not None or unwrapped:
            counts[name] = math.prod(shape or ())
        for in_lists in (False, True):
            with_default = shape is not None and not in_lists and rng.random() < 0.5
            default = tuple(map(DEFAULTS[kind], range(counts[name]))) if with_default else None
            optional = shape is None or (default is None and rng.random() < 0.97)
            content = Content.TEXT if rng.random() < 0.1 else Content.NOT_SAID
            columns.append(
                Column(Key(name, in_lists), Kind(kind), shape, optional, default, unwrapped, content=content)
            )
    return Layout.of(columns), counts


def _value(column, feature):
    kind = feature is not None and feature.WhichOneof("kind")
    values = list(getattr(feature, kind).value) if kind else column.default
    if values is None:
        if not column.optional:
            raise Unfit
        return None
    if kind and kind != f"{column.kind}_list":
        raise Unfit
    if column.is_text and any(value.decode(errors="ignore").encode() != value for value in values):
        raise Unfit
    if column.shape is None and not column.unwrapped:
        return values
    if column.unwrapped and not values:
        return None
    if len(values) != math.prod(column.shape or ()):
        raise Unfit
    return np.array(values, object).reshape(column.shape or ()).tolist()


def expected_row(layout, payload):
    """A record's row in `comparable` form, or None if it is a bad record."""
    record, row = tf.train.SequenceExample.FromString(payload), {"feature_lists": {}}
    try:
        for column in layout.columns:
            name = column.key.name
            if not column.key.in_lists:
                row[name] = _value(column, record.context.feature.get(name))
            elif name in record.feature_lists.feature_list:
                steps = record.feature_lists.feature_list[name].feature
                row["feature_lists"][name] = [_value(column, step) for step in steps]
    except Unfit:
        return None
    return comparable(row)


def decoded_rows(decoded):
    """Our rows in the form of `expected_row`."""
    decoded.batch.validate(full=True)
    good = iter(decoded.batch.to_pylist())
    return [None if row in decoded.bad else comparable(next(good)) for row in range(len(decoded.source))]


def expected_content(payload):
    """Protobuf's deterministic serialization, or the payload if it is not an Example and nothing else."""
    try:
        record = tf.train.SequenceExample.FromString(payload)
    except DecodeError:
        return payload
    return (
        payload
        if _has_another_field(payload, record.DESCRIPTOR)
        else record.SerializeToString(deterministic=True)
    )


def _has_another_field(data, descriptor):
    """This reads the wire, because protobuf forgets an unknown field in a value that a later one replaces."""
    for found in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        known = descriptor.fields_by_number.get(found.field_number)
        unpacked = known and {known.TYPE_INT64: 0, known.TYPE_FLOAT: 5}.get(known.type)
        if not known or found.wire_type not in (2, unpacked):
            return True
        if known.message_type and _has_another_field(found.data, known.message_type):
            return True
    return False
