"""What the values at each path of some JSON look like, and such values as an Arrow column."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_beam.batches.nesting import MAX_DEPTH, lists_of_sizes
from tfr_beam.errors import quoted
from tfr_beam.schema.layout import FEATURE_LISTS, Key
from tfr_beam.tables.cells import NUMBERS, Cell, Spelled, as_numbers
from tfr_beam.tables.number_traits import NOT_INT64, PAST_DOUBLE, compute_traits
from tfr_beam.tables.source import Fault
from tfr_beam.tables.spellings import Spelling, spellings_of
from tfr_beam.tables.text import NOT_UTF8

_WORDS = ("NaN", "Infinity", "-Infinity")  # As our own JSON spells them.
_LISTS = Key(FEATURE_LISTS, True)  # Stands for the object of feature lists, by its identity.
_SQL_TYPES = {pa.bool_(): "BOOLEAN", pa.int64(): "BIGINT", pa.float64(): "DOUBLE"}


class Number(str):
    """A number as it was typed."""

    __slots__ = ()


class NotARow(Exception):
    """A line that is not one JSON object."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name, last in zip(names, [*result, None], strict=False) if name != last)
        raise NotARow(f"it has the key {quoted(twice)} twice")
    return result


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Number, parse_int=Number, parse_constant=Number
)


def parse_row(line: bytes) -> dict[str, Any]:
    try:
        row = _DECODER.decode(line.decode())
        if b"\\ud" in line or b"\\uD" in line:
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        raise NotARow(NOT_UTF8) from None
    except UnicodeEncodeError:
        raise NotARow("its text has a lone surrogate, which is not Unicode") from None
    except json.JSONDecodeError as error:
        raise NotARow(
            f"it is not JSON: {error.msg.removesuffix(' at').lower()} at character {error.pos + 1:,}"
        ) from None
    except RecursionError:
        raise NotARow(f"it is nested over the limit of {MAX_DEPTH} levels") from None
    if not isinstance(row, dict):
        raise NotARow("it is not a JSON object")
    return row


def _is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def _bytes_of(value: dict[str, Any]) -> bytes | None:
    try:
        return base64.b64decode(value["b64"], validate=True) if _is_base64(value) else None
    except ValueError:
        return None


def depth_of(value: Any) -> int:
    depth, level = 0, [value]
    while level := [its for its in level if isinstance(its, dict | list)]:
        depth += 1
        level = [item for its in level for item in (its.values() if isinstance(its, dict) else its)]
    return depth


def _spelled(values: Sequence[Any], numbers: pa.Array) -> Iterator[tuple[Spelling, str]]:
    """`numbers` has the text of the numbers among `values`."""
    for spelling, number in zip(spellings_of(numbers).tolist(), numbers.to_pylist(), strict=True):
        yield Spelling.POINT if spelling == Spelling.WORD else Spelling(spelling), number
    for value in values:
        if type(value) is str:
            yield Spelling.WORD if value in _WORDS else Spelling.TEXT, value
        elif type(value) is bool:
            yield Spelling.BOOLEAN, json.dumps(value)
        elif _is_base64(value):
            yield Spelling.BYTES, value["b64"]


