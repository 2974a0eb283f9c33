"""Counts each step's tries in this call, and tells from its record whether it gets another."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sciworld_lib.cluster import slurm
from sciworld_lib.cluster.queue import Queue
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.config.run import Admission, Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import require_room, write_json
from sciworld_lib.records import journal
from sciworld_lib.records.damage import failure_in, sound_state
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.replicas import NO_SERVER
from sciworld_lib.records.side_files import MemoryNote, next_work
from sciworld_lib.records.state import HICCUP, OUT_OF_MEMORY, AttemptSummary, State
from sciworld_lib.report.rows import Notes
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.sweep.follow_ups import Chain
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.steps import Decision, Step, Stops
from sciworld_lib.tasks.workspace import gone

_KILLED = ("", "interrupted")
_ACCOUNTING_LAG = 10.0


@dataclass
class Tries:
    """Holds what this call knows of one step's tries."""

    earlier: int  # This many attempts in the journal are from earlier calls.
    known: int = 0  # The journal had this many attempts when it was last read.
    launched_at: int | None = None  # It had this many when the step was last launched.
    unseen: int = 0  # This many tries left no attempt in the journal.
    not_before: float = 0.0
    refusal: str = ""
    is_excused: bool = False  # The last try doesn't count, as Slurm would have taken no job at all.


