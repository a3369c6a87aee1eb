"""Folders of images: their splits, their classes, and the number of each class."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfr_beam.errors import DataError, NotFoundError, UsageError, listed, quoted
from tfr_beam.inputs import split_words
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import Group, is_temporary
from tfr_beam.inputs.finding import Split, keep_only_splits
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables.unsupported import check_not_annotated_images, check_not_coco

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".gif",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
)
MAX_CLASSES_FILE_BYTES = 64 << 20
MAX_CLASSES_SHOWN = 20
_INTEGER_LABEL = re.compile(r"0*[0-9]{1,18}")  # Fits int64.
# Names that, on the only subdirectory of a split, mean that its images have no class.
_WRAPPER_NAME = re.compile(r"(jpeg)?images?|imgs?|data|unknown|unlabell?ed", re.IGNORECASE)
_OF_THE_SYSTEM = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _OF_THE_SYSTEM or is_temporary(name)


def has_an_images_name(file: Entry) -> bool:
    return file.name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(file.name) and not file.is_folder


@dataclass
class ClassFolders:
    """`classes` has each folder to read, with its class, or None for one whose own images have no class."""

    classes: dict[Entry, str | None]
    splits: dict[str, list[Entry]]
    labels: dict[str, int]  # By class name, in ascending order of label.
    passed_over: list[Entry]
    wrappers: set[Entry]  # Directories with no class that are read recursively, such as `test/images`.
    notes: list[str]  # For the job's summary.


def _subfolders(folder: str, catalog: Catalog) -> list[Entry]:
    return [entry for entry in catalog.children(folder) if entry.is_folder and not is_hidden(entry.name)]


def _split_folders(folder: str, catalog: Catalog) -> list[Entry]:
    """Return the subdirectories if they are splits: all have a split word, or one that has holds classes.

    Directories such as `test_tube` that directly hold images are no evidence of splits.
    """
    inner = _subfolders(folder, catalog)
    with_words = [entry for entry in inner if split_words.has_word(entry.name)]
    names = [entry.name for entry in with_words]
    candidates = [
        entry
        for entry in with_words
        if split_words.is_split_name(entry.name, names)
        or not any(map(has_an_images_name, catalog.children(entry.path)))
    ]
    if (candidates and len(with_words) == len(inner) > 1) or any(
        _subfolders(entry.path, catalog) for entry in candidates
    ):
        return inner
    return []


def _classes_in(folder: Entry, catalog: Catalog) -> Iterator[tuple[Entry, str | None]]:
    if any(map(has_an_images_name, catalog.children(folder.path))):
        yield folder, None
    yield from ((entry, entry.name) for entry in _subfolders(folder.path, catalog))


def _are_integers(class_names: Collection[str]) -> bool:
    return all(map(_INTEGER_LABEL.fullmatch, class_names))


def _has_wrapper_name(directory: Entry) -> bool:
    """Return whether a directory is named like `images`, or like a split as in `test/test`."""
    name, parent_name = directory.name, os.path.basename(os.path.dirname(directory.path))
    repeats_split = split_words.find_split_words(name) & split_words.find_split_words(parent_name)
    return bool(repeats_split or split_words.is_split_name(name) or _WRAPPER_NAME.fullmatch(name))


def _group_by_parent(classes: Mapping[Entry, str | None]) -> list[list[Entry]]:
    by_parent: dict[str, list[Entry]] = {}
    for directory, class_name in classes.items():
        if class_name is not None:
            by_parent.setdefault(os.path.dirname(directory.path), []).append(directory)
    return list(by_parent.values())


def _find_wrappers(classes: Mapping[Entry, str | None], listed_names: Collection[str]) -> set[Entry]:
    """Return the directories such as `val/images` that hold a whole split and are no class."""
    groups = _group_by_parent(classes)
    class_names = {*listed_names, *(entry.name for group in groups if len(group) > 1 for entry in group)}
    candidates = (group[0] for group in groups if len(group) == 1)
    return {entry for entry in candidates if _has_wrapper_name(entry) and entry.name not in class_names}


def _refuse_one_split_of_several(folder: Entry, names: set[str], catalog: Catalog) -> None:
    path = folder.path.rstrip("/") if filesystem.is_remote(folder.path) else os.path.abspath(folder.path)
    if names and split_words.has_word(os.path.basename(path)):
        for other in _subfolders(os.path.dirname(path), catalog):
            is_split = split_words.has_word(other.name)
            subdirectories = _subfolders(other.path, catalog) if is_split else []
            is_unlabelled = len(subdirectories) == 1 and _has_wrapper_name(subdirectories[0])
            theirs = set() if is_unlabelled else {entry.name for entry in subdirectories}
            if theirs and theirs != names and not _are_integers(theirs | names):
                raise UsageError(
                    f"{folder.path} and {other.path} differ in the class {quoted(min(theirs ^ names))}, "
                    "so each alone would be numbered in its own way; name the folder above them, or give "
                    "`classes=`"
                )


def _refuse_false_class(
    found: dict[Entry, str | None], wrappers: Collection[Entry], catalog: Catalog
) -> None:
    """A folder that only wraps the classes, or the images of one split, would be numbered as a class."""
    groups = _group_by_parent(found)
    shared_names = {entry.name for group in groups if len(group) > 1 for entry in group}
    for [only] in (group for group in groups if len(group) == 1 and group[0].name not in shared_names):
        is_repeated = sum(group[0].name == only.name for group in groups) > 1
        holds_classes = len(_subfolders(only.path, catalog)) > 1 and (only in wrappers or not is_repeated)
        if holds_classes or (shared_names and only not in wrappers):
            advice = "name it as the input if it holds the classes" if holds_classes else "move its images up"
            raise UsageError(
                f"{only.path} would be a class, but the only one there; {advice}, or list it with `classes=`"
            )


def _listed_classes(path: str, encoding: str | None) -> list[str]:
    try:
        text = filesystem.read_bytes(path, MAX_CLASSES_FILE_BYTES).decode(encoding or "utf-8-sig")
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding or 'UTF-8'} text; name its encoding with `encoding=`"
        ) from None
    names = [line.strip() for line in text.rstrip().splitlines()]
    for name, times in Counter(names).most_common(1):
        if times > 1 or "" in names:
            problem = "an empty line" if "" in names else f"the class {quoted(name)} twice"
            raise DataError(f"{path} has {problem}; each line is one class, and the first is number 0")
    return names


def _assign_labels(class_names: Collection[str]) -> dict[str, int]:
    """Return each name's integer value if all are integers, and otherwise its index in sorted order."""
    if not _are_integers(class_names):
        return {name: label for label, name in enumerate(sorted(class_names))}
    by_label: dict[int, str] = {}
    for name in sorted(class_names):
        if (other := by_label.setdefault(int(name), name)) != name:
            raise UsageError(
                f"the class directories {quoted(other)} and {quoted(name)} would both get the label "
                f"{int(name)}; rename one, or list the classes with `classes=`"
            )
    return {name: label for label, name in sorted(by_label.items())}


