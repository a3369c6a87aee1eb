"""Checks on what lies around an output: earlier splits and partitions, and descriptions of its shards."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tfr_beam.errors import DataError, StorageError, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import has_tfrecord_suffix, list_record_files
from tfr_beam.inputs.dataset_info import DATASET_INFO, shards_listed_in
from tfr_beam.inputs.finding import names_other_output
from tfr_beam.inputs.folders import is_split_or_partition
from tfr_beam.inputs.partitions import is_partition, key_and_value
from tfr_beam.inputs.shard_names import ShardName
from tfr_beam.storage import background
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry, is_remote, without_links
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.output import Output


def _get_pattern(subdirectory: str) -> tuple[str, ...]:
    """Return the path's components without partition values: `train/day=1` gives `train`, `day=`."""
    return tuple(
        f"{key_and_value(name)[0]}=" if is_partition(name) else name for name in subdirectory.split("/")
    )


def _is_split_or_partition(subdirectory: str) -> bool:
    return is_split_or_partition(subdirectory.partition("/")[0])


@dataclass(frozen=True)
class _OutputDirectory:
    """The current content of the directory that the user named as the output.

    Subdirectories are paths relative to it. `in_use` has the resolved paths of the directories that
    this run reads or writes otherwise, which are never taken for earlier output.
    """

    root: Destination
    catalog: Catalog
    in_use: Collection[str]
    written: Collection[str]  # The subdirectories that this run writes.

    @cached_property
    def _partition_patterns(self) -> set[tuple[str, ...]]:
        return {_get_pattern(name) for name in self.written if is_partition(os.path.basename(name))}

    @cached_property
    def replaced(self) -> list[Destination]:
        """The destinations of this run that already have shards."""
        return [each for each in map(self.root.inside, self.written) if each.existing(self.catalog)]

    def has_written_pattern(self, subdirectory: str) -> bool:
        """Return whether `subdirectory` is a partition with the same split and keys as one in `written`."""
        return _get_pattern(subdirectory) in self._partition_patterns

    def _list_entries(self, subdirectory: str, name_prefix: str = "") -> list[Entry]:
        """A shared parent such as /tmp can have subdirectories that this user cannot list."""
        with suppress(StorageError):
            path = self.root.path(subdirectory) if subdirectory else self.root.folder
            return self.catalog.children(path, name_prefix)
        return []

    def list_subdirectories(self, parent: str = "") -> Iterator[str]:
        """Yield the subdirectories that a reader would take for splits and partitions.

        A run that replaces nothing may add partitions to those with the same split and keys, so these are
        skipped. Unrelated directories can be large, so they are entered only if this run writes partitions.
        """
        for entry in self._list_entries(parent):
            name = os.path.join(parent, entry.name)
            is_visible = is_partition(entry.name) or not (parent or entry.name.startswith(("_", ".")))
            is_extended = not self.replaced and self.has_written_pattern(name) and name not in self.written
            if entry.is_folder and is_visible and not is_extended:
                yield name
                if self._partition_patterns or _is_split_or_partition(name):
                    yield from self.list_subdirectories(name)

    def _get_stem(self, file: Entry) -> str | None:
        """Return the prefix name of a shard in the output's format, or None for any other file."""
        if file.is_folder:
            return None
        if self.root.owns(file.name):
            return self.root.stem
        if (shard := ShardName.parse(file.name)) is None:
            return None
        suffix = split_suffix(self.root.suffix)[0]
        is_tfrecord = not shard.suffix or has_tfrecord_suffix(file)
        is_same_format = shard.suffix == suffix or (is_tfrecord and not names_other_output(suffix))
        return shard.stem if is_same_format else None

    def group_by_stem(self, subdirectories: Iterable[str]) -> dict[str, set[str]]:
        """Map the prefix name of each shard set to the `subdirectories` that have it.

        Other prefixes than the output's count only in directories that are named like splits or partitions.
        """

        def list_stems(name: str) -> set[str]:
            is_any_prefix = _is_split_or_partition(name) and not self.has_written_pattern(name)
            entries = self._list_entries(name, "" if is_any_prefix else self.root.stem)
            stems = set(filter(None, map(self._get_stem, entries)))
            return stems if is_any_prefix else stems & {self.root.stem}

        names = [name for name in subdirectories if without_links(self.root.path(name)) not in self.in_use]
        is_concurrent = is_remote(self.root.folder)
        results = background.requests(list_stems, names) if is_concurrent else map(list_stems, names)
        by_stem = defaultdict(set)
        for name, stems in zip(names, results, strict=True):
            for stem in stems:
                by_stem[stem].add(name)
        return dict(sorted(by_stem.items()))

    def check_none_stale(self, subdirectories: Collection[str]) -> None:
        """Raise StorageError if there are any `subdirectories`, which hold earlier output."""
        if not subdirectories:
            return
        first, *others = sorted(subdirectories)
        kind = "partition" if is_partition(os.path.basename(first)) else "split"
        removal = f"it and {listed(others)}" if others else "it"
        raise StorageError(
            f"{self.root.path(first)} is an earlier {kind} that this run would not replace; "
            f"remove {removal}, or write to another directory"
        )


