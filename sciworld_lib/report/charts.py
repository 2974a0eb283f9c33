"""The geometry of the report's charts, which its templates draw as SVG."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

_TICKS = 5
# With so many values, the outermost are drawn at the edge and don't stretch the axis.
_MANY, _TRIMMED = 20, 0.03


@dataclass(frozen=True)
class Axis:
    """Round ticks from `low` to `high`, which lie at the pixels `start` and `end`."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def over(cls, values: list[float], start: float, end: float, *, is_trimmed: bool = False) -> Self:
        """It always has 0, which is the paper's own method."""
        ordered = sorted(values)
        cut = math.ceil(len(ordered) * _TRIMMED) if is_trimmed and len(ordered) >= _MANY else 0
        kept = [0.0, *ordered[cut : len(ordered) - cut]]
        rough = max(max(kept) / _TICKS - min(kept) / _TICKS, 1e-6) if any(kept) else 1 / _TICKS
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
        low, high = math.floor(min(kept) / step), math.ceil(max(kept) / step)
        return cls(low * step, max(high, low + 1) * step, step, start, end)

    @property
    def ticks(self) -> list[float]:
        return [
            self.low + index * self.step for index in range(round((self.high - self.low) / self.step) + 1)
        ]

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def at(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class Point(NamedTuple):
    x: float
    y: float
    agent: str
    label: str
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Scatter:
    points: list[Point]
    x: Axis
    y: Axis

    @classmethod
    def of(cls, points: list[Point], *, is_square: bool = False) -> Self:
        xs = [point.x for point in points]
        ys = [value for point in points for value in (point.y, point.low, point.high) if value is not None]
        if is_square:
            xs = ys = xs + ys
        x, y = Axis.over(xs, 62, 500, is_trimmed=is_square), Axis.over(ys, 276, 14, is_trimmed=is_square)
        return cls(points, x, y)

    def is_outside(self, point: Point) -> bool:
        return not (self.x.holds(point.x) and self.y.holds(point.y))


def shade(value: float, full: float) -> str:
    """A class from `down5` through `up0` to `up5`, the last of which begins at `full`."""
    return f"{'up' if value >= 0 else 'down'}{math.ceil(min(abs(value) / full, 1) * 5 - 1e-9)}"
