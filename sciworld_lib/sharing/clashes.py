"""Finds the labels and papers that would mean two things if another sweep's runs were merged."""

import json
import os
from collections.abc import Iterator

from sciworld_lib.agents.definition.digests import Files
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.deferral import deferring
from sciworld_lib.measure.judging.assessors import judge_changes
from sciworld_lib.records.events import Pinned, Setup
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.records.state import State
from sciworld_lib.runs import pins
from sciworld_lib.sharing.others import Other
from sciworld_lib.tasks.sources import copies
from sciworld_lib.tasks.sources.edits import GIVEN, SCORES, versions_of
from sciworld_lib.tasks.sources.source import OWN, Source, coefficients_hash
from sciworld_lib.text import some

_PARTS = {
    "train": "visible evaluator",
    "test": "held-out evaluator",
    SCORES: "published scores",
    GIVEN: "briefing or method",
}


def problems(sweep: Sweep, other: Other, states: dict[Run, State]) -> Iterator[str]:
    """`states` are those of the other sweep's final runs."""
    setups = {run: state.setup for run, state in states.items() if state.setup}
    for label in dict.fromkeys(run.agent for run in setups):
        own = {_definition(setup): setup for run, setup in setups.items() if run.agent == label}
        if changes := [change for setup in own.values() for change in _agent_changes(sweep, label, setup)]:
            yield (
                f"The label {label} means another agent there: {some(changes, 4)}. Give one side's runs a "
                f"new label, with `sw rename {label} NEW` in that project."
            )
    for paper_id in dict.fromkeys(run.paper for run in setups):
        own_setups = [setup for run, setup in setups.items() if run.paper == paper_id]
        if problem := next(_paper_problems(sweep, other, paper_id, own_setups), None):
            yield problem
    yield from dict.fromkeys(filter(None, (_judges_problem(sweep, setup) for setup in setups.values())))


def _judges_problem(sweep: Sweep, setup: Setup) -> str:
    pinned = setup["run"]["pinned"].get("judge")
    if not pinned or not (changes := judge_changes(sweep.judge, pinned)):
        return ""
    if not sweep.judge:
        keys = f"model: {pinned['model']}, temperature: {pinned['temperature']:g}"
        return f"A model has judged runs there. Give your sweep file the same one: `judge: {{{keys}}}`."
    return f"Another judge has labelled runs there: {some(changes, 3)}. Two judges can't share a table."


def warnings(sweep: Sweep, other: Other, states: dict[Run, State]) -> Iterator[str]:
    for paper_id in dict.fromkeys(run.paper for run in states):
        ours = DataFolder(sweep.records_dir).paper(paper_id)
        has_only_theirs = _own_hash(other.data.paper(paper_id)) and not _own_hash(ours)
        if has_only_theirs and Source(ours.source).exists:
            yield f"The other sweep has calibrated {paper_id}. That stays there; `sw calibrate` does it here."


def _definition(setup: Setup) -> str:
    pinned = setup["run"]["pinned"]
    return json.dumps([pinned["agent"], pinned.get("definition")], sort_keys=True)


def _agent_changes(sweep: Sweep, label: str, setup: Setup) -> Iterator[str]:
    """Says how the label's agent here differs from that of a run there, which the word `was` stands for."""
    if label in sweep.agents:
        yield from pins.agent_changes(sweep, label, setup["run"]["pinned"])
    if ours := _setup_here(sweep, label):
        theirs = setup["run"]["pinned"]
        if label not in sweep.agents and _settings(ours["run"]["pinned"]) != _settings(theirs):
            yield "runs that have left your sweep file have that label, with other settings"
        # An earlier release pinned no files.
        if "definition" in theirs and "definition" in ours["run"]["pinned"]:
            yield from _differing(ours["files"], setup["files"])
    elif label in sweep.agents and not pins.has_same_files(sweep, label, setup["run"]["pinned"]):
        yield from _differing(sweep.agent_files[label], setup["files"])


def _settings(pinned: Pinned) -> tuple[object, object]:
    return pinned["agent"], pinned["definition"]["settings"] if "definition" in pinned else {}


def _setup_here(sweep: Sweep, label: str) -> Setup | None:
    """Returns the setup of a run that has begun under the label, whether or not the sweep file has it."""
    data = DataFolder(sweep.records_dir)
    states = (read_state(data.record(run).journal) for run in data.recorded_runs() if run.agent == label)
    return next((state.setup for state in states if state.has_begun), None)


def _differing(ours: Files, theirs: Files) -> Iterator[str]:
    """A file with the same name and content is the same, wherever it lies."""
    one, other = (
        {(os.path.basename(path), digest) for path, digest in side.items()} for side in (ours, theirs)
    )
    for name in sorted({name for name, _ in one ^ other}):
        yield f"its file {name} differs"


def _paper_problems(sweep: Sweep, other: Other, paper_id: str, setups: list[Setup]) -> Iterator[str]:
    ours = DataFolder(sweep.records_dir).paper(paper_id)
    theirs = other.data.paper(paper_id)
    paper = sweep.papers.get(paper_id)
    leave_out = f"Or leave {paper_id} out of a copy of their sweep file, and merge that file."
    if not Source(theirs.source).exists:
        yield f"The other sweep has lost the source of {paper_id}, {theirs.source}. Put it back. {leave_out}"
    if changes := [*_source_changes(paper, ours, theirs), *_key_changes(sweep, paper_id, setups)]:
        yield (
            f"{paper_id} is another paper there: {some(changes, 4)}. Two versions can't share a table. "
            f"If a copy was mended, make the same edit in the other. {leave_out}"
        )
    if _has_other_coefficients(paper, ours, theirs):
        yield (
            f"{paper_id} has other coefficients there. They change no measurement, so choose one set, "
            f"and give both sweeps the same files. Yours are in {ours.coefficients}, and theirs in "
            f"{theirs.coefficients}."
        )


def _source_changes(paper: Paper | None, ours: PaperFolder, theirs: PaperFolder) -> Iterator[str]:
    here = Source(ours.source)
    there = Source(theirs.source)
    if not here.exists:
        with deferring():
            difference = paper and copies.difference(paper, there)
        if difference:
            yield difference
    elif here.pin != there.pin:
        yield f"its source is {(there.pin or 'unknown')[:12]}, and yours is {(here.pin or 'unknown')[:12]}"
    else:
        versions = versions_of(there)
        yield from (
            f"its {_PARTS[part]} differs" for part, own in versions_of(here).items() if own != versions[part]
        )


def _key_changes(sweep: Sweep, paper_id: str, setups: list[Setup]) -> list[str]:
    if paper_id not in sweep.papers:
        return []
    changes = (pins.key_changes(sweep, paper_id, setup["run"]["pinned"]) for setup in setups)
    return list(dict.fromkeys(change for own in changes for change in own))


def _has_other_coefficients(paper: Paper | None, ours: PaperFolder, theirs: PaperFolder) -> bool:
    if not Source(ours.source).exists:
        return bool(paper and copies.has_new_coefficients(paper, theirs))
    published = {coefficients_hash(one.coefficients, with_own=False) for one in (ours, theirs)}
    return len(published) > 1 or len({_own_hash(ours), _own_hash(theirs)} - {None}) > 1


def _own_hash(paper_folder: PaperFolder) -> str | None:
    return coefficients_hash(paper_folder.coefficients / OWN)
