"""Notices a workspace that has lost files while no job was working in it."""

from contextlib import suppress

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.environments.bulk import is_among
from sciworld_lib.environments.source import is_within
from sciworld_lib.environments.workspace import READ_ONLY, given_files, gone, is_emptied
from sciworld_lib.errors import HarnessError
from sciworld_lib.evaluation.snapshot import CACHES
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import Record
from sciworld_lib.text import count


def take_inventory(record: Record) -> None:
    """Best effort, since the disk may be full."""
    with suppress(OSError):
        if guarded.is_real(record.workspace, ".") and not is_emptied(record.workspace):
            write_json(record.inventory, {"files": _files(record)})


def is_as_left(record: Record) -> bool:
    """Whether there is an inventory, and nothing in it is missing."""
    expected = read_json(record.inventory).get("files", [])
    return bool(expected) and guarded.is_real(record.workspace, ".") and {*expected} <= {*_files(record)}


def loss(conversation: Conversation) -> HarnessError | None:
    """A job that was killed left no inventory. Then only the files that no agent may remove can tell."""
    record = conversation.attempt.record
    if not guarded.is_real(record.workspace, ".") or is_emptied(record.workspace):
        return gone(record.workspace)
    expected, way_out = (
        read_json(record.inventory).get("files"),
        f" (to go on without, delete {record.inventory})",
    )
    if expected is None:
        given = given_files(
            conversation.source, conversation.run.mode, is_paper=conversation.agent.cli == "paper"
        )
        own = (path for path in given if not is_among(path, conversation.sandbox.shared))
        expected, way_out = [path for path in own if is_within(path, *READ_ONLY)], ""
    if lost := sorted(set(expected) - set(_files(record))):
        return gone(record.workspace, f"has lost {count(len(lost), 'file')}, such as {lost[0]}{way_out}")
    return None


def _files(record: Record) -> list[str]:
    return [path for path, _ in guarded.walk(record.workspace, CACHES)]
