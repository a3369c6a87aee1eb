"""How shards are numbered in their names."""

import re
from typing import NamedTuple

from tfr_beam.storage.compression import split_suffix

_NUMBER, _TOTAL = r"\d+", r"[-_]of[-_]\d+"
# A shard's number as any writer spells it: `-00003-of-00016`, `_3_of_16` or `.3`.
TFRECORD_SUFFIXES = (".tfrecords", ".tfrecord", ".tfrec", ".tfr", ".records", ".record")
NUMBERING = rf"[-_.]{_NUMBER}(?:{_TOTAL})?"
_LAST_WITH_TOTAL = re.compile(rf"[-_.]?{_NUMBER}{_TOTAL}(?!.*\d{_TOTAL})")
_LAST_NUMBER = re.compile(rf"[-_.]?{_NUMBER}(?=\D*$)")
# What varies within one set: a UUID or a hash, as Spark adds to its names, or a number.
_VARIABLE_PART = re.compile(
    rf"[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|[0-9a-f]{{16,}}|{_NUMBER}(?:{_TOTAL})?"
)
_BEAMS_FORM = re.compile(r"(.*)-(\d{1,9})-of-(\d{1,9})(\D.*|)", re.DOTALL)


class ShardName(NamedTuple):
    """`stem-number-of-total` and a suffix, from which any compression suffix is removed.

    Only this form, which Beam, TFDS and tfr_beam write, is taken as a promise that a set is complete.
    """

    stem: str
    number: int
    total: int
    suffix: str

    @classmethod
    def parse(cls, name: str) -> "ShardName | None":
        match = _BEAMS_FORM.fullmatch(split_suffix(name)[0])
        return cls(match[1], int(match[2]), int(match[3]), match[4]) if match else None


def without_numbering(name: str) -> list[str]:
    """What the set of a shard can be called: its name less its numbers, or with them if it is alone."""
    return [_LAST_WITH_TOTAL.sub("", name), name, _LAST_NUMBER.sub("", split_suffix(name)[0])]


def get_set_pattern(name: str) -> str:
    """Return a glob that names a shard's set in messages: `a-00001-of-00002.tfr.gz` gives `a-*.tfr`."""
    return _VARIABLE_PART.sub("*", split_suffix(name)[0])


def family_name(name: str) -> str:
    """What the names of a set's shards have in common, however they are numbered and compressed."""
    return re.sub(_NUMBER, "0", split_suffix(name)[0])