def _describe_labels(labels: Mapping[str, int], classes_file: str | None) -> Iterator[str]:
    if not labels:
        return
    order = "by their own numbers" if _are_integers(labels) else "by sorted name"
    items = [f"{label} {quoted(name)}" for name, label in labels.items()]
    if len(items) > MAX_CLASSES_SHOWN:
        items[MAX_CLASSES_SHOWN - 1 : -1] = ["..."]
    yield f"Classes, {f'as in {classes_file}' if classes_file else order}: {', '.join(items)}"


def _describe_untrained_classes(
    classes: Mapping[Entry, str | None], groups: Sequence[Group]
) -> Iterator[str]:
    """Yield a note if other splits have classes that the training split lacks."""
    splits = {path: split for group in groups for path, split in group.splits.items()}
    training_splits = {split for split in splits.values() if "train" in split.lower()}
    trained = {name for entry, name in classes.items() if splits.get(entry.path) in training_splits}
    if training_splits and (missing := set(filter(None, classes.values())) - trained):
        yield f"Classes that {listed(sorted(training_splits))} lacks: {listed(sorted(missing))}"


def _check_not_annotated(
    classes: Mapping[Entry, str | None], roots: Sequence[Entry], catalog: Catalog
) -> None:
    """Raise if annotation files, not directories, label the images. A flat input directory is accepted."""
    if classes.keys() <= set(roots):
        return
    parents = [entry.path if name is None else os.path.dirname(entry.path) for entry, name in classes.items()]
    directories = dict.fromkeys([*(root.path for root in roots), *parents])
    for directory in directories:
        check_not_annotated_images(directory, catalog)
    if all(len(group) == 1 for group in _group_by_parent(classes)):
        for directory in directories | dict.fromkeys(entry.path for entry in classes):
            check_not_coco(catalog.children(directory))


