"""The append-only journal, the single truth about a run."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.event_checks import DECLARED, is_well_formed
from sciworld_lib.records.events import Event
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.migration import migrated
from sciworld_lib.records.state import State

_PART_OF_A_VALUE = re.compile(r"[\w.+\\-]*\s*")


def events(path: Path) -> Iterator[Event]:
    """Yields the events that can be read. Only `read_state` tells of the lines that can't."""
    return (event for _, event in _numbered_events(path) if event)


def read_state(path: Path) -> State:
    """Adds up the events. A line that makes no sense is left out, and named in the state's `damage`."""
    state = State()
    for number, event in _numbered_events(path):
        if not event or not state.took(event):
            state.damage = state.damage or f"line {number} of its journal is garbled"
    return state


def _numbered_events(path: Path) -> Iterator[tuple[int, Event | None]]:
    """Yields each line's number with its migrated event, or with None if it is garbled.

    It passes over the events of a later release, and a line that a kill or a full disk cut short.
    """
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            event = json.loads(line)
        except (ValueError, RecursionError) as error:
            if not _is_cut_short(line, error):
                yield number, None
            continue
        if not isinstance(event, dict) or not isinstance(event.get("event"), str):
            yield number, None
        elif event["event"] in DECLARED:
            yield number, _checked(event)


def _checked(stored: Any) -> Event | None:
    try:
        return migrated(stored) if is_well_formed(stored) else None
    except KeyError:
        return None


def _is_cut_short(line: bytes, error: Exception) -> bool:
    # A node that dies can leave zeros in place of what it had not synced.
    if not line.strip() or b"\0" in line:
        return True
    if not line.startswith(b"{") or not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or bool(_PART_OF_A_VALUE.fullmatch(error.doc[error.pos :]))


def is_in_use(paper_folder: PaperFolder) -> bool:
    """Tells whether any run of the paper has begun."""
    return any(read_state(record.journal).has_begun for record in paper_folder.every_record())


def size(path: Path | str) -> int:
    """Returns a journal's size. It grows with every event, and so tells whether a view is current."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


class Journal:
    """A journal that the holder of its lease has open for appending. `state` follows every append."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.state = patiently(lambda: read_state(path))

    def append(self, event: Event, *, is_synced: bool = True) -> None:
        """Writes an event. One that is not synced outlives a kill, but perhaps not a crash of the node."""
        dated = cast(Event, {"event": event["event"], "time": round(time.time(), 3), **event})
        line = json.dumps(dated).encode() + b"\n"
        start = patiently(lambda: size(self._path))
        patiently(lambda: self._write(line, start, is_synced))
        self.state.apply(migrated(dated))

    def _write(self, line: bytes, start: int, is_synced: bool) -> None:
        """Writes the line once, although an earlier try may have left it, or a part of it, after `start`."""
        with self._path.open("a+b") as file:
            end = file.tell()
            tail_start = max(min(start, end) - 1, 0)
            tail = os.pread(file.fileno(), end - tail_start, tail_start)
            if tail and not tail.endswith(b"\n"):
                file.write(b"\n")
                tail += b"\n"
            if not tail.endswith(line):
                file.write(line)
            file.flush()
            if is_synced:
                os.fsync(file.fileno())
