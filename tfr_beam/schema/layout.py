"""The column layout: which features become which Arrow columns. Every decoder and writer follows it."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, IntEnum
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tfr_beam.errors import DataError, listed, quoted
from tfr_beam.inputs.dataset_info import MALFORMED
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.schema.pickling import PickledOnce
from tfr_beam.schema.shapes import FeatureShape
from tfr_beam.schema.tensors import DTYPES, STRING, Dims, Tensor, parse_tensor

FEATURE_LISTS = "feature_lists"
MAX_FEATURES = 100_000
MAX_RANK = 16
MAX_FIXED_VALUES = 2**31 - 1
BINARY_MARK = {b"tfr_beam.bytes": b"binary"}
SCALAR_MARK = {b"tfr_beam.values": b"at most one"}  # On a list, which expressions then see as a scalar.
# In a field's metadata, this key says how its values were stored, so that they can be encoded again.
TENSOR_MARK = b"tfr_beam.tensor"
WITHOUT_TFDS_FILE = (
    "to read without that file, make a schema with `tfr-beam infer-schema`, and pass it as `schema=`"
)


class Kind(IntEnum):
    """The kind of a Feature's values, numbered as its fields are."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3

    def __str__(self) -> str:
        return self.name.lower()


ARROW_TYPES = {Kind.BYTES: pa.binary(), Kind.FLOAT: pa.float32(), Kind.INT64: pa.int64()}
_STORED_DTYPES = {Kind.BYTES: STRING, Kind.FLOAT: "float32", Kind.INT64: "int64"}


class Content(Enum):
    """What is known about a bytes feature. A wrong GUESSED_TEXT is our fault, not the record's."""

    TEXT = "text"
    BINARY = "binary"
    NOT_SAID = "not said"
    GUESSED_TEXT = "guessed text"


class Key(NamedTuple):
    """A feature's name, and whether it is a feature list. One name can be both."""

    name: str
    in_lists: bool = False

    def __str__(self) -> str:
        return f"{FEATURE_LISTS}.{self.name}" if self.in_lists else self.name

    @property
    def namesake(self) -> "Key":
        """The feature list of this feature's name, or the other way round."""
        return Key(self.name, not self.in_lists)


