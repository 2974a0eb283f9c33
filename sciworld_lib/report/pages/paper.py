"""A paper's page, which sets its agents and seeds side by side."""

from dataclasses import dataclass
from typing import Self

from sciworld_lib.config.run import Run
from sciworld_lib.report.pages.standing import Standing, why_not_in_mean
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.scoring.comparison import Native


@dataclass(frozen=True)
class Contest:
    """The paper's runs in one mode. The best agent comes first."""

    basis: Basis
    native: Native
    seeds: list[int]
    standings: dict[str, Standing]
    reasons: list[str]  # They say why final runs are not in the leaderboard's mean.

    @classmethod
    def of(cls, rows: list[Row], left_out: dict[Run, str]) -> Self:
        by_agent = group(rows, lambda row: row.run.agent)
        standings = [(agent, Standing(own, left_out)) for agent, own in by_agent.items()]
        standings.sort(key=lambda pair: (pair[1].mean.value is None, -(pair[1].mean.value or 0)))
        return cls(
            rows[0].basis,
            next((row.native for row in rows if row.native.metric), Native()),
            sorted({row.run.seed for row in rows}),
            dict(standings),
            sorted({left_out[row.run] for row in rows if row.is_final and row.run in left_out}),
        )


def paper_page(rows: list[Row], live: object = None) -> str:
    """`rows` are all runs of one paper."""
    left_out = why_not_in_mean(rows)
    by_mode = group(rows, lambda row: row.run.mode)
    contests = {mode: Contest.of(own, left_out) for mode, own in by_mode.items()}
    return render("paper.html", root="../", live=live, paper=rows[0].run.paper, contests=contests, rows=rows)
