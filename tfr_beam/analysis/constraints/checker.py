"""Counting what breaks each rule in a block.

Every check runs once over the cells of all the features together, and looks its bounds up by the number of
each cell's rule. So a feature that a block lacks costs next to nothing, however many the schema has.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfr_beam.analysis.constraints.rules import Check, Rule
from tfr_beam.analysis.constraints.tally import Tally
from tfr_beam.codec.cells import STEPS, Cells
from tfr_beam.codec.scanner import Scan, Scanner
from tfr_beam.codec.unpacking import unpacked
from tfr_beam.codec.wire import NO_KIND
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block, running_total
from tfr_beam.schema.layout import Key, Kind

NO_RULE = -1
Mask = NDArray[np.bool_]
_INT64 = np.iinfo(np.int64)
_INTEGER = re.compile(rb"\s*([-+]?)0*([0-9]{1,19})\s*")
_FLOAT = re.compile(rb"\s*[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)\s*", re.I)
_OF_FLOATS = (Check.FLOATS, Check.NOT_NAN, Check.NOT_INFINITE, Check.ZERO_OR_ONE)


def _as_integer(text: bytes) -> int | None:
    found = _INTEGER.fullmatch(text)
    return number if found and _INT64.min <= (number := int(found[1] + found[2])) <= _INT64.max else None


def _as_float(text: bytes) -> float | None:
    return float(text) if _FLOAT.fullmatch(text) else None


def _each_distinct(
    values: pa.Array, convert: Callable[[bytes], Any], dtype: type
) -> tuple[NDArray[Any], Mask]:
    """What `convert` makes of each value, and where that was None. It is called once for equal values."""
    encoded = values.dictionary_encode()
    results, which = list(map(convert, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
    with np.errstate(over="ignore"):  # Text that is past the range of float32 is an infinity.
        converted: NDArray[Any] = np.array([0 if result is None else result for result in results], dtype)
    return converted[which], np.array([result is None for result in results], bool)[which]


class _Bounds(NamedTuple):
    """The least and the greatest value that passes, by the number of the rule."""

    low: NDArray[Any]
    high: NDArray[Any]

    @classmethod
    def of(cls, rules: Sequence[Rule], floats: bool) -> "_Bounds":
        least, most = (-np.inf, np.inf) if floats else (_INT64.min, _INT64.max)
        table = np.full((len(rules), 2), (least, most), np.float32 if floats else np.int64)
        for number, rule in enumerate(rules):
            if (rule.check in _OF_FLOATS) == floats:
                # Only a shape can ask for more than an int64 holds.
                table[number] = (
                    least if rule.low is None else min(rule.low, most),
                    most if rule.high is None else min(rule.high, most),
                )
        return cls(table[:, 0], table[:, 1])

    def exclude(self, values: NDArray[Any], rules: Ints, counts: Ints | int = 1) -> Mask:
        """Which values lie outside, where each of `rules` is for so many of them. NaN never does."""
        return np.asarray(
            (values < self.low[rules].repeat(counts)) | (values > self.high[rules].repeat(counts))
        )


class _Vocabulary:
    """All the string domains as one sorted array, with a number for each pair of a domain and a word."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        domains = {words: number for number, words in enumerate(dict.fromkeys(rule.words for rule in rules))}
        self._words = {word: number for number, word in enumerate(frozenset().union(*domains))}
        size = len(self._words)
        self._first_pair = np.array([domains[rule.words] * size for rule in rules], np.int64)
        pairs = [number * size + self._words[word] for words, number in domains.items() for word in words]
        self._pairs = np.sort(np.array([*pairs, _INT64.max], np.int64))  # A search never runs off the end.

    def excludes(self, values: pa.Array, rules: Ints, counts: Ints) -> Mask:
        words, is_unknown = _each_distinct(values, self._words.get, np.int64)
        pairs = self._first_pair[rules].repeat(counts) + words
        return np.asarray(is_unknown | (self._pairs[self._pairs.searchsorted(pairs)] != pairs))


class _Counter:
    """Fills the tally of one block."""

    def __init__(self, scan: Scan, file_number: int, tally: Tally) -> None:
        self.scan, self.tally = scan, tally
        places = self.tally.places
        places["file"], places["decompressed"] = file_number, scan.source.origin.decompressed
        self._offsets = scan.source.file_offsets()[scan.rows]

    def note_first(self, rules: Ints, rows: Ints) -> None:
        self.tally.places["offset"][rules] = self._offsets[rows]

    def add(self, rules: Ints, rows: Ints, counts: Ints, fails: Mask, values: pa.Array) -> None:
        """Count cells, of which each has a rule, a row, and so many of the `values` and their verdicts."""
        np.add.at(self.tally.saw, rules, counts)
        if not len(failing := np.flatnonzero(fails)):
            return
        cells = running_total(counts).searchsorted(failing, "right") - 1
        # The cells of one rule are in the order of their records, so its first failure is the earliest.
        broken, firsts, times = np.unique(rules[cells], return_index=True, return_counts=True)
        self.tally.failed[broken] += times
        self.note_first(broken, rows[cells[firsts]])
        self.tally.keep_values(broken, values.take(failing[firsts]).to_pylist())


