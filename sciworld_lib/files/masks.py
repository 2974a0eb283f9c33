"""Overwrites known secrets with asterisks. Lengths stay, so offsets and file formats hold."""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from sciworld_lib.files import guarded, holes
from sciworld_lib.files.guarded import Cursor, NotAFile
from sciworld_lib.files.hiccups import hiccup_in

_SHORTEST = 8
_HALVED = 32  # In a database, each half of a secret of this length is masked too.
_SQLITE = b"SQLite format 3\0"
# A stand-in key such as "placeholder" or "12345678" also occurs in code and data, which must not change.
_DISTINCTIVE = re.compile(rb".{16}|(?=.*\d).*[A-Za-z]|\w+=.", re.DOTALL)
# No variable's value can hold this, so it marks a secret in a list that travels as JSON.
_IN_TEXT_ONLY = "\0"
# A word begins after no letter, digit or backslash, or else after an escaped line end.
_WORD_START = rb"(?:(?<![A-Za-z0-9\\])|(?<=\\[nrt]))"
# A CLI's events must stay readable, so their keys, types and numbers are left alone.
_NO_JSON_NUMBER = rb'(?<!":)(?<!": )'
_NO_JSON_TYPE = rb'(?<!"type":")(?<!"type": ")'
_WORD_END = rb'(?![A-Za-z0-9]|":)'


def in_text_only(value: str) -> str:
    """Marks a value that honest work may hold too. A Mask hides it as a whole word, and never in files."""
    return _IN_TEXT_ONLY + value


def is_distinctive(secret: str) -> bool:
    """Tells whether a Mask would overwrite the secret in files."""
    return len(secret) >= _SHORTEST and bool(_DISTINCTIVE.match(secret.encode(errors="surrogateescape")))


def _spellings(secrets: Iterable[str]) -> list[bytes]:
    """Lists each secret as it is and as JSON escapes it, the longest first, since one may hold another."""
    spellings = {spelling for secret in secrets for spelling in (secret, json.dumps(secret)[1:-1])}
    return sorted((one.encode(errors="surrogateescape") for one in spellings), key=len, reverse=True)


def _halved(secret: bytes) -> tuple[bytes, bytes]:
    middle = len(secret) // 2
    return secret[:middle], secret[middle:]


class Mask:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = [one for one in secrets if len(one) >= _SHORTEST or one.startswith(_IN_TEXT_ONLY)]
        self._everywhere = _spellings(one for one in self.secrets if not one.startswith(_IN_TEXT_ONLY))
        self._distinctive = list(filter(_DISTINCTIVE.match, self._everywhere))
        # In a database a value can go on in another page, which leaves one half of a secret in one piece.
        self._halves = [half for one in self._distinctive if len(one) >= _HALVED for half in _halved(one)]
        self.longest = max(map(len, self._distinctive), default=0)
        self._words = _spellings(one[1:] for one in self.secrets if one.startswith(_IN_TEXT_ONLY))

    def __call__(self, content: bytes) -> bytes:
        content = self.data(content)
        for word in self._words:
            if word in content:
                pattern = _WORD_START + _NO_JSON_NUMBER + _NO_JSON_TYPE + re.escape(word) + _WORD_END
                content = re.sub(pattern, b"*" * len(word), content)
        return content

    def data(self, content: bytes) -> bytes:
        """Masks what a program will read, such as scores. `in_text_only` words stay, as they may be names."""
        for secret in self._everywhere:
            content = content.replace(secret, b"*" * len(secret))
        return content

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode()

    def is_in(self, content: bytes) -> bool:
        """Tells whether the content holds a secret that can't be there by chance."""
        return any(secret in content for secret in self._distinctive)

    def may_be_in(self, content: bytes) -> bool:
        """Tells whether `folder` might change a file of any kind that holds these bytes."""
        short = (secret for secret in self._distinctive if len(secret) < _HALVED)
        return any(secret in content for secret in (*short, *self._halves))

    def copy(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields a file's content as `folder` would leave it, for a copy whose original must not change."""
        secrets = None
        held = b""
        for chunk in chunks:
            if secrets is None:
                secrets = self._in_files(is_database=chunk.startswith(_SQLITE))
            held += chunk
            for secret in secrets:
                held = held.replace(secret, b"*" * len(secret))
            # A secret may begin in the last bytes, so those wait for the next chunk.
            ready = max(len(held) - self.longest, 0)
            yield held[:ready]
            held = held[ready:]
        yield held

    def _in_files(self, is_database: bool) -> list[bytes]:
        return [*self._distinctive, *self._halves] if is_database else self._distinctive

    def folder(self, root: Path, skip: frozenset[str] = frozenset()) -> None:
        """Masks every file, name and link below `root`, in place. Only what holds a secret is written."""
        if not self._distinctive or not guarded.is_real(root, "."):
            return
        with Cursor(root) as cursor:
            named = []
            for path, status in cursor.walk(skip):
                if stat.S_ISREG(status.st_mode) and status.st_size >= _SHORTEST:
                    with suppress(NotAFile, FileNotFoundError):
                        self.file(cursor, path)
                elif stat.S_ISLNK(status.st_mode) and self.is_in(target := cursor.target(path)):
                    cursor.link(path, self.data(target))
                if self.is_in(os.fsencode(path.rpartition("/")[2])):
                    named.append(path)
            # A folder is renamed after its contents.
            for path in reversed(named):
                folder, slash, name = path.rpartition("/")
                parent, masked = cursor.clear(folder + slash + os.fsdecode(self.data(os.fsencode(name))))
                with suppress(FileNotFoundError):
                    os.rename(name, masked, src_dir_fd=parent, dst_dir_fd=parent)

    def file(self, cursor: Cursor, path: str) -> None:
        if not self._distinctive:
            return
        with cursor.open(path) as file:
            is_database = file.read(len(_SQLITE)) == _SQLITE
        if is_database:
            self._empty_log(cursor, path)
        with cursor.open(path) as file:
            places = list(self._places(file, is_database))
        if not places:
            return
        with cursor.open(path, writable=True) as file:
            for start, length in places:
                file.seek(start)
                file.write(b"*" * length)

    def _empty_log(self, cursor: Cursor, database: str) -> None:
        """Moves SQLite's write-ahead log into the database, if the log holds a secret.

        The log has checksums, so masking it in place would lose every later transaction.
        """
        try:
            with cursor.open(f"{database}-wal") as log:
                if not any(self._places(log, is_database=False)):
                    return
        except OSError as error:
            if hiccup_in(error):
                raise
            return
        import sqlite3

        with suppress(sqlite3.Error), closing(sqlite3.connect(cursor.root / database)) as connection:
            connection.execute("pragma wal_checkpoint(truncate)")

    def _places(self, file: BinaryIO, is_database: bool) -> Iterator[tuple[int, int]]:
        """Yields the offset and length of each secret. None can lie in a hole, so holes are not read."""
        secrets = self._in_files(is_database)
        overlap = self.longest - 1
        for extent in holes.extents(file):
            tail = b""
            for offset, chunk in holes.pieces(file, [extent]):
                content = tail + chunk
                start = offset - len(tail)
                for secret in secrets:
                    found = re.finditer(re.escape(secret), content)
                    yield from ((start + match.start(), len(secret)) for match in found)
                tail = content[-overlap:]
