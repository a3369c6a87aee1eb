"""Writing shard sets: TFRecord, JSON Lines and Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.analysis.split_check import refuse_uneven_splits
from tfr_beam.analysis.splits import SplitRule, Splitter
from tfr_beam.errors import UsageError
from tfr_beam.formats import parquet
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.formats.parquet_codecs import CODECS
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.local.tfrecord_output import ShardOptions, tfrecord_output
from tfr_beam.records.block import Block
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import compression_to_write, suffix_of
from tfr_beam.storage.filesystem import Entry, PathLike
from tfr_beam.transforms.blocks import AsBlocks
from tfr_beam.transforms.decoding import layout_argument
from tfr_beam.transforms.element_types import TABULAR, Form, Taking
from tfr_beam.transforms.encoding import find_encoding_facts
from tfr_beam.transforms.finalizing import finalize_pieces
from tfr_beam.transforms.ledger import in_one_window, ledger_of
from tfr_beam.transforms.reading import is_bytes_coder
from tfr_beam.transforms.reporting import FACTS, Salvaging, in_order, set_aside
from tfr_beam.transforms.shards import commit_shards, write_pieces
from tfr_beam.transforms.tabular import pieces_of
from tfr_beam.transforms.upstream import files_of_beams_readers
from tfr_beam.writing.commit import Extras
from tfr_beam.writing.destination import Destination, Replaces
from tfr_beam.writing.format import Format
from tfr_beam.writing.output import Output
from tfr_beam.writing.plan import Sharding
from tfr_beam.writing.shard_settings import CONTIGUOUS
from tfr_beam.writing.subfolders import refuse_leaving_stale


def _batch_output(
    form: Format[Any], prefix: PathLike, suffix: str, sharding: Sharding, manifest: bool, overwrite: bool
) -> Output:
    destination = Destination(filesystem.normalise(prefix), suffix, replaces=Replaces.of(overwrite))
    return Output(form, [destination], sharding, Extras(manifest))


class ShardWriter(Taking):
    """Writes batches to one shard set. The result is the shards' paths, for a later step to wait on."""

    takes = TABULAR

    def __init__(self, output: Output, schema: Any = None) -> None:
        super().__init__()
        self._output, self._schema = output, schema
        self._located: Output | None = None
        self._routes: dict[str, int] = {}
        self.catalog = Catalog()  # One look at the output's folder serves all the checks before a run.

    @property
    def named_output(self) -> Output:
        """What is written, with the one destination that the user named."""
        return self._output

    def keep_apart(self, folders: Mapping[str, Sequence[Entry]]) -> None:
        """Write the records of these files to a set in each subfolder. No share may mix the folders."""
        self._output = replace(self._output, folders=list(folders))
        self._routes = {file.path: number for number, files in enumerate(folders.values()) for file in files}

    def set_extras(self, extras: Extras) -> None:
        self._located = replace(self.output_files, extras=extras)

    def keep_existing(self) -> None:
        """Refuse any earlier shards, even of the same names, as a job without --overwrite does."""
        self._output = self._output.keeping_existing()

    @property
    def output_files(self) -> Output:
        """What is written and where. The first use looks at the storage."""
        self._located = self._located or self._output.for_a_run()
        return self._located

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        output, ledger = self.output_files, ledger_of(elements.pipeline)
        ledger.add_inputs(files_of_beams_readers(elements, anywhere=True))
        others = [destination.folder for destination in ledger.destinations]
        refuse_leaving_stale(self._output.resolved(), output, self.catalog, ledger.inputs, others)
        for destination in output.destinations:
            ledger.add_destination(destination)
        return self._commit(elements, self._pieces(elements, output), output)

    def _commit(
        self, elements: beam.PCollection, pieces: beam.PCollection, output: Output
    ) -> beam.PCollection:
        return commit_shards(pieces, output, layout_argument(self._schema))

    def _pieces(self, elements: beam.PCollection, output: Output) -> beam.PCollection:
        return pieces_of(elements, self._schema, output, self._routes)

    def display_data(self) -> dict[str, Any]:
        destination, sharding = self._output.destinations[0], self._output.sharding
        return {
            "file_path_prefix": destination.prefix,
            "file_name_suffix": destination.suffix,
            "num_shards": sharding.count or 0,
            "shard_size": sharding.size or 0,
        }


