"""hdfs:// folders, through Beam's file system and the real client, on a small WebHDFS server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from apache_beam.io.filesystems import FileSystems

from tests.support.data import frames, put
from tfr_beam import tf_record_iterator


def status(path, name=""):
    kind, length = ("DIRECTORY", 0) if path.is_dir() else ("FILE", path.stat().st_size)
    return {"pathSuffix": name, "type": kind, "length": length, "modificationTime": 1000}


def answer(path, query):
    if not path.exists():
        return 404, {
            "RemoteException": {"exception": "FileNotFoundException", "message": "File does not exist"}
        }
    if query["op"] == "GETFILESTATUS":
        return 200, {"FileStatus": status(path)}
    if query["op"] == "LISTSTATUS":
        found = [status(child, child.name) for child in path.iterdir()] if path.is_dir() else [status(path)]
        return 200, {"FileStatuses": {"FileStatus": found}}
    return 200, path.read_bytes()[int(query.get("offset", 0)) :][: int(query.get("length", 2**31))]


@pytest.fixture
def hdfs(tmp_path, monkeypatch):
    """Serves `tmp_path`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            code, body = answer(tmp_path / url.path.removeprefix("/webhdfs/v1/"), dict(parse_qsl(url.query)))
            self.send_response(code)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        options = {"hdfs_host": "127.0.0.1", "hdfs_port": server.server_port, "hdfs_user": "test"}
        monkeypatch.setattr(FileSystems, "_pipeline_options", options)
        yield
        server.shutdown()


def test_a_folder_gives_its_files(tmp_path, hdfs):
    for name in ("a", "b", "sub/c"):
        put(tmp_path / "top/d" / name, frames([name.encode()]))
    put(tmp_path / "top/d/_SUCCESS", b"")
    (tmp_path / "top/empty").mkdir()
    for inputs in ("hdfs://top/d", "hdfs://top/d/", "hdfs://top/d/*"):
        assert list(tf_record_iterator(inputs)) == [b"a", b"b"]
    assert list(tf_record_iterator("hdfs://top/d/**")) == [b"a", b"b", b"sub/c"]
    for inputs in ("hdfs://top/empty", "hdfs://top/absent/x"):
        with pytest.raises(FileNotFoundError, match="no files found"):
            tf_record_iterator(inputs)
