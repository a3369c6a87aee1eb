"""Which records `where=` and `sample=` keep. The payloads themselves are never changed."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfr_beam.analysis.sql.query import Failures, Query, despite_failures
from tfr_beam.codec.decoder import Decoded, Decoder
from tfr_beam.codec.scanner import Bad, bad_record
from tfr_beam.inputs.finding import Selection
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block, running_total
from tfr_beam.schema.layout import Layout
from tfr_beam.writing.scatter import random_words

# A call of DuckDB costs more than decoding a block, so blocks are held until they make this many bytes.
HELD_BYTES = 32 << 20
DECODED_GROWTH = 2  # Their decoded values may take so many times that.


class Matcher(NamedTuple):
    """`layout` decodes just the features that `query` names."""

    layout: Layout
    query: Query


@dataclass(frozen=True)
class Sampler:
    """A record's chance depends only on the seed, its file's name below the input folder, and its offset."""

    fraction: float
    seed: int
    names: dict[str | None, str]  # By a file's label.

    @classmethod
    def of(cls, fraction: float, seed: int, selection: Selection) -> "Sampler":
        names: dict[str | None, str] = {}
        times = Counter[str]()
        for file in sorted(selection.files):
            root = selection.roots.get(os.path.dirname(file.path))
            name = file.path.removeprefix(root).lstrip("/") if root else file.name
            names[file.label] = f"{times[name]} {name!a}"
            times[name] += 1
        return cls(fraction, seed, names)

    def keeps(self, file: str | None, places: Ints) -> NDArray[np.bool_]:
        """For the records at these offsets of a file, or for these rows of a table."""
        words = random_words(self.seed, f"sample {self.names.get(file, file)}", places)
        return np.asarray((words >> 11) < self.fraction * 2**53)

    def among(self, block: Block, rows: Ints) -> Ints:
        return rows[self.keeps(block.origin.file, block.file_offsets()[rows])]


def rows_matching(query: Query, batches: list[pa.RecordBatch]) -> tuple[Ints, Failures]:
    """The rows that are kept and those that fail, numbered through all the batches."""
    rows, [is_kept], failures = despite_failures(query.values, batches)
    return rows[is_kept.to_numpy(zero_copy_only=False)], failures


class Sifted(NamedTuple):
    """The `rows` of `source` that are kept, the bad records, and how many `where` was true for."""

    source: Block
    rows: Ints
    bad: Bad
    matched: int

    @property
    def kept(self) -> Block:
        return self.source.keeping(self.rows)


class Sieve:
    """Takes blocks, and later gives what became of them, in the same order. It serves one thread."""

    def __init__(self, matcher: Matcher | None, sampler: Sampler | None) -> None:
        self._matcher, self._sampler = matcher, sampler
        self._decoder = Decoder(matcher.layout) if matcher else None
        self._held: list[Decoded] = []
        self._size = 0

    def add(self, block: Block, most_held: int | None = None) -> Iterator[Sifted]:
        if self._decoder is None:
            yield self._sampled(block, np.arange(len(block)), {})
            return
        for decoded in self._decoder.decode(block):
            self._held.append(decoded)
            self._size += max(len(decoded.source.data), decoded.filled.size() // DECODED_GROWTH)
            if self._size >= (HELD_BYTES if most_held is None else most_held):
                yield from self.flush()

    def flush(self) -> Iterator[Sifted]:
        held, self._held, self._size = self._held, [], 0
        if not (held and self._matcher):
            return
        matching, failures = rows_matching(self._matcher.query, [decoded.unordered for decoded in held])
        failing = np.array(sorted(failures), np.int64)
        bounds = running_total([decoded.filled.rows for decoded in held]).tolist()
        for decoded, first, end in zip(held, bounds, bounds[1:], strict=False):
            rows, failed = (its[slice(*its.searchsorted([first, end]))] for its in (matching, failing))
            good = decoded.good_rows()
            bad = {
                int(good[at - first]): bad_record(decoded.source, good[at - first], *failures[at])
                for at in failed.tolist()
            }
            yield self._sampled(decoded.source, good[rows - first], decoded.bad | bad)

    def _sampled(self, block: Block, rows: Ints, bad: Bad) -> Sifted:
        return Sifted(block, self._sampler.among(block, rows) if self._sampler else rows, bad, len(rows))