class WriteToJson(ShardWriter):
    """Write record batches, dicts or Rows as strict JSON Lines, in input order, and give the shards' paths.

    Args:
        file_path_prefix: The start of the shards' paths. One that ends in `/` or is a folder gets `part`.
        file_name_suffix: By default `.jsonl`, and that of the compression.
        num_shards: How many shards. With neither this nor `shard_size`, the runner decides.
        shard_size: The size of a shard before compression, in bytes or as text such as `256MB`.
        compression_type: By default that of the suffix.
        compression_level: For gzip or zlib, from 0 to 9.
        omit_nulls: Leave null fields out.
        schema: As `DecodeExamples` takes it. Dicts and Rows must fit it, and a manifest records it.
        manifest: Keep a manifest beside the shards.
        overwrite: Also replace earlier shards of this prefix that have other names.
    """

    def __init__(
        self,
        file_path_prefix: PathLike,
        *,
        file_name_suffix: str | None = None,
        num_shards: int | None = None,
        shard_size: int | str | None = None,
        compression_type: Any = CompressionTypes.AUTO,
        compression_level: int | None = None,
        omit_nulls: bool = False,
        schema: Any = None,
        manifest: bool = False,
        overwrite: bool = False,
    ) -> None:
        compression = compression_to_write(compression_type, file_name_suffix or "", compression_level)
        suffix = ".jsonl" + suffix_of(compression) if file_name_suffix is None else file_name_suffix
        form = JsonFormat(compression, compression_level, omit_nulls)
        sharding = Sharding.of(num_shards, shard_size)
        super().__init__(_batch_output(form, file_path_prefix, suffix, sharding, manifest, overwrite), schema)


class WriteToParquet(ShardWriter):
    """Write record batches, dicts or Rows as Parquet, in input order, and give the shards' paths.

    Args:
        file_path_prefix: The start of the shards' paths. One that ends in `/` or is a folder gets `part`.
        file_name_suffix: The end of each name.
        num_shards: How many shards. With neither this nor `shard_size`, the runner decides.
        shard_size: The size of a shard before compression, in bytes or as text such as `256MB`.
        codec: snappy, zstd, gzip or none.
        schema: As `DecodeExamples` takes it. Dicts and Rows must fit it, and a manifest records it. It
            gives the file its columns when there are no rows.
        manifest: Keep a manifest beside the shards.
        overwrite: Also replace earlier shards of this prefix that have other names.
    """

    def __init__(
        self,
        file_path_prefix: PathLike,
        *,
        file_name_suffix: str = ".parquet",
        num_shards: int | None = None,
        shard_size: int | str | None = None,
        codec: str = "snappy",
        schema: Any = None,
        manifest: bool = False,
        overwrite: bool = False,
    ) -> None:
        if codec.lower() not in CODECS:
            raise UsageError(f"the Parquet codec must be one of {', '.join(CODECS)}, not {codec!r}")
        form = parquet.ParquetFormat(codec.lower(), exact_sizes=shard_size is not None)
        sharding = Sharding.of(num_shards, shard_size)
        super().__init__(
            _batch_output(form, file_path_prefix, file_name_suffix, sharding, manifest, overwrite), schema
        )


class _Split(beam.DoFn):
    def __init__(self, rule: SplitRule, salvage: bool) -> None:
        self._rule, self._salvage = rule, salvage

    def start_bundle(self) -> None:
        self._splitter = Splitter(self._rule)

    def process(self, block: Block) -> Iterator[Any]:
        blocks, bad = self._splitter.split(block)
        yield from set_aside(in_order(bad), self._salvage)
        yield blocks

    def finish_bundle(self) -> Iterator[Any]:
        yield beam.TaggedOutput(FACTS, GlobalWindows.windowed_value(self._splitter.tally))


