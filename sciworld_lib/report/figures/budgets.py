"""The agents' mean held-out scores at the points of `checkpoints`, as a figure shows them."""

import math
from typing import TYPE_CHECKING

from sciworld_lib.report.drawing.plots import Estimate, Purchase
from sciworld_lib.report.figures.part import Cost, Part

if TYPE_CHECKING:
    from pandas import DataFrame


def means_of(part: Part, budgets: "DataFrame", cost: Cost) -> "DataFrame":
    """Returns the lines of budgets.tsv that belong to the part, and whose points are of this cost."""
    line = part.lines[0]
    is_of_part = (budgets["mode"] == line.mode) & (budgets["coefficients"] == line.coefficients)
    return budgets[is_of_part & (budgets["unit"] == cost.column.removeprefix("cost_"))]


def series_of(part: Part, means: "DataFrame") -> list[list[Purchase]]:
    """Gives each agent's points, with the best agent of the table first. A gain is given in percent."""
    factor = 1 if part.has_fni else 100
    series = []
    for agent in part.estimates:
        own = means.loc[means["agent"] == agent, ["point", "mean", "low", "high"]].astype(float)
        purchases = []
        for point, *scores in own.to_numpy().tolist():
            known = (None if math.isnan(score) else factor * score for score in scores)
            purchases.append(Purchase(point, Estimate(part.looks[agent], *known)))
        series.append(purchases)
    return list(filter(None, series))
