"""The rule that tells noise from a contradiction."""

import random
from collections import Counter

import pytest

from sciworld_lib.scoring import noise
from sciworld_lib.scoring.noise import Repeats


def judged(stored, draw, papers=None, cells=1):
    repeats = Repeats(stored, [draw()])
    while (finding := repeats.finding(papers, cells)) is None:
        repeats.values.append(draw())
    assert len(repeats.values) <= noise.MOST_REPEATS
    return finding


def outcomes(spread, factor, trials=300):
    draws = random.Random(7)
    found = Counter()
    for _ in range(trials):
        papers = Repeats(draws.gauss(2, 2 * spread), [draws.gauss(2, 2 * spread) for _ in range(5)])
        found[judged(factor * draws.gauss(3, 3 * spread), lambda: draws.gauss(3, 3 * spread), papers)] += 1
    return found


@pytest.mark.parametrize("spread", [0.001, 0.02, 0.05])
def test_an_honest_noisy_score_is_never_contradicted_and_a_halved_one_never_agrees(spread):
    honest = outcomes(spread, 1)
    assert not honest[noise.CONTRADICTED] and honest[noise.WITHIN_NOISE] >= 295
    assert outcomes(spread, 0.5)[noise.CONTRADICTED] >= (300 if spread < 0.05 else 280)


@pytest.mark.parametrize(
    ("stored", "papers", "finding"),
    [
        (3 + 1e-9, None, noise.SAME),
        (3.01, None, noise.UNDECIDED),
        (3.1, Repeats(2, [2] * 5), noise.CONTRADICTED),
        (0, None, noise.CONTRADICTED),
        (-1e308, None, noise.CONTRADICTED),
        (6, Repeats(4, [2] * 5), noise.UNDECIDED),
    ],
)
def test_a_score_without_noise(stored, papers, finding):
    assert judged(stored, lambda: 3.0, papers) == finding


def test_a_method_that_is_noisy_on_purpose_vouches_for_nothing():
    draws = random.Random(1)
    assert judged(5, lambda: draws.uniform(0, 6), Repeats(2, [2] * 5)) == noise.UNDECIDED
