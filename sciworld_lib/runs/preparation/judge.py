"""Tries the sweep's judge on a task, before an agent spends anything on it."""

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.spec import Spec


def try_judge(sweep: Sweep, paper_folder: PaperFolder) -> None:
    """Raises if the task needs a judge that is missing or fails. One that has passed is not asked again."""
    spec = Spec.of(paper_folder.source)
    if spec.is_scored_by_judge or (spec.judged and sweep.judge):
        from sciworld_lib.measure.judging import judgments

        judgments.prepare(sweep, paper_folder)
