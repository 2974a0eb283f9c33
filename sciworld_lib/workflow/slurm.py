"""What the harness asks of Slurm itself. Submitting is Snakemake's."""

import os
import re
import subprocess
import time
from typing import NamedTuple

from sciworld_lib.config.model import Run
from sciworld_lib.records.layout import DataFolder

# Set for a job that holds an allocation of its own, as against one that shares the controller's.
OWN_ALLOCATION = "SCIWORLD_OWN_ALLOCATION"
_LONGEST_MARGIN = 180
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


class QueuedJob(NamedTuple):
    id: str
    state: str


def label(run: Run) -> str:
    """As Snakemake's plugin writes it in a job's comment."""
    return "_".join(map(str, run))


def queued_jobs(data: DataFolder) -> dict[str, QueuedJob] | None:
    """The sweep's pending and running jobs by their run's label, or None if Slurm gives no answer."""
    listing = _ask("squeue", f"--user={os.getuid()}", "--all", "--noheader", "--format=%i|%T|%j|%k")
    if listing is None:
        return None
    entries = (line.split("|", 3) for line in listing.splitlines() if f"|{data.key}_" in line)
    return {comment.partition("_wildcards_")[2]: QueuedJob(id, state) for id, state, _, comment in entries}


def cancel_if_pending(jobs: list[QueuedJob]) -> None:
    """A running job sees its stop file and ends in good order."""
    if jobs:
        _ask("scancel", "--state=PENDING", *(job.id for job in jobs))


def hand_over_time(job_seconds: float) -> float | None:
    """Shortly before this job's wall time. Slurm's own warning signal would fail the job."""
    if OWN_ALLOCATION not in os.environ:
        return None
    answer = _ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ.get('SLURM_JOB_ID')}")
    left = job_seconds - min(60, job_seconds / 4)
    if answer and (match := _DURATION.fullmatch(answer.strip())):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        left = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return time.time() + left - min(_LONGEST_MARGIN, left / 4)


def _ask(*command: str) -> str | None:
    # A user's SQUEUE_STATES or SQUEUE_PARTITION would hide jobs.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, env=env).stdout
    except (OSError, subprocess.SubprocessError):
        return None
