"""Damaged text gives rows, bad records or a DataError, and both of JSON's parsers give the same."""

import random
from contextlib import suppress

import pytest

from tests.support.data import put
from tests.support.tables import converted, write_files
from tfr_beam import DataError
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables import json_source
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource

PIECES = [*(bytes([byte]) for byte in b'",;\t\r\n\\{}[]: -+.0159eE\0\xff'), b"", b"null", b'"NaN"', b"9" * 19]
CSV = b'id,x,name\n1,2.5,Ann\n22,-1e3,"B,""o"\n333,,"C\ny"\n4,0.125,Di\n'
JSON = b'{"a":1,"b":[0.5,-2.25,1e3],"c":{"d":"x\\"y"},"e":[{"f":true}]}\n' * 3


def mutated(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice(PIECES) + data[at + rng.randrange(3) :]
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def test_csv(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(1500):
        file = local_entry(str(put(tmp_path / "a.csv", mutated(rng, CSV))))
        with suppress(DataError):
            rows, bad, _ = converted(CsvSource([file], None, CsvOptions()))
            outcomes.add((bool(rows), bool(bad)))
    assert outcomes >= {(True, True), (True, False)}


@pytest.mark.parametrize("separator", [b"::", b", ", b" \t"])
def test_csv_source_mutated_normalized_dialect_gives_rows_or_data_error(tmp_path, separator):
    rng, outcomes = random.Random(0), set()
    options = CsvOptions(separator.strip().decode() or "whitespace")
    for _ in range(100):
        content = mutated(rng, CSV.replace(b",,", b",0,").replace(b",", separator))
        with suppress(DataError):
            rows, bad, _ = converted(CsvSource(write_files(tmp_path, "csv", content), None, options))
            outcomes.add((bool(rows), bool(bad)))
    assert outcomes >= {(True, True), (True, False)}


def test_json(tmp_path, monkeypatch):
    rng, compared = random.Random(0), 0
    for _ in range(600):
        source = json_source.JsonSource([local_entry(str(put(tmp_path / "a", mutated(rng, JSON))))], None)
        with suppress(DataError), monkeypatch.context() as patch:
            rows, bad, _ = converted(source)
            patch.setattr(json_source, "_expression", lambda _: None)
            by_python = converted(source)
            # DuckDB also takes a comma before a closing bracket, which changes no value.
            if not any("trailing comma" in record.reason for record in by_python[1]):
                assert (rows, bad) == by_python[:2], (tmp_path / "a").read_bytes()
                compared += 1
    assert compared > 500
