"""Reads what a run's agent changed."""

import tarfile
from contextlib import suppress

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.files import guarded
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.diffs import changed_files
from sciworld_lib.records.changed_files import ChangedFiles
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.tasks.sources.source import Source


def read_changes(record: Record, state: State) -> ChangedFiles | None:
    """Returns None if the run has no diff. One that the first release cut short is made again."""
    try:
        stored = guarded.read_bytes(record.folder, record.method_diff.name)
    except (FileNotFoundError, guarded.Refused):
        return None
    found = ChangedFiles.parse(stored.decode(errors="replace"))
    source = Source(record.paper.source) if found.may_lack_files else None
    if source and source.exists and state.setup:
        is_control = abilities_of(state.setup["run"]["agent"]).is_papers_method
        # An export may have no snapshots.
        with suppress(FileNotFoundError, tarfile.TarError), tarfile.open(record.snapshot, "r:") as snapshot:
            return changed_files(Changes.of_run(snapshot, source, state, is_control=is_control))
    return found
