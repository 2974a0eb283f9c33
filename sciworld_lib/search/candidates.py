"""The files of a search's candidates. Each stores only what differs from the one that it began with.

A candidate is two files, however many its workspace has: a pack of contents, and a list of entries.
"""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded, holes
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.files.holes import Extent
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.snapshot import CACHES
from sciworld_lib.tasks.home_paths import MAX_BYTES, whole_text, with_home_moved

_BYTECODE = "__pycache__"


class _Entry(NamedTuple):
    """A path in a candidate. `content` is a file's hash or a link's target."""

    mode: int
    content: str = ""
    modified: int = 0


class _Place(NamedTuple):
    """The bytes of a file in a pack. `layout` is that of a sparse file, and empty for any other."""

    pack: int
    offset: int
    size: int
    layout: Sequence[Sequence[int]] = ()


@dataclass
class Candidates:
    """The stored candidates, as one workspace sees them.

    `homes` are the workspace's path as stored files name it, and this workspace's own path.
    """

    folder: Path
    workspace: Path
    mask: Mask
    homes: tuple[str, str]
    _hashes: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)

    def store(self, number: int, start: int | None) -> None:
        known = {} if start is None else self._read(start)[1]
        places: dict[str, _Place] = {}
        with Cursor(self.workspace) as cursor, replacing(self._path(number, "pack")) as pack:
            entries = dict(self._scan(cursor))
            for path, entry in entries.items():
                if not stat.S_ISREG(entry.mode) or entry.content in places:
                    continue
                if not (place := known.get(entry.content)):
                    offset = pack.tell()
                    with cursor.open(path) as file:
                        layout, chunks = self._content(file)
                        pack.writelines(chunks)
                    place = _Place(number, offset, pack.tell() - offset, layout)
                places[entry.content] = place
        listing = json.dumps({"entries": entries, "places": places}).encode()
        with replacing(self._path(number, "json")) as file:
            file.write(self.mask.data(listing) if self.mask.is_in(listing) else listing)

    def check_out(self, number: int) -> None:
        """Makes the workspace what the candidate's was, and touches only what differs."""
        entries, places = self._read(number)
        self.workspace.parent.mkdir(parents=True, exist_ok=True)
        with Cursor(guarded.make_folder(self.workspace, ".")) as cursor:
            present = dict(self._scan(cursor, tidies=True))
            for path in reversed(present):
                if entries.get(path) != present[path]:
                    cursor.remove(path)
            for path, entry in entries.items():
                if present.get(path) == entry:
                    continue
                if stat.S_ISDIR(entry.mode):
                    cursor.enter(path, makes=True)
                elif stat.S_ISLNK(entry.mode):
                    cursor.link(path, with_home_moved(os.fsencode(entry.content), *self.homes))
                else:
                    with cursor.create(path, 0o600) as copy:
                        self._unpack(entry, places[entry.content], copy)

    def differing(self, one: int, other: int) -> list[str]:
        """Lists the files and links whose content differs, or that only one of them has."""
        first = self._contents(one)
        second = self._contents(other)
        return sorted(path for path in first.keys() | second.keys() if first.get(path) != second.get(path))

    def keep_only(self, numbers: Collection[int]) -> None:
        """Removes all other candidates. `numbers` must include every candidate that a kept one began with."""
        for path in self.folder.iterdir():
            if path.name.partition(".")[0] not in map(str, numbers):
                path.unlink()

    def scores_file(self, number: int) -> Path:
        return self._path(number, "scores.json")

    def _contents(self, number: int) -> dict[str, str]:
        entries, _ = self._read(number)
        return {path: entry.content for path, entry in entries.items() if entry.content}

    def _path(self, number: int, suffix: str) -> Path:
        return self.folder / f"{number}.{suffix}"

    def _read(self, number: int) -> tuple[dict[str, _Entry], dict[str, _Place]]:
        try:
            listing = json.loads(self._path(number, "json").read_bytes())
        except (FileNotFoundError, ValueError):
            raise _damaged(self._path(number, "json")) from None
        entries = {path: _Entry(*entry) for path, entry in listing["entries"].items()}
        return entries, {digest: _Place(*place) for digest, place in listing["places"].items()}

    def _scan(self, cursor: Cursor, *, tidies: bool = False) -> Iterator[tuple[str, _Entry]]:
        """Yields the workspace's entries. With `tidies` it removes bytecode and special files as it goes."""
        # The time is taken from the file system's clock, whose ticks may be a second long.
        with tempfile.TemporaryFile(dir=self.workspace.parent) as probe:
            now = os.fstat(probe.fileno()).st_ctime_ns
        for path, facts in cursor.walk(CACHES):
            if stat.S_ISDIR(facts.st_mode):
                yield path, _Entry(stat.S_IFDIR)
                # Python would take an edit of the same size, in the same second, for none.
                if tidies and not path.startswith(".venv/"):
                    cursor.remove(f"{path}/{_BYTECODE}")
            elif stat.S_ISLNK(facts.st_mode):
                target = with_home_moved(cursor.target(path), *self.homes[::-1])
                yield path, _Entry(stat.S_IFLNK, os.fsdecode(target))
            elif stat.S_ISREG(facts.st_mode):
                mode = stat.S_IFREG | facts.st_mode & 0o777 | 0o400
                yield path, _Entry(mode, self._hash(cursor, path, facts, now), facts.st_mtime_ns)
            elif tidies:
                cursor.remove(path)
        if tidies:
            cursor.remove(_BYTECODE)

    def _hash(self, cursor: Cursor, path: str, facts: os.stat_result, now: int) -> str:
        stamp = (facts.st_ino, facts.st_size, facts.st_ctime_ns)
        if (known := self._hashes.get(path)) and known[0] == stamp:
            return known[1]
        self.mask.file(cursor, path)
        with cursor.open(path) as file:
            layout, chunks = self._content(file)
            digest = _digest(layout)
            for chunk in chunks:
                digest.update(chunk)
        # A file from this tick could change again and keep its stamp.
        if facts.st_ctime_ns < now:
            self._hashes[path] = stamp, digest.hexdigest()
        return digest.hexdigest()

    def _content(self, file: BinaryIO) -> tuple[list[Extent], Iterable[bytes]]:
        """Returns the file's layout and what goes into a pack."""
        if self.homes[0] != self.homes[1] and (text := whole_text(file)):
            return [], [with_home_moved(text, *self.homes[::-1])]
        extents = holes.extents(file)
        layout = holes.layout(extents, os.fstat(file.fileno()).st_size)
        return layout, (chunk for _, chunk in holes.pieces(file, extents))

    def _unpack(self, entry: _Entry, place: _Place, copy: BinaryIO) -> None:
        extents = [Extent(*extent) for extent in place.layout] or [Extent(0, place.size)]
        content = self._checked(entry, place, extents)
        if self.homes[0] != self.homes[1] and not place.layout and place.size <= MAX_BYTES:
            copy.write(with_home_moved(b"".join(chunk for _, chunk in content), *self.homes))
        else:
            holes.fill(copy, content, sum(extents[-1]))
        copy.flush()
        os.chmod(copy.fileno(), stat.S_IMODE(entry.mode))
        os.utime(copy.fileno(), ns=(entry.modified, entry.modified))

    def _checked(self, entry: _Entry, place: _Place, extents: list[Extent]) -> Iterator[tuple[int, bytes]]:
        """Yields the file's pieces from its pack, and raises if they are not what was stored."""
        path = self._path(place.pack, "pack")
        digest = _digest(place.layout)
        if not path.exists() or path.stat().st_size < place.offset + place.size:
            raise _damaged(path)
        with path.open("rb") as pack:
            for offset, chunk in holes.packed_pieces(pack, place.offset, extents):
                digest.update(chunk)
                yield offset, chunk
        if digest.hexdigest() != entry.content:
            raise _damaged(path)


def _digest(layout: Sequence[Sequence[int]]) -> "hashlib._Hash":
    """Begins a file's hash. A sparse file's has the places of its data instead of all its zeros."""
    return hashlib.sha256(json.dumps(layout).encode() if layout else b"")


def _damaged(path: Path) -> HarnessError:
    return HarnessError(f"{path} is missing or changed; put the original back", retry=False)
