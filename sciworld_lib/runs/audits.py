"""Gathers what the audit looks at from a run's record: its snapshot, its scores and its commands."""

import tarfile
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.measure.audit import Case, Guards, audit
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.diffs import changed_files
from sciworld_lib.records.events import Finding
from sciworld_lib.records.layout import Record
from sciworld_lib.records.log import NOTE
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Entry
from sciworld_lib.scoring.scores import parse_scores
from sciworld_lib.tasks.sources.source import Source


def audit_run(
    sweep: Sweep, run: Run, record: Record, state: State, archive: Path | None = None
) -> tuple[list[Finding], str]:
    """Returns the audit's findings, and the diff of the run's method. `archive` replaces its snapshot."""
    agent = sweep.agents[run.agent]
    source = Source(record.paper.source, sweep.papers[run.paper].submission)
    visible = state.scores("train")
    with tarfile.open(archive or record.snapshot, "r:") as snapshot:
        changes = Changes.of_run(snapshot, source, state, is_control=agent.abilities.is_papers_method)
        measured = parse_scores(visible) if visible else None
        commands = _commands(record, state, agent)
        findings = audit(Case(changes, run.paper, run.mode, sweep.org, measured, commands, Guards.of(state)))
        return findings, changed_files(changes).text()


def _commands(record: Record, state: State, agent: Agent) -> Iterator[tuple[str, str]]:
    """Yields the agent's commands with their places. Of a user's own program there is only its output."""
    if any(member.abilities.is_users_program for member in agent.members) and record.log.exists():
        with record.log.open(errors="replace") as log:
            lines = enumerate(_before_the_reflection(log, state), 1)
            printed = ((number, line) for number, line in lines if not line.startswith(NOTE))
            yield from ((f"{record.log.name}:{number}", line) for number, line in printed)
    for number, turn in state.turns.items():
        if turn.phase == "main":
            entries = turn_entries(record, number, turn.cli or agent.cli)
            yield from ((f"turn {number}", _as_a_command(entry)) for entry in entries if entry.kind == "call")


def _before_the_reflection(log: Iterable[str], state: State) -> Iterator[str]:
    """Yields the lines that the log had when the run was first audited."""
    notes = tuple(
        f" Turn {turn.number} (reflect)\n" for turn in state.turns.values() if turn.purpose == "reflect"
    )
    return takewhile(lambda line: not (line.startswith(NOTE) and line.endswith(notes)), log)


def _as_a_command(call: Entry) -> str:
    """Returns a call's text. The arguments of a web tool don't say that it fetches, so each gets its name."""
    if not call.name.lower().startswith("web"):
        return call.text
    return "\n".join(f"{call.name} {line}" for line in call.text.splitlines())
