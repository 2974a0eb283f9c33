"""An empty measurement, or a failure's score, is the agent's only if the paper's own method gets scores."""

from dataclasses import replace

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.environments import furnishing
from sciworld_lib.environments.sharing import Terms
from sciworld_lib.environments.source import Source
from sciworld_lib.evaluation.measuring import measure, run_script
from sciworld_lib.evaluation.submission import has_method
from sciworld_lib.files import guarded
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.scoring.choice import Choice
from sciworld_lib.scoring.scores import Anchor, parse_scores


def with_the_papers_method(attempt: Attempt, sandbox: Sandbox, env: dict[str, str]) -> tuple[Sandbox, Terms]:
    """Builds the sandbox's workspace as the `paper` control's, and runs the method there."""
    place = attempt.record.paper
    terms = furnishing.new_terms(sandbox.sweep, place, sandbox.paper.id, "improve", is_paper=True)
    sandbox, _ = furnishing.furnish(place, sandbox, terms, "improve", is_paper=True)
    command = replace(paper_command(Source(place.source)), env=env, hosts=sandbox.paper.hosts)
    run_script(attempt, sandbox, "the paper's method, as a control", command)
    return sandbox, terms


def scores_the_paper(conversation: Conversation, anchor: Anchor, split: str) -> bool:
    attempt = conversation.attempt
    sandbox = replace(conversation.sandbox, workspace=attempt.record.control_workspace)
    try:
        sandbox, terms = with_the_papers_method(attempt, sandbox, conversation.credentials.passed_through)
        for step in dict.fromkeys(("train", split)):
            control = measure(attempt, sandbox, step, terms)
    finally:
        guarded.remove(sandbox.workspace)
    is_at_floor = sandbox.spec.is_at_floor(parse_scores(control.scores or {}).values())
    return has_method(control.scores, Choice(), anchor, split) and not is_at_floor
