"""Where a shard set goes: the names of its shards, its manifest and its temporary files."""

import fnmatch
import math
import os
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from tfr_beam.errors import DataError, NotFoundError, StorageError, UsageError, listed
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.finding import names_other_output
from tfr_beam.inputs.manifest import Manifest, manifest_name
from tfr_beam.inputs.shard_names import TFRECORD_SUFFIXES
from tfr_beam.records.index import INDEX_SUFFIX
from tfr_beam.storage import filesystem
from tfr_beam.storage.compression import split_suffix
from tfr_beam.storage.filesystem import Entry, PathLike, read_only, without_links

TEMPLATE = "-SSSSS-of-NNNNN"
LOCK_SUFFIX = ".committing"
_FIELD = re.compile(r"(S+|N+)")


def resolve_prefix(prefix: PathLike) -> str:
    """A prefix that ends in `/`, or is a folder, gets `part`."""
    if not (path := filesystem.normalise(prefix)):
        raise UsageError("the output's path is empty")
    if path.startswith("hdfs://"):
        raise read_only(path)
    is_bucket = filesystem.is_remote(path) and path.count("/") == 2
    if is_bucket or path.endswith("/") or ((entry := Catalog().entry(path)) and entry.is_folder):
        path = os.path.join(path, "part")
    return filesystem.beside(path, os.path.basename(path))  # As the shards' paths will be, with one slash.


class Replaces(Enum):
    """Which earlier shards at a prefix a run may replace. Any other makes it stop."""

    NONE = auto()
    SAME_NAMES = auto()  # As Beam's writers do.
    ALL = auto()

    @classmethod
    def of(cls, overwrite: bool) -> "Replaces":
        return cls.ALL if overwrite else cls.SAME_NAMES


