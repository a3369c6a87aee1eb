"""Amazon S3 and its likes, by a client with the settings that Beam takes from a pipeline's options.

Beam's own file system makes a client for each call, lists at any depth, and cannot write an empty file.
"""

import tempfile
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any

import boto3
from apache_beam.io.aws.clients.client_options import get_client_kwargs
from apache_beam.options.pipeline_options import S3Options
from botocore import exceptions
from botocore.config import Config

from tfr_beam.errors import StorageError
from tfr_beam.storage import background
from tfr_beam.storage.filesystem import Entry
from tfr_beam.storage.stores.store import Store, bucket_and_name

IN_MEMORY = 16 << 20  # More of a file that is being written waits in the temporary folder.
DELETES_A_REQUEST, READ_TRIES = 1000, 5
_CUT_SHORT = exceptions.IncompleteReadError, exceptions.ReadTimeoutError, exceptions.ResponseStreamingError
# How an S3-compatible service rejects an operation or a header that it does not implement.
_UNSUPPORTED = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED)


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def _entry(path: str, size: int, facts: dict[str, Any]) -> Entry:
    """A listing can give fractions of a second, where a look at one file cannot."""
    return Entry(path, size, changed=int(facts["LastModified"].timestamp()), version=facts["ETag"])


class _Upload:
    def __init__(self, client: Any, path: str) -> None:
        self._client, self._path = client, path
        self._held = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.write, self.flush = self._held.write, self._held.flush

    def close(self) -> None:
        if not self._held.closed:
            with self._held:
                self._held.seek(0)
                self._client.upload_fileobj(self._held, *bucket_and_name(self._path))


class S3(Store):
    def __init__(self, options: Any) -> None:
        self._client = boto3.Session().client(
            "s3",
            api_version=options.view_as(S3Options).s3_api_version,
            # It would keep ten connections, and make and drop the others for every request.
            config=Config(max_pool_connections=2 * background.REQUESTS_AT_ONCE),
            **get_client_kwargs(options, S3Options),
        )

    def stat(self, path: str) -> Entry | None:
        bucket, name = bucket_and_name(path)
        try:
            facts = self._client.head_object(Bucket=bucket, Key=name)
        except exceptions.ClientError as error:
            if _status(error) == 404:
                return None
            raise
        return _entry(path, facts["ContentLength"], facts)

    def listing(self, prefix: str, deep: bool) -> Iterator[Entry]:
        bucket, name = bucket_and_name(prefix)
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=name, **({} if deep else {"Delimiter": "/"})):
            for item in page.get("Contents", ()):
                yield _entry(f"s3://{bucket}/{item['Key']}", item["Size"], item)
            for folder in page.get("CommonPrefixes", ()):
                yield Entry(f"s3://{bucket}/{folder['Prefix'][:-1]}", None, True)

    def read(
        self, path: str, start: int, end: int, version: str | None = None, tries: int = READ_TRIES
    ) -> bytes:
        """The client retries a request, but not an answer that is cut while its body is being read."""
        bucket, name = bucket_and_name(path)
        precondition = {} if version is None else {"IfMatch": version}
        try:
            response = self._client.get_object(
                Bucket=bucket, Key=name, Range=f"bytes={start}-{end - 1}", **precondition
            )
            return bytes(response["Body"].read())
        except exceptions.ClientError as error:
            if _status(error) == 416:
                return b""
            raise
        except _CUT_SHORT:
            if tries == 1:
                raise
        return self.read(path, start, end, version, tries - 1)

    def create(self, path: str) -> _Upload:
        return _Upload(self._client, path)

    def _try_copy(self, paths: tuple[str, str]) -> bool:
        """Copy the first path to the second. Return False if the source does not exist."""
        (bucket, name), target = map(bucket_and_name, paths)
        try:
            self._client.copy({"Bucket": bucket, "Key": name}, *target)
        except exceptions.ClientError as error:
            if _status(error) != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def copy(self, sources: Sequence[str], targets: Sequence[str]) -> list[str]:
        results = background.requests(self._try_copy, zip(sources, targets, strict=True))
        return [source for source, is_copied in zip(sources, results, strict=True) if not is_copied]

    def _delete_object(self, path: str, **precondition: str | None) -> None:
        bucket, name = bucket_and_name(path)
        try:
            self._client.delete_object(Bucket=bucket, Key=name, **precondition)
        except exceptions.ClientError as error:
            if _status(error) not in (HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED):
                raise

    def delete_version(self, file: Entry) -> None:
        try:
            self._delete_object(file.path, IfMatch=file.version)
        except exceptions.ClientError as error:
            if _status(error) not in _UNSUPPORTED:
                raise
            if (current := self.stat(file.path)) and current.version == file.version:
                self._delete_object(file.path)

    def _delete_batch(self, paths: Sequence[str]) -> None:
        bucket = bucket_and_name(paths[0])[0]
        keys = [{"Key": bucket_and_name(path)[1]} for path in paths]
        try:
            response = self._client.delete_objects(Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
        except exceptions.ClientError as error:
            if _status(error) not in _UNSUPPORTED:
                raise
            # Older services require Content-MD5 here, which boto3 no longer sends, but not for one object.
            list(background.requests(self._delete_object, paths))
            return
        if failures := response.get("Errors"):
            raise StorageError(f"cannot delete s3://{bucket}/{failures[0]['Key']}: {failures[0]['Message']}")

    def delete(self, paths: Sequence[str]) -> None:
        for first in range(0, len(paths), DELETES_A_REQUEST):
            self._delete_batch(paths[first : first + DELETES_A_REQUEST])
