"""Aggregates, intervals and tests. A sample has one list for each paper, with a value for each seed.

The aggregates are those of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical
Precipice". Their bootstrap keeps the tasks fixed; here papers are drawn too, since they stand for others.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05
PAPERS_FOR_A_MEAN = 3
# Below this, even the range of the papers misses their median more than once in sixteen times.
PAPERS_FOR_AN_IQM = 5
# Below this, not even a win on every paper is rarer than the level.
PAPERS_FOR_A_VERDICT = 6
# Heavy tails matter less among many papers, where each resample also costs more.
_RESAMPLES = 10_000
_MANY_PAPERS = 100
_RESAMPLES_OF_MANY = 2000
# A resample of a few papers that are nearly alike would stretch an interval without bound.
_WIDEST = 8
_PAPERS_FOR_EVERY_FLIP = 14
_FLIPS = 20_000
_CELLS_AT_ONCE = 2**21

Sample = list[list[float]]
# Resample x paper x seed, with NaN where a paper has fewer seeds than the most.
Draws = NDArray[np.float64]


class Interval(NamedTuple):
    low: float | None = None
    high: float | None = None


def mean(draws: Draws) -> Draws:
    if not np.isnan(draws).any():
        return np.asarray(draws.reshape(len(draws), -1).mean(axis=1))
    return np.asarray(np.nanmean(draws, axis=2).mean(axis=1))


def median(draws: Draws) -> Draws:
    return np.asarray(np.median(np.nanmean(draws, axis=2), axis=1))


def interquartile_mean(draws: Draws) -> Draws:
    """Averages all runs, without the lowest and the highest quarter."""
    runs = np.sort(draws.reshape(len(draws), -1), axis=1)
    # Any NaN is sorted to the end.
    if not np.isnan(runs[:, -1]).any():
        quarter = runs.shape[1] // 4
        return np.asarray(runs[:, quarter : runs.shape[1] - quarter].mean(axis=1))
    count = np.count_nonzero(~np.isnan(runs), axis=1, keepdims=True)
    place = np.arange(runs.shape[1])
    return np.asarray(runs.mean(axis=1, where=(place >= count // 4) & (place < count - count // 4)))


def estimate(statistic: Callable[[Draws], Draws], sample: Sample) -> float | None:
    return float(statistic(_padded(sample)[None])[0]) if sample else None


def mean_interval(sample: Sample, level: float = LEVEL) -> Interval:
    """Each end is the farther of a t interval's and a studentised bootstrap's, over the papers' means."""
    if len(sample) < PAPERS_FOR_A_MEAN:
        return Interval()
    values, unit = _in_units([math.fsum(seed / len(seeds) for seed in seeds) for seeds in sample])
    centre = values.mean()
    error = _standard_error(values)
    critical = _critical_t(len(values), level)
    ratios = []
    for drawn in _resampled([[value] for value in values]):
        errors = _standard_error(drawn[:, :, 0])
        differs = errors > 1e-9 * error
        ratios.append((drawn[differs, :, 0].mean(axis=1) - centre) / errors[differs])
    found = np.concatenate(ratios)
    least, most = np.quantile(found, [level / 2, 1 - level / 2]) if error and found.size else (0, 0)
    below, above = np.clip([most, -least], critical, _WIDEST * critical)
    return Interval(unit * float(centre - below * error), unit * float(centre + above * error))


def lack_of_papers(sample: Sample) -> str:
    """Returns a note if the sample has a mean but is too small for an interval."""
    if 0 < len(sample) < PAPERS_FOR_A_MEAN:
        return f"too few papers for an interval (it needs {PAPERS_FOR_A_MEAN})"
    return ""


def is_mean_within(values: list[float], margin: float, level: float) -> bool:
    """Says whether the mean's interval lies within ±margin. The t interval is a quick first check."""
    shares, unit = _in_units(values)
    if unit * (abs(shares.mean()) + _critical_t(len(values), level) * _standard_error(shares)) >= margin:
        return False
    return all(end is not None and abs(end) < margin for end in mean_interval([[v] for v in values], level))


