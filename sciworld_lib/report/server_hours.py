"""The GPU hours of a sweep's model servers, and each run's share of them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.replicas import ServerFolder
from sciworld_lib.report.rows import Row


@dataclass(frozen=True)
class ServerHours:
    """`totals` has each server on record. `shares` has each run whose agent or reflector has a server."""

    totals: dict[str, float] = field(default_factory=dict)
    shares: dict[Run, float] = field(default_factory=dict)

    @classmethod
    def read(cls, sweep: Sweep, rows: list[Row]) -> Self:
        """Shares a server's hours out by the tokens that it had to compute, or else equally."""
        totals = {one.name: one.gpu_hours() for one in ServerFolder.every(DataFolder(sweep.records_dir))}
        shares = defaultdict[Run, float](float)
        for name in sorted({name for agent in sweep.agents.values() for name in agent.servers}):
            labels = {label for label, agent in sweep.agents.items() if name in agent.servers}
            tokens = {row.run: _fresh_tokens(row) for row in rows if row.run.agent in labels}
            weights = tokens if any(tokens.values()) else dict.fromkeys(tokens, 1)
            whole = sum(weights.values())
            for run, weight in weights.items():
                shares[run] += totals.get(name, 0.0) * weight / whole
        return cls(totals, dict(shares))

    def of(self, rows: list[Row]) -> float | None:
        """Returns the share of these runs together, or None if they use no server."""
        own = [self.shares[row.run] for row in rows if row.run in self.shares]
        return round(sum(own), 6) if own else None


def _fresh_tokens(row: Row) -> int:
    return row.usage.tokens - row.usage.cache_read if row.usage else 0
