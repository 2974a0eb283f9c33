"""An empty measurement, or a failure's score, is the agent's only if the paper's own method gets scores."""

from dataclasses import replace

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.environments import furnishing
from sciworld_lib.evaluation.measuring import measure, run_script
from sciworld_lib.evaluation.submission import has_method
from sciworld_lib.files import guarded
from sciworld_lib.scoring.choice import Choice
from sciworld_lib.scoring.scores import Anchor, parse_scores


def scores_the_paper(
    conversation: Conversation, anchor: Anchor, split: str, *, is_blind: bool = False
) -> bool:
    attempt, env = conversation.attempt, conversation.credentials.passed_through
    sandbox = replace(conversation.sandbox, workspace=attempt.record.control_workspace)
    sweep, place = sandbox.sweep, attempt.record.paper
    command = paper_command(conversation.source, furnishing.calls_download(sweep, place, attempt.state))
    try:
        terms = furnishing.terms_of(sweep, place, attempt.state)
        sandbox, _ = furnishing.furnish(place, sandbox, terms, "improve", is_paper=True)
        run_script(
            attempt,
            sandbox,
            "the paper's method, as a control",
            replace(command, env=env, hosts=sandbox.paper.hosts),
        )
        for step in dict.fromkeys(("train", split)):
            control = measure(attempt, sandbox, step, env, is_blind=is_blind)
    finally:
        guarded.remove(sandbox.workspace)
    is_at_floor = sandbox.spec.is_at_floor(parse_scores(control.scores or {}).values())
    return has_method(control.scores, Choice(), anchor, split) and not is_at_floor
