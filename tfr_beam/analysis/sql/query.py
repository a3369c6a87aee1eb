"""Expressions that are bound to the columns of a schema, and their values for batches of it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sql import engine
from tfr_beam.analysis.sql.columns import as_seen, column_of, fields_of, trial_columns
from tfr_beam.analysis.sql.engine import Node, SqlError
from tfr_beam.analysis.sql.names import in_double_quotes, resolve
from tfr_beam.analysis.sql.nan import guard_computed_nans
from tfr_beam.analysis.sql.syntax import (
    children,
    descendants,
    number_of,
    numbered,
    replace_node,
    with_names,
    wrap_node,
)
from tfr_beam.batches.nesting import depth_and_leaf
from tfr_beam.codec.shaping import Misfits
from tfr_beam.kernels.buffers import Ints
from tfr_beam.schema.layout import Key

Failures = dict[int, tuple[str, Key | None]]  # For each row: why, and the feature at fault if one is.
REASONS_ASKED = 20  # Of each batch. DuckDB gives one reason a call.
_COMPARING = ("contains", "list_contains", "list_has", "list_has_any", "list_has_all", "list_position")


def _batch(columns: Sequence[pa.Array], rows: int) -> pa.RecordBatch:
    """A batch needs a column to have rows."""
    names = list(map(numbered, range(len(columns))))
    return pa.RecordBatch.from_arrays(columns or [pa.nulls(rows)], names or ["none"])


def _literals_in(node: Node) -> Iterator[Node]:
    """The fractions that a node spells out: alone, negated or in a list."""
    if node.get("literal", {}).get("kind") == "NUMERIC":
        yield node
    elif node.get("function_name") in ("-", "list_value") and not any(map(_is_name, descendants(node))):
        for child in children(node):
            yield from _literals_in(child)


def _is_name(node: Node) -> bool:
    return bool(node["class"] == "COLUMN_REF")


def _round_literals(tree: Node, floats: set[int]) -> None:
    """Round each number that is compared with a float32, so that `x = 1e-7` finds what prints so."""
    for node in list(descendants(tree)):
        if node["type"].startswith("COMPARE_") or node.get("function_name") in _COMPARING:
            operands = children(node)
            subjects = [its["children"][0] if its["type"] == "ARRAY_EXTRACT" else its for its in operands]
            if floats.intersection(map(number_of, subjects)):
                for literal in (its for operand in operands for its in _literals_in(operand)):
                    number = float(literal["literal"]["text"].replace("_", ""))
                    if 1e-45 <= abs(number) <= 3.4028235e38:
                        literal.update(engine.template(f"CAST('{number!r}' AS FLOAT)"))


def _is_independent_predicate(node: Node) -> bool:
    """Return whether `node` is a comparison that shares no value with the expression around it."""
    is_predicate = node["type"].startswith(("COMPARE_", "OPERATOR_IS_"))
    return is_predicate and all(number_of(part) is not None for part in descendants(node) if _is_name(part))


def _list_scopes(root: Node) -> list[list[Node]]:
    """Group the nodes of a tree so that two features can meet in one operation only within a group."""
    scopes, pending = [[root]], children(root)
    while pending:
        if _is_independent_predicate(node := pending.pop()):
            scopes += _list_scopes(node)
        else:
            scopes[0].append(node)
            pending += children(node)
    return scopes


def _widen(tree: Node, depths: dict[int, int], integers: set[int]) -> None:
    """Make doubles of the float32 features that meet `integers`, which SQL would round to float32."""
    for scope in _list_scopes(tree):
        if integers.isdisjoint(map(number_of, scope)):
            continue
        for node in scope:
            if (number := number_of(node)) is not None and number in depths:
                cast = engine.template(f"CAST({numbered(number)} AS DOUBLE{'[]' * depths[number]})")
                replace_node(node, cast)


def _encode_text_operands(tree: Node, table: pa.Table) -> None:
    """Compare text with binary by its UTF-8 bytes. SQL would parse it as a literal, with escapes."""
    for comparison in [node for node in descendants(tree) if node["type"].startswith("COMPARE_")]:
        operands = [node for node in children(comparison) if node["class"] != "CONSTANT"]
        sql_types = [engine.find_type(node, table) for node in operands] if len(operands) > 1 else []
        for node, sql_type in zip(operands, sql_types, strict=False):
            if sql_type == "VARCHAR" and "BLOB" in sql_types:
                wrap_node(node, "encode(__operand)")


@dataclass(frozen=True)
class Query:
    """`expressions` are SQL in which each of `keys` has a numbered name. Messages name the `option`."""

    option: str
    keys: tuple[Key, ...]
    expressions: tuple[str, ...]

    def values(self, batches: Sequence[pa.RecordBatch]) -> list[pa.Array]:
        """A column for each expression, over all the batches. Rows that fail are raised as `Misfits`."""
        fields, seen, first = fields_of(batches[0].schema), [], 0
        for batch in batches:
            try:
                seen.append(
                    _batch(
                        [as_seen(column_of(batch, key), fields[key], key) for key in self.keys],
                        batch.num_rows,
                    )
                )
            except Misfits as error:
                raise Misfits({first + row: why for row, why in error.reasons.items()}, error.key) from None
            first += batch.num_rows
        table = pa.Table.from_batches(seen)
        try:
            return engine.evaluate(self.expressions, table)
        except SqlError:
            raise Misfits(self._failures(table, 0)) from None

    def _failures(self, table: pa.Table, first: int) -> dict[int, str]:
        """The rows that fail, numbered from `first`. TRY finds most at once, and halving finds any others."""
        tried = " OR ".join(f"TRY(({expression}) IS NULL) IS NULL" for expression in self.expressions)
        try:
            rows = np.flatnonzero(engine.evaluate([tried], table)[0].to_numpy(zero_copy_only=False)).tolist()
        except SqlError:
            rows = []
        if not rows and (half := table.num_rows // 2):
            parts = (table.slice(0, half), first), (table.slice(half), first + half)
            found = [self._failures(*part) for part in parts if self._reason(part[0])]
            return {row: reason for its in found for row, reason in its.items()} or {
                first: f"`{self.option}=` fails near it"
            }
        reasons = [self._reason(table.slice(row, 1)) for row in (rows or [0])[:REASONS_ASKED]]
        reasons += [""] * (len(rows) - len(reasons))
        return {
            first + row: f"`{self.option}=` fails on it{': ' * bool(reason)}{reason}"
            for row, reason in zip(rows or [0], reasons, strict=True)
        }

    def _reason(self, table: pa.Table) -> str:
        try:
            engine.evaluate(self.expressions, table)
        except SqlError as error:
            return with_names(str(error), [in_double_quotes(str(key)) for key in self.keys])
        return ""


def despite_failures[T](
    work: Callable[[list[pa.RecordBatch]], T], batches: list[pa.RecordBatch]
) -> tuple[Ints, T, Failures]:
    """The rows that `work` takes, its result for those, and the rows that fail, numbered through all."""
    rows, failures = np.arange(sum(batch.num_rows for batch in batches)), Failures()
    while True:
        try:
            return rows, work(batches), failures
        except Misfits as error:
            failures |= {int(rows[at]): (reason, error.key) for at, reason in error.reasons.items()}
            others = np.delete(np.arange(len(rows)), list(error.reasons))
            rows, whole = rows[others], pa.concat_batches(batches)
            batches = [whole.take(others) if whole.num_columns else whole.slice(0, len(others))]


class Binder:
    """Gives the names of some trees their columns, and tries the trees before any record is read."""

    def __init__(self, option: str, names: Sequence[str], schema: pa.Schema) -> None:
        fields = fields_of(schema)
        self._option, self._keys = option, tuple(resolve(name, fields) for name in names)
        columns = trial_columns((key, fields[key]) for key in self._keys)
        kinds = list(enumerate(depth_and_leaf(its.type) for its in columns))
        self._floats = {number: depth for number, (depth, leaf) in kinds if leaf == pa.float32()}
        self._integers = {number for number, (_, leaf) in kinds if pa.types.is_integer(leaf)}
        self._has_binary = any(leaf == pa.binary() for _, (_, leaf) in kinds)
        self._trial = pa.Table.from_batches([_batch(columns, 2)])

    def text_of(self, tree: Node) -> str:
        _round_literals(tree := copy.deepcopy(tree), set(self._floats))
        _widen(tree, self._floats, self._integers)
        if self._has_binary:
            _encode_text_operands(tree, self._trial)
        guard_computed_nans(tree, self._trial)
        return engine.text_of(tree)

    def query(self, expressions: Sequence[str]) -> Query:
        return Query(self._option, self._keys, tuple(expressions))

    def arrow_types(self, query: Query) -> list[pa.DataType]:
        return [column.type for column in engine.evaluate(query.expressions, self._trial.slice(0, 0))]

    def type_of(self, tree: Node) -> str:
        """It raises if the expression would fail on any record, whatever its values."""
        text = self.text_of(tree)
        try:
            [kind] = engine.types_of([text], self._trial)
        except SqlError as error:
            raise self._explained(str(error), tree) from None
        reasons = [self.query([text])._reason(self._trial.slice(row, 1)) for row in range(2)]
        if all(reasons) or "Unimplemented type" in reasons[0]:
            raise self._explained(reasons[0], tree)
        return kind

    def _explained(self, reason: str, tree: Node) -> SqlError:
        used = sorted({number for number in map(number_of, descendants(tree)) if number is not None})[:5]
        kinds = engine.types_of([numbered(number) for number in used], self._trial) if used else []
        said = ", ".join(f"{numbered(number)} is {kind}" for number, kind in zip(used, kinds, strict=True))
        names = [in_double_quotes(str(key)) for key in self._keys]
        return SqlError(with_names(f"{reason.rstrip('.')} ({said})" if said else reason, names))
