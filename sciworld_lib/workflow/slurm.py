"""What the harness asks of Slurm itself. Snakemake submits the jobs of its rules."""

import os
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.config.allocation import PLACEMENT, Allocation
from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.text import one_line

# Set for a job that holds an allocation of its own, as against one that shares the controller's.
OWN_ALLOCATION = "SCIWORLD_OWN_ALLOCATION"
SUBMITTED_AT = "SCIWORLD_SUBMITTED_AT"
_LONGEST_MARGIN = 180
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")

# Refusals that say nothing against the job: a full queue, or a scheduler that is away.
_PASSING = re.compile(
    r"SubmitJob|Unable to contact|Socket timed out|temporarily un(available|able)"
    r"|Zero Bytes|Connection (refused|reset)|standby mode|submissions disabled|inactive or drain",
    re.IGNORECASE,
)
_UNENDED = ("PENDING", "RUNNING", "COMPLETING", "SUSPENDED")
# The others of these that a job has describe that job, and must not reach the jobs that it submits.
_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class QueuedJob(NamedTuple):
    id: str
    state: str


def label(run: Run) -> str:
    """As Snakemake's plugin writes it in a job's comment."""
    return "_".join(map(str, run))


def queued_jobs(data: DataFolder) -> dict[str, QueuedJob] | None:
    """The sweep's pending and running jobs by their run's label, or None if Slurm gives no answer."""
    listing = ask("squeue", f"--user={os.getuid()}", "--all", "--noheader", "--format=%i|%T|%j|%k")
    if listing is None:
        return None
    entries = (line.split("|", 3) for line in listing.splitlines() if f"|{data.key}_" in line)
    return {comment.partition("_wildcards_")[2]: QueuedJob(id, state) for id, state, _, comment in entries}


def controller_jobs(data: DataFolder) -> list[QueuedJob] | None:
    listing = ask(
        "squeue",
        f"--user={os.getuid()}",
        "--all",
        "--noheader",
        "--format=%i|%T",
        f"--name={controller_name(data)}",
    )
    return None if listing is None else [QueuedJob(*line.split("|")) for line in listing.split()]


def controller_name(data: DataFolder) -> str:
    return f"sciworld-{data.key}"


def controller_log(sweep: Sweep) -> Path:
    return sweep.results_dir / "controller.log"


def final_state(job: str) -> str | None:
    """Such as PREEMPTED or CANCELLED by 0. Often only one step shows that a job ran out of memory."""
    listing = ask("sacct", "--noheader", "--parsable2", "--format=State", f"--jobs={job}")
    states = (
        listing or ask("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}") or ""
    ).splitlines()
    if "OUT_OF_MEMORY" in states:
        return "OUT_OF_MEMORY"
    return states[0] if states and states[0] not in _UNENDED else None


def is_passing(refusal: str) -> bool:
    return bool(_PASSING.search(refusal))


def outside_job() -> dict[str, str]:
    """This process's variables, as they would be on a login node."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SLURM_") or name in _SETTINGS
    }


def sbatch(asked: Allocation, script: str, folder: Path, *options: str, output: Path | None = None) -> str:
    """Returns the job's id. Raises HarnessError with Slurm's reason."""
    argv = ["sbatch", "--parsable", "--export=ALL", f"--chdir={folder}", "--nodes=1", *options]
    argv += [f"--cpus-per-task={asked.cpus}", f"--mem={asked.memory_mb}", f"--time={asked.minutes}"]
    argv += [f"--gpus={asked.gpus}"] if asked.gpus else ["--ntasks=1"]
    argv += [f"--{key}={value}" for key in PLACEMENT if (value := getattr(asked, key))]
    argv += ["--open-mode=append", f"--output={str(output or os.devnull).replace('%', '%%')}"]
    try:
        done = subprocess.run(
            argv, input=f"#!/bin/bash\n{script}\n", capture_output=True, text=True, env=outside_job()
        )
    except FileNotFoundError:
        raise HarnessError("sbatch is not on PATH") from None
    if done.returncode:
        raise HarnessError(
            f"Slurm refused the job: {one_line(done.stderr.replace('sbatch: error: ', ''), 300)}"
        )
    return done.stdout.strip().partition(";")[0]


def cancel_if_pending(jobs: list[QueuedJob]) -> None:
    """A running job sees its stop file and ends in good order."""
    if jobs:
        ask("scancel", "--state=PENDING", *(job.id for job in jobs))


def hand_over_time(job_seconds: float) -> float:
    """Shortly before this job's wall time. Slurm's own warning signal would fail the job."""
    answer = ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ.get('SLURM_JOB_ID')}")
    left = job_seconds - min(60, job_seconds / 4)
    left = seconds_in(answer or "") or left
    return time.time() + left - min(_LONGEST_MARGIN, left / 4)


def seconds_in(duration: str) -> int | None:
    """None for a time without limit."""
    if not (match := _DURATION.fullmatch(duration.strip())):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def ask(*command: str) -> str | None:
    # A user's SQUEUE_STATES or SQUEUE_PARTITION would hide jobs.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_"))
    }
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, env=env).stdout
    except (OSError, subprocess.SubprocessError):
        return None
