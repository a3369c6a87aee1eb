"""Saving the values of bytes features as files, without a pipeline."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_beam.analysis.sieve import HELD_BYTES, Sifted
from tfr_beam.codec.cells import STEPS
from tfr_beam.codec.scanner import Scanner, bad_record, raise_first
from tfr_beam.codec.unpacking import unpacked
from tfr_beam.codec.wire import NO_KIND
from tfr_beam.errors import UsageError, quoted
from tfr_beam.inputs.catalog import refuse_changed
from tfr_beam.kernels.buffers import Ints
from tfr_beam.local.dataset import Dataset
from tfr_beam.local.passes import map_blocks
from tfr_beam.local.profiling import profile_files
from tfr_beam.local.value_files import ValueFolder, file_name
from tfr_beam.records.block import Block
from tfr_beam.schema.choices import find_names
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import FEATURE_LISTS, Key, Kind

Kinds = dict[Key, set[Kind]]


def _meanings(name: str) -> list[Key]:
    """The feature and the feature lists that a name can stand for."""
    return list(
        dict.fromkeys([Key(name), Key(name, True), Key(name.removeprefix(f"{FEATURE_LISTS}."), True)])
    )


def _kinds_in(survey: Survey) -> Kinds:
    return {key: set(kinds) for key, kinds in survey.kinds().items()}


def _known_kinds(data: Dataset, names: Sequence[str]) -> Kinds:
    """The features by the schema, then by a sample, then by all the records, until every name is found."""

    def lacks_a_name(kinds: Kinds) -> bool:
        return not all(any(map(kinds.get, _meanings(name))) for name in names)

    resolver = data.resolver
    layouts = {its.path: its.layout for its in resolver.declared.by_file.values() if its}.values()
    stated = {column.key: {column.kind} for layout in layouts for column in layout.columns}
    if not lacks_a_name(stated):
        return stated
    kinds = _kinds_in(resolver.sample.survey) | stated
    if lacks_a_name(kinds) and resolver.infers_rows and not resolver.stream:
        return _kinds_in(profile_files(data.selection.files, None)) | stated
    return kinds


def _numbered_keys(names: Sequence[str], kinds: Kinds) -> dict[Key, int]:
    """What to look for in the records, each with the place of its name in `names`."""
    in_bytes = [key for key, its in kinds.items() if Kind.BYTES in its or not its]
    numbers: dict[Key, int] = {}
    for number, name in enumerate(names):
        meant = [key for key in _meanings(name) if key in in_bytes or key not in kinds]
        if not any(key in kinds for key in meant):
            found = [str(kind) for key in _meanings(name) for kind in kinds.get(key, ())]
            find_names("features", [name], in_bytes, f"bytes but {found[0]}" if found else "a bytes feature")
            raise UsageError(f"`features=` must name each feature list, as {FEATURE_LISTS}.NAME")
        for key in meant:
            if numbers.setdefault(key, number) != number:
                raise UsageError(f"`features=` names {quoted(key.name)} twice")
    return numbers


class _Found(NamedTuple):
    """The values in one block. A cell is one feature of one record, or one step of a feature list."""

    file: str | None
    size: int  # How many records the block has, chosen or not.
    chosen: Ints  # The rows of those that are chosen.
    # For each cell, in the records' order: its row, its feature's number, its step or -1, and its count.
    cells: Ints
    values: pa.Array

    def weight(self) -> int:
        return int(self.values.nbytes + self.cells.nbytes + self.chosen.nbytes)


def _find_values(scanner: Scanner, numbers: Ints, sifted: Sifted) -> Iterator[_Found]:
    """What the records before any bad one hold comes first, and then its error."""
    scan = scanner.scan(sifted.kept)
    cells, bad = scan.cells, dict(scan.bad)
    rows, kinds = scan.rows[cells["row"]], cells["kind"]
    wrong = np.flatnonzero(~np.isin(kinds, (NO_KIND, Kind.BYTES, STEPS)))
    if len(wrong):
        first = wrong[rows[wrong].argmin()]
        reason, key = f"expected bytes, found {Kind(kinds[first])}", scanner.names.keys[cells["name"][first]]
        bad[int(rows[first])] = bad_record(scan.source, rows[first], reason, key)
    end = min(bad, default=len(sifted.rows))

    # The steps of a feature list follow the cell that opens it.
    places = np.arange(len(cells))
    steps = places - np.maximum.accumulate(np.where(kinds == STEPS, places, 0)) - 1
    in_lists = np.array([key.in_lists for key in scanner.names.keys[: len(numbers)]])
    steps[~in_lists[cells["name"]]] = -1

    wanted = np.flatnonzero((kinds == Kind.BYTES) & (cells["count"] > 0) & (rows < end))
    wanted = wanted[rows[wanted].argsort(kind="stable")]
    cells = cells[wanted]
    table = np.column_stack(
        [sifted.rows[rows[wanted]], numbers[cells["name"]], steps[wanted], cells["count"]]
    )
    source = sifted.source
    yield _Found(
        source.origin.file, len(source), sifted.rows[:end], table, unpacked(scan.block.data, cells).strings
    )
    raise_first(bad)


@dataclass
class Extracted:
    """What has been done so far."""

    lacking: list[int]  # For each name, how many of the chosen records had no value of it.
    records: int = 0
    files: int = 0
    size: int = 0
    deleted: int = 0
    # For each split, the positions of its first and last record that were chosen.
    splits: dict[str, tuple[int, int]] = field(default_factory=dict)


class Extraction:
    """One run of `extract`. Making it checks the names and the output, and changes nothing.

    Files are numbered by their records' positions, so `data` must have all the input's files, also those
    of partitions that its `where` rules out.
    """

    def __init__(self, data: Dataset, names: Sequence[str], folder: ValueFolder, limit: int | None) -> None:
        self._data, self._folder, self._limit = data, folder, limit
        self.done = Extracted([0] * len(names))
        selection = data.selection
        folder.refuse_overlap(selection)
        folder.refuse_existing()
        self._stream = data.resolver.stream
        self._numbers = _numbered_keys(names, _known_kinds(data, names))
        self._split_of = {file.label: name for name, files in selection.splits.items() for file in files}
        data.sifter.prepare()

    def _search(self, blocks: Iterable[Block]) -> Iterator[_Found]:
        scanner = Scanner(self._numbers, want_new=False)
        numbers = np.array(list(self._numbers.values()))
        for sifted in self._data.sifter.sift(blocks, 0 if self._stream else HELD_BYTES):
            yield from _find_values(scanner, numbers, sifted)

    def _all_found(self) -> Generator[_Found]:
        if self._stream:
            yield from self._search(self._stream)
            return
        files = self._data.selection.files
        refuse_changed(files)
        yield from map_blocks(files, self._search, _Found.weight)
        refuse_changed(files)

    def _chosen(self) -> Generator[tuple[int, _Found]]:
        """Each block's first position and its values, up to the limit. Damage after that does not matter."""
        position, left = 0, self._limit
        with closing(self._all_found()) as results:
            for found in results if left != 0 else ():
                if left is not None and len(found.chosen) >= left:
                    chosen = found.chosen[:left]
                    cells = found.cells[found.cells[:, 0] <= chosen[-1]]
                    values = found.values[: cells[:, 3].sum()]
                    yield position, found._replace(chosen=chosen, cells=cells, values=values)
                    return
                if len(found.chosen):
                    yield position, found
                position += found.size
                left = None if left is None else left - len(found.chosen)

    def _files(self, position: int, found: _Found) -> Iterator[tuple[str, bytes]]:
        values, has_several = iter(found.values.to_pylist()), len(self.done.lacking) > 1
        for row, number, step, count in found.cells.tolist():
            where = position + row, number + 1 if has_several else None, step if step >= 0 else None
            for index in range(count):
                value = next(values)
                self.done.size += len(value)
                yield file_name(value, *where, index if count > 1 else None), value

    def _count(self, position: int, found: _Found) -> None:
        done, (rows, numbers) = self.done, found.cells.T[:2]
        done.records += len(found.chosen)
        done.files += len(found.values)
        for number in range(len(done.lacking)):
            done.lacking[number] += len(found.chosen) - len(np.unique(rows[numbers == number]))
        if (split := self._split_of.get(found.file or "")) is not None:
            first, last = (position + found.chosen[[0, -1]]).tolist()
            done.splits[split] = done.splits.get(split, (first, last))[0], last

    def run(self) -> None:
        """Write the files. If it raises at a bad record, those of the records before it are there."""
        with closing(self._chosen()) as blocks:
            first = next(blocks, None)  # Earlier output stays if not even one record can be read.
            self.done.deleted = self._folder.start()
            for position, found in chain([first] if first else [], blocks):
                self._folder.write(self._files(position, found))
                self._count(position, found)
