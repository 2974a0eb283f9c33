"""Keeps the changes to a system as layers, which are numbered tar archives, and puts them back.

A character device in a layer marks a removed path. A layer that is `whole` replaces all earlier ones. An
agent can write any layer that it likes, so nothing in one is trusted.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import tarfile
from contextlib import suppress
from typing import Callable, Dict, Iterable, Tuple  # noqa: UP035

from .places import is_within

_NAME = re.compile(r"\d{8}(\.whole)?\.tar")
_MOST_LAYERS = 16
_BYTECODE = "__pycache__"
# Any other error comes from a layer that makes no sense, and costs only the one path.
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}

# For each path: its mode, and for all but a folder its size and the time of its last change.
Listing = Dict[str, Tuple[int, int, int]]  # noqa: UP006
# It gets a path, whether the image has that, and whether the change removes it.
Filter = Callable[[str, bool, bool], bool]


def listing_of(top: str, skipped: Iterable[str]) -> Listing:
    """Lists the files, folders and links below `top`."""
    closed = set(skipped)
    found: Listing = {}
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.path in closed or entry.name == _BYTECODE:
                    continue
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        found[entry.path] = (status.st_mode, 0, 0)
                        folders.append(entry.path)
                    elif stat.S_IFMT(status.st_mode) in _TYPES:
                        found[entry.path] = (status.st_mode, status.st_size, status.st_ctime_ns)
    return found


def layers_in(folder: str) -> list[str]:
    """Lists the layers that count, the oldest first."""
    if os.path.islink(folder) or not os.path.isdir(folder):
        return []
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if _NAME.fullmatch(name)]
    paths = [path for path in paths if stat.S_ISREG(os.lstat(path).st_mode)]
    wholes = [index for index, path in enumerate(paths) if path.endswith(".whole.tar")]
    return paths[max(wholes, default=0) :]


def write(archive: str, paths: Iterable[str], removed: Iterable[str] = ()) -> None:
    """Writes a layer, which is under its name only once it is complete."""
    partial = f"{archive}.part"
    remove(partial)
    with open(partial, "xb") as file:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as tar:
            for path in sorted(removed):
                mark = tarfile.TarInfo(path[1:])
                mark.type = tarfile.CHRTYPE
                tar.addfile(mark)
            for path in sorted(paths):
                with suppress(FileNotFoundError):
                    _add(tar, path)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, archive)


def _add(tar: tarfile.TarFile, path: str) -> None:
    status = os.lstat(path)
    if stat.S_IFMT(status.st_mode) not in _TYPES:
        return
    member = tarfile.TarInfo(path[1:])
    member.type = _TYPES[stat.S_IFMT(status.st_mode)]
    member.mode = stat.S_IMODE(status.st_mode)
    member.mtime = int(status.st_mtime)
    if member.issym():
        member.linkname = os.readlink(path)
    if not member.isreg():
        tar.addfile(member)
        return
    member.size = status.st_size
    with open(path, "rb") as file:
        tar.addfile(member, file)


class Saver:
    """Adds a layer to `folder` whenever the system has changed. It is made before any layer is applied."""

    def __init__(self, folder: str, skipped: list[str]) -> None:
        self._folder = folder
        self._skipped = skipped
        self._first = listing_of("/", skipped)
        self._saved = self._first

    def restore(self) -> None:
        stored = layers_in(self._folder)
        if stored:
            Unpacker(self._skipped).apply(stored)
            self._saved = listing_of("/", self._skipped)

    def save(self) -> None:
        now = listing_of("/", self._skipped)
        stored = layers_in(self._folder)
        # An agent that tidies its workspace may have removed the layers.
        if now == (self._saved if stored else self._first):
            return
        is_whole = not stored or len(stored) >= _MOST_LAYERS
        before = self._first if is_whole else self._saved
        gone = before.keys() - now.keys()
        if os.path.islink(self._folder) or not os.path.isdir(self._folder):
            remove(self._folder)
            os.mkdir(self._folder)
        number = int(os.path.basename(stored[-1])[:8]) + 1 if stored else 1
        name = f"{number:08}.whole.tar" if is_whole else f"{number:08}.tar"
        write(
            os.path.join(self._folder, name),
            (path for path, facts in now.items() if before.get(path) != facts),
            (path for path in gone if os.path.dirname(path) not in gone),
        )
        self._saved = now
        if is_whole:
            for other in set(os.listdir(self._folder)) - {name}:
                remove(os.path.join(self._folder, other))


class Unpacker:
    """Applies layers to all but the `closed` paths, or with `only` to nothing but those paths."""

    def __init__(
        self, closed: list[str], only: list[str] | None = None, is_withheld: Filter | None = None
    ) -> None:
        self._is_withheld = is_withheld
        self._closed = closed
        self._only = only
        # For each path that was written or removed: whether it was there before the first layer.
        self.changed: dict[str, bool] = {}

    def apply(self, archives: Iterable[str]) -> None:
        for archive in archives:
            # A header is unreadable where a secret in a name was masked, and the rest of the layer is sound.
            with suppress(tarfile.TarError), tarfile.open(archive, "r:", ignore_zeros=True) as tar:
                for member in tar:
                    self._apply_member(tar, member)

    def _apply_member(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        try:
            named = os.path.normpath(f"/{member.name.lstrip('/')}")
            path = os.path.join(os.path.realpath(os.path.dirname(named)), os.path.basename(named))
            if self._may_change(path, member):
                self._change(path, tar, member)
        except (ValueError, OverflowError):
            return
        except OSError as error:
            if error.errno in _OF_THE_DISK:
                raise

    def _may_change(self, path: str, member: tarfile.TarInfo) -> bool:
        if path == "/" or is_within(path, self._closed) or f"/{_BYTECODE}" in path:
            return False
        if self._only is not None and not is_within(path, self._only):
            return False
        # A folder above a closed path stays a folder.
        return member.isdir() or not any(one.startswith(f"{path}/") for one in self._closed)

    def _change(self, path: str, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if member.isdir() and is_folder:
            os.chmod(path, member.mode & 0o1777 | 0o700)
            return
        if member.isdir() and any(one.startswith(f"{path}/") for one in self._closed):
            return
        was_there = self.changed.get(path, os.path.lexists(path))
        if self._is_withheld and self._is_withheld(path, was_there, member.ischr()):
            return
        self.changed[path] = was_there
        if is_folder and os.path.ismount(path):
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            return
        remove(path)
        if member.ischr():
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if member.isdir():
            os.mkdir(path)
            os.chmod(path, member.mode & 0o1777 | 0o700)
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.isreg():
            content = tar.extractfile(member)
            assert content
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(path, member.mode & 0o777)
            os.utime(path, (member.mtime, member.mtime))


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
