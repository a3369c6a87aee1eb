"""Opening, creating, renaming and deleting files, here or behind a scheme such as gs://."""

import errno
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from tfr_beam.errors import NotFoundError, StorageError, TfrError, UsageError
from tfr_beam.storage import background, remote_file
from tfr_beam.storage.remote_file import RemoteFile

PathLike = str | os.PathLike[str]
STDIN = "-"
SCHEMES = ("gs://", "s3://", "hdfs://")  # Those that are tested.
FILES_AHEAD = 16
MAX_DELETE_PASSES = 10


class Entry(NamedTuple):
    """A file or folder. `size` is None for a stream, such as a pipe, and for a link to nothing.

    `changed` is when the file was last written or moved into place, in seconds since 1970.
    """

    path: str
    size: int | None
    is_folder: bool = False
    changed: float | None = None
    modified: float | None = None  # Only of a local file, as is its inode.
    inode: int | None = None
    version: str | None = None  # What a service calls this content of a remote file.

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_local(self) -> bool:
        """Whether it is a regular file on this machine."""
        return self.inode is not None

    @property
    def label(self) -> str:
        """What messages call it."""
        return "standard input" if self.path == STDIN else self.path


def normalise(path: PathLike) -> str:
    text = os.fsdecode(path)
    if not text.startswith("file://"):
        if is_remote(text) and not text.startswith(SCHEMES):
            raise UsageError(f"cannot use {text}: a path is local, or begins with {' or '.join(SCHEMES)}")
        if re.fullmatch(r"(gs|s3)://(/.*)?", text, re.DOTALL):
            raise UsageError(f"{text} names no bucket")
        return text
    text = text.removeprefix("file://").removeprefix("localhost")
    return text if os.path.exists(text) else unquote(text)


def is_remote(path: str) -> bool:
    return re.match(r"[a-zA-Z][-a-zA-Z0-9+.]+://", path) is not None


def without_links(path: str) -> str:
    """The one spelling of a path, by which two can be compared."""
    return path if is_remote(path) else os.path.realpath(path)


def read_only(path: str) -> UsageError:
    return UsageError(f"cannot write {path}: hdfs:// can only be read; write elsewhere, and copy the files")


def beside(path: str, name: str) -> str:
    return os.path.join(os.path.dirname(path), name)


def remote() -> ModuleType:
    """The remote back end. It imports Beam, which takes seconds, so local paths never load it."""
    from tfr_beam.storage import remote

    return remote


@contextmanager
def explaining_errors(action: str, path: str) -> Iterator[None]:
    """Turn the errors of any file system into ours, naming the path."""
    try:
        yield
    except TfrError:
        raise
    except Exception as error:
        if is_remote(path):
            raise remote().explain(error, action, path) from error
        if not isinstance(error, OSError):
            raise
        kind = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"cannot {action} {path}: {error.strerror or error}") from error


def local_entry(path: str) -> Entry:
    with explaining_errors("read", path):
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
                raise
            return Entry(path, None)
    return _entry_of(path, status)


def _entry_of(path: str, status: os.stat_result) -> Entry:
    if stat.S_ISREG(status.st_mode):
        return Entry(path, status.st_size, False, status.st_ctime, status.st_mtime, status.st_ino)
    return Entry(path, None, stat.S_ISDIR(status.st_mode))


def make_changed_error(path: str) -> StorageError:
    """Return the error for an input file that was modified or replaced after it was listed."""
    return StorageError(
        f"{path} changed during the run, so old and new records could be mixed; "
        "run it again, or make a new Dataset"
    )


def refuse_if_changed(listed: Entry, now: Entry | None) -> None:
    """Raise if a file is not as it was listed. One that is gone was either read whole, or not at all."""
    if now is None or None in (listed.changed, now.changed):
        return
    if now.version is not None:  # A generation or an ETag identifies the content, whatever the timestamps.
        if (now.size, now.version) != (listed.size, listed.version):
            raise make_changed_error(listed.path)
        return
    if (now.size, now.changed) == (listed.size, listed.changed):
        return
    # A new link or new permissions also count as a change of a local file, but leave it the same file.
    if now.inode is None or now._replace(changed=listed.changed) != listed:
        raise make_changed_error(listed.path)


