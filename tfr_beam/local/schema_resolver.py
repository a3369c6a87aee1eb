"""The one place that turns a `ScanSpec` into layouts, for every command, job, transform and Dataset.

The schema is the one that the user named, else the one saved beside the files, else an inferred one. Skipping
splits or partitions must not change what an expression means, so their types are taken into account too.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from tfr_beam.analysis.layout_inference import FeatureNames, LayoutInference
from tfr_beam.analysis.sieve import Matcher, Sampler
from tfr_beam.analysis.sql.names import check_exact_case
from tfr_beam.errors import DataError, UsageError, counted, human_size, listed, warn
from tfr_beam.local.buffered_stream import BufferedStream
from tfr_beam.local.declared_schemas import DeclaredSchema, DeclaredSchemas
from tfr_beam.local.kept import kept
from tfr_beam.local.profiling import profile_blocks, profile_files, profile_until_fault, sample_skipped_files
from tfr_beam.local.sampling import Sample, settled, take_sample, with_tensor_types
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.untagged_bytes import BinaryDetector, list_untagged_keys
from tfr_beam.records.block import Block
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.choices import Choices, spellings, with_only
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Content, Layout
from tfr_beam.storage.filesystem import Entry


def _is_complete(schema: DeclaredSchema | None) -> bool:
    return schema is not None and not schema.layout.partial


class SchemaResolver:
    """Resolves the layouts of one scan. Each part is computed on first use, and it can be pickled.

    Args:
        spec: The scan.
        notify: Receives a message for the user before skipped files are read.
        stream: The records, if they can be read only once. By default it is made if `spec` has a stream.
    """

    def __init__(
        self, spec: ScanSpec, notify: Callable[[str], None] = warn, stream: BufferedStream | None = None
    ) -> None:
        self.spec, self.declared, self._notify = spec, DeclaredSchemas(spec), notify
        self._files, self._query = spec.selection.files, spec.query_options
        if stream is None and spec.has_stream:
            stream = BufferedStream(chain.from_iterable(map(read_blocks, self._files)))
        self.stream = stream
        self._detector = BinaryDetector(self.declared, self._files, self._read_stream_head)

    def _read_stream_head(self) -> Iterator[Block]:
        """Yield the head of any stream. It is not read unless this is iterated."""
        yield from self.stream.head if self.stream else ()

    @kept
    def decode_options(self) -> Choices:
        """The options of the spec, with the partition keys and the types of `tensors=`."""
        options = replace(self.spec.decode_options, partitions=self.spec.selection.partitions)
        return with_tensor_types(
            options, self._files, list(self._read_stream_head()) if options.tensors else []
        )

    @kept
    def sample(self) -> Sample:
        """A sample of all features, from the selected files and the head of any stream."""
        sample = take_sample([file for file in self._files if file.size is not None], None)
        if self.stream:
            sample.survey.add(profile_blocks(None, self.stream.head))
        return sample

    @kept
    def sampler(self) -> Sampler | None:
        fraction = self._query.sample
        return None if fraction is None else Sampler.of(fraction, self._query.seed, self.spec.selection)

    @property
    def infers_rows(self) -> bool:
        """Whether the columns of the rows must be inferred."""
        return not _is_complete(self.declared.common)

    @property
    def infers_filter(self) -> bool:
        """Whether there is a `where=` whose columns must be inferred."""
        return self._query.where is not None and not _is_complete(self.declared.for_filter)

    @kept
    def matcher(self) -> Matcher | None:
        """`where=`, bound to its columns. Inferring those reads all the selected records."""
        if (where := self._query.where) is None:
            return None
        if (schema := self.declared.for_filter) is None or schema.layout.partial:
            inference, profile = self._filter_inference
            return inference.infer_matcher(profile)
        layout = self._apply_options(schema, replace(self.decode_options, features=None))
        layout = with_only(layout, where.keys_among(layout.all_keys()))
        untagged = list_untagged_keys(layout)
        binary_keys = self._detector.find_binary_operands(untagged, self.spec.selection.all_files)
        return self._query.matcher(layout.with_content(dict.fromkeys(binary_keys, Content.BINARY)))

    @kept
    def layout(self) -> Layout:
        """The layout of the rows for Python, in which untagged bytes stay bytes."""
        return self.resolve_layout()

    def resolve_layout(self, untagged_text: Content = Content.NOT_SAID, as_stored: bool = False) -> Layout:
        """Return the layout of the rows. Inferring it reads the selected records, or a sample for a preview.

        Args:
            untagged_text: What a declared bytes feature with no tag becomes if its first values are text.
                With any value but NOT_SAID, the other such features become binary.
            as_stored: Whether the rows are to be encoded again, as for `Criteria.selected`.
        """
        if self.declared.common and not self.infers_rows:
            return self.resolve_declared_layout(self.declared.common, untagged_text, as_stored)
        if self.spec.is_preview:
            profile = self.preview_sample.survey
        else:
            profile = profile_files(
                self._files, self.list_features_to_profile(for_filter=False, for_rows=True)
            )
        return self._query.selected(self._infer_row_columns(profile), as_stored)

    # Declared schemas

    def _apply_options(self, schema: DeclaredSchema, options: Choices) -> Layout:
        payloads = chain.from_iterable(block.payloads() for block in self._read_stream_head())
        return options.apply(settled(schema.layout, self._files, payloads))

    def resolve_declared_layout(
        self, schema: DeclaredSchema, untagged_text: Content = Content.NOT_SAID, as_stored: bool = False
    ) -> Layout:
        """As `resolve_layout`, for the files that `schema` describes."""
        layout, select = self._apply_options(schema, self.decode_options), self._query.select
        files = self.spec.selection.all_files
        if schema is not self.declared.common:
            files = [file for file, declared in self.declared.by_file.items() if declared is schema]
        untagged = set(list_untagged_keys(layout))
        operands = untagged.intersection(select.keys_computed_from(layout.all_keys()) if select else ())
        binary_keys = self._detector.find_binary_operands(operands, files)
        if untagged_text != Content.NOT_SAID:
            binary_keys |= self._detector.find_binary_columns(untagged - operands, files)
            layout = layout.with_content(
                {key: Content.BINARY if key in binary_keys else untagged_text for key in untagged}
            )
        return self._query.selected(layout, as_stored, binary_keys & operands)

    def should_infer_for_printing(self, needs_rows: bool) -> bool:
        """Return whether `tfr-read` infers one layout, instead of printing each file by its own schema."""
        if any(schema and schema.layout.partial for schema in self.declared.by_file.values()):
            return True
        needs_rows |= self.spec.decode_options != Choices() or self._query.select is not None
        return needs_rows and self.declared.requires_inference_to_print

    def list_schemas_for_printing(self) -> dict[Entry, DeclaredSchema | None]:
        """Return the schema that `tfr-read` prints each file by: the common one, or else its own.

        Raises:
            UsageError: An option names a feature that one of those schemas lacks.
        """
        common = self.declared.common
        schemas = dict.fromkeys(self._files, common) if common else self.declared.by_file
        for schema in {schema.path: schema for schema in schemas.values() if schema}.values():
            self._query.check_names(self.decode_options.apply(schema.layout))
        return dict(schemas)

    # Inference

    @kept
    def inference_options(self) -> Choices:
        """`decode_options`, with the declared columns to lay over the inferred ones."""
        self.declared.check_inference_is_lossless(for_filter=False, for_rows=False)
        return replace(self.decode_options, described=self.declared.overlay)

    @kept
    def skipped_sample(self) -> Sample:
        """A bounded sample of the skipped files. It is empty and whole if there are none."""
        return sample_skipped_files(self.spec.selection)

    def create_inference(self, *, for_rows: bool, commonest_kind_wins: bool = False) -> LayoutInference:
        """Return the inference for `where=` and, if `for_rows`, the rows. It samples the skipped files.

        Raises:
            UsageError: Inference would lose a type that the schema of some of the files declares.
        """
        self.declared.check_inference_is_lossless(for_filter=True, for_rows=for_rows)
        profile = self.declared.profile_types().add(self.skipped_sample.survey)
        added_keys = frozenset(key for key, _ in profile.seen if self.spec.includes_skipped_feature(key))
        return LayoutInference(self.inference_options, self._query, commonest_kind_wins, profile, added_keys)

    def _restrict_to_names(self, names: Collection[str]) -> set[str] | None:
        """Return `names` if the sample contains all of them; otherwise None, to profile every feature."""
        options = self.spec.decode_options
        known = {spelling for key in self.sample.survey.kinds() for spelling in spellings(key)}
        if not known.union(self.spec.selection.partitions.keys).issuperset(names):
            return None
        return {*names, *options.binary_features, *(name for name, _ in options.tensors)}

    def list_features_to_profile(self, *, for_filter: bool, for_rows: bool) -> FeatureNames:
        """Return the features that inference must profile in the selected files, or None for all."""
        where, select, features = self._query.where, self._query.select, self.spec.decode_options.features
        parts: list[Iterable[str] | None] = []
        if where and for_filter:
            parts.append(self._restrict_to_names(where.names))
        if for_rows:
            is_restricted = select is not None and not select.has_star and features is None
            parts.append(
                self._restrict_to_names(select.list_names()) if select and is_restricted else features
            )
        return None if None in parts else tuple(sorted({name for part in parts for name in part or ()}))

    def plan_skipped_scan(
        self, inference: LayoutInference, profile: Survey, *, for_filter: bool, for_rows: bool
    ) -> FeatureNames:
        """Return the features to profile in all skipped files: usually none, and None for every feature.

        The user is notified if those files must be read. The arguments are those of
        `LayoutInference.find_unresolved_features`.
        """
        if self.skipped_sample.whole:
            return ()
        features = inference.find_unresolved_features(profile, for_filter=for_filter, for_rows=for_rows)
        if features != ():
            files = self.spec.selection.skipped_files
            size = human_size(sum(file.size or 0 for file in files))
            subject = "the names in an expression" if features is None else f"the type of {listed(features)}"
            self._notify(
                f"also reading {counted(len(files), 'skipped file')} ({size}) to resolve {subject}; "
                "a saved schema avoids this (see `tfr-beam infer-schema`)"
            )
        return features

    def _scan_skipped_files(
        self, inference: LayoutInference, profile: Survey, *, for_filter: bool, for_rows: bool
    ) -> LayoutInference:
        features = self.plan_skipped_scan(inference, profile, for_filter=for_filter, for_rows=for_rows)
        if features == ():
            return inference
        return inference.add_skipped_profile(
            profile_files(self.spec.selection.skipped_files, features, strict=False)
        )

    @kept
    def _filter_inference(self) -> tuple[LayoutInference, Survey]:
        """The inference for `where=`, and the profile of the selected records that it needs."""
        inference = self.create_inference(for_rows=False)
        if self.stream or self.spec.is_preview:
            profile = self.sample.survey.relax_for_unseen_records()
            if self.stream:
                self._check_stream_names(
                    "where", self._query.where.names if self._query.where else (), profile
                )
                return inference, profile
            if inference.find_unresolved_features(profile, for_filter=True, for_rows=False) == ():
                with suppress(UsageError, DataError):
                    inference.infer_matcher(profile)
                    return inference, profile
        profile = profile_files(self._files, self.list_features_to_profile(for_filter=True, for_rows=False))
        return self._scan_skipped_files(inference, profile, for_filter=True, for_rows=False), profile

    def _check_stream_names(self, option: str, names: Iterable[str], profile: Survey) -> None:
        """A later record of a stream could have the exact name, so letter case cannot be corrected."""
        if self.stream and not self.stream.is_fully_buffered:
            check_exact_case(option, names, profile.kinds())

    @kept
    def preview_sample(self) -> Sample:
        """A sample of only the requested features, which needs no table of all the names."""
        features = self.spec.decode_options.features
        return self.sample if features is None and not self.stream else take_sample(self._files, features)

    def _infer_row_columns(self, profile: Survey) -> Layout:
        inference = self.create_inference(for_rows=True)
        if self.infers_filter and self.spec.selection.skipped_files:
            inference = self._filter_inference[0]
        if self.stream:
            self._check_stream_names(
                "select", self._query.select.list_names() if self._query.select else (), profile
            )
        elif self.spec.is_preview:
            features = inference.find_unresolved_features(profile, for_filter=False, for_rows=True)
            if features != () and not self.sample.whole:
                profile = profile.widened_by(profile_files(self._files, features, strict=False))
        inference = self._scan_skipped_files(inference, profile, for_filter=False, for_rows=True)
        return inference.infer_row_columns(profile)

    def infer_layout_for_printing(self, blocks: Iterable[Block]) -> Layout:
        """Return an inferred layout that fits `blocks` up to their first fault, which is printed in turn.

        For a preview, its types are widened by a sample. For a stream, they allow for later records.
        """
        features = self.spec.decode_options.features
        profile, failure = profile_until_fault(features, blocks)
        if self.spec.is_preview:
            with suppress(DataError):  # A fault of records that are not printed does not matter.
                if self.stream:
                    profile = profile.widened_by(profile_until_fault(features, self.stream.head)[0])
                else:
                    profile = profile.widened_by(self.preview_sample.survey)
        try:
            layout = self._infer_row_columns(profile)
        except UsageError:
            if failure is None:
                raise
            raise failure from None
        return self._query.selected(layout.for_more_data(features is None) if self.stream else layout)
