"""The paths of papers, runs and the controller below `records_dir`, and of workspaces below `data_dir`."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from sciworld_lib.config.run import ADMISSION, MODES, Run
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json

# These are the phases, in order, each with the view that marks it complete.
VIEWS = {"setup": "run.json", "main": "status.json", "test": "scores_test.json", "evaluate": "result.json"}
JOURNAL = "journal.jsonl"
LOG = "agent.log"
LEASE = "lease"
# This file of a project says which data folder its last sweep used.
LAST_SWEEP = ".snakemake/sciworld.json"
# Where `data_dir` and `records_dir` are different folders, each has a link to the other.
TO_WORKSPACES = ".workspaces"
TO_RECORDS = ".records"
NOTES = ("idea.md", "reflection.md")
LESSONS = "lessons.md"
DRAFTS = ".drafts"  # This folder of a sweep has the records of `sw draft`.
RUN_NAME = re.compile(rf"(.+)-({'|'.join(MODES)})-s(\d+)")


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]


def _shown(folder: Path) -> set[str]:
    return {name for name in os.listdir(folder) if name[0] != "."} if os.path.isdir(folder) else set()


def linked(folder: Path, link: str) -> Path:
    """Returns the target of the folder's link, or the folder itself if it has no such link."""
    try:
        return Path(os.path.normpath(folder / os.readlink(folder / link)))
    except OSError:
        return folder


def _counterpart(folder: Path, link: str) -> Path:
    """Returns a paper's folder on the other side of the link between workspaces and records."""
    if folder.parent.name != "envs":
        return folder
    return linked(folder.parent.parent, link) / "envs" / folder.name


@dataclass(frozen=True)
class _Below:
    """Declares an attribute that is a path below its object's `folder`."""

    path: str

    def __get__(self, owner: "PaperFolder | Record | DataFolder", _: type) -> Path:
        return owner.folder / self.path


@dataclass(frozen=True)
class PaperFolder:
    """A paper's folder, with its source, its coefficients and the records of its runs."""

    folder: Path

    downloads = _Below("downloads")
    software = _Below(".sciworld/.software")
    baselines = _Below(".sciworld/.baselines")
    anchored = _Below(".sciworld/.anchored")
    software_built = _Below(".sciworld/.software-built")
    admitted = _Below(".sciworld/.admitted")
    image_built = _Below(".sciworld/.image-built")
    downloaded = _Below(".sciworld/.downloaded")
    source = _Below("source")
    coefficients = _Below("normalization")
    records = _Below(".sciworld")
    fetched = _Below(".sciworld/.fetched")
    compared = _Below(".sciworld/.compared.json")  # It says when the config's folder equalled the source.
    mends = _Below(".sciworld/.mends.json")  # It lists the edits of the source since it was fetched.
    source_index = _Below(".sciworld/.source-index.json")
    fetch_error = _Below(".sciworld/.fetch-error.json")
    check = _Below(".sciworld/.check.json")  # It has the verdict of the last admission.
    archive = _Below(".sciworld/.archive")

    @property
    def workspaces(self) -> Path:
        return _counterpart(self.folder, TO_WORKSPACES)

    @property
    def purge_witness(self) -> Path:
        """An empty file beside the workspaces, which a purge takes and a confined agent can't."""
        return self.workspaces / ".purge-witness"

    def allowances(self, split: str) -> Path:
        return self.records / f".allowances-{split}.json"

    @property
    def tools(self) -> Path:
        """The packages that a task's reference solution installs, and its verifier uses."""
        return self.records / ".tools.tar"

    @property
    def admission_record(self) -> "Record":
        return Record(self.records / ADMISSION)

    @property
    def preparation_record(self) -> "Record":
        """The record of the build of its software, and of its data steps."""
        return Record(self.records / ".preparation")

    @property
    def anchor_record(self) -> "Record":
        return Record(self.records / ".anchor")

    @property
    def judge_record(self) -> "Record":
        """The record of the judge's trial on the task, with what all of its runs' judgments share."""
        return Record(self.records / ".judge")

    @property
    def preparations(self) -> tuple["Record", ...]:
        """The records of the work that all of its runs share."""
        return self.preparation_record, self.anchor_record, self.admission_record

    def every_record(self) -> Iterator["Record"]:
        """Yields the records of the paper's runs, those of single runs included."""
        return map(Record, sorted(self.records.glob("[!.]*")))

    def every_run(self) -> list["Record"]:
        return [Record(self.records / name) for name in self.run_names()]

    def run_names(self) -> list[str]:
        """Lists all runs, also those of `sw` 0.3 and those that have no workspace any more."""
        records = self.records
        workspaces = self.workspaces
        names = {name for name in _shown(records) if os.access(f"{records}/{name}/{JOURNAL}", os.F_OK)}
        own = {"source", "normalization", "downloads"} if workspaces == self.folder else set()
        for name in _shown(workspaces) - names - own:
            if any(os.path.lexists(workspaces / name / sign) for sign in ("status.json", "scoring")):
                names.add(name)
        return sorted(names)


