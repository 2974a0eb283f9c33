"""A run's score in its task's own units."""

from collections import defaultdict
from typing import Any, NamedTuple

from sciworld_lib.scoring.scores import SPLITS


class Native(NamedTuple):
    metric: str | None = None
    score_train: float | None = None
    score_test: float | None = None
    paper_train: float | None = None
    paper_test: float | None = None


def native(cells: dict[str, list[dict[str, Any]]]) -> Native:
    """The weighted mean of each split's cells, of the metric that has the most weight."""
    weights: dict[str, float] = defaultdict(float)
    for cell in (cell for own in cells.values() for cell in own if cell["weight"]):
        weights[cell["metric"]] += cell["weight"]
    if not weights:
        return Native()
    metric = max(sorted(weights), key=weights.__getitem__)
    ranked = {s: [c for c in cells.get(s, ()) if c["weight"] and c["metric"] == metric] for s in SPLITS}
    return Native(metric, *(_mean(ranked[split], key) for key in ("run", "source") for split in SPLITS))


def _mean(cells: list[dict[str, Any]], key: str) -> float | None:
    if not cells or any(cell[key] is None for cell in cells):
        return None
    total = sum(cell["weight"] for cell in cells)
    return float(sum(cell[key] * (cell["weight"] / total) for cell in cells))
