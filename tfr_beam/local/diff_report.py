"""What `diff` found, as the JSON that it prints and writes."""

import base64
import json
from collections import Counter
from collections.abc import Mapping, Sequence

from tfr_beam.analysis.fingerprints.changes import word_for
from tfr_beam.analysis.fingerprints.comparison import BOTH, CHANGED, ONLY_LEFT, ONLY_RIGHT, Comparison
from tfr_beam.analysis.fingerprints.rows import Recipe
from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.errors import DataError
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.local.inspection import Facts, shortened
from tfr_beam.records.block import Block
from tfr_beam.records.reader import intact_blocks
from tfr_beam.records.window import Window
from tfr_beam.schema.inference import Survey, infer_schema
from tfr_beam.schema.layout import Key, holds_feature_lists
from tfr_beam.schema.sources import as_layout
from tfr_beam.storage.compression import NONE
from tfr_beam.storage.filesystem import Entry


def _record_at(file: Entry, offset: int) -> Block:
    with Window(file) as window:
        if window.compression == NONE:
            window.seek(offset)
        for block in intact_blocks(window):
            if (row := int(block.file_offsets().searchsorted(offset))) < len(block):
                return block.cut(row, row + 1)
    raise DataError(f"{file.path} changed during the run")


def _as_row(record: Block) -> Facts:
    """Its features and feature lists side by side, or its payload if it is not an Example."""
    surveyor = Surveyor()
    if not surveyor.add(record):
        [decoded] = Decoder(as_layout(infer_schema(surveyor.survey(), commonest_kind_wins=True))).decode(
            record
        )
        for lines in JsonFormat().chunks(decoded.batch):
            row: Facts = json.loads(lines.data.tobytes())
            for struct in filter(holds_feature_lists, decoded.schema):
                row |= {str(Key(name, True)): steps for name, steps in row.pop(struct.name).items()}
            return row
    return {"b64": base64.b64encode(record.payload(0)).decode()}


def _sample(positions: Sequence[int], recipe: Recipe, outcome: str) -> Facts:
    """One record or, for a pair, both. Of a pair that changed, only the key and what differs are shown."""
    places = [recipe.locate(position) for position in positions]
    rows = [_as_row(_record_at(source.file, offset)) | dict(source.keys) for source, offset in places]
    if outcome == CHANGED:
        left, right = ({name: json.dumps(value) for name, value in row.items()} for row in rows)
        rows = [
            {name: its for name, its in row.items() if name in recipe.by or left.get(name) != right.get(name)}
            for row in rows
        ]
    samples = [
        {"file": source.file.path, "offset": offset, "record": shortened(row)}
        for (source, offset), row in zip(places, rows, strict=True)
    ]
    return samples[0] if len(samples) == 1 else {"left": samples[0], "right": samples[1]}


def _features(surveys: Sequence[Survey], partition_keys: Sequence[Sequence[str]]) -> Facts:
    left, right = (
        {str(key): "/".join(map(str, sorted(kinds))) for key, kinds in survey.kinds().items()}
        | dict.fromkeys(keys, "partition key")
        for survey, keys in zip(surveys, partition_keys, strict=True)
    )
    return {
        ONLY_LEFT: sorted(left.keys() - right.keys()),
        ONLY_RIGHT: sorted(right.keys() - left.keys()),
        "kinds": {
            name: [kind, right[name]]
            for name, kind in left.items()
            if kind and right.get(name, "") not in ("", kind)
        },
    }


def diff_report(
    comparison: Comparison,
    recipe: Recipe,
    disjoint: bool,
    surveys: Sequence[Survey],
    partition_keys: Sequence[Sequence[str]],
    changes: Mapping[int, int],
) -> Facts:
    """`surveys` and `partition_keys` have an item for each side. `changes` counts by each feature's word."""
    has_changes = bool(recipe.by) and not disjoint
    outcomes = [BOTH, ONLY_LEFT, ONLY_RIGHT, *[CHANGED] * has_changes]
    splits = {
        split: {outcome: comparison.counts[split, outcome] for outcome in outcomes}
        for split in sorted({source.split for source in recipe.sources})
    }
    report: Facts = {outcome: sum(its[outcome] for its in splits.values()) for outcome in outcomes}
    if has_changes:
        keys = {*(key for survey in surveys for key in survey.kinds()), *map(Key, recipe.sources[0].keys)}
        counts = Counter({str(key): changes.get(word_for(key, recipe), 0) for key in sorted(keys)})
        report["changed_features"] = dict((+counts).most_common())
    report["splits"] = {name: counts for name, counts in splits.items() if name}
    report["features"] = features = _features(surveys, partition_keys)
    report["samples"] = {
        outcome: [_sample(its, recipe, outcome) for its in comparison.samples.get(outcome, ())]
        for outcome in (outcomes[:1] if disjoint else outcomes[1:])
    }
    report["passed"] = not (report[BOTH] if disjoint else comparison.differs or any(features.values()))
    return report
