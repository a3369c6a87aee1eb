"""Judging a data set by a sample of its records."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from tfr_beam.codec.decoder import Decoder
from tfr_beam.codec.scanner import Scan
from tfr_beam.codec.surveyor import Surveyor
from tfr_beam.codec.tensor_bytes import if_serialized, why_not_serialized
from tfr_beam.errors import BadRecord, DataError, UsageError, quoted
from tfr_beam.records.block import Block
from tfr_beam.records.reader import intact_blocks, read_blocks
from tfr_beam.records.window import Window
from tfr_beam.schema.choices import Choices, find_names
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import FEATURE_LISTS, Column, Key, Kind, Layout
from tfr_beam.schema.tensors import STRING, Encoding, Tensor
from tfr_beam.storage.filesystem import Entry

GUESS_BYTES = 1 << 18
GUESS_FILES = 8
SAMPLE_FILES, SAMPLE_BYTES = 16, 32 << 20


def take_bytes(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Blocks up to and with the one that brings their bytes to `size`."""
    for block in blocks:
        yield block
        if (size := size - len(block.data)) <= 0:
            return


def first_blocks(files: Sequence[Entry]) -> Iterator[Block]:
    """The start of the first files that have records. Damage is left for the real read to report."""

    def blocks() -> Iterator[Block]:
        for file in [file for file in files if file.size][:GUESS_FILES]:
            with suppress(DataError):
                yield from read_blocks(file)

    return take_bytes(blocks(), GUESS_BYTES)


@dataclass
class Sample:
    """The start of a few files, spread over the input."""

    survey: Survey = field(default_factory=Survey)
    compressions: Counter[str] = field(default_factory=Counter)
    records: int = 0
    bytes: int = 0  # Of those records, framed and decompressed.
    stored_bytes: int = 0  # How far the files were read, and how many bytes that gave.
    progress_bytes: int = 0
    whole: bool = True
    first_bad: BadRecord | None = None
    damage: list[str] = field(default_factory=list)


def spread(files: Sequence[Entry]) -> Sequence[Entry]:
    """The files whose starts make a fair sample."""
    if len(files) > SAMPLE_FILES:
        files = [file for file in files if file.size != 0]
    return files[:: -(-len(files) // SAMPLE_FILES) or 1]


def take_sample(
    files: Sequence[Entry],
    features: Iterable[str] | None,
    watch: Callable[[Scan, list[Key]], None] | None = None,
    share: float = 1,
) -> Sample:
    """The fair sample. `watch` is shown each scan, with the names that its cells are numbered by.

    One of several sets that are sampled together has only its `share` of the bytes.
    """
    chosen = spread(files)
    sample, surveyor = Sample(whole=len(chosen) == len(files)), Surveyor(features)
    for number, file in enumerate(chosen, 1):
        with Window(file) as window:
            sample.compressions[window.compression] += 1
            try:
                for block in intact_blocks(window):
                    if sample.bytes >= share * SAMPLE_BYTES * number // len(chosen) and block.origin.offset:
                        sample.whole = False
                        break
                    scan = surveyor.scanner.scan(block)
                    if watch:
                        watch(scan, surveyor.scanner.names.keys)
                    if bad := surveyor.add_scan(scan):
                        sample.first_bad = sample.first_bad or bad[min(bad)]
                    sample.records += len(block)
                    sample.bytes += len(block.data)
            except DataError as error:
                sample.damage.append(str(error))
            sample.stored_bytes += window.progress
            sample.progress_bytes += window.position
    sample.survey = surveyor.survey()
    return sample


def _keys_in_sample(names: set[str], files: Sequence[Entry], payloads: Iterable[bytes]) -> set[Key]:
    """The features and feature lists that have these names. It looks further if the start lacks any."""
    surveyor = Surveyor(names)
    for block in (*first_blocks(files), Block.of(list(payloads))):
        surveyor.add(block)
    keys = set(surveyor.survey().kinds())
    return (
        keys if names <= {key.name for key in keys} else keys | set(take_sample(files, names).survey.kinds())
    )


def check_key_names(option: str, names: Collection[str], files: Sequence[Entry]) -> None:
    """Every record needs these features, so a name that a fair sample of Examples lacks is a mistake."""
    keys = _keys_in_sample(set(names), files, ()) if names else set()
    for name in (name for name in names if Key(name) not in keys):
        if (survey := take_sample(files, None).survey).records:
            find_names(
                option, [name], [key for key in survey.kinds() if not key.in_lists], "a feature of the data"
            )


def settled(layout: Layout, files: Sequence[Entry], payloads: Iterable[bytes] = ()) -> Layout:
    """Settle, by a sample, whether the entries of a single feature spec mean features or feature lists."""
    names = {column.key.name for column in layout.columns if column.ambiguous}
    return layout.settled(_keys_in_sample(names, files, payloads)) if names else layout


def _blocks_for_a_look(files: Sequence[Entry]) -> Iterator[Block]:
    """About the blocks of the fair sample, read only as they are taken. Damage is left for the real read."""
    chosen = spread([file for file in files if file.size])
    for file in chosen:
        with suppress(DataError):
            yield from take_bytes(read_blocks(file), SAMPLE_BYTES // len(chosen))


def first_value(name: str, blocks: Iterable[Block]) -> bytes | None:
    """The first bytes value of the feature, or the feature list, that an option means by this name."""
    keys = [Key(name), Key(name.removeprefix(f"{FEATURE_LISTS}."), True)]
    decoder = Decoder(Layout.of(Column(key, Kind.BYTES) for key in keys))
    for decoded in (decoded for block in blocks for decoded in decoder.decode(block)):
        feature, lists = decoded.batch.columns
        for values in (feature.flatten(), lists.field(0).flatten().flatten()):
            if len(values):
                return bytes(values[0].as_py())
    return None


def with_tensor_types(choices: Choices, files: Sequence[Entry], at_hand: Sequence[Block] = ()) -> Choices:
    """Settle what each of `choices.tensors` is by its first value. One that differs is then a bad record."""
    types = {}
    for name, dtype in choices.tensors:
        value = first_value(name, chain(at_hand, _blocks_for_a_look(files)))
        if value is not None and (found := if_serialized(value)):
            if dtype not in (None, found.dtype):
                raise UsageError(
                    f"{quoted(name)} is a serialized tensor of {found.dtype}; give `tensors=` only its name"
                )
            types[name] = Tensor(
                found.dtype, (None,) * len(found.shape), Encoding.SERIALIZED, usual=found.shape
            )
        elif dtype and dtype != STRING:
            types[name] = Tensor(dtype, (None,), Encoding.BYTES)
        elif value is not None:
            raise UsageError(f"`tensors=` names {quoted(name)}: {why_not_serialized(value)}")
    return replace(choices, tensor_types=types)
