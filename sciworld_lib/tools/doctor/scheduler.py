"""The checks of the account, the partitions and each kind of job against Slurm."""

import getpass
from collections.abc import Iterator
from dataclasses import replace

from sciworld_lib.config.allocation import Allocation, allocation
from sciworld_lib.config.model import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.text import count
from sciworld_lib.tools.doctor.findings import Finding, ok, problem, warning
from sciworld_lib.workflow import slurm


def scheduler(sweep: Sweep) -> Iterator[Finding]:
    if (listing := slurm.ask("sinfo", "--noheader", "--format=%P|%a|%l|%G")) is None:
        yield problem("slurm", "sinfo gives no answer.", "Run this on a login node, while Slurm is up.")
        return
    rows, jobs = [line.split("|") for line in listing.splitlines()], _jobs(sweep)
    yield from _accounts({asked.account for asked in jobs})
    for asked, name in jobs.items():
        found = list(_partition(asked, name, rows))
        yield from found or [_dry_submission(sweep, asked, name)]


def _jobs(sweep: Sweep) -> dict[Allocation, str]:
    """Each different request, with the first job that makes it."""
    site, jobs = sweep.site, dict[Allocation, str]()
    for paper in sweep.papers.values():
        for kind in ("main", "test", *(["reflect"] if paper.gpus else [])):
            jobs.setdefault(allocation(site, kind, paper), f"{kind} job of {paper.id}")
    for kind in ("controller", *(kind for kind in ("fetch", "download", "image") if not site.is_local(kind))):
        jobs.setdefault(allocation(site, kind), f"{kind} job")
    return jobs


def _accounts(wanted: set[str | None]) -> Iterator[Finding]:
    listing = slurm.ask(
        "sacctmgr", "-nP", "show", "associations", f"user={getpass.getuser()}", "format=account"
    )
    own = sorted(set((listing or "").split()))
    for account in wanted if own else ():
        if account is None and len(own) > 1:
            yield warning(
                "account", "Jobs are charged to your default one.", f"Set site.account: {' or '.join(own)}."
            )
        elif account is None or account.lower() in own:
            yield ok("account", account or own[0])
        else:
            yield problem("account", f"You are not in the account {account}.", f"Use {' or '.join(own)}.")


def _partition(asked: Allocation, job: str, rows: list[list[str]]) -> Iterator[Finding]:
    """Slurm may take a job that is too long for its partition, and never start it."""
    names = asked.partition.split(",") if asked.partition else [row[0][:-1] for row in rows if "*" in row[0]]
    own, name = [row for row in rows if row[0].rstrip("*") in names], ",".join(dict.fromkeys(names))
    known = ", ".join(dict.fromkeys(row[0].rstrip("*") for row in rows))
    if not own:
        yield problem("partition", f"There is no partition {name or 'by default'}.", f"Use one of {known}.")
    elif not any(row[1] == "up" for row in own):
        yield problem("partition", f"{name} is {own[0][1]}.", "Wait, or use another.")
    elif all((slurm.seconds_in(row[2]) or asked.seconds) < asked.seconds for row in own):
        message = f"The {job} asks for {asked.minutes} minutes, and {name} allows {own[0][2]}."
        yield problem("partition", message, "Lower its `time`. A run goes on in the next job.")
    elif asked.gpus and not any("gpu" in row[3] for row in own):
        with_gpus = ", ".join(dict.fromkeys(row[0].rstrip("*") for row in rows if "gpu" in row[3]))
        fix = f"Set site.jobs.gpu.partition to one of {with_gpus}." if with_gpus else "Leave such papers out."
        yield problem("gpus", f"The {job} asks for a GPU, and {name} has none.", fix)


def _dry_submission(sweep: Sweep, asked: Allocation, job: str) -> Finding:
    check = "gpus" if asked.gpus else "partition"
    try:
        slurm.sbatch(asked, "true", sweep.project, "--test-only")
    except HarnessError as refusal:
        fix = "Change its resources, or its account, qos or constraint under `site`."
        return problem(check, f"For the {job}, {refusal}.", fix)
    wants = (
        f"{count(asked.cpus, 'CPU')}, {count(asked.gpus, 'GPU')}, {asked.memory_mb:,} MB, {asked.minutes} min"
    )
    return ok(check, f"{asked.partition or 'The default partition'} takes the {job} ({wants})")


def trial_allocation(sweep: Sweep) -> Allocation:
    """Where the agents will run, but small and short."""
    paper = max(sweep.papers.values(), key=lambda paper: paper.gpus)
    asked = allocation(sweep.site, "main", paper)
    return replace(
        asked,
        cpus=1,
        seconds=min(asked.seconds, 600),
        memory_mb=min(asked.memory_mb, 2048),
        gpus=min(asked.gpus, 1),
    )
