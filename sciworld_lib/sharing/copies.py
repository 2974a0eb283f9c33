"""Copies the files of someone else's sweep. No link in them is followed, and none may lead outside."""

import os
import stat
from pathlib import Path

from sciworld_lib.files import guarded
from sciworld_lib.files.clones import clone_tree
from sciworld_lib.records.layout import VIEWS, PaperFolder, Record

# These hold only where the run worked. The result is worked out again from the journal.
_OF_THE_PLACE = frozenset(
    f"/{name}" for name in ("state", "state.tar", "candidates", "checkpoints", "stop", VIEWS["evaluate"])
)


def copy_folder(original: Path, copy: Path, skip: frozenset[str] = frozenset()) -> None:
    """Copies a folder without the links that lead out of it, and without what git would act on."""
    clone_tree(original, copy, skip | {".git"})
    root = copy.resolve()
    links = [copy / path for path, status in guarded.walk(copy) if stat.S_ISLNK(status.st_mode)]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(root)]:
        link.unlink()


def copy_paper(original: PaperFolder, copy: PaperFolder) -> None:
    """Copies a paper's coefficients, the note of its edits, and its source.

    The source comes last and in one step, so that a paper which has one has the rest too.
    """
    if guarded.is_real(original.folder, original.coefficients.name):
        guarded.remove(copy.coefficients)
        copy_folder(original.coefficients, copy.coefficients)
    copy.records.mkdir(parents=True, exist_ok=True)
    for file in (original.mends, original.source_index):
        if guarded.is_real(original.folder, name := str(file.relative_to(original.folder))):
            guarded.write(copy.folder, name, file.read_bytes())
    if guarded.is_real(original.folder, original.source.name):
        staged = copy.folder / ".source.copying"
        guarded.remove(staged)
        copy_folder(original.source, staged)
        staged.rename(copy.source)


def copy_record(original: Record, copy: Record, *, with_snapshot: bool) -> None:
    frozen = {f"/{original.snapshot.name}", f"/{original.packed_checkpoints.name}"}
    skip = _OF_THE_PLACE if with_snapshot else _OF_THE_PLACE | frozen
    copy_folder(original.folder, copy.folder, skip | {original.lease.name})
    copy.folder.chmod(0o700)
