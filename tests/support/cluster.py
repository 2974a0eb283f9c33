"""Asking a project's Slurm, and the shell line of an agent that waits to be released."""

import shutil
import subprocess
import sys
from pathlib import Path

from support import forking
from support.interpreters import add_to_python_path
from support.papers import write_files
from support.project import wait_for

from sciworld_lib.cluster.slurm import QueuedJob
from sciworld_lib.records import journal

# A test may have put a squeue that lies on its PATH.
SQUEUE = "/usr/bin/squeue"
WAIT = "sleep 1; touch began; until [ -e go ]; do sleep 0.2; done"
_FORKING_SRUN = """\
[[ ${{@: -1}} =~ ^exec\\ .*sciworld_lib.sweep.job.*\\ ({rules})\\  ]] || exec {srun} "$@"
exec {srun} "${{@:1:$#-3}}" {python} -S {step} {sockets} "${{@: -1}}\""""
_FORKING_SITECUSTOMIZE = """\
import os, sys
if set(sys.orig_argv[3:4]) & set({modules}):
    import shlex
    os.execv(sys.executable, [sys.executable, "-S", {step!r}, {sockets!r}, shlex.join(sys.orig_argv)])
"""
_FORKED_STEP = str(Path(__file__).with_name("forked_step.py"))


def fork_jobs(project, *rules):
    """Has the Slurm jobs of these rules, by default of all, fork a warm interpreter for their work.

    Slurm still runs each job and its step. But the work is no process of the job's, and gets only a SIGTERM
    that the step passes on. So leave out a rule whose job is to meet Slurm's own signals.
    """
    script = _FORKING_SRUN.format(
        rules="|".join(rules) or "[a-z]+",
        srun=shutil.which("srun", path=project.env["PATH"]),
        python=sys.executable,
        step=_FORKED_STEP,
        sockets=forking.servers().sockets,
    )
    project.add_program("srun", script)


def fork_controllers(project):
    """Does what `fork_jobs` does for submitted controllers, and for the job of `sw doctor --job`."""
    code = _FORKING_SITECUSTOMIZE.format(
        modules=forking.SUBMITTED, step=_FORKED_STEP, sockets=forking.servers().sockets
    )
    add_to_python_path(project, write_files(project.folder / "forking", {"sitecustomize.py": code}))


def ask(project, *command):
    env = {name: value for name, value in project.env.items() if not name.startswith(("SQUEUE_", "SBATCH_"))}
    return subprocess.check_output(command, text=True, env=env)


def queue(project):
    """The sweep's jobs, its controllers too."""
    lines = ask(project, SQUEUE, "--all", "-h", "-o", "%i %T %j").splitlines()
    return [QueuedJob(*line.split()[:2]) for line in lines if project.data.key in line]


def attempts(project):
    records = (record for paper in project.data.papers() for record in paper.every_record())
    return [e for record in records for e in journal.events(record.journal) if e["event"] == "attempt"]


def accounting(project, *columns):
    """Every job that the sweep has had. Slurm's accounting learns of one some seconds late."""

    def ids(*command):
        return {
            line.split("|")[0] for line in ask(project, *command).splitlines() if project.data.key in line
        }

    # It may never list one that was cancelled while it waited.
    known = {event["job"] for event in attempts(project) if event["job"]} & ids(
        SQUEUE, "--all", "-h", "--states=all", "-o", "%i|%j"
    )
    wait_for(lambda: known <= ids("sacct", "-anPX", "-S", "now-1hour", "-o", "JobID,JobName"), 60)
    listing = ask(project, "sacct", "-anPX", "-S", "now-1hour", "-o", ",".join(("JobName", *columns)))
    return [line.split("|")[1:] for line in listing.splitlines() if project.data.key in line]


def wait_until_working(project, runs):
    wait_for(lambda: all((project.record(run).workspace / "began").exists() for run in runs))
    return [project.events("attempt", run)[-1]["job"] for run in runs]


def release(project, runs):
    for run in runs:
        (project.record(run).workspace / "go").touch()
