"""A run's visible score over time: the agent's own evaluations, and the candidates of a search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.records import journal
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.records.state import State
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.comparison import as_reported, bounded_gain, compare, native
from sciworld_lib.scoring.scores import Anchor, Choice
from sciworld_lib.tasks.sources.source import Source, read_coefficients

# These say whose figure a score is.
AGENT = "agent"
HARNESS = "harness"


class Figures(NamedTuple):
    """What the method's values in the visible cells come to."""

    metric: str | None = None
    score: float | None = None
    relative_gain: float | None = None
    bounded_gain: float | None = None
    fni_train: float | None = None


class Point(NamedTuple):
    """One visible evaluation. Its fields are the columns of progress.tsv that follow the run's."""

    evaluation: int
    hours: float
    tokens: int | None
    cost_usd: float | None
    score: float | None
    relative_gain: float | None
    bounded_gain: float | None
    fni_train: float | None
    measured_by: str


@dataclass(frozen=True)
class Yardstick:
    """A paper's own visible scores, and its coefficients for them in one mode."""

    anchor: Anchor
    coefficients: Coefficients | None

    @classmethod
    def read(cls, paper: PaperFolder, mode: str) -> Self:
        coefficients = read_coefficients(paper.coefficients, mode)
        return cls(Source(paper.source).anchor(("train",)), coefficients.get("train"))

    def figures(self, values: Sequence[float | None]) -> Figures:
        """Gives no gain and no FNI unless every cell has a value, since a part would flatter the method."""
        cells = self.anchor.scored("train")
        if len(values) != len(cells):
            return Figures()
        scores = {cell: value for cell, value in zip(cells, values, strict=True) if value is not None}
        compared = as_reported(compare(self.anchor, "train", scores, Choice()), self.anchor.contract)
        by_split = {"train": compared["rows"]}
        own = native(by_split, self.anchor.contract)
        if len(scores) < len(cells):
            return Figures(own.metric, own.score_train)
        unscaled = self.coefficients.score(scores, Choice())["score"] if self.coefficients else None
        fni = None if unscaled is None else 100 * unscaled
        return Figures(own.metric, own.score_train, compared["overall"], bounded_gain(by_split), fni)


def points_of(record: Record, yardstick: Yardstick) -> Iterator[Point]:
    """Yields the run's visible evaluations in order, each with what the run had used by then."""
    state = State()
    number = 0
    for event in journal.events(record.journal):
        if not state.took(event) or not state.setup:
            continue
        values: Sequence[float | None]
        if event["event"] == "progress":
            whose = AGENT
            values = event["values"]
        elif event["event"] == "move_ended" and event.get("values"):
            whose = HARNESS
            values = event["values"]
        else:
            continue
        number += 1
        usage = state.usage
        facts = state.setup["run"]
        figures = yardstick.figures(values)
        yield Point(
            evaluation=number,
            hours=round(state.seconds / 3600, 6),
            tokens=usage.tokens if has_known_usage(facts["agent"], facts.get("model")) else None,
            cost_usd=usage.usd,
            score=figures.score,
            relative_gain=figures.relative_gain,
            bounded_gain=figures.bounded_gain,
            fni_train=figures.fni_train,
            measured_by=whose,
        )
