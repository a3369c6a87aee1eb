"""Inferring column types from skipped splits and partitions too, so that skipping them changes no result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfr_beam.errors import DataError, StorageError, TfrError
from tfr_beam.tables.source import Part, Rows, Settled, Source, Wishes


@dataclass
class SourceWithSkippedFiles(Source):
    """Surveys all the files of `source`, and reads those that are not in `skipped_paths`.

    Unless it `scans_whole_files`, it scans only the start of each skipped file. A fault in a skipped
    file gives a note, and not an error.
    """

    source: Source
    skipped_paths: Collection[str]
    scans_whole_files: bool

    def _mark_skipped(self, parts: Sequence[Part]) -> list[Part]:
        marked = (part._replace(is_skipped=part.file.path in self.skipped_paths) for part in parts)
        return [
            part._replace(size=0) if part.is_skipped else part  # The progress bar counts the selected bytes.
            for part in marked
            if self.scans_whole_files or not (part.is_skipped and part.start)
        ]

    def parts(self) -> list[Part]:
        return self._mark_skipped(self.source.parts())

    def get_grouped_parts(self) -> list[Part]:
        return self._mark_skipped(self.source.get_grouped_parts())

    def survey(self, part: Part, only_the_start: bool = False) -> Any:
        """Return the source's survey, or the error of a skipped part that cannot be surveyed."""
        if not part.is_skipped:
            return self.source.survey(part, only_the_start)
        try:
            return self.source.survey(part, only_the_start or not self.scans_whole_files)
        except (DataError, StorageError) as error:
            return error

    def settle(self, surveys: Sequence[tuple[Part, Any]], wishes: Wishes) -> Settled:
        self.source.more_keys = self.more_keys
        errors = [survey for _, survey in surveys if isinstance(survey, TfrError)]
        valid_results = [(part, survey) for part, survey in surveys if not isinstance(survey, TfrError)]
        try:
            settled = self.source.settle(valid_results, wishes)
        except DataError as error:  # It is raised again if the selected files cause it.
            settled = self.source.settle([pair for pair in surveys if not pair[0].is_skipped], wishes)
            errors.append(error)
        return settled._replace(
            parts=[part for part in settled.parts if part.file.path not in self.skipped_paths],
            notes=[
                *settled.notes,
                *(f"Inferred the types without skipped files: {error}" for error in errors),
            ],
        )

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        return self.source.read(part, settled)
