"""`sw status` and `sw logs`, which show how runs are doing."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sciworld_lib import options
from sciworld_lib.cluster.slurm import controller_jobs, controller_log
from sciworld_lib.compat.statuses import log_of, status_of, statuses
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.records import lookup
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.log import Tail
from sciworld_lib.records.state import SPARED
from sciworld_lib.sweep.live import Jobs, is_controller_working
from sciworld_lib.text import one_line

if TYPE_CHECKING:
    from sciworld_lib.commands.status_table import StatusTable

_DataDir = Annotated[Path | None, typer.Option(help="Look only in this data folder.")]
# Without a terminal, --watch prints again when one of these has changed.
_NEWS = ("path", "state", "activity", "phase", "job", "score")


class _Reader:
    """Reads the status of the runs that a name stands for, as often as it is asked."""

    def __init__(self, name: str | None, data_dir: str | Path | None) -> None:
        self._paper_id, self._run_name = lookup.split_name(name, data_dir)
        self._data_dir = data_dir
        self._jobs = cache(Jobs)
        self.has_controller = False

    def read(self) -> list[dict[str, Any]]:
        folders = lookup.data_folders(self._data_dir)
        self.has_controller = any(map(is_controller_working, folders))
        found = (run for data in folders for run in self._runs_in(data))
        named = (run for run in found if self._run_name in (None, run["run"]))
        return sorted(named, key=lambda run: (run["arxiv_id"], run["run"]))

    def _runs_in(self, data: DataFolder) -> Iterator[dict[str, Any]]:
        jobs = self._jobs(data).read()
        planned = _planned_runs(data)
        every_paper = {*planned, *(paper.folder.name for paper in data.papers())}
        spared = _spared_runs(data)
        for paper_id in [self._paper_id] if self._paper_id else sorted(every_paper):
            for found in statuses(data.paper(paper_id), jobs, planned.get(paper_id, ())):
                reason = spared.get(f"{paper_id}/{found['run']}")
                yield found | {"outcome": SPARED, "reason": reason} if reason else found


def _planned_runs(data: DataFolder) -> dict[str, list[Run]]:
    """Lists each paper's runs in the folder's last sweep. The recorded runs are shown even without it."""
    planned = defaultdict(list)
    with suppress(OSError, ValueError, LookupError, TypeError, UserError):
        for run in Sweep.load(data.latest_config).runs():
            planned[run.paper].append(run)
    return planned


def _spared_runs(data: DataFolder) -> dict[str, str]:
    """Gives the reason for each run that the last sweep's stopping rule spares, by the run's full name."""
    if not data.looks.exists():
        return {}
    # This brings numpy, which no other sweep's status should wait for.
    from sciworld_lib.report.settlement import spared_runs

    with suppress(OSError, ValueError, LookupError, TypeError, UserError):
        sweep = replace(Sweep.load(data.latest_config), records_dir=data.folder)
        return {str(run): reason for run, reason in spared_runs(sweep).items()}
    return {}


@plain_errors
def status(*, id: str | None = None, data_dir: str | Path | None = None) -> list[dict[str, Any]]:
    """Return a dict for each run, or for those that `id` names, as `sw status --json` prints them."""
    return _Reader(id, data_dir).read()


def sw_status(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    as_json: options.Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the table up to date, until Ctrl-C.")] = False,
    data_dir: _DataDir = None,
) -> None:
    reader = _Reader(id_option or paper, data_dir)
    printed = None
    while True:
        began = time.monotonic()
        found = reader.read()
        news = [reader.has_controller, *map(itemgetter(*_NEWS), found)]
        if watch and sys.stdout.isatty() and not as_json:
            _table(found, reader).fill_screen()
        elif news != printed:
            printed = news
            if as_json:
                print(_as_json(found))
            else:
                _table(found, reader).print(_controller(data_dir))
                _print_servers(data_dir)
        if not watch:
            return
        sys.stdout.flush()
        time.sleep(max(2, 5 * (time.monotonic() - began)))


def _table(found: list[dict[str, Any]], reader: _Reader) -> "StatusTable":
    # `--json` is spared this import, and that of the servers.
    from sciworld_lib.commands.status_table import StatusTable

    return StatusTable(found, has_controller=reader.has_controller)


def _print_servers(data_dir: Path | None) -> None:
    from sciworld_lib.cluster.servers import fleet

    for line in fleet.described(lookup.sweep_folder(None, data_dir)):
        print(one_line(line, 2000))


def _as_json(found: list[dict[str, Any]]) -> str:
    """Gives what `indent=2` would. That option makes the json module several times slower."""
    encode = json.JSONEncoder(separators=(",\n    ", ": ")).encode
    runs = ",\n".join(f"  {{\n    {encode(run)[1:-1]}\n  }}" for run in found)
    return f"[\n{runs}\n]" if found else "[]"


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
