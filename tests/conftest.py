import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tests.support.offline import go_offline

SCRATCH = Path(tempfile.mkdtemp(prefix="tfr_beam_tests"))
NETWORK_LOG = go_offline(SCRATCH)
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
EMULATED = {"storage_emulator", "s3_emulator", "bigquery_emulator", "service"}
pytest_plugins = ["tests.support.emulators", "tests.support.installing"]


def pytest_configure():
    from tfr_beam.jobs.beam_shortcuts import take_shortcuts

    take_shortcuts()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if EMULATED.intersection(item.fixturenames):
            item.add_marker("integration")


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    hosts = NETWORK_LOG.read_text() if NETWORK_LOG.exists() else ""
    NETWORK_LOG.unlink(missing_ok=True)
    assert not hosts


@pytest.fixture(autouse=True, scope="session")
def kernels_are_called_as_they_are_shipped():
    """Any other types, such as a read-only array, would make a user wait for the compiler."""
    yield
    from tfr_beam.kernels import ahead

    kernels = ahead.all_kernels()
    assert [
        (its, used) for its in kernels for used in its.signatures if used != ahead.signature_of(its)
    ] == []


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and check its exit status."""
    from tfr_beam.cli.main import run

    def command(*words, status=0):
        capfd.readouterr()
        ran = Ran(run([str(word) for word in words]), *capfd.readouterr())
        assert ran.status == status, ran.err
        assert "Traceback" not in ran.err
        return ran

    return command


@pytest.fixture
def write_set(tmp_path, cli):
    """Write payloads to the folder `set`, as shards with a manifest."""
    from tests.support.data import write

    def reshard(payloads, count):
        source = write(tmp_path / "in", payloads)
        cli("reshard", "--input", source, "--output", f"{tmp_path}/set/", "--num_shards", count, "--manifest")

    return reshard


@pytest.fixture
def small_ranges(monkeypatch):
    """Make kilobytes behave as gigabytes do: many ranges, blocks, units and spills."""
    from tfr_beam.analysis import sieve
    from tfr_beam.analysis.fingerprints import spills
    from tfr_beam.records import ranges, reader, search
    from tfr_beam.writing import buckets, pieces, scatter

    monkeypatch.setattr(ranges, "MIN_RANGE", 10_000)
    monkeypatch.setattr(ranges, "MAX_RANGE", 10_000)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(search, "CHAIN_BYTES", 2000)
    monkeypatch.setattr(pieces, "MIN_UNIT", 1000)
    monkeypatch.setattr(sieve, "HELD_BYTES", 7000)
    monkeypatch.setattr(spills, "ROWS_AT_ONCE", 128)
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 8000)
    for name in ("REMOTE_READ", "LOCAL_READ"):
        monkeypatch.setattr(scatter, name, 4000)


@pytest.fixture
def reshard(tmp_path, cli, small_ranges):
    """Re-shard the folder `in` to the folder `out`, or another."""

    def run(*more, out="out", status=0):
        return cli(
            "reshard", "--input", tmp_path / "in", "--output", f"{tmp_path}/{out}/", *more, status=status
        )

    return run


@pytest.fixture(scope="session")
def corpus():
    """Public files from other projects. They are not part of this one, so without them these tests skip."""
    folder = os.environ.get("TFR_BEAM_CORPUS")
    if not folder:
        pytest.skip("TFR_BEAM_CORPUS is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_folders():
    """Folders as other projects' writers left them. They are not part of this one either."""
    folder = os.environ.get("TFR_BEAM_FOLDERS")
    if not folder:
        pytest.skip("TFR_BEAM_FOLDERS is not set")
    return Path(folder).resolve()
