"""The difference in FNI that the test of `statistics.p_value` finds in four sweeps of five.

A *lead* is one agent's FNI minus another's, on one paper. The test takes each paper's mean lead.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np

from sciworld_lib.scoring import statistics as stats
from sciworld_lib.scoring.statistics import Draws

POWER = 0.8
PAPERS_FOR_A_SPREAD = 3
_RANGE = 0.9  # The range of a spread is meant to hold the true one this often.
_LEADS_FOR_A_SHAPE = 20  # Fewer say nothing about their tails, and are taken to be normal.
_NO_VARIANCE = 1e-24  # In units of the largest lead, this is rounding error.
_SWEEPS = 2000
_SWEEPS_AT_ONCE = 100
_PAPERS_FOR_EVERY_SUBSET = 14
# With more papers, flipping signs and Student's t reject the same sweeps.
_PAPERS_FOR_SUBSETS = 60
# With more papers, the difference falls with the root of their number.
_PAPERS_SIMULATED = 1000
_MOST_PAPERS_FOR_A_VERDICT = 32


@cache
def fewest_papers(level: float) -> int | None:
    """Returns the fewest papers on which winning them all is significant, or None if no number is enough."""
    sizes = range(1, _MOST_PAPERS_FOR_A_VERDICT + 1)
    return next((papers for papers in sizes if (stats.p_value([[1.0]] * papers) or 1) <= level), None)


@dataclass(frozen=True, eq=False)
class Spread:
    """How a typical pair's lead varies. Both figures are standard deviations, in FNI.

    Where no seeds were repeated, `of_seeds` is None, and `of_papers` holds the noise of a seed as well.
    """

    papers: int  # It was estimated from this many.
    of_papers: float
    of_seeds: float | None
    pairs: list[Draws]  # These are the leads in any unit, with each paper's missing ones last.
    _factors: dict[tuple[int, int, float], float] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: list[Draws]) -> Self | None:
        """Pools the pairs, or returns None if they show no spread.

        Each pair has a row for each paper and a column for each seed, with NaN where a lead is missing.
        """
        pairs = [leads for leads in pairs if np.count_nonzero(_has_lead(leads)) >= PAPERS_FOR_A_SPREAD]
        if not pairs:
            return None
        papers = np.count_nonzero(np.any([_has_lead(leads) for leads in pairs], axis=0))
        # The square of a diverged score could overflow.
        unit = max(float(np.nanmax(np.abs(leads))) for leads in pairs) or 1.0
        pairs = [_packed(leads) / unit for leads in pairs]
        variance = float(np.mean(_deviations(pairs) ** 2))
        if variance < _NO_VARIANCE:
            return None
        if max(np.count_nonzero(_seeds(leads) > 1) for leads in pairs) < PAPERS_FOR_A_SPREAD:
            return cls(int(papers), unit * math.sqrt(variance), None, pairs)
        every = np.concatenate(pairs)
        squares = np.nansum((every - np.nanmean(every, axis=1, keepdims=True)) ** 2)
        of_seeds = float(squares / np.sum(_seeds(every) - 1))
        of_papers = max(variance - of_seeds * float(np.mean(1 / _seeds(every))), 0.0)
        return cls(int(papers), unit * math.sqrt(of_papers), unit * math.sqrt(of_seeds), pairs)

    def detectable(self, papers: int, seeds: int, level: float) -> float | None:
        """Returns the difference, or None if the papers are too few for any.

        Where the noise of a seed is unknown, it counts on no gain from more seeds.
        """
        if papers < (fewest_papers(level) or math.inf):
            return None
        # One failure weighs more among fewer seeds, so the tails are taken from no more than are planned.
        seen = min(seeds, self.pairs[0].shape[1])
        if (papers, seen, level) not in self._factors:
            self._factors[papers, seen, level] = _simulated(self._shape(seen), papers, level)
        deviation = math.hypot(self.of_papers, (self.of_seeds or 0) / math.sqrt(seeds))
        return self._factors[papers, seen, level] * deviation

    def _shape(self, seeds: int | None = None) -> Draws:
        """Returns the papers' mean leads over their first seeds, centred and with a variance of 1."""
        deviations = _deviations([leads[:, :seeds] for leads in self.pairs])
        variance = np.mean(deviations**2)
        return self._shape() if variance < _NO_VARIANCE else np.asarray(deviations / np.sqrt(variance))

    @property
    def doubt(self) -> tuple[float, float]:
        """Returns the factors between which the true spread is likely to lie, as it comes from few papers."""
        from scipy.special import chdtri

        # Heavy tails make a variance less certain, just as fewer papers do.
        excess = max(float(np.mean(self._shape() ** 4)) - 3, 0.0)
        freedom = 2 / (2 / (self.papers - 1) + excess / self.papers)
        low, high = np.sqrt(freedom / chdtri(freedom, [(1 - _RANGE) / 2, (1 + _RANGE) / 2]))
        return float(low), float(high)


