"""What a run's journal says of the messages of `sw tell`: which of them each conversation has."""

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import COUNTED, STEERED, Turn

# A CLI saves its conversation in the background. After this many answers, no kill can lose a message.
_ANSWERS_UNTIL_SAVED = 3


def delivered(state: State) -> set[str]:
    """Returns the messages that have reached the agent, in any of its conversations."""
    found: set[str] = set()
    for turn in state.turns.values():
        found.update(_received_in(turn))
        if turn.told and state.setup:
            # A program has the message as soon as it has started.
            abilities = abilities_of(turn.cli or state.setup["run"]["agent"])
            found.update(() if abilities.is_model_cli or abilities.is_control else turn.told)
    return found


def in_conversation(state: State, move: int) -> dict[str, bool]:
    """Maps each message that the current conversation was given to whether that is sure to hold it.

    Of any other, only the CLI's next request can tell.
    """
    conversation = state.thread(move).conversation
    given: dict[str, bool] = {}
    for turn in state.turns_of(move):
        if not conversation or turn.conversation != conversation:
            continue
        given |= dict.fromkeys([*turn.told, *turn.handed], False)
        for name, answers in _received_in(turn).items():
            is_whole = turn.ending in (*COUNTED, STEERED)
            given[name] = is_whole or turn.answers - answers >= _ANSWERS_UNTIL_SAVED
        for name in turn.missing:
            given.pop(name, None)
    return given


def _received_in(turn: Turn) -> dict[str, int]:
    """Maps each message that reached the agent in the turn to the number of the turn's answers by then."""
    has_read_prompt = turn.answers or turn.tool_uses or turn.ending == "finished"
    return dict.fromkeys(turn.told if has_read_prompt else (), 1) | turn.delivered
