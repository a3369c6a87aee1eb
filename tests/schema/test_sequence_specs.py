"""FixedLenSequenceFeature for a plain feature, as TensorFlow's parser checks it."""

import pytest
import tensorflow as tf

from tests.support.data import example, write
from tfr_beam import DataError, Dataset, write_examples

SPEC = {"x": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True)}


def test_dataset_whole_number_of_items_is_read(tmp_path):
    payloads = [example(x=[1, 2, 3, 4]), example(x=int), example()]
    assert tf.io.parse_example(payloads, SPEC)["x"].shape == (3, 2, 2)
    data = Dataset(write(tmp_path / "in", payloads), SPEC)
    assert data.to_arrow()["x"].to_pylist() == [[1, 2, 3, 4], [], None]


@pytest.mark.parametrize("read", [Dataset.to_arrow, lambda data: data[0]], ids=["scan", "index"])
def test_dataset_partial_item_is_a_bad_record(tmp_path, read):
    payloads = [example(x=[1, 2, 3])]
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.parse_example(payloads, SPEC)
    with pytest.raises(DataError, match="feature 'x': expected a multiple of 2 values, found 3"):
        read(Dataset(write(tmp_path / "in", payloads), SPEC))


def test_write_examples_partial_item_raises(tmp_path):
    with pytest.raises(DataError, match="expected a multiple of 2 values, found 3"):
        write_examples([{"x": [1, 2, 3]}], tmp_path, SPEC)
