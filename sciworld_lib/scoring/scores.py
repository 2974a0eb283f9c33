"""Score files and the paper's contract (`reference.json`) as cells, and which row is a run's method."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SPLITS = ("train", "test")
SPLIT_NAMES = {"train": "visible", "test": "held-out"}


class Cell(NamedTuple):
    experiment: str
    method: str
    metric: str


Scores = dict[Cell, float]


def score_file(split: str) -> str:
    return f"scoring/scores_{split}.json"


def number(value: Any) -> float | None:
    """Returns a finite number as a float, and None for booleans, text, NaN and infinities."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except OverflowError:
        return None


def objects(parent: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the children that are objects. It skips keys that begin with `_`, which are diagnostics."""
    if isinstance(parent, dict):
        yield from (
            (key, child) for key, child in parent.items() if isinstance(child, dict) and key[:1] != "_"
        )


def unwrap(parent: dict[str, Any], wrapper: str) -> dict[str, Any]:
    inner = parent.get(wrapper)
    return inner if isinstance(inner, dict) else parent


def parse_scores(document: dict[str, Any]) -> Scores:
    """Reads the cells of a score file, wrapped or flat at either level, in the file's order."""
    return {
        Cell(experiment, method, metric): value
        for experiment, results in objects(unwrap(document, "experiments"))
        for method, row in objects(unwrap(results, "results"))
        for metric, raw in row.items()
        if metric[:1] != "_" and (value := number(raw)) is not None
    }


def gain(value: float, source: float, higher_is_better: bool) -> float:
    return value - source if higher_is_better else source - value


@dataclass(frozen=True)
class Contract:
    """The rows and metrics that `reference.json` declares. Its scores are never compared with."""

    document: dict[str, Any]

    def _at(self, *keys: str) -> dict[str, Any]:
        node: Any = self.document
        for key in ("experiments", *keys):
            node = node.get(key) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else {}

    @property
    def has_method(self) -> bool:
        """It is false where the anchor is only a placeholder, over which a gain would mean nothing."""
        return self.document.get("has_method") is not False

    def is_baseline(self, experiment: str, method: str) -> bool:
        return self._at(experiment, "results", method).get("type") == "baseline"

    def baselines(self) -> set[str]:
        """Returns the names that are a baseline in some experiment."""
        return {
            method
            for experiment, _ in objects(self._at())
            for method in self._at(experiment, "results")
            if self.is_baseline(experiment, method)
        }

    def higher_is_better(self, cell: Cell) -> bool:
        return self._at(cell.experiment, "metrics", cell.metric).get("higher_is_better") is not False

    def weight(self, cell: Cell) -> float:
        """Multiplies the size of the metric's coefficient by the experiment's weight.

        A missing coefficient counts as 1, a null one as 0, and a weight of 0 as 1.
        """
        coefficient = number(self._at(cell.experiment, "metrics", cell.metric).get("coefficient", 1)) or 0.0
        return abs(coefficient) * self.experiment_weight(cell.experiment)

    def experiment_weight(self, experiment: str) -> float:
        return number(self._at(experiment).get("weight")) or 1.0

    def primary_metric(self, experiment: str) -> str | None:
        metric = self._at(experiment).get("primary_metric")
        return metric if isinstance(metric, str) else None


@dataclass(frozen=True)
class Anchor:
    """The source's own scores for each split, and its contract. A run is compared with these."""

    scores: dict[str, Scores]
    contract: Contract

    def scored(self, split: str) -> Scores:
        """Returns the cells of the paper's method, without those of the baselines."""
        cells = self.scores.get(split, {}).items()
        return {cell: value for cell, value in cells if not self.contract.is_baseline(*cell[:2])}


@dataclass(frozen=True)
class Choice:
    """The rows of a run's scores that are its method.

    `row` fills every cell, unless `by_experiment` names another. With neither, the paper's names do.
    """

    row: str | None = None
    by_experiment: dict[str, str] = field(default_factory=dict)
    ambiguous: list[str] = field(default_factory=list)

    def cell(self, paper_cell: Cell) -> Cell:
        row = self.by_experiment.get(paper_cell.experiment) or self.row
        return Cell(paper_cell.experiment, row, paper_cell.metric) if row else paper_cell

    def missing(self, expected: Scores, scores: Scores) -> list[Cell]:
        return [cell for cell in expected if self.cell(cell) not in scores]


def choose(scores: Scores, anchor: Anchor, named: str | None) -> Choice:
    """Picks the named row, else the single new one, else the paper's. A baseline is never the method."""
    known = {cell.method for cells in anchor.scores.values() for cell in cells} | anchor.contract.baselines()
    wanted = {(cell.experiment, cell.metric) for split in anchor.scores for cell in anchor.scored(split)}
    new: dict[str, set[str]] = {}
    for cell in scores:
        if cell.method not in known and (cell.experiment, cell.metric) in wanted:
            new.setdefault(cell.experiment, set()).add(cell.method)
    names = sorted(set().union(*new.values()))
    if named in names:
        return Choice(row=named)
    papers = {cell.method for split in anchor.scores for cell in anchor.scored(split) if cell in scores}
    if named in papers:
        return Choice()
    if named and names and papers:
        # A misspelt name could stand for either.
        return Choice(ambiguous=sorted([*names, *papers]))
    if len(names) <= 1:
        return Choice(row=names[0] if names else None)
    if all(len(rows) == 1 for rows in new.values()):
        return Choice(by_experiment={experiment: min(rows) for experiment, rows in new.items()})
    return Choice(ambiguous=names)
