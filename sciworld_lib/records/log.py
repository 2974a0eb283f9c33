"""Logs for people to read."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sciworld_lib.files.atomic import append
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.text import printable, say

MAX_BYTES = 256 * 2**20
NOTE = "[sciworld] "  # Each of the harness's own lines begins with this.
_QUIET_SECONDS = 3.0
_LAST_BYTES = 2**22


class Log:
    """A log of text that is already masked. Past its limit it keeps only the harness's own notes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._speaker = ""
        self._lock = threading.Lock()

    def write(self, text: str, speaker: str = "") -> None:
        """Adds the text. Where several write side by side, a note says when the `speaker` changes."""
        with self._lock:
            if speaker and speaker != self._speaker:
                self.note(f"From {speaker}:")
            self._speaker = speaker
            patiently(lambda: self._write(text))

    def note(self, text: str) -> None:
        line = f"{NOTE}{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n"
        append(self.path, line.encode())

    def _write(self, text: str) -> None:
        with self.path.open("ab") as file:
            if file.tell() < MAX_BYTES:
                file.write(printable(text).encode() + b"\n")
                if file.tell() >= MAX_BYTES:
                    file.write(f"{NOTE}The log is full. Further output is left out.\n".encode())


class Tail:
    """Reads a log as it grows."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self._path = path
        self._position = path.stat().st_size if from_end and path.exists() else 0

    def lines(self) -> Iterator[str]:
        """Yields the whole lines that are new."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if line.endswith(b"\n"):
                    self._position += len(line)
                    yield printable(line.decode(errors="replace")).removesuffix("\n")

    def last(self, count: int) -> list[str]:
        """Passes over all that is new but for the last lines, without reading the whole of a long log."""
        start = self._path.stat().st_size - _LAST_BYTES if self._path.exists() else 0
        self._position = max(self._position, start)
        return list(deque(self.lines(), count))


def last_lines(path: Path, count: int) -> list[str]:
    return Tail(path).last(count)


@contextmanager
def shown_as_it_grows(path: Path, name: str) -> Iterator[None]:
    """Prints the log's new lines while the block runs, unless that is over within a few seconds."""
    tail = Tail(path, from_end=True)
    is_over = threading.Event()

    def show() -> None:
        if is_over.wait(_QUIET_SECONDS):
            return
        # Whoever was reading may be gone.
        with suppress(OSError):
            while True:
                is_last = is_over.wait(0.5)
                for line in filter(str.strip, tail.lines()):
                    say(f"{name} | {line}")
                if is_last:
                    return

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
