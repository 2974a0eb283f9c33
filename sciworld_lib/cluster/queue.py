"""How often to ask Slurm about its queue, which a whole cluster shares, and what the gate sees of it."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sciworld_lib.cluster import slurm
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep.steps import Step
from sciworld_lib.text import one_line


class Queue:
    """Knows the jobs of earlier controllers, and whether there is room for another."""

    def __init__(self, sweep: Sweep, on_slurm: bool, say: Callable[[str], None]) -> None:
        self._sweep = sweep
        self._on_slurm = on_slurm
        self._say = say
        self._others: dict[str, slurm.QueuedJob] | None = None if on_slurm else {}
        self._changed_at = time.time()
        self._next_read = 0.0
        self._refused_at = 0.0
        self._closed_until = 0.0
        self._wait = 0.0

    @property
    def is_known(self) -> bool:
        return self._others is not None

    def has(self, label: str) -> bool:
        """Says whether a job that this controller doesn't follow has the label, or may have."""
        return self._others is None or label in self._others

    def takes(self, step: Step) -> bool:
        """Says whether the step takes a place in Slurm's queue."""
        site = self._sweep.site
        return self._on_slurm and (step.is_sized or not site.is_local(site.kind_of(step.rule)))

    def doubt(self) -> None:
        """Makes the next round ask, since a job that seemed to fail may be in the queue all the same."""
        self._next_read = 0.0

    def read(self, own: Iterable[str]) -> None:
        """Looks for jobs other than its `own`. Once it has found none, it asks again only after a `doubt`."""
        if not self._on_slurm or time.time() < self._next_read:
            return
        before = self._others
        # Nothing is known if the notes can't be read.
        self._others = None
        self._next_read = time.time() + interval(0)
        data = DataFolder(self._sweep.records_dir)
        self._others = slurm.queued_jobs(data, without=set(own), keeps_notes=True)
        if self._others is None:
            self._say("squeue gives no answer. No job starts until it does.")
        if self._others != before:
            self._changed_at = time.time()
        wait = interval(time.time() - self._changed_at)
        self._next_read = math.inf if self._others == {} else time.time() + wait

    def room(self, own: int, for_servers: int = 0) -> float:
        """Says how many more jobs may go in. For a while after a refusal they go in one at a time.

        The places `for_servers` are kept free, except that one job can always work beside them.
        """
        if not self._on_slurm:
            return math.inf
        if self._others is None or time.time() < self._closed_until:
            return 0
        room = max(self._sweep.site.max_queued - for_servers, 1) - own - len(self._others)
        return min(room, 1) if self._is_wary else room

    def submitted(self) -> None:
        if self._is_wary:
            self._closed_until = time.time() + min(self._sweep.recovery.first_wait, 2)

    def back_off(self, refusal: str) -> None:
        """Submits nothing for a while, which doubles with each refusal that follows."""
        recovery = self._sweep.recovery
        now = time.time()
        if now - self._refused_at >= self._wait:
            self._wait = min(2 * self._wait if self._is_wary else recovery.first_wait, recovery.longest_wait)
        self._refused_at = now
        self._closed_until = now + self._wait
        self._say(f"Slurm takes no job for now ({one_line(refusal, 200)}). The sweep waits, and tries again.")

    @property
    def _is_wary(self) -> bool:
        return time.time() - self._refused_at < 2 * self._sweep.recovery.longest_wait


_SHORTEST = 5.0
_LONGEST = 60.0
# A job needs about this long from its last word to its end.
_WINDING_UP = 0.3
# This many polls may come in quick succession. After that they come at the shortest interval.
_BURST = 30


def interval(age: float) -> float:
    """Gives the seconds between two polls of a job that has shown no change for `age` seconds."""
    return min(_SHORTEST + age / 10, _LONGEST)


@dataclass
class _Watched:
    log: Path
    began: float
    size: int = 0
    spoke_at: float | None = None


class Polling:
    """Polls ever more rarely as jobs age, and soon after a job's log has grown.

    A job says in its log how it ended, and so does Slurm when it kills one.
    """

    def __init__(self, now: float) -> None:
        self._watched: dict[Path, _Watched] = {}
        self._polled_at = now
        self._credit = float(_BURST)

    def is_due(self, logs: list[Path], now: float) -> bool:
        """Says whether it is time to ask. `logs` has the log of each job that is in the queue."""
        self._watched = {log: self._watched.get(log) or _Watched(log, now) for log in logs}
        for job in self._watched.values():
            with suppress(OSError):
                size = job.log.stat().st_size
                if size != job.size:
                    job.size = size
                    if not self._awaits_poll(job):
                        job.spoke_at = now
        return self._credit_at(now) >= 1 and any(self._due_at(job) <= now for job in self._watched.values())

    def polled(self, now: float) -> None:
        self._credit = self._credit_at(now) - 1
        self._polled_at = now

    def _awaits_poll(self, job: _Watched) -> bool:
        return job.spoke_at is not None and job.spoke_at > self._polled_at

    def _due_at(self, job: _Watched) -> float:
        last = max(self._polled_at, job.began)
        regular = last + interval(last - job.began)
        if job.spoke_at is None:
            return regular
        # The wait doubles with each poll that finds the job still there.
        last = max(last, job.spoke_at)
        return min(regular, last + max(_WINDING_UP, last - job.spoke_at))

    def _credit_at(self, now: float) -> float:
        return min(self._credit + (now - self._polled_at) / _SHORTEST, _BURST)
