"""Aggregates and bootstrap intervals. A sample has one list for each paper, with a value for each seed.

The aggregates are those of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical
Precipice". Their bootstrap keeps the tasks fixed; this one draws papers too, since they stand for others.
"""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Below this, even the range of the papers misses their median more than once in sixteen times.
MIN_PAPERS = 5
# Heavy tails matter less among many papers, where each resample also costs more.
_RESAMPLES, _OF_MANY_PAPERS, _MANY = 10_000, 2000, 100
_CELLS_AT_ONCE = 2**21

Sample = list[list[float]]
# Resample x paper x seed, with NaN where a paper has fewer seeds than the most.
Draws = NDArray[np.float64]
Statistic = Callable[..., Draws]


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
    """Of all runs, without the lowest and the highest quarter."""
    runs = np.sort(draws.reshape(len(draws), -1), axis=1)
    count = np.count_nonzero(~np.isnan(runs), axis=1, keepdims=True)
    place = np.arange(runs.shape[1])
    return np.asarray(runs.mean(axis=1, where=(place >= count // 4) & (place < count - count // 4)))


def estimate(statistic: Callable[[Draws], Draws], sample: Sample) -> float | None:
    return float(statistic(_padded(sample)[None])[0]) if sample else None


def interval(statistic: Statistic, *samples: Sample, seed: int = 0) -> Interval:
    return intervals([statistic], *samples, seed=seed)[0]


def intervals(statistics: list[Statistic], *samples: Sample, seed: int = 0) -> list[Interval]:
    """The 95% percentile intervals. Several samples are of the same papers, and share each draw."""
    if len(samples[0]) < MIN_PAPERS:
        return [Interval()] * len(statistics)
    batches = [[statistic(*draws) for statistic in statistics] for draws in _resampled(samples, seed)]
    ends = np.quantile(np.concatenate(batches, axis=1), [0.025, 0.975], axis=1)
    return [Interval(float(low), float(high)) for low, high in ends.T]


def difference(first: Draws, second: Draws) -> Draws:
    return mean(first) - mean(second)


def probability_of_improvement(first: Sample, second: Sample) -> float | None:
    """That on a random paper a run of the first beats a run of the second. A tie counts as half."""
    chances = [
        fmean((a > b) + (a == b) / 2 for a in ours for b in theirs)
        for ours, theirs in zip(first, second, strict=True)
    ]
    return fmean(chances) if chances else None


def rank(value: float, others: list[float]) -> float:
    """1 is the highest. Ties share their places."""
    return 1 + sum((other > value) + (other == value) / 2 for other in others)


def _padded(sample: Sample) -> Draws:
    width = max(map(len, sample))
    return np.array([seeds + [np.nan] * (width - len(seeds)) for seeds in sample], dtype=float)


def _resampled(samples: tuple[Sample, ...], seed: int) -> Iterator[list[Draws]]:
    random, tables = np.random.default_rng(seed), list(map(_padded, samples))
    count = len(samples[0])
    resamples = _RESAMPLES if count <= _MANY else _OF_MANY_PAPERS
    batch = max(_CELLS_AT_ONCE // max(table.size for table in tables), 1)
    for done in range(0, resamples, batch):
        papers = random.integers(count, size=(min(batch, resamples - done), count, 1))
        draws = []
        for table in tables:
            seeds = np.count_nonzero(~np.isnan(table), axis=1)[papers]
            chosen = (random.random((len(papers), *table.shape)) * seeds).astype(int)
            drawn = table.take(chosen + papers * table.shape[1])
            is_full = not np.isnan(table).any()
            draws.append(drawn if is_full else np.where(np.arange(table.shape[1]) < seeds, drawn, np.nan))
        yield draws
