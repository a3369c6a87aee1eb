"""Step 4 of writing: replacing the old shards by the new ones.

A runner can repeat this step after a failure, or run several attempts of it at once. They share a commit id,
a hash of the temporary paths of the shards, and each does whatever remains of these phases:

1. Lock every set.
2. Prepare: while no shard has moved, write an incomplete manifest for every set, and then the sidecar files.
   That manifest has the commit id, and identifies the files that the new shards replace.
3. Move the shards.
4. Finish: revoke any pending write of phase 2 and verify the new shards. For every set, delete the stale
   files, write a receipt among the temporary files, and delete or complete the manifest.

Phases 2 and 4 use `StagedChanges`, and a move needs its source, so a late attempt changes nothing.
"""

import hashlib
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfr_beam.errors import DataError, NotFoundError, StorageError
from tfr_beam.inputs.catalog import Catalog
from tfr_beam.inputs.manifest import Manifest, Shard
from tfr_beam.storage import filesystem
from tfr_beam.storage.filesystem import Entry
from tfr_beam.writing.destination import Destination
from tfr_beam.writing.directory_lock import lock_directory
from tfr_beam.writing.lock import CommitLock
from tfr_beam.writing.plan import Assembled
from tfr_beam.writing.schema_file import SCHEMA_NAME, SchemaFile, plan_schema_change
from tfr_beam.writing.staged_changes import StagedChanges

ShardSet = tuple[Destination, Sequence[Assembled]]


@dataclass(frozen=True)
class Extras:
    """What goes with the shards: whether the manifest stays, more fields for it, and small files by name.

    `describe` is given the shards of every set, and gives files, by path, that are about them all.
    `schema_file` is None for a format whose readers do not use `_schema.pb`.
    """

    keep_manifest: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    describe: Callable[[Sequence[Sequence[Shard]]], Mapping[str, bytes]] | None = None
    schema_file: SchemaFile | None = None

    def with_schema_content(self, content: bytes | None) -> "Extras":
        """Return these extras with a serialized Schema that became known during the run."""
        return replace(self, schema_file=replace(self.schema_file or SchemaFile(), content=content))


class CommitResult(NamedTuple):
    """The id of a finished commit, and the shards of each of its sets."""

    commit_id: str
    shards: list[list[Shard]]


class _Journal(NamedTuple):
    """The incomplete manifest of this commit, and its file."""

    manifest: Manifest
    file: Entry


def _get_file_identity(file: Entry) -> str:
    """Return a value that changes when `file` is replaced."""
    return f"{file.version or file.inode}@{file.modified or file.changed}"


