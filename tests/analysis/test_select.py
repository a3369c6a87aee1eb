"""`select`: what is passed through, what is computed, and what is refused."""

import datetime
import math

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tfr_beam
from tests.support.data import (
    HARD,
    RETRIED,
    TWO_PROCESSES,
    example,
    json_rows,
    numbered,
    pipeline,
    protobuf_row,
    put,
    shards,
    tf_read_all,
    write,
)
from tfr_beam import DataError, Dataset, UsageError

PAYLOADS, ROWS = numbered(600)


def contents(payloads):
    return list(map(protobuf_row, payloads))


def test_a_star_keeps_every_value_and_kind(tmp_path, reshard):
    write(tmp_path / "in", HARD)
    reshard(
        "--select", '* EXCLUDE (X) RENAME ("a.b" AS dotted, "s/t" AS st)', "--where", "x IS NULL OR x > 0"
    )
    expected = [protobuf_row(payload) for payload in HARD]
    features, lists = expected[0]
    features["dotted"], lists["st"] = features.pop("a.b"), lists.pop("s/t")
    del features["X"]
    assert [protobuf_row(payload) for payload in tf_read_all(tmp_path / "out")] == expected


@pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES])
def test_every_interface_computes_what_python_does(tmp_path, cli, reshard, flags):
    path = write(tmp_path / "in", PAYLOADS)
    select = "* EXCLUDE (name) REPLACE (list_transform(xs, lambda x: x * 2) AS xs), len(name) AS size"
    expected = [{"id": row["id"], "xs": [2 * x for x in row["xs"]], "size": len(row["name"])} for row in ROWS]
    reshard("--select", select, *flags)
    assert contents(tf_read_all(tmp_path / "out")) == contents(map(example, expected))
    cli("to-json", path, "--output", f"{tmp_path}/json/", "--select", select, *flags)
    assert json_rows(tmp_path / "json") == cli("read", path, "--select", select).rows == expected
    assert Dataset(path, select=select).to_arrow().to_pylist() == expected


def test_a_nan_stays_where_it_is_passed_through(tmp_path):
    path = write(tmp_path / "in", [example(f=math.nan, fs=[1.0, math.nan])])
    [row] = Dataset(path, select="f, coalesce(f, 7) AS filled, list_reverse(fs) AS fs").to_arrow().to_pylist()
    assert str(row) == "{'f': nan, 'filled': 7.0, 'fs': [nan, 1.0]}"


def test_a_nan_stays_in_a_computed_feature_list(tmp_path, reshard):
    write(tmp_path / "in", [example(lists={"g": [math.nan, 1.0]})])
    reshard("--select", "* REPLACE (list_reverse(g) AS g)")
    assert contents(tf_read_all(tmp_path / "out")) == contents([example(lists={"g": [1.0, math.nan]})])


def test_a_division_by_zero_is_null(tmp_path):
    path = write(tmp_path / "in", [example(a=a, n=0) for a in (1.0, 0.0)])
    table = Dataset(path, where="1 // n IS NULL", select="a / n AS x, 1 % n AS y").to_arrow()
    assert table.to_pylist() == [{"x": None, "y": None}] * 2


def test_an_integer_beside_a_float_is_not_rounded(tmp_path):
    path = write(tmp_path / "in", [example(t=1_700_000_050, g=1.0, gs=[0.1, 2.0])])
    data = Dataset(path, where="t + g > t AND (gs[1] = 0.1) = (t > 0)", select="t + g AS a, t + gs[2] AS b")
    assert data.to_arrow().to_pylist() == [{"a": 1_700_000_051, "b": 1_700_000_052}]


def test_computed_types_reach_parquet_and_json(tmp_path, cli):
    path = write(tmp_path / "in", [example(n=86_400_000_000)])
    select = "n > 0 AS yes, make_timestamp(n) AS moment, make_timestamp(n)::DATE AS day, 1.5 AS half, n + 1"
    cli("to-parquet", path, "--output", f"{tmp_path}/out/", "--select", select)
    moment = datetime.datetime(1970, 1, 2)
    assert pq.read_table(shards(tmp_path / "out")[0]).to_pylist() == [
        {"yes": True, "moment": moment, "day": moment.date(), "half": 1.5, "(n + 1)": 86_400_000_001}
    ]
    [row] = cli("read", path, "--select", select).rows
    assert row["yes"] is True and row["day"] == "1970-01-02" and row["moment"].startswith("1970-01-02")


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("*, id + 1 AS id", "REPLACE"),
        ("* EXCLUDE (nmae)", "did you mean name?"),
        ("* EXCLUDE (id, name, xs)", "leaves no column"),
        ("sum(id)", "many records"),
        ("DISTINCT id", "no clause"),
        ("{'a': id} AS s", "cannot have the type"),
        ("COLUMNS('i.*')", "`*` can only"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, reshard, select, message):
    write(tmp_path / "in", PAYLOADS)
    assert message in reshard("--select", select, status=2).err and not (tmp_path / "out").exists()


def test_a_record_that_it_fails_on_is_bad(tmp_path, reshard):
    path = write(tmp_path / "in", [example(a=its) for its in ("1", "x", "3")])
    with pytest.raises(DataError, match=r"offset \d+.*fails on it"):
        Dataset(path, select="a::INT AS a").to_arrow()
    with pytest.raises(DataError, match="a null in it"):
        Dataset(path, select="[TRY_CAST(a AS INT)] AS a").to_arrow()
    reshard("--select", "a::INT AS a", "--dead_letter", f"{tmp_path}/bad/")
    assert tf_read_all(tmp_path / "out") == [example(a=1), example(a=3)]
    assert [letter["offset"] for letter in json_rows(tmp_path / "bad")] == [len(example(a="1")) + 16]


def test_partition_keys_are_written_in_and_the_schema_stays_behind(tmp_path, reshard):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/a", [example(id=day)])
    put(tmp_path / "in/schema.pbtxt", "feature { name: 'id' type: INT }")
    assert "schema.pbtxt" in reshard("--select", "*").err
    assert contents(tf_read_all(tmp_path / "out")) == contents(example(id=day, day=day) for day in (1, 2))
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_the_transform_on_records_and_on_batches(tmp_path):
    path, select = write(tmp_path / "in", PAYLOADS[:5]), "id + 1 AS next"
    with pipeline() as p:
        batches = p | beam.Create([pa.record_batch({"id": [1, 2]})]) | tfr_beam.SelectColumns(select)
        assert_that(batches | tfr_beam.ToRows(), equal_to([{"next": 2}, {"next": 3}]), label="Batches")
        for name, records in {
            "Step": p | "a" >> tfr_beam.ReadFromTFRecord(path) | "b" >> tfr_beam.SelectColumns(select),
            "Reader": p | "c" >> tfr_beam.ReadFromTFRecord(path, select=select),
        }.items():
            assert_that(records, equal_to([example(next=n + 1) for n in range(5)]), label=name)
    with pytest.raises(UsageError, match="syntax error"):
        tfr_beam.SelectColumns("id +")