def open_unchanged(file: Entry) -> int:
    """The descriptor of a local file, if it is still as it was listed. It costs a few microseconds."""
    try:
        descriptor = os.open(file.path, os.O_RDONLY)
    except OSError:
        with explaining_errors("read", file.path):
            raise
    try:
        status = os.fstat(descriptor)
        if status.st_ctime != file.changed or status.st_size != file.size:
            refuse_if_changed(file, _entry_of(file.path, status))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def open_file(path: str, size: int | None = None, until: int | None = None) -> IO[bytes]:
    """Open for unbuffered reading. A known `size`, and how far it will be read, spare requests."""
    with explaining_errors("read", path):
        if is_remote(path):
            return RemoteFile(partial(remote().store(path).read, path), size, until)  # type: ignore[return-value]
        return open(sys.stdin.fileno() if path == STDIN else path, "rb", buffering=0, closefd=path != STDIN)


def fetched_ahead(files: Iterable[Entry]) -> Iterator[tuple[Entry, IO[bytes] | None]]:
    """Each file, and if it is remote and small, the same opened, with its bytes already on their way."""

    def started(file: Entry) -> tuple[Entry, IO[bytes] | None]:
        if not is_remote(file.path) or not file.size or file.size > remote_file.SMALL_FILE:
            return file, None
        raw: Any = open_file(file.path, file.size)
        raw.fetch_all()
        return file, raw

    return background.ahead(map(started, files), FILES_AHEAD)


def read_range(path: str, start: int, end: int, version: str | None = None) -> bytes:
    """Read exactly the bytes from `start` to `end`, by one request.

    Args:
        path: The file to read.
        start: The offset of the first byte.
        end: The offset after the last byte.
        version: The `Entry.version` that a remote file must still have.

    Returns:
        The bytes.

    Raises:
        StorageError: If the file is shorter than `end`, has another version, or cannot be read.
    """
    with explaining_errors("read", path):
        if is_remote(path):
            data: bytes = remote().store(path).read(path, start, end, version) if start < end else b""
        else:
            with open(path, "rb") as file:
                file.seek(start)
                data = file.read(end - start)
    if len(data) != end - start:
        raise StorageError(f"{path} became shorter while it was in use")
    return data


def read_at(file: IO[bytes], path: str, start: int, out: Any) -> None:
    """Fill the buffer `out` from `start` of an open file."""
    view = memoryview(out)
    with explaining_errors("read", path):
        file.seek(start)
        while len(view):
            if not (size := file.readinto(view)):  # type: ignore[attr-defined]
                raise StorageError(f"{path} became shorter while it was in use")
            view = view[size:]


def read_bytes(path: str, limit: int) -> bytes:
    """A whole small file. One of more than `limit` bytes is refused."""
    data = bytearray()
    with open_file(path) as file, explaining_errors("read", path):
        while chunk := file.read(1 << 20):
            data += chunk
            if len(data) > limit:
                raise StorageError(f"{path} is over the limit of {limit >> 20} MiB for this kind of file")
    return bytes(data)


class NewFile:
    """A file being written. It counts its bytes, and its errors name it."""

    def __init__(self, path: str) -> None:
        self.path, self.size, self.closed = path, 0, False
        with explaining_errors("write", path):
            if is_remote(path):
                self._file = remote().store(path).create(path)
            else:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                self._file = Path(path).open("wb")  # noqa: SIM115

    def write(self, data: Any) -> None:
        view = memoryview(data)
        with explaining_errors("write", self.path):
            self._file.write(view)
        self.size += view.nbytes

    def flush(self) -> None:
        with explaining_errors("write", self.path):
            self._file.flush()

    def close(self) -> None:
        self.closed = True
        with explaining_errors("write", self.path):
            self._file.close()


def _make_draft_path(path: str) -> str:
    """Return a hidden path beside `path`. It is unique, since two workers can write `path` at once."""
    return beside(path, f".{secrets.token_hex(8)}.tmp")


