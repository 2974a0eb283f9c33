"""`sw stop`, `sw resume` and `sw tell`, which reach runs while they are at work."""

from pathlib import Path
from typing import Annotated

import typer

from sciworld_lib import options
from sciworld_lib.commands import selection
from sciworld_lib.compat.sessions import stop_single_run
from sciworld_lib.errors import UserError
from sciworld_lib.records import lookup
from sciworld_lib.runs import steering
from sciworld_lib.sweep import controls
from sciworld_lib.sweep.controls import Selection
from sciworld_lib.text import count


def sw_stop(
    names: selection.Names = None,
    paper: selection.Papers = None,
    agent: selection.Agents = None,
    mode: selection.Modes = None,
    seed: selection.Seeds = None,
    outcome: selection.Outcomes = None,
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    chosen = selection.selected(names, paper, agent, mode, seed, outcome)
    has_only_names = chosen.names and chosen == Selection(names=chosen.names)
    if has_only_names and not configfile:
        chosen = Selection(names=_stop_single_runs(chosen.names, data_dir))
        if not chosen.names:
            return
    data = lookup.sweep_folder(configfile, data_dir)
    runs = controls.stop(data, chosen)
    print(f"Told {count(len(runs), 'run')} in {data.folder} to stop." if runs else "No open run matches.")


def sw_resume(
    names: selection.Names = None,
    paper: selection.Papers = None,
    agent: selection.Agents = None,
    mode: selection.Modes = None,
    seed: selection.Seeds = None,
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    data = lookup.sweep_folder(configfile, data_dir)
    runs = controls.resume(data, selection.selected(names, paper, agent, mode, seed))
    if not runs:
        print("No run of the sweep that matches is stopped by sw stop.")
    elif controls.has_controller(data):
        print(f"The controller starts {count(len(runs), 'run')} again.")
    else:
        raise UserError("The sweep has no controller now, so nothing starts. Run the sweep to carry it on.")


def sw_tell(
    run: options.OneRun,
    text: Annotated[str, typer.Argument(help="Give the message, in quotes.")],
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    folder = lookup.sweep_folder(configfile, data_dir).folder if configfile or data_dir else None
    print(steering.tell(lookup.find_run(run, folder), text))


def _stop_single_runs(names: list[str], data_dir: Path | None) -> list[str]:
    """Stops the single runs among `names`, and returns the names that may stand for a sweep's runs too."""
    left = []
    for name in names:
        found = lookup.find_runs(name, data_dir)
        single = [record for record in found if record.launch("sh").exists()]
        if single and not lookup.split_name(name, data_dir)[0]:
            lookup.only_one(found, f"named {name}", "Name one as PAPER/RUN")
        for record in single:
            was_running = stop_single_run(record)
            print(f"Told {record.name} to stop." if was_running else f"{record.name} is not running.")
        if len(single) < len(found) or not found:
            left.append(name)
    return left
