"""Marking all but the first of the records that have one fingerprint."""

from collections.abc import Iterable

import numpy as np

from tfr_beam.analysis.fingerprints.groups import NO_POSITION, Groups
from tfr_beam.analysis.fingerprints.spills import SpillWriter
from tfr_beam.kernels.buffers import Ints


def mark_duplicates(chunks: Iterable[Ints], marks: SpillWriter) -> int:
    """Mark the duplicates, and also the bad records, whose fingerprints are zeros. It counts only the former.

    The chunks are in no order, so a record that was the first so far can turn out to be a duplicate.
    """
    groups, duplicates = Groups(2, [NO_POSITION]), 0
    for rows in chunks:
        if (is_bad := rows[:, 0] | rows[:, 1] == 0).any():
            marks.add(rows[is_bad, -1:])
            rows = rows[~is_bad]
        numbers, positions = groups.add(rows), rows[:, -1]
        firsts = groups.facts[:, 0]
        before = firsts[numbers]
        np.minimum.at(firsts, numbers, positions)
        # Each row but a group's new first is a duplicate. That one displaces the first before it, if any.
        losers = np.where(firsts[numbers] == positions, before, positions)
        marks.add((losers := losers[losers != NO_POSITION])[:, None])
        duplicates += len(losers)
    return duplicates
