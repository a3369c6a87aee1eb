"""The steps of a TFRecord writer that depend on what all the workers have encoded.

They run on the written pieces, so the records themselves never wait for a side input.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from tfr_beam.analysis.splits import SplitRule, Splitter
from tfr_beam.batches.profile import EncodingProfile
from tfr_beam.codec.empty_lists import may_have_untyped_lists, set_empty_list_kinds
from tfr_beam.errors import warn
from tfr_beam.local.schema_writing import SchemaGenerator, read_pieces
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Key, Kind
from tfr_beam.transforms.ledger import in_one_window
from tfr_beam.transforms.reporting import report_names
from tfr_beam.writing.output import Output
from tfr_beam.writing.pieces import Piece

_TYPE_PROFILES = "type_profiles"
# The schema generator, and the kind of each feature whose empty lists may have none.
_FinalizationPlan = tuple[SchemaGenerator, dict[Key, Kind]]


def _build_plan(_: Any, output: Output, write_schema: bool | None, *facts: Any) -> _FinalizationPlan:
    profile = EncodingProfile(chain(*facts))
    return SchemaGenerator(output, write_schema, profile.get_nested_shapes()), profile.get_late_kinds()


def _rewrite_piece(
    piece: Piece, output: Output, rule: SplitRule | None, kinds: Mapping[Key, Kind]
) -> list[Piece]:
    """Rewrite a piece with typed empty lists. That changes the records' hashes, so they are split again."""
    writers = output.piece_writers(piece.group // (len(output.split_names) or 1))
    splitter = rule and Splitter(rule)
    for stored in read_pieces([piece], output):
        block = set_empty_list_kinds(Block(stored.data, stored.offsets), kinds)
        blocks, bad = splitter.split(block) if splitter else ([block], {})
        if bad:
            raise bad[min(bad)].error()
        for writer, split_block in zip(writers, blocks, strict=True):
            writer.write(split_block)
    new_pieces = (new_piece for writer in writers for new_piece in writer.finish())
    return [new_piece._replace(position=piece.position, began=piece.began) for new_piece in new_pieces]


def _finalize_piece(piece: Piece, rule: SplitRule | None, plan: _FinalizationPlan) -> Iterator[Any]:
    (generator, kinds), pieces = plan, [piece]
    blocks = read_pieces(pieces, generator.output)
    if kinds and any(may_have_untyped_lists(block.data.tobytes(), kinds) for block in blocks):
        pieces = _rewrite_piece(piece, generator.output, rule, kinds)
    yield from pieces
    if generator.is_enabled:
        yield beam.TaggedOutput(_TYPE_PROFILES, generator.profile_pieces(pieces))


def _build_schema(_: Any, plan: _FinalizationPlan, type_profiles: Iterable[Survey]) -> bytes | None:
    total = Survey()
    for type_profile in type_profiles:
        total.add(type_profile)
    if (result := plan[0].build_schema(total)) is None:
        return None
    content, message = result
    report_names("notes", [message])
    warn(message)
    return content


def finalize_pieces(
    pieces: beam.PCollection,
    facts: list[beam.PCollection],
    output: Output,
    rule: SplitRule | None,
    write_schema: bool | None,
) -> tuple[beam.PCollection, beam.PCollection]:
    """Give untyped empty lists their kinds, and generate the schema.

    Args:
        pieces: The result of `write_pieces`.
        facts: The `Fact`s of each step that encoded the records.
        output: The TFRecord output.
        rule: The rule that split the records, if any.
        write_schema: As `WriteToTFRecord` takes it.

    Returns:
        The final pieces, and one element that is the serialized Schema or None.
    """
    side_inputs = [AsIter(in_one_window(pcoll, f"Facts{index}")) for index, pcoll in enumerate(facts)]
    plan = AsSingleton(
        pieces.pipeline
        | "StartFinalization" >> beam.Impulse()
        | "PlanFinalization"
        >> beam.Map(_build_plan, output, write_schema, *side_inputs).with_output_types(Any)
    )
    finalize = beam.FlatMap(_finalize_piece, rule, plan).with_output_types(Any)
    results = (
        pieces
        | "SpreadPieces" >> beam.Reshuffle()
        | "Finalize" >> finalize.with_outputs(_TYPE_PROFILES, main="pieces")
    )
    schema_content = (
        pieces.pipeline
        | "StartSchema" >> beam.Impulse()
        | "BuildSchema"
        >> beam.Map(_build_schema, plan, AsIter(results[_TYPE_PROFILES])).with_output_types(Any)
    )
    return results.pieces, schema_content