class _SetCommit:
    """One attempt's part of a commit, for one shard set."""

    def __init__(self, shard_set: ShardSet, commit_id: str, attempt_id: str, extras: Extras) -> None:
        destination, assembled = shard_set
        self.destination, self._commit_id, self._extras = destination, commit_id, extras
        self._shards_by_source = {
            shard.path: Shard(
                destination.shard_name(shard.number, len(assembled)), shard.records, shard.bytes
            )
            for shard in assembled
        }
        self.shards = tuple(self._shards_by_source.values())
        self._shard_names = {shard.name for shard in self.shards}
        self.lock = CommitLock(destination, commit_id, attempt_id, self._shards_by_source)
        prefix = os.path.join(destination.scratch, f"_{commit_id}")
        self._prepare_directory, self._receipt_path = f"{prefix}.prepare", f"{prefix}.receipt"
        self.prepare_changes = StagedChanges(f"{self._prepare_directory}/_{attempt_id}")
        self.finish_changes = StagedChanges(f"{prefix}.finish.{attempt_id}")
        self._sidecars, self._schema = dict(extras.files), extras.schema_file
        if self._schema and SCHEMA_NAME in self._sidecars:
            self._schema = self._schema.with_supplied_file(self._sidecars.pop(SCHEMA_NAME))
        self._schema_path = destination.path(SCHEMA_NAME)
        self.sidecar_paths: list[str] = []
        self._updates_schema = False
        self._is_marked = False  # Whether `stage_preparation` found the incomplete manifest.
        self._journal_file: Entry | None = None  # This and `_stale_files` are what `finish` deletes.
        self._stale_files: list[Entry] = []
        self.staged: dict[str, Entry] = {}  # The shards that had not moved at the last `list_staged`.

    def list_staged(self) -> bool:
        """Update `staged`, and return whether any file of this commit is in the scratch directory."""
        entries = Catalog().children(self.destination.scratch)
        self.staged = {
            entry.path: entry
            for entry in entries
            if (shard := self._shards_by_source.get(entry.path)) and shard.bytes == entry.size
        }
        return bool(self.staged) or any(self._commit_id in entry.name for entry in entries)

    @property
    def is_fully_staged(self) -> bool:
        return len(self.staged) == len(self.shards)

    def make_missing_error(self) -> NotFoundError:
        sources = (path for path in self._shards_by_source if path not in self.staged)
        return NotFoundError(
            f"{next(sources, self.destination.manifest_path)} is gone; "
            f"is another run writing to {self.destination.prefix}?"
        )

    def read_journal(self) -> _Journal | None:
        """Return the set's manifest if it is an incomplete one that this commit wrote."""
        if file := Catalog().file(self.destination.manifest_path):
            with suppress(DataError, NotFoundError):
                manifest = Manifest.load(file.path)
                if not manifest.complete and (manifest.details or {}).get("commit_id") == self._commit_id:
                    return _Journal(manifest, file)
        return None

    def stage_sidecar(self, path: str, data: bytes) -> None:
        self.prepare_changes.stage(path, data)
        self.sidecar_paths.append(path)

    def stage_preparation(self) -> None:
        """Check the existing output, and stage the sidecar files and the incomplete manifest."""
        destination, catalog = self.destination, Catalog()
        files, schema = dict(self._sidecars), self._schema
        # Everything is read before the journal: if there is none, no attempt had changed the output.
        existing = destination.existing(catalog)
        destination.refuse_existing(catalog, len(self.shards))
        deleted_names = {file.name for file in existing} - self._shard_names
        if schema and (change := plan_schema_change(destination, schema, catalog)):
            if change.data is None:
                deleted_names.add(SCHEMA_NAME)
            else:
                files[SCHEMA_NAME] = change.data
        for name, data in files.items():
            self.stage_sidecar(destination.path(name), data)
        self._is_marked = self.read_journal() is not None
        if self._is_marked:
            return
        details = {"commit_id": self._commit_id, "previous": self._identify_replaced(existing)}
        manifest = Manifest(False, self.shards, tuple(sorted(deleted_names)), details)
        self.prepare_changes.stage(destination.manifest_path, manifest.serialize())

    def mark_incomplete(self) -> None:
        if not self._is_marked:
            self.prepare_changes.write([self.destination.manifest_path])

    def _identify_replaced(self, existing: Sequence[Entry]) -> dict[str, str]:
        """Identify the files that have a new shard's name. One with the same ETag is already that shard."""
        versions = {self._shards_by_source[path].name: file.version for path, file in self.staged.items()}
        return {
            file.name: _get_file_identity(file)
            for file in existing
            if file.name in versions and (file.version is None or file.version != versions[file.name])
        }

    def move_shards(self) -> None:
        """Move the shards that no other attempt has moved."""
        targets = [self.destination.path(self._shards_by_source[path].name) for path in self.staged]
        filesystem.rename(list(self.staged), targets, missing_ok=True)
        filesystem.sync([self.destination.folder])

    def _recheck_schema(self) -> None:
        """A concurrent commit to another prefix in this directory can have replaced the schema."""
        if self._schema and self._schema.content:
            change = plan_schema_change(self.destination, self._schema, Catalog())
            if change and change.data and not change.is_rewrite:
                self.finish_changes.stage(self._schema_path, change.data)
                self._updates_schema = True

    def stage_finish(self) -> None:
        self._recheck_schema()
        # Staging comes first, since a lock whose scratch directory is empty counts as stale.
        self.finish_changes.stage(self._receipt_path, b"")
        if self._extras.keep_manifest:
            manifest = Manifest(True, self.shards, details=self._extras.details)
            self.finish_changes.stage(self.destination.manifest_path, manifest.serialize())
        filesystem.delete_folder(self._prepare_directory)

    def verify_shards(self) -> None:
        """Check that every new shard has its final name, and list the files that `finish` deletes.

        Raises:
            NotFoundError: If a shard was deleted before it was moved, or the commit was revoked.
        """
        destination, catalog = self.destination, Catalog()
        existing = {file.name: file for file in destination.existing(catalog)}
        stale_files = [file for name, file in existing.items() if name not in self._shard_names]
        stale_files += destination.list_indexes(catalog)  # A new shard can have the old one's size and count.
        schema_file = catalog.file(self._schema_path) if self._schema else None
        if (journal := self.read_journal()) is None:
            if not self.has_receipt():
                raise self.make_missing_error()
            return
        previous = (journal.manifest.details or {})["previous"]
        for shard in self.shards:
            file = existing.get(shard.name)
            if not file or file.size != shard.bytes or _get_file_identity(file) == previous.get(shard.name):
                raise NotFoundError(
                    f"the new {destination.path(shard.name)} is gone; "
                    f"is another run writing to {destination.prefix}?"
                )
        if schema_file and SCHEMA_NAME in journal.manifest.replaces:
            stale_files.append(schema_file)
        self._journal_file, self._stale_files = journal.file, stale_files

    def has_receipt(self) -> bool:
        return Catalog().file(self._receipt_path) is not None

    def finish(self) -> None:
        if self._journal_file is None:  # Another attempt has finished this set.
            return
        self.finish_changes.delete(self._stale_files)
        if self._updates_schema:
            self.finish_changes.write([self._schema_path])
        self.finish_changes.write([self._receipt_path])
        if self._extras.keep_manifest:
            self.finish_changes.write([self._journal_file.path])
        else:
            self.finish_changes.delete([self._journal_file])

    def discard(self) -> None:
        """Delete this attempt's staged changes and lock file, and any directory that it leaves empty."""
        self.prepare_changes.discard()
        self.finish_changes.discard()
        self.lock.release()
        for directory in (
            self._prepare_directory,
            self.destination.scratch,
            self.destination.temporary_directory,
        ):
            filesystem.delete_if_empty(directory)