@dataclass(frozen=True)
class Record:
    """The folder of the harness's own files about one run. docs/results.md lists them."""

    folder: Path
    # A kind of record whose budget is not a run's says here how to give it a cap.
    budget_advice: ClassVar[str] = ""

    method_diff = _Below("method.diff")
    stats = _Below("trajectory/stats.json")
    journal = _Below(JOURNAL)
    log = _Below(LOG)
    evaluator_log = _Below("evaluator.log")
    cli_state = _Below("state")
    packed_cli_state = _Below("state.tar")
    candidates = _Below("candidates")
    checkpoints = _Below("checkpoints")
    packed_checkpoints = _Below("checkpoints.pack")
    inbox = _Below("inbox")
    inventory = _Below("inventory.json")
    raised_memory = _Below("memory.json")
    snapshot = _Below("snapshot.tar")
    lease = _Below(LEASE)
    error = _Below("error.json")  # It says why a job failed before it could journal.

    @classmethod
    def beside(cls, workspace: Path) -> Self:
        return cls(PaperFolder(_counterpart(workspace.parent, TO_RECORDS)).records / workspace.name)

    @property
    def paper(self) -> PaperFolder:
        return PaperFolder(self.folder.parent.parent)

    @property
    def workspace(self) -> Path:
        return self.paper.workspaces / self.folder.name

    @property
    def name(self) -> str:
        return f"{self.paper.folder.name}/{self.folder.name}"

    @property
    def named_run(self) -> Run | None:
        """The run that the folder's name stands for. A single run may have any other name."""
        name = RUN_NAME.fullmatch(self.folder.name)
        return Run(self.folder.parent.parent.name, name[1], name[2], int(name[3])) if name else None

    @property
    def key(self) -> str:
        """This digest names the run's processes."""
        return _digest(self.folder)

    def view(self, phase: str) -> Path:
        return self.folder / VIEWS[phase]

    def trajectory(self, turn: int) -> Path:
        return self.folder / "trajectory" / f"turn_{turn:04d}_raw.jsonl"

    def seen(self, turn: int) -> Path:
        """Returns the file of what the gateway saw the agent say and do in a turn."""
        return self.folder / "trajectory" / f"turn_{turn:04d}_gateway.jsonl"

    def turn_prompt(self, turn: int) -> Path:
        return self.folder / "trajectory" / f"turn_{turn:04d}_prompt.md"

    def worker_workspace(self, worker: int) -> Path:
        return self.paper.workspaces / f".worker{worker}-{self.folder.name}" if worker else self.workspace

    def note(self, name: str) -> str:
        """Reads one of NOTES, from the copy that a final run's record has or else from the workspace."""
        return guarded.read_note(self.folder, name) or guarded.read_note(self.workspace, name)

    @property
    def control_workspace(self) -> Path:
        return self.paper.workspaces / f".control-{self.folder.name}"

    @property
    def measured_workspace(self) -> Path:
        """The workspace waits here, with its held-out files, while the agent reflects in a fresh copy."""
        return self.control_workspace.with_name(f".measured{self.control_workspace.name}")

    @property
    def papers_workspace(self) -> Path:
        """The paper's own method runs here when a failure or a refusal is in doubt."""
        return self.control_workspace.with_name(f".paper{self.control_workspace.name}")

    @property
    def stop(self) -> Path:
        return self.folder / "stop"

    def launch(self, suffix: str) -> Path:
        """Returns a single run's `sh`, its settings as `json`, or the `env` of its first start."""
        return self.folder / f"launch.{suffix}"

    def launcher(self, suffix: str) -> Path:
        """Returns the `pid`, `exit` or `lease` of the process that launch.sh starts."""
        return self.folder / f"launcher.{suffix}"


