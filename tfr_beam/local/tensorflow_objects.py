"""The functions that take or return TensorFlow's objects, and so import it."""

from collections.abc import Iterator
from typing import Any

from tfr_beam.codec import protos
from tfr_beam.codec.scanner import bad_record
from tfr_beam.formats.tfrecord import TFRecordFormat
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.finding import Inputs, Split
from tfr_beam.local.files import find_record
from tfr_beam.records.block import Block
from tfr_beam.storage.compression import NONE, compression_named
from tfr_beam.storage.filesystem import PathLike
from tfr_beam.writing.commit import Extras
from tfr_beam.writing.destination import TEMPLATE, Destination, resolve_prefix
from tfr_beam.writing.direct import write_directly
from tfr_beam.writing.output import Output
from tfr_beam.writing.plan import Sharding
from tfr_beam.writing.schema_file import SchemaFile
from tfr_beam.writing.shard_settings import ROUND_ROBIN

FETCH_RECORDS = 256  # Fetching one element costs TensorFlow about as much as fetching this many.


def _read(path: Inputs, index: int, split: Split) -> tuple[Block, bytes]:
    block = find_record(path, index, split)
    try:
        return block, protos.rewritten(block.payload(0))
    except protos.NotAnExample as error:
        raise bad_record(block, 0, str(error)).error() from None


def read_example(path: Inputs, index: int = 0, *, split: Split = None) -> Any:
    """One record as a `tf.train.Example`.

    Args:
        path: A file, a folder, a glob, `name@N`, or a list of them.
        index: The record's position across the files. Past the end is an `IndexError`.
        split: The split to read, which a folder that has several needs.
    """
    block, payload = _read(path, index, split)
    if protos.message("Record").FromString(payload).feature_lists.entry:
        raise bad_record(block, 0, "this is a SequenceExample; read it with read_sequence_example").error()
    from tensorflow.core.example import example_pb2

    return example_pb2.Example.FromString(payload)


def read_sequence_example(path: Inputs, index: int = 0, *, split: Split = None) -> Any:
    """One record as a `tf.train.SequenceExample`.

    Args:
        path: A file, a folder, a glob, `name@N`, or a list of them.
        index: The record's position across the files. Past the end is an `IndexError`.
        split: The split to read, which a folder that has several needs.
    """
    _, payload = _read(path, index, split)
    from tensorflow.core.example import example_pb2

    return example_pb2.SequenceExample.FromString(payload)


def _check_scalar_strings(dataset: Any) -> None:
    import tensorflow as tf

    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"expected a tf.data.Dataset of scalar strings, but got {type(dataset).__name__}")
    spec = dataset.element_spec
    if not isinstance(spec, tf.TensorSpec) or spec.dtype != tf.string or spec.shape.rank not in (0, None):
        found = f"shape {spec.shape} and type {spec.dtype.name}" if isinstance(spec, tf.TensorSpec) else spec
        raise TypeError(f"expected a dataset of scalar strings, but its elements have {found}")


def _blocks(dataset: Any) -> Iterator[Block]:
    for batch in dataset.batch(FETCH_RECORDS).as_numpy_iterator():
        if batch.ndim != 1:
            raise TypeError(
                f"expected scalar strings, but an element has shape {batch.shape[1:]} and type string"
            )
        yield Block.of(batch.tolist())


def write_dataset(
    dataset: Any, path: PathLike, compression_type: int | str | None = None, num_shards: int | None = None
) -> list[str]:
    """Write a `tf.data.Dataset`, and return the paths. Earlier output is replaced only once all is written.

    Args:
        dataset: Its elements are scalar strings.
        path: The file or, with `num_shards`, the start of names such as `path-00000-of-00004`.
        compression_type: As TensorFlow or Beam spells it. By default nothing is compressed.
        num_shards: Element `i` goes to shard `i % num_shards`.
    """
    _check_scalar_strings(dataset)
    form = TFRecordFormat(
        compression_named(getattr(compression_type, "compression_type", compression_type)) or NONE
    )
    sharding = Sharding() if num_shards is None else Sharding(num_shards, method=ROUND_ROBIN)
    template = "" if num_shards is None else TEMPLATE
    destination = Destination(resolve_prefix(path), "", template, remedy="delete them first").for_a_run()
    destination.refuse_existing(Catalog(), num_shards or 1)
    output = Output(form, [destination], sharding, Extras(schema_file=SchemaFile()))
    return write_directly(([block] for block in _blocks(dataset)), output)
