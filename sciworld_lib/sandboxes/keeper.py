"""Runs one command and sees to it that nothing outlives it, even if the harness is killed.

The harness holds the other end of a pipe, the lifeline. On that, T asks the command to end and any other byte
is a heartbeat. When the pipe closes or falls silent, everything is killed.
A thread that never touches the disk sends the heartbeats, so a disk that pauses kills nothing.
"""

import ctypes
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib import forks
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.hiccups import patiently, watch_lookups
from sciworld_lib.files.masks import Mask

# Shorter than a lease, so that the agent is gone before another host can take the workspace.
SILENCE = 50
# A command with a writable system gets this long to store its last changes, after its work was killed.
_SAVING_SECONDS = 30
_PR_SET_CHILD_SUBREAPER = 36


def remove_containers(order: dict[str, Any]) -> None:
    if "engine" in order:
        from sciworld_lib.sandboxes import engine

        engine.remove_containers(*order["engine"])


def tidy(order: dict[str, Any]) -> None:
    """Leave no temporary file and no credential behind."""
    for folder in order["scratch"]:
        guarded.remove(Path(folder))
    if state := order["state"]:
        Mask(order["secrets"]).folder(Path(state))


def _start(order: dict[str, Any]) -> subprocess.Popen[bytes]:
    options = {"env": order["env"], "cwd": order["cwd"], "process_group": 0}
    if "confinement" not in order:
        return subprocess.Popen(order["argv"], **options)
    from sciworld_lib.sandboxes.confinement.launcher import Confined

    return Confined(order["confinement"], order["argv"], **options)


def _watch(child: subprocess.Popen[bytes], lifeline: int, wakeup: int, silence: int) -> bool:
    """Waits until the command has to end. Returns whether that is because the lifeline was closed."""
    # Seconds are counted one by one, so that a job which was suspended as a whole carries on.
    silent_seconds = 0
    while child.poll() is None and silent_seconds < silence:
        ready, _, _ = select.select([lifeline, wakeup], [], [], 1)
        if not ready:
            silent_seconds += 1
        if wakeup in ready:
            os.read(wakeup, 4096)
        if lifeline in ready:
            silent_seconds = 0
            message = os.read(lifeline, 4096)
            if not message:
                return True
            if b"T" in message:
                child.terminate()
    return False


def _let_it_save(child: subprocess.Popen[bytes], end: Path) -> None:
    """Has the session of a writable system kill the work, and waits for it to store what that changed."""
    with suppress(OSError, subprocess.TimeoutExpired):
        end.touch()
        child.wait(_SAVING_SECONDS)


def _kill_descendants() -> None:
    """Kills all that the command started.

    Orphans become this process's children, so it has none left only when all are gone.
    """
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            import psutil

            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)


def _import_ahead() -> None:
    for name in ("launcher", "supervisor") if sys.platform == "linux" else ():
        importlib.import_module(f"sciworld_lib.sandboxes.confinement.{name}")


def main(_: list[str], files: list[int]) -> int:
    """`files` are the command's three standard streams, the lifeline, and a pipe that brings the order."""
    *streams, lifeline, written_order = files
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    # Slurm signals every process of a job. The keeper stays until it has cleaned up.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with open(written_order, "rb") as file:
        order = json.load(file)
    watch_lookups(order.get("watched", ()))
    try:
        child = _start(order)
        if _watch(child, lifeline, wakeup, order.get("silence", SILENCE)) and "end" in order:
            _let_it_save(child, Path(order["end"]))
        child.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        status = child.wait()
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        status = 127
    finally:
        # An engine that is down has ended its containers, or the next attempt will.
        with suppress(HarnessError):
            remove_containers(order)
        _kill_descendants()
        patiently(lambda: tidy(order))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    forks.serve(_import_ahead, main)
    # It has nothing to flush or tear down.
    os._exit(0)
