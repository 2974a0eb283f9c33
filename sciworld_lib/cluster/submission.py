"""Hands a sweep to a controller that runs as a Slurm job. As a program, this is that job."""

import hashlib
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from sciworld_lib.cluster import queries, queue, sbatch, slurm
from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import refuse
from sciworld_lib.config.site import allocation
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, UserError
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Busy, Lease, is_held
from sciworld_lib.report.outputs import read_leaderboard, write_results
from sciworld_lib.sweep import preflight
from sciworld_lib.sweep.call import Call
from sciworld_lib.sweep.controls import begin_call, holding
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.text import say


def submit(call: Call) -> str:
    """Submits the controller and returns its job's id. It checks all that it can while the user reads."""
    sweep = call.sweep
    data = DataFolder(sweep.records_dir)
    origin = str(call.configfile)
    if (queued := slurm.controller_jobs(data, keeps_notes=True)) is None:
        raise UserError("--submit needs Slurm, and squeue gives no answer. Try it on a login node.")
    if queued and not queued[-1].id:
        raise UserError("Slurm may still take the controller that was last submitted. Try again in a minute.")
    if queued:
        raise UserError(
            f"This sweep already has a controller: job {queued[-1].id}. Let it finish, or use `sw stop`."
        )
    with holding(data):
        plan = Plan.make(sweep, origin)
        refuse(origin, [*preflight.config_problems(plan), *preflight.machine_problems(plan, is_local=False)])
        plan = plan.settled(origin)
        # The jobs get a copy, so that no later edit of the user's file reaches them.
        text = yaml.safe_dump(sweep_values(sweep) | place_values(sweep), sort_keys=False)
        file = data.sweep / f"submitted-{hashlib.sha256(text.encode()).hexdigest()[:16]}.yaml"
        write_text(file, text)
        call = replace(call, configfile=file, values={}, profile=call.profile or "slurm")
        call.require_valid()
        for warning in dict.fromkeys(preflight.warnings(plan)):
            say(warning)
        begin_call(sweep, plan.open)
        write_json(data.submitted, {"time": time.time(), "command": call.command(), "kills": 0})
    sweep.results_dir.mkdir(parents=True, exist_ok=True)
    return submit_controller(sweep).id


def controller_request(sweep: Sweep, *options: str) -> sbatch.Request:
    return sbatch.Request(
        allocation(sweep.site, "controller"),
        sweep.project,
        slurm.controller_name(DataFolder(sweep.records_dir)),
        slurm.controller_log(sweep),
        # A job that Slurm requeued would run beside its own successor.
        options=("--no-requeue", *options),
    )


def submit_controller(sweep: Sweep, *options: str) -> slurm.QueuedJob:
    data = DataFolder(sweep.records_dir)
    script = shlex.join(
        ["exec", sys.executable, "-P", "-m", "sciworld_lib.cluster.submission", str(data.folder)]
    )
    job, _ = sbatch.submit(data, slurm.CONTROLLER, controller_request(sweep, *options), script)
    return job


# A controller that lived this long was not killed for anything that it did.
_HEALTHY = 3600


class Renewal:
    """The controller's job. It first queues its successor, and cancels that once the sweep is over."""

    def __init__(self, data: DataFolder) -> None:
        self._data = data
        self._sweep = Sweep.load(data.latest_config)
        self._job = os.environ["SLURM_JOB_ID"]
        self._order = read_json(data.submitted)
        self._deadline = slurm.hand_over_time(allocation(self._sweep.site, "controller").seconds)
        self._predecessor = self._order.get("job")
        self._successor: slurm.QueuedJob | None = None
        self._next_try = 0.0
        self._is_ended = False

    def run(self) -> int:
        kills = self._order["kills"]
        if kills >= self._sweep.recovery.failures:
            how = slurm.final_state(self._order["job"]) or "for no known reason"
            self._note(
                f"The last {kills} controllers were killed (the last: {how}), so there will be no more."
            )
            self._note("Check site.jobs.controller, and submit the sweep again.")
            return 1
        self._set_kills(kills + 1)
        self._note(f"The controller starts on {os.uname().nodename}.")
        self._queue_successor()
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_ended", True))
        status = self._run_controller()
        self._free_lease()
        if self._is_ended or (status or 0) < 0:
            self._note("The controller was killed. The sweep goes on in the next job; `sw stop` ends it.")
            return 1
        self._set_kills(0)
        if status is None and self._successor:
            self._note(f"This job's time is nearly up. Job {self._successor.id} carries on.")
            write_results(self._sweep, read_leaderboard(self._sweep))
        elif self._successor:
            slurm.cancel_if_pending([self._successor])
        return status or 0

    def _run_controller(self) -> int | None:
        """Returns the controller's exit status, or None if this job had to end it."""
        began = time.time()
        env = sbatch.outside_job() | {slurm.SUBMITTED_AT: str(self._order["time"])}
        with subprocess.Popen(self._order["command"], env=env, stdin=subprocess.DEVNULL) as controller:
            while controller.poll() is None and not self._is_ended and not self._may_hand_over():
                time.sleep(0.5)
                self._queue_successor()
                if self._order["kills"] and time.time() - began > _HEALTHY:
                    self._set_kills(0)
            status = controller.poll()
            # Any gentler signal would make it cancel or await its jobs.
            controller.kill()
        return status

    def _may_hand_over(self) -> bool:
        return time.time() >= self._deadline and self._successor is not None

    def _queue_successor(self) -> None:
        if self._successor or time.time() < self._next_try:
            return
        try:
            self._successor = self._find_or_submit_successor()
        except (HarnessError, OSError) as refusal:
            if not self._next_try:
                self._note(
                    f"No successor yet. {refusal}. Without one, submit the sweep again when this job ends."
                )
            self._next_try = time.time() + max(self._sweep.recovery.first_wait, queue.interval(0))

    def _find_or_submit_successor(self) -> slurm.QueuedJob:
        """Looks in the queue first, since an sbatch that timed out may have been taken all the same."""
        jobs = slurm.controller_jobs(self._data, keeps_notes=True)
        if jobs is None:
            jobs = [job for job in slurm.noted_jobs(self._data) if job.label == slurm.CONTROLLER]
        others = [job for job in jobs if job.id not in (self._job, self._predecessor)]
        for job in others:
            if job.state == "PENDING":
                return job
        if any(job.state == queries.UNKNOWN for job in others):
            raise HarnessError("Slurm has not said whether it took the last one")
        options = [f"--dependency=afterany:{self._job}"]
        # A job can only wait for one of its own cluster.
        options += [f"--clusters={job.cluster}" for job in jobs if job.id == self._job and job.cluster]
        return submit_controller(self._sweep, *options)

    def _free_lease(self) -> None:
        """Frees a killed controller's lease. From another node, the successor could only wait it out."""
        with suppress(Busy, OSError):
            if not is_held(self._data.lease):
                with Lease(self._data.lease):
                    pass

    def _set_kills(self, kills: int) -> None:
        """Stores how many jobs in a row were killed. Each counts as killed until it shows otherwise."""
        self._order |= {"kills": kills, "job": self._job}
        with suppress(OSError):
            write_json(self._data.submitted, self._order)

    def _note(self, message: str) -> None:
        say(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}, job {self._job}] {message}")


if __name__ == "__main__":
    sys.exit(Renewal(DataFolder(Path(sys.argv[1]))).run())
