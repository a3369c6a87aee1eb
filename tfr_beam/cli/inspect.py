"""The inspect command's output."""

import json
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from tfr_beam.cli.messages import note
from tfr_beam.codec.known_messages import KINDS
from tfr_beam.errors import DataError, counted, human_size, listed, printable, share_of
from tfr_beam.formats.terminal import aligned, clip
from tfr_beam.inputs.dataset_info import DATASET_INFO
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.dataset import Dataset
from tfr_beam.local.inspection import SAMPLE_VALUES, Facts, Inspection, SampledSet
from tfr_beam.records.framing import OVERHEAD
from tfr_beam.schema.layout import Content, Key, not_in_use

NAME_WIDTH, SAMPLE_WIDTH = 48, 48
EXAMPLES = ("SequenceExample", "Example")


def _set_facts(selection: Selection, its: SampledSet) -> Facts:
    """A `dataset_info.json` is not held against the records here, so its count is not called exact."""
    sample, size = its.sample, sum(file.size or 0 for file in its.files) or its.sample.stored_bytes
    counts = [selection.manifests.records_without_reading(file) for file in its.files]
    if sample.whole or None not in counts:
        records: int | None = sample.records if sample.whole else sum(filter(None, counts))
    elif (stated := selection.total_by_tfds(its.files)) is not None:
        records = stated
    elif sample.bytes and all(file.size is not None for file in its.files):
        records = round(sample.records / sample.bytes * sample.progress_bytes / sample.stored_bytes * size)
    else:
        records = None
    return {
        "name": its.name,
        "files": len(its.files),
        "bytes": size,
        "records": records,
        "records_exact": sample.whole or None not in counts,
        "record_type": its.record_type,
    }


def _facts(selection: Selection, inspection: Inspection, schema: str | None) -> Facts:
    sets, samples = (
        [_set_facts(selection, its) for its in inspection.sets],
        [its.sample for its in inspection.sets],
    )
    counts, sampled = [its["records"] for its in sets], sum(sample.records for sample in samples)
    kinds = {its["record_type"] for its in sets}
    return {
        "files": len(selection.files),
        "bytes": sum(its["bytes"] for its in sets),
        "compression": sorted({name for sample in samples for name in sample.compressions}),
        "records": None if None in counts else sum(counts),
        "records_exact": all(its["records_exact"] for its in sets),
        "sampled": not all(sample.whole for sample in samples),
        "records_sampled": sampled,
        "mean_record_bytes": round(sum(sample.bytes for sample in samples) / sampled - OVERHEAD)
        if sampled
        else 0,
        "record_type": next((kind for kind in EXAMPLES if kind in kinds), "other" if sampled else None),
        "splits": list(selection.splits),
        "sets": sets,
        "partition_keys": list(selection.partitions.keys),
        "schema": schema,
        "passed_over": [entry.path for entry in selection.passed_over],
        "features": list(inspection.features()),
    }


def _shown(value: Any) -> str:
    if not isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return f"[{', '.join([*map(_shown, value[:SAMPLE_VALUES]), *value[SAMPLE_VALUES:]])}]"


def _shape(feature: Facts) -> str:
    fewest, most, steps = (
        feature["fewest_values"],
        feature["most_values"],
        ["steps"] * feature["feature_list"],
    )
    count = str(most) if fewest == most else f"{fewest}..{most}"
    sizes = feature.get("shape", [] if count == "1" and not steps else [count])
    return (
        f"[{', '.join('?' if its is None else str(its) for its in steps + sizes)}]"
        if steps + sizes
        else "scalar"
    )


def _sample(feature: Facts) -> str:
    sample, labels = feature["sample"], feature.get("labels", ())
    if sample is None or "holds" in feature:
        return str(feature.get("holds", ""))
    if "shape" not in feature and _shape(feature) == "scalar":
        sample = sample[0]
    is_label = isinstance(sample, int) and 0 <= sample < len(labels)
    return _shown(sample) + (f" ({labels[sample]})" if is_label else "")


def _feature_row(feature: Facts) -> list[str]:
    share, encoding = feature["presence"], f" ({feature['encoding']})" if "encoding" in feature else ""
    return [
        clip(_name(feature), NAME_WIDTH),
        (feature["type"] or "no kind") + encoding,
        _shape(feature) if feature["type"] else "",
        share_of(share, 1),
        clip(_sample(feature), SAMPLE_WIDTH),
    ]


def _name(feature: Facts) -> str:
    return str(Key(feature["name"], feature["feature_list"]))


def _records(facts: Facts) -> str:
    if facts["records"] is None:
        return "unknown"
    return f"{'' if facts['records_exact'] else 'about '}{facts['records']:,}"


