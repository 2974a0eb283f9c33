"""Why Slurm ended a run's jobs, and what follows: more memory, another try, or none."""

import os
import re
import time
from collections import Counter

from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.state import OUT_OF_MEMORY, AttemptEnd
from sciworld_lib.workflow import slurm
from sciworld_lib.workflow.resources import Resources

_KILLED = ("", "interrupted")
_ACCOUNTING_LAG = 10.0


class Kills:
    def __init__(self, sweep: Sweep, resources: Resources, on_slurm: bool) -> None:
        self._sweep, self._resources, self._on_slurm = sweep, resources, on_slurm
        self._data = DataFolder(sweep.records_dir)
        self._states: dict[str, str] = {}
        self._asked: dict[str, tuple[float, float]] = {}

    def is_known(self, last: AttemptEnd) -> bool:
        """Whether Slurm has said how the attempt's job ended, or has had its time to."""
        job, now = last.job, time.time()
        if not job or not self._may_be_killed(last) or job in self._states:
            return True
        first, latest = self._asked.get(job, (now, 0.0))
        if now - latest >= 1:
            self._asked[job] = (first, now)
            if (state := slurm.final_state(job)) or now - first > _ACCOUNTING_LAG:
                self._states[job] = state or ""
        return job in self._states

    def lacked_memory(self, attempt: AttemptEnd) -> bool:
        return attempt.cause == OUT_OF_MEMORY or self._state(attempt) == "OUT_OF_MEMORY"

    def raise_memory(self, run: Run, last: AttemptEnd) -> str | None:
        """Once for each attempt that ran out of it. Returns what was done."""
        if not self._awaits_memory(run, last):
            return None
        had, limit = self._resources.of(last.phase, run).memory_mb, self._sweep.papers[run.paper].memory_limit
        if had >= limit:
            return None
        write_json(
            self._data.record(run).raised_memory, {"memory_mb": min(2 * had, limit), "after": last.began}
        )
        return f"{run} ran out of memory with {had:,} MB. Its next job gets {min(2 * had, limit):,} MB."

    def objection(self, run: Run, own: list[AttemptEnd]) -> str | None:
        """Why the run gets no more jobs in this call. `own` has its attempts in this call."""
        recovery, paper = self._sweep.recovery, self._sweep.papers[run.paper]
        if own and self._awaits_memory(run, own[-1]):
            return f"its job ran out of memory with {paper.memory_limit:,} MB; raise the paper's max_memory"
        killed = Counter(self._state(attempt) for attempt in own if attempt.ending in _KILLED)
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
            return f"its job was killed {killed.total()} times" + (
                f" ({known})" if known else "; it may lack memory"
            )
        return None

    def _awaits_memory(self, run: Run, last: AttemptEnd) -> bool:
        raised = self._data.record(run).raised_memory
        return self.lacked_memory(last) and read_json(raised).get("after") != last.began

    def _may_be_killed(self, attempt: AttemptEnd) -> bool:
        return (
            self._on_slurm
            and attempt.phase in ("main", "test", "admit")
            and attempt.ending in (*_KILLED, "failed")
        )

    def _state(self, attempt: AttemptEnd) -> str:
        if attempt.job and attempt.job not in self._states and self._may_be_killed(attempt):
            # Of an earlier controller's time.
            self._states[attempt.job] = slurm.final_state(attempt.job) or ""
        return self._states.get(attempt.job or "", "")
