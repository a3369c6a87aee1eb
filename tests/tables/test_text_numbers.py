"""Numbers in CSV and JSON Lines: no lossy value is written unless the user asks for it."""

import random
import re
import shlex
from decimal import Decimal

import numpy as np
import pandas
import pyarrow as pa
import pytest

from tests.support.data import example, put, schema, tf_read_all, write
from tests.support.tables import converted, expected, write_files
from tfr_beam import DataError
from tfr_beam.analysis.criteria import Criteria
from tfr_beam.batches.narrowing import find_lossy
from tfr_beam.schema.sources import as_layout
from tfr_beam.tables import json_source
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource
from tfr_beam.tables.json_source import JsonSource
from tfr_beam.tables.number_traits import LOSSY, NOT_INT64, NOT_SHORTEST, compute_traits
from tfr_beam.tables.source import Wishes


@pytest.fixture(params=["csv", "csv with decimal commas", "json", "json by Python", "json lists"])
def build_source(request, tmp_path, monkeypatch):
    """Return a function that builds a source with the column `x`, from a list of number texts per file."""
    if request.param == "json by Python":
        monkeypatch.setattr(json_source, "_expression", lambda _: None)

    def build(*files):
        if request.param.startswith("json"):
            template = '{"s":"a","x":[%s]}\n' if request.param == "json lists" else '{"s":"a","x":%s}\n'
            contents = ("".join(template % text for text in texts) for texts in files)
            return JsonSource(write_files(tmp_path, "jsonl", *contents), None)
        contents = ["s,x\n" + "".join(f"a,{text}\n" for text in texts) for texts in files]
        if request.param != "csv":
            contents = [content.replace(",", ";").replace(".", ",") for content in contents]
        return CsvSource(write_files(tmp_path, "csv", *contents), None, CsvOptions())

    return build


def build_rows(*values):
    return expected(*({"s": "a", "x": value} for value in values))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ("123456789.0 123456790.0", [123456789, 123456790]),
        ("1.23456789e8 -1234567890E-1 5 0.0 1e3", [123456789, -123456789, 5, 0, 1000]),
        ("123456790 2.0", [123456790, 2]),
        ("123456790.0 123456792.0", [123456790, 123456792]),
        ("9007199254740993.0 9223372036854775807.00", [2**53 + 1, 2**63 - 1]),
        ("16777217.000000000000000000000 9.007199254740993e15", [2**24 + 1, 2**53 + 1]),
        ("1.0 16777216.0 4294967296.0", [1.0, 2.0**24, 2.0**32]),
        ("123456790.0 0.1", [123456792.0, 0.1]),
        ("123456790.0 1.2345679e8 1.0", [123456792.0, 123456792.0, 1.0]),
        ("16777216.5 6.02214076e23", [2.0**24, 6.02214076e23]),
    ],
)
def test_text_source_large_numbers_get_a_type_that_holds_them(build_source, texts, values):
    assert converted(build_source(texts.split()))[:2] == (build_rows(*values), [])
    assert converted(build_source(*([text] for text in texts.split())))[:2] == (build_rows(*values), [])


@pytest.mark.parametrize(
    "texts",
    [
        "1700000031.5",
        "123456789.0 0.5",
        "16777217 0.5",
        "123456790 0.5",
        "123456790.0 0.123456789",
        "123456789.0 NaN",
        "123456789.0 1e30",
        "123456789.00000000000001",
    ],
)
def test_text_source_lossy_value_that_int64_cannot_hold_raises(build_source, texts):
    with pytest.raises(DataError, match=r"column 'x' has the value .*round_floats"):
        converted(build_source(*([text] for text in texts.split())))


@pytest.mark.parametrize(
    "wishes",
    [
        Wishes(round_floats=True),
        Wishes(criteria=Criteria.of(select="s, x::FLOAT AS x")),
        Wishes(as_layout(schema("feature { name: 'x' type: FLOAT } feature { name: 's' type: BYTES }"))),
    ],
    ids=["round_floats", "cast", "schema"],
)
def test_csv_source_explicit_request_rounds(tmp_path, wishes):
    files = write_files(tmp_path, "csv", "s,x\na,1700000031.5\na,16777217\n")
    rows, bad, _ = converted(CsvSource(files, None, CsvOptions()), wishes)
    assert (rows, bad) == (build_rows(1700000000.0, 2.0**24), [])


