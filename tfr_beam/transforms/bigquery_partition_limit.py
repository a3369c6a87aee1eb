"""Failing a BigQuery load that spans too many partitions, while its rows are being staged."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.batches.checks import batches_of
from tfr_beam.formats.bigquery_partitions import Arrangement, Partitioning
from tfr_beam.formats.bigquery_schema import staged_schema, table_fields
from tfr_beam.transforms.bigquery_load import Target
from tfr_beam.transforms.fingerprints import gathered

_BundlePartitions = tuple[Partitioning, set[int]]


class _CollectPartitions(beam.DoFn):
    """Emits the partitions of each bundle, and fails as soon as one bundle alone exceeds the limit."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement

    def start_bundle(self) -> None:
        self._schema: pa.Schema | None = None
        self._partitioning: Partitioning | None = None
        self._column_index: int | None = None
        self._partitions: set[int] = set()

    def _resolve_column(self, schema: pa.Schema, table_partitioning: Partitioning | None) -> None:
        fields = table_fields(staged_schema(schema))
        self._schema = schema
        self._partitioning = table_partitioning or Partitioning.from_properties(
            self._arrangement.properties(fields)
        )
        indices = {field["name"].lower(): index for index, field in enumerate(fields)}
        self._column_index = indices.get(self._partitioning.column.lower()) if self._partitioning else None

    def process(self, element: Any, table_partitioning: Partitioning | None) -> None:
        if table_partitioning is None and self._arrangement.column is None:
            return
        for batch in batches_of(element):
            if self._schema is None or not batch.schema.equals(self._schema):
                self._resolve_column(batch.schema, table_partitioning)
            if self._partitioning and self._column_index is not None:
                self._partitions |= self._partitioning.find_partitions(batch.column(self._column_index))
                self._partitioning.check_partition_count(len(self._partitions))

    def finish_bundle(self) -> Iterator[Any]:
        if self._partitions:
            yield GlobalWindows.windowed_value((self._partitioning, self._partitions))


def _fetch_partitioning(_: Any, target: Target) -> Partitioning | None:
    return target.fetch_partitioning()


def _check_total(_: Any, *branches: Iterable[_BundlePartitions]) -> bool:
    all_partitions: set[int] = set()
    for branch in branches:
        for partitioning, partitions in branch:
            all_partitions |= partitions
            partitioning.check_partition_count(len(all_partitions))
    return True


def check_partition_limit(branches: Sequence[beam.PCollection], target: Target) -> beam.PCollection:
    """Add the steps that count the partitions that a load would modify.

    Args:
        branches: The batches that are being staged.
        target: The table. Its own partitioning applies if it exists, and otherwise the requested one.

    Returns:
        One element, once the count is known to be within the limit. Otherwise the pipeline fails.
    """
    start = branches[0].pipeline | "StartPartitionCheck" >> beam.Impulse()
    partitioning = start | "FetchPartitioning" >> beam.Map(_fetch_partitioning, target).with_output_types(Any)
    partitions = [
        batches
        | f"CollectPartitions{index}"
        >> beam.ParDo(_CollectPartitions(target.arrangement), AsSingleton(partitioning)).with_output_types(
            Any
        )
        for index, batches in enumerate(branches)
    ]
    end = branches[0].pipeline | "StartPartitionTotal" >> beam.Impulse()
    return end | "CheckPartitionTotal" >> beam.Map(_check_total, *gathered("Partitions", partitions))
