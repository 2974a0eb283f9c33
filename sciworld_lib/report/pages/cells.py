"""The table of a run's cells, which shows how its FNI comes about."""

import math
from typing import Any, NamedTuple

from sciworld_lib.records.state import State
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.coefficients import Coefficients, Term
from sciworld_lib.scoring.scores import SPLITS, Cell, Choice, gain, number, parse_scores
from sciworld_lib.scoring.shares import shares_of

_BAR_STEPS = 10


class CellLine(NamedTuple):
    """`bar` is the CSS class of the bar that shows the share. `note` says why there is no share."""

    cell: Cell
    higher_is_better: bool
    source: float
    value: float | None
    improvement: float | None
    coefficient: float | None
    share: float | None
    bar: str
    relative: float | None
    weight: float | None
    note: str


class SplitTable(NamedTuple):
    """`share` is the split's part of the run's FNI."""

    split: str
    fni: float | None
    share: float | None
    lines: list[CellLine]


def split_tables(row: Row, state: State, coefficients: dict[str, Coefficients]) -> list[SplitTable]:
    """Joins the paper's cells with the coefficients'. Missing cells come first, and then the largest."""
    compared = row.read_cells()
    scores = {split: parse_scores(one["scores"]) for split, one in state.measured.items() if one["scores"]}
    choice = Choice(**state.rows) if state.rows else Choice()
    shares = shares_of(coefficients, scores, choice)
    largest = max((abs(share) for own in shares.values() for share in own.cells.values()), default=0)
    tables = []
    for split, fni in zip(SPLITS, (row.fni_train, row.fni_test), strict=True):
        if split not in scores:
            continue
        reported = {
            Cell(one["experiment"], one["method"], one["metric"]): one for one in compared.get(split, [])
        }
        terms = coefficients[split].terms(scores[split], choice) if split in coefficients else {}
        own = shares[split].cells if split in shares else {}
        lines = [
            _line(cell, terms.get(cell), reported.get(cell, {}), own.get(cell), largest)
            for cell in reported | terms
        ]
        lines.sort(key=lambda line: (line.value is not None, -abs(line.share or 0)))
        tables.append(SplitTable(split, fni, shares[split].total if split in shares else None, lines))
    return tables


def _line(
    cell: Cell, term: Term | None, reported: dict[str, Any], share: float | None, largest: float
) -> CellLine:
    term = term or Term(reported["source"], reported["run"], reported["higher_is_better"], None, False)
    improvement = None if term.value is None else number(gain(term.value, term.source, term.higher_is_better))
    return CellLine(
        cell,
        term.higher_is_better,
        term.source,
        term.value,
        improvement,
        term.coefficient,
        share,
        _bar(share, largest),
        reported.get("relative"),
        reported.get("weight"),
        _note(term),
    )


def _bar(share: float | None, largest: float) -> str:
    if not share:
        return ""
    return f"{'plus' if share > 0 else 'minus'} w{math.ceil(abs(share) / largest * _BAR_STEPS)}"


def _note(term: Term) -> str:
    if term.value is None:
        return "not reported"
    if term.is_pruned:
        return "pruned"
    return "no coefficient" if term.coefficient is None else ""
