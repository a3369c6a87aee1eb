"""Recognizing the output of pandas' `to_json`, which is a whole table in one JSON object."""

import re
from typing import Any

from tfr_beam.errors import DataError
from tfr_beam.kernels.buffers import Bytes
from tfr_beam.tables.json_shapes import NotARow, parse_row

_PREFIX_BYTES = 4096
_TABLE_PREFIX = re.compile(rb'\{"(?:columns":\[|(?:[^"\\]|\\.)*":\{")')


def _is_table(document: dict[str, Any]) -> bool:
    """Return whether `document` has the orientation `split`, or `columns` or `index` with integer labels."""
    if list(document) == ["columns", "index", "data"]:
        return True
    first, *_ = values = list(document.values())
    if not all(isinstance(value, dict) and value.keys() == first.keys() for value in values):
        return False
    return all(map(str.isdecimal, first)) or (len(document) > 1 and all(map(str.isdecimal, document)))


def check_not_pandas_table(path: str, content: Bytes | bytes) -> None:
    """Refuse a file that would give one record with a feature for each cell of a table.

    Args:
        path: The file's path.
        content: All of its text.

    Raises:
        DataError: The file is one object that holds a DataFrame.
    """
    if not _TABLE_PREFIX.match(bytes(content[:_PREFIX_BYTES])) or b"\n" in (line := bytes(content).rstrip()):
        return
    try:
        document = parse_row(line)
    except NotARow:
        return
    if _is_table(document):
        raise DataError(
            f"{path} is not JSON Lines, but a whole table in one object, as pandas' to_json writes it; "
            'write it with to_json(path, orient="records", lines=True)'
        )
