"""The FNI table, and its agents beside the published cohort (docs/results.md).

The means and intervals are those of `scoring`, since a plain sum of diverged scores would overflow.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from sciworld_lib.report import differences
from sciworld_lib.report.compared_runs import CONTEST, ByPaper, by_paper, compared_runs
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.pairs import Comparer, Entrant, Pair
from sciworld_lib.report.papers import PaperLine, paper_lines
from sciworld_lib.report.rows import Row
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.report.settlement import Settlement, interval_level
from sciworld_lib.scoring import statistics as stats
from sciworld_lib.scoring.assessment import PAPER_FLAGS, mean_of_known
from sciworld_lib.tasks.sources.edits import Edits

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Line:
    """A line of fni.tsv, which is about one agent, mode and origin of coefficients."""

    agent: str
    mode: str
    coefficients: str
    fni: float | None
    fni_all: float | None
    papers: int
    runs: int
    runs_planned: int
    win_rate: float | None
    cost_usd: float | None
    relative_gain: float | None
    control: bool
    fni_low: float | None
    fni_high: float | None
    median: float | None
    iqm: float | None
    iqm_low: float | None
    iqm_high: float | None
    gap: float | None
    mean_rank: float | None
    cohort_rank: float | None
    cohort_size: float | None
    hours: float | None
    coefficients_date: str
    note: str
    bounded_gain: float | None
    server_gpu_hours: float | None
    counts: Counter[str]  # The number of its runs with each outcome, seal and flag.


@dataclass(frozen=True)
class Reference:
    """A line of cohort.tsv, which sets an agent beside a published model on the papers that both have."""

    agent: str
    mode: str
    model: str
    papers: int
    fni: float
    model_fni: float


class Leaderboard:
    """The statistics of a sweep's rows. `edits` has each paper's edits in the sweep's own copy.

    `has_looked` says that a stopping rule has taken a look, even if the rule is now off.
    """

    def __init__(
        self,
        rows: list[Row],
        controls: Iterable[str] = (),
        memo: Memo | None = None,
        edits: dict[str, Edits] | None = None,
        servers: ServerHours | None = None,
        settlement: Settlement | None = None,
        has_looked: bool = False,
    ) -> None:
        self.settlement = settlement
        self.has_looked = has_looked
        self.rows = sorted(map(settlement.marked, rows) if settlement else rows, key=lambda row: row.run)
        self.memo = memo or Memo()
        self.edits = edits or {}
        self.servers = servers or ServerHours()
        self._controls = set(controls)
        self._runs = compared_runs(self.rows)
        unspared = self._runs[~self._runs["is_spared"]]
        self._runs_of_line = dict(iter(unspared.groupby(["agent", "mode", "coefficients"])))
        self.lines = sorted(
            itertools.starmap(self._line, self._runs_of_line),
            key=lambda line: (line.mode, line.coefficients, line.fni is None, -(line.fni or 0), line.agent),
        )

    @cached_property
    def left_out(self) -> dict[tuple[str, str], str]:
        """Maps each paper and mode that `fni` can't use to the reason."""
        counted = self._runs[~self._runs["is_beyond"]]
        contests = counted.groupby(CONTEST)
        fair_runs = contests["fair_fni"].count()
        return {
            contest: _why_left_out([self.rows[number] for number in counted.index[contests.indices[contest]]])
            for contest in fair_runs.index[fair_runs == 0]
        }

    @cached_property
    def papers(self) -> list[PaperLine]:
        fair = {row.run for row in itertools.compress(self.rows, self._runs["is_fair"])}
        return paper_lines([row for row in self.rows if not row.is_spared], fair, self.left_out)

    @cached_property
    def mixtures(self) -> list[str]:
        """Describes the conditions that differ between runs that are compared."""
        return list(differences.mixtures(self.rows))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Compares each two agents once. The one that stands higher in the table comes first."""
        entrants = [Entrant(one.agent, one.mode, one.coefficients, self._runs_of(one)) for one in self.lines]
        return Comparer(self.settlement, self.memo).pairs(entrants)

    @cached_property
    def references(self) -> list[Reference]:
        found = []
        for line in self.lines:
            runs = self._runs_of(line)
            scores = by_paper(runs, "fair_fni")["fair_fni"]
            cohorts = _published_cohorts(self.rows_of(line, only="is_fair"))
            for model in sorted({model for cohort in cohorts.values() for model in cohort}):
                papers = [paper_id for paper_id, cohort in cohorts.items() if model in cohort]
                ours = fmean(fmean(scores[paper_id]) for paper_id in papers)
                theirs = fmean(cohorts[paper_id][model] for paper_id in papers)
                found.append(Reference(line.agent, line.mode, model, len(papers), ours, theirs))
        return found

    def rows_of(self, line: Line, only: Literal["is_fair", "is_comparable"] | None = None) -> list[Row]:
        """Lists a line's runs: all of them, or only those that its FNI takes, or those that its wins take."""
        runs = self._runs_of(line)
        return [self.rows[number] for number in (runs.index[runs[only]] if only else runs.index).tolist()]

    def _runs_of(self, line: Line) -> "DataFrame":
        return self._runs_of_line[line.agent, line.mode, line.coefficients]

    def level_of(self, mode: str, *agents: str) -> float:
        return interval_level(self.settlement, mode, *agents)

    def _line(self, agent: str, mode: str, origin: str) -> Line:
        runs = self._runs_of_line[agent, mode, origin]
        rows = [self.rows[number] for number in runs.index]
        values = by_paper(
            runs, "fair_fni", "fair_gap", "published_fni", "win", "rank", "relative_gain", "bounded_gain"
        )
        scores = values["fair_fni"]
        sample = list(scores.values())
        fair = list(itertools.compress(rows, runs["is_fair"]))
        cohorts = _published_cohorts(fair)
        costs = [row.usage.usd for row in rows if row.usage]
        seconds = [row.seconds or 0 for row in rows if row.usage]
        level = self.level_of(mode, agent)
        fni_low, fni_high = self.memo.call(stats.mean_interval, sample, level)
        iqm_low, iqm_high = self.memo.call(stats.iqm_interval, sample, level)
        return Line(
            agent,
            mode,
            origin,
            fni=stats.estimate(stats.mean, sample),
            fni_all=_mean(values["published_fni"]),
            papers=len({row.run.paper for row in fair}),
            runs=sum(row.is_final for row in rows),
            runs_planned=len(runs),
            win_rate=_mean(values["win"]),
            cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
            relative_gain=_mean(values["relative_gain"]),
            control=agent in self._controls,
            fni_low=fni_low,
            fni_high=fni_high,
            median=stats.estimate(stats.median, sample),
            iqm=stats.estimate(stats.interquartile_mean, sample),
            iqm_low=iqm_low,
            iqm_high=iqm_high,
            gap=_mean(values["fair_gap"]),
            mean_rank=_mean(values["rank"]),
            cohort_rank=mean_of_known(
                stats.rank(fmean(scores[paper_id]), cohort.values()) for paper_id, cohort in cohorts.items()
            ),
            cohort_size=mean_of_known(map(len, cohorts.values())),
            hours=sum(seconds) / 3600 if seconds else None,
            coefficients_date=coefficient_dates(rows),
            note=stats.lack_of_papers(sample),
            bounded_gain=_mean(values["bounded_gain"]),
            server_gpu_hours=self.servers.of(rows),
            counts=Counter(word for row in rows for word in (row.outcome, row.seal, *row.flags)),
        )


