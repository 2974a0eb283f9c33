"""Tells, before a paper has run, whether it will have an FNI, and from which coefficients."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.runs.admission.verdict import failed_checks
from sciworld_lib.scoring.assessment import Basis, coefficient_flags
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.scores import Anchor
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.tasks.sources.source import (
    OWN,
    Source,
    lacks_anchor,
    read_coefficient_files,
    read_coefficients,
)

_NO_COEFFICIENTS = "it has no coefficients; see `sw calibrate`"


class Prospect(NamedTuple):
    """What to expect of a paper in one mode. `doubt` says why there is no FNI, or may be none."""

    has_fni: bool = False
    doubt: str = ""
    # Stale coefficients give no FNI, but their cohort still shows how agents differ. Degenerate ones don't.
    basis: Basis | None = None


Prospects = dict[tuple[str, str], Prospect]  # The keys are a paper and a mode.


def prospects_of(sweep: Sweep) -> Prospects:
    data = DataFolder(sweep.records_dir)
    return {
        (paper.id, mode): _prospect(paper, data.paper(paper.id), mode)
        for paper in sweep.papers.values()
        for mode in sweep.modes
    }


def _prospect(paper: Paper, paper_folder: PaperFolder, mode: str) -> Prospect:
    path = paper.path
    if path and (task := format_of(Path(path))) and not task.has_method:
        return Prospect(doubt=f"{task.name} has no method to beat, and a table of its own")
    source = Source(Path(path) if path and not paper_folder.source.exists() else paper_folder.source)
    if (path and source.root == Path(path) and format_of(source.root)) or lacks_anchor(source):
        coefficients = read_coefficients(Path(path or "", "normalization"), mode)
        basis = Basis.of(coefficients)
        if basis.origin == "none":
            return Prospect(doubt=_NO_COEFFICIENTS)
        if _is_degenerate(coefficients):
            return Prospect(doubt="its coefficients are degenerate")
        return Prospect(True, "not known until it has run", basis)
    if not source.exists:
        return Prospect(
            doubt=f"{path} is no environment" if path else "not known until it is fetched; give --fetch"
        )
    try:
        is_own = Basis.of(read_coefficient_files(paper_folder.coefficients / OWN, mode)).origin != "none"
        folder = Path(path, "normalization") if path and not is_own else paper_folder.coefficients
        anchor = source.measurable_anchor()
        coefficients = read_coefficients(folder, mode)
        failed = failed_checks(paper_folder, []) or {}
    except PaperError as error:
        return Prospect(doubt=str(error))
    basis = Basis.of(coefficients)
    doubt = _NO_COEFFICIENTS if basis.origin == "none" else _why_unscored(anchor, coefficients, failed)
    return Prospect(not doubt, doubt or "", None if _is_degenerate(coefficients) else basis)


def _is_degenerate(coefficients: dict[str, Coefficients]) -> bool:
    return any(file.is_degenerate() for file in coefficients.values())


def _why_unscored(anchor: Anchor, coefficients: dict[str, Coefficients], failed: Iterable[str]) -> str | None:
    """Says why a paper with coefficients gives no FNI. `failed` names the checks that it has failed."""
    if flags := coefficient_flags(anchor, coefficients):
        return f"it is flagged {', '.join(flags)}"
    if len(anchor.scores) < 2:
        return "it is flagged one_split"
    stopping = (name for name in failed if name in ("installs", "held_out", "submission"))
    return next((f"it failed `sw check` ({name})" for name in stopping), None)
