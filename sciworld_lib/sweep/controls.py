"""Stopping runs, resuming them and starting them afresh, from outside the controller."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sciworld_lib.cluster import slurm
from sciworld_lib.cluster.servers.fleet import stop_every_replica
from sciworld_lib.config.ids import arxiv_id, typed_mode
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.validation import nearest
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.files.folders import why_unwritable
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import LAST_SWEEP, DataFolder, Record, archive, archive_path
from sciworld_lib.records.lease import Busy, Lease, is_held
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.sweep.follow_ups import FollowUp, follow_ups, is_at_work, step_records, stop_file
from sciworld_lib.sweep.steps import named
from sciworld_lib.text import say


def begin_call(sweep: Sweep, open_runs: Iterable[Run]) -> None:
    """Forgets why the last call stopped."""
    data = DataFolder(sweep.records_dir)
    if not sweep.only_admits:
        remember(sweep)
    # Most papers of a large sweep have no records yet, and so nothing to forget.
    used = {name for name in sweep.papers if not _is_missing(data.paper(name).records)}
    paper_folders = list(map(data.paper, used))
    files = [data.image_error, *(folder.fetch_error for folder in paper_folders)]
    shared = [record for folder in paper_folders for record in folder.preparations]
    recorded = (run for run in open_runs if run.paper in used and not _is_missing(data.record_path(run)))
    for record in (*shared, *map(data.record, recorded)):
        files += (record.stop, record.error)
    for follow_up in follow_ups():
        if follow_up.subjects(sweep):
            files += (stop_file(follow_up, data.record(run)) for run in sweep.runs() if run.paper in used)
    for file in files:
        # The run or paper whose file stays is the only one that it holds up.
        with suppress(OSError):
            patiently(partial(file.unlink, missing_ok=True))


def _is_missing(path: Path | str) -> bool:
    """Says whether the path is known not to exist. A lookup that fails leaves that open."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def remember(sweep: Sweep) -> None:
    """Stores the sweep, so that `sw stop` needs no arguments and works whatever becomes of the config."""
    write_text(DataFolder(sweep.records_dir).latest_config, sweep.dumps())
    # The path is relative to the project where it can be, so that the project can move.
    write_json(sweep.project / LAST_SWEEP, {"records_dir": named(sweep.records_dir, sweep.project)})


@contextmanager
def holding(data: DataFolder, lease: Path | None = None) -> Iterator[None]:
    """Keeps controllers out, for a command that changes what they rely on."""
    if problem := why_unwritable(data.folder):
        raise UserError(f"This command changes the sweep in {data.folder}, and can't: {problem}.")
    with ExitStack() as held:
        try:
            held.enter_context(Lease(lease or data.lease))
        except Busy as rival:
            raise UserError(f"The sweep's controller is running ({rival}). Wait, or use `sw stop`.") from None
        yield


@dataclass(frozen=True)
class Selection:
    """Picks runs as the user's flags do. An empty list stands for any value."""

    papers: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)
    modes: list[str] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)
    # Each is PAPER/RUN, a paper, or a run's name that only one paper has.
    names: list[str] = field(default_factory=list)

    def rows(self, data: DataFolder) -> list[Row]:
        """Picks among the runs of the last call, and every other run that has a record."""
        if unknown := [outcome for outcome in self.outcomes if outcome not in OUTCOMES]:
            raise UserError(f"{unknown[0]} is no outcome. They are {', '.join(OUTCOMES)}.")
        if not data.latest_config.exists():
            raise UserError(f"No sweep has run in {data.folder}. Name one with --configfile or --data-dir.")
        runs = list(dict.fromkeys([*Sweep.load(data.latest_config).runs(), *data.recorded_runs()]))
        rows = read_rows(data, self.among(runs, data.folder), {})
        return [row for row in rows if not self.outcomes or row.outcome in self.outcomes]

    def among(self, runs: list[Run], folder: Path) -> list[Run]:
        papers = [arxiv_id(paper) or paper for paper in self.papers]
        modes = [typed_mode(mode) or mode for mode in self.modes]
        wanted: tuple[list[Any], ...] = (papers, self.agents, modes, self.seeds)
        for index, (name, values) in enumerate(zip(Run._fields, wanted, strict=True)):
            known = {run[index] for run in runs}
            if unknown := [value for value in values if value not in known]:
                some = ", ".join(sorted(map(str, known))[:12])
                raise UserError(f"The sweep in {folder} has no {name} {unknown[0]}. It has {some}.")
        if self.names:
            chosen = {run for name in self.names for run in _runs_called(name, runs, folder)}
            runs = [run for run in runs if run in chosen]
        return [
            run
            for run in runs
            if all(not values or part in values for part, values in zip(run, wanted, strict=True))
        ]


def _runs_called(name: str, runs: list[Run], folder: Path) -> list[Run]:
    name = name.strip().rstrip("/")
    if of_paper := [run for run in runs if run.paper == (arxiv_id(name) or name)]:
        return of_paper
    above, _, last = name.rpartition("/")
    paper = arxiv_id(above) or above.rpartition("/")[2]
    found = [run for run in runs if run.name == last and paper in ("", run.paper)]
    if not found:
        hint = nearest(name, map(str, runs)) or " `sw status` lists the runs."
        raise UserError(f"The sweep in {folder} has no run {name}.{hint}")
    if len(found) > 1:
        raise UserError(f"{len(found)} papers have a run {name}. Name one as PAPER/RUN, such as {found[0]}.")
    return found


