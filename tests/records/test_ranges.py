"""Splitting one file among readers: every record exactly once, or a refusal."""

import gzip
import random

import pytest

from tests.support.data import checksum, frames, header, put
from tfr_beam import DataError
from tfr_beam.records import search
from tfr_beam.records.block import Block
from tfr_beam.records.ranges import RangeReader, Share, divide
from tfr_beam.storage.filesystem import Entry


def share_of(tmp_path, *contents):
    return Share(
        [Entry(str(put(tmp_path / f"{i}", data)), len(data)) for i, data in enumerate(contents)],
        1 << 30,
        True,
    )


def read_range(share, start, stop, salvage=False):
    reader = RangeReader(share, start, lambda: stop, lambda position: position < stop)
    items = reader.read(None, salvage, lambda size: None)
    return [part for item in items for part in (item.payloads() if isinstance(item, Block) else [item])]


def read_split(share, at, salvage=False):
    return read_range(share, 0, at, salvage) + read_range(share, at, share.size, salvage)


def test_split_at_any_offset(tmp_path):
    payloads = [b"", b"a", bytes(40), b"", b"last one"]
    share = share_of(tmp_path, frames(payloads), b"", gzip.compress(frames(payloads)), frames(payloads))
    for at in range(share.size + 1):
        assert read_split(share, at) == payloads * 3


def test_payloads_that_hold_frames_split_rightly(tmp_path):
    payloads = [frames([b"inner %d" % i, b"", frames([b"deeper"])]) for i in range(4)]
    share = share_of(tmp_path, frames(payloads))
    for at in range(share.size + 1):
        assert read_split(share, at) == payloads


def chain_to_the_end():
    """A payload whose inner frame ends with the outer frame's own checksum, by solving for four bytes."""
    import google_crc32c

    def crc(free):
        return google_crc32c.value(free.to_bytes(4, "little") + header(5))

    basis = {}  # CRCs are linear, so elimination finds the bytes that bring the state back to its start.
    for bit in range(32):
        effect, free = crc(1 << bit) ^ crc(0), 1 << bit
        while effect.bit_length() in basis:
            effect, free = (a ^ b for a, b in zip((effect, free), basis[effect.bit_length()], strict=True))
        basis[effect.bit_length()] = effect, free
    effect, free = crc(0), 0
    while effect:
        effect, free = (a ^ b for a, b in zip((effect, free), basis[effect.bit_length()], strict=True))
    payload = free.to_bytes(4, "little") + header(5) + b"false"
    assert checksum(payload) == checksum(b"false")
    return payload


@pytest.mark.parametrize(
    "payload", [chain_to_the_end(), frames([b"x" * 30] * 12)], ids=["to the end", "long"]
)
def test_a_false_chain_is_refused_never_read(tmp_path, monkeypatch, payload):
    monkeypatch.setattr(search, "CHAIN_BYTES", 100)
    share, refusals = share_of(tmp_path, frames([b"first", payload])), 0
    for at in range(share.size + 1):
        try:
            assert read_split(share, at) == [b"first", payload]
        except DataError as error:
            assert "splittable=False" in str(error)
            refusals += 1
    assert refusals
    unsplit = Share(share.files, share.range_size, False)
    assert all(read_split(unsplit, at) == [b"first", payload] for at in range(share.size + 1))


def test_a_file_that_begins_with_nested_frames_is_not_split(tmp_path, small_ranges):
    [nested] = map(
        Share.probed, divide(share_of(tmp_path, frames([frames([b"x" * 30] * 100)] * 20)).files, True)
    )
    [plain] = map(Share.probed, divide(share_of(tmp_path, frames([b"x" * 30] * 2000)).files, True))
    assert len(nested.ranges()) == 1 < len(plain.ranges())


def test_splits_while_reading(tmp_path, small_ranges):
    rng = random.Random(1)
    payloads = [rng.randbytes(rng.randrange(300)) for _ in range(400)]
    share = share_of(
        tmp_path, frames(payloads[:300]), gzip.compress(frames(payloads[300:350])), frames(payloads[350:])
    )
    for _ in range(30):
        waiting, blocks = [[0, share.size]], []
        while waiting:
            bounds, granted = waiting.pop(), [-1]

            def claim(position, bounds=bounds, granted=granted, waiting=waiting):
                assert position > granted[0]
                low = max(granted[0], bounds[0]) + 1
                if low < bounds[1] and rng.random() < 0.3:
                    waiting.append([at := rng.randrange(low, bounds[1]), bounds[1]])
                    bounds[1] = at
                granted[0] = position
                return position < bounds[1]

            blocks += RangeReader(share, bounds[0], lambda b=bounds: b[1], claim).read(
                None, False, lambda size: None
            )
            assert granted[0] >= bounds[1] - 1
        assert [
            p for block in sorted(blocks, key=lambda block: block.order) for p in block.payloads()
        ] == payloads


def test_damage_is_salvaged_alike_wherever_the_split(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "CHAIN_BYTES", 60)
    good = frames([b"record %d" % i for i in range(5)])
    share = share_of(tmp_path, good + b"junk" + good + header(3) + b"bad!!!!" + good + good[:30])

    def placed(items):
        return [item if isinstance(item, bytes) else (item.place, item.data) for item in items]

    whole = placed(read_range(share, 0, share.size, salvage=True))
    assert len(whole) == 16 + 3
    for at in range(share.size + 1):
        assert placed(read_split(share, at, salvage=True)) == whole
        with pytest.raises(DataError):
            read_split(share, at)


def test_forged_headers_cannot_make_the_search_quadratic(tmp_path):
    share = share_of(tmp_path, frames([b"first"]) + b"!" + header(1_000_000) * 200_000)
    with pytest.raises(DataError, match="too many false record headers"):
        read_range(share, 0, share.size, salvage=True)


def test_salvage_goes_on_after_a_valid_header_that_is_past_the_limit(tmp_path):
    share = share_of(tmp_path, frames([b"a"]) + header(2**62) + frames([b"b"]))
    first, span, last = read_range(share, 0, share.size, salvage=True)
    assert (first, span.data, last) == (b"a", header(2**62), b"b")
