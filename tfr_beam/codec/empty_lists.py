"""Giving a kind to the empty lists that were encoded before any value showed their feature's kind.

Such a list is stored as a Feature with no kind, which reads back as null.
"""

from collections.abc import Mapping

from tfr_beam.codec import protos
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Key, Kind

# An empty Feature, as the value (field 2) of a map entry, and as a step (field 1) of a feature list.
_EMPTY_VALUE, _EMPTY_STEP = b"\x12\x00", b"\x0a\x00"


def may_have_untyped_lists(data: bytes, kinds: Mapping[Key, Kind]) -> bool:
    """Return False if the serialized records in `data` have no untyped list in a feature of `kinds`."""
    return any((_EMPTY_STEP if key.in_lists else key.name.encode() + _EMPTY_VALUE) in data for key in kinds)


def _set_kinds(payload: bytes, kinds: Mapping[Key, Kind]) -> bytes:
    record = protos.message("Record").FromString(payload)
    features = [(Key(entry.key), entry.value) for entry in record.context.entry]
    for entry in record.feature_lists.entry:
        features += ((Key(entry.key, True), step) for step in entry.value.feature)
    for key, feature in features:
        if key in kinds and not feature.WhichOneof("kind"):
            getattr(feature, f"{kinds[key]}_list").SetInParent()
    return bytes(record.SerializeToString())


def set_empty_list_kinds(block: Block, kinds: Mapping[Key, Kind]) -> Block:
    """Replace each Feature that has no kind by an empty list.

    Args:
        block: Records from the encoder.
        kinds: The kind of each feature to change.

    Returns:
        The same records, in the same order.
    """
    if not kinds or not may_have_untyped_lists(block.data.tobytes(), kinds):
        return block
    payloads = [
        _set_kinds(payload, kinds) if may_have_untyped_lists(payload, kinds) else payload
        for payload in block.payloads()
    ]
    result = Block.of(payloads)
    result.order = block.order
    return result
