"""How often each rule was broken, and where first. Tallies merge in any order to the same result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfr_beam.analysis.constraints.rules import Check, Rule
from tfr_beam.errors import Place, counted, quoted
from tfr_beam.kernels.buffers import Ints

Value = int | float | bytes | None  # A value, a count of values, or None for a feature that is missing.
# Where a record is: the number of its file in the input, its offset, and whether that is once decompressed.
_PLACE = np.dtype([("file", np.int64), ("offset", np.int64), ("decompressed", bool)])
_SHOWN_BYTES = 400  # This is more than a message shows of any text.


@dataclass
class Tally:
    """By each rule's number: how many records or values it `saw`, how many `failed`, and the first of those.

    All are arrays, since in wide, sparse data every block has a record that lacks each of the features.
    `is_present` is indexed by feature instead, and says whether any record had it.
    """

    saw: Ints
    failed: Ints
    places: NDArray[Any]
    values: NDArray[np.object_]
    is_present: NDArray[np.bool_]

    @classmethod
    def empty(cls, rule_count: int, feature_count: int) -> "Tally":
        saw, failed = (np.zeros(rule_count, np.int64) for _ in range(2))
        return cls(
            saw,
            failed,
            np.zeros(rule_count, _PLACE),
            np.full(rule_count, None),
            np.zeros(feature_count, bool),
        )

    def keep_values(self, rules: Ints, values: Iterable[Value]) -> None:
        self.values[rules] = np.array(
            [v[:_SHOWN_BYTES] if isinstance(v, bytes) else v for v in values], object
        )

    def plus(self, other: "Tally") -> "Tally":
        ours, theirs = self.places, other.places
        is_earlier = np.where(
            theirs["file"] == ours["file"], theirs["offset"] < ours["offset"], theirs["file"] < ours["file"]
        )
        take_theirs = (other.failed > 0) & (is_earlier | (self.failed == 0))
        return Tally(
            self.saw + other.saw,
            self.failed + other.failed,
            np.where(take_theirs, theirs, ours),
            np.where(take_theirs, other.values, self.values),
            self.is_present | other.is_present,
        )


def merged(tallies: Iterable[Tally]) -> Tally:
    """The sum of one or more tallies of the same rules."""
    return reduce(Tally.plus, tallies)


def _shown(value: Value) -> str:
    if isinstance(value, bytes):
        return quoted(value.decode(errors="backslashreplace"))
    return str(np.float32(value) if isinstance(value, float) else value)


def _what_broke(rule: Rule, saw: int, failed: int, place: Place, value: Any) -> str:
    if rule.check in (Check.MIN_FRACTION, Check.MIN_COUNT):
        where = f"; first missing at {place}" if failed else ""
        return f"{rule.text} is not met: it is in {saw - failed:,} of {counted(saw, 'record')}{where}"
    if rule.check == Check.STEP_COUNT:
        unit, found = "record", counted(value, "step")
    elif rule.check in (Check.VALUE_COUNT, Check.SHAPE):
        unit, found = "step" if rule.key.in_lists else "record", counted(value, "value")
    else:
        unit, found = "value", _shown(value)
    return f"{rule.text} is broken by {failed:,} of {counted(saw, unit)}; first by {found} at {place}"


def _is_broken(rule: Rule, saw: int, failed: int) -> bool:
    """Shares are compared as float32, since some tools round the share that they saw to that."""
    if saw - failed < rule.least_count:
        return True
    return failed > 0 and (
        rule.least_share >= 1 or bool(np.float32((saw - failed) / saw) < np.float32(rule.least_share))
    )


def broken_rules(rules: Sequence[Rule], tally: Tally, paths: Sequence[str]) -> Iterator[str]:
    """A line for each rule that the records of a whole set break. `paths` are those of the input's files."""
    rows = zip(
        rules, tally.saw.tolist(), tally.failed.tolist(), tally.places.tolist(), tally.values, strict=True
    )
    for rule, saw, failed, (file, offset, decompressed), value in rows:
        if _is_broken(rule, saw, failed):
            what = _what_broke(rule, saw, failed, Place(paths[file], offset, decompressed), value)
            yield f"feature {quoted(str(rule.key))}: {what}"
