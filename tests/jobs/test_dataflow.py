"""All that can be shown of Dataflow and Flex Templates without Google Cloud or Docker."""

import json
import logging
import os
import pickle
import re
import shlex
import subprocess
import sys
import time
import zipfile
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from google.cloud.dataflow_v1beta3 import TemplateMetadata

from tests.support.data import example, frames, json_rows, numbered, put, shards, tf_read_all, write
from tests.support.installing import run
from tfr_beam import UsageError, WriteToBigQuery
from tfr_beam.cli import job_arguments
from tfr_beam.jobs import SUMMARIES, declaration_of
from tfr_beam.jobs.running import Run
from tfr_beam.transforms import worker_package
from tools.flex_metadata import flex_metadata

ROOT = Path(__file__).parents[2]
PAYLOADS, ROWS = numbered(300)
RUN_GRAPH = """if True:
    import sys
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment
    sys.modules["tensorflow"] = None
    for path in sys.argv[1:]:
        graph = beam_runner_api_pb2.Pipeline.FromString(open(path, "rb").read())
        for environment in graph.components.environments.values():
            environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
        FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()
"""


def launch_words(job, gcs, table, **values):
    """As the Flex launcher passes them: every parameter as --name=value, unset ones empty, and its own."""
    values = {
        "input": f"{gcs / 'in/a'},{gcs / 'in/b'}",
        "against": gcs / "in/a",
        "output": gcs / f"{job}/{'result.json' * (job in ('diff', 'stats'))}",
        "table": table,
        **values,
    }
    if job == "to-tfrecord":
        table = "name,id\n" + "".join(f"{row['name']},{row['id']}\n" for row in ROWS)
        values |= {"input": gcs.put("table.csv", table), "table": "", "schema": ""}
    own = {
        "runner": "DataflowRunner",
        "project": "test",
        "region": "us-central1",
        "job_name": "launch",
        "template_location": gcs / f"launch/{job}.json",
        "staging_location": gcs / f"launch/{job}",
        "temp_location": gcs / "temp",
        "service_account_email": "worker@test.iam.gserviceaccount.com",
        "labels": '{"goog-dataflow-provided-template-type":"flex"}',
        "sdk_container_image": values.get("image", "example.invalid/tfr-beam:1"),
        "dataflow_endpoint": "https://127.0.0.1",
    }
    parameters = {
        parameter["name"]: values.get(parameter["name"], "") for parameter in flex_metadata(job)["parameters"]
    }
    return [f"--{name}={value}" for name, value in (parameters | own).items()] + ["--no_auth"]


def test_each_launcher_writes_a_graph_that_a_bare_worker_runs(tmp_path, gcs, dataset, worker_environment):
    gcs.put("in/a", frames(PAYLOADS[:200]))
    gcs.put("in/b", frames(PAYLOADS[200:]))
    graphs = []
    for job in SUMMARIES:
        words = launch_words(
            job,
            gcs,
            dataset.table,
            shuffle="true",
            dedup="true",
            where="id >= 0",
            splits="only:1",
            manifest="true",
            dead_letter=gcs / f"bad/{job}",
        )
        ran = run(sys.executable, ROOT / f"pipelines/{job.replace('-', '_')}.py", *words)
        written = json.loads(gcs.get(f"launch/{job}.json"))
        assert written["name"] == "launch" and "Wrote the job" in ran.stderr and not gcs.names(f"{job}/")
        [graph] = [name for name in gcs.names(f"launch/{job}/") if name.endswith("pipeline.pb")]
        graphs.append(put(tmp_path / f"{job}.pb", gcs.get(f"launch/{job}/{graph}")))
    run(worker_environment / "bin/python", "-c", RUN_GRAPH, *graphs, cwd=tmp_path)
    assert not list(worker_environment.rglob("*.nbi")), "the worker compiled a kernel"
    out = gcs.download("", tmp_path / "bucket")
    assert json_rows(out / "to-json") == dataset.rows("id") == ROWS
    assert [row for path in shards(out / "to-parquet") for row in pq.read_table(path).to_pylist()] == ROWS
    assert sorted(tf_read_all(out / "reshard/only")) == sorted(PAYLOADS)
    assert "xs" in (out / "infer-schema/schema.pbtxt").read_text() and len(list((out / "bad").iterdir())) == 7
    assert json.loads((out / "stats/result.json").read_text())["datasets"][0]["num_examples"] == "300"
    compared = json.loads((out / "diff/result.json").read_text())
    assert (compared["both"], compared["only_left"], compared["only_right"]) == (200, 100, 0)
    manifests = [json.loads(path.read_text()) for path in out.rglob("*.manifest.json")]
    assert [(manifest["state"], manifest["records"]) for manifest in manifests] == [("complete", 300)] * 4
    assert not gcs.names("temp/")


