"""The files that a paper's scripts have made, its data or its baselines, kept once for all of its runs.

Either kind has its own `folder`. In that lie the four parts, a manifest of their files, and a stamp.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.config.pins import short_digest
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.files.clones import clone
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.tasks.sources.source import Source

VISIBLE = "visible"  # Every workspace gets this part.
OF_THE_METHOD = "method"  # Only a workspace that has the paper's method gets it.
OF_THE_SOFTWARE = "software"  # Those workspaces get it, and so does every measurement.
HELD_OUT = "held-out"  # Only the held-out measurement gets it.
PARTS = (VISIBLE, OF_THE_METHOD, OF_THE_SOFTWARE, HELD_OUT)
_STAMP = "source.json"
_MANIFEST = "files.json"
_WAY_OUT = "the sweep's next call makes them again"
# These hold the sandbox's own files, and packages.
_NOT_DATA = frozenset(
    {"/.git", "/.venv", "/.npm", "/.rustup", "/.cache/pip", "/.cache/uv", "/.config/uv", "__pycache__"}
    | {"/.local/sciworld", "/.local/lib", "/.local/share/uv", "/.local/bin/uv", "/.local/bin/uvx"}
)

FOLDER = (0, 0)  # A listing has this for a folder, in place of a size and a time.

Listing = dict[str, tuple[int, int]]
Files = dict[str, os.stat_result]


def stamp(paper_folder: PaperFolder, folder: Path) -> dict[str, Any]:
    """Returns the folder's stamp. It is empty unless all files were made, from the paper's present source."""
    values = read_json(folder / _STAMP)
    return values if values and values["origin"] == Source(paper_folder.source).origin else {}


def write_stamp(folder: Path, values: dict[str, Any]) -> None:
    write_json(folder / _STAMP, values)


def paths_in(folder: Path, part: str) -> list[str]:
    """Lists the regular files of a part, as the manifest has them."""
    return list(read_json(folder / _MANIFEST).get(part, ()))


def digest_of(paper_folder: PaperFolder) -> str:
    """Digests the names and contents of the paper's data and baselines. It is empty if there are none."""
    manifests = (read_json(folder / _MANIFEST) for folder in (paper_folder.downloads, paper_folder.baselines))
    parts = (part for manifest in manifests for part in manifest.values())
    files = sorted((path, facts[-1]) for part in parts for path, facts in part.items())
    return short_digest(repr(files)) if files else ""


def move(folder: Path, part: str, targets: dict[str, str | None]) -> None:
    """Moves each file of the part into its target part, or removes it if the target is None."""
    manifest = read_json(folder / _MANIFEST)
    for path, target in targets.items():
        facts = manifest[part].pop(path)
        file = folder / part / path
        if target and path not in manifest[target]:
            file.rename(guarded.clear(folder / target, path))
            manifest[target][path] = facts
        else:
            file.unlink()
        # An empty folder would count as something that was made.
        with suppress(OSError):
            for parent in file.parents[: path.count("/")]:
                parent.rmdir()
    write_json(folder / _MANIFEST, manifest)


def listing(workspace: Path) -> Listing:
    """Lists all that a script could have made, with each file's and link's size and time."""
    return {
        path: FOLDER if stat.S_ISDIR(s.st_mode) else (s.st_size, s.st_mtime_ns)
        for path, s in guarded.walk(workspace, _NOT_DATA)
        if stat.S_IFMT(s.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
    }


def made_since(before: Listing, workspace: Path) -> list[str]:
    """Lists the files and links that are new or changed, and the new folders that are empty."""
    now = listing(workspace)
    changed = (path for path, facts in now.items() if before.get(path) != facts)
    return [path for path in changed if now[path] != FOLDER or not any((workspace / path).iterdir())]


class Writer:
    """Fills a folder with files from a workspace. They count only once `seal` has been called."""

    def __init__(self, paper_folder: PaperFolder, folder: Path, workspace: Path) -> None:
        self._source = Source(paper_folder.source)
        self._folder = folder
        self._workspace = workspace
        self._hashes: dict[str, dict[str, str]] = {part: {} for part in PARTS}
        guarded.remove(folder)
        for part in PARTS:
            (folder / part).mkdir(parents=True)

    def keep(self, part: str, paths: Iterable[str]) -> None:
        """Copies the paths into a part. A file that is kept already with the same content stays as it is."""
        root = self._folder / part
        for path in paths:
            entry = self._workspace / path
            content = self._content(entry)
            if self._hashes[HELD_OUT].get(path, self._hashes[VISIBLE].get(path)) == content:
                continue
            self._hashes[part][path] = content
            if entry.is_symlink():
                guarded.clear(root, path).symlink_to(content)
            elif entry.is_dir():
                guarded.make_folder(root, path)
            else:
                copy = clone(entry, guarded.clear(root, path))
                copy.chmod(copy.stat().st_mode & 0o555)

    def _content(self, entry: Path) -> str:
        """Returns a file's hash, or the target that a link gets. A folder has neither."""
        if not entry.is_symlink():
            return "" if entry.is_dir() else _hash(entry)
        target = entry.readlink()
        return (
            os.path.relpath(target, entry.parent) if target.is_relative_to(self._workspace) else str(target)
        )

    def seal(self, home: str, **facts: Any) -> None:
        """Writes the manifest and the stamp. `home` is where the scripts saw their workspace."""
        manifest = {
            part: {
                path: [status.st_size, status.st_mtime_ns, self._hashes[part][path]]
                for path, status in _walk(self._folder / part)
                if stat.S_ISREG(status.st_mode)
            }
            for part in PARTS
        }
        write_json(self._folder / _MANIFEST, manifest)
        write_stamp(self._folder, {"origin": self._source.origin, "home": home, **facts})


def checked_files(paper_folder: PaperFolder, folder: Path, parts: Iterable[str]) -> dict[str, Files]:
    """Returns the files of these parts, by part.

    Raises if a purge or an agent has changed them. The stamp then goes, so the next call makes them again.
    """
    if not stamp(paper_folder, folder):
        raise gone(folder)
    manifest = read_json(folder / _MANIFEST)
    found = {part: dict(_walk(folder / part)) for part in parts}
    # Format 1 had no manifest.
    for part in found.keys() & manifest.keys():
        if path := next(_changed(folder / part, found[part], manifest[part]), None):
            (folder / _STAMP).unlink(missing_ok=True)
            raise HarnessError(f"the shared file {path} was changed or lost; {_WAY_OUT}", retry=False)
    return found


def gone(folder: Path) -> HarnessError:
    return HarnessError(f"the files in {folder} are gone; {_WAY_OUT}", retry=False)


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
