"""The messages of `sw tell`. Each is a file, since only a run's own job may write its journal."""

import os
import time

from sciworld_lib.files.atomic import write_text
from sciworld_lib.records.layout import Record


def post(record: Record, text: str) -> None:
    write_text(record.inbox / f"{time.time_ns()}-{os.getpid()}.txt", text)


def messages(record: Record) -> dict[str, str]:
    """By name, the oldest first."""
    return {path.stem: path.read_text("utf-8") for path in sorted(record.inbox.glob("[0-9]*.txt"))}
