"""Where a simulated paper's difference between two agents comes from."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.tasks.sources.source import read_coefficient_files

# Each takes a generator and a shape, and draws differences whose mean is 0.
SYMMETRIC = {
    "normal": lambda random, shape: 100 * random.normal(size=shape),
    "Student's t, 2 d.f.": lambda random, shape: 100 * random.standard_t(2, size=shape),
}


def skewed(random, shape):
    """Draws differences with a mean of 0 and a long tail above it, which flipping signs does not model."""
    return 100 * (random.lognormal(size=shape) - np.exp(0.5))


def failing(random, shape):
    """Draws differences with a mean of 0, where the second agent loses 300 on a tenth of the papers."""
    return random.normal(0, 50, shape) + 300 * (random.binomial(1, 0.1, shape) - 0.1)


def published_pairs(folder):
    """Returns, for each two published models and a mode, their differences in FNI on the papers of both."""
    found = defaultdict(list)
    for coefficients in sorted(folder.glob("*/normalization")):
        for mode in ("improve", "innovate"):
            files = read_coefficient_files(coefficients, mode)
            if any(file.is_degenerate() for file in files.values()):
                continue
            cohort = Basis.of(files).cohort
            for first, second in combinations(sorted(cohort), 2):
                found[first, second, mode].append(cohort[first] - cohort[second])
    return found


def from_cohorts(pairs):
    """Returns a source that draws any two members of any cohort, in either order."""
    pool = np.concatenate(list(pairs.values()))
    return lambda random, shape: random.choice(np.concatenate([pool, -pool]), size=shape)
