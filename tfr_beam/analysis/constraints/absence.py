"""Find the schema's features that no record has. Their constraints cannot fail."""

import difflib
import re
from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

from tfr_beam.errors import quoted
from tfr_beam.schema.layout import Key

_MIN_SIMILARITY = 0.75
_MAX_NAME_COMPARISONS = 100_000
_DIGITS = re.compile(r"\d+")


class AbsencePolicy(IntEnum):
    """How to report a feature that no record has, from the most to the least lenient.

    A feature without `presence` is optional, so its absence is an error only if its name may be wrong, or
    if no other constraint was evaluated.
    """

    LIST = 0  # It has no constraint, or the schema says that it is optional.
    # It has only a value count, as schema inference gives to an optional feature.
    ERROR_IF_SIMILAR_NAME = 1
    ERROR_IF_ANY_UNDECLARED = 2  # It has a domain.
    IGNORE = 3  # It has a presence constraint, which reports the absence.


class AbsentFeatures(NamedTuple):
    """The absent features that are `optional`, and a message for each that is a schema error."""

    optional: list[Key]
    errors: list[str]


def _find_similar_name(key: Key, candidates: Collection[Key]) -> str | None:
    """Names that differ only in their digits, such as `item12` and `item13`, are distinct features."""
    if key.namesake in candidates:
        return str(key.namesake)
    stem = _DIGITS.sub("", str(key))
    names = {name.lower(): name for name in sorted(map(str, candidates)) if _DIGITS.sub("", name) != stem}
    matches = difflib.get_close_matches(str(key).lower(), names, 1, _MIN_SIMILARITY)
    return names[matches[0]] if matches else None


def classify_absent_features(
    policies: Mapping[Key, AbsencePolicy], undeclared: Collection[Key], is_any_rule_evaluated: bool
) -> AbsentFeatures:
    """Separate absent optional features from schema errors.

    Args:
        policies: The policy of each feature that no record has.
        undeclared: The features of the data that the schema lacks, which a misspelled name may stand for.
        is_any_rule_evaluated: Whether any constraint was applied to a record.

    Returns:
        The features to list in the summary, and the errors.
    """
    result = AbsentFeatures([], [])
    candidates = undeclared if len(policies) * len(undeclared) <= _MAX_NAME_COMPARISONS else ()
    for key, policy in sorted(policies.items()):
        if policy == AbsencePolicy.IGNORE:
            continue
        similar_name = None if policy == AbsencePolicy.LIST else _find_similar_name(key, candidates)
        may_be_misnamed = undeclared if policy == AbsencePolicy.ERROR_IF_ANY_UNDECLARED else similar_name
        if policy != AbsencePolicy.LIST and (may_be_misnamed or not is_any_rule_evaluated):
            hint = "" if similar_name is None else f"; did you mean {quoted(similar_name)}?"
            result.errors.append(
                f"feature {quoted(str(key))} is in no record, so its constraints cannot fail{hint}"
            )
        else:
            result.optional.append(key)
    return result
