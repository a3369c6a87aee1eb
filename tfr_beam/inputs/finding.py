"""From what the user named (files, folders, globs, name@N) to the TFRecord files to read."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from tfr_beam.errors import DataError, UsageError, counted, listed, quoted, warn
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import RECORDS, Group, Sorting
from tfr_beam.inputs.dataset_info import DATASET_INFO, FEATURES, LABELS_SUFFIX, DatasetInfo
from tfr_beam.inputs.groups import groups_of
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.inputs.shard_sets import (
    Fault,
    Manifests,
    Problem,
    check_links,
    check_numbering,
    not_as_its_manifest_says,
)
from tfr_beam.inputs.split_words import OTHER
from tfr_beam.inputs.truncation import check_record_counts
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry, PathLike

Inputs = PathLike | Iterable[PathLike]
Split = str | Iterable[str] | None  # A name, names with commas between them, or a list of names.
RuleOut = Callable[[Partitions], set[str]] | None  # Gives the folders that need not be read.
# The suffixes of tfr_beam's other outputs, whose shards and manifests say nothing about TFRecords.
_NOT_RECORDS = (".json", ".jsonl", ".ndjson", ".parquet", ".txt")
_TFDS_SLICE = re.compile(r"\[.*:.*\]|\[\d+shard\]|\+")


@dataclass
class Selection:
    """The files to read, in the order of the inputs and by name within each.

    `notices` name what holds records and is not read, or is read and may not belong.
    """

    patterns: list[str]  # What the user named.
    files: list[Entry]
    passed_over: list[Entry]
    problems: list[Problem]
    notices: list[str]
    catalog: Catalog
    manifests: Manifests
    whole: bool  # Whether every input was meant as a whole set, and so was checked for gaps.
    splits: dict[str, list[Entry]]  # Those that are read. Empty if the input has none.
    splits_were_chosen: bool  # Then they are one set.
    partitions: Partitions
    roots: dict[str, str]  # For each folder of shards, the folder that the user named, if any.
    infos: list[DatasetInfo]
    # The files that the input has without `split=` and partition pruning, in order, and two subsets.
    all_files: list[Entry]
    other_splits: dict[str, list[Entry]] = field(default_factory=dict)
    pruned_files: list[Entry] = field(default_factory=list)
    # The files that a job keeps apart, by the folder of the output that they go to.
    apart: dict[str, list[Entry]] = field(default_factory=dict)

    @classmethod
    def of(cls, patterns: list[str], files: list[Entry]) -> "Selection":
        """For an input that is not found as files are, and has nothing beside it."""
        catalog = Catalog()
        manifests = Manifests(catalog, [])
        return cls(
            patterns, files, [], [], [], catalog, manifests, True, {}, False, Partitions(), {}, [], files
        )

    @property
    def skipped(self) -> int:
        """The number of files in the partitions that `where=` rules out."""
        return len(self.pruned_files)

    @property
    def skipped_files(self) -> list[Entry]:
        """The files of the other splits and of the pruned partitions."""
        return [*chain.from_iterable(self.other_splits.values()), *self.pruned_files]

    @property
    def has_several_splits(self) -> bool:
        """Whether reading all the files as one set would mix splits that the user did not ask to mix."""
        return len(self.splits) > 1 and not self.splits_were_chosen

    def refuse_several_splits(self) -> None:
        if self.has_several_splits:
            raise UsageError(
                f"{', '.join(self.patterns)[:300]} has the splits {listed(list(self.splits), 20)}; "
                "choose one or more with `split=`"
            )

    def all_splits_are_read(self) -> str:
        return f"going through the splits {listed(list(self.splits), 20)}; choose one or more with `split=`"

    def records_by_tfds(self, file: Entry) -> tuple[int, str] | None:
        """The count that a `dataset_info.json` gives for a file, and its path."""
        for info in self.infos:
            if (shard := info.shards.get(file.path)) and shard.records is not None:
                return shard.records, info.path
        return None

    def total_by_tfds(self, files: Sequence[Entry]) -> int | None:
        """The sum of those counts, if every file has one."""
        stated = list(map(self.records_by_tfds, files))
        return sum(its[0] for its in stated if its) if stated and None not in stated else None

    def miscount(self, file: Entry, found: int) -> DataError | None:
        """The error for a file that has another number of records than is stated beside it."""
        if (stated := self.manifests.records_in(file)) is not None and stated != found:
            return not_as_its_manifest_says(file, found, stated)
        if (by_tfds := self.records_by_tfds(file)) and by_tfds[0] != found:
            return DataError(
                f"{file.path}: it has {counted(found, 'record')}, but {by_tfds[1]} says {by_tfds[0]:,}"
            )
        return None

    def refuse_problems(self, tolerated: Collection[Fault] = ()) -> list[Problem]:
        """Raise at the first problem that is not `tolerated`, and return those that are."""
        for problem in self.problems:
            if problem.fault not in tolerated:
                raise problem.as_bad_record().error()
        return self.problems

    def log_notices(self) -> None:
        for notice in self.notices:
            warn(notice)


def as_patterns(inputs: Inputs) -> list[str]:
    named = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not named or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in named):
        raise UsageError(f"expected a path or a list of paths, but got {inputs!r:.80}")
    return [filesystem.normalise(path) for path in named]


def names_other_output(name: str) -> bool:
    """Whether a name is that of JSON or Parquet output."""
    return split_suffix(name)[0].lower().endswith(_NOT_RECORDS)


def _is_manifest_of_records(entry: Entry) -> bool:
    named = re.fullmatch(r"_(.+)\.manifest\.json", entry.name)
    return named is not None and not names_other_output(named[1])


def _distinct(files: Iterable[Entry]) -> list[Entry]:
    """Each file once, however its folder was spelled."""
    folders: dict[str, str] = {}
    found: dict[tuple[str, str], Entry] = {}
    for file in files:
        folder = os.path.dirname(file.path)
        if folder not in folders:
            folders[folder] = filesystem.without_links(folder)
        # In a bucket, `a//b` and `a/b` are two files.
        found.setdefault((folders[folder], file.path if filesystem.is_remote(folder) else file.name), file)
    return list(found.values())


def _check_linked_directories(files: Sequence[Entry], groups: Sequence[Group]) -> Iterator[Problem]:
    """Yield a problem for each split or partition of `files` that is a symbolic link to another."""
    directories = dict.fromkeys(os.path.dirname(file.path) for file in files)
    for group in groups:
        by_target: dict[str, str] = {}
        for directory in (directory for directory in group.partitions if directory in directories):
            if (first := by_target.setdefault(filesystem.without_links(directory), directory)) != directory:
                reason = (
                    f"the same directory is also here as {first}; remove the link, or read only one of them"
                )
                yield Problem(Fault.MIXED, directory, reason)


def _split_names(split: Split, known: Collection[str]) -> list[str]:
    given = ([split] if split in known else split.split(",")) if isinstance(split, str) else list(split or ())
    if not given or not all(isinstance(name, str) for name in given):
        raise UsageError(f"splits are named by text, not as {split!r:.80}")
    return [name if name in known else name.strip() for name in given]


def keep_only_splits(split: Split, groups: Sequence[Group]) -> None:
    """Drop the other splits from the groups, with their faults."""
    for group in groups:
        if not group.splits:
            what = group.name if group.whole else "a glob or a list of files"
            raise UsageError(f"{what} has no splits, so leave out `split=`")
    known = list(dict.fromkeys(name for group in groups for name in group.splits.values()))
    names = _split_names(split, known)
    if sliced := next((name for name in names if name not in known and _TFDS_SLICE.search(name)), None):
        raise UsageError(
            f"`split=` is {quoted(sliced)}, but TFDS's slices and sums of splits are not supported; "
            f"name whole splits among {listed(known, 20)}, with commas between them, "
            "and use `sample=` for a fraction of the records"
        )
    for name in (name for name in names if name not in known):
        close = difflib.get_close_matches(name, known, 1)
        hint = f"; did you mean {quoted(close[0])}?" if close else ""
        raise UsageError(f"`split=` names {quoted(name)}, but the splits are {listed(known, 20)}{hint}")
    for group in groups:
        dropped = {path for path, name in group.splits.items() if name not in names}
        group.splits = {path: name for path, name in group.splits.items() if name in names}
        _drop(group, dropped.__contains__)


def _drop(group: Group, is_dropped: Callable[[str], bool]) -> None:
    group.entries, group.data, group.unlisted = (
        [entry for entry in entries if not is_dropped(entry.path)]
        for entries in (group.entries, group.data, group.unlisted)
    )
    group.problems = [problem for problem in group.problems if not is_dropped(problem.path)]


def _prune_partitions(directories: set[str], groups: Sequence[Group]) -> list[Entry]:
    """Drop `directories` from `groups`, and return their files. The first stays if no other would."""
    files = [file for group in groups for file in group.data]
    if files and all(os.path.dirname(file.path) in directories for file in files):
        directories = directories - {os.path.dirname(files[0].path)}
    for group in groups:
        _drop(group, lambda path: os.path.dirname(path) in directories)
    return _distinct(file for file in files if os.path.dirname(file.path) in directories)


def _list_data_files(by_pattern: Mapping[str, Group]) -> list[Entry]:
    """Return the data files of each pattern's group, in the order of the patterns."""
    by_path = {file.path: file for group in dict.fromkeys(by_pattern.values()) for file in group.data}
    files: list[Entry] = []
    for pattern, group in by_pattern.items():
        files += filter(None, [by_path.get(pattern)]) if group.is_list else group.data
    return files