class WriteToTFRecord(ShardWriter, Salvaging):
    """Write records as TFRecord shards without a Beam shuffle, and give the shards' paths.

    The first arguments are those of Beam's transform of this name.

    Args:
        file_path_prefix: The start of the shards' paths. One that ends in `/` or is a folder gets `part`.
        coder: Encodes each element. By default they must be bytes.
        file_name_suffix: The end of each name.
        num_shards: How many shards. With neither this nor `shard_size`, the runner decides.
        shard_size: The size of a shard before compression, in bytes or as text such as `256MB`.
        shard_name_template: The middle of each name, with S for a shard's number and N for their count.
        compression_type: By default that of the suffix.
        compression_level: For gzip or zlib, from 0 to 9.
        triggering_frequency: Taken for Beam's sake, and not used: the input must be bounded.
        sharding: `contiguous` keeps the input's order, balanced by bytes. With `round_robin`, record `i` goes
            to shard `i % N`.
        shuffle: Permute all the records.
        seed: Makes the shuffle repeatable.
        splits: Such as `{"train": 8, "eval": 2}`. Each gets a shard set in a folder of its name, by a hash
            of the record's content.
        split_by: Hash this feature instead.
        split_salt: Gives a hash that is independent of an earlier split's.
        sidecars: Small files to commit beside the shards, by name.
        write_schema: Whether to write `_schema.pb` beside the shards. By default it is written if the records
            come from `EncodeExamples` and a column is nested, so that it reads back with its shape.
        manifest: Keep a manifest beside the shards.
        overwrite: Also replace earlier shards of this prefix that have other names.
    """

    def __init__(
        self,
        file_path_prefix: PathLike,
        coder: Any = None,
        file_name_suffix: str = "",
        num_shards: int | None = 0,
        shard_name_template: str | None = None,
        compression_type: Any = CompressionTypes.AUTO,
        triggering_frequency: int | None = None,
        *,
        compression_level: int | None = None,
        shard_size: int | str | None = None,
        sharding: str = CONTIGUOUS,
        shuffle: bool = False,
        seed: int | None = None,
        splits: str | Mapping[str, int] | None = None,
        split_by: str | None = None,
        split_salt: str | None = None,
        sidecars: Mapping[str, bytes] | None = None,
        write_schema: bool | None = None,
        manifest: bool = False,
        overwrite: bool = False,
    ) -> None:
        options = ShardOptions(
            file_name_suffix=file_name_suffix,
            num_shards=num_shards,
            shard_name_template=shard_name_template,
            compression_type=compression_type,
            compression_level=compression_level,
            shard_size=shard_size,
            sharding=sharding,
            shuffle=shuffle,
            seed=seed,
            splits=splits,
            split_by=split_by,
            split_salt=split_salt,
            sidecars=sidecars,
            manifest=manifest,
            overwrite=overwrite,
        )
        output, self.split_rule = tfrecord_output(file_path_prefix, options)
        super().__init__(output)
        self._coder, self.seed, self._write_schema = coder, output.sharding.seed, write_schema
        self.takes = (Form.RECORDS,) if is_bytes_coder(coder) else ()

    def _pieces(self, elements: beam.PCollection, output: Output) -> beam.PCollection:
        records = (
            elements if is_bytes_coder(self._coder) else elements | "Encode" >> beam.Map(self._coder.encode)
        )
        blocks = in_one_window(records | AsBlocks())  # In this order, so that our own blocks stay whole.
        if rule := self.split_rule:
            check = partial(refuse_uneven_splits, splits=rule.weights)
            blocks = self._apply(blocks, "Split", _Split(rule, self.salvage), check=check)
        return write_pieces(blocks, output, self._routes)

    def _commit(
        self, elements: beam.PCollection, pieces: beam.PCollection, output: Output
    ) -> beam.PCollection:
        facts = find_encoding_facts(elements) if is_bytes_coder(self._coder) else []
        if not facts and not self._write_schema:
            return commit_shards(pieces, output)
        pieces, schema_content = finalize_pieces(pieces, facts, output, self.split_rule, self._write_schema)
        return commit_shards(pieces, output, schema_content=schema_content)
