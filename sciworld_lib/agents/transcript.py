"""A turn's entries: those in its CLI's own events, and those that only the gateway saw, as of a sub-agent."""

import json
import re
import shlex
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Entry

MAX_TRAJECTORY = 4 * 2**30
# Codex's newer models write JavaScript that calls the tools.
_TOOL_IN_SCRIPT = re.compile(r"tools\.(\w+)")
_COMMAND_IN_SCRIPT = re.compile(r'exec_command\(\s*\{\s*"?cmd"?:\s*("(?:[^"\\]|\\.)*")\s*[,}]')


def reached(record: Record, number: int) -> int:
    """Returns how far the CLI's own events have got, in bytes."""
    events = record.trajectory(number)
    return events.stat().st_size if events.exists() else 0


def keep_seen(
    record: Record, number: int, entries: list[Entry], mask: Mask, after: int | None = None
) -> None:
    """Stores a request's entries. They stand `after` so much of the CLI's own events, by default all."""
    line = {"after": reached(record, number) if after is None else after, "steps": entries}
    with record.seen(number).open("ab") as file:
        if entries and file.tell() < MAX_TRAJECTORY:
            file.write(mask(json.dumps(line).encode()) + b"\n")


def turn_entries(record: Record, number: int, cli: str) -> Iterator[Entry]:
    """Yields the turn in order. It is read as needed, since a trajectory can have hundreds of megabytes."""
    with suppress(FileNotFoundError):
        yield Entry("prompt", record.turn_prompt(number).read_text("utf-8"), f"Turn {number}: the prompt")
    lacking = _lacking(record, number, cli)
    after, waiting = next(lacking, (0, None))
    for position, entry in _own_entries(record, number, cli):
        while waiting and after <= position:
            yield waiting
            after, waiting = next(lacking, (0, None))
        yield entry
    if waiting:
        yield waiting
    yield from (entry for _, entry in lacking)


def last_message(record: Record, state: State) -> str:
    """Returns the last thing that the agent said in its research, or "" if it has said nothing."""
    assert state.setup
    cli = state.setup["run"]["agent"]
    # The gateway also sees a CLI's sub-agents and titles. Of a program, it alone sees the model's words.
    is_cli = ADAPTERS[cli].is_model_cli
    for turn in reversed([turn for turn in state.turns.values() if turn.phase == "main"]):
        entries = _own_entries(record, turn.number, cli) if is_cli else _seen_entries(record, turn.number)
        texts = (entry.text for _, entry in entries if entry.kind == "text" and entry.text.strip())
        if last := deque(texts, maxlen=1):
            return last[0]
    return ""


def _own_entries(record: Record, number: int, cli: str) -> Iterator[tuple[int, Entry]]:
    adapter = ADAPTERS[cli]
    # The gateway sees no calls where a model writes them as plain text.
    has_seen_calls = any(entry.kind == "call" for _, entry in _seen_entries(record, number))
    outlined = adapter.outlined_calls if has_seen_calls else ()
    for position, event in _events(record.trajectory(number)):
        yield from ((position, entry) for entry in adapter.entries(event) if entry.name not in outlined)


def _seen_entries(record: Record, number: int) -> Iterator[tuple[int, Entry]]:
    for _, line in _events(record.seen(number)):
        yield from ((line["after"], Entry(*fields)) for fields in line["steps"])


def _lacking(record: Record, number: int, cli: str) -> Iterator[tuple[int, Entry]]:
    """Yields what the gateway saw and the CLI's own events lack, each with its place among those."""
    if not record.seen(number).exists():
        return
    shown = _Shown(entry for _, entry in _own_entries(record, number, cli))
    seen = enumerate(_seen_entries(record, number))
    # Some servers use an id again, so ids decide only among the calls that no text has matched.
    unmatched = {place for place, (_, entry) in seen if entry.kind != "result" and not shown.take_text(entry)}
    # A CLI that is killed may have shown a call and not yet its result.
    unanswered = shown.unanswered
    for place, (after, entry) in enumerate(_seen_entries(record, number)):
        if entry.kind == "result" and unanswered[entry.id] > 0:
            unanswered[entry.id] -= 1
            yield after, entry
        elif place in unmatched and not shown.take_id(entry):
            if entry.kind == "call":
                unanswered[entry.id] += 1
            yield after, entry


class _Shown:
    """The entries in a CLI's own events, as hashes. Each stands for one entry that the gateway saw."""

    def __init__(self, entries: Iterator[Entry]) -> None:
        self._ids_of_text: dict[int, list[int]] = {}
        self._ids: Counter[int] = Counter()
        self.unanswered: Counter[str] = Counter()
        for entry in entries:
            self.unanswered[entry.id] += {"call": 1, "result": -1}.get(entry.kind, 0)
            if entry.kind != "result":
                identity = hash((entry.name, entry.id))
                self._ids_of_text.setdefault(_mark(entry.kind, _unwrapped(entry)), []).append(identity)
                self._ids[identity] += 1

    def take_text(self, entry: Entry) -> bool:
        needed = Counter(_mark(entry.kind, text) for text in _commands_of_script(entry) or [entry.text])
        if any(len(self._ids_of_text.get(mark, ())) < count for mark, count in needed.items()):
            return False
        for mark in needed.elements():
            self._ids[self._ids_of_text[mark].pop()] -= 1
        return True

    def take_id(self, entry: Entry) -> bool:
        """Matches a call by its id, since a CLI may show other arguments, as with defaults filled in."""
        identity = hash((entry.name, entry.id))
        if entry.kind != "call" or not self._ids[identity]:
            return False
        self._ids[identity] -= 1
        return True


def _mark(kind: str, text: str) -> int:
    return hash((kind, "".join(text.split())))


def _unwrapped(entry: Entry) -> str:
    """Returns the entry's text, without the shell's command line that Codex puts around a command."""
    if entry.kind == "call" and entry.name == "shell":
        with suppress(ValueError, IndexError):
            return shlex.split(entry.text)[2]
    return entry.text


def _commands_of_script(entry: Entry) -> list[str]:
    """Returns the commands that a Codex script spells out, or none if it does anything else too."""
    if entry.kind != "call" or entry.name != "exec":
        return []
    tools = [name for name in _TOOL_IN_SCRIPT.findall(entry.text) if name != "write_stdin"]
    literals = _COMMAND_IN_SCRIPT.findall(entry.text)
    with suppress(ValueError):
        return list(map(json.loads, literals)) if len(literals) == len(tools) else []
    return []


def _events(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each event of a file with the position of its line."""
    position = 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(guarded.Refused):
                yield position, guarded.parse_object(line, "the event")
            position += len(line)
