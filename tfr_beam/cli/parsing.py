"""Turning option declarations into argparse parsers."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

from tfr_beam.errors import UsageError
from tfr_beam.jobs.options import Option


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, example: str, more: str = "") -> None:
        formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30, width=100)
        epilog = f"{more}example:\n  {command} {example}"
        super().__init__(
            command, description=description, epilog=epilog, allow_abbrev=False, formatter_class=formatter
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def declare(self, options: Iterable[Option], *, switches: bool = False) -> None:
        """With `switches`, booleans take no value, so that a path can follow one."""
        for option in options:
            settings: dict[str, Any] = {"type": _checked(option.parse), "metavar": option.metavar}
            if option.param_type == "BOOLEAN":
                settings = {"action": "store_true"} if switches else {**settings, "nargs": "?", "const": True}
            elif option.many:
                settings |= {"nargs": "+", "action": _ExtendLists}
            elif option.once:
                settings["action"] = StoreOnce
            self.add_argument(
                f"--{option.name}",
                default=option.default,
                required=option.required,
                help=option.help,
                **settings,
            )


class _ExtendLists(argparse.Action):
    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        earlier = getattr(namespace, self.dest) or []
        setattr(namespace, self.dest, earlier + [item for value in values for item in value])


class StoreOnce(argparse.Action):
    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            joiner = "AND" if self.dest == "where" else "commas"
            parser.error(f"{option_string} is given twice; give it once, and join its values with {joiner}")
        setattr(namespace, self.dest, values)


def _checked(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def natural_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 19:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not {text!r}")
    return int(text)
