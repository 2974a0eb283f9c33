"""Notices a workspace that has lost files while no job was working in it."""

import os
from contextlib import suppress

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.measure.snapshot import CACHES, LONG_PATH
from sciworld_lib.records import side_files
from sciworld_lib.records.layout import Record
from sciworld_lib.sandboxes.confinement.plan import LANDLOCK, NONE
from sciworld_lib.tasks.data.placement import is_among
from sciworld_lib.tasks.sources.allow_list import given_files, read_only
from sciworld_lib.tasks.sources.source import is_within
from sciworld_lib.tasks.workspace import gone, is_emptied
from sciworld_lib.text import count, file_name


def take_inventory(record: Record) -> None:
    """Lists all of the workspace, if it can."""
    with suppress(OSError):
        room = LONG_PATH - len(os.fsencode(f"{record.workspace}/"))
        paths = (path for path, _ in guarded.walk(record.workspace, CACHES))
        side_files.write_inventory(record, [path for path in paths if len(os.fsencode(path)) < room])


def take_inventory_unless_lost(record: Record) -> None:
    """Takes an inventory unless the last shows a loss, so that the next job still sees that."""
    with suppress(OSError):
        if not side_files.missing_files(record, side_files.inventory(record) or []):
            take_inventory(record)


def expect_only_the_papers_files(conversation: Conversation) -> None:
    """Shortens the inventory for as long as a job is at work, since it may be killed at any moment."""
    record = conversation.attempt.record
    files = [path for path in _papers_files(conversation) if not guarded.is_missing(record.workspace / path)]
    record.inventory.unlink(missing_ok=True)
    side_files.write_inventory(record, files)


def is_as_left(record: Record) -> bool:
    """Tells whether there is an inventory, and nothing in it is missing."""
    expected = side_files.inventory(record) or []
    return bool(expected) and not side_files.missing_files(record, expected)


def loss(conversation: Conversation) -> HarnessError | None:
    """Returns the error for a workspace that has lost files, if it has."""
    record = conversation.attempt.record
    last = conversation.attempt.state.last_turn()
    if guarded.is_missing(record.workspace) or record.workspace.is_symlink():
        return gone(record.workspace)
    expected = side_files.inventory(record)
    way_out = "" if expected is None else f" (to go on without, delete {record.inventory})"
    if expected is None:
        # Without mounts, any single file may have been removed by the agent.
        if last and last.confinement in (LANDLOCK, NONE) and not is_emptied(record.workspace):
            return None
        expected = _papers_files(conversation)
    if not (lost := side_files.missing_files(record, expected)):
        return None
    if is_emptied(record.workspace):
        return gone(record.workspace)
    return gone(
        record.workspace, f"has lost {count(len(lost), 'file')}, such as {file_name(min(lost))}{way_out}"
    )


def _papers_files(conversation: Conversation) -> list[str]:
    """Lists the paper's files that an agent has no reason to remove."""
    folders = read_only(conversation.source)
    given = given_files(
        conversation.source, conversation.run.mode, is_control=conversation.agent.abilities.is_papers_method
    )
    return [
        path
        for path in given
        if is_within(path, *folders) and not is_among(path, conversation.sandbox.shared)
    ]
