"""The steps that deduplication and comparison share. Only descriptions of files go through a shuffle."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.pvalue import AsIter
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.analysis.fingerprints.rows import Fingerprinter, Recipe
from tfr_beam.analysis.fingerprints.spills import Spill, Spilled, SpillWriter
from tfr_beam.errors import Place, UsageError
from tfr_beam.records.block import Block
from tfr_beam.storage import filesystem
from tfr_beam.transforms.reporting import Salvaging, in_order, set_aside
from tfr_beam.transforms.runners import workers_are_remote
from tfr_beam.transforms.shards import each_task
from tfr_beam.writing.destination import Destination


def temporary_place(options: PipelineOptions, folder: filesystem.PathLike | None = None) -> Destination:
    """For files that all the workers can reach: in `folder`, the `temp_location`, or this machine's own."""
    named = folder or options.view_as(GoogleCloudOptions).temp_location
    if not named and workers_are_remote(options):
        raise UsageError(
            "the workers need a folder that all can reach for temporary files; give `temp_location=`"
        )
    path = filesystem.normalise(named) if named else tempfile.gettempdir()
    return Destination(
        os.path.join(path, f"tfr_beam-{uuid.uuid4().hex}"), "", private=not filesystem.is_remote(path)
    )


class _Fingerprint(beam.DoFn):
    def __init__(self, scratch: Destination, is_right: bool, salvage: bool, is_staged: bool) -> None:
        self._scratch, self._is_right = scratch, is_right
        self._salvage, self._is_staged = salvage, is_staged

    def setup(self) -> None:
        self._fingerprinter: Fingerprinter | None = None

    def start_bundle(self) -> None:
        self._writer = SpillWriter(self._scratch)

    def process(self, block: Block, recipe: Recipe) -> Iterator[Spill]:
        self._fingerprinter = self._fingerprinter or Fingerprinter(recipe, self._is_right)
        rows, bad = self._fingerprinter.rows(block)
        placed = (its._replace(place=Place()) if self._is_staged else its for its in in_order(bad))
        yield from set_aside(placed, self._salvage)
        self._writer.add(rows)

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._writer.finish())


class SpillFingerprints(Salvaging):
    """Blocks to spills. If the blocks are of a staged copy, their places mean nothing to the user."""

    def __init__(
        self, recipe: Any, scratch: Destination, is_right: bool = False, is_staged: bool = False
    ) -> None:
        super().__init__()
        self._recipe, self._scratch, self._is_right, self._is_staged = recipe, scratch, is_right, is_staged

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        step = _Fingerprint(self._scratch, self._is_right, self.salvage, self._is_staged)
        return self._apply(blocks, "Fingerprint", step, self._recipe)


def gathered(label: str, parts: Sequence[beam.PCollection]) -> list[AsIter]:
    """Side inputs. Without the Reshuffle, the local runner gives one the results of a split range twice."""
    return [AsIter(part | f"Settle{label}{number}" >> beam.Reshuffle()) for number, part in enumerate(parts)]


def _spilled(_: Any, *parts: Iterable[Spill]) -> Spilled:
    return Spilled.of(spill for part in parts for spill in part)


def group_spills(
    label: str, spills: Sequence[beam.PCollection], work: Callable[..., list[Any]], then: Callable[..., Any]
) -> beam.PCollection:
    """One element: `then(spilled, results)`, where `work(buckets, spilled)` gives each task's results."""
    start = spills[0].pipeline | f"Start{label}" >> beam.Impulse()
    spilled = start | f"Plan{label}" >> beam.Map(_spilled, *gathered(label, spills)).with_output_types(Any)
    return each_task(spilled, label, Spilled.tasks, work, then)
