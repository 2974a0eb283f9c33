"""Measures the splits of a frozen run, and decides whose fault a failure is.

A failure is the agent's only if the paper's own method then succeeds. That also goes for a measurement that
is killed or outlasts its job, once no other try can do better.
"""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import cast

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.config.paper import Paper
from sciworld_lib.errors import HarnessError, PaperError, Pause
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Exit, Killed, Measurement, leave_scores, measure, read_scores
from sciworld_lib.measure.snapshot import restore
from sciworld_lib.measure.submission import has_method, named_row
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Measured, Rows, ScoreFile
from sciworld_lib.records.seals import SEALED
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.records.state import OUT_OF_MEMORY, State
from sciworld_lib.records.turns import COUNTED
from sciworld_lib.runs import circumstances, purges
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.scoring.scores import Anchor, Choice, choose, parse_scores, score_file
from sciworld_lib.search.control import measure_method, scores_the_paper
from sciworld_lib.tasks.home_paths import follow_rename
from sciworld_lib.tasks.sources.allow_list import LOCKED
from sciworld_lib.tasks.sources.edits import Edits, record_edits
from sciworld_lib.tasks.workspace import as_measured, is_emptied, options_of
from sciworld_lib.text import one_line


def measure_run(conversation: Conversation) -> tuple[str, str]:
    """Measures the splits that are left, and returns the run's outcome and its reason."""
    record = conversation.attempt.record
    state = conversation.attempt.state
    # Where the two splits need a job each, the second goes on in the workspace that the first left.
    needs_two_jobs = any(one.phase == "test" and one.ending == "handed_over" for one in state.attempts)
    goes_on = bool(state.measured) and needs_two_jobs and purges.is_as_left(record)
    record.inventory.unlink(missing_ok=True)
    if state.main and state.main["outcome"] == "no_scores":
        return "no_scores", state.main["reason"]
    anchor = conversation.source.measurable_anchor()
    _measure_all(conversation, anchor, goes_on)
    return outcome(state, anchor, choice_of(state), "several rows could be the method", {})


def outcome(
    state: State, anchor: Anchor, choice: Choice, lack: str, replaced: dict[str, tuple[ScoreFile | None, str]]
) -> tuple[str, str]:
    """Returns a measured run's outcome and its reason.

    `lack` explains a lack of scores that nothing else does. `replaced` has the score files and the problems
    of splits that were measured again.
    """
    splits = {split: (event["scores"], event["reason"]) for split, event in state.measured.items()} | replaced
    problem = next((reason for _, reason in splits.values() if reason), "")
    main = state.main or {"outcome": "finished", "reason": ""}
    if any(has_method(scores, choice, anchor, split) for split, (scores, _) in splits.items()):
        return main["outcome"], "; ".join(filter(None, [main["reason"], problem]))
    return "no_scores", "; ".join(filter(None, [main["reason"], problem or lack]))


def choice_of(state: State) -> Choice:
    assert state.rows
    return Choice(**state.rows)


def rows_of(choice: Choice, split: str) -> Rows | None:
    """Returns a choice for the journal, in which only the visible split has one."""
    return cast(Rows, asdict(choice)) if split == "train" else None


def can_be_asked(conversation: Conversation) -> bool:
    if conversation.sandbox.spec.hides_scores:
        return False
    return not conversation.agent.abilities.is_control and not conversation.attempt.state.imported


def leave_measured_scores(conversation: Conversation) -> None:
    measured = conversation.attempt.state.measured
    leave_scores(conversation.sandbox, {split: event["scores"] for split, event in measured.items()})


