"""The options for writing TFRecords, which a pipeline and `write_examples` share."""

import secrets
from collections.abc import Mapping
from typing import Any, TypedDict

from tfr_beam.analysis.splits import SplitRule
from tfr_beam.errors import UsageError
from tfr_beam.formats.tfrecord import TFRecordFormat
from tfr_beam.schema.generation import unify_schemas
from tfr_beam.storage.compression import compression_to_write
from tfr_beam.storage.filesystem import PathLike, normalise
from tfr_beam.writing.commit import Extras
from tfr_beam.writing.destination import TEMPLATE, Destination, Replaces
from tfr_beam.writing.output import Output
from tfr_beam.writing.plan import Sharding
from tfr_beam.writing.schema_file import SchemaFile
from tfr_beam.writing.shard_settings import CONTIGUOUS
from tfr_beam.writing.split_names import parse_splits


class ShardOptions(TypedDict, total=False):
    """The keyword options of `WriteToTFRecord`, whose docstring explains them."""

    file_name_suffix: str
    num_shards: int | None
    shard_name_template: str | None
    compression_type: Any
    compression_level: int | None
    shard_size: int | str | None
    sharding: str
    shuffle: bool
    seed: int | None
    splits: str | Mapping[str, int] | None
    split_by: str | None
    split_salt: str | None
    sidecars: Mapping[str, bytes] | None
    manifest: bool
    overwrite: bool


def tfrecord_output(prefix: PathLike, options: ShardOptions) -> tuple[Output, SplitRule | None]:
    """Check the options, without a look at storage. There is a rule if the records are to be split."""
    for name in options.keys() - ShardOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    rule, seed = _split_rule(options), options.get("seed")
    if seed is not None and not options.get("shuffle"):
        raise UsageError("a seed needs shuffle")
    if seed is None and options.get("shuffle"):
        seed = secrets.randbits(32)
    suffix, template = options.get("file_name_suffix", ""), options.get("shard_name_template")
    template = TEMPLATE if template is None else template
    count = options.get("num_shards")
    size = options.get("shard_size")
    level = options.get("compression_level")
    if "/" in template + suffix:
        raise UsageError("a shard's name template and suffix cannot hold a folder")
    if "S" not in template:
        if size is not None or (count or 1) != 1:
            raise UsageError(f"the shard name template {template!r} has no S, so it can name only one shard")
        count = 1
    destination = Destination(
        normalise(prefix), suffix, template, replaces=Replaces.of(options.get("overwrite", False))
    )
    compression = compression_to_write(options.get("compression_type"), destination.prefix + suffix, level)
    details = {
        "seed": seed,
        "splits": rule and rule.weights,
        "split_by": options.get("split_by"),
        "split_salt": options.get("split_salt"),
    }
    stated = {name: value for name, value in details.items() if value is not None}
    output = Output(
        TFRecordFormat(compression, level),
        [destination],
        Sharding.of(count, size, method=options.get("sharding", CONTIGUOUS), seed=seed),
        Extras(
            options.get("manifest", False),
            stated,
            options.get("sidecars") or {},
            schema_file=SchemaFile(unify=unify_schemas),
        ),
        split_names=list(rule.weights) if rule else (),
    )
    return output, rule


def _split_rule(options: ShardOptions) -> SplitRule | None:
    splits, feature, salt = options.get("splits"), options.get("split_by"), options.get("split_salt")
    if splits is None and (feature is not None or salt):
        raise UsageError("`split_by=` and `split_salt=` need `splits=`")
    return None if splits is None else SplitRule(parse_splits(splits), feature, salt or "")
