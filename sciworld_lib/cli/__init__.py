"""The `sw` command. One module a command: parse, call, print."""

import sys
from typing import Annotated

import typer

from sciworld_lib import __version__
from sciworld_lib.cli import evaluate, steer
from sciworld_lib.errors import UserError
from sciworld_lib.text import printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
app.command("evaluate")(evaluate.evaluate)
app.command("eval", hidden=True)(evaluate.evaluate)
app.command("stop")(steer.stop)
app.command("redo")(steer.redo)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sciworld {__version__}")
        raise typer.Exit


@app.callback()
def _sw(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark AI scientists on research environments built from papers."""


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