@pytest.mark.parametrize("job", SUMMARIES)
def test_a_launch_reads_only_the_schema_and_the_first_records(cli, gcs, dataset, traffic, job):
    for name in "ab":
        gcs.put(f"in/{name}", frames(PAYLOADS) * 200)
    named = gcs.put("schema", b"feature { name: 'name' type: BYTES }")
    traffic.reset()
    cli(job, *launch_words(job, gcs, dataset.table, schema=named, where="len(name) > 0"))
    assert traffic.downloaded < 1_000_000 and gcs.names(f"launch/{job}.json")


def test_without_an_image_the_package_is_staged(tmp_path, cli, gcs):
    for name in "ab":
        gcs.put(f"in/{name}", b"")
    cli("verify", *launch_words("verify", gcs, "", image=""))
    [name] = [name for name in gcs.names("launch/") if name.endswith(".whl")]
    with zipfile.ZipFile(put(tmp_path / "wheel", gcs.get(f"launch/{name}"))) as wheel:
        needs = next(wheel.read(name).decode() for name in wheel.namelist() if name.endswith("METADATA"))
        assert {"tfr_beam/codec/decoder.py", "tfr_beam/analysis/report/page.js"} < set(wheel.namelist())
    assert (
        f"numba=={metadata.version('numba')}\n" in needs
        and "tensorflow-metadata" in needs
        and not re.search(r"tensorflow(-transform)?[<>=]", needs)
    )
    assert Path(name).name in gcs.get("launch/verify.json").decode()


@pytest.mark.parametrize("name", ["llvmlite", "hdfs", "google-cloud-storage"])
def test_worker_requirements_pin_installed_version(name):
    assert f"{name}=={metadata.version(name)}" in list(worker_package._needs())


def test_local_paths_are_refused_for_dataflow(tmp_path, cli, gcs):
    assert "cannot reach" in cli("verify", *launch_words("verify", gcs, "", input=tmp_path), status=2).err


def documented_options(job):
    texts = [
        f"tfr-beam {job} {declaration_of(job).EXAMPLE}",
        *(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]),
    ]
    text = re.sub(r"\$[A-Z]+", "my-name", "\n".join(texts).replace("\\\n", " "))
    for line in re.findall(rf"tfr-beam {job} (--input [^\n`#]*)", text):
        for name, values in re.findall(r"--(\w+)((?:[ =](?!--)\S+)*)", line):
            yield name, ",".join(shlex.split(values.lstrip("="))) or "true"
    for parameters in re.findall(rf'JOB={job} .*PARAMETERS="(.*)"', text):
        yield from (pair.split("=") for pair in parameters.split())


