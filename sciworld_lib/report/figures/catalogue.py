"""Which figures a sweep has, with the data and the words of each. Nothing here draws."""

import itertools
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report import summary
from sciworld_lib.report.drawing import plots
from sciworld_lib.report.figures.budgets import means_of, series_of
from sciworld_lib.report.figures.curves import curve_of, evaluations_of
from sciworld_lib.report.figures.figure import Figure
from sciworld_lib.report.figures.looks import looks_of
from sciworld_lib.report.figures.part import COSTS, Cost, Part
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.progress import HARNESS
from sciworld_lib.report.tables import progress_frame
from sciworld_lib.scoring.statistics import PAPERS_FOR_A_MEAN, PAPERS_FOR_AN_IQM
from sciworld_lib.text import count, shown, some

if TYPE_CHECKING:
    from pandas import DataFrame

KINDS = (
    "leaderboard",
    *(f"{kind}-{cost.noun}" for kind in ("frontier", "progress", "budget") for cost in COSTS),
    "profile",
    "splits",
)
_MOST_NAMED = 12
_AT_THE_FLOOR = "A failure counts as the paper's floor."


def figures_of(
    sweep: Sweep, board: Leaderboard, progress: "DataFrame | None" = None, budgets: "DataFrame | None" = None
) -> list[Figure]:
    """Lists the figures in the report's order. One that would show nothing is left out.

    A caller that already has the tables `progress` and `budgets` can pass them, which spares reading them.
    """
    if progress is None:
        progress = progress_frame(sweep, board.rows)
    if budgets is None and sweep.checkpoints:
        from sciworld_lib.report.checkpoints.means import checkpoint_frames

        budgets = checkpoint_frames(sweep, board)["budgets"]
    looks = looks_of(sweep)
    grouped = itertools.groupby(board.lines, lambda line: (line.mode, line.coefficients))
    parts = [Part(sweep, board, list(lines), looks) for _, lines in grouped]
    return [figure for part in parts for figure in _figures_of(part, progress, budgets) if figure]


def _figures_of(part: Part, progress: "DataFrame", budgets: "DataFrame | None") -> Iterator[Figure | None]:
    yield _leaderboard(part)
    yield from (_frontier(part, cost) for cost in COSTS)
    if budgets is not None:
        yield from (_budget(part, budgets, cost) for cost in COSTS)
    evaluations = evaluations_of(part, progress)
    yield from (_progress(part, evaluations, cost) for cost in COSTS)
    yield _profile(part)
    yield _splits(part)


def _leaderboard(part: Part) -> Figure | None:
    estimates = list(part.estimates.values())
    if all(one.score is None for one in estimates):
        return None
    plot = plots.Ranking(**_words(part, _about_means(part)), estimates=estimates)
    scores = [f"{one.look.name} {shown(one.score)}" for one in estimates if one.score is not None]
    return _figure(part, "leaderboard", f"Mean {_noun(part)} of each agent", plot, _listed(scores))


def _frontier(part: Part, cost: Cost) -> Figure | None:
    scores = {agent: one.score for agent, one in part.estimates.items() if one.score is not None}
    costs = {agent: part.mean_cost(agent, cost) for agent in scores}
    points = {agent: (spent, scores[agent]) for agent, spent in costs.items() if spent is not None}
    if not any(costs.values()):
        return None
    beaten = {agent for agent, point in points.items() if any(_beats(one, point) for one in points.values())}
    offers = [
        plots.Offer(place, estimate, points[agent][0], is_on_frontier=agent not in beaten)
        for place, (agent, estimate) in enumerate(part.estimates.items(), start=1)
        if agent in points
    ]
    note = [
        *_about_means(part),
        *_not_shown(f"{cost.noun} unknown", [agent for agent in scores if agent not in points]),
        *_not_shown("no score", [agent for agent in part.estimates if agent not in scores]),
    ]
    plot = plots.Frontier(**_words(part, note), cost=f"{cost.unit} per run", offers=offers)
    best = _listed([offer.estimate.look.name for offer in offers if offer.is_on_frontier])
    more = f"An agent is on the frontier if none scores as much for fewer {cost.noun}, or more for as many."
    title = f"Mean {_noun(part)} against {cost.noun}"
    return _figure(part, f"frontier-{cost.noun}", title, plot, f"the frontier has {best}", more)


