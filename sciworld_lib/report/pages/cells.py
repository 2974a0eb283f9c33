"""The table of a run's cells, which shows how its FNI comes about.

A large sweep has a million cells, so their rows are made here, which is quicker than a template.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from sciworld_lib.records.state import State
from sciworld_lib.report.pages import terms
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.coefficients import Coefficients, Term
from sciworld_lib.scoring.scores import SPLITS, Cell, Choice, gain, parse_scores
from sciworld_lib.scoring.shares import shares_of
from sciworld_lib.text import printable, shown

_BAR_STEPS = 10


class SplitTable(NamedTuple):
    """`share` is the split's part of the run's FNI. `rows` go under the headings in run_score.html."""

    split: str
    fni: float | None
    share: float | None
    rows: Markup


def split_tables(row: Row, state: State, coefficients: dict[str, Coefficients]) -> list[SplitTable]:
    """Joins the paper's cells with the coefficients'. The largest share comes first."""
    compared = row.read_cells()
    scores = {split: parse_scores(one["scores"]) for split, one in state.measured.items() if one["scores"]}
    choice = Choice(**state.rows) if state.rows else Choice()
    usable = (split for split in coefficients if split in scores)
    sums = {split: coefficients[split].terms(scores[split], choice) for split in usable}
    shares = shares_of(sums)
    largest = max((abs(share) for own in shares.values() for share in own.cells.values()), default=0)
    tables = []
    for split, fni in zip(SPLITS, (row.fni_train, row.fni_test), strict=True):
        if split not in scores:
            continue
        reported = {_cell_of(one): one for one in compared.get(split, [])}
        weighed = sums.get(split, {})
        total, own = shares.get(split, (None, {}))
        rows = []
        for cell in sorted(reported | weighed, key=lambda cell: -abs(own.get(cell, 0))):
            term = weighed.get(cell) or _unweighed(reported[cell])
            share = "" if total is None else _share(term, own.get(cell), largest)
            rows.append(_row(cell, term, share, reported.get(cell, {})))
        tables.append(SplitTable(split, fni, total, Markup("\n".join(rows))))
    return tables


def _cell_of(reported: dict[str, Any]) -> Cell:
    return Cell(reported["experiment"], reported["method"], reported["metric"])


def _unweighed(reported: dict[str, Any]) -> Term:
    return Term(reported["source"], reported["run"], reported["higher_is_better"], None, False)


def _row(cell: Cell, term: Term, share: str, reported: dict[str, Any]) -> str:
    """`share` is the HTML of that column. Without it, the coefficient's column is left out too."""
    improvement = None
    if term.value is not None and term.source is not None:
        improvement = gain(term.value, term.source, term.higher_is_better)
    coefficient = f"<td>{shown(term.coefficient, '.4g')}" if share else ""
    return (
        f"<tr><td>{_name(cell, term.higher_is_better)}{share}"
        f"<td>{shown(term.source, '.6g')}<td>{shown(term.value, '.6g')}"
        f"<td>{shown(improvement, '+z.4g')}{coefficient}"
        f"<td>{shown(reported.get('relative'), '+z.1%')}<td>{shown(reported.get('weight'), '.3g')}"
    )


@lru_cache(maxsize=1024)
def _name(cell: Cell, higher_is_better: bool) -> str:
    experiment, method, metric = (escape(printable(name)) for name in cell)
    better = "higher" if higher_is_better else "lower"
    return f"{experiment} · <b>{metric}</b> <small>{method}, {better} is better</small>"


def _share(term: Term, share: float | None, largest: float) -> str:
    if share is None:
        why = "pruned" if term.is_pruned else "no coefficient"
        if term.value is None:
            why = "not reported"
        return f"<td>{terms.term(why, look='tag warn')}"
    bar = ""
    if share:
        bar = f" {'plus' if share > 0 else 'minus'} w{math.ceil(abs(share) / largest * _BAR_STEPS)}"
    return f'<td class="share{bar}">{shown(share, "+z.2f")}'
