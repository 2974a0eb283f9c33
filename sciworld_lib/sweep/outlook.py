"""Works out where a sweep stands, the most that it can take, and a forecast, for `sw plan`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any

from sciworld_lib.cluster import site
from sciworld_lib.config.loader import refuse
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files.folders import size_of
from sciworld_lib.gateway.caps import SAFETY
from sciworld_lib.gateway.prices import dollars, has_price
from sciworld_lib.records.circumstances import Conditions
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import SPARED
from sciworld_lib.report.rows import Row, group, read_rows
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.sweep import preflight, storage
from sciworld_lib.sweep.controls import holding
from sciworld_lib.sweep.follow_ups import agents_of, follow_ups
from sciworld_lib.sweep.judge_costs import JudgeCosts
from sciworld_lib.sweep.ledger import spent_outside
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.preparations import obtain
from sciworld_lib.sweep.prospects import prospects_of
from sciworld_lib.sweep.steps import SIZED_RULES
from sciworld_lib.text import say

_NO_LIMIT = float("inf")


def fetch_missing(sweep: Sweep) -> None:
    """Fetches the papers that are not here, and names those that can't be fetched."""
    with holding(DataFolder(sweep.records_dir)):
        storage.link(sweep, "the sweep")
        site.enter(sweep)
        for paper_id in sweep.papers:
            try:
                obtain(sweep, paper_id)
            except (RunError, UserError) as error:
                say(f"{paper_id} was not fetched: {error}")


def measuring_hours(sweep: Sweep, paper_id: str) -> float:
    """Returns the limits of both evaluators together, for a run's method and for each of its checkpoints."""
    methods = 1 + (len(sweep.checkpoints.points) if sweep.checkpoints else 0)
    return 2 * methods * sweep.papers[paper_id].evaluator_seconds / 3600


def gpu_hours_of_follow_ups(sweep: Sweep, rows: list[Row]) -> float:
    """Returns what the follow-ups of these runs have used so far."""
    records = (row.record for row in rows if row.record and sweep.papers[row.run.paper].gpus)
    steps = (step for record in records for one in follow_ups() for step in one.every_record(record))
    return sum(Conditions.of(read_state(step.journal)).gpu_hours for step in steps)


