"""What a call has to do, read from the records. It refuses a config that would spoil runs that have begun.

Making a plan changes nothing on disk. `settled` does, once the sweep really starts.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from sciworld_lib.config.loader import refuse
from sciworld_lib.config.plugins import is_engine
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import Change, change, deferring
from sciworld_lib.files.hiccups import hiccup_in, in_isolation, patiently
from sciworld_lib.images.image import Image
from sciworld_lib.images.task_image import is_own
from sciworld_lib.records.damage import explained, sound_state, trouble_in
from sciworld_lib.records.events import Counts, Pinned
from sciworld_lib.records.layout import VIEWS, DataFolder, PaperFolder, Record
from sciworld_lib.records.results import current_result
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.records.state import State
from sciworld_lib.runs import pins
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.sweep import preparations, storage
from sciworld_lib.sweep.follow_ups import Chain, FollowUp, follow_ups
from sciworld_lib.sweep.labels import Labels, unfinished_renaming
from sciworld_lib.sweep.preparations import needs_new_anchor, source_problem
from sciworld_lib.sweep.steps import Step
from sciworld_lib.tasks.formats.registry import format_of, spec_of
from sciworld_lib.tasks.sources import copies
from sciworld_lib.tasks.sources.source import Source, lacks_anchor, scoring_hash

_Result = TypeVar("_Result")
# All runs without a record share this state, which nothing changes.
_NO_RECORD = State()
# Only the first papers' scripts are read before the first job. The others' are read when their turn comes.
EXAMINED_PAPERS = 100


@dataclass
class Plan:
    sweep: Sweep
    open: dict[Run, State] = field(default_factory=dict)
    new: dict[Run, None] = field(default_factory=dict)  # These open runs have not been set up.
    unfinished: list[Path] = field(default_factory=list)  # The other runs lack these outputs of rules.
    final: dict[Run, Counts] = field(default_factory=dict)  # This has each one's usage.
    preparing: dict[str, set[str]] = field(default_factory=dict)  # A paper's runs wait for these rules.
    building: set[str] = field(default_factory=set)  # These papers wait for the rule task_image.
    anchoring: set[str] = field(default_factory=set)  # These wait for the rule anchor.
    specs: dict[str, Spec] = field(default_factory=dict)  # These are of the imported tasks with open runs.
    chains: list[Chain] = field(default_factory=list)
    damaged: dict[Run, str] = field(default_factory=dict)  # This call leaves these out, for the reason given.
    left_out: dict[str, str] = field(default_factory=dict)  # It also leaves out these papers and chains.
    unread: set[Run] = field(default_factory=set)  # These count as open until their journals can be read.
    spared: set[Run] = field(default_factory=set)  # The stopping rule has no need of these. A call adds more.
    stale: list[Path] = field(default_factory=list)  # These outputs of rules must be made again.
    blank: set[str] = field(default_factory=set)  # These papers have no record and no output of a rule.
    _changes: list[Change] = field(default_factory=list)
    _unfetched: set[str] = field(default_factory=set)
    _unmarked: set[str] = field(default_factory=set)  # These are fetched, and lack the rule's output.
    _pinned: dict[Run, Pinned] = field(default_factory=dict)  # These runs have begun.
    _problems: dict[str, str] = field(default_factory=dict)

    @classmethod
    def make(cls, sweep: Sweep, origin: str) -> "Plan":
        def read() -> Plan:
            with deferring() as changes:
                plan = cls(sweep, _changes=changes)
                plan._read(origin)
            return plan

        return patiently(read)

    def settled(self, origin: str) -> "Plan":
        """Brings the disk in line with the config, for the holder of the sweep's lease.

        It removes each view that its journal doesn't back, so that Snakemake makes it again.
        """
        # The workspaces are found through the links, so what was read before they changed does not hold.
        has_new_links = patiently(lambda: storage.link(self.sweep, origin))
        plan = Plan.make(self.sweep, origin) if has_new_links else self
        for action in plan._changes:
            patiently(action)
        for path in plan.stale:
            # No table believes a view that can't be removed.
            with suppress(OSError):
                in_isolation(partial(path.unlink, missing_ok=True))
        return plan

    @property
    def targets(self) -> list[Path]:
        """Lists the outputs that the whole call is to make."""
        last_steps = [
            *(Step("evaluate", run) for run in self.new),
            *(chain.steps[-1] for chain in self.chains),
        ]
        return [*self.unfinished, *map(self.output_of, last_steps)]

    @cached_property
    def places(self) -> dict[Run, int]:
        """Numbers the open runs in the order in which they are to start."""
        return {run: place for place, run in enumerate(self.open)}

    @cached_property
    def chain_of(self) -> dict[Step, Chain]:
        """Maps each due step of a follow-up to its chain."""
        return {step: chain for chain in self.chains for step in chain.steps}

    def output_of(self, step: Step) -> Path:
        data = DataFolder(self.sweep.records_dir)
        if step.run:
            return data.record(step.run).view(step.rule)
        if step.subject:
            return self.chain_of[step].marker(step.rule)
        return preparations.marker(data.paper(step.paper_id), step.rule)

    def before_setup(self, paper_id: str) -> list[Step]:
        """Lists the due steps that a new run of the paper waits for before its setup."""
        rules = [*self.preparing.get(paper_id, ())]
        if paper_id in self._unfetched or paper_id in self._unmarked:
            rules.append("fetch")
        if paper_id in self.anchoring:
            rules.append("anchor")
        return [Step(rule, None, paper_id) for rule in rules]

    def shared_steps(self) -> Iterator[Step]:
        """Yields the due steps that the new runs and the chains wait for, some of them more than once."""
        marker = DataFolder(self.sweep.records_dir).image_built
        is_image_due = marker in self.stale or not os.path.exists(marker)
        starting = {run.paper for run in self.new}
        for paper_id in starting.union(chain.paper_id for chain in self.chains):
            for step in self.before_setup(paper_id):
                if paper_id in starting or step.rule not in ("anchor", "admit"):
                    yield step
            if (image := self.image_step(paper_id)) and (image.paper_id or is_image_due):
                yield image

    def image_step(self, paper_id: str) -> Step | None:
        """Returns the step that builds the paper's image, if it has one."""
        if paper_id in self.building:
            return Step("task_image", None, paper_id)
        return Step("image", None) if preparations.has_sweeps_image(self.sweep, paper_id) else None

    def chains_of(self, follow_up: FollowUp) -> list[Chain]:
        return [chain for chain in self.chains if chain.follow_up is follow_up]

    def _read(self, origin: str) -> None:
        sweep = self.sweep
        data = DataFolder(sweep.records_dir)
        storage.require_same_folders(sweep, origin)
        if problem := unfinished_renaming(data):
            refuse(origin, [problem])
        # The image rule asks an engine itself: that may be slow or down, and final runs don't need it.
        if is_engine(sweep.backend) or not Image.of(sweep).exists():
            self.stale.append(data.image_built)
        sources = self._for_each(sweep.papers, partial(self._settle_source, data))
        hashes = self._for_each(sources, lambda name: self._coefficients(data, name, sources[name]))
        if sweep.stop_when_settled:
            # This brings numpy, which no other plan should wait for.
            from sciworld_lib.report.settlement import spared_runs

            self.spared = set(spared_runs(sweep))
        taken = {name: _taken_names(data.paper(name)) for name in hashes}
        self.blank = {name for name, names in taken.items() if names == set()}
        for run in (run for run in sweep.runs() if run.paper in hashes and run not in self.spared):
            names = taken[run.paper]
            if names is not None and (not names or run.name.lower() not in names):
                self.open[run] = _NO_RECORD
                self.new[run] = None
                continue
            add = partial(self._add, data, run, sources[run.paper], hashes[run.paper])
            try:
                in_isolation(add)
            except Exception as error:
                self._set_aside(run, data.record(run), error)
        self._problems |= {one: one for one in Labels(sweep, self._pinned, self.open, sources).problems()}
        self._pinned.clear()
        for follow_up in follow_ups():
            self._add_chains(data, follow_up)
        self._for_each(self.working, partial(self._settle_task, data))
        self._settle_preparations(data)
        unbegun = {run for run, state in self.open.items() if not state.turns} - self.unread
        refuse(origin, [*self._problems.values(), *storage.lost_records(sweep, unbegun)])

    def _for_each(self, papers: Iterable[str], read: Callable[[str], _Result]) -> dict[str, _Result]:
        """Reads each paper, and leaves out one whose files can't be read."""
        found = {}
        for name in papers:
            try:
                found[name] = in_isolation(partial(read, name))
            except Exception as error:
                if isinstance(error, UserError) or self.sweep.only_admits:
                    raise
                self._leave_out(name, error)
        return found

    def _leave_out(self, paper_id: str, error: Exception) -> None:
        folder = DataFolder(self.sweep.records_dir).paper(paper_id).folder
        self.left_out[paper_id] = trouble_in(folder, error)
        self.open = {run: state for run, state in self.open.items() if run.paper != paper_id}
        self.chains = [chain for chain in self.chains if chain.paper_id != paper_id]
        self.new = {run: None for run in self.new if run.paper != paper_id}
        self.unfinished = [path for path in self.unfinished if not path.is_relative_to(folder)]
        self.specs.pop(paper_id, None)

    def _coefficients(self, data: DataFolder, name: str, source: str | None) -> str | None:
        """Returns the hash of the paper's coefficients, or one that fits no result if they are to change."""
        paper = self.sweep.papers[name]
        paper_folder = data.paper(name)
        if source and copies.has_new_coefficients(paper, paper_folder):
            change(partial(copies.copy_coefficients, paper, paper_folder))
            return "new"
        return scoring_hash(paper_folder)

    def _add(self, data: DataFolder, run: Run, source: str | None, coefficients: str | None) -> None:
        folder = data.record_path(run)
        if not (result := current_result(folder, coefficients)):
            self._add_open(run, data.record(run), source)
            return
        missing = {*VIEWS.values()}.difference(os.listdir(folder))
        self._pinned[run] = result["pinned"]
        self.final[run] = result["usage"]
        self.unfinished += [Path(folder, view) for view in missing]

    def _set_aside(self, run: Run, record: Record, error: Exception) -> None:
        """Leaves out a run that can't be read, unless its journal may be readable soon: then it waits."""
        hiccup = hiccup_in(error)
        if not hiccup or hiccup.filename != str(record.journal):
            self.damaged[run] = explained(record, error)
            return
        self.unread.add(run)
        self.open[run] = State()
        self.stale += map(record.view, VIEWS)
        self.unfinished.append(record.view("evaluate"))

    @property
    def working(self) -> list[str]:
        """Lists the papers whose scripts this call may run."""
        if self.sweep.only_admits:
            return list(self.sweep.papers)
        untested = (run.paper for run, state in self.open.items() if not state.tested)
        return list(dict.fromkeys([*untested, *(chain.paper_id for chain in self.chains)]))

    def is_new(self, run: Run) -> bool:
        return run in self.open and not self.open[run].has_begun

    def _settle_source(self, data: DataFolder, paper_id: str) -> str | None:
        """Returns the source's pin, or None while it has yet to be fetched."""
        paper = self.sweep.papers[paper_id]
        paper_folder = data.paper(paper_id)
        source = Source(paper_folder.source)
        difference = copies.difference(paper, source) if source.exists else None
        if source.exists and not difference and not needs_new_anchor(self.sweep, paper, paper_folder):
            if not paper_folder.fetched.exists():
                self._unmarked.add(paper_id)
            return source.pin
        if difference and (problem := source_problem(data, paper_id, difference)):
            self._problems[paper_id] = problem
        else:
            self.stale.append(paper_folder.fetched)
            self._unfetched.add(paper_id)
        return None

    def _add_chains(self, data: DataFolder, follow_up: FollowUp) -> None:
        for (paper_id, subject), planned in follow_up.subjects(self.sweep).items():
            if not (runs := [run for run in planned if run not in self.spared]):
                continue
            # No choice can be made among runs while one of them is in doubt.
            if paper_id in self.left_out or any(run in self.damaged or run in self.unread for run in runs):
                continue
            try:
                rules = in_isolation(partial(self._due_rules, data, follow_up, runs))
            except Exception as error:
                reason = trouble_in(data.paper(paper_id).folder, error)
                self.left_out[f"The {follow_up.noun} of {paper_id}/{subject}"] = reason
                continue
            if rules:
                chain = Chain(follow_up, self.sweep, paper_id, subject, runs, rules)
                self.chains.append(chain)
                self.stale += map(chain.marker, rules)

    def _due_rules(self, data: DataFolder, follow_up: FollowUp, runs: list[Run]) -> list[str]:
        if len(runs) > 1 and any(run in self.open for run in runs):
            return follow_up.due(self.sweep, None)
        run = runs[0] if runs[0] in self.open else follow_up.choose(self.sweep, runs)
        if not run:
            return []
        rules = follow_up.due(self.sweep, data.record(run))
        if rules and run in self.final:
            self._problems |= {
                one: one for one in follow_up.obstacles(self.sweep, run, data.record(run), rules)
            }
        return rules

    def _settle_task(self, data: DataFolder, name: str) -> None:
        paper = self.sweep.papers[name]
        paper_folder = data.paper(name)
        is_unfetched = name in self._unfetched
        spec = spec_of(paper.path if is_unfetched else None, paper_folder.source)
        if spec.format:
            self.specs[name] = spec
        # A broken task must not set off the build of the sweep's image.
        is_broken = is_unfetched and not spec.format and paper.path and format_of(Path(paper.path))
        if is_broken or is_own(self.sweep, paper, bool(spec.recipe)):
            self.building.add(name)
            self.stale.append(paper_folder.image_built)
        if is_broken or (spec.format and (is_unfetched or lacks_anchor(Source(paper_folder.source)))):
            self.anchoring.add(name)
            self.stale.append(paper_folder.anchored)

    def _settle_preparations(self, data: DataFolder) -> None:
        sweep = self.sweep
        waiting = {run.paper for run, state in self.open.items() if not state.has_begun}
        # No setup leads to the rules that these need.
        relying = {run.paper for run, state in self.open.items() if state.has_begun and not state.tested}
        relying |= set(self.working) - waiting

        examined = set(self.working[:EXAMINED_PAPERS])

        def due_rules(paper: str) -> set[str]:
            if paper in self._unfetched:
                if paper in examined or paper in self.anchoring:
                    return preparations.due_once_fetched(sweep, paper)
                return set(preparations.RULES)
            has_new_runs = paper in waiting or sweep.only_admits
            return preparations.due(sweep, data.paper(paper), paper, has_new_runs=has_new_runs)

        self.preparing = self._for_each(self.working, due_rules)
        for paper, due in self.preparing.items():
            if paper in self.blank and paper not in relying:
                continue
            markers = [preparations.marker(data.paper(paper), rule) for rule in due]
            self.stale += markers
            if paper in relying:
                self.unfinished += markers
        for run, state in self.open.items():
            if state.setup and not state.has_begun and self.preparing[run.paper]:
                self.stale.append(data.record(run).view("setup"))

    def _add_open(self, run: Run, record: Record, source: str | None) -> None:
        """Adds a run that is not final. It reads everything first, so an error leaves the plan unchanged."""
        if not record.folder.exists() and not os.path.lexists(record.workspace):
            self.open[run] = _NO_RECORD
            self.new[run] = None
            return
        # The views are listed first, since a live job writes its journal first and the view second.
        views = [phase for phase in VIEWS if record.view(phase).exists()]
        state = sound_state(record)
        # Snakemake reads this note for each job of the run, and would start no job at all if that failed.
        MemoryNote.read(record)
        is_set_up = not pins.needs_setup(state, pins.setup_inputs(self.sweep, run, record, source))
        if state.setup and state.has_begun:
            self._pinned[run] = state.setup["run"]["pinned"]
        if state.setup and state.has_begun and not state.tested:
            for obstacle in pins.obstacles(self.sweep, record, state):
                way_out = "Undo that, or archive the open runs with `sw redo`."
                # Obstacles that begin alike are of one kind, and one run is named for each kind.
                self._problems.setdefault(obstacle[:20], f"{run} has begun, but {obstacle}. {way_out}")
        self.open[run] = state
        if not state.setup and not views:
            self.new[run] = None
            return
        for phase in VIEWS:
            is_done = is_set_up and phase != "evaluate" and state.is_complete(phase)
            if is_done and phase not in views:
                self.unfinished.append(record.view(phase))
            elif not is_done and phase in views:
                self.stale.append(record.view(phase))
        self.unfinished.append(record.view("evaluate"))


def _taken_names(paper_folder: PaperFolder) -> set[str] | None:
    """Lists the names that a paper's records and workspaces have, or None if each must be looked for.

    They are in lower case, since some file systems know no other.
    """
    names: set[str] = set()
    try:
        for folder in (paper_folder.records, paper_folder.workspaces):
            with suppress(FileNotFoundError):
                names.update(map(str.lower, in_isolation(partial(os.listdir, folder))))
    except OSError:
        return None
    return names
