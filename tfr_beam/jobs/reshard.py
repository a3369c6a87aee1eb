"""The reshard job."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import apache_beam as beam

from tfr_beam.analysis.fingerprints.rows import Recipe, sources_of
from tfr_beam.errors import UsageError, quoted
from tfr_beam.inputs.finding import Selection
from tfr_beam.jobs import tfrecord_writing
from tfr_beam.jobs.asked import decoding_of
from tfr_beam.jobs.carrying import carry_over
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.summary import (
    Outcome,
    conversion,
    shards_written,
)
from tfr_beam.local.sampling import check_key_names
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Content
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import NONE, split_suffix
from tfr_beam.transforms.blocks import AsBlocks, AsRecords
from tfr_beam.transforms.choosing import LOOK_AHEAD, Chooser, Rewrite
from tfr_beam.transforms.dead_letters import Discarding
from tfr_beam.transforms.duplicates import DropMarked, duplicates_among
from tfr_beam.transforms.fingerprints import SpillFingerprints
from tfr_beam.transforms.progress import FINGERPRINTING
from tfr_beam.transforms.read_examples import chosen_records
from tfr_beam.transforms.reading import ReadBlocks, single_value
from tfr_beam.writing.destination import Destination

REMOTE_PROBES = 3


def _input_compressions(selection: Selection) -> set[str]:
    """Remote files cost a request each, so a few of each suffix speak for the rest."""
    by_suffix = defaultdict(list)
    for file in selection.files:
        if file.size:
            by_suffix[filesystem.is_remote(file.path), split_suffix(file.name)[1]].append(file)
    found = set()
    for (remote, _), group in by_suffix.items():
        for file in group[:: -(-len(group) // REMOTE_PROBES) if remote else 1]:
            found.add(selection.catalog.glance(file).compression)
    return found


def _deduplicated(
    job: Context, chooser: Chooser, records: beam.PCollection, scratch: Destination
) -> beam.PCollection:
    """An earlier read of the same records finds the duplicates, so no copy of them is needed."""
    selection, by = job.selection, tuple(job.args.dedup_by or ())
    check_key_names(
        "dedup_by", [name for name in by if name not in selection.partitions.keys], selection.files
    )
    recipe = Recipe(
        sources_of(selection, selection.has_several_splits, selection.partitions.keys), by, not by
    )
    read = ReadBlocks(None, job.args.splittable, phase=FINGERPRINTING).with_error_handler(
        job.handler and Discarding()
    )
    earlier = single_value(job.pipeline, "Inputs", selection) | f"{LOOK_AHEAD}ForDuplicates" >> read
    earlier = chooser.sifted(earlier | "EarlierRecords" >> beam.ParDo(AsRecords()), looking_ahead=True)
    spills = (
        earlier
        | "EarlierBlocks" >> AsBlocks()
        | SpillFingerprints(recipe, scratch).with_error_handler(job.handler)
    )
    kept = records | AsBlocks() | beam.ParDo(DropMarked(), recipe, duplicates_among(spills, scratch))
    return kept | beam.ParDo(AsRecords())


def build(job: Context) -> None:
    args, compression = job.args, job.args.compression
    if compression is None:
        found = _input_compressions(job.selection)
        compression = next(iter(found)) if len(found) == 1 else NONE
        if len(found) > 1:
            job.notes.append("The inputs' compressions differ, so the output has none; see --compression")
    if not (args.where or args.select) and decoding_of(args) != (None, Choices()):
        raise UsageError("reshard copies records as they are, so a schema's options need --where or --select")
    if args.split_by in job.selection.partitions.keys and not args.select:
        raise UsageError(
            f"--split_by names the partition key {quoted(args.split_by)}, which the records do not store; "
            "add --select '*' to write the keys into the records"
        )
    writer = tfrecord_writing.writer_of(job, compression)
    job.keep_apart(partitions_too=not args.select)
    job.split_rule = None if args.select else writer.split_rule  # `--check` tries it on the input's records.
    chooser = job.chooser(decodes=bool(args.select))
    job.place(writer, partial(carry_over, job))
    records = chosen_records(job.pipeline, chooser)
    if args.dedup or args.dedup_by:
        records = _deduplicated(job, chooser, records, writer.output_files.destinations[0])
    if args.select:
        layout = job.noted(chooser.layout(Content.NOT_SAID, as_stored=True))
        records |= Rewrite(layout, args.round_floats).with_error_handler(job.handler)
    _ = records | writer


def summary(job: Context, outcome: Outcome) -> Iterator[str]:
    return conversion(job, outcome, *shards_written(job, outcome))
