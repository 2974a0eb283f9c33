"""`sw status` and `sw logs`, which show how runs are doing."""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from sciworld_lib import options
from sciworld_lib.cluster.slurm import controller_jobs, controller_log
from sciworld_lib.compat.statuses import ACTIVE, log_of, status_of, statuses
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.records import lookup
from sciworld_lib.records.layout import Record
from sciworld_lib.records.log import Tail
from sciworld_lib.report.terminal import print_table
from sciworld_lib.text import one_line

_DataDir = Annotated[Path | None, typer.Option(help="Look only in this data folder.")]
_HEADER = ("paper", "run", "state", "scores", "last activity", "reason")


@plain_errors
def status(*, id: str | None = None, data_dir: str | Path | None = None) -> list[dict[str, Any]]:
    """Return a dict for each run, or for those that `id` names, as `sw status --json` prints them."""
    paper_id, name = lookup.split_name(id, data_dir)
    found = (run for folder in lookup.paper_folders(paper_id, data_dir) for run in statuses(folder))
    named = (run for run in found if name in (None, run["run"]))
    return sorted(named, key=lambda run: (run["arxiv_id"], run["run"]))


def sw_status(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    as_json: options.Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the table up to date, until Ctrl-C.")] = False,
    data_dir: _DataDir = None,
) -> None:
    printed = None
    while True:
        began = time.monotonic()
        found = status(id=id_option or paper, data_dir=data_dir)
        states = [(run["path"], run["state"]) for run in found]
        if watch and sys.stdout.isatty() and not as_json:
            _redraw(found)
        elif states != printed:
            printed = states
            if as_json:
                print(json.dumps(found, indent=2))
            else:
                _print(found, found, _controller(data_dir))
        if not watch:
            return
        sys.stdout.flush()
        time.sleep(max(2, 5 * (time.monotonic() - began)))


def sw_logs(
    run: Annotated[
        str,
        typer.Argument(
            help="Name the run as PAPER/RUN, by either part alone, or by its workspace.",
            autocompletion=options.run_names,
        ),
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run is final.")] = False,
    evaluator: Annotated[bool, typer.Option("--evaluator", help="Print the evaluators' log.")] = False,
    data_dir: _DataDir = None,
) -> None:
    record = _find(run, data_dir)
    path = record.evaluator_log if evaluator else log_of(record) or record.log
    if not path.exists() and not follow:
        raise UserError(f"{path} is not there yet. Give --follow to wait for it.")
    tail = Tail(path)
    while True:
        is_over = not follow or status_of(record)["state"].startswith("finished")
        for line in tail.lines():
            print(line)
        if is_over:
            return
        sys.stdout.flush()
        time.sleep(0.5)


def _find(name: str, data_dir: Path | None) -> Record:
    path = Path(name).expanduser()
    if path.is_dir() and (record := Record.beside(path.resolve())).paper.records.is_dir():
        return record
    found = lookup.find_runs(name, data_dir)
    if not found:
        # The folder of a run that sw 0.3 made may have any name.
        found = [record for record in lookup.find_runs(None, data_dir) if record.folder.name == name]
    return lookup.only_one(found, f"matching {name}", "Give one of these")


def _controller(data_dir: Path | None) -> str | None:
    """Describes the submitted controller, while Slurm has one."""
    data = lookup.sweep_folder(None, data_dir)
    if not data.submitted.exists():
        return None
    if not (jobs := [job for job in controller_jobs(data) or () if job.id]):
        return None
    job = min(jobs, key=lambda job: int(job.id))
    log = controller_log(Sweep.load(data.latest_config))
    return f"The controller is job {job.id} ({job.state.lower()}). Its log is {log}."


def _redraw(found: list[dict[str, Any]]) -> None:
    """Fills the screen with as many runs as fit, those at work first."""
    console = Console()
    ordered = sorted(found, key=lambda run: (run["state"] not in ACTIVE, -(run["last_activity"] or 0)))
    console.clear()
    _print(found, ordered[: max(console.height - 5, 1)])


def _print(found: list[dict[str, Any]], listed: list[dict[str, Any]], controller: str | None = None) -> None:
    """Prints a row for each run in `listed`, and counts the states of all in `found`."""
    if found:
        print_table(_HEADER, map(_row, listed), len(_HEADER))
        states = Counter(run["state"] for run in found)
        print(", ".join(f"{number} {state}" for state, number in states.items()))
    elif controller:
        print("No run that matches has started yet.")
    else:
        print("There are no runs that match. Start one with `sw research` or `sw sweep`.")
    if controller:
        print(controller)


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    state = run["state"] + (f" on {run['launcher_host']}" if run["launcher_host"] else "")
    scores = " ".join(split for split in ("train", "test") if run[f"scores_{split}"])
    seconds = run["last_activity"]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else ""
    return run["arxiv_id"], run["run"], state, scores, when, one_line(run["reason"], 200)
