"""Compares what a CLI shows of its work with what the gateway has seen, where the two may differ."""

from sciworld_lib.agents.adapters import Adapter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.records.turns import COUNTED, UNMETERED, Ending
from sciworld_lib.text import count

# An agent may make a call or two of its own as it starts.
_CALLS_BEFORE_AN_ANSWER = 3
# No model makes so many calls in each of its answers. Its agent sends the gateway only titles, or the like.
_CALLS_AN_ANSWER = 50
_MEND = "Give it the gateway's address with ${SCIWORLD_MODEL_URL}, as docs/acp.md shows"


def shows_an_answer(adapter: Adapter, monitor: Monitor, *, has_worked_before: bool) -> bool:
    """Tells whether the CLI's events show an answer that the gateway can't have taken for one.

    That holds for an agent without the gateway, and for a user's agent whose model calls tools in plain
    text. Words alone may be an error message, so they count only from an agent that has worked before.
    """
    agent = adapter.setting.agent
    may_have_asked = agent.is_unmetered or (agent.abilities.runs_command and monitor.answers)
    has_worked = adapter.tool_uses or (adapter.progress and has_worked_before)
    return bool(agent.is_cli and may_have_asked and has_worked)


def bypass(adapter: Adapter, monitor: Monitor, own: Ending | None = None) -> Ending | None:
    """Ends the turn of a user's agent that works past the gateway, where no cap could hold it.

    `own` is the ending that the agent has given its turn, once that is over.
    """
    agent = adapter.setting.agent
    if not (agent.is_cli and agent.has_model and agent.abilities.runs_command):
        return None
    calls = adapter.tool_uses.total()
    if calls >= _CALLS_BEFORE_AN_ANSWER + _CALLS_AN_ANSWER * (monitor.answers + monitor.under_way):
        answers = count(monitor.answers, "answer")
        return Ending(UNMETERED, f"it made {calls} tool calls, but the gateway saw {answers}. {_MEND}")
    if not own or own.kind not in COUNTED or monitor.has_asked:
        return None
    if adapter.setting.conversation and not adapter.tool_uses:
        # Some agents decline to send a conversation that they expect to overflow.
        return Ending("conversation_lost", "it ended its turn without asking the model")
    return Ending(UNMETERED, f"it ended its turn, but no request passed the gateway. {_MEND}")
