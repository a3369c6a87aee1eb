"""Dataset: TFRecord files as one object, for Python and under every command and job."""

import glob
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.batches.arrays import array_batches, joined, with_dims_seen
from tfr_beam.batches.flat import FlatBatch, batch_from
from tfr_beam.errors import UsageError, counted, quoted
from tfr_beam.inputs.catalog import is_glob, refuse_changed
from tfr_beam.inputs.finding import Inputs, Split, as_patterns, find_whole
from tfr_beam.local.decoding import Decoders
from tfr_beam.local.epochs import Epoch
from tfr_beam.local.kept import kept
from tfr_beam.local.passes import map_blocks
from tfr_beam.local.positions import Positions, past_the_end
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.local.sifting import SiftedPositions, Sifter
from tfr_beam.local.workers import Weigh, in_order
from tfr_beam.records.block import BLOCK_BYTES, Block
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Layout
from tfr_beam.storage.filesystem import STDIN, Entry, is_remote

if TYPE_CHECKING:
    import pandas

    from tfr_beam.analysis.statistics.message import Statistics
    from tfr_beam.analysis.statistics.summary import SetSummary
    from tfr_beam.local.report import Report

Row = dict[str, Any]
type Loop[T] = Generator[T]  # Closing one stops its threads.


def _anchored(pattern: str) -> str:
    """The pattern as it is meant now, whatever the working folder is later."""
    if is_remote(pattern) or os.path.isabs(pattern) or pattern == STDIN:
        return pattern
    is_pattern = is_glob(pattern) and not os.path.lexists(pattern)
    anchored = str(Path(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), pattern))
    return anchored + "/" * (is_pattern and pattern.endswith("/"))  # Such a glob matches only folders.


