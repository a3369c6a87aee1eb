"""Loading BigQuery: checking a table, and running one load job exactly once."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import requests
from google.api_core import exceptions
from google.api_core.retry import if_exception_type
from google.cloud import bigquery

from tfr_beam.errors import DataError, StorageError, counted
from tfr_beam.formats.bigquery_partitions import Arrangement, Partitioning, refuse_other_arrangement
from tfr_beam.formats.bigquery_schema import Field, find_replaced_columns, misfits, original_name, walk
from tfr_beam.formats.bigquery_terms import APPEND, EMPTY, TRUNCATE, TRUNCATE_DATA
from tfr_beam.storage import filesystem
from tfr_beam.transforms.bigquery_client import RETRY, bigquery_client, message_of
from tfr_beam.transforms.bigquery_protections import check_schema_replaceable

MAX_FILES, MAX_BYTES = 10_000, 15 * 10**12
TRIES, FIRST_WAIT_SECONDS = 6, 1.0
_TRANSIENT_REASONS = {
    "backendError",
    "internalError",
    "jobBackendError",
    "jobInternalError",
    "rateLimitExceeded",
}
_TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    exceptions.RetryError,
    requests.RequestException,
)


class Staged(NamedTuple):
    """The files of one load: all in Cloud Storage, or one local file.

    `descriptions` are those that the table's columns had before the load, by lower-case path.
    """

    paths: list[str]
    rows: int
    bytes: int
    fields: list[Field]
    descriptions: Mapping[str, str]


def _get_fields(table: Any) -> list[Field]:
    return [field.to_api_repr() for field in table.schema]


@dataclass(frozen=True)
class Target:
    """A table and how to write it. `billing_project` runs the job."""

    project: str
    dataset: str
    table: str
    disposition: str
    billing_project: str
    arrangement: Arrangement

    def __str__(self) -> str:
        return f"{self.project}:{self.dataset}.{self.table}"

    @property
    def reference(self) -> Any:
        return bigquery.DatasetReference(self.project, self.dataset).table(self.table)

    def client(self) -> AbstractContextManager[Any]:
        roles = f"BigQuery Data Editor on the dataset and BigQuery Job User on {self.billing_project}"
        return bigquery_client(self.billing_project, "write", str(self), roles)

    def check(self, fields: Sequence[Field] | None) -> None:
        """Raise now what would stop the load, as far as it can be known."""
        with self.client() as client:
            self._location(client)
            self._build_load_config(client, fields)

    def fetch_partitioning(self) -> Partitioning | None:
        """Return how the table is partitioned, or None if it is not, or does not exist."""
        with self.client() as client:
            table = self._fetch_table(client)
        return Partitioning.from_properties(table.to_api_repr()) if table else None

    def fetch_descriptions(self) -> dict[str, str]:
        """Return the column descriptions that users wrote, by lower-case path, if the load may drop them."""
        if self.disposition != TRUNCATE:
            return {}
        with self.client() as client:
            table = self._fetch_table(client)
        return {
            path.lower(): column["description"]
            for path, column in walk(_get_fields(table) if table else [])
            if column.get("description") and original_name(column) is None
        }

    def load(self, staged: Staged) -> None:
        """Load the files. Called again with the same ones, it finds the same job and loads nothing twice."""
        if staged.bytes > MAX_BYTES:
            raise DataError(
                f"{staged.bytes:,} bytes are staged, but one load job takes 15 TB; load the input in parts"
            )
        with self.client() as client:
            job = self._run_job(client, staged)
            if job.output_rows != staged.rows:
                raise DataError(
                    f"job {job.job_id} loaded {job.output_rows} rows into {self}, of {staged.rows} staged"
                )
            may_create_table = job.create_disposition != bigquery.CreateDisposition.CREATE_NEVER
            if may_create_table or self.disposition == TRUNCATE:
                self._add_descriptions(client, staged)

    def _add_descriptions(self, client: Any, staged: Staged) -> None:
        """Describe the columns that the load created, since Parquet files carry no descriptions."""
        descriptions = {path.lower(): column.get("description") for path, column in walk(staged.fields)}
        descriptions |= staged.descriptions
        if not any(descriptions.values()):
            return

        def update_schema() -> None:
            table = client.get_table(self.reference, retry=RETRY)
            fields = _get_fields(table)
            missing = [
                (column, description)
                for path, column in walk(fields)
                if not column.get("description") and (description := descriptions.get(path.lower()))
            ]
            for column, description in missing:
                column["description"] = description
            if missing:
                table.schema = fields
                client.update_table(table, ["schema"], retry=RETRY)

        # The update is conditional on the table's ETag, so it never reverts a concurrent change.
        RETRY.with_predicate(if_exception_type(exceptions.PreconditionFailed))(update_schema)()

    def _location(self, client: Any) -> Any:
        try:
            return client.get_dataset(
                bigquery.DatasetReference(self.project, self.dataset), retry=RETRY
            ).location
        except exceptions.NotFound:
            dataset = f"{self.project}:{self.dataset}"
            raise StorageError(
                f"there is no dataset {dataset}; create it with `bq mk --dataset {dataset}`"
            ) from None

    def _fetch_table(self, client: Any) -> Any:
        with suppress(exceptions.NotFound):
            return client.get_table(self.reference, retry=RETRY)
        return None

    def _build_load_config(self, client: Any, fields: Sequence[Field] | None) -> dict[str, Any]:
        """Check the table as it is now, and return the API's load configuration for it.

        If `fields` is None, the checks that depend on the data's columns are skipped.
        """
        requested = self.arrangement.properties(fields) if fields else {}
        # Unlike WRITE_TRUNCATE, WRITE_TRUNCATE_DATA keeps access policies, constraints and descriptions.
        config = {"writeDisposition": TRUNCATE_DATA if self.disposition == TRUNCATE else self.disposition}
        if (table := self._fetch_table(client)) is None:
            return config | requested  # The job creates the table, so a failed job leaves none.
        if self.disposition == EMPTY and (table.num_rows or table.streaming_buffer):
            raise StorageError(f"{self} already has rows; give `write_disposition=` {APPEND} or {TRUNCATE}")
        refuse_other_arrangement(str(self), requested, table.to_api_repr())
        # BigQuery rejects a partitioning or a clustering without the other, so neither is sent.
        config["createDisposition"] = bigquery.CreateDisposition.CREATE_NEVER
        existing_fields = _get_fields(table)
        reasons = list(misfits(fields, existing_fields)) if fields and existing_fields else []
        if self.disposition == TRUNCATE and fields:
            if replaced_columns := find_replaced_columns(fields, existing_fields):
                check_schema_replaceable(client, table, replaced_columns, data_fits=not reasons)
                return config | {"writeDisposition": TRUNCATE}
            if reasons:  # All the table's columns stay, so the only differences are new columns.
                return config | {"schemaUpdateOptions": ["ALLOW_FIELD_ADDITION"]}
        elif reasons:
            raise DataError(
                f"{counted(len(reasons), 'column')} of the data and {self} do not fit:", reasons[:20]
            )
        return config

    def _run_job(self, client: Any, staged: Staged) -> Any:
        """A job's id moves on only when BigQuery says that it failed; a lost answer is asked for again."""
        digest = hashlib.sha256("\n".join([str(self), *sorted(staged.paths)]).encode()).hexdigest()[:40]
        location, failures = self._location(client), 0
        for tried in range(TRIES):
            try:
                job = self._job(client, staged, f"tfr_beam_{digest}_{failures}", location)
                with suppress(exceptions.GoogleAPICallError):
                    job.result()
                if job.state != "DONE":
                    job.reload()
                    raise exceptions.ServiceUnavailable("the load job's state is unknown")
                if not job.error_result:
                    return job
                problem, failures = job.error_result.get("message"), failures + 1
                if job.error_result.get("reason") not in _TRANSIENT_REASONS:
                    raise DataError(f"BigQuery refused to load {self}, which is unchanged: {problem!s:.400}")
            except _TRANSIENT as error:
                problem = message_of(error)
            time.sleep(FIRST_WAIT_SECONDS * 2**tried)
        raise StorageError(
            f"gave up on {self}: {problem}; see job tfr_beam_{digest}_{failures} before you run again"
        )

    def _job(self, client: Any, staged: Staged, job_id: str, location: Any) -> Any:
        with suppress(exceptions.NotFound):
            return client.get_job(job_id, location=location, retry=RETRY)
        config = bigquery.LoadJobConfig.from_api_repr(
            {"load": self._build_load_config(client, staged.fields)}
        )
        config.source_format = "PARQUET"
        parquet = bigquery.ParquetOptions()
        parquet.enable_list_inference = True  # Else BigQuery can store empty arrays and report success.
        config.parquet_options = parquet
        settings = {"job_id": job_id, "location": location, "job_config": config}
        try:
            if filesystem.is_remote(staged.paths[0]):
                return client.load_table_from_uri(staged.paths, self.reference, retry=RETRY, **settings)
            with open(staged.paths[0], "rb") as file:
                return client.load_table_from_file(file, self.reference, size=staged.bytes, **settings)
        except exceptions.Conflict:
            return client.get_job(job_id, location=location, retry=RETRY)
