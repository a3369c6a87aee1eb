"""Writing record batches to BigQuery: staged Parquet, then one load job."""

import os
import tempfile
import uuid
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import pyarrow.parquet as pq
from apache_beam.metrics.metric import Lineage
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

from tfr_beam.errors import DataError, UsageError
from tfr_beam.formats.bigquery_partitions import Arrangement
from tfr_beam.formats.bigquery_schema import StagingFormat, renamings, staged_schema, table_fields
from tfr_beam.formats.bigquery_terms import DISPOSITIONS, EMPTY
from tfr_beam.formats.parquet import open_parquet
from tfr_beam.schema.layout import Layout
from tfr_beam.storage import filesystem
from tfr_beam.transforms import bigquery_load
from tfr_beam.transforms.bigquery_client import parse_table
from tfr_beam.transforms.bigquery_load import Staged, Target
from tfr_beam.transforms.bigquery_partition_limit import check_partition_limit
from tfr_beam.transforms.decoding import layout_argument
from tfr_beam.transforms.element_types import TABULAR, Taking
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.reporting import count, report_names
from tfr_beam.transforms.runners import workers_are_remote
from tfr_beam.transforms.shards import assemble_shards
from tfr_beam.transforms.tabular import convert_to_batches, write_batch_pieces
from tfr_beam.writing.commit import ShardSet
from tfr_beam.writing.destination import Destination, Replaces
from tfr_beam.writing.output import Output
from tfr_beam.writing.plan import Sharding


def _describe(sets: list[ShardSet], target: Target) -> Staged:
    [(_, files)] = sets
    with open_parquet(files[0].path, files[0].bytes) as file:
        fields = table_fields(pq.read_schema(file))
    row_count, byte_count = sum(file.records for file in files), sum(file.bytes for file in files)
    return Staged([file.path for file in files], row_count, byte_count, fields, target.fetch_descriptions())


def _load(staged: Staged, target: Target, staging: Destination) -> str:
    try:
        target.load(staged)
    except (DataError, UsageError):  # Trying again cannot help.
        staging.remove_temporary_files()
        raise
    count("rows_loaded", staged.rows)
    report_names("columns_renamed", renamings(staged.fields))
    Lineage.sinks().add("bigquery", target.project, target.dataset, target.table)
    return str(target)


def _clean_up(table: str, staging: Destination) -> str:
    staging.remove_temporary_files()
    return table


class WriteToBigQuery(Taking):
    """Load record batches, dicts or Rows into a table, atomically and exactly once, and give its name.

        batches | WriteToBigQuery("project:dataset.table", write_disposition="WRITE_APPEND")

    Args:
        table: `project:dataset.table`, or with dots. The dataset must exist.
        write_disposition: `WRITE_EMPTY` refuses a table that has rows. `WRITE_APPEND` adds to them.
            `WRITE_TRUNCATE_DATA` replaces the rows. `WRITE_TRUNCATE` replaces the rows and the columns, but
            refuses to drop or change a column if that would remove an access policy or a constraint.
        partition_by: A date or timestamp column, with `:hour`, `:day`, `:month` or `:year` if not by day; or
            an integer one as `NAME:START:END:STEP`. A table that exists must be partitioned so.
        cluster_by: Up to four columns. A table that exists must be clustered so.
        staging_folder: Where Parquet is staged. By default the pipeline's gs:// `temp_location`, or else
            this machine, from which it is uploaded.
        schema: As `DecodeExamples` takes it. It lets `validate` cover the columns, and makes a table even
            when there are no rows.
        validate: Check the dataset and the table while the graph is built.
    """

    takes = TABULAR

    def __init__(
        self,
        table: str,
        *,
        write_disposition: str = EMPTY,
        partition_by: str | None = None,
        cluster_by: Iterable[str] | None = None,
        staging_folder: filesystem.PathLike | None = None,
        schema: Any = None,
        validate: bool = True,
    ) -> None:
        super().__init__()
        self._table, self._disposition = parse_table(table), write_disposition.upper()
        if self._disposition not in DISPOSITIONS:
            raise UsageError(
                f"write_disposition must be one of {', '.join(DISPOSITIONS)}, not {write_disposition!r}"
            )
        self._arrangement = Arrangement.of(partition_by, cluster_by)
        self._folder = None if staging_folder is None else filesystem.normalise(staging_folder)
        self._schema, self._validate, self._name = schema, validate, f"tfr_beam-{uuid.uuid4().hex}"

    def staging(self, options: PipelineOptions) -> Destination:
        temporary = options.view_as(GoogleCloudOptions).temp_location or ""
        folder = self._folder or (temporary if temporary.startswith("gs://") else tempfile.gettempdir())
        if not folder.startswith("gs://") and (filesystem.is_remote(folder) or workers_are_remote(options)):
            raise UsageError(
                "BigQuery loads from Cloud Storage here: give a gs:// `staging_folder=` or `temp_location=`"
            )
        prefix, private = os.path.join(folder, self._name), not filesystem.is_remote(folder)
        return Destination(prefix, ".parquet", private=private, replaces=Replaces.ALL)

    def target(self, options: PipelineOptions) -> Target:
        cloud, (project, dataset, table) = options.view_as(GoogleCloudOptions), self._table
        if not (project := project or cloud.project):
            raise UsageError(f"the table {dataset}.{table} needs a project: write project:dataset.table")
        return Target(
            project,
            dataset,
            table,
            self._disposition,
            cloud.project or project,
            self._arrangement,
        )

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        options, layout = batches.pipeline.options, layout_argument(self._schema)
        target, staging = self.target(options), self.staging(options)
        if self._validate:
            target.check(
                table_fields(staged_schema(layout.arrow_schema())) if isinstance(layout, Layout) else None
            )
        sharding = Sharding(count=1) if staging.private else Sharding(most=bigquery_load.MAX_FILES)
        output = Output(StagingFormat(), [staging], sharding)
        branches = convert_to_batches(batches, self._schema)
        ledger_of(batches.pipeline).add_signal(check_partition_limit(branches, target))
        staged = assemble_shards(write_batch_pieces(branches, output), output, layout)
        # Each Reshuffle fixes a step's input, so that a retry of that step sees the same files.
        return (
            ledger_of(batches.pipeline).cleared(staged)
            | "Describe" >> beam.Map(_describe, target).with_output_types(Any)
            | "Staged" >> beam.Reshuffle()
            | "Load" >> beam.Map(_load, target, staging)
            | "Loaded" >> beam.Reshuffle()
            | "CleanUp" >> beam.Map(_clean_up, staging)
        )

    def display_data(self) -> dict[str, Any]:
        return {"table": ".".join(filter(None, self._table)), "write_disposition": self._disposition}
