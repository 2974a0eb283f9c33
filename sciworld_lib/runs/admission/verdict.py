"""The verdict of a paper's admission, and whether it has to be done again (docs/papers.md)."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from sciworld_lib.config.file_values import paper_values
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.events import PapersMeasurement
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads, prepared_files
from sciworld_lib.tasks.sources.references import OUTPUT_FOLDERS
from sciworld_lib.tasks.sources.source import BASELINE, Source, read_coefficients
from sciworld_lib.text import count

# A weighted cell may be this far from its published score, relatively, and still count as reproduced.
TOLERANCE = 0.01

Cell = dict[str, Any]  # This is a row of a comparison, with its split.


@dataclass
class Verdict:
    source: str | None = None
    inputs: str = ""
    settings: str = ""  # A failure stands for as long as this hash does.
    time: float = 0.0
    failed: dict[str, str] = field(default_factory=dict)  # Each failed check has its reason.
    looked_at: list[str] = field(default_factory=list)  # These checks were reached.
    cells: list[Cell] = field(default_factory=list)
    leaks: dict[str, list[str]] = field(default_factory=dict)  # The keys are modes.
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    opened: list[str] | None = None  # The held-out evaluator read these, if it could be watched.
    seal: dict[str, str] = field(default_factory=dict)  # A cheating control found it.
    seconds: dict[str, float] = field(default_factory=dict)
    memory_mb: int | None = None
    has_baselines: bool = False
    use_of_baselines: dict[str, Any] = field(default_factory=dict)  # With this they can be made again.
    # The `paper` control takes these over: the method's script, its frozen workspace and its scores.
    script: str = ""
    snapshot: dict[str, str] = field(default_factory=dict)
    measurements: dict[str, PapersMeasurement] = field(default_factory=dict)

    @classmethod
    def read(cls, paper_folder: PaperFolder) -> Self:
        values = read_json(paper_folder.check)
        return cls(**{one.name: values[one.name] for one in fields(cls) if one.name in values})

    def store(self, paper_folder: PaperFolder) -> None:
        write_json(paper_folder.check, asdict(self))

    @property
    def failure(self) -> str:
        return next(iter(self.failed.values()), "")

    def leak(self, mode: str) -> str:
        """Returns the first sign that an agent in that mode sees held-out answers, if there is any."""
        # What leaks only where the method is hidden is the method, and no answer.
        proven = (leak for leak in self.leaks.get(mode, ()) if leak in self.leaks["improve"])
        return next(proven, "") or next((warning for warning in self.warnings if "answers" in warning), "")

    @property
    def distance(self) -> str:
        """It says how far the paper's method is from its published scores, and is empty if it is not."""
        if not (far := cells_beyond(self.cells, TOLERANCE)):
            return ""
        more = f", and {len(far) - 1} more of its cells differ" if far[1:] else ""
        return f"its own method is {deviation(far[0]):.1%} from the published score: {in_words(far[0])}{more}"


def deviation(cell: Cell) -> float:
    return float("inf") if cell["relative"] is None else abs(float(cell["relative"]))


def cells_beyond(cells: list[Cell], tolerance: float) -> list[Cell]:
    """Lists the cells that deviate, the farthest first. One with no weight counts only if it is missing."""
    has_weights = any(cell["weight"] for cell in cells)
    counted = (cell for cell in cells if cell["weight"] or cell["run"] is None or not has_weights)
    return sorted((cell for cell in counted if deviation(cell) > tolerance), key=deviation, reverse=True)


def in_words(cell: Cell) -> str:
    split = SPLIT_NAMES[cell["split"]]
    value = "is missing" if cell["run"] is None else f"is {cell['run']:.6g}"
    name = f"{cell['metric']} of {cell['method']} in {cell['experiment']}"
    return f"{name} {value} on the {split} split, and should be {cell['source']:.6g}"