def _measure_all(conversation: Conversation, anchor: Anchor, goes_on: bool) -> None:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    state = attempt.state
    assert state.frozen
    waiting = [split for split in anchor.scores if split not in state.measured]
    is_restored = (
        not guarded.is_real(sandbox.workspace, ".")
        or is_emptied(sandbox.workspace)
        or bool(waiting and not goes_on)
    )
    if is_restored:
        restore(attempt.record.snapshot, state.frozen["sha256"], sandbox.workspace)
        follow_rename(sandbox.workspace, state)
    if not state.measured and not state.judgment:
        _assess(attempt, sandbox)
    # A measurement that never came to its end would not do so now.
    has_ended = any(event["scores"] or event["exit"] is not None for event in state.measured.values())
    is_replayed = bool(is_restored and waiting and has_ended)
    if is_replayed:
        # The held-out evaluator must find what it would have found without the interruption.
        _measurement(conversation, "train")
    for split in waiting:
        leave_measured_scores(conversation)
        attempt.tampering.clear()
        try:
            _measure_split(conversation, anchor, split)
        except Pause as pause:
            # The next job may go on in this workspace, where the method could have left what it has found.
            if findings := attempt.tampering.get(sandbox.workspace):
                attempt.append({"event": "cut_short", "findings": findings})
            purges.take_inventory(attempt.record)
            if pause.ending != "handed_over" or split != waiting[0] or is_replayed:
                raise
            # It had a whole job. An evaluator starts from nothing, so the next job would get no further.
            too_long = overrun(sandbox.paper, split)
            if conversation.agent.abilities.is_papers_method or _last_ended_with(attempt, too_long):
                raise HarnessError(f"{too_long}, with the paper's own method too", retry=False) from None
            raise too_long from None
    leave_measured_scores(conversation)


def _assess(attempt: Attempt, sandbox: Sandbox) -> None:
    """Has the judge assess work that an evaluator scores, before any of that work has run."""
    if sandbox.sweep.judge and sandbox.spec.judged and not sandbox.spec.is_scored_by_judge:
        from sciworld_lib.measure.judging import judgments

        judgments.judge(attempt, sandbox, sandbox.workspace)


def _measurement(conversation: Conversation, split: str) -> Measurement:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    admitted = attempt.state.main and attempt.state.main["measurements"].get(split)
    # The admission may be older than a mend of the evaluator.
    if admitted and not Edits.read(attempt.record.paper).entries:
        ended = Exit(admitted["exit"], admitted["said"], admitted["seconds"])
        return Measurement(ended, admitted["scores"], admitted["reason"], seal=admitted.get("seal"))
    options = options_of(attempt.state)
    if conversation.agent.abilities.is_papers_method:
        return measure(attempt, sandbox, split, options, is_papers_method=True)
    env = conversation.credentials.passed_through
    return unless_hopeless(
        attempt, sandbox.paper, split, lambda: measure_method(attempt, sandbox, split, options, env)
    )


def _measure_split(conversation: Conversation, anchor: Anchor, split: str) -> None:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    named = named_row(sandbox.workspace)
    claimed, _ = read_scores(sandbox, "train")

    def choice_in(document: ScoreFile | None) -> Choice:
        if split == "train":
            return choose(parse_scores(document or {}), anchor, named)
        return choice_of(attempt.state)

    def scores_some_method(document: ScoreFile | None) -> bool:
        return has_any_method(document, choice_in(document), anchor, split)

    version = record_edits(attempt.record.paper).current[split]
    measurement = _measurement(conversation, split)
    scores = measurement.scores
    reason = measurement.reason
    # A verifier that can't run gives the reward of a wrong answer.
    is_at_floor = sandbox.spec.is_at_floor(parse_scores(scores or {}).values())
    if not scores_some_method(scores):
        reason = reason or f"{score_file(split)} has no row for the method; the evaluator {measurement.exit}"
        if conversation.agent.abilities.is_papers_method:
            raise PaperError(f"the paper's own method got no scores: {reason}")
        reported = None
        if sandbox.paper.self_report and can_be_asked(conversation):
            reported = claimed if split == "train" else _self_report(conversation)
        if scores_some_method(reported):
            scores = reported
        elif not scores_the_paper(conversation, anchor, split):
            raise PaperError(f"the evaluator fails on the paper's own method too: {reason}", retry=False)
    elif is_at_floor and not scores_the_paper(conversation, anchor, split):
        said = measurement.exit.last_words
        raise PaperError(f"the evaluator now fails the paper's own method too; it said '{said}'", retry=False)
    event = measured_event(
        split, replace(measurement, scores=scores, reason=reason), choice_in(scores), version
    )
    event["self_reported"] = scores is not measurement.scores
    event["findings"] = [*attempt.state.earlier_findings, *measurement.findings]
    event["circumstances"] = circumstances.of_measurement(sandbox)
    attempt.append(event)


