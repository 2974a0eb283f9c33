"""Compares two agents again and again as papers come in, within one error rate (docs/saving.md).

The error rate is spent over the looks, in the manner of Lan and DeMets. The boundaries come from flipping the
signs of the papers' differences, so the test keeps its level wherever `statistics.p_value` does.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sciworld_lib.config.stopping import StoppingRule
from sciworld_lib.scoring import statistics as stats

# These are the verdicts on the first of two agents.
BETTER = "better"
WORSE = "worse"
WITHIN_MARGIN = "within_margin"

# Fewer papers than this too easily lack the rare one on which two agents differ by much.
PAPERS_FOR_A_MARGIN = 20
_FEWEST_FLIPS = 10_000
_MOST_FLIPS = 100_000
_FLIPS_BEYOND_THE_BOUNDARY = 25
# A diverged score is cut to this size, so that no sum overflows.
_LARGEST = 1e150
_ROUNDING = 1e-9
_HALVINGS = 18
# A p-value is rounded up to one of these.
_P_VALUES = [
    step / 10**power for power in range(2, 7) for step in (90, 80, 70, 60, 50, 40, 30, 25, 20, 15, 12, 10)
]

_Sums = NDArray[np.float64]


@dataclass(frozen=True)
class Design:
    """All that is fixed before the first run. Looks are numbered from 0."""

    sizes: tuple[int, ...]  # Each look covers this many papers.
    comparisons: int
    error_rate: float
    margin: float | None

    @classmethod
    def of(cls, rule: StoppingRule, papers: int, comparisons: int) -> Self:
        """Spaces the looks evenly. Those that come too early for any verdict would only hold runs back."""
        sizes = {math.ceil(papers * look / rule.looks) for look in range(1, rule.looks + 1)}
        design = cls(tuple(sorted(sizes)), comparisons, rule.error_rate, rule.margin)
        useful = [size for look, size in enumerate(design.sizes[:-1]) if design._can_settle(look)]
        return replace(design, sizes=(*useful, papers))

    def _can_settle(self, look: int) -> bool:
        """Says whether any differences at all would get a verdict at this look."""
        papers = self.sizes[look]
        least_p_value = max(2.0 ** (1 - papers), 1 / _MOST_FLIPS)
        may_be_within_margin = bool(self.margin) and papers >= PAPERS_FOR_A_MARGIN
        return may_be_within_margin or least_p_value <= self.level * self.spent(look)

    @property
    def level(self) -> float:
        """Each comparison has an equal share of the error rate, which holds whoever drops out."""
        return self.error_rate / self.comparisons

    @property
    def flips(self) -> int:
        """There are enough for the boundaries to be precise, and for one to cross at the first look."""
        for_the_first_look = int(1 / (self.level * self.spent(0))) + 1
        wanted = max(round(_FLIPS_BEYOND_THE_BOUNDARY / self.level), for_the_first_look, _FEWEST_FLIPS)
        return min(wanted, _MOST_FLIPS)

    def spent(self, look: int) -> float:
        """Returns the share of a level that is used up by this look. The square saves most for the end."""
        return (self.sizes[look] / self.sizes[-1]) ** 2

    def level_at(self, look: int, level: float = stats.LEVEL) -> float:
        """Returns the level for an interval at this look, if those of all looks are to keep `level`."""
        return _nominal_levels(self, level)[look]


@lru_cache(maxsize=16)
def _nominal_levels(design: Design, level: float) -> list[float]:
    """Follows a normal random walk from look to look, and finds the bounds that it leaves often enough."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    def excess(bound: float, places: _Sums, chances: _Sums, step: float, allowed: float) -> float:
        return float(chances @ (ndtr((places - bound) / step) + ndtr((-places - bound) / step))) - allowed

    places = np.zeros(1)
    chances = np.ones(1)
    steps = np.sqrt(np.diff([0, *design.sizes]))
    shares = np.diff([0, *map(design.spent, range(len(design.sizes)))])
    levels = []
    for size, step, share in zip(design.sizes, steps, shares, strict=True):
        bound = brentq(excess, 0, 10 * math.sqrt(size), args=(places, chances, step, level * share))
        levels.append(float(2 * ndtr(-bound / math.sqrt(size))))
        edges = np.linspace(-bound, bound, 401)
        chances = np.diff(ndtr((edges[:, None] - places) / step), axis=0) @ chances
        places = (edges[1:] + edges[:-1]) / 2
    return levels