def _check_sibling_sets(directory: _OutputDirectory) -> None:
    """Raise if earlier splits or partitions, which could share records with the new ones, would remain.

    If manifests list the splits of the run that is replaced, other subdirectories are independent sets.
    """
    root, written = directory.root, directory.written
    manifests = [destination.manifest() for destination in directory.replaced]
    names = {name for manifest in manifests if manifest for name in manifest.split_names}
    names = {name for name in names if ".." not in name.split("/")}
    manifests_list_splits = manifests and all(
        each and each.complete and each.split_names for each in manifests
    )
    if not manifests_list_splits or any("/" in name for name in written):
        names.update(directory.list_subdirectories())
    for stem, subdirectories in directory.group_by_stem(names).items():
        # Another prefix in a single subdirectory is a set of its own, such as a fixed test set.
        if stem == root.stem or len(subdirectories) > 1:
            directory.check_none_stale(subdirectories.difference(written))


def _check_no_shards_above(directory: _OutputDirectory, inputs: Sequence[Entry]) -> None:
    """Raise if the directory has data files, since readers would read those instead of its subdirectories."""
    root, catalog = directory.root, directory.catalog
    files = root.existing(catalog)
    if not files and not names_other_output(root.suffix):
        input_paths = {without_links(file.path) for file in inputs}
        files = list_record_files(root.folder, catalog)
        if any(without_links(file.path) in input_paths for file in files):
            return
    if files:
        raise StorageError(
            f"{files[0].path} is earlier output that would stay beside the subdirectories of this run; "
            "remove its set, or write to another directory"
        )


def _check_no_sets_below(directory: _OutputDirectory) -> None:
    """Raise if there are earlier splits: new shards hide them from our readers, and others read both."""
    for stem, subdirectories in directory.group_by_stem(directory.list_subdirectories()).items():
        if len(subdirectories) > 1:
            directory.check_none_stale(subdirectories)
        elif stem == directory.root.stem:
            directory.check_none_stale(list(filter(_is_split_or_partition, subdirectories)))


def _refuse_described(destination: Destination, folder: str, catalog: Catalog) -> None:
    """Raise if a `dataset_info.json` in `folder` lists shards that would be replaced."""
    with suppress(DataError):
        path = os.path.join(folder, DATASET_INFO)
        here = without_links(destination.folder)
        for shard in shards_listed_in(folder, catalog):
            if destination.owns(os.path.basename(shard)) and without_links(os.path.dirname(shard)) == here:
                raise StorageError(
                    f"{path} describes the shards that this run would replace; "
                    "remove it, or write to another folder"
                )


def refuse_leaving_stale(
    whole: Destination,
    output: Output,
    catalog: Catalog,
    inputs: Sequence[Entry],
    others: Collection[str] = (),
) -> None:
    """Raise if what stays around the new shards would mix with them, or would describe them wrongly.

    `whole` is the destination that the user named. The same run reads `inputs`, and writes to the folders
    `others`.
    """
    in_use = set(map(without_links, {*others, *(os.path.dirname(file.path) for file in inputs)}))
    directory = _OutputDirectory(whole, catalog, in_use, set(output.subfolders))
    if output.subfolders:
        _check_no_shards_above(directory, inputs)
        _check_sibling_sets(directory)
    elif whole.template:
        _check_no_sets_below(directory)
    rewritten = whole.folder if output.extras.describe else None
    is_a_bucket = is_remote(whole.folder) and whole.folder.count("/") < 3
    above = [] if is_a_bucket else [os.path.dirname(without_links(whole.folder))]
    for destination in output.destinations if not names_other_output(whole.suffix) else ():
        for folder in {whole.folder, destination.folder, *(() if output.subfolders else above)} - {rewritten}:
            _refuse_described(destination, folder or "", catalog)
