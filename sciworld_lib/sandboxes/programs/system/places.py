"""Which paths of a container belong to its system, and which are the harness's or the runtime's."""

from __future__ import annotations

import os
import re
from typing import Iterable  # noqa: UP035

from . import HOME

# No layer ever changes these.
OF_THE_HARNESS = (
    *("/dev", "/proc", "/sys", "/.singularity.d", "/sciworld", "/usr/local/sciworld", "/opt/agents"),
    *(HOME, "/tests", "/solution", "/logs/verifier", "/tmp/.covers", "/tmp/.evaluator"),
)
# These are made anew for each command, or can be made again.
PASSING = (
    *("/etc/hosts", "/etc/resolv.conf", "/etc/apt/apt.conf.d/00sciworld", "/run", "/var/tmp"),
    *("/var/cache/apt", "/root/.cache/pip", "/root/.cache/uv", "/root/.npm"),
)


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def mount_points() -> list[str]:
    """Lists what is mounted below the root, the outer ones first."""
    with open("/proc/self/mountinfo", "rb") as file:
        escaped = [line.split()[4] for line in file]
    points = (re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), one) for one in escaped)
    return sorted(set(map(os.fsdecode, points)) - {"/"})


def outside_the_system() -> list[str]:
    """Lists the paths that layers leave alone. /tmp is not among them, as tasks ask for files there."""
    return [*OF_THE_HARNESS, *PASSING, *(point for point in mount_points() if point != "/tmp")]
