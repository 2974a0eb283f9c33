"""Chooses the papers, and the number of seeds, that tell most for a budget.

Which papers are taken depends on no score. The scores' spread only weighs papers against seeds, and it is the
same whichever agent leads.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from sciworld_lib.config.loader import MAX_RUNS
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.power import fewest_papers
from sciworld_lib.sweep.designs.costs import Cost, total
from sciworld_lib.sweep.designs.evidence import Table
from sciworld_lib.sweep.designs.packing import Offer, pack
from sciworld_lib.sweep.designs.power import Power
from sciworld_lib.text import count

CAVEAT = (
    "A mean over chosen papers is not the catalogue's mean: these are the papers that have an FNI and fit "
    "the budget, so cheap ones are favoured."
)
_MOST_SEEDS = 10
_WAYS_OUT = {
    "most_usd": (
        "Nothing bounds the dollars of a run. Set budget.run.usd, a price for each model and a cap for "
        "write-ups, or give --by-forecast."
    ),
    "most_gpu_hours": (
        "Nothing bounds the GPU-hours of a run. Set budget.run.hours, and writeup.budget.hours for "
        "ablations. Or give --by-forecast, which a model server with GPUs needs."
    ),
    "forecast_usd": (
        "A forecast of the dollars needs a final run of each agent with a price, here or in --pilot, and a "
        "cap for write-ups."
    ),
    "forecast_gpu_hours": (
        "A forecast of the GPU-hours needs a final run of each agent with GPUs, and writeup.budget.hours for "
        "ablations."
    ),
}


@dataclass(frozen=True)
class Limits:
    """The dollars and GPU-hours for the whole sweep, with all that it has used. None is no limit."""

    usd: float | None = None
    gpu_hours: float | None = None
    by_forecast: bool = False

    def __post_init__(self) -> None:
        for flag, limit in (("--usd", self.usd), ("--gpu-hours", self.gpu_hours)):
            if limit is not None and not 0 <= limit < math.inf:
                raise UserError(f"{flag} is {limit}. Give a number, 0 or more.")

    @property
    def by_figure(self) -> dict[str, float]:
        """Returns each limit under the name of the figure of a `Cost` that it bounds."""
        kind = "forecast" if self.by_forecast else "most"
        limits = {f"{kind}_usd": self.usd, f"{kind}_gpu_hours": self.gpu_hours}
        return {name: limit for name, limit in limits.items() if limit is not None}


class Choice(NamedTuple):
    papers: list[str]
    seeds: list[int]
    sizes: Counter[Table]
    cost: Cost  # It includes what has been used.
    is_best: bool


class Chooser:
    def __init__(self, power: Power, limits: Limits) -> None:
        self._power = power
        self._limits = limits
        self._committed = power.costs.committed()
        tables_of = defaultdict(list)
        for table, papers in power.tables.items():
            for paper_id in papers:
                tables_of[paper_id].append(table)
        self._tables_of = {
            paper: tuple(tables_of[paper]) for paper in power.sweep.papers if paper in tables_of
        }
        self._before_runs = {paper_id: power.costs.before_runs(paper_id) for paper_id in self._tables_of}
        # Dropping a paper whose scores have been seen would waste them, and could tilt the table.
        agents = power.sweep.agents
        begun = {row.run.paper for row in power.costs.begun if not agents[row.run.agent].is_control}
        self._kept = begun & tables_of.keys()

    def choose(self) -> Choice:
        if not self._tables_of:
            raise UserError("No paper of the sweep is known to have an FNI. `sw plan` alone says why not.")
        choices = []
        for seeds in self._numbers_of_seeds():
            if not (choice := self._with_seeds(self._power.seeds(seeds))):
                break
            choices.append(choice)
        if not choices:
            raise UserError(self._why_nothing_fits())
        best = max(choices, key=self._merit)
        return best._replace(is_best=all(choice.is_best for choice in choices))

    def summary(self, choice: Choice) -> dict[str, Any]:
        papers = set(choice.papers)
        begun = (row.run for row in self._power.costs.begun)
        return {
            "papers": choice.papers,
            "offered": len(self._tables_of),
            "kept": len(self._kept),
            "runs_left_out": sum(run.paper not in papers or run.seed not in choice.seeds for run in begun),
            "by_forecast": self._limits.by_forecast,
            "is_best": choice.is_best,
            **self._power.design(dict(sorted(choice.sizes.items())), len(choice.seeds)),
            **choice.cost.as_json(),
            "caveat": CAVEAT,
        }

    @property
    def _knows_seeds(self) -> bool:
        return any(one.spread.of_seeds is not None for one in self._power.evidence.values())

    def _numbers_of_seeds(self) -> list[int]:
        """Goes beyond the sweep file's number only where runs have shown what a seed is worth."""
        own = len(self._power.sweep.seeds)
        most = _MOST_SEEDS if self._knows_seeds else min(own, _MOST_SEEDS)
        return sorted({*range(1, most + 1), own})

    def _with_seeds(self, seeds: list[int]) -> Choice | None:
        sweep = self._power.sweep
        costs = self._costs(seeds)
        offers = {
            paper_id: Offer(self._amounts(costs[paper_id]), tables, paper_id in self._kept)
            for paper_id, tables in self._tables_of.items()
        }
        used = self._amounts(self._committed)
        left = [limit - amount for limit, amount in zip(self._limits.by_figure.values(), used, strict=True)]
        level = self._power.level({table: len(papers) for table, papers in self._power.tables.items()})
        packing = pack(offers, left, fewest_papers(level) or 0)
        if not packing or not packing.papers:
            return None
        if len(packing.papers) * len(sweep.agents) * len(sweep.modes) * len(seeds) > MAX_RUNS:
            return None
        sizes = Counter(table for paper_id in packing.papers for table in self._tables_of[paper_id])
        cost = total([self._committed, *(costs[paper_id] for paper_id in packing.papers)])
        return Choice(packing.papers, seeds, sizes, cost, packing.is_best)

    def _costs(self, seeds: list[int]) -> dict[str, Cost]:
        of_runs = self._power.costs.of_papers(seeds)
        return {paper_id: total([cost, of_runs[paper_id]]) for paper_id, cost in self._before_runs.items()}

    def _amounts(self, cost: Cost) -> tuple[float, ...]:
        for name in self._limits.by_figure:
            if math.isinf(getattr(cost, name)):
                raise UserError(_WAYS_OUT[name])
        return tuple(getattr(cost, name) for name in self._limits.by_figure)

    def _merit(self, choice: Choice) -> tuple[float, int, int]:
        """Ranks by precision over all tables, and then by papers. A seed that is known to be idle loses."""
        seeds = len(choice.seeds)
        differences = [self._power.detectable(table, choice.sizes, seeds) for table in choice.sizes]
        precision = math.hypot(*(1 / difference for difference in differences if difference))
        is_idle = self._knows_seeds and precision
        # Where a seed's worth is unknown, it is bought only with what more papers can't use.
        return precision if self._knows_seeds else 0, choice.sizes.total(), -seeds if is_idle else seeds

    def _why_nothing_fits(self) -> str:
        costs = self._costs(self._power.seeds(1))
        if self._kept:
            needed = total(costs[paper_id] for paper_id in self._kept)
            what = f"One seed of the {count(len(self._kept), 'paper')} with runs that have begun"
        else:
            needed = min((costs[paper_id] for paper_id in self._tables_of), key=self._amounts)
            what = "One seed of the cheapest paper"
        amounts = zip(self._limits.by_figure, self._amounts(total([self._committed, needed])), strict=True)
        words = [
            f"${amount:,.2f}" if "usd" in name else f"{amount:,.1f} GPU-hours" for name, amount in amounts
        ]
        return f"The budget is too small. {what} needs {' and '.join(words)}, with what has been used."
