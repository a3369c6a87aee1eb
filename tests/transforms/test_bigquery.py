"""Loading BigQuery, through the real client and an emulator."""

import io
import json
import math
import re
import tempfile
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import (
    HARD,
    RETRIED,
    TWO_PROCESSES,
    comparable,
    corpus_files,
    example,
    frames,
    numbered,
    protobuf_row,
    put,
    tf_read,
    write,
)
from tests.support.proxy import proxy_for
from tfr_beam.cli.main import run as run_command
from tfr_beam.formats.bigquery_schema import RENAMED, legal_names
from tfr_beam.transforms import bigquery_load

PAYLOADS, ROWS = numbered(500)


@pytest.fixture
def load(tmp_path, cli, dataset, monkeypatch):
    """Run the job, and check that it leaves nothing staged on this machine."""
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(bigquery_load, "FIRST_WAIT_SECONDS", 0.01)
    write(tmp_path / "in", PAYLOADS)

    def run(*more, source=tmp_path / "in", status=0):
        ran = cli("to-bigquery", "--input", source, "--table", dataset.table, *more, status=status)
        assert not list(temporary.glob("*tfr_beam*"))
        return ran

    return run


def is_load(request):
    return request.method == "POST" and "/jobs" in request.url and b'"load"' in as_bytes(request.body)


def as_bytes(body):
    return body.encode() if isinstance(body, str) else body or b""


def answer(status, reason, message="made up"):
    response = requests.Response()
    response.status_code, response.headers["Content-Type"] = status, "application/json"
    response.raw = io.BytesIO(
        json.dumps(
            {
                "error": {
                    "code": status,
                    "message": message,
                    "errors": [{"reason": reason, "message": message}],
                }
            }
        ).encode()
    )
    response.request = requests.Request("GET", "http://127.0.0.1/").prepare()
    return response


def without_empties(part):
    return {name: value for name, value in part.items() if value != []}


def loaded_rows(dataset):
    """The table in the form of `protobuf_row`, under the features' own names. BigQuery has no null arrays."""

    def name_of(field):
        return field.description.removeprefix(RENAMED) if field.description else field.name

    fields, rows = dataset.fields(), []
    for row in dataset.rows():
        context, lists = {}, {}
        for name, value in row.items():
            if fields[name].field_type == "RECORD":
                lists = {
                    name_of(f): [step["value"] for step in value[f.name] or []] for f in fields[name].fields
                }
            elif value is not None:
                context[name_of(fields[name])] = value if isinstance(value, list) else [value]
        rows.append((without_empties(comparable(context)), without_empties(comparable(lists))))
    return rows


def same_rows(dataset, payloads):
    def key(row):
        return repr([sorted(part.items()) for part in row])

    expected = [tuple(map(without_empties, protobuf_row(payload))) for payload in payloads]
    return sorted(map(key, loaded_rows(dataset))) == sorted(map(key, expected))


def test_hard_values_and_odd_names(tmp_path, load, dataset, cli):
    source = write(tmp_path / "hard", HARD)
    ran = load(source=source)
    assert same_rows(dataset, HARD)
    assert "Renamed image/encoded -> image_encoded" in ran.err and "Loaded 3 rows" in ran.err
    printed = json.loads(cli("inspect", "--bigquery", source).out)
    assert [(f["name"], f["type"], f["mode"]) for f in printed] == [
        (f.name, f.field_type, f.mode) for f in dataset.fields().values()
    ]
    assert {"a_b", "x", "_1d", "_size"} < set(dataset.fields()) and dataset.fields()[
        "a_b"
    ].description is None


@pytest.mark.parametrize(
    "entry", corpus_files("example", "sequence_example"), ids=lambda entry: entry["path"][-50:]
)
def test_corpus(corpus, load, dataset, entry):
    payloads = tf_read(corpus / entry["path"])
    if not payloads:
        assert "no features" in load(source=corpus / entry["path"], status=1).err
        return
    load(source=corpus / entry["path"])
    assert same_rows(dataset, payloads)


def test_the_request_and_the_files_follow_bigquerys_rules(tmp_path, load, dataset, gcs, traffic):
    named = put(
        tmp_path / "schema",
        "feature { name: 'a/grid' type: FLOAT shape { dim { size: 2 } dim { size: 1 } dim { size: 2 } } }",
    )
    seen = []

    def spy(request, send):
        if is_load(request):
            job = json.loads(request.body)
            seen.append(
                (
                    job,
                    [
                        gcs.get(uri.removeprefix(gcs / ""))
                        for uri in job["configuration"]["load"]["sourceUris"]
                    ],
                )
            )
        return send()

    traffic.meddle = spy
    load(
        "--schema",
        named,
        "--temp_location",
        gcs / "tmp",
        source=write(tmp_path / "grid", [example({"a/grid": [1.0, 2.0, 3.0, math.inf]}), example()]),
    )
    [(job, [file])] = seen
    assert (
        job["configuration"]["load"]["parquetOptions"] == {"enableListInference": True}
        and job["jobReference"]["location"]
    )
    assert re.fullmatch(r"tfr_beam_[0-9a-f]{40}_0", job["jobReference"]["jobId"])
    assert [column.path for column in pq.ParquetFile(pa.BufferReader(file)).schema] == [
        "a_grid.list.element.value.list.element.value.list.element"
    ]
    grids = sorted((row["a_grid"] or [] for row in dataset.rows()), key=len)
    assert (
        grids == [[], [{"value": [{"value": [1, 2]}]}, {"value": [{"value": [3, math.inf]}]}]]
        and not gcs.names()
    )


