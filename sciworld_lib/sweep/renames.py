"""Gives an agent's runs another label.

The intent is stored first, and no sweep starts while it stands. Every later step can be done again, so
after a kill the same command finishes the work.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.agents.relocation import relocate
from sciworld_lib.config.keys import NAME_IN_WORDS, NAME_PATTERN
from sciworld_lib.config.run import MODES, Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.validation import nearest
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.records.events import Renamed
from sciworld_lib.records.journal import Journal, read_state
from sciworld_lib.records.layout import DataFolder, PaperFolder, Record, archive, archive_path
from sciworld_lib.records.lease import Busy, Lease, is_held
from sciworld_lib.records.looks import rename_in_looks
from sciworld_lib.records.results import write_view
from sciworld_lib.records.state import State
from sciworld_lib.report.evaluation import write_result
from sciworld_lib.report.outputs import read_leaderboard, write_results
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sweep import controls
from sciworld_lib.sweep.follow_ups import follow_ups
from sciworld_lib.sweep.labels import unfinished_renaming
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.sources.source import OWN

_RUN = rf"-(?:{'|'.join(MODES)})-s\d+"
_STAMP = r"-\d{8}T\d{6}-[0-9a-f]{4}"  # An archived run's name ends in this.
_KIND = r"(?:\.[\w.]+-)?"  # A run's further workspaces begin with this, as in .worker1-.


class _Change(NamedTuple):
    old: str
    new: str

    def of(self, name: str) -> str | None:
        """Returns the new name of a record, a workspace or an archive, if it is the old label's."""
        found = re.fullmatch(f"({_KIND}){re.escape(self.old)}({_RUN}(?:{_STAMP})?)", name)
        return found and found[1] + self.new + found[2]

    @property
    def undone(self) -> "_Change":
        return _Change(self.new, self.old)


def rename(data: DataFolder, old: str, new: str, *, dry_run: bool) -> list[Run]:
    """Renames the runs, and returns them under their old label."""
    change = _Change(old, new)
    runs = _checked(data, change)
    if dry_run:
        return runs
    with controls.holding(data):
        runs = _checked(data, change)
        _require_rest(data)
        if not data.renaming.exists():
            _set_aside_unbegun(data, new)
            write_json(data.renaming, {"old": old, "new": new})
        try:
            for paper_folder in data.papers():
                _move(paper_folder, change)
                _note(paper_folder, change)
                _rename_cohort(paper_folder, change)
        except Busy as holder:
            raise UserError(
                f"A job has begun to work ({holder}). Stop it, and give this command again."
            ) from None
        rename_in_looks(data, old, new)
        _rename_in_results(data, change)
        data.renaming.unlink()
    return runs


def _checked(data: DataFolder, change: _Change) -> list[Run]:
    old, new = change
    recorded = list(data.recorded_runs())
    if intent := read_json(data.renaming):
        if _Change(**intent) != change:
            raise UserError(unfinished_renaming(data))
        return [run._replace(agent=old) for run in recorded if run.agent in (old, new)]
    if not re.search(NAME_PATTERN, new):
        raise UserError(f"{new!r} can't be a label. Use {NAME_IN_WORDS}.")
    if old == new:
        raise UserError(f"{old} is its label already. Give another one.")
    runs = [run for run in recorded if run.agent == old]
    archived = (record.folder.parent.name for record in data.archived_records())
    if not runs and not any(map(change.of, archived)):
        labels = sorted({run.agent for run in recorded})
        known = f"It has {', '.join(labels[:12])}.{nearest(old, labels)}" if labels else "It has no runs."
        raise UserError(f"The sweep in {data.folder} has no agent {old}. {known}")
    for run in recorded:
        if run.agent != old and run.agent.lower() == new.lower() and _has_work(data.record(run)):
            raise UserError(
                f"{run.agent} has runs already, such as {run}. Choose another label, rename {run.agent} "
                f"first, or archive its runs with `sw redo --agent {run.agent}`. Nothing was renamed."
            )
    for run in runs:
        record = data.record(run)
        taken = data.record(run._replace(agent=new))
        is_in_the_way = taken.workspace.exists() and not taken.folder.exists()
        if is_in_the_way and old.lower() != new.lower():
            raise UserError(f"{taken.workspace} is in the way. Move it. Nothing was renamed.")
        if damage := read_state(record.journal).damage:
            raise UserError(f"For {run}, {damage}. Mend that first: see `sw status`. Nothing was renamed.")
    return runs


def _has_work(record: Record) -> bool:
    state = read_state(record.journal)
    return state.has_begun or bool(state.damage)


def _require_rest(data: DataFolder) -> None:
    """Refuses while any job runs, since the old label's agent may be following up another's run."""
    if controls.has_queued_jobs(data):
        raise UserError("The sweep has jobs in Slurm's queue. Wait, or use `sw stop`. Nothing was renamed.")
    for run in data.recorded_runs():
        record = data.record(run)
        if is_held(record.lease) or is_held(record.launcher("lease")) or controls.is_followed_up_now(record):
            raise UserError(f"A job is working on {run}. Wait, or use `sw stop`. Nothing was renamed.")


def _set_aside_unbegun(data: DataFolder, label: str) -> None:
    """Archives the runs of the new label, which have had no turn and would be in the way."""
    for run in data.recorded_runs():
        if run.agent == label:
            archive(data.record(run), archive_path(data.record(run)))


