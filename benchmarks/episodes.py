"""RLDS-style episodes, written by TFDS as robotics data sets are, and what both sides must find in them."""

import contextlib
import sys

import numpy as np

MEAN_EPISODE_BYTES = 150_000


def tfds():
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Otherwise it asks a public bucket about each data set.
    tensorflow_datasets.disable_progress_bar()
    return tensorflow_datasets


def _features():
    kinds = tfds().features
    observation = {
        "image": kinds.Image(shape=(64, 64, 3), encoding_format="jpeg"),
        "state": kinds.Tensor(shape=(14,), dtype=np.float64, encoding="zlib"),
        "pose": kinds.Tensor(shape=(4, 4), dtype=np.float32),
    }
    step = {
        "observation": observation,
        "action": kinds.Tensor(shape=(7,), dtype=np.float32),
        "reward": np.float32,
        "is_first": np.bool_,
        "is_last": np.bool_,
        "instruction": kinds.Text(),
    }
    return kinds.FeaturesDict({"episode_id": np.int64, "steps": kinds.Dataset(step)})


def _episodes(count):
    import tensorflow as tf

    rng = np.random.default_rng(0)
    images = [
        tf.io.encode_jpeg(rng.integers(96, size=(64, 64, 3), dtype=np.uint8), quality=75) for _ in range(500)
    ]
    images = [image.numpy() for image in images]
    for number in range(count):
        length = int(rng.integers(20, 120))
        steps = [
            {
                "observation": {
                    "image": images[rng.integers(len(images))],
                    "state": rng.normal(size=14),
                    "pose": rng.random((4, 4), np.float32),
                },
                "action": rng.random(7, np.float32),
                "reward": float(rng.integers(2)),
                "is_first": step == 0,
                "is_last": step == length - 1,
                "instruction": f"pick up block {number % 50}",
            }
            for step in range(length)
        ]
        yield number, {"episode_id": number, "steps": steps}


def folder(root, megabytes, records):
    path = root / "episodes/1.0.0"
    if not path.exists():
        splits = {"train": _episodes(records or megabytes * 10**6 // MEAN_EPISODE_BYTES)}
        with contextlib.redirect_stdout(sys.stderr):  # The table of results is on standard output.
            tfds().dataset_builders.store_as_tfds_dataset(
                "episodes", "1.0.0", _features(), splits, data_dir=str(root), disable_shuffling=True
            )
    return path


def digest(episodes):
    """From each episode's last flags, states and images: the numbers of ends, positive values and bytes."""
    total = np.zeros(3, np.int64)
    for is_last, states, images in episodes:
        total += int(is_last.sum()), int((states > 0).sum()), len(images[-1])
    return total.tolist()
