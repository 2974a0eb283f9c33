"""What a call has to do, read from the records. It refuses a config that would spoil runs that have begun."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sciworld_lib.config.loading import refuse
from sciworld_lib.config.model import ENGINES, Run, Sweep
from sciworld_lib.environments import anchors, fetching
from sciworld_lib.environments.formats.registry import format_of, spec_of
from sciworld_lib.environments.source import Source, coefficients_hash
from sciworld_lib.phases import pins
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import VIEWS, DataFolder, Record
from sciworld_lib.records.results import current_result
from sciworld_lib.records.stages import Standings
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.image import Image
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.sandboxes.task_image import is_own
from sciworld_lib.workflow import preparations, storage
from sciworld_lib.workflow.sources import needs_new_anchor, source_problem
from sciworld_lib.writeup.subjects import chosen, obstacles, subjects


class Subject(NamedTuple):
    """Of a write-up: the runs that it may be of, and the stages that are due."""

    runs: list[Run]
    stages: list[str]


@dataclass
class Plan:
    sweep: Sweep
    targets: list[Path] = field(default_factory=list)
    open: dict[Run, State] = field(default_factory=dict)
    final: dict[Run, dict[str, Any]] = field(default_factory=dict)  # their usage
    preparing: dict[str, set[str]] = field(
        default_factory=dict
    )  # By paper, the rules that its runs wait for.
    building: set[str] = field(default_factory=set)  # papers that wait for the rule task_image
    anchoring: set[str] = field(default_factory=set)  # and for the rule anchor
    specs: dict[str, Spec] = field(default_factory=dict)  # of the imported tasks that have open runs
    writeups: dict[tuple[str, str], Subject] = field(default_factory=dict)  # by paper and subject
    _unfetched: set[str] = field(default_factory=set)
    _stale: list[Path] = field(default_factory=list)
    _problems: dict[str, str] = field(default_factory=dict)

    @classmethod
    def make(cls, sweep: Sweep, origin: str, *, read_only: bool = False) -> "Plan":
        """Also removes each view that its journal doesn't back, so that Snakemake makes it again."""
        plan, data = cls(sweep), DataFolder(sweep.records_dir)
        storage.link(sweep, origin, read_only=read_only)
        # The image rule asks an engine itself: that may be slow or down, and final runs don't need it.
        if sweep.backend in ENGINES or not Image.of(sweep).exists():
            plan._stale.append(data.image_built)
        sources, hashes = {}, {}
        for name, paper in sweep.papers.items():
            place = data.paper(name)
            sources[name] = plan._settle_source(data, name)
            if sources[name] and not read_only:
                fetching.copy_coefficients(paper, place)
            hashes[name] = coefficients_hash(place.coefficients)
        agents = {label: sweep.pinned_agent(label) for label in sweep.agents}
        for run in sweep.runs():
            folder, source = data.record_path(run), sources[run.paper]
            if not (result := current_result(folder, hashes[run.paper])):
                plan._add_open(run, data.record(run), source)
                continue
            plan.final[run] = result["usage"]
            pinned = result["pinned"]
            now = (agents[run.agent], source, sweep.papers[run.paper].pins)
            if (pinned["agent"], pinned["source"], pinned.get("paper", now[2])) != now:
                plan._check_pins(run, pinned, source)
            plan.targets += [Path(folder, view) for view in {*VIEWS.values()}.difference(os.listdir(folder))]
        plan._settle_writeups(data)
        plan._settle_tasks(data)
        plan._settle_preparations(data)
        unbegun = {run for run, state in plan.open.items() if not state.turns}
        refuse(origin, [*plan._problems.values(), *storage.lost_records(sweep, unbegun)])
        for path in () if read_only else plan._stale:
            path.unlink(missing_ok=True)
        return plan

    @property
    def working(self) -> list[str]:
        """The papers whose scripts this call may run."""
        if self.sweep.only_admits:
            return list(self.sweep.papers)
        untested = (run.paper for run, state in self.open.items() if not state.tested)
        return list(dict.fromkeys([*untested, *(paper for paper, _ in self.writeups)]))

    def is_new(self, run: Run) -> bool:
        return run in self.open and not self.open[run].has_begun

    def _settle_source(self, data: DataFolder, paper_id: str) -> str | None:
        """The source's pin, or None while it has yet to be fetched."""
        paper, place = self.sweep.papers[paper_id], data.paper(paper_id)
        source = Source(place.source)
        difference = fetching.difference(paper, source) if source.exists else None
        if source.exists and not difference and not needs_new_anchor(self.sweep, paper, place):
            return source.pin
        if difference and (problem := source_problem(data, paper_id, difference)):
            self._problems[paper_id] = problem
        else:
            self._stale.append(place.fetched)
            self._unfetched.add(paper_id)
        return None

    def _settle_writeups(self, data: DataFolder) -> None:
        for (paper, name), runs in subjects(self.sweep).items():
            assert self.sweep.writeup
            stages = self.sweep.writeup.stages
            if len(runs) > 1 and any(run in self.open for run in runs):
                due = stages
            else:
                run = runs[0] if runs[0] in self.open else chosen(self.sweep, runs)
                due = Standings.read(data.record(run)).due(stages) if run else []
                for obstacle in (
                    obstacles(self.sweep, run, data.record(run), due)
                    if run and run in self.final and due
                    else ()
                ):
                    self._problems[obstacle] = obstacle
            if due:
                self.writeups[paper, name] = Subject(runs, due)
                self._stale += (data.paper(paper).stage_ended(name, stage) for stage in due)
                self.targets.append(data.paper(paper).stage_ended(name, due[-1]))

    def _settle_tasks(self, data: DataFolder) -> None:
        for name in self.working:
            paper, place = self.sweep.papers[name], data.paper(name)
            is_unfetched = name in self._unfetched
            spec = spec_of(paper.path if is_unfetched else None, place.source)
            if spec.format:
                self.specs[name] = spec
            # A broken task must not set off the build of the sweep's image.
            is_broken = is_unfetched and not spec.format and paper.path and format_of(Path(paper.path))
            if is_broken or is_own(self.sweep, paper, bool(spec.recipe)):
                self.building.add(name)
                self._stale.append(place.image_built)
            if is_broken or (spec.format and (is_unfetched or anchors.is_missing(Source(place.source)))):
                self.anchoring.add(name)
                self._stale.append(place.anchored)

    def _settle_preparations(self, data: DataFolder) -> None:
        sweep = self.sweep
        waiting = {run.paper for run, state in self.open.items() if not state.has_begun}
        # No setup leads to the rules that these need.
        relying = {run.paper for run, state in self.open.items() if state.has_begun and not state.tested}
        relying |= set(self.working) - waiting
        for paper in self.working:
            place = data.paper(paper)
            if paper in self._unfetched:
                due = preparations.due_once_fetched(sweep, paper)
            else:
                due = preparations.due(
                    sweep, place, paper, has_new_runs=paper in waiting or sweep.only_admits
                )
            markers = [preparations.marker(place, rule) for rule in due]
            self.preparing[paper] = due
            self._stale += markers
            self.targets += markers if paper in relying else []
        for run, state in self.open.items():
            if state.setup and not state.has_begun and self.preparing[run.paper]:
                self._stale.append(data.record(run).view("setup"))

    def _add_open(self, run: Run, record: Record, source: str | None) -> None:
        if not os.path.exists(record.folder) and not os.path.lexists(record.workspace):
            self.open[run] = State()
            self.targets.append(record.view("evaluate"))
            return
        # Before the journal is read, since a live job writes its journal first and the view second.
        views = [phase for phase in VIEWS if record.view(phase).exists()]
        state = self.open[run] = read_state(record.journal)
        is_set_up = not pins.needs_setup(state, pins.setup_inputs(self.sweep, run, record, source))
        for phase in VIEWS:
            if not (is_set_up and phase != "evaluate" and state.is_complete(phase)):
                if phase in views:
                    self._stale.append(record.view(phase))
            elif phase not in views:
                self.targets.append(record.view(phase))
        self.targets.append(record.view("evaluate"))
        if state.setup and state.has_begun:
            self._check_pins(run, state.setup["run"]["pinned"], source)
            for obstacle in () if state.tested else pins.obstacles(self.sweep, record, state):
                way_out = "Undo that, or archive the open runs with `sw redo`."
                self._problems.setdefault(obstacle[:20], f"{run} has begun, but {obstacle}. {way_out}")
        elif not state.attempts and record.workspace.exists() and any(record.workspace.iterdir()):
            self._problems[str(run)] = (
                f"{record.workspace} exists, but its run has no journal. Put the record back, or move the "
                "folder away."
            )

    def _check_pins(self, run: Run, pinned: dict[str, Any], source: str | None) -> None:
        for change in pins.changes(self.sweep, run, pinned, source):
            selector = f"--agent {run.agent}" if change.startswith("agents.") else f"--paper {run.paper}"
            self._problems.setdefault(
                change,
                f"{run} has begun, but {change}. Undo that, use a new name for the new version, "
                f"or archive the runs with `sw redo {selector}`.",
            )
