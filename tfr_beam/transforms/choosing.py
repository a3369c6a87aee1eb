"""`where=`, `sample=` and `select=` for files that are listed, as a job's and a reader's are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows

from tfr_beam.analysis.layout_inference import FeatureNames, LayoutInference
from tfr_beam.analysis.sieve import Matcher, Sampler, Sieve, Sifted
from tfr_beam.errors import DataError, UsageError
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Content
from tfr_beam.transforms.blocks import AsBlocks, AsRecords
from tfr_beam.transforms.dead_letters import Discarding
from tfr_beam.transforms.decoding import DecodeExamples
from tfr_beam.transforms.encoding import EncodeExamples
from tfr_beam.transforms.inference import SurveyRecords
from tfr_beam.transforms.reporting import Salvaging, count, in_order, set_aside
from tfr_beam.transforms.runners import workers_are_remote

LOOK_AHEAD = "LookAhead"  # In the label of a pass whose counters are not those of the job.


class _Sift(beam.DoFn):
    """Blocks are held back only in the global window, where any element can be given at any time."""

    def __init__(self, sampler: Sampler | None, salvage: bool, may_hold: bool) -> None:
        self._sampler, self._salvage, self._may_hold = sampler, salvage, may_hold

    def setup(self) -> None:
        self._idle: Sieve | None = None

    def start_bundle(self) -> None:
        self._sieve, self._idle = self._idle, None  # One that a failed bundle left may still hold blocks.

    def process(self, block: Block, matcher: Matcher | None) -> Iterator[Block]:
        self._sieve = self._sieve or Sieve(matcher, self._sampler)
        yield from self._outputs(self._sieve.add(block, None if self._may_hold else 0))

    def finish_bundle(self) -> Iterator[Any]:
        for its in self._outputs(self._sieve.flush()) if self._sieve else ():
            if isinstance(its, beam.TaggedOutput):
                yield beam.TaggedOutput(its.tag, GlobalWindows.windowed_value(its.value))
            else:
                yield GlobalWindows.windowed_value(its)
        self._idle = self._sieve

    def _outputs(self, results: Iterable[Sifted]) -> Iterator[Any]:
        for sifted in results:
            yield from set_aside(in_order(sifted.bad), self._salvage)
            count("records_dropped_by_where", len(sifted.source) - len(sifted.bad) - sifted.matched)
            count("records_dropped_by_sample", sifted.matched - len(sifted.rows))
            yield sifted.kept


class Sift(Salvaging):
    """Records to the records that are kept. `matcher` may be a PCollection of one."""

    def __init__(self, matcher: Any, sampler: Sampler | None = None) -> None:
        super().__init__()
        self._matcher, self._sampler = matcher, sampler

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        matcher = AsSingleton(self._matcher) if isinstance(self._matcher, beam.PCollection) else self._matcher
        step = _Sift(self._sampler, self.salvage, records.is_bounded and records.windowing.is_default())
        return self._apply(records | AsBlocks(), "Sift", step, matcher) | beam.ParDo(AsRecords())


class Rewrite(Salvaging):
    """Records to records of the columns that a layout, or a PCollection of one, selects."""

    def __init__(self, layout: Any, round_floats: bool = False) -> None:
        super().__init__()
        self._layout, self._round_floats = layout, round_floats

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        batches = records | DecodeExamples(self._layout).with_error_handler(self._handler)
        return batches | EncodeExamples(round_floats=self._round_floats).with_error_handler(self._handler)


def _infer_with_skipped(
    profile: Survey, infer: Callable[..., Any], inference: LayoutInference, skipped_profile: Survey | None
) -> Any:
    return infer(
        inference if skipped_profile is None else inference.add_skipped_profile(skipped_profile), profile
    )


class Chooser:
    """Adapts a `SchemaResolver` to a pipeline, in which one pass of the graph does all the inference.

    `decodes` says whether `layout` will be asked for.
    """

    def __init__(
        self,
        pipeline: beam.Pipeline,
        resolver: SchemaResolver,
        handler: Any,
        decodes: bool,
        splittable: bool = True,
    ) -> None:
        self._pipeline, self.selection, self._resolver = pipeline, resolver.spec.selection, resolver
        self.handler, self._decodes, self.splittable = handler, decodes, splittable
        self._query = resolver.spec.query_options

    @cached_property
    def _targets(self) -> dict[str, bool]:
        """Whether inference is for the filter and for the rows, as keyword arguments."""
        resolver = self._resolver
        return {"for_filter": resolver.infers_filter, "for_rows": self._decodes and resolver.infers_rows}

    @cached_property
    def _inference(self) -> LayoutInference:
        return self._resolver.create_inference(
            for_rows=self._targets["for_rows"], commonest_kind_wins=bool(self.handler)
        )

    @cached_property
    def _skipped_features(self) -> FeatureNames:
        """The features to profile in the skipped files. The graph is fixed at launch, so a sample decides."""
        has_names = self._query.list_names() or self._resolver.spec.decode_options.features
        if not (self.selection.skipped_files and has_names):
            return ()
        return self._resolver.plan_skipped_scan(
            self._inference, self._resolver.sample.survey, **self._targets
        )

    @cached_property
    def _profile(self) -> beam.PCollection:
        features = self._resolver.list_features_to_profile(**self._targets)
        survey = SurveyRecords(self.selection, features=features, splittable=self.splittable)
        return self._pipeline | LOOK_AHEAD >> survey.with_error_handler(self.handler and Discarding())

    @cached_property
    def _skipped_profile(self) -> AsSingleton | None:
        if self._skipped_features == ():
            return None
        skipped = Selection.of(self.selection.patterns, self.selection.skipped_files)
        survey = SurveyRecords(skipped, features=self._skipped_features, splittable=self.splittable)
        return AsSingleton(self._pipeline | f"{LOOK_AHEAD}Skipped" >> survey.ignore_all_faults())

    def _infer_in_graph(
        self, label: str, infer: Callable[[LayoutInference, Survey], Any]
    ) -> beam.PCollection:
        if self._query.where or self._query.select:
            self._try_on_a_sample(partial(infer, replace(self._inference, commonest_kind_wins=True)))
        step = beam.Map(_infer_with_skipped, infer, self._inference, self._skipped_profile)
        return self._profile | label >> step.with_output_types(Any)

    def _try_on_a_sample(self, make: Callable[[Survey], Any]) -> None:
        """A feature may be rare, so only all the data can show a wrong name. On a cluster that is dear."""
        sample = self._resolver.sample
        try:
            with suppress(DataError):
                make(sample.survey)
        except UsageError as error:
            is_complete = sample.whole and not sample.damage and sample.survey.records == sample.records
            if is_complete and self._skipped_features == ():
                raise
            if workers_are_remote(self._pipeline.options):
                raise UsageError(f"by a sample, {error} (if the sample misleads, give a `schema=`)") from None

    @cached_property
    def _matcher(self) -> Any:
        if self._resolver.infers_filter:
            return self._infer_in_graph("Matcher", LayoutInference.infer_matcher)
        return self._resolver.matcher

    def infer_operands_with_skipped_files(self) -> beam.PCollection | None:
        """Return the layout of the operands by all the files, or None if the skipped ones cannot matter."""
        if not any(self._targets.values()) or self._skipped_features == ():
            return None
        return self._infer_in_graph("Operands", LayoutInference.infer_filter_columns)

    def sifted(self, records: beam.PCollection, looking_ahead: bool = False) -> beam.PCollection:
        """The records that `where` and `sample` keep. A pass that is only `looking_ahead` reports nothing."""
        if not self._query.drops_records:
            return records
        handler = self.handler and Discarding() if looking_ahead else self.handler
        sift = Sift(self._matcher, self._resolver.sampler).with_error_handler(handler)
        return records | f"Sift{LOOK_AHEAD * looking_ahead}" >> sift

    def layout(self, text: Content, as_stored: bool = False) -> Any:
        """A layout, or a PCollection of one. The arguments are those of `SchemaResolver.resolve_layout`."""
        if self._resolver.infers_rows:
            return self._infer_in_graph("Layout", partial(LayoutInference.infer_layout, as_stored=as_stored))
        return self._resolver.resolve_layout(text, as_stored)
