"""What a search asks of a strategy. A policy is made anew from the journal's moves, and keeps no state."""

from abc import ABC, abstractmethod

from sciworld_lib.config.agent import Strategy
from sciworld_lib.config.plugins import Registry, Search
from sciworld_lib.records.state import Move, State


class Single(Search):
    """Stands for one conversation until the agent is done, which has no moves and needs no policy."""

    rank = 1
    is_search = False


class Policy(Search, ABC):
    """Decides a search's next moves. `moves` are those that have ended, in order."""

    def __init__(self, strategy: Strategy, moves: list[Move]) -> None:
        self.options = type(self).Options(**strategy.options)
        self.moves = moves

    @property
    def workers(self) -> int:
        """Returns the most moves that it asks for at once. Each needs a workspace of its own."""
        return 1

    @abstractmethod
    def next_moves(self, seed: int, share_left: float, turns_left: int) -> list[Move]:
        """Returns the moves to work on side by side, or none if the search has nowhere to go."""

    @abstractmethod
    def starts(self) -> set[int]:
        """Returns the candidates from whose files a later move may begin. The others' may be removed."""

    @abstractmethod
    def verdict(self, candidate: Move) -> str:
        """Says in a word what became of a candidate."""

    def plan(self, move: Move) -> str:
        """Returns the plan that an executor's move is to carry out, if it has one."""
        return ""


POLICIES: Registry[type[Policy]] = Registry("sciworld.strategies", "strategy")


def policy_of(strategy: Strategy, state: State) -> Policy:
    return POLICIES[strategy.name](strategy, [move for move in state.moves.values() if move.is_ended])
