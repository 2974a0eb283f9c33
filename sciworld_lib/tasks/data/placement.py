"""How a paper's data gets into a workspace: large files are mounted or linked, and the rest is copied."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from sciworld_lib.files import guarded
from sciworld_lib.files.clones import clone
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.source import DOWNLOAD, Source, is_within

_PROTECTED = ("data", "eval", "baseline")
# The real script could fetch what is held out, or fail for lack of it.
NO_DOWNLOAD = "#!/bin/sh\necho 'The data is here already.'\n"
IDLE_VALIDATOR = "#!/usr/bin/env python3\n# There is nothing to validate in a workspace.\n"
_MOST_MOUNTS = 200
_NOT_IN_A_MOUNT = set(':,"\\\n')

LARGE_FILE = 2**20
_SMALL_FOLDER_BYTES = 4 * 2**20
_SMALL_FOLDER_FILES = 500
_MOST_PARTS = 32
# The agent, the evaluator or the harness writes in these, or mounts them.
_NEVER_WHOLE = frozenset(
    {"", "READMEs", "baseline", "eval", "eval/train", "eval/test", "method", "scoring", "scripts", ".cache"}
)


class WorkspaceOptions(NamedTuple):
    """The choices with which a workspace is set up. A run keeps those that it started with."""

    is_shared: bool = False  # Its large data is shared with the paper's other runs, and not copied.
    has_method: bool = False  # It gets the paper's own method.
    has_software: bool = False  # Its evaluators run on the paper's own packages.
    has_baselines: bool = False


class _File(NamedTuple):
    """A file on the host. `root` is the folder in which it lies under its own path, or None for a link."""

    host: Path
    size: int
    root: Path | None


@dataclass(frozen=True)
class Placement:
    """The data of one workspace. `shared` and `copied` map a path in it to a place on the host."""

    shared: dict[str, Path] = field(default_factory=dict)
    copied: dict[str, Path] = field(default_factory=dict)  # These are prepared files, not the source's.
    sizes: dict[str, int] = field(default_factory=dict)  # It has the size of each prepared file.
    is_linked: bool = False  # The shared files are linked, since the sandbox can't mount them.
    # This maps each other home that a prepared file may name to the run's own.
    homes: dict[str, str] = field(default_factory=dict)
    baselines: frozenset[str] = frozenset()  # No change to these counts, wherever they lie.
    absent: tuple[str, ...] = ()  # The data commands removed these from the source, or they are held out.
    has_data: bool = False

    @classmethod
    def of(
        cls,
        paper_folder: PaperFolder,
        sandbox: Sandbox,
        options: WorkspaceOptions,
        tracked: Collection[str],
        parts: Collection[str],
    ) -> Self:
        """Places these `parts` of the prepared files, and the `tracked` files that come from the source."""
        data = prepared_files.stamp(paper_folder, paper_folder.downloads)
        baselines = prepared_files.stamp(paper_folder, paper_folder.baselines)
        removed = set(data.get("removed", ()))
        tracked = [path for path in tracked if path not in removed]
        of_data = _prepared(paper_folder, paper_folder.downloads, parts) if data else {}
        of_baselines = _prepared(paper_folder, paper_folder.baselines, parts) if baselines else {}
        if sandbox.workspace != paper_folder.admission_record.workspace:
            # An admission that was cut short has not shown that these hold nothing held out.
            for path in baselines.get("untried", ()):
                of_baselines.pop(path, None)
        stored = of_data | of_baselines
        shared = {}
        if options.is_shared:
            # An agent may change its method, and run the baselines again, so it has its own copies of those.
            copies = [path for path in stored if is_within(path, "method") or path in of_baselines]
            shared = _shared_files(paper_folder, sandbox, tracked, of_data, {*copies, *removed})
        absent = set(removed)
        if prepared_files.HELD_OUT not in parts:
            held_out = prepared_files.paths_in(paper_folder.downloads, prepared_files.HELD_OUT)
            absent |= {path for path in held_out if is_within(path, *_PROTECTED)} - {*stored, *tracked}
        homes = {stamp["home"] for stamp in (data, baselines) if "home" in stamp} - {sandbox.home}
        return cls(
            shared=shared,
            copied={path: file.host for path, file in stored.items() if not is_among(path, shared)},
            sizes={path: file.size for path, file in stored.items()},
            is_linked=not sandbox.is_container,
            homes=dict.fromkeys(homes, sandbox.home),
            baselines=frozenset(of_baselines.keys() - {*baselines.get("starters", ())}),
            absent=tuple(sorted(absent)),
            has_data=bool(data),
        )

    def is_protected(self, path: str) -> bool:
        """Tells whether a copied file is restored for each measurement."""
        return is_within(path, *_PROTECTED) or path in self.baselines

    def lay_out(self, workspace: Path, *, keeps_edits: bool = False) -> None:
        """Puts the data into the workspace. With `keeps_edits`, a copy that the agent may change stays."""
        if self.has_data and os.path.lexists(workspace / DOWNLOAD):
            guarded.write(workspace, DOWNLOAD, NO_DOWNLOAD.encode(), 0o755)
        for path in self.absent:
            if os.path.lexists(workspace / path):
                guarded.clear(workspace, path)
        for path, host in self.copied.items():
            is_agents = is_within(path, "method") or os.path.lexists(workspace / path)
            if self.is_protected(path) or not (keeps_edits and is_agents):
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
            target = self._at_home(os.readlink(bytes(host)))
            guarded.clear(workspace, path).symlink_to(os.fsdecode(target))
        elif host.is_dir():
            guarded.make_folder(workspace, path)
        else:
            copy = clone(host, guarded.clear(workspace, path))
            if self.homes and self.sizes[path] < LARGE_FILE and b"\0" not in (content := copy.read_bytes()):
                copy.write_bytes(self._at_home(content))

    def _at_home(self, content: bytes) -> bytes:
        for old, new in self.homes.items():
            content = content.replace(os.fsencode(old), os.fsencode(new))
        return content


def _shared_files(
    paper_folder: PaperFolder,
    sandbox: Sandbox,
    tracked: list[str],
    of_data: dict[str, _File],
    never: set[str],
) -> dict[str, Path]:
    """Chooses the files and folders to share. No path in `never` is among them."""
    # Only a mount keeps an agent from changing the source.
    files = _tracked_files(Source(paper_folder.source), tracked) if sandbox.is_container else {}
    files = {path: file for path, file in (files | of_data).items() if path not in never}
    # A folder that also holds other things can't be mounted from one place.
    others = [os.path.relpath(inside, sandbox.home) for inside in sandbox.sweep.bind_paths]
    others += [path for path in (*tracked, *never) if path not in files]
    return _shares(files, {str(folder) for path in others for folder in PurePosixPath(path).parents})


def _prepared(paper_folder: PaperFolder, folder: Path, parts: Collection[str]) -> dict[str, _File]:
    """Returns the prepared files of these parts, with their links and their empty folders."""
    files = {}
    for part, found in prepared_files.checked_files(paper_folder, folder, parts).items():
        root = folder / part
        for path, facts in found.items():
            if not stat.S_ISDIR(facts.st_mode) or not os.listdir(root / path):
                files[path] = _File(root / path, facts.st_size, None if stat.S_ISLNK(facts.st_mode) else root)
    return files


def _tracked_files(source: Source, paths: Iterable[str]) -> dict[str, _File]:
    files = {}
    for path in paths:
        if is_within(path, *_PROTECTED):
            real = source.resolved(path) or path
            host = source.root / real
            files[path] = _File(host, host.stat().st_size, source.root if real == path else None)
    return files


def _shares(files: dict[str, _File], mixed: set[str]) -> dict[str, Path]:
    """Picks the large files and folders that can be mounted. A `mixed` folder can't be mounted as a whole."""

    def is_whole(folder: str, paths: list[str]) -> bool:
        roots = {files[path].root for path in paths}
        return (
            folder not in mixed and len(roots) == 1 and None not in roots and not _NOT_IN_A_MOUNT & {*folder}
        )

    sizes = large_paths({path: file.size for path, file in files.items()}, is_whole)
    roots = {path.rpartition("/")[0]: file.root for path, file in files.items()}
    hosts = {
        part: files[part].host if part in files else _root_of(part, roots) / part
        for part in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_MOUNTS]
    }
    return {part: host for part, host in sorted(hosts.items()) if not _NOT_IN_A_MOUNT & {*f"{part}{host}"}}


