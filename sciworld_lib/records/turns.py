"""The parts of a turn: how it ends, what it uses, and the entries of its transcript."""

import textwrap
from dataclasses import asdict, dataclass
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


_SHOWN_LINES = 40
_SHOWN_CHARACTERS = 4000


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
