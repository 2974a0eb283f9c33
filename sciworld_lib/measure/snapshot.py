"""The frozen workspace: one hashed tar archive."""

import errno
import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO, cast

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded, holes
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.files.holes import Extent
from sciworld_lib.files.masks import Mask

# These are left out, since they can be made again. Other caches stay: a method may load its model from one.
CACHES = frozenset({"/.cache/pip", "/.cache/uv", "/.cache/tmp", "/.npm", "__pycache__"})
# A folder with a longer path is implied by its contents. Else the archive would grow with the depth squared.
LONG_PATH = 4096
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}
_SPARSE_SIZE = "GNU.sparse.size"


def freeze(workspace: Path, archive: Path, mask: Mask) -> str:
    """Masks and archives the workspace, and returns the archive's hash.

    Links and holes are stored as such, and special files not at all.
    """
    mask.folder(workspace, CACHES)
    digest = hashlib.sha256()
    with Cursor(workspace) as cursor, replacing(archive) as file:
        for chunk in _archived(cursor):
            file.write(chunk)
            digest.update(chunk)
        end = bytes(2 * tarfile.BLOCKSIZE + -(file.tell() + 2 * tarfile.BLOCKSIZE) % tarfile.RECORDSIZE)
        file.write(end)
        digest.update(end)
    return digest.hexdigest()


def verify(archive: Path, expected_hash: str) -> None:
    with suppress(FileNotFoundError), archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == expected_hash:
            return
    raise HarnessError(f"{archive} is missing or changed; put the original back", retry=False)


def restore(archive: Path, expected_hash: str, workspace: Path) -> None:
    verify(archive, expected_hash)
    guarded.remove(workspace)
    workspace.mkdir(parents=True)
    with tarfile.open(archive, "r:") as tar, Cursor(workspace) as cursor, Cursor(workspace) as originals:
        for member in tar:
            if ".." in member.name.split("/") or (member.islnk() and ".." in member.linkname.split("/")):
                raise HarnessError(f"{archive} has a path that leads out of the workspace", retry=False)
            if member.isdir():
                cursor.enter(member.name, makes=True)
            elif member.issym():
                cursor.link(member.name, os.fsencode(member.linkname))
            elif member.islnk():
                _link_again(tar, member, cursor, originals)
            else:
                _unpack(tar, member, cursor, member.name)
        # Each new entry changes its folder's date, so the folders are stamped last.
        for member in tar:
            if member.isdir():
                _stamp(cursor.enter(member.name), member)


def data_of(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[tuple[int, bytes]]:
    """Yields a regular file's chunks with their offsets, and passes over its holes."""
    layout = cast("list[tuple[int, int]] | None", member.sparse) or [(0, member.size)]
    return holes.packed_pieces(cast(BinaryIO, tar.fileobj), member.offset_data, map(Extent._make, layout))


def _archived(cursor: Cursor) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    for path, status in cursor.walk(CACHES):
        if stat.S_IFMT(status.st_mode) not in _TYPES:
            continue
        member = _member(path, status)
        if member.isdir() and len(path) > LONG_PATH and os.listdir(cursor.enter(path)):
            continue
        if member.issym():
            member.linkname = os.fsdecode(cursor.target(path))
        elif member.isreg() and status.st_nlink > 1:
            first = first_names.setdefault((status.st_dev, status.st_ino), path)
            if first != path:
                member.type = tarfile.LNKTYPE
                member.linkname = first
        if member.isreg():
            with cursor.open(path) as file:
                yield from _with_data(member, file)
        else:
            yield member.tobuf(tarfile.PAX_FORMAT)


def _member(path: str, status: os.stat_result) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path)
    member.type = _TYPES[stat.S_IFMT(status.st_mode)]
    member.mode = status.st_mode & 0o777 | (0o700 if member.isdir() else 0o600)
    member.mtime = status.st_mtime_ns // 10**9
    member.pax_headers = {"mtime": f"{Decimal(status.st_mtime_ns).scaleb(-9):f}"}
    return member


def _with_data(member: tarfile.TarInfo, file: BinaryIO) -> Iterator[bytes]:
    """Yields a file's header and data. A sparse one has GNU's format 0.1, which tar and Python read."""
    size = os.fstat(file.fileno()).st_size
    extents = holes.extents(file)
    member.size = sum(extent.length for extent in extents)
    if layout := holes.layout(extents, size):
        member.pax_headers = {
            **member.pax_headers,
            _SPARSE_SIZE: str(size),
            "GNU.sparse.numblocks": str(len(layout)),
            "GNU.sparse.map": ",".join(f"{start},{length}" for start, length in layout),
        }
    yield member.tobuf(tarfile.PAX_FORMAT)
    yield from (chunk for _, chunk in holes.pieces(file, extents))
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, cursor: Cursor, path: str) -> None:
    with cursor.create(path, 0o600) as file:
        # Python has the wrong size for a sparse file with 8 GiB of data or more.
        holes.fill(file, data_of(tar, member), int(member.pax_headers.get(_SPARSE_SIZE, member.size)))
        _stamp(file.fileno(), member)


def _link_again(tar: tarfile.TarFile, member: tarfile.TarInfo, cursor: Cursor, originals: Cursor) -> None:
    """Makes a hard link, or a copy where the file system allows none."""
    source, original = originals.beside(member.linkname)
    parent, name = cursor.clear(member.name)
    try:
        os.link(original, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EMLINK, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS):
            raise
        _unpack(tar, tar.getmember(member.linkname), cursor, member.name)


def _stamp(descriptor: int, member: tarfile.TarInfo) -> None:
    os.chmod(descriptor, member.mode & 0o777)
    modified = int(Decimal(member.pax_headers.get("mtime", member.mtime)).scaleb(9))
    with suppress(OverflowError):
        os.utime(descriptor, ns=(modified, modified))
