"""Refuses any Python connection beyond loopback. On PYTHONPATH, it guards child processes too."""

import os
import sys


def _guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "", "localhost", "::1") and not str(host).startswith("127."):
        with open(os.environ["TFR_BEAM_NETWORK_LOG"], "a") as log:  # A library may swallow the error.
            print(host, file=log)
        raise PermissionError(f"tests stay on loopback, but one reached for {host}")


sys.addaudithook(_guard)
