"""What a load does to an existing BigQuery table: its protections, descriptions and partitions."""

import json
from datetime import UTC, date, datetime, timedelta

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from google.cloud import bigquery

from tests.support.data import example, pipeline, write
from tests.transforms.test_bigquery import answer, is_load
from tfr_beam import DataError, StorageError
from tfr_beam.formats.bigquery_partitions import Arrangement, Partitioning
from tfr_beam.formats.bigquery_schema import RENAMED
from tfr_beam.transforms.bigquery import WriteToBigQuery

POLICY_TAGS = {"policyTags": {"names": ["projects/test/locations/us/taxonomies/1/policyTags/2"]}}
PRIMARY_KEY = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}}


def create_table(dataset, email_properties=None, **table_properties):
    fields = [
        {"name": "id", "type": "INTEGER", "description": "The customer"},
        {"name": "email", "type": "STRING", **(email_properties or {})},
    ]
    reference = {"projectId": "test", "datasetId": dataset.name, "tableId": "t"}
    resource = {"tableReference": reference, "schema": {"fields": fields}, **table_properties}
    dataset.client.create_table(bigquery.Table.from_api_repr(resource))
    dataset.client.query(f"INSERT INTO {dataset.name}.t VALUES (1, 'old')").result()


def add_row_policy(dataset):
    statement = f"CREATE ROW ACCESS POLICY p ON {dataset.name}.t GRANT TO ('allAuthenticatedUsers')"
    dataset.client.query(f"{statement} FILTER USING (id > 0)").result()


def count_row_policies(dataset):
    path = f"/projects/test/datasets/{dataset.name}/tables/t/rowAccessPolicies"
    return len(dataset.client._connection.api_request("GET", path).get("rowAccessPolicies", []))


def load_batches(dataset, batches, **options):
    with pipeline() as p:
        _ = p | beam.Create(batches) | WriteToBigQuery(dataset.table, **options)


def load_row(dataset, row, disposition="WRITE_TRUNCATE"):
    load_batches(dataset, [pa.RecordBatch.from_pylist([row])], write_disposition=disposition)


@pytest.mark.parametrize(
    ("disposition", "row", "expected_row"),
    [
        ("WRITE_TRUNCATE", {"id": 2, "email": "new"}, {"id": 2, "email": "new"}),
        ("WRITE_TRUNCATE", {"id": 2, "email": "new", "a/b": 3}, {"id": 2, "email": "new", "a_b": 3}),
        ("write_truncate_data", {"id": 2}, {"id": 2, "email": None}),
    ],
)
def test_load_replacing_rows_keeps_protections(dataset, disposition, row, expected_row):
    create_table(dataset, POLICY_TAGS)
    add_row_policy(dataset)
    load_row(dataset, row, disposition)
    fields = dataset.fields()
    assert dataset.rows() == [expected_row]
    assert fields["email"].to_api_repr()["policyTags"] == POLICY_TAGS["policyTags"]
    assert count_row_policies(dataset) == 1
    descriptions = {name: field.description for name, field in fields.items() if field.description}
    assert descriptions == {"id": "The customer"} | ({"a_b": RENAMED + "a/b"} if "a/b" in row else {})


@pytest.mark.parametrize(
    ("email_properties", "table_properties", "message"),
    [
        (POLICY_TAGS, {}, "policyTags of email"),
        ({"dataPolicies": [{"name": "mask"}]}, {}, "dataPolicies of email"),
        ({}, PRIMARY_KEY, "tableConstraints"),
    ],
)
def test_load_changing_protected_schema_raises(dataset, email_properties, table_properties, message):
    create_table(dataset, email_properties, **table_properties)
    with pytest.raises(StorageError, match=f"{message}.*WRITE_TRUNCATE_DATA"):
        load_row(dataset, {"id": 2})
    assert dataset.rows() == [{"id": 1, "email": "old"}]


def test_load_changing_schema_with_row_policy_raises(dataset):
    create_table(dataset)
    add_row_policy(dataset)
    with pytest.raises(StorageError, match="row access policies"):
        load_row(dataset, {"id": 2.5, "email": "new"})
    assert count_row_policies(dataset) == 1


def test_load_without_permission_to_list_policies_refuses_only_schema_change(dataset, traffic):
    create_table(dataset)
    traffic.meddle = lambda request, send: (
        answer(403, "accessDenied") if "rowAccessPolicies" in request.url else send()
    )
    load_row(dataset, {"id": 2, "email": "new"})
    with pytest.raises(StorageError, match=r"bigquery\.rowAccessPolicies\.list"):
        load_row(dataset, {"id": 3})
    assert dataset.rows() == [{"id": 2, "email": "new"}]


