"""Errors for inputs that `to-tfrecord` recognises but cannot convert."""

import json
import os
import re
from collections.abc import Iterable
from itertools import islice

from tfr_beam.errors import UsageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.data_files import has_tfrecord_suffix
from tfr_beam.records.glances import Start
from tfr_beam.records.window import Window
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry

MAX_FILES_PROBED = 8
JSON_PROBE_BYTES = 1 << 20
_SUPPORTED = "to-tfrecord reads Parquet, JSON Lines, CSV, TSV and class directories of images"
_WRITE_IN_PYTHON = "load the data in Python and pass it to tfr_beam.write_examples"
_UNSUPPORTED_FORMATS = [  # Suffixes, description and remedy.
    (".npy .npz", "NumPy files", _WRITE_IN_PYTHON),
    (".wav .flac .mp3 .ogg .opus .m4a", "audio files", _WRITE_IN_PYTHON),
    (".mp4 .avi .mov .mkv .webm", "video files", _WRITE_IN_PYTHON),
    (".h5 .hdf5 .nc .mat", "HDF5, NetCDF and MATLAB files", _WRITE_IN_PYTHON),
    (".pkl .pickle .pt .safetensors", "serialized Python objects and tensors", _WRITE_IN_PYTHON),
    (".dcm .nii .heic", "DICOM, NIfTI and HEIC images", _WRITE_IN_PYTHON),
    (".tar .tgz .zip .7z .rar", "archives", "extract the files first"),
    (".xls .xlsx .ods", "spreadsheets", "export the sheet as CSV"),
    (".avro .orc .arrow .feather", "Avro, ORC and Arrow files", "convert the data to Parquet"),
    (".sqlite .sqlite3 .duckdb", "database files", "export the table as Parquet or CSV"),
]
_BY_SUFFIX = {
    suffix: (description, remedy)
    for suffixes, description, remedy in _UNSUPPORTED_FORMATS
    for suffix in suffixes.split()
}
# The start of a top-level COCO array, up to a key that its first object must have.
_COCO_ARRAY = re.compile(
    rb'"images"\s*:\s*\[\s*\{[^{}]*"(file_name|coco_url)"|"annotations"\s*:\s*\[\s*\{.{0,65536}?"image_id"',
    re.DOTALL,
)
_COCO_LAYOUT = "the COCO layout"
_IMAGE_DIRECTORIES = frozenset(("images", "imgs", "jpegimages"))
_ANNOTATION_DIRECTORIES = frozenset(("annotations", "labels", "masks"))
_VOC_DIRECTORIES = frozenset(("annotations", "imagesets", "segmentationclass"))


def check_supported_formats(files: Iterable[Entry], catalog: Catalog) -> None:
    """Check files that have no supported suffix for a format that `format=` could not read either.

    Args:
        files: The files. Only the first few are read.
        catalog: The listing cache.

    Raises:
        UsageError: A file's name or content shows an unsupported format.
    """
    for index, file in enumerate(files):
        probe = catalog.glance(file) if file.size and index < MAX_FILES_PROBED else None
        if has_tfrecord_suffix(file) or (probe and probe.start == Start.RECORD):
            raise UsageError(f"{file.path} is already a TFRecord file; to rewrite it, use `tfr-beam reshard`")
        if known := _BY_SUFFIX.get(os.path.splitext(split_suffix(file.name.lower())[0])[1]):
            description, remedy = known
            raise UsageError(f"{file.path}: {description} are not supported; {remedy}", [_SUPPORTED])


def _is_coco_file(file: Entry) -> bool:
    """Return whether a `.json` file is one COCO document. JSON Lines rows with the same keys are not."""
    if not (file.size and split_suffix(file.name.lower())[0].endswith(".json")):
        return False
    with Window(file) as window:
        window.fill_some(JSON_PROBE_BYTES)
        head = window.data[:JSON_PROBE_BYTES].tobytes()
    text = head.decode("utf-8-sig", "replace").strip()
    if not text.startswith("{"):
        return False
    try:
        document, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):  # The document can be longer than the probe.
        return len(head) == JSON_PROBE_BYTES and _COCO_ARRAY.search(head) is not None
    return end == len(text) and all(isinstance(document.get(key), list) for key in ("images", "categories"))


def _find_coco_file(files: Iterable[Entry]) -> Entry | None:
    json_files = (file for file in files if ".json" in file.name.lower())
    return next(filter(_is_coco_file, islice(json_files, MAX_FILES_PROBED)), None)


def _make_layout_error(path: str, layout: str) -> UsageError:
    return UsageError(
        f"{path} has {layout}, whose annotations are not supported; to convert only the images, with no "
        f"labels, name the directory that directly holds them, or {_WRITE_IN_PYTHON}"
    )


def check_not_coco(files: Iterable[Entry]) -> None:
    """Check that none of the first few JSON files holds COCO annotations.

    Args:
        files: Files and directories of any kind.

    Raises:
        UsageError: A file is a COCO document.
    """
    if file := _find_coco_file(files):
        raise _make_layout_error(file.path, _COCO_LAYOUT)


def check_not_annotated_images(directory: str, catalog: Catalog) -> None:
    """Check that a directory's subdirectories are not the images and annotations of one data set.

    Args:
        directory: A directory whose subdirectories would be taken for classes.
        catalog: The listing cache.

    Raises:
        UsageError: The directory has the Pascal VOC, COCO or a similar layout.
    """
    subdirectories = {entry.name.lower(): entry for entry in catalog.children(directory) if entry.is_folder}
    names = subdirectories.keys()
    for name, entry in subdirectories.items():
        if re.fullmatch(r"vocdevkit|voc\d{4}", name):
            check_not_annotated_images(entry.path, catalog)
    if "jpegimages" in names and names & _VOC_DIRECTORIES:
        raise _make_layout_error(directory, "the Pascal VOC layout")
    if "annotations" in names and _find_coco_file(catalog.children(subdirectories["annotations"].path)):
        raise _make_layout_error(directory, _COCO_LAYOUT)
    if names & _IMAGE_DIRECTORIES and (annotation_names := names & _ANNOTATION_DIRECTORIES):
        is_yolo = "labels" in annotation_names
        layout = "the YOLO layout or a similar one" if is_yolo else "a detection or segmentation layout"
        raise _make_layout_error(directory, layout)
