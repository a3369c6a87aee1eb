"""From records to rows of fingerprints. A row is int64 words: two for each fingerprint, then a position."""

import hashlib
import json
import os
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfr_beam.analysis.fingerprints.siphash import hash_spans
from tfr_beam.codec import wire
from tfr_beam.codec.content import content_block
from tfr_beam.codec.scanner import Bad, Scanner, bad_record
from tfr_beam.inputs.finding import Selection
from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.records.block import Block
from tfr_beam.records.framing import FOOTER, HEADER
from tfr_beam.schema.layout import Key
from tfr_beam.storage.filesystem import Entry

_NO_KEY = "expected a value to compare by, found none; choose features that every record has"
_EMPTY_FIELD_SIZE = 2  # A tag and a zero length.


class Source(NamedTuple):
    """A file, with what else must be equal for its records to equal those of another."""

    file: Entry
    split: str = ""
    keys: Mapping[str, str | None] = {}  # Of its partition.


def sources_of(selection: Selection, by_split: bool, keys: Collection[str]) -> list[Source]:
    """The files in the order in which a job reads them, each with the values of these partition keys."""
    splits = {file: name for name, files in selection.splits.items() for file in files} if by_split else {}

    def source(file: Entry) -> Source:
        values = selection.partitions.values_in(os.path.dirname(file.path)) if keys else {}
        texts = {key: None if values[key] is None else str(values[key]) for key in keys}
        return Source(file, splits.get(file, ""), texts)

    return list(map(source, sorted(selection.files)))


@dataclass(frozen=True)
class Recipe:
    """What a row holds: a fingerprint of the features that are `by`, if any, and one of the content.

    A position is a source's number, and below it the record's offset. In a comparison, the first `left`
    sources are one side, and the rest are the other.
    """

    sources: Sequence[Source]
    by: tuple[str, ...] = ()
    with_content: bool = True
    left: int | None = None
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(16))

    @property
    def width(self) -> int:
        return 2 * bool(self.by) + 2 * self.with_content + 1

    @property
    def key_features(self) -> list[Key]:
        """The distinct names of `by` that are features, and not partition keys."""
        partition_keys = self.sources[0].keys if self.sources else ()
        return [Key(name) for name in dict.fromkeys(self.by) if name not in partition_keys]

    @property
    def offset_bits(self) -> int:
        return 63 - len(self.sources).bit_length()

    def locate(self, position: int) -> tuple[Source, int]:
        number, offset = divmod(position, 1 << self.offset_bits)
        return self.sources[number], offset

    def salt(self, *facts: object) -> Ints:
        """A key for the hash, which depends on the secret and on these facts."""
        text = json.dumps(facts, sort_keys=True).encode()
        return np.frombuffer(hashlib.blake2b(text, digest_size=16, key=self.secret).digest(), np.int64)


def hashed(data: Bytes, starts: Ints, ends: Ints, keys: Ints) -> Ints:
    """Two words for each span. `keys` has two words for each span too, or two for all."""
    words = np.empty((len(starts), 2), np.int64)
    words[:] = keys
    hash_spans(data, starts.astype(np.int64), ends.astype(np.int64), words)
    return words


def _find_content_spans(content: Block) -> tuple[Ints, Ints]:
    """Return the start and end of each record's content, without an empty `context` or `feature_lists`.

    A content is `[0A length context] [12 length feature_lists]`. Writers differ in whether they store
    an empty field, which holds no features and so must not make two records unequal.
    """
    data, starts, ends = content.data, content.offsets[:-1] + HEADER, content.offsets[1:] - FOOTER
    # The footer follows each payload and the header precedes it, so these indexes are in bounds.
    rows = np.flatnonzero((data[ends - 1] == 0) & (data[ends - 2] == wire.FIELD_2))
    context_ends = starts[rows]
    has_context = data[context_ends] == wire.FIELD_1
    is_reading, lengths = has_context.copy(), np.zeros(len(rows), np.int64)
    context_ends += has_context
    for shift in range(0, 35, 7):  # The context's length is a varint of at most five bytes.
        byte = data.take(context_ends, mode="clip").astype(np.int64) * is_reading
        lengths |= (byte & 0x7F) << shift
        context_ends += is_reading
        is_reading = byte >= 0x80
    ends[rows[context_ends + lengths == ends[rows] - _EMPTY_FIELD_SIZE]] -= _EMPTY_FIELD_SIZE
    has_empty_context = (data[starts] == wire.FIELD_1) & (data[starts + 1] == 0)
    return starts + _EMPTY_FIELD_SIZE * (has_empty_context & (ends - starts >= _EMPTY_FIELD_SIZE)), ends


class Fingerprinter:
    """For the sources of one side. It serves one thread."""

    def __init__(self, recipe: Recipe, is_right: bool = False) -> None:
        self.recipe, numbered = recipe, list(enumerate(recipe.sources))
        ours = numbered[recipe.left :] if is_right else numbered[: recipe.left]
        self._numbers: dict[str | None, int] = {source.file.path: number for number, source in ours}
        self._features = recipe.key_features
        self._scanner = Scanner(self._features, want_new=False) if self._features else None

    def source_of(self, block: Block) -> Source:
        return self.recipe.sources[self._numbers[block.origin.file]]

    def positions(self, block: Block) -> Ints:
        return block.file_offsets() | self._numbers[block.origin.file] << self.recipe.offset_bits

    def rows(self, block: Block) -> tuple[Ints, Bad]:
        """A row for each record. One that lacks a key is bad, and has zeros for that fingerprint."""
        recipe, source, content = self.recipe, self.source_of(block), content_block(block)
        rows, bad = np.zeros((len(block), recipe.width), np.int64), Bad()
        if recipe.by:
            salt = recipe.salt(
                source.split, {name: its for name, its in source.keys.items() if name in recipe.by}
            )
            good, words, faults = self._of_features(content, salt)
            rows[good, :2] = words
            bad = {row: bad_record(block, row, *fault) for row, fault in faults}
        if recipe.with_content:
            spans = _find_content_spans(content)
            rows[:, -3:-1] = hashed(content.data, *spans, recipe.salt(source.split, source.keys))
        rows[:, -1] = self.positions(block)
        return rows, bad

    def _of_features(
        self, content: Block, salt: Ints
    ) -> tuple[Ints, Ints, Iterable[tuple[int, tuple[str, Key | None]]]]:
        """The rows that have all the features, their fingerprints, and the faults of the others."""
        if self._scanner is None:
            return np.arange(len(content)), salt, ()
        scan = self._scanner.scan(content)
        for number, key in enumerate(self._features):
            cells = scan.cells[scan.starts[number] : scan.starts[number + 1]]
            if len(having := cells["row"][cells["kind"] != wire.NO_KIND]) < len(scan.block):
                keyless = np.delete(np.arange(len(scan.block)), having).tolist()
                scan = self._scanner.without(scan, dict.fromkeys(keyless, (_NO_KEY, key)))
        words = np.tile(salt, (len(scan.block), 1))
        for number in range(len(self._features)):  # Each feature's hash is the key for the next.
            cells = scan.cells[scan.starts[number] : scan.starts[number + 1]]
            words[:, 0] ^= cells["kind"]
            words = hashed(scan.block.data, cells["start"], cells["end"], words)
        faults = (
            (row, (its.reason, None if its.feature is None else Key(its.feature)))
            for row, its in scan.bad.items()
        )
        return scan.rows, words, faults
