"""MLE-bench as a suite: a folder with mlebench.yaml, in which FOLDER/ID stands for the competition ID."""

import hashlib
import math
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.extras.mlebench import validation
from sciworld_lib.extras.mlebench.competition import SETTINGS, Competition, Settings, Suite, digest_of
from sciworld_lib.extras.mlebench.medals import Teams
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
VALID = "valid"
UNDEFINED = "undefined"

_HERE = Path(__file__).absolute().parent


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
        parts = (self.competition.pin(), self.competition.suite.settings.validation)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def spec(self) -> Spec:
        competition = self.competition
        if problems := competition.problems():
            raise UserError("; and ".join(problems))
        refusal = _search_refusal(competition)
        referee = {"name": "mle-bench", "competition": competition.name, "has_validation": not refusal}
        return Spec(self.name, is_sealed=True, referee=referee, hides_scores=True, search_refusal=refusal)

    def convert(self, target: Path) -> Spec:
        spec = self.spec()
        competition = self.competition
        has_validation = spec.referee["has_validation"]
        teams = Teams.read(competition.leaderboard)
        base.add_pages(
            target,
            _HERE / "pages.md",
            description=read_text(competition.description),
            metric=competition.metric,
            is_lower_better=teams.is_lower_better,
            has_validation=has_validation,
        )
        for path in ("method/validate.py", "eval/train/evaluate.py"):
            base.add_program(_HERE / "programs/ask.py", target / path)
        for split in SPLITS:
            base.add_evaluator(target, split)
        copies = [f"cat {SAMPLE} >{SUBMISSION}"]
        if has_validation:
            copies.append(f"cat data/{validation.SAMPLE} >{VALIDATION}")
        write_text(target / "scripts/method.sh", "\n".join(['set -e; cd "$(dirname "$0")/.."', *copies, ""]))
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


def _search_refusal(competition: Competition) -> str:
    need = "a search never gets the test score, and needs a validation set"
    if obstacle := validation.obstacle(competition):
        return f"{need}, but {obstacle}. Leave the competition out, or the strategy"
    if not competition.suite.settings.validation:
        return f"{need}. Set `validation: true` in {SETTINGS}"
    return ""


def _contract(metric: str, teams: Teams) -> dict[str, Any]:
    experiment = {
        "weight": 1,
        "primary_metric": metric,
        "metrics": {metric: {"higher_is_better": not teams.is_lower_better, "coefficient": 1}},
        "results": {ROW: {"type": "proposed"}},
    }
    return {"has_method": MleBench.has_method, "experiments": {EXPERIMENT: experiment}}
