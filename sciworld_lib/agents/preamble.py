"""What an agent is told before a turn's own prompt: its task, and what happened since its last turn."""

from sciworld_lib.agents.adapters import TurnSetting
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import BAD, STEERED

_CUT_SHORT = (
    "Your last turn was cut short by the infrastructure, not by a user ({reason}). Your files are as you "
    "left them, but every running command has been ended. Check what was completed before you repeat it."
)
_SYSTEM_IN_DOUBT = (
    "Your latest changes to the system outside your working folder and your home, such as packages that you "
    "installed, may have been lost when you were stopped. Check them, and repeat what is missing."
)
_ENDED_BADLY = "Your last turn ended badly ({reason}). Go on in another way."
_RESTARTED = (
    "You have worked on this task before, but that conversation can't be continued. The workspace is as you "
    "left it: read your notes and the git log, and go on from there."
)
_MOVED = "Your workspace has moved to {home}, with all its files. Paths that you used before are gone."
_INTERRUPTED = (
    "You were paused so that a message could reach you. Your files are as you left them, but any command "
    "that was still running has been ended. Take the message into account, and carry on."
)


def preamble(state: State, setting: TurnSetting, assignment: str) -> list[str]:
    """Returns the paragraphs that the agent does not know yet. Some may be empty."""
    assert state.setup
    is_cli = setting.agent.is_cli
    # A program has no memory, and a conversation with no answer yet may not have been saved.
    is_briefed = is_cli and bool(state.answered_turns(setting.move))
    parts = []
    if not is_briefed:
        parts += [state.setup["prompts"]["main"], assignment]
        turns = state.turns_of(setting.move) if setting.move else state.turns.values()
        if is_cli and any(turn.usage.requests or turn.answers for turn in turns):
            parts.append(_RESTARTED)
    parts.append(_last_ending(state, setting, is_briefed=is_briefed))
    last = state.last_turn(setting.move)
    if last and last.ending != "finished" and setting.sandbox.spec.has_writable_system:
        parts.append(_SYSTEM_IN_DOUBT)
    if is_briefed and state.is_unaware_of_move:
        parts.append(_MOVED.format(home=setting.sandbox.home))
    return parts


def _last_ending(state: State, setting: TurnSetting, *, is_briefed: bool) -> str:
    """Says how the last turn ended, if that bears on this one."""
    last = state.last_turn(setting.move)
    if not last or last.ending in ("finished", "crashed"):
        return ""
    if last.ending in BAD:
        return _ENDED_BADLY.format(reason=last.reason)
    if last.ending == STEERED:
        return _INTERRUPTED if is_briefed else ""
    # A search puts a program's files back before it tries again, except after a job's time limit.
    is_put_back = setting.move and last.ending != "handed_over"
    is_in_place = is_briefed or not (setting.agent.is_cli or is_put_back)
    return _CUT_SHORT.format(reason=last.reason or "its job was killed") if is_in_place else ""
