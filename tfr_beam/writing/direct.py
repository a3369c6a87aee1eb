"""The four steps of writing, one after another in this process, with no pipeline."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfr_beam.writing.commit import commit
from tfr_beam.writing.output import Output, checked_sets
from tfr_beam.writing.pieces import Piece
from tfr_beam.writing.plan import Plan


def _scattered(plan: Plan) -> Plan:
    return plan.after_scatter([plan.scatter_part(*part) for part in plan.scatter_tasks()])


def write_directly(
    elements: Iterable[Sequence[Any]],
    output: Output,
    get_schema_content: Callable[[Sequence[Piece]], bytes | None] | None = None,
) -> list[str]:
    """Write elements that have an item for each destination, and return the shards' paths.

    Earlier output is replaced only once all is written. `get_schema_content` is given all the
    pieces, and returns the serialized Schema to commit with the shards, or None.
    """
    try:
        writers = output.piece_writers()
        for element in elements:
            for writer, item in zip(writers, element, strict=True):
                writer.write(item)
        pieces = [piece for writer in writers for piece in writer.finish()]
        plans = output.plans(pieces)
        for _ in output.sharding.scatters:
            plans = [_scattered(plan) for plan in plans]
        shards = [shard for plan in plans for shard in plan.assemble(0, plan.count)]
        extras = (
            output.extras.with_schema_content(get_schema_content(pieces))
            if get_schema_content
            else output.extras
        )
        result = commit(checked_sets(plans, shards), extras)
    except BaseException:
        for destination in output.destinations:
            destination.remove_temporary_files()
        raise
    for destination in output.destinations:
        destination.remove_temporary_files(result.commit_id)
    sets = zip(output.destinations, result.shards, strict=True)
    return [destination.path(shard.name) for destination, shards in sets for shard in shards]
