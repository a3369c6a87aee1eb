"""What the reader tells a runner about its progress, and which splits it accepts."""

import gzip
import os

from tests.support.data import frames, put
from tfr_beam.records import ranges
from tfr_beam.records.ranges import RangeReader, divide
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.transforms.restrictions import Restrictions

PAYLOADS = [os.urandom(1000) for _ in range(3000)]


def reading(*paths):
    [share] = divide([local_entry(str(path)) for path in paths], True)
    share, provider = share.probed(), Restrictions()
    tracker = provider.create_tracker(provider.initial_restriction(share))
    reader = RangeReader(share, 0, lambda: tracker.current_restriction().stop, tracker.try_claim)
    return tracker, reader.read(None, False, lambda size: None)


def test_a_compressed_file_shows_progress_and_is_not_split(tmp_path):
    tracker, blocks = reading(put(tmp_path / "a", gzip.compress(frames(PAYLOADS), 1)))
    records = 0
    for block in blocks:
        records += len(block)
        assert abs(tracker.current_progress().fraction_completed - records / 3000) < 0.15
        assert [tracker.try_split(fraction) for fraction in (0, 0.5)] == [None, None]
    tracker.check_done()
    assert records == 3000


def test_small_files_are_split_only_between_them(tmp_path):
    paths = [put(tmp_path / name, frames(PAYLOADS[:1000])) for name in "abc"]
    tracker, blocks = reading(*paths)
    first = next(blocks)
    _, rest = tracker.try_split(0.6)
    assert rest.start == 2 * paths[0].stat().st_size and len(first) + sum(map(len, blocks)) == 2000
    tracker.check_done()


def test_dividing_files_reads_none(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "MIN_RANGE", 1000)
    files = [
        local_entry(str(put(tmp_path / name, frames(PAYLOADS[:size]))))
        for name, size in (("a", 900), ("b", 9))
    ]
    monkeypatch.setattr(ranges, "Window", None)
    assert [share.files for share in divide(files, True)] == [[file] for file in files]
