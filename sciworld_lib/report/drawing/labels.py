"""Puts a name beside each point of a scatter plot, where it covers no point and no other name."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

from sciworld_lib.report.drawing.page import PIXELS, SMALL_TYPE, width_of

# These lengths are in pixels.
_STEP = 2 * PIXELS
_MARKER = 6 * PIXELS  # A marker with its ring reaches this far from its point.
_SPACE = 1.2 * PIXELS
_BESIDE = 10 * PIXELS  # A name that is farther from its point gets a line to it.
# A name would rather lie this much farther away than cross a line, or lie nearer to another point.
_CROSSING = 14 * PIXELS
_MISLEADING = 10 * PIXELS
_NEVER = 1e9
_CROWDED = 16 * PIXELS
_MOST_CROWDED = 3
# A scatter plot has room for names that are this wide, in points: each of them, and all together.
_WIDEST_NAME = 110
_ALL_NAMES = 1000
_Array = NDArray[np.float64]


class _Places:
    """Every place within the axes at which a box of one size could lie."""

    def __init__(self, within: Bbox, size: Bbox) -> None:
        self._half_width = size.width / 2 + _SPACE
        self._half_height = size.height / 2 + _SPACE
        self.x = np.arange(within.x0 + self._half_width, within.x1 - self._half_width, _STEP)[:, None]
        self.y = np.arange(within.y0 + self._half_height, within.y1 - self._half_height, _STEP)[None, :]

    def distance_to(self, box: Bbox) -> _Array:
        across = np.maximum(abs(self.x - (box.x0 + box.x1) / 2) - self._half_width - abs(box.width) / 2, 0)
        up = np.maximum(abs(self.y - (box.y0 + box.y1) / 2) - self._half_height - abs(box.height) / 2, 0)
        return np.asarray(np.hypot(across, up))

    def reach_from(self, spot: Bbox) -> tuple[_Array, _Array]:
        """Returns how far across and up the shortest line from a point to each place goes."""
        across = np.clip(spot.x0, self.x - self._half_width, self.x + self._half_width) - spot.x0
        up = np.clip(spot.y0, self.y - self._half_height, self.y + self._half_height) - spot.y0
        return across, up


def has_room(axes: Axes, names: Sequence[str], points: Sequence[tuple[float, float]]) -> bool:
    """Says whether a reader could tell whose each name is. Otherwise numbers and a legend serve better."""
    pixels = axes.transData.transform(points)
    neighbours = (np.linalg.norm(pixels[:, None] - pixels, axis=2) < _CROWDED).sum(axis=1) - 1
    widths = list(map(width_of, names))
    is_crowded = np.count_nonzero(neighbours) > _MOST_CROWDED
    return not is_crowded and max(widths) <= _WIDEST_NAME and sum(widths) <= _ALL_NAMES


def label_points(
    axes: Axes, names: Sequence[str], points: Sequence[tuple[float, float]], lines: Sequence[Bbox]
) -> None:
    """Labels the points once the axes are laid out. `lines` are boxes, in data, that a name should avoid."""
    spots = [Bbox([pixel, pixel]) for pixel in axes.transData.transform(points)]
    crossed = [line.transformed(axes.transData) for line in lines]
    taken = [spot.padded(_MARKER - _SPACE) for spot in spots]
    to_data = axes.transData.inverted()
    for name, point, spot in zip(names, points, spots, strict=True):
        label = axes.text(*point, name, fontsize=SMALL_TYPE, ha="center", va="center", zorder=5)
        label.set_bbox({"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.3})
        places = _Places(axes.bbox, label.get_window_extent())
        centre, needs_line = _best_place(places, spot, spots, taken, crossed)
        label.set_position(tuple(to_data.transform(centre)))
        box = label.get_window_extent()
        taken.append(box.padded(_SPACE))
        if needs_line:
            ends = np.array([spot.p0, np.clip(spot.p0, box.p0, box.p1)])
            axes.plot(*to_data.transform(ends).T, color="black", linewidth=0.4, zorder=3)
            crossed.append(Bbox(ends))


def _best_place(
    places: _Places, spot: Bbox, spots: list[Bbox], taken: list[Bbox], crossed: list[Bbox]
) -> tuple[tuple[float, float], bool]:
    """Returns the centre of the best place, and whether a reader needs a line to tell whose name is there."""
    distance = places.distance_to(spot)
    is_misleading = np.zeros(distance.shape, bool)
    for other in spots:
        if other is not spot:
            is_misleading |= places.distance_to(other) < distance + 3 * _SPACE
    # Of equal places, the one that is level with the point or centred on it reads best.
    askew = np.minimum(abs(places.x - spot.x0), abs(places.y - spot.y0))
    cost = distance + askew / 4 + _MISLEADING * is_misleading
    cost += _NEVER * sum(places.distance_to(box) == 0 for box in taken)
    cost += _CROSSING * sum(places.distance_to(box) == 0 for box in crossed)
    needs_line = (distance > _BESIDE) | is_misleading
    cost += needs_line * _line_costs(places, spot, taken)
    column, row = np.unravel_index(cost.argmin(), cost.shape)
    return (places.x[column, 0], places.y[0, row]), bool(needs_line[column, row])


def _line_costs(places: _Places, spot: Bbox, taken: list[Bbox]) -> _Array:
    """A line to a name should be long enough to see, lie along no interval, and run through nothing."""
    across, up = places.reach_from(spot)
    cost = 2.0 * _CROSSING * ((abs(across) < _MARKER) | (np.hypot(across, up) < _BESIDE))
    for box in taken:
        if not box.contains(*spot.p0):
            for share in np.linspace(0.2, 1, 5):
                cost += _CROSSING * (
                    (abs(spot.x0 + share * across - (box.x0 + box.x1) / 2) < box.width / 2)
                    & (abs(spot.y0 + share * up - (box.y0 + box.y1) / 2) < box.height / 2)
                )
    return np.asarray(cost)
