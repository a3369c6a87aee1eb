"""The infer-schema job."""

import os
from collections.abc import Iterator
from contextlib import suppress

import apache_beam as beam

from tfr_beam.errors import DataError, counted
from tfr_beam.jobs.context import Context
from tfr_beam.jobs.single_files import claim_file, save_file
from tfr_beam.jobs.summary import (
    Outcome,
    what_was_read,
    what_was_set_aside,
)
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Column, Key, Layout
from tfr_beam.schema.loading import IN_A_FOLDER, MAX_BYTES, Schema, schema_bytes
from tfr_beam.schema.sources import as_layout
from tfr_beam.schema.to_schema import build_tagged_schema
from tfr_beam.storage import filesystem
from tfr_beam.transforms.decoding import chosen_layout
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.reporting import count
from tfr_beam.writing.destination import resolve_prefix
from tfr_beam.writing.schema_file import is_generated


def _find_shaped_columns(job: Context) -> dict[Key, Column]:
    """Return the nested columns of a schema that was written with the shards, which records do not show."""
    with suppress(DataError):  # The job may be run to replace a damaged schema.
        if (common := job.schemas.common) and is_generated(filesystem.read_bytes(common.path, MAX_BYTES)):
            return {column.key: column for column in common.layout.columns if column.is_nested}
    return {}


def _save(schema: Schema, path: str, choices: Choices, overwrite: bool, shaped: dict[Key, Column]) -> str:
    if shaped:
        inferred = as_layout(schema).columns
        schema = build_tagged_schema(Layout.of(shaped.get(column.key, column) for column in inferred))
    columns = chosen_layout(schema, choices).columns
    if not columns:
        raise DataError("the input has no features, so there is no schema to write")
    save_file(path, schema_bytes(schema, path), overwrite)
    count("features_inferred", len(columns))
    return path


def build(job: Context) -> None:
    path = filesystem.normalise(job.args.output)
    if resolve_prefix(path) != filesystem.beside(path, os.path.basename(path)):
        path = os.path.join(path, IN_A_FOLDER)
    job.result = claim_file(job, "output", path)
    schema = ledger_of(job.pipeline).cleared(job.pipeline | job.infer(job.handler))
    _ = schema | beam.Map(
        _save, path, job.resolver.spec.decode_options, job.args.overwrite, _find_shaped_columns(job)
    )


def summary(job: Context, outcome: Outcome) -> Iterator[str]:
    counts = outcome.counts
    records = counts["records_surveyed"] + counts["bad_records"]  # Inference counts only the good ones.
    yield from what_was_read(job, outcome, records)
    yield f"Wrote a schema of {counted(counts['features_inferred'], 'feature')} to {job.result}"
    yield from what_was_set_aside(job, outcome, records, counts["bytes_surveyed"])
