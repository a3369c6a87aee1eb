"""Converting tables with no pipeline, for tests that try many."""

from tests.support.data import example, protobuf_row, put
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables.converting import Conversion, Converter
from tfr_beam.tables.source import Wishes


def expected(*rows):
    """What protobuf would find in Examples of these dicts, whose `lists` are feature lists."""
    return [
        protobuf_row(example({k: v for k, v in row.items() if k != "lists"}, row.get("lists")))
        for row in rows
    ]


def convert_batches(source, wishes=None):
    """Return the result of each batch, and the notes."""
    conversion = Conversion(source, wishes or Wishes())
    settled = conversion.settle([(part, source.survey(part)) for part in source.get_grouped_parts()])
    converter = Converter(conversion, settled)
    return [result for part in settled.parts for result in converter.convert(part)], settled.notes


def converted(source, wishes=None):
    """The rows as protobuf finds them, the bad records, and the notes."""
    results, notes = convert_batches(source, wishes)
    rows = [protobuf_row(payload) for its in results for payload in its.block.payloads()]
    return rows, [record for its in results for record in its.bad], notes


def write_files(directory, suffix, *contents):
    """Write one file for each of `contents`, and return their entries in order."""
    paths = (directory / f"{index:04}.{suffix}" for index in range(len(contents)))
    return [local_entry(str(put(path, content))) for path, content in zip(paths, contents, strict=True)]
