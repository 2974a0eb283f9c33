"""What a paper's download.sh fetched, kept once for all of the paper's runs."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sciworld_lib.config.model import Sweep
from sciworld_lib.environments.source import DOWNLOAD, Source
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.files.cloning import clone
from sciworld_lib.records.layout import PaperFolder

VISIBLE, HELD_OUT = PARTS = ("visible", "held-out")
_STAMP, _MANIFEST, _FAILURE = "source.json", "files.json", "failure.json"
# The sandbox's own, and packages.
_NOT_DATA = frozenset({"/.git", "/.venv", "/.local", "/.npm", "/.cache/pip", "/.cache/uv", "__pycache__"})

Files = dict[str, os.stat_result]


def are_wanted(sweep: Sweep, paper: str) -> bool:
    """Whether a rule runs the script, and not each run."""
    return not sweep.is_single_run and (sweep.papers[paper].share_data or "download" in sweep.site.jobs)


def are_ready(place: PaperFolder) -> bool:
    stamp = read_json(place.downloads / _STAMP)
    return bool(stamp) and stamp["origin"] == Source(place.source).origin


def are_missing(place: PaperFolder) -> bool:
    return Source(place.source).has(DOWNLOAD) and not are_ready(place)


def home_of(place: PaperFolder) -> str | None:
    """Where the script saw its workspace."""
    return read_json(place.downloads / _STAMP).get("home")


def failure_of(place: PaperFolder) -> str:
    return str(read_json(place.downloads / _FAILURE).get("reason", ""))


def declare_failed(place: PaperFolder, reason: str) -> None:
    guarded.remove(place.downloads)
    write_json(place.downloads / _FAILURE, {"reason": reason})


def adopt(place: PaperFolder, other: PaperFolder) -> None:
    """Moves the downloads of a copy of the paper, unless it has its own."""
    if are_ready(other) and not are_ready(place):
        stamp = read_json(other.downloads / _STAMP) | {"origin": Source(place.source).origin}
        write_json(other.downloads / _STAMP, stamp)
        guarded.remove(place.downloads)
        other.downloads.rename(place.downloads)
    guarded.remove(other.downloads)


def listing(workspace: Path) -> dict[str, tuple[int, int]]:
    """All that could be a download, with each file's and link's size and time."""
    return {
        path: (0, 0) if stat.S_ISDIR(s.st_mode) else (s.st_size, s.st_mtime_ns)
        for path, s in guarded.walk(workspace, _NOT_DATA)
        if stat.S_IFMT(s.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
    }


class Store:
    """Fills a paper's downloads, which count only once they are sealed."""

    def __init__(self, place: PaperFolder, workspace: Path) -> None:
        self._place, self._workspace = place, workspace
        self._hashes: dict[str, dict[str, str]] = {part: {} for part in PARTS}
        guarded.remove(place.downloads)
        for part in PARTS:
            (place.downloads / part).mkdir(parents=True)

    def keep(self, part: str, paths: Iterable[str]) -> None:
        """A file that a second call of the script only wrote again stays where it is."""
        root = self._place.downloads / part
        for path in paths:
            entry = self._workspace / path
            if entry.is_symlink():
                link = entry.readlink()
                content = (
                    os.path.relpath(link, entry.parent) if link.is_relative_to(self._workspace) else link
                )
            else:
                content = "" if entry.is_dir() else _hash(entry)
            if self._kept(path) == str(content):
                continue
            self._hashes[part][path] = str(content)
            if entry.is_symlink():
                guarded.clear(root, path).symlink_to(content)
            elif entry.is_dir():
                guarded.make_folder(root, path)
            else:
                clone(entry, copy := guarded.clear(root, path))
                copy.chmod(copy.stat().st_mode & 0o555)

    def seal(self, home: str) -> None:
        folder = self._place.downloads
        manifest = {
            part: {
                path: [facts.st_size, facts.st_mtime_ns, self._hashes[part][path]]
                for path, facts in _walk(folder / part)
                if stat.S_ISREG(facts.st_mode)
            }
            for part in PARTS
        }
        write_json(folder / _MANIFEST, manifest)
        write_json(folder / _STAMP, {"origin": Source(self._place.source).origin, "home": home})

    def _kept(self, path: str) -> str | None:
        return self._hashes[HELD_OUT].get(path, self._hashes[VISIBLE].get(path))


def checked_files(place: PaperFolder, parts: Iterable[str]) -> dict[str, Files]:
    """By part. Raises if a purge or an agent has been at them, and has the next call fetch them again."""
    way_out = "the sweep's next call fetches them again"
    if not are_ready(place):
        raise HarnessError(f"the downloads in {place.downloads} are gone; {way_out}", retry=False)
    manifest = read_json(place.downloads / _MANIFEST)
    found = {part: dict(_walk(place.downloads / part)) for part in parts}
    # Format 1 had no manifest.
    for part in found.keys() & manifest.keys():
        if path := next(_changed(place.downloads / part, found[part], manifest[part]), None):
            (place.downloads / _STAMP).unlink(missing_ok=True)
            raise HarnessError(f"the shared download {path} was changed or lost; {way_out}", retry=False)
    return found


def _changed(root: Path, files: Files, expected: dict[str, Any]) -> Iterator[str]:
    yield from sorted(
        expected.keys() ^ {path for path, facts in files.items() if stat.S_ISREG(facts.st_mode)}
    )
    for path, (size, written, digest) in expected.items():
        facts = files[path]
        if facts.st_size != size or (facts.st_mtime_ns != written and _hash(root / path) != digest):
            yield path


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, folders, names in os.walk(root):
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            yield path.removeprefix(f"{root}/"), os.lstat(path)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
