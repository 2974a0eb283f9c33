"""Brings the final runs of another sweep into this one. Nothing changes until all is known to fit."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.measure import snapshot
from sciworld_lib.records.checkpoints import Checkpoints
from sciworld_lib.records.damage import explained, sound_state
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record, archive, archive_path
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.replicas import copy_replicas
from sciworld_lib.records.state import State
from sciworld_lib.sharing import clashes
from sciworld_lib.sharing.additions import Additions
from sciworld_lib.sharing.copies import copy_paper, copy_record
from sciworld_lib.sharing.others import Other
from sciworld_lib.tasks.sources.source import Source

# These say what becomes of one of the other sweep's runs.
NEW = "new"
KNOWN = "known"  # This sweep has that very run.
ARCHIVED = "archived"  # This sweep has had that very run, and has set it aside.
RIVAL = "rival"  # This sweep has its own try of the run, which counts. The other goes to the archive.
OPEN = "open"
_MOST_PROBLEMS = 20


@dataclass
class Merge:
    """The plan of a merge. `sweep` is that of the sweep `file`, as it is before."""

    sweep: Sweep
    file: Path
    other: Other
    keeps_ours: bool
    fates: dict[Run, str] = field(default_factory=dict)
    states: dict[Run, State] = field(default_factory=dict)  # These are of the other sweep's final runs.
    warnings: list[str] = field(default_factory=list)

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.sweep.records_dir)

    def having(self, *fates: str) -> list[Run]:
        return [run for run, fate in self.fates.items() if fate in fates]

    @cached_property
    def additions(self) -> Additions:
        return Additions.of(self.sweep, self.file, self.other, self.states)

    def planned_runs(self) -> list[Run]:
        """Lists the runs that the sweep file has after the merge, which is every combination."""
        runs = [*self.sweep.runs(), *self.states]
        values = map(set, zip(*runs, strict=True))
        return sorted(Run(*parts) for parts in product(*values))

    def plan(self) -> None:
        """Decides on each run, and raises with all that stands in the way."""
        if self.other.data.folder.resolve() == self.data.folder.resolve():
            raise UserError(f"{self.other.data.folder} is this sweep's own data folder.")
        problems = [problem for run in sorted(self.other.sweep.runs()) for problem in self._decide(run)]
        problems = [*clashes.problems(self.sweep, self.other, self.states), *problems]
        if problems:
            more = len(problems) - _MOST_PROBLEMS
            lines = [*problems[:_MOST_PROBLEMS], *([f"... and {more} more."] if more > 0 else [])]
            raise UserError("\n  ".join(["Nothing was merged.", *lines]))
        self.warnings += clashes.warnings(self.sweep, self.other, self.states)
        self.warnings += self.additions.warnings

    def _decide(self, run: Run) -> Iterator[str]:
        theirs = self.other.data.record(run)
        ours = self.data.record(run)
        try:
            state = sound_state(theirs)
            if not state.tested or is_held(theirs.lease):
                if state.has_begun:
                    self.fates[run] = OPEN
                return
            self.states[run] = state
            self.fates[run] = self._fate(run, state)
            if self.fates[run] in (NEW, RIVAL) and state.frozen and theirs.snapshot.exists():
                snapshot.verify(theirs.snapshot, state.frozen["sha256"])
                if (packed := Checkpoints(state).packed) and theirs.packed_checkpoints.exists():
                    snapshot.verify(theirs.packed_checkpoints, packed["sha256"])
        except (RunError, OSError) as error:
            yield f"{run} can't be merged: {explained(theirs, error)}."
            return
        is_free = self.other.sweep.agents[run.agent].is_control
        if self.fates[run] == RIVAL and not (self.keeps_ours or is_free):
            how = "is final" if read_state(ours.journal).tested else "has begun"
            yield (
                f"{run} {how} here, and the other sweep has another try of it. To let yours count, give "
                f"--keep-ours. To let theirs count, first archive yours with `sw redo {run}`."
            )
        elif self.fates[run] == NEW and is_held(ours.lease):
            yield f"A job is working on {run} here. Use `sw stop` first."

    def _fate(self, run: Run, state: State) -> str:
        ours = self.data.record(run)
        own = sound_state(ours)
        if own.tested and _is_same_try(own, state):
            if (len(own.rescored), own.dismissal) != (len(state.rescored), state.dismissal):
                self.warnings.append(f"{run} was rescored or dismissed on one side only. Your record stays.")
            return KNOWN
        archived = (Record(folder / "record") for folder in ours.paper.archive.glob(f"{run.name}-*"))
        finished = (one for record in archived if (one := read_state(record.journal)).tested)
        if any(_is_same_try(one, state) for one in finished):
            return ARCHIVED
        # A copy of this project may have finished a run that is still open here.
        is_carried_on = _begins_with(self.other.data.record(run).journal, ours.journal)
        return RIVAL if own.has_begun and not is_carried_on else NEW

    def apply(self) -> None:
        """Makes the changes, for the holder of the sweep's lease.

        The sweep file comes last. If it named a run that is not here yet, a sweep would pay for that.
        """
        for paper_id in sorted({run.paper for run in self.states}):
            if not Source(self.data.paper(paper_id).source).exists:
                copy_paper(self.other.data.paper(paper_id), self.data.paper(paper_id))
            self._bring_judges_record(paper_id)
        for run in self.having(NEW, RIVAL):
            self._bring(run)
        copy_replicas(self.other.data, self.data)
        for action in self.additions.copies:
            action()
        if self.additions.edit:
            self.additions.edit.write()

    def _bring_judges_record(self, paper_id: str) -> None:
        """Lets later runs here be judged against the same true claims as those that are merged."""
        theirs = self.other.data.paper(paper_id).judge_record
        ours = self.data.paper(paper_id).judge_record
        if guarded.is_real(theirs.folder, theirs.journal.name) and not ours.journal.exists():
            ours.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_bytes(ours.journal, theirs.journal.read_bytes())

    def _bring(self, run: Run) -> None:
        """Copies a record beside its place, and then puts it there in one step."""
        ours = self.data.record(run)
        staged = Record(ours.paper.records / ".merging")
        guarded.remove(staged.folder)
        copy_record(self.other.data.record(run), staged, with_snapshot=True)
        _write_out(staged)
        if self.fates[run] == RIVAL:
            target = archive_path(ours) / "record"
            target.parent.mkdir(parents=True)
            staged.folder.rename(target)
            return
        if ours.folder.exists() or ours.workspace.exists():
            archive(ours, archive_path(ours))
        staged.folder.rename(ours.folder)


def _is_same_try(one: State, other: State) -> bool:
    """Goes by the times of two events, which neither a renaming nor an anonymous export changes."""
    assert one.setup and one.tested and other.setup and other.tested
    return (one.setup["time"], one.tested["time"]) == (other.setup["time"], other.tested["time"])


def _begins_with(journal: Path, start: Path) -> bool:
    return start.exists() and journal.read_bytes().startswith(start.read_bytes())


def _write_out(record: Record) -> None:
    """Puts the files that can't be made again on disk, before a crash could leave them empty."""
    for path in filter(Path.exists, (record.journal, record.snapshot, record.packed_checkpoints)):
        with path.open("rb") as file:
            os.fsync(file.fileno())
