"""Writes and reads the headers of a tar archive in the POSIX format.

tarfile takes many times as long for a header as the disk takes for a small file. So the usual headers are
made and read here, and tarfile reads all others.
"""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple, cast

from sciworld_lib.files import holes
from sciworld_lib.files.holes import Extent

BLOCK = 512
_RECORD = 20 * BLOCK
_NAME_BYTES = 100
_NUMBER_LIMIT = 8**11
_MAGIC = b"ustar\x0000"
_OWNER_AND_GROUP = 2 * b"0000000\0"
_END_OF_A_BLOCK = _MAGIC.ljust(BLOCK - 257, b"\0")
_FILE = b"0"
_HARD_LINK = b"1"
_EXTENSION = b"x"
_TYPES = {stat.S_IFREG: _FILE, stat.S_IFDIR: b"5", stat.S_IFLNK: b"2"}
_KINDS = {flag: kind for kind, flag in _TYPES.items()} | {_HARD_LINK: stat.S_IFREG}
_SPARSE_SIZE = "GNU.sparse.size"
_TIME = rb"\d+ mtime=(\d+)\.(\d{9})\n"
_PATH = rb"(?:\d+ path=([^\n]*)\n)?"
_USUAL_EXTENSION = re.compile(_TIME + _PATH)


class Member(NamedTuple):
    """A file, folder or link in an archive. A regular file that has a `target` is a hard link."""

    path: str
    mode: int
    modified: int  # This is in nanoseconds.
    target: str = ""
    size: int = 0  # The archive holds this many bytes of it.
    layout: tuple[Extent, ...] = ()  # Only a sparse file has one.
    offset: int = 0  # Its bytes begin here. Only the reader sets this.


def header(member: Member) -> bytes:
    """Returns all that comes before the member's bytes. A sparse file has GNU's format 0.1."""
    path, mode, modified, target, size, layout, _ = member
    name = os.fsencode(path)
    link = os.fsencode(target) if target else b""
    sign = b"-" if modified < 0 else b""
    records = _record(b"mtime", sign + b"%d.%09d" % divmod(abs(modified), 10**9))
    if len(name) > _NAME_BYTES:
        records += _record(b"path", name)
    if len(link) > _NAME_BYTES:
        records += _record(b"linkpath", link)
    if layout:
        records += _record(_SPARSE_SIZE.encode(), b"%d" % layout[-1].start)
        records += _record(b"GNU.sparse.numblocks", b"%d" % len(layout))
        records += _record(b"GNU.sparse.map", b",".join(b"%d,%d" % extent for extent in layout))
    if size >= _NUMBER_LIMIT:
        records += _record(b"size", b"%d" % size)
        size = 0
    flag = _HARD_LINK if link and stat.S_ISREG(mode) else _TYPES[stat.S_IFMT(mode)]
    block = _block(name, mode & 0o777, size, modified // 10**9 % _NUMBER_LIMIT, flag, link)
    return b"".join((_extension_block(len(records)), records, padding(len(records)), block))


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def ending(size: int) -> bytes:
    """Returns the zeros that end an archive which has this size so far."""
    return bytes(2 * BLOCK + -(size + 2 * BLOCK) % _RECORD)


def _record(key: bytes, value: bytes) -> bytes:
    """Makes one line of an extended header. It begins with its length, which counts its own digits."""
    rest = len(key) + len(value) + len(" =\n")
    length = rest + len(str(rest + len(str(rest))))
    return b"%d %b=%b\n" % (length, key, value)


@lru_cache(maxsize=2**10)
def _extension_block(size: int) -> bytes:
    return _block(b"././@PaxHeader", 0, size, 0, _EXTENSION, b"")


def _block(name: bytes, mode: int, size: int, seconds: int, flag: bytes, link: bytes) -> bytes:
    name = name[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
    before = b"%b%07o\0%b%011o\0%011o\0" % (name, mode, _OWNER_AND_GROUP, size, seconds)
    after = flag + link[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0") + _MAGIC
    return (before + _checksum(before + after) + after).ljust(BLOCK, b"\0")


def _checksum(other_fields: bytes) -> bytes:
    """Sums a block's bytes, with blanks in the checksum's place. Adler-32 has that sum in its lower half."""
    return b"%06o\0 " % (zlib.adler32(other_fields, 8 * ord(" ")) & 0xFFFF)


def members(file: BinaryIO) -> Iterator[Member]:
    """Yields the members in order. The caller may read from the file in between."""
    offset = 0
    while True:
        file.seek(offset)
        blocks = file.read(3 * BLOCK)
        if blocks[:BLOCK] == bytes(BLOCK):
            return
        member = _usual_member(blocks, offset) or _any_member(file, offset)
        if member.size < 0:
            raise ValueError(f"{member.path} has a negative size")
        yield member
        offset = member.offset + member.size + -member.size % BLOCK


def _usual_member(blocks: bytes, offset: int) -> Member | None:
    """Reads a header whose extension is one block, and has only the date and perhaps the path."""
    block = blocks[2 * BLOCK :]
    kind = _KINDS.get(block[156:157])
    extension = _USUAL_EXTENSION.match(blocks, BLOCK, 2 * BLOCK)
    if not kind or not extension or blocks[:BLOCK] != _extension_block(extension.end() - BLOCK):
        return None
    if block[257:] != _END_OF_A_BLOCK or block[148:156] != _checksum(block[:148] + block[156:265]):
        return None
    seconds, nanoseconds, long_name = extension.groups()
    return Member(
        os.fsdecode(long_name or block[:_NAME_BYTES].rstrip(b"\0")).rstrip("/"),
        kind | int(block[100:107], 8) & 0o777,
        int(seconds + nanoseconds),
        os.fsdecode(block[157:257].rstrip(b"\0")) if block[157] else "",
        int(block[124:135], 8),
        (),
        offset + 3 * BLOCK,
    )


def _any_member(file: BinaryIO, offset: int) -> Member:
    import tarfile
    from decimal import Decimal

    file.seek(offset)
    with tarfile.open(fileobj=file, mode="r:") as tar:
        found = tar.next()
    if not found:
        raise tarfile.ReadError("the archive ends too early")
    # Python has the wrong size for a sparse file with 8 GiB of data or more.
    size = int(found.pax_headers.get(_SPARSE_SIZE, found.size))
    places = cast("list[tuple[int, int]] | None", found.sparse) or [(0, size)]
    extents = [Extent(start, length) for start, length in places if length]
    return Member(
        found.name,
        _KINDS.get(found.type, stat.S_IFREG) | found.mode & 0o777,
        int(Decimal(found.pax_headers.get("mtime", found.mtime)).scaleb(9)),
        found.linkname,
        sum(extent.length for extent in extents),
        tuple(holes.layout(extents, size)),
        found.offset_data,
    )