def stop(data: DataFolder, selection: Selection) -> list[Run]:
    """Makes the stop files, for which jobs and the controller watch. The next call removes them."""
    rows = selection.rows(data)
    runs = [row.run for row in rows if not row.is_final]
    for record in map(data.record, runs):
        with _going_on_after_errors(record):
            record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            patiently(record.stop.touch)
    followed = [
        run
        for follow_up in follow_ups()
        for run in _stop_follow_ups(data, follow_up, [row.run for row in rows])
    ]
    papers = _stop_preparations(data, selection, runs)
    labels = [*map(slurm.label, runs), *papers, *(label for run in followed for label in _labels_after(run))]
    queue = _queue(data)
    slurm.cancel_if_pending([queue[label] for label in labels if label in queue])
    if selection == Selection():
        slurm.cancel_if_pending(_controllers(data))
        # A controller ends its servers itself, once their runs have stopped.
        if not is_held(data.lease):
            stop_every_replica(data)
    return list(dict.fromkeys([*runs, *followed]))


def resume(data: DataFolder, selection: Selection) -> list[Run]:
    """Removes the stop files of the last call's runs, so that a controller that lives starts them again."""
    rows = selection.rows(data)
    planned = set(Sweep.load(data.latest_config).runs())
    resumed = []
    for run in (row.run for row in rows if row.run in planned):
        record = data.record(run)
        files = [record.stop, *(stop_file(follow_up, record) for follow_up in follow_ups())]
        if any(file.exists() for file in files):
            # The run can't start without the work that it shares with its paper's other runs.
            for file in (*(shared.stop for shared in record.paper.preparations), *files):
                patiently(partial(file.unlink, missing_ok=True))
            resumed.append(run)
    return resumed


def has_controller(data: DataFolder) -> bool:
    """Says whether a controller is at work on the sweep, or waits in Slurm's queue."""
    return is_held(data.lease) or bool(_controllers(data))


def _stop_preparations(data: DataFolder, selection: Selection, runs: list[Run]) -> set[str]:
    """Stops the shared work of the papers that are selected whole, and returns their ids."""
    if selection != Selection(selection.papers, names=selection.names):
        return set()
    whole = {arxiv_id(name) or name.rstrip("/") for name in selection.names}
    papers = {run.paper for run in runs if not whole or run.paper in whole}
    for record in (record for paper_id in papers for record in data.paper(paper_id).preparations):
        with _going_on_after_errors(record):
            if record.folder.exists():
                record.stop.touch()
    return papers


@contextmanager
def _going_on_after_errors(record: Record) -> Iterator[None]:
    """Turns an error into a warning, since one bad record must not leave the other runs spending."""
    try:
        yield
    except OSError as error:
        say(f"{record.name} may not have been stopped: {error}")


def _stop_follow_ups(data: DataFolder, follow_up: FollowUp, runs: list[Run]) -> Iterator[Run]:
    """Stops the follow-up of each run, and yields the runs for which it has work left."""
    sweep = Sweep.load(data.latest_config)
    subjects = {run: subject for (_, subject), own in follow_up.subjects(sweep).items() for run in own}
    for run in runs:
        record = data.record(run)
        with _going_on_after_errors(record):
            is_due = run in subjects and follow_up.due(sweep, record)
            if record.folder.exists() and (is_due or is_at_work(follow_up, record)):
                stop_file(follow_up, record).touch()
                has_begun = any(read_state(own.journal).attempts for own in step_records(follow_up, record))
                # Of the runs that share a subject, only one would have been followed.
                if has_begun or subjects.get(run) == run.name:
                    yield run


def is_followed_up_now(record: Record) -> bool:
    return any(is_at_work(follow_up, record) for follow_up in follow_ups())


def _labels_after(run: Run) -> list[str]:
    """Lists the labels that the jobs of a run's follow-ups can have."""
    shared = [subject for follow_up in follow_ups() for subject in follow_up.shared_subjects]
    return [slurm.label([run.paper, subject]) for subject in (run.name, *shared)]


def redo(data: DataFolder, selection: Selection, *, dry_run: bool) -> dict[Run, Path]:
    """Moves each run's record and workspace to an archive, whose path is returned."""
    records = {}
    for row in selection.rows(data):
        record = data.record(row.run)
        if (
            record.journal.exists()
            or record.workspace.exists()
            or (row.is_damaged and record.folder.exists())
        ):
            records[row.run] = record
    archives = {run: archive_path(record) for run, record in records.items()}
    if dry_run:
        return archives
    with holding(data):
        queue = _queue(data)
        if _controllers(data):
            raise UserError("The sweep has a controller in Slurm's queue. Use `sw stop` first.")
        for run, record in records.items():
            is_queued = queue.keys() & {slurm.label(run), *_labels_after(run)}
            if is_held(record.lease) or is_queued or is_followed_up_now(record):
                raise UserError(f"A job is working on {run}. Use `sw stop` first. Nothing was archived.")
        for run, record in records.items():
            archive(record, archives[run])
    return archives


def has_queued_jobs(data: DataFolder) -> bool:
    return bool(_queue(data) or _controllers(data))


def _controllers(data: DataFolder) -> list[slurm.QueuedJob]:
    if not (data.submitted.exists() and shutil.which("squeue")):
        return []
    jobs = slurm.controller_jobs(data)
    return [job for job in slurm.noted_jobs(data) if job.label == slurm.CONTROLLER] if jobs is None else jobs


def _queue(data: DataFolder) -> dict[str, slurm.QueuedJob]:
    if not shutil.which("squeue"):
        return {}
    queued = slurm.queued_jobs(data)
    return {job.label: job for job in slurm.noted_jobs(data)} if queued is None else queued
