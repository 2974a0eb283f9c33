"""The part of the gate that knows model servers: which steps need one, and what they then wait for."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sciworld_lib.cluster.queue import Queue
from sciworld_lib.cluster.servers.fleet import Demand, Fleet
from sciworld_lib.config.agent import Agent
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.replicas import NO_SERVER
from sciworld_lib.sweep.follow_ups import is_at_work
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.retries import Retries
from sciworld_lib.sweep.steps import Decision, Step, Troubles

_TEND_EVERY = 0.5


@dataclass
class Serving:
    """Sees each round's decisions, and starts a model server only for a step that lacks nothing else."""

    plan: Plan
    fleets: dict[str, Fleet]
    retries: Retries
    ledger: Ledger
    queue: Queue
    troubles: Troubles
    notify: Callable[[str, str], None]
    _tended_at: float = field(default=0.0, init=False)

    @property
    def places(self) -> int:
        return sum(fleet.places for fleet in self.fleets.values())

    def decide(
        self, ready: list[Step], running: list[Step], decisions: dict[Step, Decision], room: float
    ) -> None:
        """Tends the servers, and changes the `decisions` of the steps whose server is not healthy."""
        if not self.fleets:
            return
        if time.monotonic() - self._tended_at >= _TEND_EVERY:
            self._tend(ready, running, decisions, room)
            self._tended_at = time.monotonic()
        for step in [step for step, decision in decisions.items() if decision == Decision.START]:
            with self.troubles.around(step):
                decisions[step] = self._for_step(step)

    def tend(self, running: list[Step]) -> None:
        """Tends the servers in a round in which no step is ready. A disk that fails is tried again later."""
        with suppress(OSError):
            self.decide([], running, {}, 0)

    def close(self) -> None:
        for fleet in self.fleets.values():
            # A replica that can't be told to end does so by itself.
            with suppress(OSError):
                fleet.close()

    def refusal(self, step: Step) -> str:
        """Says why a server that the step needs is not started again in this call."""
        return next(filter(None, (self.fleets[name].refusal for name in self._servers_of(step))), "")

    def _for_step(self, step: Step) -> Decision:
        fleets = [self.fleets[name] for name in self._servers_of(step)]
        refusal = self.refusal(step)
        # A run is measured without its model, and goes without a reflection if it must.
        if refusal and step.rule != "test":
            if step.run:
                return self.retries.decline(step.run, "provider_error", refusal)
            return self.retries.put_off(step, refusal)
        if refusal or not self._begins_with_a_turn(step) or all(fleet.is_ready for fleet in fleets):
            return Decision.START
        return Decision.HOLD

    def _begins_with_a_turn(self, step: Step) -> bool:
        if not step.run or step.rule != "test":
            return step.rule != "setup"
        state = self.retries.state(step.run)
        return state.only_reflects or state.attempts[-1].cause == NO_SERVER

    def _tend(
        self, ready: list[Step], running: list[Step], decisions: dict[Step, Decision], room: float
    ) -> None:
        needs: dict[Step, set[str]] = {}
        for step in (*running, *(step for step in ready if self._may_come(step, decisions.get(step)))):
            # The gate itself says what is wrong with a record.
            with suppress(Exception):
                needs[step] = self._servers_of(step)
        # A step that needs two servers can't start while one is blocked, and must not start the other.
        blocked = {name for name, fleet in self.fleets.items() if fleet.refusal}
        startable = {step for step in decisions if decisions[step] == Decision.START and room > 0}
        for name, fleet in self.fleets.items():
            steps = [step for step, names in needs.items() if name in names and not names & blocked]
            working = {step for step in steps if step.rule != "setup"}
            launched = working.intersection(running)
            launched.update(filter(self._is_taken, working.difference(running)))
            others = frozenset(step.label for step in running if step.is_sized and step not in launched)
            may_start = bool(launched or working & startable)
            fleet.tend(Demand(self._size_of(steps), may_start, len(launched), others))
            if fleet.blocked:
                self.notify(f"the server {name} is blocked", fleet.blocked)

    def _is_taken(self, step: Step) -> bool:
        """Tells whether a job of an earlier controller has the step."""
        if self.queue.is_known and self.queue.has(step.label):
            return True
        with suppress(OSError):
            if step.run:
                return is_held(DataFolder(self.plan.sweep.records_dir).record(step.run).lease)
            chain = self.plan.chain_of[step]
            return is_at_work(chain.follow_up, chain.record)
        return False

    def _may_come(self, step: Step, decision: Decision | None) -> bool:
        """Tells whether a step that is ready has its money, and nothing but its turn to wait for."""
        if decision in (Decision.DECLINE, Decision.REWRITE):
            return False
        return self.ledger.is_funded(step.run) if step.run else decision is not None

    def _size_of(self, steps: list[Step]) -> int:
        """Counts how many of these steps may work at once."""
        agents = self.plan.sweep.agents
        by_label = Counter(step.run.agent for step in steps if step.run)
        runs = sum(min(number, agents[label].max_parallel or math.inf) for label, number in by_label.items())
        return int(runs) + sum(not step.run for step in steps)

    def _servers_of(self, step: Step) -> set[str]:
        return {agent.server for agent in self._agents_of(step) if agent.server}

    def _agents_of(self, step: Step) -> list[Agent]:
        """Lists the agents that may have a turn in the step, or after it if it is a setup."""
        if step.subject:
            chain = self.plan.chain_of[step]
            return [chain.agent] if chain.run else []
        if not step.run or step.rule == "evaluate":
            return []
        agent = self.plan.sweep.agents[step.run.agent]
        if step.rule != "test":
            return agent.members
        if not agent.server:
            return []
        state = self.retries.state(step.run)
        may_reflect = state.main and state.main["outcome"] == "finished" and not state.moves
        may_report = self.plan.sweep.papers[step.run.paper].self_report
        return [agent] if (may_reflect or may_report) and not (state.tested or state.imported) else []
