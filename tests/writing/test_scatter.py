"""Shuffles and round robins keep their bytes however they are divided, and their plans stay small."""

import hashlib
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.support.data import frames, put, shards
from tfr_beam.errors import Place
from tfr_beam.formats.tfrecord import TFRecordFormat
from tfr_beam.records.block import Block, Order
from tfr_beam.writing import buckets, scatter
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.pieces import PieceStream, PieceWriter
from tfr_beam.writing.plan import Plan, Sharding

RECORDS = frames([b"%d" % n * (1 + n % 30) for n in range(5000)])
# What version 0.1.0 wrote for them.
DIGESTS = {
    "--shuffle --seed=7": "c1c2c19dfe6dfe54",
    "--sharding=round_robin": "169d001bbc025c5b",
    "--shuffle --seed=7 --sharding=round_robin": "de2c057e43588fab",
}


@pytest.mark.parametrize("flags", DIGESTS)
@pytest.mark.parametrize(
    "where",
    [
        "in memory",
        "many spills",
        "through the workers' disks",
        pytest.param("remote", marks=pytest.mark.integration),
    ],
)
def test_the_bytes_are_those_of_the_first_release(
    tmp_path, cli, request, small_ranges, monkeypatch, flags, where
):
    memory, read = {"in memory": (1 << 20, 1), "many spills": (8000, 1)}.get(where, (8000, 20_000))
    monkeypatch.setattr(buckets, "MEMORY_BYTES", memory)
    for name in ("LOCAL_READ", "REMOTE_READ"):
        monkeypatch.setattr(scatter, name, read)
    gcs = request.getfixturevalue("gcs") if where == "remote" else None
    out = gcs / "out/" if gcs else f"{tmp_path}/out/"
    cli("reshard", put(tmp_path / "in", RECORDS), "--output", out, "--num_shards=7", *flags.split())
    written = shards(gcs.download("out/", tmp_path / "out") if gcs else tmp_path / "out")
    assert hashlib.sha256(b"|".join(path.read_bytes() for path in written)).hexdigest()[:16] == DIGESTS[flags]


def test_a_terabytes_shuffle_has_a_small_plan_and_few_requests(tmp_path, monkeypatch):
    """The pieces are described and not written: 3,815 files of 250 blocks of 1 MiB."""
    destination = Destination("gs://bucket/a/folder/for/the/output/part", ".tfrecords", run="0" * 32)
    writer = PieceWriter(TFRecordFormat(), Destination(f"{tmp_path}/part", ""), 0, final=False)
    data, offsets = np.zeros(1 << 20, np.uint8), np.arange(0, (1 << 20) + 1, 1 << 10)
    for n in range(250):
        writer.write(Block(data, offsets, Place("in", n << 20), Order("in", 0, n << 10, n + 1 << 10)))
    [one] = writer.finish()
    paths = (f"gs://bucket/a/folder/for/the/input/part-{n:05d}-of-03815.tfrecords" for n in range(3815))
    pieces = [
        pickle.loads(pickle.dumps(one._replace(path=path, position=(False, (path, 0, 0, 0), 0))))
        for path in paths
    ]
    plan = Plan(
        TFRecordFormat(), destination, Sharding(seed=1), 0, 3815, PieceStream(TFRecordFormat(), pieces)
    )
    assert plan.stream.sizes[-1] >= 10**12
    assert sum(len(pickle.dumps(piece)) for piece in pieces) < 5e6 and len(pickle.dumps(plan)) < 8e6

    spills = [scatter.Spill(0, first, destination.fresh_path()) for first, _ in plan.scatter_tasks()]
    table = np.outer(np.arange(scatter.BUCKETS + 1), [1, 10**12 // scatter.BUCKETS // len(spills)])
    monkeypatch.setattr(scatter.Spill, "run", lambda spill, first, end: buckets.Run(spill.path, table))
    shuffled = replace(plan, stream=scatter.BucketStream(spills, scatter.BUCKETS, 1, 0))
    assert len(pickle.dumps(shuffled)) < 1e6 and len(spills) <= 490 and len(shuffled.assembly_tasks()) <= 490
