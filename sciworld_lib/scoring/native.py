"""A run's score in its task's own units."""

from typing import Any, NamedTuple

from sciworld_lib.scoring.scores import SPLITS


class Native(NamedTuple):
    metric: str | None = None
    score_train: float | None = None
    score_test: float | None = None
    paper_train: float | None = None
    paper_test: float | None = None


def native(cells: dict[str, list[dict[str, Any]]]) -> Native:
    """The weighted mean of each split's cells, where all that count have one metric."""
    ranked = {split: [cell for cell in cells.get(split, ()) if cell["weight"]] for split in SPLITS}
    if len(metrics := {cell["metric"] for own in ranked.values() for cell in own}) != 1:
        return Native()
    return Native(min(metrics), *(_mean(ranked[split], key) for key in ("run", "source") for split in SPLITS))


def _mean(cells: list[dict[str, Any]], key: str) -> float | None:
    if not cells or any(cell[key] is None for cell in cells):
        return None
    total = sum(cell["weight"] for cell in cells)
    return float(sum(cell[key] * (cell["weight"] / total) for cell in cells))
