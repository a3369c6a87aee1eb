"""JSON Lines, against Python's json module."""

import gzip
import json
import math

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import RETRIED, TWO_PROCESSES, put
from tests.support.tables import converted, expected
from tfr_beam import DataError
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables import json_source, source, text
from tfr_beam.tables.json_source import JsonSource


@pytest.fixture(params=["DuckDB where it can", "Python"])
def read(request, tmp_path, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(json_source, "_expression", lambda _: None)

    def read(*lines):
        content = b"\n".join(its if isinstance(its, bytes) else its.encode() for its in lines)
        return converted(JsonSource([local_entry(str(put(tmp_path / "a.jsonl", content)))], None))

    return read


CASES = {
    "kinds": (
        [
            '{"i":-9223372036854775808,"b":true,"f":1,"s":"2020-01-01T00:00:00","n":null}',
            '{"f":0.5,"s":"é\\"\\n"}',
        ],
        [{"i": -(2**63), "b": 1, "f": 1.0, "s": "2020-01-01T00:00:00"}, {"f": 0.5, "s": 'é"\n'}],
    ),
    "NaN among numbers": (
        ['{"f":["NaN",1,"-Infinity"],"g":NaN,"s":"NaN"}', '{"f":[],"g":Infinity,"s":"Infinity"}'],
        [
            {"f": [math.nan, 1.0, -math.inf], "g": math.nan, "s": "NaN"},
            {"f": float, "g": math.inf, "s": "Infinity"},
        ],
    ),
    "bytes": (['{"x":[{"b64":"/wA="},"text"]}', '{"x":[]}'], [{"x": [b"\xff\0", "text"]}, {"x": bytes}]),
    "numbers among text stay as typed": (
        ['{"x":1.50}', '{"x":true}', '{"x":"a"}'],
        [{"x": its} for its in ("1.50", "true", "a")],
    ),
    "a value beside lists": (['{"x":1}', '{"x":[2,3]}'], [{"x": 1}, {"x": [2, 3]}]),
    "nested lists": (['{"x":[[1,2],[3,4]],"none":[]}'], [{"x": [1, 2, 3, 4], "none": None}]),
    "objects": (
        [
            '{"a":{"b":{"c":1},"e":{}},"boxes":[{"x":1,"at":[1,2]},{"x":2,"at":[3,4]}]}',
            '{"a":null,"boxes":[]}',
            "{}",
        ],
        [{"a/b/c": 1, "boxes/x": [1, 2], "boxes/at": [1, 2, 3, 4]}, {"boxes/x": int, "boxes/at": int}, {}],
    ),
    "feature lists": (
        ['{"id":1,"feature_lists":{"s":[[1,2],[],null],"t":["a"]}}', '{"feature_lists":{"s":[]}}'],
        [{"id": 1, "lists": {"s": [[1, 2], int, None], "t": ["a"]}}, {"lists": {"s": []}}],
    ),
    "names": (["""{"X":1,"x":2,"":3,"it's":4,"\\u0000":5}"""], [{"X": 1, "x": 2, "": 3, "it's": 4, "\0": 5}]),
    "names that look like SQL or paths": (
        ["""{"'); --":1,"$.a":2,"/a":3,"a\\"":4,"*":5,"é":6}"""],
        [{"'); --": 1, "$.a": 2, "/a": 3, 'a"': 4, "*": 5, "é": 6}],
    ),
    "as people save it": (
        ['\ufeff{"a": 1}\r', "\r", "", '  { "a" : 2 }  \r', "   ", ""],
        [{"a": 1}, {"a": 2}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values(read, case):
    assert read(*CASES[case][0])[:2] == (expected(*CASES[case][1]), [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"f":1,"f":2}', "the key 'f' twice"),
        ('{"f":1,"new":2,}', "not JSON"),
        ('{"f":1}{"f":1}', "not JSON"),
        ('{"f":1', "not JSON"),
        ("null", "not a JSON object"),
        ("[1]", "not a JSON object"),
        (b'{"s":"\xe9"}', "`encoding=`"),
        ('{"s":"\\ud800"}', "surrogate"),
        ('{"f":1e300}', "infinite"),
        ('{"f":1e999}', "infinite"),
        ('{"f":9007199254740993}', "a float would round"),
        ('{"i":[9223372036854775808]}', "expected int64"),
        ('{"i":[1,null]}', "without nulls"),
        ('{"i":[[1],[2,3]]}', "lists of one length"),
        ('{"o":5}', "other rows have an object"),
        ('{"s":{"b64":"?"}}', "base64"),
        ('{"deep":' + "[" * 70 + "]" * 70 + "}", "nested over"),
        ("[" * 200_000, "nested over"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_spoils_no_other(read, line, reason):
    good = '{"f":0.5,"i":[1],"s":"a","o":{"p":1}}'
    rows, [bad], _ = read(good, line, good)
    assert (
        rows == expected({"f": 0.5, "i": 1, "s": "a", "o/p": 1}) * 2 and bad.row == 2 and reason in bad.reason
    )


def test_a_key_that_is_first_seen_in_a_bad_line_is_not_lost(read):
    assert read('{"a":1}', '{"b":2', '{"b":2}')[0] == expected({"a": 1}, {"b": 2})


@pytest.mark.parametrize("lines", [['[{"a":1},{"a":2}]'], ["{", '  "a": 1', "}"], ['{"a":1}\r{"a":2}']])
def test_other_json_is_named(read, lines):
    with pytest.raises(DataError, match="is not JSON Lines"):
        read(*lines)


VALUES = {
    "i": st.integers(-(2**63), 2**63 - 1),
    "f": st.floats(width=32),
    "s": st.text(st.sampled_from('"\\{}[],:1 \né😀'), max_size=12),
}
ROW = st.fixed_dictionaries(
    {}, optional=VALUES | {f"{name}s": st.lists(its, min_size=1, max_size=3) for name, its in VALUES.items()}
)


@settings(max_examples=150)
@given(st.lists(ROW, max_size=20), st.integers(5, 400), st.integers(4, 90), st.booleans())
def test_each_line_once_however_a_file_is_divided(tmp_path_factory, rows, part_size, read_size, is_ascii):
    content = "\ufeff" + "".join(json.dumps(row, ensure_ascii=is_ascii) + "\n" for row in rows) + "bad"
    file = local_entry(str(put(tmp_path_factory.mktemp("json") / "a.jsonl", content)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "PART_BYTES", max(part_size, len(content) // 8))
        patch.setattr(text, "READ_BYTES", read_size)
        found, [bad], _ = converted(JsonSource([file], None))
    assert found == expected(*rows) and bad.row == len(rows) + 1


@pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES])
def test_a_large_file_in_a_pipeline(tmp_path, convert, small_parts, flags):
    rows = [{"id": n, "x": [n] * (1 + n % 3)} for n in range(700)]
    lines = [*map(json.dumps, rows[:600]), "oops", *map(json.dumps, rows[600:-1])]
    put(tmp_path / "in/a.jsonl", "\n".join(lines))
    put(tmp_path / "in/b.ndjson.gz", gzip.compress(json.dumps(rows[-1]).encode()))
    put(tmp_path / "in/metadata.json", '{"about": "these"}')
    result = convert(tmp_path / "in", *flags, salvage=True)
    assert result.rows() == expected(*rows) and [its["row"] for its in result.letters] == [601]
    assert "Passed over 1 other file: 'metadata.json'" in result.said


def test_too_many_columns(tmp_path):
    path = put(tmp_path / "a.jsonl", json.dumps(dict.fromkeys(map(str, range(100_001)))))
    with pytest.raises(DataError, match="more than 100,000 columns"):
        converted(JsonSource([local_entry(str(path))], None))


@pytest.mark.parametrize("orient", [None, "index", "split"])
@pytest.mark.parametrize("index", [[0, 1], [7, 3]])
def test_json_source_pandas_document_is_refused_with_a_working_remedy(read, orient, index):
    frame = pandas.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index)
    for suffix in ("", "\n"):
        with pytest.raises(DataError, match='orient="records", lines=True'):
            read(frame.to_json(orient=orient) + suffix)
    rows = read(frame.to_json(orient="records", lines=True))[0]
    assert rows == expected({"a": 1, "b": "x"}, {"a": 2, "b": "y"})


def test_json_source_records_with_numbered_fields_are_not_refused(read):
    assert read('{"a":{"0":1}}', '{"a":{"0":2}}')[0] == expected({"a/0": 1}, {"a/0": 2})
    assert read('{"a":{"0":1},"b":2}')[0] == expected({"a/0": 1, "b": 2})
    assert read('{"a":{"x":1},"b":{"x":2}}')[0] == expected({"a/x": 1, "b/x": 2})
