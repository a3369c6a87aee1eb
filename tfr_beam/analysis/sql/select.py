"""`select=`: a list of the columns to give. Only those that it computes go through DuckDB."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sql import engine
from tfr_beam.analysis.sql.columns import batch_of, column_of, fields_of, schema_of
from tfr_beam.analysis.sql.engine import Node, SqlError
from tfr_beam.analysis.sql.names import resolve
from tfr_beam.analysis.sql.query import Binder, Query
from tfr_beam.analysis.sql.syntax import blaming, select_list, take_names
from tfr_beam.batches.nesting import depth_and_leaf, lists_of, with_plain_lists
from tfr_beam.codec.shaping import inside, refuse
from tfr_beam.errors import quoted
from tfr_beam.schema.layout import FEATURE_LISTS, Key, feature_lists_name

SELECT = "select"
# The type in which a computed value is given, by its own. Any other has no place in most outputs.
_GIVEN_AS = {
    r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|VARCHAR|BLOB": None,
    r"DATE|TIMESTAMP( WITH TIME ZONE)?": None,
    r"U?HUGEINT|DECIMAL\(\d+,0\)": "BIGINT",
    r"DECIMAL.*": "DOUBLE",
    r"UUID|JSON|TIME|ENUM.*": "VARCHAR",
    r"TIMESTAMP_.*": "TIMESTAMP",
}


class _Named(NamedTuple):
    """An item that is only a name."""

    name: str
    alias: str


class _Computed(NamedTuple):
    number: int  # Among the list's expressions.
    alias: str


class _Star(NamedTuple):
    excluded: list[str]
    replaced: dict[str, "_Named | _Computed"]
    renamed: dict[str, str]


Source = Key | int  # A column that is passed through, or the number of an expression.


def _dotted(name: dict[str, str]) -> str:
    return ".".join(filter(None, (name[part] for part in ("catalog", "schema", "table", "column"))))


def _meant_by(name: str, known: Collection[Key]) -> list[Key]:
    """The name of the struct means all the feature lists."""
    lists = [key for key in known if key.in_lists]
    is_struct = name == feature_lists_name({key.name for key in known if not key.in_lists})
    return lists if is_struct and lists else [resolve(name, known)]


def _one_meant_by(name: str, known: Collection[Key]) -> Key:
    if name.rstrip("_") == FEATURE_LISTS and _meant_by(name, known)[0].in_lists:
        raise SqlError(f"{name} cannot be renamed or replaced as a whole; name each list in it")
    return resolve(name, known)


@dataclass(frozen=True)
class SelectList:
    """A checked select list. `trees` are the expressions that it computes, and `names` those in them."""

    text: str
    items: list[_Named | _Computed | _Star] = field(default_factory=list, compare=False, repr=False)
    trees: list[Node] = field(default_factory=list, compare=False, repr=False)
    names: list[str] = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> "SelectList":
        parsed = cls(text)
        with blaming(SELECT):
            for node in select_list(text):
                is_star = node["class"] == "STAR" and not (
                    node["columns"] or node["relation_name"] or node["alias"]
                )
                parsed.items.append(parsed._star(node) if is_star else parsed._item(node))
        return parsed

    def _item(self, node: Node) -> _Named | _Computed:
        if node["class"] == "COLUMN_REF":
            return _Named(".".join(node["column_names"]), node["alias"])
        alias = node["alias"] or engine.text_of(node)
        take_names(node, self.names)
        self.trees.append(node)
        return _Computed(len(self.trees) - 1, alias)

    def _star(self, node: Node) -> _Star:
        return _Star(
            [*node["exclude_list"], *map(_dotted, node["qualified_exclude_list"])],
            {its["key"]: self._item(its["value"]) for its in node["replace_list"]},
            {_dotted(its["key"]): its["value"] for its in node["rename_list"]},
        )

    @property
    def has_star(self) -> bool:
        return any(isinstance(item, _Star) for item in self.items)

    def list_names(self) -> list[str]:
        """Return every feature name that the list spells out, including those that modify a `*`."""
        names, items = list(self.names), list(self.items)
        for star in (item for item in self.items if isinstance(item, _Star)):
            names += [*star.excluded, *star.replaced, *star.renamed]
            items += star.replaced.values()
        return [*names, *(item.name for item in items if isinstance(item, _Named))]

    def _of_item(
        self, item: _Named | _Computed | _Star, known: Collection[Key]
    ) -> Iterator[tuple[Key, Source]]:
        if isinstance(item, _Computed):
            yield Key(item.alias), item.number
        elif isinstance(item, _Named):
            keys = [_one_meant_by(item.name, known)] if item.alias else _meant_by(item.name, known)
            yield from ((key._replace(name=item.alias or key.name), key) for key in keys)
        else:
            excluded = {key for name in item.excluded for key in _meant_by(name, known)}
            renamed = {_one_meant_by(name, known): alias for name, alias in item.renamed.items()}
            replaced = {
                _one_meant_by(name, known): its.number
                if isinstance(its, _Computed)
                else _one_meant_by(its.name, known)
                for name, its in item.replaced.items()
            }
            for key in (key for key in known if key not in excluded):
                yield key._replace(name=renamed.get(key, key.name)), replaced.get(key, key)

    def sources(self, known: Collection[Key]) -> dict[Key, Source]:
        """Where each column of the result comes from. Feature lists come last, as they do in a batch."""
        with blaming(SELECT):
            pairs = [pair for item in self.items for pair in self._of_item(item, known)]
            if not pairs:
                raise SqlError("it leaves no column")
            [(commonest, times)] = Counter(key for key, _ in pairs).most_common(1)
            if times > 1:
                raise SqlError(
                    f"it gives two columns the name {quoted(commonest.name)}; "
                    "to change a column, write * REPLACE (EXPRESSION AS NAME)"
                )
        return dict(sorted(pairs, key=lambda pair: pair[0].in_lists))

    def keys_computed_from(self, known: Collection[Key]) -> set[Key]:
        with blaming(SELECT):
            return {resolve(name, known) for name in self.names}

    def keys_among(self, known: Collection[Key]) -> set[Key]:
        passed = {source for source in self.sources(known).values() if isinstance(source, Key)}
        return passed | self.keys_computed_from(known)

    def bound_to(
        self, schema: pa.Schema, sources: dict[Key, Source], operand_schema: pa.Schema | None = None
    ) -> "Projection":
        """`schema` need have only the columns that `sources` and the expressions use.

        The expressions are bound to `operand_schema` instead, if that is given.
        """
        fields, query, computed = fields_of(schema), None, []
        with blaming(SELECT):
            if self.trees:
                binder = Binder(SELECT, self.names, schema if operand_schema is None else operand_schema)
                query = binder.query([_in_a_usable_type(tree, binder) for tree in self.trees])
                computed = [with_plain_lists(its) for its in binder.arrow_types(query)]
            results = {
                key: fields[its].with_name(key.name)
                if isinstance(its, Key)
                else pa.field(key.name, computed[its])
                for key, its in sources.items()
            }
            for key in (
                key for key, its in results.items() if key.in_lists and not depth_and_leaf(its.type)[0]
            ):
                raise SqlError(f"{quoted(key.name)} is a feature list, so it needs a list of steps")
        return Projection(sources, query, schema_of(results))


def _in_a_usable_type(tree: Node, binder: Binder) -> str:
    kind = binder.type_of(tree)
    leaf = re.sub(r"(\[\d*\])+$", "", kind)
    for pattern, target in _GIVEN_AS.items():
        if re.fullmatch(pattern, leaf):
            return f"CAST({binder.text_of(tree)} AS {target or leaf}{'[]' * kind[len(leaf) :].count('[')})"
    raise SqlError(
        f"a column cannot have the type {kind}; cast it to a number, text, a time or a list of those"
    )


def _with_no_nulls(items: pa.Array) -> pa.Array:
    """The items of some lists. An expression saw NaN as null, so among floats a null is NaN again."""
    if items.null_count and pa.types.is_floating(items.type):
        return items.fill_null(np.nan)
    if items.null_count:
        reason = "`select=` gives a list with a null in it; use coalesce or list_filter"
        refuse(items.is_null().to_numpy(zero_copy_only=False), lambda _: reason)
    return items


def _finished(array: pa.Array, key: Key) -> pa.Array:
    """A feature or a step can be null, but nothing inside one can."""
    depth, leaf = depth_and_leaf(array.type)
    if depth:
        array = pa.concat_arrays([array.cast(lists_of(leaf, depth))])
    has_one_float_per_step = key.in_lists and depth == 1 and pa.types.is_floating(leaf)
    for level in range(1 if has_one_float_per_step else key.in_lists + 1, depth + 1):
        array = inside(array, level, _with_no_nulls)
    return array


@dataclass(frozen=True)
class Projection:
    """A select list that is bound to the batches of one schema. `schema` is that of its results."""

    sources: dict[Key, Source]
    query: Query | None
    schema: pa.Schema

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Rows that fail are raised as `Misfits`."""
        computed = self.query.values([batch]) if self.query else []
        arrays = {
            key: column_of(batch, its) if isinstance(its, Key) else _finished(computed[its], key)
            for key, its in self.sources.items()
        }
        return batch_of(arrays, self.schema.with_metadata(batch.schema.metadata or {}))
