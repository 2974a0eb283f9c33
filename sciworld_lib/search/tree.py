"""The search over a tree of plans: pruning, backing up scores, and the way down to the next move."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from sciworld_lib.config.agent import Strategy
from sciworld_lib.config.keys import Positive, key, number, whole
from sciworld_lib.errors import UserError
from sciworld_lib.records.state import EXECUTOR, HANDED_OVER, REFLECTOR, Move, winner
from sciworld_lib.search.policies import Policy

# A node gets no more children once the reflector has given no plan for it so often in a row.
_EMPTY_TRIES = 2
MAX_ALPHA = 10.0
_EXPLORATION = math.sqrt(2)
_LEAST_PRIOR = 1e-6


class Option(NamedTuple):
    """A node as selection sees it. `q` is its mean score, and means nothing until it has `visits`."""

    q: float
    visits: int
    prior: float


def alpha(share_left: float, alpha_max: float = MAX_ALPHA) -> float:
    return min(1 / share_left, alpha_max) if share_left > 0 else alpha_max


def probabilities(
    rule: str, parent: Option, children: list[Option], share_left: float, alpha_max: float = MAX_ALPHA
) -> list[float]:
    """Returns each child's chance. One that has only failed is drawn only where there is no other."""
    hopeful = [child for child in children if child.q > 0 or not child.visits]
    if not hopeful:
        return [1 / len(children)] * len(children)
    weights = dict(zip(hopeful, RULES[rule](parent, hopeful, alpha(share_left, alpha_max)), strict=True))
    total = sum(weights.get(child, 0.0) for child in children)
    return [weights.get(child, 0.0) / total for child in children]


def _value(parent: Option, child: Option) -> float:
    return child.q if child.visits else (parent.q or 1.0) * math.sqrt(max(child.prior, _LEAST_PRIOR))


def _best(values: list[float]) -> list[float]:
    return [float(value == max(values)) for value in values]


def _bavt(parent: Option, children: list[Option], exponent: float) -> list[float]:
    values = [_value(parent, child) for child in children]
    return [(value / max(values)) ** exponent for value in values]


def _uct(parent: Option, children: list[Option], _: float) -> list[float]:
    if not all(child.visits for child in children):
        return _best([-1.0 if child.visits else child.prior for child in children])
    return _best([c.q + _EXPLORATION * math.sqrt(math.log(parent.visits) / c.visits) for c in children])


def _greedy(parent: Option, children: list[Option], _: float) -> list[float]:
    return _best([_value(parent, child) for child in children])


def _random(_: Option, children: list[Option], __: float) -> list[float]:
    return [1.0] * len(children)


RULES: dict[str, Callable[[Option, list[Option], float], list[float]]] = {
    "bavt": _bavt,
    "uct": _uct,
    "greedy": _greedy,
    "random": _random,
}


