"""What a turn or a run has used."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """`input` is fresh input only. `usd` is None where the price is unknown."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    requests: int = 0
    usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.requests + other.requests,
            None if self.usd is None or other.usd is None else self.usd + other.usd,
        )
