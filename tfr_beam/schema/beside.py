"""Finding the schema file that lies beside the data."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from tfr_beam.errors import DataError
from tfr_beam.inputs.data_files import sidecar_kind
from tfr_beam.inputs.dataset_info import FEATURES, shards_listed_in
from tfr_beam.inputs.finding import Selection
from tfr_beam.schema.loading import BESIDE_THE_DATA
from tfr_beam.schema.tfds import load_tfds_features
from tfr_beam.storage.filesystem import STDIN, Entry, is_remote


def _folders_up_to(folder: str, root: str | None) -> Iterator[str]:
    yield folder
    while root is not None and len(folder.rstrip("/")) > len(root.rstrip("/")):
        yield (folder := os.path.dirname(folder))


def schemas_beside(selection: Selection, files: Sequence[Entry]) -> dict[Entry, str | None]:
    """Each file's schema: in its own folder, or above it as far as the folder that the user named.

    A shard that is named by itself or by a glob also has the schema of a TFDS folder just above it that lists
    it. A schema does not describe files such as `stats.pb`.
    """
    catalog = selection.catalog

    @cache
    def of_tfds(folder: str) -> str | None:
        path = os.path.join(folder, FEATURES)
        try:
            return path if catalog.sidecar(path) and load_tfds_features(path) else None
        except DataError:  # It is for those who use the schema to report.
            return path

    @cache
    def in_folder(folder: str) -> str | None:
        ours = filter(catalog.sidecar, (os.path.join(folder, name) for name in BESIDE_THE_DATA))
        return next(ours, None) or of_tfds(folder)

    @cache
    def nearest(folder: str) -> str | None:
        return next(filter(None, map(in_folder, _folders_up_to(folder, selection.roots.get(folder)))), None)

    @cache
    def listed_in(folder: str) -> Collection[str] | None:
        """The shards of a TFDS folder, or None if its list is damaged, and so may have any."""
        try:
            return shards_listed_in(folder, catalog)
        except DataError:
            return None

    def from_above(file: Entry) -> str | None:
        path = file.path if is_remote(file.path) else os.path.abspath(file.path)
        if is_remote(path) and path.count("/") < 4:  # Its folder is the bucket.
            return None
        shards = listed_in(above := os.path.dirname(os.path.dirname(path)))
        return of_tfds(above) if shards is None or path in shards else None

    def of(file: Entry) -> str | None:
        if file.path == STDIN or sidecar_kind(file, catalog):
            return None
        return nearest(os.path.dirname(file.path)) or from_above(file)

    return {file: of(file) for file in files}
