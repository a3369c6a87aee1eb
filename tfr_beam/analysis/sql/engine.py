"""DuckDB, locked down, as a parser and evaluator of expressions. No other module imports it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

Node = dict[str, Any]  # Of a syntax tree, as DuckDB writes it in JSON.
_CONFIG: dict[str, Any] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    # Then a division by zero is null. As NaN it would be greater than every number.
    "ieee_floating_point_ops": False,
    "error_on_division_by_zero": False,
}


class SqlError(Exception):
    """What DuckDB said, on one line and without its excerpt of our query."""


class Overload(NamedTuple):
    """One of the functions of a name, as DuckDB's catalog describes it."""

    type: str
    stability: str | None
    macro: str | None
    parameter_types: list[str | None]


@cache
def _database(process: int) -> Any:
    """A forked process has its own, since its parent's threads may have held locks."""
    import duckdb  # It takes a tenth of a second, which only expressions should cost.

    database = duckdb.connect(config=_CONFIG)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
    return database


@contextmanager
def _cursor() -> Iterator[Any]:
    import duckdb

    try:
        with _database(os.getpid()).cursor() as cursor:
            yield cursor
    except (duckdb.Error, UnicodeError) as error:
        said = re.split(r"\n\s*(?:LINE \d|Candidate functions)", str(error))[0]
        raise SqlError(" ".join(re.sub(r"^[\w ]+ Error: ", "", said).split())[:300]) from None


def _scalar(query: str, argument: str) -> str:
    with _cursor() as cursor:
        return str(cursor.execute(query, [argument]).fetchone()[0])


def parse(select_list: str) -> list[Node]:
    """The queries that `SELECT` and this text make. It is only parsed."""
    parsed = json.loads(_scalar("SELECT json_serialize_sql(?)", f"SELECT {select_list}\n"))
    if parsed["error"]:
        is_syntax = parsed["error_type"] == "parser"
        raise SqlError(
            parsed["error_message"] if is_syntax else "it must be only expressions, and no statement"
        )
    return [statement["node"] for statement in parsed["statements"]]


def template(expression: str) -> Node:
    """The tree of an expression of our own."""
    node: Node = parse(expression)[0]["select_list"][0]
    return node


@cache
def _bare_query() -> Node:
    return parse("1")[0]


def text_of(expression: Node) -> str:
    query = {"node": _bare_query() | {"select_list": [expression | {"alias": ""}]}}
    document = json.dumps({"error": False, "statements": [query]})
    return _scalar("SELECT json_deserialize_sql(?)", document).removeprefix("SELECT ")


@cache
def functions() -> dict[str, list[Overload]]:
    query = (
        "SELECT lower(function_name), function_type, stability, macro_definition, parameter_types "
        "FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro', 'aggregate', 'window')"
    )
    found = defaultdict(list)
    with _cursor() as cursor:
        for name, *facts in cursor.execute(query).fetchall():
            found[name].append(Overload(*facts))
    return dict(found)


def _relation(cursor: Any, expressions: Sequence[str], table: pa.Table) -> Any:
    named = (f"{expression} AS result_{number}" for number, expression in enumerate(expressions))
    # Given a table and not its stream, DuckDB would import `pyarrow.dataset`, and with it pandas.
    return cursor.from_arrow(table.__arrow_c_stream__()).project(", ".join(named))


def types_of(expressions: Sequence[str], table: pa.Table) -> list[str]:
    with _cursor() as cursor:
        return list(map(str, _relation(cursor, expressions, table).types))


def find_type(expression: Node, table: pa.Table) -> str | None:
    """Return the SQL type of `expression` over `table`, or None if it does not bind."""
    try:
        return types_of([text_of(expression)], table)[0]
    except SqlError:
        return None


def evaluate(expressions: Sequence[str], table: pa.Table) -> list[pa.Array]:
    """A column for each expression, with a value for each row. A call costs about a millisecond."""
    with _cursor() as cursor:
        result = _relation(cursor, expressions, table).to_arrow_table()
    assert result.num_rows == table.num_rows, "an expression must give one value for each row"
    return [column.combine_chunks() for column in result.columns]
