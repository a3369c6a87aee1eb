"""A tfx-bsl TFXIO on our reader and decoder. No other module imports TFX's libraries at its top."""

import copy
import glob
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows
from tensorflow_metadata.proto.v0 import schema_pb2

from tfr_beam.codec.scanner import raise_first
from tfr_beam.codec.tfx_decoder import TfxDecoder, tfx_layout
from tfr_beam.codec.widening import Widener
from tfr_beam.errors import UsageError, listed
from tfr_beam.inputs.finding import Inputs, Split, as_patterns, find_files, find_whole
from tfr_beam.local.declared_schemas import DeclaredSchemas
from tfr_beam.local.epochs import Epoch
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.records.block import Block
from tfr_beam.records.reader import read_blocks
from tfr_beam.schema.feature_specs import feature_spec_to_schema
from tfr_beam.schema.layout import Layout
from tfr_beam.schema.loading import Schema, load_schema
from tfr_beam.schema.sources import NEEDS_A_SCHEMA, as_layout
from tfr_beam.schema.to_schema import schema_of_layout
from tfr_beam.storage.filesystem import Entry
from tfr_beam.transforms.blocks import AsBlocks
from tfr_beam.transforms.decoding import report_left_out
from tfr_beam.transforms.element_types import Form
from tfr_beam.transforms.readers import ReadFromTFRecord
from tfr_beam.transforms.reporting import Salvaging, count, in_order, set_aside

try:
    from tfx_bsl.public import tfxio
    from tfx_bsl.tfxio.record_based_tfxio import RecordBasedTFXIO
except ModuleNotFoundError:  # So that listing the package's names works without it.
    tfxio, RecordBasedTFXIO = None, object


class _Decode(beam.DoFn):
    def __init__(
        self, layout: Layout, raw_column: str | None, size: int | None, salvage: bool, holds: bool
    ) -> None:
        self._arguments, self._salvage, self._holds = (layout, raw_column, size), salvage, holds

    def setup(self) -> None:
        self._decoder = TfxDecoder(*self._arguments)

    def start_bundle(self) -> None:
        self._decoder.flush()  # A bundle that failed may have left rows.

    def process(self, block: Block) -> Iterator[pa.RecordBatch]:
        for batches, bad in self._decoder.decode(block):
            yield from set_aside(in_order(bad), self._salvage)
            count("records_decoded", sum(map(len, batches)))
            yield from batches
        report_left_out(self._decoder.decoder)
        yield from () if self._holds else self._rest()

    def finish_bundle(self) -> Iterator[Any]:
        return map(GlobalWindows.windowed_value, self._rest())

    def _rest(self) -> list[pa.RecordBatch]:
        count("records_decoded", sum(map(len, batches := self._decoder.flush())))
        return batches


class _DecodeForTfx(Salvaging):
    takes = (Form.RECORDS,)

    def __init__(self, layout: Layout, raw_column: str | None, size: int | None) -> None:
        super().__init__()
        if size is not None and size < 1:
            raise UsageError(f"batch_size must be at least 1, not {size}")
        self._arguments = layout, raw_column, size

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        holds = records.is_bounded and records.windowing.is_default()  # Rows of two windows must not meet.
        return self._apply(records | AsBlocks(), "Decode", _Decode(*self._arguments, self.salvage, holds))


class TFXIOSource(Salvaging):
    def __init__(self, read: Salvaging, decode: Salvaging) -> None:
        super().__init__()
        self._read, self._decode = read, decode

    def expand(self, begin: Any) -> beam.PCollection:
        records = begin | self._read.with_error_handler(self._handler)
        return records | "Decode" >> self._decode.with_error_handler(self._handler)


def _as_schema(schema: Any) -> Schema | None:
    """The message itself, where the user gave one or its file. It has more than a layout keeps."""
    if isinstance(schema, Mapping):
        return feature_spec_to_schema(schema)
    return schema if isinstance(schema, schema_pb2.Schema) else None


