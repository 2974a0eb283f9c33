"""Whether a stored score agrees with new measurements, given the noise that those show (docs/sharing.md)."""

import math
from dataclasses import dataclass
from statistics import mean, stdev

# These are the findings on a score, from best to worst.
SAME = "same"
WITHIN_NOISE = "within_noise"
UNDECIDED = "undecided"
CONTRADICTED = "contradicted"
LEVELS = (SAME, WITHIN_NOISE, UNDECIDED, CONTRADICTED)

FEWEST_REPEATS = 5
MOST_REPEATS = 16
_ROUNDING = 1e-6  # Two scores that differ by less than this share are the same.
_OTHER_MACHINE = 0.01  # Another machine's arithmetic may move a score that has no noise by this share.
_FALSE_ALARM = 1e-4  # Under normal noise, one look at an honest run contradicts it with this chance.
_USUAL_DEVIATIONS = 3.0
_SLIGHT_NOISE = 0.02  # Any method may vary by this share, however steady the paper's own is.
_TIMES_THE_PAPERS = 5.0  # Two spreads that come from few repeats can differ this much by chance.


def is_same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ROUNDING, abs_tol=1e-12)


def relative_distance(one: float, other: float) -> float:
    size = max(abs(one), abs(other))
    return abs(one / size - other / size) if size else 0.0


@dataclass(frozen=True)
class Repeats:
    """One cell's stored value, and the values that new measurements gave it."""

    stored: float
    values: list[float]

    @property
    def mean(self) -> float:
        return mean(self.values)

    @property
    def distance(self) -> float:
        """The mean is this far from the stored value, as a share of the larger of the two."""
        return relative_distance(self.stored, self.mean)

    @property
    def spread(self) -> float:
        return stdev(self.values) if len(self.values) > 1 else 0.0

    @property
    def relative_spread(self) -> float:
        size = max(map(abs, self.values))
        return self.spread / size if size else 0.0

    def is_beyond_noise(self, cells: int) -> bool:
        """Tells whether the stored value lies outside the interval that predicts one more measurement."""
        error = self.spread * math.sqrt(1 + 1 / len(self.values))
        return abs(self.stored - self.mean) > _most_deviations(len(self.values), cells) * error

    def finding(self, papers: "Repeats | None", cells: int) -> str | None:
        """Returns one of LEVELS, or None while more repeats would help.

        `papers` has the same cell of the paper's own method, and `cells` counts all that are compared.
        """
        repeats = len(self.values)
        if all(is_same(self.stored, value) for value in self.values):
            return SAME
        if repeats < FEWEST_REPEATS:
            return None
        papers_noise = papers.relative_spread if papers else 0.0
        spread = max(self.spread, papers_noise * abs(self.mean))
        error = spread * math.sqrt(1 + 1 / repeats)
        difference = abs(self.stored - self.mean)
        if difference > _most_deviations(repeats, cells) * error:
            return UNDECIDED if self._may_be_the_machine(papers) else CONTRADICTED
        if difference > _USUAL_DEVIATIONS * error and repeats < MOST_REPEATS:
            return None
        # A method that draws its score at random must not vouch for any score that one cares to store.
        is_own_noise = self.relative_spread > max(_SLIGHT_NOISE, _TIMES_THE_PAPERS * papers_noise)
        return UNDECIDED if is_own_noise else WITHIN_NOISE

    def _may_be_the_machine(self, papers: "Repeats | None") -> bool:
        """Tells whether the score has moved only slightly, or about as far as the paper's own has."""
        if self.distance <= _OTHER_MACHINE:
            return True
        if not papers or abs(papers.stored - papers.mean) <= _USUAL_DEVIATIONS * papers.spread:
            return False
        return self.distance <= 2 * papers.distance


def _most_deviations(repeats: int, cells: int) -> float:
    """Returns the half-width, in standard errors, of the interval that predicts one more measurement."""
    from scipy.special import stdtrit

    return float(stdtrit(repeats - 1, 1 - _FALSE_ALARM / cells / 2))
