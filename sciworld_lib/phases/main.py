"""Main: the agent's research."""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.environments import downloads
from sciworld_lib.errors import Pause, RunError
from sciworld_lib.phases import purges
from sciworld_lib.strategies import single
from sciworld_lib.text import one_line


def research(conversation: Conversation) -> None:
    attempt = conversation.attempt
    loss = purges.loss(conversation)
    # A search has its candidates' files in the record.
    if loss and not (attempt.state.moves and attempt.state.has_begun):
        if attempt.state.has_begun or conversation.sandbox.sweep.is_single_run:
            raise loss
        from sciworld_lib.phases.setup import set_up

        attempt.log.note("The workspace lost files before the first turn, and is built again.")
        set_up(conversation)
    if attempt.state.data.get("has_downloads"):
        downloads.checked_files(attempt.record.paper, [downloads.VISIBLE])
    attempt.record.inventory.unlink(missing_ok=True)
    try:
        outcome, reason = _work(conversation, is_intact=not loss)
    except (Pause, RunError):
        purges.take_inventory(attempt.record)
        raise
    purges.take_inventory(attempt.record)
    attempt.append("main_ended", outcome=outcome, reason=one_line(reason))


def _work(conversation: Conversation, *, is_intact: bool) -> tuple[str, str]:
    if not conversation.agent.strategy:
        return single.work(conversation)
    from sciworld_lib.strategies.search import Search

    return Search(conversation).work(is_intact)
