"""All that the writing mechanism is told: the format, the shard sets, and what goes with them."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from tfr_beam.writing.commit import Extras, ShardSet
from tfr_beam.writing.destination import Destination, Replaces, resolve_prefix
from tfr_beam.writing.format import Format
from tfr_beam.writing.pieces import Piece, PieceWriter
from tfr_beam.writing.plan import Assembled, Plan, Sharding


@dataclass(frozen=True)
class Output:
    """What to write and where.

    Records are divided by the file that they are from into `folders`, and by a rule into `split_names`.
    With a rule, elements are lists that have an item for each of its splits.
    """

    form: Format[Any]
    destinations: Sequence[Destination]
    sharding: Sharding = field(default_factory=Sharding)
    extras: Extras = field(default_factory=Extras)
    counter_prefix: str = ""
    split_names: Sequence[str] = ()
    folders: Sequence[str] = ()

    @property
    def subfolders(self) -> list[str]:
        """The folder of each destination, below the one that the user named, if they have any."""
        paths = (
            os.path.join(name, folder) for folder in self.folders or [""] for name in self.split_names or [""]
        )
        return [path.rstrip("/") for path in paths if path]

    def keeping_existing(self) -> "Output":
        """This output, made to refuse any earlier shards, even those of the same names."""
        strict = [replace(each, replaces=Replaces.NONE) for each in self.destinations]
        return replace(self, destinations=strict)

    def resolved(self) -> Destination:
        """The one destination that the user named, with a folder's prefix filled in. It looks at storage."""
        [named] = self.destinations
        return replace(named, prefix=resolve_prefix(named.prefix))

    def for_a_run(self) -> "Output":
        """The output that the user named, as a run that is about to start writes it: a set a subfolder."""
        whole = self.resolved()
        sets = [whole.inside(name) for name in self.subfolders] or [whole]
        return replace(self, destinations=[destination.for_a_run() for destination in sets])

    def piece_writers(self, folder: int = 0) -> list[PieceWriter]:
        """A writer for each destination of one of the `folders`, for one thread."""
        form, final, count = copy(self.form), self.sharding.keeps_pieces, len(self.split_names) or 1
        groups = range(folder * count, (folder + 1) * count)
        return [PieceWriter(form, self.destinations[group], group, final) for group in groups]

    def plans(self, pieces: Iterable[Piece]) -> list[Plan]:
        pieces = list(pieces)
        return [
            Plan.of(self.form, each, self.sharding, group, pieces)
            for group, each in enumerate(self.destinations)
        ]


def checked_sets(plans: Sequence[Plan], shards: Sequence[Assembled]) -> list[ShardSet]:
    """Each destination with its finished shards, which must hold all that was read."""
    by_group = [sorted(shard for shard in shards if shard.group == plan.group) for plan in plans]
    for plan, its_shards in zip(plans, by_group, strict=True):
        plan.check(its_shards)
    return [(plan.destination, its_shards) for plan, its_shards in zip(plans, by_group, strict=True)]
