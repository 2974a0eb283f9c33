"""The main phase as one conversation: turns until the agent is done or a cap is reached."""

import math
from typing import NamedTuple

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import PaperError, Pause
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.measure.evaluators import read_scores
from sciworld_lib.measure.submission import method_values, named_row, read_status
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import COUNTED, STEERED
from sciworld_lib.tasks.sources.allow_list import read_only

SEND_BACKS = 3


class _Review(NamedTuple):
    """An objection sends the agent back, which happens only so often. A hint is only added to its prompt."""

    said_done: bool = False
    objection: str = ""
    hint: str = ""


def work(conversation: Conversation) -> tuple[str, str]:
    """Returns the outcome, as far as this phase can tell, and its reason."""
    state = conversation.attempt.state
    is_papers_method = conversation.agent.abilities.is_papers_method
    is_first_turn = True
    protected = read_only(conversation.source)
    while True:
        last = state.last_turn()
        # A turn that was interrupted for a message goes on as it was, and its work is not yet up for review.
        resumed = last.purpose if last and last.ending == STEERED else None
        review = _review(conversation) if last and not resumed else _Review()
        if outcome := _outcome(conversation, review):
            return outcome
        allowed = conversation.sandbox.sweep.pause_after_turns or math.inf
        is_working = not (review.objection or review.said_done or resumed)
        if is_working and state.counted_turns("work") >= allowed:
            raise Pause("stopped", "the agent is not done after the turns that this launch allows")
        purpose = resumed or ("send_back" if review.objection else "work")
        prompt = "" if resumed else _prompt(state, review)
        try:
            ending = conversation.take_turn("main", purpose, prompt, protected)
        except Pause as pause:
            # The paper's scripts start from nothing each time.
            if pause.ending == "handed_over" and is_papers_method and is_first_turn:
                raise PaperError("the paper's method needs more than one job's time", retry=False) from None
            raise
        is_first_turn = False
        if conversation.is_agents_crash(ending.kind):
            require_room(conversation.sandbox.workspace.parent)
            if is_papers_method:
                raise PaperError(f"the paper's own method failed: {ending.reason}")
        elif ending.kind not in (*COUNTED, "out_of_budget"):
            conversation.recover_from(ending)


def _outcome(conversation: Conversation, review: _Review) -> tuple[str, str] | None:
    """Returns the outcome and its reason, or None if the agent gets another turn."""
    state = conversation.attempt.state
    sweep = conversation.sandbox.sweep
    cap = conversation.spent_cap()
    if not cap and state.counted_turns("work", "send_back") >= sweep.budget.turns:
        cap = f"the cap of {sweep.budget.turns} turns was reached"
    # A message of `sw tell` gets its turn, even from an agent that is done.
    if review.said_done and not review.objection and (cap or not conversation.has_unread()):
        return "finished", ""
    if review.objection and state.counted_turns("send_back") >= SEND_BACKS:
        return "finished", f"sent back {SEND_BACKS} times: {review.objection}"
    if cap:
        return "out_of_budget", cap
    if trouble := conversation.lasting_trouble():
        return "finished", trouble
    if not conversation.agent.is_cli and (crash := _repeated_crash(state, sweep.recovery.failures)):
        has_work = conversation.sandbox.spec.is_sealed or read_scores(conversation.sandbox, "train")[0]
        return "finished" if has_work else "no_scores", crash
    return None


def _prompt(state: State, review: _Review) -> str:
    assert state.setup
    if review.objection:
        return f"Your work can't be accepted yet: {review.objection}. Mend that, and set `done` to true."
    prompt: str = state.setup["prompts"]["continue"] if state.turns else ""
    return f"{prompt}\n\n{review.hint}" if review.hint else prompt


def _repeated_crash(state: State, allowed: int) -> str | None:
    """Says so if the last turns all crashed. One that something else cut short is passed over."""
    own = [turn for turn in state.turns.values() if turn.ending in ("finished", "crashed", "idle")][-allowed:]
    if len(own) == allowed and all(turn.ending != "finished" for turn in own):
        return f"the agent crashed {allowed} times in a row; {own[-1].reason}"
    return None


def _review(conversation: Conversation) -> _Review:
    """Finds whether the agent says that it is done, and what stands in the way."""
    sandbox = conversation.sandbox
    try:
        status = read_status(sandbox.workspace)
    except guarded.Refused as refusal:
        last = conversation.attempt.state.last_turn()
        if last and last.ending == "finished":
            return _Review(objection=str(refusal))
        # A kill can leave the file half written, which is not the agent's fault.
        return _Review(hint=f"Your {refusal}. Write it again.")
    if not status.is_done:
        return _Review(hint=status.hint)
    if conversation.agent.is_control or sandbox.spec.is_sealed:
        return _Review(said_done=True)
    document, problem = read_scores(sandbox, "train")
    if document is None:
        return _Review(said_done=True, objection=f"{problem} (run `bash scripts/evaluate_train.sh`)")
    _, objection = method_values(document, conversation.source.anchor(), named_row(sandbox.workspace))
    return _Review(said_done=True, objection=objection)
