"""A workspace's scores beside the paper's."""

from pathlib import Path
from typing import Any

from sciworld_lib.config.model import MODES
from sciworld_lib.environments.source import Source, read_coefficients
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.evaluation.submission import named_row
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.phases.evaluate import assess_measured
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.scoring.assessment import assess
from sciworld_lib.scoring.choice import choose
from sciworld_lib.scoring.scores import Scores, parse_scores, score_file


def evaluate(*, path: str | Path, mode: str | None = None) -> dict[str, Any]:
    """Compare the workspace at `path` with its paper. Runs nothing and writes nothing.

    A run that the harness has measured is scored from its journal. Any other workspace is scored from its
    own score files, and flagged `self_reported`. `mode` defaults to the run's.

    Returns `{"splits": {split: comparison}, "mode": ..., "fni": {...}}`. Raises RuntimeError if there is
    nothing to compare.
    """
    workspace = Path(path).expanduser().resolve()
    if not workspace.is_dir():
        raise UserError(f"{workspace} is not a folder. Give the path of a run's workspace.")
    record = Record.beside(workspace)
    state, described = read_state(record.journal), read_json(record.view("setup"))
    mode = _mode(mode or (state.setup["run"] if state.setup else described).get("mode"), workspace.name)
    try:
        if state.measured:
            return assess_measured(record, state, mode)
        named = Path(str(described.get("source")))
        source = Source(named if named.is_absolute() and named.is_dir() else record.paper.source)
        return _assess_files(workspace, source, record.paper.coefficients, mode)
    except (RunError, guarded.Refused) as error:
        raise UserError(f"{workspace} can't be scored: {error}.") from None


def _mode(given: str | None, folder: str) -> str:
    known = {mode: mode for mode in MODES} | {"scratch": "innovate"}
    words = [given.strip().lower()] if given else folder.split("-")
    if mode := next((known[word] for word in words if word in known), None):
        return mode
    problem = f"The mode is {given!r}" if given else f"The name {folder} doesn't tell the run's mode"
    raise UserError(f"{problem}. Give --mode improve or --mode innovate.")


def _assess_files(workspace: Path, source: Source, coefficients: Path, mode: str) -> dict[str, Any]:
    anchor = source.anchor()
    if not anchor.scores:
        raise UserError(
            f"{source.root} has no scores to compare with. The source belongs beside the workspace."
        )
    scores: dict[str, Scores] = {}
    for split in anchor.scores:
        try:
            scores[split] = parse_scores(guarded.read_object(workspace, score_file(split)))
        except FileNotFoundError:
            continue
    if not scores:
        raise UserError(f"{workspace} has no {' or '.join(map(score_file, anchor.scores))} yet.")
    choice = choose(next(iter(scores.values())), anchor, named_row(workspace))
    return assess(anchor, read_coefficients(coefficients, mode), mode, scores, choice, self_reported=True)
