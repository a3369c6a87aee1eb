"""Describing a data set from a sample of it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfr_beam.codec import wire
from tfr_beam.codec.cells import STEPS
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.known_messages import kind_of
from tfr_beam.codec.scanner import Scan
from tfr_beam.errors import BadRecord
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.inputs.finding import Selection
from tfr_beam.inputs.shard_names import family_name
from tfr_beam.local.binary_values import contents_of
from tfr_beam.local.sampling import Sample, first_value, take_sample
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Seen, Survey, infer_schema
from tfr_beam.schema.layout import Column, Key, Kind, Layout, holds_feature_lists
from tfr_beam.schema.sources import as_layout
from tfr_beam.schema.tfds import label_names
from tfr_beam.storage.filesystem import Entry

SAMPLE_VALUES, SAMPLE_CHARACTERS = 8, 100
MORE = "..."  # Ends a list or a text of which only the start is shown.
MAX_FAMILIES = 12  # Files with more kinds of name than this are not sets, but one set of odd names.

# For each feature and kind, a record that has values of it.
Holders = dict[tuple[Key, int], Block]
Facts = dict[str, Any]


@dataclass
class SampledSet:
    """A split or a shard set. `record_type` is None if it has no records."""

    name: str
    files: Sequence[Entry]
    sample: Sample
    record_type: str | None


def _sets_of(selection: Selection) -> dict[str, list[Entry]]:
    if selection.splits:
        return selection.splits
    families = defaultdict(list)
    for file in selection.files:
        families[family_name(file.name)].append(file)
    if selection.partitions.keys or not 1 < len(families) <= MAX_FAMILIES:
        return {"": selection.files}
    return {f"{files[0].name}{', ...' * (len(files) > 1)}": files for files in families.values()}


def _record_type(sample: Sample) -> str | None:
    # Any message can be empty, and then it parses as an Example.
    if sample.survey.seen or (sample.survey.records and not sample.first_bad):
        return "SequenceExample" if any(key.in_lists for key, _ in sample.survey.seen) else "Example"
    return (kind_of(sample.first_bad.data) or "other") if sample.first_bad else None


def shortened(value: Any) -> Any:
    if isinstance(value, list):
        return [shortened(item) for item in value[:SAMPLE_VALUES]] + [MORE] * (len(value) > SAMPLE_VALUES)
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    is_long = isinstance(value, str) and len(value) > SAMPLE_CHARACTERS
    return value[:SAMPLE_CHARACTERS] + MORE if is_long else value


def _first_values(holders: Holders, typed: dict[Key, Column]) -> dict[tuple[Key, int], Any]:
    by_record: dict[Block, list[Column]] = {}
    for (key, kind), record in holders.items():
        column = typed[key] if key in typed and typed[key].kind == kind else Column(key, Kind(kind))
        by_record.setdefault(record, []).append(column)
    values = {}
    for record, columns in by_record.items():
        layout = Layout.of({column.key: column for column in columns}.values())
        [decoded] = Decoder(layout).decode(record)
        for lines in JsonFormat().chunks(decoded.batch):
            row = json.loads(lines.data.tobytes())
            lists = [row[field.name] for field in decoded.schema if holds_feature_lists(field)]
            for column in layout.columns:
                holder = lists[0] if column.key.in_lists else row
                values[column.key, int(column.kind)] = shortened(holder[column.key.name])
    return values


def _note_holders(holders: Holders, scan: Scan, keys: Sequence[Key]) -> None:
    cells = scan.cells[
        (scan.cells["kind"] != STEPS) & (scan.cells["kind"] != wire.NO_KIND) & (scan.cells["count"] > 0)
    ]
    records: dict[int, Block] = {}
    for cell in cells[np.unique(cells["name"] * STEPS + cells["kind"], return_index=True)[1]]:
        if (which := (keys[cell["name"]], int(cell["kind"]))) not in holders:
            row = int(cell["row"])
            records[row] = holders[which] = records.get(row) or scan.block.take(np.array([row]))


class Inspection:
    """Samples each set. `misfit` is the first record that does not fit a `features.json`."""

    def __init__(self, resolver: SchemaResolver) -> None:
        self._resolver, self._holders = resolver, Holders()
        self.misfit: BadRecord | None = None
        common = resolver.declared.common
        self._of_tfds = common.layout if common and common.layout.tfds_file else None
        self._decoder = self._of_tfds and Decoder(self._of_tfds)
        sets = _sets_of(resolver.spec.selection)
        self.sets = [self._sampled(name, files, 1 / len(sets)) for name, files in sets.items()]
        self.survey = Survey()
        for its in self.sets:
            self.survey.add(its.sample.survey)

    def _sampled(self, name: str, files: Sequence[Entry], share: float) -> SampledSet:
        sample = take_sample(files, self._resolver.spec.decode_options.features, self._watch, share)
        return SampledSet(name, files, sample, _record_type(sample))

    def _watch(self, scan: Scan, keys: Sequence[Key]) -> None:
        _note_holders(self._holders, scan, keys)
        if self._decoder and not self.misfit and (bad := self._decoder.check(scan.source)):
            self.misfit = bad[min(bad)]

    def _typed_columns(self) -> dict[Key, Column]:
        """The columns of which more is known than their stored values show."""
        resolver, columns = self._resolver, list(self._of_tfds.columns if self._of_tfds else ())
        if resolver.spec.decode_options.tensors:
            inferred = as_layout(infer_schema(self.survey, commonest_kind_wins=True))
            described = replace(resolver.decode_options, described=self._of_tfds).apply(inferred)
            columns += (column for column in described.columns if column.tensor)
        return {} if self.misfit else {column.key: column for column in columns}

    def features(self) -> Iterator[Facts]:
        """A description of each feature, or of each of its kinds if it has several."""
        typed = self._typed_columns()
        values = _first_values(self._holders, typed)
        for key, kinds in self.survey.kinds().items():
            pairs: list[tuple[Kind | None, Seen | None]] = list(kinds.items())
            for kind, seen in pairs or [(None, None)]:
                name = None if kind is None else str(kind)
                facts = {
                    "name": key.name,
                    "feature_list": key.in_lists,
                    "type": ("binary" if seen.binary else "text") if seen and kind == Kind.BYTES else name,
                    "fewest_values": seen.fewest if seen else 0,
                    "most_values": seen.most if seen else 0,
                    "presence": seen.records / self.survey.records if seen else 0.0,
                    "sample": values.get((key, kind or 0)),
                }
                if key in typed and typed[key].kind == kind:
                    facts |= self._of_column(typed[key])
                if facts["type"] == "binary" and (holder := self._holders.get((key, Kind.BYTES))):
                    contents = contents_of(first_value(str(key), [holder]) or b"")
                    facts |= {"holds": contents.description, "is_tensor": contents.is_tensor}
                yield facts

    def _of_column(self, column: Column) -> Facts:
        facts: Facts = {"shape": list(column.dims)}
        if column.tensor and column.tensor.dtype in ("bool", "uint64"):
            facts["type"] = column.tensor.dtype
        if column.tensor and column.tensor.is_packed:
            facts |= {"type": column.tensor.dtype, "encoding": str(column.tensor.encoding)}
        layouts = {its.path: its.layout for its in self._resolver.declared.by_file.values() if its}.values()
        first, *others = [label_names(layout, column) for layout in layouts] or [[]]
        if first and all(names == first for names in others):
            facts["labels"] = first
        return facts
