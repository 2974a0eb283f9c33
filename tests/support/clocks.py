"""Test phases whose time runs out once a script sleeps, since no real limit suits a busy machine."""

import sys

from support.project import Project

_JOB = """\
import sciworld
import os, sys
from sciworld_lib.sandboxes import process
from sciworld_lib.sweep import job
process._GRACE = 300
{patch}
sys.exit(job.main("stored.json", "test", *sys.argv[1:]))"""
_JOB_ENDS = """\
from sciworld_lib.errors import Pause
from sciworld_lib.records.attempt import Attempt
Attempt.pause = lambda _: Pause("handed_over", "time is up") if os.path.exists("shared/asleep") else None"""
_CLOCK_JUMPS = """\
read = process.Stopwatch.read
def jump_and_read(stopwatch):
    if os.path.exists("shared/asleep"):
        os.unlink("shared/asleep")
        stopwatch._seconds += {seconds}
    return read(stopwatch)
process.Stopwatch.read = jump_and_read"""


def falling_asleep(project: Project) -> str:
    """Returns a shell command that says that it sleeps, and then does."""
    return f"{{ touch {project.shared}/asleep; sleep 600; }}"


def measure_until_asleep(project: Project) -> None:
    """Runs the test phase in a job that reaches its time limit once a script sleeps."""
    _run_test_phase(project, _JOB_ENDS, status=75)


def measure_with_long_sleeps(project: Project, seconds: float) -> None:
    """Runs the test phase, in which a script's clock jumps by these seconds once it sleeps."""
    _run_test_phase(project, _CLOCK_JUMPS.format(seconds=seconds), status=0)


def _run_test_phase(project: Project, patch: str, status: int) -> None:
    job = project.spawn(sys.executable, "-c", _JOB.format(patch=patch), *map(str, project.first_run))
    project.finish(job, status)
