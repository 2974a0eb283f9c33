"""Has Snakemake fork the jobs that run on the controller's machine, in place of starting a shell for each."""

import importlib
import shlex
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

from sciworld_lib import forks
from sciworld_lib.sweep.steps import JOB_MODULE

JOBS = forks.ForkServer(JOB_MODULE)
# Snakemake puts the first part before each command, and the rules give the rest.
_BEGINNING = f"set -euo pipefail;  exec {shlex.join(JOBS.command)} "


def install() -> None:
    # On macOS, the system's libraries for proxies and names may crash in a fork.
    if sys.platform != "linux":
        return
    shell: Any = importlib.import_module("snakemake.shell")
    shell.sp = SimpleNamespace(**vars(subprocess) | {"Popen": _start})


def arguments_of(command: str) -> list[str] | None:
    """Returns a job's arguments, unless the command is another or needs a shell, as with `shell.prefix`."""
    if not command.startswith(_BEGINNING):
        return None
    words = command.removeprefix(_BEGINNING)
    try:
        arguments = shlex.split(words)
    except ValueError:
        return None
    return arguments if shlex.join(arguments) == words else None


def _start(command: str, **options: Any) -> "forks.Fork | subprocess.Popen[Any]":
    if arguments := arguments_of(command):
        return JOBS.fork(arguments, options["env"])
    return subprocess.Popen(command, **options)
