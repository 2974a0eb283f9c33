"""The paths of papers, runs and the controller below `data_dir`."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sciworld_lib.config.model import MODES, Run
from sciworld_lib.files.atomic import read_json

# Each phase, in order, with the view that marks it complete.
VIEWS = {"setup": "run.json", "main": "status.json", "test": "scores_test.json", "evaluate": "result.json"}
# In a project: which data folder its last sweep used.
LAST_SWEEP = ".snakemake/sciworld.json"
CHECKS = ".check"
_RUN_NAME = re.compile(rf"(.+)-({'|'.join(MODES)})-s(\d+)")


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]


@dataclass(frozen=True)
class PaperFolder:
    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def coefficients(self) -> Path:
        return self.folder / "normalization"

    @property
    def records(self) -> Path:
        return self.folder / ".sciworld"

    @property
    def fetched(self) -> Path:
        return self.records / ".fetched"

    @property
    def fetch_error(self) -> Path:
        return self.records / ".fetch-error.json"

    @property
    def check(self) -> Path:
        return self.records / ".check.json"

    @property
    def archive(self) -> Path:
        return self.records / ".archive"

    def every_record(self) -> Iterator["Record"]:
        """Of sweeps and of single runs."""
        return map(Record, sorted(self.records.glob("[!.]*")))

    def workspaces(self) -> Iterator[Path]:
        """Of every run, whichever tool made it."""
        for path in sorted(self.folder.glob("[!.]*")):
            is_run = any(os.path.lexists(path / sign) for sign in ("status.json", "scoring"))
            if path not in (self.source, self.coefficients) and (
                is_run or Record.beside(path).journal.exists()
            ):
                yield path


@dataclass(frozen=True)
class Record:
    folder: Path

    @classmethod
    def beside(cls, workspace: Path) -> Self:
        return cls(PaperFolder(workspace.parent).records / workspace.name)

    @property
    def paper(self) -> PaperFolder:
        return PaperFolder(self.folder.parent.parent)

    @property
    def workspace(self) -> Path:
        return self.paper.folder / self.folder.name

    @property
    def key(self) -> str:
        """Names this run's processes."""
        return _digest(self.folder)

    def view(self, phase: str) -> Path:
        return self.folder / VIEWS[phase]

    def trajectory(self, turn: int) -> Path:
        return self.folder / "trajectory" / f"turn_{turn:04d}_raw.jsonl"

    def turn_prompt(self, turn: int) -> Path:
        return self.folder / "trajectory" / f"turn_{turn:04d}_prompt.md"

    @property
    def method_diff(self) -> Path:
        return self.folder / "method.diff"

    @property
    def stats(self) -> Path:
        return self.folder / "trajectory" / "stats.json"

    @property
    def journal(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def log(self) -> Path:
        return self.folder / "agent.log"

    @property
    def evaluator_log(self) -> Path:
        return self.folder / "evaluator.log"

    @property
    def cli_state(self) -> Path:
        return self.folder / "state"

    @property
    def snapshot(self) -> Path:
        return self.folder / "snapshot.tar"

    @property
    def control_workspace(self) -> Path:
        return self.folder / "control"

    @property
    def lease(self) -> Path:
        return self.folder / "lease"

    @property
    def error(self) -> Path:
        """Why a job failed before it could journal."""
        return self.folder / "error.json"

    @property
    def stop(self) -> Path:
        return self.folder / "stop"

    def launch(self, suffix: str) -> Path:
        """A single run's `sh`, its settings as `json`, and the `env` that its first start takes over."""
        return self.folder / f"launch.{suffix}"

    def launcher(self, suffix: str) -> Path:
        """The `pid`, `exit` and `lease` of the process that launch.sh starts."""
        return self.folder / f"launcher.{suffix}"


@dataclass(frozen=True)
class DataFolder:
    folder: Path

    def paper(self, paper: str) -> PaperFolder:
        return PaperFolder(self.folder / "envs" / paper)

    @classmethod
    def of_last_sweep(cls, project: Path) -> Self | None:
        folder = read_json(project / LAST_SWEEP).get("data_dir")
        return cls(project / folder) if folder else None

    def papers(self) -> list[PaperFolder]:
        return [PaperFolder(path) for path in sorted(self.folder.glob("envs/[!.]*"))]

    def record(self, run: Run) -> Record:
        return Record(self.paper(run.paper).records / run.name)

    def recorded_runs(self) -> Iterator[Run]:
        """Every run that has a record, planned or not."""
        for folder in sorted(self.folder.glob("envs/*/.sciworld/[!.]*")):
            if name := _RUN_NAME.fullmatch(folder.name):
                yield Run(folder.parent.parent.name, name[1], name[2], int(name[3]))

    def archived_records(self) -> Iterator[Record]:
        return (Record(folder) for folder in self.folder.glob("envs/*/.sciworld/.archive/*/record"))

    @property
    def key(self) -> str:
        """Names this sweep's Slurm jobs."""
        return _digest(self.folder)

    @property
    def sweep(self) -> Path:
        return self.folder / ".sweep"

    @property
    def lease(self) -> Path:
        return self.sweep / "lease"

    @property
    def latest_config(self) -> Path:
        return self.sweep / "latest.json"

    @property
    def checks(self) -> "DataFolder":
        """Where `sw check` has its own sweep."""
        return DataFolder(self.folder / CHECKS)

    @property
    def queries(self) -> Path:
        return self.sweep / "queries"

    @property
    def image_built(self) -> Path:
        return self.sweep / "image-built"

    @property
    def image_error(self) -> Path:
        return self.sweep / "image-error.json"
