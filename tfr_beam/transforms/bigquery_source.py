"""A BigQuery table or query as a source of rows, in the parallel streams of one read session."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.api_core import exceptions
from google.cloud import bigquery

from tfr_beam.batches.structs import flat_schema
from tfr_beam.errors import UsageError
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.source import Part, Rows, Settled, Source, Wishes
from tfr_beam.transforms.bigquery_client import RETRY, bigquery_client, credentials, message_of, parse_table

EMULATOR = "BIGQUERY_STORAGE_EMULATOR_HOST"
_ORDERED = re.compile(r"\bORDER\s+BY\b", re.IGNORECASE)


class _Session(NamedTuple):
    schema: pa.Schema
    streams: list[str]


@contextmanager
def _read_client() -> Iterator[Any]:
    import grpc
    from google.cloud.bigquery_storage_v1 import BigQueryReadClient

    if host := os.environ.get(EMULATOR):
        channel = grpc.insecure_channel(
            host.removeprefix("http://"), [("grpc.max_receive_message_length", -1)]
        )
        client = BigQueryReadClient(transport=BigQueryReadClient.get_transport_class("grpc")(channel=channel))
    elif os.environ.get("BIGQUERY_EMULATOR_HOST"):  # Google's client would go to the real service.
        raise UsageError(f"BIGQUERY_EMULATOR_HOST is set, so set {EMULATOR} to that emulator's gRPC address")
    else:
        client = BigQueryReadClient(credentials=credentials())
    with client:
        yield client


@dataclass
class BigQuerySource(Source):
    """One of `table` and `query`. `project` pays, and is the table's own if that names none."""

    project: str
    table: str | None = None
    query: str | None = None

    @property
    def name(self) -> str:
        return self.table or "the query's result"

    def _client(self) -> AbstractContextManager[Any]:
        roles = (
            f"BigQuery Data Viewer on the data, and BigQuery Read Session User and Job User on {self.project}"
        )
        return bigquery_client(self.project, "read", self.name, roles)

    def _reference(self) -> Any:
        project, dataset, table = parse_table(self.table or "")
        return bigquery.DatasetReference(project or self.project, dataset).table(table)

    def _check_table(self, client: Any) -> None:
        table = client.get_table(self._reference(), retry=RETRY)
        if table.table_type in ("VIEW", "MATERIALIZED_VIEW", "EXTERNAL"):
            raise UsageError(f"{self.table} is of the type {table.table_type}, which only `query=` can read")
        legacy_setting = table.to_api_repr().get("timePartitioning", {}).get("requirePartitionFilter")
        if table.require_partition_filter or legacy_setting:
            raise UsageError(
                f"{self.table} requires a partition filter; read it with `query=` and a WHERE clause on "
                "its partitioning column"
            )

    def _check_query(self, client: Any) -> str | None:
        """Validate the query by a dry run, and return the location of its data."""
        try:
            job = client.query(self.query, bigquery.QueryJobConfig(dry_run=True), retry=RETRY)
        except exceptions.BadRequest as error:
            raise UsageError(f"`query=`: {message_of(error)}") from None
        if job.statement_type != "SELECT":
            raise UsageError(f"`query=` must be one SELECT, not {job.statement_type}")
        return job.location  # type: ignore[no-any-return]

    def _create_session(self, table: Any, max_stream_count: int) -> Any:
        with _read_client() as reader:
            return reader.create_read_session(
                parent=f"projects/{self.project}",
                read_session={"table": table.to_bqstorage(), "data_format": "ARROW"},
                max_stream_count=max_stream_count,
            )

    def check(self) -> str | None:
        """Raise what would stop the read, without scanning any data.

        It opens a read session and reads nothing from it, which tests the role Read Session User.

        Returns:
            The location of a query's data, or None for a table.

        Raises:
            UsageError: The table cannot be read directly, or the query is not one valid SELECT.
            StorageError: The table does not exist, or a role is missing.
        """
        with self._client() as client:
            if self.table:
                self._check_table(client)
                self._create_session(self._reference(), 1)
                return None
            location = self._check_query(client)
            probe = client.query("SELECT 1 AS probe", location=location, retry=RETRY)
            probe.result(max_results=0)
            self._create_session(probe.destination, 1)
            return location

    def _run_query(self, client: Any, job_id: str) -> Any:
        """Return the table that holds the result. A repeated call with this `job_id` runs no second query."""
        location = self.check()  # The workers' roles are checked before the query is paid for.
        try:
            job = client.query(self.query, job_id=job_id, location=location, retry=RETRY, job_retry=None)
        except exceptions.Conflict:
            job = client.get_job(job_id, location=location, retry=RETRY)
        job.result(max_results=0)
        return job.destination

    def parts(self) -> list[Part]:
        """One part, whose details are the query's job id.

        A worker calls this once per run, and the runner checkpoints the result. So each launch of a saved
        graph gets its own id, and a retried survey gets the same one.
        """
        return [Part(Entry(self.name, None), details=f"tfr_beam_{uuid.uuid4().hex}")]

    def survey(self, part: Part, only_the_start: bool = False) -> _Session:
        """The streams of a session share one snapshot. Only a single stream keeps a query's order."""
        with self._client() as client:
            table = self._reference() if self.table else self._run_query(client, part.details)
            session = self._create_session(table, int(bool(_ORDERED.search(self.query or ""))))
        schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
        return _Session(schema, [stream.name for stream in session.streams])

    def settle(self, surveys: Sequence[tuple[Part, _Session]], wishes: Wishes) -> Settled:
        [(_, session)] = surveys
        parts = [
            Part(Entry(f"{self.name}, stream {number:04d}", None), details=stream)
            for number, stream in enumerate(session.streams, 1)
        ]
        return Settled(parts, flat_schema(session.schema), [], session.schema)

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        done = 0
        with self._client(), _read_client() as reader:
            for response in reader.read_rows(
                part.details
            ):  # It resumes at its offset after a broken connection.
                if data := response.arrow_record_batch.serialized_record_batch:
                    batch = pa.ipc.read_record_batch(pa.py_buffer(data), settled.types)
                    yield Rows(batch, np.arange(done + 1, (done := done + batch.num_rows) + 1))
