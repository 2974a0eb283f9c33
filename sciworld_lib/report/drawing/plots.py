"""All that a picture shows, as plain values. The same plot always gives the same bytes."""

from dataclasses import dataclass
from typing import NamedTuple

# With more agents than this, the bands of their profiles would hide the lines.
MOST_BANDS = 4


class Look(NamedTuple):
    """How an agent is shown in every figure. `dashes` has the lengths of its line's dashes and gaps."""

    name: str
    colour: str
    marker: str
    dashes: tuple[float, ...]


class Estimate(NamedTuple):
    """An agent's mean score, with its interval."""

    look: Look
    score: float | None
    low: float | None
    high: float | None


class Offer(NamedTuple):
    """What an agent scores, and what a run of it costs. `place` is its number in the leaderboard."""

    place: int
    estimate: Estimate
    cost: float
    is_on_frontier: bool


class Curve(NamedTuple):
    """A score that holds from each cost up to the next."""

    look: Look
    costs: list[float]
    scores: list[float]


class Purchase(NamedTuple):
    """What an agent scores with a budget of this `cost` for each run."""

    cost: float
    estimate: Estimate


class Sample(NamedTuple):
    """An agent's scores, as a list for each paper with a value for each seed."""

    look: Look
    scores: list[list[float]]


class Cloud(NamedTuple):
    """An agent's scores on the two splits, with a value for each paper."""

    look: Look
    visible: list[float]
    held_out: list[float]
    gap: float


@dataclass(frozen=True)
class Plot:
    """`score` names what is measured. The `heading` stands above the picture, and the `note` below it."""

    heading: str
    note: str
    score: str


@dataclass(frozen=True)
class Ranking(Plot):
    estimates: list[Estimate]


@dataclass(frozen=True)
class Frontier(Plot):
    cost: str
    offers: list[Offer]


@dataclass(frozen=True)
class Progress(Plot):
    cost: str
    curves: list[Curve]


@dataclass(frozen=True)
class Budget(Plot):
    cost: str
    series: list[list[Purchase]]  # Each agent has one.


@dataclass(frozen=True)
class Profile(Plot):
    samples: list[Sample]
    has_bands: bool


@dataclass(frozen=True)
class Splits(Plot):
    clouds: list[Cloud]
