"""Telling text from binary for bytes features whose schema does not say, by the first records."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain

from tfr_beam.local.declared_schemas import DeclaredSchemas
from tfr_beam.local.profiling import profile_blocks
from tfr_beam.local.sampling import first_blocks
from tfr_beam.records.block import Block
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Content, Key, Kind, Layout
from tfr_beam.storage.filesystem import Entry


def list_untagged_keys(layout: Layout) -> list[Key]:
    """Return the bytes features that `layout` declares as neither text nor binary."""
    columns = (column for column in layout.columns if column.kind == Kind.BYTES)
    return [column.key for column in columns if column.content == Content.NOT_SAID]


class BinaryDetector:
    """Finds the untagged features that have a binary value. It reads the start of each list of files once.

    Args:
        declared: The schemas of the scan.
        selected_files: The files that the scan reads.
        read_stream_head: Gives the first blocks of any stream.
    """

    def __init__(
        self,
        declared: DeclaredSchemas,
        selected_files: Sequence[Entry],
        read_stream_head: Callable[[], Iterable[Block]],
    ) -> None:
        self._declared, self._selected_files = declared, selected_files
        self._read_stream_head = read_stream_head
        self._profiles: dict[tuple[Entry, ...], Survey] = {}

    def _profile_first_records(self, files: Sequence[Entry]) -> Survey:
        if (cache_key := tuple(files)) not in self._profiles:
            schemas = [*self._declared.by_file.values(), self._declared.common, self._declared.for_filter]
            layouts = {id(schema.layout): schema.layout for schema in schemas if schema}.values()
            names = {key.name for layout in layouts for key in list_untagged_keys(layout)}
            blocks = chain(first_blocks(files), self._read_stream_head())
            self._profiles[cache_key] = profile_blocks(names, blocks)
        return self._profiles[cache_key]

    def find_binary_operands(self, keys: Collection[Key], files: Sequence[Entry]) -> set[Key]:
        """Return those `keys` that an expression must see as binary, by the start of `files`.

        That start is the same whatever is skipped. The selected files decide only for features it lacks.
        """
        if not keys:
            return set()
        profile = self._profile_first_records(files)
        if any((key, Kind.BYTES) not in profile.seen for key in keys):
            profile = Survey(0, self._profile_first_records(self._selected_files).seen | profile.seen)
        return profile.list_binary_keys().intersection(keys)

    def find_binary_columns(self, keys: Collection[Key], files: Sequence[Entry]) -> set[Key]:
        """Return those `keys` that have a binary value at the start of `files` or of the selected files."""
        profiles = map(self._profile_first_records, [files, self._selected_files] if keys else [])
        return {key for profile in profiles for key in profile.list_binary_keys()}.intersection(keys)
