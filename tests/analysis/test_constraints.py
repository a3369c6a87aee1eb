"""The checker against a plain reference that reads the Schema and protobuf's values by itself."""

import math
import random
import re
import struct

import pytest
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from tests.support.data import example, frames, put, schema
from tfr_beam.analysis.constraints.checker import Checker
from tfr_beam.analysis.constraints.rules import constraints_of
from tfr_beam.analysis.constraints.tally import broken_rules, merged
from tfr_beam.errors import DataError, Place
from tfr_beam.records.block import Block
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.sources import as_layout
from tfr_beam.storage.filesystem import local_entry

POOLS = {
    "INT": [-(2**63), -1, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1],
    "FLOAT": [-math.inf, -1.0, -0.0, 0.1, 0.5, 1.0, 3.0, math.inf, math.nan],
    "BYTES": [b"", b"a", b"b", b"0", b"-1", b"2", b"0.1", b"nan", b"inf", b"\xff", b"9" * 19],
}
EMPTY = {"INT": int, "FLOAT": float, "BYTES": bytes}


def as_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def random_bounds(rng, pool):
    return " ".join(f"{end}: {rng.choice(pool)}" for end in ("min", "max") if rng.random() < 0.6)


def random_feature(rng, name, kind, in_lists):
    ints = f"int_domain {{ {random_bounds(rng, POOLS['INT'])} }}"
    flags = " ".join(f"disallow_{what}: {rng.choice(['true', 'false'])}" for what in ("nan", "inf"))
    floats = f"float_domain {{ {random_bounds(rng, [-1, 0, 0.1, 1])} {flags} }}"
    words = ["domain: 'shared'", "string_domain { value: 'b' value: '' }", "bool_domain { true_value: 'a' }"]
    domains = {"INT": [ints, "bool_domain {}"], "FLOAT": [floats, "bool_domain {}"]}
    levels = [f"value_count {{ {random_bounds(rng, range(4))} }}" for _ in range(1 + in_lists)]
    choices = [
        domains.get(kind, [ints, floats, *words]),
        [levels[0], f"value_counts {{ {' '.join(levels)} }}", "shape { dim { size: 2 } }"],
        [f"presence {{ min_fraction: {rng.choice([0, 0.5, 0.9])} min_count: {rng.choice([0, 1, 20])} }}"],
        [f"distribution_constraints {{ min_domain_mass: {rng.choice([0, 0.2, 0.5, 1])} }}"],
    ]
    domain, counts, presence, mass = (rng.choice([*options, ""]) for options in choices)
    return f"feature {{ name: '{name}' type: {kind} {domain} {counts} {presence} {domain and mass} }}"


def random_values(rng, kind):
    return None if rng.random() < 0.1 else rng.choices(POOLS[kind], k=rng.randrange(4)) or EMPTY[kind]


def within(value, bounds):
    too_low = bounds.HasField("min") and value < bounds.min
    return not (too_low or (bounds.HasField("max") and value > bounds.max))


def as_number(value, convert):
    try:
        return convert(value)
    except ValueError:
        return None


def checks_of_values(feature):
    """For each constraint on values: how its line begins, whether a value passes, and the share that must."""
    mass = feature.distribution_constraints.min_domain_mass
    match feature.WhichOneof("domain_info"):
        case "domain":
            yield "string_domain", lambda v: v in (b"a", b"0"), mass
        case "string_domain":
            yield "string_domain", lambda v: v in (b"b", b""), mass
        case "bool_domain":
            yield "bool_domain", lambda v: v in (0, 1, b"a"), mass
        case "int_domain":
            ints = feature.int_domain
            yield (
                "int_domain",
                lambda v: (n := as_number(v, int)) is not None and n < 2**63 and within(n, ints),
                mass,
            )
        case "float_domain":
            floats = feature.float_domain
            yield (
                "float_domain",
                lambda v: (n := as_number(v, float)) is not None and within(as_float32(n), floats),
                mass,
            )
            if floats.disallow_nan:
                yield "disallow_nan", lambda v: not math.isnan(as_number(v, float) or 0), 1
            if floats.disallow_inf:
                yield "disallow_inf", lambda v: not math.isinf(as_number(v, float) or 0), 1


