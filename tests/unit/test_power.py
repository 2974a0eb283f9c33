"""The difference that `sw plan` says a sweep can detect, against the tables' own test."""

from itertools import combinations

import numpy as np
import pytest
from support.project import ROOT

from sciworld_lib.scoring import statistics as stats
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.scoring.power import Spread, fewest_papers
from sciworld_lib.tasks.sources.source import read_coefficients

REAL = ROOT.parent / "shared/real-scoring"


def normal(random, papers, seeds):
    return 30 * random.normal(size=(papers, 1)) + 60 * random.normal(size=(papers, seeds))


def heavy(random, papers, seeds):
    return 30 * random.standard_t(3, (papers, 1)) + 30 * random.standard_t(3, (papers, seeds))


def failing(random, papers, seeds):
    scores = 80 + 20 * random.normal(size=(2, papers, seeds))
    first, second = np.where(random.random(scores.shape) < 0.1, -100, scores)
    return first - second


def share_found(world, papers, seeds, pairs, sweeps=250):
    random = np.random.default_rng(1)
    difference = Spread.of([world(random, 5000, 2)]).detectable(papers, seeds, stats.LEVEL / pairs)
    leads = (world(random, papers, seeds).mean(axis=1, keepdims=True) + difference for _ in range(sweeps))
    return np.mean([stats.p_value(one.tolist()) * pairs <= stats.LEVEL for one in leads])


@pytest.mark.parametrize(
    ("world", "papers", "seeds", "pairs"),
    [(normal, 6, 1, 1), (normal, 10, 4, 6), (heavy, 8, 2, 3), (heavy, 16, 2, 1), (failing, 6, 1, 1)],
)
def test_four_sweeps_of_five_find_the_stated_difference(world, papers, seeds, pairs):
    assert share_found(world, papers, seeds, pairs) == pytest.approx(0.8, abs=0.07)


def test_on_many_papers_the_difference_is_the_textbooks():
    spread = Spread.of([normal(np.random.default_rng(0), 5000, 2)])
    assert (spread.of_papers, spread.of_seeds) == pytest.approx((30, 60), rel=0.06)
    for papers in (100, 4000):
        expected = (1.96 + 0.84) * np.sqrt((30**2 + 60**2 / 4) / papers)
        assert spread.detectable(papers, 4, stats.LEVEL) == pytest.approx(expected, rel=0.06)


@pytest.mark.skipif(not REAL.is_dir(), reason="the published scoring files are not beside the project")
def test_four_sweeps_of_five_find_it_among_published_cohorts():
    files = [read_coefficients(folder, "innovate") for folder in sorted(REAL.glob("*/normalization"))]
    sound = [Basis.of(one).cohort for one in files if not any(f.is_degenerate() for f in one.values())]
    leads = [sign * (a - b) for one in sound for a, b in combinations(one.values(), 2) for sign in (1, -1)]

    def world(random, papers, seeds):
        return random.choice(leads, (papers, 1))

    assert share_found(world, 10, 1, 1) == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(("pairs", "fewest"), [(1, 6), (3, 7), (6, 8), (30, 11), (1001, None)])
def test_too_few_papers_detect_nothing(pairs, fewest):
    assert fewest_papers(stats.LEVEL / pairs) == fewest
    spread = Spread.of([np.array([[1.0], [5.0], [2.0]])])
    assert spread.detectable((fewest or 500) - 1, 1000, stats.LEVEL / pairs) is None


def test_a_spread_ignores_who_leads_and_survives_a_diverged_score():
    leads = normal(np.random.default_rng(0), 30, 3)
    leads[::2, 1] = leads[5] = np.nan
    plain, moved, huge = (Spread.of([one]) for one in (leads, 500 - leads, leads * 1e200))
    assert plain.papers == 29
    assert (moved.of_papers, moved.of_seeds) == pytest.approx((plain.of_papers, plain.of_seeds))
    assert huge.detectable(8, 1, 0.05) == pytest.approx(1e200 * plain.detectable(8, 1, 0.05))


def test_one_seed_says_nothing_of_seeds_and_no_spread_says_nothing_at_all():
    spread = Spread.of([np.array([[1.0], [5.0], [3.0]])])
    assert (spread.of_papers, spread.of_seeds) == (pytest.approx(2), None)
    assert spread.detectable(8, 9, 0.05) == spread.detectable(8, 1, 0.05)
    assert spread.doubt == pytest.approx((0.578, 4.415), abs=0.001)
    assert Spread.of([np.full((9, 2), 7.0)]) is Spread.of([np.array([[1.0], [5.0]])]) is None
