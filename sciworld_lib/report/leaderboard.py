"""The FNI table, and the comparisons of agents with each other and with the cohort (docs/results.md).

pandas selects, joins and groups the runs. The means and intervals are those of `scoring`, since a plain sum
of diverged scores would overflow.
"""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from sciworld_lib.report import differences
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.papers import PaperLine, paper_lines
from sciworld_lib.report.rows import Row
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.report.settlement import Arm, Settlement
from sciworld_lib.scoring import statistics as stats
from sciworld_lib.scoring.assessment import PAPER_FLAGS, mean_of_known
from sciworld_lib.scoring.sequential import BETTER, WORSE, Comparison
from sciworld_lib.tasks.sources.edits import Edits

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# Runs are compared with each other only within one paper and mode.
_CONTEST = ["paper", "mode"]
_ByPaper = dict[str, list[float]]  # Each paper has a value for each seed.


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
class Pair:
    """A line of pairs.tsv, which compares two agents on the papers and seeds that both have."""

    agent: str
    other: str
    mode: str
    coefficients: str
    papers: int
    difference: float | None
    low: float | None
    high: float | None
    probability_of_improvement: float | None
    win_rate: float | None
    note: str
    p_value: float | None
    p_adjusted: float | None = None
    verdict: str = ""  # It is about `agent`.

    @property
    def is_decided(self) -> bool:
        return self.verdict in (BETTER, WORSE)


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
        self._runs = _compared(_frame_of(self.rows))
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
        contests = counted.groupby(_CONTEST)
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
        pairs = [
            self._pair(first, second)
            for first, second in itertools.combinations(self.lines, 2)
            if (first.mode, first.coefficients) == (second.mode, second.coefficients)
        ]
        if self.settlement:
            return [self._as_looked_at(pair, self.settlement) for pair in pairs]
        corrected = iter(stats.adjusted([pair.p_value for pair in pairs if pair.p_value is not None]))
        return [pair if pair.p_value is None else _judged(pair, next(corrected)) for pair in pairs]

    @cached_property
    def references(self) -> list[Reference]:
        found = []
        for line in self.lines:
            runs = self._runs_of(line)
            scores = _by_paper(runs, "fair_fni")["fair_fni"]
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

    def _remembered(self, statistic: Callable[..., Any], *arguments: object) -> Any:
        key = hashlib.sha256(repr((statistic.__name__, *arguments)).encode()).hexdigest()
        return self.memo.get(key, lambda: statistic(*arguments))

    def level_of(self, mode: str, *agents: str) -> float:
        """Returns the level of a 95% interval over the papers that these agents have. It allows for looks."""
        if not (settlement := self.settlement):
            return stats.LEVEL
        return settlement.design.level_at(min(settlement.last_look(Arm(agent, mode)) for agent in agents))

    def _line(self, agent: str, mode: str, origin: str) -> Line:
        runs = self._runs_of_line[agent, mode, origin]
        rows = [self.rows[number] for number in runs.index]
        values = _by_paper(
            runs, "fair_fni", "fair_gap", "published_fni", "win", "rank", "relative_gain", "bounded_gain"
        )
        scores = values["fair_fni"]
        sample = list(scores.values())
        fair = list(itertools.compress(rows, runs["is_fair"]))
        cohorts = _published_cohorts(fair)
        costs = [row.usage.usd for row in rows if row.usage]
        seconds = [row.seconds or 0 for row in rows if row.usage]
        level = self.level_of(mode, agent)
        fni_low, fni_high = self._remembered(stats.mean_interval, sample, level)
        iqm_low, iqm_high = self._remembered(stats.iqm_interval, sample, level)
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
            note=_too_few(sample),
            bounded_gain=_mean(values["bounded_gain"]),
            server_gpu_hours=self.servers.of(rows),
            counts=Counter(word for row in rows for word in (row.outcome, row.seal, *row.flags)),
        )

    def _pair(self, first: Line, second: Line) -> Pair:
        columns = ["paper", "seed", "fni", "merit"]
        ours, theirs = (runs.loc[runs["is_counted"], columns] for runs in map(self._runs_of, (first, second)))
        both = ours.merge(theirs, on=["paper", "seed"], suffixes=("", "_other"))
        values = _by_paper(both, "fni", "fni_other", "merit", "merit_other")
        scores = [list(values[column].values()) for column in ("fni", "fni_other")]
        merits = [list(values[column].values()) for column in ("merit", "merit_other")]
        leads = stats.differences(*scores)
        level = self.level_of(first.mode, first.agent, second.agent)
        low, high = self._remembered(stats.mean_interval, leads, level)
        return Pair(
            first.agent,
            second.agent,
            first.mode,
            first.coefficients,
            papers=len(scores[0] or merits[0]),
            difference=stats.estimate(stats.mean, leads),
            low=low,
            high=high,
            probability_of_improvement=stats.probability_of_improvement(*scores),
            win_rate=stats.probability_of_improvement(*merits),
            note=_too_few(scores[0]),
            p_value=None if self.settlement else self._remembered(stats.p_value, leads),
        )

    def _as_looked_at(self, pair: Pair, settlement: Settlement) -> Pair:
        """Gives the pair the stopping rule's test and verdict, and the papers that those are about."""
        comparison = settlement.comparison(pair.agent, pair.other, pair.mode)
        if pair.coefficients != settlement.origins.get(pair.mode) or not comparison.differences:
            return replace(pair, note=pair.note or "no look has tested it") if pair.papers else pair
        is_reversed = pair.agent > pair.other
        leads = [[-one if is_reversed else one] for one in comparison.differences]
        low, high = self._remembered(Comparison.interval, comparison)
        if is_reversed and low is not None:
            low, high = -high, -low
        p_value = self._remembered(Comparison.p_value, comparison)
        opposites = {BETTER: WORSE, WORSE: BETTER} if is_reversed else {}
        return replace(
            pair,
            papers=len(leads),
            difference=stats.estimate(stats.mean, leads),
            low=low,
            high=high,
            note="too few papers for an interval at this look" if low is None else "",
            p_value=p_value,
            p_adjusted=min(round(p_value * settlement.design.comparisons, 12), 1.0),
            verdict=opposites.get(comparison.verdict, comparison.verdict),
        )