@dataclass(frozen=True)
class Column:
    """One feature as it is stored, and any `tensor` that it stands for. In a feature list, of each step."""

    key: Key
    kind: Kind
    shape: tuple[int, ...] | None = None  # None for a variable length.
    optional: bool = True
    default: tuple[Any, ...] | None = None  # Flat, with as many values as the shape.
    unwrapped: bool = False  # A variable length of at most one, given as a nullable scalar.
    at_most_one: bool = False  # The schema says so, though nothing enforces it.
    content: Content = Content.NOT_SAID
    ambiguous: bool = False  # From a single feature spec, which could mean a feature or a feature list.
    tensor: Tensor | None = None
    labels_file: str | None = None  # Where TFDS keeps the names of its classes.
    num_classes: int | None = field(default=None, compare=False)  # How many TFDS says that there are.
    count_multiple: int = 1  # A variable length must be a multiple of this.
    # A scalar that its schema cannot mark optional. It has the forms of a required one, but may be null.
    allow_absent: bool = False
    is_untyped: bool = False  # No record gives the feature a kind, so `kind` is a placeholder.
    original_shape: FeatureShape | None = None  # Of a nested feature that is decoded as a flat list.

    def __post_init__(self) -> None:
        if (dims := self.dims if self.tensor else self.shape) and (
            len(dims) > MAX_RANK or math.prod(filter(None, dims)) > MAX_FIXED_VALUES
        ):
            raise DataError(
                f"feature {quoted(self.key.name)}: its shape is over the limit of {MAX_RANK} dimensions "
                f"and {MAX_FIXED_VALUES:,} values"
            )

    @property
    def depth(self) -> int:
        """How many lists deep the values of one feature, or one step, are."""
        return int(not self.unwrapped) if self.shape is None else len(self.shape)

    @property
    def dims(self) -> Dims:
        """The shape of the decoded values of one feature, or one step."""
        stored: Dims = (None,) if self.is_variable else self.shape or ()
        if self.tensor is None:
            return stored
        return (*stored, *self.tensor.shape) if self.tensor.is_packed else self.tensor.shape or stored

    @property
    def is_variable(self) -> bool:
        """Whether it is a list of any length."""
        return self.shape is None and not self.unwrapped

    @property
    def is_nullable(self) -> bool:
        return (self.optional or self.allow_absent) and self.default is None

    @property
    def is_text(self) -> bool:
        return self.kind == Kind.BYTES and self.content in (Content.TEXT, Content.GUESSED_TEXT)

    @property
    def max_count(self) -> int | None:
        """The most values that one feature, or one step, can store, or None if there is no limit."""
        if self.shape is not None:
            return math.prod(self.shape)
        return 1 if self.unwrapped or self.at_most_one else None

    @property
    def has_converted_dtype(self) -> bool:
        """Whether its values are decoded as another type than they are stored in, such as bool."""
        return self.tensor is not None and self.tensor.dtype != _STORED_DTYPES[self.kind]

    @property
    def feature_shape(self) -> FeatureShape:
        if self.tensor and self.tensor.is_packed:
            return FeatureShape(self.dims[: self.depth], self.tensor)
        return FeatureShape(self.dims)

    @property
    def is_nested(self) -> bool:
        """Whether it has a shape that inference cannot find."""
        return self.feature_shape.is_nested

    def with_shape(self, shape: FeatureShape) -> "Column":
        """Return this column with another shape. Raises `DataError` if the column cannot have it."""
        is_fixed, tensor = None not in shape.dims, shape.packed
        is_reshaped = not is_fixed and len(shape.dims) > 1
        if tensor and (is_reshaped or self.kind != Kind.BYTES):
            raise DataError(
                f"feature {quoted(self.key.name)}: {self.kind} values cannot have the shape {shape}"
            )
        return replace(
            self,
            shape=tuple(size or 0 for size in shape.dims) if is_fixed else None,
            tensor=Tensor(_STORED_DTYPES[self.kind], shape.dims) if is_reshaped else tensor,
            content=Content.BINARY if tensor else self.content,
            unwrapped=False,
            at_most_one=False,
        )

    def as_flat_list(self) -> "Column":
        """Return a column that decodes the stored values unchecked, and marks them with any nested shape."""
        original_shape = self.feature_shape if self.is_nested else None
        return Column(self.key, self.kind, ambiguous=self.ambiguous, original_shape=original_shape)

    def arrow_field(self) -> pa.Field:
        if self.is_text:
            kind = pa.string()
        else:
            kind = DTYPES[self.tensor.dtype] if self.tensor else ARROW_TYPES[self.kind]
        for _ in range(len(self.dims) + self.key.in_lists):
            kind = pa.list_(kind)
        holds_bytes = self.tensor.dtype == STRING if self.tensor else self.kind == Kind.BYTES
        marks = dict(BINARY_MARK) if holds_bytes and self.content == Content.BINARY else {}
        if self.dims == (1,) or (self.dims == (None,) and self.is_variable and self.at_most_one):
            marks |= SCALAR_MARK
        if tensor := self.tensor:
            stored = {"kind": str(self.kind), "depth": self.depth, **asdict(tensor)}
            marks[TENSOR_MARK] = json.dumps(stored).encode()
        if self.original_shape:
            marks |= self.original_shape.format_metadata()
        return pa.field(self.key.name, kind, metadata=marks or None)

    @classmethod
    def marked_in(cls, field: pa.Field, in_lists: bool) -> "Column | None":
        """As much of a tensor's column as its field's mark says, which is enough to store its values."""
        if (mark := (field.metadata or {}).get(TENSOR_MARK)) is None:
            return None
        try:
            said = json.loads(mark)
            tensor = parse_tensor(said)
            kind, depth = Kind[said["kind"].upper()], min(said["depth"], MAX_RANK)
            column = cls(Key(field.name, in_lists), kind, None if depth == 1 else (0,) * depth, tensor=tensor)
            column.arrow_field()
        except MALFORMED:
            raise DataError(
                f"column {quoted(field.name)} has a {TENSOR_MARK.decode()} that is not valid"
            ) from None
        return column


def has_mark(field: pa.Field, mark: Mapping[bytes, bytes]) -> bool:
    return mark.items() <= (field.metadata or {}).items()


def holds_feature_lists(field: pa.Field) -> bool:
    """Whether a column is that of the feature lists. Its name marks it, since that outlasts any metadata."""
    return bool(pa.types.is_struct(field.type) and field.name.rstrip("_") == FEATURE_LISTS)


def feature_lists_name(taken: Collection[str]) -> str:
    """The name of the column of feature lists, beside features of these names."""
    name = FEATURE_LISTS
    while name in taken:
        name += "_"
    return name


