"""Where a stopping rule stands, worked out from the runs' scores (docs/saving.md).

The plan, the gate and the tables all go through the same looks, so they agree. A look takes the next papers
of the seeded order only once all their runs are final, so it does not matter which finish first.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import NamedTuple, Self

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.looks import Looks
from sciworld_lib.records.state import SPARED
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.scoring.assessment import PAPER_FLAGS, mean_of_known
from sciworld_lib.scoring.sequential import Comparison, Design
from sciworld_lib.scoring.statistics import LEVEL

Reader = Callable[[list[Run]], list[Row]]


class Arm(NamedTuple):
    """One agent in one mode, which is what stops."""

    agent: str
    mode: str


class _Score(NamedTuple):
    """All that a look needs of a final run."""

    fni: float | None
    origin: str
    is_flagged: bool


@dataclass
class Match:
    """Two arms of one mode, and how they compare."""

    first: Arm
    second: Arm
    comparison: Comparison
    must_settle: bool  # Two controls are compared only for as long as the other agents need both.
    papers: set[str] = field(default_factory=set)  # A look has dealt with these.


class Settlement:
    """Takes the looks that the records allow. `taken` counts them, and so is the number of the next."""

    def __init__(self, sweep: Sweep, looks: Looks, read: Reader) -> None:
        assert sweep.stop_when_settled
        self.rule = sweep.stop_when_settled
        self.looks = looks
        self._read = read
        self._seeds = sweep.seeds
        self.funded_papers = _funded_papers(sweep)
        self._order = self.rule.ordered(sweep.papers)
        self._places = {paper_id: place for place, paper_id in enumerate(self._order)}
        pairs = list(product(combinations(sorted(sweep.agents), 2), sweep.modes))
        self.design = Design.of(self.rule, len(self._order), len(pairs))
        agents = {label for label, agent in sweep.agents.items() if not agent.is_for_comparison}
        self.matches = [
            Match(
                Arm(first, mode),
                Arm(second, mode),
                Comparison(self.design),
                must_settle=not agents or first in agents or second in agents,
            )
            for (first, second), mode in pairs
        ]
        self.arms = [Arm(*names) for names in product(sweep.agents, sweep.modes)]
        self.settled: dict[Arm, int] = {}  # Each of these was settled at this look.
        self.origins: dict[str, str] = {}  # The looks of each mode take the coefficients of this origin.
        self.passed_over: dict[Run, bool] = {}  # The last look of its arm went without each of these.
        self.taken = 0
        self.awaited: list[Run] = []  # The next look waits for these.
        self._scores: dict[Run, _Score] = {}
        self.advance()

    @classmethod
    def of(cls, sweep: Sweep, rows: list[Row] | None = None) -> Self | None:
        """Goes by the rows of all runs, or else reads those that it needs. Without a rule there is none."""
        if not sweep.stop_when_settled or sweep.only_admits:
            return None
        if rows is None:
            return cls(
                sweep, Looks.of(sweep), lambda runs: read_rows(DataFolder(sweep.records_dir), runs, {})
            )
        by_run = {row.run: row for row in rows}
        return cls(sweep, Looks.of(sweep), lambda runs: [by_run[run] for run in runs])

    @property
    def is_over(self) -> bool:
        return self.taken == len(self.design.sizes) or len(self.settled) == len(self.arms)

    @property
    def reach(self) -> int:
        """Returns on how many papers new runs may start.

        If the next look was taken before, as when a run is being redone, it will probably end as it did.
        """
        ahead = 0 if self.taken < len(self.looks.passed_over) else self.rule.ahead
        return self.design.sizes[min(self.taken + ahead, len(self.design.sizes) - 1)]

    def comparison(self, agent: str, other: str, mode: str) -> Comparison:
        """Returns the comparison of two agents, in which the first is the one whose label sorts first."""
        arms = {Arm(agent, mode), Arm(other, mode)}
        return next(match.comparison for match in self.matches if {match.first, match.second} == arms)

    def last_look(self, arm: Arm) -> int:
        """Returns the last look that the arm had a part in, or the first while none has been taken."""
        return self.settled.get(arm, max(self.taken - 1, 0))

    def is_beyond(self, run: Run) -> bool:
        """Says whether the run's paper comes after those of its arm's last look."""
        return self._places[run.paper] >= self.design.sizes[self.last_look(Arm(run.agent, run.mode))]

    def is_needless(self, run: Run) -> bool:
        """Says whether no look will ever take the run. It is spared unless it has begun."""
        return Arm(run.agent, run.mode) in self.settled and self.is_beyond(run)

    def is_in_reach(self, paper_id: str) -> bool:
        return self._places[paper_id] < self.reach

    def why_spared(self, run: Run) -> str:
        papers = self.design.sizes[self.settled[Arm(run.agent, run.mode)]]
        return f"not started, as its agent was settled after {papers} papers"

    def marked(self, row: Row) -> Row:
        """Returns the row as the tables take it."""
        if not self.is_beyond(row.run):
            return row
        if self.is_needless(row.run) and not row.has_begun:
            return replace(row, is_beyond=True, outcome=SPARED, reason=self.why_spared(row.run))
        return replace(row, is_beyond=True)

    def advance(self) -> None:
        """Takes each look whose runs are final, but for those that a controller has passed over."""
        while not self.is_over:
            unknown = [run for run in self._due() if run not in self._scores]
            self._scores |= {row.run: _score_of(row) for row in self._read(unknown) if row.is_final}
            stored = self.looks.passed_over
            missing = stored[self.taken] if self.taken < len(stored) else {}
            self.awaited = [run for run in unknown if run not in self._scores and run not in missing]
            if self.awaited:
                return
            # No later look could take a run that the last one has passed over.
            if self.taken == len(self.design.sizes) - 1:
                missing = {run: has_begun for run, has_begun in missing.items() if run not in self._scores}
            self._look(missing)

    def has_new_scores(self, look: int) -> bool:
        """Says whether any run is final on the papers that this look adds."""
        papers = range(self.design.sizes[look - 1] if look else 0, self.design.sizes[look])
        return any(self._places[run.paper] in papers for run in self._scores)

    def _active(self) -> list[Arm]:
        return [arm for arm in self.arms if arm not in self.settled]

    def _papers(self) -> list[str]:
        return self._order[: self.design.sizes[self.taken]]

    def _runs(self, paper_id: str, *arms: Arm) -> list[Run]:
        return [Run(paper_id, *arm, seed) for arm in arms for seed in self._seeds]

    def _due(self) -> Iterator[Run]:
        active = self._active()
        return (run for paper_id in self._papers() for run in self._runs(paper_id, *active))

    def _look(self, missing: dict[Run, bool]) -> None:
        due = list(self._due())
        usable = self._usable([run for run in due if run not in missing])
        for run in due:
            self.passed_over.pop(run, None)
        self.passed_over |= {run: missing[run] for run in due if run in missing}
        for match in self.matches:
            if match.first not in self.settled and match.second not in self.settled:
                self._compare(match, usable, missing)
        unsettled = [match for match in self.matches if match.must_settle and not match.comparison.verdict]
        needed = {arm for match in unsettled for arm in (match.first, match.second)}
        self.settled |= {arm: self.taken for arm in self._active() if arm not in needed}
        self.taken += 1

    def _usable(self, runs: list[Run]) -> set[tuple[str, str]]:
        """Returns the papers and modes that have an FNI of their mode's origin.

        That origin is the one that most papers have, at the first look at which any has one.
        """
        flagged = {(run.paper, run.mode) for run in runs if self._scores[run].is_flagged}
        origins = {(run.paper, run.mode): self._scores[run].origin for run in runs}
        sound = {key: origin for key, origin in origins.items() if key not in flagged and origin != "none"}
        for (mode, origin), _ in Counter((mode, origin) for (_, mode), origin in sound.items()).most_common():
            self.origins.setdefault(mode, origin)
        return {
            (paper_id, mode) for (paper_id, mode), origin in sound.items() if origin == self.origins[mode]
        }

    def _compare(self, match: Match, usable: set[tuple[str, str]], missing: dict[Run, bool]) -> None:
        """Gives the comparison the look's papers. One that is passed over joins at a later look."""
        differences = []
        doubtful = 0
        for paper_id in self._papers():
            if paper_id in match.papers:
                continue
            runs = self._runs(paper_id, match.first, match.second)
            if begun := [missing[run] for run in runs if run in missing]:
                doubtful += any(begun)
                continue
            match.papers.add(paper_id)
            if (paper_id, match.first.mode) in usable:
                differences.append(self._mean(paper_id, match.first) - self._mean(paper_id, match.second))
        match.comparison.look(self.taken, differences, doubtful)

    def _mean(self, paper_id: str, arm: Arm) -> float:
        return mean_of_known(self._scores[run].fni for run in self._runs(paper_id, arm)) or 0.0


