"""Simulates a sweep on parallel slots, in which the product's own settlement says what may start."""

import heapq
from pathlib import Path

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.records.looks import Looks
from sciworld_lib.report.rows import Row
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.scoring.assessment import Basis

# The floor is out of the way, so that a simulated FNI counts as it was drawn.
BASIS = Basis("published", cohort={"floor": -1e12})


def sweep_of(agents, papers):
    values = {
        "papers": [{"id": f"paper-{number}", "git": "unused"} for number in range(papers)],
        "agents": {label: {"cli": "command", "command": ["true"]} for label in agents},
        "modes": ["improve"],
        "stop_when_settled": True,
    }
    return load_sweep(values, Path.cwd())


def simulate(sweep, scores, hours, slots):
    """Returns the settlement, and the runs in the order in which they ended. Those under way are finished."""
    ended = {}
    settlement = Settlement(sweep, Looks(), lambda runs: [ended[run] for run in runs if run in ended])
    waiting = list(sweep.runs())[::-1]
    running = []
    now = 0.0
    while waiting or running:
        while waiting and len(running) < slots:
            run = waiting[-1]
            if not settlement.is_needless(run):
                if not settlement.is_in_reach(run.paper):
                    break
                heapq.heappush(running, (now + hours[run], run))
            waiting.pop()
        if running:
            now, run = heapq.heappop(running)
            ended[run] = Row(run, BASIS, "finished", "", fni=scores[run])
            if not settlement.is_over and all(one in ended for one in settlement.awaited):
                settlement.advance()
    return settlement, list(ended)
