"""Generation and ETag preconditions, and the services' refusals, through the real clients."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

import tfr_beam
from tests.support.data import frames, numbered
from tests.support.proxy import proxy_for
from tfr_beam.inputs.catalog import Catalog, refuse_changed
from tfr_beam.storage import filesystem

PAYLOADS, ROWS = numbered(20)


def test_refuse_changed_metadata_update_is_not_a_change(gcs, traffic):
    """The emulator never changes `updated`, as the service does with metadata or storage class."""

    def advance_update_time(_, send):
        response = send()
        response._content = response.content.replace(b'"updated": "2', b'"updated": "3')
        bodies.append(response.content)
        return response

    listed, bodies = Catalog().file(gcs.put("a", b"data")), []
    traffic.meddle = advance_update_time
    refuse_changed([listed])
    assert Catalog().file(listed.path) == listed
    assert any(b'"updated": "3' in body for body in bodies)


def test_dataset_remote_record_costs_one_request(service):
    directory, proxy = service
    for name in "ab":
        directory.put(f"in/{name}.tfrecord", frames(PAYLOADS))
    data = tfr_beam.Dataset(directory / "in", features=["id"])
    assert data[0] == {"id": 0}
    proxy.requests.clear()
    assert data[7] == {"id": 7}
    assert len(proxy.requests) == 1
    assert data.__getitems__([3, 25]) == [{"id": 3}, {"id": 5}]
    assert len(proxy.requests) == 3


def test_dataset_replaced_remote_file_is_refused(service):
    directory, _ = service
    data = tfr_beam.Dataset(directory.put("a", frames(PAYLOADS[1:3])), features=["id"])
    assert data[0] == {"id": 1}
    directory.put("a", frames(PAYLOADS[1:2] + PAYLOADS[3:4]))
    with pytest.raises(tfr_beam.StorageError, match="changed during the run"):
        data[0]


def test_delete_versions_replaced_object_is_kept(service):
    directory, _ = service
    files = [Catalog().file(directory.put(name, b"old")) for name in ("deleted", "replaced", "unchanged")]
    filesystem.delete([directory / "deleted"])
    directory.put("replaced", b"new")
    filesystem.delete_versions(files)
    assert directory.names() == ["replaced"]


def test_rename_missing_source_is_skipped_or_raises(service):
    directory, _ = service
    sources, targets = [directory / "absent", directory.put("a", b"data")], [directory / "x", directory / "y"]
    filesystem.rename(sources, targets, missing_ok=True)
    assert directory.names() == ["y"]
    with pytest.raises(FileNotFoundError):
        filesystem.rename(sources, targets)


def test_write_examples_on_older_s3_service_commits(s3):
    """The service rejects a batch delete without Content-MD5, and a delete with a precondition."""

    def reject(method, path, headers):
        if (
            "delete" in parse_qs(urlsplit(path).query, keep_blank_values=True)
            and "Content-MD5" not in headers
        ):
            rejected.add("batch")
            return 400
        if method == "DELETE" and "If-Match" in headers:
            rejected.add("precondition")
            return 501
        return None

    rejected = set()
    with proxy_for("AWS_ENDPOINT_URL") as proxy:
        proxy.get_rejection = reject
        tfr_beam.write_examples([{"id": 1}], s3 / "out/", num_shards=2)
        tfr_beam.write_examples([{"id": 2}], s3 / "out/", overwrite=True)
    assert rejected == {"batch", "precondition"}
    assert s3.names() == ["out/part-00000-of-00001"]


@pytest.mark.parametrize("path", ["directory/", "file"])
def test_requester_pays_bucket_error_names_the_remedy(gcs, traffic, path):
    def reject(request, _):
        message = "Bucket is a requester pays bucket but no user project provided."
        response = requests.Response()
        response.status_code, response.request = 400, request
        response._content = json.dumps({"error": {"code": 400, "message": message}}).encode()
        return response

    traffic.meddle = reject
    with pytest.raises(
        tfr_beam.StorageError, match=r"requester-pays buckets are not supported.*--billing-project"
    ):
        tfr_beam.read_record(gcs / path)
