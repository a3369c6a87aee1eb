"""Profiling the types of the features in files and blocks, without a pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from tfr_beam.codec.scanner import raise_first
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.errors import DataError, DeniedError, NotFoundError
from tfr_beam.inputs.catalog import refuse_changed
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.passes import map_blocks
from tfr_beam.local.sampling import Sample, take_sample
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey
from tfr_beam.storage.filesystem import Entry

SKIPPED_SAMPLE_SHARE = 0.25  # Of the size of a sample, for each skipped split.
MAX_SAMPLED_SPLITS = 8


def profile_blocks(features: Iterable[str] | None, blocks: Iterable[Block], strict: bool = False) -> Survey:
    """Return the profile of `features` in `blocks`. A bad record raises if `strict`, or else is ignored."""
    surveyor = Surveyor(features)
    for block in blocks:
        bad = surveyor.add(block)
        raise_first(bad if strict else {})
    return surveyor.survey()


def _yield_profile(features: Iterable[str] | None, strict: bool, blocks: Iterable[Block]) -> Iterator[Survey]:
    yield profile_blocks(features, blocks, strict)


def profile_files(files: Sequence[Entry], features: Iterable[str] | None, strict: bool = True) -> Survey:
    """Return the profile of `features` in all records of `files`, which are read on all cores.

    Unless `strict`, bad records are ignored, and damage ends the profile instead of raising `DataError`.
    """
    refuse_changed(files)
    total = Survey()
    with suppress(*(() if strict else [DataError])):
        for profile in map_blocks(files, partial(_yield_profile, features, strict)):
            total.add(profile)
    return total


def profile_until_fault(
    features: Iterable[str] | None, blocks: Iterable[Block]
) -> tuple[Survey, DataError | None]:
    """Return the profile of `blocks` up to the first bad record or damage, and the error for that damage."""
    surveyor = Surveyor(features)
    try:
        for block in blocks:
            if surveyor.add(block):
                break
    except DataError as error:
        if surveyor.scanner.names.lost_some:
            raise
        return surveyor.survey(), error
    return surveyor.survey(), None


def sample_skipped_files(selection: Selection) -> Sample:
    """Return a bounded sample of each skipped split and of the pruned partitions, merged.

    Those files were not requested, so one that is damaged or unreadable is not an error.
    """
    splits = [files for files in selection.other_splits.values() if files]
    merged = Sample(whole=len(splits) <= MAX_SAMPLED_SPLITS)
    for files in filter(None, [*splits[:MAX_SAMPLED_SPLITS], selection.pruned_files]):
        with suppress(DataError, DeniedError, NotFoundError):
            sample = take_sample(files, None, share=SKIPPED_SAMPLE_SHARE)
            merged.whole &= sample.whole and not sample.damage
            merged.survey.add(sample.survey)
    return merged
