"""A run beside the paper's own scores, without coefficients: its gains, and its native score."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from sciworld_lib.scoring.scores import SPLITS, Anchor, Choice, Contract, Scores, gain, number

_ZERO = 1e-12
_ROUNDING = 1e-9  # Two scores that differ by less than this share are the same.
_Cell = dict[str, Any]


def relative_gain(value: float, source: float, higher_is_better: bool) -> float:
    change = gain(value, source, higher_is_better)
    if abs(source) >= _ZERO:
        return change / abs(source)
    return 0.0 if abs(change) < _ZERO else math.copysign(1.0, change)


def bounded_gain(cells: dict[str, list[dict[str, Any]]]) -> float | None:
    """Returns a run's mean gain, with each cell's held within ±1 so that none near 0 outweighs the rest."""
    splits = [overall([row | {"relative": _bounded(row)} for row in rows]) for rows in cells.values()]
    known = [value for value in splits if value is not None]
    return round(sum(known) / len(known), 9) + 0.0 if known else None


def _bounded(row: dict[str, Any]) -> float | None:
    if row["run"] is None or row["source"] is None:
        return None
    size = max(abs(row["run"]), abs(row["source"]))
    if size < _ZERO:
        return 0.0
    share = gain(row["run"] / size, row["source"] / size, row["higher_is_better"])
    return 0.0 if abs(share) < _ROUNDING else max(-1.0, min(share, 1.0))


def compare(anchor: Anchor, split: str, scores: Scores, choice: Choice) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for cell, source in anchor.scored(split).items():
        value = scores.get(choice.cell(cell))
        higher = anchor.contract.higher_is_better(cell)
        rows.append(
            cell._asdict()
            | {
                "source": source,
                "higher_is_better": higher,
                "weight": anchor.contract.weight(cell),
                "run": value,
                "relative": None if value is None else number(relative_gain(value, source, higher)),
            }
        )
    reported = sum(row["relative"] is not None for row in rows)
    return {"rows": rows, "overall": overall(rows), "n_cells": len(rows), "n_reported": reported}


def as_reported(compared: dict[str, Any], contract: Contract) -> dict[str, Any]:
    """Takes the anchor and the gains out of a comparison, where the task has no method to gain on."""
    if contract.has_method:
        return compared
    rows = [row | {"source": None, "relative": None} for row in compared["rows"]]
    return compared | {"rows": rows, "overall": None}


def overall(rows: list[dict[str, Any]]) -> float | None:
    """Returns the relative gain of a split, which is the weighted mean of its reported cells."""
    reported = [row for row in rows if row["relative"] is not None]
    weights = [row["weight"] for row in reported]
    if not sum(weights):
        weights = [1.0] * len(reported)
    total = sum(weight * row["relative"] for weight, row in zip(weights, reported, strict=True))
    return number(total / sum(weights)) if reported else None


class Native(NamedTuple):
    """A run's score and the paper's, in the task's own units."""

    metric: str | None = None
    score_train: float | None = None
    score_test: float | None = None
    paper_train: float | None = None
    paper_test: float | None = None

    @property
    def has_anchor(self) -> bool:
        return self.paper_train is not None or self.paper_test is not None


def native(cells: dict[str, list[_Cell]], contract: Contract) -> Native:
    """Averages each split's cells by weight, for the primary metric whose experiments weigh most."""
    candidates = _candidates(
        [cell | {"split": split} for split, own in cells.items() for cell in own], contract
    )
    weights: dict[str, float] = defaultdict(float)
    for cell in candidates:
        weights[cell["metric"]] += cell["weight"]
    if not weights:
        return Native()
    metric = max(sorted(weights), key=weights.__getitem__)
    ranked = {s: [c for c in candidates if (c["split"], c["metric"]) == (s, metric)] for s in SPLITS}
    return Native(metric, *(_mean(ranked[split], key) for key in ("run", "source") for split in SPLITS))


def _candidates(cells: list[_Cell], contract: Contract) -> list[_Cell]:
    """Returns the primary cells with their experiments' weights, or without any all that have a weight."""
    primary = [cell for cell in cells if cell["metric"] == contract.primary_metric(cell["experiment"])]
    if not primary:
        return [cell for cell in cells if cell["weight"]]
    # A coefficient of 0 marks a metric that is not ranked.
    ranked = [cell for cell in primary if cell["weight"]] or primary
    return [cell | {"weight": contract.experiment_weight(cell["experiment"])} for cell in ranked]


def _mean(cells: list[_Cell], key: str) -> float | None:
    if not cells or any(cell[key] is None for cell in cells):
        return None
    total = sum(cell["weight"] for cell in cells)
    return float(sum(cell[key] * (cell["weight"] / total) for cell in cells))
