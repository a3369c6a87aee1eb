"""tfr_beam outside the checkout, and on machines unlike this one."""

import os
import shutil
import sys
import tomllib
from importlib import metadata

import mypy.api
import pytest
from packaging.requirements import Requirement

from tests.support.data import json_rows, numbered, put, write
from tests.support.installing import OFFLINE, PIP, ROOT, environment_with, run
from tfr_beam.kernels import ahead

COUNT = "import sys, tfr_beam; print(len(list(tfr_beam.tf_record_iterator(sys.argv[1]))))"


@pytest.mark.integration
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere(tmp_path, source_copy, source):
    copy = shutil.copytree(source_copy, tmp_path / "source")
    if source == "wheel":  # It takes the kernels that are current here, so only the other build compiles.
        ahead.compile_into(copy / "tfr_beam/kernels/compiled")
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, copy)
        [requirement] = tmp_path.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "all"],
        ):
            run("git", *words, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    environment = environment_with(requirement, tmp_path / "environment")
    shutil.rmtree(copy)
    payloads, rows = numbered(20)
    run(
        environment / "bin/tfr-beam",
        "to-json",
        "--input",
        write(tmp_path / "in", payloads),
        "--output",
        "out/",
        cwd=tmp_path,
    )
    assert json_rows(tmp_path / "out") == rows
    assert not list(environment.rglob("*.nbi")), "a kernel was compiled"


def test_a_type_checker_sees_the_public_names(tmp_path):
    program = put(tmp_path / "program.py", "import tfr_beam\nrecord: str = tfr_beam.read_record('data')\n")
    report, _, _ = mypy.api.run([str(program), "--cache-dir", str(tmp_path), "--follow-imports=silent"])
    assert 'expression has type "bytes"' in report and "Found 1 error" in report


@pytest.mark.parametrize("home", ["writable", "not writable"])
def test_kernels_where_the_package_cannot_be_written(tmp_path, source_copy, home):
    copy = shutil.copytree(source_copy, tmp_path / "source")
    (copy / "tfr_beam/records/__pycache__").touch()  # A file in the folder's place stops root too.
    cache = tmp_path / "cache" if home == "writable" else copy / "README.md"
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    ran = run(sys.executable, "-c", COUNT, write(tmp_path / "in", numbered(20)[0]), cwd=copy, env=environment)
    assert ran.stdout == "20\n" and bool(list(tmp_path.rglob("*.nbi"))) == (home == "writable")


def test_kernels_on_a_cpu_unlike_the_one_that_filled_the_cache(tmp_path, source_copy):
    path = write(tmp_path / "in", numbered(20)[0])
    for cpu in ({}, {"NUMBA_CPU_NAME": "generic"}):  # The generic CPU has no CRC instruction.
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | cpu
        assert run(sys.executable, "-c", COUNT, path, env=environment, cwd=source_copy).stdout == "20\n"
    assert len(list((tmp_path / "cache").rglob("framing.scan*.nbc"))) == 2


def test_the_build_has_the_ranges_of_the_package():
    needs = {str(Requirement(need)) for need in metadata.requires("tfr_beam")}
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    assert {str(Requirement(need)) for need in build} - needs == {"setuptools>=77"}
