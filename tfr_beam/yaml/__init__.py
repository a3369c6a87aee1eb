"""The transforms of the Beam YAML provider, which `provider.yaml` lists. They take and give Rows.

Beam makes each one's configuration of its arguments, so those have the plain types that it can describe.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.error_handling import CollectingErrorHandler
from apache_beam.typehints.row_type import RowTypeConstraint

from tfr_beam.errors import BadRecord, UsageError, listed
from tfr_beam.schema.layout import Content, Layout
from tfr_beam.schema.sources import NEEDS_A_SCHEMA
from tfr_beam.storage.compression import compression_to_write, suffix_of
from tfr_beam.transforms import read_examples
from tfr_beam.transforms.beam_rows import ToBeamRows
from tfr_beam.transforms.encoding import EncodeExamples
from tfr_beam.transforms.runners import workers_are_remote
from tfr_beam.transforms.worker_package import stage_package
from tfr_beam.transforms.writers import WriteToTFRecord

# The first three are those of Beam's own error outputs.
_ERROR_ROW = RowTypeConstraint.from_fields(
    [("element", bytes), ("msg", str), ("stack", str), ("kind", str)]
    + [(name, kind | None) for name, kind in (("file", str), ("offset", int), ("feature", str))]
)


def _error_row(bad: BadRecord) -> beam.Row:
    place = {"file": bad.place.file, "offset": bad.place.offset}
    return beam.Row(element=bad.data, msg=str(bad), stack="", kind=bad.kind, **place, feature=bad.feature)


def _path_row(path: str) -> beam.Row:
    return beam.Row(path=path)


class _WithErrorOutput(beam.PTransform):
    def __init__(self, error_handling: Mapping[str, Any] | None) -> None:
        super().__init__()
        if others := sorted(set(error_handling or ()) - {"output"}):
            raise UsageError(f"`error_handling` takes only `output` here, not {listed(others)}")
        self._error_output = error_handling["output"] if error_handling else None
        if self._error_output == "good":
            raise UsageError("`good` is the name of the main output, so give the errors another")

    def _rows(self, given: Any, handler: Any) -> beam.PCollection:
        raise NotImplementedError

    def expand(self, given: Any) -> Any:
        if workers_are_remote(options := given.pipeline.options):
            stage_package(options)
        if self._error_output is None:
            return self._rows(given, None)
        with CollectingErrorHandler() as handler:
            rows = self._rows(given, handler)
        errors = handler.output() | beam.Map(_error_row).with_output_types(_ERROR_ROW)
        return {"good": rows, self._error_output: errors}


class ReadExamples(_WithErrorOutput):
    """Reads TFRecord files of Examples or SequenceExamples as Rows.

    Args:
        path: A file, a folder, a glob or name@N, or a list of them.
        schema: A schema file. By default the one beside the data.
        split: The split to read, or several with commas between them. A folder that has several needs this.
        features: Read only these.
        binary_features: Bytes features that are never text.
        unwrap_scalars: Make a nullable scalar of each feature with shape [1] or at most one value.
        tensors: Bytes features that hold tensors, each as NAME or NAME:DTYPE.
        where: Keep only the records for which this SQL expression is true.
        select: A SQL select list, to drop, rename, cast and compute columns.
        sample: Keep each record with this chance.
        seed: The seed that sample needs.
        error_handling: Its output gets the bad records and damaged bytes, which otherwise stop the run.
    """

    def __init__(
        self,
        path: str,
        schema: str | None = None,
        split: str | None = None,
        features: Sequence[str] | None = None,
        binary_features: Sequence[str] | None = None,
        unwrap_scalars: bool = False,
        tensors: Sequence[str] | None = None,
        where: str | None = None,
        select: str | None = None,
        sample: float | None = None,
        seed: int | None = None,
        error_handling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(error_handling)
        self._read = read_examples.ReadExamples(
            path,
            schema,
            split=split,
            features=features,
            binary_features=binary_features,
            unwrap_scalars=unwrap_scalars,
            tensors=tensors,
            where=where,
            select=select,
            sample=sample,
            seed=seed,
        ).with_text_as(Content.GUESSED_TEXT)  # Or `name == "x"` would be false for every record.

    def _rows(self, given: Any, handler: Any) -> beam.PCollection:
        batches = given | self._read.with_error_handler(handler)
        if not isinstance(self._read.layout, Layout):
            raise UsageError(f"ReadExamples {NEEDS_A_SCHEMA}")
        return batches | ToBeamRows()


class WriteExamples(_WithErrorOutput):
    """Writes Rows as TFRecord shards of Examples, and gives a Row with the path of each.

    Args:
        path: The start of the shards' paths. One that ends in / or is a folder gets `part`.
        schema: A schema file that the Rows must fit. By default each feature's kind comes from its values.
        num_shards: How many shards. With neither this nor shard_size, the runner decides.
        shard_size: The size of a shard before compression, such as 256MB.
        compression: none, gzip, zlib or zstd.
        shuffle: Permute all the records.
        seed: Makes the shuffle repeatable.
        splits: Such as train:8,eval:2. Each gets a folder, by a hash of the record's content.
        split_by: Hash this feature instead.
        overwrite: Also replace earlier shards of this prefix that have other names.
        round_floats: Allow float32 to round numbers from 2^24 up, such as identifiers and times.
        write_schema: Write _schema.pb beside the shards. By default, if a field is nested.
        error_handling: Its output gets the Rows that cannot be written, which otherwise stop the run.
    """

    def __init__(
        self,
        path: str,
        schema: str | None = None,
        num_shards: int | None = None,
        shard_size: str | None = None,
        compression: str = "none",
        shuffle: bool = False,
        seed: int | None = None,
        splits: str | None = None,
        split_by: str | None = None,
        overwrite: bool = False,
        round_floats: bool = False,
        write_schema: bool | None = None,
        error_handling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(error_handling)
        self._encode = EncodeExamples(schema, round_floats=round_floats)
        self._write = WriteToTFRecord(
            path,
            file_name_suffix=".tfrecords" + suffix_of(compression_to_write(compression, "", None)),
            num_shards=num_shards,
            compression_type=compression,
            shard_size=shard_size,
            shuffle=shuffle,
            seed=seed,
            splits=splits,
            split_by=split_by,
            overwrite=overwrite,
            write_schema=write_schema,
        )

    def _rows(self, given: Any, handler: Any) -> beam.PCollection:
        paths = given | self._encode.with_error_handler(handler) | self._write.with_error_handler(handler)
        return paths | beam.Map(_path_row).with_output_types(RowTypeConstraint.from_fields([("path", str)]))