@given(
    st.lists(
        st.text("aA_/.1é", max_size=4)
        | st.sampled_from(["_TABLE_x", "_partitiontime", "n" * 400, "n" * 401]),
        unique=True,
    )
)
def test_names_are_legal_distinct_and_stable(names):
    legal = legal_names(names)
    assert all(re.fullmatch(r"(?!_table_|_partition)[a-z_][a-z0-9_]{0,299}", name.lower()) for name in legal)
    assert len({name.lower() for name in legal}) == len(names) and legal_names(names[::-1]) == legal[::-1]


@pytest.mark.parametrize("flags", [RETRIED, TWO_PROCESSES], ids=["retried", "processes"])
@pytest.mark.parametrize("in_bucket", [False, True])
def test_each_row_once(load, dataset, gcs, small_ranges, flags, in_bucket):
    load(
        "--write_disposition",
        "write_append",
        *flags,
        *(["--staging_folder", gcs / "stage"] if in_bucket else []),
    )
    assert dataset.rows("id") == ROWS and not gcs.names()


def test_failing_requests_while_staging(capfd, dataset, gcs, small_ranges, monkeypatch):
    sleep, source, statuses = time.sleep, gcs.put("in", frames(PAYLOADS)), []
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    flags = "--table", dataset.table, "--staging_folder", gcs / "stage", "--write_disposition=write_truncate"
    with proxy_for("STORAGE_EMULATOR_HOST") as proxy:
        proxy.share = 0.05
        while len(proxy.faults) < 8:
            statuses.append(run_command(["to-bigquery", source, *flags]))
            said = capfd.readouterr().err
            assert said.startswith("error: cannot ") if statuses[-1] else dataset.rows("id") == ROWS
    assert 0 in statuses


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_load_whose_answer_is_lost(load, dataset, gcs, traffic, in_bucket):
    lost = []

    def lose(request, send):
        response = send()
        if is_load(request) and not lost:
            lost.append(request)
            raise requests.ConnectionError("the answer was lost")
        return response

    traffic.meddle = lose
    load("--write_disposition=WRITE_APPEND", *(["--staging_folder", gcs / "stage"] if in_bucket else []))
    assert lost and dataset.rows("id") == ROWS


@pytest.mark.parametrize(("reason", "status"), [("backendError", 0), ("invalid", 1)])
def test_a_failed_job(load, dataset, gcs, traffic, reason, status):
    load()
    ids = []

    def fail_the_first(request, send):
        if is_load(request):
            job = json.loads(request.body)
            ids.append(job["jobReference"]["jobId"][-1])
            if len(ids) == 1:
                response = answer(200, "")
                job["status"] = {"state": "DONE", "errorResult": {"reason": reason, "message": "it broke"}}
                response.raw = io.BytesIO(json.dumps(job).encode())
                return response
        return send()

    traffic.meddle = fail_the_first
    ran = load("--write_disposition=WRITE_APPEND", "--staging_folder", gcs / "stage", status=status)
    assert (ids, len(dataset.rows())) == ((["0"], 500) if status else (["0", "1"], 1000))
    assert ("it broke" in ran.err) == bool(status) and not gcs.names()


def test_dispositions(tmp_path, load, dataset):
    load()
    assert "already has rows" in load(status=1).err
    other = write(tmp_path / "other", [example({"id": 1.5, "new/one": 1})])
    lines = load("--write_disposition", "WRITE_APPEND", source=other, status=1).err.splitlines()
    assert lines[1:] == [
        "  id is FLOAT in the data and INTEGER in the table",
        "  new_one is not in the table",
    ]
    load("--write_disposition", "WRITE_APPEND", "--features", "id")
    assert len(dataset.rows()) == 1000
    load("--write_disposition", "Write_Truncate", source=other)
    assert (
        dataset.rows() == [{"id": 1.5, "new_one": 1}]
        and dataset.fields()["new_one"].description == RENAMED + "new/one"
    )
    clash = write(tmp_path / "clash", [example(new_one=2)])
    assert (
        "holds the feature 'new/one'" in load("--write_disposition=WRITE_APPEND", source=clash, status=1).err
    )
    named = put(tmp_path / "schema", "feature { name: 'z' type: INT }")
    load("--write_disposition=WRITE_TRUNCATE", "--schema", named, source=put(tmp_path / "empty", b""))
    assert dataset.rows() == [] and list(dataset.fields()) == ["z"]


def test_the_limits_of_one_load(load, dataset, gcs, traffic, small_ranges, monkeypatch):
    monkeypatch.setattr(bigquery_load, "MAX_FILES", 2)
    with monkeypatch.context() as patch:
        patch.setattr(bigquery_load, "MAX_BYTES", 100)
        assert "15 TB" in load("--staging_folder", gcs / "stage", status=1).err
    load("--staging_folder", gcs / "stage")
    [request] = filter(is_load, traffic.requests)
    assert len(json.loads(request.body)["configuration"]["load"]["sourceUris"]) == 2
    assert dataset.rows("id") == ROWS and not gcs.names()


def test_mistakes_get_one_line_before_the_data_is_read(tmp_path, cli, dataset, traffic, monkeypatch):
    def message(table, status=1):
        error = cli(
            "to-bigquery",
            "--input",
            put(tmp_path / "in", "never read: not even a TFRecord"),
            "--table",
            table,
            status=status,
        ).err
        assert error.count("\n") == 1
        return error

    assert "there is no dataset test:absent" in message("test.absent.t")
    assert "project:dataset.table" in message("no_dataset", 2) and "needs a project" in message("d.t", 2)
    traffic.meddle = lambda request, send: answer(403, "accessDenied", "Access Denied: dataset")
    assert "permission denied" in message(dataset.table)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    assert "gcloud auth application-default login" in message(dataset.table)
