"""Performance profiles: the run-score distributions of Agarwal et al. (2021), section 4.2."""

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000
_Array = NDArray[np.float64]


def shares_above(scores: list[list[float]], thresholds: _Array) -> _Array:
    """Returns the share of each paper's runs that score more than each threshold, with a row for each paper.

    The profile is the mean of the rows, so every paper weighs the same.
    """
    return np.array([np.greater.outer(seeds, thresholds).mean(axis=0) for seeds in scores])


def band(shares: _Array) -> _Array:
    """Returns the two edges of a pointwise 95% percentile bootstrap band.

    Agarwal et al. draw runs and keep the tasks. This draws papers, as the table's intervals do.
    """
    papers = len(shares)
    times_drawn = np.random.default_rng(0).multinomial(papers, np.full(papers, 1 / papers), _RESAMPLES)
    return np.asarray(np.quantile(times_drawn @ shares / papers, [0.025, 0.975], axis=0))
