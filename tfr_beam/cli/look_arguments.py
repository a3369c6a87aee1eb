"""The arguments of the look commands. They are parsed before any large library is imported."""

from argparse import Namespace
from dataclasses import replace

from tfr_beam.cli import LOOK_SUMMARIES
from tfr_beam.cli.parsing import Parser, StoreOnce, natural_number
from tfr_beam.jobs import options

_EXAMPLES = {
    "read": "-n 5 --flat data/train/",
    "get": "data/train@16 --index 1000000",
    "count": "'data/*.tfrecords.gz'",
    "inspect": "data/train/",
    "extract": "data/train/ --features image/encoded --where 'label = 3' -n 20 --output pictures/",
    "index": "data/train/",
}
_CHOICES = (options.FEATURES, options.BINARY_FEATURES, options.UNWRAP_SCALARS, options.TENSORS)


def _declare_extract(parser: Parser) -> None:
    # It is kept apart from `features`, which would also narrow the columns of the schema.
    parser.add_argument(
        "--features",
        action=StoreOnce,
        dest="saved_features",
        type=options.FEATURES.parse,
        required=True,
        metavar=options.FEATURES.metavar,
        help="The bytes features or feature lists to save.",
    )
    parser.add_argument("--output", required=True, metavar="FOLDER", help="Where the files go.")
    overwrite = options.OVERWRITE.described("First delete the files there that are named as extract's are.")
    parser.declare([options.WHERE, options.SAMPLE, options.SEED, overwrite], switches=True)


def parser_for(name: str, command: str) -> Parser:
    parser = Parser(command, LOOK_SUMMARIES[name], _EXAMPLES[name])
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="A file, folder, glob or name@N; - is standard input."
    )
    parser.declare(
        [
            replace(options.INPUT, help="The paths, as the jobs take them.", required=False),
            options.INPUT_SPLIT,
        ]
    )
    if name != "index":
        parser.add_argument(
            "-s", "--schema", metavar="FILE", help="A Schema. Default: the one beside the data, if any."
        )
    if name == "count":
        parser.declare(
            [options.BINARY_FEATURES, options.TENSORS, options.WHERE, options.SAMPLE, options.SEED]
        )
    if name == "read":
        parser.declare(options.CHOOSING)
    if name in ("read", "get", "inspect"):
        parser.declare(_CHOICES, switches=True)
    if name in ("read", "get"):
        parser.declare([options.OMIT_NULLS], switches=True)
        parser.add_argument(
            "--flat", action="store_true", help="Print flat rows, inferring a schema if there is none."
        )
        parser.add_argument(
            "--raw", action="store_true", help="Print each payload as base64, whatever it holds."
        )
        parser.add_argument(
            "--message",
            metavar="FULL.NAME",
            help="Print each record as this protobuf message, or by field number with `any`.",
        )
        parser.add_argument(
            "--descriptors", metavar="FILE", help="A descriptor set that has your own --message."
        )
    if name == "extract":
        _declare_extract(parser)
    if name in ("read", "extract"):
        parser.add_argument(
            "-n", dest="limit", type=natural_number, metavar="N", help="Stop after N records."
        )
    if name == "get":
        parser.add_argument(
            "--index", type=natural_number, default=0, metavar="N", help="Its position. Default: 0."
        )
    if name == "inspect":
        form = parser.add_mutually_exclusive_group()
        form.add_argument("--json", action="store_true", help="Print the same facts as JSON.")
        form.add_argument(
            "--bigquery", action="store_true", help="Print the table schema that to-bigquery would use."
        )
    return parser


def parse(name: str, command: str, argv: list[str]) -> Namespace:
    parser = parser_for(name, command)
    args = parser.parse_intermixed_args(argv)
    if bool(args.paths) == bool(args.input):
        parser.error("give the paths once, with or without --input")
    options.check_seed(args)
    return args