def _seeds(leads: Draws) -> Draws:
    return np.asarray(np.count_nonzero(~np.isnan(leads), axis=1))


def _has_lead(leads: Draws) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    return np.asarray(_seeds(leads) > 0)


def _packed(leads: Draws) -> Draws:
    """Drops the papers without a lead, and moves the others' missing leads to the end."""
    leads = leads[_has_lead(leads)]
    return np.take_along_axis(leads, np.argsort(np.isnan(leads), axis=1, kind="stable"), axis=1)


def _deviations(pairs: list[Draws]) -> Draws:
    """Centres each pair's mean leads, and widens them by what the centring takes from their variance."""
    means = (np.nanmean(leads, axis=1) for leads in pairs)
    return np.concatenate([(one - one.mean()) * math.sqrt(len(one) / (len(one) - 1)) for one in means])


def _simulated(shape: Draws, papers: int, level: float) -> float:
    """Draws sweeps of two equal agents, and returns the lead that would make `POWER` of them significant."""
    random = np.random.default_rng(0)
    size = (_SWEEPS, min(papers, _PAPERS_SIMULATED))
    if len(shape) < _LEADS_FOR_A_SHAPE:
        sweeps = random.normal(size=size)
    else:
        # Either agent of a pair may be the better one.
        sweeps = random.choice(np.concatenate([shape, -shape]), size=size)
    needed = _by_subsets(sweeps, level) if papers <= _PAPERS_FOR_SUBSETS else _by_t(sweeps, level)
    return max(float(np.quantile(needed, POWER)), 0.0) * math.sqrt(size[1] / papers)


def _by_subsets(sweeps: Draws, level: float) -> Draws:
    """Returns the lead that each sweep lacks to be significant.

    Flipping the signs of some papers matches the observed sum just when their mean is not positive. So the
    test rejects once a lead lifts all but a share of `level / 2` of the subsets' means above zero.
    """
    papers = sweeps.shape[1]
    if papers <= _PAPERS_FOR_EVERY_SUBSET:
        subsets = np.arange(2**papers)[:, None] >> np.arange(papers) & 1
    else:
        count = int(np.clip(100 / level, 2000, 20_000))
        subsets = np.random.default_rng(1).integers(2, size=(count, papers))
    # The empty subset stands for the observed signs, which always match.
    allowed = max(int(level / 2 * len(subsets)) - 1, 0)
    subsets = subsets[subsets.any(axis=1)]
    weights = (subsets / subsets.sum(axis=1, keepdims=True)).T.astype(np.float32)
    batches = np.split(sweeps.astype(np.float32), _SWEEPS // _SWEEPS_AT_ONCE)
    return np.concatenate([-np.partition(batch @ weights, allowed)[:, allowed] for batch in batches])


def _by_t(sweeps: Draws, level: float) -> Draws:
    from scipy.special import stdtrit

    papers = sweeps.shape[1]
    errors = sweeps.std(axis=1, ddof=1) / math.sqrt(papers)
    return np.asarray(stdtrit(papers - 1, 1 - level / 2) * errors - sweeps.mean(axis=1))
