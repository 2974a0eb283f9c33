"""The first page, which has the leaderboard."""

import itertools
import time
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report import charts, summary
from sciworld_lib.report.additions import additions
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row, group
from sciworld_lib.text import shown

_FAILURES_LISTED = 200
_COLOURS = 8


@dataclass(frozen=True)
class Section:
    """The part of the index about one mode and origin of coefficients. No two parts share an axis."""

    lines: list[Line]
    axis: charts.Axis
    by_cost: charts.Scatter
    by_split: charts.Scatter
    heat: dict[str, dict[str, dict[str, Any]]]


def index_page(sweep: Sweep, board: Leaderboard, live: object = None) -> str:
    rows = group(board.rows, lambda row: (row.run.mode, row.coefficients))
    sections = {
        key: _section(board, list(lines), rows[key])
        for key, lines in itertools.groupby(board.lines, lambda line: (line.mode, line.coefficients))
    }
    troubled = [row for row in board.rows if row.has_failed and row.outcome != "pending"]
    return render(
        "index.html",
        live=live,
        sweep=sweep,
        board=board,
        sections=sections,
        added=[addition.index_section(sweep) for addition in additions()],
        native_lines=list(summary.native_lines(board)),
        colours={agent: f"agent{index % _COLOURS}" for index, agent in enumerate(sweep.agents)},
        failures=troubled[:_FAILURES_LISTED],
        more_failures=max(len(troubled) - _FAILURES_LISTED, 0),
        now=time.time(),
    )


def _section(board: Leaderboard, lines: list[Line], rows: list[Row]) -> Section:
    ends = [value for line in lines for value in (line.fni, line.fni_low, line.fni_high) if value is not None]
    costs = [
        charts.Point(line.cost_usd / line.runs, line.fni, line.agent, line.agent, line.fni_low, line.fni_high)
        for line in lines
        if line.cost_usd is not None and line.fni is not None
    ]
    splits = []
    heat: dict[str, dict[str, dict[str, Any]]] = {}
    for (paper_id, agent), runs in group(rows, lambda row: (row.run.paper, row.run.agent)).items():
        is_left_out = (paper_id, runs[0].run.mode) in board.left_out
        heat.setdefault(paper_id, {})[agent] = _heat_cell(runs, is_left_out)
        both = [
            (row.fni_train, row.fni_test)
            for row in runs
            if not row.has_failed and row.fni_train is not None and row.fni_test is not None
        ]
        if both and not is_left_out:
            train, test = map(fmean, zip(*both, strict=True))
            splits.append(charts.Point(train, test, agent, f"{paper_id}, {agent}"))
    by_split = charts.Scatter.of(splits, is_square=True)
    return Section(lines, charts.Axis.over(ends, 14, 346), charts.Scatter.of(costs), by_split, heat)


def _heat_cell(runs: list[Row], is_left_out: bool) -> dict[str, Any]:
    """Describes one paper and agent in the heat map. Without coefficients, it shows the bounded gain."""
    has_fni = runs[0].coefficients != "none"
    if has_fni:
        values = [row.fni_counted for row in runs if row.fni_counted is not None]
    else:
        values = [row.bounded_gain for row in runs if row.bounded_gain is not None and not row.has_failed]
    value = fmean(values) if values else None
    is_grey = is_left_out and has_fni
    return {
        "text": shown(value, "+z.0f" if has_fni else "+z.1%"),
        "shade": "none" if value is None or is_grey else charts.shade(value, 200 if has_fni else 0.2),
        "runs": [(row, row.outcome != "pending" and row.has_failed) for row in runs],
    }
