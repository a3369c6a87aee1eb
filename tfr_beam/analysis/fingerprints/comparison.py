"""Counting the records that two sides share, from their fingerprints."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfr_beam.analysis.fingerprints.groups import NO_POSITION, Groups
from tfr_beam.analysis.fingerprints.rows import Recipe
from tfr_beam.analysis.fingerprints.spills import Spill, SpillWriter
from tfr_beam.kernels.buffers import Ints

BOTH, ONLY_LEFT, ONLY_RIGHT, CHANGED = "both", "only_left", "only_right", "changed"
SAMPLES = 3
LEFT, RIGHT = range(2)
_BLANK = (0, 0, NO_POSITION, NO_POSITION)


class Sides(NamedTuple):
    """For each group, a column for each side: how many records it has there, and the first one's position."""

    keys: Ints
    counts: Ints
    firsts: Ints

    @classmethod
    def of(cls, groups: Groups) -> "Sides":
        return cls(groups.keys, groups.facts[:, :2], groups.facts[:, 2:])

    def without_shared(self) -> "Sides":
        """The groups that one side has more of, with only what it has over."""
        left, right = self.counts.T
        counts = (counts := self.counts[left != right]) - np.minimum(*counts.T)[:, None]
        return Sides(
            self.keys[left != right], counts, np.where(counts, self.firsts[left != right], NO_POSITION)
        )

    def by_key(self) -> "Sides":
        """The same records, grouped by only their first fingerprint."""
        groups = Groups(2, _BLANK)
        numbers = groups.add(self.keys)
        merged = Sides.of(groups)
        for side in (LEFT, RIGHT):
            np.add.at(merged.counts[:, side], numbers, self.counts[:, side])
            np.minimum.at(merged.firsts[:, side], numbers, self.firsts[:, side])
        return merged


def sides_of(chunks: Iterable[Ints], words: int, recipe: Recipe) -> Sides:
    groups, right = Groups(words, _BLANK), (recipe.left or 0) << recipe.offset_bits
    for rows in chunks:
        cells = groups.add(rows) * len(_BLANK) + (rows[:, -1] >= right)
        np.add.at(groups.facts.ravel(), cells, 1)
        np.minimum.at(groups.facts.ravel(), cells + 2, rows[:, -1])
    return Sides.of(groups)


@dataclass
class Comparison:
    """`counts` are by split and outcome. A sample is the positions of a record on each side that has it.

    `marks` are for the records that changed. Each has the position of the left one of its pair.
    """

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    samples: dict[str, list[list[int]]] = field(default_factory=dict)
    marks: list[Spill] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Iterable["Comparison"]) -> "Comparison":
        total = cls()
        for part in parts:
            total.counts += part.counts
            total.marks += part.marks
            for outcome, samples in part.samples.items():
                total.samples[outcome] = sorted(total.samples.get(outcome, []) + samples)[:SAMPLES]
        return total

    @property
    def differs(self) -> bool:
        return any(outcome != BOTH for _, outcome in self.counts)

    def note(self, outcome: str, counts: Ints, firsts: Ints, recipe: Recipe) -> None:
        """Add groups that have these `counts` of an outcome. `firsts` has a column for each side it is on."""
        if not (having := counts > 0).any():
            return
        counts, firsts = counts[having], firsts[having]
        by_source = np.bincount(firsts[:, 0] >> recipe.offset_bits, counts)
        for number in np.flatnonzero(by_source).tolist():
            self.counts[recipe.sources[number].split, outcome] += int(by_source[number])
        earliest = np.argpartition(firsts[:, 0], min(SAMPLES, len(firsts) - 1))[:SAMPLES]
        self.samples[outcome] = sorted(firsts[earliest].tolist())


def compare(chunks: Iterable[Ints], recipe: Recipe, marks: SpillWriter) -> Comparison:
    """Equal records pair off. With a key, so do those that are left and have the same key: they changed."""
    result, sides = Comparison(), sides_of(chunks, recipe.width - 1, recipe)
    result.note(BOTH, np.minimum(*sides.counts.T), sides.firsts, recipe)
    sides = sides.without_shared()
    if recipe.by:
        sides = sides.by_key()
        result.note(CHANGED, changed := np.minimum(*sides.counts.T), sides.firsts, recipe)
        pairs = sides.firsts[changed > 0]
        marks.add(np.concatenate([pairs[:, [LEFT, LEFT]], pairs]))
        result.marks, sides = marks.finish(), sides.without_shared()
    for side, outcome in ((LEFT, ONLY_LEFT), (RIGHT, ONLY_RIGHT)):
        result.note(outcome, sides.counts[:, side], sides.firsts[:, [side]], recipe)
    return result


def find_overlap(chunks: Iterable[Ints], recipe: Recipe) -> Comparison:
    """BOTH counts every record of the right side that is found on the left, however often it is there."""
    result, sides = Comparison(), sides_of(chunks, recipe.width - 1, recipe)
    left, right = sides.counts.T
    result.note(BOTH, right * (left > 0), sides.firsts, recipe)
    result.note(ONLY_LEFT, left * (right == 0), sides.firsts[:, [LEFT]], recipe)
    result.note(ONLY_RIGHT, right * (left == 0), sides.firsts[:, [RIGHT]], recipe)
    return result