@pytest.mark.parametrize("job", SUMMARIES)
def test_metadata_parses_and_accepts_the_documented_examples(job):
    parsed = TemplateMetadata.from_json((ROOT / f"templates/{job}.json").read_text())
    parameters = {parameter.name: parameter for parameter in parsed.parameters}
    assert list(parameters) == [option.name for option in declaration_of(job).OPTIONS]
    examples = [(name, value) for name, value in documented_options(job) if name in parameters]
    examples += [(name, "") for name, parameter in parameters.items() if parameter.is_optional]
    for name, value in examples:
        for pattern in parameters[name].regexes:
            on_dataflow = (
                f"gs://bucket/{value}" if "gs://" in pattern and value and "gs://" not in value else value
            )
            # grep's patterns are POSIX, as Google's are.
            matched = subprocess.run(["grep", "-qE", pattern], input=on_dataflow + "\n", text=True)
            assert matched.returncode == 0, (name, value)
    assert not re.fullmatch(parameters["input"].regexes[0], "/local/path")


def test_the_dockerfile_matches_the_pins():
    text, pins = (ROOT / "templates/Dockerfile").read_text(), (ROOT / "requirements/dev.txt").read_text()
    python, beam = "{}.{}".format(*sys.version_info), metadata.version("apache-beam")
    assert f"apache-beam=={beam}\n" in pins and f"apache/beam_python{python}_sdk:{beam} " in text
    assert (
        f"FROM python:{python}-" in text and f"python{python.replace('.', '')}-template-launcher-base" in text
    )
    assert (
        re.findall(r"FLEX_TEMPLATE_\w+", text) == ["FLEX_TEMPLATE_PYTHON_PY_FILE"]
        and 'ENTRYPOINT ["/opt/apache/beam/boot"]' in text
    )


def test_make_builds_and_launches_a_template():
    settings = "PROJECT=p", "REGION=r", "BUCKET=b", "JOB=to-json", "PARAMETERS=input=gs://b/in/"
    commands = run(
        "make", "--dry-run", "template", "launch", *settings, cwd=ROOT, env=os.environ | {"MAKEFLAGS": ""}
    ).stdout
    image = re.search(r"--tag (\S+)", commands)[1]
    assert "PIPELINE=to_json" in commands and "--metadata-file templates/to-json.json" in commands
    assert "--staging-location gs://b/" in commands
    assert f"--image {image}" in commands and f"sdk_container_image={image}" in commands
    assert commands.count("gs://b/templates/tfr-beam-to-json.json") == 2


def test_the_console_is_given_defaults_and_no_numbers():
    parameters = {parameter["name"]: parameter for parameter in flex_metadata("reshard")["parameters"]}
    defaults = [
        parameters[name].get("defaultValue") for name in ("splittable", "shuffle", "sharding", "seed")
    ]
    assert defaults == ["true", "false", "contiguous", None] and parameters["seed"]["paramType"] == "TEXT"


@pytest.fixture
def service_stub(monkeypatch):
    """Stands in for Dataflow: it runs the graph here, logs as Beam does, and returns no string sets."""
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    stub = SimpleNamespace(interrupted=False)

    def run_pipeline(_, pipeline, options):
        def wait():
            log = logging.getLogger("apache_beam.runners.dataflow.dataflow_runner")
            for second in (1, 2):
                log.warning(f"2027-01-01T00:00:0{second}Z: JOB_MESSAGE_WARNING: QUOTA_EXCEEDED: CPUS")
            if stub.interrupted:
                raise KeyboardInterrupt
            stub.found = FnApiRunner().run_pipeline(pipeline, PipelineOptions([])).metrics()

        def query(metrics_filter):
            counters = stub.found.query(metrics_filter)["counters"]
            dropped_suffixes = "_MIN", "_MAX", "_MEAN", "_COUNT"  # As in Beam's DataflowMetrics.
            return {"counters": [c for c in counters if not c.key.metric.name.endswith(dropped_suffixes)]}

        metrics = SimpleNamespace(query=query)
        return SimpleNamespace(job_id=lambda: "job-1", wait_until_finish=wait, metrics=lambda: metrics)

    monkeypatch.setattr(DataflowRunner, "run_pipeline", run_pipeline)
    return stub


