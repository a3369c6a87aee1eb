"""The arguments of a job. They are parsed before Beam or any other large library is imported."""

import difflib
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NoReturn

from tfr_beam.cli.beam_option_names import SWITCHES, WITH_A_VALUE, WITH_OR_WITHOUT_A_VALUE
from tfr_beam.cli.parsing import Parser
from tfr_beam.errors import UsageError
from tfr_beam.jobs import SUMMARIES, declaration_of
from tfr_beam.jobs.options import CHECK, INPUT, Option, check_seed

_BEAM_OPTIONS = (
    "The paths can also come first, without --input. Beam's options, such as --runner, are taken too.\n\n"
)


def _options_of(name: str) -> tuple[Option, ...]:
    module = declaration_of(name)
    return (*module.OPTIONS, *getattr(module, "COMMAND_LINE_OPTIONS", ()), CHECK)


def parser_for(name: str) -> Parser:
    parser = Parser(f"tfr-beam {name}", SUMMARIES[name], declaration_of(name).EXAMPLE, _BEAM_OPTIONS)
    parser.declare(replace(option, required=False) if option.many else option for option in _options_of(name))
    return parser


class _Word(str):
    """A word of the command line, which can be told from an equal one by its identity."""


class _StandIn(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _not_for_beam(words: Sequence[str]) -> list[str]:
    """The words that are neither Beam's options nor their values. Beam itself checks the values later."""
    parser = _StandIn(add_help=False, allow_abbrev=False)
    for names in SWITCHES:
        parser.add_argument(*names.split(), action="store_true")
    for names in WITH_A_VALUE:
        parser.add_argument(*names.split())
    for names in WITH_OR_WITHOUT_A_VALUE:
        parser.add_argument(*names.split(), nargs="?")
    return parser.parse_known_args(words)[1]


def _unknown(word: str, ours: list[str]) -> str:
    """A flag of one letter, as the other commands have, is taken for the first option that begins with it."""
    name = word.partition("=")[0]
    beams = " ".join([*SWITCHES, *WITH_A_VALUE, *WITH_OR_WITHOUT_A_VALUE]).split()
    close = [its for its in ours if len(name) == 2 and its.startswith(f"-{name}")]
    close += difflib.get_close_matches(name, beams + ours, 1, 0.8)
    # All options start with dashes, which must not count toward this looser match.
    stems = [option.lstrip("-") for option in ours]
    close += [f"--{stem}" for stem in difflib.get_close_matches(name.lstrip("-"), stems, 1)]
    return f"unknown option {word}" + (f" (did you mean {close[0]}?)" if close else "")


def parse(name: str, argv: list[str]) -> tuple[Namespace, list[str]]:
    """The job's options, and Beam's. The words that neither takes are the inputs, if there is no --input."""
    parser, ours = parser_for(name), [f"--{option.name}" for option in _options_of(name)]
    # An option with an empty value is a Flex Template's "not set".
    words = [word for word in argv if not re.fullmatch(r"--\w+=", word)]
    # A boolean can have a value, so argparse would take a path that follows one for that.
    booleans = [f"--{option.name}" for option in _options_of(name) if option.param_type == "BOOLEAN"]
    for at, (word, following) in enumerate(pairwise(words[:])):
        if word in booleans and following.lower() not in ("true", "false"):
            words[at] += "=true"
    # argparse would take an unknown `--name=a b` for one more input.
    spaced = [word for word in words if re.match(r"--\w+=.* ", word) and word.partition("=")[0] not in ours]
    try:
        args, beam_flags = parser.parse_known_args([word for word in words if word not in spaced])
    except UsageError:  # A required option may seem to be missing because it is misspelled.
        for word in _not_for_beam(words):
            if re.match(r"--?[a-zA-Z]", word) and word.partition("=")[0] not in ours:
                parser.error(_unknown(word, ours))
        raise
    rest = [_Word(word) for word in beam_flags + spaced]
    spare = _not_for_beam(rest)
    if unknown := [word for word in spare if word.startswith("-") and word != "-"]:
        parser.error(_unknown(unknown[0], ours))
    paths = set(map(id, spare))
    if "against" in args and not args.against:
        if len(spare) != 2 - bool(args.input):
            parser.error("give two paths, or use --input and --against")
        args.against = INPUT.parse(str(spare.pop()))
    if spare and args.input:
        parser.error(f"unexpected {spare[0]}: give the paths once, with or without --input")
    args.input = args.input or [path for word in spare for path in INPUT.parse(str(word))]
    if not args.input and "query" not in args:  # A job that can read BigQuery checks that itself.
        parser.error("the following arguments are required: --input")
    check_seed(args)
    if check := getattr(declaration_of(name), "check", None):
        check(args)
    return args, [str(word) for word in rest if id(word) not in paths]
