"""The column layout of TFDS's `features.json`. The file is only ever data: no class in it is imported.

It is a tree of features, in one of two spellings:

    {"pythonClassName": CLASS, "tensor": {"shape": {"dimensions": ["-1", "2"]}, "dtype": "int32"}}
    {"type": CLASS, "content": {"shape": [null, 2], "dtype": "int32"}}

An Example holds a feature for each leaf, named by its path with slashes. A sequence adds a dimension to
each leaf under it. A leaf under two or more sequences is stored ragged, as several features.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tfr_beam.errors import DataError, quoted
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.dataset_info import LABELS_SUFFIX, MALFORMED, fields_of, whole_number, why_malformed
from tfr_beam.schema.layout import WITHOUT_TFDS_FILE, Column, Content, Key, Kind, Layout
from tfr_beam.schema.loading import MAX_BYTES
from tfr_beam.schema.tensors import DTYPES, STRING, Dims, Encoding, Tensor
from tfr_beam.storage import filesystem

_PACKAGE = "tensorflow_datasets.core.features."
_NOT_CONTENT = ("pythonClassName", "description", "valueRange")
_DTYPE_SPELLINGS = {"object": STRING, "str": STRING, "half": "float16"}


class _Path(NamedTuple):
    """The names that lead to a feature in the tree, and the lengths of the sequences above it."""

    names: tuple[str, ...] = ()
    lengths: Dims = ()

    def child(self, name: str) -> "_Path":
        return self._replace(names=(*self.names, name))

    def in_sequence(self, length: int | None) -> "_Path":
        return self._replace(lengths=(*self.lengths, length))

    @property
    def name(self) -> str:
        return "/".join(self.names)

    @property
    def labels_file(self) -> str:
        """It has no slash, so it is always beside `features.json`."""
        return "-".join(name.replace("/", ".") for name in self.names) + LABELS_SUFFIX


def _length(value: Any) -> int | None:
    return None if value is None or whole_number(value, -1) == -1 else int(value)


def _shape(content: Mapping[str, Any]) -> Dims:
    shape = content.get("shape", [])
    if not isinstance(sizes := shape.get("dimensions", []) if isinstance(shape, dict) else shape, list):
        raise ValueError("a shape must be a list")
    return tuple(map(_length, sizes))


def _class_and_content(feature: Mapping[str, Any]) -> tuple[str, Any, bool]:
    """Also gives whether the content is a protobuf message, which leaves out a field that is 0."""
    if "type" in feature:
        content = feature["content"]
        is_message = bool(fields_of(feature).get("protoCls"))
        return feature["type"], json.loads(content) if isinstance(content, str) else content, is_message
    fields = fields_of(feature)
    if "jsonFeature" in fields:
        return fields["pythonClassName"], json.loads(fields["jsonFeature"]["json"]), False
    contents = [value for name, value in fields.items() if name not in _NOT_CONTENT]
    return fields["pythonClassName"], next(iter(contents), None), True


def _stored(path: _Path, dtype: str, shape: Dims = (), **more: Any) -> Iterator[Column]:
    """The features that hold a leaf's values, which have this dtype and shape in the Example."""
    name, dims = path.name, (*path.lengths, *shape)
    if len(path.lengths) > 1:
        for level in range(len(path.lengths) - 1):
            yield Column(Key(f"{name}/ragged_row_lengths_{level}"), Kind.INT64)
        name, dims = f"{name}/ragged_flat_values", (None, *shape)
    kind = Kind.BYTES if dtype == STRING else Kind.FLOAT if "float" in dtype else Kind.INT64
    fixed = None if None in dims else tuple(size or 0 for size in dims)
    reshaped = dims if len(dims) > 1 and dims.count(None) == 1 else ()
    if reshaped or dtype in ("bool", "uint64"):
        true_dtype = (
            dtype if dtype in ("bool", "uint64", STRING) else "float32" if "float" in dtype else "int64"
        )
        more["tensor"] = Tensor(true_dtype, reshaped)
    yield Column(Key(name), kind, fixed, more.pop("optional", False) or fixed is None, **more)


