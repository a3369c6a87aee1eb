"""The one writing mechanism as a graph: pieces, plan, assemble, commit. Only descriptions are shuffled."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.pvalue import AsIter, AsList, AsSingleton
from apache_beam.transforms.window import GlobalWindows
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import UsageError
from tfr_beam.inputs.manifest import Shard
from tfr_beam.inputs.partitions import is_partition
from tfr_beam.schema.layout import Layout
from tfr_beam.schema.loading import schema_text
from tfr_beam.storage.filesystem import without_links
from tfr_beam.transforms.ledger import ledger_of, once, waiting_for
from tfr_beam.transforms.progress import WRITING, Progress
from tfr_beam.transforms.reporting import count
from tfr_beam.transforms.worker_setup import prepare_workers
from tfr_beam.writing.commit import CommitResult, Extras, ShardSet, commit
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.output import Output, checked_sets
from tfr_beam.writing.pieces import Piece
from tfr_beam.writing.plan import Assembled, Plan
from tfr_beam.writing.scatter import Spill


class _WritePieces(beam.DoFn):
    """Only the writers of one folder are open at a time, since a reader gives a folder's records together."""

    def __init__(self, output: Output, routes: Mapping[str, int]) -> None:
        self._output, self._routes = output, routes

    def start_bundle(self) -> None:
        self._folder, self._writers = 0, self._output.piece_writers()
        self._pieces: list[Piece] = []

    def process(self, element: Any) -> None:
        items = element if self._output.split_names else [element]
        if self._routes and (folder := self._folder_of(items[0])) != self._folder:
            self._finish_writers()
            self._folder, self._writers = folder, self._output.piece_writers(folder)
        for writer, item in zip(self._writers, items, strict=True):
            writer.write(item)

    def _folder_of(self, item: Any) -> int:
        if (order := self._output.form.order(item)) is None:
            raise UsageError("the runner did not say which file a record is from, so it cannot be kept apart")
        return self._routes[order.file]

    def _finish_writers(self) -> None:
        self._pieces += (piece for writer in self._writers for piece in writer.finish())

    def finish_bundle(self) -> Iterator[Any]:
        self._finish_writers()
        yield from map(GlobalWindows.windowed_value, self._pieces)


def write_pieces(
    elements: beam.PCollection, output: Output, routes: Mapping[str, int] | None = None, label: str = ""
) -> Any:
    """If the output has `folders`, `routes` gives the number of each input file's."""
    return elements | f"Pieces{label}" >> beam.ParDo(_WritePieces(output, routes or {})).with_output_types(
        Any
    )


def _plan(_: Any, pieces: Iterable[Piece], output: Output, layout: Layout | None) -> list[Plan]:
    if layout is not None and output.form.has_columns:
        output = replace(output, form=output.form.with_columns(layout.arrow_schema()))
    return output.plans(pieces)


Task = tuple[int, int, int]  # The number of a plan, and the first and the end of what it is to work on.


def _scatter_tasks(plans: list[Plan]) -> list[Task]:
    return [(plan.group, *part) for plan in plans for part in plan.scatter_tasks()]


def _scatter(task: Task, plans: list[Plan]) -> list[Spill]:
    return [plans[task[0]].scatter_part(*task[1:])]


def _after_scatter(plans: list[Plan], spills: list[Spill]) -> list[Plan]:
    return [plan.after_scatter(spills) for plan in plans]


def _shard_tasks(plans: list[Plan]) -> list[Task]:
    return [(plan.group, *shards) for plan in plans for shards in plan.assembly_tasks()]


def _assemble(task: Task, plans: list[Plan]) -> list[Assembled]:
    return plans[task[0]].assemble(*task[1:])


def _run_task(task: Any, work: Any, progress: Progress, plans: Any) -> Any:
    progress.report(WRITING)
    return work(task, plans)


def each_task(plans: beam.PCollection, label: str, tasks: Any, work: Any, then: Any) -> beam.PCollection:
    """Spread a plan's tasks over the workers, and give all their results to one step."""
    run = beam.FlatMap(_run_task, work, ledger_of(plans.pipeline).progress, AsSingleton(plans))
    results = (
        plans
        | f"{label}Tasks" >> beam.FlatMap(tasks)
        | f"Spread{label}" >> beam.Reshuffle()
        | label >> run.with_output_types(Any)
    )
    return once(f"After{label}", then, plans, AsList(results))


