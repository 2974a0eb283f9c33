"""Makes a finished copy of a sweep anonymous, and keeps the digests in its records true."""

import os
import re
import stat
from pathlib import Path

from sciworld_lib.agents.definition.digests import file_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure import snapshot
from sciworld_lib.records.checkpoints import Checkpoints
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, PaperFolder, Record
from sciworld_lib.sharing.checkpoints import pack_again, unpack_scrubbed
from sciworld_lib.sharing.identity import Identity
from sciworld_lib.sharing.scrubbing import Scrubber
from sciworld_lib.tasks.sources.edits import versions_of
from sciworld_lib.tasks.sources.source import ORIGIN, Source, coefficients_hash

# Git's objects are compressed and named after their content, so they can't be scrubbed.
_HISTORY = re.compile(r"(?s)(.*/)?\.git/(?!HEAD$).+")
_DIGEST = re.compile(rb'(?<=")[0-9a-f]{12,64}(?=")')


def require_plain_names(sweep: Sweep, identity: Identity) -> None:
    """Refuses a label or an id that names the author, since every table and path has it."""
    if label := next(filter(identity.is_in, sweep.agents), None):
        raise UserError(f"The label {label} would name you. Give it another with `sw rename {label} NEW`.")
    if paper_id := next(filter(identity.is_in, sweep.papers), None):
        raise UserError(f"The paper's id {paper_id} would name you. Leave that paper out of the sweep file.")


def anonymize(sweep: Sweep, folder: Path, programs: list[Path], scrubber: Scrubber) -> None:
    """Scrubs the export in `folder`, which has no results yet. `programs` are the agents' files in it."""
    data = DataFolder(folder / "data")
    paper_folders = [paper for paper in map(data.paper, sweep.papers) if paper.source.exists()]
    records = [record for record in map(data.record, sweep.runs()) if record.journal.exists()]
    frozen = [record for record in records if record.snapshot.exists()]
    renamed = {old: new for record in frozen for old, new in _refrozen(record, scrubber).items()}
    before = _digests(paper_folders, programs)
    for paper_folder in paper_folders:
        _drop_history(paper_folder.source)
    scrubbed = (file for record in frozen for file in (record.snapshot, record.packed_checkpoints))
    scrubber.folder(folder, frozenset(f"/{file.relative_to(folder)}" for file in scrubbed))
    programs = [
        folder / os.fsdecode(scrubber.identity.hidden(bytes(p.relative_to(folder)))) for p in programs
    ]
    renamed |= {old: new for old, new in zip(before, _digests(paper_folders, programs), strict=True) if old}
    files = [file for record in records for file in (record.journal, record.view("setup"))]
    files += (file for paper in paper_folders for file in (paper.mends, paper.source / ORIGIN))
    for file in filter(Path.exists, files):
        write_bytes(file, _DIGEST.sub(lambda found: _new_digest(found[0], renamed), file.read_bytes()))


def _new_digest(old: bytes, renamed: dict[str, str]) -> bytes:
    return renamed.get(old.decode(), old.decode()).encode()


def _digests(paper_folders: list[PaperFolder], programs: list[Path]) -> list[str]:
    """Lists every digest of these files that a record may hold, always in the same order."""
    digests = [file_digest(path) or "" for path in programs]
    for paper_folder in paper_folders:
        source = Source(paper_folder.source)
        digests += [source.content_hash(), coefficients_hash(paper_folder.coefficients) or ""]
        digests += versions_of(source).values()
    return digests


def _refrozen(record: Record, scrubber: Scrubber) -> dict[str, str]:
    """Replaces the snapshot and the checkpoints by scrubbed ones, and returns each new hash by the old."""
    state = read_state(record.journal)
    if not Checkpoints(state).packed:
        record.packed_checkpoints.unlink(missing_ok=True)
    if not (frozen := state.frozen):
        record.snapshot.unlink()
        return {}

    def scrub(workspace: Path, what: str = "a checkpoint") -> None:
        _drop_history(workspace)
        scrubber.folder(workspace, label=f"{what} of {record.name}: ")

    if has_checkpoints := record.packed_checkpoints.exists():
        unpack_scrubbed(record, state, scrub)
    workspace = record.folder / ".scrubbing"
    try:
        snapshot.restore(record.snapshot, frozen["sha256"], workspace)
        scrub(workspace, "the snapshot")
        renamed = {frozen["sha256"]: snapshot.freeze(workspace, record.snapshot, Mask())}
    finally:
        guarded.remove(workspace)
    return renamed | (pack_again(record, state) if has_checkpoints else {})


def _drop_history(root: Path) -> None:
    """Leaves each repository empty. It stays one, since some scripts ask git for their root."""
    with guarded.Cursor(root) as cursor:
        files = [path for path, status in cursor.walk() if not stat.S_ISDIR(status.st_mode)]
        for path in filter(_HISTORY.fullmatch, files):
            cursor.remove(path)
