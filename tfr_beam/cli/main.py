"""The entry points. Exit status: 0 done, 1 bad data, I/O or a difference, 2 bad usage."""

import gc
import logging
import os
import sys
import time
from collections.abc import Sequence

from tfr_beam.cli import LOOK_SUMMARIES
from tfr_beam.cli.messages import out_of_memory, refuse_small_address_space, with_flags
from tfr_beam.errors import TfrError, UsageError, printable
from tfr_beam.jobs import SUMMARIES

INTERRUPTED = 130


def overview() -> str:
    def section(summaries: dict[str, str]) -> str:
        return "".join(f"  {name:<14}{summary}\n" for name, summary in summaries.items())

    return (
        "usage: tfr-beam COMMAND ...\n\n"
        f"Look at TFRecord files:\n{section(LOOK_SUMMARIES)}\n"
        f"Run a Beam pipeline, on this machine or on Dataflow:\n{section(SUMMARIES)}\n"
        "`tfr-beam COMMAND --help` gives a command's options.\n"
    )


def _look(name: str, command: str, argv: list[str]) -> None:
    from tfr_beam.cli import look_arguments

    args = look_arguments.parse(name, command, argv)
    from tfr_beam.cli import look

    _loaded()
    look.run(name, args)


def _job(name: str, argv: list[str], owns_process: bool) -> int:
    """Beam takes seconds to import, so all that can be refused without it is refused first."""
    start_time = time.monotonic()  # Before the imports, which take most of a small job's time.
    from tfr_beam.cli import job_arguments

    args, beam_flags = job_arguments.parse(name, argv)
    refuse_small_address_space()
    from tfr_beam.jobs.asked import criteria_of

    criteria_of(args)  # This parses the SQL.
    from tfr_beam.cli import job
    from tfr_beam.jobs.beam_shortcuts import take_shortcuts

    if owns_process:
        take_shortcuts()
    _loaded()
    return job.run(name, args, beam_flags, start_time)


def _dispatch(argv: Sequence[str], command: str | None, owns_process: bool) -> int:
    name, *rest = argv or [""]
    if name in ("-h", "--help"):
        print(overview(), end="")
    elif name == "--version" or rest == ["--version"]:
        from importlib.metadata import version

        print(version("tfr_beam"))
    elif name in LOOK_SUMMARIES:
        _look(name, command or f"tfr-beam {name}", rest)
    elif name in SUMMARIES:
        return _job(name, rest, owns_process)
    else:
        problem = f"unknown command {name!r}" if name else "no command given"
        raise UsageError(f"{problem}; use one of {', '.join([*LOOK_SUMMARIES, *SUMMARIES])}, or --help")
    return 0


def _loaded() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()


def run(argv: Sequence[str], command: str | None = None, *, owns_process: bool = False) -> int:
    """Run one command, and return its exit status. Only one that `owns_process` may alter Beam."""
    status = 0
    try:
        status = _dispatch(argv, command, owns_process)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return INTERRUPTED
    except (TfrError, OSError) as error:
        text = with_flags(str(error)) if isinstance(error, TfrError) else printable(str(error))
        print(f"error: {text}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        if (message := out_of_memory(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 1
    return status


def main(*first: str, command: str | None = None) -> int:
    """Run the command line of this process, after any `first` words."""
    gc.disable()  # Imports make many objects and no garbage; collecting would add a fifth to start-up.
    logging.getLogger().addHandler(logging.NullHandler())  # Beam's runners also log as the process ends.
    status = run([*first, *sys.argv[1:]], command, owns_process=True)
    gc.freeze()
    return status


def read_main() -> int:
    return main("read", command="tfr-read")
