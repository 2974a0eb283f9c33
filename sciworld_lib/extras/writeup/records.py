"""The stages of a run's write-up. Each has a record of its own, so that none touches the run's journal."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.sweep import STAGES
from sciworld_lib.records import journal
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.records.state import State

FOLDER = "writeup"  # This lies in a run's record.
# These are the states of a stage that has ended.
COMPLETED = "completed"
DEGRADED = "degraded"
SKIPPED = "skipped"
_NEEDS = {"review": ("paper",), "revision": ("paper", "review")}


class StageRecord(Record):
    budget_advice = "set writeup.budget.{}, or give `sw writeup` --usd AMOUNT"

    @classmethod
    def of(cls, run: Record, stage: str) -> Self:
        return cls(run.folder / FOLDER / stage)

    @property
    def run(self) -> Record:
        return Record(self.folder.parent.parent)

    @property
    def paper(self) -> PaperFolder:
        return self.run.paper

    @property
    def name(self) -> str:
        return f"{self.run.name} {self.folder.name}"

    @property
    def workspace(self) -> Path:
        return self.paper.workspaces / f".{self.folder.name}-{self.run.folder.name}"

    @property
    def control_workspace(self) -> Path:
        return self.workspace.with_name(f".control{self.workspace.name}")

    @property
    def stop(self) -> Path:
        return stop_file(self.run)

    @property
    def out(self) -> Path:
        """The folder of what the stage has made."""
        return self.folder / "out"


def stop_file(run: Record) -> Path:
    return run.folder / "stop-writeup"


@dataclass
class History:
    """Holds what one stage's journal tells."""

    record: StageRecord
    journal: State = field(default_factory=State)
    state: str = ""  # This is empty until the stage has ended, and again while it is being resumed.
    reason: str = ""
    may_resume: bool = False  # What degraded it was not the agent's doing.
    steps: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, record: StageRecord) -> Self:
        history = cls(record)
        for event in journal.events(record.journal):
            if not history.journal.took(event):
                continue
            match event["event"]:
                case "attempt":
                    history.state = history.reason = ""
                case "step":
                    history.steps[event["name"]] = event["value"]
                case "stage_ended":
                    history.state = event["state"]
                    history.reason = event["reason"]
                    history.may_resume = event["may_resume"]
        return history

    @property
    def writer(self) -> dict[str, Any]:
        """The `label`, `agent` (its CLI) and `model` of whoever works in it."""
        return dict(self.journal.setup["run"]) if self.journal.setup else {}


class Histories(dict[str, History]):
    """Holds the history of each stage of one run."""

    @classmethod
    def read(cls, run: Record) -> Self:
        has_any = (run.folder / FOLDER).is_dir()
        records = {stage: StageRecord.of(run, stage) for stage in STAGES}
        return cls({stage: History.read(r) if has_any else History(r) for stage, r in records.items()})

    def lacking(self, stage: str) -> str | None:
        """Returns an earlier stage without which this one can't be done."""
        return next((need for need in _NEEDS.get(stage, ()) if self[need].state != COMPLETED), None)

    def due(self, stages: list[str]) -> list[str]:
        """Returns those of the stages that a sweep has to work on."""
        found: list[str] = []
        for stage in stages:
            if self._is_due(stage, found):
                found.append(stage)
        return found

    def _is_due(self, stage: str, due_before: list[str]) -> bool:
        own = self[stage]
        if own.state == DEGRADED:
            # No stage is taken up again once a later one has made do without it.
            later = STAGES[STAGES.index(stage) + 1 :]
            return own.may_resume and all(self[name].state != COMPLETED for name in later)
        if own.state == SKIPPED and stage in _NEEDS:
            return all(need in due_before or self[need].state == COMPLETED for need in _NEEDS[stage])
        return not own.state
