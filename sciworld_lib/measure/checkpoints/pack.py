"""checkpoints.pack, which holds all that a run's checkpoints have and its snapshot lacks.

The file has the contents back to back, then an index as compressed JSON, and last the index's offset in
eight bytes. For each checkpoint the index lists the entries that differ from the snapshot's, and the paths
that only the snapshot has. A content lies in this file, or in the snapshot if any file there has it.
"""

import hashlib
import json
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sciworld_lib.files import holes, tar_headers
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.files.tar_headers import Member
from sciworld_lib.measure import snapshot
from sciworld_lib.measure.checkpoints.store import Store, damaged, digest_of, entry_from
from sciworld_lib.measure.checkpoints.trees import ROOT, Content, Entry, Tree, is_bookkeeping
from sciworld_lib.records.checkpoints import OWN
from sciworld_lib.records.layout import Record

_IN_THE_SNAPSHOT = "snapshot"
_IN_THE_PACK = "pack"
_OFFSET_BYTES = 8


class _Difference(NamedTuple):
    entries: Tree
    removed: list[str]


class Packer:
    """Moves checkpoints from the store into the pack, one at a time, so that only one is in memory."""

    def __init__(self, record: Record, store: Store) -> None:
        self._record = record
        self._store = store
        self._files = ExitStack()
        self._frozen = _tree_of(record.snapshot)
        self._places = {one.content.digest: one.content for one in self._frozen.values() if one.content}
        self._differences: dict[int, _Difference] = {}
        self._outlines: dict[str, int] = {}
        self._pack = self._files.enter_context(replacing(record.packed_checkpoints))

    def __enter__(self) -> "Packer":
        return self

    def __exit__(self, *error: object) -> None:
        self._files.__exit__(*error)  # type: ignore[arg-type]

    def add(self, number: int, tree: Tree, *, scores_as_the_snapshot: bool = True) -> int:
        """Packs a checkpoint, and returns the first one with the same method. That may be the snapshot.

        A method can read its notes or `.git`. So if a checkpoint differs from the snapshot only there, the
        snapshot stands for it only if it `scores_as_the_snapshot`.
        """
        entries = {}
        altered = {}
        for path, entry in tree.items():
            frozen = self._frozen.get(path)
            is_alike = frozen is not None and _essence(frozen) == _essence(entry)
            if path == ROOT or (
                frozen and is_alike and (not entry.content or frozen.modified == entry.modified)
            ):
                continue
            entries[path] = entry._replace(changed=0, content=entry.content and self._placed(entry.content))
            if not is_alike:
                altered[path] = entry
        removed = [path for path in self._frozen if path not in tree]
        self._differences[number] = _Difference(entries, removed)
        outline = _outline(altered, removed)
        if not (altered or removed) or (scores_as_the_snapshot and outline == _outline({}, [])):
            return OWN
        return self._outlines.setdefault(outline, number)

    def finish(self) -> str:
        """Puts the pack in its place, and returns its hash."""
        offset = self._pack.tell()
        self._pack.write(zlib.compress(json.dumps(self._differences).encode()))
        self._pack.write(offset.to_bytes(_OFFSET_BYTES))
        self._files.close()
        with self._record.packed_checkpoints.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _placed(self, content: Content) -> Content:
        """Returns the content's lasting place, and copies it into the pack if it has none."""
        if content.digest not in self._places:
            path = self._store.folder / content.pack
            if not path.exists() or path.stat().st_size < content.offset + content.size:
                raise damaged(path)
            placed = content._replace(pack=_IN_THE_PACK, offset=self._pack.tell())
            with path.open("rb") as stored:
                if digest_of(self._copied(stored, content), content.layout) != content.digest:
                    raise damaged(path)
            self._places[content.digest] = placed
        return self._places[content.digest]

    def _copied(self, stored: BinaryIO, content: Content) -> Iterator[bytes]:
        for _, chunk in holes.pieces(stored, [holes.Extent(content.offset, content.size)]):
            self._pack.write(chunk)
            yield chunk


@dataclass(frozen=True)
class Pack:
    """A run's pack and its snapshot, with the hashes that its journal has for them."""

    record: Record
    sha256: str
    snapshots_sha256: str

    def restore(self, number: int, workspace: Path) -> None:
        """Makes the workspace what it was at the checkpoint."""
        path = self.record.packed_checkpoints
        snapshot.verify(path, self.sha256)
        snapshot.restore(self.record.snapshot, self.snapshots_sha256, workspace)
        with (
            path.open("rb") as pack,
            self.record.snapshot.open("rb") as frozen,
            Cursor(workspace) as cursor,
            Cursor(workspace) as originals,
        ):
            difference = _index_of(pack)[number]
            for removed in difference.removed:
                snapshot.require_inside(Member(removed, 0, 0), path)
                cursor.remove(removed)
            first_names: dict[Entry, str] = {}
            for name, entry in difference.entries.items():
                member = _member(name, entry)
                snapshot.require_inside(member, path)
                first = first_names.setdefault(entry, name) if entry.content else name
                if first == name or not snapshot.link_again(member._replace(target=first), cursor, originals):
                    is_frozen = entry.content and entry.content.pack == _IN_THE_SNAPSHOT
                    snapshot.unpack(frozen if is_frozen else pack, member, cursor)


def members(pack: BinaryIO) -> Iterator[Member]:
    """Yields each file whose content lies in the pack itself."""
    for difference in _index_of(pack).values():
        for path, entry in difference.entries.items():
            if entry.content and entry.content.pack == _IN_THE_PACK:
                yield _member(path, entry)


def _index_of(pack: BinaryIO) -> dict[int, _Difference]:
    end = pack.seek(-_OFFSET_BYTES, os.SEEK_END)
    start = pack.seek(int.from_bytes(pack.read()))
    return {
        int(number): _Difference({path: entry_from(*fields) for path, fields in entries.items()}, removed)
        for number, (entries, removed) in json.loads(zlib.decompress(pack.read(end - start))).items()
    }


def _member(path: str, entry: Entry) -> Member:
    if content := entry.content:
        return Member(path, entry.mode, entry.modified, "", content.size, content.layout, content.offset)
    return Member(path, entry.mode, entry.modified, entry.target)


def _tree_of(archive: Path) -> Tree:
    tree: Tree = {}
    with archive.open("rb", holes.CHUNK) as file:
        for member in tar_headers.members(file):
            entry = Entry(member.mode, member.modified, 0, 0, member.target)
            if snapshot.is_hard_link(member):
                entry = tree[member.target]
            elif stat.S_ISREG(member.mode):
                digest = digest_of((chunk for _, chunk in snapshot.data_of(file, member)), member.layout)
                content = Content(digest, _IN_THE_SNAPSHOT, member.offset, member.size, member.layout)
                entry = entry._replace(content=content)
            tree[member.path] = entry
    return tree


def _essence(entry: Entry) -> tuple[int, str]:
    """Returns all of an entry but its dates and its place."""
    if stat.S_ISDIR(entry.mode):
        return stat.S_IFDIR, ""
    return entry.mode, entry.content.digest if entry.content else entry.target


def _outline(altered: Tree, removed: list[str]) -> str:
    """Returns a digest that two checkpoints share if they hold the same method."""
    changes = [(path, _essence(entry)) for path, entry in altered.items()] + [
        (path, (0, "")) for path in removed
    ]
    telling = sorted(change for change in changes if not is_bookkeeping(change[0]))
    return hashlib.sha256(json.dumps(telling).encode()).hexdigest()
