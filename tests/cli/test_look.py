"""The look commands."""

import base64
import gzip
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import tensorflow as tf

import tfr_beam
from tests.support.data import HARD, as_protobuf_row, example, frames, numbered, protobuf_row, put, write
from tfr_beam.local import buffered_stream, sampling

BIN = Path(sys.executable).parent
ID_ONLY = "feature { name: 'id' type: INT shape {} }"


def test_the_forms_of_read(tmp_path, cli):
    payloads, rows = numbered(5)
    path, named = write(tmp_path / "data", payloads), put(tmp_path / "s.pbtxt", ID_ONLY)
    assert cli("read", path).rows[1]["features"]["feature"]["id"] == {"int64List": {"value": ["1"]}}
    assert cli("read", "--flat", path).rows == rows
    assert cli("read", path, "-n", 2, "--features", "id").rows == [{"id": 0}, {"id": 1}]
    assert cli("read", path, "-n", 0).out == ""
    assert [base64.b64decode(line) for line in cli("read", "--raw", path).out.split()] == payloads
    ran = cli("read", "-s", named, path)
    assert ran.rows == [{"id": i} for i in range(5)] and "'name', 'xs'" in ran.err
    with pytest.warns(UserWarning, match="left out"):
        assert list(tfr_beam.tfr_read_to_json([path], named)) == ran.out.splitlines()


def test_each_file_uses_the_schema_in_its_own_folder(tmp_path, cli):
    paths = [write(tmp_path / name / "data", [example(id=1)]) for name in "cba"]
    put(tmp_path / "c/_schema.pb", ID_ONLY)
    put(tmp_path / "c/_inferred_schema.pb", "feature { name: 'other' type: INT }")
    put(tmp_path / "b/_inferred_schema.pb", "feature { name: 'id' type: INT }")
    assert [list(row.values())[0] for row in cli("read", *paths).rows[:2]] == [1, [1]]  # noqa: RUF015
    assert list(cli("read", *paths).rows[2]) == ["features"]


def test_hard_values_are_exact(tmp_path, cli):
    rows = cli("read", "--flat", write(tmp_path / "data", HARD)).rows
    assert [as_protobuf_row(row, {"f", "1d"}) for row in rows] == [protobuf_row(payload) for payload in HARD]
    assert rows[1]["image/encoded"] == {"b64": "cGxhaW4="}


def test_json_never_fails_on_a_guess(tmp_path, cli):
    payloads = [example(image=b"\xff", word="a" * 2_000_000), example(image=b"ok", word=b"\xfe")]
    named = put(tmp_path / "s", "feature { name: 'image' type: BYTES } feature { name: 'word' type: BYTES }")
    rows = cli("read", "-s", named, write(tmp_path / "data", payloads)).rows
    assert rows[1] == {"image": ["ok"], "word": [{"b64": "/g=="}]}
    assert rows[0]["word"][0][:2] == "aa"


@pytest.mark.parametrize("form", [(), ("--flat",)])
@pytest.mark.parametrize("bad", [frames([b"junk"]), b"damage, not a frame"])
def test_good_records_come_before_the_error(tmp_path, cli, form, bad):
    good = frames(numbered(3)[0])
    path = put(tmp_path / "data", good + bad + good)
    ran = cli("read", *form, path, status=1)
    assert len(ran.rows) == 3 and f"{path}, offset {len(good)}" in ran.err and ran.err.count("\n") == 1
    assert len(cli("read", *form, path, "-n", 3).rows) == 3


def test_other_messages_are_never_printed_as_examples(tmp_path, cli):
    from tensorflow_serving.apis import input_pb2, prediction_log_pb2

    others = [
        tf.compat.v1.Event(wall_time=1.5, step=3),
        prediction_log_pb2.PredictionLog(
            log_metadata={"model_spec": {"name": "m"}}, predict_log={"request": {}}
        ),
        input_pb2.ExampleListWithContext(examples=[tf.train.Example.FromString(example(a="b"))]),
    ]
    for message in others:
        path = write(tmp_path / "data", [message.SerializeToString()])
        for command in (["read"], ["get", "--flat"], ["to-json", "--output", f"{tmp_path}/out/", "--input"]):
            ran = cli(*command, path, status=1)
            assert not ran.out and "not an Example" in ran.err and "--message" in ran.err
        assert cli("count", path).out == "1\n" and "--message" in cli("inspect", path).out


def test_standard_input_and_a_closed_pipe(tmp_path):
    payloads, rows = numbered(3000)
    data = gzip.compress(frames(payloads))
    done = subprocess.run([BIN / "tfr-read", "--flat", "-"], input=data, capture_output=True, check=True)
    assert [json.loads(line) for line in done.stdout.splitlines()] == rows
    script = 'set -o pipefail; "$0" <(cat "$1") | head -1'
    done = subprocess.run(
        ["bash", "-c", script, BIN / "tfr-read", put(tmp_path / "data", data)], capture_output=True
    )
    assert (done.returncode, done.stderr, done.stdout.count(b"\n")) == (0, b"", 1)