def stored(payload, name, in_lists):
    """The lists of values of one feature, with None for a step of no kind. None if the feature is missing."""
    record = tf.train.SequenceExample.FromString(payload)
    found = record.feature_lists.feature_list if in_lists else record.context.feature
    if name not in found or not (in_lists or found[name].WhichOneof("kind")):
        return None
    steps = found[name].feature if in_lists else [found[name]]
    return [list(getattr(its, kind).value) if (kind := its.WhichOneof("kind")) else None for its in steps]


def reference(feature, in_lists, placed):
    """For each broken constraint: how its line begins, the counts in it, and how it ends."""
    records = [(place, stored(payload, feature.name, in_lists)) for place, payload in placed]
    missing = [place for place, steps in records if steps is None]
    present = len(records) - len(missing)
    for name, found in (("min_fraction", present / len(records)), ("min_count", present)):
        if found < getattr(feature.presence, name):
            yield name, f"in {present} of {len(records)} ", str(missing[0]) if missing else ""
    steps = [(place, step) for place, its in records for step in its or () if step is not None]
    levels = feature.value_counts.value_count or [feature.value_count]
    verdicts = []
    if len(levels) == 2:
        verdicts.append(
            ("value_count", [(p, within(len(s), levels[0])) for p, s in records if s is not None], 1)
        )
    verdicts.append(("value_count", [(place, within(len(step), levels[-1])) for place, step in steps], 1))
    if feature.HasField("shape"):
        verdicts.append(("shape", [(place, len(step) == 2) for place, step in steps], 1))
    for name, passes, share in checks_of_values(feature):
        verdicts.append((name, [(place, passes(value)) for place, step in steps for value in step], share))
    for name, results, share in verdicts:
        failed = [place for place, passed in results if not passed]
        if failed and (len(results) - len(failed)) / len(results) < share:
            yield name, f"by {len(failed)} of {len(results)} ", str(failed[0])


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_with_plain_python_however_the_input_is_divided(tmp_path, seed):
    rng = random.Random(seed)
    kinds = {f"f{number}": rng.choice(list(POOLS)) for number in range(8)}
    features, lists = (
        " ".join(random_feature(rng, name, kind, in_lists) for name, kind in kinds.items())
        for in_lists in (0, 1)
    )
    stated = schema(
        f"{features} feature {{ name: 's' type: STRUCT struct_domain {{ {lists} }} }}"
        "string_domain { name: 'shared' value: 'a' value: '0' }"
    )
    placed, blocks, paths = [], [], [tmp_path / "z", tmp_path / "a"]
    for number, path in enumerate(paths):
        payloads = [
            example(
                {name: random_values(rng, kind) for name, kind in kinds.items() if rng.random() < 0.8},
                {
                    name: [random_values(rng, kind) for _ in range(rng.randrange(4))]
                    for name, kind in kinds.items()
                    if rng.random() < 0.7
                },
            )
            for _ in range(rng.randint(2, 20))
        ]
        placed += [(Place(str(path), len(frames(payloads[:n]))), its) for n, its in enumerate(payloads)]
        [block], cut = (
            read_blocks(local_entry(str(put(path, frames(payloads))))),
            rng.randrange(1, len(payloads)),
        )
        blocks += [(block.cut(0, cut), number), (block.cut(cut, len(block)), number)]
    rng.shuffle(blocks)
    rules = constraints_of(as_layout(stated)).rules
    checker = Checker(rules)
    lines = list(broken_rules(rules, merged(checker.tally(*its) for its in blocks), list(map(str, paths))))
    expected = [
        (f"feature '{'feature_lists.' * in_lists}{feature.name}': {name}", counts, place)
        for in_lists, group in enumerate([stated.feature[:-1], stated.feature[-1].struct_domain.feature])
        for feature in group
        for name, counts, place in reference(feature, in_lists, placed)
    ]
    assert len(lines) == len(expected)
    for line, (start, counts, place) in zip(lines, expected, strict=True):
        assert line.startswith(start) and counts in line and line.endswith(place)


def broken(text, payloads):
    rules = constraints_of(as_layout(schema(text))).rules
    return list(broken_rules(rules, Checker(rules).tally(Block.of(payloads), 0), ["file"]))


