"""Detecting tables whose transaction log, and not the directory listing, defines their files.

Such a directory also holds replaced, deleted and uncommitted files, so reading all of it gives wrong rows.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tfr_beam.errors import StorageError, UsageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.partitions import is_partition
from tfr_beam.storage.filesystem import is_remote, without_links

_SPARK_LOG = {"_spark_metadata": "a Spark Structured Streaming sink"}
_ALL_LOGS = _SPARK_LOG | {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    # Hudi's partitions can have any names, such as `2024/01/31`, but each has one of these files.
    ".hoodie_partition_metadata": "a Hudi table",
    ".hoodie_partition_metadata.parquet": "a Hudi table",
}
# With column mapping, Delta replaces partition directories by random prefixes of two characters.
_DELTA_SUBDIRECTORY = re.compile(r"[A-Za-z0-9]{2}|_change_data|_delta_log")
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")


def _iter_ancestors(directory: str) -> Iterator[str]:
    """Yield a resolved directory, then its parents up to the file system's root or the bucket."""
    yield directory
    while directory != "/" and not (is_remote(directory) and directory.count("/") < 3):
        yield (directory := os.path.dirname(directory))


def _list_names(directory: str, name_prefix: str, catalog: Catalog) -> list[str]:
    """Permission to read a file does not imply permission to list its directory or the parents."""
    with suppress(StorageError):
        return [entry.name for entry in catalog.children(directory, name_prefix)]
    return []


def _has_entry(directory: str, name: str, catalog: Catalog) -> bool:
    if is_remote(directory):  # One cached listing serves all names with the same first character.
        return name in _list_names(directory, name[0], catalog)
    return os.path.lexists(os.path.join(directory, name))


def _find_log(directory: str, catalog: Catalog, is_tfrecord: bool) -> tuple[str, str] | None:
    """Return the path of the log that governs `directory`, and a description of its table."""
    for ancestor in _iter_ancestors(directory):
        for log_name, description in (_SPARK_LOG if is_tfrecord else _ALL_LOGS).items():
            if _has_entry(ancestor, log_name, catalog):
                return os.path.join(ancestor, log_name), description
        name = os.path.basename(ancestor)
        if not (is_partition(name) or (not is_tfrecord and _DELTA_SUBDIRECTORY.fullmatch(name))):
            break
    if not is_tfrecord:
        for ancestor in _iter_ancestors(directory):
            if os.path.basename(ancestor) in ("data", "metadata"):
                metadata = os.path.join(os.path.dirname(ancestor), "metadata")
                if any(map(_ICEBERG_METADATA.fullmatch, _list_names(metadata, "", catalog))):
                    return metadata, "an Iceberg table"
    return None


def check_no_table_log(directories: Iterable[str], catalog: Catalog, *, is_tfrecord: bool) -> None:
    """Check that no directory belongs to a Delta, Hudi or Iceberg table, or to a Spark streaming sink.

    Args:
        directories: The directories that hold input files.
        catalog: The listing cache.
        is_tfrecord: Whether the files are TFRecords. Only Spark's sink can hold those.

    Raises:
        UsageError: A transaction log governs one of the directories.
    """
    for directory in dict.fromkeys(directories):
        if log := _find_log(without_links(directory).rstrip("/") or "/", catalog, is_tfrecord):
            log_path, description = log
            raise UsageError(
                f"{directory or '.'} belongs to {description} ({log_path}), whose log is not supported, and "
                "its files can include stale or deleted rows; export the table's current snapshot to "
                "another directory, and read that"
            )
