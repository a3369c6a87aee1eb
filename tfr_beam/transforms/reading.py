"""Reading TFRecord files as blocks in a pipeline."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.value_provider import ValueProvider

from tfr_beam.errors import UsageError, listed, warn
from tfr_beam.inputs.finding import RuleOut, Selection, Split, as_patterns, find_files
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.inputs.shard_sets import Fault
from tfr_beam.records.block import Block
from tfr_beam.records.ranges import RangeReader, Share, divide
from tfr_beam.storage.compression import compression_named
from tfr_beam.storage.filesystem import Entry
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.progress import READING, Progress
from tfr_beam.transforms.reporting import Salvaging, count, set_aside
from tfr_beam.transforms.restrictions import Restrictions

SALVAGEABLE = (Fault.GAP, Fault.MISMATCH, Fault.UNREADABLE)


def refuse_undecodable(paths: Iterable[str]) -> None:
    """Beam carries paths as UTF-8, which a local file's name need not be."""
    for path in paths:
        if path.encode(errors="ignore").decode() != path:
            raise UsageError(f"a pipeline cannot use {path}, whose name is not UTF-8; rename it")


def keys_are_lost(partitions: Partitions) -> str:
    return (
        f"the partition keys {listed(partitions.keys)} are not in the records; they are columns only where "
        "DecodeExamples comes straight after a ReadFromTFRecord that has `validate=True`"
    )


class _Finder(NamedTuple):
    """How a reader lists its inputs. Only one that `mixes_splits` takes several that were not chosen."""

    split: Split
    mixes_splits: bool
    allow_empty: bool
    rule_out: RuleOut

    def find(self, inputs: Any) -> Selection:
        selection = find_files(inputs, self.split, self.rule_out, allow_empty=self.allow_empty)
        if not self.mixes_splits:
            selection.refuse_several_splits()
        return selection


class _Find(beam.DoFn):
    def __init__(
        self, finder: _Finder, splittable: bool, tolerated: Collection[Fault], counting: bool, logged: bool
    ) -> None:
        self._finder, self._splittable = finder, splittable
        self._tolerated, self._counting, self._logged = tolerated, counting, logged

    def process(self, inputs: Any) -> Iterator[Share]:
        named = inputs.get() if isinstance(inputs, ValueProvider) else getattr(inputs, "path", inputs)
        selection = named if isinstance(named, Selection) else self._finder.find(named)
        refuse_undecodable(file.path for file in selection.files)
        problems = selection.refuse_problems(self._tolerated)
        yield from set_aside((problem.as_bad_record() for problem in problems), salvage=True)
        if not self._logged:
            selection.log_notices()
            if selection.partitions.keys and self._counting and selection is not named:
                warn(keys_are_lost(selection.partitions))
        if self._counting:
            count("files_read", len(selection.files))
            count("files_passed_over", len(selection.passed_over))
        for file in selection.files:
            FileSystems.report_source_lineage(file.path)
        for files in selection.apart.values() or [selection.files]:
            yield from divide(files, self._splittable)


_TRACKER = beam.DoFn.RestrictionParam(Restrictions())


class _Read(beam.DoFn):
    def __init__(self, compression: str | None, tolerated: Collection[Fault], phase: str) -> None:
        self._compression, self._phase, self._counting = compression, phase, phase == READING
        self._salvage, self._skips_other_formats = bool(tolerated), Fault.WRONG_FORMAT in tolerated

    def process(self, share: Share, progress: Progress, tracker: Any = _TRACKER) -> Iterator[Block]:
        restriction = tracker.current_restriction
        reader = RangeReader(share, restriction().start, lambda: restriction().stop, tracker.try_claim)
        count("ranges_read", self._counting)
        advance = partial(progress.report, self._phase)
        for item in reader.read(self._compression, self._salvage, advance):
            if not isinstance(item, Block):
                yield from set_aside([item], item.kind != "file" or self._skips_other_formats)
                continue
            if self._counting:
                count("records_read", len(item))
                count("bytes_read", len(item.data))
            yield item


class ReadBlocks(Salvaging):
    """From inputs, as elements, to their blocks. Only a pass whose `phase` is READING is counted."""

    def __init__(
        self,
        compression_type: Any = None,
        splittable: bool = True,
        *,
        split: Split = None,
        mixes_splits: bool = False,
        allow_empty: bool = False,
        rule_out: RuleOut = None,
        phase: str = READING,
        salvageable: Collection[Fault] = SALVAGEABLE,
    ) -> None:
        super().__init__()
        self.compression, self.splittable = compression_named(compression_type), splittable
        self._finder = _Finder(
            split if split is None or isinstance(split, str) else list(split),
            mixes_splits,
            allow_empty,
            rule_out,
        )
        self._phase, self._salvageable = phase, salvageable
        self._logged = False

    def prepare(self, pipeline: beam.Pipeline, inputs: Any, validate: bool) -> Selection | None:
        """Keep the pipeline's writers off the files. With `validate`, check them now and return them."""
        if isinstance(inputs, ValueProvider | Selection):  # A job has listed and entered its own.
            return None
        if not validate:
            ledger_of(pipeline).protect(inputs)
            return None
        selection = self._finder.find(inputs)
        selection.refuse_problems(self._salvageable if self.salvage else ())
        selection.log_notices()
        self._logged = True
        ledger_of(pipeline).add_inputs(selection.files)
        return selection

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        tolerated = self._salvageable if self.salvage else ()
        find = _Find(self._finder, self.splittable, tolerated, self._phase == READING, self._logged)
        shares = self._apply(inputs, "Find", find)
        ledger = ledger_of(inputs.pipeline)
        ledger.add_signal(shares)
        # A probe is a request, so the shares are first spread over the workers.
        shares = (
            shares | "Spread" >> beam.Reshuffle() | "Probe" >> beam.Map(Share.probed).with_output_types(Share)
        )
        return self._apply(shares, "Read", _Read(self.compression, tolerated, self._phase), ledger.progress)

    def display_data(self) -> dict[str, Any]:
        return {"compression": self.compression or "auto", "splittable": self.splittable}


def named_inputs(file_pattern: Any) -> Any:
    return file_pattern if isinstance(file_pattern, ValueProvider | Selection) else as_patterns(file_pattern)


def describe_inputs(inputs: Any) -> str:
    patterns = inputs.patterns if isinstance(inputs, Selection) else inputs
    return str(patterns) if isinstance(patterns, ValueProvider) else ", ".join(patterns)[:1000]


def _constant(_: Any, value: Any) -> Any:
    return value


def single_value(pipeline: beam.Pipeline, label: str, value: Any) -> beam.PCollection:
    """A PCollection of one value, whatever its type."""
    return pipeline | f"Start{label}" >> beam.Impulse() | label >> beam.Map(_constant, value)


def is_bytes_coder(coder: Any) -> bool:
    return coder is None or type(coder) is beam.coders.BytesCoder


class ListingReader(Salvaging):
    """A reader that can tell later steps what it found when it was applied, with `validate`."""

    def __init__(self, schema: Any) -> None:
        super().__init__()
        self.schema = schema
        self.files: list[Entry] = []
        self.selection: Selection | None = None  # Only if it gives the records as they are stored.

    @property
    def partitions(self) -> Partitions:
        return self.selection.partitions if self.selection else Partitions()
