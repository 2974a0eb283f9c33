"""Overwrites an identity in all of a folder: in its files, their names, its links and its archives."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, BinaryIO

from sciworld_lib.files import holes
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.sharing.identity import Identity

_LARGEST_ARCHIVE = 512 * 2**20  # An archive is opened in memory.
_DEEPEST = 4
_PIECE = 2**22
_MARGIN = 8  # This many bytes around a name show whether it is a whole word.
_INSTALLED = re.compile(r"(^|/)(site-packages|node_modules)/")
_TAR = slice(257, 262)
_ZIP = b"PK\x03\x04"
_PDF = b"%PDF-"
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
# By their first bytes, these are the formats of one compressed stream, with the way in and the way back.
_STREAMS: dict[bytes, tuple[Callable[[BinaryIO], io.BufferedIOBase], Callable[[bytes], bytes]]] = {
    b"\x1f\x8b\x08": (lambda file: gzip.GzipFile(fileobj=file), lambda data: gzip.compress(data, mtime=0)),
    b"BZh": (bz2.BZ2File, bz2.compress),
    b"\xfd7zXZ\0": (lzma.LZMAFile, lzma.compress),
}


class _Closed(Exception):
    """The content can't be looked into, or can't be changed."""


@dataclass
class Scrubber:
    identity: Identity
    closed: list[str] = field(default_factory=list)  # These files may still hold the identity.

    def folder(self, root: Path, skip: frozenset[str] = frozenset(), label: str = "") -> None:
        """Scrubs all below `root` in place. `label` comes before each path that goes into `closed`."""
        with Cursor(root) as cursor:
            paths = []
            for path, status in cursor.walk(skip):
                paths.append(path)
                if stat.S_ISLNK(status.st_mode):
                    cursor.link(path, self._hidden(path, cursor.target(path)))
                elif stat.S_ISREG(status.st_mode):
                    self._file(cursor, path, label)
            # A folder is renamed after its contents.
            for path in reversed(paths):
                name = os.fsencode(path.rpartition("/")[2])
                if (new := self._hidden(path, name)) != name:
                    parent, _ = cursor.beside(path)
                    os.rename(name, new.replace(b"/", b"x"), src_dir_fd=parent, dst_dir_fd=parent)

    def _hidden(self, path: str, content: bytes) -> bytes:
        return self.identity.hidden(content, with_words=not _INSTALLED.search(path))

    def _file(self, cursor: Cursor, path: str, label: str) -> None:
        with cursor.open(path, writable=True) as file:
            if not _is_packed(file.read(512)):
                self._in_place(path, file)
                return
            try:
                file.seek(0)
                content = _whole(file)
                scrubbed = self._content(path, content, 0)
            # Each format's reader has its own errors for a file that only begins like one.
            except Exception:
                self.closed.append(label + path)
                self._in_place(path, file)
                return
            if scrubbed != content:
                file.seek(0)
                file.write(scrubbed)
                file.truncate()

    def _in_place(self, path: str, file: BinaryIO) -> None:
        """Goes through a file in pieces. Each is read with its surroundings, since a name may lie across."""
        overlap = self.identity.longest + _MARGIN
        for extent in holes.extents(file):
            end = extent.start + extent.length
            before = b""
            for start in range(extent.start, end, _PIECE):
                content = before + os.pread(file.fileno(), _PIECE + overlap, start)
                piece = slice(len(before), len(before) + min(_PIECE, end - start))
                hidden = self._hidden(path, content)[piece]
                if hidden != content[piece]:
                    os.pwrite(file.fileno(), hidden, start)
                before = content[: piece.stop][-overlap:]

    def _content(self, path: str, content: bytes, depth: int) -> bytes:
        if not _is_packed(content):
            return self._hidden(path, content)
        if depth > _DEEPEST or content.startswith(_ZSTANDARD):
            raise _Closed
        if content.startswith(_PDF):
            return self._pdf(path, content)
        if content.startswith(_ZIP):
            return self._zip(path, content, depth + 1)
        if content[_TAR] == b"ustar":
            return self._tar(path, content, depth + 1)
        reader, compress = next(ways for start, ways in _STREAMS.items() if content.startswith(start))
        inner = _whole(reader(io.BytesIO(content)))
        scrubbed = self._content(path, inner, depth + 1)
        # gzip's header has the file's name.
        is_clean = scrubbed == inner and self._hidden(path, content[:1024]) == content[:1024]
        return content if is_clean else compress(scrubbed)

    def _pdf(self, path: str, content: bytes) -> bytes:
        from pypdf import PdfReader

        scrubbed = self._hidden(path, content)
        reader = PdfReader(io.BytesIO(scrubbed))
        texts = [page.extract_text() for page in reader.pages] + list(
            map(str, (reader.metadata or {}).values())
        )
        if self.identity.is_in("\n".join(texts)):
            raise _Closed
        return scrubbed

    def _zip(self, path: str, content: bytes, depth: int) -> bytes:
        result = io.BytesIO()
        is_clean = self._hidden(path, content) == content
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
            if sum(member.file_size for member in old.infolist()) > _LARGEST_ARCHIVE:
                raise _Closed
            for member in old.infolist():
                inner = old.read(member)
                scrubbed = self._content(path, inner, depth)
                is_clean &= scrubbed == inner
                twin = zipfile.ZipInfo(self._name(path, member.filename), member.date_time)
                twin.external_attr = member.external_attr
                new.writestr(twin, scrubbed, member.compress_type)
        return content if is_clean else result.getvalue()

    def _tar(self, path: str, content: bytes, depth: int) -> bytes:
        result = io.BytesIO()
        is_clean = self._hidden(path, content) == content
        with tarfile.open(fileobj=io.BytesIO(content)) as old, tarfile.open(fileobj=result, mode="w") as new:
            for member in old:
                file = old.extractfile(member) if member.isreg() else None
                inner = _whole(file) if file else b""
                scrubbed = self._content(path, inner, depth)
                is_clean &= scrubbed == inner
                twin = tarfile.TarInfo(self._name(path, member.name))
                twin.linkname = self._name(path, member.linkname)
                twin.type = tarfile.REGTYPE if file else member.type
                twin.mode = member.mode
                twin.size = len(scrubbed)
                new.addfile(twin, io.BytesIO(scrubbed))
        return content if is_clean else result.getvalue()

    def _name(self, path: str, name: str) -> str:
        return os.fsdecode(self._hidden(path, os.fsencode(name)))


def _is_packed(start: bytes) -> bool:
    return start.startswith((_ZIP, _PDF, _ZSTANDARD, *_STREAMS)) or start[_TAR] == b"ustar"


def _whole(file: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = file.read(_LARGEST_ARCHIVE + 1)
    if len(content) > _LARGEST_ARCHIVE:
        raise _Closed
    return content
