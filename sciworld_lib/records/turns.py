"""A turn: how it ends, what it uses, what the journal knows of it, and the entries of its transcript."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, cast

from sciworld_lib.records.events import Counts

# docs/results.md lists all kinds of ending.
# With these the model ended the turn badly, which is the agent's doing.
BAD = ("refused", "cut_off", "looped")
# These turns count against the cap on turns.
COUNTED = ("finished", *BAD)
# Waiting mends these.
PASSING = ("rate_limit", "outage")
# An agent that has a `model` has worked without asking it through the gateway.
UNMETERED = "unmetered"
# No wait mends these, and every run of the agent would meet them.
REFUSALS = ("auth", "billing", "unknown_model", UNMETERED)
# The provider would answer the same conversation in the same way again.
REJECTIONS = ("context_full", "rejected")
# A run without a cap of its own has reached the limit at which it pauses.
UNCAPPED = "uncapped"
# The harness ended the turn to give the agent a message. That counts against no limit.
STEERED = "steered"

_SHOWN_LINES = 40
_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Ending:
    """The way in which a turn ended."""

    kind: str
    reason: str = ""
    resets_at: float | None = None  # The provider has said that it won't answer before this time.


@dataclass(frozen=True)
class Usage:
    """The tokens, requests and dollars of a request, a turn or a run."""

    input: int = 0  # This is fresh input only.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    requests: int = 0
    usd: float | None = 0.0  # It is None where the price is unknown.

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def counts(self) -> Counts:
        return cast(Counts, asdict(self))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.requests + other.requests,
            None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


@dataclass
class Turn:
    """One invocation of the CLI. `ending` is empty while it runs, and stays so if its job is killed."""

    number: int
    phase: str
    purpose: str
    conversation: str | None = None
    usage: Usage = field(default_factory=Usage)
    priced_usd: float = 0.0  # This is the cost of those of its requests that have a price.
    estimates: int = 0  # This many of its requests have no count from the server.
    answers: int = 0  # The agent's own model gave this many whole answers, without titles and summaries.
    seconds: float = 0.0
    ending: str = ""
    reason: str = ""
    tool_uses: dict[str, int] = field(default_factory=dict)
    move: int = 0  # This is 0 outside a search.
    cli: str | None = None  # This is None for the run's own CLI.
    told: list[str] = field(default_factory=list)  # These messages of `sw tell` were in its prompt.
    handed: list[str] = field(default_factory=list)  # These were left in its CLI's mailbox.
    # These were in a request that the model answered. Each has the number of the turn's answers by then.
    delivered: dict[str, int] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # Its conversation was found to lack these.
    is_limited: bool = False  # Its paper's `network` was not `true`.
    confinement: str | None = None  # This is the confinement of its attempt.
    attempt: int = -1  # This is the index of its attempt.

    def note_delivery(self, state: str, names: list[str]) -> None:
        if state == "handed":
            self.handed = [*self.handed, *names]
        elif state == "delivered":
            self.delivered = self.delivered | dict.fromkeys(names, self.answers)
        elif state == "missing":
            self.missing = [*self.missing, *names]

    @property
    def did_work(self) -> bool:
        has_asked = bool(self.usage.requests or self.answers)
        return has_asked or self.ending not in (*REFUSALS, *REJECTIONS, "never_started")

    @property
    def has_overflowed(self) -> bool:
        """The model worked until its context was full. A window too small for any prompt is not its doing."""
        return self.ending == "context_full" and bool(self.answers)

    @property
    def is_bad(self) -> bool:
        """The model ended the turn badly. That does not hold if it used tools before it was cut off."""
        return self.has_overflowed or (
            self.ending in BAD and not (self.ending == "cut_off" and self.tool_uses)
        )


class Entry(NamedTuple):
    """Something that an agent was told, said or did, in a form that is the same for every CLI and protocol.

    `kind` is prompt, text, reasoning, call or result. A call and its result share an `id`.
    """

    kind: str
    text: str
    name: str = ""
    id: str = ""
    arguments: dict[str, Any] | None = None

    def shortened(self) -> "Entry":
        is_prose = self.kind not in ("call", "result")
        return self._replace(text=self.text[:20_000] if is_prose else _start_of(self.text), arguments=None)

    def for_log(self) -> str:
        heading = {"call": f"> {self.name}", "result": f"< {self.name or 'result'}"}.get(self.kind)
        return f"{heading}\n{textwrap.indent(_start_of(self.text), '    ')}" if heading else self.text


def call(name: str, id: object, arguments: dict[str, Any]) -> Entry:
    """Makes the entry for a tool's call. Its text is the command, or else each argument on a line."""
    lines = (f"{key}: {value}" for key, value in arguments.items())
    command = arguments.get("command") or arguments.get("cmd")
    return Entry("call", str(command or "\n".join(lines)), name, str(id), arguments)


def _start_of(text: str) -> str:
    start = "\n".join(text.rstrip()[:_SHOWN_CHARACTERS].split("\n")[:_SHOWN_LINES])
    return f"{start}\n..." if len(start) < len(text.rstrip()) else start
