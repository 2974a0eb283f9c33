"""`sw doctor`, which finds what would stop a sweep on this site, and gives each fault its fix."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from sciworld_lib import options
from sciworld_lib.cluster.servers.launchers import gpu_shortage
from sciworld_lib.commands.doctor import acp, channel, jobs, keys, machine
from sciworld_lib.commands.doctor.findings import Finding, from_preflight, ok, problem, warning
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, UserError
from sciworld_lib.runs.phases.dispatch import require_gpus
from sciworld_lib.sandboxes.hardware import visible_gpus
from sciworld_lib.sweep import preflight
from sciworld_lib.sweep.lookup import edited_sweep
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.text import one_line


def sw_doctor(
    configfile: options.Configfile = None,
    with_job: Annotated[bool, typer.Option("--job", help="Also try the network from one short job.")] = False,
    with_keys: Annotated[
        bool, typer.Option("--keys", help="Also try each key with one tiny paid request.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    sweep = edited_sweep(configfile, options.given.org)
    findings = []
    for finding in _examine(sweep, with_job=with_job, with_keys=with_keys):
        # Two checks may come upon the same fault.
        if finding in findings:
            continue
        findings.append(finding)
        if not as_json:
            print(f"{finding.status:8} {finding.check:12} {one_line(finding.message)}", flush=True)
            if finding.fix:
                print(f"{'':21} {one_line(finding.fix)}", flush=True)
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    raise typer.Exit(any(finding.status == "problem" for finding in findings))


def _examine(sweep: Sweep, *, with_job: bool, with_keys: bool) -> Iterator[Finding]:
    """Makes all the checks, in order."""
    before = dict(os.environ)
    has_slurm = bool(shutil.which("sbatch"))
    yield from _config(sweep)
    # The controller looks for these without site.before_job.
    yield from machine.credentials(sweep)
    yield from keys.configured_windows(sweep)
    yield from channel.tried(sweep)
    yield from machine.site_settings(sweep)
    if with_keys:
        yield from keys.tried(sweep)
    if not (with_job and has_slurm):
        yield from _unchecked_folders(sweep)
    yield from machine.runtime(sweep)
    if machine.can_start_sandbox(sweep):
        with machine.trial_sandbox(sweep) as sandbox:
            yield from machine.rehearsal(sandbox) or [*machine.clis(sweep, sandbox), *acp.started(sweep)]
    yield from machine.disk(sweep)
    yield from machine.programs(sweep)
    is_for_slurm = any(sweep.site.jobs.values())
    if has_slurm:
        # A sweep's jobs inherit nothing from site.before_job on the login node.
        with _environment(before):
            partitions = jobs.list_partitions()
            if partitions is not None or is_for_slurm or with_job:
                yield from jobs.scheduler(sweep, partitions)
                if with_job:
                    yield from jobs.submitted(sweep)
                return
        yield warning("slurm", "sinfo gives no answer.", "That matters only to a sweep with --profile slurm.")
    elif is_for_slurm:
        yield warning("slurm", "sbatch is not on PATH, so Slurm was not asked.", "Run this on a login node.")
    yield from _without_slurm(sweep, with_job=with_job)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Gives this process only these variables while the block runs."""
    present = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(present)


def _without_slurm(sweep: Sweep, *, with_job: bool) -> Iterator[Finding]:
    """Checks this machine as the one on which the jobs run."""
    gpus = max(paper.gpus for paper in sweep.papers.values())
    yield from _local_servers(sweep)
    if with_job:
        yield from jobs.here(sweep, gpus)
    elif gpus:
        yield from _local_gpus(sweep, gpus)


def _local_servers(sweep: Sweep) -> Iterator[Finding]:
    present = len(visible_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))) if sweep.servers else 0
    for name, server in sweep.servers.items():
        if shortage := gpu_shortage(sweep, server.gpus, present):
            yield problem("gpus", f"The server {name} {shortage}.", "Use Slurm, or lower its `gpus`.")


def _local_gpus(sweep: Sweep, wanted: int) -> Iterator[Finding]:
    try:
        yield ok("gpus", ", ".join(gpu.name for gpu in require_gpus(wanted)))
    except HarnessError as error:
        yield problem("gpus", f"Here {error}.", "Use another machine, or lower `gpus`.")
        return
    if machine.can_start_sandbox(sweep):
        with machine.trial_sandbox(sweep, wanted) as sandbox:
            yield from machine.rehearsal(sandbox)


def _config(sweep: Sweep) -> Iterator[Finding]:
    try:
        refusals = list(preflight.config_problems(Plan.make(sweep, "the sweep")))
    except UserError as error:
        refusals = [line.strip() for line in str(error).splitlines()[1:]]
    return (from_preflight("config", refusal) for refusal in refusals)


def _unchecked_folders(sweep: Sweep) -> Iterator[Finding]:
    for key, given in (("temp_dir", sweep.site.temp_dir), ("cache_dir", sweep.site.cache_dir)):
        if given and "$" in os.path.expandvars(given):
            message = f"site.{key} is {given}, and that variable is not set here."
            yield warning("site", message, "`sw doctor --job` shows whether a job has it.")
