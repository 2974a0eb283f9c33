"""A run's caps: whether one is reached, what is left, and whether another request may be sent."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget
from sciworld_lib.gateway.prices import dollars
from sciworld_lib.records.turns import UNCAPPED, Ending, Usage

# A run that has no cap on money or time pauses here.
SAFETY = Budget(usd=100, hours=24)
_WORDING = {
    "usd": "${:g}",
    "tokens": "{:,} tokens",
    "fresh_tokens": "{:,} fresh tokens",
    "requests": "{:,} requests",
    "hours": "{:g} hours",
}
# A sum of many prices can fall short of the cap that it equals.
_ROUNDING = 1 - 1e-9
_RESERVING = threading.Lock()


def used(agent: Agent, usage: Usage, seconds: float) -> dict[str, float]:
    """Returns the amount used of each cap, by its name. A strategy counts `turns` itself."""
    return {
        "usd": dollars(agent, usage),
        "tokens": usage.tokens,
        "fresh_tokens": usage.tokens - usage.cache_read,
        "requests": usage.requests,
        "hours": seconds / 3600,
    }


def described(budget: Budget) -> dict[str, str]:
    """Puts each cap that is set into words, such as "$5"."""
    return {name: words.format(cap) for name, words in _WORDING.items() if (cap := getattr(budget, name))}


def share_spent(budget: Budget, agent: Agent, usage: Usage, seconds: float, turns: int) -> float:
    """Returns the share that is used of whichever cap is nearest to being reached."""
    amounts = used(agent, usage, seconds)
    shares = [amounts[name] / getattr(budget, name) for name in described(budget)]
    return float(max([turns / budget.turns, *shares]))


def _reached(budget: Budget, amounts: dict[str, float]) -> str | None:
    return next(
        (name for name in described(budget) if amounts[name] >= getattr(budget, name) * _ROUNDING), None
    )


@dataclass(frozen=True)
class Caps:
    """Holds a run to its budget.

    `spent` returns the usage and the seconds so far. All gateways that share a budget must share `reserved`
    too.
    """

    budget: Budget
    agent: Agent
    spent: Callable[[], tuple[Usage, float]]
    reserved: dict[object, Usage] = field(default_factory=dict)
    way_out: str = "set budget.run.{}"  # How to let a paused run go on. It is filled with a cap's name.

    @property
    def _safety(self) -> Budget:
        """The budget that applies where the run has no cap on money or time.

        A control needs none, since it does a fixed amount of work and asks no model.
        """
        has_own = self.budget.hours or (self.budget.usd and not self.agent.runs_for_free)
        return Budget() if has_own or self.agent.is_control else SAFETY

    def reached(self) -> Ending | None:
        return self._ending(*self.spent())

    def reached_by_time(self, seconds: float) -> Ending | None:
        return self._ending(Usage(), seconds)

    def left(self) -> dict[str, float]:
        """Returns what is left of each cap, the safety caps included."""
        amounts = used(self.agent, *self.spent())
        caps = {name: getattr(one, name) for one in (self._safety, self.budget) for name in described(one)}
        return {name: round(max(cap - amounts[name], 0), 4) for name, cap in caps.items()}

    def reserve(self, request: object, most: Usage) -> Ending | bool:
        """Returns True if the request may be sent, False if it must wait, or else the cap that is reached.

        It waits while those under way could use the rest, so that one request at most passes a cap.
        """
        with _RESERVING:
            under_way = sum(self.reserved.values(), Usage())
            usage, seconds = self.spent()
            if ending := self._ending(usage + under_way, seconds):
                return False if self.reserved else ending
            # An unknown price must not hide what is known to be spent.
            self.reserved[request] = replace(most, usd=most.usd or 0.0)
            return True

    def release(self, request: object) -> None:
        """Drops a request's reservation. Its cost must be part of `spent` by now."""
        with _RESERVING:
            self.reserved.pop(request, None)

    def _ending(self, usage: Usage, seconds: float) -> Ending | None:
        amounts = used(self.agent, usage, seconds)
        if name := _reached(self.budget, amounts):
            return Ending("out_of_budget", f"the cap of {described(self.budget)[name]} was reached")
        if name := _reached(self._safety, amounts):
            pause = f"it has no cap on money or time, and paused at {described(SAFETY)[name]}"
            return Ending(UNCAPPED, f"{pause}. To go on, {self.way_out.format(name)}")
        return None
