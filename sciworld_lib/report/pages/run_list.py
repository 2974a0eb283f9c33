"""The list of all runs. The page holds every row, and its script sorts and filters them."""

from sciworld_lib.records.seals import SEALS
from sciworld_lib.records.state import OUTCOMES, SPARED
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row


def run_list_page(rows: list[Row], live: object = None) -> str:
    outcomes = {row.outcome for row in rows}
    seals = {row.seal for row in rows}
    choices = {
        "paper": sorted({row.run.paper for row in rows}),
        "agent": sorted({row.run.agent for row in rows}),
        "mode": sorted({row.run.mode for row in rows}),
        "outcome": [outcome for outcome in (*OUTCOMES, SPARED) if outcome in outcomes],
        "flag": sorted({flag for row in rows for flag in row.flags}),
        "seal": [seal for seal in SEALS if seal in seals],
    }
    return render("run_list.html", scripts=["run_list.js"], live=live, rows=rows, choices=choices)
