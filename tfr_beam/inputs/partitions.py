"""Folders named `key=value`, as Spark and Hive write them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from tfr_beam.errors import UsageError, listed

NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
Value = int | str | None


def is_partition(name: str) -> bool:
    return name.find("=") > 0 and not name.startswith(".")


def key_and_value(name: str) -> tuple[str, str | None]:
    """Spark writes characters such as `/`, `:` and `=` as `%2F`."""
    key, value = (unquote(part, errors="backslashreplace") for part in name.split("=", 1))
    return key, None if value == NULL else value


def _is_integer(text: str) -> bool:
    return _PLAIN_INTEGER.fullmatch(text) is not None and -(2**63) <= int(text) < 2**63


@dataclass(frozen=True)
class Partitions:
    """The keys, from the outermost. For each folder of shards, the `key=value` folders that lead to it."""

    keys: tuple[str, ...] = ()
    integer_keys: frozenset[str] = frozenset()
    steps: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, steps: Mapping[str, tuple[str, ...]]) -> "Partitions":
        pairs = {folder: [key_and_value(name) for name in names] for folder, names in steps.items()}
        by_keys = {tuple(key for key, _ in its): folder for folder, its in pairs.items()}
        if len(by_keys) > 1:
            one, other, *_ = (
                f"{folder or '.'} has {listed(keys) or 'none'}" for keys, folder in by_keys.items()
            )
            raise UsageError(
                f"the partition keys differ: {one}, and {other}; read them apart, or name files with a glob"
            )
        keys = next(iter(by_keys), ())
        every_pair = {pair for its in pairs.values() for pair in its if pair[1] is not None}
        texts = {key for key, value in every_pair if not _is_integer(value or "")}
        return cls(keys, frozenset({key for key, _ in every_pair} - texts), steps if keys else {})

    def values_in(self, folder: str) -> dict[str, Value]:
        pairs = map(key_and_value, self.steps[folder])
        return {key: int(text) if text and key in self.integer_keys else text for key, text in pairs}

    def keys_with_nulls(self) -> set[str]:
        pairs = (key_and_value(name) for names in self.steps.values() for name in names)
        return {key for key, value in pairs if value is None}