@contextmanager
def replacing(path: str) -> Iterator[NewFile]:
    """Write a file that takes the place of `path` in one step, and only if all went well."""
    file = NewFile(_make_draft_path(path))
    try:
        yield file
        file.close()
        sync([file.path])
        rename([file.path], [path])
    except BaseException:
        with suppress(StorageError):
            file.close()
        delete([file.path])
        raise


def write_bytes(path: str, data: bytes) -> None:
    """Replace a small file in one step. A remote object appears only on close, so it needs no draft."""
    with closing(NewFile(path)) if is_remote(path) else replacing(path) as file:
        file.write(data)


def write_new(path: str, data: bytes) -> None:
    """Write one of many small files into a folder that exists. It appears whole, and is not synced.

    Locally it follows no link and replaces nothing. For a remote path the caller must have looked.
    """
    if is_remote(path):
        write_bytes(path, data)
        return
    draft = _make_draft_path(path)
    with explaining_errors("write", path):
        try:
            with open(draft, "xb") as file:
                file.write(data)
            if os.access(path, os.F_OK, follow_symlinks=False):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            os.rename(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise


def sync(paths: Sequence[str]) -> None:
    """Wait until these local files, or folders' lists of names, would survive a power cut."""
    for path in (path or "." for path in paths if not is_remote(path)):
        with explaining_errors("write", path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no such call.
                    raise
            finally:
                os.close(descriptor)


def rename(sources: Sequence[str], targets: Sequence[str], missing_ok: bool = False) -> None:
    """Move each file in `sources` to its path in `targets`. In a bucket, that is a copy and a delete.

    Args:
        sources: The files to move.
        targets: Their new paths. Existing files are replaced.
        missing_ok: Skip a source that does not exist.

    Raises:
        NotFoundError: If a source does not exist, unless `missing_ok`.
    """
    if sources and is_remote(sources[0]):
        copy_remote(sources, targets, missing_ok)
        delete(sources)
        return
    for source, target in zip(sources, targets, strict=True):
        with explaining_errors("write", target):
            try:
                os.replace(source, target)
            except FileNotFoundError:
                if not missing_ok:
                    raise


def copy_remote(sources: Sequence[str], targets: Sequence[str], missing_ok: bool = False) -> None:
    """Copy remote objects. The arguments and errors are those of `rename`."""
    with explaining_errors("write", targets[0]):
        missing = remote().store(sources[0]).copy(sources, targets)
    if missing and not missing_ok:
        raise NotFoundError(f"cannot copy {missing[0]}: no such bucket or file")


def delete_versions(files: Sequence[Entry]) -> None:
    """Delete each remote object in `files`, unless it was replaced or deleted after it was listed."""
    if files:
        with explaining_errors("delete", files[0].path):
            list(background.requests(remote().store(files[0].path).delete_version, files))


def delete(paths: Sequence[str]) -> None:
    """Delete exactly these files. One that is already gone is no error."""
    if paths and is_remote(paths[0]):
        with explaining_errors("delete", paths[0]):
            remote().store(paths[0]).delete(paths)
        return
    for path in paths:
        with explaining_errors("delete", path), suppress(FileNotFoundError):
            os.unlink(path)


def _try_delete_tree(directory: str) -> bool:
    """Delete what `directory` holds now. Return True if it is then known not to exist."""
    if is_remote(directory):
        paths = [entry.path for entry in remote().store(directory).listing(directory + "/", deep=True)]
        delete(paths)
        return not paths
    try:
        shutil.rmtree(directory)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise
        return error.errno == errno.ENOENT
    return True


def delete_folder(folder: str) -> None:
    """Delete a directory tree, including files that another worker adds meanwhile."""
    with explaining_errors("delete", folder):
        if not any(_try_delete_tree(folder) for _ in range(MAX_DELETE_PASSES)):
            raise StorageError(f"cannot delete {folder}: another process keeps writing to it")


def delete_if_empty(folder: str) -> None:
    """A remote folder is only a name, so it goes with its last file."""
    if not is_remote(folder):
        with explaining_errors("delete", folder):
            try:
                os.rmdir(folder)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                    raise
