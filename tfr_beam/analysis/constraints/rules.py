"""The constraints of a schema as a flat list of rules, with TensorFlow Data Validation's meaning of each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.analysis.constraints.absence import AbsencePolicy
from tfr_beam.errors import DataError, counted, quoted
from tfr_beam.schema.from_schema import declared
from tfr_beam.schema.layout import Column, Key, Kind, Layout
from tfr_beam.schema.loading import Schema

NO_LABEL = -1  # What TFDS stores for a record whose class is not known.
_DOMAINS = ("string_domain", "int_domain", "float_domain")  # A feature can name one of these in its schema.
# The fields that are checked here, or that constrain nothing. Any other that is set is named as not checked.
_KNOWN_OF_A_SCHEMA = {
    *_DOMAINS,
    *("feature", "default_environment", "annotation", "tensor_representation_group"),
    "represent_variable_length_as_ragged",
}
_KNOWN_OF_A_STRUCT = {"name", "type", "deprecated", "lifecycle_stage", "annotation", "struct_domain"}
_KNOWN_OF_A_FEATURE = {
    *_DOMAINS,
    *_KNOWN_OF_A_STRUCT,
    *("presence", "shape", "value_count", "value_counts", "domain", "bool_domain"),
    *("distribution_constraints", "in_environment", "not_in_environment"),
}


class Check(IntEnum):
    """What a rule looks at. A feature has at most one rule of each."""

    MIN_FRACTION = 0  # Whether each record has the feature.
    MIN_COUNT = 1
    STEP_COUNT = 2  # How many steps a feature list has.
    VALUE_COUNT = 3  # How many values a feature, or one step, has.
    SHAPE = 4
    INTEGERS = 5  # Each value, from here on. Numbers can also be stored as text.
    FLOATS = 6
    NOT_NAN = 7
    NOT_INFINITE = 8
    ZERO_OR_ONE = 9  # For floats. The same for integers is a range.
    WORDS = 10


@dataclass(frozen=True)
class Rule:
    """One constraint on one feature. `text` names it in a message, and a bound that is None is not set."""

    key: Key
    kind: Kind
    check: Check
    text: str
    low: float | None = None
    high: float | None = None
    words: frozenset[bytes] = frozenset()
    least_share: float = 1.0  # This share of what it looks at must pass.
    least_count: int = 0  # And so many.
    every_step: bool = False  # A step with no kind counts as one of no values, and is not passed over.

    @property
    def can_fail(self) -> bool:
        """Whether any data could break this rule."""
        is_count = self.check in (Check.STEP_COUNT, Check.VALUE_COUNT)
        if is_count and self.high is None and (self.low or 0) <= 0:
            return False
        return self.least_share > 0 or self.least_count > 0


@dataclass(frozen=True)
class Constraints:
    """The `rules` of one schema, and the kinds of constraint in it that are `unchecked`.

    `layout` is the schema's, less the shapes that the rules cover, so that no fault is reported twice.
    `features` has every feature that is in use, including those without rules.
    """

    rules: tuple[Rule, ...]
    unchecked: frozenset[str]
    layout: Layout
    features: Mapping[Key, AbsencePolicy]

    def without(self, partition_keys: set[Key]) -> "Constraints":
        """Those keys are not in the records, so no record could break a rule on them."""
        named = {
            f"the partition key {quoted(rule.key.name)}" for rule in self.rules if rule.key in partition_keys
        }
        rules = tuple(rule for rule in self.rules if rule.key not in partition_keys)
        features = {key: policy for key, policy in self.features.items() if key not in partition_keys}
        return replace(self, rules=rules, unchecked=self.unchecked | named, features=features)


def _bounds(message: Any) -> tuple[Any, Any]:
    low, high = (getattr(message, name) if message.HasField(name) else None for name in ("min", "max"))
    return low, high


def _in_words(low: float | None, high: float | None) -> str:
    first, last = (str(np.float32(its) if isinstance(its, float) else its) for its in (low, high))
    if low is None:
        return "" if high is None else f" (at most {last})"
    if high is None:
        return f" (at least {first})"
    return f" (exactly {first})" if low == high else f" ({first} to {last})"


def _other_fields(message: Any, known: set[str]) -> set[str]:
    return {field.name for field, _ in message.ListFields()} - known


def _has_unknown_fields(schema: Schema) -> bool:
    known = schema_pb2.Schema()
    known.CopyFrom(schema)
    known.DiscardUnknownFields()
    return bool(known.ByteSize() != schema.ByteSize())


def _depends_on_environment(feature: Any) -> bool:
    return bool(feature.in_environment or feature.not_in_environment)


class _SchemaReader:
    """Makes the rules of one Schema, and notes what it makes none for, and what is invalid."""

    def __init__(self, schema: Schema) -> None:
        self.unchecked = _other_fields(schema, _KNOWN_OF_A_SCHEMA)
        self.errors: list[str] = []
        self._named = {its.name: (field, its) for field in _DOMAINS[::-1] for its in getattr(schema, field)}
        self._words_by_name: dict[str, frozenset[bytes]] = {}  # Many features can share one large domain.
        self._in_some_environments: set[Key] = set()
        used_domains = {feature.domain for _, feature, _ in declared(schema)}
        self.unchecked |= {
            f"the domain {quoted(name)}, which no feature uses" for name in self._named.keys() - used_domains
        }
        if _has_unknown_fields(schema):
            self.unchecked.add("schema fields that this version does not know")
        for struct in (feature for feature in schema.feature if feature.type == schema_pb2.STRUCT):
            self.unchecked |= {f"{name} of a STRUCT" for name in _other_fields(struct, _KNOWN_OF_A_STRUCT)}
            self.unchecked |= _other_fields(struct.struct_domain, {"feature"})
            if _depends_on_environment(struct):
                self._in_some_environments |= {Key(its.name, True) for its in struct.struct_domain.feature}

    def rules(self, feature: Any, column: Column) -> Iterator[Rule]:
        self.unchecked |= _other_fields(feature, _KNOWN_OF_A_FEATURE)
        yield from self._presence(feature, column)
        yield from self._value_counts(feature, column)
        yield from self._shape(feature, column)
        yield from self._domain(feature, column)

    def add_error(self, key: Key, reason: str) -> None:
        self.errors.append(f"feature {quoted(str(key))}: {reason}")

    def get_absence_policy(self, feature: Any, column: Column, rules: list[Rule]) -> AbsencePolicy:
        checks = {rule.check for rule in rules if rule.can_fail}
        if checks & {Check.MIN_FRACTION, Check.MIN_COUNT}:
            return AbsencePolicy.IGNORE
        is_declared_optional = (
            feature.HasField("presence")
            or column.default is not None
            or _depends_on_environment(feature)
            or column.key in self._in_some_environments
        )
        if is_declared_optional or not checks:
            return AbsencePolicy.LIST
        has_domain = max(checks) >= Check.INTEGERS
        return AbsencePolicy.ERROR_IF_ANY_UNDECLARED if has_domain else AbsencePolicy.ERROR_IF_SIMILAR_NAME

    def _presence(self, feature: Any, column: Column) -> Iterator[Rule]:
        fraction, count = feature.presence.min_fraction, feature.presence.min_count
        if _depends_on_environment(feature) or column.key in self._in_some_environments:
            if fraction > 0 or count > 0:
                self.unchecked.add("the presence of features that depend on an environment")
            return
        if fraction > 0:
            yield _rule(column, Check.MIN_FRACTION, f"min_fraction ({fraction:.7})", least_share=fraction)
        if count > 0:
            yield _rule(column, Check.MIN_COUNT, f"min_count ({count:,})", least_share=0, least_count=count)

    def _value_counts(self, feature: Any, column: Column) -> Iterator[Rule]:
        """A lone `value_count` of a feature list is that of each step, as inference writes it."""
        field, levels = "value_count", {Check.VALUE_COUNT: feature.value_count}
        if given := feature.value_counts.value_count:
            checks = [Check.STEP_COUNT, Check.VALUE_COUNT] if column.key.in_lists else [Check.VALUE_COUNT]
            if len(given) != len(checks):
                reason = f"value_counts has {counted(len(given), 'level')}, but the feature has {len(checks)}"
                self.add_error(column.key, reason)
                return
            field, levels = "value_counts", dict(zip(checks, given, strict=True))
        for check, level in levels.items():
            if (bounds := _bounds(level)) != (None, None):
                yield _rule(column, check, field + _in_words(*bounds), *bounds)

    def _shape(self, feature: Any, column: Column) -> Iterator[Rule]:
        """A tensor representation can give a shape to a feature that has none of its own."""
        shape = [dim.size for dim in feature.shape.dim] if feature.HasField("shape") else column.shape
        if shape is not None and min(shape, default=0) < 0:
            self.unchecked.add("shapes with a dimension of unknown size")
        elif shape is not None:
            size, every_step = math.prod(shape), column.key.in_lists and not column.optional
            text = f"shape {list(shape)} ({counted(size, 'value')})"
            yield _rule(column, Check.SHAPE, text, size, size, every_step=every_step and not column.default)

    def _domain(self, feature: Any, column: Column) -> Iterator[Rule]:
        field = feature.WhichOneof("domain_info")
        if field == "domain" and feature.domain not in self._named:
            self.add_error(column.key, f"the schema does not define the domain {quoted(feature.domain)}")
            return
        if field is None and feature.distribution_constraints.HasField("min_domain_mass"):
            self.add_error(column.key, "min_domain_mass requires a domain")
        if field not in (*_DOMAINS, "domain", "bool_domain"):
            return
        field, domain = self._named[feature.domain] if field == "domain" else (field, getattr(feature, field))
        mass = feature.distribution_constraints.min_domain_mass
        for rule in self._of_domain(field, domain, feature.domain, column):
            is_lenient = mass < 1 and rule.check not in (Check.NOT_NAN, Check.NOT_INFINITE)
            text = f"{rule.text} with min_domain_mass {mass:.7}"
            yield replace(rule, text=text, least_share=mass) if is_lenient else rule

    def _of_domain(self, field: str, domain: Any, name: str, column: Column) -> Iterator[Rule]:
        """`name` is empty for a domain that is written inside its feature."""
        match field, column.kind:
            case "string_domain", Kind.BYTES:
                words = self._words_by_name.get(name) or frozenset(map(str.encode, domain.value))
                if name:
                    self._words_by_name[name] = words
                text = f"string_domain{f' {quoted(name)}' if name else ''} ({counted(len(words), 'value')})"
                yield _rule(column, Check.WORDS, text, words=words)
            case "int_domain", Kind.INT64 | Kind.BYTES:
                yield from _range(column, Check.INTEGERS, field, domain)
            case "float_domain", Kind.FLOAT | Kind.BYTES:
                if math.isnan(domain.min) or math.isnan(domain.max):
                    self.add_error(column.key, "float_domain has a bound that is NaN")
                yield from _range(column, Check.FLOATS, field, domain)
                if domain.disallow_nan:
                    yield _rule(column, Check.NOT_NAN, "disallow_nan")
                if domain.disallow_inf:
                    yield _rule(column, Check.NOT_INFINITE, "disallow_inf")
                self.unchecked |= {"embedding_dim"} if domain.embedding_dim else set()
            case "bool_domain", Kind.BYTES:
                given = [
                    getattr(domain, its) for its in ("true_value", "false_value") if domain.HasField(its)
                ]
                text = f"bool_domain ({' or '.join(map(quoted, given)) or 'no values'})"
                yield _rule(column, Check.WORDS, text, words=frozenset(map(str.encode, given)))
            case "bool_domain", _:
                check = Check.INTEGERS if column.kind == Kind.INT64 else Check.ZERO_OR_ONE
                yield _rule(column, check, "bool_domain (0 or 1)", 0, 1)
            case _ if _other_fields(domain, {"name", "is_categorical"}):
                type_name = "INT" if column.kind == Kind.INT64 else "FLOAT"
                reason = f"{field} does not apply to type {type_name}; use {type_name.lower()}_domain"
                self.add_error(column.key, reason)


def _rule(column: Column, check: Check, text: str, *bounds: Any, **more: Any) -> Rule:
    return Rule(column.key, column.kind, check, text, *bounds, **more)


def _range(column: Column, check: Check, field: str, domain: Any) -> Iterator[Rule]:
    """With no bounds, a domain of numbers still says of text that it must spell one."""
    if (bounds := _bounds(domain)) != (None, None) or column.kind == Kind.BYTES:
        yield _rule(column, check, field + _in_words(*bounds), *bounds)


def _covers(rule: Rule, column: Column) -> bool:
    """Whether a rule catches every count of values that the decoder would refuse."""
    if column.shape is not None:
        return rule.check == Check.SHAPE and rule.low == math.prod(column.shape)
    return column.unwrapped and rule.check == Check.VALUE_COUNT and rule.high in (0, 1)


def _of_schema(schema: Schema, layout: Layout) -> Constraints:
    reader, columns = _SchemaReader(schema), {column.key: column for column in layout.columns}
    rules_by_key: dict[Key, list[Rule]] = {}
    policies = {}
    for key, feature, in_use in declared(schema):
        if not in_use or key not in columns:
            continue
        feature_rules = list(reader.rules(feature, columns[key]))
        if not set(rules_by_key.get(key, ())).issubset(feature_rules):  # The last declaration is used.
            reader.add_error(key, "it is declared twice with different constraints; merge the declarations")
        rules_by_key[key] = feature_rules
        policies[key] = reader.get_absence_policy(feature, columns[key], feature_rules)
    if reader.errors:
        raise DataError("the schema has invalid constraints:", reader.errors)
    rules = [rule for feature_rules in rules_by_key.values() for rule in feature_rules]
    for rule in rules:
        if _covers(rule, column := columns[rule.key]):
            columns[rule.key] = replace(column, shape=None, optional=True, default=None, unwrapped=False)
    return Constraints(
        tuple(rules), frozenset(reader.unchecked), replace(layout, columns=tuple(columns.values())), policies
    )


def _of_tfds(layout: Layout) -> Constraints:
    """Decoding already holds records to the shapes of a `features.json`. What is left is its labels."""
    rules = [
        _rule(column, Check.INTEGERS, f"num_classes ({count:,})", NO_LABEL, count - 1)
        for column in layout.columns
        if (count := column.num_classes)
    ]
    policies = {column.key: AbsencePolicy.LIST for column in layout.columns}
    return Constraints(tuple(rules), frozenset({"what images, audio and video hold"}), layout, policies)


def constraints_of(layout: Layout) -> Constraints:
    """Return the constraints of the Schema or the `features.json` that `layout` was made from.

    Raises:
        DataError: A constraint cannot apply to its feature.
    """
    if layout.schema is None:
        return _of_tfds(layout)
    return _of_schema(schema_pb2.Schema.FromString(layout.schema), layout)
