"""Each cell's share of a run's FNI, rounded so that the shares add up to it as they are shown."""

import math
from typing import NamedTuple

from sciworld_lib.scoring.coefficients import Term
from sciworld_lib.scoring.scores import Cell

DECIMALS = 2
_LARGEST = 1e9  # From here on, numbers are shown with an exponent, and so without their decimals.


class Shares(NamedTuple):
    """A split's part of the FNI, and that of each cell that counts."""

    total: float
    cells: dict[Cell, float]


def shares_of(terms: dict[str, dict[Cell, Term]]) -> dict[str, Shares]:
    """Returns the shares by split. A split without an FNI is absent, and the other then has the whole."""
    points = {}
    for split, cells in terms.items():
        own = {cell: 100 * part for cell, term in cells.items() if (part := term.part) is not None}
        if own and math.isfinite(sum(own.values())):
            points[split] = own
    exact = [[value / len(points) for value in own.values()] for own in points.values()]
    totals = _rounded_to(sum(map(sum, exact)), list(map(sum, exact)))
    return {
        split: Shares(total, dict(zip(points[split], _rounded_to(total, values), strict=True)))
        for split, total, values in zip(points, totals, exact, strict=True)
    }


def _rounded_to(total: float, values: list[float]) -> list[float]:
    """Rounds each value up or down so that they add up to the rounded total, by largest remainders."""
    if any(abs(value) >= _LARGEST for value in (total, *values)):
        return values
    scale = 10**DECIMALS
    units = [math.floor(value * scale) for value in values]
    lacking = round(round(total, DECIMALS) * scale) - sum(units)
    for index in sorted(range(len(values)), key=lambda i: units[i] - values[i] * scale)[: max(lacking, 0)]:
        units[index] += 1
    return [unit / scale for unit in units]
