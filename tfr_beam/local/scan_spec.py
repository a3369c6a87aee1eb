"""The immutable description of one scan: which files, and how to decode and query their records."""

from dataclasses import dataclass, field
from typing import Any

from tfr_beam.analysis.criteria import Criteria
from tfr_beam.inputs.finding import Selection
from tfr_beam.schema.choices import Choices, spellings
from tfr_beam.schema.layout import Key


@dataclass(frozen=True)
class ScanSpec:
    """Everything that decides the columns and rows of a scan. `SchemaResolver` turns it into a layout.

    Attributes:
        selection: The files to read, and those that `split=` or partition pruning excluded.
        schema: The schema that the user named, in any form that `as_layout` accepts, or None.
        decode_options: `features=`, `binary_features=`, `unwrap_scalars=` and `tensors=`.
        query_options: `where=`, `select=` and `sample=`.
        is_preview: Whether only a few records are requested. Types then come from a sample, unless the rest
            of the data could change an expression's value.
    """

    selection: Selection
    schema: Any = None
    decode_options: Choices = field(default_factory=Choices)
    query_options: Criteria = field(default_factory=Criteria)
    is_preview: bool = False

    @property
    def has_stream(self) -> bool:
        """Whether an input can be read only once."""
        return any(file.size is None for file in self.selection.files)

    @property
    def rows_match_full_input(self) -> bool:
        """Whether the rows must have the columns that they would have if no file were skipped.

        Otherwise the user asked for some splits, and gets no column for a feature that only the others have.
        """
        return self.query_options.select is not None or bool(self.selection.pruned_files)

    def includes_skipped_feature(self, key: Key) -> bool:
        """Return whether the rows get a column for `key` if only skipped files have that feature."""
        options = self.decode_options
        is_named = not set(spellings(key)).isdisjoint(options.features or ()) or options.calls_binary(key)
        return is_named or self.rows_match_full_input
