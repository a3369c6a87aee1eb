"""`where=`: an expression that is true for the records to keep."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from tfr_beam.analysis.sql import engine
from tfr_beam.analysis.sql.engine import Node, SqlError
from tfr_beam.analysis.sql.names import resolve
from tfr_beam.analysis.sql.query import Binder, Query
from tfr_beam.analysis.sql.syntax import blaming, descendants, number_of, select_list, take_names
from tfr_beam.codec.shaping import Misfits
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.schema.layout import Key, Layout

WHERE = "where"
_AND, _OR = "CONJUNCTION_AND", "CONJUNCTION_OR"


def _terms(tree: Node) -> Iterator[Node]:
    """The conditions that AND and OR join at the top of a tree."""
    if tree["type"] in (_AND, _OR):
        for child in tree["children"]:
            yield from _terms(child)
    else:
        yield tree


def _left_to_right(tree: Node, binder: Binder) -> str:
    """SQL that is never null, and in which `a AND b` does not try `b` unless `a` is true.

    DuckDB would choose the order itself, so a guarded cast could fail.
    """
    if tree["type"] not in (_AND, _OR):
        return f"(({binder.text_of(tree)}) IS TRUE)"
    *guards, last = (_left_to_right(child, binder) for child in tree["children"])
    case = "WHEN NOT {} THEN false" if tree["type"] == _AND else "WHEN {} THEN true"
    return f"(CASE {' '.join(map(case.format, guards))} ELSE {last} END)"


def _by_only(tree: Node, known: Collection[int]) -> Node:
    """A condition on only the `known` names, which is true wherever the whole could be."""
    if tree["type"] in (_AND, _OR):
        return tree | {"children": [_by_only(child, known) for child in tree["children"]]}
    used = set(map(number_of, descendants(tree))) - {None}
    return tree if used.issubset(known) else engine.template("true")


@dataclass(frozen=True)
class Condition:
    """A checked expression, and the names in it."""

    text: str
    tree: Node = field(compare=False, repr=False)
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Condition":
        with blaming(WHERE):
            tree, *others = select_list(text)
            if others or tree["alias"]:
                raise SqlError("it must be one expression; join conditions with AND or OR")
            names: list[str] = []
            take_names(tree, names)
        return cls(text, tree, tuple(names))

    def list_terms(self) -> list[Node]:
        """Return the conditions that AND and OR join at the top level."""
        return list(_terms(self.tree))

    def keys_among(self, known: Collection[Key]) -> set[Key]:
        with blaming(WHERE):
            return {resolve(name, known) for name in self.names}

    def bound_to(self, schema: pa.Schema) -> Query:
        with blaming(WHERE):
            binder = Binder(WHERE, self.names, schema)
            for term in _terms(self.tree):
                if (kind := binder.type_of(term)) != "BOOLEAN":
                    raise SqlError(f"it must be true or false, not {kind}; compare it with something")
            return binder.query([_left_to_right(self.tree, binder)])

    def folders_ruled_out(self, partitions: Partitions) -> set[str]:
        """The partitions whose keys show that none of their records is kept."""
        known = {number for number, name in enumerate(self.names) if name in partitions.keys}
        if not known:
            return set()
        # The other names are no longer used, so any key can stand for them.
        names = tuple(name if name in partitions.keys else partitions.keys[0] for name in self.names)
        schema, folders = Layout((), partitions=partitions).arrow_schema(), list(partitions.steps)
        query = Condition(self.text, _by_only(self.tree, known), names).bound_to(schema)
        batch = pa.RecordBatch.from_pylist([partitions.values_in(folder) for folder in folders], schema)
        with suppress(Misfits):  # Then the records will tell.
            return {
                its
                for its, kept in zip(folders, query.values([batch])[0].to_pylist(), strict=True)
                if not kept
            }
        return set()
