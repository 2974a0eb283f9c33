"""Copies that cost no space where the file system has reflinks."""

import fcntl
import shutil
from pathlib import Path

_FICLONE = 0x40049409  # Linux's; Python has the name from 3.12 on


def clone(original: Path, copy: Path) -> None:
    """The copy is writable, and has today's date: a purge may go by a file's age."""
    try:
        with original.open("rb") as reading, copy.open("wb") as writing:
            fcntl.ioctl(writing, _FICLONE, reading.fileno())
    except OSError:
        shutil.copyfile(original, copy)
    copy.chmod(original.stat().st_mode & 0o777 | 0o600)
