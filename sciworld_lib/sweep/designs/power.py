"""What the sweep can detect as it is planned, with another seed, and with more papers."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from sciworld_lib.errors import UserError
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.scoring.power import PAPERS_FOR_A_SPREAD, POWER, fewest_papers
from sciworld_lib.scoring.statistics import LEVEL
from sciworld_lib.sweep.designs.costs import Costs, total
from sciworld_lib.sweep.designs.evidence import Runs, Table, find_evidence, tables_of
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.prospects import Prospects

Sizes = Mapping[Table, int]  # It has the number of papers in each table.


class Power:
    """`rows` are those of the planned runs."""

    def __init__(self, plan: Plan, rows: list[Row], prospects: Prospects, pilot: Runs | None) -> None:
        self.sweep = plan.sweep
        own = Runs(self.sweep, [*rows, *self._rows_of_other_seeds()])
        self.tables = tables_of(own, prospects)
        self.costs = Costs(plan, own, pilot)
        found = {table: find_evidence(table, prospects, own, pilot) for table in self.tables}
        self.evidence = {table: evidence for table, evidence in found.items() if evidence}
        if pilot and self.tables and all(one.source != "pilot" for one in self.evidence.values()):
            raise UserError(
                f"The pilot in {pilot.sweep.records_dir} shows no spread. It needs two agents with an FNI on "
                f"the same {PAPERS_FOR_A_SPREAD} papers, in a mode and with coefficients like this sweep's."
            )

    def _rows_of_other_seeds(self) -> list[Row]:
        """Reads the runs whose seed has left the sweep file. They are paid for, should it come back."""
        sweep = self.sweep
        data = DataFolder(sweep.records_dir)
        runs = [
            run
            for run in data.recorded_runs()
            if run.paper in sweep.papers and run.agent in sweep.agents and run.mode in sweep.modes
        ]
        return read_rows(data, [run for run in runs if run.seed not in sweep.seeds], {})

    def seeds(self, count: int) -> list[int]:
        """Returns so many seeds: first the sweep's own, and then the lowest of the others."""
        others = (seed for seed in itertools.count() if seed not in self.sweep.seeds)
        return list(itertools.islice(itertools.chain(self.sweep.seeds, others), count))

    def pairs(self, sizes: Sizes) -> int:
        """Counts the pairs that the correction is for, which are those of all tables, with the controls."""
        return math.comb(len(self.sweep.agents), 2) * sum(map(bool, sizes.values()))

    def level(self, sizes: Sizes) -> float:
        """Returns the level that Holm's correction sets for a pair while no other pair is decided."""
        return LEVEL / max(self.pairs(sizes), 1)

    def detectable(self, table: Table, sizes: Sizes, seeds: int) -> float | None:
        if table not in self.evidence:
            return None
        return self.evidence[table].spread.detectable(sizes[table], seeds, self.level(sizes))

    def summary(self) -> dict[str, Any] | None:
        """Returns None for a sweep that compares nothing."""
        sizes = {table: len(papers) for table, papers in self.tables.items()}
        if not self.pairs(sizes):
            return None
        seeds = len(self.sweep.seeds)
        new_seed = self.seeds(seeds + 1)[-1]
        cost_of_a_seed = total(self.costs.of_papers([new_seed]).values())
        return {
            "power": POWER,
            "level": LEVEL,
            "spreads": [self._spread(table) for table in self.tables],
            "planned": self.design(sizes, seeds),
            "another_seed": self.design(sizes, seeds + 1) | cost_of_a_seed.as_json(),
            "more_papers": self._with_more_papers(sizes),
        }

    def design(self, sizes: Sizes, seeds: int) -> dict[str, Any]:
        return {
            "seeds": seeds,
            "pairs": self.pairs(sizes),
            "fewest_papers": fewest_papers(self.level(sizes)),
            "detects": [self._detects(table, sizes, seeds) for table in sizes if sizes[table]],
        }

    def _with_more_papers(self, sizes: Sizes) -> dict[str, Any]:
        """Adds papers like those that have an FNI: as many runs as another seed, or enough for a verdict."""
        seeds = len(self.sweep.seeds)
        papers = {paper_id for own in self.tables.values() for paper_id in own}
        enough = math.ceil(len(papers) * (fewest_papers(self.level(sizes)) or 0) / max(sizes.values()))
        more = max(math.ceil(len(papers) / seeds), enough - len(papers))
        grown = {table: size * (len(papers) + more) // len(papers) for table, size in sizes.items()}
        costs = self.costs.of_papers(self.sweep.seeds, as_new=True)
        cost = total(costs[paper_id] for paper_id in papers).times(more / len(papers))
        return {"added": more} | self.design(grown, seeds) | cost.as_json()

    def _detects(self, table: Table, sizes: Sizes, seeds: int) -> dict[str, Any]:
        difference = self.detectable(table, sizes, seeds)
        figures = dict.fromkeys(("low", "high", "at_best"), difference)
        if difference is not None:
            spread = self.evidence[table].spread
            low, high = spread.doubt
            # At best, all of the spread is the noise of a seed.
            at_best = difference / math.sqrt(seeds) if spread.of_seeds is None and seeds > 1 else None
            figures = {"low": low * difference, "high": high * difference, "at_best": at_best}
        return table._asdict() | {"papers": sizes[table], "difference": difference} | figures

    def _spread(self, table: Table) -> dict[str, Any]:
        if table not in self.evidence:
            return table._asdict() | dict.fromkeys(("source", "papers", "of_papers", "of_seeds"))
        source, spread = self.evidence[table]
        figures = {"papers": spread.papers, "of_papers": spread.of_papers, "of_seeds": spread.of_seeds}
        return table._asdict() | {"source": source} | figures
