"""The test that looks again and again."""

import itertools

import numpy as np
import pytest
from scipy.special import ndtri

from sciworld_lib.config.stopping import StoppingRule
from sciworld_lib.scoring.sequential import BETTER, WITHIN_MARGIN, WORSE, Comparison, Design


def compared(differences, comparisons=1, doubtful=0, **rule):
    design = Design.of(StoppingRule(**rule), len(differences), comparisons)
    comparison = Comparison(design)
    for look, size in enumerate(design.sizes):
        comparison.look(look, list(differences[len(comparison.differences) : size]), doubtful)
        if comparison.verdict:
            break
    return comparison


@pytest.mark.parametrize(
    ("papers", "looks", "comparisons", "sizes"),
    [(100, 4, 1, (25, 50, 75, 100)), (10, 20, 1, (7, 8, 9, 10)), (10, 20, 6, (9, 10)), (3, 20, 1, (3,))],
)
def test_looks_are_evenly_spaced_and_none_is_too_early(papers, looks, comparisons, sizes):
    assert Design.of(StoppingRule(looks=looks), papers, comparisons).sizes == sizes


def test_a_large_sweep_with_several_comparisons_can_stop_at_its_first_look():
    comparison = compared(np.random.default_rng(0).normal(3, 1, 1000), comparisons=6)
    assert (comparison.verdict, len(comparison.differences)) == (BETTER, 50)


def test_the_intervals_of_all_looks_together_miss_as_often_as_one():
    design = Design.of(StoppingRule(looks=5), 100, 1)
    bounds = [-ndtri(design.level_at(look) / 2) for look in range(5)]
    walks = np.random.default_rng(0).normal(size=(200_000, 5)).cumsum(axis=1) / np.sqrt(np.arange(1, 6))
    missed = np.maximum.accumulate(np.abs(walks) > bounds, axis=1).mean(axis=0)
    assert missed == pytest.approx([0.05 * (look / 5) ** 2 for look in range(1, 6)], rel=0.1)


def test_of_all_signs_that_equal_agents_could_have_no_more_than_the_error_rate_give_a_verdict():
    sizes = np.abs(np.random.default_rng(1).standard_cauchy(9))
    every = itertools.product((1, -1), repeat=len(sizes))
    verdicts = [compared(sizes * signs, error_rate=0.2).verdict for signs in every]
    assert 0.05 < np.mean([bool(verdict) for verdict in verdicts]) <= 0.2
    assert verdicts.count(BETTER) == verdicts.count(WORSE)


@pytest.mark.parametrize("seed", range(6))
def test_the_p_value_agrees_with_the_verdict(seed):
    comparison = compared(np.random.default_rng(seed).normal(0.5, 1, 30), comparisons=3, looks=5)
    assert (comparison.p_value() <= 0.05 / 3) == comparison.is_decided


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_has_the_leads_that_the_test_cannot_tell_from_the_truth(seed):
    lead = np.random.default_rng(seed).standard_t(3, 30) + 0.5
    comparison = compared(lead, looks=3)
    seen = np.array(comparison.differences)
    low, high = comparison.interval()
    assert low < seen.mean() < high and (low > 0) == comparison.is_decided
    for shift, verdict in ((low - 0.01, BETTER), (low + 0.01, ""), (high - 0.01, ""), (high + 0.01, WORSE)):
        shifted = Comparison(comparison.design)
        for look, papers in enumerate(seen.reshape(-1, 10)):
            shifted.look(look, list(papers - shift))
        assert shifted.verdict == verdict
    assert compared([1.0, 2.0, 3.0]).interval() == (None, None)


def test_a_clear_lead_stops_early_whatever_its_unit_and_later_among_many_comparisons():
    lead = np.random.default_rng(0).normal(1, 1, 100)
    papers = [len(compared(lead * unit).differences) for unit in (1, 1e-200, 1e140)]
    assert len(set(papers)) == 1 and papers[0] <= 30
    assert compared(-lead).verdict == WORSE
    assert len(compared(lead, comparisons=50).differences) > papers[0]


def test_ties_and_diverged_scores_decide_nothing():
    assert compared([0.0] * 30).verdict == ""
    assert compared([float("inf"), -1.7e308, 1.7e308, -1.7e308] * 5).verdict == ""


def test_a_lead_must_outlast_the_papers_whose_runs_stayed_open():
    lead = np.random.default_rng(0).normal(0.7, 1, 30)
    assert compared(lead).verdict == BETTER
    assert compared(lead, doubtful=5).verdict == ""


def test_a_long_tail_against_the_lead_makes_the_rule_wait():
    steady = [9.0, 11.0] * 9
    assert compared([-45, -45, *steady], looks=2).verdict == ""
    assert compared([45, 45, *steady], looks=2).verdict == BETTER


def test_the_margin_needs_twenty_papers_and_an_interval_inside_it():
    noise = np.tile([3.0, -3.0, 1.0, -1.0], 25)
    close = compared(noise, margin=10)
    assert (close.verdict, len(close.differences)) == (WITHIN_MARGIN, 20)
    assert compared(noise, margin=0.3).verdict == ""
    assert compared(noise[:40], margin=3, doubtful=38).verdict == ""
