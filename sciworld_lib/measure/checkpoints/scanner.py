"""Copies a workspace into the store while its agent works in it. The workspace is only read."""

import errno
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from sciworld_lib.files import holes
from sciworld_lib.files.guarded import Cursor, NotAFile
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.checkpoints.store import NoRoom, Store
from sciworld_lib.measure.checkpoints.trees import ROOT, UNSETTLED, Content, Entry, Tree
from sciworld_lib.measure.snapshot import CACHES, frozen_mode

# A listing is held in memory. Each entry counts with its path and this many more bytes.
_ENTRY_BYTES = 200
_MOST_LISTED_BYTES = 300 * 2**20
_CHECK_EVERY = 500
# With these errors, an entry has just been removed or replaced, or its owner has locked it.
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EISDIR, errno.ENXIO)
_REPLACED = (errno.EINVAL, errno.EAGAIN, errno.ESPIPE)


@dataclass
class Scanner:
    """Each scan reads only the files that have changed since the `last`. `check` may raise to end it."""

    workspace: Path
    store: Store
    mask: Mask
    check: Callable[[], None] = lambda: None
    last: Tree = field(default_factory=dict)
    _last_began: int = 0
    _by_inode: dict[tuple[int, int, int], Content] = field(default_factory=dict)

    def resume(self, tree: Tree) -> None:
        """Goes on from a tree that an earlier scanner made."""
        self.last = tree
        dates = (entry.changed for entry in tree.values() if entry.changed != UNSETTLED)
        self._last_began = max(dates, default=0)

    def scan(self, unread: tuple[str, ...] = ()) -> Tree:
        """Returns the workspace's entries. Those within an `unread` path stay as the last scan has them."""
        # The time is taken from the file system's clock, whose ticks may be a second long.
        with tempfile.TemporaryFile(dir=self.workspace.parent) as probe:
            began = os.fstat(probe.fileno()).st_ctime_ns
        self._by_inode = {}
        tree: Tree = {}
        listed = 0
        with Cursor(self.workspace, unlocks=False) as cursor, self.store.adding():
            waiting = [ROOT]
            while waiting:
                for path in self._scan_folder(cursor, waiting, tree, unread):
                    listed += len(path) + _ENTRY_BYTES
                    if listed > _MOST_LISTED_BYTES:
                        raise NoRoom("the workspace has too many files")
                    if len(tree) % _CHECK_EVERY == 0:
                        self.check()
        below = tuple(f"{path}/" for path in unread)
        if unread:
            tree |= {path: one for path, one in self.last.items() if path in unread or path.startswith(below)}
        self.last = tree
        self._last_began = began
        return tree

    def _scan_folder(
        self, cursor: Cursor, waiting: list[str], tree: Tree, unread: tuple[str, ...]
    ) -> Iterator[str]:
        """Adds the next waiting folder with its files and links to the tree, and yields each path in it."""
        folder = waiting.pop()
        names = []
        is_whole = True
        try:
            names = sorted(os.listdir(cursor.enter(folder)))
            # The folder's date is taken after its names, so that it covers them.
            tree[folder] = _entry_of(os.fstat(cursor.enter(folder)))
        except OSError as error:
            _unless_the_agents_doing(error)
            tree[folder] = Entry(stat.S_IFDIR | 0o700, 0, UNSETTLED, 0)
        for name in names:
            path = f"{folder}/{name}" if folder else name
            if name in CACHES or f"/{path}" in CACHES or path in unread:
                continue
            try:
                status = os.lstat(name, dir_fd=cursor.enter(folder))
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(path)
                elif stat.S_ISLNK(status.st_mode):
                    tree[path] = _link(cursor, path)
                elif stat.S_ISREG(status.st_mode):
                    tree[path] = self._unchanged(path, status) or self._copied(cursor, path)
            except OSError as error:
                _unless_the_agents_doing(error)
                is_whole = False
            yield path
        if not is_whole:
            tree[folder] = tree[folder]._replace(changed=UNSETTLED)

    def _unchanged(self, path: str, status: os.stat_result) -> Entry | None:
        known = self.last.get(path)
        if not known or (known.changed, known.inode) != (status.st_ctime_ns, status.st_ino):
            return None
        # A file that was read in the tick of its last change may have changed again in that tick.
        is_sure = known.changed < self._last_began and known.modified == status.st_mtime_ns
        return known if is_sure and known.content and self.store.has(known.content) else None

    def _copied(self, cursor: Cursor, path: str) -> Entry:
        with cursor.open(path) as file:
            before = os.fstat(file.fileno())
            if not stat.S_ISREG(before.st_mode):
                raise NotAFile(errno.EINVAL, "Not a regular file", path)
            key = (before.st_dev, before.st_ino, before.st_ctime_ns)
            content = self._by_inode.get(key) or self._content(file)
            after = os.fstat(file.fileno())
        entry = _entry_of(before)._replace(content=content)
        if (after.st_ctime_ns, after.st_size) != (before.st_ctime_ns, before.st_size):
            return entry._replace(changed=UNSETTLED)
        if before.st_nlink > 1:
            self._by_inode[key] = content
        return entry

    def _content(self, file: BinaryIO) -> Content:
        extents = holes.extents(file)
        size = sum(extent.length for extent in extents)
        # The file may have shrunk since its extents were found.
        layout = tuple(holes.layout(extents, max([os.fstat(file.fileno()).st_size, *map(sum, extents)])))
        return self.store.add(self.mask.copy(self._chunks(file, extents)), size, layout)

    def _chunks(self, file: BinaryIO, extents: list[holes.Extent]) -> Iterator[bytes]:
        """Yields the file's data. If the file has shrunk meanwhile, zeros stand for the rest."""
        for start, length in extents:
            for offset in range(start, start + length, holes.CHUNK):
                if offset:
                    self.check()
                wanted = min(holes.CHUNK, start + length - offset)
                file.seek(offset)
                yield file.read(wanted).ljust(wanted, b"\0")


def _link(cursor: Cursor, path: str) -> Entry:
    target = os.fsdecode(cursor.target(path))
    # The link's date is taken after its target, so that it covers that.
    parent, name = cursor.beside(path)
    status = os.lstat(name, dir_fd=parent)
    if not stat.S_ISLNK(status.st_mode):
        raise FileNotFoundError(errno.ENOENT, "The link is gone", path)
    return _entry_of(status)._replace(target=target)


def _entry_of(status: os.stat_result) -> Entry:
    return Entry(frozen_mode(status.st_mode), status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _unless_the_agents_doing(error: OSError) -> None:
    """Raises an error that is the disk's."""
    if error.errno not in (*_OUT_OF_REACH, *_REPLACED):
        raise error
