"""Draws each kind of plot."""

import itertools
import math
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, offset_copy

from sciworld_lib.report.drawing import profiles
from sciworld_lib.report.drawing.labels import has_room, label_points
from sciworld_lib.report.drawing.page import (
    COLUMN,
    GREY,
    SMALL_TYPE,
    WIDE,
    Page,
    spelled,
    width_for,
    wrapped,
)
from sciworld_lib.report.drawing.plots import (
    Budget,
    Estimate,
    Frontier,
    Look,
    Plot,
    Profile,
    Progress,
    Ranking,
    Splits,
)
from sciworld_lib.report.drawing.scales import scale_costs, scale_scores, within_reach
from sciworld_lib.text import shown

_HEIGHTS = {COLUMN: 160, WIDE: 210}
_LINE_OF_TEXT = 1.2 * SMALL_TYPE
_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "zorder": 1}
_RING: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "markeredgewidth": 0.6}
_FRONTIER: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": "--", **_RING}
_MARKS_ON_A_LINE = 4
_BAND_STEPS = 200
_FEW_PAPERS = 50
_APART = 2.5  # This is in points of type.
_MOST_APART = 5


@singledispatch
def picture_of(plot: Plot) -> Page:
    raise TypeError(f"{type(plot).__name__} is no kind of plot")


@picture_of.register
def _ranking(plot: Ranking) -> Page:
    width = width_for([one.look for one in plot.estimates])
    names = [wrapped(one.look.name, 0.42 * width) for one in plot.estimates]
    row_height = 6 + _LINE_OF_TEXT * max(name.count("\n") + 1 for name in names)
    page = Page(plot, width, 46 + row_height * len(names))
    axes = page.figure.subplots()
    scale = scale_scores(axes, "x", _extents(plot.estimates), ticks=5)
    axes.set(xlabel=f"Mean {plot.score}{scale}", ylim=(len(names) - 0.5, -0.5))
    for row, one in enumerate(plot.estimates):
        if ends := _ends(one):
            axes.plot(ends, [row, row], color=one.look.colour, label=f"interval {one.look.name}")
        if one.score is not None:
            axes.plot(within_reach(one.score), row, **_point_style(one.look))
    axes.axvline(0, **_GUIDE)
    axes.grid(axis="x")
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(range(len(names)), [_signed(one.score) for one in plot.estimates])
    numbers.tick_params(length=0)
    numbers.spines["right"].set_visible(False)
    page.lay_out()
    return page


@picture_of.register
def _frontier(plot: Frontier) -> Page:
    estimates = [offer.estimate for offer in plot.offers]
    looks = [one.look for one in estimates]
    page, axes = _one_panel(plot, looks)
    axes.set_xlabel(plot.cost + scale_costs(axes, (offer.cost for offer in plot.offers)))
    axes.set_ylabel(f"Mean {plot.score}" + scale_scores(axes, "y", _extents(estimates)))
    axes.axhline(0, **_GUIDE)
    points = [(offer.cost, within_reach(offer.estimate.score or 0)) for offer in plot.offers]
    lines = [Bbox([(end, 0) for end in axes.get_xlim()])]
    for one, (cost, score) in zip(estimates, points, strict=True):
        if ends := _ends(one):
            axes.plot([cost] * 2, ends, color=one.look.colour, alpha=0.5, label=f"interval {one.look.name}")
            lines.append(Bbox([(cost, end) for end in ends]))
        axes.plot(cost, score, **_point_style(one.look))
    best = sorted(itertools.compress(points, (offer.is_on_frontier for offer in plot.offers)))
    # A budget between two agents' costs buys the cheaper one's score, so the frontier rises in steps.
    keys = axes.step(*zip(*best, strict=True), where="post", label="Pareto frontier", **_FRONTIER)
    for cheaper, dearer in itertools.pairwise(best):
        corner = (dearer[0], cheaper[1])
        lines += [Bbox([cheaper, corner]), Bbox([corner, dearer])]
    names = [spelled(look.name) for look in looks]
    if not has_room(axes, names, points):
        names = [str(offer.place) for offer in plot.offers]
        for number, look in zip(names, looks, strict=True):
            keys.append(Line2D([], [], **{**_point_style(look), "label": f"{number}: {look.name}"}))
    page.lay_out(keys)
    label_points(axes, names, points, lines)
    return page


