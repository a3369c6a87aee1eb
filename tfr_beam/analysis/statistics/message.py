"""Statistics as a DatasetFeatureStatisticsList, filled as TensorFlow Data Validation does.

What that message has no field for is among a feature's `custom_stats`.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf import json_format, text_format
from tensorflow_metadata.proto.v0 import statistics_pb2

from tfr_beam.analysis.statistics import summary
from tfr_beam.analysis.statistics.summary import Distribution, FeatureSummary, SetSummary, TopValues
from tfr_beam.schema.inference import SEQUENCE
from tfr_beam.schema.layout import Key

Statistics = Any  # statistics_pb2.DatasetFeatureStatisticsList, which has no type information.
BUCKETS, TOP_VALUES = 10, 20
NOT_UTF8 = "__BYTES_VALUE__"
_FRACTIONS = np.linspace(0, 1, BUCKETS + 1)
_TYPES = {summary.INTEGERS: "INT", summary.FLOATS: "FLOAT"}


def _add_buckets(histogram: Any, edges: Sequence[float], counts: Iterable[float]) -> None:
    for low, high, count in zip(edges, edges[1:], counts, strict=False):
        histogram.buckets.add(low_value=low, high_value=high, sample_count=count)


@np.errstate(over="ignore")  # An edge can round up past the largest float64, and is then clipped.
def _fill_even_widths(histogram: Any, numbers: Distribution) -> None:
    histogram.num_nan = numbers.nans
    if numbers.negative_infinities:
        _add_buckets(histogram, [-math.inf] * 2, [numbers.negative_infinities])
    if numbers.count:
        low, high = float(numbers.low), float(numbers.high)
        edges = np.array([low, high]) if low == high else low * _FRACTIONS[::-1] + high * _FRACTIONS
        edges = np.maximum.accumulate(edges.clip(low, high))  # Rounding must not put them out of order.
        _add_buckets(histogram, edges.tolist(), numbers.histogram(edges).tolist())
    if numbers.positive_infinities:
        _add_buckets(histogram, [math.inf] * 2, [numbers.positive_infinities])


def _with_infinities(numbers: Distribution) -> Distribution:
    below, above = numbers.negative_infinities, numbers.positive_infinities
    if not below + above:
        return numbers
    count = numbers.count + below + above
    return numbers._replace(
        count=count,
        low=-math.inf if below else numbers.low if numbers.count else math.inf,
        high=math.inf if above else numbers.high if numbers.count else -math.inf,
        points=np.array([-math.inf, *numbers.points, math.inf]),
        ranks=np.array([below, *(numbers.ranks + below), count]),
    )


def _fill_quantiles(histogram: Any, numbers: Distribution) -> None:
    """A bucket has the numbers above its low edge and up to its high one. Equal buckets share theirs."""
    histogram.type, histogram.num_nan = statistics_pb2.Histogram.QUANTILES, numbers.nans
    if not numbers.count:
        return
    at = numbers.ranks.searchsorted(_FRACTIONS[1:-1] * numbers.count)
    highs, ranks = [*numbers.points[at].tolist(), numbers.high], [*numbers.ranks[at].tolist(), numbers.count]
    counts: list[float] = []
    below = 0.0
    for rank, same in groupby(ranks):
        times = len(list(same))
        counts += [(rank - below) / times] * times
        below = rank
    _add_buckets(histogram, [numbers.low, *highs], counts)


def _fill_valency(stats: Any, lengths: Distribution, possible: int) -> None:
    stats.num_non_missing, stats.num_missing = lengths.count, possible - lengths.count
    stats.min_num_values, stats.max_num_values = lengths.low, lengths.high
    stats.tot_num_values = lengths.total


def _fill_common(common: Any, feature: FeatureSummary, records: int) -> None:
    per_record = feature.totals or feature.lengths
    _fill_valency(common, per_record, records)
    if per_record.count:
        common.avg_num_values = per_record.mean
        _fill_quantiles(common.num_values_histogram, per_record)
    if feature.steps:
        _fill_valency(common.presence_and_valency_stats.add(), feature.steps, records)
        _fill_valency(common.presence_and_valency_stats.add(), feature.lengths, feature.steps.total)


def _fill_numbers(stats: Any, numbers: Distribution) -> None:
    every = _with_infinities(numbers)
    stats.mean, stats.std_dev, stats.num_zeros = numbers.mean, numbers.deviation, numbers.zeros
    if every.count:
        stats.min, stats.max, stats.median = every.low, every.high, every.quantiles(0.5)
    if every.count or every.nans:
        _fill_even_widths(stats.histograms.add(), numbers)
        _fill_quantiles(stats.histograms.add(), every)


def _text(value: int | bytes) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return NOT_UTF8


def _fill_ranks(histogram: Any, labels: Iterable[str], counts: Iterable[int]) -> None:
    for rank, (label, count) in enumerate(zip(labels, counts, strict=False)):
        histogram.buckets.add(low_rank=rank, high_rank=rank, label=label, sample_count=count)


def _fill_categories(stats: Any, top: TopValues) -> None:
    stats.unique = top.distinct
    _fill_ranks(stats.rank_histogram, map(_text, top.values), top.counts)
    for bucket in stats.rank_histogram.buckets[:TOP_VALUES]:
        stats.top_values.add(value=bucket.label, frequency=bucket.sample_count)


def _add_custom(out: Any, feature: FeatureSummary) -> None:
    add, top, numbers = out.custom_stats.add, feature.top, feature.numbers
    if top and not top.is_exact:
        add(name="sketched", str="the distinct count is an estimate, and the counts of top values may be low")
        add(name="top_values_max_error", num=top.most_missed)
    if top and out.HasField("num_stats"):
        add(name="unique", num=top.distinct)
        _fill_ranks(add(name="top_values").rank_histogram, map(_text, top.values[:TOP_VALUES]), top.counts)
    if top and (labels := feature.labels):
        names = (
            labels[its] if isinstance(its, int) and 0 <= its < len(labels) else _text(its)
            for its in top.values
        )
        _fill_ranks(add(name="label_names").rank_histogram, names, top.counts)
    if numbers and feature.type == summary.INTEGERS and max(-numbers.low, numbers.high) > 2**53:
        add(name="exact_min", str=str(numbers.low))  # The message's own fields would round them.
        add(name="exact_max", str=str(numbers.high))
    if feature.type == summary.BINARY and feature.sizes and feature.sizes.count:
        _fill_quantiles(add(name="num_bytes").histogram, feature.sizes)


def _fill_feature(out: Any, feature: FeatureSummary, records: int) -> None:
    out.path.step.extend([*[SEQUENCE] * feature.key.in_lists, feature.key.name])
    out.type = _TYPES.get(feature.type, "STRING")
    if feature.numbers and not feature.is_categorical:
        stats = out.num_stats
        _fill_numbers(stats, feature.numbers)
    else:
        stats = out.string_stats
        stats.avg_length = feature.sizes.mean if feature.sizes else 0
        stats.invalid_utf8_count = feature.not_utf8
        if feature.top:
            _fill_categories(stats, feature.top)
    _fill_common(stats.common_stats, feature, records)
    _add_custom(out, feature)


def _add_struct(dataset: Any, records: int) -> None:
    """The feature lists are the children of one struct, which every record has."""
    once = Distribution(records, 1, 1, 1.0, 0.0, 0, np.ones(1), np.array([float(records)]), True)
    struct = dataset.features.add(type="STRUCT", path={"step": [SEQUENCE]})
    _fill_common(
        struct.struct_stats.common_stats, FeatureSummary(Key(SEQUENCE), "", records, records, once), records
    )


def message_of(sets: Sequence[SetSummary]) -> Statistics:
    message = statistics_pb2.DatasetFeatureStatisticsList()
    for its in sets:
        dataset = message.datasets.add(name=its.name, num_examples=its.records)
        has_struct = False
        for key, (commonest, *others) in groupby(its.features, attrgetter("key")):
            if key.in_lists and not has_struct:
                _add_struct(dataset, its.records)
                has_struct = True
            _fill_feature(feature := dataset.features.add(), commonest, its.records)
            for other in others:  # A path can come only once.
                feature.custom_stats.add(name=f"num_{other.type}_values_left_out", num=other.values)
    return message


def as_json(message: Statistics) -> str:
    return str(json_format.MessageToJson(message, preserving_proto_field_name=True))


def as_file(message: Statistics, path: str) -> bytes:
    """Binary, unless the name ends in `.pbtxt` or `.json`."""
    if path.endswith(".pbtxt"):
        return bytes(text_format.MessageToString(message).encode())
    return f"{as_json(message)}\n".encode() if path.endswith(".json") else bytes(message.SerializeToString())
