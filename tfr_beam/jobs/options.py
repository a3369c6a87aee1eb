"""Options, declared once for the command line, the Flex Templates and the command reference."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfr_beam.errors import UsageError
from tfr_beam.writing.shard_settings import MAX_SHARDS, SIZE_PATTERN, parse_size

GCS_PATH = r"gs://[^/]+(/.*)?"
_FRACTION_PATTERN = r"[0-9]*[.]?[0-9]+([eE]-[0-9]+)?"


@dataclass(frozen=True)
class Option:
    """`--name`. `pattern` (POSIX) and `param_type` describe its values to a Flex Template."""

    name: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = str
    default: Any = None
    required: bool = False
    many: bool = False  # It takes several values, and `parse` gives a list for each.
    once: bool = False  # A second value is refused, because a user could expect the two to add up.
    pattern: str | None = None
    param_type: str = "TEXT"

    def described(self, help: str) -> "Option":
        return replace(self, help=help)


def _any_case(words: Sequence[str]) -> str:
    return "|".join(
        "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in word) for word in words
    )


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise UsageError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def flag(name: str, help: str, default: bool = False) -> Option:
    return Option(
        name, "true|false", help, _truth, default, pattern=_any_case(["true", "false"]), param_type="BOOLEAN"
    )


def choice(name: str, words: Sequence[str], help: str, default: str | None = None, **aliases: str) -> Option:
    known = {word.lower(): word for word in words} | aliases

    def parse(text: str) -> str:
        if text.lower() not in known:
            raise UsageError(f"expected one of {', '.join(words)}, not {text!r}")
        return known[text.lower()]

    return Option(name, "|".join(words), help, parse, default, pattern=_any_case(list(known)))


def whole_number(name: str, low: int, high: int, help: str) -> Option:
    def parse(text: str) -> int:
        if not text.isdecimal() or len(text) > 20 or not low <= int(text) <= high:
            raise UsageError(f"expected a whole number from {low:,} to {high:,}, not {text!r}")
        return int(text)

    return Option(name, "N", help, parse, pattern="[0-9]+")  # As text, or the console may send 0 for "unset".


def _fraction(text: str) -> float:
    if not re.fullmatch(_FRACTION_PATTERN, text) or not 0 < float(text) <= 1:
        raise UsageError(f"expected a fraction above 0 and up to 1, such as 0.01, not {text!r}")
    return float(text)


def _paths(text: str) -> list[str]:
    return [text] if os.path.lexists(text) else [path for path in text.split(",") if path]


def names(name: str, help: str) -> Option:
    return Option(name, "NAME,...", help, lambda text: text.split(","), once=True)


INPUT = Option(
    "input",
    "PATH",
    "Files, folders, globs or name@N, separated by spaces or commas.",
    _paths,
    required=True,
    many=True,
    pattern=GCS_PATH,
)
AGAINST = replace(INPUT, name="against", help="The right side, given as --input is.")
INPUT_SPLIT = Option("input_split", "NAME,...", "Read only these splits of a folder, as one set.", once=True)
OUTPUT = Option(
    "output",
    "PREFIX",
    "Prefix of the shards. One that ends in / or is a folder gets `part`.",
    required=True,
    pattern=GCS_PATH,
)
SCHEMA = Option(
    "schema",
    "FILE",
    "A Schema, binary or text, or TFDS's features.json. Default: the one beside the data, else inferred.",
    pattern=GCS_PATH,
    param_type="GCS_READ_FILE",
)
FEATURES = names("features", "Keep only these features.")
BINARY_FEATURES = names("binary_features", "Bytes features that are not text.")
UNWRAP_SCALARS = flag(
    "unwrap_scalars", "Make a nullable scalar of each feature with shape [1] or at most one value."
)
TENSORS = replace(
    names("tensors", "Decode bytes that tf.io.serialize_tensor wrote or, with a dtype, that tobytes() did."),
    metavar="NAME[:DTYPE],...",
)
WHERE = Option("where", "EXPR", "Keep the records for which this SQL expression is true.", once=True)
SELECT = Option("select", "LIST", "A SQL select list, to drop, rename, cast and compute features.", once=True)
SAMPLE = Option(
    "sample",
    "FRACTION",
    "Keep each record with this chance, such as 0.01.",
    _fraction,
    pattern=_FRACTION_PATTERN,
)
SEED = whole_number("seed", 0, 2**64 - 1, "Seed of the sample. Default: drawn and printed.")
OMIT_NULLS = flag("omit_nulls", "Leave null fields out of the JSON.")
NUM_SHARDS = whole_number("num_shards", 1, MAX_SHARDS, "How many shards to write.")
SHARD_SIZE = Option(
    "shard_size",
    "SIZE",
    "Size of a shard before compression, such as 256MB or 1GiB.",
    parse_size,
    pattern=SIZE_PATTERN,
)
COMPRESSION_LEVEL = whole_number(
    "compression_level", 0, 9, "1 is fastest and 9 smallest. Default: chosen from the data."
)
DEAD_LETTER = Option(
    "dead_letter", "PREFIX", "Write bad records and damaged bytes here, and go on.", pattern=GCS_PATH
)
OVERWRITE = flag("overwrite", "Replace existing output.")
MANIFEST = flag("manifest", "Keep a manifest beside the shards, by which readers notice a cut one.")
SPLITTABLE = flag(
    "splittable", "Let several workers read one uncompressed file. Default: true.", default=True
)

# For the command line only, since a template's launcher must write a job.
CHECK = flag("check", "Check the inputs, outputs, schema and permissions, say what would be done, and stop.")

INPUTS = (INPUT, INPUT_SPLIT)
DECODING = (SCHEMA, FEATURES, BINARY_FEATURES, UNWRAP_SCALARS, TENSORS)
CHOOSING = (WHERE, SELECT, SAMPLE, SEED)
SHARDS = (NUM_SHARDS, SHARD_SIZE, MANIFEST)
SAFETY = (OVERWRITE, DEAD_LETTER, SPLITTABLE)


def needs_seed(args: Namespace) -> bool:
    return getattr(args, "sample", None) is not None or getattr(args, "shuffle", False)


def check_seed(args: Namespace) -> None:
    if getattr(args, "seed", None) is not None and not needs_seed(args):
        raise UsageError(f"--seed needs {'--shuffle or ' * ('shuffle' in args)}--sample")


def compression(words: Sequence[str], help: str, default: str | None = None) -> Option:
    """Beam's spellings are taken too."""
    aliases = {
        alias: word for alias, word in (("uncompressed", "none"), ("deflate", "zlib")) if word in words
    }
    return choice("compression", words, help, default, **aliases)
