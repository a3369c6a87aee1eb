"""The data sets: serialized by protobuf with features in varying order, and written by TensorFlow."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np

from benchmarks import episodes

ROOT = Path(os.environ.get("TFR_BEAM_BENCH_DIR", ".bench"))
STANDARD = ("tabular", "embeddings", "tokens", "images", "sequences", "wide", "tiny")
POOL_BYTES = 24 << 20  # Distinct records to draw from: far more than any compressor or branch predictor sees.
WIDE_NAMES = [f"user/profile/interest/category_{i:04d}/score" for i in range(5000)]
WIDER_NAMES = [f"user/profile/interest/category{i:05d}/score" for i in range(50_000)]
FLOATS, STRINGS = [f"num_{i}" for i in range(13)], [f"cat_{i}" for i in range(26)]


def _values(workload, rng):
    """One record's features, and its feature lists if it has any."""
    label = {"label": [int(rng.integers(2))]}
    if workload == "tabular":
        numbers = np.round(rng.lognormal(2, 1.5, 13), 2)
        codes = rng.zipf(1.3, 26) % 100_000 * 2654435761 % 2**32
        floats = {name: [float(number)] for name, number in zip(FLOATS, numbers, strict=True)}
        return label | floats | {
            name: [b"%08x" % code] for name, code in zip(STRINGS, codes, strict=True)
        }, {}
    if workload == "embeddings":
        return label | {"embedding": rng.normal(size=256).tolist()}, {}
    if workload == "tokens":
        return label | {"tokens": rng.integers(50_000, size=rng.integers(16, 513)).tolist()}, {}
    if workload in ("images", "huge"):
        return label | {"image": [rng.bytes(100_000 if workload == "images" else 500_000_000)]}, {}
    if workload == "huge_floats":
        return label | {"embedding": rng.random(125_000_000, np.float32).tolist()}, {}
    if workload == "wide":
        return {WIDE_NAMES[i]: [float(rng.random())] for i in rng.choice(5000, 50, replace=False)}, {}
    if workload == "wider":  # As many values and bytes as the wide one has, under ten times the names.
        return {WIDER_NAMES[i]: [float(rng.random())] for i in rng.choice(50_000, 50, replace=False)}, {}
    if workload == "escapes":
        pieces = ['"', "\\", "\n", "\t", "\x01", "é", "日本", "word ", "and "]
        return label | {"text": ["".join(rng.choice(pieces, 400)).encode()]}, {}
    if workload == "sequences":
        steps = range(rng.integers(5, 40))
        return label, {
            "item": [[int(rng.integers(10**6))] for _ in steps],
            "vector": [rng.normal(size=4).tolist() for _ in steps],
            "action": [[b"action%d" % rng.integers(20)] for _ in steps],
        }
    return label | {"x": [float(rng.random())]}, {}


def _record(workload, rng):
    from google.protobuf.wrappers_pb2 import BytesValue
    from tensorflow.core.example import example_pb2, feature_pb2

    def feature(values):
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        return {kind: {"value": values}}

    features, lists = _values(workload, rng)
    entries = [feature_pb2.Features(feature={k: feature(v)}).SerializeToString() for k, v in features.items()]
    # Joined messages merge, so shuffling the entries varies their order. BytesValue wraps them as field 1.
    record = BytesValue(value=b"".join(entries[i] for i in rng.permutation(len(entries)))).SerializeToString()
    if lists:
        steps = {name: {"feature": [feature(step) for step in its]} for name, its in lists.items()}
        record += example_pb2.SequenceExample(feature_lists={"feature_list": steps}).SerializeToString()
    return record


def _with_id(record, number):
    """The record with one more feature, so that only a tenth of the records are repeats."""
    from google.protobuf.wrappers_pb2 import BytesValue
    from tensorflow.core.example.feature_pb2 import Features

    entry = Features(feature={"id": {"int64_list": {"value": [number]}}}).SerializeToString()
    return BytesValue(value=BytesValue.FromString(record).value + entry).SerializeToString()


