"""Finding files, choosing their schema, reading and decoding, as one transform."""

from collections.abc import Iterable
from typing import Any, Self

import apache_beam as beam

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.errors import UsageError
from tfr_beam.inputs.finding import Inputs, Split, as_patterns
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.schema.choices import Choices
from tfr_beam.schema.layout import Content
from tfr_beam.transforms.choosing import Chooser
from tfr_beam.transforms.decoding import DecodeExamples, describe_schema
from tfr_beam.transforms.readers import ReadFromTFRecord
from tfr_beam.transforms.reading import ReadBlocks, describe_inputs
from tfr_beam.transforms.reporting import Salvaging


def chosen_records(begin: Any, chooser: Chooser) -> beam.PCollection:
    """Read a chooser's files, and give the records that `where` and `sample` keep."""
    reader = ReadFromTFRecord(chooser.selection, splittable=chooser.splittable)
    return chooser.sifted(begin | reader.with_error_handler(chooser.handler))


class ReadExamples(Salvaging):
    """Read TFRecord files of Examples or SequenceExamples as `pyarrow.RecordBatch`es.

        p | ReadExamples("gs://bucket/data/", split="train", where="fare > 30")

    The files are listed when it is applied. The arguments are those of `Dataset`, and so are the columns.

    Args:
        file_pattern: A file, a folder, a glob, `name@N`, or a list of them.
        schema: A schema file, a Schema, a feature spec, or a pair of specs for context and feature lists.
            By default the one beside the data, or else one that the pipeline infers by a pass of its own.
        split: The split to read, or several as one set. A folder that has several needs this.
        features: Decode only these.
        binary_features: Bytes features that are never text.
        unwrap_scalars: Make a nullable scalar of each feature with shape [1] or at most one value.
        tensors: Bytes features that `tf.io.serialize_tensor` wrote or, as `NAME:DTYPE`, that `tobytes()` did.
        where: Keep only the records for which this SQL expression is true.
        select: A SQL select list, to drop, rename, cast and compute columns.
        sample: Keep each record with this chance.
        seed: The seed that `sample` needs.
        splittable: Let several workers read one large uncompressed file.
    """

    def __init__(
        self,
        file_pattern: Inputs,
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
        splittable: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(schema, beam.PCollection):
            raise UsageError("ReadExamples infers a schema itself when it has none, so leave `schema=` out")
        self._patterns, self._schema, self._splittable = as_patterns(file_pattern), schema, splittable
        self._choices = Choices.of(features, binary_features, unwrap_scalars, tensors)
        self._criteria = Criteria.of(where, select, sample, seed)
        self._finder = ReadBlocks(split=split, rule_out=self._criteria.folders_ruled_out)
        self._resolver: SchemaResolver | None = None
        self._text, self._decode = Content.NOT_SAID, DecodeExamples
        self.layout: Any = None  # Once it is applied. It is a PCollection of one, if it is inferred.
        self.spec: ScanSpec | None = None  # Once it is applied.

    @classmethod
    def from_resolver(cls, resolver: SchemaResolver, splittable: bool, decode: type[DecodeExamples]) -> Self:
        """For a job, which has listed and checked its files."""
        read = cls(resolver.spec.selection.patterns, splittable=splittable)
        read._resolver, read._decode = resolver, decode
        return read

    def with_text_as(self, text: Content) -> Self:
        """Say what becomes of bytes that the schema is silent on, if their first values look like text."""
        self._text = text
        return self

    def expand(self, begin: Any) -> beam.PCollection:
        if (resolver := self._resolver) is None:
            found = self._finder.with_error_handler(self._handler).prepare(
                begin.pipeline, self._patterns, True
            )
            assert found
            resolver = SchemaResolver(ScanSpec(found, self._schema, self._choices, self._criteria))
        chooser = Chooser(begin.pipeline, resolver, self._handler, True, self._splittable)
        self.spec, self.layout = resolver.spec, chooser.layout(self._text)
        return chosen_records(begin, chooser) | self._decode(self.layout).with_error_handler(self._handler)

    def display_data(self) -> dict[str, Any]:
        schema = "found or inferred" if self._schema is None else describe_schema(self._schema)
        return {"file_pattern": describe_inputs(self._patterns), "schema": schema}
