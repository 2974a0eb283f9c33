"""The list of papers, as a heat map of papers and agents."""

from collections import defaultdict

from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.pages.standing import Standing, why_not_in_mean
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import group


def paper_list_page(board: Leaderboard, live: object = None) -> str:
    left_out = why_not_in_mean(board.rows)
    maps: dict[tuple[str, str], dict[str, dict[str, Standing]]] = defaultdict(lambda: defaultdict(dict))
    agents = defaultdict(list)
    for line in board.lines:
        agents[line.mode, line.coefficients].append(line.agent)
    unspared = (row for row in board.rows if not row.is_spared)
    for (paper_id, agent, mode), rows in group(unspared, lambda row: row.run[:3]).items():
        maps[mode, rows[0].coefficients][paper_id][agent] = Standing(rows, left_out)
    return render("paper_list.html", live=live, maps=dict(sorted(maps.items())), agents=agents)
