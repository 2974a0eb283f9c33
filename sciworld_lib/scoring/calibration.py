"""Coefficients from a cohort's gains, by Scientist World's method (docs/scoring.md).

One departure: a spread that is only rounding noise counts as none.
"""

from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Any

from sciworld_lib.scoring.coefficients import NOISE
from sciworld_lib.scoring.scores import Cell

MIN_MEMBERS = 3
MAX_PRUNED = 5


@dataclass(frozen=True)
class CohortCell:
    cell: Cell
    source: float
    higher_is_better: bool
    prior_weight: float
    gains: dict[str, float]  # by member; a member that did not report the cell is absent

    @property
    def spread(self) -> float:
        gains = list(self.gains.values())
        deviation = stdev(gains) if len(gains) > 1 else 0.0
        return deviation if deviation >= NOISE * max(map(abs, gains)) else 0.0


def calibrate(cells: list[CohortCell], members: list[str]) -> dict[str, Any]:
    """The body of a coefficient file. The cohort's mean |FNI| is 100 before pruning."""
    cells = [cell for cell in cells if cell.gains]
    head = {"models_present": sorted(members), "n_models": len(members), "n_cells": len(cells)}

    def excluded(reason: str) -> dict[str, Any]:
        return head | {"excluded": True, "reason": reason, "cells": [], "pruned_cells": []}

    if len(members) < MIN_MEMBERS:
        return excluded("cohort_too_small") | {"min_required": MIN_MEMBERS}
    if not cells:
        return excluded("no_cells")
    spreads = {c.cell: c.spread for c in cells}
    if not any(spreads.values()):
        return excluded("all_cells_tied")
    typical = median(spread for spread in spreads.values() if spread)
    weights = {c.cell: c.prior_weight * (0.5 + spreads[c.cell] / (spreads[c.cell] + typical)) for c in cells}
    if not (total := sum(weights.values())):
        return excluded("all_priors_zero")
    unit = {cell: weight / total / (spreads[cell] or typical) for cell, weight in weights.items()}
    raw = {member: sum(unit[c.cell] * c.gains.get(member, 0.0) for c in cells) for member in sorted(members)}
    if not (baseline := fmean(map(abs, raw.values()))):
        return excluded("paper_baseline_zero")
    coefficients = {cell: value / baseline for cell, value in unit.items()}
    return head | {
        "excluded": False,
        "typical_spread": typical,
        "paper_baseline": baseline,
        "cohort_raw": raw,
        "cells": [
            c.cell._asdict()
            | {
                "source": c.source,
                "higher_is_better": c.higher_is_better,
                "coefficient": coefficients[c.cell],
                "prior_weight": c.prior_weight,
                "spread": spreads[c.cell],
                "normalizer": spreads[c.cell] or typical,
                "effective_weight": weights[c.cell] / total,
                "cohort_imp": c.gains,
            }
            for c in cells
        ],
        "pruned_cells": [cell._asdict() for cell in _pruned(cells, coefficients, members)],
    }


def _pruned(cells: list[CohortCell], coefficients: dict[Cell, float], members: list[str]) -> list[Cell]:
    """Cells that alone outweigh both an FNI of 100 and the rest of some member's cells."""
    pruned: list[Cell] = []

    def dominant(member: str) -> Cell | None:
        kept = [c for c in cells if member in c.gains and c.cell not in pruned]
        sizes = {c.cell: abs(coefficients[c.cell] * c.gains[member]) for c in kept}
        if len(sizes) < 2:
            return None
        largest = max(sizes, key=sizes.__getitem__)
        size = sizes.pop(largest)
        return largest if size > max(1.0, sum(sizes.values())) else None

    while len(pruned) < MAX_PRUNED and (cell := next(filter(None, map(dominant, sorted(members))), None)):
        pruned.append(cell)
    return pruned
