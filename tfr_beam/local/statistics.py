"""Making the statistics of some files on all cores, with no pipeline."""

from collections.abc import Iterable, Iterator
from functools import partial

from tfr_beam.analysis.statistics.accumulator import HELD_BYTES, Accumulator
from tfr_beam.analysis.statistics.gathering import Gatherer
from tfr_beam.analysis.statistics.measures import Measured
from tfr_beam.analysis.statistics.summary import SetSummary
from tfr_beam.codec.scanner import raise_first
from tfr_beam.local.passes import map_blocks
from tfr_beam.local.pool import Pool
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.local.sifting import Sifter
from tfr_beam.local.statistics_plans import Finishing, hints_of, plan_for_selected, plan_of, sets_of
from tfr_beam.local.workers import in_order
from tfr_beam.records.block import Block


def _measured(pool: Pool[Gatherer], sifter: Sifter, blocks: Iterable[Block]) -> Iterator[Measured]:
    gatherer = pool.take()
    for block in sifter.kept(blocks):
        measured, bad = gatherer.measure(block)
        raise_first(bad)
        yield measured
    pool.give_back(gatherer)


def _counted(parts: list[Measured]) -> Iterator[Accumulator]:
    accumulator = Accumulator()
    while parts:
        accumulator.add(parts.pop())
    yield accumulator.flush()


def _counting_tasks(parts: Iterable[Measured]) -> Iterator[Iterator[Accumulator]]:
    held, size = [], 0
    for part in parts:
        held.append(part)
        if (size := size + part.size()) >= HELD_BYTES:
            yield _counted(held)
            held, size = [], 0
    yield _counted(held)


def summaries_of(resolver: SchemaResolver, sifter: Sifter, samples: bool) -> list[SetSummary]:
    """Some threads measure the blocks, others count what those give, and this one merges their results."""
    selection, common, finishing = resolver.spec.selection, resolver.declared.common, Finishing.of(resolver)
    selected = resolver.layout if resolver.spec.query_options.select else None
    plan = plan_for_selected(selected, samples) if selected else plan_of(resolver, samples)
    work = partial(_measured, Pool(lambda: Gatherer(plan)), sifter)
    sifter.prepare()
    totals = {}
    for name, files in sets_of(selection).items():
        totals[name] = total = Accumulator()
        for accumulator in in_order(_counting_tasks(map_blocks(files, work, Measured.size))):
            total.merge(accumulator)
    stated = selected or (common.layout if common else None)
    return finishing.summaries(totals, hints_of(stated, resolver.decode_options))
