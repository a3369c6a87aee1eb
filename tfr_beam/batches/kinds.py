"""Which kind each feature is written with: the schema's or, without one, the first that it has."""

from tfr_beam.batches.narrowing import Narrower
from tfr_beam.batches.profile import Attribute, EncodingProfile, make_kind_error
from tfr_beam.schema.layout import Column, Key, Kind, Layout

# For each row that cannot be written: why, and the feature at fault.
Faults = dict[int, tuple[str, str]]


class Kinds:
    """`profile` has the kinds that were chosen with no schema, and `left_out` what a schema does not use."""

    def __init__(self, layout: Layout | None, round_floats: bool = False) -> None:
        self._layout = layout
        self._columns = {column.key: column for column in layout.columns} if layout else {}
        self._structs = {key.name.partition("/")[0] for key in self._columns if "/" in key.name}
        self.profile = EncodingProfile()
        self._chosen: dict[Key, Kind] = self.profile[Attribute.KIND]
        self.left_out: set[Key] = set()
        self.null_fields: set[Key] = set()  # Struct fields that were null in every item of some row's list.
        self.item_fields: dict[str, dict[str, None]] = {}  # The features of each list of dicts, in order.
        self.narrower = Narrower(allow_lossy=round_floats or layout is not None)

    @property
    def has_schema(self) -> bool:
        return self._layout is not None

    def column(self, key: Key) -> Column | None:
        return self._columns.get(key)

    def has_parts_of(self, name: str) -> bool:
        """Whether the schema has features such as `name/a`, and none that is `name` itself."""
        return name in self._structs and Key(name) not in self._columns

    def not_in_schema(self, key: Key) -> str:
        if key.namesake not in self._columns:
            return "it is not in the schema; add it there, or drop it first"
        if key.in_lists:
            return "the schema has it as a feature, not a feature list"
        return "the schema has it as a feature list, so put it in a dict or struct named feature_lists"

    def note_time(self, key: Key, is_date: bool) -> None:
        self.profile.add(Attribute.IS_DATE, key, is_date)

    def leaves_out(self, key: Key) -> bool:
        if self._layout is not None and key in self._layout.ignored:
            self.left_out.add(key)
        return key in self.left_out

    def known(self, key: Key) -> Kind | None:
        return self._columns[key].kind if key in self._columns else self._chosen.get(key)

    def choose(self, key: Key, found: set[Kind]) -> Kind | None:
        """The kind for values of the kinds `found`. With no schema, integers may follow floats."""
        if self.has_schema or not found:
            return self.known(key)
        kinds = found | {self._chosen.get(key, min(found))}
        kind = Kind.FLOAT if kinds == {Kind.FLOAT, Kind.INT64} else min(kinds)
        if kind == Kind.BYTES and len(kinds) > 1:
            raise make_kind_error(key, kinds)
        self.profile.add(Attribute.KIND, key, kind)
        return kind