def _refresh_staged(sets: Sequence[_SetCommit]) -> bool:
    """List the staged shards again, and return whether none has moved."""
    for each in sets:
        each.list_staged()
    return all(each.is_fully_staged for each in sets)


def _prepare(sets: Sequence[_SetCommit], extras: Extras) -> bool:
    """Run phase 2. Return False if another attempt has begun to move shards, and so has completed it."""
    try:
        filesystem.sync([path for each in sets for path in each.staged])
        for each in sets:
            each.stage_preparation()
        described = extras.describe([each.shards for each in sets]) if extras.describe else {}
        for path, data in described.items():
            sets[0].stage_sidecar(path, data)
        for each in sets:
            each.lock.verify()
        if not _refresh_staged(sets):
            return False
        for each in sets:
            each.mark_incomplete()
        for each in sets:
            each.prepare_changes.write(each.sidecar_paths)
    except StorageError:
        if _refresh_staged(sets):
            raise
        return False
    return True


def _run_phases(sets: Sequence[_SetCommit], extras: Extras) -> None:
    for each in sets:
        each.lock.acquire()
    is_prepared = _refresh_staged(sets) and _prepare(sets, extras)
    for each in sets:
        if not (is_prepared or each.read_journal() or each.has_receipt()):
            raise each.make_missing_error()
    for each in sets:
        each.move_shards()
    for each in sets:
        each.stage_finish()
    for each in sets:
        each.verify_shards()
    for each in sets:
        each.lock.verify()
    for each in sets:
        each.finish()
    for each in sets:
        each.lock.check_not_revoked()


def commit(shard_sets: Sequence[ShardSet], extras: Extras) -> CommitResult:
    """Give the shards of all the sets their final names. The temporary files and the lock files remain.

    Every set is marked incomplete before any is changed, so old and new shards are never readable together.

    Args:
        shard_sets: Each destination with its assembled shards.
        extras: What is committed with the shards.

    Returns:
        The commit's id, for `Destination.remove_temporary_files`, and the committed shards.

    Raises:
        StorageError: If the existing output may not be replaced, or another run holds the lock.
        NotFoundError: If another run revoked this commit, or its temporary files were already removed.
    """
    paths = "\n".join(shard.path for _, shards in shard_sets for shard in shards)
    commit_id, attempt_id = hashlib.sha256(os.fsencode(paths)).hexdigest()[:32], uuid.uuid4().hex
    sets = [_SetCommit(shard_set, commit_id, attempt_id, extras) for shard_set in shard_sets]
    for each in sets:
        if not each.list_staged():
            raise each.make_missing_error()
    has_schema = bool(extras.schema_file and extras.schema_file.content) or SCHEMA_NAME in extras.files
    try:
        with lock_directory(sets[0].destination.folder) if has_schema else nullcontext():
            _run_phases(sets, extras)
    except NotFoundError:  # The clean-up step may have run already, so this attempt removes its own files.
        for each in sets:
            each.discard()
        raise
    return CommitResult(commit_id, [list(each.shards) for each in sets])
