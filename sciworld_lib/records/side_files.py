"""The small files beside a run's journal, for what does not belong in it.

- The inbox has the messages of `sw tell`, since only a run's own job may write its journal.
- The inventory lists the files that the next job must find in the workspace, by which a purge is noticed.
- The memory note has what the controller has learnt of the run's need for memory, for its next job.
"""

import hashlib
import os
import re
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self

from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State

_MESSAGE_FILE = re.compile(r"[0-9]+-[0-9a-f]+\.txt")


def post_message(record: Record, text: str, sender: str = "", key: str = "") -> None:
    """Puts a message after all that are in the inbox, even if this machine's clock is behind.

    It does nothing if one with the same `key` is there.
    """
    if key and has_message(record, key):
        return
    latest = max((int(name.partition("-")[0]) for name in message_names(record)), default=0)
    name = f"{max(time.time_ns(), latest + 1)}-{_digest(key) if key else os.getpid()}"
    if sender:
        write_json(record.inbox / f"{name}.json", {"sender": sender})
    write_text(record.inbox / f"{name}.txt", text)


def has_message(record: Record, key: str) -> bool:
    return any(name.endswith(f"-{_digest(key)}") for name in message_names(record))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def sender_of(record: Record, name: str) -> str:
    return str(read_json(record.inbox / f"{name}.json").get("sender", ""))


def message_names(record: Record) -> list[str]:
    """Lists the inbox's messages, the oldest first."""
    try:
        files = os.listdir(record.inbox)
    except FileNotFoundError:
        return []
    return sorted(file.removesuffix(".txt") for file in files if _MESSAGE_FILE.fullmatch(file))


def messages(record: Record, without: Container[str] = ()) -> dict[str, str]:
    """Returns the texts of the inbox's messages by name, the oldest first."""
    names = [name for name in message_names(record) if name not in without]
    return {name: (record.inbox / f"{name}.txt").read_text("utf-8", errors="replace") for name in names}


def inventory(record: Record) -> list[str] | None:
    files: list[str] | None = read_json(record.inventory).get("files")
    return files


def write_inventory(record: Record, files: list[str]) -> None:
    """Replaces the inventory if it can. The disk may be full."""
    with suppress(OSError):
        write_json(record.inventory, {"files": files})


def missing_files(record: Record, files: list[str]) -> list[str]:
    workspace = record.workspace
    return [path for path in files if guarded.is_missing(workspace / path)]


@dataclass
class MemoryNote:
    memory_mb: int = 0  # This is what the next job gets, if it is more than the paper asks for.
    after: float | None = None  # The last attempt that ran out of memory began at this time.
    # This counts the jobs that ran out of `memory_mb` when they could get no more, by their work.
    exhausted: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, record: Record) -> Self:
        """Reads the note. A garbled one counts as none, so the need is learnt again."""
        stored = read_json(record.raised_memory)
        try:
            exhausted = {work: int(jobs) for work, jobs in stored.get("exhausted", {}).items()}
            return cls(int(stored.get("memory_mb", 0)), stored.get("after"), exhausted)
        except (TypeError, ValueError, AttributeError):
            return cls()

    def write(self, record: Record) -> None:
        write_json(record.raised_memory, asdict(self))

    def exhaustions(self, work: str, limit_mb: int) -> int:
        """Counts the jobs that had all the memory and died of this work. A higher limit resets it."""
        return self.exhausted.get(work, 0) if self.memory_mb >= limit_mb else 0


def next_work(state: State) -> str:
    """Names what the run's next job will do: main, measuring a split or a checkpoint, or the reflection."""
    if not state.setup or not state.is_complete("main"):
        return "main"
    tried = [event["work"] for event in state.checkpoint_events if event["event"] == "checkpoint_tried"]
    if tried and state.are_checkpoints_due:
        return tried[-1]
    return next((split for split in state.setup.get("splits", ()) if split not in state.measured), "reflect")
