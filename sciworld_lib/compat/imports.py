"""Copies a run of `sw` 0.3 into a sweep, as one whose main phase is over. The original is only read."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.cluster import site
from sciworld_lib.compat.sessions import holder
from sciworld_lib.compat.statuses import says_done
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import Pause, RunError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.files.clones import clone_tree
from sciworld_lib.images.image import ensure_image
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import MainEnded, TurnBegan, TurnEnded, UsageSoFar
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import VIEWS, DataFolder, Record
from sciworld_lib.records.lease import Busy, Lease
from sciworld_lib.records.turns import Usage
from sciworld_lib.runs.phases.dispatch import converse
from sciworld_lib.runs.phases.runner import run_phase
from sciworld_lib.runs.phases.setup import setup_event
from sciworld_lib.runs.preparation.on_demand import prepare
from sciworld_lib.runs.purges import take_inventory
from sciworld_lib.sandboxes.backends import BACKENDS, share_packages
from sciworld_lib.scoring.scores import number
from sciworld_lib.sweep import storage
from sciworld_lib.sweep.controls import holding
from sciworld_lib.tasks.catalogue import Catalogue
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.sources import copies
from sciworld_lib.tasks.sources.source import Source

# The copy leaves out logins, and bytecode that names the old path.
_LEFT_BEHIND = {".claude", ".claude.json", ".codex", "__pycache__"}


def import_run(sweep: Sweep, workspace: Path, label: str | None, seed: int | None) -> Run:
    original = Record.beside(workspace)
    described = _describe(original)
    paper_id = described["arxiv_id"]
    mode = described["mode"]
    for key, value, known in (("papers", paper_id, sweep.papers), ("modes", mode, sweep.modes)):
        if value not in known:
            raise UserError(f"The run is of {value}, which is not among the sweep's {key}. Add it there.")
    if not share_packages(described["backend"], sweep.backend):
        raise UserError(
            f"The run's packages were installed with the backend {described['backend']} and won't work with "
            f"{sweep.backend}. Import it into a sweep with that backend."
        )
    agent = _agent(sweep, described, label)
    with holding(DataFolder(sweep.records_dir)):
        storage.link(sweep, "the sweep")
        run = _free_run(sweep, workspace, Run(paper_id, agent.label, mode, 0), seed)
        _check_source(sweep, paper_id, Source(original.paper.source))
        _copy_run(sweep, run, original, described)
    return run


def measure(sweep: Sweep, run: Run) -> dict[str, Any]:
    """Measures the run and returns its result.json. If this fails, the sweep's next call tries again."""
    record = DataFolder(sweep.records_dir).record(run)
    site.enter(sweep)
    ensure_image(sweep)
    try:
        prepare(sweep, record.paper, run.paper, read_state(record.journal))
        for phase in VIEWS:
            run_phase(sweep, run, record, phase)
    except (Busy, Pause, RunError) as error:
        raise UserError(f"It was not measured: {error}. The sweep's next call tries again.") from None
    return read_json(record.view("evaluate"))


def _describe(original: Record) -> dict[str, Any]:
    """Returns what `sw` 0.3 stored about the run, and refuses one that can't be imported."""
    workspace = original.workspace
    described = read_json(original.view("setup"))
    if original.journal.exists():
        raise UserError(f"{workspace} was not made by sw 0.3. Only such runs can be imported.")
    if not workspace.is_dir() or not all(described.get(key) for key in ("arxiv_id", "mode", "backend")):
        raise UserError(f"{original.view('setup')} describes no run. Give the workspace of a run of sw 0.3.")
    if who := holder(original):
        raise UserError(f"{workspace} is in use by {who}. Let it finish first.")
    if not says_done(workspace):
        raise UserError(f"The agent of {workspace} never said that it was done. Finish the run with sw 0.3.")
    return described


def _agent(sweep: Sweep, described: dict[str, Any], label: str | None) -> Agent:
    """Finds the sweep's agent for the run. Only the user can say which model a default was."""
    cli = described.get("agent")
    model = described.get("model")
    plain = (a for a in sweep.agents.values() if not (a.strategy or a.memory or a.skills or a.mcp))
    fitting = [a for a in plain if a.cli == cli and model in (None, a.model)]
    chosen = [agent for agent in fitting if agent.label == label or (model and not label)]
    if len(chosen) == 1:
        return chosen[0]
    labels = " or ".join(agent.label for agent in fitting)
    fix = (
        f"Give --agent {labels}"
        if fitting
        else "Add such an agent to the sweep, with no strategy, memory, skills or mcp"
    )
    raise UserError(f"The run is of {cli} with {model or 'its default model'}. {fix}.")


