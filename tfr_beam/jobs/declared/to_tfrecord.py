"""The options of the to-tfrecord job."""

import re
from argparse import Namespace
from dataclasses import replace

from tfr_beam.errors import UsageError
from tfr_beam.formats.bigquery_terms import TABLE_PATTERN
from tfr_beam.jobs import options
from tfr_beam.jobs.declared import tfrecord_writing
from tfr_beam.jobs.options import GCS_PATH, Option
from tfr_beam.storage.compression import GZIP, NONE, ZLIB
from tfr_beam.tables.format_names import FORMATS


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", "\\t") else text
    if not separator or re.search('["\r\n\0\ud800-\udfff]', separator):
        raise UsageError(f"expected tab, whitespace, or text with no quote or line break, not {text!r}")
    return separator


_INPUTS = (
    replace(options.INPUT, required=False, help="Files, folders or globs, separated by spaces or commas."),
    options.INPUT_SPLIT,
    options.choice("format", FORMATS, "Default: what the files' suffixes say."),
    Option(
        "table",
        "TABLE",
        "Read this BigQuery table instead.",
        pattern=TABLE_PATTERN,
        param_type="BIGQUERY_TABLE",
    ),
    Option("query", "SQL", "Read the result of this BigQuery query instead. It needs --project."),
    Option("encoding", "NAME", "Of text files, such as cp1252 or utf-16. Default: UTF-8."),
    Option(
        "separator",
        "TEXT",
        "Of CSV: one or more characters, tab, or whitespace. Default: as the rows show.",
        _separator,
    ),
    options.choice(
        "quoting",
        ["true", "false"],
        "Whether quotes enclose cells. Default: true, but for TSV that shows otherwise.",
    ),
    options.whole_number(
        "header_row",
        0,
        1000,
        "The row that names the columns, or 0 for none. Default: the first that is no title.",
    ),
    options.names(
        "columns", "The names of the columns, for CSV with no header, or in place of --header_row's."
    ),
    options.names(
        "null_values",
        "CSV cells that are absent values in a column of numbers, in any letter case. A lone comma means "
        "none. Default: NA,N/A,#N/A,null,None.",
    ),
    Option(
        "classes",
        "FILE",
        "The images' classes, one a line, from number 0. Default: by sorted name.",
        pattern=GCS_PATH,
        param_type="GCS_READ_FILE",
    ),
)
EXAMPLE = "--input gs://bucket/tables/ --output gs://bucket/ml/ --shuffle --splits train:8,eval:2"
OPTIONS = (
    *_INPUTS,
    options.OUTPUT,
    options.SCHEMA.described(
        "Gives each feature its kind, and every row must fit it. Default: the data decides."
    ),
    options.WHERE,
    options.SAMPLE,
    options.SELECT,
    *tfrecord_writing.SHARDS,
    options.compression([NONE, GZIP, ZLIB], "Default: none.", NONE),
    options.COMPRESSION_LEVEL,
    *tfrecord_writing.SHUFFLE_AND_SPLITS,
    *tfrecord_writing.ENCODING,
    options.MANIFEST,
    options.OVERWRITE,
    options.DEAD_LETTER.described("Write bad rows here, and go on."),
    options.SPLITTABLE.described(
        "Let several workers read one Parquet or plain JSON Lines file. Default: true."
    ),
)


def check(args: Namespace) -> None:
    if sum(map(bool, (args.input, args.table, args.query))) != 1:
        raise UsageError("give exactly one of --input, --table and --query")
    if args.header_row == 0 and not args.columns:
        raise UsageError("--header_row 0 needs the names of the columns; give --columns")
