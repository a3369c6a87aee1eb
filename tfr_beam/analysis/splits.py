"""Assigning records to named splits by their content, with TFX's rule."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from tfr_beam.analysis.split_check import Tally, range_starts
from tfr_beam.codec import protos, wire
from tfr_beam.codec.content import contents
from tfr_beam.codec.scanner import Bad, Scanner
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Key, Kind

_digest = type(sha256()).digest


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


class SplitRule(NamedTuple):
    """The key is a record's content, or the named feature's Feature message, serialized afresh."""

    weights: dict[str, int]
    feature: str | None = None
    salt: str = ""  # Its UTF-8 is hashed before the key.


class Splitter:
    """A key's bucket is its SHA-256, as a big-endian integer, modulo the sum of the weights."""

    def __init__(self, rule: SplitRule) -> None:
        self._bounds, self._salt = np.cumsum(list(rule.weights.values())), rule.salt.encode()
        self._key = None if rule.feature is None else Key(rule.feature)
        self._scanner = None if self._key is None else Scanner([self._key], want_new=False)
        self._starts = range_starts(rule.weights.values())
        self.tally = Tally.empty(self._starts, rule.feature)
        # What each 16 bits of a digest are worth, modulo the sum. No sum of such products overflows.
        self._worths = np.array([pow(2, shift, int(self._bounds[-1])) for shift in range(240, -1, -16)])

    def split(self, block: Block) -> tuple[list[Block], Bad]:
        """A block for each split, with its records byte for byte, and the records that have no key."""
        rows, keys, bad = self._keys(block)
        keys = [self._salt + key for key in keys] if self._salt else keys
        digests = b"".join(map(_digest, map(sha256, keys)))
        buckets = (
            np.frombuffer(digests, ">u2").reshape(-1, 16).astype(np.int64) @ self._worths % self._bounds[-1]
        )
        ranges = self._starts.searchsorted(buckets, "right") - 1
        self.tally.add(ranges, np.frombuffer(digests, np.uint64)[::4])
        numbers = self._bounds.searchsorted(self._starts, "right")[ranges]
        return [block.take(rows[numbers == number]) for number in range(len(self._bounds))], bad

    def _keys(self, block: Block) -> tuple[Ints, list[bytes], Bad]:
        if self._scanner is None or self._key is None:
            return np.arange(len(block)), contents(block), {}
        scan = self._scanner.scan(block)
        keyless = np.setdiff1d(
            np.arange(len(scan.block)), scan.cells["row"][scan.cells["kind"] != wire.NO_KIND]
        )
        if len(keyless):
            fault = (
                "expected a value to split by, found none; choose a feature that every record has",
                self._key,
            )
            scan = self._scanner.without(scan, dict.fromkeys(keyless.tolist(), fault))
        data, feature = scan.block.data.data, protos.message("Feature")
        keys = []
        for start, end, kind in scan.cells[["start", "end", "kind"]].tolist():
            values = data[start:end].tobytes()
            if kind != Kind.BYTES:
                values = bytes([wire.FIELD_1]) + _varint(len(values)) + values
            stored = bytes([kind << 3 | wire.LENGTH_DELIMITED]) + _varint(len(values)) + values
            keys.append(feature.FromString(stored).SerializeToString())
        return scan.rows, keys, scan.bad