def _free_run(sweep: Sweep, workspace: Path, like: Run, seed: int | None) -> Run:
    """Returns the run with the given seed, or with the first that has not begun."""
    data = DataFolder(sweep.records_dir)
    for record in data.paper(like.paper).every_record():
        imported = read_state(record.journal).imported
        if imported and imported["workspace"] == str(workspace):
            raise UserError(
                f"{workspace} is already in the sweep, as {record.workspace.name}. Run the sweep."
            )
    if seed is not None and seed not in sweep.seeds:
        raise UserError(f"The sweep has no seed {seed}. Add it to seeds.")
    seeds = sweep.seeds if seed is None else [seed]
    for run in (like._replace(seed=one) for one in seeds):
        record = data.record(run)
        is_foreign = record.workspace.exists() and not record.journal.exists()
        if not (is_foreign or holder(record) or read_state(record.journal).has_begun):
            return run
    raise UserError(f"{run} has begun, and no other seed is free. Add a seed, or use `sw redo`.")


def _check_source(sweep: Sweep, paper_id: str, theirs: Source) -> None:
    """Refuses a run of another source than the sweep's. A sweep that has none gets the run's commit."""
    paper = sweep.papers[paper_id]
    paper_folder = DataFolder(sweep.records_dir).paper(paper_id)
    ours = Source(paper_folder.source)
    commit = theirs.origin.get("commit")
    if not theirs.exists:
        raise UserError(f"The run's source, {theirs.root}, is gone, so its commit is unknown. Put it back.")
    catalogue = Catalogue(sweep.org, sweep.project)
    if not ours.exists:
        pinned = paper if paper.path else replace(paper, commit=paper.commit or commit)
        copies.fetch(pinned, catalogue, paper_folder.source, paper_folder.coefficients)
    copies.add_coefficients(paper, catalogue, paper_folder)
    copies.copy_coefficients(paper, paper_folder)
    own_commit = ours.origin.get("commit")
    if commit and own_commit:
        if commit != own_commit:
            raise UserError(
                f"The run worked on commit {commit[:12]} of {paper_id}, and the sweep has {own_commit[:12]}. "
                f"Import it into a sweep whose paper has `commit: {commit}`."
            )
    elif ours.content_hash() != theirs.content_hash():
        raise UserError(
            f"{theirs.root} and {ours.root} differ. Import the run into a sweep of its own source."
        )


def _copy_run(sweep: Sweep, run: Run, original: Record, described: dict[str, Any]) -> None:
    record = DataFolder(sweep.records_dir).record(run)
    record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lease(record.lease) as lease:
        attempt = Attempt(record, lease, None)
        with attempt.working_on("setup"):
            if attempt.state.setup:
                # Its workspace is about to go. If this is cut short, the sweep builds it again.
                attempt.append({**attempt.state.setup, "inputs": ""})
            setup = setup_event(converse(sweep, run, attempt, "setup").sandbox, run, record)
            guarded.remove(record.workspace)
            clone_tree(original.workspace, record.workspace, frozenset(_LEFT_BEHIND))
            if not BACKENDS[sweep.backend].remaps_paths:
                old_homes = {str(original.workspace), str(described.get("workspace") or original.workspace)}
                move_home(record.workspace, old_homes)
            if original.log.exists():
                shutil.copyfile(original.log, record.log)
            take_inventory(record)
            ended: MainEnded = {
                "event": "main_ended",
                "outcome": "finished",
                "reason": "imported from sw 0.3",
            }
            attempt.append(
                {
                    "event": "imported",
                    "workspace": str(original.workspace),
                    "events": [setup, *_usage_events(original), ended],
                }
            )


def _usage_events(original: Record) -> list[TurnBegan | UsageSoFar | TurnEnded]:
    """Returns one turn with the run's usage. `sw` stores an unknown cost as 0, as for Codex or a kill."""
    stats = read_json(original.stats).get("cumulative_stats") or {}
    names = ("input_tokens", "output_tokens", "num_turns", "duration_s", "cost_usd")
    tokens_in, tokens_out, requests, seconds, usd = (number(stats.get(name)) or 0 for name in names)
    usage = Usage(int(tokens_in), int(tokens_out), requests=int(requests), usd=usd or None)
    return [
        {"event": "turn", "turn": 1, "phase": "main", "purpose": "work"},
        {"event": "usage", "turn": 1, "usage": usage.counts(), "seconds": seconds},
        {"event": "turn_ended", "turn": 1, "ending": "finished"},
    ]
