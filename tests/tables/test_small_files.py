"""Many small text files are read in groups, with the result of reading them one by one."""

import gzip

import pytest

from tests.support.data import put
from tests.support.tables import convert_batches, converted, expected, write_files
from tfr_beam import DataError
from tfr_beam.tables import small_files, text
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource
from tfr_beam.tables.json_source import JsonSource


def build_source(directory, suffix, contents, is_grouped=True):
    files = write_files(directory, suffix, *contents)
    source = CsvSource(files, None, CsvOptions()) if suffix == "csv" else JsonSource(files, None)
    source.split_names = [""] * len(files) if is_grouped else None
    return source


@pytest.mark.parametrize(("suffix", "template"), [("csv", "n,s\n%d,a\n"), ("jsonl", '{"n":%d,"s":"a"}')])
def test_text_source_small_files_share_batches(tmp_path, suffix, template):
    source = build_source(tmp_path, suffix, [template % index for index in range(320)])
    assert len(convert_batches(source)[0]) == small_files.MIN_PART_COUNT
    assert converted(source)[:2] == (expected(*({"n": index, "s": "a"} for index in range(320))), [])


GROUPS = {
    "final line breaks": ("csv", ["a,b\n1,x", "a,b\n", "a,b", "", "a,b\n2,y\r", "a,b\n\n3,z\n"]),
    "different headers": ("csv", ["a,b\n1,2\n", "a,b\n3,4\n", "b,c\n5,6\n", "b;a\n7;8,5\n"]),
    "titles": ("csv", ["Our data\na,b\n1,2\n", "Our data\nb,a\n3,4\n"]),
    "carriage returns": ("csv", ["a,b\r1,2\r", "a,b\r1,2\r"]),
    "malformed rows": ("csv", ["a,b\n1,2\n", "a,b\n1,2\n3\n4,5\n", "a,b\n6,7\na,b\n"]),
    "quote across files": ("csv", ['a,b\n1,x\n2,"y\n', 'a,b\nz"\n3,w\n4,v\n']),
    "bad values": ("csv", ["a,b\n1,2\n1,1e300\n", "a,b\n", "a,b\n3,0.5\n4,1e999\n"]),
    "text example": ("csv", ["a,b\n1,2\n1,2\n", "a,b\n3,4\n5,many\n"]),
    "decimal marks": ("csv", ["a;b\n1;0,5\n", "a;b\n2;0.25\n"]),
    "literal quotes": ("csv", ['a\tb\n"x"\t1\n', 'a\tb\n"y" z\t2\n"w\t3\n']),
    "large when inflated": ("csv", ["a,b\n1,2\n", gzip.compress(b"a,b\n" + b"3,4\n" * 300), "a,b\n5,6\n"]),
    "json": ("jsonl", ['{"a":1}\n\n{"a":2}', "", '{"a":3}\nbad\n{"a":"x"}', '{"b":1e300}\n']),
    "large json": ("jsonl", ['{"a":1}', gzip.compress(b'{"a":2}\n' * 200 + b"bad"), '{"a":"x"}']),
}


@pytest.mark.parametrize("case", GROUPS)
def test_text_source_grouped_files_equal_separate_files(tmp_path, monkeypatch, case):
    monkeypatch.setattr(small_files, "MIN_PART_COUNT", 1)
    monkeypatch.setattr(text, "READ_BYTES", 1000)
    grouped = build_source(tmp_path, *GROUPS[case])
    assert len(grouped.get_grouped_parts()) == 1
    rows, bad, notes = converted(grouped)
    expected_rows, expected_bad, expected_notes = converted(build_source(tmp_path, *GROUPS[case], False))
    assert rows == expected_rows
    assert sorted((record.place, record.row, record.data.strip()) for record in bad) == [
        (record.place, record.row, record.data.strip()) for record in expected_bad
    ]
    assert [note for note in notes if "empty" not in note] == [
        note for note in expected_notes if "empty" not in note
    ]


@pytest.mark.parametrize(("suffix", "contents"), [("csv", ["a\n1\n", "1\n2\n"]), ("jsonl", ["{}", "[{}]"])])
def test_text_source_refusal_in_a_group_names_the_file(tmp_path, monkeypatch, suffix, contents):
    monkeypatch.setattr(small_files, "MIN_PART_COUNT", 1)
    with pytest.raises(DataError, match=f"0001.{suffix}"):
        converted(build_source(tmp_path, suffix, contents))


def test_to_tfrecord_groups_keep_splits_and_partitions_apart(tmp_path, convert, monkeypatch):
    monkeypatch.setattr(small_files, "MIN_PART_COUNT", 1)
    keys = [(day, index) for day in (1, 2) for index in range(3)]
    for day, index in keys:
        for split in ("train", "test"):
            put(tmp_path / f"in/day={day}/{split}-{index}.csv", f"n,s\n{index},{split}\n")
    result = convert(tmp_path / "in")
    for split in ("train", "test"):
        assert result.rows(split) == expected(*({"day": day, "n": index, "s": split} for day, index in keys))