@picture_of.register
def _progress(plot: Progress) -> Page:
    looks = [curve.look for curve in plot.curves]
    page, axes = _one_panel(plot, looks)
    scores = (score for curve in plot.curves for score in curve.scores)
    axes.set_xlabel(plot.cost + scale_costs(axes, (c.costs[-1] for c in plot.curves), from_zero=True))
    axes.set_ylabel(f"Best visible {plot.score} so far" + scale_scores(axes, "y", scores))
    axes.axhline(0, **_GUIDE)
    for index, curve in enumerate(plot.curves):
        _draw_steps(axes, curve.look, curve.costs, list(map(within_reach, curve.scores)), index / len(looks))
    page.lay_out(list(map(_key, looks)))
    return page


@picture_of.register
def _budget(plot: Budget) -> Page:
    looks = [series[0].estimate.look for series in plot.series]
    page, axes = _one_panel(plot, looks)
    every = list(itertools.chain(*plot.series))
    axes.set_xlabel(plot.cost + scale_costs(axes, (one.cost for one in every)))
    scale = scale_scores(axes, "y", _extents([one.estimate for one in every]))
    axes.set_ylabel(f"Mean held-out {plot.score}{scale}")
    axes.axhline(0, **_GUIDE)
    for index, (look, series) in enumerate(zip(looks, plot.series, strict=True)):
        # The agents share their points, so each one's intervals are drawn a little to the side.
        shift = _APART * ((index + 0.5) / len(looks) - 0.5) * min(len(looks), _MOST_APART)
        beside = offset_copy(axes.transData, page.figure, x=shift, units="points")
        costs = [one.cost for one in series]
        scores = [within_reach(one.estimate.score or 0) for one in series]
        style: dict[str, Any] = {"color": look.colour, "transform": beside}
        axes.plot(costs, scores, dashes=look.dashes, label=f"line {look.name}", **style)
        axes.plot(costs, scores, transform=beside, **_point_style(look, size=4.5))
        for one in series:
            if ends := _ends(one.estimate):
                axes.plot([one.cost] * 2, ends, alpha=0.5, label=f"interval {look.name}", **style)
    page.lay_out(list(map(_key, looks)))
    return page


@picture_of.register
def _profile(plot: Profile) -> Page:
    looks = [sample.look for sample in plot.samples]
    page, axes = _one_panel(plot, looks)
    samples = [[list(map(within_reach, seeds)) for seeds in sample.scores] for sample in plot.samples]
    # A failure without a floor lies below every threshold, and has no place on the axis.
    scores = [
        {score for seeds in sample.scores for score in seeds if score > -math.inf} for sample in plot.samples
    ]
    axes.set_xlabel(f"Threshold τ of {plot.score}" + scale_scores(axes, "x", itertools.chain(*scores)))
    axes.set(ylabel="Share of runs above τ", ylim=(-0.03, 1.03))
    axes.axvline(0, **_GUIDE)
    for index, (look, sample, own) in enumerate(zip(looks, samples, scores, strict=True)):
        thresholds = np.array(sorted({*axes.get_xlim(), *map(within_reach, own)}))
        shares = profiles.shares_above(sample, thresholds)
        _draw_steps(axes, look, list(thresholds), list(shares.mean(axis=0)), index / len(looks))
        if plot.has_bands:
            kept = np.unique(np.linspace(0, len(thresholds) - 1, _BAND_STEPS).round().astype(int))
            low, high = profiles.band(shares[:, kept])
            style: dict[str, Any] = {"color": look.colour, "alpha": 0.15, "linewidth": 0}
            axes.fill_between(thresholds[kept], low, high, step="post", label=f"band {look.name}", **style)
    page.lay_out(list(map(_key, looks)))
    return page


