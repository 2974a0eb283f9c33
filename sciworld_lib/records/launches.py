"""Whether a launcher is at work on a run: ours, or one of `sw` 0.3, which has a pid file and no lease."""

import hashlib
import re
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

import psutil

from sciworld_lib.files import guarded
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lease import holder_of


class Holder(NamedTuple):
    """`host` is None for this one. Without a `pid`, only a session is known."""

    pid: int | None
    host: str | None = None

    def __str__(self) -> str:
        process = f"process {self.pid}" if self.pid else "a tmux or screen session"
        return f"{process} on {self.host}" if self.host else process


def holder(record: Record) -> Holder | None:
    if record.journal.exists():
        held = holder_of(record.launcher("lease")) or holder_of(record.lease)
        return Holder(*held) if held else None
    if not record.folder.exists():
        return Holder(None) if has_session(session_name(record.paper.folder.name, record)) else None
    fields = dict(re.findall(r"(?m)^(\w+)=(\S+)", guarded.read_note(record.folder, "launcher.pid")))
    if not fields.get("pid", "").isdecimal():
        return None
    if fields.get("host", socket.gethostname()) != socket.gethostname():
        return Holder(int(fields["pid"]), fields["host"])
    return Holder(int(fields["pid"])) if _is_launcher(int(fields["pid"])) else None


def exit_status(record: Record) -> int | None:
    with suppress(ValueError):
        return int(guarded.read_note(record.folder, "launcher.exit"))
    return None


def session_name(paper: str, record: Record, *, has_own_path: bool = False) -> str:
    place = f"_{hashlib.sha1(bytes(record.workspace)).hexdigest()[:6]}" if has_own_path else ""
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"sw_{paper}_{record.workspace.name}{place}")


def has_session(name: str) -> bool:
    for command in (["tmux", "list-sessions", "-F", ".#{session_name}\t"], ["screen", "-ls"]):
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
            ).stdout
            if any(f".{name}\t".encode() in line and b"(Dead" not in line for line in listing.splitlines()):
                return True
    return False


def _is_launcher(pid: int) -> bool:
    try:
        return any("launch.sh" in word for word in psutil.Process(pid).cmdline())
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, OverflowError):
        return False
