"""From BigQuery, and into partitioned tables, through the real clients and an emulator."""

from datetime import UTC, date, datetime

import pytest
from google.api_core import exceptions
from google.cloud.bigquery_storage_v1 import BigQueryReadClient

from tests.support.data import RETRIED, example, write
from tests.support.tables import expected
from tfr_beam import Dataset, StorageError, UsageError
from tfr_beam.tables.source import Wishes
from tfr_beam.transforms.bigquery_source import BigQuerySource


def make_table(dataset, query):
    dataset.client.query(f"CREATE TABLE `test.{dataset.name}.t` AS {query}").result()


def test_a_table_of_each_type(convert, dataset):
    make_table(
        dataset,
        "SELECT 1 AS i, true AS b, CAST(0.5 AS FLOAT64) AS f, 'é' AS s, FROM_HEX('ff') AS y, "
        "CAST(NULL AS INT64) AS n, TIMESTAMP '1970-01-01 00:00:01+00' AS t, DATE '1970-01-03' AS d, "
        "NUMERIC '1.25' AS m, [1, 2] AS l, "
        "STRUCT(7 AS x) AS a, [STRUCT('p' AS k), STRUCT('q' AS k)] AS r",
    )
    row = {"i": 1, "b": 1, "f": 0.5, "s": "é", "y": b"\xff", "t": 10**6, "d": 2, "m": 1.25, "l": [1, 2]}
    assert convert("--table", dataset.table).rows() == expected(row | {"a/x": 7, "r/k": ["p", "q"]})


@pytest.mark.parametrize("option", ["--table", "--query"])
def test_each_row_once_from_several_streams_with_retried_bundles(convert, dataset, option):
    make_table(dataset, "SELECT id FROM UNNEST(GENERATE_ARRAY(0, 249999)) AS id")
    named = dataset.table if option == "--table" else f"SELECT id FROM {dataset.name}.t"
    result = convert(option, named, "--project=test", "--where=id <> 5", *RETRIED)
    ids = Dataset(result.folder / "out").to_arrow()["id"].to_pylist()
    assert sorted(ids) == [n for n in range(250_000) if n != 5]


def test_a_query_keeps_its_order_and_may_be_empty(convert, dataset):
    query = "SELECT id FROM UNNEST([1, 3, 2]) AS id {}"
    assert convert("--query", query.format("ORDER BY id DESC"), "--project=test").rows() == expected(
        {"id": 3}, {"id": 2}, {"id": 1}
    )
    assert convert("--query", query.format("WHERE id > 9"), "--project=test").rows() == []


def test_what_is_refused_before_any_work(convert, dataset):
    assert "cannot read" in convert("--table", dataset.table, status=1).said
    make_table(dataset, "SELECT 1 AS id")
    assert "--query" in convert("--query=SELEKT 1", "--project=test", status=2).said
    said = convert("--query", f"DELETE FROM {dataset.name}.t WHERE true", "--project=test", status=2).said
    assert "one SELECT" in said and dataset.rows() == [{"id": 1}]


def test_to_tfrecord_numeric_that_float32_would_round_fails(convert, dataset):
    make_table(dataset, "SELECT NUMERIC '123456789' AS id")
    assert "--round_floats" in convert("--table", dataset.table, status=1).said


def read_ids(source, part):
    settled = source.settle([(part, source.survey(part))], Wishes())
    batches = [rows.batch for stream in settled.parts for rows in source.read(stream, settled)]
    return sorted(value for batch in batches for value in batch["id"].to_pylist())


def test_query_source_reruns_query_for_new_run_but_not_for_retry(dataset):
    make_table(dataset, "SELECT 1 AS id")
    source = BigQuerySource("test", query=f"SELECT id FROM {dataset.name}.t")
    [first_run_part] = source.parts()
    assert read_ids(source, first_run_part) == [1]
    dataset.client.query(f"INSERT INTO {dataset.name}.t VALUES (2)").result()
    assert read_ids(source, first_run_part) == [1]
    assert read_ids(source, *source.parts()) == [1, 2]


def test_source_check_table_requiring_partition_filter_raises(dataset):
    options = "PARTITION BY day OPTIONS (require_partition_filter = true)"
    dataset.client.query(f"CREATE TABLE {dataset.name}.t (day DATE) {options}").result()
    with pytest.raises(UsageError, match="requires a partition filter; read it with `query=`"):
        BigQuerySource("test", dataset.table).check()


@pytest.mark.parametrize("is_query", [False, True])
def test_source_check_without_read_session_role_raises(dataset, monkeypatch, is_query):
    def deny_session(*_, **__):
        raise exceptions.PermissionDenied("the user does not have 'bigquery.readsessions.create' permission")

    make_table(dataset, "SELECT 1 AS id")
    monkeypatch.setattr(BigQueryReadClient, "create_read_session", deny_session)
    arguments = {"query": f"SELECT id FROM {dataset.name}.t"} if is_query else {"table": dataset.table}
    with pytest.raises(StorageError, match="Read Session User"):
        BigQuerySource("test", **arguments).check()


@pytest.fixture
def load(tmp_path, cli, dataset):
    path = write(tmp_path / "in", [example({"at/us": 86_400_000_000 * n, "user/id": n}) for n in range(3)])
    time = 'make_timestamp("at/us")'
    select = f'"user/id", {time} AS seen, {time}::DATE AS day, "at/us" > 0 AS late'

    def run(*more, status=0):
        return cli(
            "to-bigquery", path, "--table", dataset.table, "--select", select, *more, status=status
        ).err

    return run


def test_a_partitioned_and_clustered_load_and_an_append(load, dataset):
    options = "--partition_by=seen:month", "--cluster_by=user/id,late"
    load(*options)
    load(*options, "--write_disposition=WRITE_APPEND")
    load("--write_disposition=WRITE_APPEND")
    table = dataset.client.get_table(f"{dataset.name}.t")
    assert (table.time_partitioning.field, table.time_partitioning.type_) == ("seen", "MONTH")
    assert table.clustering_fields == ["user_id", "late"]
    assert [its.field_type for its in table.schema] == ["INTEGER", "TIMESTAMP", "DATE", "BOOLEAN"]
    last = {"user_id": 2, "seen": datetime(1970, 1, 3, tzinfo=UTC), "day": date(1970, 1, 3), "late": True}
    assert dataset.rows("user_id")[6:] == [last] * 3
    said = load("--partition_by=day", "--write_disposition=WRITE_TRUNCATE", status=1)
    assert "exists and has seen:month" in said and len(dataset.rows()) == 9


def test_a_range_of_integers(load, dataset):
    load("--partition_by=user_id:0:100:10")
    ranges = dataset.client.get_table(f"{dataset.name}.t").range_partitioning
    assert (ranges.field, ranges.range_.end, ranges.range_.interval) == ("user_id", 100, 10)


@pytest.mark.parametrize(
    "option",
    ["--partition_by=late", "--partition_by=day:hour", "--cluster_by=nope", "--cluster_by=a,b,c,d,e"],
)
def test_a_wrong_arrangement_makes_no_table(load, dataset, option):
    assert option.partition("=")[0] in load(option, status=2)
    assert not list(dataset.client.list_tables(dataset.name))
