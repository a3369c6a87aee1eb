"""TFDS's `dataset_info.json`: the splits of a folder, and the shards of each. It is only ever data."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfr_beam.errors import DataError, quoted
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.manifest import MAX_BYTES, Shard
from tfr_beam.records.framing import OVERHEAD
from tfr_beam.storage import filesystem

DATASET_INFO, FEATURES, LABELS_SUFFIX = "dataset_info.json", "features.json", ".labels.txt"
WITHOUT_IT = "to read without that file, name the shards with a glob"
MAX_SHARDS = 1_000_000
_FORMAT = "tfrecord"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# What goes wrong when JSON has another structure than the code that walks it expects.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError)


def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)


def fields_of(message: Mapping[str, Any]) -> dict[str, Any]:
    """A message in protobuf's JSON, which may spell a field as `shard_lengths` or as `shardLengths`."""
    return {_camel_case(name): value for name, value in message.items()}


def whole_number(value: Any, least: int = 0) -> int:
    """Protobuf's JSON writes 64-bit integers as text."""
    if type(value) not in (int, str) or int(value) < least:
        raise ValueError(f"{value!r:.40} is not a whole number from {least} up")
    return int(value)


def why_malformed(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]


class Listed(NamedTuple):
    """What is said of one shard. Early versions of TFDS did not count its records."""

    split: str
    records: int | None


def _is_of_tfds(document: Any) -> bool:
    """Other tools have a file of this name too. Hugging Face's has its splits in an object."""
    if not isinstance(document, dict):
        return False
    splits = document.get("splits")
    has_objects = isinstance(splits, list) and any(isinstance(split, dict) for split in splits)
    counts_shards = has_objects and re.search(r"(?i)shard_?lengths|num_?shards", json.dumps(splits))
    return bool(counts_shards or fields_of(document).keys() & {"moduleName", "fileFormat"})


def _shard_name(template: str, names: dict[str, str], number: int, count: int) -> str:
    index, total = (f"{its:0{max(len(str(count)), 5)}d}" for its in (number, count))
    values = names | {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
    name = re.sub(r"\{(\w+)\}", lambda field: values[field[1]], template)
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"the path {quoted(name)} does not stay inside the folder")
    return name


def _shards(document: dict[str, Any]) -> dict[str, Listed]:
    shards: dict[str, Listed] = {}
    for split in map(fields_of, document.get("splits", ())):
        if re.search(r"^\.*$|[/\0]", name := split["name"]):
            raise ValueError(f"a split cannot have the name {quoted(name)}")
        if not isinstance(stated := split.get("shardLengths", []), list):
            raise ValueError("shardLengths must be a list")
        lengths = list(map(whole_number, stated))
        count = len(lengths) or whole_number(split.get("numShards", 0))
        if len(shards) + count > MAX_SHARDS:
            raise ValueError(f"it lists over {MAX_SHARDS:,} shards, which is the limit")
        names = {"DATASET": document["name"], "SPLIT": name, "FILEFORMAT": _FORMAT}
        for number in range(count):
            file = _shard_name(split.get("filepathTemplate") or _DEFAULT_TEMPLATE, names, number, count)
            if file in shards:
                raise ValueError(f"it lists {quoted(file)} twice")
            shards[file] = Listed(name, lengths[number] if lengths else None)
    return shards


def _parse_split_sizes(document: dict[str, Any]) -> dict[str, int]:
    splits = map(fields_of, document.get("splits", ()))
    sizes = {split["name"]: str(split.get("numBytes")) for split in splits}
    return {name: int(size) for name, size in sizes.items() if size.isdecimal() and int(size)}


@dataclass(frozen=True)
class DatasetInfo:
    path: str
    document: dict[str, Any]
    shards: dict[str, Listed]  # By path.
    split_sizes: dict[str, int]  # The `numBytes` of each split that has one.

    @classmethod
    def load(cls, path: str) -> "DatasetInfo | None":
        """None if the file is another tool's, or lists no shards."""
        data = filesystem.read_bytes(path, MAX_BYTES)
        try:
            if not _is_of_tfds(document := json.loads(data)):
                return None
            document = fields_of(document)
            formats = [document.get("fileFormat") or _FORMAT, *document.get("alternativeFileFormats", ())]
            shards, split_sizes = _shards(document), _parse_split_sizes(document)
        except MALFORMED as error:
            raise DataError(f"{path}: not valid ({why_malformed(error)}); {WITHOUT_IT}") from None
        if _FORMAT not in formats:
            raise DataError(f"{path}: its shards are {formats[0]!r:.40} files, not TFRecords; {WITHOUT_IT}")
        by_path = {filesystem.beside(path, name): listed for name, listed in shards.items()}
        return cls(path, document, by_path, split_sizes) if shards else None

    def describing(self, splits: Mapping[str, Sequence[Shard]], template: str) -> bytes:
        """This file as it must be for other shards. Empty splits are omitted, since TFDS cannot open them."""
        described = [
            {
                "filepathTemplate": template,
                "name": name,
                "numBytes": str(sum(shard.bytes - OVERHEAD * shard.records for shard in shards)),
                "shardLengths": [str(shard.records) for shard in shards],
            }
            for name, shards in splits.items()
            if any(shard.records for shard in shards)
        ]
        document = self.document | {"fileFormat": _FORMAT, "splits": described}
        document.pop("alternativeFileFormats", None)
        return json.dumps(document, indent=2).encode()


def is_tfds_info(data: bytes) -> bool:
    """Return whether `data` is a `dataset_info.json` of TFDS, even one that lists no shards."""
    with suppress(*MALFORMED):
        return _is_of_tfds(json.loads(data))
    return False


def shards_listed_in(folder: str, catalog: Catalog) -> Collection[str]:
    """The paths that a folder's `dataset_info.json` lists, if it has one. A damaged one is a DataError."""
    path = os.path.join(folder, DATASET_INFO)
    info = DatasetInfo.load(path) if catalog.sidecar(path) else None
    return info.shards.keys() if info else ()