@dataclass
class Shape:
    """The values at one path: the single ones, the items of lists, and the fields of objects."""

    spelled: Spelled = field(default_factory=Spelled)
    item: "Shape | None" = None
    fields: "dict[str, Shape] | None" = None
    # These are set on the leaves once all is surveyed.
    kind: pa.DataType = field(default_factory=pa.null)
    may_round: bool = False

    def note(self, values: Sequence[Any], path: str, row: int, is_row: bool = False) -> None:
        numbers = pa.array([value for value in values if type(value) is Number], pa.string())
        self.spelled.traits |= compute_traits(numbers)
        for spelling, text in _spelled(() if is_row else values, numbers):
            if spelling not in self.spelled.firsts:
                self.spelled.note(spelling, Cell(path, row, str(text[:80])))
        if lists := [its for its in values if type(its) is list]:
            self.item = self.item or Shape()
            self.item.note([item for its in lists for item in its], path, row)
        for value in (its for its in values if type(its) is dict and (is_row or not _is_base64(its))):
            fields = self.fields = self.fields or {}
            for name, its in value.items():
                (fields.get(name) or fields.setdefault(name, Shape())).note([its], path, row)

    def add(self, later: "Shape", rows_before: int = 0) -> None:
        self.spelled.add(later.spelled, rows_before)
        if later.item:
            self.item = self.item or Shape()
            self.item.add(later.item, rows_before)
        if later.fields is not None:
            self.fields = self.fields or {}
            for name, its in later.fields.items():
                self.fields.setdefault(name, Shape()).add(its, rows_before)

    def is_mixed(self) -> bool:
        """Whether, here or below, there is more than one of single values, lists and objects."""
        forms = bool(self.spelled.firsts) + (self.item is not None) + (self.fields is not None)
        return forms > 1 or any(its.is_mixed() for its in [self.item, *(self.fields or {}).values()] if its)

    def unmix(self) -> None:
        """Beside lists, a value is a list of one. Beside objects with fields, it is a bad record."""
        if self.item:
            self.item.add(Shape(self.spelled, None, self.fields))
            self.spelled, self.fields = Spelled(), None
            self.item.unmix()
        elif self.fields:
            self.spelled = Spelled()
            for its in self.fields.values():
                its.unmix()
        elif self.spelled.firsts:
            self.fields = None

    def children(self, key: Key | None) -> Iterator[tuple[str, "Shape", Key | None]]:
        """Each field, with the feature that it is, or begins the name of. A row has no key."""
        for name, its in (self.fields or {}).items():
            if key is None:
                holds_lists = name.rstrip("_") == FEATURE_LISTS and its.fields is not None
                yield name, its, _LISTS if holds_lists else Key(name)
            else:
                yield name, its, Key(name, True) if key is _LISTS else key._replace(name=f"{key.name}/{name}")

    def leaves(self, key: Key | None = None) -> Iterator[tuple[Key, "Shape"]]:
        if self.item:
            yield from self.item.leaves(key)
        elif self.fields is None and key is not None:
            yield key, self
        for _, its, its_key in self.children(key):
            yield from its.leaves(its_key)

    def count_columns(self) -> int:
        """Return the count of leaves at or below this path."""
        if self.item:
            return self.item.count_columns()
        return 1 if self.fields is None else sum(shape.count_columns() for shape in self.fields.values())

    def is_plain(self) -> bool:
        """For a leaf: whether any parser gives its values as they are."""
        spellings = self.spelled.firsts.keys()
        # A parser converts `2.0` to an integer through a double.
        is_exact = not self.spelled.traits & (NOT_INT64 | PAST_DOUBLE)
        whole_floats = {Spelling.POINT, Spelling.POWER} if is_exact else set()
        plain = {
            pa.bool_(): {Spelling.BOOLEAN},
            pa.int64(): {Spelling.SMALL, Spelling.LARGE, *whole_floats},
            pa.float64(): {*NUMBERS, Spelling.WORD} - {Spelling.HUGE, Spelling.EXTREME},
            pa.string(): {Spelling.TEXT, Spelling.WORD},
        }
        return not spellings or (spellings <= plain.get(self.kind, set()) and not self.may_round)

    def structure(self) -> Any:
        """As DuckDB's `json_transform` takes it, or None if no value is under it."""
        if self.item:
            return (item := self.item.structure()) and [item]
        if self.fields is None:
            return _SQL_TYPES.get(self.kind, "VARCHAR")
        return {name: its for name, shape in self.fields.items() if (its := shape.structure())} or None

    def column(
        self, values: list[Any], rows: Sequence[int], key: Key | None, faults: list[Fault]
    ) -> pa.Array:
        """Each value is in the row at the same position of `rows`."""

        def blame(at: int, reason: str, inexact: bool = False) -> None:
            keys = [key for key, _ in self.leaves(key)]
            faults.extend(Fault(rows[at], its, reason, inexact) for its in keys)

        if self.item:
            lists = [its if its is None or type(its) is list else [its] for its in values]
            item_rows = np.repeat(rows, [len(its or ()) for its in lists]).tolist() if lists else []
            items = self.item.column([item for its in lists for item in its or ()], item_rows, key, faults)
            return lists_of_sizes([None if its is None else len(its) for its in lists], items)
        if self.fields is None:
            return self._leaf(values, blame)
        objects = [its if type(its) is dict and its.keys() <= self.fields.keys() else None for its in values]
        for at in (at for at, its in enumerate(objects) if its is None and values[at] is not None):
            blame(at, "other rows have an object here, and this one has not")
        arrays = {
            name: shape.column([its.get(name) if its else None for its in objects], rows, its_key, faults)
            for name, shape, its_key in self.children(key)
        }
        if not arrays:
            return pa.array([None if its is None else {} for its in objects], pa.struct([]))
        mask = pa.array([its is None for its in objects], pa.bool_())
        return pa.StructArray.from_arrays(list(arrays.values()), list(arrays), mask=mask)

    def _leaf(self, values: list[Any], blame: Callable[..., None]) -> pa.Array:
        is_text = self.kind in (pa.string(), pa.binary())
        for at, value in enumerate(values):
            if type(value) is bool and self.kind != pa.bool_():
                values[at] = json.dumps(value if is_text else int(value))
            elif type(value) is dict:
                values[at] = _bytes_of(value) if self.kind == pa.binary() else None
                if values[at] is None:
                    blame(at, "expected a single value, found an object or base64 that is not valid")
        if is_text or self.kind in (pa.bool_(), pa.null()):
            return pa.array(values, self.kind)
        return as_numbers(pa.array(values, pa.string()), self.kind, False, self.may_round, blame)
