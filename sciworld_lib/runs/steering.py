"""Sends a message to a run's agent, from outside the run's job."""

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.errors import UserError
from sciworld_lib.files.folders import why_unwritable
from sciworld_lib.records import side_files
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import State

LONGEST_MESSAGE = 20_000


def tell(record: Record, text: str, *, sender: str = "", key: str = "") -> str:
    """Leaves a message for the run's agent, and returns a sentence that says when the agent gets it.

    The journal keeps `sender`. A message with the `key` of an earlier one is that same message. Raises
    UserError if nothing was sent.
    """
    # The run may have ended since it got the message.
    if key and side_files.has_message(record, key):
        return f"{record.name} has the message."
    text = text.replace("\r\n", "\n").strip()
    if not text:
        raise UserError("The message is empty.")
    if len(text) > LONGEST_MESSAGE:
        raise UserError(f"The message has {len(text):,} characters, and the limit is {LONGEST_MESSAGE:,}.")
    state = read_state(record.journal)
    if reason := why_no_message(record, state):
        raise UserError(f"{reason} Nothing was sent.")
    side_files.post_message(record, text, sender, key)
    return f"{record.name} gets the message {_when(record, state)}."


def why_no_message(record: Record, state: State) -> str | None:
    """Says why this user can't send the run a message, if that is so."""
    if not state.setup:
        return f"{record.name} has not been set up by a sweep or by sw research."
    if state.is_complete("main"):
        return f"The research of {record.name} is over."
    if all(abilities_of(cli).is_control for cli in _clis(state)):
        return f"{record.name} is a control, which reads no prompt."
    if problem := why_unwritable(record.inbox):
        return f"You can't leave a message for {record.name}: {problem}."
    return None


def _clis(state: State) -> list[str]:
    """Lists the CLIs of the run's own agent and of its reflector."""
    assert state.setup
    pinned = state.setup["run"]["pinned"]["agent"]
    return [pinned["cli"], pinned.get("strategy.reflector", pinned)["cli"]]


def _when(record: Record, state: State) -> str:
    if not is_held(record.lease):
        return "when its next job starts"
    if abilities_of(_clis(state)[0]).is_model_cli:
        return "after the tool call that is under way"
    return "at its next turn"
