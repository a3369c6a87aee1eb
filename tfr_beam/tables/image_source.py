"""Class folders of images as a source of rows. Workers list the folders, so a launch need not."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.errors import BadRecord, DataError, Place, counted, human_size, listed, quoted
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.records.block import running_total, runs_of
from tfr_beam.storage import background, filesystem
from tfr_beam.storage.filesystem import Entry
from tfr_beam.tables import source
from tfr_beam.tables.class_folders import ClassFolders, has_an_images_name, is_hidden
from tfr_beam.tables.source import Part, Rows, Settled, Source, Wishes
from tfr_beam.tables.text import stored_bytes

MAX_IMAGE_BYTES = 512 << 20
MAX_FOLDER_DEPTH = 32
SCHEMA = pa.schema(
    {
        "image/encoded": pa.binary(),
        "image/format": pa.string(),
        "image/height": pa.int64(),
        "image/width": pa.int64(),
        "image/filename": pa.string(),
        "image/class/text": pa.string(),
        "image/class/label": pa.int64(),
    }
)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
Files = list[tuple[str, int | None]]  # Each one's path below its class folder, and its size.


class _Survey(NamedTuple):
    files: Files
    hidden: list[str]


def _walk(folder: str, catalog: Catalog, hidden: list[str], depth: int = 0) -> Iterator[Entry]:
    if depth > MAX_FOLDER_DEPTH:
        raise DataError(f"{folder} is over {MAX_FOLDER_DEPTH} folders deep; does a link lead back up?")
    for entry in catalog.children(folder):
        if is_hidden(entry.name):
            hidden.append(entry.name)
        else:
            yield from _walk(entry.path, catalog, hidden, depth + 1) if entry.is_folder else [entry]


def _facts_of(data: bytes) -> tuple[str, int, int] | None:
    """The format, height and width that its header gives. The pixels are not decoded."""
    from PIL import Image

    Image.init()
    for name in filter(Image.OPEN.__contains__, _FORMATS):
        reader, accepts = Image.OPEN[name]  # `Image.open` would refuse many pixels, as if to decode them.
        if accepts and accepts(data[:16]) is True:
            try:
                with warnings.catch_warnings(action="ignore"), reader(io.BytesIO(data), "") as image:
                    return name.lower(), image.height, image.width
            except Exception:  # Each of Pillow's readers fails in its own ways.
                return None
    return None


def _bad_image(path: str, reason: str) -> BadRecord:
    return BadRecord("image", Place(path), reason)


def _load(folder: str, file: tuple[str, int | None]) -> tuple[Any, ...] | BadRecord:
    name, size = file
    path = os.path.join(folder, name)
    if size is None or size > MAX_IMAGE_BYTES:
        return _bad_image(
            path, f"it is not a plain file of up to {human_size(MAX_IMAGE_BYTES)}, which is the limit"
        )
    if name.encode(errors="ignore").decode() != name:
        return _bad_image(path, "its name is not UTF-8; rename it")
    data = b"".join(stored_bytes(Entry(path, size)))
    if facts := _facts_of(data):
        return data, *facts, name
    return _bad_image(path, f"it is not an image in one of the formats {', '.join(_FORMATS)}")


def _check_has_image(directory: str, files: Files) -> None:
    """Raise if no file is an image. A dead letter would hide that such a directory takes a label."""
    if all(isinstance(_load(directory, file), BadRecord) for file in files):
        raise DataError(
            f"{directory} is not a class directory: none of its files, such as {quoted(files[0][0])}, is an "
            f"image in one of the formats {', '.join(_FORMATS)}; move it out of the input"
        )


def _blame(paths: Sequence[str], row: int, reason: str) -> BadRecord:
    return _bad_image(paths[row], reason)


@dataclass
class ImageSource(Source):
    folders: ClassFolders

    def parts(self) -> list[Part]:
        return [
            Part(folder, details=(name, None if name is None else self.folders.labels[name]))
            for folder, name in sorted(self.folders.classes.items())
        ]

    def survey(self, part: Part, only_the_start: bool = False) -> _Survey:
        catalog, folder, hidden = Catalog(), part.file.path, list[str]()
        if part.details[0] is None and part.file not in self.folders.wrappers:  # Its subfolders are classes.
            files = list(filter(has_an_images_name, catalog.children(folder)))
        else:
            catalog.list_all_under(folder)
            files = list(_walk(folder, catalog, hidden))
        relative_files = [(file.path.removeprefix(folder).lstrip("/"), file.size) for file in files]
        if files and not any(map(has_an_images_name, files)):
            _check_has_image(folder, relative_files)
        return _Survey(relative_files, hidden)

    def settle(self, surveys: Sequence[tuple[Part, _Survey]], wishes: Wishes) -> Settled:
        parts, notes = list[Part](), []
        for part, (files, _) in surveys:
            sizes = running_total([(size or 0) + 1 for _, size in files])
            parts += (
                Part(part.file, first, end, first, (*part.details, files[first:end]))
                for first, end in runs_of(sizes, source.PART_BYTES)
            )
            if part.details[0] is None:
                notes.append(f"{counted(len(files), 'image')} in {part.file.path} itself got no class")
            elif not files:
                notes.append(f"The class folder {part.file.path} is empty")
        if hidden := [name for _, survey in surveys for name in survey.hidden]:
            notes.append(f"Passed over {counted(len(hidden), 'hidden file')}: {listed(sorted(set(hidden)))}")
        return Settled(parts, SCHEMA, notes)

    def read(self, part: Part, settled: Settled) -> Iterator[Rows]:
        *its_class, files = part.details
        folder = part.file.path
        each: Any = background.requests if filesystem.is_remote(folder) else map
        for first, end in runs_of(
            running_total([(size or 0) + 1 for _, size in files]), source.BATCH_BYTES // 2
        ):
            loaded = list(each(partial(_load, folder), files[first:end]))
            good = [at for at, its in enumerate(loaded) if not isinstance(its, BadRecord)]
            rows = [dict(zip(SCHEMA.names, (*loaded[at], *its_class), strict=True)) for at in good]
            yield Rows(
                pa.RecordBatch.from_pylist(rows, SCHEMA),
                np.array(good, np.int64) + part.start + first + 1,
                [its for its in loaded if isinstance(its, BadRecord)],
                blame=partial(_blame, [os.path.join(folder, files[first + at][0]) for at in good]),
            )
