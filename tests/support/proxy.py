"""A loopback proxy in front of an emulator, which counts requests and can delay or spoil them."""

import http.client
import json
import os
import random
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_NOT_PASSED_ON = ("connection", "content-length", "transfer-encoding", "expect", "date", "server")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def log_message(self, *_):
        """Nothing is logged."""

    def _forward(self, body):
        # The Host header goes on as it is, so that the addresses which the emulator gives out lead here.
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_PASSED_ON}
        with closing(http.client.HTTPConnection(self.server.behind)) as connection:
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.getheaders(), answer.read()

    def _check_generation(self):
        """Return 412 if an `ifGenerationMatch` fails. The Cloud Storage emulator ignores that parameter."""
        url = urlsplit(self.path)
        if not (expected := parse_qs(url.query).get("ifGenerationMatch")):
            return None
        with closing(http.client.HTTPConnection(self.server.behind)) as connection:
            connection.request("GET", url.path.removeprefix("/download"))
            response = connection.getresponse()
            is_replaced = response.status == 200 and json.load(response)["generation"] != expected[0]
        return 412 if is_replaced else None

    def _answer(self):
        body, proxy = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        proxy.requests.append((self.command, self.path))
        time.sleep(proxy.delay)
        fault = (
            proxy.next_fault(self.command, self.path)
            or proxy.get_rejection(self.command, self.path, self.headers)
            or self._check_generation()
        )
        status, headers, content = (fault, [], b"") if isinstance(fault, int) else self._forward(body)
        self.send_response(status)
        for name, value in headers:
            if name.lower() not in _NOT_PASSED_ON or (self.command, name.lower()) == (
                "HEAD",
                "content-length",
            ):
                self.send_header(name, value.replace(proxy.behind, proxy.address))
        if self.command != "HEAD":
            self.send_header("Content-Length", len(content))
        self.close_connection = fault == "cut"
        if content or not self.close_connection:  # An answer with no body is cut before its headers.
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if self.close_connection else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = _answer


class Proxy(ThreadingHTTPServer):
    """`share` of the requests are answered 429 or 503, or are carried out and have their answer cut."""

    request_queue_size = 256

    def __init__(self, behind, delay):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.address = urlsplit(behind).netloc, f"127.0.0.1:{self.server_port}"
        self.delay, self.share, self.rng, self.forbids = (
            delay,
            0,
            random.Random(0),
            lambda method, path: False,
        )
        self.requests, self.faults, self.connections = [], [], 0
        self.get_rejection = lambda method, path, headers: None  # An HTTP status to answer with, or None.

    def next_fault(self, method, path):
        if self.forbids(method, path):
            return 403
        if self.rng.random() >= self.share:
            return None
        self.faults.append(fault := self.rng.choice([429, 503, "cut"]))
        return fault

    def handle_error(self, *_):
        """A client may hang up on a request that it no longer needs."""


@contextmanager
def proxy_for(variable, delay=0):
    """Put a proxy in front of the emulator that this environment variable names."""
    behind = os.environ[variable]
    with Proxy(behind, delay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        os.environ[variable] = f"http://{proxy.address}"
        try:
            yield proxy
        finally:
            os.environ[variable] = behind
            proxy.shutdown()
