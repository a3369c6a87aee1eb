"""Which feature a name in an expression means."""

import difflib
from collections.abc import Collection, Iterable

from tfr_beam.analysis.sql.engine import SqlError
from tfr_beam.errors import UsageError, listed, quoted
from tfr_beam.schema.layout import FEATURE_LISTS, Key


def in_double_quotes(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""')[:80] + '"'


def _hint(name: str, keys: Collection[Key]) -> str:
    """An unquoted `image/label` reads as a division, and so as the name `image`."""
    names = [key.name for key in keys]
    longer = [its for its in names if its.startswith(name) and not its[: len(name) + 1].isidentifier()]
    if close := longer or difflib.get_close_matches(name, names, 1):
        return f"did you mean {in_double_quotes(close[0])}?"
    return f"text goes in single quotes, and the features are {listed(names) or 'none'}"


def resolve(name: str, keys: Collection[Key]) -> Key:
    """The feature of exactly this name, else such a feature list, else one in another letter case."""
    for spell, same in ((str, str), (_bare, str), (str, str.casefold), (_bare, str.casefold)):
        found = [key for key in keys if same(spell(key)) == same(name)]
        if len(found) > 1:
            raise SqlError(f"{quoted(name)} could mean any of {listed([str(key) for key in found])}")
        if found:
            return found[0]
    raise SqlError(f"{quoted(name)} is not a feature of the data or its schema; {_hint(name, keys)}")


def may_refer_to(names: Iterable[str], key: Key) -> bool:
    """Return whether any of `names` could resolve to `key`, or to the struct that holds it."""
    spellings = {key.name.casefold(), str(key).casefold(), *([FEATURE_LISTS] if key.in_lists else [])}
    return any(name.casefold() in spellings for name in names)


def check_exact_case(option: str, names: Iterable[str], keys: Collection[Key]) -> None:
    """Raise `UsageError` if one of the `names` in `option` matches one of `keys` only in another case."""
    exact = {spelling for key in keys for spelling in (key.name, str(key))}
    by_folded = {spelling.casefold(): spelling for spelling in sorted(exact)}
    for name in names:
        if name not in exact and name.casefold() in by_folded:
            raise UsageError(
                f"`{option}=`: the start of the stream has no feature {quoted(name)}; "
                f"did you mean {in_double_quotes(by_folded[name.casefold()])}?"
            )


def _bare(key: Key) -> str:
    return key.name