def test_text_source_integer_past_double_among_floats_is_bad_unless_round_floats(build_source):
    source = build_source(["9007199254740993", "0.5"])
    rows, [bad], _ = converted(source)
    assert (rows, bad.feature) == (build_rows(0.5), "x")
    assert converted(source, Wishes(round_floats=True))[:2] == (build_rows(2.0**53, 0.5), [])


def test_csv_source_pandas_integers_with_gaps_are_exact(tmp_path):
    frame = pandas.DataFrame({"s": "a", "uid": [123456789, None, 123456790]})
    source = CsvSource(write_files(tmp_path, "csv", frame.to_csv(index=False)), None, CsvOptions())
    rows = expected({"s": "a", "uid": 123456789}, {"s": "a"}, {"s": "a", "uid": 123456790})
    assert converted(source)[:2] == (rows, [])


def test_json_source_lossy_value_late_in_a_list_of_a_later_part_gives_int64(tmp_path, small_parts):
    content = '{"x":[1.0,2.0,3.0]}\n' * 500 + '{"x":[1.0,123456789.0,3.0]}\n'
    source = JsonSource(write_files(tmp_path, "jsonl", content), None)
    assert len(source.parts()) > 1
    assert converted(source)[:2] == (expected(*[{"x": [1, 2, 3]}] * 500, {"x": [1, 123456789, 3]}), [])


def test_expression_on_shortest_text_sees_the_written_value(tmp_path):
    source = CsvSource(write_files(tmp_path, "csv", "x\n123456790.0\n0.5\n"), None, CsvOptions())
    wishes = Wishes(criteria=Criteria.of(where="x > 1", select="x, x::BIGINT AS n"))
    assert converted(source, wishes)[0] == expected({"x": 123456792.0, "n": 123456790})


def generate_number(rng, style):
    magnitude = rng.getrandbits(rng.choice([4, 23, 25, 27, 31, 40, 53]))
    value = Decimal(rng.choice([1, -1]) * magnitude)
    if style == "shortest":
        return str(np.float32(int(value) / rng.choice([1, 3])))
    if style == "fraction":
        return f"{value}.{rng.randrange(100):02}"
    return {"integer": f"{value}", "whole": f"{value}.0", "exponent": f"{value.scaleb(-4):f}e4"}[style]


def test_text_source_generated_numbers_are_never_lossy(build_source):
    rng, outcomes = random.Random(25), set()
    for _ in range(120):
        styles = rng.sample(["shortest", "fraction", "integer", "whole", "exponent"], rng.randint(1, 3))
        files = [[generate_number(rng, rng.choice(styles)) for _ in range(2)] for _ in range(2)]
        texts = [text for file in files for text in file]
        numbers = list(map(Decimal, texts))
        is_shortest = all(Decimal(str(np.float32(text))) == Decimal(text) for text in texts)
        has_lossy = any(2**24 <= abs(n) <= 2**53 and int(np.float32(n)) != int(n) for n in numbers)
        try:
            rows, bad, _ = converted(build_source(*files))
        except DataError as error:
            if "thousands" not in str(error):  # Such as 123,456 in a semicolon file.
                assert has_lossy and any(number % 1 for number in numbers), texts
                outcomes.add("error")
            continue
        assert not bad, texts
        if rows == build_rows(*map(int, numbers)):
            assert not any(number % 1 for number in numbers), texts
            outcomes.add("int64")
        else:
            assert rows == build_rows(*map(float, numbers)), texts
            assert is_shortest or not has_lossy, texts
            outcomes.add("shortest" if has_lossy else "float")
    assert outcomes == {"error", "int64", "shortest", "float"}


def generate_float32s(count):
    """Return random bit patterns, and the edge cases of printing and parsing."""
    bits = np.random.default_rng(25).integers(0, 2**32, count, np.uint32)
    powers = np.arange(255, dtype=np.uint32) << 23
    edges = np.uint32([0x15AE43FD, 0x95AE43FD, 0x7F7FFFFF, 0x80000000, 0x7F800000, 0xFF800000, 0x7FC00000])
    floats = np.concatenate([bits, powers, powers + 1, powers[1:] - 1]).view(np.float32)
    return np.concatenate([floats[np.isfinite(floats)], edges.view(np.float32)])


