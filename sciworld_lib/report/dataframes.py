"""A sweep's tables as DataFrames, in which a column has the same type whatever it holds."""

from functools import cached_property
from typing import TYPE_CHECKING

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report.checkpoints.means import checkpoint_frames
from sciworld_lib.report.outputs import read_leaderboard
from sciworld_lib.report.tables import cells_frame, frames

if TYPE_CHECKING:
    from pandas import DataFrame

# A column without a value does not show its type, so these are named. The others hold floats.
_TEXTS = """paper agent other mode model coefficients coefficients_date outcome flags reason note metric seal
    seal_reason cpu gpu cli_version served_model check place evidence split experiment method measured_by
    verdict unit status copy"""
_INTEGERS = """seed papers tokens turns requests input_tokens cached_tokens output_tokens estimated_requests
    evaluation runs runs_planned failures seeds checkpoint runs_left_out late_copies"""
_TRUTHS = "control voids"


class Results:
    """The tables of `results_dir`, made from the records as they were when this was."""

    def __init__(self, sweep: Sweep) -> None:
        self._board = read_leaderboard(sweep)
        tables = {name: _typed(frame) for name, frame in frames(sweep, self._board).items()}
        self.runs = tables["runs"]
        self.fni = tables["fni"]
        self.papers = tables["papers"]
        self.pairs = tables["pairs"]
        self.cohort = tables["cohort"]
        self.progress = tables["progress"]
        self.audit = tables["audit"]
        at_points = checkpoint_frames(sweep, self._board)
        self.checkpoints = _typed(at_points["checkpoints"])
        self.budgets = _typed(at_points["budgets"], texts=("score",))

    @cached_property
    def cells(self) -> "DataFrame":
        """It can have millions of rows, so it is read when it is first used."""
        return _typed(cells_frame(self._board))

    def __repr__(self) -> str:
        tables = "runs, fni, papers, pairs, cohort, progress, audit, checkpoints, budgets, cells"
        return f"<Results of {len(self.runs)} runs: {tables}>"


def _typed(frame: "DataFrame", texts: tuple[str, ...] = ()) -> "DataFrame":
    import pandas as pd

    text = pd.StringDtype(na_value=float("nan"))
    named = {
        **dict.fromkeys((*_TEXTS.split(), *texts), text),
        **dict.fromkeys(_INTEGERS.split(), "Int64"),
        **dict.fromkeys(_TRUTHS.split(), "bool"),
    }
    counts = {name: "Int64" for name in frame.columns if name.startswith("n_")}
    return frame.astype({name: (named | counts).get(name, "float64") for name in frame.columns})
