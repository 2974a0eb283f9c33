"""The paper's own method as a control: a failure is the agent's only where that method has none."""

from dataclasses import replace

from sciworld_lib.agents.access import papers_hosts
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Measurement, measure, run_script
from sciworld_lib.measure.seal import Allowances
from sciworld_lib.measure.submission import has_method
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.scoring.scores import Anchor, Choice, parse_scores
from sciworld_lib.tasks.data.placement import WorkspaceOptions
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import new_options, set_up_workspace


def with_the_papers_method(
    attempt: Attempt, sandbox: Sandbox, env: dict[str, str]
) -> tuple[Sandbox, WorkspaceOptions]:
    """Builds the sandbox's workspace as the `paper` control's, and runs the method there."""
    paper_folder = attempt.record.paper
    options = new_options(sandbox.sweep, paper_folder, sandbox.paper.id, "improve", is_control=True)
    sandbox, _ = set_up_workspace(paper_folder, sandbox, options, "improve", is_control=True)
    command = replace(paper_command(Source(paper_folder.source)), env=env, hosts=papers_hosts(sandbox))
    run_script(attempt, sandbox, "the paper's method, as a control", command)
    return sandbox, options


def scores_the_paper(conversation: Conversation, anchor: Anchor, split: str) -> bool:
    sandbox = conversation.sandbox
    env = conversation.credentials.passed_through
    control = _measure_the_paper(conversation.attempt, sandbox, split, env)
    is_at_floor = sandbox.spec.is_at_floor(parse_scores(control.scores or {}).values())
    return has_method(control.scores, Choice(), anchor, split) and not is_at_floor


def measure_method(
    attempt: Attempt, sandbox: Sandbox, split: str, options: WorkspaceOptions, env: dict[str, str]
) -> Measurement:
    """Measures an agent's method. A refused access counts only if the paper's own method does without it."""
    paper_folder = attempt.record.paper
    # Only the reference solution shows which changes to a writable system are the work.
    if sandbox.spec.has_writable_system and not Allowances.read(paper_folder, split).are_known:
        _measure_the_paper(attempt, sandbox, split, env)
    before = Allowances.read(paper_folder, split).accesses
    measurement = measure(attempt, sandbox, split, options)
    if not measurement.is_provisional:
        return measurement
    # Another run may have found that out meanwhile.
    if not Allowances.read(paper_folder, split).are_known:
        _measure_the_paper(attempt, sandbox, split, env)
    if Allowances.read(paper_folder, split).accesses == before:
        return measurement
    again = measure(attempt, sandbox, split, options)
    # The method may have kept what it got by tampering with the first measurement.
    voiding = [one for one in measurement.findings if one["voids"] and one not in again.findings]
    return replace(again, findings=[*voiding, *again.findings])


def _measure_the_paper(attempt: Attempt, sandbox: Sandbox, split: str, env: dict[str, str]) -> Measurement:
    """Measures the paper's method in a workspace of its own, so that the run's stays as it is."""
    sandbox = replace(sandbox, workspace=attempt.record.papers_workspace)
    try:
        sandbox, options = with_the_papers_method(attempt, sandbox, env)
        for step in dict.fromkeys(("train", split)):
            control = measure(attempt, sandbox, step, options, is_papers_method=True)
    finally:
        guarded.remove(sandbox.workspace)
    return control
