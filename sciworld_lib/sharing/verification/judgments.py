"""Checks what can be checked of a judged run without asking a judge."""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.measure.judging.assessors import assessor_of
from sciworld_lib.sharing.manifest import Manifest
from sciworld_lib.sharing.verification.stand_in import StandIn
from sciworld_lib.sharing.verification.verdict import Verdict


def check_judgment(
    conversation: Conversation, stand_in: StandIn, manifest: Manifest | None, verdict: Verdict
) -> None:
    """Checks that the judge's labels belong to the restored work. Measuring has checked their sums."""
    run = conversation.run
    spec = conversation.sandbox.spec
    judgment = conversation.attempt.state.judgment
    if not spec.is_scored_by_judge:
        if judgment:
            verdict.notes.append(f"A model labelled the rubrics of {run}, and was not asked again.")
    elif not judgment:
        if not stand_in.sweep.agents[run.agent].abilities.is_papers_method:
            verdict.contradict(run, "it has a score that only a judge gives, and no judgment")
    elif not assessor_of(spec.judged).is_about(
        judgment, conversation.attempt, conversation.sandbox.workspace
    ):
        excuse = "making it anonymous may have changed one" if manifest and manifest.is_anonymous else ""
        verdict.object_to(run, "the text that was judged is not the one that its agent left", excuse)
    elif not verdict.objects_to(run):
        verdict.leave_open(
            run,
            "its score follows from its stored labels, which are of the agent's own text. But a model gave "
            "them, and no judge is asked here; read them on the run's page",
        )
