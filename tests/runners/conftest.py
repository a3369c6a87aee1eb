"""Beam's real runners. `make test-runners` installs them, and is the only target that runs these tests."""

from pathlib import Path

import pytest

from tests.support.emulators import free_port, server

HOME = Path(__file__).parents[2] / ".runners"


@pytest.fixture(scope="session")
def prism():
    """Beam starts it. `DirectRunner` would too, but falls back to another runner without a word."""
    return "--runner=PrismRunner", f"--prism_location={HOME / 'prism'}"


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    """One job server for all the tests. It runs each job on a Flink cluster inside its own process."""
    folder, port = tmp_path_factory.mktemp("flink"), free_port()
    command = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        HOME / "flink/*",
        "org.apache.beam.runners.flink.FlinkJobServerDriver",
    ]
    command += [
        "--job-host=localhost",
        f"--job-port={port}",
        "--artifact-port=0",
        "--expansion-port=0",
        f"--artifacts-dir={folder}",
    ]
    with server(command, port, folder):
        yield "--runner=FlinkRunner", f"--job_endpoint=localhost:{port}"


@pytest.fixture(params=["prism", "flink", "flink, parallelism 2"])
def runner(request):
    """The flags that choose each runner."""
    if request.param == "prism":
        return request.getfixturevalue("prism")
    return *request.getfixturevalue("flink"), f"--parallelism={1 if request.param == 'flink' else 2}"
