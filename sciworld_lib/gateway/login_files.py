"""Reads, replaces and locks a login's file, in the ways that the user's own CLI expects."""

import fcntl
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Document = dict[str, Any]

_READS = 3
# New tokens may be longer than the old ones.
_SPARE_BYTES = 2**16
# Claude Code touches its locks this often, and takes over one that is this old. Both are seconds.
_HEARTBEAT = 5.0
_STALE = 60.0
_POLL = 0.05


def read_document(path: Path) -> Document:
    """Reads a login's file, with a few tries. Raises OSError or ValueError."""
    for _ in range(_READS - 1):
        # An older CLI writes in place, and NFS may still know the file that was replaced.
        with suppress(OSError, ValueError):
            return _parsed(path)
        time.sleep(_POLL)
    return _parsed(path)


def _parsed(path: Path) -> Document:
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict):
        raise ValueError("it is no JSON object")
    return document


class Successor:
    """The file that will replace `path`.

    Its room on the disk is taken at once, so that a full disk can't lose new tokens.
    """

    def __init__(self, path: Path) -> None:
        self._target = path.resolve()
        # Only its owner can read what mkstemp makes.
        descriptor, name = tempfile.mkstemp(prefix=f"{self._target.name}.new-", dir=self._target.parent)
        os.close(descriptor)
        self.path = Path(name)
        try:
            self._write(b" " * (self._target.stat().st_size + _SPARE_BYTES))
        except OSError:
            self.discard()
            raise

    def fill(self, document: Document) -> None:
        self._write(json.dumps(document, indent=2).encode() + b"\n")

    def take_over(self) -> None:
        self.path.replace(self._target)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _write(self, content: bytes) -> None:
        with self.path.open("r+b") as file:
            file.write(content)
            file.truncate()
            os.fsync(file.fileno())


@contextmanager
def folder_lock(path: Path) -> Iterator[None]:
    """Takes a lock as Claude Code does: a folder that its holder makes, keeps touching and removes."""
    if not _has_made(path):
        yield
        return
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_HEARTBEAT):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with suppress(OSError):
            path.rmdir()


def _has_made(path: Path) -> bool:
    """Makes the lock's folder, after waiting for its holder.

    Returns False where no such folder can be made or removed, since the CLI then has no lock either.
    """
    while True:
        try:
            with suppress(FileExistsError):
                path.mkdir()
                return True
            with suppress(FileNotFoundError):
                if abs(time.time() - path.lstat().st_mtime) > _STALE:
                    path.rmdir()
        except OSError:
            return False
        time.sleep(_POLL)


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Takes a lock as Codex does, with flock.

    Some shared file systems have none, and then the CLI has none either.
    """
    descriptor = None
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def text_in(document: Document, key: str) -> str:
    value = document.get(key)
    return value if isinstance(value, str) else ""