@dataclass(frozen=True)
class DataFolder:
    """A sweep's `records_dir`, with the folders of its papers and the controller's files."""

    folder: Path

    sweep = _Below(".sweep")
    lease = _Below(".sweep/lease")
    latest_config = _Below(".sweep/latest.json")
    looks = _Below(".sweep/looks.json")  # It is there once a stopping rule has taken a look.
    renaming = _Below(".sweep/renaming.json")  # It is there while `sw rename` has work left.
    submitted = _Below(".sweep/submitted.json")
    check_lease = _Below(".sweep/check-lease")  # The controller of `sw check` may run beside the sweep's.
    channels = _Below(".sweep/channels")
    queries = _Below(".sweep/queries")
    skills = _Below(".sweep/skills")
    memories = _Below(".sweep/memories")
    image_built = _Below(".sweep/image-built")
    image_error = _Below(".sweep/image-error.json")

    def paper(self, paper_id: str) -> PaperFolder:
        return PaperFolder(self.folder / "envs" / paper_id)

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Finds the data folder from either `data_dir` or `records_dir`."""
        return cls(linked(folder, TO_RECORDS))

    @classmethod
    def of_last_sweep(cls, project: Path) -> Self | None:
        folder = read_json(project / LAST_SWEEP).get("records_dir")
        return cls(project / folder) if folder else None

    def papers(self) -> list[PaperFolder]:
        return [PaperFolder(path) for path in sorted(self.folder.glob("envs/[!.]*"))]

    def record(self, run: Run) -> Record:
        return Record(Path(self.record_path(run)))

    def record_path(self, run: Run) -> str:
        """Returns a record's folder as text. In a loop over all runs, pathlib would take most time."""
        return f"{self.folder}/envs/{run.paper}/.sciworld/{run.name}"

    def recorded_runs(self) -> Iterator[Run]:
        """Yields every run that has a record, planned or not."""
        for folder in sorted(self.folder.glob("envs/*/.sciworld/[!.]*")):
            if run := Record(folder).named_run:
                yield run

    def archived_records(self) -> Iterator[Record]:
        return (Record(folder / "record") for folder in self.folder.glob("envs/*/.sciworld/.archive/*"))

    @property
    def key(self) -> str:
        """This digest names the sweep's Slurm jobs."""
        return _digest(self.folder)


def archive_path(record: Record) -> Path:
    stamp = f"{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
    return record.paper.archive / f"{record.folder.name}-{stamp}"


def archive(record: Record, destination: Path) -> None:
    """Sets a run aside, so that it can start afresh and nothing is lost."""
    destination.mkdir(parents=True)
    # The record goes first: a workspace without one is refused, but the reverse could pass for final.
    beside_workspaces = record.paper.workspaces / destination.relative_to(record.paper.folder)
    beside_workspaces.mkdir(parents=True, exist_ok=True)
    for path, to in (
        (record.folder, destination / "record"),
        (record.workspace, beside_workspaces / "workspace"),
    ):
        if path.exists():
            path.rename(to)
    for worker in record.paper.workspaces.glob(f".worker*-{record.folder.name}"):
        if worker.name.partition("-")[2] == record.folder.name:
            worker.rename(beside_workspaces / worker.name)
