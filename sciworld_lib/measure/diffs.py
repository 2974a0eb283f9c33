"""Lists the files that an agent changed, each with a diff of its own, so that none can crowd out another."""

import difflib
import re
from collections import Counter

from sciworld_lib.measure.changes import MAX_READ, Changes
from sciworld_lib.records.changed_files import (
    ADDED,
    DELETED,
    EDITED,
    ChangedFile,
    ChangedFiles,
    count_signed,
)
from sciworld_lib.tasks.sources.source import is_within
from sciworld_lib.tasks.workspace import HARNESS_FILES
from sciworld_lib.text import file_name

_MOST_LISTED = 2000
_MOST_COMPARED = 200
# These are characters of diff: for one file and for all files of the method, and then of the other files.
_METHOD_ROOM = (40_000, 400_000)
_OTHER_ROOM = (2_000, 40_000)
_LONGEST_LINE = 400
_CONTEXT = 3
_MOST_MATCHED = 3000  # difflib takes quadratic time in the number of lines.


def changed_files(changes: Changes) -> ChangedFiles:
    """Lists the changed files, without installed packages, caches, or the harness's own files."""
    lost = (path for path in changes.given if path not in changes.members)
    paths = (path for path in (*changes.written, *lost) if "__pycache__" not in path.split("/"))
    changed = [path for path in paths if path not in HARNESS_FILES and changes.is_changed(path)]
    code = set(changes.code)

    def is_method(path: str) -> bool:
        return path in code or is_within(path, "method") or (path in changes.given and changes.is_code(path))

    # Where not all fit, the paper's own files come first, then code, and then the files nearest the top.
    changed.sort(key=lambda p: (not is_method(p), p not in changes.given, p not in code, p.count("/"), p))
    files = []
    for number, path in enumerate(changed[:_MOST_LISTED]):
        member = changes.members.get(path)
        size = member.size if member and member.isreg() else None
        files.append(ChangedFile(_name(path), _kind(changes, path), size=size, is_method=is_method(path)))
        if number < _MOST_COMPARED:
            _compare(changes, path, files[-1])
    found = ChangedFiles(files, unlisted=len(changed) - len(files))
    _share_room(found.of_method, *_METHOD_ROOM)
    _share_room(found.others, *_OTHER_ROOM)
    return found


def _kind(changes: Changes, path: str) -> str:
    if path not in changes.members:
        return DELETED
    return EDITED if path in changes.given else ADDED


def _name(path: str) -> str:
    """Shortens a path in its middle, since a workspace may be of any depth."""
    name = file_name(path)
    half = _LONGEST_LINE // 2
    return name if len(name) <= _LONGEST_LINE else f"{name[:half]}…{name[-half:]}"


def _compare(changes: Changes, path: str, file: ChangedFile) -> None:
    """Gives a text file its diff and, if it could be read whole, its numbers of lines."""
    old = changes.original(path)
    new = changes.text(path)
    if "\0" in old or "\0" in new:
        return
    before = old.splitlines()
    after = new.splitlines()
    same = max(_common_start(before, after) - _CONTEXT, 0)
    same_at_end = max(_common_start(before[same:][::-1], after[same:][::-1]) - 2 * _CONTEXT, 0)
    before = before[same : len(before) - same_at_end]
    after = after[same : len(after) - same_at_end]
    diff = difflib.unified_diff(before[:_MOST_MATCHED], after[:_MOST_MATCHED], n=_CONTEXT, lineterm="")
    file.hunks = [_moved(line, same) for line in diff][2:]
    file.is_cut = max(len(before), len(after)) > _MOST_MATCHED
    if max(changes.size(path), changes.original_size(path)) > MAX_READ:
        file.is_cut = True
    elif file.is_cut:
        file.added = (Counter(after) - Counter(before)).total()
        file.removed = (Counter(before) - Counter(after)).total()
    else:
        file.added = count_signed(file.hunks, "+")
        file.removed = count_signed(file.hunks, "-")
    _cut(file, _METHOD_ROOM[0])


def _common_start(before: list[str], after: list[str]) -> int:
    differing = (number for number, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(before), len(after)))


def _moved(line: str, offset: int) -> str:
    """Adds the lines that were not compared to a hunk's position, and shortens any other line."""
    if line.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + offset), line)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _length(file: ChangedFile) -> int:
    return sum(map(len, file.hunks)) + len(file.hunks)


def _share_room(files: list[ChangedFile], for_one: int, for_all: int) -> None:
    """Gives each diff an equal share. What a short diff does not need goes to the longer ones."""
    for number, file in enumerate(sorted(files, key=_length)):
        _cut(file, min(for_one, for_all // (len(files) - number)))
        for_all -= _length(file)


def _cut(file: ChangedFile, room: int) -> None:
    for number, line in enumerate(file.hunks):
        room -= len(line) + 1
        if room < 0:
            file.hunks = file.hunks[:number]
            file.is_cut = True
            return
