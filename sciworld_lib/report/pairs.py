"""Compares each two agents of a table, for pairs.tsv."""

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from sciworld_lib.report.compared_runs import by_paper
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.settlement import Settlement, interval_level
from sciworld_lib.scoring import statistics as stats
from sciworld_lib.scoring.sequential import BETTER, WORSE, Comparison

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Pair:
    """A line of pairs.tsv, which compares two agents on the papers and seeds that both have."""

    agent: str
    other: str
    mode: str
    coefficients: str
    papers: int
    difference: float | None
    low: float | None
    high: float | None
    probability_of_improvement: float | None
    win_rate: float | None
    note: str
    p_value: float | None
    p_adjusted: float | None = None
    verdict: str = ""  # It is about `agent`.

    @property
    def is_decided(self) -> bool:
        return self.verdict in (BETTER, WORSE)


class Entrant(NamedTuple):
    """A line of the table, with its part of `compared_runs`."""

    agent: str
    mode: str
    coefficients: str
    runs: "DataFrame"


@dataclass(frozen=True)
class Comparer:
    """Tests pairs by the stopping rule's looks if there is one, and otherwise with Holm's correction."""

    settlement: Settlement | None
    memo: Memo

    def pairs(self, entrants: list[Entrant]) -> list[Pair]:
        pairs = [
            self._pair(first, second)
            for first, second in itertools.combinations(entrants, 2)
            if (first.mode, first.coefficients) == (second.mode, second.coefficients)
        ]
        if self.settlement:
            return [self._as_looked_at(pair, self.settlement) for pair in pairs]
        corrected = iter(stats.adjusted([pair.p_value for pair in pairs if pair.p_value is not None]))
        return [pair if pair.p_value is None else _judged(pair, next(corrected)) for pair in pairs]

    def _pair(self, first: Entrant, second: Entrant) -> Pair:
        columns = ["paper", "seed", "fni", "merit"]
        ours, theirs = (runs.loc[runs["is_counted"], columns] for runs in (first.runs, second.runs))
        both = ours.merge(theirs, on=["paper", "seed"], suffixes=("", "_other"))
        values = by_paper(both, "fni", "fni_other", "merit", "merit_other")
        scores = [list(values[column].values()) for column in ("fni", "fni_other")]
        merits = [list(values[column].values()) for column in ("merit", "merit_other")]
        leads = stats.differences(*scores)
        level = interval_level(self.settlement, first.mode, first.agent, second.agent)
        low, high = self.memo.call(stats.mean_interval, leads, level)
        return Pair(
            first.agent,
            second.agent,
            first.mode,
            first.coefficients,
            papers=len(scores[0] or merits[0]),
            difference=stats.estimate(stats.mean, leads),
            low=low,
            high=high,
            probability_of_improvement=stats.probability_of_improvement(*scores),
            win_rate=stats.probability_of_improvement(*merits),
            note=stats.lack_of_papers(scores[0]),
            p_value=None if self.settlement else self.memo.call(stats.p_value, leads),
        )

    def _as_looked_at(self, pair: Pair, settlement: Settlement) -> Pair:
        """Gives the pair the stopping rule's test and verdict, and the papers that those are about."""
        comparison = settlement.comparison(pair.agent, pair.other, pair.mode)
        if pair.coefficients != settlement.origins.get(pair.mode) or not comparison.differences:
            return replace(pair, note=pair.note or "no look has tested it") if pair.papers else pair
        is_reversed = pair.agent > pair.other
        leads = [[-one if is_reversed else one] for one in comparison.differences]
        low, high = self.memo.call(Comparison.interval, comparison)
        if is_reversed and low is not None:
            low, high = -high, -low
        p_value = self.memo.call(Comparison.p_value, comparison)
        opposites = {BETTER: WORSE, WORSE: BETTER} if is_reversed else {}
        return replace(
            pair,
            papers=len(leads),
            difference=stats.estimate(stats.mean, leads),
            low=low,
            high=high,
            note="too few papers for an interval at this look" if low is None else "",
            p_value=p_value,
            p_adjusted=min(round(p_value * settlement.design.comparisons, 12), 1.0),
            verdict=opposites.get(comparison.verdict, comparison.verdict),
        )


def _judged(pair: Pair, p_adjusted: float) -> Pair:
    """Gives the pair its verdict. On the papers that both have, the second agent can be the better."""
    verdict = BETTER if (pair.difference or 0) > 0 else WORSE
    return replace(pair, p_adjusted=p_adjusted, verdict=verdict if p_adjusted <= stats.LEVEL else "")
