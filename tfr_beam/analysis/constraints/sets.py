"""Which files are judged together, since presence and domain mass are shares of a whole set."""

from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from typing import NamedTuple

from tfr_beam.analysis.constraints.absence import AbsencePolicy, AbsentFeatures, classify_absent_features
from tfr_beam.analysis.constraints.rules import Constraints
from tfr_beam.analysis.constraints.tally import Tally, broken_rules
from tfr_beam.errors import quoted
from tfr_beam.inputs.finding import Selection
from tfr_beam.schema.layout import Key
from tfr_beam.storage.filesystem import Entry


class JudgedSet(NamedTuple):
    """The files of one split that have one schema. `split` is empty if the input is one set."""

    split: str
    schema: str


class Sets:
    """The sets of an input. `schemas` has each file's schema path, and `constraints` is by that path."""

    def __init__(
        self, selection: Selection, schemas: Mapping[Entry, str], constraints: Mapping[str, Constraints]
    ) -> None:
        splits = selection.splits if selection.has_several_splits else {"": selection.files}
        self.rules = {path: item.rules for path, item in constraints.items()}
        self.features = {path: item.features for path, item in constraints.items()}
        self.file_numbers = {file.path: number for number, file in enumerate(selection.files)}
        judged = {
            file.path: JudgedSet(split, schemas[file])
            for split, files in splits.items()
            for file in files
            if file in schemas
        }
        numbers = {its: number for number, its in enumerate(dict.fromkeys(judged.values()))}
        self.sets = list(numbers)
        self.set_numbers = {path: numbers[its] for path, its in judged.items()}

    def broken(self, tallies: Mapping[int, Tally]) -> Iterator[str]:
        """A line for each rule that each set breaks, given their tallies by the sets' numbers."""
        for number, (split, schema) in enumerate(self.sets):
            rules = self.rules[schema]
            start = f"split {quoted(split)}, " if split else ""
            end = f" (by {schema})" if len(self.rules) > 1 else ""
            tally = tallies.get(number) or Tally.empty(len(rules), 0)  # Empty files give no blocks.
            for line in broken_rules(rules, tally, list(self.file_numbers)):
                yield start + line + end

    def find_absent_features(
        self, tallies: Mapping[int, Tally], undeclared: Collection[Key]
    ) -> AbsentFeatures:
        """Classify the schemas' features that no record of any set has.

        Args:
            tallies: The tally of each set that has records, by the set's index.
            undeclared: The features of the data that its schema lacks.
        """
        present: set[Key] = set()
        for index, tally in tallies.items():
            present.update(compress(self.features[self.sets[index].schema], tally.is_present))
        policies: dict[Key, AbsencePolicy] = {}
        for features in self.features.values():
            for key in features.keys() - present:
                policies[key] = max(features[key], policies.get(key, AbsencePolicy.LIST))
        is_any_rule_evaluated = any(tally.saw.any() for tally in tallies.values())
        result = classify_absent_features(policies, undeclared, is_any_rule_evaluated)
        for index, (split, schema) in enumerate(self.sets):
            if split and index in tallies:
                misnamed = self._find_misnamed(schema, tallies[index], present, undeclared)
                result.errors.extend(f"split {quoted(split)}, {error}" for error in misnamed)
        return result

    def _find_misnamed(
        self, schema: str, tally: Tally, present: Collection[Key], undeclared: Collection[Key]
    ) -> list[str]:
        """Describe each feature that other splits have, and that this one may have under a similar name."""
        policies = {
            key: min(policy, AbsencePolicy.ERROR_IF_SIMILAR_NAME)
            for (key, policy), is_present in zip(self.features[schema].items(), tally.is_present, strict=True)
            if key in present and not is_present and policy != AbsencePolicy.IGNORE
        }
        return classify_absent_features(policies, undeclared, is_any_rule_evaluated=True).errors

    def list_empty_splits(self, tallies: Mapping[int, Tally]) -> list[str]:
        """Return the splits that have constraints, and no record to apply them to."""
        checked = {self.sets[index].split for index in tallies}
        return sorted({split for split, schema in self.sets if self.rules[schema]} - checked)
