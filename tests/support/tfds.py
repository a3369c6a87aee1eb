"""Data sets that tensorflow-datasets builds, and what its own reader finds in them."""

import io
import wave
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True  # Otherwise it asks a public bucket about each data set.
tfds.disable_progress_bar()
F = tfds.features
COUNTS = {"train": 9, "test": 4}
PACKED_DTYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "uint64"]
PACKED_DTYPES += ["float16", "float32", "float64"]


def build(folder, features, splits, name="made"):
    """The folder of a data set that has these rows in each split."""
    rows = {split: list(enumerate(its)) for split, its in splits.items()}
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        name, "1.0.0", F.FeaturesDict(features), rows, data_dir=str(folder), disable_shuffling=True
    )
    return Path(builder.data_dir)


def _wav(rng):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(rng.bytes(1600))
    return io.BytesIO(file.getvalue())


def numbers(rng, dtype, *shape):
    """Values over the whole range of a dtype."""
    if "float" in dtype:
        return (rng.normal(size=shape) * 100).astype(dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def _tensor(dtype, shape, encoding="none", least=0):
    def make(rng):
        return numbers(rng, dtype, *(int(rng.integers(least, 4)) if size is None else size for size in shape))

    return F.Tensor(shape=shape, dtype=np.dtype(dtype).type, encoding=encoding), make


def _sequence(inner, length=None, kind=F.Sequence, least=0):
    feature, make = inner
    return kind(feature, length=length), lambda rng: [
        make(rng) for _ in range(length or rng.integers(least, 4))
    ]


def _dict(**children):
    features = F.FeaturesDict({name: feature for name, (feature, _) in children.items()})
    return features, lambda rng: {name: make(rng) for name, (_, make) in children.items()}


def _word(rng):
    return str(rng.choice(["a", "é", "two words", ""]))


def _pixels(rng):
    return numbers(rng, "uint8", 6, 8, 3)


def every_class():
    """For each name: a feature, and a function that draws a value for it."""
    text, image = (F.Text(), _word), (F.Image(shape=(6, 8, 3)), _pixels)
    label = F.ClassLabel(names=["cat", "dog", "two words"]), lambda rng: int(rng.integers(3))
    box = F.BBoxFeature(), lambda rng: F.BBox(*sorted(rng.random(4).tolist()))
    step = _dict(
        observation=_dict(image=image, state=_tensor("float64", (2, 2), "zlib")),
        action=_tensor("float32", (3,)),
        is_last=(F.Scalar(np.bool_), lambda rng: bool(rng.integers(2))),
        instruction=text,
    )
    return {
        "text": text,
        "label": label,
        "box": box,
        "image": image,
        "mask": (
            F.LabeledImage(labels=["sky", "sea"], shape=(6, 8, 1)),
            lambda rng: _pixels(rng)[..., :1] % 2,
        ),
        "video": (F.Video((None, 6, 8, 3)), lambda rng: [_pixels(rng) for _ in range(rng.integers(1, 3))]),
        "samples": (F.Audio(), lambda rng: numbers(rng, "int64", 5)),
        "sound": (F.Audio(file_format="wav", lazy_decode=True), _wav),
        "pair": (F.Translation(["de", "en"]), lambda rng: {"de": _word(rng), "en": _word(rng)}),
        "some": (F.TranslationVariableLanguages(["de", "en"]), lambda rng: {"en": [_word(rng), "b"]}),
        "id": (F.Scalar(np.uint64), lambda rng: numbers(rng, "uint64")),
        "strings": (
            F.Tensor(shape=(None, 2), dtype=np.str_),
            lambda rng: np.array([[_word(rng), "b"]] * 2, object),
        ),
        "flags": _tensor("bool", (2, 2)),
        "large": _tensor("uint64", (None, 2)),
        "small": _tensor("int8", (2, 3)),
        "points": _tensor("float32", (None, 2, 3)),
        **{
            f"{encoding}_{dtype}": _tensor(dtype, (None, 2) if encoding == "zlib" else (2, 3), encoding)
            for encoding in ("bytes", "zlib")
            for dtype in PACKED_DTYPES
        },
        "packed_scalar": _tensor("float64", (), "bytes"),
        "columns": _tensor("int32", (2, None), "bytes", least=1),
        "any_shape": _tensor("int16", (None, None, 2), "zlib", least=1),
        "nested": _dict(**{"a/b": label, "inner": _dict(x=_tensor("int64", ()))}),
        "objects": _sequence(_dict(box=box, kind=label, crowd=_tensor("bool", ()))),
        "three": _sequence(_tensor("float32", (2,)), 3),
        "three_packed": _sequence(_tensor("uint8", (2,), "bytes"), 3),
        "sentences": _sequence(_sequence(text)),
        "deep": _sequence(_sequence(_sequence(_tensor("int32", (2,)), least=1), least=1), least=1),
        "steps": _sequence(step, kind=F.Dataset),
        "frames": _sequence(_tensor("uint8", (None, None), "bytes", least=1), kind=F.Dataset, least=1),
    }


def build_every_class(folder):
    rng, kinds = np.random.default_rng(0), every_class()
    splits = {
        split: [{name: make(rng) for name, (_, make) in kinds.items()} for _ in range(count)]
        for split, count in COUNTS.items()
    }
    return build(folder, {name: feature for name, (feature, _) in kinds.items()}, splits)


def _as_stored(feature):
    """Decoders that leave images, video and sound files as they are."""
    if isinstance(feature, F.Image | F.Video) or getattr(feature, "_lazy_decode", False):
        return tfds.decode.SkipDecoding()
    if isinstance(feature, F.Sequence):
        return _as_stored(feature.feature)
    children = feature.items() if isinstance(feature, F.FeaturesDict) else ()
    return {name: its for name, child in children if (its := _as_stored(child))} or None


def _leaves(value, name):
    if isinstance(value, tf.data.Dataset):
        steps = [dict(_leaves(step, name)) for step in value]
        specs = dict(_leaves(value.element_spec, name))
        yield from ((its, [step[its] for step in steps]) for its in specs)
    elif isinstance(value, dict):
        for child, its in value.items():
            yield from _leaves(its, f"{name}/{child}".lstrip("/"))
    elif isinstance(value, tf.TensorSpec):
        yield name, None
    else:
        yield name, value.to_list() if isinstance(value, tf.RaggedTensor) else plain(value.numpy())


def their_rows(folder, split):
    """What `builder_from_directory` reads, with a key for each leaf and Python's lists for values."""
    builder = tfds.builder_from_directory(str(folder))
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    rows = builder.as_dataset(split=split, decoders=_as_stored(builder.info.features), read_config=in_order)
    return [dict(_leaves(row, "")) for row in rows]


def plain(value):
    """Lists for arrays, and bytes for text."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def _cut(items, lengths):
    ends = np.cumsum(lengths, dtype=int).tolist()
    return [items[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def as_theirs(row):
    """One of our rows, with the features that TFDS stores as several joined again."""
    row = {name: plain(value) for name, value in row.items()}
    for name in [name.removesuffix("/ragged_flat_values") for name in row if name.endswith("_flat_values")]:
        row[name] = row.pop(f"{name}/ragged_flat_values")
        for lengths in sorted((its for its in row if its.startswith(f"{name}/ragged_row")), reverse=True):
            row[name] = _cut(row[name], row.pop(lengths))
    for name in [name.removesuffix("/shape") for name in row if name.endswith("/shape")]:
        shape, values = row.pop(f"{name}/shape"), row.pop(f"{name}/value")
        if isinstance(shape[0], list):
            row[name] = [np.reshape(its, size).tolist() for its, size in zip(values, shape, strict=True)]
        else:
            row[name] = np.reshape(values, shape).tolist()
    return row
