"""The digests of an agent's files, a copy of each version, and how two sets of them differ."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.agents.definition.finder import files_of
from sciworld_lib.agents.definition.host import Host
from sciworld_lib.agents.definition.kinds import head_of, is_program, is_settings, says_settings
from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.layout import DataFolder

# Each file's digest, by its path from the project on, or else by its whole path.
Files = dict[str, str]
_LARGEST_COPY = 4 * 2**20


def with_files(sweep: Sweep) -> Sweep:
    """Returns the sweep with the digests of its agents' files, to which each of its jobs is held."""
    path = os.environ.get("PATH", os.defpath)
    return replace(sweep, agent_files={label: read_files(sweep, label, path) for label in sweep.agents})


def read_files(sweep: Sweep, label: str, search_path: str) -> Files:
    agent = sweep.agents[label]
    paths = [path for name in sorted(agent.servers) for path in sweep.servers[name].scripts(sweep.project)]
    if any(member.command or member.mcp or member.env for member in agent.members):
        paths += patiently(lambda: list(files_of(sweep, agent, search_path)))
    digests = patiently(lambda: {path: file_digest(path) for path in paths})
    return {path.removeprefix(f"{sweep.project}/"): digest for path, digest in digests.items() if digest}


def digest_of(files: Files) -> str:
    return short_digest(json.dumps(files, sort_keys=True))


def keep_copies(sweep: Sweep, files: Files) -> None:
    """Stores each version, so that an edit can be undone and no run is stranded by it."""
    for name, digest in files.items():
        copy = copy_of(sweep, name, digest)
        path = sweep.project / name
        with suppress(FileNotFoundError):
            if not copy.exists() and path.stat().st_size <= _LARGEST_COPY and file_digest(path) == digest:
                # The original may be private, so the copies are as closed as a run's record.
                copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with replacing(copy) as file:
                    file.write(path.read_bytes())


def changed_files(sweep: Sweep, pinned: Files, now: Files, written_until: float = math.inf) -> Iterator[str]:
    """Yields the files that differ, but for those that the agent may have written before `written_until`."""
    host = Host(sweep)
    # A file with the same name and content has only moved.
    before = {(os.path.basename(name), digest) for name, digest in pinned.items()}
    after = {(os.path.basename(name), digest) for name, digest in now.items()}
    for name, digest in pinned.items():
        path = str(sweep.project / name)
        if name not in now and (os.path.basename(name), digest) in after:
            continue
        is_same = (now.get(name) or file_digest(path)) == digest
        if not is_same and not _may_be_written(host, path, written_until):
            yield name
    for name, digest in now.items():
        is_new = name not in pinned and (os.path.basename(name), digest) not in before
        if is_new and not host.can_write(str(sweep.project / name)):
            yield name


def described(sweep: Sweep, name: str, pinned: Files) -> str:
    """Describes a changed file, with the path of its pinned version."""
    if name not in pinned:
        return f"{name} is new"
    how = "has changed" if (sweep.project / name).exists() else "is gone"
    copy = copy_of(sweep, name, pinned[name])
    return f"{name} {how} (the pinned version is {copy})" if copy.exists() else f"{name} {how}"


def edited_since_call(sweep: Sweep, label: str) -> str | None:
    """Returns the first file whose change the table must tell of, even a setting that the agent wrote."""
    of_settings = filter(is_settings, _changed_since_call(sweep, label, written_until=0))
    return next(_changed_since_call(sweep, label), None) or next(of_settings, None)


def require_unchanged(sweep: Sweep, label: str) -> None:
    """Ends the attempt before a turn could run another program under the label."""
    if name := next(_changed_since_call(sweep, label), None):
        change = described(sweep, name, sweep.agent_files[label])
        raise HarnessError(
            f"agents.{label}: since the sweep was called, {change}. Undo that, and call it again", retry=False
        )


def _changed_since_call(sweep: Sweep, label: str, written_until: float = math.inf) -> Iterator[str]:
    if pinned := sweep.agent_files.get(label):
        # A job's PATH may not be the controller's, so the programs that were found there are only read again.
        yield from changed_files(sweep, pinned, read_files(sweep, label, ""), written_until)


def _may_be_written(host: Host, path: str, until: float) -> bool:
    """Tells whether the agent may have changed the file. A program or a prompt is always the user's."""
    if not host.can_write(path) or says_settings(path):
        return False
    try:
        return not is_program(path, head_of(path)) and os.path.getmtime(path) <= until
    except FileNotFoundError:
        return not is_program(path, b"")


def file_digest(path: Path | str) -> str | None:
    """Hashes a file, or returns None if it is gone or closed.

    The folder of a script's interpreter is left out, since it may move.
    """
    try:
        with open(path, "rb") as file:
            digest = hashlib.sha256(re.sub(rb"^#!\S*/", b"#!", file.readline(4096)))
            return hashlib.file_digest(file, lambda: digest).hexdigest()[:20]
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return None


def copy_of(sweep: Sweep, name: str, digest: str) -> Path:
    return DataFolder(sweep.records_dir).sweep / "programs" / digest / os.path.basename(name)
