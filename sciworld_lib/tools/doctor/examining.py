"""All of the doctor's checks, in order."""

import os
import shutil
from collections.abc import Iterator

from sciworld_lib.config.model import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.phases.conditions import require_gpus
from sciworld_lib.tools.doctor import job, machine
from sciworld_lib.tools.doctor.findings import Finding, ok, problem, warning
from sciworld_lib.tools.doctor.scheduler import scheduler


def examine(sweep: Sweep, *, with_job: bool) -> Iterator[Finding]:
    before, has_slurm = dict(os.environ), bool(shutil.which("sbatch"))
    gpus = max(paper.gpus for paper in sweep.papers.values())
    yield from machine.site_settings(sweep)
    yield from machine.runtime(sweep)
    if machine.can_start_sandbox(sweep):
        with machine.trial_sandbox(sweep) as sandbox:
            yield from machine.clis(sweep, sandbox)
    yield from machine.credentials(sweep)
    yield from machine.disk(sweep)
    if has_slurm:
        # A sweep's jobs inherit nothing from site.before_job on the login node.
        os.environ.clear()
        os.environ.update(before)
        yield from scheduler(sweep)
        yield from job.submitted(sweep) if with_job else ()
        return
    if any(sweep.site.jobs.values()):
        yield warning("slurm", "sbatch is not on PATH, so Slurm was not asked.", "Run this on a login node.")
    if with_job:
        yield from job.here(sweep, gpus)
    elif gpus:
        try:
            yield ok("gpus", ", ".join(gpu.name for gpu in require_gpus(gpus)))
        except HarnessError as error:
            yield problem("gpus", f"Here {error}.", "Use another machine, or lower `gpus`.")
