"""Reads and writes inside a folder that an agent controls: no link is followed, and no FIFO waited on.

`Cursor` moves through a tree of any depth, one folder at a time. The functions use it for one operation each.
"""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self

from sciworld_lib.files.hiccups import patiently
from sciworld_lib.files.holes import CHUNK

_NO_LINK = os.O_NOFOLLOW | os.O_NONBLOCK
_FOLDER = _NO_LINK | os.O_DIRECTORY
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32


class NotAFile(OSError):
    """The path holds something other than a regular file."""


class Cursor:
    """Holds one folder below `root` open, so that no path is too long and no tree too deep.

    Its methods take paths that count from `root`, and are quickest for paths that lie close together.
    With `unlocks`, the owner gets back any permission that is needed on the way.
    """

    def __init__(self, root: Path, *, unlocks: bool = True) -> None:
        self.root = root
        self._unlocks = unlocks
        self._descriptor = self._open_folder(str(root), None)
        self._folder = ""
        self._above: list[os.stat_result] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def enter(self, folder: str, *, makes: bool = False) -> int:
        """Returns the folder's descriptor, which holds until the next call.

        With `makes`, a missing folder is made, also in place of a link or a file.
        """
        if folder == self._folder:
            return self._descriptor
        while self._folder not in ("", folder) and not folder.startswith(f"{self._folder}/"):
            self._go_up()
        for name in folder[len(self._folder) :].split("/"):
            if name not in ("", "."):
                self._go_down(name, makes)
        return self._descriptor

    def beside(self, path: str, *, makes: bool = False) -> tuple[int, str]:
        """Returns the descriptor of the folder that holds the path, and the name in it."""
        folder, _, name = path.rpartition("/")
        return self.enter(folder, makes=makes), name

    def walk(self, skip: frozenset[str] = frozenset()) -> Iterator[tuple[str, os.stat_result]]:
        """Yields every entry, a folder before its contents. `skip` holds names and /rooted paths."""
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            for name in self._names(folder):
                path = f"{folder}/{name}" if folder else name
                if name in skip or f"/{path}" in skip or not (status := self.status(path)):
                    continue
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(path)

    def status(self, path: str) -> os.stat_result | None:
        """Returns None if nothing is at the path, or if it lies behind a link or a lock that stays."""
        try:
            parent, name = self.beside(path)
            return os.lstat(name, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if self._unlocks:
                raise
            return None

    def open(self, path: str, *, writable: bool = False) -> BinaryIO:
        parent, name = self.beside(path)
        mode = os.lstat(name, dir_fd=parent).st_mode
        if not stat.S_ISREG(mode):
            raise NotAFile(errno.EINVAL, "Not a regular file", path)
        needed = stat.S_IRUSR | stat.S_IWUSR if writable else stat.S_IRUSR
        if self._unlocks and mode & needed != needed:
            os.chmod(name, mode | needed, dir_fd=parent)
        descriptor = os.open(name, _NO_LINK | (os.O_RDWR if writable else os.O_RDONLY), dir_fd=parent)
        return open(descriptor, "r+b" if writable else "rb")

    def create(self, path: str, mode: int) -> BinaryIO:
        """Opens a new file, in place of whatever is at the path."""
        return open(self.new_file(path, mode), "wb")

    def new_file(self, path: str, mode: int) -> int:
        """Does what `create` does, and returns a bare descriptor, which the caller closes."""
        parent, name = self.beside(path, makes=True)
        try:
            return os.open(name, _NEW, mode, dir_fd=parent)
        except FileExistsError:
            parent, name = self.clear(path)
            return os.open(name, _NEW, mode, dir_fd=parent)

    def read_small(self, path: str, status: os.stat_result) -> bytes | None:
        """Reads the regular file that has this status in one call. It returns None if that takes `open`."""
        if status.st_size > CHUNK or not status.st_mode & stat.S_IRUSR:
            return None
        parent, name = self.beside(path)
        descriptor = os.open(name, _NO_LINK, dir_fd=parent)
        try:
            content = os.read(descriptor, status.st_size + 1)
        finally:
            os.close(descriptor)
        return content if len(content) == status.st_size else None

    def target(self, link: str) -> bytes:
        parent, name = self.beside(link)
        return os.readlink(os.fsencode(name), dir_fd=parent)

    def link(self, path: str, target: bytes) -> None:
        """Makes a symbolic link, in place of whatever is at the path."""
        parent, name = self.clear(path)
        os.symlink(target, name, dir_fd=parent)

    def clear(self, path: str) -> tuple[int, str]:
        """Leaves nothing at the path and only real folders above it. Returns what `beside` does."""
        self.beside(path, makes=True)
        self.remove(path)
        return self.beside(path)

    def remove(self, path: str) -> None:
        if not (status := self.status(path)):
            return
        if stat.S_ISDIR(status.st_mode):
            self.empty(path)
        parent, name = self.beside(path)
        with suppress(FileNotFoundError):
            delete = os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink
            delete(name, dir_fd=parent)

    def empty(self, folder: str) -> None:
        self.enter(folder)
        # For each level, these are the subfolders that are still to be removed.
        levels = [self._remove_all_but_folders()]
        while levels[-1] or len(levels) > 1:
            if levels[-1]:
                self._go_down(levels[-1][-1], makes=False)
                levels.append(self._remove_all_but_folders())
            else:
                levels.pop()
                self._go_up()
                os.rmdir(levels[-1].pop(), dir_fd=self._descriptor)

    def _remove_all_but_folders(self) -> list[str]:
        """Returns the folders that are left in the current one."""
        folders = []
        for name in os.listdir(self._descriptor):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=self._descriptor).st_mode):
                    folders.append(name)
                else:
                    os.unlink(name, dir_fd=self._descriptor)
        return folders

    def _names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.enter(folder)))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if self._unlocks:
                raise
            return []

    def _go_down(self, name: str, makes: bool) -> None:
        try:
            below = self._open_folder(name, self._descriptor)
        except (FileNotFoundError, NotADirectoryError) as error:
            if not makes:
                raise
            if isinstance(error, NotADirectoryError):
                os.unlink(name, dir_fd=self._descriptor)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=self._descriptor)
            below = self._open_folder(name, self._descriptor)
        self._above.append(os.fstat(self._descriptor))
        self._move(below, f"{self._folder}/{name}" if self._folder else name)

    def _go_up(self) -> None:
        """Moves to the parent. If the folder was moved meanwhile, the way is from the root, not by `..`."""
        folder = self._folder.rpartition("/")[0]
        with suppress(FileNotFoundError, PermissionError):
            above = os.open("..", _FOLDER, dir_fd=self._descriptor)
            if os.path.samestat(os.fstat(above), self._above.pop()):
                self._move(above, folder)
                return
            os.close(above)
        self._move(self._open_folder(str(self.root), None), "")
        self._above = []
        self.enter(folder)

    def _move(self, descriptor: int, folder: str) -> None:
        os.close(self._descriptor)
        self._descriptor = descriptor
        self._folder = folder

    def _open_folder(self, name: str, parent: int | None) -> int:
        mode = os.lstat(name, dir_fd=parent).st_mode
        if not stat.S_ISDIR(mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name)
        if self._unlocks and mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(name, mode | stat.S_IRWXU, dir_fd=parent)
        return os.open(name, _FOLDER, dir_fd=parent)


