"""`where=`, `select=` and `sample=` together, and the columns that must be decoded for them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import pyarrow as pa

from tfr_beam.analysis.sieve import Matcher
from tfr_beam.analysis.sql.columns import fields_of
from tfr_beam.analysis.sql.select import SelectList
from tfr_beam.analysis.sql.where import Condition
from tfr_beam.batches.nesting import depth_and_leaf
from tfr_beam.errors import UsageError, quoted
from tfr_beam.inputs.partitions import Partitions
from tfr_beam.schema.choices import with_only
from tfr_beam.schema.layout import Column, Content, Key, Kind, Layout
from tfr_beam.schema.tensors import Tensor


def _described(key: Key, kind: pa.DataType) -> Column:
    """As much of a computed column as dicts and NumPy batches go by: its depth, and whether it is text."""
    depth, leaf = depth_and_leaf(kind)
    content = Content.TEXT if leaf == pa.string() else Content.BINARY
    return Column(
        key, Kind.BYTES, (), content=content, tensor=Tensor(str(leaf), (None,) * (depth - key.in_lists))
    )


@dataclass(frozen=True)
class Criteria:
    """The checked options. `sample` is a fraction, and `seed` is the sample's."""

    where: Condition | None = None
    select: SelectList | None = None
    sample: float | None = None
    seed: int = 0

    @classmethod
    def of(
        cls, where: str | None = None, select: str | None = None, sample: Any = None, seed: Any = None
    ) -> "Criteria":
        if sample is not None and (
            isinstance(sample, bool) or not isinstance(sample, Real) or not 0 < float(sample) <= 1
        ):
            raise UsageError(f"`sample=` must be a fraction above 0 and up to 1, not {sample!r:.80}")
        if (sample is None) != (seed is None) or not isinstance(0 if seed is None else seed, Integral):
            raise UsageError("`sample=` and `seed=`, a whole number, go together")
        return cls(
            None if where is None else Condition.parse(where),
            None if select is None else SelectList.parse(select),
            None if sample is None else float(sample),
            int(seed or 0),
        )

    @property
    def drops_records(self) -> bool:
        return self.where is not None or self.sample is not None

    def list_names(self) -> list[str]:
        """Return the feature names that `where` and `select` spell out."""
        return [*(self.where.names if self.where else ()), *(self.select.list_names() if self.select else ())]

    def folders_ruled_out(self, partitions: Partitions) -> set[str]:
        return self.where.folders_ruled_out(partitions) if self.where else set()

    def check_names(self, layout: Layout) -> None:
        """Raise if the select list names what a layout lacks. It reads no records."""
        if self.select:
            self.select.keys_among(layout.all_keys())

    def matcher(self, layout: Layout) -> Matcher | None:
        """For `where`, by a layout that has at least the features that it names."""
        if self.where is None:
            return None
        layout = with_only(layout, self.where.keys_among(layout.all_keys()))
        return Matcher(layout, self.where.bound_to(layout.arrow_schema()))

    def selected(
        self, layout: Layout, as_stored: bool = False, binary_operands: Collection[Key] = ()
    ) -> Layout:
        """The layout that decodes only what `select` uses, and gives its columns.

        For records that are to be written again, what is only passed through is taken `as_stored`.
        Expressions see `binary_operands` as binary, which does not change them where they are passed through.
        """
        if self.select is None:
            return layout
        known = layout.all_keys()
        sources, needed = self.select.sources(known), self.select.keys_among(known)
        layout = with_only(layout, needed, takes_the_rest=self.select.has_star)
        if as_stored:
            used = self.select.keys_computed_from(known)
            plain = (its if its.key in used else its.as_flat_list() for its in layout.columns)
            layout = replace(layout, columns=tuple(plain))
        decoded = layout.with_content(dict.fromkeys(binary_operands, Content.BINARY))
        projection = self.select.bound_to(layout.arrow_schema(), sources, decoded.arrow_schema())
        columns = {column.key: column for column in (*layout.columns, *layout.key_columns())}
        fields = fields_of(projection.schema)
        for key, its in fields.items() if as_stored else ():
            if pa.types.is_temporal(depth_and_leaf(its.type)[1]):
                raise UsageError(
                    f"`select=`: an Example cannot hold the time {quoted(key.name)}; use epoch_us"
                )
        results = (
            replace(columns[its], key=key)
            if isinstance(its, Key) and its.in_lists == key.in_lists
            else _described(key, fields[key].type)
            for key, its in sources.items()
        )
        return replace(decoded, projection=projection, projected=tuple(results))
