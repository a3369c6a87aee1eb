"""Dead letters: every byte is accounted for, and no record is invented."""

import base64
import gzip
import zlib

import pytest

from tests.support.data import example, frames, json_rows, numbered, put, tf_read_all, write
from tfr_beam import DataError
from tfr_beam.records.block import Block
from tfr_beam.records.reader import read_window
from tfr_beam.records.window import Window
from tfr_beam.storage.filesystem import Entry

PAYLOADS = [b"first", b"", frames([b"nested", b"frames"]), b"fourth" * 5, b"last"]
PLAIN = frames(PAYLOADS)


def damaged_copies(data):
    for at in range(len(data)):
        yield data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        yield data[:at] + data[at + 1 :]
        yield data[:at] + b"junk" + data[at:]
        yield data[:at]


def items(tmp_path, data, salvage):
    with Window(Entry(str(put(tmp_path / "data", data)), len(data))) as window:
        return list(read_window(window, salvage=salvage))


def records(found):
    return [payload for item in found if isinstance(item, Block) for payload in item.payloads()]


def stream_of(found):
    """The bytes that the blocks and spans cover, which must follow on from each other."""
    stream = b""
    for item in found:
        if isinstance(item, Block) or item.kind == "span":
            assert (item.origin if isinstance(item, Block) else item.place).offset == len(stream)
            stream += bytes(item.data)
    return stream


def check_strict_run(tmp_path, data, found):
    if all(isinstance(item, Block) for item in found):
        assert records(items(tmp_path, data, False)) == records(found)
    else:
        with pytest.raises(DataError, match="data, offset"):
            items(tmp_path, data, False)


def test_damage_at_every_offset_of_a_plain_file(tmp_path):
    for data in damaged_copies(PLAIN):
        found = items(tmp_path, data, True)
        assert stream_of(found) == data
        assert records(found) == [payload for payload in PAYLOADS if payload in records(found)]
        check_strict_run(tmp_path, data, found)


def test_damage_at_every_offset_of_a_gzip_file(tmp_path):
    for data in damaged_copies(gzip.compress(PLAIN, mtime=0)):
        found = items(tmp_path, data, True)
        stream, letters = stream_of(found), [item for item in found if not isinstance(item, Block)]
        assert records(found) == [payload for payload in PAYLOADS if payload in records(found)]
        assert letters or stream == PLAIN or not data
        if not data.startswith(b"\x1f\x8b"):
            assert stream == data
        elif rest := [letter for letter in letters if letter.kind == "stream"]:
            assert b"".join(letter.data for letter in rest) == data[rest[0].place.offset :]
        else:
            assert stream == zlib.decompress(data, 31)
        check_strict_run(tmp_path, data, found)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_reshard_salvages_both_sides_of_junk(tmp_path, cli, compress):
    source = put(tmp_path / "in/data", compress(frames([b"before"]) + b"some junk" + frames([b"after"])))
    assert "offset 22" in (
        error := cli("reshard", "--input", source, "--output", f"{tmp_path}/out/", status=1).err
    )
    assert "--dead_letter" in error
    ran = cli(
        "reshard", "--input", source, "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/"
    )
    [letter] = json_rows(tmp_path / "bad")
    assert tf_read_all(tmp_path / "out") == [b"before", b"after"] and "Set aside 1 damaged span" in ran.err
    assert (letter["file"], letter["offset"], letter["decompressed"]) == (
        str(source),
        22,
        compress is not bytes,
    )
    assert base64.b64decode(letter["data"]["b64"]) == b"some junk"


def test_a_long_span_comes_in_parts(tmp_path):
    found = items(tmp_path, data := frames([b"a"]) + b"\x07" * 5_000_000 + frames([b"b"]), True)
    assert records(found) == [b"a", b"b"] and stream_of(found) == data
    assert max(len(item.data) for item in found) <= 2 << 20


