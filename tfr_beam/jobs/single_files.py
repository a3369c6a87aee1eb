"""Results that are one small file, such as a schema or a report, and those that the command prints."""

import os
from contextlib import suppress

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions

from tfr_beam.errors import StorageError, UsageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import is_named_like_shard, list_record_files
from tfr_beam.inputs.dataset_info import DATASET_INFO, FEATURES
from tfr_beam.inputs.folders import is_split_or_partition
from tfr_beam.jobs.context import Context
from tfr_beam.records.index import INDEX_SUFFIX
from tfr_beam.schema.loading import BESIDE_THE_DATA
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import without_links
from tfr_beam.transforms.fingerprints import temporary_place
from tfr_beam.writing.destination import Destination

MAX_BYTES = 2 << 30


def _is_data_directory(directory: str, job: Context, catalog: Catalog) -> bool:
    """Return whether a directory has records, has splits or partitions of them, or is inside an input."""
    resolved = os.path.join(without_links(directory), "")
    roots = {root for selection in job.selections for root in selection.roots.values()}
    if any(resolved.startswith(os.path.join(without_links(root), "")) for root in roots):
        return True
    if list_record_files(directory, catalog):
        return True
    with suppress(StorageError):
        return any(
            entry.is_folder
            and is_split_or_partition(entry.name)
            and _is_data_directory(entry.path, job, catalog)
            for entry in catalog.children(directory)
        )
    return False


def _check_readers_skip(job: Context, option: str, path: str, is_schema: bool) -> None:
    """Raise if readers of a data directory would take the file at `path` for a shard or a sidecar."""
    name, catalog = os.path.basename(path), Catalog()
    reserved_names = (DATASET_INFO, FEATURES, *(() if is_schema else BESIDE_THE_DATA))
    is_manifest = name.startswith("_") and name.endswith(".manifest.json")
    is_sidecar = name in reserved_names or is_manifest or name.endswith(INDEX_SUFFIX)
    directory = os.path.dirname(path)
    if (is_sidecar or is_named_like_shard(path, catalog)) and _is_data_directory(directory, job, catalog):
        raise UsageError(
            f"--{option} {path} would break later reads of the data there, which would take it for "
            f"{'their metadata' if is_sidecar else 'a shard'}; choose another name or another directory"
        )


def claim_file(job: Context, option: str, schema_path: str | None = None) -> str:
    """Check, before any work, the single output file that an option names.

    Args:
        job: The job that writes the file.
        option: The option's name.
        schema_path: The resolved path, if the file is a schema. Readers may find that beside the data.

    Returns:
        The file's path.

    Raises:
        UsageError: The path is an input or a directory, or would break later reads of a data directory.
        StorageError: The file exists, and `--overwrite` is not set.
    """
    path = schema_path or filesystem.normalise(getattr(job.args, option))
    job.check_reachable(path)
    inputs = [*(file.path for file in job.files_read), *filter(None, [getattr(job.args, "schema", None)])]
    if without_links(path) in map(without_links, inputs):
        raise UsageError(f"the output {path} is one of the inputs")
    if path.endswith("/") or ((entry := Catalog().entry(path)) and entry.is_folder):
        raise UsageError(f"--{option} names one file, but {path} is a folder")
    _check_readers_skip(job, option, path, is_schema=schema_path is not None)
    if entry and not job.args.overwrite:
        raise StorageError(f"{path} already exists; add --overwrite to replace it")
    job.other_folders.append(os.path.dirname(path))
    return path


def prepare_to_print(job: Context, instead: str, scratch: Destination | None = None) -> Destination:
    """Set `job.report_path` to a temporary file, from which the command prints. Gives its place."""
    if job.pipeline.options.view_as(GoogleCloudOptions).template_location:
        raise UsageError(f"a template's job has nowhere to print, so it needs {instead}")
    if scratch is None:
        job.destinations.append(scratch := temporary_place(job.pipeline.options))
    job.report_path, job.scratch = os.path.join(scratch.scratch, "result"), scratch
    return scratch


def save_file(path: str, data: bytes, overwrite: bool) -> None:
    """A retry finds what it wrote before, which is no reason to fail."""
    if not overwrite and Catalog().entry(path) and filesystem.read_bytes(path, MAX_BYTES) != data:
        raise StorageError(f"another run wrote {path} during this one; add --overwrite to replace it")
    filesystem.write_bytes(path, data)
    FileSystems.report_sink_lineage(path)


def read_result(job: Context) -> str:
    """What a finished job left for its command to print. If that is a temporary file, it is then removed."""
    text = filesystem.read_bytes(job.report_path, MAX_BYTES).decode()
    if job.scratch:
        job.scratch.remove_temporary_files()
    return text