@dataclass
class Retries:
    plan: Plan
    since: float  # The call began at this time, if that was under an earlier controller.
    kills: "Kills"
    ledger: Ledger
    queue: Queue
    observe: Callable[[Run, State], None]  # It is told whenever a run's journal has changed.
    say: Callable[[str], None]
    notes: Notes = field(default_factory=dict)
    tries: dict[Step, Tries] = field(default_factory=dict)
    started: set[Run] = field(default_factory=set)  # This call has launched the main phase of these.
    stops: Stops = field(default_factory=Stops)
    _states: dict[Run | Step, tuple[int, State]] = field(default_factory=dict)  # Each has its journal's size.

    def __post_init__(self) -> None:
        self._data = DataFolder(self.plan.sweep.records_dir)
        self._recovery = self.plan.sweep.recovery

    def state(self, owner: Run | Step) -> State:
        """Reads the journal of a run, an admission or a follow-up's step, if it has changed."""
        record = self._record(owner)
        size = journal.size(record.journal)
        if owner not in self._states or self._states[owner][0] != size:
            is_run = not isinstance(owner, Admission | Step)
            state = sound_state(record) if is_run else journal.read_state(record.journal)
            self._states[owner] = (size, state)
            if not isinstance(owner, Step):
                self.observe(owner, state)
                if state.tested:
                    self.ledger.settle(owner, state.usage)
        return self._states[owner][1]

    def _record(self, owner: Run | Step) -> Record:
        if isinstance(owner, Step):
            chain = self.plan.chain_of[owner]
            return chain.follow_up.record_of(chain.record, owner.rule)
        return self._data.record(owner)

    def _attempts(self, step: Step) -> list[AttemptSummary]:
        if step.run:
            return self.state(step.run).attempts
        if step.rule == "admit":
            return self.state(Admission.of(step.paper_id)).attempts
        if step.subject and self.plan.chain_of[step].run:
            return self.state(step).attempts
        return []

    def launched(self, step: Step) -> None:
        tries = self.tries[step]
        if step.run and step.rule == "main":
            self.started.add(step.run)
        tries.launched_at = tries.known
        tries.refusal = ""
        tries.is_excused = False

    def forget(self, step: Step, *, has_finished: bool) -> None:
        """Drops what is known of a step that has left the DAG. A shared one that failed may come again."""
        if has_finished or step.run or step.subject:
            self.tries.pop(step, None)
        if step.rule == "admit":
            self._states.pop(Admission.of(step.paper_id), None)
        else:
            self._states.pop(step.run or step, None)

    def count_try(self, step: Step) -> None:
        """Takes note of a step that is ready. If it was launched before, that try has failed."""
        attempts = self._attempts(step)
        if step not in self.tries:
            self.tries[step] = Tries(sum(not self.since or end.began < self.since for end in attempts))
        tries = self.tries[step]
        tries.known = len(attempts)
        if tries.launched_at is None:
            return
        is_unseen = len(attempts) == tries.launched_at
        tries.launched_at = None
        self.queue.doubt()
        # `sw stop` cancels a job that is still in the queue.
        if tries.is_excused or (step.run and self._data.record(step.run).stop.exists()):
            return
        if is_unseen and not (step.run and is_held(self._data.record(step.run).lease)):
            tries.unseen += 1
        if is_unseen or attempts[-1].ending == "failed" or attempts[-1].cause == HICCUP:
            tries.not_before = time.time() + self._recovery.first_wait

    def is_taken(self, step: Step, run: Run) -> bool:
        """Says whether a job that this controller doesn't follow works on the run, or may do so."""
        return self.queue.has(step.label) or is_held(self._data.record(run).lease)

    def by_record(self, step: Step, run: Run) -> Decision | None:
        """Decides on a step of a run or an admission. None means that its record lets it start."""
        if step not in self.tries:
            self.count_try(step)
        if not self.is_taken(step, run):
            return self._for_run(step, run)
        if self.queue.is_known:
            self.say(f"Waiting for the job that is still working on {run}.")
        return Decision.HOLD

    def _for_run(self, step: Step, run: Run) -> Decision | None:
        state = self.state(run)
        record = self._data.record(run)
        tries = self.tries[step]
        if tries.unseen >= self._recovery.failures:
            cause = ("harness_error", tries.refusal) if tries.refusal else self._unseen_cause(run)
            return self.decline(run, *cause)
        if state.is_complete(step.rule) and (step.rule != "setup" or state.has_begun):
            return Decision.REWRITE
        if self.stops.hold(step, record.stop):
            return Decision.DECLINE
        # A search has its candidates' files in the record.
        if state.has_begun and not (state.frozen or state.moves) and not record.workspace.exists():
            return self.decline(run, "harness_error", str(gone(record.workspace)))
        if state.attempts:
            if not self.kills.is_known(state.attempts[-1]):
                return Decision.HOLD
            if news := self.kills.raise_memory(run, state):
                self.say(news)
        if objection := self.kills.objection(run, state, state.attempts[tries.earlier :]):
            return self.decline(run, "harness_error", objection)
        decision = self._by_tries(tries, state)
        if decision == Decision.DECLINE and step.run and not state.has_begun:
            self.ledger.settle(run, state.usage)
        return decision

    def for_follow_up(self, step: Step, chain: Chain) -> Decision | None:
        """Decides on a follow-up's step by the same counts. None means that its record lets it start."""
        tries = self.tries[step]
        if tries.unseen >= self._recovery.failures:
            return self.put_off(step, tries.refusal or "its job died before it could begin")
        if not chain.run or step.rule not in chain.follow_up.due(chain.sweep, chain.record):
            return Decision.REWRITE
        if self.stops.hold(step, self._record(step).stop):
            return Decision.DECLINE
        state = self.state(step)
        if objection := self.kills.too_many(state.attempts[tries.earlier :]):
            return self.put_off(step, objection)
        decision = self._by_tries(tries, state)
        return self.put_off(step, state.attempts[-1].reason) if decision == Decision.DECLINE else decision

    def _by_tries(self, tries: Tries, state: State) -> Decision | None:
        """Declines a step that has used up its tries, and holds one whose next try is not yet due."""
        own = state.attempts[tries.earlier :]
        failures = sum(end.ending == "failed" and not self.kills.lacked_memory(end) for end in own)
        # A usage limit names its end, and the gate limits a server's tries. Any other wait might have no end.
        waits = sum(
            end.ending == "waiting"
            and end.cause not in ("usage_limit", NO_SERVER)
            and end.time > state.answered_at
            for end in own
        )
        if failures >= self._recovery.failures or waits >= self._recovery.provider_failures:
            return Decision.DECLINE
        if own and not own[-1].retry:
            return Decision.DECLINE
        if max(tries.not_before, own[-1].not_before if own else 0) > time.time():
            return Decision.HOLD
        return None

    def _unseen_cause(self, run: Run) -> tuple[str, str]:
        record = self._data.record(run)
        try:
            require_room(record.folder if record.folder.exists() else self._data.folder)
        except OSError as error:
            return "harness_error", f"nothing can be written: {error.strerror}"
        if failure := failure_in(record.error):
            return failure
        return "harness_error", "its job died before it could begin; see the logs in .snakemake/"

    def decline(self, run: Run, outcome: str, reason: str) -> Decision:
        """Declines a run's step, and notes why for the tables."""
        self.notes[run] = (outcome, reason)
        if outcome != "pending":
            with suppress(OSError):
                write_json(self._data.record(run).error, {"outcome": outcome, "reason": reason})
        return Decision.DECLINE

    def put_off(self, step: Step, reason: str) -> Decision:
        """Declines a follow-up's step, and says why. That changes nothing of its run."""
        self.say(
            f"The {step.rule} stage of {self.plan.chain_of[step].run} waits for the next call: {reason}."
        )
        return Decision.DECLINE


