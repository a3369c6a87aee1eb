"""What encoding learns about each feature, in a form that can be merged across workers."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.layout import Key, Kind
from tfr_beam.schema.shapes import FeatureShape


class Attribute(Enum):
    """A property of a feature on which all its rows must agree."""

    KIND = auto()  # The `Kind` that was chosen with no schema.
    IS_DATE = auto()  # Whether its times are dates or timestamps.
    SHAPE = auto()  # Its `FeatureShape`.
    HAS_UNTYPED_EMPTY = auto()  # An empty list was encoded before the feature's kind was known.
    HAS_NULL_STEP = auto()  # A feature list has a null step, which is stored with no kind.


class Fact(NamedTuple):
    attribute: Attribute
    key: Key
    value: Any


def make_kind_error(key: Key, kinds: Iterable[Kind]) -> DataError:
    """Build the error for a feature whose values have two or more `kinds`."""
    first, second, *_ = sorted(kinds, reverse=True)
    return DataError(
        f"feature {quoted(str(key))} has both {first} and {second} values; "
        "say which it is with `schema=`, or give it one type"
    )


def make_shape_error(key: Key, first: FeatureShape, second: FeatureShape) -> DataError:
    """Build the error for a feature that has two shapes which cannot be merged."""
    return DataError(
        f"feature {quoted(str(key))} has both the shapes {first} and {second}, which could not be told apart "
        "once stored; pad its values to one shape below the first dimension, or flatten them"
    )


def _merge_kinds(key: Key, first: Kind, second: Kind) -> Kind:
    raise make_kind_error(key, (first, second))


def _merge_time_units(key: Key, first: bool, second: bool) -> bool:
    raise DataError(f"feature {quoted(str(key))} has both dates and timestamps; give it one type")


def _merge_shapes(key: Key, first: FeatureShape, second: FeatureShape) -> FeatureShape:
    if (merged := first.merge(second)) is None:
        raise make_shape_error(key, first, second)
    return merged


# How two unequal values of an attribute are merged. The other attributes are only ever True.
_MERGE_FUNCTIONS: dict[Attribute, Callable[[Key, Any, Any], Any]] = {
    Attribute.KIND: _merge_kinds,
    Attribute.IS_DATE: _merge_time_units,
    Attribute.SHAPE: _merge_shapes,
}


class EncodingProfile:
    """The attributes of each feature. `facts` logs every change, so that a worker can emit only new ones."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        """Merge `facts`, which may come from many workers. Raises `DataError` if two conflict."""
        self._values: dict[Attribute, dict[Key, Any]] = {attribute: {} for attribute in Attribute}
        self.facts: list[Fact] = []
        for fact in facts:
            self.add(*fact)

    def __getitem__(self, attribute: Attribute) -> dict[Key, Any]:
        return self._values[attribute]

    def add(self, attribute: Attribute, key: Key, value: Any = True) -> None:
        """Record an attribute of a feature. Raises `DataError` if it conflicts with an earlier value."""
        values = self._values[attribute]
        if (previous := values.get(key)) not in (None, value):
            value = _MERGE_FUNCTIONS[attribute](key, previous, value)
        if value != previous:
            values[key] = value
            self.facts.append(Fact(attribute, key, value))

    def get_nested_shapes(self) -> dict[Key, FeatureShape]:
        """Return the shapes that only a schema can restore."""
        return {key: shape for key, shape in self[Attribute.SHAPE].items() if shape.is_nested}

    def has_untyped_lists(self) -> bool:
        """Return whether a feature has had empty lists, and still has no kind."""
        return not self[Attribute.HAS_UNTYPED_EMPTY].keys() <= self[Attribute.KIND].keys()

    def get_late_kinds(self) -> dict[Key, Kind]:
        """Return the kind of each feature that had empty lists encoded before that kind was known.

        Raises:
            DataError: Such a feature list also has null steps, which are stored just as those lists are.
        """
        kinds = self[Attribute.KIND]
        late_kinds = {key: kinds[key] for key in self[Attribute.HAS_UNTYPED_EMPTY] if key in kinds}
        if ambiguous_keys := late_kinds.keys() & self[Attribute.HAS_NULL_STEP].keys():
            raise DataError(
                f"feature {quoted(str(min(ambiguous_keys)))} has null steps, and empty steps that come "
                "before any value shows its kind; give its kind with `schema=`"
            )
        return late_kinds
