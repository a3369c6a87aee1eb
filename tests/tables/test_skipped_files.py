"""Skipping splits or partitions of a table changes neither its types nor what an expression means."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.data import put
from tests.support.tables import converted, expected, write_files
from tfr_beam import DataError
from tfr_beam.analysis.criteria import Criteria
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource
from tfr_beam.tables.json_source import JsonSource
from tfr_beam.tables.parquet_source import ParquetSource
from tfr_beam.tables.skipped_files import SourceWithSkippedFiles
from tfr_beam.tables.source import Wishes


def skip_last_file(source, scans_whole_files=True):
    return SourceWithSkippedFiles(source, {source.files[-1].path}, scans_whole_files)


def test_to_tfrecord_pruned_partition_keeps_a_column_a_list(tmp_path, convert):
    put(tmp_path / "in/day=1/a.jsonl", '{"tags":"red"}\n{"tags":"redwood"}\n')
    put(tmp_path / "in/day=2/a.jsonl", '{"tags":["red","blue"]}\n')
    result = convert(tmp_path / "in", "--where", "day = 1 AND contains(tags, 'red')")
    assert result.rows() == expected({"tags": "red", "day": 1})
    assert "Scanned 1 skipped file (24 B)" in result.said


def test_to_tfrecord_input_split_has_the_types_of_the_other_splits(tmp_path, convert):
    put(tmp_path / "in/test.csv", "x,zip\n1,1234\n")
    put(tmp_path / "in/train.csv", "Our data\nx,zip\n0.5,01234\n")
    result = convert(tmp_path / "in", "--input_split", "test")
    assert result.rows() == expected({"x": 1.0, "zip": "1234"})
    assert "Scanned" not in result.said
    assert "title" not in result.said


@pytest.mark.parametrize(("scans_whole_files", "value"), [(True, 1.0), (False, 1)])
def test_skipped_file_is_surveyed_whole_only_on_request(tmp_path, small_parts, scans_whole_files, value):
    files = write_files(tmp_path, "jsonl", '{"x":1}', '{"x":2}\n' * 1000 + '{"x":0.5}')
    assert converted(skip_last_file(JsonSource(files, None), scans_whole_files))[0] == expected({"x": value})


def test_column_of_only_a_skipped_file_is_null_in_an_expression(tmp_path):
    source = CsvSource(write_files(tmp_path, "csv", "x\n1\n", "x,y\n2,3\n"), None, CsvOptions())
    assert converted(skip_last_file(source), Wishes(criteria=Criteria.of("y IS NULL")))[0] == expected(
        {"x": 1}
    )


@pytest.mark.parametrize("content", ["1\n2\n", "other\n2\n", b"\x1f\x8b\x08 damaged"])
def test_fault_in_a_skipped_file_is_only_a_note(tmp_path, content):
    source = CsvSource(write_files(tmp_path, "csv", "x\n1\n", content), None, CsvOptions())
    rows, bad, notes = converted(skip_last_file(source))
    assert (rows, bad) == (expected({"x": 1}), [])
    assert "0001.csv" in notes[-1]


def test_fault_in_a_selected_file_raises(tmp_path):
    source = CsvSource(write_files(tmp_path, "csv", "x\n1\n", "other\n2\n", "x\n3\n"), None, CsvOptions())
    with pytest.raises(DataError, match="share no column"):
        converted(skip_last_file(source))


def test_skipped_parquet_file_widens_integers_to_floats(tmp_path):
    for name, value in {"a": 1, "b": 0.5}.items():
        pq.write_table(pa.table({"x": [value]}), tmp_path / name)
    source = ParquetSource([local_entry(str(tmp_path / name)) for name in "ab"])
    assert converted(skip_last_file(source))[0] == expected({"x": 1.0})
