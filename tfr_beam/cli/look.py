"""The look commands. They run no pipeline, and import only what they use, so that they start fast."""

import sys
from argparse import Namespace
from itertools import islice, starmap

from tfr_beam.cli.messages import note, say
from tfr_beam.errors import UsageError, counted
from tfr_beam.inputs.finding import look_at
from tfr_beam.jobs.asked import criteria_of, decoding_of
from tfr_beam.local.dataset import Dataset
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.local.schema_resolver import SchemaResolver
from tfr_beam.records.index import INDEX_SUFFIX, write_index
from tfr_beam.schema.choices import Choices

MISCOUNTS_SHOWN = 10


def _print(args: Namespace, data: Dataset, limit: int | None, position: int | None = None) -> None:
    from tfr_beam.formats.json.messages import MessageFormat
    from tfr_beam.local.printing import Printer

    message = MessageFormat(args.message, args.descriptors) if args.message else None
    if data.selection.has_several_splits:
        note(data.selection.all_splits_are_read())
    for lines in Printer(data, note, args.flat, args.raw, args.omit_nulls, message, limit).lines(position):
        sys.stdout.buffer.write(lines.data)
        sys.stdout.buffer.flush()


def _read(args: Namespace, data: Dataset) -> None:
    _print(args, data, args.limit)


def _get(args: Namespace, data: Dataset) -> None:
    _print(args, data, 1, args.index)


def _count(_: Namespace, data: Dataset) -> None:
    selection = data.selection
    counts = dict(zip(selection.files, data.positions.counts(), strict=True))
    whole_counts = () if data.resolver.spec.query_options.drops_records else counts.items()
    for error in islice(filter(None, starmap(selection.miscount, whole_counts)), MISCOUNTS_SHOWN):
        note(str(error))
    for name, files in selection.splits.items() if len(selection.splits) > 1 else ():
        say(f"{name}: {counted(sum(counts[file] for file in files), 'record')}")
    print(sum(counts.values()))


def _inspect(args: Namespace, data: Dataset) -> None:
    from tfr_beam.cli.inspect import inspect

    inspect(args, data)


def _extract(args: Namespace, data: Dataset) -> None:
    from tfr_beam.cli.extract import extract

    extract(args, data)


def _index(_: Namespace, data: Dataset) -> None:
    files, catalog = data.selection.files, data.selection.catalog
    records = sum(write_index(file, catalog.file(file.path + INDEX_SUFFIX)) for file in files)
    say(f"Indexed {counted(records, 'record')} in {counted(len(files), 'file')}")


def _refuse_two_forms(args: Namespace, asks_for_rows: bool) -> None:
    if args.raw and (asks_for_rows or args.message):
        raise UsageError("--raw prints payloads without decoding them, so it takes no other form or schema")
    if args.message and asks_for_rows:
        raise UsageError("--message prints whole messages, so it takes none of the options for Examples")
    if args.descriptors and args.message in (None, "any"):
        raise UsageError("--descriptors needs --message, with the full name of one of its messages")


def run(name: str, args: Namespace) -> None:
    action = {
        "read": _read,
        "get": _get,
        "count": _count,
        "inspect": _inspect,
        "extract": _extract,
        "index": _index,
    }[name]
    drew_seed = getattr(args, "seed", 0) is None
    (schema, choices), criteria = decoding_of(args), criteria_of(args)
    if name in ("read", "get"):
        # A schema and its options may be given only for the sake of `where`.
        decodes = criteria.where is None and bool(schema or choices != Choices())
        _refuse_two_forms(
            args, bool(decodes or args.features or args.flat or args.omit_nulls or criteria.select)
        )
    # `extract` numbers records as `get` does, so it must also count those in partitions that it leaves out.
    rule_out = None if name == "extract" else criteria.folders_ruled_out
    inputs = args.paths or args.input
    selection = look_at(inputs, note, args.input_split, rule_out, allow_duplicates=name == "inspect")
    for notice in selection.notices:
        note(notice)
    if criteria.sample and drew_seed:
        note(f"sampled with --seed {criteria.seed}")
    is_preview = name in ("get", "inspect") or getattr(args, "limit", None) is not None
    spec = ScanSpec(selection, schema, choices, criteria, is_preview)
    action(args, Dataset.from_resolver(SchemaResolver(spec, note)))