class Outlook:
    """Sums up a plan. A figure is None where nothing bounds it, or no final run gives a basis for it."""

    def __init__(self, plan: Plan) -> None:
        refuse("the sweep", [*preflight.price_problems(plan), *preflight.search_problems(plan)])
        self._plan = plan
        self._sweep = sweep = plan.sweep
        self._data = DataFolder(sweep.records_dir)
        self.rows = read_rows(self._data, [run for run in sweep.runs() if run not in plan.spared], {})
        self._open = [row for row in self.rows if not row.is_final]
        self.prospects = prospects_of(sweep)

    def summary(self) -> dict[str, Any]:
        sweep = self._sweep
        states = {agent: Counter(map(self._state, rows)) for agent, rows in group(self.rows, _agent).items()}
        for run in self._plan.spared:
            states[run.agent][SPARED] += 1
        return {
            "runs": len(self.rows) + len(self._plan.spared),
            "stopping": self._stopping(),
            "states": states,
            "preset": {"name": sweep.preset, "gave": sweep.from_preset} if sweep.preset else None,
            "usd": self._usd(),
            "pause": self._pause(),
            "without_price": [
                one.label for one in sweep.members if one.has_model and not (has_price(one) or one.is_free)
            ],
            "servers": list(self._servers()),
            "unmetered": [one.label for one in sweep.members if one.is_unmetered],
            "gpu_hours": self._gpu_hours(),
            "disk": list(self._disk()),
            **self._of_follow_ups(),
            "without_fni": [
                {"paper": paper, "mode": mode, "why": prospect.doubt}
                for (paper, mode), prospect in self.prospects.items()
                if prospect.doubt
            ],
        }

    def _stopping(self) -> list[str]:
        """Says where the stopping rule stands, if there is one."""
        if not self._sweep.stop_when_settled:
            return []
        from sciworld_lib.report.settlement import Settlement
        from sciworld_lib.report.settlement_notes import standing

        settlement = Settlement.of(self._sweep)
        assert settlement
        caveat = [] if settlement.is_over else ["The forecast is for a sweep that is settled no further."]
        return standing(settlement) + caveat

    def _state(self, row: Row) -> str:
        if row.outcome != "pending":
            return row.outcome
        return "running" if is_held(self._data.record(row.run).lease) else "pending"

    def _pause(self) -> dict[str, float | None] | None:
        """Says where the open runs that have no cap on money or time will pause, and how many they are."""
        sweep = self._sweep
        uncapped = [
            row
            for row in self._open
            if not (sweep.agents[row.run.agent].is_control or self._has_dollar_cap(row))
            and not sweep.budget_on(row.run.paper).hours
        ]
        return {"runs": len(uncapped), "usd": SAFETY.usd, "hours": SAFETY.hours} if uncapped else None

    def _of_follow_ups(self) -> dict[str, Any]:
        parts = [one.outlook(self._sweep, self._plan.chains_of(one)) for one in follow_ups()]
        return {key: value for part in parts for key, value in part.items()}

    def _most_for_follow_ups(self) -> float:
        """Returns what the follow-ups can still cost."""
        most = 0.0
        for chain in self._plan.chains:
            if any(agent.costs_dollars for agent in agents_of([chain])):
                spent = chain.spent(chain.runs[0]) if len(chain.runs) == 1 else 0
                most += max((chain.follow_up.cap(self._sweep) or _NO_LIMIT) - spent, 0)
        return most

    def _usd(self) -> dict[str, float | None]:
        sweep = self._sweep
        outside = spent_outside(sweep, {row.run for row in self.rows})
        judge = JudgeCosts(self._plan)
        judges_spent = judge.spent()
        spent = sum(outside.values()) + sum(map(self._cost, self.rows)) + judges_spent
        more = sum(self._most_for_agent(label, outside[label]) for label in sweep.agents)
        more += self._most_for_follow_ups()
        more += judge.left_for_trials() + sum(judge.left_for(row.run) for row in self._open)
        most = max(spent, min(spent + more, sweep.usd or _NO_LIMIT))
        open_agents = (sweep.agents[row.run.agent] for row in self._open)
        if any(member.is_unmetered for agent in open_agents for member in agent.members):
            most = _NO_LIMIT
        paid = [row for row in self.rows if sweep.agents[row.run.agent].costs_dollars]
        of_agents = _forecast(paid, {row.run: row.usage.usd if row.usage else None for row in paid}, _agent)
        still_to_judge = self._forecast_of_judging(judge)
        forecast = None
        if of_agents is not None and still_to_judge is not None:
            forecast = of_agents + sum(outside.values()) + judges_spent + still_to_judge
        return {
            "used": spent,
            "most": None if most == _NO_LIMIT else most,
            "forecast": forecast,
            "cap": sweep.usd,
        }

    def _cost(self, row: Row) -> float:
        return dollars(self._sweep.agents[row.run.agent], row.usage) if row.usage else 0.0

    def _most_for_agent(self, label: str, outside: float) -> float:
        """Returns what the agent's open runs can still cost, within their caps and its own."""
        agent = self._sweep.agents[label]
        if not agent.costs_dollars:
            return 0.0
        rows = [row for row in self.rows if row.run.agent == label]
        cap = self._sweep.budget.usd or _NO_LIMIT
        more = sum(max(cap - self._cost(row), 0) for row in rows if not row.is_final)
        left = (agent.usd or _NO_LIMIT) - outside - sum(map(self._cost, rows))
        return max(min(more, left), 0)

    def _forecast_of_judging(self, judge: JudgeCosts) -> float | None:
        """Forecasts what the judge will still spend on the open runs."""
        rows = [row for row in self.rows if judge.judges(row.run)]
        spent = {row.run: judge.spent_for(row.run) for row in rows}
        total = _forecast(rows, spent, lambda row: "")
        return None if total is None else total - sum(spent.values())

    def _gpu_hours(self) -> dict[str, float | None]:
        papers = self._sweep.papers
        of_follow_ups = gpu_hours_of_follow_ups(self._sweep, self.rows)
        working, measuring = self._gpu_hours_of_due_chains()
        used = of_follow_ups + sum(row.conditions.gpu_hours for row in self.rows)
        most = used + working + measuring
        for row in self._open:
            paper = papers[row.run.paper]
            if paper.gpus:
                hours = self._sweep.budget_on(paper.id).hours or _NO_LIMIT
                hours_left = max(hours - (row.seconds or 0) / 3600, 0)
                most += paper.gpus * (hours_left + measuring_hours(self._sweep, paper.id))
        servers = ServerHours.read(self._sweep, self.rows)
        served = {row.run for row in self.rows if self._has_server_with_gpus(row)}
        used += sum(servers.totals.values())
        # Loading and waiting count too, so no cap on a run bounds a server's hours.
        most += _NO_LIMIT if served & {row.run for row in self._open} else sum(servers.totals.values())
        with_gpus = [row for row in self.rows if papers[row.run.paper].gpus or row.run in served]
        hours_of = {row.run: row.conditions.gpu_hours + servers.shares.get(row.run, 0) for row in with_gpus}
        of_runs = _forecast(with_gpus, hours_of, _agent)
        forecast = None
        if of_runs is not None and working != _NO_LIMIT:
            forecast = of_runs + of_follow_ups + working
        return {"used": used, "most": None if most == _NO_LIMIT else most, "forecast": forecast}

    def _gpu_hours_of_due_chains(self) -> tuple[float, float]:
        """Returns the most that the follow-ups can still use: for their agents, and for measurements."""
        working = 0.0
        measuring = 0.0
        for chain in self._plan.chains:
            gpus = self._sweep.papers[chain.paper_id].gpus
            if gpus and any(chain.follow_up.job_kinds[rule] in SIZED_RULES for rule in chain.rules):
                of_agent, of_measurements = chain.follow_up.hours_with_gpus(self._sweep, chain.paper_id)
                working += gpus * of_agent
                measuring += gpus * of_measurements
        return working, measuring

    def _has_server_with_gpus(self, row: Row) -> bool:
        return any(self._sweep.servers[name].gpus for name in self._sweep.agents[row.run.agent].servers)

    def _has_dollar_cap(self, row: Row) -> bool:
        return bool(self._sweep.budget.usd) and not self._sweep.agents[row.run.agent].runs_for_free

    def _servers(self) -> Iterator[dict[str, Any]]:
        for name, server in self._sweep.servers.items():
            users = [agent.label for agent in self._sweep.members if agent.server == name]
            yield {"name": name, "agents": users, "replicas": server.replicas, "gpus": server.gpus}

    def _disk(self) -> Iterator[dict[str, Any]]:
        sweep = self._sweep
        for folder in dict.fromkeys((sweep.data_dir, sweep.records_dir)):
            records = {row.run: self._data.record(row.run) for row in self.rows}
            parts = {
                run: [p for p in (r.workspace, r.folder) if p.is_relative_to(folder)]
                for run, r in records.items()
            }
            sizes = {run: size_of(*paths) for run, paths in parts.items()}
            now = size_of(folder)
            entry: dict[str, Any] = {
                "folder": str(folder),
                "free_bytes": storage.free_room(folder)[0] * 2**20,
            }
            for unit in ("bytes", "files"):
                own = {run: getattr(size, unit) for run, size in sizes.items()}
                forecast = _forecast(self.rows, own, lambda row: "")
                others = getattr(now, unit) - sum(own.values())
                entry |= {unit: getattr(now, unit), f"forecast_{unit}": forecast and round(forecast + others)}
            yield entry


def _agent(row: Row) -> str:
    return row.run.agent


def _forecast(
    rows: list[Row], values: Mapping[Run, float | None], kind: Callable[[Row], str]
) -> float | None:
    """Forecasts the total of `values` once every run is final.

    An open run takes the mean of the final runs of its kind: of its own paper, if that has any.
    """
    total = 0.0
    for alike in group(rows, kind).values():
        known = [
            (row.run.paper, value) for row in alike if row.is_final and (value := values[row.run]) is not None
        ]
        if not known:
            return None
        overall = fmean(value for _, value in known)
        for paper, runs in group(alike, lambda row: row.run.paper).items():
            typical = fmean([value for name, value in known if name == paper] or [overall])
            total += sum(max(values[row.run] or 0, 0 if row.is_final else typical) for row in runs)
    return total