@picture_of.register
def _splits(plot: Splits) -> Page:
    """Each agent has a panel of its own, since a dozen clouds in one can't be told apart."""
    width = width_for([cloud.look for cloud in plot.clouds])
    columns = min(len(plot.clouds), 2 if width == COLUMN else 3)
    rows = math.ceil(len(plot.clouds) / columns)
    side = (width - 54) / columns
    titles = [wrapped(cloud.look.name, side - 10) + f"\ngap {_signed(cloud.gap)}" for cloud in plot.clouds]
    title_height = _LINE_OF_TEXT * max(title.count("\n") + 1 for title in titles)
    page = Page(plot, width, 40 + rows * (0.85 * side + title_height))
    scores = [score for cloud in plot.clouds for score in (*cloud.visible, *cloud.held_out)]
    for index, (cloud, title) in enumerate(zip(plot.clouds, titles, strict=True)):
        axes = page.figure.add_subplot(rows, columns, index + 1)
        scale_scores(axes, "x", scores, ticks=3)
        scale = scale_scores(axes, "y", scores, ticks=3)
        axes.tick_params(labelleft=index % columns == 0, labelbottom=index + columns >= len(titles))
        axes.set_title(title, pad=4, y=1)
        axes.grid()
        axes.plot(axes.get_xlim(), axes.get_ylim(), **_GUIDE)
        style = _point_style(cloud.look, size=4 if len(cloud.visible) <= _FEW_PAPERS else 2, alpha=0.75)
        axes.plot(list(map(within_reach, cloud.visible)), list(map(within_reach, cloud.held_out)), **style)
    page.name_shared_axes(f"Visible {plot.score}{scale}", f"Held-out {plot.score}")
    page.lay_out()
    return page


def _one_panel(plot: Plot, looks: list[Look]) -> tuple[Page, Axes]:
    width = width_for(looks)
    page = Page(plot, width, _HEIGHTS[width])
    axes = page.figure.subplots()
    axes.grid()
    return page, axes


def _draw_steps(axes: Axes, look: Look, xs: list[float], ys: list[float], shift: float) -> None:
    """Draws a line with a few markers. `shift` keeps them apart from those of a line that lies on it."""
    axes.step(xs, ys, where="post", color=look.colour, dashes=look.dashes, label=f"line {look.name}")
    transform = axes.xaxis.get_transform()
    start, end = transform.transform([xs[0], xs[-1]])
    shares = (np.arange(_MARKS_ON_A_LINE) + 0.9 - 0.8 * shift) / _MARKS_ON_A_LINE
    marks = np.clip(transform.inverted().transform(start + shares * (end - start)), xs[0], xs[-1])
    heights = np.take(ys, np.searchsorted(xs, marks, side="right") - 1)
    axes.plot(marks, heights, **_point_style(look, size=4.5))


def _point_style(look: Look, size: float = 5.5, alpha: float = 1) -> dict[str, Any]:
    style = {"marker": look.marker, "color": look.colour, "markeredgecolor": "black", "linestyle": "none"}
    sizes = {"markersize": size, "markeredgewidth": size / 14}
    return style | sizes | {"alpha": alpha, "zorder": 4, "label": f"points {look.name}"}


def _key(look: Look) -> Line2D:
    style: dict[str, Any] = {"color": look.colour, "marker": look.marker, "markeredgecolor": "black"}
    key = Line2D([], [], label=look.name, markersize=4.5, **style)
    key.set_dashes(look.dashes)
    return key


def _ends(estimate: Estimate) -> list[float]:
    return [within_reach(end) for end in (estimate.low, estimate.high) if end is not None]


def _extents(estimates: list[Estimate]) -> list[float]:
    return [value for one in estimates for value in (one.score, *_ends(one)) if value is not None]


def _signed(score: float | None) -> str:
    return "no score" if score is None else shown(score).replace("-", "\N{MINUS SIGN}")