def _write(workload, path, size, records, seed):
    import tensorflow as tf

    workload, with_ids, _ = workload.partition("_with_ids")
    rng, pool, pooled = np.random.default_rng(seed), [], 0
    while pooled < min(size or POOL_BYTES, POOL_BYTES) and len(pool) < (records or 50_000):
        pool.append(_record(workload, rng))
        pooled += len(pool[-1]) + 16
    count = records or max(round(size * len(pool) / pooled), 1)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for start in range(0, count, len(pool)):
            for i in rng.permutation(len(pool))[: count - start].tolist():
                writer.write(_with_id(pool[i], start if i % 10 else 0) if with_ids else pool[i])


def data(workload, *, megabytes=None, records=None, times=1, gzipped=False, seed=0):
    """The path of a file, made if need be. `times` repeats its records, for very large inputs."""
    if "." in workload:
        from benchmarks import tables

        same_rows = data(
            workload.partition(".")[0], megabytes=megabytes, records=records, times=times, seed=seed
        )
        return tables.table(workload, same_rows)
    size = f"{megabytes}MB" if megabytes else f"{records}r"
    if workload == "episodes":
        return episodes.folder(ROOT / "data" / f"episodes-{size}", megabytes, records)
    path = ROOT / "data" / f"{workload}-{size}-x{times}-s{seed}.tfrecords{'.gz' if gzipped else ''}"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"_{path.name}")
    if times == 1 and not gzipped:
        _write(workload, draft, megabytes and megabytes * 10**6, records, seed)
    else:
        from isal import igzip

        source = data(workload, megabytes=megabytes, records=records, seed=seed)
        with igzip.open(draft, "wb") if gzipped else draft.open("wb") as out:
            for _ in range(times):
                with source.open("rb") as plain:
                    shutil.copyfileobj(plain, out, 1 << 22)
    return draft.rename(path)


def many_tiny(millions, distinct):
    """A folder of tiny records with so many distinct values. TensorFlow would take minutes to write them."""
    import pyarrow as pa

    import tfr_beam

    folder = ROOT / "data" / f"tiny-{millions}M-{distinct}"
    if not folder.exists():
        batches = (
            pa.record_batch({"x": np.arange(n * 10**6, (n + 1) * 10**6) % distinct}) for n in range(millions)
        )
        tfr_beam.write_examples(batches, f"{folder}/")
    return folder


def small_files(count=5000):
    folder = ROOT / "data" / f"small-{count}"
    if not folder.exists():
        payload = data("tabular", records=50).read_bytes()
        folder.mkdir()
        for i in range(count):
            (folder / f"part-{i:05d}-of-{count:05d}.gz").write_bytes(gzip.compress(payload, 1))
    return folder


def columns(workload):
    """Each feature's type and shape: a size, () for a scalar, None for any length, or "steps"."""
    label = {"label": ("INT", ())}
    tabular = label | dict.fromkeys(FLOATS, ("FLOAT", ())) | dict.fromkeys(STRINGS, ("BYTES", ()))
    steps = {"item": ("INT", "steps"), "vector": ("FLOAT", "steps"), "action": ("BYTES", "steps")}
    return {
        "tabular": tabular,
        "embeddings": label | {"embedding": ("FLOAT", (256,))},
        "tokens": label | {"tokens": ("INT", None)},
        "images": label | {"image": ("BYTES", ())},
        "huge": label | {"image": ("BYTES", ())},
        "escapes": label | {"text": ("BYTES", ())},
        "sequences": label | steps,
        "wide": dict.fromkeys(WIDE_NAMES, ("FLOAT", None)),
        "tiny": label | {"x": ("FLOAT", ())},
    }[workload]


def schema(workload):
    """The workload's Schema message."""
    from tensorflow_metadata.proto.v0 import schema_pb2

    result, lists = schema_pb2.Schema(), schema_pb2.Feature(name="##SEQUENCE##", type="STRUCT")
    for name, (kind, shape) in columns(workload).items():
        feature = (lists.struct_domain if shape == "steps" else result).feature.add(name=name, type=kind)
        if name == "text":  # Its control characters would make the commands guess that it is binary.
            feature.annotation.tag.append("text")
        if isinstance(shape, tuple):
            feature.presence.min_fraction = 1
            feature.shape.CopyFrom(schema_pb2.FixedShape(dim=[{"size": size} for size in shape]))
    result.feature.extend([lists] if lists.struct_domain.feature else [])
    return result


def schema_file(workload):
    path = ROOT / "data" / f"{workload}.pb"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(schema(workload).SerializeToString())
    return path
