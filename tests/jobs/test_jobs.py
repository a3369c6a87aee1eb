"""What the conversion jobs share: schemas, order, exactly-once, errors and usage."""

import gzip
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.data import (
    RETRIED,
    TWO_PROCESSES,
    example,
    frames,
    json_rows,
    numbered,
    pipeline,
    put,
    schema,
    shards,
    snapshot,
    write,
)

SCHEMA = """
feature { name: "name" type: BYTES shape {} presence { min_fraction: 1 } }
feature { name: "id" type: INT shape {} presence { min_fraction: 1 } }
feature { name: "xs" type: FLOAT }"""


@pytest.fixture
def to_json(tmp_path, cli):
    return lambda *more, status=0: cli(
        "to-json", "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", *more, status=status
    )


@pytest.mark.parametrize(
    "flags",
    [
        (),
        RETRIED,
        ("--runner=DirectRunner", "--prism_location=/nonexistent"),
        ("--num_shards", 7),
        ("--shard_size", "9kB"),
    ],
)
def test_every_record_once_and_in_order(tmp_path, to_json, small_ranges, flags):
    payloads, rows = numbered(1500)
    write(tmp_path / "in/a", payloads[:1000])
    write(tmp_path / "in/b", payloads[1000:1400], "GZIP")
    for i in range(1400, 1500, 10):
        write(tmp_path / f"in/c{i}", payloads[i : i + 10])
    ran = to_json("--schema", put(tmp_path / "schema", SCHEMA), "--manifest", *flags)
    found = json_rows(tmp_path / "out")
    assert found == rows and list(found[0]) == ["name", "id", "xs"] and "Wrote 1,500 records" in ran.err
    manifest = json.loads((tmp_path / "out/_part.jsonl.manifest.json").read_text())
    paths = shards(tmp_path / "out")
    assert manifest["shards"] == [
        {"name": p.name, "records": p.read_bytes().count(b"\n"), "bytes": p.stat().st_size} for p in paths
    ]
    assert (
        len(paths) > 4
        and schema(manifest["schema"]) == schema(SCHEMA)
        and len(list((tmp_path / "out").iterdir())) == len(paths) + 1
    )


def test_two_worker_processes_share_one_file(tmp_path, to_json):
    write(tmp_path / "in/a", [example(id=i, pad="x" * 1000) for i in range(36_000)])
    to_json("--features", "id", *TWO_PROCESSES)
    assert (
        json_rows(tmp_path / "out") == [{"id": i} for i in range(36_000)]
        and len(shards(tmp_path / "out")) > 1
    )


@pytest.mark.parametrize("flags", [(), TWO_PROCESSES, ("--direct_running_mode=multi_threading",)])
def test_a_bad_record_gives_one_short_error_and_no_output(tmp_path, flags):
    payloads, _ = numbered(9)
    path = write(tmp_path / "in/a", [*payloads, example(id="secret", name="")])
    launcher = Path(__file__).parents[2] / "pipelines/to_json.py"
    command = [
        sys.executable,
        launcher,
        "--input",
        path,
        "--output",
        f"{tmp_path}/out/",
        "--schema",
        put(tmp_path / "s", SCHEMA),
        *flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and not snapshot(tmp_path / "out")
    assert done.stderr.splitlines() == [
        f"error: {path}, offset {len(frames(payloads))}: feature 'id': "
        "expected int64, found bytes; correct its type in the schema",
        "  To set bad records aside and go on, add --dead_letter PREFIX.",
    ]


def test_gzip_output(tmp_path, to_json):
    write(tmp_path / "in/a", numbered(50)[0])
    to_json("--compression", "GZIP")
    [path] = (tmp_path / "out").iterdir()
    assert path.name == "part-00000-of-00001.jsonl.gz"
    assert [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()] == numbered(50)[1]


def test_a_named_schema_selects_and_a_found_one_must_be_whole(tmp_path, to_json):
    write(tmp_path / "in/a", [example({"id": 1, "old": 2, "extra": 3}, {"steps": [[1]]})])
    found = put(
        tmp_path / "in/_inferred_schema.pb",
        "feature { name: 'id' type: INT } feature { name: 'old' type: INT deprecated: true }",
    )
    assert "not in the schema found beside the data" in to_json(status=1).err
    assert "does not have them: 'extra', 'feature_lists.steps'\n" in to_json("--schema", found).err
    assert json_rows(tmp_path / "out") == [{"id": [1]}]
    to_json("--features", "id", "--unwrap_scalars", "--overwrite")


@pytest.mark.parametrize(
    ("first_shape", "second", "value"),
    [
        ("", "feature { name: 'id' type: INT value_count { max: 9 } }", [1]),
        ("", "feature { name: 'id' type: FLOAT }", [1]),
        ("", None, [1]),
        ("shape {}", "feature { name: 'id' type: FLOAT }", 1),
        ("shape {}", None, 1),
    ],
)
def test_to_json_disagreeing_schemas_infer_and_keep_declared_lists(tmp_path, cli, first_shape, second, value):
    for name, text in (("a", f"feature {{ name: 'id' type: INT {first_shape} }}"), ("b", second)):
        write(tmp_path / name / "data", [example(id=1)])
        if text:
            put(tmp_path / name / "_schema.pb", text)
    cli("to-json", f"--input={tmp_path}/a,{tmp_path}/b", "--output", f"{tmp_path}/out/")
    assert json_rows(tmp_path / "out") == [{"id": value}] * 2


def test_options_that_shape_the_rows(tmp_path, to_json):
    write(tmp_path / "in/a", [example({"a": "x", "b": 1}, {"c": [[1]], "d": [[2]]}), example(a=bytes)])
    to_json("--features", "a,c", "--binary_features", "a", "--unwrap_scalars", "--omit_nulls")
    assert json_rows(tmp_path / "out") == [
        {"a": {"b64": "eA=="}, "feature_lists": {"c": [1]}},
        {"feature_lists": {}},
    ]
    assert "'nope'" in to_json("--features", "nope", "--overwrite", status=2).err


def test_no_records(tmp_path, to_json):
    put(tmp_path / "in/a", b"")
    assert "Wrote 0 records to 1 shard" in to_json().err and json_rows(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num_shard", "3"], "did you mean --num_shards"),
        (["--direct_num_work=3"], "unknown option"),
        (["--direct_num_workers=many"], "invalid int value"),
        (["--dry_run", "true"], "use --check"),
        (["--template_location=job.json"], "would run the job"),
        (["--runner=Nope"], "Nope"),
        (["--runner=DataflowRunner"], "--project and --region and --temp_location"),
        (["--num_shards", "0"], "from 1 to 99,999"),
        (["--num_shards=-2"], "from 1 to 99,999"),
        (["--num_shards", "2", "--shard_size", "1MB"], "give --num_shards or --shard_size, not both"),
        (["--shard_size", "lots"], "256MB"),
        (["--compression", "rar"], "none, gzip"),
        (["--compression_level", "3"], "needs gzip"),
        (["--overwrite=maybe"], "true or false"),
    ],
)
def test_bad_usage(tmp_path, to_json, flags, message):
    write(tmp_path / "in/a", [example(a=1)])
    assert message in to_json(*flags, status=2).err and not (tmp_path / "out").exists()


