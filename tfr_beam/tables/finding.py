"""Which format the input has, and which of its files are tables of that format. Suffixes decide."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from tfr_beam.errors import NotFoundError, UsageError, listed, quoted
from tfr_beam.formats.dead_letters import has_dead_letter_content
from tfr_beam.inputs.catalog import Catalog, before_wildcard
from tfr_beam.inputs.data_files import Group, Sorting, is_temporary
from tfr_beam.inputs.finding import RuleOut, Selection, Split, find_files
from tfr_beam.inputs.groups import expand
from tfr_beam.inputs.partitions import is_partition
from tfr_beam.inputs.shard_names import ShardName
from tfr_beam.inputs.shard_sets import Fault, Problem
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry, is_remote
from tfr_beam.tables.class_folders import IMAGE_SUFFIXES
from tfr_beam.tables.format_names import CSV, IMAGES, JSON, PARQUET, TSV
from tfr_beam.tables.unsupported import check_not_annotated_images, check_not_coco, check_supported_formats

_SUFFIXES = {
    PARQUET: (".parquet", ".parq", ".pq"),
    JSON: (".jsonl", ".ndjson", ".json"),
    CSV: (".csv", ".tsv", ".tab"),
    IMAGES: IMAGE_SUFFIXES,
}
_NOUNS = {PARQUET: "Parquet files", JSON: "JSON Lines files", CSV: "CSV or TSV files"}
_NEVER_A_TABLE = ("readme", "license", "licence", "notice")
FILES_LOOKED_AT = 2000


def _plain_name(file: Entry) -> str:
    return split_suffix(file.name.lower())[0]


def _format_of(file: Entry) -> str | None:
    return next((name for name, suffixes in _SUFFIXES.items() if _plain_name(file).endswith(suffixes)), None)


def _is_visible(below_root: str) -> bool:
    """Spark's `_SUCCESS` and our own manifests begin with `_`, but so may a table."""
    *folders, name = below_root.split("/")
    is_sidecar = name.startswith("_") and (name.endswith(".json") or "." not in name)
    return not (
        is_sidecar or name.startswith(".") or any(is_temporary(its) or its[:1] == "." for its in folders)
    )


def _walk_files(directory: str, catalog: Catalog) -> Iterator[Entry]:
    """Yield the files at any depth. Remote listings go through the cache, for `find_files` to reuse."""
    if not is_remote(directory):
        yield from catalog.files_under(directory)
        return
    entries = catalog.children(directory)
    yield from (entry for entry in entries if not entry.is_folder)
    subdirectories = [entry for entry in entries if entry.is_folder]
    if any(is_partition(entry.name) for entry in subdirectories):
        catalog.list_all_under(directory)
    for entry in subdirectories:
        yield from _walk_files(entry.path, catalog)


def _find_dead_letters(files: Sequence[Entry]) -> set[Entry]:
    """Return the shards of dead letters among `files`. A dead letter with no record is one empty shard."""
    shard_sets = defaultdict(list)
    for file in files:
        if file.name.endswith(".jsonl") and file.size is not None and (shard := ShardName.parse(file.name)):
            shard_sets[os.path.dirname(file.path), shard.stem].append(file)
    dead_letters = set()
    for shards in shard_sets.values():
        first = shards[0]
        if has_dead_letter_content(first) if first.size else first.name.endswith("-of-00001.jsonl"):
            dead_letters.update(shards)
    return dead_letters


def _files_at(pattern: str, catalog: Catalog) -> Iterator[Entry]:
    entry = catalog.entry(pattern)
    for found in [entry] if entry else expand(pattern, False, catalog).entries:
        root = found.path if found.is_folder else before_wildcard(pattern).rpartition("/")[0]
        for file in _walk_files(found.path, catalog) if found.is_folder else [found]:
            if file == entry or _is_visible(file.path.removeprefix(root).strip("/")):
                yield file


