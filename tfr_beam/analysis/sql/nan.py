"""Rewriting an expression so that a NaN that it computes is null, as a stored NaN is.

DuckDB orders NaN above every number, so `x - x > 100` would be true for an infinite `x`.
"""

from collections.abc import Iterator

import pyarrow as pa

from tfr_beam.analysis.sql import engine
from tfr_beam.analysis.sql.engine import Node
from tfr_beam.analysis.sql.syntax import children, descendants, replace_node, wrap_node

_PROPAGATING_OPERATORS = ("+", "-", "*", "/")  # A NaN operand gives NaN, so only the result needs a guard.
# `nullif` would evaluate its argument twice, which is exponential in the depth of nested calls.
_GUARD = "list_filter([__operand], lambda __value: NOT isnan(__value))[1]"


def _find_computations(node: Node, is_propagated: bool = False) -> Iterator[Node]:
    """Yield the calls and casts whose NaN would be used as a value, innermost first."""
    for child in children(node):
        yield from _find_computations(child, node.get("function_name") in _PROPAGATING_OPERATORS)
    is_computation = node["class"] in ("FUNCTION", "CAST") and not is_propagated
    if is_computation and any(part["class"] == "COLUMN_REF" for part in descendants(node)):
        yield node


def guard_computed_nans(tree: Node, table: pa.Table) -> None:
    """Change `tree` in place so that each float that it computes is null instead of NaN.

    Args:
        tree: An expression over the columns of `table`.
        table: Gives the types of those columns. Its rows are not used.
    """
    for node in list(_find_computations(tree)):
        sql_type = engine.find_type(node, table)
        if sql_type not in (None, "FLOAT", "DOUBLE"):
            continue
        original = dict(node)
        wrap_node(node, _GUARD)
        # A node that uses a lambda's parameter has no type alone. The guard binds only if it is numeric.
        if sql_type is None and engine.find_type(tree, table) is None:
            replace_node(node, original)
