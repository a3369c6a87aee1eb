"""The one accumulator of statistics, under the job, the transform and `Dataset`. It does not need Beam."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tfr_beam.analysis.statistics.frequent import Frequent
from tfr_beam.analysis.statistics.measures import Measured
from tfr_beam.analysis.statistics.moments import Moments, merged_moments, moments_of
from tfr_beam.analysis.statistics.quantiles import Quantiles
from tfr_beam.analysis.statistics.results import Hints, features_of
from tfr_beam.analysis.statistics.samples import SAMPLE_RECORDS, with_features
from tfr_beam.analysis.statistics.series import Series, counted_integers, grouped
from tfr_beam.analysis.statistics.strings import counted_strings
from tfr_beam.analysis.statistics.summary import Sampled, SetSummary
from tfr_beam.records.block import running_total
from tfr_beam.schema.inference import too_many_features
from tfr_beam.schema.layout import MAX_FEATURES, Key
from tfr_beam.schema.pickling import PickledOnce

# Each step has a cost for each feature, so values are held until there are this many bytes of them.
HELD_BYTES = 32 << 20
SAMPLE_BYTES = 64 << 20
STRINGS = "strings"


@dataclass
class Accumulator(PickledOnce):
    """Takes records in any order and division, in bounded memory. It has tables for each type of value."""

    records: int = 0
    keys: dict[int, Key] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)
    quantiles: dict[str, Quantiles] = field(default_factory=dict)
    frequent: dict[str, Frequent] = field(default_factory=dict)
    sample: list[tuple[int, Sampled]] = field(default_factory=list)
    _lowest_dropped: int = 1 << 64  # No record with this lot or a higher one can be in a fair sample.
    _held: list[Measured] = field(default_factory=list)
    _held_bytes: int = 0

    bulky = "keys"

    def add(self, measured: Measured) -> None:
        self.records += measured.records
        self._add_to_sample(measured.sample)
        measured.sample = []
        self._held.append(measured)
        self._held_bytes += measured.size()
        if self._held_bytes >= HELD_BYTES:
            self.flush()

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Take in all that `other` has, which must not be used again."""
        other.flush()
        self.records += other.records
        self._add_keys([other.keys])
        self._lowest_dropped = min(self._lowest_dropped, other._lowest_dropped)
        self._add_to_sample(other.sample)
        for name, moments in other.moments.items():
            self._add_numbers(name, moments, other.quantiles[name])
        for name, frequent in other.frequent.items():
            self._add_frequent(name, frequent)
        return self

    def result(self, name: str = "", hints: Hints | None = None) -> SetSummary:
        self.flush()
        hints = hints or Hints()
        numbers = [(self.moments[its], self.quantiles[its]) for its in self.moments]
        features = features_of(self.keys, numbers, self.frequent.values(), hints)
        sample = [with_features(its, hints.name_of) for _, its in self.sample]
        return SetSummary(name, self.records, features, sample, hints.labels)

    def flush(self) -> "Accumulator":
        """Count the values that are held, after which the accumulator is small enough to be sent."""
        held, self._held, self._held_bytes = self._held, [], 0
        self._add_keys({id(its.keys): its.keys for its in held}.values())
        by_type, strings = defaultdict(list), [part for its in held for part in its.strings]
        for series in (series for its in held for series in its.numbers):
            by_type[series.values.dtype].append(series)
        del held
        if strings:
            frequent, figures = counted_strings(strings)
            self._add_frequent(STRINGS, frequent)
            self._add_series("int32", figures)
        while by_type:
            dtype, parts = by_type.popitem()
            series = grouped(parts)
            del parts
            if dtype.kind != "f":
                series = counted_integers(series)
            if dtype == np.int8:
                series = series._replace(values=series.values.astype(dtype := np.dtype(np.int32)))
            self._add_series("float" if dtype.kind == "f" else dtype.name, series)
            if dtype in (np.int64, np.uint64):  # The narrower ones are lengths and sizes.
                self._add_frequent(dtype.name, Frequent.of(series))
        return self

    def _add_keys(self, more: Iterable[dict[int, Key]]) -> None:
        for keys in more:
            self.keys |= keys
            self.bulk_changed()
            if len(self.keys) > MAX_FEATURES:
                raise too_many_features()

    def _add_series(self, name: str, series: Series) -> None:
        self._add_numbers(name, moments_of(series), Quantiles.of(series))

    def _add_numbers(self, name: str, moments: Moments, quantiles: Quantiles) -> None:
        self.moments[name] = (
            merged_moments([self.moments[name], moments]) if name in self.moments else moments
        )
        self.quantiles.setdefault(name, Quantiles()).merge(quantiles)

    def _add_frequent(self, name: str, frequent: Frequent) -> None:
        if self.frequent.setdefault(name, frequent) is not frequent:
            self.frequent[name].merge(frequent)

    def _add_to_sample(self, more: list[tuple[int, Sampled]]) -> None:
        if more or self.sample:
            drawn = sorted(its for its in (*self.sample, *more) if its[0] < self._lowest_dropped)
            fitting = (
                running_total([len(its.payload) for _, its in drawn]).searchsorted(SAMPLE_BYTES, "right") - 1
            )
            self.sample = drawn[: min(max(int(fitting), 1), SAMPLE_RECORDS)]
            self._lowest_dropped = min([self._lowest_dropped, *(lot for lot, _ in drawn[len(self.sample) :])])
