"""What a journal says of a run's checkpoints: which one stands for a point, and how far each has come.

A checkpoint has the number of its visible evaluation, or in a search that of its candidate. No run is tied
to its points. They are looked up in the journal each time, so changing them disturbs no run.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sciworld_lib.config.budget import Point
from sciworld_lib.records import events
from sciworld_lib.records.state import State, winner
from sciworld_lib.records.turns import Usage

OWN = 0  # In place of a checkpoint's number, this stands for the run's own snapshot.

# These say what stands for a point.
CHECKPOINT = "checkpoint"
FINAL = "final"
HANDED_OVER = "handed_over"
NO_CANDIDATE = "no_candidate"
NOT_KEPT = "not_kept"
NOT_COUNTED = "not_counted"


class Standing(NamedTuple):
    """What stands for a point. Only a checkpoint has a `number`, and what the run had `used` by then."""

    kind: str
    number: int = 0
    used: events.Used | None = None


def used_so_far(state: State) -> events.Used:
    """Returns what the agent has used for its research, which leaves out its reflection."""
    turns = [turn for turn in state.turns.values() if turn.phase == "main"]
    usage = sum((turn.usage for turn in turns), Usage())
    seconds = sum(turn.seconds for turn in turns) + sum(move.seconds for move in state.moves.values())
    return {"usd": usage.usd, "tokens": usage.tokens, "seconds": round(seconds, 3)}


def amount_of(used: events.Used, kind: str) -> float | None:
    return {"usd": used["usd"], "tokens": used["tokens"], "hours": used["seconds"] / 3600}[kind]


def is_within(used: events.Used, point: Point) -> bool:
    amount = amount_of(used, point.kind)
    return amount is not None and amount <= point.amount


def standing_at(state: State, point: Point) -> Standing:
    """Finds what stands for the point. While the agent works, that is what would if it evaluated no more."""
    total = used_so_far(state)
    if state.is_complete("main") and is_within(total, point):
        return Standing(FINAL)
    found = _in_a_search(state, point) if state.moves else _in_a_conversation(state, point)
    # Once a cost is unknown, so is the moment at which the run passed the point.
    is_passed = any(_is_beyond(used, point) for used in (total, *_marks(state)))
    return Standing(NOT_COUNTED) if amount_of(total, point.kind) is None and not is_passed else found


def needed(state: State, points: list[Point]) -> set[int]:
    """Returns the checkpoints that stand for any of the points."""
    standings = (standing_at(state, point) for point in points)
    return {standing.number for standing in standings if standing.kind == CHECKPOINT}


def _is_beyond(used: events.Used, point: Point) -> bool:
    return (amount_of(used, point.kind) or 0) > point.amount


def _marks(state: State) -> list[events.Used]:
    return [*state.progress, *(move.used for move in state.moves.values() if move.used)]


def _in_a_conversation(state: State, point: Point) -> Standing:
    for number in range(len(state.progress), 0, -1):
        if is_within(state.progress[number - 1], point):
            return Standing(CHECKPOINT, number, state.progress[number - 1])
    return Standing(HANDED_OVER)


def _in_a_search(state: State, point: Point) -> Standing:
    """A search that was stopped at the point would have handed in its best candidate, and not its last."""
    ended = [move for move in state.moves.values() if move.is_ended]
    last = max((move.number for move in ended if move.used and is_within(move.used, point)), default=0)
    # A move has no `used` if the sweep had no checkpoints then.
    if any(not move.used for move in ended if move.number == last + 1):
        return Standing(NOT_KEPT)
    candidates = [move for move in ended if move.number <= last and move.is_candidate]
    if best := winner(candidates):
        return Standing(CHECKPOINT, best.number, best.used)
    return Standing(NO_CANDIDATE if candidates else HANDED_OVER)


class Checkpoints:
    """The checkpoints of a run, by their numbers. Of two events about one thing, the later stands."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.kept: dict[int, events.CheckpointKept] = {}
        self.packed: events.CheckpointsPacked | None = None
        self.measured: dict[int, dict[str, events.Measured]] = {}
        self.ended: dict[int, events.CheckpointEnded] = {}
        self.tries: Counter[str] = Counter()
        for event in state.checkpoint_events:
            match event["event"]:
                case "checkpoint_kept":
                    self.kept[event["number"]] = event
                case "checkpoints_packed":
                    self.packed = event
                case "checkpoint_tried":
                    self.tries[event["work"]] += 1
                case "checkpoint_measured":
                    splits = self.measured.setdefault(event["number"], {})
                    splits[event["measured"]["split"]] = event["measured"]
                case "checkpoint_ended":
                    self.ended[event["number"]] = event

    def measured_as(self, number: int) -> int | None:
        """Returns the checkpoint whose measurement serves for this one, if its files were packed."""
        return self.packed["measured_as"].get(str(number)) if self.packed else None

    @property
    def distinct(self) -> list[int]:
        """Lists the checkpoints that have a measurement of their own."""
        return sorted(set(self.packed["measured_as"].values()) - {OWN}) if self.packed else []

    @property
    def findings(self) -> list[events.Finding]:
        """Lists the findings of all checkpoints. The place of each ends with its checkpoint."""
        return [
            {**finding, "place": f"{finding['place']} (checkpoint {number})"}
            for number in self.distinct
            for finding in self.as_run(number).findings
        ]

    def as_run(self, number: int) -> State:
        """Returns the state that the run would have if it had been frozen at this checkpoint."""
        state = self._state
        assert state.frozen
        turns = {turn.number: turn for turn in state.turns.values() if turn.phase == "main"}
        if state.moves:
            turns = {key: turn for key, turn in turns.items() if turn.move <= number}
        else:
            turns = {key: turn for key, turn in turns.items() if key <= state.progress[number - 1]["turn"]}
        findings = self.ended[number]["findings"] if number in self.ended else []
        return replace(
            state,
            turns=turns,
            frozen={**state.frozen, "is_unchanged": False},
            measured=self.measured.get(number, {}),
            audited={"event": "audited", "findings": findings},
            rescored=[],
        )
