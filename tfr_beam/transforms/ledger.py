"""What one pipeline reads and writes, so that its writers can wait for what must come before a commit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.errors import UsageError
from tfr_beam.inputs.catalog import refuse_changed
from tfr_beam.records.ranges import Share
from tfr_beam.storage.filesystem import Entry, without_links
from tfr_beam.transforms.progress import Progress
from tfr_beam.transforms.upstream import files_at
from tfr_beam.writing.destination import Destination


class CommitsFirst(Protocol):
    def commit_after(self, ready: beam.PCollection) -> beam.PCollection: ...


def in_one_window(pcoll: beam.PCollection, label: str = "") -> beam.PCollection:
    if not pcoll.is_bounded:
        raise UsageError("tfr_beam's writers are for batch pipelines, but this PCollection is unbounded")
    if pcoll.windowing.is_default():
        return pcoll
    return pcoll | f"OneWindow{label}" >> beam.WindowInto(
        GlobalWindows(), trigger=beam.trigger.DefaultTrigger()
    )


def _call(_: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def once(label: str, function: Callable[..., Any], value: beam.PCollection, *more: Any) -> beam.PCollection:
    """As `value | Map(function, *more)`, for a PCollection of one element that is a side input elsewhere.

    If a later stage had it as its main input, FnApiRunner could take that stage for its producer, and
    the other steps would find it empty.
    """
    start = value.pipeline | f"Start{label}" >> beam.Impulse()
    return start | label >> beam.Map(_call, function, AsSingleton(value), *more).with_output_types(Any)


def _unchanged(element: Any, *_: Any) -> Any:
    return element


def waiting_for(value: beam.PCollection, label: str, others: Sequence[beam.PCollection]) -> beam.PCollection:
    """The same one element, once all that leads to `others` has succeeded."""
    return once(label, _unchanged, value, *map(AsIter, others)) if others else value


def _check_inputs(ready: Any, destinations: Sequence[Destination], *signals: Iterable[Any]) -> Any:
    """`signals` give the shares or files that readers found, among other things that are only waited for."""
    items = [item for signal in signals for item in signal]
    files = [file for item in items if isinstance(item, Share) for file in item.files]
    files += (item for item in items if isinstance(item, Entry))
    refuse_changed(files)
    for destination in destinations:
        destination.refuse_replacing(files)
    return ready


@dataclass
class Ledger:
    """Readers, writers and checks enter themselves here as they are applied."""

    destinations: list[Destination] = field(default_factory=list)
    inputs: list[Entry] = field(default_factory=list)  # The files that are known before the run.
    dead_letters: list[CommitsFirst] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    _set_names: set[str] = field(default_factory=set)
    _signals: list[beam.PCollection] = field(default_factory=list)
    # By output directory: the last commit that can change the `_schema.pb` there.
    schema_commits: dict[str, beam.PCollection] = field(default_factory=dict)

    def add_inputs(self, files: Sequence[Entry]) -> None:
        for destination in self.destinations:
            destination.refuse_replacing(files)
        self.inputs += files

    def protect(self, patterns: Sequence[str]) -> None:
        """As `add_inputs`, for a reader that lists its files only as it runs. Later writers wait for that."""
        if self.destinations:
            self.add_inputs(files_at(patterns))

    def add_destination(self, destination: Destination) -> None:
        if (name := without_links(destination.manifest_path)) in self._set_names:
            raise UsageError(f"two writers have the prefix {destination.prefix}; give each its own")
        destination.refuse_replacing(self.inputs)
        self.destinations.append(destination)
        self._set_names.add(name)

    def add_signal(self, pcoll: beam.PCollection) -> None:
        """Have later commits wait for a few small elements: a reader's shares, or the result of a check."""
        if pcoll.is_bounded:
            self._signals.append(in_one_window(pcoll, "Signal"))

    def checked(self, ready: beam.PCollection, destinations: Sequence[Destination]) -> beam.PCollection:
        """`ready`, once every check has passed, and no input has changed or would be replaced."""
        if not self._signals:
            return ready
        check = beam.Map(_check_inputs, destinations, *map(AsIter, self._signals))
        return ready | "Check" >> check.with_output_types(Any)

    def cleared(self, ready: beam.PCollection, destinations: Sequence[Destination] = ()) -> beam.PCollection:
        """As `checked`, and once the dead letters are in place: no output appears without its bad records."""
        ready = self.checked(ready, destinations)
        return waiting_for(
            ready, "AfterDeadLetters", [each.commit_after(ready) for each in self.dead_letters]
        )


def ledger_of(pipeline: beam.Pipeline) -> Ledger:
    ledger: Ledger = vars(pipeline).setdefault("_tfr_beam_ledger", Ledger())
    return ledger
