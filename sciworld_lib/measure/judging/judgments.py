"""The steps in which a judged task meets the judge: its trial, and the judgment of a run."""

from pathlib import Path
from typing import Any

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.measure.judging.assessors import assessor_of, judge_changes, pin_of
from sciworld_lib.measure.judging.hearing import Hearing
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Judgment, ScoreFile
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.tasks.formats.registry import spec_of


def _task_of(sweep: Sweep, paper_folder: PaperFolder) -> dict[str, Any]:
    """Returns what the task asks of the judge. A source that was merged from an export lacks the answers."""
    spec = Spec.of(paper_folder.source)
    if not spec.is_scored_by_judge or spec.judged != assessor_of(spec.judged).without_answers():
        return spec.judged
    paper = sweep.papers[paper_folder.folder.name]
    task = spec_of(paper.path, paper_folder.source).judged
    if not task or task == spec.judged:
        raise HarnessError(
            f"{paper.id} came from an export, which has no answers; give it the `path` of your own copy",
            retry=False,
        )
    return task


def prepare(sweep: Sweep, paper_folder: PaperFolder) -> Any:
    """Tries the judge on a task, and returns what its runs share. Only the first caller pays."""
    task = _task_of(sweep, paper_folder)
    if not sweep.judge:
        raise HarnessError("a model judges this task, and the sweep file has no `judge`", retry=False)
    record = paper_folder.judge_record
    record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with waiting_for(record.lease) as lease:
        hearing = Hearing(sweep, Attempt(record, lease, None), pin_of(sweep.judge, task["name"]))
        return assessor_of(task).prepare(hearing)


def judge(attempt: Attempt, sandbox: Sandbox, workspace: Path) -> Judgment:
    """Has the run's work labelled, and journals the judgment."""
    sweep = sandbox.sweep
    task = _task_of(sweep, attempt.record.paper)
    setup = attempt.state.setup
    pinned = setup["run"].get("pinned") if setup else None
    if sweep.judge and pinned and (changes := judge_changes(sweep.judge, pinned.get("judge"))):
        raise HarnessError(f"the run has begun, but {changes[0]}", retry=False)
    prepared = prepare(sweep, attempt.record.paper)
    assert sweep.judge
    pin = pin_of(sweep.judge, task["name"])
    hearing = Hearing(sweep, attempt, pin)
    judgment = assessor_of(task).assess(hearing, prepared, attempt, workspace)
    judgment["judge"] = pin
    judgment["served_by"] = sorted(hearing.served_by)
    attempt.append({"event": "judged", "judgment": judgment})
    return judgment


def scores(attempt: Attempt, sandbox: Sandbox, *, is_papers_method: bool) -> ScoreFile:
    """Returns the score file of a task that has no evaluator but the judge.

    A final run's scores come from its stored labels, so that no later measurement pays the judge.
    """
    assessor = assessor_of(sandbox.spec.judged)
    state = attempt.state
    is_paper_control = state.setup and abilities_of(state.setup["run"]["agent"]).is_papers_method
    if is_papers_method or is_paper_control:
        return assessor.scores(None)
    if not state.tested:
        return assessor.scores(judge(attempt, sandbox, sandbox.workspace))
    # A run whose judging outlasted its jobs is final without a judgment, and has no score.
    if not state.judgment:
        return {}
    return assessor.scores(state.judgment)