def interval_level(settlement: Settlement | None, mode: str, *agents: str) -> float:
    """Returns the level of a 95% interval over the papers that these agents have. It allows for looks."""
    if not settlement:
        return LEVEL
    return settlement.design.level_at(min(settlement.last_look(Arm(agent, mode)) for agent in agents))


def spared_runs(sweep: Sweep) -> dict[Run, str]:
    """Returns the runs that the stopping rule will not start, each with the reason."""
    if not (settlement := Settlement.of(sweep)):
        return {}
    data = DataFolder(sweep.records_dir)
    needless = list(filter(settlement.is_needless, sweep.runs()))
    # Most have no record, and reading their rows would take far longer than seeing that.
    recorded = [run for run in needless if os.access(data.record_path(run), os.F_OK)]
    begun = {row.run for row in read_rows(data, recorded, {}) if row.has_begun}
    return {run: settlement.why_spared(run) for run in needless if run not in begun}


def _funded_papers(sweep: Sweep) -> int:
    """Counts the papers that the dollar caps cover if every run reaches its own cap."""
    paid = [agent for agent in sweep.agents.values() if agent.costs_dollars]
    of_an_agent = (sweep.budget.usd or 0) * len(sweep.modes) * len(sweep.seeds)
    caps = [(sweep.usd, of_an_agent * len(paid)), *((agent.usd, of_an_agent) for agent in paid)]
    return min([len(sweep.papers), *(int(round(cap / cost, 6)) for cap, cost in caps if cap and cost)])


def _score_of(row: Row) -> _Score:
    return _Score(row.fni_counted, row.coefficients, any(flag in PAPER_FLAGS for flag in row.flags))
