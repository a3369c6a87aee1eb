"""`make launch`, with a stub of gcloud that prints its arguments."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.installing import ROOT

IMAGE = "r-docker.pkg.dev/p/tfr-beam/to-json:1"


@pytest.fixture
def run_launch(tmp_path):
    stub = tmp_path / "gcloud"
    stub.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    stub.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    command = ["make", "--silent", "launch", "PROJECT=p", "REGION=r", "BUCKET=b", "TAG=1"]
    return lambda *variables: subprocess.run(
        [*command, *variables], cwd=ROOT, env=environment, capture_output=True, text=True
    )


def parse_gcloud_parameters(result):
    """Parse `--parameters` by the rules of `gcloud topic escaping`."""
    arguments = json.loads(result.stdout)
    _, delimiter, pairs = arguments[arguments.index("--parameters") + 1].split("^", 2)
    return dict(pair.split("=", 1) for pair in pairs.split(delimiter))


@pytest.mark.parametrize(
    "where",
    [
        "fare > 3",
        "fare > 3 AND label=1",
        """name = 'a,  b' AND "image/id" IN (1, 2)""",
        r"regexp_matches(name, '^<0>\d$') OR name = '$(HOME) `x` #;'",
    ],
)
def test_launch_passes_value_with_spaces_and_quotes_whole(run_launch, where):
    result = run_launch(f"PARAMETERS=input=gs://b/a,gs://b/c num_workers=2 where={where} output=gs://b/out/")
    assert parse_gcloud_parameters(result) == {
        "sdk_container_image": IMAGE,
        "input": "gs://b/a,gs://b/c",
        "num_workers": "2",
        "where": where,
        "output": "gs://b/out/",
    }


def test_launch_passes_single_parameter_verbatim(run_launch):
    where = "x > 1 AND seed=4\nAND output='$a'"
    result = run_launch("PARAMETERS=output=gs://b/out/", f"PARAMETER_where={where}")
    expected = {"sdk_container_image": IMAGE, "output": "gs://b/out/", "where": where}
    assert parse_gcloud_parameters(result) == expected


@pytest.mark.parametrize("parameters", ["gs://b/in/", "seed=1 where=x AND seed=4"])
def test_launch_with_malformed_parameters_does_not_run_gcloud(run_launch, parameters):
    result = run_launch(f"PARAMETERS={parameters}")
    assert result.stderr.startswith("error: PARAMETERS")
    assert result.stdout == ""
