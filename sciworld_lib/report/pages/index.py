"""The first page, which has the leaderboard."""

import time
from collections import Counter

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report import summary
from sciworld_lib.report.additions import additions
from sciworld_lib.report.figures import Figure
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.pages.tags import is_failure, troubles
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row

_TABLES = {
    "The leaderboard": ("fni.tsv", "fni.tex", "fni.md"),
    "Each paper's mean and spread over the seeds": ("papers.tsv", "papers.tex"),
    "Every run": ("runs.tsv",),
    "Every score of every run": ("cells.tsv",),
    "Visible scores over time": ("progress.tsv",),
    "Each two agents": ("pairs.tsv",),
    "Agents beside the published cohort": ("cohort.tsv",),
    "The audit's findings": ("audit.tsv",),
}
_OF_CHECKPOINTS = {"Held-out scores at points of the budget": ("budgets.tsv", "checkpoints.tsv")}


def index_page(sweep: Sweep, board: Leaderboard, figures: list[Figure], live: object = None) -> str:
    sections: dict[tuple[str, str], list[Line]] = {}
    for line in board.lines:
        sections.setdefault((line.mode, line.coefficients), []).append(line)
    troubled: dict[str, list[Row]] = {}
    for row in board.rows:
        for word in troubles(row):
            troubled.setdefault(word, []).append(row)
    costs = [row.usage.usd for row in board.rows if row.usage]
    return render(
        "index.html",
        live=live,
        sweep=sweep,
        board=board,
        sections=sections,
        figures=figures,
        final=sum(row.is_final for row in board.rows),
        spared=sum(row.is_spared for row in board.rows),
        failed=Counter(_line_of(row) for row in board.rows if is_failure(row)),
        flagged=Counter(_line_of(row) for row in board.rows if row.flags),
        troubled=dict(sorted(troubled.items(), key=lambda pair: not all(map(is_failure, pair[1])))),
        dollars=sum(filter(None, costs)),
        unpriced=costs.count(None),
        added=[addition.index_section(sweep) for addition in additions()],
        native_lines=list(summary.native_lines(board)),
        tables=_TABLES | (_OF_CHECKPOINTS if sweep.checkpoints else {}),
        now=time.time(),
    )


def _line_of(row: Row) -> tuple[str, str, str]:
    return row.run.agent, row.run.mode, row.coefficients
