"""Uniting by name the columns of files that differ, so that a feature has one kind in all."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from tfr_beam.analysis.sql.columns import batch_of, column_of, fields_of, schema_of
from tfr_beam.batches import narrowing
from tfr_beam.batches.conforming import kind_of
from tfr_beam.batches.nesting import decoded_leaf, depth_and_leaf, leaves_of, rows_of_leaves, with_leaves
from tfr_beam.errors import DataError, quoted
from tfr_beam.schema.layout import BINARY_MARK, Key, Kind
from tfr_beam.tables.source import Fault

_WHOLE, _FRACTIONS = "integers", "floats"


def _family(kind: pa.DataType) -> str | None:
    """Types of one family are written alike. A column of nulls has none."""
    leaf = decoded_leaf(kind)
    if pa.types.is_timestamp(leaf) or pa.types.is_date(leaf):
        return "dates" if pa.types.is_date(leaf) else "timestamps"
    families = {Kind.INT64: _WHOLE, Kind.FLOAT: _FRACTIONS, Kind.BYTES: "text or bytes", None: str(leaf)}
    return None if pa.types.is_null(leaf) else families[kind_of(leaf)]


def united(schemas: Iterable[tuple[str, pa.Schema]], needed: Collection[Key]) -> pa.Schema:
    """From the flat schema of each file. Integers beside floats are floats, and any other mix is refused."""
    fields: dict[Key, pa.Field] = {}
    paths: dict[Key, str] = {}
    for path, schema in schemas:
        for key, field in fields_of(schema).items():
            earlier = fields.get(key)
            ours, theirs = _family(field.type), earlier and _family(earlier.type)
            if theirs is None or (theirs, ours) == (_WHOLE, _FRACTIONS):
                fields[key], paths[key] = field if ours or earlier is None else earlier, path
            elif key in needed and ours not in (None, theirs) and (theirs, ours) != (_FRACTIONS, _WHOLE):
                raise DataError(
                    f"the column {quoted(str(key))} has {theirs} in {paths[key]}, but {ours} in {path}; "
                    "convert them apart and cast it, or leave it out with `select=`"
                )
    return schema_of(fields)


def _plain(values: pa.Array) -> pa.Array:
    """Arrow cannot take rows of views, and expressions must see the values of a dictionary."""
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return values.cast(plain[values.type]) if values.type in plain else values


class Uniter:
    """Gives batches the united columns that are needed. Integers that `may_round` become floats unblamed."""

    def __init__(self, schema: pa.Schema, needed: Collection[Key], may_round: Collection[Key]) -> None:
        self._fields = {key: its for key, its in fields_of(schema).items() if key in needed}
        self._indexes = {key: index for index, key in enumerate(self._fields)}
        # With one feature list, even a null one, every record is a SequenceExample.
        self._first_feature_list = [key for key in self._fields if key.in_lists][:1]
        self._may_round = may_round
        self._as_it_is: pa.Schema | None = None  # The last schema that needed no change.

    def _column(self, key: Key, array: pa.Array, faults: list[Fault]) -> pa.Array:
        wanted, leaf = self._fields[key].type, depth_and_leaf(array.type)[1]
        if pa.types.is_dictionary(leaf) or leaf in (pa.string_view(), pa.binary_view()):
            array = with_leaves(array, _plain(leaves_of(array)))
        if (ours := _family(array.type)) == (theirs := _family(wanted)):
            return array
        if pa.types.is_null(array.type):
            return pa.nulls(len(array), wanted)
        values = leaves_of(array)
        if (ours, theirs) != (_WHOLE, _FRACTIONS):  # One of the two has only nulls.
            return with_leaves(array, pa.nulls(len(values), depth_and_leaf(wanted)[1]))
        if key not in self._may_round and values.type != pa.bool_():
            numbers = values.fill_null(0).to_numpy()
            wrong = narrowing.misfits(numbers, Kind.FLOAT, asked=False)
            wrong = wrong[~narrowing.find_lossy(numbers[wrong])]  # The encoder raises an error for those.
            for row, number in zip(
                rows_of_leaves(array, wrong).tolist(), numbers[wrong].tolist(), strict=True
            ):
                faults.append(
                    Fault(row, key, narrowing.explain(number, Kind.FLOAT), inexact=float(number) == number)
                )
        return with_leaves(array, values.cast(pa.float64(), safe=False))

    def unite(
        self,
        batch: pa.RecordBatch,
        constants: dict[Key, object],
        faults: list[Fault],
        required_keys: Collection[Key] | None = None,
    ) -> pa.RecordBatch:
        """Give `batch` the united columns and types.

        Args:
            batch: Rows without structs.
            constants: The value of each partition key.
            faults: The list to which unusable values are appended.
            required_keys: For a sparse batch, the only missing columns to fill with nulls. By default all.

        Returns:
            The same rows.
        """
        if self._as_it_is is not None and batch.schema.equals(self._as_it_is, check_metadata=True):
            return batch
        present, fields, arrays = fields_of(batch.schema), {}, {}
        keys: Iterable[Key] = self._fields
        if required_keys is not None:
            included = {*present, *constants, *required_keys, *self._first_feature_list}
            keys = sorted((key for key in included if key in self._fields), key=self._indexes.__getitem__)
        for key in keys:
            wanted = self._fields[key]
            if key in present:
                array = self._column(key, column_of(batch, key), faults)
            elif key in constants:
                array = pa.repeat(pa.scalar(constants[key]).cast(wanted.type), batch.num_rows)
            else:
                array = self._column(key, pa.nulls(batch.num_rows, wanted.type), faults)
            field = present.get(key, wanted)
            marks = BINARY_MARK if depth_and_leaf(array.type)[1] == pa.binary() else {}
            arrays[key] = array
            fields[key] = pa.field(key.name, array.type, metadata={**(field.metadata or {}), **marks} or None)
        schema = schema_of(fields)
        if schema.equals(batch.schema, check_metadata=True) and not constants:
            self._as_it_is = batch.schema
            return batch
        return batch_of(arrays, schema) if arrays else batch.select([])
