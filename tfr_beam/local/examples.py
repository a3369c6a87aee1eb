"""Writing tables and dicts as TFRecord shards, with no pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Unpack

from tfr_beam.analysis.split_check import refuse_uneven_splits
from tfr_beam.analysis.splits import SplitRule, Splitter
from tfr_beam.batches.narrowing import describe_rounded
from tfr_beam.batches.profile import EncodingProfile
from tfr_beam.batches.structs import describe_null_fields
from tfr_beam.codec.empty_lists import set_empty_list_kinds
from tfr_beam.codec.row_encoder import RowEncoder
from tfr_beam.codec.scanner import Bad
from tfr_beam.errors import DataError, Place, warn
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.local.dataset import Dataset
from tfr_beam.local.schema_writing import SchemaGenerator, read_pieces
from tfr_beam.local.tables import groups_to_encode
from tfr_beam.local.tfrecord_output import ShardOptions, tfrecord_output
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import not_in_use
from tfr_beam.schema.sources import as_layout
from tfr_beam.storage.filesystem import PathLike
from tfr_beam.writing.direct import write_directly
from tfr_beam.writing.output import Output
from tfr_beam.writing.pieces import Piece, PieceWriter
from tfr_beam.writing.subfolders import refuse_leaving_stale


def _raise_first(bad: Bad, rows_before: int) -> None:
    if bad:
        row = min(bad)
        raise DataError(str(bad[row]._replace(place=Place(f"row {rows_before + row:,}"))))


def _encode_groups(groups: Iterable[list[Any]], encoder: RowEncoder) -> Iterator[Block]:
    row_count = 0
    for group in groups:
        for block, bad in encoder.encode(group):
            _raise_first(bad, row_count)
            yield block
            row_count += len(block)
    if encoder.kinds.left_out:
        warn(not_in_use(sorted(encoder.kinds.left_out)))
    if encoder.kinds.null_fields:
        warn(describe_null_fields(encoder.kinds.null_fields))
    if encoder.kinds.narrower.rounded:
        warn(describe_rounded(encoder.kinds.narrower.rounded))


def _resolve_empty_lists(
    blocks: Iterator[Block], profile: EncodingProfile, output: Output
) -> Iterator[Block]:
    """Yield `blocks` in order. While an empty list has no kind, they are spilled to a temporary file."""
    for block in blocks:
        if not profile.has_untyped_lists():
            yield block
            continue
        spill = PieceWriter(output.form, output.destinations[0], group=0, final=False)
        for spilled in chain([block], blocks):
            spill.write(spilled)
            if not profile.has_untyped_lists():
                break
        kinds = profile.get_late_kinds()
        for spilled in read_pieces(spill.finish(), output):
            yield set_empty_list_kinds(spilled, kinds)


def _split_blocks(blocks: Iterable[Block], rule: SplitRule) -> Iterator[list[Block]]:
    splitter, row_count = Splitter(rule), 0
    for block in blocks:
        parts, bad = splitter.split(block)
        _raise_first(bad, row_count)
        yield parts
        row_count += len(block)
    refuse_uneven_splits([splitter.tally], rule.weights)


def _generate_schema(generator: SchemaGenerator, pieces: Sequence[Piece]) -> bytes | None:
    if not generator.is_enabled or not (result := generator.build_schema(generator.profile_pieces(pieces))):
        return None
    content, message = result
    warn(message)
    return content


def write_examples(
    data: Any,
    path: PathLike,
    schema: Any = None,
    *,
    round_floats: bool = False,
    write_schema: bool | None = None,
    **options: Unpack[ShardOptions],
) -> list[str]:
    """Encode rows as `EncodeExamples` does, write them as `WriteToTFRecord` does, and return the paths.

        write_examples(frame, "out/", num_shards=4, file_name_suffix=".tfrecords")

    Rows keep their order. One that an Example cannot hold is a `DataError`, and then nothing is written.

    Args:
        data: A pyarrow Table or batch, a DataFrame of pandas or polars, a DuckDB relation, a Dataset, or an
            iterable of such tables or of dicts.
        path: The prefix of the shards. One that ends in `/` or is a folder gets `part`.
        schema: Gives each feature its kind, and every row must fit it. By default the values decide.
        round_floats: Allow float32 to change the integer part of a number from 2^24 to 2^53.
        write_schema: Whether to write `_schema.pb` beside the shards. By default, if a column is nested.
        **options: Those of `WriteToTFRecord`, such as `num_shards`, `shuffle` and `splits`. Existing shards
            of this prefix are replaced only with `overwrite=True`.

    Returns:
        The paths of the shards.

    Raises:
        DataError: A row cannot be encoded, or rows disagree on a feature's kind or shape.
        StorageError: The output exists, or cannot be written.
        UsageError: An argument is invalid.
    """
    named, rule = tfrecord_output(path, options)
    encoder = RowEncoder(None if schema is None else as_layout(schema), round_floats)
    output = (named if options.get("overwrite") else named.keeping_existing()).for_a_run()

    def check_input(source: Dataset) -> None:
        for destination in output.destinations:
            destination.refuse_replacing(source.selection.files)

    if isinstance(data, Dataset):  # So that no error advises overwriting it.
        check_input(data)
    catalog = Catalog()
    inputs = data.selection.files if isinstance(data, Dataset) else []
    refuse_leaving_stale(named.resolved(), output, catalog, inputs)
    for destination in output.destinations:
        destination.refuse_existing(catalog)
        output.form.refuse_replacing(destination, catalog)

    def get_schema_content(pieces: Sequence[Piece]) -> bytes | None:
        return _generate_schema(
            SchemaGenerator(output, write_schema, encoder.profile.get_nested_shapes()), pieces
        )

    blocks = _encode_groups(groups_to_encode(data, check_input), encoder)
    blocks = _resolve_empty_lists(blocks, encoder.profile, output)
    elements = _split_blocks(blocks, rule) if rule else ([block] for block in blocks)
    return write_directly(elements, output, get_schema_content)
