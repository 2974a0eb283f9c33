"""What a paper's download.sh fetched, where a rule has run it once for all of the paper's runs."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from sciworld_lib.environments.source import Source
from sciworld_lib.environments.workspace import DOWNLOAD
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import PaperFolder

VISIBLE, HELD_OUT = PARTS = ("visible", "held-out")
_STAMP = "source.json"
# The sandbox's own, and packages.
_NOT_DATA = frozenset({"/.git", "/.venv", "/.local", "/.npm", "/.cache/pip", "/.cache/uv", "__pycache__"})


def are_ready(place: PaperFolder) -> bool:
    stamp = read_json(place.downloads / _STAMP)
    return bool(stamp) and stamp["origin"] == Source(place.source).origin


def are_due(source: Source) -> bool:
    """Whether a run has to call download.sh itself."""
    return source.has(DOWNLOAD) and not are_ready(PaperFolder(source.root.parent))


def listing(workspace: Path) -> dict[str, tuple[int, int]]:
    """All that could be a download, with each file's and link's size and time."""
    return {
        path: (0, 0) if stat.S_ISDIR(s.st_mode) else (s.st_size, s.st_mtime_ns)
        for path, s in guarded.walk(workspace, _NOT_DATA)
        if stat.S_IFMT(s.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
    }


def keep(place: PaperFolder, part: str, workspace: Path, paths: list[str]) -> None:
    (place.downloads / part).mkdir(parents=True)
    _copy(workspace, paths, place.downloads / part)


def declare_ready(place: PaperFolder) -> None:
    write_json(place.downloads / _STAMP, {"origin": Source(place.source).origin})


def give(place: PaperFolder, workspace: Path, parts: Iterable[str]) -> None:
    for folder in (place.downloads / part for part in parts):
        _copy(folder, listing(folder), workspace)


def _copy(root: Path, paths: Iterable[str], target: Path) -> None:
    for path in paths:
        entry = root / path
        if entry.is_symlink():
            link = entry.readlink()
            is_inside = link.is_relative_to(root)
            guarded.clear(target, path).symlink_to(os.path.relpath(link, entry.parent) if is_inside else link)
        elif entry.is_dir():
            guarded.make_folder(target, path)
        elif entry.exists():
            shutil.copy(entry, guarded.clear(target, path))
