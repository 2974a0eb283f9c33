"""Starts a task's ENTRYPOINT beside a command, and waits until it is ready."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

# Harbor's containers run this, and so an entry point gets it as its arguments.
_IDLE = ["sh", "-c", "sleep infinity"]
_QUIET_SECONDS = 1.0
_LONGEST_START = 30.0


def start(service: dict[str, Any]) -> None:
    if not service:
        return
    os.makedirs(service["workdir"], exist_ok=True)
    if service["entrypoint"]:
        try:
            _run([*service["entrypoint"], *_IDLE], service["workdir"])
        except OSError as error:
            print(f"The task's ENTRYPOINT did not start: {error}", file=sys.stderr, flush=True)
        _wait_until_quiet()
    if service["healthcheck"] and not _becomes_healthy(service["healthcheck"], service["workdir"]):
        print("The task's health check fails.", file=sys.stderr, flush=True)
    _keep_own_names_from_the_proxy()


def _run(argv: list[str], workdir: str) -> subprocess.Popen[bytes]:
    nothing = subprocess.DEVNULL
    env = {**os.environ, "HOME": "/root"}
    return subprocess.Popen(argv, cwd=workdir, env=env, stdin=nothing, stdout=nothing, stderr=nothing)


def processes() -> dict[int, tuple[str, int]]:
    """Returns the state and the parent of each process in the container."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            found[int(name)] = (state.decode(), int(parent))
    return found


def _wait_until_quiet() -> None:
    """Waits until the entry point's processes all sleep, as a server does once it listens."""
    began = busy_at = time.monotonic()
    while time.monotonic() < min(busy_at + _QUIET_SECONDS, began + _LONGEST_START):
        time.sleep(0.05)
        if any(state in "RDt" for pid, (state, _) in processes().items() if pid > os.getpid()):
            busy_at = time.monotonic()


def _becomes_healthy(check: dict[str, Any], workdir: str) -> bool:
    grace_ends = time.monotonic() + check["start_period_sec"]
    failures = 0
    while True:
        is_starting = time.monotonic() < grace_ends
        with suppress(OSError):
            process = _run(["bash", "-c", check["command"]], workdir)
            with suppress(subprocess.TimeoutExpired):
                if process.wait(check["timeout_sec"]) == 0:
                    return True
            process.kill()
        if not is_starting:
            failures += 1
            if failures >= check["retries"]:
                return False
        time.sleep(check["start_interval_sec" if is_starting else "interval_sec"])


def _keep_own_names_from_the_proxy() -> None:
    """Lets programs reach the names that /etc/hosts leads to the container itself."""
    with suppress(OSError), open("/etc/hosts", "rb") as file:
        lines = [os.fsdecode(line).partition("#")[0].split() for line in file]
        names = [name for words in lines if words and words[0].startswith("127.") for name in words[1:]]
        direct = ",".join(filter(None, [os.environ.get("no_proxy"), *names]))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = direct
