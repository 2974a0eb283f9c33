"""Tries a run's sandbox on this node, as its agent and evaluator will have it, before anything is paid."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import PROGRAMS, Command, Sandbox
from sciworld_lib.sandboxes.network import NO_NAMESPACES
from sciworld_lib.sandboxes.programs.surroundings import identity

# A runtime that can't mount an image unpacks it first, which takes minutes for a large one.
_TIME_LIMIT = 900
_NETWORK = "/proc/self/ns/net"
_WITNESS = "witness"

Report = dict[str, Any]


def rehearse(sandbox: Sandbox, *, is_offline: bool, check: Callable[[], None] = lambda: None) -> None:
    """Tries the sandbox, and raises HarnessError if it can't do its work here.

    Where a container shows a secret place through a mount above it, this adds to the sandbox's `covers`.
    `check` may end the wait by raising.
    """
    # The confinement of `venv` has been tried already, and shows nothing that it is not told to.
    if not sandbox.is_container and not sandbox.paper.gpus:
        return
    folder = Path(tempfile.mkdtemp(prefix="sciworld-"))
    try:
        (folder / _WITNESS).touch()
        rehearsal = _Rehearsal(sandbox.emptied(folder), is_offline, check)
        try:
            rehearsal.judge()
        except _NoStart as failure:
            raise HarnessError(f"the sandbox did not start: {rehearsal.cause_of(failure)}") from None
    finally:
        guarded.remove(folder)


class _NoStart(Exception):
    """The command failed. The message has its last words."""


@dataclass
class _Rehearsal:
    sandbox: Sandbox
    is_offline: bool
    check: Callable[[], None]

    def judge(self) -> None:
        sandbox = self.sandbox
        node = os.uname().nodename
        witness = f"{sandbox.home}/{_WITNESS}"
        # A container that shares the host's processes has all of its files below this path.
        through_harness = f"/proc/{os.getpid()}/root{sandbox.workspace}/{_WITNESS}"
        report = self._look([witness, through_harness, _NETWORK] if sandbox.is_container else [])
        if report["gpu_problem"]:
            raise HarnessError(
                f"{node} has the paper's GPUs, but in the sandbox {report['gpu_problem']}. "
                "See what the runtime needs for GPUs in docs/sandboxes.md"
            )
        if not sandbox.is_container:
            return
        found = report["paths"]
        if not found[witness] or not report["is_temp_writable"]:
            raise HarnessError(
                f"{sandbox.sweep.backend} on {node} does not mount the workspace and a writable /tmp. "
                "Ask your site to allow both, or use the venv backend"
            )
        if self.is_offline and found[_NETWORK] and found[_NETWORK] == identity(_NETWORK):
            raise HarnessError(f"{NO_NAMESPACES} (on {node} it kept the host's)")
        if found[through_harness]:
            raise HarnessError(
                f"a container on {node} sees the host's processes, and through them your keys and records. "
                "Check container_args, ask your site to allow PID namespaces, or use the venv backend"
            )
        self._cover(dict(_exposed(sandbox, report["mounts"])))

    def cause_of(self, failure: _NoStart) -> str:
        """Finds out by another try whether the network is to blame, since each runtime words that anew."""
        if problem := self.sandbox.runtime_problem():
            return problem.rstrip(".")
        if self.is_offline:
            with suppress(_NoStart):
                replace(self, is_offline=False)._look([])
                return f"{NO_NAMESPACES} ({failure})"
        return str(failure)

    def _cover(self, exposed: dict[str, Path]) -> None:
        """Hides the places, which are given by their paths in the container, and looks again."""
        if not exposed:
            return
        for inside, place in exposed.items():
            if not any(str(above) in exposed for above in Path(inside).parents):
                self.sandbox.covers[inside] = place
        found = self._look(list(self.sandbox.covers))["paths"]
        for inside, place in self.sandbox.covers.items():
            if found[inside] == identity(str(place)):
                raise _shown(place, inside)

    def _look(self, paths: list[str]) -> Report:
        deadline = time.monotonic() + _TIME_LIMIT
        asked = json.dumps({"paths": paths, "has_gpus": bool(self.sandbox.paper.gpus)})
        # The shell finds the workspace's Python, which every command has.
        argv = ["bash", "-c", 'exec python3 -I -S -c "$0"', (PROGRAMS / "surroundings.py").read_text("utf-8")]
        printed = []
        with self.sandbox.start(Command(argv, stdin=asked, network=not self.is_offline)) as process:
            for line in process.lines():
                self.check()
                if time.monotonic() > deadline:
                    raise HarnessError(f"the sandbox did not start in {_TIME_LIMIT // 60} minutes")
                if line and not line.is_stderr and line.text.startswith('{"mounts"'):
                    printed.append(line.text)
        self.check()
        if process.status or not printed:
            raise _NoStart(process.last_words or f"it exited with {process.status}")
        report: Report = json.loads(printed[-1])
        return report


def _exposed(sandbox: Sandbox, mounts: dict[str, list[int] | None]) -> Iterator[tuple[str, Path]]:
    """Yields each secret place that lies below a mount of the container, after its path there."""
    points: dict[tuple[int, ...], list[str]] = {}
    for point, found in mounts.items():
        if found:
            points.setdefault(tuple(found), []).append(point)

    def mounted_at(place: Path) -> list[str]:
        return points.get(tuple(identity(str(place)) or ()), [])

    sweep = sandbox.sweep
    for place in _hidden(sandbox):
        for above in place.parents:
            for point in mounted_at(above):
                yield os.path.join(point, place.relative_to(above)), place
        # A mount of the very place is the user's to ask for, and nobody else's.
        unasked = [point for point in mounted_at(place) if point not in sweep.bind_paths]
        if unasked and not sweep.container_args:
            raise _shown(place, unasked[0])


def _hidden(sandbox: Sandbox) -> list[Path]:
    sweep = sandbox.sweep
    places = sandbox.secret_places
    if not sweep.project.is_relative_to(sweep.results_dir):
        places.append(sweep.results_dir)
    home = Path.home().resolve()
    is_home_asked_for = any(home.is_relative_to(Path(host).resolve()) for host in sweep.bind_paths.values())
    if not is_home_asked_for and not sweep.container_args:
        places.append(home)
    return [place.resolve() for place in places if os.path.exists(place)]


def _shown(place: Path, inside: str) -> HarnessError:
    return HarnessError(
        f"the container runtime on {os.uname().nodename} shows an agent {place}, at {inside}. "
        "Take that mount out of the runtime's settings, or use the venv backend"
    )