class Projection(Protocol):
    """What a select list makes of decoded batches."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def sources(self) -> Mapping[Key, Key | int]:
        """For each result, the column that it passes through, or the number of its expression."""

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...


@dataclass(frozen=True)
class Layout(PickledOnce):
    """Columns in order, with those of feature lists last.

    `ignored` are left out on purpose: the schema does not use them or, if the layout is a `selection`, the
    user did not choose them. Any other feature in the data is left out and reported, or is a bad record
    if the layout is `exhaustive`. `schema` is the source, serialized, if there is one.

    `tfds_file` is the `features.json` that the columns are from. If it has features of classes that are not
    known, the layout is `partial`. The keys of `partitions` are columns too, after all the others.

    With a `projection`, those columns are decoded, and batches then have the `projected` ones. What it does
    not use is among the `ignored`, and is also `unselected`.
    """

    columns: tuple[Column, ...]
    ignored: frozenset[Key] = frozenset()
    exhaustive: bool = False
    schema: bytes | None = field(default=None, compare=False, repr=False)
    selection: bool = False
    tfds_file: str | None = field(default=None, compare=False)
    partial: bool = False
    partitions: Partitions = field(default_factory=Partitions)
    projection: Projection | None = field(default=None, compare=False)
    projected: tuple[Column, ...] = ()
    unselected: frozenset[Key] = frozenset()

    bulky = "columns"

    @classmethod
    def of(
        cls, columns: Iterable[Column], ignored: Iterable[Key] = (), schema: bytes | None = None
    ) -> "Layout":
        ordered = tuple(sorted(columns, key=lambda column: column.key.in_lists))
        left_out = frozenset(ignored) - {column.key for column in ordered}
        if len(ordered) + len(left_out) > MAX_FEATURES:
            raise DataError(
                f"{len(ordered) + len(left_out):,} features is over the limit of {MAX_FEATURES:,}"
            )
        return cls(ordered, left_out, schema=schema)

    def all_keys(self) -> list[Key]:
        """Those of the features, the feature lists and the partition keys."""
        return [*(column.key for column in self.columns), *map(Key, self.partitions.keys)]

    def as_given(self) -> "Layout":
        """A layout that describes the batches which this one gives."""
        return Layout(self.projected) if self.projection else self

    def arrow_schema(self) -> pa.Schema:
        if self.projection:
            return self.projection.schema
        fields = [column.arrow_field() for column in self.columns if not column.key.in_lists]
        if lists := [column.arrow_field() for column in self.columns if column.key.in_lists]:
            fields.append(pa.field(feature_lists_name({field.name for field in fields}), pa.struct(lists)))
        integers = self.partitions.integer_keys
        keys = [pa.field(key, pa.int64() if key in integers else pa.string()) for key in self.partitions.keys]
        return pa.schema([*fields, *keys])

    @property
    def has_tensors(self) -> bool:
        return any(column.tensor for column in self.columns)

    def as_stored(self) -> "Layout":
        """The columns of the values that the records hold: no tensors, partition keys or projection."""
        columns = tuple(replace(column, tensor=None) if column.tensor else column for column in self.columns)
        return replace(self, columns=columns, partitions=Partitions(), projection=None)

    def key_columns(self) -> list[Column]:
        """The partition keys, as if they were features."""
        integers, nullable = self.partitions.integer_keys, self.partitions.keys_with_nulls()
        return [
            Column(
                Key(key),
                Kind.INT64 if key in integers else Kind.BYTES,
                (),
                key in nullable,
                content=Content.TEXT,
            )
            for key in self.partitions.keys
        ]

    def with_content(self, contents: Mapping[Key, Content]) -> "Layout":
        columns = (replace(c, content=contents[c.key]) if c.key in contents else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def for_more_data(self, exhaustive: bool) -> "Layout":
        """An inferred layout, for records not yet seen: any feature may be absent, and text may not be."""
        texts = {column.key: Content.NOT_SAID for column in self.columns if column.is_text}
        columns = tuple(replace(column, optional=True) for column in self.with_content(texts).columns)
        return replace(self, columns=columns, exhaustive=exhaustive)

    @property
    def unused(self) -> list[Key]:
        """The features that the schema has and leaves out, unless the user chose the columns."""
        return [] if self.selection else sorted(self.ignored - self.unselected)

    def settled(self, seen: Collection[Key]) -> "Layout":
        """Make each ambiguous column a feature list, if a sample has `seen` only that of its name."""

        def settle(column: Column) -> Column:
            is_list = column.ambiguous and column.key not in seen and column.key.namesake in seen
            return replace(column, key=column.key.namesake) if is_list else column

        columns = sorted(map(settle, self.columns), key=lambda column: column.key.in_lists)
        return replace(self, columns=tuple(columns))

    def both_ways(self) -> "Layout":
        """Make each ambiguous column both a feature and a feature list. For writing, the values decide."""
        columns = {column.key: replace(column, ambiguous=False) for column in self.columns}
        for key in (column.key for column in self.columns if column.ambiguous):
            columns.setdefault(key.namesake, replace(columns[key], key=key.namesake))
        return replace(Layout.of(columns.values(), self.ignored), tfds_file=self.tfds_file)


def not_in_use(keys: Iterable[Key]) -> str:
    return f"left out, because the schema marks them as not in use: {listed(list(map(str, keys)), 50)}"


def not_in_schema(keys: Iterable[Key]) -> str:
    return f"left out, because the schema does not have them: {listed(list(map(str, keys)), 50)}"