@pytest.mark.parametrize("late", [example(id=1, new=2), example(id=1.5)])
def test_flat_on_a_stream_stops_at_a_record_that_does_not_fit(tmp_path, cli, monkeypatch, late):
    monkeypatch.setattr(buffered_stream, "HEAD_BYTES", 1)
    with subprocess.Popen(
        ["cat", put(tmp_path / "data", frames([example(id=1)] * 50_000 + [late]))], stdout=subprocess.PIPE
    ) as cat:
        monkeypatch.setattr(sys, "stdin", cat.stdout)
        ran = cli("read", "--flat", "-", status=1)
    assert (
        len(ran.rows) == 50_000
        and "standard input, offset" in ran.err
        and "inferred from the first records" in ran.err
    )


def test_look_commands_import_neither_beam_nor_tensorflow(tmp_path):
    code = """if True:
        import sys
        from tfr_beam.cli.main import run
        for command in sys.argv[2:]:
            run([command, sys.argv[1]])
        print(*sys.modules)
    """
    command = [
        sys.executable,
        "-c",
        code,
        write(tmp_path / "data", HARD),
        "read",
        "get",
        "count",
        "inspect",
        "index",
    ]
    modules = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()
    )
    assert "numba" in modules and not modules & {"apache_beam", "tensorflow", "pandas"}


def test_inspect(tmp_path, cli):
    path = write(
        tmp_path / "data",
        [
            example({"id": 1, "pic": b"\xff", "v": [0.5, 1.5]}, {"w": [["a"], ["b", "c"]]}),
            example(id=2, none=None),
        ],
        "GZIP",
    )
    assert cli("inspect", path).out.splitlines()[1:] == [
        "Compression  gzip",
        "Records      2, SequenceExample, 50 B on average",
        "",
        "Feature          Type     Shape          Present  Sample",
        "id               int64    scalar         100%     1",
        "none             no kind                 0%",
        "pic              binary   scalar         50.0%    unknown bytes, 1 B",
        "v                float    [2]            50.0%    [0.5, 1.5]",
        'feature_lists.w  text     [steps, 1..2]  50.0%    [["a"], ["b", "c"]]',
    ]
    facts = json.loads(cli("inspect", path, "--json").out)
    assert (facts["records"], facts["sampled"], facts["bytes"]) == (2, False, path.stat().st_size)
    assert {feature["name"]: feature["type"] for feature in facts["features"]} == {
        "id": "int64",
        "none": None,
        "pic": "binary",
        "v": "float",
        "w": "text",
    }


def test_inspect_says_when_it_samples(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 100_000)
    path = put(tmp_path / "data", frames([example(id=1)] * 100_000))
    assert "about 100,000" in (out := cli("inspect", path).out) and "from a sample of" in out


def test_data_never_acts_as_terminal_escapes(tmp_path, cli):
    name = "\x1b[31m\x9b\u202e\n"
    write(tmp_path / "in" / f"file{name}", [example({name: name}), example({name: 1})])
    shown = [cli("inspect", tmp_path / "in"), cli("read", "--flat", tmp_path / "in", status=1)]
    shown.append(cli("to-json", "--input", tmp_path / "in", "--output", tmp_path / "out", status=1))
    assert all(
        "\\x1b" in ran.out + ran.err and (ran.out + ran.err).replace("\n", "").isprintable() for ran in shown
    )


@pytest.mark.parametrize(
    "words", [(), ("nonsense",), ("read",), ("read", "x", "-n", "-1"), ("get", "x", "--bogus")]
)
def test_bad_usage(cli, words):
    assert cli(*words, status=2).err.startswith("error: ")


def on_a_terminal(command, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"} | environment
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=environment), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    return shown.decode()


def test_a_terminal_gets_a_progress_bar_and_a_word_on_compiling(tmp_path):
    command = [BIN / "tfr-beam", "verify", "--input", write(tmp_path / "data", HARD)]
    shown = on_a_terminal(command, NUMBA_CACHE_DIR=str(tmp_path / "cache"), NUMBA_CPU_NAME="generic")
    assert "Reading:" in shown and shown.count("compiling") == 1 and "Read 3 records" in shown


def test_inspect_marks_what_it_leaves_out(tmp_path, cli):
    path = write(
        tmp_path / "data", [example({"ten": list(range(10)), "eight": list(range(8))}, {"s": [[1] * 9]})]
    )
    out = cli("inspect", path).out
    assert "6, 7, ...]\n" in out and "6, 7]\n" in out and "1, 1, ...]]\n" in out


@pytest.mark.parametrize("words", [("read", "-n", 1), ("get",), ("read", "-n", 1, "-")])
def test_a_few_flat_rows_have_the_columns_of_a_fair_sample(tmp_path, cli, monkeypatch, words):
    later = [example(xs=[2, 3], late=b"\xff", n=1), example(xs=[4], n="another kind")]
    path = put(tmp_path / "data", frames([example(xs=[1], n=0), *later]) + b"damage that is never printed")
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        monkeypatch.setattr(sys, "stdin", cat.stdout)
        rows = cli(*words, *([] if "-" in words else [path]), "--flat").rows
    assert rows == [{"late": None, "n": 0, "xs": [1]}]


def test_the_progress_bar_names_each_pass(tmp_path):
    path = write(tmp_path / "data", [example(a="x" * 983)])
    shown = on_a_terminal(
        [BIN / "tfr-beam", "to-json", path, "--output", tmp_path / "out"], TQDM_MININTERVAL="0"
    )
    passes = re.findall(r"\r([A-Z][a-z ]+): +\d+%.*?/(\S+) ", shown)
    assert list(dict.fromkeys(passes)) == [
        (name, "1.02k") for name in ("Starting", "Inferring a schema", "Reading", "Writing")
    ]
