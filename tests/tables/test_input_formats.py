"""Inputs that to-tfrecord must refuse by name, and dead letters among its inputs."""

import json
import tarfile
import wave

import numpy as np
import pytest

import tfr_beam
from tests.inputs.test_table_logs import find_table_paths
from tests.support.data import put, write
from tests.support.tables import expected
from tfr_beam.errors import BadRecord, Place
from tfr_beam.formats.dead_letters import DeadLetterFormat
from tfr_beam.tables import unsupported

COCO = {
    "info": {"year": 2017},
    "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(20)],
    "annotations": [{"id": 1, "bbox": [0, 0, 1, 1], "image_id": 1, "category_id": 1}],
    "categories": [{"id": 1, "name": "cat"}],
}
DEAD_LETTER = next(DeadLetterFormat().chunks(BadRecord("line", Place("a.csv"), "bad"))).data.tobytes()


def write_wav(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(100))


@pytest.mark.parametrize(
    ("name", "write_file", "message"),
    [
        ("a.npz", lambda path: np.savez(path, x=[1]), "NumPy files are not supported"),
        ("a.wav", write_wav, "audio files are not supported"),
        ("a.tar", lambda path: tarfile.open(path, "w").close(), "archives are not supported"),
        ("a.tar.gz", lambda path: tarfile.open(path, "w:gz").close(), "archives are not supported"),
        ("records", lambda path: write(path, [b"a"]), "already a TFRecord file"),
    ],
)
def test_to_tfrecord_unsupported_format_is_named(tmp_path, convert, name, write_file, message):
    (directory := tmp_path / "in").mkdir()
    write_file(directory / name)
    for arguments in ([directory / name], [directory], [directory / name, "--format=csv"]):
        error = convert(*arguments, status=2).said
        assert message in error
        assert "--format" not in error


def test_find_tables_text_with_unknown_suffix_advises_format(tmp_path):
    with pytest.raises(tfr_beam.UsageError, match="give `format=`"):
        find_table_paths(put(tmp_path / "iris.data", "a,b\n1,2\n"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("probe_bytes", [200, 1 << 20])
def test_find_tables_coco_file_is_refused(tmp_path, monkeypatch, indent, probe_bytes):
    monkeypatch.setattr(unsupported, "JSON_PROBE_BYTES", probe_bytes)
    with pytest.raises(tfr_beam.UsageError, match="the COCO layout"):
        find_table_paths(put(tmp_path / "instances.json", json.dumps(COCO, indent=indent)))


def test_find_tables_json_lines_with_coco_keys_is_read(tmp_path):
    path = put(tmp_path / "rows.json", f"{json.dumps(COCO)}\n" * 2)
    assert find_table_paths(path) == [str(path)]


@pytest.mark.parametrize("content", [DEAD_LETTER, b""], ids=["records", "empty"])
@pytest.mark.parametrize("prefix", ["bad", "bad/part"])
@pytest.mark.parametrize("table", ["a.csv", "a.json", "part-00000-of-00001.jsonl", "train/a.jsonl"])
def test_find_tables_dead_letter_among_tables_is_skipped(tmp_path, content, prefix, table):
    put(tmp_path / f"{prefix}-00000-of-00001.jsonl", content)
    path = put(tmp_path / table, '{"kind": "a", "file": "b"}\n')
    assert find_table_paths(tmp_path) == [str(path)]


def test_find_tables_only_a_dead_letter_is_read(tmp_path):
    path = put(tmp_path / "part-00000-of-00001.jsonl", DEAD_LETTER)
    assert find_table_paths(tmp_path) == [str(path)]


def test_to_tfrecord_dead_letter_in_input_directory_does_not_join_the_next_run(tmp_path, cli, convert):
    directory = put(tmp_path / "in/a.jsonl", '{"x": 1}\n{"x": \n').parent
    cli("to-tfrecord", directory, "--output", f"{tmp_path}/out/", "--dead_letter", directory / "bad")
    assert convert(directory, salvage=True).rows() == expected({"x": 1})
