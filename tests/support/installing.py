"""Installing tfr_beam outside the checkout, with no network."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def environment_with(requirement, folder):
    """A new environment that has `requirement`. It borrows the dependencies, but not our editable install."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(*PIP, "--python", folder / "bin/python", "install", "--ignore-installed", *OFFLINE, requirement)
    where = run(folder / "bin/python", "-c", "import tfr_beam; print(tfr_beam.__file__)", cwd=folder).stdout
    assert where.startswith(str(packages))
    return folder


@pytest.fixture(scope="session")
def source_copy(tmp_path_factory):
    """The project as git has it, with no compiled kernels."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "tfr_beam", folder / "tfr_beam", ignore=shutil.ignore_patterns("__pycache__", "compiled")
    )
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="session")
def worker_environment(tmp_path_factory):
    """What a Dataflow worker has: the wheel that a job stages."""
    from tfr_beam.transforms.worker_package import build_wheel

    return environment_with(build_wheel(tmp_path_factory.mktemp("wheel")), tmp_path_factory.mktemp("worker"))
