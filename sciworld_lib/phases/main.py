"""Main: the agent's research."""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.strategies import single
from sciworld_lib.text import one_line


def research(conversation: Conversation) -> None:
    workspace = conversation.sandbox.workspace
    if not guarded.is_real(workspace, "."):
        raise HarnessError(f"the workspace {workspace} is gone; restore it, or use sw redo", retry=False)
    outcome, reason = single.work(conversation)
    conversation.attempt.append("main_ended", outcome=outcome, reason=one_line(reason))
