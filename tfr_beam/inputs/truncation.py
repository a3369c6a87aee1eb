"""Finding a TFDS shard that was truncated between two records, which leaves every checksum valid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tfr_beam.errors import DataError, counted
from tfr_beam.inputs.dataset_info import WITHOUT_IT, DatasetInfo
from tfr_beam.inputs.shard_sets import Fault, Problem
from tfr_beam.records.framing import OVERHEAD
from tfr_beam.records.reader import read_blocks
from tfr_beam.storage.filesystem import Entry


def _find_first_mismatch(record_counts: dict[Entry, int], info_path: str) -> Problem | None:
    """Count the shards, from the fewest bytes for each listed record, until one differs or is damaged."""
    with suppress(DataError):  # The read that follows reports damage.
        for file in sorted(record_counts, key=lambda file: (file.size or 0) / max(record_counts[file], 1)):
            if (record_count := sum(map(len, read_blocks(file)))) != record_counts[file]:
                reason = (
                    f"it has {counted(record_count, 'record')}, but {info_path} says {record_counts[file]:,}"
                )
                return Problem(Fault.MISMATCH, file.path, f"{reason}; {WITHOUT_IT}")
    return None


def check_record_counts(info: DatasetInfo, files: Sequence[Entry]) -> Iterator[Problem]:
    """Yield a problem for each split that has a shard with another record count than `info` lists.

    No file is read for a split whose size is the listed one. Depending on its writer, TFDS lists the size of
    the payloads or that of the files.

    Args:
        info: The description of a directory.
        files: The selected files. A split that is not complete among them is not checked.
    """
    by_path = {file.path: file for file in files}
    counts_by_split: dict[str, dict[str, int | None]] = defaultdict(dict)
    for path, shard in info.shards.items():
        counts_by_split[shard.split][path] = shard.records
    for split, listed_counts in counts_by_split.items():
        record_counts = {
            by_path[path]: count
            for path, count in listed_counts.items()
            if path in by_path and count is not None
        }
        if split not in info.split_sizes or len(record_counts) < len(listed_counts):
            continue
        file_bytes = sum(file.size or 0 for file in record_counts)
        payload_bytes = file_bytes - OVERHEAD * sum(record_counts.values())
        is_intact = info.split_sizes[split] in (payload_bytes, file_bytes)
        if not is_intact and (problem := _find_first_mismatch(record_counts, info.path)):
            yield problem