def test_load_changing_unprotected_schema_keeps_descriptions(dataset):
    create_table(dataset)
    load_row(dataset, {"id": 2.5})
    assert dataset.rows() == [{"id": 2.5}]
    assert dataset.fields()["id"].description == "The customer"


@pytest.mark.parametrize("option", ["--partition_by=id:0:100:10", "--cluster_by=email"])
def test_load_into_existing_table_sends_no_partitioning(tmp_path, cli, dataset, gcs, traffic, option):
    ranges = {"field": "id", "range": {"start": "0", "end": "100", "interval": "10"}}
    create_table(dataset, rangePartitioning=ranges, clustering={"fields": ["email"]})
    source = write(tmp_path / "in", [example(id=2, email="new")])
    flags = "--write_disposition=WRITE_APPEND", "--staging_folder", gcs / "stage", option
    cli("to-bigquery", source, "--table", dataset.table, *flags)
    [request] = filter(is_load, traffic.requests)
    load_config = json.loads(request.body)["configuration"]["load"]
    assert not {"rangePartitioning", "timePartitioning", "clustering"} & set(load_config)


def test_load_rejected_by_service_creates_no_table(dataset, traffic):
    traffic.meddle = lambda request, send: answer(400, "invalid") if is_load(request) else send()
    with pytest.raises(StorageError, match="made up"):
        load_row(dataset, {"id": 1}, "WRITE_EMPTY")
    assert not list(dataset.client.list_tables(dataset.name))


def make_day_batches(day_count):
    days = [date(2000, 1, 1) + timedelta(days=index) for index in range(day_count)]
    return [pa.record_batch({"a/day": days[start : start + 1500]}) for start in range(0, day_count, 1500)]


def test_load_over_partition_limit_raises_before_load_job(dataset, traffic):
    with pytest.raises(DataError, match=r"4,000 partitions.*a_day:month"):
        load_batches(dataset, make_day_batches(4001), partition_by="a/day")
    assert not any(map(is_load, traffic.requests))
    assert not list(dataset.client.list_tables(dataset.name))


def test_load_applies_partition_limit_of_existing_table(dataset):
    load_batches(dataset, make_day_batches(4000), partition_by="a/day")
    with pytest.raises(DataError, match="4,000 partitions"):
        load_batches(dataset, make_day_batches(4001), write_disposition="WRITE_APPEND")
    assert len(dataset.rows()) == 4000


def test_partition_check_is_fused_with_decoding_and_staging(tmp_path, cli, dataset, monkeypatch):
    """In a stage of its own, it would make the runner buffer every batch."""
    stage_names, create_stages = [], FnApiRunner.create_stages

    def record_stages(runner, pipeline_proto):
        context, stages = create_stages(runner, pipeline_proto)
        stage_names.extend(stage.name for stage in stages)
        return context, stages

    monkeypatch.setattr(FnApiRunner, "create_stages", record_stages)
    cli("to-bigquery", write(tmp_path / "in", [example(id=1)]), "--table", dataset.table)
    [stage_name] = [name for name in stage_names if "CollectPartitions0" in name]
    assert "WriteToBigQuery-Pieces" in stage_name
    assert "Decode" in stage_name


TIMES = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=hours) for hours in (0, 0.5, 1, 24, 800, 9000)]


@pytest.mark.parametrize(
    ("partition_by", "values", "expected_count"),
    [
        ("x:hour", TIMES, 5),
        ("x:day", [*TIMES, None], 4),
        ("x:month", TIMES, 3),
        ("x:year", [*TIMES, datetime(1959, 1, 1, tzinfo=UTC), datetime(2160, 1, 1, tzinfo=UTC)], 2),
        ("x:-10:9990:1", [-11, -10, 0, 0, 9989, 9990, None], 3),
        ("x:0:100:10", [0, 9, 10], 2),
    ],
)
def test_find_partitions_counts_distinct_partitions_in_range(partition_by, values, expected_count):
    column_type = "TIMESTAMP" if isinstance(values[0], datetime) else "INTEGER"
    fields = [{"name": "x", "type": column_type, "mode": "NULLABLE"}]
    partitioning = Partitioning.from_properties(Arrangement.of(partition_by, None).properties(fields))
    assert len(partitioning.find_partitions(pa.array(values))) == expected_count
