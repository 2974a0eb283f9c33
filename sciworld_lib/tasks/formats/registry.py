"""The formats, and which of them a folder holds."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.config.plugins import Registry
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.tasks.formats.base import Format, SuiteGone
from sciworld_lib.tasks.sources.source import Source

FORMATS: Registry[type[Format]] = Registry("sciworld.formats", "format")


def signs() -> list[str]:
    """Returns the file that marks a task of each format, beginning with Scientist World's own."""
    return ["briefing/problem.md", *(kind.signs[0] for kind in FORMATS.values())]


def format_of(folder: Path) -> Format | None:
    """Returns the folder's task, or None if it holds none or is in Scientist World's own format."""
    if Source(folder).exists:
        return None
    return next(filter(None, (kind.at(folder) for kind in FORMATS.values())), None)


def is_task(folder: Path) -> bool:
    return Source(folder).exists or bool(format_of(folder))


def spec_of(folder: str | Path | None, source: Path) -> Spec:
    """Returns the spec of a paper's folder, or else of its fetched source. A broken task's is empty."""
    with suppress(UserError, RunError):
        if folder and (task := format_of(Path(folder))):
            return task.spec()
        return Spec.of(Path(folder) if folder and Source(Path(folder)).exists else source)
    return Spec()


def tasks_in(folder: Path, source: Path) -> dict[Path, dict[str, Any]]:
    """Returns each task that the folder stands for, with its settings.

    That is the folder itself or, for a suite, each task in it or in its tasks/.
    """
    try:
        members = [] if is_task(folder) else _members(folder)
    except SuiteGone:
        if fetched := _fetched_from(folder, source):
            return fetched
        raise
    if members:
        return {task: spec_of(task, source).settings for task in members}
    if not folder.exists() and not source.exists() and (fetched := _fetched_from(folder, source)):
        return fetched
    return {folder: spec_of(folder, source).settings}


def _members(suite: Path) -> list[Path]:
    for kind in FORMATS.values():
        if described := kind.suite_at(suite):
            return described
    for parent in filter(Path.is_dir, _parents(suite)):
        names = sorted(os.listdir(parent))
        if found := [parent / name for name in names if name[0] != "." and is_task(parent / name)]:
            return found
    return []


def _fetched_from(suite: Path, source: Path) -> dict[Path, dict[str, Any]]:
    """Returns the tasks that were fetched from a suite. They stand for it while its disk is not mounted."""
    copies = sorted(source.parent.parent.glob("*/source"))
    origins = {Path(Source(copy).origin.get("folder", "/")): copy for copy in copies}
    parents = _parents(suite)
    return {task: spec_of(task, copy).settings for task, copy in origins.items() if task.parent in parents}


def _parents(suite: Path) -> tuple[Path, Path]:
    return suite, suite / "tasks"