def _tensor(path: _Path, content: Mapping[str, Any]) -> Iterator[Column | None]:
    dtype, shape = _DTYPE_SPELLINGS.get(content["dtype"], content["dtype"]), _shape(content)
    encoding, optional = Encoding((content.get("encoding") or "none").lower()), bool(content.get("optional"))
    is_packed = encoding != Encoding.PLAIN
    if encoding == Encoding.SERIALIZED or (is_packed and dtype == STRING):
        raise ValueError(f"{quoted(path.name)} cannot have the encoding {encoding}")
    if content.get("lazyDecode"):  # Audio, as its file was.
        yield from _stored(path, STRING, content=Content.BINARY)
    elif dtype not in DTYPES or (not is_packed and shape.count(None) > 1):
        yield None
    elif not is_packed:
        yield from _stored(path, dtype, shape, optional=optional)
    else:
        tensor = Tensor(dtype, shape, encoding)
        if shape.count(None) > 1:
            *row_lengths, shapes = _stored(path.child("shape"), "int64", (len(shape),), optional=optional)
            yield from (*row_lengths, shapes)
            path, tensor = path.child("value"), Tensor(dtype, (None,), encoding, shapes.key.name)
        yield from _stored(path, STRING, optional=optional, content=Content.BINARY, tensor=tensor)


def _columns(feature: Mapping[str, Any], path: _Path) -> Iterator[Column | None]:
    """The columns under a feature, and None for each feature that is not understood."""
    full_name, given, is_message = _class_and_content(feature)
    kind = full_name.rpartition(".")[2] if full_name.startswith(_PACKAGE) else None
    if kind == "FeaturesDict":
        for name, child in (given.get("features", {}) if is_message else given).items():
            yield from _columns(child, path.child(name))
        return
    content = fields_of(given) if kind else {}
    if content.get("useEncoder"):
        yield None
    elif kind in ("Sequence", "Dataset"):
        yield from _columns(content["feature"], path.in_sequence(_length(content.get("length", 0))))
    elif kind in ("Tensor", "Scalar", "Audio"):
        yield from _tensor(path, content)
    elif kind == "ClassLabel":
        count = _length(content.get("numClasses"))
        yield from _stored(path, "int64", labels_file=path.labels_file, num_classes=count)
    elif kind == "BBoxFeature":
        yield from _stored(path, "float32", (4,))
    elif kind in ("Image", "LabeledImage", "Video"):
        frames = path.in_sequence(next(iter(_shape(content)), None)) if kind == "Video" else path
        labels_file = path.labels_file if kind == "LabeledImage" else None
        yield from _stored(frames, STRING, content=Content.BINARY, labels_file=labels_file)
    elif kind == "Text":  # TFDS does not save its `optional` argument.
        yield from _stored(path, STRING, content=Content.TEXT, allow_absent=not path.lengths)
    elif kind == "Translation":
        for language in content["languages"]:
            yield from _stored(path.child(language), STRING, content=Content.TEXT)
    elif kind == "TranslationVariableLanguages":
        for name in ("language", "translation"):
            yield from _stored(path.in_sequence(None).child(name), STRING, content=Content.TEXT)
    else:
        yield None


def load_tfds_features(path: str) -> Layout | None:
    """The layout of a `features.json`, or None if the file is another tool's JSON."""
    data = filesystem.read_bytes(path, MAX_BYTES)
    try:
        root = json.loads(data)
        names = fields_of(root).keys() if isinstance(root, dict) else set()
        if not (names & {"pythonClassName", "featuresDict"} or names >= {"type", "content"}):
            return None
        found = list(_columns(root, _Path()))
        columns = {column.key: column for column in filter(None, found)}
        if len(columns) < len(found) - found.count(None):
            raise ValueError("two features are stored under one name")
        "".join(key.name for key in columns).encode()  # JSON can spell a lone surrogate.
        layout = Layout.of(columns[key] for key in sorted(columns))
    except MALFORMED as error:
        raise DataError(f"{path}: not valid ({why_malformed(error)}); {WITHOUT_TFDS_FILE}") from None
    return replace(layout, tfds_file=path, partial=None in found)


def label_names(layout: Layout, column: Column) -> list[str]:
    """The names of a label's classes, in the order of their numbers, if TFDS saved them."""
    if not (layout.tfds_file and column.labels_file) or "\0" in column.labels_file:
        return []
    if (
        not (file := Catalog().sidecar(filesystem.beside(layout.tfds_file, column.labels_file)))
        or not file.size
    ):
        return []
    text = filesystem.read_bytes(file.path, MAX_BYTES).decode("utf-8-sig", "backslashreplace")
    return [line.strip() for line in text.split("\n") if line.strip()]