def test_summary_on_dataflow_keeps_names_with_reserved_suffixes(cli, gcs, service_stub):
    source = gcs.put("in", frames([example(id=1, WORD_COUNT=2, WORD_COUNT_=3, T_MAX=4)]))
    schema = gcs.put("schema", b"feature { name: 'id' type: INT }")
    flags = ["--runner=DataflowRunner", "--project=my-project", "--region=r", "--no_auth"]
    flags += ["--temp_location", gcs / "tmp", "--sdk_container_image=example.invalid/x:1"]
    summary = cli("to-json", source, "--output", gcs / "out/", "--schema", schema, *flags).err
    assert "does not have them: 'T_MAX', 'WORD_COUNT', 'WORD_COUNT_'" in summary


def test_what_a_user_is_told_of_a_dataflow_job(cli, gcs, service_stub):
    named = gcs.put("schema", b"feature { name: 'id' type: INT }")
    command = [
        "to-json",
        gcs.put("in", frames(PAYLOADS)),
        "--output",
        gcs / "out/",
        "--schema",
        named,
        "--overwrite",
    ]
    command += [
        "--runner=DataflowRunner",
        "--project=my-project",
        "--region=r",
        "--temp_location",
        gcs / "tmp",
        "--no_auth",
    ]
    said = cli(*command).err
    assert (
        "dataflow/jobs/r/job-1?project=my-project" in said
        and said.count("Dataflow: QUOTA_EXCEEDED: CPUS\n") == 1
    )
    assert "the schema does not have them: 'name', 'xs'" in said
    service_stub.interrupted = True
    assert (
        "`gcloud dataflow jobs cancel job-1 --project my-project --region r`" in cli(*command, status=130).err
    )


@pytest.fixture
def build_run(tmp_path, monkeypatch):
    """Build a `verify` job with the given Beam flags, and with an empty wheel."""
    monkeypatch.setattr(
        worker_package, "build_wheel", lambda directory: put(directory / "tfr_beam-0.whl", b"")
    )
    args, _ = job_arguments.parse("verify", [str(write(tmp_path / "in", PAYLOADS))])
    return lambda flags: Run("verify", args, flags, time.monotonic())


def test_run_with_output_executable_path_has_no_outcome(build_run, monkeypatch):
    run = build_run(["--runner=FlinkRunner", "--output_executable_path=job.jar"])
    monkeypatch.setattr(run.job.pipeline, "run", lambda: SimpleNamespace(wait_until_finish=lambda: "DONE"))
    assert run.execute(print, print) is None
    assert run.template == "job.jar"


@pytest.mark.parametrize(
    ("flags", "remote"),
    [
        ("--runner=FlinkRunner", False),
        ("--runner=FlinkRunner --flink_master=cluster:8081", True),
        ("--runner=FlinkRunner --flink_master=cluster:8081 --environment_type=LOOPBACK", False),
        ("--runner=FlinkRunner --environment_type=DOCKER", True),
        ("--runner=FlinkRunner --output_executable_path=job.jar", True),
        ("--runner=SparkRunner --output_executable_path=job.jar", True),
        ("--runner=SparkRunner", False),
        ("--runner=SparkRunner --spark_master_url=spark://cluster:7077", True),
        ("--runner=PortableRunner --job_endpoint=cluster:8099", True),
        ("--runner=PrismRunner", False),
        ("--runner=DirectRunner", False),
    ],
)
def test_workers_elsewhere_get_the_package_and_no_local_staging(build_run, flags, remote):
    options = build_run(flags.split()).job.pipeline.options
    assert bool(options.view_as(SetupOptions).extra_packages) == remote
    with pytest.raises(UsageError, match="loads from Cloud Storage") if remote else nullcontext():
        WriteToBigQuery("p:d.t").staging(options)


def test_an_impersonated_account_is_not_in_the_graph():
    options = PipelineOptions(["--impersonate_service_account=launcher@example.invalid"])
    assert b"launcher@" not in pickle.dumps(WriteToBigQuery("p:d.t").target(options))
