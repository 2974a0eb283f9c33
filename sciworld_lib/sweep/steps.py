"""What Snakemake offers to start, the gate's decisions, and the errors and stops that hold up a step."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sciworld_lib.cluster import slurm
from sciworld_lib.config.budget import Recovery
from sciworld_lib.config.run import Run
from sciworld_lib.files.hiccups import hiccup_in

# Every rule runs this module.
JOB_MODULE = "sciworld_lib.sweep.job"
# These rules, and those of follow-ups, run with their paper's resources.
SIZED_RULES = ("main", "test", "anchor", "admit")
# Thousands of steps can be stopped at once, so each round checks the stop files of only this many.
_STOPS_A_ROUND = 200


class Step(NamedTuple):
    """A rule with its wildcards: a run, or a paper, or a paper and the subject of a follow-up, or none."""

    rule: str
    run: Run | None
    paper_id: str = ""
    subject: str = ""

    @property
    def wildcards(self) -> list[str]:
        if self.run:
            return list(map(str, self.run))
        return [word for word in (self.paper_id, self.subject) if word]

    @property
    def label(self) -> str:
        """Names the step's job in Slurm's queue."""
        return slurm.label(self.wildcards)

    @property
    def name(self) -> str:
        """Names the step in a message."""
        return str(self.run) if self.run else f"{self.label} {self.rule}".strip()

    @property
    def is_sized(self) -> bool:
        return bool(self.subject) or self.rule in SIZED_RULES


_steps = WeakKeyDictionary[Any, Step]()


def is_added_rule(rule: Any) -> bool:
    """Says whether a project has added the rule to its Snakefile. The gate leaves those to Snakemake."""
    return rule.name != "all" and "{sweep.job}" not in (rule.shellcmd or "")


def is_added(job: Any) -> bool:
    """Says whether one of Snakemake's jobs is of an added rule. No other rule's jobs can form a group."""
    return bool(job.is_group()) or is_added_rule(job.rule)


def step_of(job: Any) -> Step:
    """Returns the step that one of Snakemake's jobs stands for."""
    if not (step := _steps.get(job)):
        step = _steps[job] = _read_step(job)
    return step


def _read_step(job: Any) -> Step:
    # An added rule's wildcards may have any names and values.
    if is_added(job):
        return Step(job.name, None)
    wildcards = job.wildcards_dict or {}
    if "seed" not in wildcards:
        return Step(job.rule.name, None, wildcards.get("paper", ""), wildcards.get("subject", ""))
    run = Run(wildcards["paper"], wildcards["agent"], wildcards["mode"], int(wildcards["seed"]))
    return Step(job.rule.name, run)


class Decision(Enum):
    START = auto()
    REWRITE = auto()  # The work is done, so the step only writes its output, and needs no allocation.
    HOLD = auto()  # It may start later in this call.
    DECLINE = auto()  # It is left for the next call.


def named(path: Path, project: Path) -> str:
    """Gives a path as the rules name it."""
    return str(path.relative_to(project) if path.is_relative_to(project) else path)


@dataclass
class _Trouble:
    error: Exception
    first: float
    latest: float


class Troubles:
    """Keeps an error in reading or judging one step's files from reaching any other step.

    A step waits while its error may pass, and is given up for this call once the error has lasted.
    """

    def __init__(self, recovery: Recovery) -> None:
        self._recovery = recovery
        self._troubles: dict[Step, _Trouble] = {}
        self._trying: set[Step] = set()

    @contextmanager
    def around(self, step: Step) -> Iterator[None]:
        """Notes any error of the block as the step's, and goes on after the block."""
        try:
            yield
        except Exception as error:
            self.note(step, error)

    def note(self, step: Step, error: Exception) -> None:
        now = time.time()
        first = self._troubles[step].first if step in self._troubles else now
        self._troubles[step] = _Trouble(error, first, now)
        self._trying.discard(step)

    def __contains__(self, step: Step) -> bool:
        """Says whether the step is to be left alone in this round."""
        return step in self._troubles and step not in self._trying

    def begin_round(self) -> None:
        """Forgets the troubles that did not come back, and lets the steps that have waited be tried again."""
        for step in self._trying:
            del self._troubles[step]
        due = time.time() - min(self._recovery.first_wait, 1)
        self._trying = {
            step
            for step, trouble in self._troubles.items()
            if trouble.latest <= due and not self.lasting(step)
        }

    def forget(self) -> None:
        """Forgets every trouble. A failure of the whole disk says nothing of any one step."""
        self._troubles.clear()
        self._trying.clear()

    def lasting(self, step: Step) -> Exception | None:
        """Returns the step's error if waiting longer is of no use."""
        if not (trouble := self._troubles.get(step)):
            return None
        has_lasted = trouble.latest - trouble.first >= self._recovery.longest_wait
        return trouble.error if has_lasted or not hiccup_in(trouble.error) else None


class Stops:
    """Keeps the steps that were declined only because of `sw stop`, and so may yet start in this call."""

    def __init__(self) -> None:
        self._files: dict[Step, set[Path]] = {}

    def __bool__(self) -> bool:
        return bool(self._files)

    def __contains__(self, step: Step) -> bool:
        return step in self._files

    def hold(self, step: Step, *files: Path) -> bool:
        """Says whether all of these stop files exist, and if so remembers the step."""
        if not all(file.exists() for file in files):
            return False
        self._files.setdefault(step, set()).update(files)
        return True

    def lifted(self) -> list[Step]:
        """Returns the steps of which `sw resume` has removed a stop file, and forgets them."""
        found = []
        for step in list(islice(self._files, _STOPS_A_ROUND)):
            files = self._files.pop(step)
            # If the disk fails here, the gate only declines the step again.
            if all(os.access(file, os.F_OK) for file in files):
                self._files[step] = files
            else:
                found.append(step)
        return found
