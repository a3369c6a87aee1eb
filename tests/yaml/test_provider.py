"""The provider, under Beam's own YAML runner."""

import json
from importlib import resources
from pathlib import Path

import pytest
from apache_beam.yaml import main, yaml_provider

import tfr_beam
from tests.support.data import example, frames, protobuf_row, put, tf_read_all, write

PROVIDER = str(resources.files("tfr_beam.yaml") / "provider.yaml")
SCHEMA = "feature { name: 'a/n' type: INT shape {} } feature { name: 'kind' type: BYTES shape {} }"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*transforms):
    text = json.dumps({"pipeline": {"transforms": transforms}, "providers": [{"include": PROVIDER}]})
    main.run([f"--yaml_pipeline={text}", "--runner=FnApiRunner"])


def step(name, kind, source=None, **config):
    return {"name": name, "type": kind, "config": config} | ({"input": source} if source else {})


def test_the_example(tmp_path, cli):
    payloads = [example(miles=float(n), tip=[1.5] * (n % 2) or None, zones=[n, 1]) for n in range(20)]
    write("demo/trips/a.tfrecords", payloads)
    cli("infer-schema", "demo/trips", "--output", "demo/schema.pbtxt")
    path = Path(__file__).parents[2] / "examples/long_trips.yaml"
    main.run([f"--yaml_pipeline_file={path}", "--runner=FnApiRunner"])
    assert list(map(protobuf_row, tf_read_all("out/long"))) == list(map(protobuf_row, payloads[11:]))


def test_errors_of_reading_and_of_writing_have_outputs(tmp_path):
    write("in", [*(example({"a/n": n, "kind": "ab"[n % 2]}) for n in range(6)), example({"a/n": 1.5})])
    put(tmp_path / "schema", SCHEMA)
    errors = {"error_handling": {"output": "bad"}}
    fields = {"x": "1e300 if a_n == 2 else 0.5"}
    run(
        step("Read", "ReadExamples", path="in", schema="schema", **errors),
        step("Keep", "Filter", "Read", language="python", keep="kind == 'a'"),
        step("Add", "MapToFields", "Keep", language="python", append=True, fields=fields),
        step("Write", "WriteExamples", "Add", path="out/", **errors),
        step("Unread", "WriteExamples", "Read.bad", path="unread/"),
        step("Unwritten", "WriteExamples", "Write.bad", path="unwritten/"),
    )
    assert list(tfr_beam.Dataset("out")) == [{"a/n": n, "kind": "a", "x": 0.5} for n in (0, 4)]
    [unread], [unwritten] = tfr_beam.Dataset("unread"), tfr_beam.Dataset("unwritten")
    assert (unread["element"], unread["feature"], unread["file"]) == (example({"a/n": 1.5}), "a/n", "in")
    assert "expected int64" in unread["msg"] and json.loads(unwritten["element"])["a/n"] == 2


def test_with_no_schema_it_names_the_command():
    write("in", [example(x=1)])
    with pytest.raises(ValueError, match="infer-schema"):
        run(step("Read", "ReadExamples", path="in"))


def test_beam_can_describe_the_transforms():
    [provider] = yaml_provider.load_providers(PROVIDER)
    for name in provider.provided_transforms():
        assert all(field.description for field in provider.config_schema(name).fields)


@pytest.mark.parametrize(("image", "expected_count"), [("", 1), ("example.invalid/x:1", 0)])
def test_yaml_job_on_dataflow_stages_wheel_unless_image_is_named(gcs, image, expected_count):
    source = gcs.put("in", frames([example({"a/n": 1, "kind": "a"})]))
    transforms = [
        step("Read", "ReadExamples", path=source, schema=gcs.put("schema", SCHEMA)),
        step("Write", "WriteExamples", "Read", path=gcs / "out/"),
    ]
    text = json.dumps({"pipeline": {"transforms": transforms}, "providers": [{"include": PROVIDER}]})
    flags = ["--runner=DataflowRunner", "--project=test", "--region=us-central1", "--no_auth"]
    flags += [f"--temp_location={gcs / 'tmp'}", f"--template_location={gcs / 'job.json'}"]
    flags += ["--dataflow_endpoint=https://127.0.0.1", f"--sdk_container_image={image}"]
    main.run([f"--yaml_pipeline={text}", *flags])
    packages = json.loads(gcs.get("job.json"))["environment"]["workerPools"][0].get("packages", [])
    assert sum("tfr_beam-" in package["location"] for package in packages) == expected_count


def test_write_examples_forwards_round_floats_and_write_schema(tmp_path):
    create = step("Create", "Create", elements=[{"time": 1700000031.5}])
    with pytest.raises(tfr_beam.DataError, match="round_floats"):
        run(create, step("Write", "WriteExamples", "Create", path="refused/"))
    run(create, step("Write", "WriteExamples", "Create", path="out/", round_floats=True, write_schema=True))
    assert tfr_beam.Dataset("out").to_arrow()["time"].to_pylist() == [1700000000.0]
    assert (tmp_path / "out/_schema.pb").exists()
