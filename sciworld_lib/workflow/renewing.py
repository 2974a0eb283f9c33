"""The job of a submitted controller. Its argument is the sweep's `records_dir`.

It first queues its successor, which starts however this job ends, and cancels that once the sweep is over.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from sciworld_lib.config.allocation import allocation
from sciworld_lib.config.model import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.results import read_leaderboard, write_results
from sciworld_lib.text import say
from sciworld_lib.workflow import slurm
from sciworld_lib.workflow.submitting import submit_controller

# A controller that lived this long was not killed for anything that it did.
_HEALTHY = 3600


class Renewal:
    def __init__(self, data: DataFolder) -> None:
        self._data, self._sweep = data, Sweep.load(data.latest_config)
        self._job, self._order = os.environ["SLURM_JOB_ID"], read_json(data.submitted)
        self._deadline = slurm.hand_over_time(allocation(self._sweep.site, "controller").seconds)
        self._successor: str | None = None
        self._next_try, self._is_ended = 0.0, False

    def run(self) -> int:
        kills, began = self._order["kills"], time.time()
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
        env = slurm.outside_job() | {slurm.SUBMITTED_AT: str(self._order["time"])}
        with subprocess.Popen(self._order["command"], env=env, stdin=subprocess.DEVNULL) as controller:
            while controller.poll() is None and not self._is_ended and not self._may_hand_over():
                time.sleep(0.5)
                self._queue_successor()
                if self._order["kills"] and time.time() - began > _HEALTHY:
                    self._set_kills(0)
            status = controller.poll()
            # Any gentler signal would make it cancel or await its jobs.
            controller.kill()
        if self._is_ended or (status or 0) < 0:
            self._note("The controller was killed. The sweep goes on in the next job; `sw stop` ends it.")
            return 1
        self._set_kills(0)
        if status is None:
            self._note(f"This job's time is nearly up. Job {self._successor} carries on.")
            write_results(self._sweep, read_leaderboard(self._sweep))
        elif self._successor:
            slurm.cancel_if_pending([slurm.QueuedJob(self._successor, "PENDING")])
        return status or 0

    def _may_hand_over(self) -> bool:
        return time.time() >= self._deadline and self._successor is not None

    def _queue_successor(self) -> None:
        if self._successor or time.time() < self._next_try:
            return
        try:
            # An sbatch that timed out may have been taken all the same.
            waiting = [job.id for job in slurm.controller_jobs(self._data) or () if job.state == "PENDING"]
            self._successor = next(iter(waiting), None) or submit_controller(
                self._sweep, f"--dependency=afterany:{self._job}"
            )
        except HarnessError as refusal:
            if not self._next_try:
                self._note(
                    f"No successor yet. {refusal}. Without one, submit the sweep again when this job ends."
                )
            self._next_try = time.time() + self._sweep.recovery.first_wait

    def _set_kills(self, kills: int) -> None:
        """Each job counts as killed until it shows otherwise."""
        self._order |= {"kills": kills, "job": self._job}
        with suppress(OSError):
            write_json(self._data.submitted, self._order)

    def _note(self, message: str) -> None:
        say(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}, job {self._job}] {message}")


if __name__ == "__main__":
    sys.exit(Renewal(DataFolder(Path(sys.argv[1]))).run())
