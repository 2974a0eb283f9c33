"""A competition's human teams, and where a score stands among them, by MLE-bench's rules."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

from sciworld_lib.errors import UserError

MEDALS = ("gold", "silver", "bronze")


class Standing(NamedTuple):
    """The defaults are those of a run without a score."""

    medal: str = ""
    is_above_median: bool = False
    percentile: float = 0.0


def medal_places(teams: int) -> tuple[int, int, int]:
    """Returns the last place that earns gold, silver and bronze. The first place is 1."""
    if teams < 100:
        return max(1, teams // 10), max(1, teams // 5), max(1, 2 * teams // 5)
    if teams < 250:
        return 10, teams // 5, 2 * teams // 5
    if teams < 1000:
        return 10 + teams // 500, 50, 100
    return 10 + teams // 500, teams // 20, teams // 10


@dataclass(frozen=True)
class Teams:
    """The teams' scores, best first. A team without one is NaN, and still counts towards the places."""

    scores: list[float]

    @classmethod
    def read(cls, leaderboard: Path) -> Self:
        # MLE-bench reads it with pandas, whose numbers can differ from Python's in the last bit.
        import pandas as pd

        try:
            teams = cls(pd.read_csv(leaderboard)["score"].astype(float).tolist())
        except (KeyError, ValueError):
            raise UserError(f"{leaderboard} is no table with numbers in a column `score`") from None
        if not teams.known:
            raise UserError(f"{leaderboard} has no scores")
        return teams

    @cached_property
    def known(self) -> list[float]:
        return [score for score in self.scores if not math.isnan(score)]

    @property
    def is_lower_better(self) -> bool:
        """A competition states its direction nowhere but in the order of its leaderboard."""
        return self.scores[0] < self.scores[-1]

    @cached_property
    def median(self) -> float:
        return median(self.known)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        places = medal_places(len(self.scores))
        return {medal: self.scores[place - 1] for medal, place in zip(MEDALS, places, strict=True)}

    def standing(self, score: float) -> Standing:
        """A tie earns a medal, but is not above the median. In the percentile, a tied team counts half."""
        sign = -1 if self.is_lower_better else 1
        earned = (medal for medal, least in self.thresholds.items() if sign * score >= sign * least)
        beaten = sum(sign * score > sign * other for other in self.known)
        percentile = 100 * (beaten + self.known.count(score) / 2) / len(self.known)
        return Standing(next(earned, ""), sign * score > sign * self.median, percentile)
