"""Paths with a scheme: finding the store that serves one, and explaining its errors."""

import importlib.util
import os
import threading
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from tfr_beam.errors import DeniedError, NotFoundError, StorageError, UsageError
from tfr_beam.storage.filesystem import Entry, make_changed_error
from tfr_beam.storage.stores.store import Store

# The options that decide how each scheme's client is made, by how their names begin.
_SETTINGS = {"gs": ("project", "job_name", "gcs_"), "s3": ("s3_", "aws_"), "hdfs": ("hdfs_",)}
_ENDPOINTS = ("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL")
_stores: dict[tuple[Any, ...], Store] = {}
_last_used: dict[tuple[Any, ...], tuple[Any, Store]] = {}  # The options of the last call, and their store.


def options_here() -> PipelineOptions:
    """The options of the pipeline that this process builds or works for. Never those of `sys.argv`."""
    given = FileSystems._pipeline_options or RuntimeValueProvider.runtime_options
    return given if isinstance(given, PipelineOptions) else PipelineOptions([], **(given or {}))


def _new_store(scheme: str, options: PipelineOptions) -> Store:
    if scheme == "gs":
        from tfr_beam.storage.stores.gcs import Gcs

        return Gcs(options)
    if scheme == "hdfs":
        if importlib.util.find_spec("hdfs") is None:
            raise UsageError(
                "hdfs:// needs the hdfs package; install this package with its extra, "
                "as in `pip install '.[hdfs]'`"
            )
        from tfr_beam.storage.stores.hdfs import Hdfs

        return Hdfs(options)
    try:
        from tfr_beam.storage.stores.s3 import S3
    except ModuleNotFoundError:
        raise UsageError(
            "s3:// needs boto3; install this package with its extra, as in `pip install '.[s3]'`"
        ) from None
    return S3(options)


@cache
def _lock_of(process: int) -> threading.Lock:
    return threading.Lock()


def store(path: str) -> Store:
    """The one store of this process for a path's scheme, unless a later pipeline has other settings."""
    scheme = path.partition("://")[0]
    where = scheme, os.getpid(), *map(os.environ.get, _ENDPOINTS)
    given = FileSystems._pipeline_options or RuntimeValueProvider.runtime_options
    with _lock_of(os.getpid()):
        if (
            where not in _last_used or _last_used[where][0] is not given
        ):  # Reading options takes milliseconds.
            options = options_here()
            settings = options.get_all_options(drop_default=True).items()
            key = *where, repr(sorted(its for its in settings if its[0].startswith(_SETTINGS[scheme])))
            _stores[key] = _stores.get(key) or _new_store(scheme, options)
            _last_used[where] = given, _stores[key]
        return _last_used[where][1]


def without_markers(entries: Iterable[Entry]) -> list[Entry]:
    """A listing in order, less each empty file that only stands for a folder of the same name."""
    found = sorted(entries, key=lambda entry: entry.path + "/" * entry.is_folder)
    paths = [entry.path + "/" * entry.is_folder for entry in found]

    def is_marker(entry: Entry) -> bool:
        inside = entry.path.removesuffix("_$folder$") + "/"  # Hadoop's markers have that ending.
        after = bisect_left(paths, inside)
        return entry.size == 0 and after < len(paths) and paths[after].startswith(inside)

    return [entry for entry in found if not is_marker(entry)]


def explain(error: BaseException, action: str, path: str) -> StorageError:
    """One line for an error that Beam and the client have each wrapped."""
    while causes := [
        c for c in (getattr(error, "exception_details", None) or {}).values() if isinstance(c, Exception)
    ]:
        error = causes[0]
    answer = getattr(error, "response", None)
    status = (
        answer["ResponseMetadata"].get("HTTPStatusCode")
        if isinstance(answer, dict)
        else getattr(error, "code", None)
    )
    status = status or getattr(answer, "status_code", None)
    if status == 404 or isinstance(error, FileNotFoundError):
        return NotFoundError(f"cannot {action} {path}: no such bucket or file")
    if status == 412:  # The object no longer has the version that the request named.
        return make_changed_error(path)
    if status == 400 and "requester pays" in str(error).lower():
        return StorageError(
            f"cannot {action} {path}: requester-pays buckets are not supported; use a bucket of your own, "
            "and transfer the files with `gcloud storage cp --recursive --billing-project PROJECT`"
        )
    if status in (401, 403):
        # S3 answers a request to a requester-pays bucket as it does any other that it denies.
        hint = " (requester-pays buckets are not supported)" if path.startswith("s3://") else ""
        return DeniedError(
            f"cannot {action} {path}: permission denied; check your credentials and their roles{hint}"
        )
    return StorageError(f"cannot {action} {path}: {str(error)[:300]}")