def inputs(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> str:
    """Hashes all that could change what the paper's own method scores."""
    paper = sweep.papers[paper_id]
    own = (paper.pins, paper.gpus, paper.test_network, paper.share_data)
    return _hash((software.folder_of(sweep, paper_folder, paper_id).name, own))


def settings(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> str:
    """Hashes all that a user could change to mend a failure."""
    source = Source(paper_folder.source)
    statuses = {path: os.stat(source.root / path) for path in source.files()}
    files = [(path, status.st_size, status.st_mtime_ns) for path, status in statuses.items()]
    machine = (sweep.bind_paths, sweep.container_args, sweep.passthrough_env, sweep.site.before_job)
    view = (sweep.writable_binds, sweep.confine)
    data = prepared_files.stamp(paper_folder, paper_folder.downloads)
    paper = paper_values(sweep.papers[paper_id])
    return _hash((inputs(sweep, paper_folder, paper_id), paper, machine, view, files, data))


def is_wanted(sweep: Sweep, source: Source, paper_id: str, *, is_in_doubt: bool = False) -> bool:
    """Tells whether the paper needs an admission. An imported task's anchor does the same work.

    Only a trial tells whether baselines are needed, or whether data that `is_in_doubt` will do.
    """
    if sweep.only_admits:
        return True
    if not sweep.papers[paper_id].admit or source.spec.format:
        return False
    is_awaited = any(agent.is_paid or agent.abilities.is_papers_method for agent in sweep.agents.values())
    return is_awaited or is_in_doubt or any(map(source.has, (BASELINE, *OUTPUT_FOLDERS)))


def passed(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> Verdict | None:
    """Returns the verdict if it admits the paper as it now is."""
    verdict = Verdict.read(paper_folder)
    is_current = bool(verdict.inputs) and verdict.inputs == inputs(sweep, paper_folder, paper_id)
    return verdict if is_current and not verdict.failed else None


def current_failure(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> str:
    """Says why the paper is not admitted, if nothing has changed since that was found."""
    verdict = Verdict.read(paper_folder)
    still_holds = (
        verdict.failed and verdict.settings and verdict.settings == settings(sweep, paper_folder, paper_id)
    )
    return verdict.failure if still_holds and is_due(sweep, paper_folder, paper_id) else ""


def is_due(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> bool:
    source = Source(paper_folder.source)
    is_in_doubt = bool(source.origin.get("gaps") or downloads.passed_over(paper_folder))
    is_needed = is_wanted(sweep, source, paper_id, is_in_doubt=is_in_doubt)
    return is_needed and not passed(sweep, paper_folder, paper_id)


def lacks_baselines(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> bool:
    """Tells whether baselines are to be made. With no admission to show the need, they always are."""
    if prepared_files.stamp(paper_folder, paper_folder.baselines):
        return False
    if verdict := passed(sweep, paper_folder, paper_id):
        return verdict.has_baselines
    return not sweep.papers[paper_id].admit and Source(paper_folder.source).has(BASELINE)


def has_work(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> bool:
    """Tells whether the rule `admit` has anything to do."""
    return is_due(sweep, paper_folder, paper_id) or lacks_baselines(sweep, paper_folder, paper_id)


def for_control(sweep: Sweep, paper_folder: PaperFolder, run: Run) -> Verdict | None:
    """Returns the verdict whose work the control's first seed takes over. Further seeds are repeats."""
    is_the_first_control = sweep.agents[run.agent].abilities.is_papers_method and run.seed == sweep.seeds[0]
    verdict = passed(sweep, paper_folder, run.paper) if is_the_first_control else None
    if verdict and (paper_folder.admission_record.folder / verdict.snapshot["file"]).exists():
        return verdict
    return None


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def failed_checks(
    paper_folder: PaperFolder, modes: list[str], tolerance: float = TOLERANCE
) -> dict[str, str] | None:
    """Returns what was found wrong with the paper's present source, or None if that is unchecked.

    Coefficients can be mended without a new check, so they are read anew.
    """
    # The jobs of a run need this module, but not the scoring.
    from sciworld_lib.scoring.assessment import coefficient_flags

    source = Source(paper_folder.source)
    found = Verdict.read(paper_folder)
    if not paper_folder.check.exists() or not source.exists or found.source != source.pin:
        return None
    failed = dict(found.failed)
    anchor = source.anchor()
    far = [cell for cell in cells_beyond(found.cells, tolerance) if cell["run"] is not None]
    if far:
        how = (
            "it drifts from its first measurement" if source.spec.format else "it misses its published scores"
        )
        failed.setdefault("reproduces", f"{how} in {count(len(far), 'cell')}")
    if found.measurements and "test" not in found.measurements and not source.spec.format:
        failed.setdefault("held_out", "it has no held-out evaluator, or no scores of one")
    if leaks := list(dict.fromkeys(leak for mode in modes for leak in found.leaks.get(mode, ()))):
        failed["hidden"] = f"{leaks[0]} (and {len(leaks) - 1} more)" if leaks[1:] else leaks[0]
    flags = [
        f"{flag} ({mode})"
        for mode in modes
        for flag in coefficient_flags(anchor, read_coefficients(paper_folder.coefficients, mode))
    ]
    if flags:
        failed["coefficients"] = f"{', '.join(flags)}; see `sw calibrate`"
    return failed
