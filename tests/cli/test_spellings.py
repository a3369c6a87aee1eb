"""Other ways in which people write a command."""

import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import tfr_beam
from tests.support.data import example, json_rows, pipeline, put, write
from tests.support.installing import run


def test_paths_go_with_or_without_input(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("1", "b"):
        write(name, [example(id=1)])
    assert cli("count", "--input", "1", "b").out == cli("count", "--input=1,b").out == "2\n"
    assert "Read 2 records" in cli("verify", "1", "--direct_num_workers", "1", "b").err
    cli("to-json", "b", "--output", "out/")
    assert json_rows("out") == [{"id": 1}]
    assert "unexpected b" in cli("to-json", "--input", "1", "--output", "o/", "b", status=2).err
    assert "--input" in cli("verify", status=2).err and "once" in cli("count", "1", "--input=b", status=2).err


def test_the_module_and_the_version():
    for command in ([sys.executable, "-m", "tfr_beam"], [Path(sys.executable).with_name("tfr-read")]):
        assert run(*command, "--version").stdout == version("tfr_beam") + "\n"


def test_tfxs_schema_folder(tmp_path, cli, gcs):
    data, text = write(tmp_path / "data", [example(id=1)]), b"feature { name: 'id' type: INT }"
    put(tmp_path / "schema/7/schema.pbtxt", text)
    gcs.put("7/schema.pbtxt", text)
    for folder in (tmp_path / "schema/7", gcs / "7", gcs / "7/"):
        assert cli("read", data, "--schema", folder).rows == [{"id": [1]}]
    assert "a folder with no schema.pbtxt" in cli("read", data, "-s", tmp_path / "schema", status=1).err


def test_a_message_names_an_option_as_its_reader_would_write_it(tmp_path, cli):
    path = write(tmp_path / "in", [example(a=1)])
    schema = put(tmp_path / "schema", 'feature { name: "a" type: INT }')
    assert "--features names 'b'" in cli("read", path, "-s", schema, "--features", "b", status=2).err
    with pytest.raises(tfr_beam.UsageError, match="`features=` names 'b'"), pipeline() as p:
        _ = p | tfr_beam.ReadFromTFRecord(path) | tfr_beam.DecodeExamples(schema, features=["b"])


def test_a_dead_letter_is_advised_only_where_it_would_help(tmp_path, cli):
    """The advice follows the kind of error, whatever words a file's name puts in its text."""
    path = write(tmp_path / "dead_letter_in", [example(a="text" * 100)] * 1000 + [example(a=b"\xff")])
    wrong, silent = (
        put(tmp_path / kind, f'feature {{ name: "a" type: {kind} }}') for kind in ("INT", "BYTES")
    )
    command = "to-parquet", path, "--output", tmp_path / "out", "--schema"
    assert "add --dead_letter" in cli(*command, wrong, status=1).err
    assert "--dead_letter" not in cli(*command, silent, status=1).err
