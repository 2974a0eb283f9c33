"""The chart and the table of a run's visible score over time, which are the agent's own figures."""

from dataclasses import dataclass
from typing import Self

from sciworld_lib.errors import PaperError
from sciworld_lib.records.layout import Record
from sciworld_lib.report.charts import Axis
from sciworld_lib.report.progress import AGENT, Point, Yardstick, points_of

_MOST_SHOWN = 200
_MINUTES_BELOW = 2  # A run of fewer hours is shown in minutes.


@dataclass(frozen=True)
class ProgressView:
    """`points` are spread evenly over all `total`. `dots` has their times and scores for the chart."""

    total: int
    points: list[Point]
    dots: list[tuple[float, float]]
    across: str
    up: str
    x: Axis
    y: Axis

    @classmethod
    def of(cls, record: Record, mode: str) -> Self | None:
        try:
            yardstick = Yardstick.read(record.paper, mode)
        except PaperError:
            return None
        every = [point for point in points_of(record, yardstick) if point.measured_by == AGENT]
        if not every:
            return None
        points = _spread(every)
        has_fni = any(point.fni_train is not None for point in points)
        is_short = points[-1].hours < _MINUTES_BELOW
        dots = [
            (point.hours * 60 if is_short else point.hours, score)
            for point in points
            if (score := point.fni_train if has_fni else _percent(point.bounded_gain)) is not None
        ]
        return cls(
            total=len(every),
            points=points,
            dots=dots,
            across="Minutes" if is_short else "Hours",
            up="Visible FNI" if has_fni else "Visible gain in %",
            x=Axis.over([time for time, _ in dots], 62, 500),
            y=Axis.over([score for _, score in dots], 176, 14),
        )


def _spread(points: list[Point]) -> list[Point]:
    if len(points) <= _MOST_SHOWN:
        return points
    return [points[number * (len(points) - 1) // (_MOST_SHOWN - 1)] for number in range(_MOST_SHOWN)]


def _percent(part: float | None) -> float | None:
    return None if part is None else 100 * part
