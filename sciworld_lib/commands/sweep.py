"""`sw new` and `sw sweep`, which lay out a project and run its sweep.

The slow imports are in the functions, so that the shell completes a flag without them.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sciworld_lib import options
from sciworld_lib.config.user_files import read_value
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.files.deferral import deferring
from sciworld_lib.sweep.projects import new_environment, new_project

_OVERRIDE = re.compile(r"(\w[\w.-]*)=(.*)", re.DOTALL)


def sw_new(
    folder: Annotated[Path, typer.Argument(help="Name the new folder.")],
    environment: Annotated[
        bool, typer.Option("--environment", help="Lay out a task of your own instead, to fill in by hand.")
    ] = False,
) -> None:
    if environment:
        new_environment(folder)
        print(f"{folder} holds a small task. Rewrite its task.md, evaluate.py and program_0/.")
        print(f"`sw check {folder}` tries it, and a sweep takes it as {{path: {folder}}}.")
    else:
        new_project(folder)
        print(f"In {folder}, `sw sweep` runs config/config.yaml. For a real sweep, copy config/cluster.yaml.")


@plain_errors
def sweep(
    *,
    configfile: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    directory: str | Path = ".",
    profile: str | None = None,
    arguments: Sequence[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run the sweep of the project in `directory`, wait for it, and print its table.

    `overrides` maps a key's path to its value, as in `{"budget.run.usd": 20}`. `profile` is a Snakemake
    profile such as "slurm", and `arguments` go to Snakemake too.

    Returns `runs` and `fni`, with a dict for each row of those tables, `results_dir`, and `complete`, which
    says whether every run is final or spared. A failed run raises nothing; a sweep that can't start raises.
    """
    from sciworld_lib.report.outputs import read_leaderboard
    from sciworld_lib.report.tables import line_columns, run_columns
    from sciworld_lib.sweep.lookup import prepare

    # The controller pins the config's queries and skills itself, unless this is a dry run.
    with deferring():
        call = prepare(configfile, overrides or {}, directory, profile, arguments)
    table = call.sweep.results_dir / "runs.tsv"
    before = _time_written(table)
    status = call.dry_run() if dry_run else call.run(verbose=False)
    if status and _time_written(table) == before:
        raise UserError("The sweep did not start, for the reason printed above.")
    board = read_leaderboard(call.sweep)
    return {
        "runs": [run_columns(row, call.sweep.agents[row.run.agent]) for row in board.rows],
        "fni": list(map(line_columns, board.lines)),
        "results_dir": call.sweep.results_dir,
        "complete": not any(row.is_open for row in board.rows),
    }


def sw_sweep(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY.PATH=VALUE]... [SNAKEMAKE'S OPTIONS]",
            help="Replace values of the sweep file. Whatever follows them goes to Snakemake.",
        ),
    ] = None,
    configfile: options.Configfile = None,
    profile: options.Profile = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Only print each phase's command.")
    ] = False,
    submit: Annotated[
        bool, typer.Option("--submit", help="Run the controller as a Slurm job that renews itself.")
    ] = False,
) -> None:
    from sciworld_lib.cluster import slurm, submission
    from sciworld_lib.sweep.lookup import prepare

    assignments, for_snakemake = options.split_at_first_option(words)
    overrides = {}
    for word in assignments:
        if not (override := _OVERRIDE.fullmatch(word)):
            raise typer.BadParameter(f"{word} is not KEY.PATH=VALUE. A sweep file goes after --configfile.")
        overrides[override[1]] = read_value(override[1], override[2])
    if options.given.org:
        overrides["org"] = options.given.org
    with deferring() as pins:
        call = prepare(configfile, overrides, profile=profile, arguments=for_snakemake)
    if dry_run or not submit:
        status = call.dry_run() if dry_run else call.run(verbose=options.given.verbose)
        raise typer.Exit(1 if status else 0)
    # The controller's node may have no network, so queries and skills are pinned here.
    for pin in pins:
        pin()
    print(f"Job {submission.submit(call)} is the sweep's controller. You can log out.")
    print(f"Its log is {slurm.controller_log(call.sweep)}. See also `sw status` and `sw stop`.")


def _time_written(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None
