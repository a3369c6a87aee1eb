"""Detect a leak check that passes only because the two sides store their records differently.

Equal records have the same features, kinds and value counts. Optional features alone are no obstacle: each
test here looks for a difference that is systematic.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfr_beam.analysis.fingerprints.structure import StructureProfile
from tfr_beam.errors import DataError, counted, listed, quoted
from tfr_beam.schema.inference import NO_KIND, Seen
from tfr_beam.schema.layout import Key, Kind

# A feature's frequencies may differ by less than this, or by less than 1 if a side has few records.
MAX_FREQUENCY_GAP, MIN_RECORDS_FOR_FREQUENCY = 0.9, 20
MAX_REPORTED_DIFFERENCES = 10
_SIDE_NAMES = ("left", "right")


@dataclass(frozen=True)
class _FeatureUsage:
    """How one side, which has `record_count` records, stores one feature."""

    key: Key
    record_count: int
    by_kind: dict[int, Seen]

    def count_records(self, kind: int) -> int:
        return self.by_kind[kind].records if kind in self.by_kind else 0

    @property
    def present_count(self) -> int:
        """The number of records with the feature's name. A survey counts each feature list as NO_KIND."""
        if self.key.in_lists:
            return self.count_records(NO_KIND)
        return sum(map(self.count_records, self.by_kind))

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in Kind if kind in self.by_kind]

    @property
    def missing_value_forms(self) -> list[str]:
        """The ways in which records store that they have no value."""
        forms = {
            "omitted": self.present_count < self.record_count,
            "stored with no kind": NO_KIND in self.by_kind,
            "an empty list": any(self.by_kind[kind].fewest == 0 for kind in self.kinds),
        }
        return [form for form, is_used in forms.items() if is_used]

    @property
    def fixed_length(self) -> int | None:
        """The value count, if there are several records and all have the feature with that count."""
        lengths = {
            count for kind in self.kinds for count in (self.by_kind[kind].fewest, self.by_kind[kind].most)
        }
        is_in_all = sum(map(self.count_records, self.kinds)) == self.record_count > 1
        return lengths.pop() if is_in_all and len(lengths) == 1 else None


def _describe_frequency_gap(counts: Sequence[int], sides: Sequence[_FeatureUsage]) -> str | None:
    """Describe the record `counts` of the two sides, if one is nearly all and the other nearly none."""
    (left_count, right_count), (left_total, right_total) = counts, (side.record_count for side in sides)
    max_gap = MAX_FREQUENCY_GAP if min(left_total, right_total) >= MIN_RECORDS_FOR_FREQUENCY else 1
    if abs(left_count / left_total - right_count / right_total) < max_gap:
        return None
    return (
        f"in {left_count:,} of {counted(left_total, 'record')} on the left, "
        f"and in {right_count:,} of {right_total:,} on the right"
    )


def _describe_missing_value_conflict(sides: Sequence[_FeatureUsage]) -> str | None:
    """Most writers omit a missing value. TFX stores a Feature with no kind, and some store an empty list."""
    left, right = (side.missing_value_forms for side in sides)
    if len(left) == len(right) == 1 and left != right and not sides[0].key.in_lists:
        return f"is {left[0]} where it is missing on the left, but {right[0]} on the right"
    return None


def _describe_difference(left: _FeatureUsage, right: _FeatureUsage) -> str | None:
    """Return what prevents records with this feature from matching, as a predicate, or None."""
    sides = left, right
    if left.kinds and right.kinds and set(left.kinds).isdisjoint(right.kinds):
        left_kinds, right_kinds = ("/".join(map(str, side.kinds)) for side in sides)
        return f"is {left_kinds} on the left, and {right_kinds} on the right"
    if gap := _describe_frequency_gap([side.present_count for side in sides], sides):
        return f"is {gap}"
    for kind in Kind:
        if gap := _describe_frequency_gap([side.count_records(kind) for side in sides], sides):
            return f"is {kind} {gap}"
    if left.fixed_length is not None and right.fixed_length not in (None, left.fixed_length):
        left_values = counted(left.fixed_length, "value")
        return f"always has {left_values} on the left, and {right.fixed_length} on the right"
    return _describe_missing_value_conflict(sides)


def _find_feature_differences(profiles: Sequence[StructureProfile]) -> Iterator[str]:
    features: defaultdict[Key, list[dict[int, Seen]]] = defaultdict(lambda: [{}, {}])
    for side_index, profile in enumerate(profiles):
        for (key, kind), seen in profile.survey.seen.items():
            features[key][side_index][kind] = seen
    for key, by_side in sorted(features.items()):
        usages = (
            _FeatureUsage(key, profile.record_count, by_kind)
            for profile, by_kind in zip(profiles, by_side, strict=True)
        )
        if difference := _describe_difference(*usages):
            yield f"feature {quoted(str(key))} {difference}"


def _find_feature_set_differences(profiles: Sequence[StructureProfile]) -> Iterator[str]:
    """Sparse records rarely repeat a signature even within one side, so there its absence proves nothing."""
    left, right = profiles
    left_keys, right_keys = ({key for key, _ in profile.survey.seen} for profile in profiles)
    signatures_repeat = all(
        profile.has_all_signatures and profile.record_count >= 2 * len(profile.signatures)
        for profile in profiles
    )
    if left.signatures.isdisjoint(right.signatures) and (
        signatures_repeat or left_keys.isdisjoint(right_keys)
    ):
        yield "no record on the left has the same set of features as one on the right"
        for name, keys in zip(_SIDE_NAMES, (left_keys - right_keys, right_keys - left_keys), strict=True):
            if keys:
                yield f"features only on the {name}: {listed(sorted(map(str, keys)))}"


def check_sides_comparable(profiles: Sequence[StructureProfile], has_key: bool) -> None:
    """Check that a record that is on both sides would have been found.

    Args:
        profiles: Those of the left and the right side, for the features that were compared.
        has_key: Whether only the features of `--key` were compared.

    Raises:
        DataError: A side is empty, or the structures of the sides differ systematically.
    """
    for name, profile in zip(_SIDE_NAMES, profiles, strict=True):
        if not profile.record_count:
            raise DataError(f"--disjoint cannot find a leak, because the {name} side has no records")
    differences = list(_find_feature_differences(profiles)) or list(_find_feature_set_differences(profiles))
    if not differences:
        return
    if (omitted_count := len(differences) - MAX_REPORTED_DIFFERENCES) > 0:
        differences[MAX_REPORTED_DIFFERENCES:] = [f"and {omitted_count:,} more"]
    remedy = (
        "Choose another --key, or convert one side with `tfr-beam reshard --select`."
        if has_key
        else "Use --key to compare only the features that identify a record on both sides."
    )
    raise DataError(
        "--disjoint would miss leaks, because the two sides store their records differently:",
        [*differences, remedy],
    )
