"""What an agent changed: its snapshot beside the workspace that it was given. Nothing is unpacked."""

import os
import posixpath
import re
import tarfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from sciworld_lib.records.state import State
from sciworld_lib.tasks.data.placement import IDLE_VALIDATOR, NO_DOWNLOAD, is_among
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.source import DOWNLOAD, VALIDATOR, Source, is_code, is_within

MAX_READ = 2 * 2**20
_MOST_LINKS = 40  # Linux follows no more in a row either.
# Packages, caches and downloads, which are not the agent's own writing.
_NOT_WRITTEN = (".venv", ".local", ".cache", ".git", ".npm", ".config", "data/downloads")
# A folder with one of these is a virtual environment, or conda's environment or copy of a package.
_ENVIRONMENT = re.compile(r"(.+)/(?:pyvenv\.cfg|conda-meta/history|info/paths\.json)")


@dataclass
class Changes:
    """Compares a snapshot with the files that its workspace was given."""

    snapshot: tarfile.TarFile
    source: Source
    given: dict[str, str]  # Each file of the first workspace, with its path in the source.
    home: str  # The path that replaced /home/user in those files.
    _large: dict[str, bool] = field(default_factory=dict)  # It says which large files differ, once read.

    @classmethod
    def of_run(cls, snapshot: tarfile.TarFile, source: Source, state: State, *, is_control: bool) -> Self:
        assert state.setup
        given = given_files(source, state.setup["run"]["mode"], is_control=is_control)
        given = {to: path for to, path in given.items() if not is_among(to, state.data["shared"])}
        if state.imported:
            # Its test phase has already brought the held-out evaluator in.
            given |= {path: path for folder in ("eval", "scripts") for path in source.files(folder)}
        return cls(snapshot, source, given, state.setup["home"])

    @cached_property
    def members(self) -> dict[str, tarfile.TarInfo]:
        return {member.name: member for member in self.snapshot if not member.isdir()}

    def read(self, path: str, most: int = MAX_READ) -> bytes:
        """Returns the start of a file. A link is followed inside the archive, and never on the host."""
        file = self._open(path)
        return file.read(most) if file else b""

    def _open(self, path: str) -> IO[bytes] | None:
        member = self._file_at(path)
        return self.snapshot.extractfile(member) if member else None

    def text(self, path: str) -> str:
        return self.read(path).decode(errors="replace").replace(self.home, "/home/user")

    def original(self, path: str) -> str:
        if path not in self.given:
            return ""
        with (self.source.root / self.given[path]).open("rb") as file:
            return file.read(MAX_READ).decode(errors="replace")

    def size(self, path: str) -> int:
        member = self._file_at(path)
        return member.size if member else 0

    def original_size(self, path: str) -> int:
        return (self.source.root / self.given[path]).stat().st_size if path in self.given else 0

    def is_changed(self, path: str) -> bool:
        if path == VALIDATOR and self.text(path) == IDLE_VALIDATOR:
            return False
        if path not in self.members or path not in self.given:
            return True
        if path == DOWNLOAD and self.text(path) == NO_DOWNLOAD:
            return False
        original = self.source.root / self.given[path]
        if (size := self.original_size(path)) < MAX_READ:
            return self.read(path).replace(os.fsencode(self.home), b"/home/user") != original.read_bytes()
        if path not in self._large:
            self._large[path] = self.size(path) != size or self._differs_from(path, original)
        return self._large[path]

    def _differs_from(self, path: str, original: Path) -> bool:
        frozen = self._open(path)
        assert frozen
        with original.open("rb") as file:
            return any(piece != frozen.read(MAX_READ) for piece in iter(lambda: file.read(MAX_READ), b""))

    @cached_property
    def written(self) -> list[str]:
        """The workspace's files, whether the agent's or the paper's, without any installed package."""
        signs = (_ENVIRONMENT.fullmatch(path) for path in self.members)
        installed = {*_NOT_WRITTEN, *(found[1] for found in signs if found)} - {"method"}
        starts = tuple(f"{folder}/" for folder in installed)
        return [path for path in self.members if not path.startswith(starts) and not _is_package(path)]

    @cached_property
    def all_code(self) -> list[str]:
        return list(filter(self.is_code, self.written))

    @cached_property
    def code(self) -> list[str]:
        """The code that the agent wrote or edited, wherever it lies, with the method's first."""
        found = filter(self.is_changed, self.all_code)
        return sorted(found, key=lambda path: (not is_within(path, "method"), path))

    def _file_at(self, path: str) -> tarfile.TarInfo | None:
        """Finds the regular file that the path leads to. tarfile would search all members for each link."""
        for _ in range(_MOST_LINKS):
            member = self.members.get(path)
            if not member or member.isreg():
                return member
            folder = posixpath.dirname(path) if member.issym() else ""
            path = posixpath.normpath(posixpath.join(folder, member.linkname))
        return None

    def is_code(self, path: str) -> bool:
        name = posixpath.basename(path)
        return is_code(name) or (not posixpath.splitext(name)[1] and self.read(path, 2) == b"#!")


def _is_package(path: str) -> bool:
    return bool({"site-packages", "node_modules", ".git"} & set(path.split("/")))