class Refused(Exception):
    """The file is there, but the harness won't read it. The message says why."""


def open_file(root: Path, relative: str) -> BinaryIO:
    """Opens a regular file below `root` for reading. Raises FileNotFoundError or Refused."""
    try:
        with Cursor(root, unlocks=False) as cursor:
            return cursor.open(relative)
    except NotAFile:
        raise Refused(f"{relative} is not a regular file") from None
    except NotADirectoryError:
        raise Refused(f"{relative} lies behind a link or a file") from None
    except PermissionError:
        raise Refused(f"{relative} is not readable") from None


def read_bytes(root: Path, relative: str) -> bytes:
    with open_file(root, relative) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Refused(f"{relative} is larger than {MAX_BYTES // 2**20} MiB")
    return content


def read_note(root: Path, relative: str) -> str:
    """Returns the start of a text file, or "" if it can't be read."""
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
    # Go down one level at a time. Any list or object that is left then lies too deep.
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        contents = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for children in contents for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return value


def is_real(root: Path, relative: str) -> bool:
    """Tells whether the path is a file or folder with no link on the way to it."""
    path = root
    for part in ("", *PurePosixPath(relative).parts):
        path /= part
        if os.path.islink(path) or not os.path.exists(path):
            return False
    return path.is_dir() or path.is_file()


def is_missing(path: Path) -> bool:
    """Tells whether nothing is at the path. A locked folder above it gives False; a disk error raises."""
    try:
        patiently(lambda: os.lstat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return True
        if error.errno != errno.EACCES:
            raise
    return False


def make_folder(root: Path, relative: str) -> Path:
    """Makes the path a real, writable folder, replacing a link or file that is in the way."""
    with _in_real_folder(root) as cursor:
        cursor.enter(relative, makes=True)
    return root / relative


def clear(root: Path, relative: str) -> Path:
    """Leaves nothing at the path and only real folders above it, and returns it, ready to be written."""
    with _in_real_folder(root) as cursor:
        cursor.clear(str(PurePosixPath(relative)))
    return root / relative


def write(root: Path, relative: str, content: bytes, mode: int = 0o644) -> None:
    with _in_real_folder(root) as cursor, cursor.create(str(PurePosixPath(relative)), mode) as file:
        file.write(content)


def walk(root: Path, skip: frozenset[str] = frozenset()) -> Iterator[tuple[str, os.stat_result]]:
    """Yields every entry below `root`, a folder before its contents. `skip` has names and /rooted paths."""
    with Cursor(root) as cursor:
        yield from cursor.walk(skip)


def remove(path: Path) -> None:
    """Deletes whatever is at the path, including folders without write permission."""
    if is_missing(path):
        return
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        path.unlink(missing_ok=True)
        return
    with Cursor(path) as cursor:
        cursor.empty("")
    path.rmdir()


def _in_real_folder(root: Path) -> Cursor:
    """Returns a cursor on `root`, which is first made a folder if it is missing, a link or a file."""
    try:
        return Cursor(root)
    except (FileNotFoundError, NotADirectoryError):
        root.unlink(missing_ok=True)
        root.mkdir()
        return Cursor(root)
