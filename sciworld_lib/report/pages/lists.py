"""The pages that list all runs, all papers and all terms."""

from collections import defaultdict

from sciworld_lib.records.seals import SEALS
from sciworld_lib.records.state import OUTCOMES, SPARED
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.pages.standing import Standing, why_not_in_mean
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.pages.terms import GROUPS, anchor_of
from sciworld_lib.report.rows import Row, group


def run_list_page(rows: list[Row], live: object = None) -> str:
    """Returns a page that holds every row. Its script sorts and filters them."""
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


def paper_list_page(board: Leaderboard, live: object = None) -> str:
    """Returns a page with heat maps of papers and agents."""
    left_out = why_not_in_mean(board.rows)
    maps: dict[tuple[str, str], dict[str, dict[str, Standing]]] = defaultdict(lambda: defaultdict(dict))
    agents = defaultdict(list)
    for line in board.lines:
        agents[line.mode, line.coefficients].append(line.agent)
    unspared = (row for row in board.rows if not row.is_spared)
    for (paper_id, agent, mode), rows in group(unspared, lambda row: row.run[:3]).items():
        maps[mode, rows[0].coefficients][paper_id][agent] = Standing(rows, left_out)
    return render("paper_list.html", live=live, maps=dict(sorted(maps.items())), agents=agents)


def glossary_page(live: object = None) -> str:
    return render("glossary.html", live=live, groups=GROUPS, anchor_of=anchor_of)