def _beats(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Says whether one point of cost and score dominates another."""
    return first != second and first[0] <= second[0] and first[1] >= second[1]


def _progress(part: Part, evaluations: dict[str, "DataFrame"], cost: Cost) -> Figure | None:
    agents = [agent for agent in part.estimates if agent in evaluations]
    found = {agent: curve_of(part, agent, evaluations[agent], cost) for agent in agents}
    curves = list(filter(None, found.values()))
    if not any(curve.costs[-1] for curve in curves):
        return None
    has_search = any((evaluations[agent]["measured_by"] == HARNESS).any() for agent in agents)
    measured = "the harness measured only a search's candidates" if has_search else "not the harness's"
    note = [
        f"The agents' own figures on the visible split{';' if has_search else ','} {measured}.",
        "Means over all runs: a run counts as 0 until it first evaluates, and keeps its best after it ends.",
        *_not_shown(f"{cost.noun} unknown", [agent for agent in agents if not found[agent]]),
        *_not_shown("no evaluation", [agent for agent in part.estimates if agent not in evaluations]),
    ]
    plot = plots.Progress(**_words(part, note), cost=f"{cost.unit} used by a run", curves=curves)
    ends = _listed([f"{curve.look.name} {shown(curve.scores[-1])}" for curve in curves])
    title = f"Best visible {_noun(part)} against {cost.noun}"
    return _figure(part, f"progress-{cost.noun}", title, plot, f"by their own figures, they end at {ends}")


def _budget(part: Part, budgets: "DataFrame", cost: Cost) -> Figure | None:
    means = means_of(part, budgets, cost)
    series = series_of(part, means)
    if not series:
        return None
    papers = int(means["papers"].max())
    bars = _about_intervals(part, has_any=bool(means["low"].notna().any()))
    note = [
        "Measured by the harness, at each run's last visible evaluation before the budget, or at its end.",
        f"Means of {count(papers, 'paper')}, {bars}.",
        _AT_THE_FLOOR if part.has_fni else "A failure counts as -100%.",
    ]
    if left_out := int(means["runs_left_out"].max()):
        note.append(f"Left out, as some agent lacks a point there: {count(left_out, 'run')} of each agent.")
    if late := int(means["late_copies"].sum()):
        note.append(f"Copies that may be later than their evaluation: {late}.")
    note += _not_shown(
        "no checkpoints", [agent for agent in part.estimates if agent not in set(means["agent"])]
    )
    plot = plots.Budget(**_words(part, note), cost=f"Budget of a run, in {cost.noun}", series=series)
    ends = _listed([f"{one[-1].estimate.look.name} {shown(one[-1].estimate.score)}" for one in series])
    title = f"Held-out {_noun(part)} against the budget in {cost.noun}"
    return _figure(part, f"budget-{cost.noun}", title, plot, f"at the last point they score {ends}")


def _profile(part: Part) -> Figure | None:
    samples = [
        plots.Sample(part.looks[agent], [list(map(part.counted, rows)) for rows in part.compared[agent]])
        for agent in part.estimates
        if part.compared[agent]
    ]
    if not samples:
        return None
    papers = len(samples[0].scores)
    has_bands = len(samples) <= plots.MOST_BANDS and papers >= PAPERS_FOR_AN_IQM
    note = [f"Runs on {count(papers, 'paper')}, each of equal weight."]
    note.append(_AT_THE_FLOOR if part.has_fni else "A failure is above no threshold.")
    if has_bands:
        note.append("Bands: pointwise 95% bootstrap intervals over papers.")
    plot = plots.Profile(**_words(part, note), samples=samples, has_bands=has_bands)
    wins = [f"{one.look.name} {_share_above_zero(one):.0%}" for one in samples]
    more = "An agent whose line lies above another's everywhere is the better at every threshold."
    found = f"the share of runs above 0 is {_listed(wins)}"
    return _figure(part, "profile", "Performance profiles", plot, found, more)


def _share_above_zero(sample: plots.Sample) -> float:
    return fmean(fmean(score > 0 for score in seeds) for seeds in sample.scores)


def _splits(part: Part) -> Figure | None:
    found = {agent: part.cloud(agent) for agent in part.estimates}
    clouds = list(filter(None, found.values()))
    if not clouds:
        return None
    note = [
        "A point is a paper's mean over its seeds, without failures. The gap is visible minus held-out.",
        *_not_shown("no score on both splits", [agent for agent, cloud in found.items() if not cloud]),
    ]
    plot = plots.Splits(**_words(part, note), clouds=clouds)
    gaps = _listed([f"{cloud.look.name} {shown(cloud.gap)}" for cloud in clouds])
    more = "Below the diagonal, a gain on the visible split did not carry over."
    title = f"Held-out against visible {_noun(part)}"
    return _figure(part, "splits", title, plot, f"the gap is {gaps}", more)


def _figure(part: Part, kind: str, title: str, plot: plots.Plot, finding: str, more: str = "") -> Figure:
    """`finding` tells someone who can't see the picture what it shows. `more` is for the caption alone."""
    line = part.lines[0]
    caption = " ".join(filter(None, [more, plot.note]))
    alt = f"{title}, in {line.mode} mode: {finding}."
    return Figure(kind, line.mode, line.coefficients, title, caption, alt, plot)


def _words(part: Part, note: list[str]) -> dict[str, Any]:
    line = part.lines[0]
    return {
        "heading": summary.heading(line.mode, line.coefficients),
        "note": " ".join([*note, "The paper's method scores 0."]),
        "score": "FNI" if part.has_fni else "gain (%)",
    }


def _noun(part: Part) -> str:
    return "FNI" if part.has_fni else "gain"


def _about_intervals(part: Part, *, has_any: bool) -> str:
    if not has_any:
        return f"without intervals, which need {PAPERS_FOR_A_MEAN} papers"
    allowing = " that allow for stopping early" if part.board.settlement else ""
    return f"with 95% intervals over papers{allowing}"


def _about_means(part: Part) -> list[str]:
    bars = _about_intervals(part, has_any=any(one.low is not None for one in part.estimates.values()))
    if part.has_fni:
        most = max(line.papers for line in part.lines)
        fewest = min(line.papers for line in part.lines) if part.board.settlement else most
        papers = count(most, "paper") if fewest == most else f"{fewest} to {most} papers"
        return [f"Means of {papers}, {bars}.", _AT_THE_FLOOR]
    final = (row for rows in part.rows.values() for row in rows if row.is_final)
    failures = Counter(row.run.agent for row in final if row.has_failed)
    failed = [f"{times} of {agent}" for agent, times in failures.items()]
    left_out = [f"Failed runs are left out: {_listed(failed)}."] if failed else []
    return [f"Means of the bounded gain, {bars}.", *left_out]


def _not_shown(why: str, agents: list[str]) -> list[str]:
    return [f"Not shown ({why}): {_listed(agents)}."] if agents else []


def _listed(items: list[str]) -> str:
    return some(items, _MOST_NAMED)
