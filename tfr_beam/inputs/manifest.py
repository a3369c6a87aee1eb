"""The manifest of a shard set: what was written, and whether the writing finished."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfr_beam.errors import DataError
from tfr_beam.inputs.shard_names import without_numbering
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import split_suffix

VERSION = 1
MAX_BYTES = 64 << 20


class Shard(NamedTuple):
    name: str
    records: int
    bytes: int


def manifest_name(stem: str, suffix: str) -> str:
    """`_part.tfrecords.manifest.json` for `part-*.tfrecords`, compressed or not."""
    return f"_{split_suffix(stem + suffix)[0]}.manifest.json"


def manifest_names_for(shard: str) -> list[str]:
    """The names that a shard's manifest can have, for the shard name templates that can be undone."""
    return list(dict.fromkeys(manifest_name(name, "") for name in without_numbering(shard)))


@dataclass(frozen=True)
class Manifest:
    """While `complete` is False, the files in `shards` and `replaces` may be any mix of old and new."""

    complete: bool
    shards: tuple[Shard, ...]
    replaces: tuple[str, ...] = ()
    details: dict[str, Any] | None = None

    @property
    def split_names(self) -> list[str]:
        """The splits of the run that wrote this set, if it made any."""
        splits = (self.details or {}).get("splits")
        return list(splits) if isinstance(splits, dict) else []

    def serialize(self) -> bytes:
        """Return the content of the manifest's file."""
        document = {
            "version": VERSION,
            "state": "complete" if self.complete else "incomplete",
            "records": sum(shard.records for shard in self.shards),
            "shards": [shard._asdict() for shard in self.shards],
            **({} if self.complete else {"replaces": self.replaces}),
            **(self.details or {}),
        }
        return json.dumps(document, indent=1).encode() + b"\n"

    @classmethod
    def load(cls, path: str) -> "Manifest":
        data = filesystem.read_bytes(path, MAX_BYTES)
        try:
            document = json.loads(data)
            version = document.pop("version")
            if version == VERSION:
                return cls._from(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"{path}: not a valid manifest ({str(error)[:80]}); "
                "restore it, or delete it to read without it"
            ) from None
        raise DataError(
            f"{path}: manifest version {str(version)[:20]} is unknown; upgrade tfr_beam to read it"
        )

    @classmethod
    def _from(cls, document: dict[str, Any]) -> "Manifest":
        complete = {"complete": True, "incomplete": False}[document.pop("state")]
        shards = tuple(Shard(s["name"], s["records"], s["bytes"]) for s in document.pop("shards"))
        replaces = tuple(document.pop("replaces", ()))
        for name in (*(shard.name for shard in shards), *replaces):
            if not isinstance(name, str) or name in ("", ".", "..") or re.search(r"[/\0]", name):
                raise ValueError("a shard's name must be a plain file name")
        if not all(type(number) is int and number >= 0 for shard in shards for number in shard[1:]):
            raise ValueError("counts must be whole numbers")
        if document.pop("records") != sum(shard.records for shard in shards):
            raise ValueError("the shards' records do not add up to the total")
        return cls(complete, shards, replaces, document)
