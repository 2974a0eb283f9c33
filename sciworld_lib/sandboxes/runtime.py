"""The programs `apptainer` and `singularity`: which of the two each really is, and how it is started."""

import os
import re
import subprocess
from functools import cache
from typing import NamedTuple

APPTAINER = "Apptainer"
SINGULARITY = "SingularityCE"
# Of the options that are used, --no-eval is the youngest. It came with these versions.
LEAST_VERSIONS = {APPTAINER: (1, 1), SINGULARITY: (3, 10)}
# --containall turns off a site's `bind path` lines and the home folder, but not `mount hostfs`.
CONTAINED = ("--containall", "--no-mount", "hostfs,cwd")

_PREFIXES = ("APPTAINER_", "SINGULARITY_")
# The variables that begin with these would give a container more of the host, or more rights.
_WIDENING = (
    *("BIND", "MOUNT", "HOME", "NO_HOME", "OVERLAY", "SCRATCH", "FUSESPEC", "ENV", "WRITABLE", "COMPAT"),
    *("NO_PID", "NET", "UNSHARE_NET", "SHARENS", "KEEP_PRIVS", "ADD_CAPS", "ALLOW_SETUID", "OCI"),
)
_VERSION = re.compile(r"(?im)^(apptainer|singularity[\w -]*?) version v?(\d+)\.(\d+)|^(2)\.(\d+)")


class Release(NamedTuple):
    product: str
    version: tuple[int, int]


@cache
def release_of(program: str) -> Release | None:
    """Asks the program what it is. Returns None if it does not say, as a site's wrapper may not."""
    try:
        done = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    if not (found := _VERSION.search(done.stdout)):
        return None
    name = found[1] or ""
    major = int(found[2] or found[4])
    minor = int(found[3] or found[5])
    # Apptainer also installs itself as `singularity`, and began again at version 1.
    is_apptainer = name.lower() == "apptainer" or major == 1
    return Release(APPTAINER if is_apptainer else SINGULARITY, (major, minor))


def version_problem(program: str) -> str | None:
    """Says that the program is too old, if it is, in two sentences of which the second is the mend."""
    release = release_of(program)
    if not release or release.version >= LEAST_VERSIONS[release.product]:
        return None
    least = " or ".join(f"{product} {major}.{minor}" for product, (major, minor) in LEAST_VERSIONS.items())
    major, minor = release.version
    return (
        f"`{program}` on {os.uname().nodename} has version {major}.{minor}, and at least {least} is needed. "
        "Load a newer module, or ask your site for one."
    )


def build_options(program: str) -> list[str]:
    """Returns what a user without root needs for a build. Apptainer implies the option itself."""
    release = release_of(program)
    is_apptainer = release.product == APPTAINER if release else program == "apptainer"
    return [] if is_apptainer or os.geteuid() == 0 else ["--fakeroot"]


def root_options(program: str) -> list[str]:
    """Returns the options for a user namespace in which the user is root, and nobody else has an id."""
    if os.geteuid() == 0:
        return []
    release = release_of(program)
    if release and release.product == SINGULARITY:
        return ["--fakeroot"]
    return ["--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command"]


def client_env() -> dict[str, str]:
    """Returns this process's variables, without those by which the runtime would widen a container."""
    kept = {name: value for name, value in os.environ.items() if not _widens(name)}
    # A site can make SingularityCE's OCI mode the default, in which most options mean something else.
    return kept | {"SINGULARITY_NO_OCI": "1"}


def settings() -> dict[str, str]:
    """Returns the part of `client_env` that is addressed to the runtime."""
    return {name: value for name, value in client_env().items() if name.startswith(_PREFIXES)}


def _widens(name: str) -> bool:
    return name.startswith(_PREFIXES) and name.partition("_")[2].startswith(_WIDENING)
