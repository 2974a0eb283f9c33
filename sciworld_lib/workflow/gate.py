"""Decides, for each step that Snakemake could start, whether it starts now, later or not in this call.

The journal counts failures, not Snakemake, which would retry a step for ever.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sciworld_lib.config.model import Run
from sciworld_lib.files.atomic import read_json, require_room, write_json
from sciworld_lib.records import journal
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import State
from sciworld_lib.report.rows import Notes
from sciworld_lib.text import one_line
from sciworld_lib.workflow import slurm
from sciworld_lib.workflow.ledger import Ledger
from sciworld_lib.workflow.plan import Plan
from sciworld_lib.workflow.providers import Providers

AGENT_PHASES = ("main", "test")
_QUEUE_INTERVAL = 5.0


class Step(NamedTuple):
    """`run` is None for the rules that belong to no run."""

    rule: str
    run: Run | None
    paper: str | None = None  # of a fetch


class Verdict(Enum):
    START = auto()
    REWRITE = auto()  # the phase is complete, so writing its view needs no allocation
    HOLD = auto()
    DECLINE = auto()


@dataclass
class _Tries:
    """Of one step in this call. A try is `unseen` if it left no attempt in the journal."""

    first: int
    launched_at: int | None = None
    unseen: int = 0
    not_before: float = 0.0
    refusal: str = ""


class Gate:
    def __init__(self, plan: Plan, on_slurm: bool, say: Callable[[str], None]) -> None:
        self.notes: Notes = {}
        self._sweep, self._data, self._say = plan.sweep, DataFolder(plan.sweep.data_dir), say
        self._order = {run: index for index, run in enumerate(plan.sweep.runs())}
        self._ledger, self._providers = Ledger(plan), Providers(say)
        self._states: dict[Run, tuple[int, State]] = {}
        self._tries: dict[Step, _Tries] = {}
        self._on_slurm, self._queue_read = on_slurm, 0.0
        self._queue: dict[str, slurm.QueuedJob] | None = None if on_slurm else {}

    def launched(self, step: Step) -> None:
        if step.run:
            self._tries[step].launched_at = len(self._state(step.run).attempts)
            self._tries[step].refusal = ""

    def refused(self, step: Step, why: str) -> None:
        self._tries[step].refusal = reason = one_line(f"Slurm refused its job: {why}")
        self._say(f"{step.run}: {reason}")

    def decide(self, ready: list[Step], running: list[Step]) -> dict[Step, Verdict]:
        """In the order in which the steps should start."""
        verdicts = {step: Verdict.START for step in ready if not step.run}
        steps = sorted(
            ((step, step.run) for step in ready if step.run), key=lambda pair: self._order[pair[1]]
        )
        for step, run in steps:
            self._count_try(step, run)
        load = Counter(step.run.agent for step in running if step.run and step.rule in AGENT_PHASES)
        for step in running:
            if step.run and not self._providers.is_proven(self._sweep.agents[step.run.agent]):
                self._state(step.run)
        self._read_queue(running)
        candidates = []
        for step, run in steps:
            if self._is_taken(run):
                if self._queue is not None:
                    self._say(f"Waiting for the job that is still working on {run}.")
                verdicts[step] = Verdict.HOLD
                load[run.agent] += 1
            elif verdict := self._by_record(step, run):
                verdicts[step] = verdict
            else:
                candidates.append((step, run))

        is_fetching = any(step.rule == "fetch" for step in ready + running)
        unfunded = {}
        for step, run in candidates:
            if not self._ledger.is_admitted(run) and is_fetching:
                # Blocks get the money in the order of the plan, not of the downloads.
                verdicts[step] = Verdict.HOLD
            elif shortfall := self._ledger.admit(run):
                unfunded[step] = (run, shortfall)
            else:
                verdicts[step] = self._by_provider(step, run, load)
        may_free_money = bool(running) or any(verdict != Verdict.DECLINE for verdict in verdicts.values())
        for step, (run, shortfall) in unfunded.items():
            verdicts[step] = Verdict.HOLD if may_free_money else self._decline(run, "pending", shortfall)
        return verdicts

    def _state(self, run: Run) -> State:
        path = self._data.record(run).journal
        size = journal.size(path)
        if run not in self._states or self._states[run][0] != size:
            state = journal.read_state(path)
            self._states[run] = (size, state)
            self._providers.observe(run, state)
            if state.tested:
                self._ledger.settle(run, state.usage)
        return self._states[run][1]

    def _count_try(self, step: Step, run: Run) -> None:
        """A step that was launched and is ready again has failed."""
        attempts = self._state(run).attempts
        tries = self._tries.setdefault(step, _Tries(first=len(attempts)))
        if tries.launched_at is None:
            return
        is_unseen = len(attempts) == tries.launched_at
        tries.launched_at, self._queue_read = None, 0.0
        tries.unseen += is_unseen and not is_held(self._data.record(run).lease)
        if is_unseen or attempts[-1].ending == "failed":
            tries.not_before = time.time() + self._sweep.recovery.first_wait

    def _read_queue(self, running: list[Step]) -> None:
        """Only an earlier controller's jobs and requeued ones matter, so mostly there is no need to ask."""
        if not self._on_slurm or time.time() - self._queue_read < _QUEUE_INTERVAL:
            return
        if self._queue != {} or not self._queue_read:
            self._queue, self._queue_read = slurm.queued_jobs(self._data), time.time()
            if self._queue is None:
                self._say("squeue gives no answer. No job starts until it does.")
                return
            for step in running:
                self._queue.pop(slurm.label(step.run) if step.run else "", None)

    def _is_taken(self, run: Run) -> bool:
        return self._queue is None or slurm.label(run) in self._queue or is_held(self._data.record(run).lease)

    def _by_record(self, step: Step, run: Run) -> Verdict | None:
        state, tries, recovery = self._state(run), self._tries[step], self._sweep.recovery
        record, own = self._data.record(run), state.attempts[self._tries[step].first :]
        endings = Counter(attempt.ending for attempt in own)
        if tries.unseen >= recovery.failures:
            cause = ("harness_error", tries.refusal) if tries.refusal else self._unseen_cause(run)
            return self._decline(run, *cause)
        if state.is_complete(step.rule) and (step.rule != "setup" or state.has_begun):
            return Verdict.REWRITE
        if record.stop.exists():
            return Verdict.DECLINE
        if endings["failed"] >= recovery.failures or (own and not own[-1].retry):
            if not state.has_begun:
                self._ledger.settle(run, state.usage)
            return Verdict.DECLINE
        if (killed := endings[""] + endings["interrupted"]) >= recovery.interruptions:
            return self._decline(
                run, "harness_error", f"its job was killed {killed} times; it may lack memory"
            )
        if max(tries.not_before, own[-1].not_before if own else 0) > time.time():
            return Verdict.HOLD
        return None

    def _by_provider(self, step: Step, run: Run, load: Counter[str]) -> Verdict:
        agent = self._sweep.agents[run.agent]
        if step.rule not in AGENT_PHASES:
            return Verdict.START
        if step.rule == "main" and (refusal := self._providers.refusal(agent)):
            return self._decline(
                run, "pending", f"not started, as the provider refused other runs ({refusal})"
            )
        # Measuring needs no model, so only max_parallel holds it back.
        slots = self._providers.slots(agent) if step.rule == "main" else agent.max_parallel or float("inf")
        if load[run.agent] >= slots or (step.rule == "main" and self._providers.is_limited(agent)):
            return Verdict.HOLD
        load[run.agent] += 1
        return Verdict.START

    def _unseen_cause(self, run: Run) -> tuple[str, str]:
        record = self._data.record(run)
        try:
            require_room(record.folder if record.folder.exists() else self._data.folder)
        except OSError as error:
            return "harness_error", f"nothing can be written: {error.strerror}"
        if error_file := read_json(record.error):
            return error_file["outcome"], error_file["reason"]
        return "harness_error", "its job died before it could begin; see the logs in .snakemake/"

    def _decline(self, run: Run, outcome: str, reason: str) -> Verdict:
        self.notes[run] = (outcome, reason)
        if outcome != "pending":
            with suppress(OSError):
                write_json(self._data.record(run).error, {"outcome": outcome, "reason": reason})
        return Verdict.DECLINE