@pytest.mark.parametrize("padding", [[], ["1"] * 20], ids=["at the end of the buffer", "inside the buffer"])
def test_compute_traits_agrees_with_numpy_and_decimal(padding):
    floats = generate_float32s(1000)
    typical = np.float32(np.random.default_rng(25).standard_normal(1500) * 10.0 ** (np.arange(1500) % 15 - 6))
    for index, value in enumerate([*floats[np.isfinite(floats)], *typical]):
        rounded_texts = f"{value:.{5 + index % 4}e}", f"{value:.{1 + index % 26}f}", repr(float(value))
        for text in (str(value), *rounded_texts):
            number, parsed = Decimal(text), pa.scalar(text).cast(pa.float32()).as_py()
            traits = compute_traits(pa.array([text, *padding]))
            assert bool(traits & NOT_SHORTEST) == (Decimal(str(np.float32(parsed))) != number), text
            assert bool(traits & NOT_INT64) == (number != int(number) or abs(number) >= 2**63), text


def test_compute_traits_agrees_with_the_encoder_on_lossy_values():
    rng = random.Random(25)
    values = [rng.getrandbits(rng.randint(20, 28)) << rng.randint(0, 25) for _ in range(2000)]
    actual = [bool(compute_traits(pa.array([f"{value}.0"])) & LOSSY) for value in values]
    assert actual == find_lossy(np.array(values)).tolist()


def test_any_float32_survives_to_json_and_back(tmp_path, cli, convert):
    floats = generate_float32s(20_000).tolist()
    whole_floats = np.float32([123456792, 2**40 + 2**17, 1]).tolist()
    payloads = [
        example({"list": floats[index::600], "scalar": floats[-1 - index], "whole": whole_floats[index % 3]})
        for index in range(600)
    ]
    write(tmp_path / "in.tfrecord", payloads)
    cli("to-json", tmp_path / "in.tfrecord", "--output", f"{tmp_path}/json/")
    result = convert(tmp_path / "json")
    assert tf_read_all(result.folder / "out") == payloads
    assert "Rounded" not in result.said


def test_to_tfrecord_summary_names_only_columns_that_float32_changes(tmp_path, convert):
    path = put(tmp_path / "a.csv", "shortest,exact,long\n0.1,0.5,0.1\n4.7,0.10000000149011612,0.123456789\n")
    assert re.search(r"^Rounded to float32: 'long'$", convert(path).said, re.MULTILINE)


def get_advised_wishes(notes):
    [note] = (note for note in notes if "nearest float32" in note)
    [select] = shlex.split(note.partition("`select=` ")[2])
    return Wishes(criteria=Criteria.of(select=select))


def test_summary_whole_lossy_shortest_texts_are_named_with_an_exact_cast(build_source):
    values = [1704067200000, -123456790, 9123450000000000000]
    source = build_source([f"{value}.0" for value in values])
    rows, _, notes = converted(source)
    assert rows == build_rows(*map(float, values))
    assert "'x'" in notes[-1]
    rows, bad, notes = converted(source, get_advised_wishes(notes))
    assert (rows, bad) == (build_rows(*values), [])
    assert "nearest float32" not in str(notes)


def test_summary_integer_cast_covers_nested_columns_and_feature_lists(tmp_path):
    content = '{"a":{"it\'s \\"t\\"":123456790.0},"feature_lists":{"t":[[123456790.0]]}}\n'
    source = JsonSource(write_files(tmp_path, "jsonl", content), None)
    rows = converted(source, get_advised_wishes(converted(source)[2]))[0]
    assert rows == expected({'a/it\'s "t"': 123456790, "lists": {"t": [[123456790]]}})


@pytest.mark.parametrize("texts", ["123456790.0 0.5", "1.0 16777216.0", "123456789.0"])
def test_summary_other_columns_get_no_integer_cast(build_source, texts):
    assert "nearest float32" not in str(converted(build_source(texts.split()))[2])
