"""Runs a project's commands as on another kind of machine, or as an ordinary user.

As a program, its arguments are the machine, the user's id and the command. A seccomp filter makes the calls
fail that such a machine lacks, so the product has to find out for itself, and this machine stays as it is.
"""

import errno
import os
import subprocess
import sys
from pathlib import Path

from sciworld_lib.sandboxes.confinement import kernel, seccomp
from sciworld_lib.sandboxes.confinement.namespaces import BIND, NEW_MOUNTS, NEW_NETWORK, PRIVATE, RECURSIVE
from sciworld_lib.sandboxes.confinement.seccomp import Is, Rule, fail

ORDINARY = 4321  # This user has no entry in /etc/passwd.
_NO_NAMESPACES = Rule("unshare", fail(errno.EPERM))
# Before version 6, Landlock does not know the third field of a ruleset's attributes.
_OLD_LANDLOCK = Rule("landlock_create_ruleset", fail(errno.E2BIG), (Is(1, 24),))
_LACKS = {
    "full": [],
    "no network namespaces": [Rule("unshare", fail(errno.ENOSPC), (Is(0, NEW_NETWORK, NEW_NETWORK),))],
    "no user namespaces": [_NO_NAMESPACES],
    "Ubuntu 24.04": [Rule("mount", fail(errno.EACCES)), _OLD_LANDLOCK],
    "inside Docker": [_NO_NAMESPACES, Rule("pidfd_getfd", fail(errno.EPERM)), _OLD_LANDLOCK],
    "no tracing": [Rule("ptrace", fail(errno.EPERM))],
    "neither": [_NO_NAMESPACES, Rule("landlock_create_ruleset", fail(errno.ENOSYS))],
}
MECHANISMS = {
    "full": "namespaces",
    "no network namespaces": "namespaces",
    "no user namespaces": "landlock",
    "Ubuntu 24.04": "landlock",
    "inside Docker": "landlock",
}


def move_to(project, machine: str, *, is_ordinary: bool = False) -> None:
    """Runs the project's later commands as on that machine. Only root needs to become an ordinary user."""
    user = ORDINARY if is_ordinary and os.geteuid() == 0 else os.geteuid()
    is_as_here = machine == "full" and user == os.geteuid()
    project.prefix = [] if is_as_here else [sys.executable, "-P", __file__, machine, str(user)]


def _become(user: int) -> None:
    """The user gets the project, and a way to it, to this checkout and to its Python."""
    project = Path.cwd()
    subprocess.run(["chown", "-hR", f"{user}:{user}", project], check=True)
    kernel.call("unshare", NEW_MOUNTS)
    kernel.call("mount", None, "/", None, RECURSIVE | PRIVATE, None)
    needed = [
        Path(path).resolve() for path in (project, Path(__file__).parents[2], sys.prefix, sys.base_prefix)
    ]
    handles = {path: os.open(path, os.O_PATH) for path in needed}
    for path, handle in handles.items():
        for closed in [above for above in path.parents if above.exists() and not above.stat().st_mode & 1][
            -1:
        ]:
            kernel.call("mount", "tmpfs", str(closed), "tmpfs", 0, "mode=0755")
        if not path.exists():
            path.mkdir(parents=True)
            kernel.call("mount", f"/proc/self/fd/{handle}", str(path), None, BIND, None)
    os.chdir(project)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    # Until a process starts a program, its files in /proc would stay root's.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 1)


def enter(machine: str, user: str) -> None:
    """Moves this process, and all that it starts."""
    if int(user) != os.geteuid():
        _become(int(user))
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    seccomp.install(_LACKS[machine])


if __name__ == "__main__":
    enter(*sys.argv[1:3])
    os.execvp(sys.argv[3], sys.argv[3:])
