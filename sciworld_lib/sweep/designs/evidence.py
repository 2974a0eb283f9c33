"""Finds how much leads vary in each table: from a pilot, the sweep's final runs or the published cohorts."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.scoring.assessment import PAPER_FLAGS
from sciworld_lib.scoring.power import Spread
from sciworld_lib.sweep.prospects import Prospects

_Scores = dict[tuple[str, str, int], float]  # It has the FNI of each agent, paper and seed.
_PAPERS_METHOD = ""  # This stands in a cohort for the paper's own method, whose FNI is 0.


class Table(NamedTuple):
    """The runs that are compared with each other, as in one part of fni.tsv."""

    mode: str
    coefficients: str


class Evidence(NamedTuple):
    source: str  # This is `pilot`, `runs` or `cohorts`.
    spread: Spread


@dataclass(frozen=True)
class Runs:
    """A sweep with the rows of its runs."""

    sweep: Sweep
    rows: list[Row]

    @classmethod
    def read(cls, sweep: Sweep) -> Self:
        return cls(sweep, read_rows(DataFolder(sweep.records_dir), list(sweep.runs()), {}))

    @property
    def flagged(self) -> set[tuple[str, str]]:
        """Returns each paper and mode whose FNI a run's flag has spoilt for all."""
        spoilt = (row.run for row in self.rows if any(flag in PAPER_FLAGS for flag in row.flags))
        return {(run.paper, run.mode) for run in spoilt}

    def spread(self, table: Table) -> Spread | None:
        """Takes each FNI as the table counts it, so a failure is its paper's floor."""
        flagged = self.flagged
        scores = {
            (row.run.agent, row.run.paper, row.run.seed): row.fni_counted
            for row in self.rows
            if (row.run.mode, row.coefficients) == table
            and row.fni_counted is not None
            and (row.run.paper, row.run.mode) not in flagged
        }
        return _spread(scores, _pairs(self.sweep.agents, _contestants(self.sweep)))


def tables_of(own: Runs, prospects: Prospects) -> dict[Table, list[str]]:
    """Lists the papers that each table will have."""
    flagged = own.flagged
    tables = defaultdict(list)
    for (paper_id, mode), prospect in prospects.items():
        if prospect.has_fni and prospect.basis and (paper_id, mode) not in flagged:
            tables[Table(mode, prospect.basis.origin)].append(paper_id)
    return dict(sorted(tables.items()))


def find_evidence(table: Table, prospects: Prospects, own: Runs, pilot: Runs | None) -> Evidence | None:
    """Takes the first source that shows a spread."""
    if pilot and (spread := pilot.spread(table)):
        return Evidence("pilot", spread)
    if spread := own.spread(table):
        return Evidence("runs", spread)
    cohorts = {
        paper_id: prospect.basis.cohort
        for (paper_id, mode), prospect in prospects.items()
        if prospect.basis and (mode, prospect.basis.origin) == table
    }
    scores = {(name, paper, 0): fni for paper, cohort in cohorts.items() for name, fni in cohort.items()}
    members = sorted({name for name, _, _ in scores})
    if len(_contestants(own.sweep)) > 1:
        spread = _spread(scores, combinations(members, 2))
    else:
        scores |= {(_PAPERS_METHOD, paper, 0): 0.0 for paper in cohorts}
        spread = _spread(scores, ((member, _PAPERS_METHOD) for member in members))
    return Evidence("cohorts", spread) if spread else None


def _contestants(sweep: Sweep) -> list[str]:
    return [label for label, agent in sweep.agents.items() if not agent.is_for_comparison]


def _pairs(labels: Collection[str], contestants: list[str]) -> Iterable[tuple[str, str]]:
    """Lists the pairs that the user is after. A control is in one only where nothing else can be compared."""
    if len(contestants) == 1:
        return ((contestants[0], label) for label in labels if label not in contestants)
    return combinations(contestants or labels, 2)


def _spread(scores: _Scores, pairs: Iterable[tuple[str, str]]) -> Spread | None:
    if not scores:
        return None
    agents, papers, seeds = (_places(names) for names in zip(*scores, strict=True))
    values = np.full((len(agents), len(papers), len(seeds)), np.nan)
    for (agent, paper, seed), fni in scores.items():
        values[agents[agent], papers[paper], seeds[seed]] = fni
    known = (pair for pair in pairs if agents.keys() >= set(pair))
    return Spread.of([values[agents[first]] - values[agents[second]] for first, second in known])


def _places(names: Iterable[str | int]) -> dict[str | int, int]:
    return {name: place for place, name in enumerate(sorted(set(names)))}
