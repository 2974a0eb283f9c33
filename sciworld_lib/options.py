"""The arguments and options that several commands of `sw` share, those of the extras included."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sciworld_lib.config.plugins import BACKEND_ABILITIES
from sciworld_lib.errors import UserError, plain_errors


@dataclass
class _Given:
    """Holds --org and --verbose, which may stand before or after a command's name."""

    org: str | None = None
    verbose: bool = False


given = _Given()


def run_names() -> list[str]:
    """Lists the runs as PAPER/RUN, for the shell's completion."""
    # `sw --help` imports this module, and needs no records.
    from sciworld_lib.records.lookup import find_runs

    with suppress(UserError, OSError):
        return [record.name for record in find_runs()]
    return []


def _paper_ids() -> list[str]:
    return sorted({name.partition("/")[0] for name in run_names()})


Mode = Literal["improve", "innovate", "scratch"]
Org = Annotated[str | None, typer.Option("--org", help="Take the papers from this GitHub organisation.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show requests, commands and all output.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Fetch the catalogue again.")]
Configfile = Annotated[
    Path | None, typer.Option(help="Read this sweep file. The default is config/config.yaml.")
]
Profile = Annotated[str | None, typer.Option(help="Use this Snakemake profile, such as slurm.")]
Id = Annotated[
    str | None,
    typer.Argument(
        metavar="[ID]", help="Name the paper by its arXiv id, in any spelling.", autocompletion=_paper_ids
    ),
]
# `sw` 0.3 took the id as an option.
IdOption = Annotated[str | None, typer.Option("--id", hidden=True)]
OneRun = Annotated[
    str,
    typer.Argument(metavar="[PAPER/]RUN", help="Name the run as `sw status` does.", autocompletion=run_names),
]
AgentsShown = Annotated[
    list[str] | None, typer.Option("--agent", help="Take only this agent of the sweep file. It can repeat.")
]
AgentsChanged = Annotated[
    list[str] | None,
    typer.Option("--agent", help="Change this agent. It can repeat, and an only agent needs none."),
]
NewLabel = Annotated[
    str | None, typer.Option("--as", help="Leave the agent as it is, and add a changed copy with this label.")
]
Usd = Annotated[
    float | None,
    typer.Option("--usd", help="Stop at this many dollars, counted over all calls for this output."),
]
Price = Annotated[
    str | None,
    typer.Option(
        "--price",
        help="Give the dollars per million tokens, as input=3,output=15. The default is the list price.",
    ),
]


def apply_common(*, org: Org = None, verbose: Verbose = False) -> None:
    given.org = org or given.org
    if verbose:
        import logging

        given.verbose = True
        logging.basicConfig(format="%(message)s")
        logging.getLogger("sciworld").setLevel(logging.DEBUG)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a function what every command has: --org, --verbose, and errors without a traceback."""

    @plain_errors
    @functools.wraps(function)
    def run(*, org: str | None, verbose: bool, **arguments: Any) -> None:
        apply_common(org=org, verbose=verbose)
        try:
            function(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has gone, as `head` does. Python's last flush must not fail as well.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    parameters = [
        *inspect.signature(function).parameters.values(),
        *inspect.signature(apply_common).parameters.values(),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = function.__annotations__ | apply_common.__annotations__
    return run


def split_at_first_option(words: list[str] | None) -> tuple[list[str], list[str]]:
    """Parts a command's own arguments from the options after them, which are meant for Snakemake."""
    words = words or []
    first = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
    return words[:first], words[first:]


def one_of(installed: Callable[[], list[str]], *flags: str, help: str) -> Any:
    """Makes an option that names a plugin. It imports them, so `sw --help` must not reach a call."""
    names = installed()

    def parse(name: str) -> str:
        if name not in names:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(map(repr, names))}.")
        return name

    return typer.Option(
        *flags, parser=parse, autocompletion=installed, metavar=f"<{'|'.join(names)}>", help=help
    )


def backends() -> list[str]:
    return list(BACKEND_ABILITIES)


def backends_or_container() -> list[str]:
    """Adds `container`, which stands for whichever runtime is installed."""
    return [*backends(), "container"]
