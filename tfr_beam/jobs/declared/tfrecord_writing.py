"""The options that the jobs which write TFRecords share."""

from dataclasses import replace

from tfr_beam.jobs import options
from tfr_beam.jobs.options import Option
from tfr_beam.writing.shard_settings import CONTIGUOUS, ROUND_ROBIN
from tfr_beam.writing.split_names import SPLITS_PATTERN, parse_splits

SHARDS = (
    options.NUM_SHARDS,
    options.SHARD_SIZE.described("Size of a shard before compression, such as 1GiB. Default: 256MB."),
    options.choice(
        "sharding",
        [CONTIGUOUS, ROUND_ROBIN],
        "Default: contiguous, in input order and balanced by bytes. "
        "round_robin sends record i to shard i mod N.",
        CONTIGUOUS,
    ),
)
SHUFFLE_AND_SPLITS = (
    options.flag("shuffle", "Shuffle all the records uniformly."),
    options.SEED.described("Seed of the shuffle and of the sample. Default: drawn and printed."),
    Option(
        "splits",
        "NAME:WEIGHT,...",
        "Write a shard set in a folder of each name, chosen by a hash of each record's content.",
        parse_splits,
        pattern=SPLITS_PATTERN,
    ),
    Option("split_by", "FEATURE", "Hash this feature instead of the record, to keep equal values together."),
    Option("split_salt", "TEXT", "Hash this too, to split again what an earlier split made."),
)
ENCODING = (
    options.flag(
        "round_floats", "Allow float32 to round numbers from 2^24 up, such as identifiers and times."
    ),
    replace(
        options.flag("write_schema", "Write _schema.pb beside the shards. Default: if a column is nested."),
        default=None,
        param_type="TEXT",  # For a BOOLEAN with no default, the Dataflow console would send false.
    ),
)
