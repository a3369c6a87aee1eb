"""Input that is just past each stated limit. Run as a program, it takes a folder and the cases to try.

It does not use `tests.support.data`, whose TensorFlow would take more memory than any refusal does.
"""

import contextlib
import io
import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa

from tests.support import wire
from tfr_beam import TFRecordWriter
from tfr_beam.cli.main import run
from tfr_beam.errors import TfrError
from tfr_beam.formats.bigquery_schema import table_fields
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.writing.plan import check_shuffle_size

MIB, RESULTS = 1 << 20, "results.json"


class Case(NamedTuple):
    message: str
    attempt: Callable[[], object]


CASES = {}


def refused_with(message):
    return lambda attempt: CASES.setdefault(attempt.__name__, Case(message, attempt))


def command(line):
    """Run a command, and raise what it said if it failed."""
    with contextlib.redirect_stderr(said := io.StringIO()):
        if run(line.split()):
            raise TfrError(said.getvalue())


def put(path, text="", size=None):
    """A file that starts with some text. The rest of its `size` is a hole, which takes no disk."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    if size:
        os.truncate(path, size)


def record(name=b"a", value=b"x"):
    feature = wire.field(1, wire.field(1, value))
    return wire.field(1, wire.field(1, wire.field(1, name) + wire.field(2, feature)))


def write(path="in", payloads=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with TFRecordWriter(path) as writer:
        for payload in payloads or [record()]:
            writer.write(payload)


def nested(levels, wrap):
    kind = pa.int64()
    for _ in range(levels):
        kind = wrap(kind)
    return kind


@refused_with("feature names, or 32 MiB of them, which is the limit")
def text_of_names():
    write("in", (record(b"%d" % n + b"x" * MIB) for n in range(33)))
    command("read --flat in")


@refused_with("100,001 features is over the limit of 100,000")
def features_in_a_schema():
    feature = (wire.field(1, wire.field(1, b"%d" % n) + b"\x30\x02") for n in range(100_001))  # Of type INT.
    Path("schema.pb").write_bytes(b"".join(feature))
    write()
    command("read in --schema schema.pb")


@refused_with("a default of over 16,777,216 values")
def shape_with_a_default():
    dense = "column_name: 'a' shape { dim { size: 16777217 } } default_value { int_value: 1 }"
    tensor = f"tensor_representation {{ key: 'a' value {{ dense_tensor {{ {dense} }} }} }}"
    put("schema", f"feature {{ name: 'a' type: INT }} tensor_representation_group {{ value {{ {tensor} }} }}")
    write()
    command("read in --schema schema")


@refused_with("limit of 64 levels")
def nesting_in_a_batch():
    list(JsonFormat().chunks(pa.record_batch({"deep": pa.array([None], nested(65, pa.list_))})))


@refused_with("over the limit of 256 MiB")
def schema_file():
    put("schema", size=256 * MIB + 1)
    write()
    command("read in --schema schema")


@refused_with("over the limit of 64 MiB")
def manifest():
    write("set/part-00000-of-00001.tfrecords")
    put("set/_part.tfrecords.manifest.json", size=64 * MIB + 1)
    command("count set")


@refused_with("over the limit of 1.1 GB once unpacked")
def unpacked_tensors():
    tensor = {"dtype": "uint8", "encoding": "zlib", "shape": {"dimensions": [str(2**30 + 1)]}}
    features = {"a": {"pythonClassName": "tensorflow_datasets.core.features.tensor_feature.Tensor"}}
    features["a"]["tensor"] = tensor
    top = "tensorflow_datasets.core.features.features_dict.FeaturesDict"
    put("features.json", json.dumps({"pythonClassName": top, "featuresDict": {"features": features}}))
    # After a full flush the deflated bytes stand alone, so they can be repeated.
    deflater = zlib.compressobj()
    first, more = (deflater.compress(bytes(MIB)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    write("in", [record(value=first + more * 1024)])
    command("read in --schema features.json")


@refused_with("it lists over 1,000,000 shards")
def shards_in_dataset_info():
    write("set/made-train.tfrecord-00000-of-00001")
    splits = [{"name": "train", "numShards": "1000001"}]
    put("set/dataset_info.json", json.dumps({"name": "made", "splits": splits}))
    command("count set")


@refused_with("at most 32")
def splits_made():
    command("reshard in --output out/ --splits " + ",".join(f"s{n}:1" for n in range(33)))


@refused_with("from 1 to 99,999")
def shards_by_count():
    command("reshard in --output out/ --num_shards 100000")


@refused_with("over the limit of 99,999")
def shards_by_size():
    write("in", [bytes(100_000)])
    command("reshard in --output out/ --shard_size 1")


@refused_with("1,001 folders, over the limit of 1,000")
def partitions_kept_apart():
    write()
    for day in range(1001):
        os.makedirs(f"set/day={day}")
        os.link("in", f"set/day={day}/part.tfrecords")
    command("reshard set --output out/")


@refused_with("limit of 2 TiB")
def shuffle():
    check_shuffle_size(2**41 + 1)


@refused_with("a line of over 64 MiB")
def line_of_json():
    put("in.jsonl", '{"a": "' + "x" * (66 * MIB) + '"}\n')
    command("to-tfrecord in.jsonl --output out/")


@refused_with("over 64 MiB")
def row_of_csv():
    put("in.csv", "a,b\n1,2\n3," + "x" * (66 * MIB) + "\n")
    command("to-tfrecord in.csv --output out/")


@refused_with("more than 100,000 columns")
def columns_of_csv():
    put("in.csv", ",".join(f"c{n}" for n in range(100_001)) + "\n" + "1," * 100_000 + "1\n")
    command("to-tfrecord in.csv --output out/")


@refused_with("more than 100,000 columns")
def columns_of_json():
    put("in.jsonl", json.dumps({f"c{n}": 1 for n in range(100_001)}) + "\n")
    command("to-tfrecord in.jsonl --output out/")


@refused_with("up to 536.9 MB, which is the limit")
def image():
    put("images/cat/large.png", size=512 * MIB + 1)
    command("to-tfrecord images --output out/")


@refused_with("1 to 10,000 columns")
def columns_for_bigquery():
    table_fields(pa.schema({f"c{i}": pa.int64() for i in range(10_001)}))


@refused_with("limit of 15 levels")
def nesting_for_bigquery():
    table_fields(pa.schema({"deep": nested(16, lambda kind: pa.struct({"a": kind}))}))


@refused_with("one load job takes 15 TB")
def one_load():
    from tfr_beam.transforms.bigquery_load import Staged, Target

    Target.load(None, Staged([], 1, 15 * 10**12 + 1, [], {}))  # With no target, it has no client to call.


def outcome(case):
    """What a case was refused with, and the CPU seconds that it took."""
    began, message = time.process_time(), "it was not refused"
    try:
        case.attempt()
    except TfrError as error:
        message = str(error)
    return message, time.process_time() - began


if __name__ == "__main__":
    results = {}
    for name in sys.argv[2:]:
        with TemporaryDirectory(dir=sys.argv[1]) as folder, contextlib.chdir(folder):
            results[name] = outcome(CASES[name])
    Path(sys.argv[1], RESULTS).write_text(json.dumps(results))