def has_any_method(document: ScoreFile | None, choice: Choice, anchor: Anchor, split: str) -> bool:
    """Tells whether a score file has the chosen row, or one of those between which no choice was made."""
    return any(has_method(document, one, anchor, split) for one in (choice, *map(Choice, choice.ambiguous)))


def measured_event(split: str, measurement: Measurement, choice: Choice, version: str) -> Measured:
    """Makes the event for a run's or a checkpoint's measurement by this `version` of the evaluator."""
    return {
        "event": "measured",
        "split": split,
        "scores": measurement.scores,
        "choice": rows_of(choice, split),
        "self_reported": False,
        "exit": measurement.exit.status,
        "seconds": measurement.exit.seconds,
        "reason": one_line(measurement.reason),
        "seal": measurement.seal,
        "findings": measurement.findings,
        "evaluator": version,
    }


def _self_report(conversation: Conversation) -> ScoreFile | None:
    """Has the agent score itself, in the one turn in which it has the held-out files. That opens the seal."""
    state = conversation.attempt.state
    assert state.setup
    sandbox = as_measured(conversation.attempt.record.paper, conversation.sandbox, options_of(state))
    conversation = replace(conversation, sandbox=sandbox)
    guarded.clear(sandbox.workspace, score_file("test"))
    while not conversation.spent_cap() and not conversation.lasting_trouble():
        ending = conversation.take_turn("test", "self_report", state.setup["prompts"]["test"], LOCKED)
        if ending.kind in (*COUNTED, "out_of_budget") or conversation.is_agents_crash(ending.kind):
            break
        conversation.recover_from(ending)
    return read_scores(sandbox, "test")[0]


def overrun(paper: Paper, split: str) -> Pause:
    """Makes the pause for a measurement that had a whole job. A job with more time is not bound by it."""
    reason = f"the {split} split needs more than the paper's time of {paper.job_seconds:g} seconds"
    return Pause("handed_over", reason, cause="overrun")


def _last_ended_with(attempt: Attempt, error: Exception) -> bool:
    """Tells whether the attempt before this one ended for the same reason."""
    return any(before.reason == str(error) for before in attempt.state.attempts[-2:-1])


def unless_hopeless(
    attempt: Attempt, paper: Paper, split: str, work: Callable[[], Measurement]
) -> Measurement:
    """Measures, and raises Killed for as long as another try may do better. After that it is a failure."""
    too_long = overrun(paper, split)
    if _last_ended_with(attempt, too_long):
        return failure(str(too_long))
    if MemoryNote.read(attempt.record).exhaustions(split, paper.memory_limit):
        return failure(f"measuring the {split} split took more than the paper's {paper.memory_limit:,} MB")
    try:
        return work()
    except Killed as kill:
        if kill.cause == OUT_OF_MEMORY:
            is_lasting = _memory_mb(attempt, paper) >= paper.memory_limit
        else:
            is_lasting = _last_ended_with(attempt, kill)
        if not is_lasting:
            raise
        return failure(str(kill))


def _memory_mb(attempt: Attempt, paper: Paper) -> int:
    """Returns the memory that this job has."""
    raised = MemoryNote.read(attempt.record).memory_mb
    return max(paper.memory_mb, raised, int(os.environ.get("SLURM_MEM_PER_NODE") or 0))


def failure(reason: str) -> Measurement:
    return Measurement(
        Exit(None, "", 0.0), None, reason, seal={"level": SEALED, "reason": "it gave no score"}
    )