def _root_of(whole: str, roots: dict[str, Path | None]) -> Path:
    return next(root for folder, root in roots.items() if root and is_within(folder, whole))


def large_paths(
    sizes: Mapping[str, int], may_be_whole: Callable[[str, list[str]], bool] = lambda *_: True
) -> dict[str, int]:
    """Returns what is too large to copy for each run or to commit, with the size of each.

    That is a large file, or its whole folder where single files would be too many or leave too much. Files
    are preferred, since their folder then stays writable. `may_be_whole` gets a folder and its files.
    """

    def is_small(paths: list[str]) -> bool:
        return len(paths) <= _SMALL_FOLDER_FILES and sum(map(sizes.__getitem__, paths)) <= _SMALL_FOLDER_BYTES

    def split(folder: str, paths: list[str]) -> tuple[dict[str, int], list[str]]:
        if is_small(paths):
            return {}, paths
        parts = {}
        rest = []
        children = defaultdict(list)
        for path in paths:
            if (end := path.find("/", len(folder) + 1)) > 0:
                children[path[:end]].append(path)
            elif sizes[path] >= LARGE_FILE:
                parts[path] = sizes[path]
            else:
                rest.append(path)
        for child, below in children.items():
            found, left = split(child, below)
            parts |= found
            rest += left
        is_too_much = len(parts) > _MOST_PARTS or not is_small(rest)
        if is_too_much and folder not in _NEVER_WHOLE and may_be_whole(folder, paths):
            return {folder: sum(map(sizes.__getitem__, paths))}, []
        return parts, rest

    return split("", list(sizes))[0]


def is_among(path: str, parts: Collection[str]) -> bool:
    """Tells whether the path is one of the parts, or lies in one."""
    while parts and path:
        if path in parts:
            return True
        path = path.rpartition("/")[0]
    return False
