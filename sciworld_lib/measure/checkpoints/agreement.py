"""Whether a measurement bears out what the agent got at one of its evaluations."""

import math

from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.scoring.comparison import compare
from sciworld_lib.scoring.scores import Choice, parse_scores
from sciworld_lib.tasks.sources.source import Source


def has_agents_values(record: Record, state: State, number: int) -> bool:
    """Tells whether the state's visible measurement has the values that the agent got at that evaluation."""
    anchor = Source(record.paper.source).anchor(("train",))
    choice = Choice(**state.rows) if state.rows else Choice()
    cells = compare(anchor, "train", parse_scores(state.scores("train") or {}), choice)["rows"]
    theirs = state.progress[number - 1]["values"]
    return len(cells) == len(theirs) and all(map(_is_same, (cell["run"] for cell in cells), theirs))


def _is_same(one: float | None, other: float | None) -> bool:
    return one is other if one is None or other is None else math.isclose(one, other, rel_tol=1e-9)
