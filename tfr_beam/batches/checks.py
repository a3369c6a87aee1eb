"""What every step that takes record batches asks of them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tfr_beam.errors import DataError, UsageError, quoted


def batches_of(element: Any) -> list[pa.RecordBatch]:
    if isinstance(element, pa.RecordBatch):
        return [element]
    if isinstance(element, pa.Table):
        return list(element.to_batches())
    raise UsageError(
        f"expected a pyarrow.RecordBatch, as DecodeExamples gives, but got {type(element).__name__}"
    )


def refuse_repeated_names(names: Iterable[str]) -> None:
    for commonest, times in Counter(names).most_common(1):
        if times > 1:
            raise DataError(f"{times} columns have the name {quoted(commonest)}")
