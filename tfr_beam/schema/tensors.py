"""What the values of a feature stand for, where that is more than an Example's three kinds can say."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import pyarrow as pa

Dims = tuple[int | None, ...]  # None is a length that varies.
STRING = "string"
# The Arrow type of each dtype. Both 16-bit floats become float32, which holds them exactly.
DTYPES = {
    "bool": pa.bool_(),
    **{
        f"{sign}int{bits}": pa.type_for_alias(f"{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    "float16": pa.float32(),
    "bfloat16": pa.float32(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    STRING: pa.binary(),
}


class Encoding(StrEnum):
    """How a tensor is stored. All but PLAIN pack a whole tensor into one bytes value."""

    PLAIN = "none"  # As the feature's own values, flat.
    BYTES = "bytes"  # By NumPy's `tobytes()`.
    ZLIB = "zlib"  # The same, compressed.
    SERIALIZED = "serialized"  # By `tf.io.serialize_tensor`, with its dtype and shape.


@dataclass(frozen=True)
class Tensor:
    """A packed tensor has its own `shape`. A plain one has one only if its feature's length varies.

    `shape_from` names a feature that holds the shape of each packed tensor, whose values then stay flat.
    Empty lists cannot show the sizes inside them, as in the shape [0, 4], so those are the `usual` ones.
    """

    dtype: str
    shape: Dims = ()
    encoding: Encoding = Encoding.PLAIN
    shape_from: str | None = None
    usual: tuple[int, ...] = ()

    @property
    def is_packed(self) -> bool:
        return self.encoding != Encoding.PLAIN


def parse_tensor(fields: Mapping[str, Any]) -> Tensor:
    """Return the Tensor of which `fields` is the JSON form. Raises one of `MALFORMED` if it is not valid."""
    shape = tuple(size and int(size) for size in fields["shape"])
    usual, shape_from = tuple(map(int, fields["usual"])), fields["shape_from"]
    if fields["dtype"] not in DTYPES or any(size < 0 for size in (*shape, *usual) if size is not None):
        raise ValueError("invalid dtype or shape")
    return Tensor(fields["dtype"], shape, Encoding(fields["encoding"]), shape_from and str(shape_from), usual)


def shown(dims: Dims) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in dims)}]"


def fits(shape: tuple[int, ...], dims: Dims) -> bool:
    return len(shape) == len(dims) and all(due in (None, size) for size, due in zip(shape, dims, strict=True))
