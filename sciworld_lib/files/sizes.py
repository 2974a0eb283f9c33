"""How much of a quota a folder takes."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import humanfriendly


class Size(NamedTuple):
    """Folders count as files, as they do for a quota."""

    files: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        return f"{humanfriendly.format_size(self.bytes)} in {self.files:,} files"


def size_of(*folders: Path) -> Size:
    """Links are not followed, and what vanishes meanwhile is passed over."""
    files = total = 0
    for folder in (folder for folder in folders if not folder.is_symlink()):
        for parent, subfolders, names in os.walk(folder):
            for name in (*subfolders, *names):
                with suppress(OSError):
                    total += os.lstat(os.path.join(parent, name)).st_size
                    files += 1
    return Size(files, total)


def total_of(sizes: list[Size]) -> Size:
    return Size(sum(size.files for size in sizes), sum(size.bytes for size in sizes))
