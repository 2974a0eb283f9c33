"""The main phase as one conversation: turns until the agent is done or a cap is reached."""

import math

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.environments.workspace import READ_ONLY
from sciworld_lib.errors import PaperError, Pause
from sciworld_lib.evaluation.measuring import read_scores
from sciworld_lib.evaluation.submission import is_done, named_row
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.records.state import State
from sciworld_lib.scoring.choice import choose
from sciworld_lib.scoring.scores import parse_scores

SEND_BACKS = 3
_SHOWN = 12


def work(conversation: Conversation) -> tuple[str, str]:
    """Returns the outcome, as far as this phase can tell, and its reason."""
    state, sweep = conversation.attempt.state, conversation.sandbox.sweep
    assert state.setup
    is_first_turn = True
    while True:
        said_done, objection = _review(conversation) if state.turns else (False, "")
        if said_done and not objection:
            return "finished", ""
        if objection and state.finished_turns("send_back") >= SEND_BACKS:
            return "finished", f"sent back {SEND_BACKS} times: {objection}"
        if cap := conversation.spent_cap():
            return "out_of_budget", cap
        if state.finished_turns("work", "send_back") >= sweep.budget.turns:
            return "out_of_budget", f"the cap of {sweep.budget.turns} turns was reached"
        if not conversation.agent.has_model and (crash := _repeated_crash(state, sweep.recovery.failures)):
            return "finished" if read_scores(conversation.sandbox, "train")[0] else "no_scores", crash
        if not objection and state.finished_turns("work") >= (sweep.pause_after_turns or math.inf):
            raise Pause("stopped", "the agent is not done after the turns that this launch allows")

        prompt = state.setup["prompts"]["continue"] if state.turns else ""
        if objection:
            prompt = f"Your work can't be accepted yet: {objection}. Mend that, and set `done` to true."
        try:
            ending = conversation.take_turn("main", "send_back" if objection else "work", prompt, READ_ONLY)
        except Pause as pause:
            # The paper's scripts start from nothing each time.
            if pause.ending == "handed_over" and conversation.agent.cli == "paper" and is_first_turn:
                raise PaperError("the paper's method needs more than one job's time", retry=False) from None
            raise
        is_first_turn = False
        if ending.kind in ("crashed", "idle") and not conversation.agent.has_model:
            require_room(conversation.sandbox.workspace.parent)
            if conversation.agent.cli == "paper":
                raise PaperError(f"the paper's own method failed: {ending.reason}")
        elif ending.kind not in ("finished", "out_of_budget"):
            conversation.recover_from(ending)


def _repeated_crash(state: State, allowed: int) -> str | None:
    """Turns that something else cut short neither count nor break the row."""
    own = [turn for turn in state.turns.values() if turn.ending in ("finished", "crashed", "idle")][-allowed:]
    if len(own) == allowed and all(turn.ending != "finished" for turn in own):
        return f"the agent crashed {allowed} times in a row; {own[-1].reason}"
    return None


def _review(conversation: Conversation) -> tuple[bool, str]:
    """Whether the agent says that it is done, and what stands in the way."""
    sandbox = conversation.sandbox
    try:
        if not is_done(sandbox.workspace):
            return False, ""
    except guarded.Refused as refusal:
        last = conversation.attempt.state.last_turn
        # A kill can leave the file half written.
        return False, str(refusal) if last and last.ending == "finished" else ""
    if conversation.agent.is_control:
        return True, ""
    document, problem = read_scores(sandbox, "train")
    if document is None:
        return True, f"{problem} (run `bash scripts/evaluate_train.sh`)"
    anchor, scores = conversation.source.anchor(), parse_scores(document)
    named = named_row(sandbox.workspace)
    choice = choose(scores, anchor, named)
    if choice.ambiguous:
        rows = ", ".join(choice.ambiguous[:_SHOWN])
        return (
            True,
            f'several rows could be the method ({rows}); name one in submission.json: {{"method": "ROW"}}',
        )
    # Without the row's name, which in innovate mode would give away the paper's method.
    missing = sorted({f"{c.experiment}/{c.metric}" for c in choice.missing(anchor.scored("train"), scores)})
    if missing:
        return True, f"the visible scores have no value of the method for {', '.join(missing[:_SHOWN])}"
    return True, ""
