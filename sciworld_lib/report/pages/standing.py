"""What a paper's runs come to for each agent, and which of them the leaderboard's mean takes."""

import math
import statistics
from dataclasses import dataclass
from typing import Self

from sciworld_lib.config.run import Run
from sciworld_lib.report.pages.tags import troubles
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import PAPER_FLAGS, mean_of_known
from sciworld_lib.text import shown, some

_SHADES = 5
# An FNI or a gain of this size has the darkest shade.
_FULL_FNI = 200
_FULL_GAIN = 0.2


def why_not_in_mean(rows: list[Row]) -> dict[Run, str]:
    """Gives the reason for each run that the mean leaves out. It needs all rows of a paper and mode."""
    reasons = {}
    for contest in group(rows, lambda row: (row.run.paper, row.run.mode)).values():
        flags = [
            flag for flag in PAPER_FLAGS if any(flag in row.flags for row in contest if not row.is_beyond)
        ]
        agents = {row.run.agent for row in contest if not row.is_beyond}
        for seed, runs in group(contest, lambda row: row.run.seed).items():
            waiting = sorted(agents - {row.run.agent for row in runs if row.is_final})
            for row in runs:
                if row.is_beyond:
                    reasons[row.run] = "its paper comes after its agent's last look"
                elif not row.is_final:
                    reasons[row.run] = "it is not final"
                elif row.coefficients == "none":
                    reasons[row.run] = f"the paper has no coefficients for {row.run.mode} mode"
                elif flags:
                    reasons[row.run] = f"the paper is flagged {some(flags)}"
                elif waiting:
                    reasons[row.run] = f"seed {seed} is not final for {some(waiting)}"
    return reasons


@dataclass(frozen=True)
class Score:
    """A number in a shaded table: an FNI, or the gain where a paper has no coefficients."""

    value: float | None
    is_fni: bool
    is_in_mean: bool

    @classmethod
    def of(cls, row: Row, left_out: dict[Run, str]) -> Self:
        if row.coefficients != "none":
            return cls(row.fni_counted, True, row.run not in left_out)
        return cls(None if row.has_failed else row.bounded_gain, False, True)

    @property
    def text(self) -> str:
        return shown(self.value, "+z.1f" if self.is_fni else "+z.1%")

    @property
    def is_aside(self) -> bool:
        return self.value is not None and not self.is_in_mean

    @property
    def shade(self) -> str:
        """Returns a CSS class from `down5` through `up0` to `up5`, or `none`."""
        if self.value is None or not self.is_in_mean:
            return "none"
        strength = min(abs(self.value) / (_FULL_FNI if self.is_fni else _FULL_GAIN), 1)
        return f"{'up' if self.value >= 0 else 'down'}{math.ceil(strength * _SHADES - 1e-9)}"


class Standing:
    """One agent's runs on one paper in one mode."""

    def __init__(self, rows: list[Row], left_out: dict[Run, str]) -> None:
        self.rows = rows
        self.seeds = {row.run.seed: (row, Score.of(row, left_out)) for row in rows}
        scores = [score for _, score in self.seeds.values()]
        counted = [score for score in scores if score.is_in_mean]
        self._values = [score.value for score in counted or scores if score.value is not None]
        self.mean = Score(mean_of_known(self._values), scores[0].is_fni, bool(counted))

    @property
    def spread(self) -> str:
        deviation = statistics.stdev(self._values) if len(self._values) > 1 else None
        return shown(deviation, ".1f" if self.mean.is_fni else ".1%")

    @property
    def troubled(self) -> int:
        return sum(bool(troubles(row)) for row in self.rows)

    def native(self, column: str) -> float | None:
        return mean_of_known(getattr(row.native, column) for row in self.rows if not row.has_failed)
