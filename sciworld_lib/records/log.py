"""Logs for people to read."""

import time
from pathlib import Path

from sciworld_lib.text import printable

MAX_BYTES = 256 * 2**20


class Log:
    """Takes text that is already masked. Past its limit it keeps only the harness's own notes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, text: str) -> None:
        with self.path.open("ab") as file:
            if file.tell() < MAX_BYTES:
                file.write(printable(text).encode() + b"\n")
                if file.tell() >= MAX_BYTES:
                    file.write(b"[sciworld] The log is full. Further output is left out.\n")

    def note(self, text: str) -> None:
        with self.path.open("ab") as file:
            file.write(f"[sciworld] {time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n".encode())
