"""Compares a run's scores_test.json and result.json with its journal, from which they were written."""

from collections.abc import Iterator
from typing import Any

from sciworld_lib.records import journal
from sciworld_lib.records.layout import VIEWS, Record
from sciworld_lib.report.evaluation import whole_result
from sciworld_lib.scoring.noise import is_same
from sciworld_lib.scoring.scores import parse_scores
from sciworld_lib.text import count

# These say how the file came about, and nothing of the run's result.
_NO_RESULT = ("checksum", "format", "basis", "pinned")
# The tables copy these, and no text in them names a folder.
_COMPARED_WHOLE = ("progress", "coefficients")


def score_difference(stored: dict[str, Any], record: Record) -> str:
    """The file may have any measurement in the journal, since adopting a later one leaves it as it is."""
    state = journal.read_state(record.journal)
    events = journal.events(record.journal)
    first = (one["scores"] for one in events if one["event"] == "measured" and one["split"] == "test")
    later = (event["scores"].get("test") for event in state.rescored)
    known = [parse_scores(document or {}) for document in (state.scores("test"), *first, *later)]
    found = parse_scores(stored)
    if found in known:
        return ""
    cell = next(cell for cell in found | known[0] if found.get(cell) != known[0].get(cell))
    return (
        f"its {VIEWS['test']} has {found.get(cell)} for {cell.metric} of {cell.method} in {cell.experiment}, "
        f"and its journal has {known[0].get(cell)}"
    )


def result_difference(stored: dict[str, Any], record: Record) -> str:
    """Compares the numbers, outcome, flags and progress. Other texts may name the author's folders."""
    found = dict(_facts(stored))
    for name, due in _facts(dict(whole_result(record))):
        value = found.get(name, due)
        are_numbers = isinstance(value, int | float) and isinstance(due, int | float)
        if not (is_same(value, due) if are_numbers else value == due):
            return f"its {VIEWS['evaluate']} has {value} for {name}, and its journal gives {due}"
    return ""


def _facts(result: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in result.items():
        if key in ("outcome", "flags"):
            yield key, value
        elif key in _COMPARED_WHOLE:
            yield from _every_part(key, value)
        elif key not in _NO_RESULT:
            yield from _numbers(key, value)


def _every_part(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the shape of a value and all that lies below it, so that no part can be added or left out."""
    if isinstance(value, dict):
        yield name, sorted(value)
        for key, inner in value.items():
            yield from _every_part(f"{name}.{key}", inner)
    elif isinstance(value, list):
        yield name, count(len(value), "item")
        for place, inner in enumerate(value):
            yield from _every_part(f"{name}.{place}", inner)
    else:
        yield name, value


def _numbers(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields each number and each null below a value, with its path."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(f"{name}.{key}", inner)
    elif not isinstance(value, str):
        yield name, value
