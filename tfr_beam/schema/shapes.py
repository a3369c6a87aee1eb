"""The shape of a feature, which an Example does not store, and the schema tags that record it.

A Schema's own `shape` field suits only a feature that has one shape in every record. Any other shape is
stored in `annotation.tag`, which other readers ignore:

    tfr_beam.shape=[?,4]     The dimensions of the stored values. `?` is a size that varies.
    tfr_beam.tensor={...}    The `Tensor` that each stored bytes value is packed from, as JSON.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from tfr_beam.errors import DataError, quoted
from tfr_beam.inputs.dataset_info import MALFORMED
from tfr_beam.schema.tensors import Dims, Tensor, parse_tensor, shown

SHAPE_TAG, TENSOR_TAG = "tfr_beam.shape", "tfr_beam.tensor"
SHAPE_MARK = SHAPE_TAG.encode()  # The key of Arrow field metadata that holds the tags, one in each line.
_DIMS_PATTERN = re.compile(r"\[(?:(?:\?|[0-9]+)(?:,(?:\?|[0-9]+))*)?\]")


@dataclass(frozen=True)
class FeatureShape:
    """The shape of one feature, or of one step of a feature list.

    Attributes:
        dims: The dimensions of the stored values. At most one is None, for a size that varies.
        packed: The tensor that each stored bytes value holds, if any.
    """

    dims: Dims
    packed: Tensor | None = None

    def __str__(self) -> str:
        if self.packed is None:
            return shown(self.dims)
        return f"{shown((*self.dims, *self.packed.shape))} of packed {self.packed.dtype}"

    @property
    def is_nested(self) -> bool:
        """Whether the shape cannot be inferred from the stored values."""
        return len(self.dims) > 1 or self.packed is not None

    @property
    def known_size(self) -> int:
        """The product of the dimensions that do not vary."""
        return math.prod(size for size in self.dims if size is not None)

    def merge(self, other: "FeatureShape") -> "FeatureShape | None":
        """Return a shape that describes the values of both, or None if there is none.

        Only the first dimension may differ, and the number of stored values must then determine it.
        """
        first, second = (shape.packed and replace(shape.packed, usual=()) for shape in (self, other))
        if first != second or self.dims[1:] != other.dims[1:]:
            return None
        if self.dims == other.dims:
            return self
        if (self.packed and len(self.dims) != len(other.dims)) or not all(self.dims[1:]):
            return None
        return replace(self, dims=(None, *self.dims[1:]))

    def format_tags(self) -> list[str]:
        """Return the tags from which `parse_tags` restores this shape."""
        tags = [f"{SHAPE_TAG}={shown(self.dims).replace(' ', '')}"]
        if self.packed:
            tags.append(f"{TENSOR_TAG}={json.dumps(asdict(self.packed))}")
        return tags

    def format_metadata(self) -> dict[bytes, bytes]:
        """Return the Arrow field metadata that gives a flat list this shape when it is encoded."""
        return {SHAPE_MARK: "\n".join(self.format_tags()).encode()}


FLAT = FeatureShape((None,))


def parse_tags(feature_name: str, tags: Iterable[str]) -> FeatureShape | None:
    """Parse the shape in a feature's tags.

    Args:
        feature_name: The feature's name, for an error message.
        tags: All the feature's tags.

    Returns:
        The shape, or None if there is no shape tag.

    Raises:
        DataError: A shape or tensor tag is malformed.
    """
    values = {name: value for name, _, value in (tag.partition("=") for tag in tags)}
    if (text := values.get(SHAPE_TAG)) is None:
        return None
    try:
        if not _DIMS_PATTERN.fullmatch(text) or text.count("?") > 1:
            raise ValueError(text)
        dims = tuple(json.loads(text.replace("?", "null")))
        packed = parse_tensor(json.loads(values[TENSOR_TAG])) if TENSOR_TAG in values else None
        if packed and not packed.is_packed:
            raise ValueError(packed)
    except MALFORMED:
        raise DataError(
            f"feature {quoted(feature_name)} has an invalid {SHAPE_TAG} or {TENSOR_TAG} tag; "
            f"expected a shape such as {SHAPE_TAG}=[?,4], with at most one ?"
        ) from None
    return FeatureShape(dims, packed)
