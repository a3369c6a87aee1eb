"""Directories whose files are defined by a transaction log."""

import pytest

import tfr_beam
from tests.support.data import make, put
from tfr_beam.tables.finding import find_tables, first_files, format_of_input

LAYOUTS = {  # The log's file, the data directory, and the name in the error.
    "delta": ("_delta_log/00000.json", "year=1/day=2", "Delta"),
    "delta_random_prefix": ("_delta_log/00000.json", "x7", "Delta"),
    "hudi": (".hoodie/hoodie.properties", "day=2", "Hudi"),
    "hudi_dates": ("2024/001/.hoodie_partition_metadata", "2024/001", "Hudi"),
    "iceberg": ("metadata/v2.metadata.json", "data", "Iceberg"),
    "iceberg_catalog": ("metadata/00001-5f2c.gz.metadata.json", "data/day=2", "Iceberg"),
    "spark": ("_spark_metadata/0", "day=2", "Spark Structured Streaming"),
}


def find_table_paths(*paths):
    patterns = list(map(str, paths))
    first = first_files(patterns)
    selection = find_tables(patterns, first, format_of_input(patterns, first), None, None)
    return [file.path for file in selection.files]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_find_tables_inside_logged_table_is_refused(tmp_path, monkeypatch, layout):
    log, subdirectory, name = LAYOUTS[layout]
    put(tmp_path / log, "{}")
    if name == "Hudi":
        (tmp_path / ".hoodie").mkdir(exist_ok=True)
    files = [put(tmp_path / subdirectory / f"{stem}.parquet", "PAR1") for stem in "ab"]
    monkeypatch.chdir(tmp_path / subdirectory)
    inputs = [[tmp_path / subdirectory], [tmp_path / "**/*.parquet"], ["."], ["*.parquet"], files]
    for paths in [[tmp_path], *inputs]:
        with pytest.raises(tfr_beam.UsageError, match=f"{name}.*export the table's current snapshot"):
            find_table_paths(*paths)
    assert find_table_paths(files[0]) == [str(files[0])]


@pytest.mark.parametrize(
    ("other", "subdirectory"), [("_delta_log/0.json", "export"), ("metadata/columns.metadata.json", "data")]
)
def test_find_tables_beside_unrelated_metadata_is_read(tmp_path, other, subdirectory):
    put(tmp_path / other, "{}")
    file = put(tmp_path / subdirectory / "a.parquet", "PAR1")
    assert find_table_paths(file.parent) == [str(file)]


def test_dataset_spark_streaming_sink_is_refused(tmp_path):
    make(tmp_path, "day=1/a.tfrecord")
    put(tmp_path / "_spark_metadata/0", "v1")
    for path in (tmp_path, tmp_path / "day=1", tmp_path / "*/*.tfrecord"):
        with pytest.raises(tfr_beam.UsageError, match="Spark Structured Streaming"):
            tfr_beam.Dataset(path)
    assert tfr_beam.read_record(tmp_path / "day=1/a.tfrecord") == b"day=1/a.tfrecord"


def test_find_tables_logged_table_in_bucket_is_refused(gcs):
    for layout, (log, subdirectory, name) in LAYOUTS.items():
        gcs.put(f"{layout}/{log}", b"{}")
        gcs.put(f"{layout}/{subdirectory}/a.parquet", b"PAR1")
        with pytest.raises(tfr_beam.UsageError, match=name):
            find_table_paths(gcs / f"{layout}/{subdirectory}/")
    gcs.put("plain/data/a.parquet", b"PAR1")
    assert find_table_paths(gcs / "plain/data") == [gcs / "plain/data/a.parquet"]
