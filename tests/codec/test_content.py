"""The content of a record, against protobuf's deterministic serializer."""

import random

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.data import corpus_files, example, tf_read
from tests.support.reference import expected_content
from tfr_beam.codec import protos
from tfr_beam.codec.content import contents
from tfr_beam.records.block import Block


def entry(name, value=b""):
    return wire.field(1, wire.field(1, name.encode()) + wire.field(2, value))


def test_the_order_of_names_is_pinned():
    [content] = contents(
        Block.of([wire.field(1, b"".join(map(entry, ["b", "a", "", "ab", "é", "a_b", "B"])))])
    )
    assert content.hex() == (
        "0a34" "0a050a01421200" "0a070a03615f621200" "0a060a0261621200" "0a050a01611200" "0a050a01621200"
        "0a060a02c3a91200" "0a040a001200"
    )  # fmt: skip


@pytest.mark.parametrize("oddities", [[], *([oddity] for oddity in wire.ODDITIES), wire.ODDITIES], ids=str)
def test_every_encoding_has_protobufs_content(oddities):
    generator = wire.Generator(random.Random(0), 0.1, oddities)
    payloads = [generator.record(i % 2) for i in range(400)]
    expected = list(map(expected_content, payloads))
    assert contents(Block.of(payloads)) == expected != payloads


@settings(max_examples=200)
@given(st.text("ab", max_size=20), st.lists(st.text("ab\0é", max_size=20), max_size=40), st.integers(1, 5))
def test_names_that_share_their_beginnings(prefix, names, rounds):
    payload = wire.field(1, b"".join(entry(prefix + name + "c" * i) for i in range(rounds) for name in names))
    assert contents(Block.of([payload])) == [expected_content(payload)]


def test_ordinary_records_never_reach_protobuf_however_wide(monkeypatch):
    monkeypatch.setattr(protos, "rewritten_if_lossless", None)
    wide = wire.field(1, b"".join(entry(f"{i * 7919 % 150_001}") for i in range(150_000)))
    payloads = [
        wide,
        b"",
        b"not a message",
        *(wire.Generator(random.Random(i), 0).record(True) for i in range(99)),
    ]
    assert contents(Block.of(payloads)) == list(map(expected_content, payloads))


def test_other_messages_are_their_own_content():
    from tensorflow_serving.apis import input_pb2

    examples = [tf.train.Example.FromString(example(a=text)) for text in ("x", "y", "z")]
    overwritten = wire.field(1, b"\x78\x05") + wire.field(3, b"")  # The later kind hides an unknown field.
    payloads = [
        *(tf.compat.v1.Event(step=step).SerializeToString() for step in (1, 2)),
        *(input_pb2.ExampleListWithContext(examples=[e, examples[2]]).SerializeToString() for e in examples),
        wire.field(1, entry("b") + entry("a", overwritten)),
        wire.field(1, entry("b") + entry("a") + entry("b", b"\x78\x05") + entry("b")),
        wire.field(1, entry("b") + entry("a")) + b"\x78\x05",
        wire.field(1, entry("b") + entry("a")).replace(b"a", b"\xff"),
        wire.field(1, entry("b") + entry("a"))[:-1],
    ]
    assert contents(Block.of(payloads)) == payloads


@pytest.mark.parametrize(
    "file", corpus_files("example", "sequence_example"), ids=lambda row: row["path"][-60:]
)
def test_real_files(corpus, file):
    payloads = tf_read(corpus / file["path"])
    assert contents(Block.of(payloads)) == list(map(expected_content, payloads))
