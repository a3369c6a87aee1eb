"""Checking a data set, and listing every damaged file and broken constraint."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import apache_beam as beam
from apache_beam.transforms.error_handling import CollectingErrorHandler

from tfr_beam.analysis.constraints.absence import AbsentFeatures
from tfr_beam.analysis.constraints.checker import Checker
from tfr_beam.analysis.constraints.sets import Sets
from tfr_beam.analysis.constraints.tally import Tally, merged
from tfr_beam.codec.decoder import Decoder
from tfr_beam.errors import BadRecord, DataError, counted, listed
from tfr_beam.inputs.finding import Selection
from tfr_beam.inputs.shard_sets import Fault
from tfr_beam.records.block import Block
from tfr_beam.schema.layout import Key, Layout
from tfr_beam.transforms.reading import ReadBlocks, single_value
from tfr_beam.transforms.reporting import count, in_order, report_names

ABSENT_FEATURES = "absent_features"
_ABSENT_FEATURE_ADVICE = (
    "Correct the name in the schema, or add `presence { min_fraction: 0 }` if it is optional."
)


class _Finding(NamedTuple):
    """What is known of one file: its records, how many faults it has, and the earliest.

    `undeclared` has features that the schema lacks. A worker reports each for only the first file with it.
    """

    records: int = 0
    faults: int = 0
    first: tuple[bool, int, str] | None = None
    undeclared: frozenset[Key] = frozenset()


def _fault(bad: BadRecord) -> tuple[str, _Finding]:
    return bad.place.file or "", _Finding(
        0, 1, (bad.kind in ("stream", "file"), bad.place.offset or 0, str(bad))
    )


def _merge(findings: Iterable[_Finding]) -> _Finding:
    total, undeclared = _Finding(), set[Key]()
    for finding in findings:
        first = min(filter(None, (total.first, finding.first)), default=None)
        total = _Finding(total.records + finding.records, total.faults + finding.faults, first)
        undeclared |= finding.undeclared
    return total._replace(undeclared=frozenset(undeclared))


class _Check(beam.DoFn):
    def __init__(self, layouts: Mapping[str, Layout], exempt: set[str]) -> None:
        self._layouts, self._exempt = layouts, exempt

    def setup(self) -> None:
        self._decoder: Decoder | None = None

    def process(self, block: Block) -> Iterator[tuple[str, Any]]:
        file = block.origin.file or ""
        yield file, _Finding(len(block))
        if (layout := self._layouts.get(os.path.dirname(file))) and file not in self._exempt:
            if self._decoder is None or self._decoder.layout is not layout:
                self._decoder = Decoder(layout)
            yield from map(_fault, in_order(self._decoder.check(block)))
            if undeclared := list(self._decoder.newly_left_out()):
                report_names("features_left_out", undeclared)
                yield file, _Finding(undeclared=frozenset(undeclared))


class _CountBroken(beam.DoFn):
    """Gives the number of each block's set, with the tally of its constraints."""

    def __init__(self, sets: Sets) -> None:
        self._sets = sets

    def setup(self) -> None:
        self._schema: str | None = None

    def process(self, block: Block) -> Iterator[tuple[int, Any]]:
        sets, file = self._sets, block.origin.file or ""
        if (number := sets.set_numbers.get(file)) is not None:
            if (schema := sets.sets[number].schema) != self._schema:
                self._schema, self._checker = schema, Checker(sets.rules[schema], sets.features[schema])
            yield number, self._checker.tally(block, sets.file_numbers[file])


class _Collect(CollectingErrorHandler):
    """Keeps a line for each bad record, and lets its bytes go before any runner has to hold them."""

    def add_error_pcollection(self, pcoll: beam.PCollection) -> None:
        label = f"Faults{len(self._error_pcolls)}"
        super().add_error_pcollection(pcoll | label >> beam.Map(_fault).with_output_types(tuple[str, Any]))


def read_from(split: str) -> str:
    """The name of the counter of a split's records."""
    return f"records_read_from_{quote(split)}"


def _report(
    selection: Selection,
    findings: Mapping[str, _Finding],
    schema_conflict: str | None,
    sets: Sets | None = None,
    tallies: Mapping[int, Tally] | None = None,
) -> int:
    lines = {
        file: finding.first[2] + (f" (and {finding.faults - 1:,} more)" if finding.faults > 1 else "")
        for file, finding in findings.items()
        if finding.first
    }
    for file in selection.files:
        if error := selection.miscount(file, findings.get(file.path, _Finding()).records):
            lines.setdefault(file.path, str(error))
    total = _merge(findings.values())
    broken = list(sets.broken(tallies or {})) if sets else []
    absent = AbsentFeatures([], [])
    if sets and tallies:
        absent = sets.find_absent_features(tallies, total.undeclared)
    found = [f"faults in {counted(len(lines), 'file')}"] if lines else []
    found += [counted(len(broken), "broken constraint")] if broken else []
    details = [*(lines[file] for file in sorted(lines)), *broken]
    if schema_conflict:
        found.append("conflicting schemas")
        details.append(
            f"{schema_conflict}; correct a schema, or cast the feature with `tfr-beam reshard --select`"
        )
    if absent.errors:
        found.append(f"{counted(len(absent.errors), 'feature')} with constraints but in no record")
        details += [*absent.errors, _ABSENT_FEATURE_ADVICE]
    if found:
        raise DataError(f"found {' and '.join(found)}:", details)
    if sets and not tallies:
        raise DataError("--constraints has nothing to check: the input has no records with a schema")
    if sets and tallies and (empty_splits := sets.list_empty_splits(tallies)):
        raise DataError(
            f"--constraints has nothing to check in {listed(empty_splits)}, which has no records; "
            "name the other splits with --input_split"
        )
    report_names(ABSENT_FEATURES, absent.optional)
    for name, files in selection.splits.items():
        count(read_from(name), sum(findings.get(file.path, _Finding()).records for file in files))
    return total.records


class Verify(beam.PTransform):
    """Gives the number of records, or fails with a line for each faulty file and broken constraint.

    `layouts` has the layout that the files of each folder must fit, other than those that are `exempt`.
    `sets` has the constraints, if those are checked too. `schema_conflict` describes a disagreement between
    the files' schemas, to report with the other faults.
    """

    def __init__(
        self,
        inputs: Selection,
        layouts: Mapping[str, Layout],
        exempt: set[str],
        splittable: bool,
        sets: Sets | None = None,
        schema_conflict: str | None = None,
    ) -> None:
        super().__init__()
        self._inputs, self._check, self._splittable = inputs, _Check(layouts, exempt), splittable
        self._sets, self._schema_conflict = sets, schema_conflict

    def expand(self, begin: Any) -> beam.PCollection:
        inputs = single_value(begin.pipeline, "Inputs", self._inputs)
        with _Collect() as damage:
            read = ReadBlocks(splittable=self._splittable, salvageable=list(Fault))
            blocks = inputs | read.with_error_handler(damage)
        checked = blocks | beam.ParDo(self._check) | "PerBundle" >> beam.CombinePerKey(_merge)
        findings = (checked, damage.output()) | "All" >> beam.Flatten() | beam.CombinePerKey(_merge)
        if self._sets is None:
            return inputs | beam.Map(_report, beam.pvalue.AsDict(findings), self._schema_conflict)
        tallies = blocks | beam.ParDo(_CountBroken(self._sets)) | "PerSet" >> beam.CombinePerKey(merged)
        return inputs | beam.Map(
            _report,
            beam.pvalue.AsDict(findings),
            self._schema_conflict,
            self._sets,
            beam.pvalue.AsDict(tallies),
        )
