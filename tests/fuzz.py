"""Fuzz our parsers against protobuf and plain reference readers: `python -m tests.fuzz ROUNDS [SEED]`.

Kernels run with bounds checks on, and on buffers that end at an unreadable page. Mutations of
payloads keep the checksums valid, so that they reach the decoder.
"""

import ctypes
import gzip
import json
import logging
import mmap
import os
import random
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"
SCRATCH = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = SCRATCH.name  # So that checked code does not take the place of the fast.

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from google.protobuf import json_format, unknown_fields  # noqa: E402
from google.protobuf.message import DecodeError  # noqa: E402

from tests.support import wire  # noqa: E402
from tests.support.data import as_protobuf_row, checksum, comparable, frames, protobuf_row, strict_json  # noqa: E402
from tests.support.forms import plain  # noqa: E402
from tests.support.reference import decoded_rows, expected_content, expected_row, random_layout  # noqa: E402
from tfr_beam import Dataset, TfrError, read_record, tf_record_iterator  # noqa: E402
from tfr_beam.codec.content import contents  # noqa: E402
from tfr_beam.codec.decoder import Decoder  # noqa: E402
from tfr_beam.codec.encoder import Encoder  # noqa: E402
from tfr_beam.codec.surveyor import Surveyor  # noqa: E402
from tfr_beam.formats.json.protos import ProtoPrinter  # noqa: E402
from tfr_beam.formats.json.rows import JsonFormat  # noqa: E402
from tfr_beam.records import framing, search  # noqa: E402
from tfr_beam.records.block import Block  # noqa: E402
from tfr_beam.records.ranges import RangeReader, Share  # noqa: E402
from tfr_beam.schema.inference import infer_schema  # noqa: E402
from tfr_beam.schema.sources import as_layout  # noqa: E402
from tfr_beam.storage.filesystem import Entry  # noqa: E402

FOLDER, ROOM = Path(SCRATCH.name), 1 << 20
GUARDED = np.frombuffer(mmap.mmap(-1, ROOM + mmap.PAGESIZE), np.uint8)
assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(GUARDED.ctypes.data + ROOM), mmap.PAGESIZE, 0)
search.CHAIN_BYTES = 100
logging.getLogger("tfr_beam").disabled = True  # Damaged names are features that the schema lacks.


def at_the_edge(data):
    view = GUARDED[ROOM - len(data) : ROOM]
    view[:] = np.frombuffer(data, np.uint8)
    return view


def mutate(rng, data, most=3):
    data = bytearray(data)
    for _ in range(rng.randint(0, most)):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 1, 4, 999])] = rng.choice(
            [
                b"",
                rng.randbytes(1),
                bytes([rng.choice(b"\0\x01\x02\x08\x0a\x0d\x12\x1a\x7f\x80\xff")]),
                b"\xff" * 10,
                data[other : other + 30],
            ]
        )
    return bytes(data)


def hides_entries(message):
    """Python's protobuf moves a map entry that has an unknown field to its parent's unknown fields."""
    parts = message.context, message.feature_lists
    return any(
        f.field_number == 1 and f.wire_type == 2
        for part in parts
        for f in unknown_fields.UnknownFieldSet(part)
    )


def generated(rng, counts=None):
    """Records with one oddity, or with none, or now and then with them all."""
    oddities = rng.choice([[], wire.ODDITIES, *([oddity] for oddity in wire.ODDITIES + wire.READ_BY_KERNELS)])
    generator = wire.Generator(rng, rng.choice([0.05, 0.3]), oddities, counts)
    return [generator.record(rng.random() < 0.5) for _ in range(rng.randint(1, 12))]


def guarded_block(payloads):
    block = Block.of(payloads)
    block.data = at_the_edge(block.data.tobytes())
    return block


def fuzz_layouts(rng):
    layout, counts = random_layout(rng)
    payloads = generated(rng, counts)
    [decoded] = Decoder(layout).decode(guarded_block(payloads))
    assert decoded_rows(decoded) == [expected_row(layout, payload) for payload in payloads], payloads