@dataclass(frozen=True)
class Destination:
    """Shards named `prefix`, then `template` with S and N as their number and count, then `suffix`."""

    prefix: str
    suffix: str
    template: str = TEMPLATE
    private: bool = False  # The folder is shared with other users, as the system's temporary one is.
    replaces: Replaces = Replaces.SAME_NAMES
    remedy: str = "add `overwrite=True` to replace it"  # For output that may not be replaced.
    run: str = "run"  # Keeps this run's temporary files apart from those of any other.
    leftovers: tuple[Entry, ...] = ()  # The temporary files and folders that were here before this run.
    began: float = math.inf  # When this run began to write, once that is known.

    def for_a_run(self) -> "Destination":
        """This destination, as one run that is about to start sees it."""
        if self.stem.startswith(".") and self.template:
            raise UsageError(
                f"readers pass over dot files, so a prefix cannot begin with a dot: {self.prefix}"
            )
        return replace(
            self, run=uuid.uuid4().hex, leftovers=tuple(Catalog().children(self.temporary_directory))
        )

    @property
    def folder(self) -> str:
        return os.path.dirname(self.prefix)

    @property
    def stem(self) -> str:
        return os.path.basename(self.prefix)

    @property
    def manifest_path(self) -> str:
        return self.path(manifest_name(self.stem, self.suffix))

    @property
    def temporary_directory(self) -> str:
        """The folder of all runs' temporary files. Readers know it by its name, and leave it out."""
        return self.manifest_path.removesuffix("manifest.json") + "tmp"

    @property
    def scratch(self) -> str:
        """The folder of this run's temporary files."""
        return os.path.join(self.temporary_directory, f"_{self.run}")

    def get_lock_prefix(self, commit_id: str | None = None) -> str:
        """Return how the paths of this run's lock files begin, or of only those of the commit `commit_id`."""
        return f"{self.scratch}.{commit_id}." if commit_id else f"{self.scratch}."

    def remove_temporary_files(self, commit_id: str | None = None) -> None:
        """Delete this run's temporary files, and then its lock files.

        Args:
            commit_id: The id of the run's finished commit. If given, only that commit's lock files are
                deleted, and so are the temporary files of earlier runs, which could succeed until then.
        """
        leftovers = self.leftovers if commit_id else ()
        for directory in dict.fromkeys(
            [self.scratch, *(entry.path for entry in leftovers if entry.is_folder)]
        ):
            filesystem.delete_folder(directory)
        lock_prefix = self.get_lock_prefix(commit_id)
        locks = Catalog().children(self.temporary_directory, os.path.basename(lock_prefix))
        other_files = [
            entry for entry in leftovers if not (entry.is_folder or entry.name.endswith(LOCK_SUFFIX))
        ]
        filesystem.delete([entry.path for entry in (*other_files, *locks)])
        filesystem.delete_if_empty(self.temporary_directory)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def fresh_path(self) -> str:
        if self.private:
            with filesystem.explaining_errors("write", self.scratch):
                os.makedirs(self.scratch, mode=0o700, exist_ok=True)
        return os.path.join(self.scratch, f"_{uuid.uuid4().hex}")

    def shard_name(self, number: int, count: int) -> str:
        numbers = {"S": number, "N": count}
        return (
            self.stem + _FIELD.sub(lambda m: f"{numbers[m[0][0]]:0{len(m[0])}d}", self.template) + self.suffix
        )

    def owns(self, name: str) -> bool:
        """Whether a file is a shard of this prefix and format, of any count and compression."""
        if not self.template:
            return name == self.stem + self.suffix
        numbers = _FIELD.sub(lambda field: rf"[0-9]{{{len(field[0])},}}", re.escape(self.template))
        pattern = re.escape(self.stem) + numbers + re.escape(split_suffix(self.suffix)[0])
        return re.fullmatch(pattern, split_suffix(name)[0]) is not None

    def existing(self, catalog: Catalog) -> list[Entry]:
        return [e for e in catalog.children(self.folder, self.stem) if self.owns(e.name) and not e.is_folder]

    def namesakes(self, catalog: Catalog) -> list[Entry]:
        """The shards of this prefix that have another of the usual suffixes for TFRecords, or none."""
        own = split_suffix(self.suffix)[0]
        suffixes = ("", *TFRECORD_SUFFIXES) if self.template else ()
        others = [replace(self, suffix=suffix) for suffix in suffixes if suffix != own and own in suffixes]
        return [entry for other in others for entry in other.existing(catalog) if entry.size]

    def list_indexes(self, catalog: Catalog) -> list[Entry]:
        """The index files of shards that are, or were, here."""
        found = (e for e in catalog.children(self.folder, self.stem) if e.name.endswith(INDEX_SUFFIX))
        return [entry for entry in found if self.owns(entry.name.removesuffix(INDEX_SUFFIX))]

    def manifest(self) -> Manifest | None:
        """The one that is here now, if it is valid."""
        with suppress(DataError, NotFoundError):
            return Manifest.load(self.manifest_path) if Catalog().file(self.manifest_path) else None
        return None

    def was_interrupted(self) -> bool:
        """Whether a run stopped in mid-commit, so that the shards here are nobody's data."""
        return (manifest := self.manifest()) is not None and not manifest.complete

    def inside(self, subfolder: str) -> "Destination":
        return replace(self, prefix=self.path(f"{subfolder}/{self.stem}"))

    def refuse_existing(self, catalog: Catalog, count: int = 0) -> None:
        """Raise if shards are here that a run which writes `count` of them may not replace."""
        if self.replaces == Replaces.ALL:
            return
        same = {
            self.shard_name(n, count) for n in range(count if self.replaces == Replaces.SAME_NAMES else 0)
        }
        # Shards that came after this run began are those of a run that overtook it.
        names = [
            e.name for e in self.existing(catalog) if e.name not in same or (e.changed or 0) > self.began
        ]
        if names and not self.was_interrupted():
            raise StorageError(
                f"output already exists in {self.folder or '.'}: {listed(names, 2)}; {self.remedy}"
            )

    def _overlap(self, path: str) -> UsageError:
        return UsageError(f"the output {self.prefix} overlaps the input {path}; write to another folder")

    def refuse_replacing(self, files: Sequence[Entry]) -> None:
        """Raise if writing here would replace or delete one of these input files."""
        is_remote = filesystem.is_remote(self.prefix)
        alike = [file for file in files if filesystem.is_remote(file.path) == is_remote]
        if is_remote:  # There are no links, so names tell.
            clashes = [f for f in alike if os.path.dirname(f.path) == self.folder and self.owns(f.name)]
        else:
            ours = {without_links(entry.path) for entry in self.existing(Catalog())} if alike else set()
            clashes = [file for file in alike if ours and without_links(file.path) in ours]
        if clashes:
            raise self._overlap(clashes[0].path)

    def refuse_adding_to(self, patterns: Sequence[str]) -> None:
        """Raise if shards written here would be among what these inputs name."""
        shard = os.path.join(without_links(self.folder), self.shard_name(0, 1))
        for pattern in patterns if not names_other_output(shard) else ():
            path = without_links(pattern).rstrip("/")
            same_depth = "**" in path or path.count("/") == shard.count("/")
            if path == os.path.dirname(shard) or (same_depth and fnmatch.fnmatchcase(shard, path)):
                raise self._overlap(pattern)