def coefficient_dates(rows: list[Row]) -> str:
    """Gives the one date of the rows' coefficients, or their range, or nothing if they have no date."""
    dates = sorted({row.basis.date for row in rows if row.basis.date})
    return f"{dates[0]} to {dates[-1]}" if len(dates) > 1 else "".join(dates)


def _mean(values: ByPaper) -> float | None:
    """Averages over each paper's seeds, and then over the papers."""
    return mean_of_known(map(mean_of_known, values.values()))


def _published_cohorts(rows: list[Row]) -> dict[str, dict[str, float]]:
    """Maps each paper that has a published cohort to the FNI of each of its models."""
    published = (row for row in rows if row.coefficients == "published")
    return {row.run.paper: row.basis.cohort for row in published if row.basis.cohort}


def _why_left_out(rows: list[Row]) -> str:
    """Says why the runs of one paper and mode have no part in the fair FNI."""
    if flags := [flag for flag in PAPER_FLAGS if any(flag in row.flags for row in rows)]:
        return ", ".join(flags)
    agents = {row.run.agent for row in rows}
    if unfinished := agents - {row.run.agent for row in rows if row.is_final}:
        return f"no final run of {', '.join(sorted(unfinished))}"
    if len(agents) not in Counter(row.run.seed for row in rows if row.is_final).values():
        return "no seed is final for every agent"
    return "no coefficients"