@dataclass
class Kills:
    """Finds why Slurm ended a step's jobs, and what follows: more memory, another try, or none."""

    sweep: Sweep
    resources: Resources
    on_slurm: bool
    _states: dict[str, str] = field(default_factory=dict)  # This is how each job ended, by its id.
    _asked: dict[str, tuple[float, float]] = field(default_factory=dict)  # This is when, first and last.

    def is_known(self, last: AttemptSummary) -> bool:
        """Says whether Slurm has told how the attempt's job ended, or has had its time to."""
        job = last.job
        if not job or not self._may_be_killed(last) or job in self._states:
            return True
        now = time.time()
        first, latest = self._asked.get(job, (now, 0.0))
        if now - latest >= 1:
            self._asked[job] = (first, now)
            state = slurm.final_state(job)
            if state or now - first > _ACCOUNTING_LAG:
                self._states[job] = state or ""
        return job in self._states

    def lacked_memory(self, attempt: AttemptSummary) -> bool:
        return attempt.cause == OUT_OF_MEMORY or self._state(attempt) == "OUT_OF_MEMORY"

    def raise_memory(self, run: Run, state: State) -> str | None:
        """Gives the next job more memory if the last ran out, once for each attempt. Returns a message."""
        last = state.attempts[-1]
        record = DataFolder(self.sweep.records_dir).record(run)
        if not self.lacked_memory(last) or (note := MemoryNote.read(record)).after == last.began:
            return None
        had = self.resources.of(last.phase, run).memory_mb
        limit = self.sweep.papers[run.paper].memory_limit
        if had < limit:
            MemoryNote(min(2 * had, limit), last.began).write(record)
            return f"{run} ran out of memory with {had:,} MB. Its next job gets {min(2 * had, limit):,} MB."
        # What ran out of a lower limit says nothing of this one.
        exhausted = Counter(note.exhausted if note.memory_mb >= limit else {})
        exhausted[next_work(state)] += 1
        MemoryNote(limit, last.began, dict(exhausted)).write(record)
        return None

    def objection(self, run: Run, state: State, own: list[AttemptSummary]) -> str | None:
        """Says why the run gets no more jobs in this call. `own` has its attempts in this call."""
        if own and self.lacked_memory(own[-1]) and not self._may_try_again(run, state):
            limit = self.sweep.papers[run.paper].memory_limit
            return f"its job ran out of memory with {limit:,} MB; raise the paper's max_memory"
        return self.too_many(own)

    def too_many(self, own: list[AttemptSummary]) -> str | None:
        """Describes the kills among these attempts, if they are too many for another try."""
        recovery = self.sweep.recovery
        killed = Counter(
            self._state(attempt) for attempt in own if attempt.ending in _KILLED and attempt.cause != HICCUP
        )
        hiccups = [attempt for attempt in own if attempt.cause == HICCUP]
        if len(hiccups) >= recovery.interruptions:
            return f"{hiccups[-1].reason}, {len(hiccups)} times"
        by_site = [
            state
            for state in killed.elements()
            if re.fullmatch(rf"CANCELLED by (?!{os.getuid()}$)\d+", state)
        ]
        if len(by_site) >= recovery.failures:
            return (
                f"the site cancelled its job {len(by_site)} times ({by_site[-1]}); ask its administrators why"
            )
        if killed.total() >= recovery.interruptions:
            known = ", ".join(f"{times} {state}" for state, times in killed.most_common() if state)
            detail = f" ({known})" if known else "; it may lack memory"
            return f"its job was killed {killed.total()} times{detail}"
        return None

    def _may_try_again(self, run: Run, state: State) -> bool:
        """Says whether another job can get more memory, or can show that its lack is the agent's failure."""
        work = next_work(state)
        limit = self.sweep.papers[run.paper].memory_limit
        exhaustions = MemoryNote.read(DataFolder(self.sweep.records_dir).record(run)).exhaustions(work, limit)
        if isinstance(run, Admission) or self.sweep.agents[run.agent].abilities.is_papers_method:
            return not exhaustions
        # The job after a measurement's tries the paper's own method. The agent itself gets a few chances.
        return exhaustions <= (1 if work in SPLITS else self.sweep.recovery.failures)

    def _may_be_killed(self, attempt: AttemptSummary) -> bool:
        return (
            self.on_slurm
            and attempt.phase in ("main", "test", "admit")
            and attempt.ending in (*_KILLED, "failed")
            and attempt.cause != HICCUP
        )

    def _state(self, attempt: AttemptSummary) -> str:
        if attempt.job and attempt.job not in self._states and self._may_be_killed(attempt):
            # This job ended under an earlier controller.
            self._states[attempt.job] = slurm.final_state(attempt.job) or ""
        return self._states.get(attempt.job or "", "")