def find_classes(
    patterns: Sequence[str], split: Split, classes_file: str | None, encoding: str | None
) -> ClassFolders:
    """Find the splits and class directories of image data sets, and assign the labels.

    Args:
        patterns: The input directories.
        split: The splits to read, or None for all. Labels do not depend on it.
        classes_file: A file with one class name a line, whose order gives the labels.
        encoding: The text encoding of `classes_file`.

    Returns:
        The directories to read, with their classes and labels.

    Raises:
        UsageError: The layout is unsupported or ambiguous.
        DataError: `classes_file` is invalid, or lacks a class.
        NotFoundError: There are no images or subdirectories.
    """
    catalog, found, groups, passed_over = Catalog(), dict[Entry, str | None](), [], list[Entry]()
    roots = [Entry(pattern.rstrip("/") or pattern, None, True) for pattern in patterns]
    for root in roots:
        if not ((entry := catalog.entry(root.path)) and entry.is_folder):
            raise UsageError(
                f"images are read from a folder that has a subfolder for each class, and {root.path} is none"
            )
        splits, group = _split_folders(root.path, catalog), Group(root.path, root.path, [], whole=True)
        for folder in splits or [root]:
            its = dict(_classes_in(folder, catalog))
            found |= its
            group.data += its
            group.splits |= {entry.path: folder.name for entry in its if splits}
            passed_over += (
                e for e in catalog.children(folder.path) if e not in its and not has_an_images_name(e)
            )
        passed_over += (entry for entry in catalog.children(root.path) if splits and entry not in splits)
        groups.append(group)
    if not found:
        raise NotFoundError(f"no images or class folders in {', '.join(patterns)}")
    listed_names = [] if classes_file is None else _listed_classes(classes_file, encoding)
    if classes_file is None or not set(filter(None, found.values())).issubset(listed_names):
        _check_not_annotated(found, roots, catalog)
    wrappers = _find_wrappers(found, listed_names)
    if classes_file is None:
        names = {name for entry, name in found.items() if name is not None and entry not in wrappers}
        if len(roots) == 1 and not groups[0].splits:
            _refuse_one_split_of_several(roots[0], names, catalog)
        _refuse_false_class(found, wrappers, catalog)
        labels = _assign_labels(names)
    else:
        labels = {name: label for label, name in enumerate(listed_names)}
    found |= dict.fromkeys(wrappers)
    notes = [*_describe_labels(labels, classes_file), *_describe_untrained_classes(found, groups)]
    if split is not None:
        keep_only_splits(split, groups)
    classes = {folder: found[folder] for group in groups for folder in group.data}
    if unlisted := sorted(set(filter(None, classes.values())).difference(labels)):
        raise DataError(f"{classes_file} does not list the classes {listed(unlisted)}")
    by_split: dict[str, list[Entry]] = {}
    for group in groups if any(group.splits for group in groups) else ():
        for folder in group.data:
            by_split.setdefault(group.splits.get(folder.path, split_words.OTHER), []).append(folder)
    return ClassFolders(classes, by_split, labels, passed_over, wrappers, notes)
