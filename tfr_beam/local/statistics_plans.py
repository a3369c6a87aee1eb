"""What statistics to gather from some files and how to finish them, with or without a pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.analysis.statistics.accumulator import Accumulator
from tfr_beam.analysis.statistics.gathering import Plan
from tfr_beam.analysis.statistics.results import Hints
from tfr_beam.analysis.statistics.summary import SetSummary
from tfr_beam.inputs.finding import Selection
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.schema.choices import Choices, find_names, with_only
from tfr_beam.schema.from_schema import declared
from tfr_beam.schema.layout import Column, Content, Key, Kind, Layout
from tfr_beam.schema.tfds import label_names
from tfr_beam.storage.filesystem import Entry


def sets_of(selection: Selection) -> Mapping[str, Sequence[Entry]]:
    """Each split by itself, unless the user chose several as one set."""
    return selection.splits if selection.has_several_splits else {",".join(selection.splits): selection.files}


def hints_of(layout: Layout | None, choices: Choices) -> Hints:
    """By a schema's layout. With a select list, a column that is passed through keeps what is known of it."""
    if layout is None:
        return Hints(choices=choices)
    columns = layout.as_given().columns
    categorical = set()
    if layout.schema:
        features = declared(schema_pb2.Schema.FromString(layout.schema))
        categorical = {key for key, feature, _ in features if feature.int_domain.is_categorical}
    passed = None
    if layout.projection:
        sources = layout.projection.sources
        categorical = {key for key, source in sources.items() if source in categorical}
        passed = {source: key.name for key, source in sources.items() if isinstance(source, Key)}
    labels = {column.key: names for column in columns if (names := label_names(layout, column))}
    binary = {column.key for column in columns if column.content == Content.BINARY and not column.tensor}
    return Hints(labels, binary, categorical, Choices() if layout.projection else choices, passed)


def stored_plan(layout: Layout, choices: Choices, samples: bool = False) -> Plan:
    """Takes the stored values, and decodes only packed or unsigned tensors, and partition keys."""
    typed = replace(choices, features=None, binary_features=(), unwrap_scalars=False).apply(layout)
    packed = [
        column
        for column in typed.columns
        if column.tensor and (column.tensor.is_packed or column.tensor.dtype == "uint64")
        if choices.keeps(column.key) and not choices.calls_binary(column.key)
    ]
    keys = {column.key for column in packed} | {
        Key(its) for its in typed.partitions.keys if choices.keeps(Key(its))
    }
    keys |= {Key(column.tensor.shape_from) for column in packed if column.tensor and column.tensor.shape_from}
    return Plan(choices.features, with_only(typed, keys) if keys else None, samples)


def plan_for_selected(layout: Layout, samples: bool) -> Plan:
    return Plan((), layout, samples)


def plan_of(resolver: SchemaResolver, samples: bool) -> Plan:
    """For an input with no select list. It needs no schema, so none is inferred."""
    choices = resolver.inference_options
    if common := resolver.declared.common:
        return stored_plan(common.layout, replace(choices, described=None), samples)
    named = Choices(tuple(name for name, _ in choices.tensors))
    keys = filter(named.keeps, resolver.sample.survey.kinds()) if choices.tensors else ()
    return stored_plan(Layout.of(Column(key, Kind.BYTES) for key in keys), choices, samples)


def refuse_unknown_names(choices: Choices, known: Iterable[Key]) -> None:
    keys = [*known, *map(Key, choices.partitions.keys)]
    for option, names in (("features", choices.features), ("binary_features", choices.binary_features)):
        find_names(option, names or (), keys, "a feature of the data or its schema")


@dataclass(frozen=True)
class Finishing:
    """From each set's accumulator to its summary. The `known` names are right even if no record has them."""

    names: Sequence[str]
    choices: Choices
    known: Sequence[Key] = ()

    @classmethod
    def of(cls, resolver: SchemaResolver) -> "Finishing":
        """A name that is wrong is refused now, if a sample can show that."""
        choices, common = resolver.decode_options, resolver.declared.common
        known = common.layout.all_keys() if common else []
        if {*(choices.features or ()), *choices.binary_features} - {key.name for key in known}:
            known += resolver.sample.survey.kinds()
            if resolver.sample.whole and not resolver.sample.damage:
                refuse_unknown_names(choices, known)
        return cls(list(sets_of(resolver.spec.selection)), choices, known)

    def summaries(self, accumulators: Mapping[str, Accumulator], hints: Hints) -> list[SetSummary]:
        sets = [accumulators.get(name, Accumulator()).result(name, hints) for name in self.names]
        if hints.choices != Choices():
            refuse_unknown_names(
                self.choices, [*self.known, *(its.key for each in sets for its in each.features)]
            )
        return sets
