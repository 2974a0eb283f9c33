"""What a judged task asks of the judge, and how a run is tied to one judge."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sciworld_lib.config.judge import Judge
from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.plugins import Registry
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Judgment, ScoreFile, Settings

if TYPE_CHECKING:
    from sciworld_lib.measure.judging.hearing import Hearing

ASSESSORS: "Registry[type[Assessor]]" = Registry("sciworld.assessors", "assessor")


class Assessor(ABC):
    """Puts one kind of question to the judge. `task` is the `judged` of the task's spec."""

    prompts: ClassVar[tuple[Path, ...]]  # Every file whose text the judge is sent.

    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task

    @abstractmethod
    def prepare(self, hearing: "Hearing") -> Any:
        """Tries the judge, and returns what all of the task's runs share. It is paid for once."""

    @abstractmethod
    def assess(self, hearing: "Hearing", prepared: Any, attempt: Attempt, workspace: Path) -> Judgment:
        """Has the work in the workspace labelled."""

    def scores(self, judgment: Judgment | None) -> ScoreFile:
        """Makes the score file of a task that the judge scores. None stands for the paper's own work."""
        raise NotImplementedError

    def is_about(self, judgment: Judgment, attempt: Attempt, workspace: Path) -> bool:
        """Tells whether the work in the workspace is what was judged, on a task that the judge scores."""
        raise NotImplementedError

    def without_answers(self) -> dict[str, Any]:
        """Returns the task as an export has it."""
        return self.task

    def published(self, judgment: Judgment) -> Judgment:
        """Returns a judgment as an export has it, which must give the same scores."""
        return judgment


def assessor_of(task: dict[str, Any]) -> Assessor:
    return ASSESSORS[task["name"]](task)


def pin_of(judge: Judge, assessor: str) -> Settings:
    """Returns all that defines a judge. As with an agent, its address and price may change."""
    texts = [path.read_text("utf-8") for path in ASSESSORS[assessor].prompts]
    return {
        "assessor": assessor,
        "model": judge.model,
        "temperature": float(judge.temperature),
        "prompts": short_digest(json.dumps(texts), 12),
    }


def judge_changes(judge: Judge | None, pinned: Settings | None) -> list[str]:
    """Says how the config's judge differs from the one that a run is tied to."""
    if not pinned:
        return []
    if not judge:
        return [f"judge was {pinned['model']!r} and is gone"]
    now = pin_of(judge, pinned["assessor"])
    return [
        f"judge.{key} was {pinned.get(key)!r} and is now {now[key]!r}"
        for key in now
        if now[key] != pinned.get(key)
    ]
