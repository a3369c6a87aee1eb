"""How often to-tfrecord lists an input in Cloud Storage."""

from urllib.parse import unquote

import pytest

from tfr_beam.jobs.running import Run


@pytest.mark.parametrize("directory", ["in", "in/day=1"])
def test_to_tfrecord_lists_each_prefix_once(gcs, traffic, monkeypatch, cli, directory):
    for index in range(3):
        gcs.put(f"{directory}/{index}.csv", b"x\n1\n")
    monkeypatch.setattr(Run, "execute", lambda *arguments: None)
    traffic.reset()
    cli("to-tfrecord", gcs / "in", "--output", gcs / "out/", "--where", "x > 0")
    urls = [unquote(request.url) for request in traffic.listings()]
    input_urls = [url for url in urls if "/in/" in url]
    # A partitioned directory is listed at its own level, and then once at every depth.
    assert len(input_urls) == 1 + ("=" in directory), input_urls
