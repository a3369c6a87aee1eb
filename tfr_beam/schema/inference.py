"""From what was seen in the data to a Schema. Surveys merge in any order to the same result."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.errors import DataError, Place, SalvageableError, quoted
from tfr_beam.schema.from_schema import KINDS, SCALAR_TAG
from tfr_beam.schema.layout import MAX_FEATURES, Content, Key, Kind
from tfr_beam.schema.loading import Schema
from tfr_beam.schema.pickling import PickledOnce

SEQUENCE = "##SEQUENCE##"
NO_KIND = 0
_TYPES = {kind: number for number, kind in KINDS.items()}


class Seen(NamedTuple):
    """One feature with one kind: in how many records, with how many values at a time, and first where."""

    records: int
    fewest: int
    most: int
    binary: bool
    first: Place

    def merged(self, other: "Seen") -> "Seen":
        return Seen(
            self.records + other.records,
            min(self.fewest, other.fewest),
            max(self.most, other.most),
            self.binary or other.binary,
            min(self.first, other.first, key=Place.position),
        )


def too_many_features() -> DataError:
    return DataError(
        f"the data has more than {MAX_FEATURES:,} feature names, or 32 MiB of them, which is the limit; "
        "name a schema, or choose some with `features=`"
    )


@dataclass
class Survey(PickledOnce):
    records: int = 0
    seen: dict[tuple[Key, int], Seen] = field(default_factory=dict)

    bulky = "seen"

    def add(self, other: "Survey") -> "Survey":
        self.records += other.records
        for which, seen in other.seen.items():
            self.seen[which] = self.seen[which].merged(seen) if which in self.seen else seen
        self.bulk_changed()
        if len(self.seen) > MAX_FEATURES and len(self.kinds()) > MAX_FEATURES:
            raise too_many_features()
        return self

    def widened_by(self, sample: "Survey") -> "Survey":
        """This survey with the shapes of a larger sample, but with no second kind for any feature."""
        commonest_first = sample.kinds() | {key: its for key, its in self.kinds().items() if its}
        kinds = {key: {NO_KIND, *list(its)[:1]} for key, its in commonest_first.items()}
        seen = {(key, kind): its for (key, kind), its in sample.seen.items() if kind in kinds[key]}
        return Survey(sample.records, seen).add(self)

    def with_one_kind_but_for(self, keys: Collection[Key]) -> "Survey":
        """This survey, in which every other feature has only its commonest kind."""
        rarer = {
            (key, kind) for key, its in self.kinds().items() if key not in keys for kind in list(its)[1:]
        }
        return Survey(self.records, {which: seen for which, seen in self.seen.items() if which not in rarer})

    def kinds(self) -> dict[Key, dict[Kind, Seen]]:
        """Each feature, by name, with its kinds from the commonest to the rarest."""
        features: dict[Key, dict[Kind, Seen]] = defaultdict(dict)
        for (key, kind), seen in sorted(self.seen.items(), key=lambda item: (-item[1].records, item[0][1])):
            features[key].update({Kind(kind): seen} if kind != NO_KIND else {})
        return dict(sorted(features.items()))

    def list_binary_keys(self) -> set[Key]:
        """Return the features that had a value which is not text."""
        return {key for (key, _), seen in self.seen.items() if seen.binary}

    def widen_types(self, other: "Survey", should_add: Callable[[Key], bool]) -> "Survey":
        """Return this profile with the Arrow types that it would give if it also had the records of `other`.

        A scalar can become a list, text can become binary, and a feature with no kind takes the commonest in
        `other`. Presence and fixed lengths stay those of this profile, and no feature gets a second kind.

        Args:
            other: The profile of other records.
            should_add: Whether to add a feature that only `other` has. With no records, all are added.
        """
        if not other.seen:
            return self
        own_kinds, seen = self.kinds(), dict(self.seen)
        for key, other_kinds in other.kinds().items():
            if own_kinds.get(key):
                for kind in own_kinds[key].keys() & other_kinds.keys():
                    own, merged = seen[key, kind], seen[key, kind].merged(other_kinds[kind])
                    counts = own if own.most > 1 else merged
                    seen[key, kind] = own._replace(
                        fewest=counts.fewest, most=counts.most, binary=merged.binary
                    )
            elif key in own_kinds or not self.records or should_add(key):
                kind_number = int(next(iter(other_kinds), NO_KIND))
                seen[key, kind_number] = other.seen[key, kind_number]._replace(records=0)
        return Survey(self.records, seen)

    def relax_for_unseen_records(self) -> "Survey":
        """Return this profile with every feature optional and of variable length, up to its `most` values."""
        return Survey(self.records, {pair: seen._replace(fewest=0) for pair, seen in self.seen.items()})


def _describe(feature: Any, key: Key, kind: Kind, seen: Seen | None, records: int) -> None:
    feature.name, feature.type = key.name, _TYPES[kind]
    if kind == Kind.BYTES:
        feature.annotation.tag.append((Content.BINARY if seen and seen.binary else Content.TEXT).value)
    if seen is None:
        return
    always = seen.records == records and not key.in_lists
    if always:
        feature.presence.min_fraction = 1.0
    if always and seen.fewest == seen.most > 0:
        feature.shape.SetInParent()
        if seen.most > 1:
            feature.shape.dim.add(size=seen.most)
        return
    feature.value_count.min, feature.value_count.max = seen.fewest, seen.most
    if seen.fewest == seen.most == 1 and not key.in_lists:
        feature.annotation.tag.append(SCALAR_TAG)


def _represent(schema: Schema, lists: Any) -> None:
    """TensorFlow Transform takes a schema with feature lists only if it spells out every tensor."""
    tensors = schema.tensor_representation_group[""].tensor_representation
    for feature in schema.feature:
        if feature.HasField("shape"):
            tensors[feature.name].dense_tensor.column_name = feature.name
            tensors[feature.name].dense_tensor.shape.CopyFrom(feature.shape)
        else:
            tensors[feature.name].varlen_sparse_tensor.column_name = feature.name
    for feature in lists.struct_domain.feature:
        name = feature.name
        while name in tensors:
            name = f"seq_{name}"
        if feature.name:  # TensorFlow cannot read a feature list whose name is empty.
            tensors[name].ragged_tensor.feature_path.step.extend([SEQUENCE, feature.name])


def add_feature_lists(schema: Schema, lists: Any) -> None:
    """Put the struct of feature lists after the schema's features, unless it is empty."""
    if lists.struct_domain.feature:
        _represent(schema, lists)
        schema.feature.append(lists)


def infer_schema(survey: Survey, *, commonest_kind_wins: bool = False) -> Schema:
    """A Schema that fits all that was seen. A feature of two kinds is an error, unless the commonest wins."""
    schema, lists = schema_pb2.Schema(), schema_pb2.Feature(name=SEQUENCE, type=schema_pb2.STRUCT)
    for key, kinds in survey.kinds().items():
        if len(kinds) > 1 and not commonest_kind_wins:
            places = " but ".join(f"{kind} at {seen.first}" for kind, seen in kinds.items())
            raise SalvageableError(f"feature {quoted(str(key))} is {places}; leave it out with `features=`")
        kind, seen = next(iter(kinds.items()), (Kind.BYTES, None))
        feature = (lists.struct_domain if key.in_lists else schema).feature.add()
        _describe(feature, key, kind, seen, survey.records)
    add_feature_lists(schema, lists)
    return schema
