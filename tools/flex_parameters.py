"""Print the value of gcloud's `--parameters` for `make launch`. It needs only the standard library.

Usage: flex_parameters.py METADATA_FILE [NAME=VALUE ...]

More parameters come from the environment: PARAMETERS holds several, and PARAMETER_<name> holds one verbatim.
"""

import json
import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

VARIABLE_PREFIX = "PARAMETER_"


def parse_parameters(text: str, declared_names: Collection[str]) -> dict[str, str]:
    """Parse whitespace-separated NAME=VALUE pairs whose values may contain whitespace.

    Args:
        text: The pairs.
        declared_names: The template's parameters. After a value that contains whitespace, only one of these
            starts a new pair, so `where=a > 1 AND b=2` is one pair.

    Returns:
        The value of each name.

    Raises:
        ValueError: `text` does not start with a pair, or repeats a name.
    """
    pairs: list[str] = []
    for chunk in re.split(r"(?<=\s)(?=\w+=)", text.strip()) if text.strip() else []:
        if pairs and len(pairs[-1].split()) > 1 and chunk.partition("=")[0] not in declared_names:
            pairs[-1] += chunk
        else:
            pairs.append(chunk)
    parameters: dict[str, str] = {}
    for pair in pairs:
        if not (match := re.fullmatch(r"(\w+)=(.*)", pair.rstrip(), re.DOTALL)):
            raise ValueError(f"PARAMETERS must start with NAME=VALUE, not {pair!r}")
        if match[1] in parameters:
            raise ValueError(
                f"PARAMETERS has {match[1]}= twice; pass a value that contains it as {VARIABLE_PREFIX}<name>"
            )
        parameters[match[1]] = match[2]
    return parameters


def format_parameters(parameters: Mapping[str, str]) -> str:
    """Return `parameters` in gcloud's `^DELIMITER^` syntax, with a delimiter that no value contains."""
    pairs = [f"{name}={value}" for name, value in parameters.items()]
    index = 0
    while any(f"<{index}>" in pair for pair in pairs):
        index += 1
    return f"^<{index}>^" + f"<{index}>".join(pairs)


def main() -> None:
    metadata_path, *default_pairs = sys.argv[1:]
    metadata = json.loads(Path(metadata_path).read_text(encoding="utf-8"))
    declared_names = {parameter["name"] for parameter in metadata["parameters"]}
    parameters = dict(pair.split("=", 1) for pair in default_pairs)
    try:
        parameters |= parse_parameters(os.environ.get("PARAMETERS", ""), declared_names)
    except ValueError as error:
        sys.exit(f"error: {error}")
    for variable, value in os.environ.items():
        if variable.startswith(VARIABLE_PREFIX):
            parameters[variable.removeprefix(VARIABLE_PREFIX)] = value
    print(format_parameters(parameters))


if __name__ == "__main__":
    main()