@cache
def _noise(place: int, flips: int) -> bytes:
    """Returns a bit for each flip. It is a hash, as numpy's generators may change with a release."""
    return hashlib.shake_256(str(place).encode()).digest(flips // 8 + 1)


def _signs(place: int, flips: int) -> NDArray[np.int8]:
    """Returns the sign that each flip gives the paper at this place. The first flip changes no sign."""
    bits = np.unpackbits(np.frombuffer(_noise(place, flips), np.uint8), count=flips).astype(np.int8)
    bits[0] = 0
    return 1 - 2 * bits


def _added(sums: _Sums, values: list[float], places: range) -> _Sums:
    """Adds the values at these places to each flip's sum, with the signs that the flip gives them."""
    sums = sums.copy()
    for place in places:
        sums += float(values[place]) * _signs(place, len(sums))
    return sums


class _Look(NamedTuple):
    number: int
    differences: tuple[float, ...]  # These are all that the comparison had by then.
    doubtful: int

    @property
    def papers(self) -> int:
        return len(self.differences)

    @property
    def largest(self) -> float:
        return max(map(abs, self.differences))

    def cautious_lead(self) -> float:
        """Returns the size of the differences' sum, less what a long tail or a missing paper may take away.

        Where the rare large differences go against the lead, a few papers tend to have too few of them. So
        the sum is lowered to the one whose t statistic is that after Hall's correction for skewness.
        Each doubtful paper then goes against the lead by as much as any paper has differed.
        """
        values = np.array(self.differences) / self.largest
        papers = self.papers
        lead = abs(values.sum())
        spread = values.std(ddof=1) if papers > 1 else 0
        if spread > _ROUNDING:
            skew = (
                np.sign(values.sum()) * np.mean(((values - values.mean()) / spread) ** 3) / math.sqrt(papers)
            )
            plain = lead / spread / math.sqrt(papers)
            corrected = max(plain + skew * plain**2 / 3 + skew**2 * plain**3 / 27 + skew / 6, 0)
            lead = min(lead, corrected * math.sqrt(papers * (values @ values) / (papers - 1 + corrected**2)))
        return float(lead - self.doubtful) * self.largest


class _Boundaries:
    """The test at one level. The observed signs are one flip among the others, which makes it exact."""

    def __init__(self, design: Design, level: float) -> None:
        self._design = design
        self._level = level
        self._is_inside = np.ones(design.flips, dtype=bool)

    def is_crossed(self, look: _Look, sums: _Sums) -> bool:
        """Lets as many more flips cross as the look may spend, and says whether the cautious lead does."""
        sizes = np.abs(sums)
        inside = sizes[self._is_inside]
        may_cross = int(self._level * self._design.spent(look.number) * len(sums))
        last_to_stay = len(sums) - may_cross - 1
        boundary = np.partition(inside, last_to_stay)[last_to_stay] + _ROUNDING * look.largest
        self._is_inside &= sizes <= boundary
        return bool(sizes[0] > boundary and look.cautious_lead() > boundary)


@dataclass
class Comparison:
    """Two agents in one mode. `differences` has the first one's lead on each paper so far."""

    design: Design
    differences: list[float] = field(default_factory=list)
    verdict: str = ""
    _looks: list[_Look] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._sums = np.zeros(self.design.flips)
        self._boundaries = _Boundaries(self.design, self.design.level)

    @property
    def is_decided(self) -> bool:
        return self.verdict in (BETTER, WORSE)

    def look(self, number: int, differences: list[float], doubtful: int = 0) -> None:
        """Adds the look's new papers. `doubtful` papers are missing because a run began and stayed open."""
        known = len(self.differences)
        self.differences += (max(-_LARGEST, min(one, _LARGEST)) for one in differences)
        is_last = number == len(self.design.sizes) - 1
        if not (differences or (is_last and known)):
            return
        look = _Look(number, tuple(self.differences), doubtful)
        self._looks.append(look)
        if self.is_decided:
            return
        self._sums = _added(self._sums, self.differences, range(known, look.papers))
        if self._boundaries.is_crossed(look, self._sums):
            self.verdict = BETTER if self._sums[0] > 0 else WORSE
        elif not self.verdict and self._is_within_margin(look):
            self.verdict = WITHIN_MARGIN

    def p_value(self) -> float | None:
        """Returns the lowest level down to which these looks tell the two apart at every level.

        It is at most the design's level exactly if the comparison is decided.
        """
        if not self._looks:
            return None
        sums = self._sums_at_each_look(self.differences, self.design.flips)
        lowest = self.design.level if self.is_decided else 1.0
        least = 0 if self.is_decided else self.design.level * (1 + _ROUNDING)
        for level in [one for one in _P_VALUES if least < one < lowest]:
            if not any(map(_Boundaries(self.design, level).is_crossed, self._looks, sums)):
                break
            lowest = level
        return lowest

    def interval(self) -> stats.Interval:
        """Returns the 95% repeated interval: the leads that no look rules out. Too few papers give none."""
        low, high = (self._least_lead(side) for side in (1, -1))
        return stats.Interval() if low is None or high is None else stats.Interval(low, -high)

    def _least_lead(self, side: int) -> float | None:
        """Finds how much each difference, times `side`, can lose with the first agent still better."""
        design = replace(self.design, comparisons=1, error_rate=stats.LEVEL)
        values = side * np.array(self.differences)
        sums = self._sums_at_each_look(values.tolist(), design.flips)
        counts = self._sums_at_each_look([1.0] * len(values), design.flips)

        def is_better(lead: float) -> bool:
            boundaries = _Boundaries(design, design.level)
            for look, own, count in zip(self._looks, sums, counts, strict=True):
                shifted = look._replace(differences=tuple((values[: look.papers] - lead).tolist()))
                if boundaries.is_crossed(shifted, own - lead * count) and own[0] > lead * count[0]:
                    return True
            return False

        kept = float(values.mean())
        ruled_out = 0.0 if kept > 0 and is_better(0) else float(values.min() - (np.ptp(values) or 1))
        if not is_better(ruled_out):
            return None
        for _ in range(_HALVINGS):
            middle = (ruled_out + kept) / 2
            if is_better(middle):
                ruled_out = middle
            else:
                kept = middle
        return ruled_out

    def _sums_at_each_look(self, values: list[float], flips: int) -> list[_Sums]:
        sums = [np.zeros(flips)]
        for known, papers in pairwise([0, *(look.papers for look in self._looks)]):
            sums.append(_added(sums[-1], values, range(known, papers)))
        return sums[1:]

    def _is_within_margin(self, look: _Look) -> bool:
        """Says whether the repeated interval, at the comparison's share of the error rate, lies within it."""
        margin = self.design.margin
        if not margin or look.papers < PAPERS_FOR_A_MARGIN:
            return False
        room = margin - look.doubtful * max(look.largest, margin) / look.papers
        level = self.design.level_at(look.number, self.design.level)
        return stats.is_mean_within(self.differences, room, level)