class TFXIO(RecordBasedTFXIO):
    """Stands in for tfx-bsl's `TFExampleRecord` and `TFSequenceExampleRecord`, and gives the same batches.

        source = TFXIO("gs://bucket/train/", "schema.pbtxt")
        dataset = (p | source.BeamSource(), source.TensorAdapterConfig())

    Args:
        file_pattern: A file, a folder, a glob, `name@N`, or a list of them.
        schema: A schema file, a Schema or a feature spec. By default the one beside the data. If it has
            feature lists, the records are SequenceExamples.
        split: The split to read, or several as one set. A folder that has several needs this.
        raw_record_column_name: Add a column of this name, which has each record as it is stored.
        validate: Report missing files while the graph is built.
        telemetry_descriptors: Taken for tfx-bsl's sake. The counters are tfr_beam's own.
    """

    def __init__(
        self,
        file_pattern: Inputs,
        schema: Any = None,
        *,
        split: Split = None,
        raw_record_column_name: str | None = None,
        validate: bool = True,
        telemetry_descriptors: Sequence[str] | None = None,
    ) -> None:
        if tfxio is None:
            raise UsageError(
                "TFXIO needs tfx-bsl, which has no build for Python 3.14; install tfr_beam on 3.13"
            )
        super().__init__(telemetry_descriptors, "tf_example", "tfrecords", raw_record_column_name)
        self._patterns, self._split, self._validate = as_patterns(file_pattern), split, validate
        self._is_found, self._is_whole = schema is None, True
        self.schema = _as_schema(schema) or self._stated(schema)
        self._has_lists = any(column.key.in_lists for column in self._layout().columns)

    def _stated(self, schema: Any) -> Schema:
        if schema is None:
            found = DeclaredSchemas(ScanSpec(find_files(self._patterns, self._split))).common
            if found is None or found.layout.partial:
                raise UsageError(f"TFXIO {NEEDS_A_SCHEMA}")
            if found.is_unified:
                return schema_of_layout(found.layout)
            schema = found.path
        layout = as_layout(schema)
        return schema_of_layout(layout) if layout.schema is None else load_schema(schema)

    def _layout(self) -> Layout:
        return tfx_layout(self.schema, self._is_whole, self._is_found)

    def _twin(self, paths: list[str] | None = None) -> Any:
        """tfx-bsl's own for this schema. It knows how tensors are made, and reads only for `tf.data`."""
        source = tfxio.TFSequenceExampleRecord if self._has_lists else tfxio.TFExampleRecord
        return source(paths or self._patterns, schema=self.schema, telemetry_descriptors=["tfr_beam"])

    def _files(self) -> list[Entry]:
        selection = find_whole(self._patterns, self._split)
        selection.refuse_several_splits()
        return selection.files

    def SupportAttachingRawRecords(self) -> bool:
        return True

    def _RawRecordBeamSourceInternal(self) -> ReadFromTFRecord:
        return ReadFromTFRecord(self._patterns, validate=self._validate, split=self._split)

    def _RawRecordToRecordBatchInternal(self, batch_size: int | None = None) -> _DecodeForTfx:
        return _DecodeForTfx(self._layout(), self.raw_record_column_name, batch_size)

    # tfx-bsl wraps those two in steps that measure each record, at more cost than all of our decoding.
    RawRecordBeamSource = _RawRecordBeamSourceInternal
    RawRecordToRecordBatch = _RawRecordToRecordBatchInternal

    def BeamSource(self, batch_size: int | None = None) -> Salvaging:
        """A transform that gives the batches. It has `with_error_handler`, as tfr_beam's others do."""
        return TFXIOSource(self.RawRecordBeamSource(), self.RawRecordToRecordBatch(batch_size))

    def _ArrowSchemaNoRawRecordColumn(self) -> pa.Schema:
        return Widener(self._layout()).schema

    def TensorRepresentations(self) -> Any:
        return self._twin().TensorRepresentations()

    def _ProjectImpl(self, tensor_names: list[str]) -> Self:
        if unknown := sorted(set(tensor_names).difference(self.TensorRepresentations())):
            raise UsageError(f"cannot project to {listed(unknown)}, since the schema gives no such tensor")
        projected = copy.copy(self)
        projected.schema, projected._is_whole = self._twin()._ProjectImpl(tensor_names)._schema, False
        return projected

    def RecordBatches(self, options: Any) -> Iterator[pa.RecordBatch]:
        """The batches with no pipeline. A shuffle mixes the files through a buffer of our own size."""
        files, rng = self._files(), np.random.default_rng(options.shuffle_seed)
        epoch = Epoch.of(options.batch_size, options.shuffle, None, None, False, False)
        decoder = TfxDecoder(self._layout(), self.raw_record_column_name, options.batch_size)
        for _ in itertools.count() if options.num_epochs is None else range(options.num_epochs):
            records = 0
            for block in epoch.blocks(files, read_blocks, lambda: np.zeros(0, np.int64), rng):
                records += len(block)
                for batches, bad in decoder.decode(block):
                    raise_first(bad)
                    yield from batches
                report_left_out(decoder.decoder)
            if not records:
                return
        yield from () if options.drop_final_batch else decoder.flush()

    def TensorFlowDataset(self, options: Any) -> Any:
        """TensorFlow's own reader, on the files that we find. It tells their compression by their names."""
        return self._twin([glob.escape(file.path) for file in self._files()]).TensorFlowDataset(options)
