"""The setup phase, which makes a run's workspace, prompts and pins."""

import time
from typing import cast

from sciworld_lib import __version__
from sciworld_lib.agents import memory
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.definition.digests import keep_copies
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.measure.judging.assessors import pin_of
from sciworld_lib.measure.submission import Fingerprint
from sciworld_lib.records.events import FORMAT, Pinned, RunFacts, Setup
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.runs import circumstances, pins, purges
from sciworld_lib.runs.admission import verdict
from sciworld_lib.runs.preparation import on_demand
from sciworld_lib.runs.preparation.judge import try_judge
from sciworld_lib.runs.prompt import render_prompts
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.container import Container
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads
from sciworld_lib.tasks.sources import leaks
from sciworld_lib.tasks.sources.edits import GIVEN, record_edits
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.repository import describe_gaps
from sciworld_lib.tasks.sources.source import Source, coefficients_hash
from sciworld_lib.tasks.workspace import data_for_journal, new_options, set_up_workspace


def set_up(conversation: Conversation) -> None:
    attempt = conversation.attempt
    run = conversation.run
    if attempt.state.has_begun:
        raise HarnessError("the journal has turns but no setup, so it is damaged; use sw redo", retry=False)
    sweep = conversation.sandbox.sweep
    paper_folder = attempt.record.paper
    is_control = conversation.agent.abilities.is_papers_method
    conversation.source.measurable_anchor()
    # A single run has no `submission` with which to settle whose a file is.
    if not sweep.is_single_run and not is_control:
        ownership(conversation.source).require_decided()
    on_demand.prepare(sweep, paper_folder, run.paper)
    try_judge(sweep, paper_folder)
    if conversation.sandbox.is_searching:
        conversation.sandbox.make_referees_data()
    options = new_options(sweep, paper_folder, run.paper, run.mode, is_control=is_control)
    conversation.sandbox, left_out = set_up_workspace(
        paper_folder, conversation.sandbox, options, run.mode, is_control=is_control
    )
    event = setup_event(conversation.sandbox, run, attempt.record)
    _add_doubts(event, sweep, paper_folder, run)
    event["data"] = data_for_journal(paper_folder, conversation.sandbox, options)
    for path in left_out:
        attempt.log.note(f"{path} is a link to a file that the agent must not see, and was left out.")
    if conversation.agent.memory and "taught_by" not in event:
        attempt.log.note("The agent's memory has no lesson from another paper, so this run gets none.")
    keep_copies(sweep, event["files"])
    # A task that the judge scores may have no method's files to compare.
    if options.has_method and not is_control and not conversation.sandbox.spec.is_scored_by_judge:
        event["fingerprint"] = Fingerprint(conversation.source, conversation.sandbox).taken()
    purges.take_inventory(attempt.record)
    attempt.append(event)


def _add_doubts(event: Setup, sweep: Sweep, paper_folder: PaperFolder, run: Run) -> None:
    """Adds all that is known to be amiss with the paper, which the run's result repeats."""
    if admitted := verdict.passed(sweep, paper_folder, run.paper):
        if admitted.distance:
            event["distance"] = admitted.distance
        if leak := admitted.leak(run.mode):
            event["leak"] = leak
        return
    source = Source(paper_folder.source, sweep.papers[run.paper].submission)
    failure = software.failure_of(sweep, paper_folder, run.paper)
    doubts = [
        failure and f"it was measured with its own packages, as {failure}",
        describe_gaps(source),
        *downloads.passed_over(paper_folder),
    ]
    if any(doubts):
        event["doubts"] = list(filter(None, doubts))
    # With no admission, only the files' names and contents can show that answers are visible.
    if shown := leaks.leaks(source, paper_folder, "improve"):
        event["leak"] = shown[0]


def setup_event(sandbox: Sandbox, run: Run, record: Record) -> Setup:
    """Makes the event, as far as it does not depend on the workspace."""
    sweep = sandbox.sweep
    source = Source(record.paper.source)
    agent = sweep.agents[run.agent]
    pinned: Pinned = {
        "source": source.pin,
        "coefficients": coefficients_hash(record.paper.coefficients),
        "image": sandbox.image.short_name if isinstance(sandbox, Container) else None,
        "agent": sweep.pinned_agent(run.agent),
        "definition": pins.definition(sweep, run.agent),
    }
    if not agent.abilities.is_papers_method:
        pinned["paper"] = sandbox.paper.pins
    if sweep.judge and (judged := source.spec.judged):
        pinned["judge"] = pin_of(sweep.judge, judged["name"])
    facts: RunFacts = {
        "format": FORMAT,
        "arxiv_id": run.paper,
        "run_name": record.folder.name,
        "mode": run.mode,
        "agent": agent.cli,
        "label": run.agent,
        "seed": run.seed,
        "model": agent.model,
        "tag": f"s{run.seed}",
        "backend": sweep.backend,
        "session_manager": None,
        "session": None,
        "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "sciworld": __version__,
        "pinned": pinned,
    }
    of_the_paper = {"given_files": f"version {record_edits(record.paper).current[GIVEN][:6]}"}
    lessons, taught_by = memory.given(sweep, run, source.pin)
    event: Setup = {
        "event": "setup",
        "run": facts | cast(RunFacts, sweep.described),
        "prompts": render_prompts(sandbox, run.mode, agent, lessons),
        "circumstances": circumstances.of_prompts(sweep, run, sandbox.mask) | of_the_paper,
        "files": sweep.agent_files.get(run.agent, {}),
        "splits": list(source.measurable_anchor().scores),
        "home": sandbox.home,
        "inputs": pins.setup_inputs(sweep, run, record, source.pin),
    }
    if lessons:
        event["taught_by"] = taught_by
    return event