def assemble_shards(pieces: beam.PCollection, output: Output, layout: Any = None) -> beam.PCollection:
    """One element: each destination, with its finished shards under their temporary names."""
    prepare_workers(pieces.pipeline, output)
    # Without the Reshuffle, the local runner gives a side input the pieces of a split range twice.
    settled = AsIter(pieces | "SettlePieces" >> beam.Reshuffle())
    plans = (
        pieces.pipeline
        | beam.Impulse()
        | "Plan" >> beam.Map(_plan, settled, output, layout).with_output_types(Any)
    )
    for name in output.sharding.scatters:
        plans = each_task(plans, name, _scatter_tasks, _scatter, _after_scatter)
    return each_task(plans, "Assemble", _shard_tasks, _assemble, checked_sets)


def _commit(
    sets: list[ShardSet], extras: Extras, layout: Layout | None, schema_contents: Sequence[bytes | None]
) -> CommitResult:
    if schema_contents:
        extras = extras.with_schema_content(schema_contents[0])
    if extras.keep_manifest and layout is not None and layout.schema is not None:
        text = schema_text(schema_pb2.Schema.FromString(layout.schema))
        extras = replace(extras, details={**extras.details, "schema": text})
    return commit(sets, extras)


def _clean_up(result: CommitResult, destinations: Sequence[Destination]) -> list[list[Shard]]:
    for destination in destinations:
        destination.remove_temporary_files(result.commit_id)
    return result.shards


def put_in_place(
    ready: beam.PCollection,
    output: Output,
    layout: Any = None,
    schema_content: beam.PCollection | None = None,
) -> beam.PCollection:
    """One element: each destination's shards, once they are in place."""
    schema_contents = [] if schema_content is None else AsList(schema_content)
    return (
        ready
        | "Commit" >> beam.Map(_commit, output.extras, layout, schema_contents).with_output_types(Any)
        | "Committed" >> beam.Reshuffle()  # So that no later failure repeats the commit.
        | "CleanUp" >> beam.Map(_clean_up, output.destinations).with_output_types(Any)
    )


def written_to(split: str) -> str:
    """The name of the counter of a split's records."""
    return f"records_written_to_{quote(split)}"


def _report(committed: list[list[Shard]], output: Output) -> Iterator[str]:
    for subfolder, shards in zip(output.subfolders, committed, strict=False):
        if not is_partition(split := subfolder.partition("/")[0]):
            count(written_to(split), sum(shard.records for shard in shards))
    for destination, shards in zip(output.destinations, committed, strict=True):
        for shard in shards:
            count(f"{output.counter_prefix}records_written", shard.records)
            count(f"{output.counter_prefix}bytes_written", shard.bytes)
            count(f"{output.counter_prefix}shards_written")
            FileSystems.report_sink_lineage(destination.path(shard.name))
            yield destination.path(shard.name)


def report_shards(committed: beam.PCollection, output: Output, label: str = "Paths") -> beam.PCollection:
    """Count what was committed, and give its paths."""
    return committed | label >> beam.FlatMap(_report, output)


def commit_shards(
    pieces: beam.PCollection,
    output: Output,
    layout: Any = None,
    schema_content: beam.PCollection | None = None,
) -> beam.PCollection:
    """Assemble and commit the shards.

    Args:
        pieces: The result of `write_pieces`.
        output: What is written, and where.
        layout: The columns of the rows, as a `Layout` or a side input.
        schema_content: One element: the serialized Schema to commit as `_schema.pb`, or None.

    Returns:
        The paths of the committed shards.
    """
    ledger = ledger_of(pieces.pipeline)
    ready = ledger.cleared(assemble_shards(pieces, output, layout), output.destinations)
    # Writers to one directory share its schema, so they commit one after another.
    directories = [without_links(each.folder) for each in output.destinations if output.extras.schema_file]
    earlier_commits = dict.fromkeys(filter(None, map(ledger.schema_commits.get, directories)))
    ready = waiting_for(ready, "AfterEarlierWriters", list(earlier_commits))
    committed = put_in_place(ready, output, layout, schema_content)
    ledger.schema_commits |= dict.fromkeys(directories, committed)
    return report_shards(committed, output)
