"""Refuses a config in which a name would mean two things, or in which paid runs have lost their name."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from sciworld_lib.agents.definition.digests import Files, changed_files, digest_of
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.circumstances import circumstances_of
from sciworld_lib.records.events import Pinned
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.results import backed_result
from sciworld_lib.records.state import State
from sciworld_lib.runs import circumstances, pins
from sciworld_lib.tasks.sources.copies import difference
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import some

_Result = TypeVar("_Result")


def unfinished_renaming(data: DataFolder) -> str | None:
    """Says how to go on, if `sw rename` was cut short."""
    if intent := read_json(data.renaming):
        return f"A renaming was cut short. Finish it with `sw rename {intent['old']} {intent['new']}`."
    return None


class Labels:
    """Compares the config with the pins of the `begun` runs. `sources` has the pins of today's papers."""

    def __init__(
        self,
        sweep: Sweep,
        begun: dict[Run, Pinned],
        open_runs: dict[Run, State],
        sources: dict[str, str | None],
    ) -> None:
        self._sweep = sweep
        self._begun = begun
        self._sources = sources
        self._data = DataFolder(sweep.records_dir)
        self._unfinished = {run: state for run, state in open_runs.items() if not state.tested}
        self._new = {run for run, state in open_runs.items() if not state.has_begun}

    def problems(self) -> list[str]:
        found = [*self._changed_agents(), *self._changed_papers()]
        return found or [*self._relabelled_agents(), *self._renamed_papers()]

    @cached_property
    def _unplanned(self) -> list[Run]:
        """Lists the runs that have a record and are not in the config. They matter only to new ones."""
        if not self._new:
            return []
        planned = set(self._sweep.runs())
        return [run for run in self._data.recorded_runs() if run not in planned]

    @cached_property
    def _binding(self) -> list[tuple[Run, Pinned]]:
        """Lists the runs that have begun, and to whose pins the config is held."""
        starting = {run.agent for run in self._new}
        runs = list(self._begun.items())
        for run in self._unplanned:
            # An earlier release let a label go on to mean something else, once its runs had left the config.
            if run.agent in starting and (pinned := self._pins_of(run)) and "definition" in pinned:
                runs.append((run, pinned))
        return runs

    @cached_property
    def _definitions(self) -> dict[str, list[tuple[Run, Pinned]]]:
        """Has, by label, one run for each definition with which any began. Mostly there is one."""
        found: dict[str, list[tuple[Run, Pinned]]] = {}
        for run, pinned in self._binding:
            known = found.setdefault(run.agent, [])
            if not any(_has_same_agent(pinned, other) for _, other in known):
                known.append((run, pinned))
        return found

    def _changed_agents(self) -> Iterator[str]:
        for label, definitions in self._definitions.items():
            for run, pinned in definitions:
                changes = self._changes(label, run, pinned)
                if changes and not self._is_retired(label, run, pinned):
                    yield f"{run} has begun, but {some(changes, 4)}. {self._way_out(label, run, pinned)}"
                    break

    def _changes(self, label: str, run: Run, pinned: Pinned) -> list[str]:
        """Says how the config's agent of that label differs from the one with which the run began."""
        sweep = self._sweep
        found = list(pins.agent_changes(sweep, label, pinned))
        if pins.has_same_files(sweep, label, pinned):
            return found
        if (files := self._files_of(run, pinned)) is None:
            return [*found, "its agent's files differ, and its journal can't be read to tell which"]
        return [*found, *pins.file_changes(sweep, label, files, self._last_work)]

    def _is_retired(self, label: str, run: Run, pinned: Pinned) -> bool:
        """Says whether the label has no work left, and its files are gone or have become another label's."""
        sweep = self._sweep
        has_work = any(one.agent == label for one in self._unfinished)
        if has_work or any(pins.agent_changes(sweep, label, pinned)):
            return False
        if (pinned_files := self._files_of(run, pinned)) is None:
            return True
        handed_on = {name for other, files in sweep.agent_files.items() if other != label for name in files}
        changed = changed_files(sweep, pinned_files, sweep.agent_files[label], self._last_work)
        return all(name in handed_on or not (sweep.project / name).exists() for name in changed)

    def _way_out(self, label: str, run: Run, pinned: Pinned) -> str:
        for other in self._sweep.agents:
            if other == label or self._changes(other, run, pinned):
                continue
            if other not in self._definitions:
                return f"Its agent is now agents.{other}. To move its runs, use `sw rename {label} {other}`."
            if any(self._changes(other, *definition) for definition in self._definitions[other]):
                return (
                    f"Its agent is now agents.{other}. To swap two labels, use `sw rename` three times, "
                    "by way of a third label."
                )
        return (
            "Undo that, use a new name for the new version, "
            f"or archive the runs with `sw redo --agent {label}`."
        )

    def _changed_papers(self) -> Iterator[str]:
        checked: dict[str, list[tuple[Any, ...]]] = {}
        for run, pinned in self._begun.items():
            known = checked.setdefault(run.paper, [])
            own = (pinned["source"], pinned.get("paper"), pinned.get("judge"))
            if own in known:
                continue
            known.append(own)
            if changes := list(pins.paper_changes(self._sweep, run.paper, pinned, self._sources[run.paper])):
                yield (
                    f"{run} has begun, but {some(changes)}. Undo that, use a new name for the new version, "
                    f"or archive the runs with `sw redo --paper {run.paper}`."
                )

    def _relabelled_agents(self) -> Iterator[str]:
        """Finds a new label that would repeat the runs of one that has left the config, unchanged."""
        fresh = [label for label in self._sweep.agents if label not in self._definitions]
        settled: set[tuple[str, str]] = set()
        for run in self._unplanned:
            if run.agent in self._sweep.agents:
                continue
            for label in fresh:
                twin = run._replace(agent=label)
                is_due = twin in self._new and (run.agent, label) not in settled
                if not is_due or not (pinned := self._pins_of(run)):
                    continue
                settled.add((run.agent, label))
                if not self._changes(label, run, pinned) and self._has_same_circumstances(run, twin):
                    yield (
                        f"agents.{label} is the agent whose runs have the label {run.agent}, such as {run}, "
                        "and they would be paid for again. To keep them, use "
                        f"`sw rename {run.agent} {label}`, or call it {run.agent} in the config. "
                        "To run it again, keep both labels in the config."
                    )

    def _renamed_papers(self) -> Iterator[str]:
        """Finds a new paper id that would repeat the runs of one that has left the config, unchanged."""
        sweep = self._sweep
        left = [run for run in self._unplanned if run.paper not in sweep.papers]
        if not left:
            return
        fresh = sweep.papers.keys() - {run.paper for run in self._begun}
        by_origin: dict[tuple[str, ...], list[str]] = {}
        for name in sorted(fresh):
            by_origin.setdefault(self._origin_of(name), []).append(name)
        for old in dict.fromkeys(run.paper for run in left):
            source = Source(self._data.paper(old).source)
            runs = [run for run in left if run.paper == old]
            origins = _unless_damaged(partial(_origins_of, source)) or ()
            for name in (name for origin in origins for name in by_origin.get(origin, ())):
                if run := _unless_damaged(partial(self._repeated_on, name, runs, source)):
                    yield (
                        f"{name} is the paper whose runs have the id {old}, such as {run}, and they "
                        f"would be paid for again. To keep them, give it `id: {old}`. To run it again, "
                        f"archive them with `sw redo --paper {old}`."
                    )
                    break

    def _origin_of(self, name: str) -> tuple[str, ...]:
        paper = self._sweep.papers[name]
        if not paper.path:
            return "git", paper.git or ""
        # Hashing every new folder would be slow, so its briefing picks those that could be the same.
        briefing = _unless_damaged(partial(Source(Path(paper.path)).text, "briefing/problem.md"))
        return "briefing", briefing or paper.path

    def _repeated_on(self, name: str, runs: list[Run], source: Source) -> Run | None:
        paper = self._sweep.papers[name]
        for run in runs:
            twin = run._replace(paper=name)
            if twin in self._new and (pinned := self._pins_of(run)):
                is_same = pinned.get("paper", paper.pins) == paper.pins
                is_same = is_same and not difference(paper, source, under_any_id=True)
                return run if is_same and self._has_same_circumstances(run, twin) else None
        return None

    def _has_same_circumstances(self, run: Run, twin: Run) -> bool:
        """Says whether the twin gets what the run had, or what the last call would have given it."""
        now = _settings(self._sweep, twin)
        last = self._last_sweep
        was_in_last = bool(last and run.agent in last.agents and run.paper in last.papers)
        if last and was_in_last and _settings(last, run) == now:
            return True

        def had_others() -> bool:
            state = read_state(self._data.record(run).journal)
            if was_in_last and (not state.setup or state.setup.get("has_inferred_circumstances")):
                return True
            had = circumstances_of(state)
            return any(had[name][-1] != value for name, value in now.items() if name in had)

        # A record that can't say what it had must not be paid for again either.
        return not _unless_damaged(had_others)

    @cached_property
    def _last_sweep(self) -> Sweep | None:
        return _unless_damaged(partial(Sweep.load, self._data.latest_config))

    @cached_property
    def _last_work(self) -> float:
        """Gives the last time at which an agent may have written files. A killed turn has no known end."""
        if any(not turn.ending for state in self._unfinished.values() for turn in state.turns.values()):
            return math.inf
        records = (*map(self._data.record, self._data.recorded_runs()), *self._data.archived_records())
        times = (_unless_damaged(partial(os.path.getmtime, record.journal)) for record in records)
        return max(filter(None, times), default=0.0)

    def _pins_of(self, run: Run) -> Pinned | None:
        """Returns the pins of a run that has begun, unless it is a single run's."""
        record = self._data.record(run)

        def read() -> Pinned | None:
            if record.launch("json").exists():
                return None
            if result := backed_result(str(record.folder)):
                return result["pinned"]
            state = read_state(record.journal)
            return state.setup["run"]["pinned"] if state.setup and state.has_begun else None

        return _unless_damaged(read)

    def _files_of(self, run: Run, pinned: Pinned) -> Files | None:
        """Returns the files with which the run began. Any run with the same pins can tell them."""
        for one in (run, *(other for other, own in self._binding if _has_same_agent(own, pinned))):
            state = _unless_damaged(partial(read_state, self._data.record(one).journal))
            files: Files = state.setup["files"] if state and state.setup else {}
            if digest_of(files) == pinned["definition"]["files"]:
                return files
        return None


def _unless_damaged(read: Callable[[], _Result]) -> _Result | None:
    """Returns None for a record that can't be read or makes no sense, since it must stop no other run."""
    with suppress(Exception):
        return in_isolation(read)
    return None


def _has_same_agent(one: Pinned, other: Pinned) -> bool:
    return bool(one["agent"] == other["agent"] and one.get("definition") == other.get("definition"))


def _origins_of(source: Source) -> list[tuple[str, ...]]:
    """Lists the values of `_origin_of` that a paper with this source could have."""
    origin = source.origin
    if url := origin.get("clone_url"):
        return [("git", url)]
    return [("briefing", source.text("briefing/problem.md")), ("briefing", origin.get("folder") or "")]


def _settings(sweep: Sweep, run: Run) -> dict[str, str]:
    found = circumstances.of_prompts(sweep, run, Mask()) | circumstances.of_config(sweep, run)
    return found | circumstances.of_servers(sweep, sweep.agents[run.agent])
