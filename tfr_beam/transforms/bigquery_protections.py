"""What a BigQuery table loses when a load replaces its schema."""

from collections.abc import Sequence
from typing import Any

from google.api_core import exceptions

from tfr_beam.errors import StorageError, listed
from tfr_beam.formats.bigquery_schema import walk
from tfr_beam.formats.bigquery_terms import TRUNCATE, TRUNCATE_DATA
from tfr_beam.transforms.bigquery_client import RETRY

_COLUMN_PROTECTIONS = ("policyTags", "dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")


def _is_set(value: Any) -> bool:
    """BigQuery reports a removed protection as an empty container, such as `{"names": []}`."""
    return any(map(_is_set, value.values())) if isinstance(value, dict) else bool(value)


def _find_protection(client: Any, table: Any) -> str | None:
    """Return a phrase that names one protection of `table`, or None if it certainly has none."""
    resource = table.to_api_repr()
    for path, column in walk(resource["schema"]["fields"]):
        for key in _COLUMN_PROTECTIONS:
            if _is_set(column.get(key)):
                return f"the {key} of {path}"
    if _is_set(resource.get("tableConstraints")):
        return "its tableConstraints"
    try:  # Google's client has no method for this endpoint.
        response = client._call_api(RETRY, method="GET", path=f"{table.path}/rowAccessPolicies")
    except exceptions.Forbidden:
        return (
            "any row access policies that it has (checking for them needs the permission "
            "bigquery.rowAccessPolicies.list, which BigQuery Data Owner grants)"
        )
    return "its row access policies" if response.get("rowAccessPolicies") else None


def check_schema_replaceable(
    client: Any, table: Any, replaced_columns: Sequence[str], *, data_fits: bool
) -> None:
    """Check that WRITE_TRUNCATE would remove no access policy or constraint from a table.

    Args:
        client: A BigQuery client.
        table: The existing table.
        replaced_columns: The table's columns that the load would drop or change.
        data_fits: Whether the data could be loaded into the table's present columns.

    Raises:
        StorageError: The table has a protection, or its row access policies cannot be listed.
    """
    if (protection := _find_protection(client, table)) is None:
        return
    remedy = (
        f"use `write_disposition=` {TRUNCATE_DATA} to keep those columns"
        if data_fits
        else "make the data's columns match with `select=`"
    )
    raise StorageError(
        f"{TRUNCATE} would drop or change {listed(replaced_columns)} in {table.reference}, and replacing "
        f"the schema would remove {protection}; {remedy}, or alter or drop the table first"
    )
