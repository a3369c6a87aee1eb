"""The writer that the options of a job which writes TFRecords ask for."""

from tfr_beam.jobs.context import Context
from tfr_beam.storage.compression import suffix_of
from tfr_beam.transforms.writers import WriteToTFRecord
from tfr_beam.writing.plan import check_shuffle_size
from tfr_beam.writing.shard_settings import DEFAULT_SHARD_SIZE


def writer_of(job: Context, compression: str) -> WriteToTFRecord:
    args = job.args
    if args.splits:
        job.selection.refuse_several_splits()
    writer = WriteToTFRecord(
        args.output,
        file_name_suffix=".tfrecords" + suffix_of(compression),
        num_shards=args.num_shards,
        compression_type=compression,
        compression_level=args.compression_level,
        shard_size=args.shard_size or (None if args.num_shards else DEFAULT_SHARD_SIZE),
        sharding=args.sharding,
        shuffle=args.shuffle,
        seed=args.seed if args.shuffle else None,
        splits=args.splits,
        split_by=args.split_by,
        split_salt=args.split_salt,
        write_schema=args.write_schema,
        manifest=args.manifest,
        overwrite=args.overwrite,
    )
    if args.shuffle:
        check_shuffle_size(sum(file.size or 0 for file in job.selection.files))
        job.notes.append("Would shuffle the records" if args.check else f"Shuffled with --seed {writer.seed}")
    return writer.with_error_handler(job.handler)