def test_a_share_that_is_exactly_met():
    text = """feature { name: 'x' type: BYTES string_domain { value: 'a' }
                        distribution_constraints { min_domain_mass: 0.9 } }
              feature { name: 'y' type: INT presence { min_fraction: 0.10000000149 } }"""
    assert broken(text, [example(x="a")] * 9 + [example(x="b", y=1)]) == []
    assert len(broken(text, [example(x="a")] * 9 + [example(x="b", y=1), example(x="b")])) == 2


def test_a_required_shape_holds_for_every_step():
    text = """feature { name: 's' type: STRUCT struct_domain {
                  feature { name: 'x' type: INT shape {} presence { min_fraction: 1 } } } }"""
    assert broken(text, [example({}, {"x": [1, None]})]) == [
        "feature 'feature_lists.x': shape [] (1 value) is broken by 1 of 2 steps; "
        "first by 0 values at file, offset 0"
    ]


def test_what_has_no_rule_is_named():
    stated = schema("""
        feature { name: 'a' type: BYTES unique_constraints { max: 1 } drift_comparator {} }
        feature { name: 'b' type: FLOAT shape { dim { size: -1 } } }
        feature { name: 'c' type: BYTES image_domain {} }
        int_domain { name: 'spare' max: 1 }
        feature { name: 'd' type: INT lifecycle_stage: PLANNED presence { min_count: 1 } skew_comparator {} }
        feature { name: 'e' type: INT in_environment: 'TRAINING' presence { min_count: 1 } }
        dataset_constraints { min_examples_count: 5 }""")
    stated.feature.add(name="s", type=schema_pb2.STRUCT).presence.min_count = 1
    constraints = constraints_of(as_layout(stated))
    assert constraints.rules == ()
    assert constraints.unchecked == {
        *("unique_constraints", "drift_comparator", "image_domain", "dataset_constraints"),
        "the domain 'spare', which no feature uses",
        "shapes with a dimension of unknown size",
        "the presence of features that depend on an environment",
        "presence of a STRUCT",
    }


INAPPLICABLE_RULES = {
    "type: FLOAT int_domain { max: 1 }": "int_domain does not apply to type FLOAT",
    "type: INT float_domain { max: 1 }": "float_domain does not apply to type INT",
    "type: INT string_domain { value: '1' }": "string_domain does not apply to type INT",
    "type: FLOAT domain: 'colors'": "string_domain does not apply to type FLOAT",
    "type: BYTES domain: 'colours'": "the schema does not define the domain 'colours'",
    "type: INT value_counts { value_count {} value_count {} }": "value_counts has 2 levels",
    "type: INT distribution_constraints { min_domain_mass: 0.9 }": "min_domain_mass requires a domain",
    "type: FLOAT float_domain { max: nan }": "float_domain has a bound that is NaN",
    "type: INT int_domain { max: 1 } } feature { name: 'x' type: INT": "it is declared twice",
}


@pytest.mark.parametrize("fields", INAPPLICABLE_RULES)
def test_constraints_of_inapplicable_rule_raises(fields):
    stated = schema(f"feature {{ name: 'x' {fields} }} string_domain {{ name: 'colors' value: 'red' }}")
    with pytest.raises(DataError, match=re.escape(f"feature 'x': {INAPPLICABLE_RULES[fields]}")):
        constraints_of(as_layout(stated))


@pytest.mark.parametrize(
    "fields", ["int_domain { is_categorical: true }", "float_domain {}", "string_domain {}"]
)
def test_constraints_of_unbounded_domain_of_other_type_is_ignored(fields):
    kind = "INT" if fields.startswith("float") else "FLOAT"
    assert constraints_of(as_layout(schema(f"feature {{ name: 'x' type: {kind} {fields} }}"))).rules == ()


def test_constraints_of_identical_declarations_gives_rules_once():
    stated = schema("feature { name: 'x' type: INT int_domain { max: 1 } } " * 2)
    assert [rule.text for rule in constraints_of(as_layout(stated)).rules] == ["int_domain (at most 1)"]


def test_constraints_of_unknown_binary_field_is_named():
    serialized = schema("feature { name: 'x' type: INT }").SerializeToString() + b"\xf8\x07\x01"
    constraints = constraints_of(as_layout(schema_pb2.Schema.FromString(serialized)))
    assert constraints.unchecked == {"schema fields that this version does not know"}
