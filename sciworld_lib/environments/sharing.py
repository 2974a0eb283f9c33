"""How a paper's data gets into a workspace: mounted, linked or copied (docs/data.md)."""

import os
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from sciworld_lib.environments import downloads
from sciworld_lib.environments.bulk import LARGE_FILE, bulk, folders_above, is_among
from sciworld_lib.environments.source import Source, is_within
from sciworld_lib.files import guarded
from sciworld_lib.files.cloning import clone
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.base import Sandbox

_PROTECTED = ("data", "eval", "baseline")
_MOST_MOUNTS = 200
_NOT_IN_A_MOUNT = set(':,"\\\n')


class Terms(NamedTuple):
    """A run keeps those that it was set up with."""

    is_shared: bool = False
    has_downloads: bool = False


class _File(NamedTuple):
    """`root` is the folder in which it lies under its own path, unless it is a link there."""

    host: Path
    size: int
    root: Path | None


@dataclass(frozen=True)
class Supply:
    """By path in the workspace, its place on the host. `copied` has only downloads."""

    shared: dict[str, Path] = field(default_factory=dict)
    copied: dict[str, Path] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of the downloads
    is_linked: bool = False
    homes: tuple[str, str] | None = None  # of download.sh and of the run, where they differ

    @classmethod
    def of(
        cls,
        place: PaperFolder,
        sandbox: Sandbox,
        terms: Terms,
        tracked: Collection[str],
        parts: Iterable[str],
    ) -> Self:
        """`tracked` are the source's files that the workspace gets."""
        files, fetched = {}, {}
        # Only a mount keeps an agent from changing the source.
        if terms.is_shared and sandbox.is_container:
            files = _tracked_files(Source(place.source), tracked)
        for part, found in downloads.checked_files(place, parts).items() if terms.has_downloads else ():
            root = place.downloads / part
            for path, facts in found.items():
                fetched[path] = root / path
                if not stat.S_ISDIR(facts.st_mode) or not os.listdir(root / path):
                    files[path] = _File(
                        root / path, facts.st_size, None if stat.S_ISLNK(facts.st_mode) else root
                    )
        # A folder that also holds other things can't be mounted from one place.
        others = [os.path.relpath(inside, sandbox.home) for inside in sandbox.sweep.bind_paths]
        others += [path for path in tracked if path not in files]
        shared = _shares(files, folders_above(others)) if terms.is_shared else {}
        before = downloads.home_of(place) if fetched else None
        return cls(
            shared,
            {path: host for path, host in fetched.items() if not is_among(path, shared)},
            {path: files[path].size for path in fetched.keys() & files.keys()},
            not sandbox.is_container,
            (before, sandbox.home) if before and before != sandbox.home else None,
        )

    def lay_out(self, workspace: Path, *, keeps_edits: bool = False) -> None:
        """With `keeps_edits`, a copy that the agent was free to change stays as it is."""
        for path, host in self.copied.items():
            if not (keeps_edits and not is_within(path, *_PROTECTED) and os.path.lexists(workspace / path)):
                self._copy(host, workspace, path)
        for path, host in self.shared.items():
            target = guarded.clear(workspace, path)
            if self.is_linked:
                for folder, _, _ in os.walk(host):
                    os.chmod(folder, 0o555)
                target.symlink_to(host)
            elif host.is_dir():
                target.mkdir()
            else:
                target.touch()

    def _copy(self, host: Path, workspace: Path, path: str) -> None:
        if host.is_symlink():
            guarded.clear(workspace, path).symlink_to(self._at_home(os.readlink(bytes(host))).decode())
        elif host.is_dir():
            guarded.make_folder(workspace, path)
        else:
            clone(host, copy := guarded.clear(workspace, path))
            if self.homes and self.sizes[path] < LARGE_FILE and b"\0" not in (content := copy.read_bytes()):
                copy.write_bytes(self._at_home(content))

    def _at_home(self, content: bytes) -> bytes:
        old, new = map(os.fsencode, self.homes or ("", ""))
        return content.replace(old, new)


def _tracked_files(source: Source, paths: Iterable[str]) -> dict[str, _File]:
    reals = {path: source.resolved(path) or path for path in paths if is_within(path, *_PROTECTED)}
    return {
        path: _File(host, host.stat().st_size, source.root if real == path else None)
        for path, real in reals.items()
        for host in [source.root / real]
    }


def _shares(files: dict[str, _File], mixed: set[str]) -> dict[str, Path]:
    def is_whole(folder: str, paths: list[str]) -> bool:
        roots = {files[path].root for path in paths}
        return (
            folder not in mixed and len(roots) == 1 and None not in roots and not _NOT_IN_A_MOUNT & {*folder}
        )

    sizes = bulk({path: file.size for path, file in files.items()}, is_whole)
    roots = {folder: file.root for path, file in files.items() for folder in [path.rpartition("/")[0]]}
    hosts = {
        part: files[part].host if part in files else _root_of(part, roots) / part
        for part in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_MOUNTS]
    }
    return {part: host for part, host in sorted(hosts.items()) if not _NOT_IN_A_MOUNT & {*f"{part}{host}"}}


def _root_of(whole: str, roots: dict[str, Path | None]) -> Path:
    return next(root for folder, root in roots.items() if root and is_within(folder, whole))
