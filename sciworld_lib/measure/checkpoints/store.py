"""The folder that holds a run's checkpoints until the freeze. Each content is in it once.

A large file is a pack of its own, and the small files of one scan share a pack. A checkpoint is a listing
of entries with the places of their contents.
"""

import hashlib
import json
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.files.holes import CHUNK, Extent
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.checkpoints.trees import Content, Entry, Tree

_LISTING = ".listing"


class NoRoom(Exception):
    """The copy would take more of the disk than it may. The message says which limit it met."""


def digest_of(chunks: Iterable[bytes], layout: tuple[Extent, ...]) -> str:
    """Hashes a file's data. A sparse file's hash has the places of its data in place of its zeros."""
    digest = hashlib.sha256(json.dumps(layout).encode() if layout else b"[]")
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:32]


def contents_of(tree: Tree) -> set[Content]:
    return {entry.content for entry in tree.values() if entry.content}


class Store:
    """`most_bytes` limits the folder's size, and it leaves `spare_bytes` of the disk free."""

    def __init__(self, folder: Path, most_bytes: float = float("inf"), spare_bytes: int = 0) -> None:
        self.folder = folder
        self._most_bytes = most_bytes
        self._spare_bytes = spare_bytes
        self._room = 0.0
        self._known: dict[str, Content] = {}
        self._shared: BinaryIO | None = None
        self._open_packs = ExitStack()

    def has(self, content: Content) -> bool:
        """Tells whether a new listing may refer to the content where it lies."""
        return self._known.get(content.digest) == content

    @contextmanager
    def adding(self) -> Iterator[None]:
        """Allows `add` within the block. What was added is on the disk when the block ends."""
        self.folder.mkdir(exist_ok=True)
        self._room = 0
        self._shared = None
        known = dict(self._known)
        try:
            with self._open_packs:
                yield
        except BaseException:
            self._known = known
            raise

    def add(self, chunks: Iterable[bytes], size: int, layout: tuple[Extent, ...] = ()) -> Content:
        """Stores a file's data, unless the store has it already."""
        if size > CHUNK:
            return self._add_large(chunks, size, layout)
        data = b"".join(chunks)
        digest = digest_of([data], layout)
        if digest not in self._known:
            self._take_room(size)
            self._shared = self._shared or self._open_packs.enter_context(self._new_pack())
            self._known[digest] = Content(digest, _name(self._shared), self._shared.tell(), size, layout)
            self._shared.write(data)
        return self._known[digest]

    def save(self, name: int | str, tree: Tree, mask: Mask) -> str:
        """Writes a listing, and returns its hash."""
        text = json.dumps(tree, separators=(",", ":")).encode()
        listing = zlib.compress(mask.data(text) if mask.is_in(text) else text, 1)
        write_bytes(self.folder / f"{name}{_LISTING}", listing)
        return hashlib.sha256(listing).hexdigest()

    def load(self, name: int | str, expected_hash: str = "") -> Tree:
        path = self.folder / f"{name}{_LISTING}"
        try:
            listing = path.read_bytes()
            stored = json.loads(zlib.decompress(listing))
        except (FileNotFoundError, zlib.error):
            raise damaged(path) from None
        if expected_hash not in ("", hashlib.sha256(listing).hexdigest()):
            raise damaged(path)
        return {path: entry_from(*fields) for path, fields in stored.items()}

    def tidy(self, listings: Iterable[int | str], contents: set[Content]) -> None:
        """Deletes all other listings, and each pack that has none of the contents.

        A pack that is mostly of no use any more is closed to later listings, so that it can go in the end.
        """
        self.folder.mkdir(exist_ok=True)
        in_use: Counter[str] = Counter()
        for content in contents:
            in_use[content.pack] += content.size
        names = {*in_use, *(f"{name}{_LISTING}" for name in listings)}
        sizes = {}
        for path in self.folder.iterdir():
            if path.name in names:
                sizes[path.name] = path.stat().st_size
            else:
                path.unlink()
        dense = {pack for pack, size in sizes.items() if size <= 2 * in_use[pack] + CHUNK}
        self._known = {content.digest: content for content in contents if content.pack in dense}

    def _add_large(self, chunks: Iterable[bytes], size: int, layout: tuple[Extent, ...]) -> Content:
        self._take_room(size)
        with self._new_pack() as pack:
            digest = digest_of(_written(chunks, pack), layout)
            if digest in self._known:
                pack.truncate(0)
                os.unlink(pack.name)
        return self._known.setdefault(digest, Content(digest, _name(pack), 0, size, layout))

    @contextmanager
    def _new_pack(self) -> Iterator[BinaryIO]:
        with (self.folder / f"{os.urandom(8).hex()}.pack").open("xb") as pack:
            yield pack
            pack.flush()
            os.fsync(pack.fileno())

    def _take_room(self, size: int) -> None:
        """Raises NoRoom unless that many more bytes fit. It asks the disk again after every 256 MiB."""
        if size > self._room:
            if self._shared:
                self._shared.flush()
            allowed = self._most_bytes - sum(path.stat().st_size for path in self.folder.iterdir())
            free = shutil.disk_usage(self.folder).free - self._spare_bytes
            if size > allowed:
                raise NoRoom("the run's checkpoints would take more than checkpoints.max_size")
            if size > free:
                raise NoRoom("the disk would have had less than twice site.min_free left")
            self._room = min(allowed, free, size + 256 * CHUNK)
        self._room -= size


def entry_from(mode: int, modified: int, changed: int, inode: int, target: str, content: Any) -> Entry:
    """Makes an entry of the fields that JSON has stored."""
    if not content:
        return Entry(mode, modified, changed, inode, target)
    digest, pack, offset, size, layout = content
    stored = Content(digest, pack, offset, size, tuple(map(Extent._make, layout)))
    return Entry(mode, modified, changed, inode, target, stored)


def damaged(path: Path) -> HarnessError:
    return HarnessError(f"{path.name} is missing or changed", retry=False)


def _written(chunks: Iterable[bytes], pack: BinaryIO) -> Iterator[bytes]:
    for chunk in chunks:
        pack.write(chunk)
        yield chunk


def _name(pack: BinaryIO) -> str:
    return os.path.basename(pack.name)
