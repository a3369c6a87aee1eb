"""From an accumulator's tables to a summary of each feature."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfr_beam.analysis.statistics import summary
from tfr_beam.analysis.statistics.frequent import Frequent
from tfr_beam.analysis.statistics.measures import Measure
from tfr_beam.analysis.statistics.moments import Moments
from tfr_beam.analysis.statistics.quantiles import Quantiles
from tfr_beam.analysis.statistics.summary import Distribution, FeatureSummary, TopValues
from tfr_beam.codec.text import NOT_UTF8
from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Key

_EMPTY = Distribution(0, 0, 0, 0.0, 0.0, 0, np.zeros(0), np.zeros(0), True)
# Each kind, and the measure of its lengths.
_KINDS = (
    (summary.INTEGERS, int(Measure.INT_LENGTHS)),
    (summary.FLOATS, int(Measure.FLOAT_LENGTHS)),
    (summary.TEXT, int(Measure.BYTES_LENGTHS)),
)


@dataclass(frozen=True)
class Hints:
    """What a schema and the user say of the features, beyond what their values show."""

    labels: Mapping[Key, Sequence[str]] = field(default_factory=dict)
    binary: Collection[Key] = ()
    categorical: Collection[Key] = ()
    choices: Choices = field(default_factory=Choices)
    passed_through: Mapping[Key, str] | None = None  # With a select list, the name that it gives to each.

    def name_of(self, stored: Key) -> str | None:
        """The name under which a stored feature is described, or None if it is not."""
        if self.passed_through is not None:
            return self.passed_through.get(stored)
        return stored.name if self.choices.keeps(stored) else None


def _distributions(moments: Moments, quantiles: Quantiles) -> Iterator[tuple[int, Distribution]]:
    points, is_exact = quantiles.points(), ~np.isin(moments.ids, quantiles.inexact)
    ranks = points.weights[0]
    for index, _ in points.indexes_of_runs():
        ranks[index] = ranks[index].cumsum(axis=-1)
    ranks[points.bounds[1:] - 1] = moments.counts  # The weights of a sketch are rounded.
    means, deviations = moments.compute_means_and_deviations()
    runs = points.each_run(np.arange(len(points.ids)))
    columns = moments.counts.astype(np.int64), moments.lows, moments.highs, means, deviations
    figures = zip(*(its.tolist() for its in (*columns, moments.zeros.astype(np.int64))), strict=True)
    for (id, run), its, exact in zip(runs, figures, is_exact.tolist(), strict=True):
        values, its_ranks, (count, low, high) = points.values[run], ranks[run], its[:3]
        if not exact:  # A sketch loses the extremes, and they would be missed in a histogram.
            values = np.concatenate([[low], values, [high]], dtype=np.float64)
            its_ranks = np.concatenate([[1], its_ranks[:-1], [count - 1, count]], dtype=np.float64)
        yield id, Distribution._make((*its, values, its_ranks, exact, 0, 0, 0))


class _Results:
    def __init__(self, numbers: dict[int, Distribution], tops: dict[int, TopValues], hints: Hints) -> None:
        self._numbers, self._tops, self._hints = numbers, tops, hints

    def of(self, id: int, key: Key) -> Iterator[FeatureSummary]:
        """One summary for each kind, from the commonest to the rarest."""
        steps = self._numbers.get(id + Measure.STEPS) if key.in_lists else None
        kinds = [
            (name, self._numbers[id + measure]) for name, measure in _KINDS if id + measure in self._numbers
        ]
        if not kinds and (steps or id + Measure.NULLS in self._numbers):
            kinds = [(summary.NO_KIND, _EMPTY)]
        for name, lengths in sorted(kinds, key=lambda its: -its[1].count):
            feature = FeatureSummary(key, name, (steps or lengths).count, 0, lengths, steps)
            if steps:
                feature.totals = self._numbers[id + Measure.LIST_TOTALS]
            if name == summary.INTEGERS:
                self._add_integers(feature, id)
            elif name == summary.FLOATS:
                self._add_floats(feature, id)
            elif name == summary.TEXT:
                self._add_strings(feature, id)
            yield feature

    def _add_integers(self, feature: FeatureSummary, id: int) -> None:
        if id + Measure.UNSIGNED in self._numbers and id + Measure.INTEGERS in self._numbers:
            raise DataError(
                f"column {quoted(str(feature.key))} is uint64 in only some batches; give it one type"
            )
        id += Measure.UNSIGNED if id + Measure.UNSIGNED in self._numbers else Measure.INTEGERS
        feature.numbers = self._numbers.get(id, _EMPTY)
        feature.values, feature.top = feature.numbers.count, self._tops.get(id)
        feature.labels = self._hints.labels.get(feature.key, ())
        feature.is_categorical = feature.key in self._hints.categorical

    def _add_floats(self, feature: FeatureSummary, id: int) -> None:
        feature.numbers = self._numbers.get(id + Measure.FINITE_FLOATS, _EMPTY)
        feature.values = feature.numbers.count
        if others := self._numbers.get(id + Measure.NOT_FINITE):
            nans, negative, positive = map(int, others.histogram(range(4)))
            feature.values += others.count
            feature.numbers = feature.numbers._replace(
                nans=nans, negative_infinities=negative, positive_infinities=positive
            )

    def _add_strings(self, feature: FeatureSummary, id: int) -> None:
        feature.sizes = self._numbers.get(id + Measure.SIZES, _EMPTY)
        feature.values, feature.top = feature.sizes.count, self._tops.get(id + Measure.STRINGS)
        if verdicts := self._numbers.get(id + Measure.NOT_TEXT):
            feature.not_utf8 = int(verdicts.histogram([NOT_UTF8, NOT_UTF8])[0])
        if verdicts or feature.key in self._hints.binary or self._hints.choices.calls_binary(feature.key):
            feature.type = summary.BINARY


def features_of(
    keys: Mapping[int, Key],
    numbers: Iterable[tuple[Moments, Quantiles]],
    frequent: Iterable[Frequent],
    hints: Hints,
) -> list[FeatureSummary]:
    distributions = {id: its for tables in numbers for id, its in _distributions(*tables)}
    results = _Results(distributions, {id: top for its in frequent for id, top in its.results()}, hints)
    chosen = sorted((key.in_lists, key, id) for id, key in keys.items() if hints.choices.keeps(key))
    features = [feature for _, key, id in chosen for feature in results.of(id, key)]
    for feature in features:
        if feature.top and feature.top.distinct > feature.values:  # An estimate can be.
            feature.top = feature.top._replace(distinct=feature.values)
    return features