def iqm_interval(sample: Sample, level: float = LEVEL) -> Interval:
    """Returns the expanded percentile interval of Hesterberg (2015), which makes up for a small sample."""
    from scipy.special import ndtr

    count = len(sample)
    if count < PAPERS_FOR_AN_IQM:
        return Interval()
    tail = ndtr(-math.sqrt(count / (count - 1)) * _critical_t(count, level))
    found = np.concatenate([interquartile_mean(drawn) for drawn in _resampled(sample)])
    return Interval(*map(float, np.quantile(found, [tail, 1 - tail])))


def differences(first: Sample, second: Sample) -> Sample:
    """Returns the difference of the means on each paper. Both samples must have the same papers."""
    return [[fmean(ours) - fmean(theirs)] for ours, theirs in zip(first, second, strict=True)]


def p_value(paired: Sample) -> float | None:
    """Returns the chance of so large a mean difference, if each paper's sign were a matter of luck."""
    if not paired:
        return None
    values, _ = _in_units([difference for [difference] in paired])
    observed = abs(values.sum()) - 1e-9
    if len(values) <= _PAPERS_FOR_EVERY_FLIP:
        flips = np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1
        return float(np.mean(np.abs((1 - 2 * flips) @ values) >= observed))
    random = np.random.default_rng(0)
    batch = max(_CELLS_AT_ONCE // len(values), 1)
    hits = 0
    for done in range(0, _FLIPS, batch):
        flips = random.integers(2, size=(min(batch, _FLIPS - done), len(values)), dtype=np.int8)
        hits += int(np.count_nonzero(np.abs((1 - 2 * flips) @ values) >= observed))
    # The signs that were observed count as one draw, so that the test keeps its level.
    return (hits + 1) / (_FLIPS + 1)


def adjusted(p_values: list[float]) -> list[float]:
    """Applies Holm's correction, which keeps the chance of any false finding within the level."""
    found = [0.0] * len(p_values)
    highest = 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        found[index] = highest = max(highest, min((len(p_values) - place) * p_values[index], 1.0))
    return found


def probability_of_improvement(first: Sample, second: Sample) -> float | None:
    """Returns the chance that on a random paper a run of the first beats one of the second. A tie is half."""
    chances = [
        fmean((a > b) + (a == b) / 2 for a in ours for b in theirs)
        for ours, theirs in zip(first, second, strict=True)
    ]
    return fmean(chances) if chances else None


def rank(value: float, others: Iterable[float]) -> float:
    """Returns the value's place among the others, where 1 is the highest and ties share their places."""
    return 1 + sum((other > value) + (other == value) / 2 for other in others)


def _padded(sample: Sample) -> Draws:
    width = max(map(len, sample))
    return np.array([seeds + [np.nan] * (width - len(seeds)) for seeds in sample], dtype=float)


def _in_units(values: list[float]) -> tuple[Draws, float]:
    """Returns the values as shares of the largest, and the largest, since their squares could overflow."""
    unit = max(map(abs, values)) or 1.0
    return np.array(values) / unit, unit


def _standard_error(values: Draws) -> Draws:
    return np.asarray(values.std(axis=-1, ddof=1) / math.sqrt(values.shape[-1]))


def _critical_t(papers: int, level: float = LEVEL) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(papers - 1, 1 - level / 2))


def _resampled(sample: Sample) -> Iterator[Draws]:
    """Each resample draws papers with replacement, and then seeds within each drawn paper."""
    random = np.random.default_rng(0)
    table = _padded(sample)
    count = len(sample)
    resamples = _RESAMPLES if count <= _MANY_PAPERS else _RESAMPLES_OF_MANY
    batch = max(_CELLS_AT_ONCE // table.size, 1)
    width = table.shape[1]
    is_full = not np.isnan(table).any()
    for done in range(0, resamples, batch):
        papers = random.integers(count, size=(min(batch, resamples - done), count, 1))
        if width == 1:
            yield table.take(papers)
            continue
        seeds = width if is_full else np.count_nonzero(~np.isnan(table), axis=1)[papers]
        chosen = (random.random((len(papers), *table.shape)) * seeds).astype(int)
        drawn = table.take(chosen + papers * width)
        yield drawn if is_full else np.where(np.arange(width) < seeds, drawn, np.nan)
