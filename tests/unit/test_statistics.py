"""The aggregates and intervals, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy

from sciworld_lib.scoring import statistics as stats

seeds = st.lists(st.integers(-50, 50).map(float), min_size=1, max_size=4)
samples = st.lists(seeds, min_size=1, max_size=8)


@given(samples)
def test_the_aggregates(sample):
    papers, runs = [np.mean(paper) for paper in sample], np.concatenate(sample)
    found = [stats.estimate(one, sample) for one in (stats.mean, stats.median, stats.interquartile_mean)]
    assert found == pytest.approx([np.mean(papers), np.median(papers), scipy.trim_mean(runs, 0.25)], abs=1e-9)


@given(st.lists(st.tuples(seeds, seeds), min_size=1, max_size=4))
def test_the_probability_of_improvement_is_mann_and_whitneys(papers):
    shares = [scipy.mannwhitneyu(a, b, method="exact").statistic / len(a) / len(b) for a, b in papers]
    assert stats.probability_of_improvement(*zip(*papers, strict=True)) == pytest.approx(np.mean(shares))


@given(seeds)
def test_ranks(values):
    assert stats.rank(values[0], values[1:]) == scipy.rankdata(-np.array(values))[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (stats.mean, np.mean),
        (stats.interquartile_mean, lambda x, axis: scipy.trim_mean(x, 0.25, axis)),
        (stats.difference, lambda x, y, axis: np.mean(x - y, axis)),
    ],
)
def test_with_one_seed_the_interval_is_scipys(ours, theirs):
    random = np.random.default_rng(1)
    data = [100 * random.standard_t(3, 40)]
    data += [data[0] + 30 * random.normal(size=40)] * (ours is stats.difference)
    expected = scipy.bootstrap(data, theirs, paired=True, method="percentile", n_resamples=20_000, rng=random)
    low, high = expected.confidence_interval
    found = stats.interval(ours, *(values[:, None].tolist() for values in data))
    assert found == pytest.approx((low, high), abs=0.04 * (high - low))


def test_seeds_are_drawn_too():
    """Papers that are all alike leave only the seeds' noise, whose standard error is known."""
    low, high = stats.interval(stats.mean, [[-10.0, 10.0]] * 200 + [[0.0]])
    assert (low, high) == pytest.approx(1.96 * 10 / 400**0.5 * np.array([-1, 1]), rel=0.1)


@given(samples)
def test_an_interval_is_repeatable_and_needs_five_papers(sample):
    found = stats.interval(stats.mean, sample)
    assert found == stats.interval(stats.mean, sample) and (found.low is None) == (len(sample) < 5)