def _by_split(files: Sequence[Entry], groups: Sequence[Group]) -> dict[str, list[Entry]]:
    names = {path: name for group in groups for path, name in group.splits.items()}
    splits: dict[str, list[Entry]] = defaultdict(list)
    for file in files if names else ():
        splits[names.get(file.path, OTHER)].append(file)
    return {**splits, **{name: [] for name in names.values() if name not in splits}}


def _partitions(groups: Sequence[Group]) -> Partitions:
    steps = {folder: its for group in groups for folder, its in group.partitions.items()}
    if not any(steps.values()):
        return Partitions()
    return Partitions.of({os.path.dirname(f.path): () for group in groups for f in group.data} | steps)


def _describes_tfds(entry: Entry) -> bool:
    return entry.name in (DATASET_INFO, FEATURES) or entry.name.endswith(LABELS_SUFFIX)


def find_files(
    inputs: Inputs,
    split: Split = None,
    rule_out: RuleOut = None,
    *,
    allow_empty: bool = False,
    sorting: Sorting = RECORDS,
    catalog: Catalog | None = None,
) -> Selection:
    """Find the files. Faults of the set are returned as problems, for the caller to raise or report.

    With `allow_empty`, a glob may match nothing at all. A `catalog` of `inputs` saves a second listing.
    """
    patterns = list(dict.fromkeys(as_patterns(inputs)))
    catalog = catalog or Catalog(patterns)
    found = groups_of(patterns, catalog, allow_empty, sorting)
    by_pattern = {pattern: found[pattern] for pattern in patterns}
    groups = list(dict.fromkeys(found.values()))
    partitions = _partitions(groups)  # A key has one type in all the splits.
    in_order = _list_data_files(by_pattern)
    files = all_files = _distinct(in_order)
    all_splits = _by_split(all_files, groups)
    directory_groups = [group for group in groups if group.partitions or group.info]
    roots = {os.path.dirname(file.path): group.root for group in directory_groups for file in group.data}
    if split is not None:
        keep_only_splits(split, groups)
    chosen_splits = {name for group in groups for name in group.splits.values()}
    other_splits = {name: entries for name, entries in all_splits.items() if name not in chosen_splits}
    pruned_files = _prune_partitions(rule_out(partitions), groups) if rule_out and partitions.keys else []
    if split is not None or pruned_files:
        in_order = _list_data_files(by_pattern)
        files = _distinct(in_order)
    chosen = {file.path for group in groups for file in group.data}
    others = (e for group in groups for e in group.entries if not (group.info and _describes_tfds(e)))
    passed_over = list(dict.fromkeys(entry for entry in others if entry.path not in chosen))

    manifests = Manifests(catalog, passed_over)
    whole = [file for group in groups if group.whole for file in group.data]
    # A manifest among the inputs asks for its whole set, even if every shard of that is gone.
    among_inputs = {entry.path for entry in passed_over if _is_manifest_of_records(entry)}
    problems = list(manifests.check(in_order, whole, among_inputs))
    for group in groups:
        problems += [*group.problems, *check_numbering(group.data, group.whole, catalog)]
        problems += check_record_counts(group.info, group.data) if group.info else ()
    problems += [*check_links(files, catalog), *_check_linked_directories(in_order, groups)]

    notices = [notice for group in groups for notice in group.notices()]
    if (passed_over or len(files) > 1) and (unlisted := [file.name for file in manifests.unlisted(files)]):
        notices.append(f"reading {listed(unlisted, 20)}, which the manifest there does not list")
    if unlisted := [file.name for group in groups for file in group.unlisted]:
        notices.append(
            f"reading {listed(unlisted, 20)} as the split '{OTHER}', since {DATASET_INFO} does not list it"
        )
    return Selection(
        patterns,
        files,
        passed_over,
        list(dict.fromkeys(problems)),
        notices,
        catalog,
        manifests,
        all(group.whole for group in groups),
        _by_split(files, groups),
        split is not None,
        partitions,
        roots,
        [group.info for group in groups if group.info],
        all_files,
        {} if split is None else other_splits,
        pruned_files,
    )


def find_whole(inputs: Inputs, split: Split = None, rule_out: RuleOut = None) -> Selection:
    """Find files as the library's functions do: a fault of the set is an error, and notices are logged."""
    selection = find_files(inputs, split, rule_out)
    selection.refuse_problems()
    selection.log_notices()
    return selection


def look_at(
    inputs: Inputs,
    note: Callable[[str], None],
    split: Split = None,
    rule_out: RuleOut = None,
    *,
    allow_duplicates: bool = False,
) -> Selection:
    """Find files as the local commands do: missing shards are reported to `note`, and are not an error.

    Files that would give records twice are an error, unless `allow_duplicates` is set.
    """
    selection = find_files(inputs, split, rule_out)
    for problem in selection.refuse_problems({Fault.GAP, Fault.MIXED} if allow_duplicates else {Fault.GAP}):
        note(str(problem.as_bad_record()))
    return selection
