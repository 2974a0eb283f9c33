"""The list of a workspace's files as one scan found them, and as they stood at an earlier moment.

The kernel dates every change of a file or a folder (its ctime), and no agent can set that date. So an entry
whose date is before a moment has not changed since.
"""

import stat
from typing import NamedTuple

from sciworld_lib.files.holes import Extent
from sciworld_lib.records.layout import LESSONS, NOTES
from sciworld_lib.scoring.scores import score_file

ROOT = ""
UNSETTLED = 2**64  # This is the date of an entry that changed while it was read, or could not be read.
# No method is made of these, so they neither make a copy late nor make two checkpoints differ.
_BOOKKEEPING = frozenset({"status.json", *NOTES, LESSONS, score_file("train"), ".git", ".search"})


class Content(NamedTuple):
    """The bytes of a regular file, and where they are stored."""

    digest: str
    pack: str
    offset: int
    size: int
    layout: tuple[Extent, ...]


class Entry(NamedTuple):
    """A file, a folder or a symbolic link. `changed` is its ctime."""

    mode: int
    modified: int
    changed: int
    inode: int
    target: str = ""
    content: Content | None = None


Tree = dict[str, Entry]  # It has each entry by its path, and a folder before its contents.


def is_bookkeeping(path: str) -> bool:
    return path in _BOOKKEEPING or path.partition("/")[0] in _BOOKKEEPING


def as_of(moment: int, after: Tree, during: Tree) -> Tree:
    """Undoes what was changed after an evaluation, as far as that can be done.

    The evaluation ended at `moment`, and `after` was scanned later. `during` was scanned once the evaluation
    had begun, and may be empty. An entry that neither can vouch for stays as `after` has it.
    """
    tree: Tree = {}
    from_after = {ROOT}  # The entries of these folders are taken from `after`.
    from_during = set()  # These folders get the entries back that only `during` has.
    for path, entry in after.items():
        if _folder_of(path) not in from_after:
            continue
        earlier = during.get(path)
        if entry.changed < moment:
            tree[path] = entry
        elif earlier and earlier.changed < moment:
            tree[path] = earlier
            from_during.add(path)
        elif not earlier and _is_settled(during.get(_folder_of(path)), moment):
            continue
        else:
            tree[path] = entry
        # The entries of a folder that was moved here keep their old dates.
        if stat.S_ISDIR(tree[path].mode) and stat.S_ISDIR(entry.mode) and tree[path].inode == entry.inode:
            from_after.add(path)
    for path, entry in during.items():
        if path not in tree and _folder_of(path) in from_during:
            tree[path] = entry
            from_during.add(path)
    return tree


def late_in(tree: Tree, moment: int) -> list[str]:
    """Lists the entries that may have changed since the moment, and may matter. Files come first."""
    late = [
        path
        for path, entry in tree.items()
        if entry.changed >= moment and not (is_bookkeeping(path) or _is_output(path))
    ]
    return [path or "." for path in sorted(late, key=lambda path: stat.S_ISDIR(tree[path].mode))]


def _is_output(path: str) -> bool:
    """Tells whether the path is a log, or is made anew in a measurement."""
    return path.endswith(".log") or path.partition("/")[0] in ("scoring", "eval")


def _is_settled(entry: Entry | None, moment: int) -> bool:
    return entry is not None and entry.changed < moment


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
