"""Checks that each paper's source and coefficients are those with which its runs began."""

import hashlib
from pathlib import Path

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.report.cohorts import Calibration
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.calibration import recalibrate
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.noise import is_same
from sciworld_lib.scoring.scores import Cell, Choice
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.tasks.sources.edits import current_edits, versions_of
from sciworld_lib.tasks.sources.source import OWN, Source, coefficients_hash, read_coefficient_files
from sciworld_lib.text import count, first_few

Pins = set[tuple[str | None, str | None]]  # Each has the pin of a source, and the hash of its coefficients.


def check_papers(
    sweep: Sweep, rows: list[Row], pins: dict[str, Pins], originals: Path | None, verdict: Verdict
) -> None:
    """`originals` is a folder with the reviewer's own copies of the papers."""
    before = verdict.findings
    trusted = []
    for paper_id, own in pins.items():
        paper_folder = DataFolder(sweep.records_dir).paper(paper_id)
        with verdict.trying(paper_id, "its files could not be checked"):
            _check_source(paper_folder, own, verdict)
            if originals:
                _compare_with_original(paper_folder, originals, verdict)
            else:
                _check_coefficients(paper_folder, own, verdict)
                trusted.append(f"{paper_id} ({(Source(paper_folder.source).pin or 'no pin')[:12]})")
            _check_own_coefficients(
                sweep, paper_folder, [r for r in rows if r.run.paper == paper_id], verdict
            )
    if pins and verdict.findings == before:
        like = f"those in {originals}" if originals else "those with which the runs began"
        verdict.checked.append(f"The sources and coefficients of {count(len(pins), 'paper')} are {like}.")
    if trusted:
        verdict.notes.append(
            f"The evaluators and coefficients are the export's own copies: {first_few(trusted)}. "
            "--papers compares them with yours."
        )


def _check_source(paper_folder: PaperFolder, pins: Pins, verdict: Verdict) -> None:
    paper_id = paper_folder.folder.name
    source = Source(paper_folder.source)
    if other := next((pin for pin, _ in pins if pin and pin != source.pin), None):
        verdict.contradict(paper_id, f"a run began on the source {other[:12]}, which is not the export's")
    content = source.origin.get("content")
    if current_edits(paper_folder).entries:
        verdict.notes.append(f"{paper_id} was edited during the sweep, as the table says under Mended.")
    elif content and not source.spec.format and source.content_hash() != content:
        verdict.leave_open(
            paper_id, "its files are not those that its runs have pinned, and no table says so"
        )


def _check_coefficients(paper_folder: PaperFolder, pins: Pins, verdict: Verdict) -> None:
    """Coefficients may rightly be replaced later, so only the paper's own copy can settle a doubt."""
    folder = paper_folder.coefficients
    today = {coefficients_hash(folder), coefficients_hash(folder, with_own=False)}
    fetched = Source(paper_folder.source).origin.get("coefficients", {})
    is_as_fetched = all(digest == _published(folder).get(name) for name, digest in fetched.items())
    if not is_as_fetched or any(pin not in today for _, pin in pins):
        changed = "its coefficients have changed since its runs began"
        verdict.leave_open(paper_folder.folder.name, f"{changed}; compare them with yours, with --papers")


def _published(folder: Path) -> dict[str, str]:
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.glob("coeffs_*.json")}


def _compare_with_original(paper_folder: PaperFolder, originals: Path, verdict: Verdict) -> None:
    paper_id = paper_folder.folder.name
    source = Source(paper_folder.source)
    fetched = DataFolder.at(originals).paper(paper_id)
    is_fetched = Source(fetched.source).exists
    original = Source(fetched.source if is_fetched else originals / paper_id)
    if format_of(original.root):
        raise UserError(
            f"{original.root} is a task of another format, so give a data folder that has fetched it"
        )
    if not original.exists:
        raise UserError(f"{originals} does not have it")
    if versions_of(original) != versions_of(source):
        is_mended = current_edits(paper_folder).entries
        excuse = "the table says that it was mended" if is_mended else ""
        verdict.object_to(paper_id, f"its files differ from those in {original.root}", excuse)
    coefficients = fetched.coefficients if is_fetched else original.root / "normalization"
    if _published(coefficients) != _published(paper_folder.coefficients):
        verdict.contradict(paper_id, f"its coefficients differ from those in {coefficients}")


def _check_own_coefficients(
    sweep: Sweep, paper_folder: PaperFolder, rows: list[Row], verdict: Verdict
) -> None:
    """Does what `sw calibrate` did once more, from the same cohort."""
    for mode in sweep.modes:
        published = read_coefficient_files(paper_folder.coefficients, mode)
        for split, file in read_coefficient_files(paper_folder.coefficients / OWN, mode).items():
            if not file.cells:
                continue
            made = [recalibrate(published[split])] if split in published and published[split].cells else []
            if seeds := file.document.get("cohort_seeds"):
                members = [label for label in file.document["cohort"] if label in sweep.agents]
                cohort = [row for row in rows if row.run.mode == mode and row.run.seed in seeds]
                made = [
                    Calibration(sweep, members).from_runs(Source(paper_folder.source).anchor(), split, cohort)
                ]
            if not any(_give_the_same(file, Coefficients(document)) for document in made):
                problem = f"its own coefficients for {mode} are not those that the export's runs give"
                verdict.leave_open(paper_folder.folder.name, problem)
                break


def _give_the_same(one: Coefficients, other: Coefficients) -> bool:
    first = _weighted(one)
    second = _weighted(other)
    if first.keys() != second.keys():
        return False
    # The cohort's worst FNI is the floor, which every failure counts as.
    floors = [min(file.cohort().values(), default=0.0) for file in (one, other)]
    return is_same(*floors) and all(all(map(is_same, own, second[cell])) for cell, own in first.items())


def _weighted(file: Coefficients) -> dict[Cell, tuple[float, ...]]:
    """Returns the numbers of each cell that has a part in the FNI."""
    return {
        cell: (term.coefficient or 0.0, term.source, term.higher_is_better)
        for cell, term in file.terms({}, Choice()).items()
        if term.has_weight
    }
