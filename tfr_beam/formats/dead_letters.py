"""Bad records as lines of JSON."""

import base64
import json
import re
from collections.abc import Iterator

import numpy as np

from tfr_beam.errors import BadRecord
from tfr_beam.formats.json.lines import Lines
from tfr_beam.formats.json.rows import JsonFormat
from tfr_beam.kernels.buffers import as_bytes
from tfr_beam.records.window import Window
from tfr_beam.storage.filesystem import Entry

_FIRST_FIELDS = re.compile(rb'\{"kind": "\w+", "file": .*?, "offset": \w+, "decompressed": ')
_PROBE_BYTES = 1 << 14


def has_dead_letter_content(file: Entry) -> bool:
    """Return whether a file starts with a line that `DeadLetterFormat` wrote."""
    with Window(file) as window:
        window.fill_some(_PROBE_BYTES)
        return _FIRST_FIELDS.match(window.data[:_PROBE_BYTES].tobytes()) is not None


class DeadLetterFormat(JsonFormat):
    is_dead_letter = True

    def chunks(self, element: BadRecord) -> Iterator[Lines]:
        letter = {
            "kind": element.kind,
            **element.place._asdict(),
            **({} if element.row is None else {"row": element.row}),
            "length": len(element.data),
            "feature": element.feature,
            "reason": element.reason,
            "data": {"b64": base64.b64encode(element.data).decode()},
        }
        line = as_bytes(json.dumps(letter).encode() + b"\n")
        yield Lines(line, np.array([0, len(line)]))

    def order(self, element: BadRecord) -> None:
        return None
