"""Parsing a user's SQL, refusing all that is not a function of one record, and taking the names out.

Each name of a feature is replaced by a numbered one. So DuckDB, which ignores letter case, never chooses
between features, and no feature's name is ever part of a query.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tfr_beam.analysis.sql import engine
from tfr_beam.analysis.sql.engine import Node, SqlError
from tfr_beam.errors import UsageError, quoted

_NUMBERED = re.compile(r"__feature_(\d+)")
_PLAIN_CLASSES = {"BETWEEN", "CASE", "CAST", "COLLATE", "COMPARISON", "CONJUNCTION", "CONSTANT", "TYPE"}
_WHY_NOT = {
    "SUBQUERY": "it cannot have a subquery; to look in a list, use list_contains",
    "WINDOW": "a window works on many records, and an expression sees one",
    "STAR": "`*` can only be a whole item of a select list, with EXCLUDE, REPLACE or RENAME",
}
_CLAUSES = ("where_clause", "group_expressions", "group_sets", "having", "sample", "qualify", "modifiers")
_UNNESTING = ("unnest", "unlist")
# With arguments, a function that is "consistent within a query" mostly depends only on the fixed time zone.
_OF_THE_SESSION = ("current_setting", "current_schemas", "getvariable", "in_search_path")


@contextmanager
def blaming(option: str) -> Iterator[None]:
    """Make what is wrong with some SQL an error of the option that gave it."""
    try:
        yield
    except SqlError as error:
        raise UsageError(f"`{option}=`: {error}") from None
    except RecursionError:
        raise UsageError(f"`{option}=`: it is nested too deeply") from None


def numbered(number: int) -> str:
    return f"__feature_{number}"


def number_of(node: Node) -> int | None:
    """Which name a node stands for, if it is one."""
    match = _NUMBERED.fullmatch(node["column_names"][0]) if node["class"] == "COLUMN_REF" else None
    return int(match[1]) if match else None


def with_names(message: str, names: list[str]) -> str:
    """One of DuckDB's messages, with the user's names in it again."""
    return _NUMBERED.sub(lambda match: names[int(match[1])] if int(match[1]) < len(names) else "", message)


def select_list(text: Any) -> list[Node]:
    """The items of a select list, which must be all that the text holds."""
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise SqlError(f"expected SQL as text, not {text!r:.80}")
    query, *others = engine.parse(text)
    is_bare = (
        query["type"] == "SELECT_NODE"
        and query["from_table"]["type"] == "EMPTY"
        and query["aggregate_handling"] == "STANDARD_HANDLING"
    )
    if others or not is_bare or any(query[clause] for clause in _CLAUSES):
        raise SqlError("it must be only expressions, with no clause such as FROM, DISTINCT or LIMIT")
    return list(query["select_list"])


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, dict) and "class" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nodes_in(item)


def children(node: Node) -> list[Node]:
    return list(_nodes_in(list(node.values())))


def descendants(node: Node) -> Iterator[Node]:
    """A node, and all those under it."""
    yield node
    for child in children(node):
        yield from descendants(child)


def replace_node(node: Node, replacement: Node) -> None:
    """Give `node` the content of `replacement`, in place."""
    node.clear()
    node.update(replacement)


def wrap_node(node: Node, wrapper: str) -> None:
    """Replace `node` in place by the SQL expression `wrapper`, in which `__operand` stands for it."""
    tree = engine.template(wrapper)
    operand = next(part for part in descendants(tree) if part.get("column_names") == ["__operand"])
    replace_node(operand, dict(node))
    replace_node(node, tree)


@cache
def _why_not_called(name: str, arguments: int) -> str | None:
    overloads = engine.functions().get(name, [])
    if any(its.type in ("aggregate", "window") for its in overloads):
        of_list = f"; for a list, use list_{name}" if f"list_{name}" in engine.functions() else ""
        return f"works on many records, and an expression sees one{of_list}"
    if name in _UNNESTING:
        return "makes many rows of one record; use a list function, such as list_filter"
    is_of_the_clock = arguments == (1 if name == "age" else 0) or name in _OF_THE_SESSION
    if any(
        its.stability == "VOLATILE" or (is_of_the_clock and its.stability != "CONSISTENT")
        for its in overloads
        if its.stability
    ):
        return "can differ from run to run" + "; for a random share, use `sample=`" * (name == "random")
    inner = (node for its in overloads if its.macro for node in descendants(engine.template(its.macro)))
    calls = [
        (its["function_name"].lower(), len(its["arguments"])) for its in inner if its["class"] == "FUNCTION"
    ]
    return next(filter(None, (_why_not_called(*call) for call in calls if call[0] != name)), None)


def _check_call(node: Node) -> None:
    name = node["function_name"].lower()
    if reason := _why_not_called(name, len(node["arguments"])):
        raise SqlError(f"{quoted(name)} {reason}")
    if name == "isnan":
        raise SqlError("an expression sees NaN as null, so write IS NULL in place of isnan")


def _as_plain_call(node: Node) -> None:
    """Make `upper(name)` of `name.upper()`."""
    *parts, function = node["qualified_name"]["path"]
    if parts:
        subject = engine.template("x") | {"column_names": parts}
        node["arguments"].insert(0, {"name": "", "expression": subject})
        node.update(schema="", catalog="", qualified_name={"path": [function]})


def _takes_a_lambda(node: Node) -> bool:
    overloads = engine.functions().get(node.get("function_name", "").lower(), [])
    return any("LAMBDA" in its.parameter_types for its in overloads)


def take_names(node: Node, names: list[str], parameters: frozenset[str] = frozenset()) -> None:
    """Check a tree, and number the names in it by their places in `names`, which gains the new ones.

    `parameters` are those of the lambdas around it.
    """
    kind = node["class"]
    if kind == "COLUMN_REF":
        if node["column_names"][0].lower() not in parameters:
            name = ".".join(node["column_names"])
            names += [name] * (name not in names)
            node["column_names"] = [numbered(names.index(name))]
        return
    if kind == "FUNCTION":
        _as_plain_call(node)
        _check_call(node)
    elif node["type"] == "ARRAY_EXTRACT" and node["children"][1].get("literal", {}).get("text") == "0":
        raise SqlError("SQL numbers a list's items from 1, so [0] is always null")
    elif kind not in _PLAIN_CLASSES | {"OPERATOR", "LAMBDA"}:
        raise SqlError(_WHY_NOT.get(kind, f"it cannot have a {kind.lower().replace('_', ' ')}"))
    for child in children(node):
        if child["class"] == "LAMBDA" and _takes_a_lambda(node):  # Anywhere else, `->` looks into JSON.
            own = {
                its["column_names"][0].lower() for its in descendants(child["lhs"]) if "column_names" in its
            }
            take_names(child["expr"], names, parameters | own)
        else:
            take_names(child, names, parameters)
