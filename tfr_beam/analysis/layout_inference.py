"""From a profile of the selected records, and one of the skipped files, to the layouts of a scan."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.analysis.sieve import Matcher
from tfr_beam.analysis.sql.engine import Node
from tfr_beam.analysis.sql.names import may_refer_to
from tfr_beam.analysis.sql.type_dependence import Operand, find_type_dependent_operands
from tfr_beam.errors import UsageError
from tfr_beam.schema.choices import Choices, spellings
from tfr_beam.schema.inference import Survey, infer_schema
from tfr_beam.schema.layout import FEATURE_LISTS, Column, Key, Layout
from tfr_beam.schema.sources import as_layout

FeatureNames = tuple[str, ...] | None  # None stands for all features.


def _include_all(_: Key) -> bool:
    return True


@dataclass(frozen=True)
class LayoutInference:
    """Infers layouts from a profile. It holds no files, so a pipeline can send it to its workers.

    Attributes:
        decode_options: Applied to the inferred schema.
        query_options: The expressions that the layouts are for.
        commonest_kind_wins: Whether a feature with two kinds takes the commoner one instead of raising.
        skipped_profile: What skipped files and saved schemas show of the types. It widens the inferred ones.
        added_keys: The features of `skipped_profile` that become columns even if no selected record has them.
    """

    decode_options: Choices
    query_options: Criteria
    commonest_kind_wins: bool = False
    skipped_profile: Survey = field(default_factory=Survey)
    added_keys: frozenset[Key] = frozenset()

    def add_skipped_profile(self, profile: Survey) -> "LayoutInference":
        """Return a copy that also knows `profile` of the skipped files, for the features in options."""
        where, select = self.query_options.where, self.query_options.select
        row_names = [*(select.list_names() if select else ()), *(self.decode_options.features or ())]
        names = [*row_names, *(where.names if where else ())]
        named = Survey(0, {pair: seen for pair, seen in profile.seen.items() if may_refer_to(names, pair[0])})
        added_keys = self.added_keys | {key for key, _ in named.seen if may_refer_to(row_names, key)}
        return replace(self, skipped_profile=named.add(self.skipped_profile), added_keys=added_keys)

    def _infer_layout(
        self, profile: Survey, options: Choices, find_used: Callable[[Collection[Key]], set[Key]] | None
    ) -> Layout:
        """A feature with two kinds is an error only if the scan uses it."""
        if find_used and not self.commonest_kind_wins:
            trial = options.apply(as_layout(infer_schema(profile, commonest_kind_wins=True)))
            profile = profile.with_one_kind_but_for(find_used(trial.all_keys()))
        elif options.features is not None:
            profile = profile.with_one_kind_but_for({key for key in profile.kinds() if options.keeps(key)})
        return options.apply(as_layout(infer_schema(profile, commonest_kind_wins=self.commonest_kind_wins)))

    def infer_filter_columns(self, profile: Survey) -> Layout:
        """Return a layout with every feature that `where=` could name."""
        where = self.query_options.where
        return self._infer_layout(
            profile.widen_types(self.skipped_profile, _include_all),
            replace(self.decode_options, features=None),
            where.keys_among if where else None,
        )

    def infer_row_columns(self, profile: Survey) -> Layout:
        """Return the layout of the rows, before `select=` is applied."""
        select = self.query_options.select
        return self._infer_layout(
            profile.widen_types(self.skipped_profile, self.added_keys.__contains__),
            self.decode_options,
            select.keys_among if select else None,
        )

    def infer_matcher(self, profile: Survey) -> Matcher | None:
        """Return `where=` bound to the inferred columns, or None if there is no filter."""
        return self.query_options.matcher(self.infer_filter_columns(profile))

    def infer_layout(self, profile: Survey, as_stored: bool = False) -> Layout:
        """Return the layout of the rows, with `select=` applied as `Criteria.selected` does."""
        return self.query_options.selected(self.infer_row_columns(profile), as_stored)

    def find_unresolved_features(self, profile: Survey, *, for_filter: bool, for_rows: bool) -> FeatureNames:
        """Return the features whose meaning in an expression could be changed by records outside `profile`.

        Args:
            profile: A profile of some of the records.
            for_filter: Whether to examine `where=`.
            for_rows: Whether to examine `select=`, and to look for the names in `features=`.

        Returns:
            The names of those features, or None if a name has no exact match, so that any feature could be
            the one that it refers to.
        """
        where, select = self.query_options.where, self.query_options.select
        queries: list[tuple[Iterable[str], Sequence[str], Sequence[Node]]] = []
        if where and for_filter:
            queries.append((where.names, where.names, where.list_terms()))
        if select and for_rows:
            queries.append((select.list_names(), select.names, select.trees))
        profile, keys = (
            profile.widen_types(self.skipped_profile, _include_all),
            self.decode_options.partitions.keys,
        )
        unresolved: set[str] = set()
        if for_rows and self.decode_options.features:
            known = {name for key, _ in profile.seen for name in spellings(key)}
            unresolved = set(self.decode_options.features).difference(known, keys)
        if all(set(names).issubset(keys) for names, _, _ in queries):
            return tuple(sorted(unresolved))
        try:
            index = _OperandIndex(profile, self.decode_options)
        except UsageError:  # A decode option names a feature that the profile lacks.
            return None
        for names, operand_names, terms in queries:
            if not all(map(index.has_name, names)):
                return None
            if not all(map(index.is_typed, names)):
                unresolved.update(names)
                continue
            dependent = find_type_dependent_operands(terms, list(map(index.get_operand, operand_names)))
            unresolved.update(str(operand.column.key) for operand in dependent)
        return tuple(sorted(unresolved.difference(keys)))


class _OperandIndex:
    """The inferred column for each exact name, and how far the profile determines its type."""

    def __init__(self, profile: Survey, options: Choices) -> None:
        layout = replace(options, features=None).apply(
            as_layout(infer_schema(profile, commonest_kind_wins=True))
        )
        declared = [*(options.described.columns if options.described else ()), *layout.key_columns()]
        self._declared_keys = {column.key for column in declared}
        self._columns: dict[str, Column] = {
            str(column.key): column for column in (*layout.columns, *layout.key_columns())
        }
        self._list_names = {column.key.name for column in layout.columns if column.key.in_lists}
        self._max_counts = {
            key: next((seen.most for seen in kinds.values()), 0) for key, kinds in profile.kinds().items()
        }

    def _is_struct(self, name: str) -> bool:
        return name not in self._columns and name.rstrip("_") == FEATURE_LISTS and bool(self._list_names)

    def has_name(self, name: str) -> bool:
        return name in self._columns or name in self._list_names or self._is_struct(name)

    def is_typed(self, name: str) -> bool:
        """Return whether `name` has a value in the profile, and no other feature can take that name over."""
        column = self._columns.get(name)
        return column is not None and (column.key in self._declared_keys or self._max_counts[column.key] > 0)

    def get_operand(self, name: str) -> Operand:
        column = self._columns[name]
        if column.key in self._declared_keys:
            return Operand(column)
        return Operand(column, self._max_counts[column.key] == 1, column.is_text)
