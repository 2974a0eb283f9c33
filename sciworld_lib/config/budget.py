"""The caps on what runs may spend, and the limits on trying a run again."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from sciworld_lib.config.keys import (
    Amount,
    Hours,
    Kind,
    Megabytes,
    Positive,
    Seconds,
    key,
)


@dataclass(frozen=True)
class Cap:
    """Describes a cap on many runs together."""

    expected: ClassVar = "a dollar cap, such as {usd: 5000}"

    usd: Amount = key("The dollars that all these runs may spend. It needs `budget.run.usd`.")


@dataclass(frozen=True)
class Budget:
    """Holds one run's caps."""

    expected: ClassVar = "caps for each run, such as {usd: 50, tokens: 20000000, hours: 12, turns: 200}"

    usd: Amount | None = key("The cost of all model requests, in dollars.", None)
    tokens: Positive | None = key("Input, output and cached tokens.", None)
    hours: Hours | None = key(
        "Time in turns and in measuring a search's candidates, without queueing or waiting for the provider.",
        None,
    )
    turns: Positive = key("Turns of the main phase that the agent ended, or the moves of a search.", 200)
    requests: Positive | None = key("Requests that a model answered.", None)
    fresh_tokens: Positive | None = key("Tokens without the input that was read from the cache.", None)


@dataclass(frozen=True)
class Budgets:
    """Describes the keys of `budget`."""

    expected: ClassVar = "caps, such as {run: {usd: 50}, sweep: {usd: 5000}}"

    run: Budget | None = key("The caps of each run.", None)
    sweep: Cap | None = key("A cap on the whole sweep.", None)


class Point(NamedTuple):
    """An amount of `usd`, `tokens` or `hours` at which a run's method is measured."""

    kind: str
    amount: float


def _amounts(example: str, convert: type = float) -> Kind:
    expected = f"a list of up to 20 different amounts, such as {example}"
    return Kind(expected, read=lambda given, _: sorted(map(convert, given)), maxItems=20, uniqueItems=True)


@dataclass(frozen=True)
class Checkpoints:
    """Describes the keys of `checkpoints`."""

    expected: ClassVar = "points of a run's budget, such as {usd: [5, 10, 20], hours: [1, 4]}"

    usd: Annotated[list[Amount], _amounts("[5, 10, 20]")] = key("Points in dollars.", [])
    tokens: Annotated[list[Positive], _amounts("[1000000, 5000000]", int)] = key("Points in tokens.", [])
    hours: Annotated[list[Hours], _amounts("[30min, 1, 4]")] = key("Points in hours.", [])
    max_size: Megabytes = key(
        "The most disk that a run's copies may take, with one whole copy of its workspace.", 50 * 2**10
    )

    @property
    def points(self) -> list[Point]:
        return [Point(kind, amount) for kind in ("usd", "tokens", "hours") for amount in getattr(self, kind)]


@dataclass(frozen=True)
class Recovery:
    """Says how often and how patiently one run is tried again in one call of the sweep."""

    expected: ClassVar = "limits on trying again, such as {failures: 3, idle: 1h}"

    failures: Positive = key(
        "Failed attempts at a phase, crashes of an agent in a row, or jobs that the site cancelled.", 3
    )
    interruptions: Positive = key(
        "Kills of a job or of an agent, or crashes of a CLI with no finished turn between them.", 20
    )
    provider_failures: Positive = key(
        "Turns in a row that a rate limit or an outage ended, or jobs in a row given back for them.",
        12,
    )
    first_wait: Seconds = key("The first wait of the back-off, which then doubles.", 10)
    longest_wait: Seconds = key("The longest wait of the back-off.", 300)
    idle: Seconds = key("How long a turn may show no output and use no processor time.", 3600)