@pytest.mark.parametrize("job", ["to-json", "to-parquet", "infer-schema"])
def test_bad_records_are_set_aside_and_their_batch_is_kept(tmp_path, cli, job):
    payloads, rows = numbered(6)
    bad = [b"not an example", example(id=1.5, name="", xs=[1.0])]
    source = write(tmp_path / "in/part-00000-of-00002", [*payloads[:3], *bad, *payloads[3:]])
    ran = cli(
        job, "--input", source.parent, "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/"
    )
    letters = sorted(json_rows(tmp_path / "bad"), key=lambda letter: letter["offset"] or 0)
    assert letters[0]["kind"] == "file" and "1 of 2 shards missing" in letters[0]["reason"]
    expected = bad[:1] if job == "infer-schema" else bad
    assert [base64.b64decode(letter["data"]["b64"]) for letter in letters[1:]] == expected
    assert (
        letters[1]["offset"] == len(frames(payloads[:3]))
        and f"Set aside {len(expected)} bad record" in ran.err
    )
    if job == "to-json":
        assert json_rows(tmp_path / "out") == rows and letters[2]["feature"] == "id"


def test_verify_lists_every_damaged_file(tmp_path, cli, write_set):
    payloads, _ = numbered(50)
    write_set(payloads, 6)
    assert "No faults found" in cli("verify", "--input", tmp_path / "set").err
    paths = sorted((tmp_path / "set").glob("part*"))
    paths[0].write_bytes(paths[0].read_bytes()[:40] + b"?" + paths[0].read_bytes()[41:])
    paths[1].write_bytes(frames(payloads[:1]))
    paths[2].unlink()
    paths[3].write_bytes(frames([bytes(paths[3].stat().st_size - 16)]))
    put(tmp_path / "set/other.gz", gzip.compress(PLAIN)[:-3])
    note, *lines = cli("verify", "--input", tmp_path / "set", status=1).err.splitlines()
    assert "'other.gz', which the manifest there does not list" in note
    expected = [
        (paths[0].name, "do not match their checksum"),
        (paths[1].name, "its manifest says"),
        (paths[2].name, "not found here"),
        (paths[3].name, "it has 1 record, but its manifest says"),
        ("part-*", "1 of 6 shards missing"),
        ("other.gz", "no end mark"),
    ]
    assert len(lines) == 1 + len(expected)
    assert all(any(name in line and reason in line for line in lines) for name, reason in expected)


def test_verify_uses_the_schema_of_each_folder(tmp_path, cli):
    for name, kind in (("a", "INT"), ("b", "FLOAT")):
        write(tmp_path / name / "data", [example(x=1)])
        put(tmp_path / name / "_schema.pb", f"feature {{ name: 'x' type: {kind} }}")
    lines = cli("verify", "--input", tmp_path / "a", tmp_path / "b", status=1).err.splitlines()
    assert len(lines) == 3 and "b/data, offset 0: feature 'x': expected float, found int64" in lines[1]
    assert lines[0] == "error: found faults in 1 file and conflicting schemas:"
    cli("verify", "--input", tmp_path / "a", tmp_path / "b", "--schema", tmp_path / "a/_schema.pb")


def test_the_summary_says_how_much_was_set_aside(tmp_path, cli):
    good = frames([example(a="x" * 71)] * 8 + [b"?" * 84])
    put(tmp_path / "in/a", good + b"\x07" * 100)
    ran = cli("to-json", tmp_path / "in", "--output", f"{tmp_path}/out/", "--dead_letter", f"{tmp_path}/bad/")
    assert len(good) == 900
    assert "1 bad record (11.1% of the records), 1 damaged span (100 B, 10.0% of the bytes read)" in ran.err


def test_verify_says_what_it_checked(tmp_path, cli, write_set):
    write_set([example(a=1, b=2, c=3)], 1)
    plain = cli("verify", tmp_path / "in").err
    assert (
        "Not checked: a plain file cut between two records (there is no manifest); what the records" in plain
    )
    text = """feature { name: 'a' type: INT int_domain { min: 5 } }
              feature { name: 'c' type: INT deprecated: true }"""
    lines = cli("verify", tmp_path / "set", "--schema", put(tmp_path / "s", text)).err.splitlines()
    assert lines[1:] == [
        "No faults found",
        "Checked: checksums; stream ends; shard numbering; the manifest's sizes and counts; "
        f"kinds, fixed shapes and text, by {tmp_path}/s",
        "Not checked: the schema's domains and value counts, and the presence of features with no shape "
        "(add --constraints)",
        "Not checked, because the schema marks them as not in use: 'c'",
        "Not checked, because the schema does not have them: 'b'",
    ]
