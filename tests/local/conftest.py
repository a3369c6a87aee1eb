import pytest

from tfr_beam.codec import fused
from tfr_beam.local import epochs, passes, positions, workers
from tfr_beam.records import reader


@pytest.fixture
def small_tasks(monkeypatch):
    """Make kilobytes behave as gigabytes do in a Dataset: many ranges, turns, blocks and draws."""
    for module, sizes in {
        passes: {"SMALLEST_RANGE": 2000, "LARGEST_RANGE": 30_000, "TASK_BYTES": 4000, "FIRST_LOOK": 50},
        workers: {"HELD_BYTES": 3000},
        positions: {"POSITIONS_AT_ONCE": 300, "BLOCK_BYTES": 1500, "TASK_BYTES": 4000, "BYTES_AN_OPENING": 1},
        epochs: {"BUFFER_BYTES": 20_000, "MIXED_FILES": 3, "BLOCK_BYTES": 1500},
        fused: {"BLOCK_BYTES": 3000},
        reader: {"BLOCK_BYTES": 1500},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)
