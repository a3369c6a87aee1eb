"""Cloud Storage, S3 and BigQuery emulators on loopback. `make test` installs them."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.proxy import proxy_for

HOME = Path(__file__).parents[2] / ".emulators"
PROJECT, BUCKET = "test", "bucket"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(command, port, folder, **environment):
    """Run a program until the block ends, once it listens on `port`."""
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_EMULATOR_HOST")}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*map(str, command)], env=inherited | environment, stdout=log, stderr=log, cwd=folder
        )
    try:
        for _ in range(600):
            assert process.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def _server(variable, command, port, folder, **environment):
    with server(command, port, folder, **environment):
        os.environ[variable] = f"http://127.0.0.1:{port}"
        try:
            yield
        finally:
            del os.environ[variable]


def storage_server(folder):
    port = free_port()
    command = [
        HOME / "storage/bin/gcp-storage-emulator",
        "start",
        "-H",
        "127.0.0.1",
        "--port",
        port,
        "--default-bucket",
        BUCKET,
    ]
    return _server("STORAGE_EMULATOR_HOST", command, port, folder, STORAGE_BASE=str(folder))


@pytest.fixture(scope="session")
def storage_emulator(tmp_path_factory):
    with storage_server(folder := tmp_path_factory.mktemp("gcs")):
        yield folder


@pytest.fixture(scope="session")
def s3_emulator(tmp_path_factory):
    port = free_port()
    command = [HOME / "s3/bin/moto_server", "-H", "127.0.0.1", "-p", port]
    with _server("AWS_ENDPOINT_URL", command, port, tmp_path_factory.mktemp("s3")):
        yield


@pytest.fixture(scope="session")
def bigquery_emulator(tmp_path_factory, storage_emulator):
    folder, port, grpc_port = tmp_path_factory.mktemp("bigquery"), free_port(), free_port()
    extensions = folder / ".duckdb/extensions/v1.5.5/linux_amd64"
    extensions.mkdir(parents=True)
    for extension in (HOME / "bigquery").rglob("*.duckdb_extension"):
        shutil.copy(extension, extensions)
    command = [
        HOME / "bigquery/bin/python",
        Path(__file__).with_name("bigquery_server.py"),
        "--host",
        "127.0.0.1",
    ]
    command += [
        "--port",
        port,
        "--grpc-port",
        grpc_port,
        "--project",
        PROJECT,
        "--data-dir",
        folder / "data",
    ]
    environment = {"HOME": str(folder), "GCS_LOCAL_ROOT": str(storage_emulator / ".cloudstorage")}
    with (
        _server("BIGQUERY_EMULATOR_HOST", command, port, folder, **environment),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("BIGQUERY_STORAGE_EMULATOR_HOST", f"127.0.0.1:{grpc_port}")
        yield


class Folder:
    """A fresh folder in the emulator's bucket, used through Google's own client."""

    def __init__(self):
        from google.cloud import storage

        self.bucket, self.prefix = storage.Client(PROJECT).bucket(BUCKET), f"{uuid.uuid4().hex}/"

    def __truediv__(self, name):
        return f"gs://{BUCKET}/{self.prefix}{name}"

    def put(self, name, data):
        self.bucket.blob(self.prefix + name).upload_from_string(data)
        return self / name

    def names(self, under=""):
        blobs = self.bucket.list_blobs(prefix=self.prefix + under)
        return sorted(blob.name.removeprefix(self.prefix + under) for blob in blobs)

    def get(self, name):
        return self.bucket.blob(self.prefix + name).download_as_bytes()

    def download(self, under, folder):
        for name in self.names(under):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.get(under + name))
        return folder


@pytest.fixture
def gcs(storage_emulator):
    return Folder()


class Bucket(Folder):
    """A fresh bucket of moto's, used through Amazon's own client."""

    def __init__(self):
        import boto3

        self.client, self.name = boto3.client("s3"), uuid.uuid4().hex
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, name):
        return f"s3://{self.name}/{name}"

    def put(self, name, data):
        self.client.put_object(Bucket=self.name, Key=name, Body=data)
        return self / name

    def names(self, under=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=under).get("Contents", ())
        return sorted(item["Key"].removeprefix(under) for item in found)

    def get(self, name):
        return self.client.get_object(Bucket=self.name, Key=name)["Body"].read()


@pytest.fixture
def s3(s3_emulator):
    return Bucket()


@pytest.fixture(params=["gcs", "s3"])
def service(request):
    """A folder of each service, and a proxy through which tfr_beam reaches it."""
    folder = request.getfixturevalue(request.param)
    with proxy_for({"gcs": "STORAGE_EMULATOR_HOST", "s3": "AWS_ENDPOINT_URL"}[request.param]) as proxy:
        yield folder, proxy


class Dataset:
    def __init__(self):
        from google.cloud import bigquery

        self.client, self.name = bigquery.Client(PROJECT), f"d{uuid.uuid4().hex}"
        self.client.create_dataset(self.name)
        self.table = f"{PROJECT}:{self.name}.t"

    def rows(self, order=None):
        query = f"SELECT * FROM `{PROJECT}.{self.name}.t`" + (f" ORDER BY {order}" if order else "")
        return [dict(row) for row in self.client.query(query).result()]

    def fields(self):
        return {field.name: field for field in self.client.get_table(f"{self.name}.t").schema}


@pytest.fixture
def dataset(bigquery_emulator):
    return Dataset()


class Traffic:
    """The HTTP requests of this process. `meddle(request, send)` can stand between client and server."""

    def __init__(self):
        self.requests, self.downloaded, self.meddle = [], 0, None

    def reset(self):
        self.requests, self.downloaded = [], 0

    def listings(self):
        return [
            r for r in self.requests if r.method == "GET" and urlsplit(r.url).path.endswith(f"/b/{BUCKET}/o")
        ]


@pytest.fixture
def traffic(monkeypatch):
    seen, real = Traffic(), requests.adapters.HTTPAdapter.send

    def send(adapter, request, **options):
        def forward():
            return real(adapter, request, **options)

        response = seen.meddle(request, forward) if seen.meddle else forward()
        # The client looks the bucket up from a thread of its own, as often as it pleases.
        if not urlsplit(request.url).path.endswith(f"/b/{BUCKET}"):
            seen.requests.append(request)
        if "alt=media" in request.url:
            seen.downloaded += int(response.headers.get("Content-Length", 0))
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return seen
