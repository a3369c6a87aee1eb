"""Comparing two sets of files as a graph. Both are read again only if they differ, to say how."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.analysis.fingerprints.changes import FeatureFingerprinter, count_changes
from tfr_beam.analysis.fingerprints.comparability import check_sides_comparable
from tfr_beam.analysis.fingerprints.comparison import BOTH, Comparison, compare, find_overlap
from tfr_beam.analysis.fingerprints.rows import Fingerprinter, Recipe
from tfr_beam.analysis.fingerprints.spills import Marks, Spilled, SpillWriter, read_buckets
from tfr_beam.analysis.fingerprints.structure import StructureProfile, StructureProfiler, merge_profiles
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.diff_report import diff_report
from tfr_beam.local.inspection import Facts
from tfr_beam.records.block import Block
from tfr_beam.transforms.fingerprints import SpillFingerprints, gathered, group_spills
from tfr_beam.transforms.ledger import once
from tfr_beam.transforms.progress import EXPLAINING
from tfr_beam.transforms.reading import ReadBlocks, single_value
from tfr_beam.writing.destination import Destination

Found = tuple[Comparison, Marks]


def _compare(
    buckets: tuple[int, int], spilled: Spilled, recipe: Recipe, scratch: Destination, disjoint: bool
) -> list[Comparison]:
    chunks = read_buckets(spilled.spills, *buckets)
    return [
        find_overlap(chunks, recipe)
        if disjoint
        else compare(chunks, recipe, SpillWriter(scratch, spilled.bounds))
    ]


def _merged(spilled: Spilled, parts: list[Comparison]) -> Found:
    comparison = Comparison.merged(parts)
    return comparison, Marks(comparison.marks, spilled.bounds)


def _if_they_differ(found: Found, selection: Selection) -> list[Selection]:
    return [selection] if found[0].differs else []


class _ProfileStructure(beam.DoFn):
    """Emits one `StructureProfile` for each bundle of blocks."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def start_bundle(self) -> None:
        self._profiler = StructureProfiler(self._recipe)

    def process(self, block: Block) -> None:
        self._profiler.add_block(block)

    def finish_bundle(self) -> Iterator[Any]:
        yield GlobalWindows.windowed_value(self._profiler.get_profile())


class _Explain(beam.DoFn):
    """Emits the spills of the changed records' features."""

    def __init__(self, recipe: Recipe, scratch: Destination, is_right: bool) -> None:
        self._recipe, self._scratch, self._is_right = recipe, scratch, is_right

    def start_bundle(self) -> None:
        self._places, self._features = (
            Fingerprinter(self._recipe, self._is_right),
            FeatureFingerprinter(self._recipe),
        )
        self._writer = SpillWriter(self._scratch)
        self._marks: Marks | None = None

    def process(self, block: Block, found: Found) -> None:
        self._marks = self._marks or copy.copy(found[1])
        rows, marks = self._marks.among(self._places.positions(block))
        if len(rows):
            self._writer.add(self._features.rows(block.take(rows), self._places.source_of(block), marks))

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._writer.finish())


def _count_changes(buckets: tuple[int, int], spilled: Spilled, recipe: Recipe) -> list[Counter[int]]:
    return [count_changes(read_buckets(spilled.spills, *buckets), recipe)]


def _total(_: Spilled, parts: list[Counter[int]]) -> Counter[int]:
    return sum(parts, Counter())


class Compare(beam.PTransform):
    """Gives one element, the report. Its temporary files are for the caller to remove."""

    def __init__(
        self,
        sides: dict[str, Selection],
        recipe: Recipe,
        scratch: Destination,
        disjoint: bool,
        splittable: bool,
    ) -> None:
        super().__init__()
        self._sides, self._recipe, self._scratch = sides, recipe, scratch
        self._disjoint, self._splittable = disjoint, splittable

    def expand(self, begin: Any) -> beam.PCollection:
        recipe, scratch, disjoint = self._recipe, self._scratch, self._disjoint
        blocks = {
            name: single_value(begin.pipeline, name, selection)
            | f"Read{name}" >> ReadBlocks(None, self._splittable)
            for name, selection in self._sides.items()
        }
        spills = [
            blocks[name] | f"Spill{name}" >> SpillFingerprints(recipe, scratch, is_right=bool(index))
            for index, name in enumerate(blocks)
        ]
        found = group_spills(
            "Match", spills, partial(_compare, recipe=recipe, scratch=scratch, disjoint=disjoint), _merged
        )
        changes: Counter[int] | AsSingleton = Counter()
        if not disjoint:
            blocks = {
                name: found
                | f"IfDifferent{name}" >> beam.FlatMap(_if_they_differ, selection).with_output_types(Any)
                | f"ReadAgain{name}" >> ReadBlocks(None, self._splittable, phase=EXPLAINING)
                for name, selection in self._sides.items()
            }
            changes = AsSingleton(self._count_feature_changes(blocks, found))
        profile = _ProfileStructure(recipe)
        profiles = gathered(
            "Profiles", [blocks[name] | f"Profile{name}" >> beam.ParDo(profile) for name in blocks]
        )
        keys = [selection.partitions.keys for selection in self._sides.values()]
        return once("Report", _report, found, recipe, disjoint, keys, changes, *profiles)

    def _count_feature_changes(
        self, blocks: dict[str, beam.PCollection], found: beam.PCollection
    ) -> beam.PCollection:
        """Return one element: for each feature, the number of changed pairs in which it differs."""
        spills = [
            blocks[name]
            | f"Explain{name}"
            >> beam.ParDo(_Explain(self._recipe, self._scratch, bool(index)), AsSingleton(found))
            for index, name in enumerate(blocks)
        ]
        return group_spills("CountChanges", spills, partial(_count_changes, recipe=self._recipe), _total)


def _report(
    found: Found,
    recipe: Recipe,
    disjoint: bool,
    keys: list[tuple[str, ...]],
    changes: Counter[int],
    *bundle_profiles: Iterable[StructureProfile],
) -> Facts:
    profiles = list(map(merge_profiles, bundle_profiles))
    report = diff_report(found[0], recipe, disjoint, [profile.survey for profile in profiles], keys, changes)
    if disjoint and not report[BOTH]:
        check_sides_comparable(profiles, has_key=bool(recipe.by))
    return report