def test_output_and_dead_letter_must_differ(tmp_path, to_json):
    write(tmp_path / "in/a", [example(a=1)])
    assert "same files" in to_json("--dead_letter", tmp_path / "out/part", status=2).err


def test_no_job_imports_tensorflow(tmp_path):
    code = """if True:
        import sys
        from tfr_beam.cli.main import run
        for job in ("to-json", "to-parquet", "reshard", "infer-schema"):
            assert not run([job, "--input", sys.argv[1], "--output", sys.argv[1] + job + "/"])
        print("tensorflow" in sys.modules)"""
    done = subprocess.run(
        [sys.executable, "-c", code, write(tmp_path / "in", [example(a=1)])], capture_output=True, text=True
    )
    assert done.stdout == "False\n", done.stderr


def test_features_that_a_schema_does_not_use_are_named(tmp_path, to_json, cli):
    write(tmp_path / "in/a", [example(id=1, new=2)])
    text = "feature { name: 'id' type: INT } feature { name: 'new' type: INT lifecycle_stage: ALPHA }"
    put(tmp_path / "in/_schema.pb", text)
    for ran in (to_json(), cli("read", tmp_path / "in"), cli("inspect", "--bigquery", tmp_path / "in")):
        assert "because the schema marks them as not in use: 'new'" in ran.err
    assert "'new'" not in to_json("--features", "id", "--overwrite").err


def test_a_failed_run_ends_its_threads_and_cannot_touch_the_next(
    tmp_path, to_json, small_ranges, monkeypatch
):
    """One thread fails while the other is held, until after the run would have returned without it."""
    from tfr_beam.codec.decoder import Decoder

    write(tmp_path / "in/a", [example(id="bad"), *numbered(1500)[0], example(id="bad too")])
    other_began, calls, real = threading.Event(), [], Decoder.decode

    def decode(decoder, block):
        if block.origin.offset:
            other_began.set()
            time.sleep(1)
        assert other_began.wait(60)
        calls.append(block.origin.offset)
        return real(decoder, block)

    flags = "--schema", put(tmp_path / "schema", SCHEMA), "--direct_num_workers=2"
    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "decode", decode)
        assert "offset 0" in to_json(*flags, status=1).err
    assert len(calls) == 2 and not list((tmp_path / "out").rglob("*"))
    assert "Wrote 1,500 records" in to_json(*flags, "--dead_letter", f"{tmp_path}/bad/").err


def test_one_pipelines_listener_does_not_hear_another(tmp_path):
    from tfr_beam import ReadFromTFRecord
    from tfr_beam.transforms.ledger import ledger_of

    path, heard = write(tmp_path / "in", numbered(10)[0]), []
    ours, other = pipeline(), pipeline()
    with ledger_of(ours).progress.heard_by(lambda phase, size: heard.append(size)):
        for each in (other, ours):
            with each:
                _ = each | ReadFromTFRecord(path)
    assert sum(heard) == path.stat().st_size


def test_a_file_that_arrives_during_a_job_is_in_none_of_its_passes(tmp_path, to_json, monkeypatch):
    from tfr_beam.jobs.running import Run

    payloads, rows = numbered(5)
    write(tmp_path / "in/a", payloads)
    real = Run.execute
    monkeypatch.setattr(
        Run, "execute", lambda *its: write(tmp_path / "in/b", [example(late=1)]) and real(*its)
    )
    assert "Read 5 records from 1 file" in to_json().err and json_rows(tmp_path / "out") == rows


def test_the_schema_that_is_used_is_not_said_to_be_passed_over(tmp_path, cli, to_json):
    put(tmp_path / "in/notes.txt", b"text")
    write(tmp_path / "in/a", [example(x=[1])])
    cli("infer-schema", tmp_path / "in", "--output", tmp_path / "in/_schema.pb")
    for said in (to_json().err, cli("stats", tmp_path / "in").err):
        assert "Passed over 1 other file: 'notes.txt'" in said and f"Schema: {tmp_path}/in/_schema.pb" in said
