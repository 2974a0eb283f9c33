"""A turn's prompt and raw events as steps that are the same for every CLI."""

from collections.abc import Iterator
from contextlib import suppress

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.agents.base import Step
from sciworld_lib.files import guarded
from sciworld_lib.records.layout import Record


def turn_steps(record: Record, number: int, cli: str) -> Iterator[Step]:
    """Read as they are needed, since a trajectory can have hundreds of megabytes."""
    with suppress(FileNotFoundError):
        yield Step("prompt", record.turn_prompt(number).read_text("utf-8"), f"Turn {number}: the prompt")
    with suppress(FileNotFoundError), record.trajectory(number).open("rb") as file:
        for line in file:
            with suppress(guarded.Refused):
                yield from ADAPTERS[cli].steps(guarded.parse_object(line, "the event"))
