"""How a BigQuery table is partitioned and clustered."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfr_beam.errors import DataError, StorageError, UsageError, listed, quoted
from tfr_beam.formats.bigquery_schema import Field, original_name

MAX_CLUSTER_COLUMNS, MAX_PARTITIONS = 4, 10_000
MAX_PARTITIONS_PER_LOAD = 4_000
_NUMPY_UNITS = {"HOUR": "h", "DAY": "D", "MONTH": "M", "YEAR": "Y"}
# Times outside this half-open range go to the single partition __UNPARTITIONED__.
_MIN_TIME, _MAX_TIME = np.datetime64("1960-01-01"), np.datetime64("2160-01-01")
_PARTITION = re.compile(
    r"(.+?)(?::(hour|day|month|year)|:(-?\d{1,18}):(-?\d{1,18}):(\d{1,18}))?", re.I | re.S
)
_CLUSTERED_TYPES = ("INTEGER", "NUMERIC", "STRING", "BOOLEAN", "DATE", "TIMESTAMP")
_TIME, _RANGE, _CLUSTERING = "timePartitioning", "rangePartitioning", "clustering"


def _column(option: str, name: str, fields: Sequence[Field]) -> tuple[str, str]:
    """The name in the table and the type of a column, which may be named as its feature is."""
    found = [its for its in fields if name == original_name(its)] or [
        its for its in fields if name == its["name"]
    ]
    if not found:
        names = listed([its["name"] for its in fields])
        raise UsageError(f"`{option}=` names {quoted(name)}, but the columns are {names}")
    return found[0]["name"], "REPEATED " * (found[0]["mode"] == "REPEATED") + found[0]["type"]


@dataclass(frozen=True)
class Arrangement:
    column: str | None = None
    unit: str | None = None
    range: tuple[int, ...] = ()
    cluster_by: tuple[str, ...] = ()

    @classmethod
    def of(cls, partition_by: str | None, cluster_by: Iterable[str] | None) -> "Arrangement":
        names = tuple(cluster_by.split(",") if isinstance(cluster_by, str) else cluster_by or ())
        if len(names) > MAX_CLUSTER_COLUMNS or len(set(names)) < len(names):
            raise UsageError(f"`cluster_by=` takes up to {MAX_CLUSTER_COLUMNS} different columns")
        if not (match := _PARTITION.fullmatch(partition_by or "")):
            return cls(cluster_by=names)
        column, unit, *numbers = match.groups()
        if numbers[0] is None:
            return cls(column, unit and unit.upper(), (), names)
        start, end, step = map(int, numbers)
        if not 0 < end - start <= MAX_PARTITIONS * step:
            raise UsageError(f"`partition_by=`: START:END:STEP must make 1 to {MAX_PARTITIONS:,} partitions")
        return cls(column, None, (start, end, step), names)

    def _partitioning(self, fields: Sequence[Field]) -> dict[str, Any]:
        if self.column is None:
            return {}
        name, kind = _column("partition_by", self.column, fields)
        if self.range and kind == "INTEGER":
            return {
                _RANGE: {
                    "field": name,
                    "range": dict(zip(("start", "end", "interval"), map(str, self.range), strict=True)),
                }
            }
        if not self.range and (kind == "TIMESTAMP" or (kind == "DATE" and self.unit != "HOUR")):
            return {_TIME: {"field": name, "type": self.unit or "DAY"}}
        raise UsageError(
            f"`partition_by=`: {quoted(self.column)} is {kind}; give a TIMESTAMP or, not by hour, a DATE, "
            "which `select=` can make with make_timestamp, or an INTEGER as NAME:START:END:STEP"
        )

    def properties(self, fields: Sequence[Field]) -> dict[str, Any]:
        """As BigQuery's API spells them, for a table or a load of these columns."""
        columns = dict(_column("cluster_by", name, fields) for name in self.cluster_by)
        for name, kind in columns.items():
            if kind not in _CLUSTERED_TYPES:
                raise UsageError(f"`cluster_by=`: {quoted(name)} is {kind}, by which BigQuery cannot cluster")
        return self._partitioning(fields) | ({_CLUSTERING: {"fields": list(columns)}} if columns else {})


@dataclass(frozen=True)
class Partitioning:
    """A table's partitioning by `column`: by a time `unit`, or else by the ranges of `integer_range`."""

    column: str
    unit: str | None = None
    integer_range: tuple[int, ...] = ()  # The start, the exclusive end and the interval.

    @classmethod
    def from_properties(cls, properties: Mapping[str, Any]) -> Self | None:
        """Parse the API's properties of a table. Return None if it is not partitioned by a column."""
        if ranges := properties.get(_RANGE):
            bounds = tuple(int(ranges["range"][key]) for key in ("start", "end", "interval"))
            return cls(ranges["field"], integer_range=bounds)
        time = properties.get(_TIME) or {}
        return cls(time["field"], time.get("type", "DAY")) if time.get("field") else None

    def find_partitions(self, values: pa.Array) -> set[int]:
        """Return the indices of the partitions that `values` fall in.

        Nulls, values out of range and values of the wrong type are not counted.
        """
        if self.unit and (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
            times = values.drop_null().to_numpy(zero_copy_only=False)
            times = times[(times >= _MIN_TIME) & (times < _MAX_TIME)]
            indices = times.astype(f"datetime64[{_NUMPY_UNITS[self.unit]}]").astype(np.int64)
        elif self.integer_range and pa.types.is_integer(values.type):
            start, end, interval = self.integer_range
            integers = values.drop_null().to_numpy().astype(np.int64)
            indices = (integers[(integers >= start) & (integers < end)] - start) // interval
        else:
            return set()
        return set(np.unique(indices).tolist())

    def check_partition_count(self, partition_count: int) -> None:
        """Raise DataError if one load job cannot modify `partition_count` partitions."""
        if partition_count <= MAX_PARTITIONS_PER_LOAD:
            return
        if self.unit:
            coarser = "day" if self.unit == "HOUR" else "month"
        else:
            start, end, _ = self.integer_range
            coarser = f"{start}:{end}:{-((start - end) // MAX_PARTITIONS_PER_LOAD)}"
        raise DataError(
            f"the rows fall in more than {MAX_PARTITIONS_PER_LOAD:,} partitions, the limit of one BigQuery "
            f"load; use a coarser `partition_by=` for a new table, such as {self.column}:{coarser}, "
            "or append the input in parts with `where=`"
        )


def _described(properties: Mapping[str, Any]) -> tuple[str, str]:
    partition = "none"
    if time := properties.get(_TIME):
        partition = f"{time.get('field', '_PARTITIONTIME')}:{time.get('type', 'DAY')}"
    elif ranges := properties.get(_RANGE):
        partition = ":".join(
            [ranges["field"], *(str(ranges["range"][its]) for its in ("start", "end", "interval"))]
        )
    return partition.lower(), ",".join((properties.get(_CLUSTERING) or {}).get("fields", ["none"])).lower()


def refuse_other_arrangement(table: str, wanted: Mapping[str, Any], existing: Mapping[str, Any]) -> None:
    """A load cannot change either. What is not asked for stays as the table has it."""
    for option, ours, theirs in zip(
        ("partition_by", "cluster_by"), _described(wanted), _described(existing), strict=True
    ):
        if ours not in ("none", theirs):
            raise StorageError(
                f"`{option}=` is {ours}, but {table} exists and has {theirs}; leave it out, or drop the table"
            )
