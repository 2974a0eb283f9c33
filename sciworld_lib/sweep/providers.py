"""Follows how the agents' providers and the judge answer during a call, which limits the runs that start."""

import math
import time
from collections import defaultdict
from collections.abc import Callable

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.records.state import JUDGE_FAILED, AttemptSummary, State
from sciworld_lib.records.turns import REFUSALS, UNCAPPED

# Until the model has answered, only this many runs try it.
_FIRST_FEW = 3


class Providers:
    """Tells how many runs of an agent its provider should be shown at once."""

    def __init__(self, say: Callable[[str], None], notify: Callable[[str, str], None]) -> None:
        self._say = say
        self._notify = notify
        self._start = time.time()
        self._answered_at = defaultdict[str, float](float)
        self._refusals = defaultdict[str, dict[Run, AttemptSummary]](dict)
        self._limited_until = defaultdict[str, float](float)
        self._judged_at = 0.0
        self._judges_failures: dict[Run, AttemptSummary] = {}

    def observe(self, run: Run, state: State) -> None:
        label = run.agent
        self._answered_at[label] = max(self._answered_at[label], state.answered_at)
        # What an earlier call met may have been mended since.
        if not state.attempts or (last := state.attempts[-1]).time < self._start:
            return
        if last.ending == "waiting" and last.not_before > max(self._limited_until[label], time.time()):
            self._limited_until[label] = last.not_before
            news = f"The runs of {label} wait for its provider, and hold no allocation: {last.reason}."
            self._tell(f"{label} is waiting", news)
        if last.cause == UNCAPPED:
            news = f"{run} stays open: {last.reason}, and run the same command."
            self._tell(f"a run of {label} has paused", news)
        if last.cause in (*REFUSALS, "rejected"):
            if not self._refusals[label]:
                news = f"The provider refuses {label} ({last.reason}). Mend that, and run the same command."
                self._tell(f"{label} is blocked", news)
            self._refusals[label][run] = last
        self._observe_judge(run, state, last)

    def _observe_judge(self, run: Run, state: State, last: AttemptSummary) -> None:
        if last.cause == JUDGE_FAILED:
            if not self._judges_failures:
                news = f"{run} stays open: {last.reason}. Mend that, and run the same command."
                self._tell("the judge has failed", news)
            self._judges_failures[run] = last
        elif state.judgment and state.judgment["served_by"]:
            self._judged_at = max(self._judged_at, last.time)

    def judges_failure(self) -> str | None:
        """Says why no more runs that need the judge start in this call. One text alone may baffle a judge."""
        reasons = [end.reason for end in self._judges_failures.values() if end.time > self._judged_at]
        return reasons[-1] if len(reasons) >= _FIRST_FEW else None

    def _tell(self, title: str, news: str) -> None:
        self._say(news)
        self._notify(title, news)

    def is_proven(self, agent: Agent) -> bool:
        return not agent.is_paid or (
            self._answered_at[agent.label] >= self._start and not self._refused(agent)
        )

    def is_limited(self, agent: Agent) -> bool:
        return self._limited_until[agent.label] > time.time()

    def refusal(self, agent: Agent) -> str | None:
        """Says why no more runs of the agent start in this call."""
        refused = self._refused(agent)
        return refused[-1] if len(refused) >= _FIRST_FEW else None

    def slots(self, agent: Agent) -> float:
        trial = math.inf if self.is_proven(agent) else _FIRST_FEW - len(self._refused(agent))
        return min(trial, agent.max_parallel or math.inf)

    def _refused(self, agent: Agent) -> list[str]:
        """Returns the reasons of the refusals since the model last answered."""
        answered_at = self._answered_at[agent.label]
        return [end.reason for end in self._refusals[agent.label].values() if end.time > answered_at]
