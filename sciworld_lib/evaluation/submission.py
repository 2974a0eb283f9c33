"""What an agent says in its workspace: that it is done, and which row is its method."""

from pathlib import Path

from sciworld_lib.files import guarded


def is_done(workspace: Path) -> bool:
    """Raises Refused for a status file that can't be read."""
    try:
        return guarded.read_object(workspace, "status.json").get("done") is True
    except FileNotFoundError:
        return False


def named_row(workspace: Path) -> str | None:
    try:
        row = guarded.read_object(workspace, "submission.json").get("method")
    except (FileNotFoundError, guarded.Refused):
        return None
    return row if isinstance(row, str) else None
