"""`sw attach`, which shows a run live and takes messages for its agent."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sciworld_lib import options, questions
from sciworld_lib.commands import selection
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records import lookup
from sciworld_lib.records.layout import Record
from sciworld_lib.runs import steering
from sciworld_lib.sweep.controls import Selection

if TYPE_CHECKING:
    from sciworld_lib.sweep.watch import Watch

_SECONDS_BETWEEN_LOOKS = 0.5


def sw_attach(
    run: options.OneRun,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, help="Begin with this many earlier lines.")
    ] = 40,
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    # This is slow to import, and completing a run's name must not wait for it.
    from sciworld_lib.sweep.watch import Watch

    watch = Watch(_find(run, configfile, data_dir))
    _show(watch.opening(lines))
    if watch.is_final:
        return
    # A run that is not set up yet may take messages in a moment.
    obstacle = steering.why_no_message(watch.record, watch.state) if watch.state.setup else None
    if not questions.has_terminal():
        _show(["Without a terminal this only watches. `sw tell` sends a message."])
        _follow(watch)
    elif obstacle:
        _show([f"{obstacle} You can watch, and Ctrl-C leaves."])
        _follow(watch)
    else:
        from sciworld_lib.commands.chat import chat

        chat(watch, _SECONDS_BETWEEN_LOOKS)


def _find(name: str, configfile: Path | None, data_dir: Path | None) -> Record:
    """Finds the run's record, or the place that it will have if the run is only planned."""
    data = lookup.sweep_folder(configfile, data_dir)
    folder = data.folder if configfile or data_dir else None
    if lookup.find_runs(name, folder) or not data.latest_config.exists():
        return lookup.find_run(name, folder)
    runs = Selection(names=[name]).among(list(Sweep.load(data.latest_config).runs()), data.folder)
    return lookup.only_one(list(map(data.record, runs)), f"named {name}", "Name one as PAPER/RUN")


def _follow(watch: "Watch") -> None:
    while not watch.is_final:
        if watch.is_abandoned():
            _show(["No job or controller is at work on this run."])
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        _show(watch.news())


def _show(lines: list[str]) -> None:
    if lines:
        print("\n".join(lines), flush=True)
