"""Prints synthetic monthly series as CSV. `python3 data/generate.py 4410` gives data/series_train.csv."""

import math
import random
import sys

PERIOD = 12
LENGTH = 144
SERIES_PER_EXPERIMENT = 8
# Scale of the slope's steps, chance of a level shift, chance of an outlier.
EXPERIMENTS = {"steady": (0.0, 0.0, 0.0), "trending": (0.25, 0.0, 0.0), "disrupted": (0.05, 0.02, 0.04)}


def noise(rng: random.Random) -> float:
    """Nearly normal, with variance 1. Of Random's methods only random() is stable across versions."""
    return 2 * (rng.random() + rng.random() + rng.random()) - 3


def draw(rng: random.Random, drift: float, shifts: float, outliers: float) -> list[float]:
    level, slope = 200 + 100 * rng.random(), 0.0
    amplitude, phase, spread = 5 + 10 * rng.random(), PERIOD * rng.random(), 1 + 2 * rng.random()
    season = [amplitude * math.sin(math.tau * (i + phase) / PERIOD) + 2 * noise(rng) for i in range(PERIOD)]
    values = []
    for time in range(LENGTH):
        slope = 0.97 * slope + drift * noise(rng)
        level += slope + 0.3 * noise(rng) + (15 * noise(rng) if rng.random() < shifts else 0)
        error = spread * noise(rng) + (20 * noise(rng) if rng.random() < outliers else 0)
        values.append(level + season[time % PERIOD] + error)
    return values


if __name__ == "__main__":
    generator = random.Random(int(sys.argv[1]))
    for experiment, settings in EXPERIMENTS.items():
        for _ in range(SERIES_PER_EXPERIMENT):
            print(experiment, *(f"{value:.2f}" for value in draw(generator, *settings)), sep=",")
