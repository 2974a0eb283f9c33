"""The steps in which a judged task meets the judge: its trial, and the judgment of a run."""

from pathlib import Path
from typing import Any

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.measure.judging.assessors import ASSESSORS, judge_changes, pin_of
from sciworld_lib.measure.judging.hearing import Hearing
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Judgment, ScoreFile
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.sandboxes.base import Sandbox


def prepare(sweep: Sweep, paper_folder: PaperFolder, task: dict[str, Any]) -> Any:
    """Tries the judge on a task, and returns what its runs share. Only the first caller pays."""
    if not sweep.judge:
        raise HarnessError("a model judges this task, and the sweep file has no `judge`", retry=False)
    record = paper_folder.judge_record
    record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with waiting_for(record.lease) as lease:
        hearing = Hearing(sweep, Attempt(record, lease, None), pin_of(sweep.judge, task["name"]))
        return ASSESSORS[task["name"]](task).prepare(hearing)


def judge(attempt: Attempt, sandbox: Sandbox, workspace: Path) -> Judgment:
    """Has the run's work labelled, and journals the judgment."""
    sweep = sandbox.sweep
    task = sandbox.spec.judged
    setup = attempt.state.setup
    pinned = setup["run"].get("pinned") if setup else None
    if sweep.judge and pinned and (changes := judge_changes(sweep.judge, pinned.get("judge"))):
        raise HarnessError(f"the run has begun, but {changes[0]}", retry=False)
    prepared = prepare(sweep, attempt.record.paper, task)
    assert sweep.judge
    pin = pin_of(sweep.judge, task["name"])
    hearing = Hearing(sweep, attempt, pin)
    judgment = ASSESSORS[task["name"]](task).assess(hearing, prepared, attempt, workspace)
    judgment["judge"] = pin
    judgment["served_by"] = sorted(hearing.served_by)
    attempt.append({"event": "judged", "judgment": judgment})
    return judgment


def scores(attempt: Attempt, sandbox: Sandbox, *, is_papers_method: bool) -> ScoreFile:
    """Returns the score file of a task that has no evaluator but the judge."""
    task = sandbox.spec.judged
    judgment = None if is_papers_method else judge(attempt, sandbox, sandbox.workspace)
    return ASSESSORS[task["name"]](task).scores(judgment)
