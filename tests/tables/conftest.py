import shutil

import pytest

from tests.support.data import json_rows, protobuf_row, tf_read_all
from tfr_beam.tables import source, text


@pytest.fixture
def small_parts(monkeypatch):
    """Make kilobytes behave as gigabytes do: many parts, chunks and reads."""
    monkeypatch.setattr(source, "PART_BYTES", 4000)
    monkeypatch.setattr(source, "BATCH_BYTES", 1500)
    monkeypatch.setattr(text, "READ_BYTES", 700)


class Result:
    def __init__(self, folder, said):
        self.folder, self.said = folder, said

    def rows(self, split=""):
        """The features and the feature lists of each record, as protobuf finds them."""
        return list(map(protobuf_row, tf_read_all(self.folder / "out" / split)))

    @property
    def letters(self):
        return sorted(json_rows(self.folder / "bad"), key=lambda letter: (letter["file"], letter.get("row")))


@pytest.fixture
def convert(tmp_path, cli):
    """Run to-tfrecord afresh. With `salvage` it has a dead letter."""

    def run(*words, salvage=False, status=0):
        shutil.rmtree(folder := tmp_path / "result", ignore_errors=True)
        more = ["--dead_letter", f"{folder}/bad/"] * salvage
        said = cli("to-tfrecord", *words, "--output", f"{folder}/out/", *more, status=status).err
        assert not status or not list(folder.rglob("part-*"))
        return Result(folder, said)

    return run
