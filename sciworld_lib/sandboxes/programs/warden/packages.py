"""The files that dpkg and pip have put into a writable system, by their own records.

An agent can forge those records. So they only say which files belong together, and prove nothing.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

DPKG = "/var/lib/dpkg/"
_METADATA = re.compile(r"\.(dist|egg)-info(/|$)")


class Packages:
    def __init__(self, changed: Iterable[str]) -> None:
        """Reads the records among the `changed` paths."""
        self._members: dict[str, list[str]] = {}  # The files of each record.
        self._entries: dict[str, tuple[str, str]] = {}  # The record of each file, and the digest in it.
        self._is_intact: dict[str, bool] = {}
        for record in changed:
            with suppress(OSError, ValueError):
                for name, digest in _entries_of(record):
                    self._members.setdefault(record, []).append(name)
                    self._entries[name] = record, digest

    def has(self, name: str) -> bool:
        """Tells whether the file is as a package installed it."""
        if name not in self._entries:
            return False
        if name not in self._is_intact:
            record, digest = self._entries[name]
            self._is_intact[name] = digest == (_md5_of(name) if record.startswith(DPKG) else sha256_of(name))
        return self._is_intact[name]

    def forget(self, name: str) -> None:
        self._entries.pop(name, None)

    def with_their_packages(self, names: Iterable[str]) -> set[str]:
        """Adds all files of each file's package. A look at a package's metadata is no use of the package."""
        found = set(names)
        records = {
            self._entries[name][0] for name in found if name in self._entries and not is_metadata(name)
        }
        return found.union(records, *(self._members[record] for record in records))


def is_metadata(name: str) -> bool:
    return bool(_METADATA.search(name))


def sha256_of(name: str) -> str:
    """Returns a file's digest as pip writes it."""
    return "sha256=" + base64.urlsafe_b64encode(_digest(name, "sha256")).decode().rstrip("=")


def _md5_of(name: str) -> str:
    return _digest(name, "md5").hex()


def _digest(name: str, algorithm: str) -> bytes:
    if not os.path.isfile(name):
        return b""
    digest = hashlib.new(algorithm)
    with suppress(OSError), open(name, "rb") as file:
        for chunk in iter(lambda: file.read(2**20), b""):
            digest.update(chunk)
    return digest.digest()


def _entries_of(record: str) -> Iterator[tuple[str, str]]:
    """Yields the real path and the digest of each file that a record lists."""
    folder = os.path.dirname(record)
    # A package that pip installed from a folder or an address is somebody's own work.
    if record.endswith(".dist-info/RECORD") and not os.path.exists(f"{folder}/direct_url.json"):
        for line in _lines(record):
            name, digest, _ = line.rsplit(",", 2)
            yield os.path.realpath(os.path.join(folder, "..", name)), digest
    elif record.startswith(f"{DPKG}info/") and record.endswith(".md5sums"):
        for line in _lines(record):
            digest, _, name = line.partition("  ")
            yield os.path.realpath(f"/{name}"), digest


def _lines(path: str) -> list[str]:
    if not os.path.isfile(path):
        return []
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
