"""A hash table that numbers feature names, and that kernels add to as they meet new ones."""

import secrets
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfr_beam.codec.text import is_utf8
from tfr_beam.kernels.buffers import Bytes, Ints, as_bytes
from tfr_beam.kernels.compiling import inline, kernel, routine
from tfr_beam.kernels.intrinsics import copy, high_product, low_bytes, peek, peek16, prefetch
from tfr_beam.schema.layout import MAX_FEATURES, Key

TEXT_BYTES = 32 << 20
MOST_IN_CACHE, NAMES_AHEAD = 4096, 256  # More names than the first do not stay in the CPU's cache.
# Only as many slots as `mask` covers are in use: four a name, and 12 more while they fit in the cache.
FIRST_SLOTS, SLOTS = 1 << 10, 1 << (4 * MAX_FEATURES + 12 * MOST_IN_CACHE).bit_length()
FULL, NOT_UTF8 = -1, -2

# A name's first 16 bytes are kept as two words, so that most lookups never touch its text.
# `tag` is twice its size, plus one for a feature list.
_NAME = np.dtype([(field, np.int64) for field in ("low", "high", "tag", "text_at", "wanted", "hash")])
_STATE = np.dtype(
    [(field, np.int64) for field in ("count", "text_used", "seed", "mask", "want_new", "overflowed")]
)


class Table(NamedTuple):
    slots: NDArray[np.int32]  # A name's number plus one, or 0.
    names: Annotated[NDArray[Any], _NAME]
    text: Bytes
    state: Annotated[NDArray[Any], _STATE]
    coming: Ints  # Room for `fetch_ahead`.


def new_seed() -> int:
    """A secret for `mix`, so that no file can aim for collisions."""
    return secrets.randbits(62) | 1 << 62 | 1


@inline
def mix(a: int, b: int) -> int:
    return int(high_product(a, b) ^ a * b)


@inline
def same_bytes(text: Bytes, text_at: int, data: Bytes, at: int, first: int, size: int) -> bool:
    """Whether two strings of one size are equal from byte `first` on."""
    difference = 0
    for i in range(first, size, 8):
        difference |= low_bytes(peek(text, text_at + i) ^ peek(data, at + i), size - i)
    return difference == 0


@routine
def _place(table: Table, number: int) -> None:
    mask = table.state[0]["mask"]
    slot = table.names[number]["hash"] & mask
    while table.slots[slot]:
        slot = (slot + 1) & mask
    table.slots[slot] = number + 1


@routine
def _insert(table: Table, mixed: int, data: Bytes, at: int, tag: int, low: int, high: int) -> int:
    state, size = table.state[0], tag >> 1
    if not is_utf8(data, at, at + size):
        return NOT_UTF8
    if state["count"] == len(table.names) or state["text_used"] + size > len(table.text):
        state["overflowed"] = 1
        return FULL
    name = table.names[state["count"]]
    name["low"], name["high"], name["tag"], name["hash"] = low, high, tag, mixed
    name["text_at"], name["wanted"] = state["text_used"], state["want_new"]
    copy(table.text, state["text_used"], data, at, size)
    state["text_used"] += size
    state["count"] += 1
    if 4 * state["count"] + 12 * min(state["count"], MOST_IN_CACHE) > state["mask"]:
        for slot in range(state["mask"] + 1):
            table.slots[slot] = 0
        state["mask"] = 2 * state["mask"] + 1
        for number in range(state["count"] - 1):
            _place(table, number)
    _place(table, state["count"] - 1)
    return int(state["count"] - 1)


@inline
def hash_of(table: Table, data: Bytes, at: int, size: int, in_lists: int) -> int:
    seed, (low, high) = table.state[0]["seed"], peek16(data, at, size)
    mixed = mix(low ^ seed, high ^ (seed * (2 * (2 * size + in_lists) + 3)))
    for i in range(16, size, 8):
        mixed = mix(mixed ^ low_bytes(peek(data, at + i), size - i), seed)
    return mixed


@inline
def fetch_ahead(table: Table, count: int) -> None:
    """Start to fetch what the lookups of the first `count` hashes in `table.coming` will read.

    A lookup reads a slot, then a name, then its text. In a large table each read misses the CPU's cache, and
    here the misses of many names overlap.
    """
    coming, mask = table.coming, table.state[0]["mask"]
    for i in range(count):
        coming[i] = max(table.slots[np.uint64(coming[i] & mask)] - 1, 0)
    for i in range(count):
        name = table.names[np.uint64(coming[i])]
        prefetch(table.text, name["text_at"])
        prefetch(table.text, name["text_at"] + (name["tag"] >> 1))


@inline
def number_of(table: Table, data: Bytes, at: int, size: int, in_lists: int) -> int:
    """The number of the name at `at`, which is added if it is new; or FULL, or NOT_UTF8."""
    tag, mixed = 2 * size + in_lists, hash_of(table, data, at, size, in_lists)
    low, high = peek16(data, at, size)
    mask = table.state[0]["mask"] & (SLOTS - 1)
    slot = mixed & mask
    while table.slots[slot]:
        number = (table.slots[slot] - 1) & (SLOTS - 1)  # The mask tells the compiler that it is not negative.
        name = table.names[number]
        same_head = not (name["low"] ^ low) | (name["high"] ^ high) | (name["tag"] ^ tag)
        if same_head and (size <= 16 or same_bytes(table.text, name["text_at"], data, at, 16, size)):
            return int(number)
        slot = (slot + 1) & mask
    return _insert(table, mixed, data, at, tag, low, high)


@kernel
def _add(table: Table, text: Bytes, tags: NDArray[np.int64]) -> None:
    at = 0
    for tag in tags:
        number_of(table, text, at, tag >> 1, tag & 1)
        at += tag >> 1


class Names:
    """`keys[n]` is name number `n`: first the `wanted`, then the `ignored`, then those met in the data."""

    def __init__(self, wanted: Iterable[Key], ignored: Iterable[Key], want_new: bool) -> None:
        slots, names = np.zeros(SLOTS, np.int32), np.zeros(MAX_FEATURES, _NAME)
        text, coming = np.empty(TEXT_BYTES, np.uint8), np.empty(NAMES_AHEAD, np.int64)
        self.table = Table(slots, names, text, np.zeros(1, _STATE), coming)
        self._state = self.table.state[0]
        self._state["seed"] = new_seed()
        self._state["mask"] = FIRST_SLOTS - 1
        self._keys: list[Key] = []
        for keys, is_wanted in ((list(wanted), True), (list(ignored), False)):
            self._state["want_new"] = is_wanted
            encoded = [key.name.encode() for key in keys]
            tags = [2 * len(name) + key.in_lists for name, key in zip(encoded, keys, strict=True)]
            _add(self.table, as_bytes(b"".join(encoded)), np.array(tags, np.int64))
        self._state["want_new"] = want_new

    @property
    def lost_some(self) -> bool:
        """Whether a name that would have been wanted did not fit."""
        return bool(self._state["overflowed"] and self._state["want_new"])

    @property
    def keys(self) -> list[Key]:
        if len(self._keys) < self._state["count"]:
            for _, _, tag, at, _, _ in self.table.names[len(self._keys) : self._state["count"]].tolist():
                self._keys.append(
                    Key(self.table.text[at : at + (tag >> 1)].tobytes().decode(), bool(tag & 1))
                )
        return self._keys
