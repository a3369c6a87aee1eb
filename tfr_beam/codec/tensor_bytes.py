"""One tensor to the bytes value that holds it, and back."""

import math
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from tfr_beam.batches.python_values import Unfit
from tfr_beam.codec.known_messages import TENSOR, known_message, parsed_exactly
from tfr_beam.errors import counted
from tfr_beam.schema.layout import MAX_RANK
from tfr_beam.schema.tensors import DTYPES, STRING, Encoding, Tensor, shown

# For each dtype, its number in a TensorProto, and the field that has its values if they are not raw.
_IN_PROTO = {
    "float32": (1, "float_val"),
    "float64": (2, "double_val"),
    "int32": (3, "int_val"),
    "uint8": (4, "int_val"),
    "int16": (5, "int_val"),
    "int8": (6, "int_val"),
    STRING: (7, "string_val"),
    "int64": (9, "int64_val"),
    "bool": (10, "bool_val"),
    "bfloat16": (14, "half_val"),
    "uint16": (17, "int_val"),
    "float16": (19, "half_val"),
    "uint32": (22, "uint32_val"),
    "uint64": (23, "uint64_val"),
}
_BY_NUMBER = {number: dtype for dtype, (number, _) in _IN_PROTO.items()}
# NumPy has no bfloat16, which is the upper half of a float32, and does not check that a bool is 0 or 1.
_RAW = {
    dtype: np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype))
    for dtype in DTYPES
    if dtype != STRING
}
NOT_SERIALIZED = (
    "expected a tensor that tf.io.serialize_tensor wrote; if `tobytes()` wrote it, give its dtype"
)


class Serialized(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: Any  # The raw bytes of numbers, or a list of strings.


def item_size(dtype: str) -> int:
    return _RAW[dtype].itemsize


def numbers_in(data: bytes, dtype: str) -> NDArray[Any]:
    """Raw bytes as the numbers of their column. Those of a bool are left as integers, to be checked."""
    raw = np.frombuffer(data, _RAW[dtype])
    if dtype == "bfloat16":
        return (raw.astype(np.uint32) << 16).view(np.float32)
    return raw.astype(np.float32) if dtype == "float16" else raw


def inflated(value: bytes, most: int) -> bytes:
    """A zlib stream's content. No more than one byte past `most` is made, for the caller to refuse."""
    inflater = zlib_ng.decompressobj()
    try:
        data: bytes = inflater.decompress(value, most + 1)
    except zlib_ng.error:  # type: ignore[misc]
        raise Unfit("expected a tensor compressed with zlib, but it does not inflate") from None
    if len(data) <= most and (not inflater.eof or inflater.unused_data):
        raise Unfit(
            "expected a tensor compressed with zlib, but the stream is cut or has bytes after its end"
        )
    return data


def deserialized(value: bytes) -> Serialized:
    try:
        proto = known_message(TENSOR).FromString(value)
    except DecodeError:
        raise Unfit(NOT_SERIALIZED) from None
    shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    if not proto.dtype or not proto.HasField("tensor_shape") or min(shape, default=0) < 0:
        raise Unfit(NOT_SERIALIZED)
    if (dtype := _BY_NUMBER.get(proto.dtype)) is None or len(shape) > MAX_RANK:
        raise Unfit(f"only tensors of real numbers, booleans or strings, to rank {MAX_RANK}, are decoded")
    if dtype == STRING:
        data: Any = list(proto.string_val)
    elif not (data := proto.tensor_content):  # `tf.make_tensor_proto` writes single values this way.
        field = _IN_PROTO[dtype][1]
        data = (
            np.array(getattr(proto, field))
            .astype(np.uint16 if field == "half_val" else _RAW[dtype])
            .tobytes()
        )
    if len(data) != math.prod(shape) * (1 if dtype == STRING else item_size(dtype)):
        raise Unfit(
            f"its tensor has the shape {shown(shape)}, but does not spell out "
            f"{counted(math.prod(shape), 'value')} as `tf.io.serialize_tensor` does"
        )
    return Serialized(dtype, shape, data)


def if_serialized(value: bytes) -> Serialized | None:
    """The tensor, if that is all that a value holds."""
    with suppress(Unfit):
        return None if parsed_exactly(TENSOR, value) is None else deserialized(value)
    return None


def why_not_serialized(value: bytes) -> str:
    try:
        deserialized(value)
    except Unfit as error:
        return str(error)
    return NOT_SERIALIZED


def _raw_bytes(array: NDArray[Any], dtype: str) -> bytes:
    if dtype != "bfloat16":
        return array.astype(dtype).tobytes()
    bits = array.astype(np.float32).view(np.uint32).astype(np.int64)
    nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
    return bytes(
        (np.where(np.isnan(array) & (bits & 0xFFFF > 0), 0x7FC00000, nearest_even) >> 16)
        .astype(np.uint16)
        .tobytes()
    )


def packed(array: NDArray[Any], tensor: Tensor) -> bytes:
    """The value that TFDS or TensorFlow would store. The array's values must fit the dtype."""
    if tensor.encoding != Encoding.SERIALIZED:
        data = _raw_bytes(array, tensor.dtype)
        # Python's own zlib gives the same bytes as TFDS, where a faster one gives others.
        return zlib.compress(data) if tensor.encoding == Encoding.ZLIB else data
    shape: Any = {"dim": [{"size": size} for size in array.shape]}
    proto = known_message(TENSOR)(dtype=_IN_PROTO[tensor.dtype][0], tensor_shape=shape)
    if tensor.dtype == STRING:
        proto.string_val.extend(array.ravel())
    else:
        proto.tensor_content = _raw_bytes(array, tensor.dtype)
    return bytes(proto.SerializeToString())
