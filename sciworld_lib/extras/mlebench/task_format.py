"""MLE-bench as a suite: a folder with mlebench.yaml, in which FOLDER/ID stands for the competition ID."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.extras.mlebench.competition import SETTINGS, Competition, Settings, Suite, digest_of
from sciworld_lib.extras.mlebench.medals import Teams
from sciworld_lib.extras.mlebench.validation import validation_set
from sciworld_lib.extras.mlebench.validation.layouts import Layout
from sciworld_lib.extras.mlebench.validation.recognition import NoLayout, layout_of
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.tasks.formats import base
from sciworld_lib.tasks.sources.source import CONTRACT

# Paths in the workspace.
SUBMISSION = "method/submission.csv"
VALIDATION = "method/validation.csv"
SAMPLE = "READMEs/sample_submission.csv"
# In the source, this has all that the table needs, so that an export has it too. No agent gets it.
HUMANS = "scoring/humans.json"
# Names in a score file.
EXPERIMENT = "competition"
ROW = "submission"
VISIBLE = "visible"  # In a search this is the validation score. In any other run it is 1 for a valid file.
UNDEFINED = "undefined"

_HERE = Path(__file__).absolute().parent
_HANDS_IN_THE_SAMPLES = f"""\
set -e; cd "$(dirname "$0")/.."
cat {SAMPLE} >{SUBMISSION}
if [ -e data/{validation_set.SAMPLE} ]; then cat data/{validation_set.SAMPLE} >{VALIDATION}; fi
"""


class MleBench(base.Format):
    name = "MLE-bench"
    rank = 4
    signs = (SETTINGS,)
    # The anchor is the sample submission, which only shows that the grader works.
    has_method = False
    Options = Settings

    @classmethod
    def at(cls, folder: Path) -> Self | None:
        return cls(folder) if (folder.parent / SETTINGS).is_file() and not folder.exists() else None

    @classmethod
    def suite_at(cls, folder: Path) -> list[Path]:
        if not (folder / SETTINGS).is_file():
            return []
        tasks = [folder / name for name in suite_in(folder).chosen()]
        if taken := next(filter(Path.exists, tasks), None):
            raise UserError(f"{taken} is in the way of a competition. Give {SETTINGS} a folder of its own.")
        return tasks

    @cached_property
    def competition(self) -> Competition:
        return suite_in(self.folder.parent).competition(self.folder.name)

    def pin(self) -> str:
        """It leaves out the data, so that a disk which is not mounted makes no other task."""
        return self.competition.pin()

    def spec(self) -> Spec:
        competition = self.competition
        if problems := competition.problems():
            raise UserError("; and ".join(problems))
        referee = {"name": "mle-bench", "competition": competition.name}
        spec = Spec(self.name, is_sealed=True, referee=referee, hides_scores=True, has_public_answers=True)
        try:
            return replace(spec, search_note=_search_note(layout_of(competition)))
        except NoLayout as obstacle:
            need = "a search never gets the test score, and needs a validation set"
            refusal = f"{need}, but {obstacle}. Leave the competition out, or the strategy"
            return replace(spec, search_refusal=refusal)

    def convert(self, target: Path) -> Spec:
        spec = self.spec()
        competition = self.competition
        teams = Teams.read(competition.leaderboard)
        base.add_pages(
            target,
            _HERE / "pages.md",
            description=read_text(competition.description),
            metric=competition.metric,
            is_lower_better=teams.is_lower_better,
        )
        for path in ("method/validate.py", "eval/train/evaluate.py"):
            base.add_program(_HERE / "programs/ask.py", target / path)
        for split in SPLITS:
            base.add_evaluator(target, split)
        write_text(target / "scripts/method.sh", _HANDS_IN_THE_SAMPLES)
        write_json(target / CONTRACT, _contract(competition.metric, teams))
        splits = {name: ids for name, ids in competition.suite.splits().items() if competition.name in ids}
        scores = [None if math.isnan(score) else score for score in teams.scores]
        write_json(target / HUMANS, {"splits": splits, "scores": scores}, indent=None)
        spec.referee.update(
            checkout=competition.pin(),
            answers=digest_of(competition.answers),
            last_teams_score=teams.known[-1],
        )
        return spec


def suite_in(folder: Path) -> Suite:
    return Suite(folder, MleBench(folder).options(SETTINGS))


def _search_note(layout: Layout) -> str:
    note = (
        f"Candidates are compared on a validation set. {layout.whereabouts} Predict it with the model that "
        f"makes your submission, and write that to `{VALIDATION}`, in the format of "
        f"`data/{validation_set.SAMPLE}`. A candidate fails unless both files are valid."
    )
    return " ".join([note, *(f"You don't get `data/{path}`." for path in layout.left_out)])


def _contract(metric: str, teams: Teams) -> dict[str, Any]:
    direction = {"higher_is_better": not teams.is_lower_better, "coefficient": 1}
    experiment = {
        "weight": 1,
        "primary_metric": metric,
        "metrics": {metric: direction, VISIBLE: direction},
        "results": {ROW: {"type": "proposed"}},
    }
    return {"has_method": MleBench.has_method, "experiments": {EXPERIMENT: experiment}}