def first_files(patterns: Sequence[str], catalog: Catalog | None = None) -> list[Entry]:
    """Enough of the input's files to tell its format and its suffixes by.

    Dead letters are left out, unless the input has no other table.
    """
    catalog = catalog or Catalog(patterns)
    files = [file for pattern in patterns for file in islice(_files_at(pattern, catalog), FILES_LOOKED_AT)]
    dead_letters = _find_dead_letters(files)
    others = [file for file in files if file not in dead_letters]
    return others if any(map(_format_of, others)) else files


def format_of_input(patterns: Sequence[str], first: Sequence[Entry]) -> str:
    """The one format that the files have. Beside any other, `.json` files are taken for descriptions."""
    found, others = defaultdict[str, list[Entry]](list), list[Entry]()
    for file in first:
        its = _format_of(file)
        (found[its] if its else others).append(file)
    if len(found) > 1 and all(_plain_name(file).endswith(".json") for file in found.get(JSON, ())):
        found.pop(JSON, None)
    if len(found) > 1:
        names = listed([files[0].name for files in found.values()])
        raise UsageError(
            f"the input has files of several formats, such as {names}; choose one with `format=`"
        )
    if not found and others:
        catalog = Catalog()
        for pattern in patterns:  # The first files of such a directory can all be annotations.
            check_not_annotated_images(pattern, catalog)
        check_supported_formats(others, catalog)
        raise UsageError(f"the name {quoted(others[0].name)} does not tell its format; give `format=`")
    if not found:
        raise NotFoundError(f"no files found at {', '.join(patterns)[:300]}")
    return next(iter(found))


def _suffixes_to_read(first: Sequence[Entry], form: str) -> tuple[str, ...]:
    """The format's, with `.json` only if there is no other. If no file has any, there are none."""
    names = list(map(_plain_name, first))
    sure = tuple(suffix for suffix in _SUFFIXES[form] if suffix != ".json")
    return next((its for its in (sure, _SUFFIXES[form]) if any(name.endswith(its) for name in names)), ())


def _sort(suffixes: tuple[str, ...], skip_dead_letters: bool, group: Group, catalog: Catalog) -> None:
    def is_table(file: Entry) -> bool:
        name = _plain_name(file)
        has_the_name = (
            name.endswith(suffixes) if suffixes else not (_format_of(file) or name.startswith(_NEVER_A_TABLE))
        )
        return has_the_name and not file.is_folder and _is_visible(group.below_root(file) or file.name)

    files = list(filter(is_table, group.entries))
    dead_letters = _find_dead_letters(files) if skip_dead_letters else set()
    files = [file for file in files if file not in dead_letters]
    group.data = [file for file in files if file.size is not None]
    group.problems += (
        Problem(Fault.UNREADABLE, f.path, "it is not a plain file") for f in files if f.size is None
    )
    # A `**` gives folders as well as their files, and such a folder is read.
    entered = {os.path.dirname(entry.path) for entry in group.entries}
    for folder in (its for its in group.entries if files and its.is_folder and its.path not in entered):
        tables = list(filter(is_table, islice(catalog.files_under(folder.path), FILES_LOOKED_AT)))
        if len(tables) > len(_find_dead_letters(tables)):
            group.unread["a subfolder is not read, though it holds tables"].append(folder)


def find_tables(
    patterns: Sequence[str],
    first: Sequence[Entry],
    form: str,
    split: Split,
    rule_out: RuleOut,
    catalog: Catalog | None = None,
) -> Selection:
    """The files, with their splits and partitions as they are found for TFRecords."""
    form = CSV if form == TSV else form
    suffixes = _suffixes_to_read(first, form)
    skip_dead_letters = form == JSON and not _find_dead_letters(first)
    sorting = Sorting(partial(_sort, suffixes, skip_dead_letters), _NOUNS[form])
    selection = find_files(patterns, split, rule_out, sorting=sorting, catalog=catalog)
    if not suffixes:
        check_supported_formats(selection.files, selection.catalog)
    if form == JSON:
        check_not_coco(selection.files)
    for file in (file for file in selection.files if file.size is None):
        raise UsageError(f"{file.label} is a stream, and it must be read twice; save it first")
    return selection