class Checker:
    """Checks blocks by one list of rules. It keeps working memory, so each thread needs its own.

    A tally's `is_present` is indexed like `features`, and covers all the blocks checked so far.
    """

    def __init__(self, rules: Sequence[Rule], features: Iterable[Key] = ()) -> None:
        kinds = dict.fromkeys(features, NO_KIND) | {rule.key: rule.kind for rule in rules}
        self._is_present = np.zeros(len(kinds), bool)
        names = {key: number for number, key in enumerate(kinds)}
        self._scanner, self._rule_count = Scanner(kinds, want_new=False), len(rules)
        self._kinds = np.array(list(kinds.values()), np.int32)
        self._in_lists = np.array([key.in_lists for key in kinds], bool)
        self._every_step = np.zeros(len(kinds), bool)
        self._every_step[[names[rule.key] for rule in rules if rule.every_step]] = True
        # For each check that is in use, the number of each feature's rule.
        self._rule_of = {check: np.full(len(kinds), NO_RULE) for check in {rule.check for rule in rules}}
        for number, rule in enumerate(rules):
            self._rule_of[rule.check][names[rule.key]] = number
        self._integers, self._floats = _Bounds.of(rules, floats=False), _Bounds.of(rules, floats=True)
        self._vocabulary = _Vocabulary(rules)

    def tally(self, block: Block, file_number: int) -> Tally:
        """Judge what is stored. A record that is not an Example is left for the decoder to report."""
        scan = self._scanner.scan(block)
        counter = _Counter(scan, file_number, Tally.empty(self._rule_count, len(self._kinds)))
        if np.diff(scan.starts[: len(self._kinds) + 1])[~self._is_present].any():
            self._is_present[scan.cells["name"][self._compute_presence_mask(scan.cells)]] = True
        counter.tally.is_present |= self._is_present
        for check in self._rule_of:
            if check in (Check.MIN_FRACTION, Check.MIN_COUNT):
                self._presence(counter, check)
            elif check in (Check.STEP_COUNT, Check.VALUE_COUNT, Check.SHAPE):
                self._counts(counter, check)
            else:
                self._values(counter, check)
        return counter.tally

    def _cells_for(self, check: Check, scan: Scan) -> Cells:
        """The cells of the features that have such a rule, by feature and then by record."""
        has_rule, sizes = self._rule_of[check] != NO_RULE, np.diff(scan.starts[: len(self._kinds) + 1])
        return scan.cells if has_rule.all() else scan.cells.compress(has_rule.repeat(sizes))

    def _compute_presence_mask(self, cells: Cells) -> Mask:
        """An empty list is present, and a Feature with no kind is not."""
        kinds = cells["kind"]
        return np.asarray(np.where(self._in_lists[cells["name"]], kinds == STEPS, kinds != NO_KIND))

    def _presence(self, counter: _Counter, check: Check) -> None:
        cells, records = self._cells_for(check, counter.scan), len(counter.scan.block)
        is_there = self._compute_presence_mask(cells)
        names, rows = cells["name"][is_there], cells["row"][is_there]
        present = np.bincount(names, minlength=len(self._kinds))
        has_rule = self._rule_of[check] != NO_RULE
        rules, missing = self._rule_of[check][has_rule], records - present[has_rule]
        counter.tally.saw[rules], counter.tally.failed[rules] = records, missing
        if not missing.any():
            return
        # A feature's nth cell is in row n until a record lacks it, so the count of such cells is that row.
        is_in_step = rows == np.arange(len(rows)) - running_total(present)[names]
        first_gaps = np.bincount(names[is_in_step], minlength=len(self._kinds))[has_rule]
        counter.note_first(rules[missing > 0], first_gaps[missing > 0])

    def _counts(self, counter: _Counter, check: Check) -> None:
        cells = self._cells_for(check, counter.scan)
        is_judged = opens_list = cells["kind"] == STEPS
        if check != Check.STEP_COUNT:
            needs_no_kind = self._every_step[cells["name"]] if check == Check.SHAPE else False
            is_judged = ~opens_list & ((cells["kind"] != NO_KIND) | needs_no_kind)
        cells = cells if is_judged.all() else cells.compress(is_judged)
        rules, counts = self._rule_of[check][cells["name"]], cells["count"].astype(np.int64)
        fails = self._integers.exclude(counts, rules)
        counter.add(rules, cells["row"], np.ones_like(counts), fails, pa.array(counts))

    def _values(self, counter: _Counter, check: Check) -> None:
        """Values of another kind than the schema's are passed over here, and the decoder reports them."""
        of_check = self._cells_for(check, counter.scan)
        due = self._kinds[of_check["name"]]
        for kind in Kind:
            if len(cells := of_check.compress((of_check["kind"] == kind) & (due == kind))):
                rules, counts = self._rule_of[check][cells["name"]], cells["count"].astype(np.int64)
                values = unpacked(counter.scan.block.data, cells).of_kind(kind)
                counter.add(rules, cells["row"], counts, self._failing(check, values, rules, counts), values)

    def _failing(self, check: Check, values: pa.Array, rules: Ints, counts: Ints) -> Mask:
        if check == Check.WORDS:
            return self._vocabulary.excludes(values, rules, counts)
        if values.type != pa.large_binary():
            numbers, is_no_number = values.to_numpy(), np.zeros(len(values), bool)
        elif check == Check.INTEGERS:
            numbers, is_no_number = _each_distinct(values, _as_integer, np.int64)
        else:
            numbers, is_no_number = _each_distinct(values, _as_float, np.float32)
        match check:
            case Check.NOT_NAN:
                return np.asarray(np.isnan(numbers))
            case Check.NOT_INFINITE:
                return np.asarray(np.isinf(numbers))
            case Check.ZERO_OR_ONE:
                return np.asarray((numbers != 0) & (numbers != 1))
        bounds = self._integers if check == Check.INTEGERS else self._floats
        return is_no_number | bounds.exclude(numbers, rules, counts)
