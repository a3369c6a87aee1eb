"""Profile the structure of a record set: which features its records have, regardless of their values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tfr_beam.analysis.fingerprints.rows import Recipe
from tfr_beam.codec.cells import STEPS
from tfr_beam.codec.scanner import Scan, Scanner
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Ints
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import MAX_FEATURES, Key

MAX_SIGNATURES = 4096


@dataclass
class StructureProfile:
    """The features of a record set.

    A record's *signature* is a hash of its features' names and kinds, and of its feature lists' names.
    Collection of `signatures` stops once there are more than MAX_SIGNATURES, as in sparse data.
    `record_count` includes the records that are not Examples, which `survey` does not.
    """

    record_count: int = 0
    survey: Survey = field(default_factory=Survey)
    signatures: set[int] = field(default_factory=set)

    @property
    def has_all_signatures(self) -> bool:
        return len(self.signatures) <= MAX_SIGNATURES


@contextmanager
def _translate_feature_limit_error() -> Iterator[None]:
    """The scanner's own message advises options that `diff` does not have."""
    try:
        yield
    except DataError:
        raise DataError(
            f"the data has more than {MAX_FEATURES:,} feature names, or 32 MiB of them, which is the limit; "
            "only --disjoint with --key can compare it"
        ) from None


def merge_profiles(profiles: Iterable[StructureProfile]) -> StructureProfile:
    """Return the profile of the union of the profiled record sets."""
    total = StructureProfile()
    for profile in profiles:
        total.record_count += profile.record_count
        with _translate_feature_limit_error():
            total.survey.add(profile.survey)
        if total.has_all_signatures:
            total.signatures |= profile.signatures
    return total


class StructureProfiler:
    """Profiles the features that `recipe` compares: all, or only its key. Not thread-safe."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._surveyor, self._profile = recipe, Surveyor(), StructureProfile()
        if not recipe.with_content:
            self._surveyor.scanner = Scanner(recipe.key_features, want_new=False)
        # A cell's term in its record's signature, indexed by the scanner's name index and the cell's kind.
        self._terms = np.empty((0, STEPS + 1), np.int64)
        self._non_example_file: str | None = None

    def add_block(self, block: Block) -> None:
        self._profile.record_count += len(block)
        if self._non_example_file and block.origin.file == self._non_example_file:
            return
        with _translate_feature_limit_error():
            scan = self._surveyor.scanner.scan(block)
        self._surveyor.add_scan(scan)
        if len(scan.bad) == len(block) > 1:  # Other messages have no features, and are slow to scan.
            self._non_example_file = block.origin.file
        if self._profile.has_all_signatures:
            self._profile.signatures.update(np.unique(self._compute_signatures(scan)).tolist())

    def get_profile(self) -> StructureProfile:
        self._profile.survey = self._surveyor.survey()
        return self._profile

    def _compute_signatures(self, scan: Scan) -> Ints:
        """Return the signature of each record of `scan.source`. It is 0 for one without features."""
        if new_keys := self._surveyor.scanner.names.keys[len(self._terms) :]:
            self._terms = np.vstack([self._terms, *map(self._compute_terms, new_keys)])
        signatures = np.zeros(len(scan.source), np.int64)
        terms = self._terms.take(scan.cells["name"] * self._terms.shape[1] + scan.cells["kind"])
        np.add.at(signatures, scan.cells["row"], terms)
        return signatures

    def _compute_terms(self, key: Key) -> Ints:
        """A feature list counts once, by the cell that opens it, however many steps it has."""
        terms = np.zeros(STEPS + 1, np.int64)
        for kind in [STEPS] if key.in_lists else range(STEPS):
            terms[kind] = self._recipe.salt(key, kind)[0]
        return terms
