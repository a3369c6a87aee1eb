"""Help and usage errors come before the large libraries are imported."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tfr_beam.cli import LOOK_SUMMARIES, job_arguments
from tfr_beam.jobs import SUMMARIES

ROOT = Path(__file__).parents[2]
LARGE = {"apache_beam", "numba", "pyarrow", "numpy", "duckdb", "google.protobuf", "tensorflow"}
PROGRAM = """if True:
    import contextlib, io, json, sys
    from tfr_beam.cli.main import main
    results = []
    for line in sys.argv[1:]:
        sys.argv[1:] = line.split()
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
            try:
                status = main()
            except SystemExit as end:
                status = end.code
        results.append([status, text.getvalue()])
    print(json.dumps([results, list(sys.modules)]))
"""
MISUSES = {
    "to-json in": "required: --output",
    "to-json --output out": "required: --input",
    "to-json in --output out --num_shards 100000": "from 1 to 99,999",
    "to-json in --output out --shard_size big": "look like 256MB",
    "to-json in --output out --num_shard 3": "unknown option --num_shard (did you mean --num_shards?)",
    "to-json in --output out --runer=X": "unknown option --runer=X (did you mean --runner?)",
    "to-json in --ouput out": "unknown option --ouput (did you mean --output?)",
    "to-json in -o out": "unknown option -o (did you mean --output?)",
    "to-json in --output out -s schema.pb": "unknown option -s (did you mean --schema?)",
    "to-json in --output out --runner": "argument --runner: expected one argument",
    "to-json --output out --runner FnApiRunner": "required: --input",
    "to-json in --output out --seed 1": "--seed needs --sample",
    "to-parquet in --output out --compression lz4": "expected one of snappy",
    "to-bigquery in --table a.b --write_disposition x": "expected one of WRITE_EMPTY",
    "to-tfrecord --output out": "give exactly one of --input, --table and --query",
    "reshard in --output out --splits a": "splits are plain names",
    "reshard in --output out --seed 1": "--seed needs --shuffle or --sample",
    "count in --where a>2 --where a<5": "--where is given twice; give it once, and join its values with AND",
    "to-json in --output out --features a --features b": "--features is given twice",
    "extract in --output out --features a --features b": "--features is given twice",
    "reshard in --output out --input_split a --input_split b": "join its values with commas",
    "diff in": "give two paths",
    "read": "give the paths once",
    "read in -n x": "expected a whole number",
    "count in --seed 1": "--seed needs --sample",
}


def in_a_new_process(lines):
    """The status and the text of each command, and the large libraries that they imported."""
    done = subprocess.run([sys.executable, "-c", PROGRAM, *lines], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    results, modules = json.loads(done.stdout)
    return results, LARGE.intersection(modules)


def test_help_imports_no_large_library():
    names = ["COMMAND", *LOOK_SUMMARIES, *SUMMARIES]
    results, large = in_a_new_process(["--help", *(f"{name} --help" for name in names[1:])])
    assert [(status, text.split()[2]) for status, text in results] == [(0, name) for name in names]
    assert not large


def test_usage_errors_import_no_large_library():
    results, large = in_a_new_process(MISUSES)
    for (line, message), (status, text) in zip(MISUSES.items(), results, strict=True):
        assert status == 2 and message in text, line
    assert not large


def test_bad_sql_is_refused_without_beam():
    [(status, text)], large = in_a_new_process(["to-json in --output out --where a=("])
    assert status == 2 and text.startswith("error: --where: ") and "apache_beam" not in large


def test_paths_are_told_from_the_values_of_beams_options():
    words = ["--no_auth", "a", "--job_name", "b", "b", "--experiment=c d", "--output", "out"]
    args, flags = job_arguments.parse("to-json", words)
    assert (args.input, flags) == (["a", "b"], ["--no_auth", "--job_name", "b", "--experiment=c d"])


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--num_workers=x", "invalid int value: 'x'"),
        ("--gone", "unknown option --gone"),
        ("--direct_num_workers=-1", "cannot be negative"),
    ],
)
def test_beam_has_the_last_word(tmp_path, cli, monkeypatch, flag, message):
    monkeypatch.setattr(job_arguments, "SWITCHES", ["--gone"])
    assert message in cli("verify", tmp_path, flag, status=2).err