def _kind(record_type: str | None) -> str:
    return "not Examples" if record_type == "other" else record_type or ""


def _set_row(its: Facts) -> list[str]:
    size = human_size(its["bytes"])
    return [
        clip(its["name"], NAME_WIDTH),
        f"{its['files']:,}",
        size,
        _records(its),
        _kind(its["record_type"]),
    ]


def _hints(facts: Facts) -> Iterator[str]:
    """The options that decode what was seen."""
    if tensors := [_name(feature) for feature in facts["features"] if feature.get("is_tensor")]:
        yield f"To decode the tensors, add --tensors {printable(shlex.quote(','.join(tensors)))}"
    for kind in dict.fromkeys(its["record_type"] for its in facts["sets"]):
        if kind in KINDS:
            yield f"To print each record that is {KINDS[kind]}, use tfr-read --message {kind}"
        elif kind == "other":
            yield "To print records that are not Examples, use tfr-read --message any, or --raw"


def _table(facts: Facts) -> Iterator[str]:
    kinds = ", ".join(dict.fromkeys(filter(None, (_kind(its["record_type"]) for its in facts["sets"]))))
    mean = f", {kinds}, {human_size(facts['mean_record_bytes'])} on average" if kinds else ""
    rows = [
        ["Files", f"{facts['files']:,}, {human_size(facts['bytes'])}"],
        ["Compression", ", ".join(facts["compression"])],
        ["Records", _records(facts) + mean],
    ]
    if facts["partition_keys"]:
        rows.append(["Partition keys", listed(facts["partition_keys"])])
    if facts["schema"]:
        rows.append(["Schema", printable(facts["schema"])])
    if facts["passed_over"]:
        rows.append(["Passed over", listed([os.path.basename(path) for path in facts["passed_over"]])])
    if facts["sampled"]:
        rows.append(
            ["Sample", f"what follows is from a sample of {counted(facts['records_sampled'], 'record')}"]
        )
    yield from aligned(rows)
    if facts["splits"] or len(facts["sets"]) > 1:
        yield ""
        heads = ["Split" if facts["splits"] else "Set", "Files", "Size", "Records", "Kind"]
        yield from aligned([heads, *map(_set_row, facts["sets"])])
    if facts["features"]:
        yield ""
        yield from aligned(
            [["Feature", "Type", "Shape", "Present", "Sample"], *map(_feature_row, facts["features"])]
        )
    if labelled := [feature for feature in facts["features"] if "labels" in feature]:
        yield ""
        names = ([clip(_name(its), NAME_WIDTH), listed(its["labels"])] for its in labelled)
        yield from aligned([["Label", "Names, from 0"], *names])
    if hints := list(_hints(facts)):
        yield from ("", *hints)


def _bigquery_schema(data: Dataset) -> list[dict[str, Any]]:
    from tfr_beam.formats.bigquery_schema import staged_schema, table_fields

    if data.resolver.infers_rows:
        sample = data.resolver.preview_sample
        for problem in (*sample.damage, *filter(None, [sample.first_bad])):
            raise DataError(str(problem))
        if not sample.whole:
            note(
                f"inferred from a sample of {counted(sample.records, 'record')}; to-bigquery infers from all"
            )
    layout = data.resolver.resolve_layout(Content.GUESSED_TEXT)
    if layout.unused:
        note(not_in_use(layout.unused))
    return table_fields(staged_schema(layout.arrow_schema()))


def inspect(args: Namespace, data: Dataset) -> None:
    if args.bigquery:
        print(json.dumps(_bigquery_schema(data), indent=2))
        return
    schemas = data.resolver.declared
    if schemas.named:
        data.resolver.decode_options.apply(schemas.named.layout)  # It refuses a name that the schema lacks.
    inspection = Inspection(data.resolver)
    samples = [its.sample for its in inspection.sets]
    damage = [text for sample in samples for text in sample.damage]
    if any(sample.records for sample in samples) or not damage:
        facts = _facts(data.selection, inspection, schemas.common.path if schemas.common else None)
        print(json.dumps(facts, indent=2) if args.json else "\n".join(_table(facts)), flush=True)
    for its in inspection.sets:
        if its.sample.first_bad and its.record_type not in KINDS and not inspection.misfit:
            note(str(its.sample.first_bad))
        due = data.selection.total_by_tfds(its.files)
        if its.sample.whole and not its.sample.damage and due not in (None, its.sample.records):
            note(f"{its.name} has {counted(its.sample.records, 'record')}, but {DATASET_INFO} says {due:,}")
    if faults := damage + [str(inspection.misfit)] * bool(inspection.misfit):
        raise DataError(faults[0], faults[1:])
