"""Test: freeze the workspace, measure it, and let the agent reflect."""

import json
from dataclasses import asdict, replace

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.environments.workspace import LOCKED, build_workspace
from sciworld_lib.errors import HarnessError, PaperError, Pause, RunError
from sciworld_lib.evaluation.measuring import Measurement, measure, read_scores, run_script
from sciworld_lib.evaluation.snapshot import freeze, restore
from sciworld_lib.evaluation.submission import named_row
from sciworld_lib.files import guarded
from sciworld_lib.records.state import State
from sciworld_lib.scoring.choice import Choice, choose
from sciworld_lib.scoring.scores import Anchor, parse_scores, score_file
from sciworld_lib.text import one_line

_REFLECTION_TRIES = 3


def test(conversation: Conversation) -> None:
    attempt, sandbox, state = conversation.attempt, conversation.sandbox, conversation.attempt.state
    assert state.setup
    if not state.frozen:
        if not guarded.is_real(sandbox.workspace, "."):
            raise HarnessError(
                f"the workspace {sandbox.workspace} is gone; restore it, or use sw redo", retry=False
            )
        digest = freeze(sandbox.workspace, attempt.record.snapshot, sandbox.mask)
        attempt.append("frozen", sha256=digest)
    main = state.main or {"outcome": "finished", "reason": ""}
    outcome, reason = main["outcome"], main["reason"]
    if outcome != "no_scores":
        anchor = conversation.source.measurable_anchor()
        _measure_all(conversation, anchor)
        problems = [event["reason"] for event in state.measured.values() if event["reason"]]
        if not _has_cells(state, anchor):
            outcome, problems = "no_scores", problems or ["the evaluator's scores have no row for the method"]
        reason = "; ".join(filter(None, [reason, *problems[:1]]))
        _reflect(conversation)
        sandbox.mask.folder(sandbox.workspace, frozenset({"/.venv", "/.cache", "/data"}))
    attempt.append("tested", outcome=outcome, reason=one_line(reason))


def _has_cells(state: State, anchor: Anchor) -> bool:
    choice = Choice(**state.measured["train"]["choice"])
    return any(
        choice.cell(cell) in scores
        for split, event in state.measured.items()
        for scores in [parse_scores(event["scores"] or {})]
        for cell in anchor.scored(split)
    )


def _measure_all(conversation: Conversation, anchor: Anchor) -> None:
    attempt, sandbox, state = conversation.attempt, conversation.sandbox, conversation.attempt.state
    assert state.frozen
    waiting = [split for split in anchor.scores if split not in state.measured]
    if waiting or not guarded.is_real(sandbox.workspace, "."):
        restore(attempt.record.snapshot, state.frozen["sha256"], sandbox.workspace)
    named, (claimed, _) = named_row(sandbox.workspace), read_scores(sandbox, "train")
    for split in waiting:
        _leave_scores(conversation)
        try:
            measurement = measure(attempt, sandbox, split, conversation.credentials.passed_through)
        except Pause as pause:
            # An evaluator starts from nothing each time, so the next job would get no further.
            if pause.ending == "handed_over" and split == waiting[0]:
                raise HarnessError(
                    f"the {split} split needs more than the paper's time", retry=False
                ) from None
            raise
        scores = measurement.scores
        if scores is None and sandbox.paper.self_report and not conversation.agent.is_control:
            scores = claimed if split == "train" else _self_report(conversation)
        choice = choose(parse_scores(scores or {}), anchor, named) if split == "train" else None
        if conversation.agent.cli == "paper" and not anchor.scored(split).keys() & parse_scores(scores or {}):
            raise PaperError(
                f"the paper's own method got no scores: {measurement.reason or measurement.exit}"
            )
        if scores is None:
            _require_sound_evaluator(conversation, split, measurement)
        attempt.append(
            "measured",
            split=split,
            scores=scores,
            choice=choice and asdict(choice),
            self_reported=scores is not measurement.scores,
            exit=measurement.exit.status,
            seconds=measurement.exit.seconds,
            reason=one_line(measurement.reason),
        )
    _leave_scores(conversation)


def _leave_scores(conversation: Conversation) -> None:
    """Where `sw`, the held-out evaluator and the reflecting agent look for them."""
    for split, event in conversation.attempt.state.measured.items():
        guarded.clear(conversation.sandbox.workspace, score_file(split))
        if event["scores"]:
            content = json.dumps(event["scores"], indent=2) + "\n"
            guarded.write(conversation.sandbox.workspace, score_file(split), content.encode())


def _require_sound_evaluator(conversation: Conversation, split: str, failed: Measurement) -> None:
    """An empty measurement is the agent's only if the paper's own method gets scores."""
    attempt, env = conversation.attempt, conversation.credentials.passed_through
    sandbox = replace(conversation.sandbox, workspace=attempt.record.control_workspace)
    source = conversation.source
    try:
        build_workspace(source, sandbox.workspace, "improve", rewrite=not sandbox.is_container, is_paper=True)
        run_script(
            attempt, sandbox, "the paper's method, as a control", replace(paper_command(source), env=env)
        )
        for step in dict.fromkeys(("train", split)):
            control = measure(attempt, sandbox, step, env)
    finally:
        guarded.remove(sandbox.workspace)
    if control.scores is None:
        raise PaperError(f"the evaluator fails on the paper's own method too: {failed.reason}", retry=False)


def _self_report(conversation: Conversation) -> dict[str, object] | None:
    state = conversation.attempt.state
    assert state.setup
    guarded.clear(conversation.sandbox.workspace, score_file("test"))
    while not conversation.spent_cap():
        ending = conversation.take_turn("test", "self_report", state.setup["prompts"]["test"], LOCKED)
        if ending.kind in ("finished", "out_of_budget") or not conversation.agent.has_model:
            break
        conversation.recover_from(ending)
    return read_scores(conversation.sandbox, "test")[0]


def _reflect(conversation: Conversation) -> None:
    """Best effort: only the end of the job gets in the way of the outcome."""
    attempt, state = conversation.attempt, conversation.attempt.state
    assert state.setup
    if conversation.agent.is_control or (state.main or {}).get("outcome") != "finished":
        return
    try:
        while not conversation.spent_cap():
            endings = [turn.ending for turn in state.turns.values() if turn.phase == "test"]
            if {"finished", "crashed"} & set(endings) or len(endings) >= _REFLECTION_TRIES:
                break
            ending = conversation.take_turn("test", "reflect", state.setup["prompts"]["reflect"], LOCKED)
            if ending.kind not in ("finished", "crashed", "out_of_budget", "usage_limit"):
                conversation.recover_from(ending)
    except RunError as error:
        attempt.log.note(f"No reflection: {error}")
    _leave_scores(conversation)
