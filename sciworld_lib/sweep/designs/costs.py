"""What papers and seeds cost beyond what is already paid for: at most, and by the forecast."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.prices import dearest_request, dollars, has_price
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.rows import Row, group
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.sweep.designs.evidence import Runs
from sciworld_lib.sweep.follow_ups import follow_ups
from sciworld_lib.sweep.judge_costs import JudgeCosts
from sciworld_lib.sweep.ledger import spent_outside
from sciworld_lib.sweep.outlook import gpu_hours_of_follow_ups, measuring_hours
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.tasks.formats.registry import spec_of

# An admission runs the paper's method, measures both splits with and without it, and tries the seal.
_CALLS_OF_AN_ADMISSION = 6


class Cost(NamedTuple):
    """A figure is infinite where no cap bounds it, or no final run gives a basis for its forecast."""

    most_usd: float = 0.0
    most_gpu_hours: float = 0.0
    forecast_usd: float = 0.0
    forecast_gpu_hours: float = 0.0

    def times(self, factor: float) -> "Cost":
        return Cost(*(figure * factor for figure in self)) if factor else Cost()

    def as_json(self) -> dict[str, dict[str, float | None]]:
        known = {name: figure if math.isfinite(figure) else None for name, figure in self._asdict().items()}
        return {
            unit: {"forecast": known[f"forecast_{unit}"], "most": known[f"most_{unit}"]}
            for unit in ("usd", "gpu_hours")
        }


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(math.fsum, zip(*costs, strict=True)))


def _certain(usd: float, gpu_hours: float = 0.0) -> Cost:
    return Cost(usd, gpu_hours, usd, gpu_hours)


class _Usual(NamedTuple):
    """The means of an agent's final runs.

    They are over all papers, since a paper's own would make one look cheap because an agent failed on it.
    """

    usd: float = math.inf
    hours_with_gpus: float = math.inf
    server_gpu_hours: float = math.inf


class Costs:
    def __init__(self, plan: Plan, own: Runs, pilot: Runs | None) -> None:
        self._plan = plan
        self._sweep = sweep = own.sweep
        self.begun = [row for row in own.rows if row.is_final or row.usage]
        self._final = {row.run for row in self.begun if row.is_final}
        self._last_requests: dict[str, float] = {}
        self._judged = {paper_id for paper_id in sweep.papers if self._is_judged(paper_id)}
        ours = _usual_costs(own)
        theirs = _usual_costs(pilot) if pilot else {}
        usual = {}
        for label, agent in sweep.agents.items():
            is_in_pilot = pilot and label in theirs and _is_alike(agent, pilot.sweep.agents[label])
            candidates = [ours.get(label, _Usual()), theirs[label] if is_in_pilot else _Usual()]
            usual[label] = _Usual(*(a if math.isfinite(a) else b for a, b in zip(*candidates, strict=True)))
        most_usd = {label: self._most_usd(agent) for label, agent in sweep.agents.items()}
        self._of_a_run = {
            (paper_id, label): self._new_run(paper_id, label, most_usd[label], usual[label])
            for paper_id in sweep.papers
            for label in sweep.agents
        }

    def committed(self) -> Cost:
        """Returns what has been used, and what the runs that have begun may still use."""
        sweep = self._sweep
        outside = spent_outside(sweep, {row.run for row in self.begun})
        usd = sum(outside.values()) + JudgeCosts(self._plan).spent()
        servers = sum(ServerHours.read(sweep, []).totals.values())
        gpu_hours = servers + gpu_hours_of_follow_ups(sweep, self.begun)
        return total([_certain(usd, gpu_hours), *map(self._whole, self.begun)])

    def of_papers(self, seeds: list[int], *, as_new: bool = False) -> dict[str, Cost]:
        """Returns what each paper's runs with these seeds add. With `as_new`, none counts as begun."""
        wanted = set(seeds)
        rows = [] if as_new else self.begun
        begun = Counter((row.run.paper, row.run.agent) for row in rows if row.run.seed in wanted)
        runs = len(seeds) * len(self._sweep.modes)
        parts = self._of_follow_ups(seeds, as_new=as_new)
        for (paper_id, label), cost in self._of_a_run.items():
            parts[paper_id].append(cost.times(runs - begun[paper_id, label]))
        return {paper_id: total(parts[paper_id]) for paper_id in self._sweep.papers}

    def before_runs(self, paper_id: str) -> Cost:
        """Returns what the paper's admission and its judge's trial may still use, whatever the seeds."""
        paper = self._sweep.papers[paper_id]
        parts = [Cost()]
        if "admit" in self._plan.preparing.get(paper_id, ()):
            hours = _CALLS_OF_AN_ADMISSION * paper.evaluator_seconds / 3600
            parts.append(Cost(most_gpu_hours=paper.gpus * hours))
        if not DataFolder(self._sweep.records_dir).paper(paper_id).judge_record.journal.exists():
            parts.append(self._of_judging(paper_id))
        return total(parts)

    def _is_judged(self, paper_id: str) -> bool:
        source = DataFolder(self._sweep.records_dir).paper(paper_id).source
        return bool(self._sweep.judge and spec_of(self._sweep.papers[paper_id].path, source).judged)

    def _of_judging(self, paper_id: str) -> Cost:
        judge = self._sweep.judge
        if not judge or paper_id not in self._judged:
            return Cost()
        return self._capped(judge.usd, replace(judge.agent, max_output=judge.max_output))

    def _capped(self, cap: float | None, agent: Agent) -> Cost:
        """Returns the cost of work that is expected to use its cap, which one request may pass."""
        return Cost(most_usd=(cap or math.inf) + self._last_request(agent), forecast_usd=cap or math.inf)

    def _last_request(self, agent: Agent) -> float:
        key = repr(agent)
        if key not in self._last_requests:
            paid = (member for member in agent.members if member.has_model and not member.is_free)
            self._last_requests[key] = max(map(dearest_request, paid), default=0.0)
        return self._last_requests[key]

    def _of_follow_ups(self, seeds: list[int], *, as_new: bool) -> dict[str, list[Cost]]:
        """Counts each chain at its cap, unless it is known to be done."""
        sweep = replace(self._sweep, seeds=seeds)
        planned = set(self._sweep.seeds)
        costs = defaultdict(list)
        for follow_up in follow_ups():
            due = {(chain.paper_id, chain.subject) for chain in self._plan.chains_of(follow_up)}
            for (paper_id, subject), runs in follow_up.subjects(sweep).items():
                is_settled = all(run in self._final and run.seed in planned for run in runs)
                is_done = is_settled and (paper_id, subject) not in due and not as_new
                if is_done:
                    continue
                agents = (follow_up.agent(sweep, run) for run in runs)
                each = [self._capped(follow_up.cap(sweep), agent) for agent in agents if agent.costs_dollars]
                costs[paper_id].append(max(each, default=Cost()))
                working, measuring = follow_up.hours_with_gpus(sweep, paper_id)
                hours = Cost(most_gpu_hours=working + measuring, forecast_gpu_hours=working)
                costs[paper_id].append(hours.times(sweep.papers[paper_id].gpus))
        return costs

    def _most_usd(self, agent: Agent) -> float:
        if not agent.costs_dollars:
            return 0.0
        is_uncounted = any(
            member.is_unmetered or (member.has_model and not member.is_free and not has_price(member))
            for member in agent.members
        )
        return math.inf if is_uncounted else self._capped(self._sweep.budget.usd, agent).most_usd

    def _new_run(self, paper_id: str, label: str, most_usd: float, usual: _Usual) -> Cost:
        sweep = self._sweep
        paper = sweep.papers[paper_id]
        parts = [Cost(most_usd=most_usd, forecast_usd=usual.usd if most_usd else 0.0)]
        if paper.gpus:
            hours = (sweep.budget_on(paper_id).hours or math.inf) + measuring_hours(sweep, paper_id)
            parts.append(
                Cost(most_gpu_hours=hours, forecast_gpu_hours=usual.hours_with_gpus).times(paper.gpus)
            )
        if any(sweep.servers[name].gpus for name in sweep.agents[label].servers):
            parts.append(Cost(most_gpu_hours=math.inf, forecast_gpu_hours=usual.server_gpu_hours))
        return total([*parts, self._of_judging(paper_id)])

    def _whole(self, row: Row) -> Cost:
        """Returns what a run that has begun will have used in the end."""
        usd = dollars(self._sweep.agents[row.run.agent], row.usage) if row.usage else 0.0
        used = _certain(usd, row.conditions.gpu_hours)
        if row.is_final:
            return used
        return Cost(*map(max, used, self._of_a_run[row.run.paper, row.run.agent]))


def _is_alike(agent: Agent, other: Agent) -> bool:
    return (agent.cli, agent.model, agent.strategy) == (other.cli, other.model, other.strategy)


def _usual_costs(runs: Runs) -> dict[str, _Usual]:
    papers = runs.sweep.papers
    shares = ServerHours.read(runs.sweep, runs.rows).shares
    final = group((row for row in runs.rows if row.is_final), lambda row: row.run.agent)
    return {
        label: _Usual(
            _mean([row.usage.usd for row in rows if row.usage and row.usage.usd is not None]),
            _mean([row.conditions.gpu_hours / gpus for row in rows if (gpus := papers[row.run.paper].gpus)]),
            _mean([shares[row.run] for row in rows if row.run in shares]),
        )
        for label, rows in final.items()
    }


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.inf
