"""How a runner may divide a share of the input among workers, before and during the reading."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker

from tfr_beam.records.ranges import Share


class Restriction(NamedTuple):
    """Bytes `start` to `stop` of a share. They can be cut anywhere, or else only at `cuts`."""

    start: int
    stop: int
    cuts: Sequence[int] | None


class Tracker(RestrictionTracker):
    """As Beam's tracker of offsets, but it refuses a split inside a file that one worker must read whole.

    Such a split would free no work, and would make the runner think that more workers help.
    """

    def __init__(self, restriction: Restriction) -> None:
        self._restriction, self._claimed = restriction, restriction.start - 1

    def current_restriction(self) -> Restriction:
        return self._restriction

    def current_progress(self) -> RestrictionProgress:
        start, stop, _ = self._restriction
        done = min(max(self._claimed, start), stop)
        return RestrictionProgress(completed=done - start, remaining=stop - done)

    def try_claim(self, position: int) -> bool:
        self._claimed = position
        return position < self._restriction.stop

    def try_split(self, fraction_of_remainder: float) -> tuple[Restriction, Restriction] | None:
        start, stop, cuts = self._restriction
        at = self._claimed + max(int((stop - self._claimed) * fraction_of_remainder), 1)
        if cuts is not None:
            possible = cuts[bisect_left(cuts, max(self._claimed, start) + 1) : bisect_left(cuts, stop)]
            at = min(possible, key=lambda cut: abs(cut - at), default=stop)
        if at >= stop:
            return None
        self._restriction = Restriction(start, at, cuts)
        return self._restriction, Restriction(at, stop, cuts)

    def check_done(self) -> None:
        if self._claimed < self._restriction.stop - 1:
            raise ValueError(f"the reader stopped at byte {self._claimed} of {self._restriction[:2]}")

    def is_bounded(self) -> bool:
        return True


class Restrictions(beam.RestrictionProvider):
    def initial_restriction(self, share: Share) -> Restriction:
        return Restriction(0, share.size, None if share.splittable else share.file_starts())

    def split(self, share: Share, restriction: Restriction) -> Iterator[Restriction]:
        for start, stop in share.ranges():
            if (start := max(start, restriction.start)) < (stop := min(stop, restriction.stop)):
                yield restriction._replace(start=start, stop=stop)

    def create_tracker(self, restriction: Restriction) -> Tracker:
        return Tracker(restriction)

    def restriction_size(self, share: Share, restriction: Restriction) -> int:
        return restriction.stop - restriction.start

    def restriction_coder(self) -> beam.coders.Coder:
        return beam.coders.PickleCoder()
