"""The hook by which an extra adds steps that follow a final run, such as the stages of a write-up.

The extra says which steps are due, where their records lie and who works in them. The sweep gives them
their rules, tries, money and places in the queue, by the same means as a run's steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.plugins import Registry
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.gateway.prices import dollars
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, PaperFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.sweep.steps import Step


class FollowUp(Protocol):
    """An entry point of the group `sciworld.follow_ups` names one. A `record` here is always a run's."""

    noun: str  # Messages call one chain of its steps this.
    job_kinds: dict[str, str]  # This has its rules in order, each with its key of `site.jobs`.
    markers: str  # The outputs of its rules lie in this folder among a paper's records.
    shared_subjects: tuple[str, ...]  # These subjects stand for one of several runs. Others are runs' names.

    def subjects(self, sweep: Sweep) -> dict[tuple[str, str], list[Run]]:
        """Returns, by paper id and subject, the runs that the subject may turn out to be."""

    def choose(self, sweep: Sweep, runs: list[Run]) -> Run | None:
        """Picks the run to follow, once a subject's runs are final."""

    def due(self, sweep: Sweep, record: Record | None) -> list[str]:
        """Returns the rules that have work to do, in order. Without a record, the run is not yet chosen."""

    def agent(self, sweep: Sweep, run: Run) -> Agent:
        """Returns the agent that does the work, and whose caps pay for it."""

    def cap(self, sweep: Sweep) -> float | None:
        """Returns the dollars that one chain may spend."""

    def hours_with_gpus(self, sweep: Sweep, paper_id: str) -> tuple[float, float]:
        """Returns how long one chain may hold the paper's GPUs: for its agent, and for its measurements."""

    def record_of(self, record: Record, rule: str) -> Record:
        """Returns a step's own record, which lies inside the run's. All its steps share one stop file."""

    def every_record(self, record: Record) -> Iterable[Record]:
        """Returns the steps' records that have a journal, also those that were set aside."""

    def obstacles(self, sweep: Sweep, run: Run, record: Record, rules: list[str]) -> Iterable[str]:
        """Says what in the config would spoil these steps. The sweep then refuses to start."""

    def warnings(self, sweep: Sweep, chains: list["Chain"]) -> Iterable[str]:
        """Says what the user should know before these chains start."""

    def programs(self, sweep: Sweep) -> Iterable[tuple[str, str, str | None]]:
        """Tells `sw doctor` of each program that it needs: a name, what was found, and a fix or None."""

    def outlook(self, sweep: Sweep, chains: list["Chain"]) -> dict[str, Any]:
        """Returns the keys that it adds to the summary of `sw plan`."""

    def work(self, sweep: Sweep, run: Run, record: Record, rule: str, deadline: float | None) -> str:
        """Does what is left of a step, in its job. Returns how the step fell short, if it did."""


@cache
def follow_ups() -> list[FollowUp]:
    registry = Registry[FollowUp]("sciworld.follow_ups", "follow-up")
    return [registry[name] for name in registry.names()]


@cache
def by_rule() -> dict[str, FollowUp]:
    return {rule: follow_up for follow_up in follow_ups() for rule in follow_up.job_kinds}


def marker(paper_folder: PaperFolder, subject: str, rule: str) -> Path:
    """Returns the rule's output. It only marks the step's end, and what the step made is in its record."""
    return paper_folder.records / by_rule()[rule].markers / subject / rule


def step_records(follow_up: FollowUp, record: Record) -> list[Record]:
    return [follow_up.record_of(record, rule) for rule in follow_up.job_kinds]


def is_at_work(follow_up: FollowUp, record: Record) -> bool:
    return any(is_held(own.lease) for own in step_records(follow_up, record))


def stop_file(follow_up: FollowUp, record: Record) -> Path:
    return follow_up.record_of(record, next(iter(follow_up.job_kinds))).stop


@dataclass(eq=False)
class Chain:
    """The steps of a follow-up that are due for one subject. They are funded together."""

    follow_up: FollowUp
    sweep: Sweep
    paper_id: str
    subject: str
    runs: list[Run]
    rules: list[str]

    @cached_property
    def run(self) -> Run | None:
        """The run that it follows, which can't be told before all of `runs` are final."""
        return self.follow_up.choose(self.sweep, self.runs)

    @property
    def label(self) -> str:
        """The label of the run that it follows, or the subject where that is one of several runs."""
        return self.runs[0].agent if len(self.runs) == 1 else self.subject

    @property
    def steps(self) -> list[Step]:
        return [Step(rule, None, self.paper_id, self.subject) for rule in self.rules]

    @property
    def record(self) -> Record:
        assert self.run
        return DataFolder(self.sweep.records_dir).record(self.run)

    @property
    def agent(self) -> Agent:
        assert self.run
        return self.follow_up.agent(self.sweep, self.run)

    def marker(self, rule: str) -> Path:
        return marker(DataFolder(self.sweep.records_dir).paper(self.paper_id), self.subject, rule)

    def spent(self, run: Run) -> float:
        """Returns the dollars that the steps after this run have cost so far."""
        agent = self.follow_up.agent(self.sweep, run)
        records = step_records(self.follow_up, DataFolder(self.sweep.records_dir).record(run))
        return sum(dollars(agent, read_state(own.journal).usage) for own in records)


def agents_of(chains: Iterable[Chain]) -> list[Agent]:
    """Lists the agents that may work in these chains, whichever runs are chosen."""
    agents = (chain.follow_up.agent(chain.sweep, run) for chain in chains for run in chain.runs)
    return list({agent.label: agent for agent in agents}.values())
