"""Generating `_schema.pb` from the pieces that a TFRecord writer has written.

The pieces are read back only if a schema is needed, so writing flat columns costs nothing extra.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.errors import DataError, listed
from tfr_beam.inputs.dataset_info import FEATURES
from tfr_beam.records.block import Block
from tfr_beam.schema.generation import generate_schema
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Key
from tfr_beam.schema.loading import BESIDE_THE_DATA
from tfr_beam.schema.shapes import FeatureShape
from tfr_beam.writing.output import Output
from tfr_beam.writing.pieces import Piece, PieceStream
from tfr_beam.writing.schema_file import SCHEMA_NAME


def read_pieces(pieces: Iterable[Piece], output: Output) -> Iterator[Block]:
    """Yield the records of TFRecord `pieces` that were written for `output`."""
    for piece in pieces:
        yield from PieceStream(output.form, [piece]).read(0, len(piece.sizes))


@dataclass(frozen=True)
class SchemaGenerator:
    """Decides whether an output gets a schema, and builds it.

    Attributes:
        output: The TFRecord output.
        write_schema: True or False to force the decision. None writes one if a feature is nested.
        shapes: The shape of each nested feature that was encoded.
    """

    output: Output
    write_schema: bool | None
    shapes: Mapping[Key, FeatureShape]

    @property
    def is_enabled(self) -> bool:
        """A schema among the sidecars takes precedence over a generated one."""
        extras = self.output.extras
        if extras.describe or not extras.files.keys().isdisjoint((*BESIDE_THE_DATA, FEATURES)):
            return False
        return bool(self.shapes) if self.write_schema is None else self.write_schema

    def profile_pieces(self, pieces: Sequence[Piece]) -> Survey:
        """Profile the records of `pieces`. With `write_schema=True`, a non-Example raises `DataError`."""
        profiler = Surveyor()
        for block in read_pieces(pieces, self.output):
            if (bad := profiler.add(block)) and self.write_schema:
                raise DataError(f"`write_schema=True` needs Examples, but a record is {bad[min(bad)].reason}")
        return profiler.survey()

    def build_schema(self, type_profile: Survey) -> tuple[bytes, str] | None:
        """Build the schema of all the written records.

        Args:
            type_profile: The merged results of `profile_pieces`.

        Returns:
            The serialized Schema and a message for the user, or None if no schema is to be written.

        Raises:
            DataError: As `generate_schema` does.
        """
        nested_names = [
            str(key) for key, kinds in type_profile.kinds().items() if kinds and key in self.shapes
        ]
        if not (nested_names or self.write_schema) or not (
            content := generate_schema(type_profile, self.shapes)
        ):
            return None
        destination = self.output.destinations[0]
        pattern = f"{destination.stem}{'-' * destination.template.startswith('-')}*"
        subject = f"the shapes of {listed(nested_names)}" if nested_names else "their schema"
        return content, (
            f"{SCHEMA_NAME} beside the shards has {subject}; "
            f"give other TFRecord readers the pattern {pattern}, not the whole directory"
        )
