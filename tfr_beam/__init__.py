"""Read, query, convert and write TFRecord data. Each name is imported when it is first used."""

import sys

import lazy_loader

if sys.platform == "win32":
    raise ImportError("tfr_beam needs the system calls of Linux or macOS; on Windows, run it under WSL")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
