"""Statistics as tables for a terminal of 100 columns: one of numbers and one of categories, for each set."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tfr_beam.analysis.statistics import summary
from tfr_beam.analysis.statistics.summary import Distribution, FeatureSummary, SetSummary
from tfr_beam.errors import counted, human_size, share_of
from tfr_beam.formats.terminal import aligned, clip, width_of

WIDTH, LONGEST_NAME, TYPE_WIDTH, VALUE_WIDTH = 100, 36, 16, 24
BINS = 10
MOST_CATEGORIES = 10  # Integers with no more distinct values are shown as categories, if they repeat.
_BARS = " ▁▂▃▄▅▆▇█"
_EDGES = np.linspace(0, 1, BINS + 1)


def _number(value: float) -> str:
    """An integer is exact up to 13 digits, as a time in milliseconds has. Other numbers are rounded."""
    if abs(value) < 1e13 and (isinstance(value, int) or abs(value) >= 1000):
        return f"{value:.0f}"
    return f"{value:.{7 if abs(value) >= 1e13 else 4}g}"


def _bars(numbers: Distribution) -> str:
    if numbers.low == numbers.high:
        return _BARS[-1]
    if numbers.high - numbers.low < 100 * BINS * math.ulp(numbers.high):  # The points are too coarse.
        return ""
    if isinstance(numbers.low, int) and numbers.high - numbers.low < BINS:
        edges = np.arange(numbers.high - numbers.low + 2) + (numbers.low - 0.5)  # A bin for each.
    else:
        edges = numbers.low * _EDGES[::-1] + numbers.high * _EDGES
    counts = numbers.histogram(edges).tolist()
    step = max(counts) / (len(_BARS) - 1)
    return "".join([_BARS[round(count / step) or count > 0] for count in counts])


def _range(counts: Distribution) -> str:
    return f"{counts.low}" if counts.low == counts.high else f"{counts.low}..{counts.high}"


def _first_cells(feature: FeatureSummary, records: int) -> list[str]:
    lengths = feature.lengths
    sizes = [_range(feature.steps)] if feature.steps else []
    sizes += [_range(lengths)] if lengths.count and (sizes or not lengths.low == lengths.high == 1) else []
    kind = f"{feature.type}[{','.join(sizes)}]" if sizes else feature.type
    return [str(feature.key), clip(kind, TYPE_WIDTH), share_of(feature.records, records)]


def _is_category(feature: FeatureSummary) -> bool:
    if feature.numbers is None or feature.top is None:
        return feature.numbers is None
    is_few = feature.top.distinct <= min(MOST_CATEGORIES, feature.values / 2)
    return is_few or feature.is_categorical or bool(feature.labels)


def _number_cells(numbers: Distribution | None) -> list[str]:
    if not (numbers and numbers.count):
        return [""] * 4
    return [_number(numbers.low), _number(numbers.mean), _number(numbers.high), _bars(numbers)]


def _value(value: int | bytes, labels: Sequence[str]) -> str:
    if isinstance(value, bytes):
        return clip(
            json.dumps(value[: 8 * VALUE_WIDTH].decode(errors="ignore"), ensure_ascii=False), VALUE_WIDTH
        )
    return clip(f"{value} ({labels[value]})", VALUE_WIDTH) if 0 <= value < len(labels) else str(value)


def _top_values(feature: FeatureSummary, room: int) -> str:
    if feature.type == summary.BINARY and feature.sizes and feature.sizes.count:
        low, mean, high = map(human_size, (feature.sizes.low, feature.sizes.mean, feature.sizes.high))
        return clip(
            f"{low} each" if feature.sizes.low == feature.sizes.high else f"{low} to {high}, mean {mean}",
            room,
        )
    if (top := feature.top) is None:
        return ""
    shown = ""
    for number, (value, count) in enumerate(zip(top.values, top.counts, strict=True), 1):
        share = f" {'' if top.is_exact else '~'}{share_of(count, feature.values)}".replace("~<", "<")
        more = ", ..." * (number < top.distinct)
        item = _value(value, feature.labels)
        if not shown:
            shown = clip(item, room - len(share + more)) + share
        elif width_of(longer := f"{shown}, {item}{share}") + len(more) <= room:
            shown = longer
        else:
            return f"{shown}, ..."
    return shown + more


def _distinct(feature: FeatureSummary) -> str:
    return f"{'' if feature.top.is_exact else '~'}{feature.top.distinct:,}" if feature.top else "0"


def _fit_names(rows: list[list[str]], most: int) -> None:
    """Long names often differ only at their ends, so the middle is what is cut."""
    for row in rows:
        row[0] = clip(row[0], most, most // 2)


def _width(rows: Sequence[Sequence[str]]) -> int:
    """Of these columns, each with the gap before it."""
    return sum(max(map(width_of, column)) + 2 for column in zip(*rows, strict=True))


def _numbers_table(features: Sequence[FeatureSummary], records: int) -> Iterator[str]:
    rows = [["Feature", "Type", "Present", "Min", "Mean", "Max", "Histogram"]]
    rows += ([*_first_cells(its, records), *_number_cells(its.numbers)] for its in features)
    _fit_names(rows, WIDTH - BINS - 2 - _width([row[1:-1] for row in rows]))
    return aligned(rows, right=range(2, 6))


def _categories_table(features: Sequence[FeatureSummary], records: int) -> Iterator[str]:
    rows = [["Feature", "Type", "Present", "Distinct"]]
    rows += ([*_first_cells(its, records), _distinct(its)] for its in features)
    _fit_names(rows, LONGEST_NAME)
    room = WIDTH - _width(rows)
    last = ["Top values, or sizes", *(_top_values(its, room) for its in features)]
    return aligned([[*row, clip(cell, room)] for row, cell in zip(rows, last, strict=True)], right=(2, 3))


def _remarks(features: Sequence[FeatureSummary]) -> Iterator[str]:
    kinds = Counter(feature.key for feature in features)
    for feature in features:
        said = ["more than one kind"] if kinds.pop(feature.key, 1) > 1 else []
        if (numbers := feature.numbers) and numbers.count < feature.values:
            others = (
                (numbers.nans, "NaN"),
                (numbers.negative_infinities, "-Infinity"),
                (numbers.positive_infinities, "Infinity"),
            )
            said += (f"{count:,} {name}" for count, name in others if count)
        if said:
            yield clip(
                f"{clip(str(feature.key), LONGEST_NAME, LONGEST_NAME // 2)} has {', '.join(said)}", WIDTH
            )
    if any(its.numbers and its.numbers.count < its.values for its in features):
        yield "Min, mean and max are those of the finite values."
    if any(its.top and not its.top.is_exact for its in features if _is_category(its)):
        yield "~ marks an estimate: there are too many distinct values to count each."


def _lines(its: SetSummary) -> Iterator[str]:
    size = f"{counted(its.records, 'record')}, {counted(len({f.key for f in its.features}), 'feature')}"
    yield f"{clip(its.name, LONGEST_NAME)}: {size}" if its.name else size
    numbers, categories = ([f for f in its.features if _is_category(f) == which] for which in (False, True))
    for table, features in ((_numbers_table, numbers), (_categories_table, categories)):
        if features:
            yield ""
            yield from table(features, its.records)
    if remarks := list(_remarks(its.features)):
        yield from ("", *remarks)


def tables(sets: Sequence[SetSummary]) -> str:
    return "\n\n".join("\n".join(_lines(its)) for its in sets)