class Dataset:
    """The records of some TFRecord files, for notebooks, SQL and training loops.

        data = Dataset("gs://bucket/train/", features=["label", "fare"])
        frame = data.to_pandas()
        duckdb.sql("select label, avg(fare) from data group by 1")
        for batch in data.numpy_batches(256, shuffle=True, seed=epoch): ...

    Making one lists the files, and it then stands for those. It can be pickled, and used from threads and
    from forked or spawned processes. Damage and bad records raise a `DataError`.

    Args:
        path: A file, a folder, a glob, `name@N`, or a list of them.
        schema: A schema file, a Schema, a feature spec, or a pair of specs for context and feature lists.
            By default the one beside the data, or else one inferred from all the records at first use.
        split: The split to read, or several as one set. A folder that has several needs this for its rows.
        features: Decode only these.
        binary_features: Bytes features that are never text.
        unwrap_scalars: Make a nullable scalar of each feature with shape [1] or at most one value.
        tensors: Bytes features that `tf.io.serialize_tensor` wrote or, as `NAME:DTYPE`, that `tobytes()` did.
        where: Keep only the records for which this SQL expression is true. Positions count those.
        select: A SQL select list, to drop, rename, cast and compute columns.
        sample: Keep each record with this chance.
        seed: The seed that `sample` needs.
    """

    def __init__(
        self,
        path: Inputs,
        schema: Any = None,
        *,
        split: Split = None,
        features: Iterable[str] | None = None,
        binary_features: Iterable[str] | None = None,
        unwrap_scalars: bool = False,
        tensors: Iterable[str] | None = None,
        where: str | None = None,
        select: str | None = None,
        sample: float | None = None,
        seed: int | None = None,
    ) -> None:
        criteria = Criteria.of(where, select, sample, seed)
        patterns = [_anchored(pattern) for pattern in as_patterns(path)]
        selection = find_whole(patterns, split, criteria.folders_ruled_out)
        for file in selection.files:
            if file.size is None:
                raise UsageError(
                    f"{file.label} is a stream, and a Dataset reads more than once; save it first"
                )
        decode_options = Choices.of(features, binary_features, unwrap_scalars, tensors)
        self._set_up(SchemaResolver(ScanSpec(selection, schema, decode_options, criteria)))

    @classmethod
    def from_resolver(cls, resolver: SchemaResolver) -> Self:
        """For commands and jobs, which list the files themselves, as each tolerates other faults."""
        data = cls.__new__(cls)
        data._set_up(resolver)
        return data

    def _set_up(self, resolver: SchemaResolver) -> None:
        # Commands and jobs use these four. They are not part of the public interface.
        self.selection, self.resolver, self.sifter = resolver.spec.selection, resolver, Sifter(resolver)
        drops_records = resolver.spec.query_options.drops_records
        self.positions = (
            SiftedPositions(resolver, self.sifter) if drops_records else Positions(self.selection)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_decoders", "schema")}

    def __repr__(self) -> str:
        """Grain holds a checkpoint to this text, so it is the same in every process."""
        patterns, files = self.selection.patterns, self.selection.files
        more, size = ", ..." if len(patterns) > 1 else "", sum(file.size or 0 for file in files)
        splits = f" ({', '.join(self.splits)})" if self.splits else ""
        criteria = self.resolver.spec.query_options
        where = f", where {criteria.where.text}" if criteria.where else ""
        sample = f", a sample of {criteria.sample} by seed {criteria.seed}" if criteria.sample else ""
        facts = f"{counted(len(files), 'file')}, {size:,} bytes{where}{sample}"
        return f"<Dataset {patterns[0]}{more}{splits}: {facts}>"

    @property
    def files(self) -> list[str]:
        """The paths of the files, in the order in which they are read."""
        return [file.path for file in self.selection.files]

    @property
    def splits(self) -> list[str]:
        """The names of the splits that the files are in. It is empty if the input has none."""
        return list(self.selection.splits)

    @kept
    def _rows(self) -> Positions:
        """The positions of the rows, which a Dataset has only if it is one set."""
        self.selection.refuse_several_splits()
        return self.positions

    @kept
    def schema(self) -> pa.Schema:
        """The columns of every batch. If they must be inferred, the first use reads all the records."""
        return self.resolver.layout.arrow_schema()

    @kept
    def _decoders(self) -> Decoders:
        self.selection.refuse_several_splits()
        return Decoders(self.resolver.layout)

    def _checked[T](self, results: Loop[T]) -> Loop[T]:
        """The results of reading the files, which must stay as they were listed from start to end."""
        refuse_changed(self.selection.files)
        yield from results
        refuse_changed(self.selection.files)

    def _each[T](self, work: Callable[[Iterable[Block]], Iterator[T]], weigh: Weigh) -> Loop[T]:
        self.selection.refuse_several_splits()
        self.sifter.prepare()
        return self._checked(map_blocks(self.selection.files, lambda its: work(self.sifter.kept(its)), weigh))

    def _as_arrow(self, results: Loop[FlatBatch]) -> Loop[pa.RecordBatch]:
        with closing(results):
            for filled in results:
                yield batch_from(filled, self.schema)

    def records(self) -> Loop[bytes]:
        """The payloads in order, whatever they hold."""
        with closing(self._each(iter, lambda block: len(block.data))) as blocks:
            for block in blocks:
                yield from block.payloads()

    def batches(self) -> Loop[pa.RecordBatch]:
        """The decoded records in order, a few thousand at a time, in memory that does not grow."""
        return self._as_arrow(self._each(self._decoders.decode, FlatBatch.size))

    def __iter__(self) -> Loop[Row]:
        """Each record as `data[i]` gives it. This also works on compressed files."""
        with closing(self._each(self._decoders.decode, FlatBatch.size)) as results:
            for filled in results:
                yield from self._decoders.dicts_of(filled)

    def to_arrow(self) -> pa.Table:
        """All the records, in order."""
        return pa.Table.from_batches(self._as_arrow(self._each(self._decoders.decode, None)), self.schema)

    def to_pandas(self) -> "pandas.DataFrame":
        """All the records, in order. An integer that can be null has the type `Int64`, so it stays exact."""
        import pandas

        def nullable(kind: pa.DataType) -> Any:
            if pa.types.is_integer(kind):
                return pandas.api.types.pandas_dtype(str(kind).replace("u", "U").replace("int", "Int"))
            return pandas.BooleanDtype() if kind == pa.bool_() else None

        frame = self.to_arrow().to_pandas(types_mapper=nullable, integer_object_nulls=True)
        layout = self.resolver.layout.as_given()
        required = [
            c.key.name
            for c in (*layout.columns, *layout.key_columns())
            if not c.key.in_lists and not c.is_nullable
        ]
        return frame.astype(
            {
                name: frame[name].dtype.numpy_dtype
                for name in required
                if nullable(self.schema.field(name).type)
            }
        )

    def stats(self) -> "Statistics":
        """tensorflow-metadata's `DatasetFeatureStatisticsList`, with an entry for each split."""
        from tfr_beam.analysis.statistics.message import message_of

        return message_of(self._summaries(samples=False))

    def report(self) -> "Report":
        """The same statistics to look at: a page in a notebook, tables when printed, or a file by `save`."""
        from tfr_beam.local.report import Report

        return Report(self.selection.patterns, self._summaries(samples=True), self.files)

    def _summaries(self, samples: bool) -> "list[SetSummary]":
        from tfr_beam.local.statistics import summaries_of

        refuse_changed(self.selection.files)
        sets = summaries_of(self.resolver, self.sifter, samples)
        refuse_changed(self.selection.files)
        return sets

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's protocol, by which DuckDB, polars and others read the records, as often as they like."""
        self.selection.refuse_several_splits()
        for column in self.resolver.layout.as_given().columns:
            if "\0" in column.key.name:
                raise UsageError(f"Arrow's protocol would cut the name {quoted(column.key.name)} at its NUL")
        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    @kept
    def _count(self) -> int:
        return int(self._rows.first_positions[-1])

    def __len__(self) -> int:
        """The number of records, from manifests or indexes, or else from reading the files once."""
        return self._count

    @overload
    def __getitem__(self, position: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, position: slice) -> list[Row]: ...
    def __getitem__(self, position: SupportsIndex | slice) -> Row | list[Row]:
        """One record as a dict, in which a list of numbers is a NumPy array. A slice gives a list of them."""
        count = self._rows.takeable
        if isinstance(position, slice):
            return self.__getitems__(range(count)[position])
        if isinstance(position, str):
            raise TypeError(f"a Dataset is indexed by position; for a column, pass features=[{position!r}]")
        position = operator.index(position)
        if not -count <= position < count:
            raise past_the_end(position, count)
        file, start, size = self._rows.locate(position % count)
        row = self._decoders.dict_at(file, start, size) if file.is_local else None
        return self.__getitems__([position])[0] if row is None else row

    def __getitems__(self, positions: Iterable[SupportsIndex]) -> list[Row]:
        """Many records as `data[i]` gives them, for less each. PyTorch's DataLoader calls this."""
        results = self._rows.map_picked(self._rows.checked(positions), self._decoders.decode)
        return [row for filled in results for row in self._decoders.dicts_of(filled)]

    def take(self, positions: Iterable[SupportsIndex]) -> pa.RecordBatch:
        """The records at these positions, in this order. One that is negative counts from the end."""
        results = self._rows.map_picked(self._rows.checked(positions), self._decoders.decode)
        batches = list(self._as_arrow(results))
        return joined(batches) if batches else pa.RecordBatch.from_pylist([], self.schema)

    def numpy_batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
        drop_remainder: bool = False,
        uneven: bool = False,
    ) -> Loop[dict[str, Any]]:
        """One epoch, as dicts of NumPy arrays.

        A fixed shape is a dense array, and a masked one if the feature can be null. A list of any length is
        the pair `(values, offsets)`. Bytes and text are arrays of objects.

        Args:
            batch_size: The number of records in every batch but the last.
            shuffle: Shuffle all the records. Compressed files are mixed through a buffer instead.
            seed: Makes the shuffle repeatable. With `shard` it is needed, and all ranks must share it.
            shard: `(rank, number of ranks)`. Each record goes to exactly one rank.
            drop_remainder: Give only full batches, and equally many to each rank.
            uneven: Allow ranks to get different numbers of batches.
        """
        epoch = Epoch.of(batch_size, shuffle, seed, shard, drop_remainder, uneven)
        return self._arrays(self._batches_of(epoch), epoch)

    @kept
    def _layout_of_arrays(self) -> Layout:
        """Only all the records can show that one of `tensors` has one shape, and so is dense."""
        layout, types = self.resolver.layout.as_given(), self.resolver.decode_options.tensor_types.values()
        keys = [
            column.key for column in layout.columns if column.tensor in types and column.dims[column.depth :]
        ]
        return with_dims_seen(layout, keys, self.batches()) if keys else layout

    def _arrays(self, batches: Loop[pa.RecordBatch], epoch: Epoch) -> Loop[dict[str, Any]]:
        with closing(batches):
            yield from array_batches(batches, self._layout_of_arrays, epoch.batch_size, epoch.drop_remainder)

    def _batches_of(self, epoch: Epoch) -> Loop[pa.RecordBatch]:
        if epoch.ranks == 1 and not epoch.shuffle:
            return self.batches()
        rng, decode = np.random.default_rng(epoch.seed), self._decoders.decode
        if self._rows.compressed_file is None:
            positions = epoch.positions(len(self), rng)
            return self._as_arrow(self._checked(self._rows.map_picked(positions, decode, FlatBatch.size)))
        self.sifter.prepare()
        blocks = epoch.blocks(
            self.selection.files, self._read, lambda: np.diff(self._rows.first_positions), rng
        )
        return self._as_arrow(self._checked(_decoding(blocks, decode)))

    def _read(self, file: Entry) -> Iterable[Block]:
        """A shuffle has many files open at once, so each holds back only a few blocks."""
        return self.sifter.kept(read_blocks(file), 4 * BLOCK_BYTES)


def _decoding[T](blocks: Loop[Block], decode: Callable[[Iterable[Block]], Iterator[T]]) -> Loop[T]:
    with closing(blocks):
        yield from in_order((decode([block]) for block in blocks), FlatBatch.size)
