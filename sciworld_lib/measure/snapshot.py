"""The frozen workspace: one hashed tar archive."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded, holes, tar_headers
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.files.holes import CHUNK, Extent
from sciworld_lib.files.masks import Mask
from sciworld_lib.files.tar_headers import Member

# These are left out, since they can be made again. Other caches stay: a method may load its model from one.
CACHES = frozenset({"/.cache/pip", "/.cache/uv", "/.cache/tmp", "/.npm", "__pycache__"})
# A folder with a longer path is implied by its contents. Else the archive would grow with the depth squared.
LONG_PATH = 4096


class _SecretFound(Exception):
    """The workspace must be masked before it is archived."""


def freeze(workspace: Path, archive: Path, mask: Mask) -> str:
    """Masks and archives the workspace, and returns the archive's hash.

    Links and holes are stored as such, and special files not at all.
    """
    # Few workspaces hold a secret, so the others are read only once.
    with suppress(_SecretFound):
        return _write(workspace, archive, mask)
    mask.folder(workspace, CACHES)
    return _write(workspace, archive, Mask())


def verify(archive: Path, expected_hash: str) -> None:
    with suppress(FileNotFoundError), archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == expected_hash:
            return
    raise HarnessError(f"{archive} is missing or changed; put the original back", retry=False)


def restore(archive: Path, expected_hash: str, workspace: Path) -> None:
    verify(archive, expected_hash)
    guarded.remove(workspace)
    workspace.mkdir(parents=True)
    folders = []
    by_path: dict[str, Member] = {}  # Only a file system that refuses a hard link needs these.
    with archive.open("rb", CHUNK) as file, Cursor(workspace) as cursor, Cursor(workspace) as originals:
        for member in tar_headers.members(file):
            require_inside(member, archive)
            if stat.S_ISDIR(member.mode):
                folders.append(member)
            if not is_hard_link(member):
                unpack(file, member, cursor)
            elif not link_again(member, cursor, originals):
                by_path = by_path or {one.path: one for one in tar_headers.members(file)}
                unpack(file, by_path[member.target]._replace(path=member.path), cursor)
        # Each new entry changes its folder's date, so the folders are stamped last.
        for member in folders:
            stamp(cursor.enter(member.path), member)


def is_hard_link(member: Member) -> bool:
    return bool(member.target) and stat.S_ISREG(member.mode)


def require_inside(member: Member, archive: Path) -> None:
    path = f"/{member.path}/{member.target}/" if is_hard_link(member) else f"/{member.path}/"
    if "/../" in path:
        raise HarnessError(f"{archive} has a path that leads out of the workspace", retry=False)


def data_of(archive: BinaryIO, member: Member) -> Iterator[tuple[int, bytes]]:
    """Yields a regular file's chunks with their offsets, and passes over its holes."""
    return holes.packed_pieces(archive, member.offset, member.layout or [Extent(0, member.size)])


def unpack(archive: BinaryIO, member: Member, cursor: Cursor) -> None:
    """Makes a folder, a symbolic link or a regular file, in place of whatever is at its path."""
    if stat.S_ISDIR(member.mode):
        cursor.enter(member.path, makes=True)
        return
    if stat.S_ISLNK(member.mode):
        cursor.link(member.path, os.fsencode(member.target))
        return
    descriptor = cursor.new_file(member.path, 0o600)
    try:
        if not _write_at_once(archive, member, descriptor):
            with open(descriptor, "wb", closefd=False) as file:
                size = member.layout[-1].start if member.layout else member.size
                holes.fill(file, data_of(archive, member), size)
        stamp(descriptor, member)
    finally:
        os.close(descriptor)


def link_again(member: Member, cursor: Cursor, originals: Cursor) -> bool:
    """Makes a hard link. Returns False where the file system allows none."""
    source, original = originals.beside(member.target)
    parent, name = cursor.clear(member.path)
    try:
        os.link(original, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EMLINK, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS):
            raise
        return False
    return True


def stamp(descriptor: int, member: Member) -> None:
    os.chmod(descriptor, member.mode & 0o777)
    try:  # noqa: SIM105, as suppress() is too slow for every file
        os.utime(descriptor, ns=(member.modified, member.modified))
    except OverflowError:
        pass


def frozen_mode(mode: int) -> int:
    """Returns the mode with which an entry is stored. Its owner can always read and change it."""
    return mode & ~0o7000 | (0o700 if stat.S_ISDIR(mode) else 0o600)


def _write_at_once(archive: BinaryIO, member: Member, descriptor: int) -> bool:
    """Writes a small file with one call, and returns whether that did it."""
    if member.layout or member.size > CHUNK:
        return False
    archive.seek(member.offset)
    return os.write(descriptor, archive.read(member.size)) == member.size


def _write(workspace: Path, archive: Path, mask: Mask) -> str:
    """Writes the archive, unless a name, a link or a file holds anything that the mask would overwrite."""
    digest = hashlib.sha256()
    with Cursor(workspace) as cursor, replacing(archive) as file:
        tail = b""
        for chunk in _in_chunks(_archived(cursor)):
            if mask.may_be_in(chunk) or mask.may_be_in(tail + chunk[: mask.longest]):
                raise _SecretFound
            tail = chunk[-mask.longest :] if mask.longest else b""
            file.write(chunk)
            digest.update(chunk)
        end = tar_headers.ending(file.tell())
        file.write(end)
        digest.update(end)
    return digest.hexdigest()


def _in_chunks(parts: Iterator[bytes]) -> Iterator[bytes]:
    gathered = []
    size = 0
    for part in parts:
        gathered.append(part)
        size += len(part)
        if size >= CHUNK:
            yield b"".join(gathered)
            gathered.clear()
            size = 0
    yield b"".join(gathered)


def _archived(cursor: Cursor) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    for path, status in cursor.walk(CACHES):
        mode = frozen_mode(status.st_mode)
        modified = status.st_mtime_ns
        if stat.S_ISREG(mode):
            is_shared = status.st_nlink > 1
            first = first_names.setdefault((status.st_dev, status.st_ino), path) if is_shared else path
            if first != path:
                yield tar_headers.header(Member(path, mode, modified, first))
            elif (content := cursor.read_small(path, status)) is not None:
                header = tar_headers.header(Member(path, mode, modified, "", len(content)))
                yield header + content + tar_headers.padding(len(content))
            else:
                with cursor.open(path) as file:
                    yield from _with_data(Member(path, mode, modified), file)
        elif stat.S_ISLNK(mode):
            yield tar_headers.header(Member(path, mode, modified, os.fsdecode(cursor.target(path))))
        elif stat.S_ISDIR(mode) and not (len(path) > LONG_PATH and os.listdir(cursor.enter(path))):
            yield tar_headers.header(Member(path, mode, modified))


def _with_data(member: Member, file: BinaryIO) -> Iterator[bytes]:
    extents = holes.extents(file)
    size = sum(extent.length for extent in extents)
    layout = holes.layout(extents, os.fstat(file.fileno()).st_size)
    yield tar_headers.header(member._replace(size=size, layout=tuple(layout)))
    yield from (chunk for _, chunk in holes.pieces(file, extents))
    yield tar_headers.padding(size)
