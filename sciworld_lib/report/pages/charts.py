"""The geometry of the small charts on a run's page, which its templates draw as SVG."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from sciworld_lib.config.agent import Strategy
from sciworld_lib.records.state import Move, State, winner
from sciworld_lib.search.policies import Policy, policy_of
from sciworld_lib.search.tree import Tree
from sciworld_lib.text import one_line

_TICKS = 5
# The grid of a search's tree, in pixels.
_COLUMN = 84
_ROW = 30
_MARGIN = 40


@dataclass(frozen=True)
class Axis:
    """Round ticks from `low` to `high`, which lie at the pixels `start` and `end`."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def over(cls, values: list[float], start: float, end: float) -> Self:
        """Makes an axis for the values. It always includes 0, which is the paper's own method."""
        kept = [0.0, *values]
        rough = max(max(kept) / _TICKS - min(kept) / _TICKS, 1e-6) if any(kept) else 1 / _TICKS
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
        low = math.floor(min(kept) / step)
        high = max(math.ceil(max(kept) / step), low + 1)
        return cls(low * step, high * step, step, start, end)

    @property
    def ticks(self) -> list[float]:
        return [
            self.low + index * self.step for index in range(round((self.high - self.low) / self.step) + 1)
        ]

    def at(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class Box(NamedTuple):
    """A node in the figure of a search. `kind` is won, kept, reverted, pruned, failed or unrun."""

    name: str
    parent: str
    kind: str
    label: str
    text: str


@dataclass(frozen=True)
class SearchView:
    """A search's two figures: its tree, and its best score against the budget spent."""

    strategy: Strategy
    moves: list[Move]
    verdicts: dict[int, str]
    plans: dict[int, str]
    boxes: list[Box]
    places: dict[str, tuple[int, int]]
    x: Axis
    y: Axis

    @classmethod
    def of(cls, strategy: Strategy, state: State) -> Self | None:
        policy = policy_of(strategy, state)
        if not policy.moves:
            return None
        candidates = [move for move in policy.moves if move.is_candidate]
        best = winner(policy.moves)
        verdicts = {move.number: "won" if move is best else policy.verdict(move) for move in candidates}
        boxes = _boxes(policy, verdicts)
        x = Axis.over([100, *(100 * move.spent for move in policy.moves)], 62, 500)
        plans = {move.number: policy.plan(move) for move in candidates}
        return cls(strategy, policy.moves, verdicts, plans, boxes, _places(boxes), x, Axis.over([1], 276, 14))

    @property
    def size(self) -> tuple[int, int]:
        xs, ys = zip((0, 0), *self.places.values(), strict=True)
        return max(xs) + _MARGIN, max(ys) + _ROW

    @property
    def best_so_far(self) -> str:
        """Draws the best score after each move, as an SVG path in steps."""
        bests = itertools.accumulate((move.score for move in self.moves), max)
        steps = (
            f"H{self.x.at(100 * m.spent)}V{self.y.at(b)}" for m, b in zip(self.moves, bests, strict=True)
        )
        return f"M{self.x.start} {self.y.start}{''.join(steps)}"


def _boxes(policy: Policy, verdicts: dict[int, str]) -> list[Box]:
    def box(name: str, parent: str, move: Move | None, text: str) -> Box:
        if not move:
            return Box(name, parent, "unrun", name, one_line(text, 300))
        return Box(name, parent, verdicts[move.number], f"{move.score:.3f}", one_line(text, 300))

    if not isinstance(policy, Tree):
        return [box(str(move.number), str(move.start or ""), move, move.summary) for move in policy.moves]
    return [
        box(node.name, node.parent.name, max(node.candidates, key=lambda m: m.score, default=None), node.plan)
        for node in policy.nodes.values()
        if node.parent
    ]


def _places(boxes: list[Box]) -> dict[str, tuple[int, int]]:
    """Gives each box its pixels. Depth runs to the right, and a box shares its row with its first child."""
    children: dict[str, list[str]] = {}
    for box in boxes:
        children.setdefault(box.parent, []).append(box.name)
    places = {}
    row = 0
    waiting = [(name, 0) for name in reversed(children.get("", []))]
    while waiting:
        name, depth = waiting.pop()
        places[name] = (_MARGIN + depth * _COLUMN, _ROW // 2 + row * _ROW)
        if name not in children:
            row += 1
        waiting += ((child, depth + 1) for child in reversed(children.get(name, [])))
    return places
