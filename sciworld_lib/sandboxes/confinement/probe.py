"""Finds what confines a command on this machine, by trying each mechanism on a real one."""

import os
import socket
import sys
import tempfile
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from sciworld_lib.errors import HarnessError
from sciworld_lib.sandboxes.attendants import Attendants
from sciworld_lib.sandboxes.confinement.installations import Installations
from sciworld_lib.sandboxes.confinement.plan import FAILURE, LANDLOCK, NAMESPACES, NONE, Plan
from sciworld_lib.sandboxes.confinement.view import (
    View,
    private_folders,
    show_system,
    system_secrets,
)
from sciworld_lib.sandboxes.process import Process


class Mechanism(NamedTuple):
    name: str
    has_network_namespaces: bool = False
    obstacles: str = ""  # Why the better ones do not work.


def mechanism() -> Mechanism:
    if sys.platform != "linux":
        return Mechanism(NONE, obstacles="it does not run Linux")
    of_network = _failure(NAMESPACES, is_supervised=False)
    if not of_network:
        return Mechanism(NAMESPACES, has_network_namespaces=True)
    of_namespaces = _failure(NAMESPACES, is_supervised=True)
    if not of_namespaces:
        return Mechanism(NAMESPACES, obstacles=f"network namespaces: {of_network}")
    of_landlock = _failure(LANDLOCK, is_supervised=True)
    if not of_landlock:
        return Mechanism(LANDLOCK, obstacles=f"namespaces: {of_namespaces}")
    return Mechanism(NONE, obstacles=f"namespaces: {of_namespaces}; Landlock: {of_landlock}")


def can_supervise() -> bool:
    return not _failure(mechanism().name, is_supervised=True)


def try_for_forks() -> None:
    """Tries the best mechanism, which spares this process's forks the trial. Only a success is kept."""
    with suppress(HarnessError, OSError):
        if sys.platform == "linux" and _failure(NAMESPACES, is_supervised=False):
            _failure_with.cache_clear()


def _failure(name: str, *, is_supervised: bool) -> str | None:
    """Returns why a mechanism fails. It is tried again only with another PATH or temporary folder."""
    return _failure_with(name, is_supervised, os.environ.get("PATH", os.defpath), tempfile.gettempdir())


@cache
def _failure_with(name: str, is_supervised: bool, search_path: str, temp: str) -> str | None:
    """Tries a mechanism, and returns why it failed.

    Without supervision the trial gets a network namespace, and with it the trial must be able to connect.
    """
    view = View(private_folders(), system_secrets())
    show_system(view)
    Installations(view, search_path).show_program("bash")
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="sciworld-", dir=temp))
    plan = Plan(name, view.places(), view.links, scratch, has_own_network=not is_supervised)
    if not is_supervised:
        return _try(plan, ":", search_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        return _try(
            plan._replace(is_supervised=True, ports=[port]), f": >/dev/tcp/127.0.0.1/{port}", search_path
        )


def _try(plan: Plan, script: str, search_path: str) -> str | None:
    order = {"argv": ["bash", "-c", script], "env": {"PATH": search_path}, "cwd": "/"}
    leftovers = {"scratch": [plan.scratch], "state": None, "secrets": []}
    with Process(
        order | leftovers | {"confinement": plan._asdict()}, plan.scratch, "", Attendants()
    ) as process:
        for _ in process.lines():
            pass
    # A kill from outside says nothing about the machine.
    if process.killed_by:
        raise HarnessError(f"the trial of the sandbox was ended by {process.killed_by}")
    if not process.status:
        return None
    return process.last_words.removeprefix(FAILURE) or f"its trial exited with {process.status}"