def fuzz_positions(rng):
    """The kernels that read for themselves give a record's row or an error, whatever the bytes."""
    layout, counts = random_layout(rng)
    payloads = [
        mutate(rng, payload, 1) if rng.random() < 0.2 else payload for payload in generated(rng, counts)
    ]
    [decoded] = Decoder(layout).decode(Block.of(payloads))
    (path := FOLDER / "by_position").write_bytes(frames(payloads))
    data, found = Dataset(path, layout), []
    for position in range(len(payloads)):
        try:
            found.append(comparable(plain(data[position])))
        except TfrError:
            found.append(None)
    assert found == decoded_rows(decoded), payloads
    good = [position for position, row in enumerate(found) if row is not None]
    assert comparable(data.take(good).to_pylist()) == [found[position] for position in good], payloads


def fuzz_content(rng):
    payloads = [mutate(rng, payload, 1) for payload in generated(rng)]
    for payload, content in zip(payloads, contents(guarded_block(payloads)), strict=True):
        if content != expected_content(payload):
            names = tf.train.SequenceExample.FromString(payload)
            names = [*names.context.feature, *names.feature_lists.feature_list]
            # A list of Examples reads as names that begin with a newline.
            assert content == payload and any(name.startswith("\n") for name in names), payload


def fuzz_examples(rng):
    payloads = [mutate(rng, payload, 2) for payload in generated(rng)]
    block = guarded_block(payloads)
    surveyor = Surveyor()
    refused = surveyor.add(block)
    [decoded] = Decoder(as_layout(infer_schema(surveyor.survey(), commonest_kind_wins=True))).decode(block)
    decoded.batch.validate(full=True)
    rows, encoded = iter(decoded.batch.to_pylist()), iter(Encoder().encode(decoded.batch).payloads())
    lines = b"".join(chunk.data.tobytes() for chunk in JsonFormat().chunks(decoded.batch)).splitlines()
    assert len([strict_json(line) for line in lines]) == decoded.batch.num_rows
    printed = iter(b"".join(chunk.data.tobytes() for chunk in ProtoPrinter().lines(block)[0]).splitlines())
    for number, payload in enumerate(payloads):
        try:
            message = tf.train.SequenceExample.FromString(payload)
        except DecodeError:
            assert number in refused, payload
            if number not in decoded.bad:  # The fault is in a feature that the schema leaves out.
                next(rows), next(encoded)
            continue
        expected, comparing = protobuf_row(payload), not hides_entries(message)
        if number in refused:
            assert not comparing or (
                not expected[0]
                and not any(step is not None for steps in expected[1].values() for step in steps)
            ), payload
        else:
            line = next(printed).replace(b'{"features":', b'{"context":', 1)
            assert not comparing or comparable(strict_json(line)) == comparable(
                json_format.MessageToDict(message)
            ), payload
        if number not in decoded.bad:
            found = as_protobuf_row(next(rows)), protobuf_row(next(encoded))
            assert not comparing or number in refused or found == (expected, expected), payload
        else:
            assert number in refused or "expected" in decoded.bad[number].reason, payload


def reference_frame(data, at):
    """The payload at `at`; or its length, if only the header is good; or None."""
    if len(data) < at + 12 or checksum(data[at : at + 8]) != data[at + 8 : at + 12]:
        return None
    [length] = struct.unpack_from("<Q", data, at)
    if length > 2**31:  # Past the limit, a header is as good as damaged.
        return None
    payload = data[at + 12 : at + 12 + length]
    return payload if checksum(payload) == data[at + 12 + length : at + 16 + length] else length


def reference_chain(data, at):
    start, count = at, 0
    while at != len(data) and (at - start < search.CHAIN_BYTES or count < search.CHAIN_RECORDS):
        if not isinstance(payload := reference_frame(data, at), bytes):
            return False
        at, count = at + len(payload) + 16, count + 1
    return True


