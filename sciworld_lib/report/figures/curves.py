"""An agent's progress: the mean over its runs of the best visible score so far, against what they had used.

Every run is in the mean at every cost. It counts as 0 before its first evaluation, and keeps its best score
after it has ended, so the curve can't rise because weak runs drop out.
"""

from typing import TYPE_CHECKING

import numpy as np

from sciworld_lib.config.run import Run
from sciworld_lib.report.drawing.plots import Curve
from sciworld_lib.report.figures.part import Cost, Part

if TYPE_CHECKING:
    from pandas import DataFrame

_RUN = list(Run._fields)
_MOST_STEPS = 400


def evaluations_of(part: Part, progress: "DataFrame") -> dict[str, "DataFrame"]:
    """Gives the evaluations of each agent that has any, with the `rise` that each adds to its curve."""
    import pandas as pd

    column, factor = ("fni_train", 1) if part.has_fni else ("bounded_gain", 100)
    scored = progress[np.isfinite(progress[column])]
    if scored.empty:
        return {}
    weights = [
        [*row.run, 1 / (len(papers) * len(rows)), row.basis.floor]
        for papers in part.compared.values()
        for rows in papers
        for row in rows
    ]
    found = scored.merge(pd.DataFrame(weights, columns=[*_RUN, "weight", "floor"]), on=_RUN)
    found["best"] = np.maximum(factor * found[column], found["floor"].astype(float))
    found["best"] = found.groupby(_RUN)["best"].cummax()
    found["rise"] = found["weight"] * (found["best"] - found.groupby(_RUN)["best"].shift(fill_value=0))
    return dict(iter(found.groupby("agent")))


def curve_of(part: Part, agent: str, evaluations: "DataFrame", cost: Cost) -> Curve | None:
    """The curve ends where the agent's dearest run does. There is none if any run's cost is unknown."""
    totals = [cost.of_run(row) for rows in part.compared[agent] for row in rows]
    if None in totals or evaluations[cost.column].isna().any():
        return None
    scores = evaluations.groupby(cost.column)["rise"].sum().cumsum()
    end = max([float(scores.index[-1]), *filter(None, totals)])
    steps = scores[scores.diff() != 0]
    kept = steps.iloc[np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).round().astype(int))]
    heights = list(map(float, kept))
    return Curve(part.looks[agent], [0.0, *map(float, kept.index), end], [0.0, *heights, heights[-1]])
