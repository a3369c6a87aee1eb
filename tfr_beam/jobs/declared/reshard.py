"""The options of the reshard job."""

from tfr_beam.jobs import options
from tfr_beam.jobs.declared import tfrecord_writing
from tfr_beam.storage.compression import GZIP, NONE, ZLIB

EXAMPLE = (
    "--input gs://bucket/all/ --output gs://bucket/ml/ --shard_size 100MB --shuffle --splits train:8,eval:2"
)
OPTIONS = (
    *options.INPUTS,
    options.OUTPUT,
    *tfrecord_writing.SHARDS,
    options.compression([NONE, GZIP, ZLIB], "Default: the input's, or none where the inputs differ."),
    options.COMPRESSION_LEVEL,
    options.WHERE,
    options.SAMPLE,
    options.flag("dedup", "Keep only the first of the records that have equal content."),
    options.names("dedup_by", "Keep only the first of the records that have equal values of these features."),
    options.SELECT,
    options.SCHEMA.described(
        "A schema for --where and --select. Default: the one beside the data, else inferred."
    ),
    options.BINARY_FEATURES,
    options.TENSORS,
    *tfrecord_writing.SHUFFLE_AND_SPLITS,
    *tfrecord_writing.ENCODING,
    options.MANIFEST,
    *options.SAFETY,
)
