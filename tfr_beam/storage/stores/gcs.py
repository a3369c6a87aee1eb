"""Google Cloud Storage, by the client that Beam makes.

Beam's own file system makes a client for each call, downloads 16 MiB for any read, and lists at any depth.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from apache_beam.io.gcp import gcsio, gcsio_retry
from google.api_core import exceptions
from requests.adapters import HTTPAdapter

from tfr_beam.errors import StorageError
from tfr_beam.storage.background import REQUESTS_AT_ONCE
from tfr_beam.storage.filesystem import Entry
from tfr_beam.storage.stores.store import Store, bucket_and_name

ONE_REQUEST = 8 << 20  # A file up to this size is uploaded by one request.
_LISTED = "items(name,size,timeCreated,generation),prefixes,nextPageToken"


def _entry(bucket: str, blob: Any) -> Entry:
    return Entry(
        f"gs://{bucket}/{blob.name}",
        blob.size,
        changed=blob.time_created.timestamp(),  # `updated` also changes with metadata or storage class.
        version=str(blob.generation),
    )


class _Upload:
    """Holds a small file back, since a resumable upload takes a request more."""

    def __init__(self, store: "Gcs", path: str) -> None:
        self._store, self._path = store, path
        self._held: bytearray | None = bytearray()
        self._resumable: Any = None

    def write(self, data: Any) -> None:
        if self._held is not None and len(self._held) + data.nbytes <= ONE_REQUEST:
            self._held += data
            return
        if self._held is not None:
            self._resumable = self._store.io.open(self._path, "wb")
            self._resumable.write(self._held)
            self._held = None
        self._resumable.write(data)

    def flush(self) -> None:
        """Nothing can be seen before the file is closed."""

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self._store.blob(self._path).upload_from_string(
                bytes(held), "application/octet-stream", retry=self._store.retry
            )
        elif self._resumable:
            self._resumable.close()


class Gcs(Store):
    def __init__(self, options: Any) -> None:
        self.io, self.retry = gcsio.GcsIO(pipeline_options=options), gcsio_retry.get_retry(options)
        # The session keeps ten connections, and would make and drop the others for every request.
        for adapter in self.io.client._http.adapters.values():
            if type(adapter) is HTTPAdapter:
                adapter.init_poolmanager(4, 2 * REQUESTS_AT_ONCE)

    def blob(self, path: str) -> Any:
        bucket, name = bucket_and_name(path)
        return self.io.client.bucket(bucket).blob(name)

    def stat(self, path: str) -> Entry | None:
        bucket, name = bucket_and_name(path)
        blob = self.io.client.bucket(bucket).get_blob(name, retry=self.retry)
        return None if blob is None else _entry(bucket, blob)

    def listing(self, prefix: str, deep: bool) -> Iterator[Entry]:
        bucket, name = bucket_and_name(prefix)
        blobs = self.io.client.list_blobs(
            bucket, prefix=name, delimiter=None if deep else "/", fields=_LISTED, retry=self.retry
        )
        yield from (_entry(bucket, blob) for blob in blobs)
        yield from (Entry(f"gs://{bucket}/{folder[:-1]}", None, True) for folder in blobs.prefixes)

    def read(self, path: str, start: int, end: int, version: str | None = None) -> bytes:
        """An object with `Content-Encoding: gzip` comes as it is stored. Records have their own checksums."""
        try:
            data: bytes = self.blob(path).download_as_bytes(
                start=start,
                end=end - 1,
                raw_download=True,
                checksum=None,
                if_generation_match=None if version is None else int(version),
                retry=self.retry,
                single_shot_download=True,
            )
        except exceptions.RequestRangeNotSatisfiable:
            return b""
        return data

    def create(self, path: str) -> _Upload:
        return _Upload(self, path)

    def copy(self, sources: Sequence[str], targets: Sequence[str]) -> list[str]:
        results = self.io.copy_batch(list(zip(sources, targets, strict=True)))
        for _, target, status in results:
            if status not in (None, HTTPStatus.NOT_FOUND):
                raise StorageError(f"cannot write {target}: the server answered {status}")
        return [source for source, _, status in results if status]

    def delete_version(self, file: Entry) -> None:
        with suppress(exceptions.NotFound, exceptions.PreconditionFailed):
            self.blob(file.path).delete(if_generation_match=int(str(file.version)), retry=self.retry)

    def delete(self, paths: Sequence[str]) -> None:
        for path, status in self.io.delete_batch(list(paths)):
            if status:
                raise StorageError(f"cannot delete {path}: the server answered {status}")
