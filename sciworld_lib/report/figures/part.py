"""The lines of the table that have one mode and origin of coefficients, and the scores that figures show."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report.drawing.plots import Cloud, Estimate, Look
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import PAPER_FLAGS, mean_of_known
from sciworld_lib.scoring.statistics import mean_interval


class Cost(NamedTuple):
    """Something that a run uses up. `column` is its name in the tables."""

    noun: str
    unit: str
    column: str
    of_run: Callable[[Row], float | None]


DOLLARS = Cost("dollars", "US dollars", "cost_usd", lambda row: row.usage.usd if row.usage else None)
TOKENS = Cost("tokens", "Tokens", "tokens", lambda row: row.usage.tokens if row.usage else None)
HOURS = Cost("hours", "Hours", "hours", lambda row: row.seconds and row.seconds / 3600)
COSTS = (DOLLARS, TOKENS, HOURS)


@dataclass(frozen=True)
class Part:
    """No two parts share a figure. Where there is no FNI, the score is the bounded gain in percent."""

    sweep: Sweep
    board: Leaderboard
    lines: list[Line]
    looks: dict[str, Look]

    @cached_property
    def rows(self) -> dict[str, list[Row]]:
        return {line.agent: self.board.rows_of(line) for line in self.lines}

    @cached_property
    def has_fni(self) -> bool:
        """Coefficients are of no use if a flag on the papers is what leaves every agent without an FNI."""
        if any(line.fni is not None for line in self.lines):
            return True
        is_flagged = any(line.counts[flag] for line in self.lines for flag in PAPER_FLAGS)
        return self.lines[0].coefficients != "none" and not is_flagged

    @cached_property
    def compared(self) -> dict[str, list[list[Row]]]:
        """Has each agent's runs whose seed is final for every agent, in a list for each paper."""
        column: Literal["is_fair", "is_comparable"] = "is_fair" if self.has_fni else "is_comparable"
        return {line.agent: _by_paper(self.board.rows_of(line, only=column)) for line in self.lines}

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Has each agent's score in the table, with the best first."""
        found = {line.agent: self._estimate(line) for line in self.lines}
        return dict(sorted(found.items(), key=lambda item: (item[1].score is None, -(item[1].score or 0))))

    def _estimate(self, line: Line) -> Estimate:
        look = self.looks[line.agent]
        if self.has_fni:
            return Estimate(look, line.fni, line.fni_low, line.fni_high)
        scored = [row for row in self.rows[line.agent] if not (row.has_failed or row.is_beyond)]
        gained = _by_paper([row for row in scored if row.bounded_gain is not None])
        level = self.board.level_of(line.mode, line.agent)
        interval = mean_interval([list(map(self.counted, rows)) for rows in gained], level)
        low, high = (end and max(-100, min(end, 100)) for end in interval)
        return Estimate(look, _percent(line.bounded_gain), low, high)

    def counted(self, row: Row) -> float:
        """Returns what a final run counts as. By gain, a failure is below any score, as it is for wins."""
        if row.has_failed and not self.has_fni:
            return -math.inf
        score = row.fni_counted if self.has_fni else _percent(row.bounded_gain)
        return -math.inf if score is None else score

    def is_measured(self, agent: str, cost: Cost) -> bool:
        settings = self.sweep.agents[agent]
        return cost is not TOKENS or has_known_usage(settings.cli, settings.model)

    def mean_cost(self, agent: str, cost: Cost) -> float | None:
        """Returns the mean over the agent's final runs, which is unknown if that of any run is."""
        costs = [cost.of_run(row) for row in self.rows[agent] if row.is_final]
        return mean_of_known(costs) if self.is_measured(agent, cost) and None not in costs else None

    def cloud(self, agent: str) -> Cloud | None:
        """Gives each paper's mean on the two splits, over the runs that have both and did not fail."""
        visible = []
        held_out = []
        for rows in self.compared[agent]:
            pairs = [self._on_splits(row) for row in rows if not row.has_failed]
            if pairs := [pair for pair in pairs if None not in pair]:
                visible.append(mean_of_known(pair[0] for pair in pairs) or 0.0)
                held_out.append(mean_of_known(pair[1] for pair in pairs) or 0.0)
        if not visible:
            return None
        gap = (mean_of_known(visible) or 0.0) - (mean_of_known(held_out) or 0.0)
        return Cloud(self.looks[agent], visible, held_out, gap)

    def _on_splits(self, row: Row) -> tuple[float | None, float | None]:
        if self.has_fni:
            return row.fni_train, row.fni_test
        return _percent(row.split_gains.get("train")), _percent(row.split_gains.get("test"))


def _by_paper(rows: list[Row]) -> list[list[Row]]:
    return list(group(rows, lambda row: row.run.paper).values())


def _percent(gain: float | None) -> float | None:
    return None if gain is None else 100 * gain