@dataclass(eq=False)
class Node:
    """A plan in the tree. Its name is the reflector's move and the plan's position in it, as 4.2."""

    name: str
    plan: str
    prior: float
    parent: "Node | None" = field(repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    candidates: list[Move] = field(default_factory=list)
    is_evaluated: bool = False
    is_pruned: bool = False
    q: float = 0.0
    visits: int = 0
    empty_tries: int = 0

    @property
    def score(self) -> float:
        return max((candidate.score for candidate in self.candidates), default=0.0)

    @property
    def live(self) -> list["Node"]:
        return [child for child in self.children if not child.is_pruned]

    @property
    def option(self) -> Option:
        return Option(self.q, self.visits, self.prior)

    def lineage(self) -> Iterator["Node"]:
        """Yields the node and then its ancestors."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    @property
    def files(self) -> int:
        """Returns its best candidate, or if none works that of the nearest ancestor which has one."""
        working = (winner(node.candidates) for node in self.lineage())
        return next((best.number for best in working if best), HANDED_OVER)


# The default is stored as no value, so that a run has the same pins whether or not the file spells it out.
_AlphaMax = Annotated[
    float,
    number(
        "a number, 0 or more, such as 3",
        minimum=0,
        read=lambda value, _: None if value == MAX_ALPHA else value,
    ),
]


class Tree(Policy):
    rank = 3
    has_reflector = True

    @dataclass(frozen=True)
    class Options:
        m: Annotated[int, whole(minimum=1, maximum=20)] = key("The children of a node.", 3)
        delta: Annotated[float, number("a number from 0 to 1, such as 0.05", minimum=0, maximum=1)] = key(
            "A child that scores more than this below its parent's mean is pruned. 0 prunes nothing.", 0.05
        )
        selection: Literal["bavt", "uct", "greedy", "random"] = key("The rule that picks a child.", "bavt")
        repeats: Positive = key("Candidates made from each plan. The node takes the best.", 1)
        alpha_max: _AlphaMax | None = key(
            "The most that the exponent of `bavt` grows to as the budget is spent.", None, usual="`10`"
        )

        def __post_init__(self) -> None:
            if self.alpha_max is not None and self.selection != "bavt":
                raise UserError(f"alpha_max is set, but the selection {self.selection} has no use for it.")

    def __init__(self, strategy: Strategy, moves: list[Move]) -> None:
        super().__init__(strategy, moves)
        # This node is above the root, so that drafting the root's plan is an expansion like any other.
        self.top = Node("", "", 1.0, None, is_evaluated=True)
        self.nodes = {"": self.top}
        for move in moves:
            if move.role == REFLECTOR:
                self._expand(self.nodes[move.node], move)
            else:
                self._evaluate(self.nodes[move.node], move)

    def next_moves(self, seed: int, share_left: float, turns_left: int) -> list[Move]:
        move = len(self.moves) + 1
        node = next((n for n in self.nodes.values() if n.candidates and not n.is_evaluated), None)
        # A plan that no turn is left to run would only cost money.
        node = node or self._descend(random.Random(f"{seed}/{move}"), share_left, may_plan=turns_left > 1)
        if node is None:
            return []
        if node.is_evaluated:
            return [Move(move, REFLECTOR, node.files, node.name, self._wanted(node))]
        assert node.parent
        return [Move(move, EXECUTOR, node.parent.files, node.name)]

    def starts(self) -> set[int]:
        return {node.files for node in self.nodes.values() if not node.is_pruned}

    def verdict(self, candidate: Move) -> str:
        if not candidate.score:
            return "failed"
        return "pruned" if self.nodes[candidate.node].is_pruned else "kept"

    def plan(self, move: Move) -> str:
        return self.nodes[move.node].plan

    def _expand(self, node: Node, move: Move) -> None:
        node.empty_tries = 0 if move.plans else node.empty_tries + 1
        for place, plan in enumerate(move.plans, 1):
            child = Node(f"{move.number}.{place}", plan["plan"], plan["prior"], node)
            node.children.append(self.nodes.setdefault(child.name, child))

    def _evaluate(self, node: Node, move: Move) -> None:
        node.candidates.append(move)
        if len(node.candidates) < self.options.repeats:
            return
        assert node.parent
        node.is_evaluated = True
        node.is_pruned = self.options.delta > 0 and node.score < node.parent.q - self.options.delta
        if node.is_pruned:
            return
        for above in node.lineage():
            above.q += (node.score - above.q) / (above.visits + 1)
            above.visits += 1

    def _wanted(self, node: Node) -> int:
        if node.empty_tries >= _EMPTY_TRIES:
            return 0
        most: int = 1 if node is self.top else self.options.m
        return most - len(node.live)

    def _descend(self, draws: random.Random, share_left: float, *, may_plan: bool) -> Node | None:
        """Goes down to a node that is to be run or to be planned for, if there is one."""
        # A node is `unrun` if it or a descendant has yet to run, and open if either has any work left.
        unrun: set[Node] = set()
        open_: set[Node] = set()
        for node in reversed(self.nodes.values()):
            if not node.is_evaluated or unrun.intersection(node.live):
                unrun.add(node)
            if node in unrun or open_.intersection(node.live) or (may_plan and self._wanted(node)):
                open_.add(node)
        alpha_max = MAX_ALPHA if self.options.alpha_max is None else self.options.alpha_max
        node = self.top
        if node not in open_:
            return None
        while node.is_evaluated and (node in unrun or not self._wanted(node)):
            children = [child for child in node.live if child in open_]
            options = [child.option for child in children]
            weights = probabilities(self.options.selection, node.option, options, share_left, alpha_max)
            (node,) = draws.choices(children, weights)
        return node
