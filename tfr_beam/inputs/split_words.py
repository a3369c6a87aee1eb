"""The splits that the names of a folder's files tell of, as `train.record` and `test00-687.tfrec` do."""

import re
from collections import Counter
from collections.abc import Collection
from functools import reduce
from operator import and_

from tfr_beam.errors import UsageError, listed

WORDS = frozenset(
    ("train", "training", "test", "testing", "val", "valid", "validate", "validation")
) | frozenset(("eval", "evaluation", "dev", "holdout"))
_GENERIC_WORDS = frozenset(
    (
        "image",
        "images",
        "img",
        "imgs",
        "photos",
        "jpg",
        "jpeg",
        "png",
        "files",
        "data",
        "dataset",
        "set",
        "split",
        "v",
    )
)
_ABBREVIATIONS = frozenset(("tr", "te", "va"))
OTHER = "other"  # The split of files that belong to no named one.
_LETTERS = re.compile(r"[^\W\d_]+")
_BEFORE_A_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_ALONE = re.compile(r"([a-z]+)(-\d+-of-\d+)?(\..*)?")


def find_split_words(name: str) -> frozenset[str]:
    """Return the words of `name` that are in `WORDS`."""
    return WORDS.intersection(_LETTERS.findall(name.lower()))


def has_word(name: str) -> bool:
    return bool(find_split_words(name))


def _find_other_words(name: str) -> set[str]:
    return set(_LETTERS.findall(name.lower())) - WORDS - _GENERIC_WORDS


def is_split_name(name: str, sibling_names: Collection[str] = ()) -> bool:
    """Return whether a name denotes a split, and does not just contain a split word as `test_tube` does.

    Args:
        name: The name. Its other words must be generic, as in `train_images`, or shared with a sibling.
        sibling_names: The names beside it. `seg_test` makes `seg_train` a split.
    """
    words, other_words = find_split_words(name), _find_other_words(name)
    counterparts = (sibling for sibling in sibling_names if find_split_words(sibling) - words)
    return bool(words) and (not other_words or other_words in map(_find_other_words, counterparts))


def _words_of(names: Collection[str]) -> dict[str, set[str]]:
    """The words that tell each name from the others."""
    words = {name: Counter(run for run in _LETTERS.findall(name.lower()) if run in WORDS) for name in names}
    longest_first = sorted(set().union(*words.values()), key=len, reverse=True)
    for name, its in words.items():
        if not its:  # In `trainAb`, beside `train00`, letters number the shard.
            its.update([word for word in longest_first if name.lower().startswith(word)][:1])
    in_every_name = reduce(and_, words.values()) if words else Counter()
    return {name: set(its - in_every_name) for name, its in words.items()}


def _by_capitals(names: Collection[str]) -> dict[str, str]:
    """As in `trainData` beside `testData`. Capitals may just number shards, so each name needs a word."""
    spaced = {name: _BEFORE_A_CAPITAL.sub(" ", name) for name in names}
    words = _words_of(set(spaced.values()))
    if any(len(its) != 1 for its in words.values()):
        return {}
    return {name: next(iter(words[its])) for name, its in spaced.items()}


def _find_abbreviated_splits(names: Collection[str]) -> dict[str, str]:
    """Return the splits of names such as `x.tr.tfrecords` and `x.te.tfrecords`, or an empty dict.

    Two letters are weak evidence, so every name needs exactly one abbreviation, and `tr` and another occur.
    """
    splits = {}
    for name in names:
        abbreviations = _ABBREVIATIONS.intersection(_LETTERS.findall(name.lower()))
        if len(abbreviations) != 1:
            return {}
        [splits[name]] = abbreviations
    return splits if {"tr"} < set(splits.values()) else {}


def splits_by_name(names: Collection[str], folder: str) -> dict[str, str]:
    """The split of each of these files of `folder`, or nothing if they are one set."""
    words = _words_of(names)
    for name, its in words.items():
        if len(its) > 1:
            raise UsageError(
                f"cannot tell the splits of {folder}, since the name {listed([name])} has the words "
                f"{listed(sorted(its))}; choose its files with a glob"
            )
    found = set().union(*words.values())
    alone = {match[1] for name in names if (match := _WORD_ALONE.fullmatch(name.lower()))}
    if len(found) < 2 and not found & alone:
        return _by_capitals(names) or _find_abbreviated_splits(names)
    return {name: next(iter(its), OTHER) for name, its in words.items()}
