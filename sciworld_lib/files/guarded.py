"""Reads and writes inside a folder that an agent controls: no link is followed, no FIFO waited on."""

import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32


class Refused(Exception):
    """The file is there, but the harness won't read it. The message says why."""


def open_file(root: Path, relative: str, *, writable: bool = False) -> BinaryIO:
    """Open a regular file below `root`. Raises FileNotFoundError or Refused."""
    *folders, name = PurePosixPath(relative).parts
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with ExitStack() as opened:
            parent = None
            for folder in (str(root), *folders):
                parent = os.open(folder, flags | os.O_DIRECTORY, dir_fd=parent)
                opened.callback(os.close, parent)
            if not stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
                raise Refused(f"{relative} is not a regular file")
            descriptor = os.open(name, flags | (os.O_RDWR if writable else os.O_RDONLY), dir_fd=parent)
    except NotADirectoryError:
        raise Refused(f"{relative} lies behind a link or a file") from None
    except PermissionError:
        raise Refused(f"{relative} is not readable") from None
    return open(descriptor, "r+b" if writable else "rb")


def read_bytes(root: Path, relative: str) -> bytes:
    with open_file(root, relative) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Refused(f"{relative} is larger than {MAX_BYTES // 2**20} MiB")
    return content


def read_note(root: Path, relative: str) -> str:
    """The start of a text file, or nothing if it can't be read."""
    try:
        with open_file(root, relative) as file:
            return file.read(2**16).decode("utf-8-sig", errors="replace")
    except (FileNotFoundError, Refused):
        return ""


def read_object(root: Path, relative: str) -> dict[str, Any]:
    return parse_object(read_bytes(root, relative), relative)


def parse_object(content: bytes, name: str) -> dict[str, Any]:
    too_deep = Refused(f"{name} is nested more than {MAX_DEPTH} levels deep")
    try:
        value = json.loads(content)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refused(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refused(f"{name} is not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return value


def is_real(root: Path, relative: str) -> bool:
    """Whether the path is a file or folder with no link on the way to it."""
    path = root
    for part in ("", *PurePosixPath(relative).parts):
        path /= part
        if os.path.islink(path) or not os.path.exists(path):
            return False
    return path.is_dir() or path.is_file()


def make_folder(root: Path, relative: str) -> Path:
    """Make the path a real, writable folder, replacing a link or file that is in the way."""
    path = root
    for part in ("", *PurePosixPath(relative).parts):
        path /= part
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir()
        _open_up(path)
    return path


def clear(root: Path, relative: str) -> Path:
    """The path with nothing at it and only real folders above it, ready to be written."""
    parts = PurePosixPath(relative)
    path = make_folder(root, str(parts.parent)) / parts.name
    remove(path)
    return path


def write(root: Path, relative: str, content: bytes, mode: int = 0o644) -> None:
    with open(os.open(clear(root, relative), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)


def walk(root: Path, skip: frozenset[str] = frozenset()) -> Iterator[tuple[str, os.stat_result]]:
    """Every entry below `root`, a folder before its contents. `skip` holds names and /rooted paths."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        _open_up(root / folder)
        for name in sorted(os.listdir(root / folder)):
            relative = f"{folder}/{name}" if folder else name
            if name in skip or f"/{relative}" in skip:
                continue
            status = os.lstat(root / relative)
            yield relative, status
            if stat.S_ISDIR(status.st_mode):
                waiting.append(relative)


def remove(path: Path) -> None:
    """Delete whatever is at the path, folders without write permission too."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for _ in walk(path):
        pass
    shutil.rmtree(path)


def _open_up(folder: Path) -> None:
    mode = folder.stat().st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        folder.chmod(mode | stat.S_IRWXU)
