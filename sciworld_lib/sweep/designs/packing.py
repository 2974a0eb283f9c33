"""Packs as many papers as fit into a budget, as an integer program."""

import hashlib
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from sciworld_lib.errors import UserError

_SECONDS = 2  # The solver gets this much processor time for one program.
_ROUNDING = 1e-9
# The solver may pass a limit by a tolerance of its own, which is less than this share.
_MARGIN = 1e-5


class Offer(NamedTuple):
    """What one paper would take of each limit, and the tables in which it would count."""

    amounts: tuple[float, ...]
    tables: tuple[Hashable, ...]
    is_kept: bool = False


class Packing(NamedTuple):
    papers: list[str]
    is_best: bool = True  # This is False if the solver's time ran out before it had proved that.


def pack(offers: Mapping[str, Offer], limits: Sequence[float], fewest: int) -> Packing | None:
    """Maximises the papers of all tables together, or returns None if not even those that are kept fit.

    A table with fewer than `fewest` papers can give no verdict, so its papers count only if no table can.
    """
    if _fits(list(offers.values()), limits):
        return Packing(list(offers))
    kept = [paper_id for paper_id, offer in offers.items() if offer.is_kept]
    if not _fits([offers[paper_id] for paper_id in kept], limits):
        return None
    left = [
        max(limit - math.fsum(offers[paper_id].amounts[place] for paper_id in kept), 0)
        for place, limit in enumerate(limits)
    ]
    alike = defaultdict[Offer, list[str]](list)
    # Among equal offers a digest of the id decides, so neither the file's order nor a paper's age does.
    for paper_id in sorted(offers, key=lambda name: hashlib.sha256(name.encode()).digest()):
        if not offers[paper_id].is_kept and _fits([offers[paper_id]], left):
            alike[offers[paper_id]].append(paper_id)
    stock = {offer: len(papers) for offer, papers in alike.items()}
    given = Counter(table for paper_id in kept for table in offers[paper_id].tables)
    for margin in (0, _MARGIN):
        tight = [limit * (1 - margin) for limit in left]
        numbers, is_best = (
            _solved(stock, given, tight, fewest) or _solved(stock, given, tight, 0) or ({}, True)
        )
        chosen = {*kept, *(paper for offer, number in numbers.items() for paper in alike[offer][:number])}
        if _fits([offers[paper_id] for paper_id in chosen], limits):
            return Packing([paper_id for paper_id in offers if paper_id in chosen], is_best)
    raise UserError("PuLP's solver gave a choice that passes the budget, so none is made.")


def _fits(offers: list[Offer], limits: Sequence[float]) -> bool:
    return all(
        math.fsum(offer.amounts[place] for offer in offers) <= limit + _ROUNDING
        for place, limit in enumerate(limits)
    )


def _solved(
    stock: dict[Offer, int], given: Counter[Hashable], limits: list[float], fewest: int
) -> tuple[dict[Offer, int], bool] | None:
    """Returns how many to take of each offer and whether that is proved best, or None if no table counts.

    `given` has the papers that each table has anyway.
    """
    import pulp
    from pulp.apis.coin_api import pulp_cbc_path

    if not stock:
        return None
    problem = pulp.LpProblem("papers", pulp.LpMaximize)
    taken = {
        offer: problem.add_variable(f"taken_{place}", 0, number, pulp.LpInteger)
        for place, (offer, number) in enumerate(stock.items())
    }
    for place, limit in enumerate(limits):
        # In shares of the limit, the solver's tolerance means the same for any budget.
        shares = (offer.amounts[place] / (limit or 1) * number for offer, number in taken.items())
        problem += pulp.lpSum(shares) <= 1
    counted = {}
    everything = sum(stock.values()) + given.total()
    tables = dict.fromkeys([*given, *(table for offer in stock for table in offer.tables)])
    for place, table in enumerate(tables):
        papers = given[table] + pulp.lpSum(taken[offer] for offer in stock if table in offer.tables)
        has_enough = problem.add_variable(f"has_enough_{place}", 0, 1, pulp.LpInteger)
        counted[table] = problem.add_variable(f"counted_{place}", 0, everything, pulp.LpInteger)
        problem += counted[table] <= papers
        problem += counted[table] >= fewest * has_enough
        problem += counted[table] <= everything * has_enough
    problem.setObjective(pulp.lpSum(counted.values()))
    solver = pulp.COIN_CMD(path=pulp_cbc_path, msg=False, timeLimit=_SECONDS, timeMode="cpu")
    # PuLP splits the solver's command line at spaces, also within a path.
    with tempfile.TemporaryDirectory(dir="/tmp" if " " in tempfile.gettempdir() else None) as folder:
        solver.tmpDir = folder
        try:
            problem.solve(solver)
        except (pulp.PulpSolverError, OSError) as error:
            raise UserError(f"PuLP's solver does not run here ({error}). Install PuLP again.") from None
    if problem.sol_status not in (pulp.LpSolutionOptimal, pulp.LpSolutionIntegerFeasible):
        raise UserError(f"PuLP's solver found no choice in {_SECONDS} seconds. Offer it fewer papers.")
    useful = {table for table, papers in counted.items() if round(papers.value() or 0)}
    numbers = {
        offer: round(taken[offer].value() or 0) for offer in stock if useful.intersection(offer.tables)
    }
    return (numbers, problem.sol_status == pulp.LpSolutionOptimal) if useful else None
