"""Finding the features whose inferred type could change the value of an expression.

Records that inference has not seen can turn a scalar into a list, and text into binary. That is harmless if
the expression is then invalid, as `fare > 30` is for a list. It matters if the expression stays valid, as
`len(tags)` does, or becomes valid.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfr_beam.analysis.sql.columns import schema_of
from tfr_beam.analysis.sql.engine import Node, SqlError
from tfr_beam.analysis.sql.query import Binder
from tfr_beam.analysis.sql.syntax import children, descendants, number_of
from tfr_beam.schema.layout import Column, Content

MAX_COMBINATIONS = 64  # A term with more combinations of types is assumed to be valid for all of them.
_LIST_FUNCTIONS = ("len", "length", "contains", "list_contains", "list_has", "list_position")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")


class Operand(NamedTuple):
    """The column that a name refers to, and the changes that more records could make to its type."""

    column: Column
    may_become_list: bool = False
    may_become_binary: bool = False


def _is_plain_literal(node: Node) -> bool:
    """Return whether `node` is a constant that has the same bytes as VARCHAR and as BLOB."""
    return node["class"] == "CONSTANT" and "\\" not in node["literal"].get("text", "")


def _refers_to(node: Node, index: int) -> bool:
    """Return whether `node` is operand `index`, or an item of it."""
    if node["type"] == "ARRAY_EXTRACT":
        return _refers_to(node["children"][0], index) and _is_plain_literal(node["children"][1])
    return number_of(node) == index


def _distinguishes_binary(node: Node, index: int) -> bool:
    """Return whether `node` uses operand `index` other than to count it, or to compare it with literals."""
    if number_of(node) == index:
        return True
    is_bytewise = (
        node["type"].startswith("COMPARE_")
        or node["type"] in _NULL_TESTS
        or node.get("function_name", "").lower() in _LIST_FUNCTIONS
    )
    operands = children(node)
    if is_bytewise and all(_refers_to(operand, index) or _is_plain_literal(operand) for operand in operands):
        return False
    return any(_distinguishes_binary(operand, index) for operand in operands)


def _list_candidates(operand: Operand, index: int, terms: Sequence[Node]) -> list[Column]:
    """Return the column of `operand`, followed by the columns that it could become."""
    candidates = [operand.column]
    if operand.may_become_list:
        candidates.append(replace(operand.column, shape=None, unwrapped=False, at_most_one=False))
    if operand.may_become_binary and any(_distinguishes_binary(term, index) for term in terms):
        candidates += [replace(column, content=Content.BINARY) for column in candidates]
    return candidates


def _is_valid(term: Node, columns: Sequence[Column]) -> bool:
    """Return whether `term` binds if its operands, by index, are `columns`."""
    fields = {column.key: column.arrow_field() for column in columns}
    try:
        Binder("", [str(column.key) for column in columns], schema_of(fields)).type_of(term)
    except SqlError:
        return False
    return True


def _find_valid_combinations(
    term: Node, candidates: Mapping[int, list[Column]]
) -> Iterator[dict[int, Column]]:
    """Yield each choice among the `candidates` of the operands of `term` for which it is valid."""
    indexes = sorted({index for index in map(number_of, descendants(term)) if index is not None})
    defaults = {index: columns[0] for index, columns in candidates.items()}
    for columns in itertools.product(*(candidates[index] for index in indexes)):
        combination = dict(zip(indexes, columns, strict=True))
        if _is_valid(term, list((defaults | combination).values())):
            yield combination


def find_type_dependent_operands(terms: Sequence[Node], operands: Sequence[Operand]) -> list[Operand]:
    """Return the operands that could take another type for which all of `terms` are valid.

    Args:
        terms: Expressions in which each name is replaced by its index in `operands`.
        operands: The operand of each name. No two have the same column.
    """
    candidates = {index: _list_candidates(operand, index, terms) for index, operand in enumerate(operands)}
    for term in terms:
        indexes = {index for index in map(number_of, descendants(term)) if index is not None}
        if not 1 < math.prod(len(candidates[index]) for index in indexes) <= MAX_COMBINATIONS:
            continue
        valid = list(_find_valid_combinations(term, candidates))
        for index in indexes:
            current, *others = candidates[index]
            feasible = {combination[index] for combination in valid}
            candidates[index] = [current, *(column for column in others if column in feasible)]
    return [operand for index, operand in enumerate(operands) if len(candidates[index]) > 1]