def reference_salvage(data):
    """The records, and how many came before the first damage if there was any."""
    at, records, good = 0, [], None
    while at < len(data):
        found = reference_frame(data, at)
        if isinstance(found, bytes):
            records.append(found)
            at += len(found) + 16
            continue
        good = len(records) if good is None else good
        at = (
            at + found + 16
            if found is not None
            else next(n for n in range(at + 1, len(data) + 1) if reference_chain(data, n))
        )
    return records, good


def fuzz_frames(rng):
    payloads = [
        frames([b"in"] * rng.randint(1, 8)) if rng.random() < 0.1 else rng.randbytes(rng.randrange(40))
        for _ in range(rng.randrange(20))
    ]
    data = frames([b"first"]) + mutate(rng, frames(payloads))
    framing.scan(at_the_edge(data), 0, len(data), np.empty(len(data) // 16 + 2, np.int64))
    framing.next_header(at_the_edge(data), rng.randrange(len(data)))
    expected, good = reference_salvage(data)
    (path := FOLDER / "frames").write_bytes(stored := gzip.compress(data) if rng.random() < 0.3 else data)
    records, failed = [], False
    try:
        records.extend(tf_record_iterator(path))
    except TfrError:
        failed = True
    assert (records, failed) == (expected[:good], good is not None), data
    share = Share([Entry(str(path), len(stored))], 1 << 30, True)
    for cut in (0, rng.randrange(len(stored))):
        readers = (
            RangeReader(share, a, lambda b=b: b, lambda at, b=b: at < b)
            for a, b in ((0, cut), (cut, len(stored)))
        )
        try:
            items = [item for reader in readers for item in reader.read(None, True, lambda size: None)]
        except TfrError as error:
            assert cut and "splittable=False" in str(error), data
            continue
        assert [p for item in items if isinstance(item, Block) for p in item.payloads()] == expected, (
            cut,
            data,
        )
        assert b"".join(bytes(item.data) for item in items) == data, (cut, data)


def fuzz_manifest_and_index(rng):
    payloads = [b"%d" % i * rng.randint(1, 3) for i in range(6)]
    (folder := FOLDER / "set").mkdir(exist_ok=True)
    shards = []
    for number in range(2):
        name, its = f"part-0000{number}-of-00002", payloads[3 * number : 3 * number + 3]
        shards.append({"name": name, "records": 3, "bytes": (folder / name).write_bytes(frames(its))})
        index = "".join(f"{len(frames(its[:i]))} {len(its[i]) + 16}\n" for i in range(3))
        (folder / f"{name}.idx").write_bytes(mutate(rng, index.encode()))
    manifest = {"version": 1, "state": "complete", "records": 6, "shards": shards}
    if rng.random() < 0.3:
        holder = rng.choice([manifest, *shards])
        holder[rng.choice(list(holder))] = rng.choice([None, -1, 1.5, True, "../x", "", [], [[]], {}, 10**30])
    (path := folder / "_part.manifest.json").write_bytes(mutate(rng, json.dumps(manifest).encode(), 1))
    with suppress(TfrError):
        assert [read_record(folder, i) for i in range(6)] == payloads
    path.unlink()
    assert [read_record(folder, i) for i in range(6)] == payloads


if __name__ == "__main__":
    rounds, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else random.getrandbits(32)
    for seed in range(first, first + rounds):
        for target in (
            fuzz_layouts,
            fuzz_positions,
            fuzz_content,
            fuzz_examples,
            fuzz_frames,
            fuzz_manifest_and_index,
        ):
            try:
                target(random.Random(seed))
            except BaseException:
                print(
                    f"{target.__name__} failed; repeat it with: python -m tests.fuzz 1 {seed}",
                    file=sys.stderr,
                )
                raise
    print(f"{rounds:,} rounds from seed {first} found nothing")
