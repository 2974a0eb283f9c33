"""The scales and ticks of the axes. Every value is drawn at its true place, however far out that is."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator, NullLocator

# matplotlib's own arithmetic overflows on a score beyond this, which is therefore drawn here.
FARTHEST = 1e200
# Values that differ by more than this factor get a logarithmic scale.
_SPREAD = 30
_USUAL_SCORE = 100
_MOST_DECADES = 5
_PADDING = 0.06
_Direction = Literal["x", "y"]


def within_reach(score: float) -> float:
    return max(-FARTHEST, min(score, FARTHEST))


def scale_scores(axes: Axes, direction: _Direction, scores: Iterable[float], ticks: int = 6) -> str:
    """Fits an axis to the scores and to 0. Returns what its name must add about the scale.

    A diverged score would press all others into one point. Then the axis is linear only as far as those go.
    """
    values = [0.0, *map(within_reach, scores)]
    sizes = sorted(abs(value) for value in values if value) or [0.0]
    limit = _SPREAD * max(sizes[len(sizes) // 4], _USUAL_SCORE)
    if sizes[-1] <= limit:
        _fit(axes, direction, min(values), max(values), MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        return ""
    linear = _rounded_up(max([_USUAL_SCORE, *(size for size in sizes if size <= limit)]))
    decades = max(math.log10(sizes[-1] / linear), 1)
    set_scale = axes.set_xscale if direction == "x" else axes.set_yscale
    set_scale("symlog", linthresh=linear, linscale=decades)
    farthest = 10.0 ** math.floor(math.log10(sizes[-1]))
    marks = [0, linear, farthest] if ticks > 3 and farthest >= 5 * linear else [0, farthest]
    _fit(axes, direction, min(values), max(values), FixedLocator(sorted({*marks, *(-one for one in marks)})))
    return f"\nlog scale beyond ±{_short(linear)}"


def scale_costs(axes: Axes, costs: Iterable[float], *, from_zero: bool = False) -> str:
    """Fits the x axis to costs, or to the ends of curves. Returns what its name must add about the scale.

    A log scale has no place for a control that costs nothing, so it then begins with a linear piece.
    """
    values = list(costs)
    paid = sorted(filter(None, values)) or [0.0]
    if paid[-1] <= _SPREAD * paid[0]:
        _fit(axes, "x", 0, paid[-1], MaxNLocator(5, steps=[1, 2, 5, 10]))
        return ""
    last = math.ceil(math.log10(paid[-1]))
    first = max(math.floor(math.log10(paid[0])), last - _MOST_DECADES)
    marks = [10.0**power for power in range(first, last + 1)]
    if min(values) >= marks[0] and not from_zero:
        axes.set_xscale("log")
        _fit(axes, "x", marks[0], paid[-1], FixedLocator(marks))
        return " (log scale)"
    axes.set_xscale("symlog", linthresh=marks[0], linscale=0.7)
    _fit(axes, "x", 0, paid[-1], FixedLocator([0, *marks]))
    return f" (log scale from {_short(marks[0])})"


def _fit(axes: Axes, direction: _Direction, low: float, high: float, ticks: Locator) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    transform = axis.get_transform()
    start, end = transform.transform([low, high if high > low else low + 1])
    padding = _PADDING * (end - start)
    limits = transform.inverted().transform([start - padding, end + padding])
    axes.set(**{f"{direction}lim": tuple(limits)})
    axis.set_major_locator(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))


def _rounded_up(size: float) -> float:
    unit = 10.0 ** math.floor(math.log10(size))
    return math.ceil(size / unit) * unit


def _short(value: float) -> str:
    """Writes a tick's value in few characters, such as 0.5, 20k or 1e15."""
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if unit <= abs(value) < 1000 * unit:
            return _short(value / unit) + suffix
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:z.3g}").replace("-", "\N{MINUS SIGN}")
