"""The part of the gate that decides on the steps that extras add, such as the stages of a write-up."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sciworld_lib.cluster.queue import Queue
from sciworld_lib.sweep.follow_ups import Chain, is_at_work
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.retries import Retries
from sciworld_lib.sweep.steps import Decision, Step, Troubles

# Thousands can be ready at once, and their journals are read only when their turn may have come.
_STEPS_A_ROUND = 32


@dataclass
class FollowUpGate:
    plan: Plan
    retries: Retries
    ledger: Ledger
    queue: Queue
    troubles: Troubles
    on_runs_done: Callable[[], None] | None = None  # This is called once, when only follow-ups are left.
    _funded: set[Chain] = field(default_factory=set)

    def decide(self, offered: list[Step], running: list[Step], are_runs_done: bool) -> dict[Step, Decision]:
        """Decides on the steps of follow-ups. Under a cap they wait, as the runs' money comes first."""
        chain_of = self.plan.chain_of
        ready = [step for step in offered if step.subject and step not in self.troubles]
        at_work = [chain_of[step] for step in running if step.subject]
        if not (ready or at_work) or (self.ledger.has_caps and not are_runs_done):
            return {}
        if are_runs_done and self.on_runs_done:
            self.on_runs_done()
            self.on_runs_done = None
        for chain in self._funded - {*at_work, *(chain_of[step] for step in ready)}:
            self._funded.remove(chain)
            # The money of a chain that can't be read stays reserved.
            with suppress(Exception):
                self.ledger.settle_chain(chain)
        load = Counter(chain.agent.label for chain in at_work if chain.run)
        # One that has money reserved goes first, or it could wait for those that wait for its money.
        ready.sort(key=lambda step: (chain_of[step] not in self._funded, step.label))
        decisions: dict[Step, Decision] = {}
        seen = Counter[str]()
        for step in ready:
            chain = chain_of[step]
            seen[chain.label] += 1
            if seen[chain.label] <= _STEPS_A_ROUND:
                with self.troubles.around(step):
                    decisions[step] = self._for_step(step, chain, load)
        return decisions

    def _for_step(self, step: Step, chain: Chain, load: Counter[str]) -> Decision:
        self.retries.count_try(step)
        if chain.run and (self.queue.has(step.label) or is_at_work(chain.follow_up, chain.record)):
            return Decision.HOLD
        if decision := self.retries.for_follow_up(step, chain):
            return decision
        if load[chain.agent.label] >= (chain.agent.max_parallel or math.inf):
            return Decision.HOLD
        if chain not in self._funded and (shortfall := self.ledger.fund_chain(chain)):
            return Decision.HOLD if self._funded else self.retries.put_off(step, shortfall)
        self._funded.add(chain)
        load[chain.agent.label] += 1
        return Decision.START
