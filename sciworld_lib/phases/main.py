"""Main: the agent's research."""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.environments import downloads
from sciworld_lib.errors import Pause, RunError
from sciworld_lib.phases import purges
from sciworld_lib.strategies import single
from sciworld_lib.text import one_line


def research(conversation: Conversation) -> None:
    attempt = conversation.attempt
    if loss := purges.loss(conversation):
        if attempt.state.has_begun or conversation.sandbox.sweep.is_single_run:
            raise loss
        from sciworld_lib.phases.setup import set_up

        attempt.log.note("The workspace lost files before the first turn, and is built again.")
        set_up(conversation)
    if attempt.state.data.get("has_downloads"):
        downloads.checked_files(attempt.record.paper, [downloads.VISIBLE])
    attempt.record.inventory.unlink(missing_ok=True)
    try:
        outcome, reason = single.work(conversation)
    except (Pause, RunError):
        purges.take_inventory(attempt.record)
        raise
    purges.take_inventory(attempt.record)
    attempt.append("main_ended", outcome=outcome, reason=one_line(reason))
