"""An export's account of itself: `SHA256SUMS` for its files, and `export.json` for the rest."""

import hashlib
import os
import re
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from sciworld_lib import __version__
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_bytes, write_json
from sciworld_lib.files.guarded import Cursor

MANIFEST = "export.json"
CHECKSUMS = "SHA256SUMS"
# File managers and our own commands leave these in a folder, and no table reads them.
_LITTER = frozenset({".DS_Store", "/.git", "/.snakemake", "/results/.memo", "/data/.sweep/latest.json"})
_LINE = re.compile(rb"(?s)\\?([0-9a-f]{64}) [ *](.+)")
_ESCAPES = {b"\\": b"\\\\", b"\n": b"\\n", b"\r": b"\\r"}


@dataclass(frozen=True)
class Manifest:
    """The content of export.json. A verification treats all of it as the author's word."""

    format: int = 1
    release: str = __version__
    is_anonymous: bool = False
    # The sweep had this many more runs: archived by `sw redo`, and taken out of the sweep file.
    archived_runs: int = 0
    unplanned_runs: int = 0
    links: dict[str, str] = field(default_factory=dict)
    # By paper, this is a digest of its data and its baselines, which an export does not hold.
    prepared: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Returns None for the export of a release that wrote none."""
        try:
            return TypeAdapter(cls).validate_python(guarded.read_object(folder, MANIFEST))
        except FileNotFoundError:
            return None


@dataclass(frozen=True)
class Contents:
    """All that a folder holds, by path. No link was followed to find it."""

    files: dict[str, str]  # It has each regular file's SHA-256.
    links: dict[str, str]

    @classmethod
    def of(cls, folder: Path) -> Self:
        contents = cls({}, {})
        with Cursor(folder, unlocks=False) as cursor:
            for path, status in cursor.walk(_LITTER):
                if stat.S_ISDIR(status.st_mode):
                    # The walk would pass over a locked folder in silence.
                    cursor.enter(path)
                elif stat.S_ISLNK(status.st_mode):
                    contents.links[path] = os.fsdecode(cursor.target(path))
                elif stat.S_ISREG(status.st_mode) and path != CHECKSUMS:
                    with cursor.open(path) as file:
                        contents.files[path] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return contents


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Writes both files. They come last, so an export that was cut short has no checksums."""
    contents = Contents.of(folder)
    write_json(folder / MANIFEST, asdict(manifest) | {"links": contents.links})
    files = contents.files | {MANIFEST: hashlib.sha256((folder / MANIFEST).read_bytes()).hexdigest()}
    write_bytes(folder / CHECKSUMS, b"".join(_line(path, files[path]) for path in sorted(files)))


def _line(path: str, digest: str) -> bytes:
    """Returns a line as `sha256sum` writes it, which begins with a backslash if the name has escapes."""
    name = os.fsencode(path)
    escaped = re.sub(rb"[\\\n\r]", lambda found: _ESCAPES[found[0]], name)
    return b"%s%s  %s\n" % (b"" if escaped == name else b"\\", digest.encode(), escaped)


def read_checksums(folder: Path) -> dict[str, str] | None:
    """Returns the listed digests by path, or None if there is no list. A garbled line lists nothing."""
    plain = {escape: character for character, escape in _ESCAPES.items()}
    listed = {}
    try:
        with guarded.open_file(folder, CHECKSUMS) as file:
            for found in filter(None, (_LINE.fullmatch(line.rstrip(b"\r\n")) for line in file)):
                name = re.sub(rb"\\[\\nr]", lambda escape: plain[escape[0]], found[2])
                listed[os.fsdecode(name).removeprefix("./")] = found[1].decode()
    except FileNotFoundError:
        return None
    return {path: digest for path, digest in listed.items() if not _is_litter(path)}


def _is_litter(path: str) -> bool:
    """Tells whether the file is one that `Contents` passes over."""
    parts = path.split("/")
    places = ("/" + "/".join(parts[:end]) for end in range(1, len(parts) + 1))
    return not _LITTER.isdisjoint([*parts, *places])
