"""The caps on what runs may spend, and the limits on trying a run again."""

from dataclasses import dataclass
from typing import ClassVar

from sciworld_lib.config.keys import (
    Amount,
    Hours,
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
