"""What the figures show, read from matplotlib's artists."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text
from support.boards import LONG, TWELVE, TWO, made_up, made_up_progress, progress_table

from sciworld_lib.records.turns import Usage
from sciworld_lib.report.drawing.page import PIXELS
from sciworld_lib.report.drawing.pictures import picture_of
from sciworld_lib.report.drawing.plots import Estimate, Look, Ranking
from sciworld_lib.report.figures import figures_of, looks_of
from sciworld_lib.report.tables import frames
from sciworld_lib.scoring.assessment import Basis

PENDING = {"outcome": "pending", "fni": None, "bounded_gain": None}


def scored(fni, usd=1.0):
    scores = {"fni": fni, "fni_train": fni, "fni_test": fni, "bounded_gain": 0.1}
    return scores | {"outcome": "finished", "usage": Usage(1000, usd=usd), "seconds": 3600}


def by_kind(sweep, board, progress=None):
    progress = made_up_progress(board) if progress is None else progress
    return {figure.kind: figure for figure in figures_of(sweep, board, progress)}


def artists(figure):
    """Draws the figure, and returns its lines by their labels."""
    panels = picture_of(figure.plot).figure.axes
    return {line.get_label(): line for axes in panels for line in axes.lines}


def height_at(line, x):
    return line.get_ydata()[np.searchsorted(line.get_xdata(), x, side="right") - 1]


@pytest.mark.parametrize("origin", ["published", "none"])
def test_the_figures_agree_with_the_tables(tmp_path, origin):
    sweep, board = made_up(tmp_path, [*TWO, "tuner"], origin=origin)
    tables = frames(sweep, board)
    drawn = {kind: artists(one) for kind, one in by_kind(sweep, board).items() if "progress" not in kind}
    assert tables["fni"]["n_no_scores"].sum() > 0
    for line in tables["fni"].itertuples():
        look = looks_of(sweep)[line.agent]
        runs = tables["runs"].query("agent == @line.agent")
        score = line.fni if origin == "published" else 100 * line.bounded_gain
        points = {kind: lines[f"points {look.name}"] for kind, lines in drawn.items()}
        assert {(one.get_color(), one.get_marker()) for one in points.values()} == {look[1:3]}
        assert points["leaderboard"].get_xdata() == [score]
        costs = {"dollars": line.cost_usd, "hours": line.hours, "tokens": runs["tokens"].sum()}
        for noun, total in costs.items():
            assert points[f"frontier-{noun}"].get_xydata()[0] == pytest.approx([total / line.runs, score])
        profile = drawn["profile"][f"line {look.name}"]
        assert height_at(profile, 0) == pytest.approx(line.win_rate)
        low, high = drawn["leaderboard"][f"interval {look.name}"].get_xdata()
        assert list(drawn["frontier-hours"][f"interval {look.name}"].get_ydata()) == [low, high]
        assert low < score < high
        if origin == "published":
            assert (low, high) == (line.fni_low, line.fni_high)
            for threshold in (-100.001, -100, 37):
                assert height_at(profile, threshold) == pytest.approx(
                    (runs["fni_counted"] > threshold).mean()
                )
            visible, held_out = points["splits"].get_data()
            assert np.mean(visible) - np.mean(held_out) == pytest.approx(line.gap)
        else:
            assert profile.get_ydata()[0] == pytest.approx(1 - line.n_no_scores / line.runs)
            assert points["splits"].get_xydata().mean() == pytest.approx(score)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-2, 2)), min_size=4, max_size=4))
def test_the_frontier_has_the_best_that_each_budget_buys(tmp_path_factory, points):
    offered = dict(zip("abcde", [*points, (4, 0)], strict=True))

    def change(row):
        return scored(offered[row.run.agent][1], offered[row.run.agent][0])

    made = made_up(tmp_path_factory.mktemp("sweep"), offered, papers=1, seeds=1, change=change)
    best = []
    for cost, score in sorted(set(offered.values()), key=lambda point: (point[0], -point[1])):
        if not best or score > best[-1][1]:
            best.append((cost, score))
    offers = by_kind(*made, progress_table([]))["frontier-dollars"].plot.offers
    assert {one.estimate.look.name for one in offers if one.is_on_frontier} == {
        agent for agent, point in offered.items() if point in best
    }


def test_an_unknown_cost_is_named_and_a_control_stands_at_zero_on_a_log_axis(tmp_path):
    runs = {"cheap": scored(10, 0.02), "dear": scored(50, 300), "paper": scored(0, 0), "worse": scored(5, 9)}

    def change(row):
        return runs.get(row.run.agent) or scored(99, None if row.run.seed else 1)

    figure = by_kind(*made_up(tmp_path, [*runs, "local"], papers=1, change=change))["frontier-dollars"]
    lines = artists(figure)
    assert "points local" not in lines and "(dollars unknown): local" in figure.plot.note
    frontier = lines["Pareto frontier"]
    assert frontier.get_xydata() == pytest.approx(np.array([[0, 0], [0.02, 10], [300, 50]]))
    assert frontier.axes.get_xscale() == "symlog" and "log scale" in frontier.axes.get_xlabel()


def test_progress_keeps_every_run_in_the_mean(tmp_path):
    sweep, board = made_up(tmp_path, ["a", "silent"], papers=2, seeds=2, change=lambda row: scored(1, 10))
    first, second = sweep.papers
    # One run is weak and ends early, one diverges, one has a setback, and one never evaluates.
    evaluations = [(first, 0, 1, 8), (first, 1, 2, -1e9), (first, 1, 3, None), (first, 1, 4, 40)]
    evaluations += [(second, 0, 5, 80), (second, 0, 6, 20), (second, 0, 7, 120)]
    lines = [
        [paper, "a", "improve", seed, usd, 0.5, None, usd, 1, 0, 0, fni, "agent"]
        for paper, seed, usd, fni in evaluations
    ]
    figures = by_kind(sweep, board, progress_table(lines))
    figure = figures["progress-dollars"]
    curve = artists(figure)["line a"]
    assert [height_at(curve, usd) for usd in range(9)] == [0, 2, -23, -23, 12, 32, 32, 42, 42]
    assert curve.get_xdata()[-1] == 10 and "progress-tokens" not in figures
    assert "own figures" in figure.plot.note and "(no evaluation): silent" in figure.plot.note


def test_papers_weigh_the_same_in_a_profile_and_its_band_holds_it(tmp_path):
    def change(row):
        is_first = row.run.paper == "2502.04550"
        return PENDING if is_first and row.run.seed else scored(50 if is_first else -50)

    line = artists(by_kind(*made_up(tmp_path, ["a"], papers=5, change=change))["profile"])["line a"]
    assert [height_at(line, threshold) for threshold in (-51, -50, 49, 50)] == [1, 0.2, 0.2, 0]
    [band] = line.axes.collections[0].get_paths()
    # Five papers drawn from these have the good one at most three times, 99.3 times in a hundred.
    assert [band.contains_point((0, share)) for share in (0.01, 0.59, 0.61)] == [True, True, False]


def test_modes_and_origins_stay_apart_and_nothing_is_drawn_of_nothing(tmp_path):
    def change(row):
        if row.run.mode == "innovate":
            return PENDING
        return {"basis": Basis("own")} if row.run.paper == "2502.04550" else {}

    sweep, board = made_up(tmp_path, TWO, papers=2, modes=["improve", "innovate"], change=change)
    names = [figure.name for figure in figures_of(sweep, board) if figure.kind == "leaderboard"]
    assert names == ["leaderboard-improve-own", "leaderboard-improve-published"]
    assert figures_of(*made_up(tmp_path, TWO, origin="none", change=lambda row: PENDING)) == []
    flagged = made_up(tmp_path, TWO, change=lambda row: {"flags": ["stale_coefficients"]})
    assert {figure.plot.score for figure in by_kind(*flagged).values()} == {"gain (%)"}


def test_agents_differ_in_grey_and_keep_their_looks_when_one_is_added(tmp_path):
    fewer, more = (looks_of(made_up(tmp_path, one, 1, 1)[0]) for one in (TWELVE, [*TWELVE, "a"]))
    assert fewer.items() < more.items() and len({look.marker for look in more.values()}) == 13


def diverged(row):
    if row.run[:2] == ("2502.04550", "kimi-k2"):
        return scored(1e300) | {"split_gains": {"train": 1e290}}
    return {}


CASES = {
    "twelve": {"labels": TWELVE},
    "four": {"labels": TWELVE[:3] + TWELVE[-1:], "origin": "none"},
    "long": {"labels": LONG, "papers": 3, "seeds": 1},
    "same": {"labels": TWELVE, "papers": 1, "seeds": 1, "change": lambda row: scored(50)},
    "three at zero": {"labels": TWELVE[:3], "papers": 1, "seeds": 1, "change": lambda row: scored(0)},
    "diverged": {"labels": TWELVE, "papers": 3, "seeds": 1, "change": diverged},
}


def shown_texts(page):
    """Lists the texts that a drawing of the page has. An axis also keeps labels that are out of view."""
    hidden = set()
    for axes in page.figure.findobj(lambda artist: hasattr(artist, "xaxis")):
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            places = axis.get_majorticklocs()
            axis.get_ticklabels()
            for tick, place in itertools.zip_longest(axis.majorTicks, places, fillvalue=math.nan):
                if not axis.get_visible() or not low <= place <= high:
                    hidden |= {tick.label1, tick.label2}
    page.figure.draw_without_rendering()
    return [
        one for one in page.figure.findobj(Text) if one.get_visible() and one.get_text() and one not in hidden
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_no_text_collides_or_is_clipped_and_every_point_is_in_view(tmp_path, case):
    sweep, board = made_up(tmp_path, **CASES[case])
    figures = by_kind(sweep, board)
    for kind in ("leaderboard", "frontier-dollars", "progress-hours", "profile", "splits"):
        page = picture_of(figures[kind].plot)
        texts = shown_texts(page)
        boxes = [(text.get_text(), text.get_window_extent()) for text in texts]
        assert page.figure.get_figwidth() <= 4.75 and min(text.get_fontsize() for text in texts) >= 7
        whole = page.figure.bbox
        assert [
            name for name, box in boxes if not (whole.contains(*box.p0) and whole.contains(*box.p1))
        ] == []
        pairs = itertools.combinations(boxes, 2)
        assert [(kind, one, other) for (one, a), (other, b) in pairs if a.overlaps(b)] == []
        written = "".join(name for name, _ in boxes).replace("\n", "").replace(" ", "")
        assert all(label in written for label in sweep.agents)
        for axes in page.figure.axes:
            assert min(axes.bbox.size) > 30 * PIXELS
            marked = (line for line in axes.lines if line.get_label().startswith("points"))
            for pixel in axes.transData.transform(np.concatenate([one.get_xydata() for one in marked])):
                assert axes.bbox.contains(*pixel)
                assert not any(
                    one.get_window_extent().padded(3 * PIXELS).contains(*pixel) for one in axes.texts
                )


def test_a_diverged_run_leaves_the_other_agents_apart(tmp_path):
    lines = artists(by_kind(*made_up(tmp_path, TWELVE[3:8], change=diverged))["leaderboard"])
    others = [line for name, line in lines.items() if name.startswith("points") and "kimi" not in name]
    pixels = [line.axes.transData.transform(line.get_xydata())[0, 0] for line in others]
    assert max(pixels) - min(pixels) > 10 * PIXELS


@pytest.mark.filterwarnings("error")
def test_text_stays_text():
    look = Look("_$a^{$ \\b Жук 中", "#000000", "o", ())
    page = picture_of(Ranking("$x_1$", "$", "FNI", [Estimate(look, 1, None, None)]))
    texts = [text.get_text().replace("\n", " ") for text in shown_texts(page)]
    assert "_$a^{$ \\b Жук (U+4E2D)" in texts and b"<!-- $x_1$ -->" in page.saved_as("svg")