def _move(paper_folder: PaperFolder, change: _Change) -> None:
    archived_workspaces = paper_folder.workspaces / paper_folder.archive.relative_to(paper_folder.folder)
    markers = [paper_folder.records / follow_up.markers for follow_up in follow_ups()]
    folders = [
        paper_folder.workspaces,
        archived_workspaces,
        paper_folder.archive,
        *markers,
        paper_folder.records,
    ]
    for folder in filter(Path.is_dir, dict.fromkeys(folders)):
        for name in os.listdir(folder):
            if not (new := change.of(name)):
                continue
            if folder in markers and new in os.listdir(folder):
                # These markers are views, which an archived run of the new label has left.
                guarded.remove(folder / new)
            (folder / name).rename(folder / new)


def _note(paper_folder: PaperFolder, change: _Change) -> None:
    """Journals the change in each record that it touches, once the files name their new place."""
    for record in paper_folder.every_record():
        _note_in(record, change, is_archived=False)
    for folder in paper_folder.archive.glob("*/record"):
        _note_in(Record(folder), change, is_archived=True)


def _note_in(record: Record, change: _Change, *, is_archived: bool) -> None:
    """Journals the change in one run. Its own journal comes last, so its label tells that all is done."""
    name = record.folder.parent.name if is_archived else record.folder.name
    state = read_state(record.journal) if change.undone.of(name) else State()
    is_due = _label(state) == change.old
    moves = _moves(record, state, change) if is_due and not is_archived else {}
    for before, now in moves.items():
        if guarded.is_real(workspace := Path(now), "."):
            move_home(workspace, {before, str(workspace.with_name(Path(before).name))})
    # The old label's agent may have followed up any run.
    for step_record in (own for follow_up in follow_ups() for own in follow_up.every_record(record)):
        _note_in_step(step_record, change, moves)
    if moves:
        relocate(record.cli_state, moves)
        state = _append(record, change, was=next(iter(moves)), home=str(record.workspace))
    elif is_due:
        state = _append(record, change)
    if state.setup:
        _write_views(record, state, is_archived)


def _note_in_step(record: Record, change: _Change, moves: dict[str, str]) -> None:
    state = read_state(record.journal)
    # Only an open step has a workspace.
    was = next((before for before, now in moves.items() if now == str(record.workspace)), None)
    if was and state.moved_to != moves[was]:
        relocate(record.cli_state, moves)
        _append(record, change, was=was, home=moves[was])
    elif _label(state) == change.old:
        _append(record, change)


def _label(state: State) -> str | None:
    return state.setup["run"].get("label") if state.setup else None


def _moves(record: Record, state: State, change: _Change) -> dict[str, str]:
    """Maps the old paths of a run's workspaces to the new, its own first. In a container none changes."""
    assert state.setup
    if BACKENDS[state.setup["run"]["backend"]].remaps_paths:
        return {}
    name = record.folder.name
    folder = record.paper.workspaces
    others = [
        path.name for path in folder.glob(f".*-{name}") if re.fullmatch(_KIND + re.escape(name), path.name)
    ]
    # The project may have moved since the run was set up.
    before = Path(state.moved_to or state.setup["home"]).parent
    return {str(before / str(change.undone.of(new))): str(folder / new) for new in (name, *others)}


def _append(record: Record, change: _Change, was: str = "", home: str = "") -> State:
    event = Renamed(event="renamed", old=change.old, new=change.new)
    if home:
        event |= {"was": was, "home": home}
    with Lease(record.lease):
        journal = Journal(record.journal)
        journal.append(event)
    return journal.state


def _write_views(record: Record, state: State, is_archived: bool) -> None:
    """Writes run.json again, and result.json, whose checksum covers the name. An archive keeps its paths."""
    assert state.setup
    if is_archived:
        write_json(record.view("setup"), read_json(record.view("setup")) | state.setup["run"])
        return
    write_view(record, "setup", state)
    if state.tested:
        # The run's row says why it has no result.
        with suppress(RunError):
            write_result(record)


def _rename_cohort(paper_folder: PaperFolder, change: _Change) -> None:
    """Renames the agent in the coefficients of `sw calibrate`, which name those that they came from."""
    for path in (paper_folder.coefficients / OWN).glob("coeffs_*.json"):
        document = read_json(path)
        renamed = {
            key: [change.new if label == change.old else label for label in document[key]]
            for key in ("cohort", "failed_members")
            if change.old in document.get(key, ())
        }
        if renamed:
            write_json(path, document | renamed)


def _rename_in_results(data: DataFolder, change: _Change) -> None:
    """Renames the agent in the last call's config, which `sw status` goes by, and in its tables."""
    if not data.latest_config.exists():
        return
    sweep = Sweep.load(data.latest_config)
    if change.old in sweep.agents:
        agents = {label: agent for label, agent in sweep.agents.items() if label != change.new}
        renamed = replace(agents[change.old], label=change.new)
        pairs = (
            (change.new, renamed) if label == change.old else (label, one) for label, one in agents.items()
        )
        files = {label: own for label, own in sweep.agent_files.items() if label != change.old}
        files[change.new] = sweep.agent_files.get(change.old, {})
        sweep = replace(sweep, agents=dict(pairs), agent_files=files)
        if sweep.writeup and sweep.writeup.agent and sweep.writeup.agent.label == change.old:
            sweep = replace(sweep, writeup=replace(sweep.writeup, agent=renamed))
        write_text(data.latest_config, sweep.dumps())
    # A project that has moved gets its tables from its next call.
    if sweep.records_dir.resolve() == data.folder.resolve() and sweep.results_dir.is_dir():
        write_results(sweep, read_leaderboard(sweep))