def _judged(pair: Pair, p_adjusted: float) -> Pair:
    """On the papers that two agents share, the one that stands lower in the table can be the better."""
    verdict = BETTER if (pair.difference or 0) > 0 else WORSE
    return replace(pair, p_adjusted=p_adjusted, verdict=verdict if p_adjusted <= stats.LEVEL else "")


def coefficient_dates(rows: list[Row]) -> str:
    """Gives the one date of the rows' coefficients, or their range, or nothing if they have no date."""
    dates = sorted({row.basis.date for row in rows if row.basis.date})
    return f"{dates[0]} to {dates[-1]}" if len(dates) > 1 else "".join(dates)


def _frame_of(rows: list[Row]) -> "DataFrame":
    """Makes a frame with what each run says by itself. Its index is the run's place in `rows`."""
    # Planning and jobs import this package, and must not wait for pandas.
    import pandas as pd

    return pd.DataFrame(map(_facts, rows))


def _facts(row: Row) -> dict[str, object]:
    """Lists what the statistics use of a run. A number is NaN where the run has no part in its mean."""
    has_no_merit = "self_reported" in row.flags or bool(row.native.metric and not row.native.has_anchor)
    has_gains = not (row.has_failed or row.is_beyond)
    return row.run._asdict() | {
        "coefficients": row.coefficients,
        "is_counted": row.is_final and not row.is_beyond,
        "is_beyond": row.is_beyond,
        "is_spared": row.is_spared,
        "is_flagged": any(flag in PAPER_FLAGS for flag in row.flags) and not row.is_beyond,
        "has_no_merit": has_no_merit and not row.is_beyond,
        "fni": _number(row.fni_counted),
        "published_fni": _number(row.fni) if row.is_scored else math.nan,
        "gap": math.nan if row.has_failed else _number(row.fni_train) - _number(row.fni_test),
        "relative_gain": _number(row.relative_gain) if has_gains else math.nan,
        "bounded_gain": _number(row.bounded_gain) if has_gains else math.nan,
    }


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _compared(runs: "DataFrame") -> "DataFrame":
    """Adds the columns that depend on the other runs of the paper and mode, and blanks what those spoil.

    One run's flag about the paper spoils the FNI of all. Wins and ranks need no coefficients, so only
    self-reported scores or the lack of a method to beat spoil them. A line of the table takes only the seeds
    that are final for every agent that a stopping rule has taken as far. Ranks need all agents.
    """
    contests = runs.groupby(_CONTEST)
    is_flagged = contests["is_flagged"].transform("any")
    has_no_merit = contests["has_no_merit"].transform("any")
    blocks = runs.groupby([*_CONTEST, "seed"])
    finishers = blocks["is_counted"].transform("sum")
    absent = blocks["is_beyond"].transform("sum")
    is_complete = finishers + absent == contests["agent"].transform("nunique")
    is_comparable = is_complete & runs["is_counted"] & ~has_no_merit
    is_fair = is_comparable & ~is_flagged
    # Wins and ranks go by merit, in which a failure loses to any gain.
    merit = runs["bounded_gain"].fillna(-math.inf)
    return runs.assign(
        fni=runs["fni"].mask(is_flagged),
        merit=merit.mask(has_no_merit),
        win=(merit > 0).astype(float).where(is_comparable),
        rank=_ranks(runs[[*_CONTEST, "agent"]].assign(merit=merit)[is_comparable & (absent == 0)]),
        is_comparable=is_comparable,
        is_fair=is_fair,
        fair_fni=runs["fni"].where(is_fair),
        fair_gap=runs["gap"].where(is_fair),
    )


def _ranks(runs: "DataFrame") -> "Series":
    """Gives each run's expected place against one run of each other agent. A tie counts as half a loss."""
    lost = runs.assign(lost=0.0)["lost"]
    for _, rivals in runs.groupby("agent"):
        others = runs.drop(rivals.index).reset_index(names="run")
        duels = others.merge(rivals, on=_CONTEST, suffixes=("", "_rival"))
        losses = (duels["merit_rival"] > duels["merit"]) + (duels["merit_rival"] == duels["merit"]) / 2
        lost = lost.add(losses.groupby(duels["run"]).mean(), fill_value=0)
    return 1 + lost


def _by_paper(runs: "DataFrame", *columns: str) -> dict[str, _ByPaper]:
    """Lists each column's known values for each paper that has any.

    The papers come in the order of their ids, so that the config's order changes no interval.
    """
    papers = sorted(runs.groupby("paper").indices.items())
    found = {}
    for column in columns:
        values = runs[column].to_numpy()
        seeds = {
            paper_id: list(itertools.filterfalse(math.isnan, values[own].tolist()))
            for paper_id, own in papers
        }
        found[column] = {paper_id: known for paper_id, known in seeds.items() if known}
    return found


def _mean(values: _ByPaper) -> float | None:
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


def _too_few(sample: stats.Sample) -> str:
    if 0 < len(sample) < stats.PAPERS_FOR_A_MEAN:
        return f"too few papers for an interval (it needs {stats.PAPERS_FOR_A_MEAN})"
    return ""
